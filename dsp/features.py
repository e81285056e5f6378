"""Windowed features for models: their settings, which a model file stores, and their streaming extractors.

Sizes are logarithms, so that a change of gain or of person is an offset, which a baseline removes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import msgspec
import numpy as np
from msgspec import Meta

from ..bus.messages import Reason
from ..core.errors import InputError
from .conditioning import Band
from .event_tracker import EventTracker
from .resolution import ResolutionEstimator
from .series import SeriesBuffer
from .state import Stateful
lazy from .symbols import esax, icon

Seconds = Annotated[float, Meta(gt=0, le=86_400)]
FeatureValues = np.ndarray | Sequence[float]
BaselineReference = Literal["start", "recent", "usual", "floor"]
"""A person's own level of a measure: its mean at the start, a fast or slow running mean, or its floor."""


class FeatureExtractor(Stateful, ABC):
    """Computes one feature of one signal, which arrives resampled to an even grid."""

    def add_source_samples(self, times: np.ndarray, values: np.ndarray, is_control_axis: bool) -> None:
        """Inspect a chunk before it is resampled and passed to `add_samples`. By default, do nothing."""

    @abstractmethod
    def add_samples(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
        """Take a chunk. All arrays have shape (samples,)."""

    @abstractmethod
    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        """Return one value per column for the window from `start` to `end`, or the reason why there are none."""

    @abstractmethod
    def discard_before(self, time: float) -> None:
        """Drop the history before `time`, where no later window starts."""


class SampleExtractor(FeatureExtractor):
    """Keeps the samples in `series`, filtered by `band`."""

    state_fields = ("_filter", "series")

    def __init__(self, rate: float, band: Band | None = None) -> None:
        self.rate, self.series = rate, SeriesBuffer()
        self._filter = band and band.create_filter(rate, 1)

    def add_samples(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
        self.series.append(times, self._filter.process(values) if self._filter else values)

    def discard_before(self, time: float) -> None:
        self.series.discard_before(time)

    def get_window(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and values from `start` up to `end`."""
        span = self.series.get_slice(start, end)
        return self.series.times[span], self.series.values[span]


class EventExtractor[Tracker: EventTracker](FeatureExtractor):
    """Passes the samples to `tracker`."""

    state_fields = ("tracker",)

    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker

    def add_samples(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
        self.tracker.add_samples(times, values, flags)

    def discard_before(self, time: float) -> None:
        self.tracker.discard_before(time)


class FeatureSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The base of a feature's settings. A subclass sets a `tag`, which identifies it in a model file."""

    name: str
    """The prefix of its columns. If a preset leaves it empty, it is the signal's name."""
    signal: str = ""
    """The signal's name, which a recipe fills in."""

    measures: ClassVar[tuple[str, ...]] = ()
    baseline_terms: ClassVar[Mapping[str, tuple[BaselineReference, ...]]] = {}
    """By measure, the person's own levels whose distances from it are further inputs."""
    sensor_dependent: ClassVar[tuple[str, ...]] = ()
    """The measures that depend on the sensor or its fit, and so are inputs only as baseline terms."""
    scale_dependent: ClassVar[tuple[str, ...] | None] = None
    """The measures that change with the signal's unit, or None for all. One that is also `sensor_dependent`
    must be a logarithm, which a baseline makes independent of the unit."""

    @property
    def columns(self) -> list[str]:
        """The names of the values that its extractor returns."""
        return [f"{self.name}.{measure}" for measure in self.measures]

    def create_extractor(self, rate: float) -> FeatureExtractor:
        """Return a new extractor for a signal of `rate` Hz."""
        raise NotImplementedError

    def validate(self, rate: float, window: float) -> None:
        """Raise `InputError` unless the feature can be computed at `rate` Hz over `window` seconds."""


class IconSettings(FeatureSettings, frozen=True, kw_only=True, tag="icon"):
    """The intelligent icon of a window's ESAX word. It does not depend on the signal's scale or unit."""

    band: Band
    segment: Seconds
    alphabet: Annotated[int, Meta(ge=2, le=10)] = 4
    length: Annotated[int, Meta(ge=1, le=3)] = 2
    ignore_jitter: bool = True
    """Whether a window that varies only at the converter's resolution counts as constant."""

    scale_dependent = ()

    @property
    def columns(self) -> list[str]:
        return [f"{self.name}.{cell}" for cell in range(self.alphabet**self.length)]

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return IconExtractor(self, rate)

    def validate(self, rate: float, window: float) -> None:
        if not 1 / rate <= self.segment <= window:
            raise InputError(
                f"The segments of {self.name!r} do not fit the window: segment={self.segment:g} s "
                f"(expected {1 / rate:g} to {window:g} s). Lengthen the window."
            )


class IconExtractor(SampleExtractor):
    """Computes the icon that `settings` describes, at `rate` Hz."""

    state_fields = (*SampleExtractor.state_fields, "_resolution")

    def __init__(self, settings: IconSettings, rate: float) -> None:
        super().__init__(rate, settings.band)
        self._settings, self._resolution = settings, ResolutionEstimator()

    def add_source_samples(self, times: np.ndarray, values: np.ndarray, is_control_axis: bool) -> None:
        if self._settings.ignore_jitter:
            self._resolution.add_samples(times, values, is_control_axis)

    def discard_before(self, time: float) -> None:
        super().discard_before(time)
        self._resolution.discard_before(time)

    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        (times, window), settings = self.get_window(start, end), self._settings
        # Whether a source sample after the last grid point has arrived depends on chunking.
        if len(times) and self._resolution.is_jitter(window, times.item(-1)):
            window = np.zeros_like(window)
        segment_count = min(round(len(window) / self.rate / settings.segment), len(window))
        word = esax(window, max(segment_count, 1), settings.alphabet)
        return icon(word, settings.alphabet, settings.length)
