"""A device's own heart rate, in beats per minute."""

import math

import numpy as np

from ...bus.messages import HeartFeature, Reason
from ..device_rate import DeviceRateStage
from ..features import FeatureExtractor, FeatureSettings, FeatureValues, SampleExtractor
from .base import Display, PresetInput, QualityLimits, SignalKind, ValueRange
from .ecg import HEART_OUTPUT, NO_HEARTBEAT, HeartSettings
lazy from ...kernels.window_statistics import fit_line

POSITIVE_RANGE = (math.ulp(0.0), math.inf)
HEART_RATE_RANGE = (20.0, 300.0)
"""Per minute."""
BEAT_STALE_TIMEOUT, MAX_BEAT_GAP = 4.5, 3.0
"""In seconds, for a stream that has one sample for each beat."""


def _get_connected_range(unit: str) -> ValueRange:
    return HEART_RATE_RANGE if unit == "bpm" else POSITIVE_RANGE


class PulseSettings(FeatureSettings, frozen=True, tag="pulse"):
    """The level, spread and trend of a device's own heart rate."""

    measures = ("rate", "spread", "trend")
    baseline_terms = HeartSettings.baseline_terms

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return PulseExtractor(rate)


class PulseExtractor(SampleExtractor):
    """Computes the measures of `PulseSettings`."""

    zero_reason = NO_HEARTBEAT

    def convert_to_heart_rate(self, values: np.ndarray) -> np.ndarray:
        """Return the positive samples `values` in beats per minute."""
        return values

    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        times, values = self.get_window(start, end)
        if values.min() <= 0:
            return self.zero_reason
        mean, deviation, slope, _ = fit_line(times, self.convert_to_heart_rate(values))
        return math.log(mean), math.log(deviation + 0.5), slope * (end - start) / mean


KIND = SignalKind(
    name="heart_rate",
    name_pattern="hr|heart ?rate|pulse ?rate|ecg rate",
    name_rank=20,
    stale_timeout=BEAT_STALE_TIMEOUT,
    quality=QualityLimits(flat_timeout=45, max_flat_timeout=120, get_connected_range=_get_connected_range),
    create_stage=lambda channel, rate: DeviceRateStage(
        channel, rate, HeartFeature, HEART_RATE_RANGE, NO_HEARTBEAT
    ),
    outputs=(HEART_OUTPUT,),
    presets={"physiology": PresetInput(4, (PulseSettings("heart"),))},
    default_unit="bpm",
    max_interpolated_gap=MAX_BEAT_GAP,
    outputs_are_graded=False,
    display=Display(order=40, row_count=1),
)
