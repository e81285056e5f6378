"""The model types that a model file may hold.

Another package adds one with an entry point in the group `pilotd.models`. Its name is the type's name, and its
object is a class that implements `Model`. `recognizer.py` lists the bases for the recognizer that it creates.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, Self

from ..core.errors import InputError
from ..core.plugins import Registry
lazy from ..bus.publisher import Sink
lazy from .bilstm.model import SequenceModel
lazy from .elm.model import IntentModel
lazy from .multiscale.model import MultiscaleModel
lazy from .perception.model import PerceptionModel
lazy from .procedures.model import ProcedureModel
lazy from .recognizer import Recognizer
lazy from .windowed.recipe import SignalSettings


class RecognizerFactory(Protocol):
    """All that the engine needs of a model."""

    @property
    def signals(self) -> tuple[SignalSettings, ...]:
        """The signals that its recognizer reads. The daemon warms up their kernels, and checks `inputs` by them."""
        ...

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> Recognizer:
        """Create a recognizer that publishes to `sink` as model `name`.

        `choices` is the configuration's `inputs` table: it maps a signal's name to "source" or "source.channel".
        """
        ...


class Model(RecognizerFactory, Protocol):
    """A recognizer factory that can be stored in a model file and in a recording."""

    def to_tree(self) -> dict[str, Any]:
        """Return arrays and JSON values. The keys `format`, `version` and `method` are reserved."""
        ...

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        """Invert `to_tree`. Raise `KeyError`, `TypeError` or `ValueError` if `tree` is invalid."""
        ...


_BUILT_IN = {
    "intent": lambda: IntentModel,
    "bilstm": lambda: SequenceModel,
    "procedures": lambda: ProcedureModel,
    "perception": lambda: PerceptionModel,
    "multiscale": lambda: MultiscaleModel,
}
MODEL_TYPES = Registry[type[Model]]("pilotd.models", "model type", _BUILT_IN)
"""By the name that a model file stores under `method`."""


@cache
def find_type_name(model_class: type) -> str | None:
    """Return the name in `MODEL_TYPES` of `model_class`, or else of its nearest registered base class."""
    for base in model_class.__mro__:
        # Loaded types come first, so that a running daemon imports nothing to name its models.
        for name in (*MODEL_TYPES.loaded, *MODEL_TYPES.loaders):
            with suppress(InputError):
                if MODEL_TYPES.load(name) is base:
                    return name
    return None
