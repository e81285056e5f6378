"""A device's own intervals between heartbeats, in seconds or milliseconds."""

import math

import numpy as np

from ..event_tracker import DetectedEvent, Detection, EventTracker
from ..features import FeatureExtractor
from ..units import convert_intervals_to_seconds
from .base import Display, PresetInput, QualityLimits, SignalKind, ValueRange
from .ecg import HEART_OUTPUT, HeartStage
from .heart_rate import BEAT_STALE_TIMEOUT, MAX_BEAT_GAP, POSITIVE_RANGE, PulseExtractor, PulseSettings

MAX_LINK_DELAY = 2.0
"""Seconds by which the link may delay a beat. After a longer pause, beats are missing."""
EXACT_TOLERANCE, MIN_PUNCTUAL_COUNT, MIN_OMITTED_SECONDS = 0.02, 4, 0.25
"""After this many beats that were punctual to the tolerance, timestamps are the device's own times of its beats.
A delay of one short interval then shows an omitted beat. Times are in seconds."""


def _get_connected_range(unit: str) -> ValueRange:
    return {"s": (0.15, 6.0), "ms": (150.0, 6000.0)}.get(unit, POSITIVE_RANGE)


class IntervalTracker(EventTracker):
    """Takes each sample as one beat."""

    state_fields = (*EventTracker.state_fields, "_punctual_count")

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._punctual_count = 0
        """The beats whose timestamps have advanced by their interval, since one last came early."""

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        return [
            (index, index, math.nan) for index in range(self.sample_count - len(times), self.sample_count)
        ]

    def add_samples(
        self, times: np.ndarray, values: np.ndarray, flags: np.ndarray, periods: np.ndarray | None = None
    ) -> list[DetectedEvent]:
        previous = self.flags.times[-1:] if self.sample_count else times[:1]
        intervals = convert_intervals_to_seconds(values)
        delays = np.diff(times, prepend=previous) - intervals
        is_usable = np.array([self._follows_previous_beat(delay) for delay in delays.tolist()]) & (flags == 0)
        intervals = np.where(is_usable, intervals, math.nan).tolist()
        events = super().add_samples(times, values, flags)
        self.events.values["interval"][-len(events) :] = intervals
        return [event._replace(interval=interval) for event, interval in zip(events, intervals, strict=True)]

    def _follows_previous_beat(self, delay: float) -> bool:
        """Return whether no beat is missing before one that comes `delay` seconds later than its interval says."""
        if delay < -EXACT_TOLERANCE:
            self._punctual_count = 0
        elif delay <= EXACT_TOLERANCE:
            self._punctual_count += 1
        return delay < (MIN_OMITTED_SECONDS if self._punctual_count >= MIN_PUNCTUAL_COUNT else MAX_LINK_DELAY)


class IntervalPulse(PulseSettings, frozen=True, tag="pulse"):
    """The same measures from beat intervals."""

    scale_dependent = ()

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return _IntervalExtractor(rate)


class _IntervalExtractor(PulseExtractor):
    def convert_to_heart_rate(self, values: np.ndarray) -> np.ndarray:
        return 60 / convert_intervals_to_seconds(values)


KIND = SignalKind(
    name="rr",
    name_pattern="rr|ibi|rri",
    name_rank=30,
    stale_timeout=BEAT_STALE_TIMEOUT,
    quality=QualityLimits(flat_timeout=15, max_flat_timeout=60, get_connected_range=_get_connected_range),
    # Intervals at a fixed rate repeat, so they do not show each beat.
    create_stage=lambda channel, rate: None if rate else HeartStage(channel, IntervalTracker(rate)),
    outputs=(HEART_OUTPUT,),
    presets={"physiology": PresetInput(4, (IntervalPulse("heart"),))},
    max_interpolated_gap=MAX_BEAT_GAP,
    display=Display(order=50, row_count=1),
)
