"""The model type `bilstm`, which predicts the intent after each operation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from ...bus.messages import OperationIntent
from ...bus.publisher import Sink
from ..event_recognizer import RESET_TIMEOUT, UNKNOWN, EventRecognizer
from ..savable import SavableModel
from .network import SequenceNetwork


@dataclass(frozen=True)
class SequenceModel(SavableModel):
    """A trained BiLSTM, as a `registry.Model`."""

    network: SequenceNetwork
    signals = ()

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> SequenceRecognizer:
        return SequenceRecognizer(self.network, name, sink)

    def to_tree(self) -> dict[str, Any]:
        return self.network.to_tree()

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls(SequenceNetwork.from_tree(tree))


class SequenceRecognizer(EventRecognizer):
    """Publishes the prediction of `network` for the latest block of operations."""

    state_fields = (*EventRecognizer.state_fields, "_recent_operations", "_last_time")

    def __init__(self, network: SequenceNetwork, name: str, sink: Sink) -> None:
        super().__init__(name, sink)
        self._network, self._last_time = network, 0.0
        self._recent_operations: list[str] = []

    def reset_baseline(self) -> None:
        self._recent_operations = []

    def process_event(self, t: float, source: str, event: str) -> None:
        earlier = self._recent_operations if t - self._last_time <= RESET_TIMEOUT else []
        self._recent_operations, self._last_time = [*earlier, event][-self._network.block_length :], t
        label, probabilities = self._network.predict_last_step(self._recent_operations)
        scores = dict(zip(self._network.labels, probabilities.tolist(), strict=True))
        self.send_intent(OperationIntent(t=t, label=label or UNKNOWN, scores=scores, operation=event))
