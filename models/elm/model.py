"""The model type `intent`: an extreme learning machine on windowed features."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np

from ...bus.publisher import Sink
from ...core.errors import InputError
from ...kernels.window_statistics import smooth_scores
from ..savable import SavableModel
from ..windowed.classifier import WindowClassifier
from ..windowed.recipe import Recipe, SignalSettings
from ..windowed.windows import FeatureWindow
from .network import ElmNetwork, compute_class_weights

_NETWORK_KEYS = ("center", "spread", "weights", "biases", "output")
"""The keys of the network in a model file, in the order of its fields."""
_OTHER_KEYS = ("centroids", "gram", "smoothing", "sharpness", "training")
"""The keys in a model file of the model's fields after `network`, in their order."""
_NO_RESTART = np.zeros(1, bool)


def compute_centroid_contrasts(recipe: Recipe, centroids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return, for each icon in `rows`, its distance to the first class's centroid minus that to each other one.

    `centroids` has shape (classes, columns) and `rows` (..., columns). The result has (..., (classes - 1) * icons).
    """
    starts = np.cumsum([0, *(len(feature.columns) for feature in recipe.features[:-1])])
    distances = np.sqrt(np.add.reduceat((rows[..., None, :] - centroids) ** 2, starts, axis=-1))
    return (distances[..., :1, :] - distances[..., 1:, :]).reshape(*rows.shape[:-1], -1)


def compute_softmax(scores: np.ndarray) -> np.ndarray:
    """Return the softmax of `scores` along the last axis."""
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def smooth_outputs(
    outputs: np.ndarray,
    restarts: np.ndarray,
    step: float,
    time_constant: float,
    state: np.ndarray | None = None,
) -> np.ndarray:
    """Return the exponential moving average of `outputs`, shape (windows, classes). Reset it where `restarts` is true.

    Windows are `step` seconds apart, and `time_constant` is in seconds. `state`, shape (classes + 1,), is updated in
    place to continue the average in the next call.
    """
    weight = 1 - math.exp(-step / time_constant) if time_constant else 1.0
    state = np.zeros(outputs.shape[1] + 1) if state is None else state
    return smooth_scores(outputs, restarts, weight, state)


def compute_hidden_activations(network: ElmNetwork, inputs: np.ndarray) -> np.ndarray:
    """Return the activations of the hidden layer, shape (rows, hidden), for `inputs`, shape (rows, inputs)."""
    return replace(network, output_weights=np.eye(len(network.biases))).compute_scores(inputs)


@dataclass(frozen=True)
class IntentModel(SavableModel):
    """A trained ELM with its recipe and calibration, as a `registry.Model`."""

    recipe: Recipe
    labels: tuple[str, ...]
    network: ElmNetwork
    centroids: np.ndarray | None
    """Each class's mean features, if the network's inputs come from `compute_centroid_contrasts`."""
    gram: np.ndarray
    """The mean outer product of the hidden activations over the training windows, which `adapt_to_windows` needs."""
    smoothing: float
    """The time constant of the moving average of the outputs, in seconds."""
    inverse_temperature: float
    """The factor on the outputs that calibrates their softmax for equally likely labels."""
    training: dict[str, Any]
    """The training settings and scores."""

    @property
    def signals(self) -> tuple[SignalSettings, ...]:
        return self.recipe.signals

    def _compute_inputs(self, rows: np.ndarray) -> np.ndarray:
        centroids = self.centroids
        return rows if centroids is None else compute_centroid_contrasts(self.recipe, centroids, rows)

    def compute_probabilities(
        self, rows: np.ndarray, restarts: np.ndarray, state: np.ndarray | None = None
    ) -> np.ndarray:
        """Return probabilities, shape (windows, labels), for the `rows` of successive windows.

        `restarts` is true for each window that does not follow a valid one. `state` is as in `smooth_outputs`.
        """
        outputs = self.network.compute_scores(self._compute_inputs(rows))
        outputs = smooth_outputs(outputs, restarts, self.recipe.step, self.smoothing, state)
        return compute_softmax(self.inverse_temperature * outputs)

    def adapt_to_windows(self, rows: np.ndarray, classes: np.ndarray, prior_sample_count: float) -> Self:
        """Return a copy after one recursive least-squares update of the output layer with `rows` of `classes`.

        All earlier training has the weight of `prior_sample_count` windows.
        """
        hidden = compute_hidden_activations(self.network, self._compute_inputs(rows))
        weighted = hidden.T * compute_class_weights(classes)
        gram = prior_sample_count * self.gram + weighted @ hidden
        errors = np.eye(len(self.labels))[classes] - hidden @ self.network.output_weights
        output = self.network.output_weights + np.linalg.solve(gram, weighted @ errors)
        network = replace(self.network, output_weights=output)
        return replace(self, network=network, gram=gram / (prior_sample_count + len(rows)))

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> IntentRecognizer:
        return IntentRecognizer(self, name, choices, sink)

    def to_tree(self) -> dict[str, Any]:
        network = dict(zip(_NETWORK_KEYS, astuple(self.network), strict=True))
        values = self.centroids, self.gram, self.smoothing, self.inverse_temperature, self.training
        tree = {"recipe": msgspec.to_builtins(self.recipe), "labels": self.labels, "network": network}
        return tree | dict(zip(_OTHER_KEYS, values, strict=True))

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        recipe = msgspec.convert(tree["recipe"], Recipe)
        labels = msgspec.convert(tree["labels"], tuple[str, ...])
        network = ElmNetwork(*(tree["network"][key] for key in _NETWORK_KEYS))
        model = cls(recipe, labels, network, *(tree[key] for key in _OTHER_KEYS))
        # One prediction detects inconsistent shapes, and compiles the kernels before the first window.
        scores = model.compute_probabilities(np.zeros((1, len(recipe.columns))), np.ones(1, bool))
        if scores.shape != (1, len(labels)) or not np.isfinite(scores).all():
            raise InputError(f"The network gives {scores[0]} (expected a finite value for each of {labels}).")
        return model


class IntentRecognizer(WindowClassifier):
    """Publishes the smoothed probabilities of `model`. An invalid window resets the smoothing."""

    state_fields = (*WindowClassifier.state_fields, "_smoothing_state")

    def __init__(self, model: IntentModel, name: str, choices: Mapping[str, str], sink: Sink) -> None:
        super().__init__(model.recipe, model.labels, name, choices, sink)
        self._model, self._smoothing_state = model, np.zeros(len(model.labels) + 1)

    def compute_probabilities(self, row: np.ndarray) -> np.ndarray:
        return self._model.compute_probabilities(row[None], _NO_RESTART, self._smoothing_state)[0]

    def process_window(self, window: FeatureWindow) -> None:
        if window.row is None:
            self._smoothing_state[:] = 0
        super().process_window(window)
