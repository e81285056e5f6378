"""The photoplethysmogram: pulses, and the same heart measures as an ECG gives."""

import math
import re

import numpy as np

from ...bus.messages import WARMING_UP, HeartFeature, Reason
from ...bus.streams import Channel, Stream
from ..event_tracker import DetectedEvent, Detection, EventTracker
from ..features import FeatureExtractor, FeatureValues
from .base import Display, PresetInput, QualityLimits, SignalKind
from .ecg import HEART_OUTPUT, NO_HEARTBEAT, RATE_WINDOW, HeartExtractor, HeartSettings, HeartStage
lazy from ...kernels.pulses import DISTURBED, GOOD
lazy from ...kernels.quality import MOTION, NOISE
lazy from ..pulses import PulseDetector

MIN_RATE = 20
"""In Hz."""
MIN_COVERAGE = 0.7
"""The fraction of a window that intervals between good pulses must cover."""
WARMUP_TIME = 15.0
"""In seconds. The quality rule needs about six pulses before it passes one."""
POOR_PULSE = Reason("poor_pulse", "no regular pulse wave")


class PulseTracker(EventTracker):
    """Tracks the upstrokes of a PPG. An event's size is its similarity to the recent pulses.

    A pulse that fails the quality rule has the flag `MOTION` or `NOISE`, and no interval starts or ends at it.
    """

    state_fields = (*EventTracker.state_fields, "_detector", "_is_previous_good")
    peak_width, max_gap = 0.08, 0.1

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._detector, self._is_previous_good = PulseDetector(rate), False
        self._statuses: list[int] = []
        """Of the pulses in the current chunk."""

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        pulses = self._detector.detect(values).tolist()
        self._statuses = [pulse[3] for pulse in pulses]
        return [pulse[:3] for pulse in pulses]

    def add_samples(
        self, times: np.ndarray, values: np.ndarray, flags: np.ndarray, periods: np.ndarray | None = None
    ) -> list[DetectedEvent]:
        events = super().add_samples(times, values, flags, periods)
        for index, (event, status) in enumerate(zip(events, self._statuses, strict=True)):
            if status != GOOD or not self._is_previous_good:
                fault = 0 if status == GOOD else MOTION if status == DISTURBED else NOISE
                events[index] = event._replace(interval=math.nan, flags=event.flags | fault)
                self.events.values["interval"][index - len(events)] = math.nan
            self._is_previous_good = status == GOOD
        return events

    def get_coverage_reason(self, start: float, end: float) -> Reason | None:
        """Return why the pulses confirmed from `start` to `end` give no heart rate, or None if they give one."""
        intervals = self.get_events(start, end)["interval"]
        if np.nansum(intervals) >= MIN_COVERAGE * (end - start):
            return None
        return POOR_PULSE if len(intervals) else NO_HEARTBEAT


class PulseStage(HeartStage):
    """Publishes pulses as beats, and a heart rate only where good pulses cover most of its window."""

    def compute_feature(self, now: float) -> HeartFeature | Reason:
        assert isinstance(self.tracker, PulseTracker)
        if reason := self.tracker.get_coverage_reason(now - RATE_WINDOW, now):
            return WARMING_UP if now - self.start_time < WARMUP_TIME else reason
        return super().compute_feature(now)


class PulseWaveSettings(HeartSettings, frozen=True, tag="pulse_wave"):
    """Heart rate and its variability, from the pulses of a PPG."""

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return _PulseWaveExtractor(PulseTracker(rate))  # pyright: ignore[reportArgumentType]


class _PulseWaveExtractor(HeartExtractor):
    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        assert isinstance(self.tracker, PulseTracker)
        return self.tracker.get_coverage_reason(start, end) or super().extract(start, end)


def _is_pulse_waveform(stream: Stream, channel: Channel) -> bool:
    """Return whether `channel` is named "pulse" and is sampled fast enough not to be an oximeter's pulse rate."""
    names = [channel.type, channel.name, *((stream.type, stream.name) if len(stream.channels) == 1 else ())]
    is_named_pulse = any(re.fullmatch(r"pulse[ _]?\d*", name.strip().casefold()) for name in names)
    is_rate_unit = re.search(r"bpm|min", channel.unit.casefold()) is not None
    return is_named_pulse and stream.rate >= MIN_RATE and not is_rate_unit


KIND = SignalKind(
    name="ppg",
    name_pattern=(
        r"(ppg|bvp|pleth|photo ?plethysmo[a-z]*|blood volume pulse|pulse ?wave(form)?|pulse sensor|finger pulse)"
        r"(?!.*\b(rate|velocity)\b)"
    ),
    name_rank=65,
    matches_channel=_is_pulse_waveform,
    min_rate=MIN_RATE,
    default_band=(0.5, 8.0),
    quality=QualityLimits(
        flat_timeout=1.5,
        clipped_timeout=0.12,
        when_constant="no-go",
        remedies={"clipped": "Lower the gain or the LED current, and shield the sensor from light."},
    ),
    create_stage=lambda channel, rate: PulseStage(channel, PulseTracker(rate)),
    outputs=(HEART_OUTPUT,),
    warmup_rate=64,
    presets={"physiology": PresetInput(128, (PulseWaveSettings("heart"),))},
    samples_are_graded=False,
    display=Display(order=15, row_count=1, color="#ff8f8f", needs_close_up=True),
)
