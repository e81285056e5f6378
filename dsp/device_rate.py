"""Publishes a rate that a device has measured itself, such as a watch's heart rate, as a feature."""

from collections.abc import Callable

import numpy as np

from ..bus.messages import Event, Feature, Reason
from ..bus.streams import Channel
from ..core.units import get_conversion_factor
from .event_tracker import DetectedEvent, Detection, EventTracker
from .series import SeriesBuffer
from .stages import ChannelStage

MEAN_WINDOW = 10.0
"""In seconds."""
MAX_IRREGULAR_RATE = 100.0
"""The rate in Hz by which the history of quality flags is sized if a stream has no nominal rate."""


class DeviceRateTracker(EventTracker):
    """Keeps the recent `samples`, and detects no events."""

    state_fields = (*EventTracker.state_fields, "samples")

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self.samples = SeriesBuffer()

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        self.samples.append(times, values)
        return []

    def discard_before(self, time: float) -> None:
        self.samples.discard_before(time)
        self.flags.discard_before(time)


class DeviceRateStage(ChannelStage[DeviceRateTracker]):
    """Publishes the mean of the last 10 s, per minute, as the `rate` of a `feature_type`, once a second.

    `rate` is the channel's nominal rate in Hz, or 0 if it is irregular. A stream below 1 Hz gives one feature per
    sample. A window with a sample outside `valid_range` (per minute) is invalid, with `range_reason`.
    """

    def __init__(
        self,
        channel: Channel,
        rate: float,
        feature_type: Callable[..., Feature],
        valid_range: tuple[float, float],
        range_reason: Reason,
    ) -> None:
        super().__init__(channel, DeviceRateTracker(rate or MAX_IRREGULAR_RATE))
        self.feature_type, self._valid_range, self._range_reason = feature_type, valid_range, range_reason
        self._gain = get_conversion_factor(channel.unit, "1/min") or 1.0

    def create_event(self, event: DetectedEvent, now: float) -> Event:
        raise AssertionError("DeviceRateTracker detects no events")

    def compute_feature(self, now: float) -> Feature | Reason:
        samples, (low, high) = self.tracker.samples, self._valid_range
        # Only the first sample at `now` is included, since later ones with that time may be in another chunk.
        span = samples.get_slice(now - MEAN_WINDOW + 1e-6, now)
        values = samples.values[span.start : span.stop + 1]
        if not low <= values.min() <= values.max() <= high:
            return self._range_reason
        return self.feature_type(t=now, rate=values.mean().item(), channel=self.channel.name)
