"""A device's own breathing rate, in breaths per minute."""

from ...bus.messages import BreathingFeature
from ...bus.streams import Channel
from ...core.units import get_conversion_factor
from ..device_rate import DeviceRateStage
from ..features import FeatureExtractor, FeatureSettings
from .base import Display, PresetInput, QualityLimits, SignalKind, ValueRange
from .heart_rate import POSITIVE_RANGE, PulseExtractor, PulseSettings
from .resp import BREATHING_OUTPUT, MAX_BREATH_HOLD, NO_BREATHS

BREATHING_RATE_RANGE = (1.0, 120.0)
"""Per minute."""


def _get_connected_range(unit: str) -> ValueRange:
    return BREATHING_RATE_RANGE if unit and get_conversion_factor(unit, "1/min") == 1 else POSITIVE_RANGE


def _create_stage(channel: Channel, rate: float) -> DeviceRateStage:
    return DeviceRateStage(channel, rate, BreathingFeature, BREATHING_RATE_RANGE, NO_BREATHS)


class BreathingRateSettings(FeatureSettings, frozen=True, tag="breathing_rate"):
    """The level, spread and trend of a device's own breathing rate."""

    measures = PulseSettings.measures
    baseline_terms = {"rate": ("recent", "usual")}  # noqa: RUF012

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return _BreathingRateExtractor(rate)


class _BreathingRateExtractor(PulseExtractor):
    zero_reason = NO_BREATHS


KIND = SignalKind(
    name="breathing_rate",
    name_pattern="(resp|rsp|respiration|respiratory|breath|breathing) ?(rate|frequency)|breaths (per )?min(ute)?",
    name_rank=15,
    # An irregular stream may have one sample for each breath.
    stale_timeout=MAX_BREATH_HOLD,
    quality=QualityLimits(flat_timeout=90, max_flat_timeout=240, get_connected_range=_get_connected_range),
    create_stage=_create_stage,
    outputs=(BREATHING_OUTPUT,),
    presets={"physiology": PresetInput(4, (BreathingRateSettings("breathing"),))},
    default_unit="1/min",
    max_interpolated_gap=MAX_BREATH_HOLD,
    outputs_are_graded=False,
    display=Display(order=55, row_count=1, color="#6cb6ff"),
)
