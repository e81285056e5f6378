"""The settings that turn signals into a multiscale model's rows. The struct fields are keys of the model file."""

import math
from functools import cached_property
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from ...bus.streams import Kind
from ...core.errors import InputError
from ..windowed.recipe import MAX_WINDOW, MIN_STEP, SignalSettings

MAX_TICK = 0.1
"""Seconds. The step is divided into ticks of at most this length."""
MAX_HORIZON = 300.0
MAX_SIGNALS = 64

Statistic = Literal[
    "last",
    "mean",
    "level",
    "score",
    "offset",
    "spread",
    "relative_spread",
    "trend",
    "travel",
    "relative_travel",
    "rise",
    "low",
    "high",
    "range",
    "above_floor",
    "unchanged",
    "unmoved",
    "magnitude",
    "changing",
    "moving",
]
"""docs/reference/features.md defines them. The order is that of the constants in `kernels/multiscale.py`."""
Encoding = Literal["value", "control", "skin", "heart", "breathing", "bands", "gaze", "pupil", "events"]
"""How a signal's samples become series. See `encoders.py`."""


class ColumnSettings(msgspec.Struct, frozen=True, array_like=True):
    """A `statistic` of one of a signal's series over the last `horizon` seconds."""

    series: str
    statistic: Statistic
    horizon: Annotated[float, Meta(ge=0, le=MAX_HORIZON)]
    is_fine: bool = False
    """Whether it is computed on bins of one tick, instead of one second."""

    @property
    def name(self) -> str:
        if not self.horizon:
            return f"{self.series}.{self.statistic}"
        return f"{self.series}.{'fine_' * self.is_fine}{self.statistic}_{self.horizon:g}s"


class InputSettings(SignalSettings, frozen=True, forbid_unknown_fields=True):
    """A signal: the unit of input that can be lost. `kind` is the preferred kind of its channel."""

    group: str = ""
    """The key of `--signals` that selected it."""
    encoding: Encoding = "value"
    other_kinds: tuple[Kind, ...] = ()
    """The kinds that may replace `kind`, in order of preference."""
    features: Annotated[tuple[ColumnSettings, ...], Meta(max_length=512)] = ()
    resolution: Annotated[float, Meta(ge=0)] = 0.0
    """Added to a distance before its logarithm is taken. 0 stands for a fraction of the person's usual spread."""
    zones: Annotated[tuple[tuple[float, float], ...], Meta(max_length=32)] = ()
    """For gaze, the centre of each zone in the tracker's coordinates."""
    event_patterns: Annotated[tuple[str, ...], Meta(max_length=64)] = ()
    """For events, the labels or patterns of `event_history.get_event_patterns` that have columns."""

    @property
    def columns(self) -> list[str]:
        """The names of its columns."""
        if self.encoding != "events":
            return [f"{self.name}.{feature.name}" for feature in self.features]
        measures = [f"{pattern}.{measure}" for measure in EVENT_MEASURES for pattern in self.event_patterns]
        return [f"{self.name}.{measure}" for measure in (*HISTORY_MEASURES, *measures)]


HISTORY_MEASURES = ("since", "interval", "previous_interval", "usual_wait", "overdue")
EVENT_MEASURES = ("since", "is_latest", "interval")
"""The columns of the event history: for all events together, and for each pattern."""


class MultiscaleRecipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    """Computes a row of the features of `signals` every `step` seconds."""

    signals: Annotated[tuple[InputSettings, ...], Meta(min_length=1)]
    step: float

    def __post_init__(self) -> None:
        if not MIN_STEP <= self.step <= MAX_WINDOW:
            raise InputError(
                f"A step of {self.step:g} s is out of range. Use {MIN_STEP} to {MAX_WINDOW:g} s."
            )
        if len(self.signals) > MAX_SIGNALS:
            raise InputError(
                f"{len(self.signals)} signals exceed the limit of {MAX_SIGNALS}. Name fewer in --signals."
            )

    @cached_property
    def signal_names(self) -> list[str]:
        return [signal.name for signal in self.signals]

    @cached_property
    def columns(self) -> list[str]:
        """The names of a row's values, in the order of their signals."""
        return [column for signal in self.signals for column in signal.columns]

    @cached_property
    def column_signals(self) -> np.ndarray:
        """The index in `signals` of each column."""
        return np.repeat(np.arange(len(self.signals)), [len(signal.columns) for signal in self.signals])

    @property
    def memory(self) -> float:
        """The longest horizon of a feature in seconds. The person's usual levels reach further back."""
        return max((feature.horizon for signal in self.signals for feature in signal.features), default=30.0)

    @property
    def ticks_per_row(self) -> int:
        return math.ceil(self.step / MAX_TICK - 1e-9)

    @property
    def tick(self) -> float:
        """The length of a fine bin in seconds."""
        return self.step / self.ticks_per_row
