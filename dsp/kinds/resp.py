"""Respiration: breaths, their rate and their depth."""

import math

import numpy as np

from ...bus.messages import BreathEvent, BreathingFeature, Reason
from .. import features
from ..conditioning import Band
from ..event_tracker import DetectedEvent, Detection, EventTracker
from ..stages import ChannelStage, replace_nan
from .base import Display, FeatureOutput, PresetInput, QualityLimits, SignalKind
lazy from ...kernels.window_statistics import fit_line
lazy from ..breaths import BreathDetector

RATE_WINDOW = 30.0
MAX_BREATH_HOLD = 20.0
"""Seconds without a breath, beyond which the channel is taken to show no breathing."""
NO_BREATHS = Reason("no_breaths", "no breaths")


class BreathTracker(EventTracker):
    """Tracks the peaks of inhalation. An event's size is its depth."""

    state_fields = (*EventTracker.state_fields, "_detector")

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._detector = BreathDetector(rate)

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        breaths = self._detector.detect(values)
        return breaths[["index", "confirmed", "depth"]].tolist() if len(breaths) else []


class BreathingStage(ChannelStage):
    """Publishes breaths, and their rate and depth."""

    feature_type = BreathingFeature

    def create_event(self, event: DetectedEvent, now: float) -> BreathEvent:
        interval = replace_nan(event.interval)
        return BreathEvent(t=event.time, interval=interval, depth=event.size, channel=self.channel.name)

    def compute_feature(self, now: float) -> BreathingFeature | Reason:
        breaths = self.tracker.get_events(now - RATE_WINDOW, now).tolist()
        intervals = [interval for _, interval, *_ in breaths if interval > 0]
        if not intervals or now - breaths[-1][0] > MAX_BREATH_HOLD:
            return NO_BREATHS
        rate = 60 * len(intervals) / sum(intervals)
        depth = sum(size for _, _, size, _ in breaths) / len(breaths)
        return BreathingFeature(t=now, rate=rate, depth=depth, channel=self.channel.name)


class BreathingSettings(features.FeatureSettings, frozen=True, tag="breathing"):
    """The rate, depth and regularity of breathing."""

    measures = ("rate", "depth", "irregularity", "unevenness", "drift")
    baseline_terms = {"rate": ("usual",), "depth": ("usual",)}  # noqa: RUF012
    sensor_dependent = scale_dependent = ("depth",)

    def create_extractor(self, rate: float) -> features.FeatureExtractor:
        return _BreathingExtractor(rate)


class BreathingIcon(features.IconSettings, frozen=True, tag="icon"):
    """An icon that is invalid while there is no breathing."""

    def create_extractor(self, rate: float) -> features.FeatureExtractor:
        return _BreathingIconExtractor(self, rate)


class _RespirationExtractor(features.SampleExtractor):
    """Also tracks the breaths, whose absence may take more than one window to show."""

    state_fields = (*features.SampleExtractor.state_fields, "_tracker", "_start_time")

    def __init__(self, rate: float, band: Band | None = None) -> None:
        super().__init__(rate, band)
        self._tracker, self._start_time = BreathTracker(rate), math.inf

    def add_samples(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
        super().add_samples(times, values, flags)
        self._start_time = min(self._start_time, times.item(0))
        self._tracker.add_samples(times, values, flags)

    def discard_before(self, time: float) -> None:
        super().discard_before(time)
        self._tracker.discard_before(time - MAX_BREATH_HOLD)

    def _has_breathing_stopped(self, now: float) -> bool:
        since = now - MAX_BREATH_HOLD
        return since >= self._start_time and not len(self._tracker.get_events(since, now))


class _BreathingIconExtractor(features.IconExtractor, _RespirationExtractor):
    state_fields = (*_RespirationExtractor.state_fields, "_resolution")

    def extract(self, start: float, end: float) -> features.FeatureValues | Reason:
        return NO_BREATHS if self._has_breathing_stopped(end) else super().extract(start, end)


class _BreathingExtractor(_RespirationExtractor):
    def extract(self, start: float, end: float) -> features.FeatureValues | Reason:
        _, deviation, slope, _ = fit_line(*self.get_window(start, end))
        if not deviation:
            return Reason("flat", "flat")
        if self._has_breathing_stopped(end):
            return NO_BREATHS
        breaths = self._tracker.get_events(start, end).tolist()
        # A briefly held breath is informative, so it reads as the slowest rate that the window can show.
        intervals = [interval for _, interval, *_ in breaths if interval > 0] or [end - start]
        interval, irregularity = _compute_mean_and_spread(intervals)
        _, unevenness = _compute_mean_and_spread([size for _, _, size, _ in breaths] or [1.0])
        drift = abs(slope) * (end - start) / deviation
        return math.log(60 / interval), math.log(deviation), irregularity, unevenness, drift


def _compute_mean_and_spread(values: list[float]) -> tuple[float, float]:
    """Return the mean, and the logarithm of the coefficient of variation."""
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / len(values)
    return mean, math.log(math.sqrt(variance) / mean + 0.02)


BREATHING_OUTPUT = FeatureOutput(
    message_type=BreathingFeature,
    units={"rate": "1/min", "depth": ""},
    title="Breathing rate",
    short_title="Breathing",
)
KIND = SignalKind(
    name="resp",
    name_pattern="resp|rsp|respiration|respiratory|breathing|pzt",
    name_rank=60,
    min_rate=2,
    default_band=(None, 3.0),
    quality=QualityLimits(flat_timeout=5, clipped_timeout=0.5, waveform_rules="resp", when_constant="no-go"),
    create_stage=lambda channel, rate: BreathingStage(channel, BreathTracker(rate)),
    outputs=(BREATHING_OUTPUT,),
    presets={
        "physiology": PresetInput(16, (BreathingSettings("breathing"),)),
        "icons": PresetInput(64, (BreathingIcon("resp", band=Band(high=3), segment=1 / 2),)),
        # The published 100 Hz low-pass lies above what 64 Hz can hold, so this is the highest edge that fits.
        "paper": PresetInput(64, (BreathingIcon("resp", band=Band(high=28.8), segment=1 / 2),)),
    },
    samples_are_graded=False,
    display=Display(order=20, row_count=1, color="#6cb6ff"),
)
