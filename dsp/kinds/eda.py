"""Electrodermal activity: the level of skin conductance and its responses, in microsiemens."""

import math
from bisect import bisect_left

import numpy as np

from ...bus.messages import SkinFeature, SkinResponseEvent
from ..conditioning import Band
from ..event_tracker import DetectedEvent, Detection, EventTracker
from ..features import EventExtractor, FeatureExtractor, FeatureSettings, FeatureValues, IconSettings
from ..series import SeriesBuffer
from ..stages import HISTORY_SECONDS, QUALITY_WINDOW, ChannelStage
from .base import UNBOUNDED, Display, FeatureOutput, PresetInput, QualityLimits, SignalKind, ValueRange
lazy from ...kernels.window_statistics import fit_line, measure_movement
lazy from ..skin import SkinResponseDetector

MIN_CONDUCTANCE_US, MAX_CONDUCTANCE_US = 0.02, 200.0
MAX_ASSUMED_CONDUCTANCE_US = 50.0
"""For a channel without a unit. A higher value is more likely in kOhm or counts."""
_MICROSIEMENS_PER_UNIT = {
    **dict.fromkeys(("s", "siemens"), 1e6),
    **dict.fromkeys(("ms", "millisiemens"), 1e3),
    **dict.fromkeys(("us", "μs", "microsiemens", "usiemens", "μsiemens", "umho", "μmho"), 1.0),
    **dict.fromkeys(("ns", "nanosiemens"), 1e-3),
}
"""By case-folded unit of conductance. Any other unit is not converted."""


def _get_connected_range(unit: str) -> ValueRange:
    gain = _MICROSIEMENS_PER_UNIT.get(unit)
    return (MIN_CONDUCTANCE_US / gain, math.inf) if gain else UNBOUNDED


def _get_possible_range(unit: str) -> ValueRange:
    if gain := _MICROSIEMENS_PER_UNIT.get(unit):
        return -math.inf, MAX_CONDUCTANCE_US / gain
    # With no unit it is published as microsiemens. Any other unit may have any gain and offset.
    return UNBOUNDED if unit else (MIN_CONDUCTANCE_US, MAX_ASSUMED_CONDUCTANCE_US)


class SkinResponseTracker(EventTracker):
    """Tracks responses, and keeps the `tonic` and `phasic` components."""

    state_fields = (*EventTracker.state_fields, "_detector", "tonic", "phasic")

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._detector = SkinResponseDetector(rate)
        self.rate, self.tonic, self.phasic = rate, SeriesBuffer(), SeriesBuffer()

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        tonic, phasic, responses = self._detector.process(values)
        self.tonic.append(times, tonic)
        self.phasic.append(times, phasic)
        return responses[["index", "confirmed", "amplitude"]].tolist() if len(responses) else []

    def discard_before(self, time: float) -> None:
        for series in (self.events, self.tonic, self.phasic):
            series.discard_before(time)


class SkinStage(ChannelStage[SkinResponseTracker]):
    """Publishes responses, and the tonic and phasic levels."""

    feature_type = SkinFeature

    def create_event(self, event: DetectedEvent, now: float) -> SkinResponseEvent:
        return SkinResponseEvent(t=event.time, amplitude=event.size, channel=self.channel.name)

    def compute_feature(self, now: float) -> SkinFeature:
        times = self.tracker.tonic.times
        index = min(bisect_left(times.data, now), len(times) - 1)
        tonic, phasic = self.tracker.tonic.values.item(index), self.tracker.phasic.values.item(index)
        window = min(max(now - self.start_time, QUALITY_WINDOW), HISTORY_SECONDS)
        responses = 60 * len(self.tracker.get_events(now - window, now)) / window
        return SkinFeature(t=now, tonic=tonic, phasic=phasic, responses=responses, channel=self.channel.name)


class SkinSettings(FeatureSettings, frozen=True, tag="skin"):
    """The level of skin conductance, its trend and its responses."""

    measures = ("level", "trend", "phasic", "rise", "rising", "responses")
    baseline_terms = {  # noqa: RUF012
        "level": ("recent", "usual"),
        "trend": ("recent",),
        "phasic": ("usual", "floor"),
        "rise": ("usual",),
    }
    sensor_dependent = ("level",)

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return _SkinExtractor(SkinResponseTracker(rate))


class _SkinExtractor(EventExtractor[SkinResponseTracker]):
    def extract(self, start: float, end: float) -> FeatureValues:
        tonic, phasic = self.tracker.tonic, self.tracker.phasic
        span = tonic.get_slice(start, end)
        values = tonic.values[span] + phasic.values[span]
        mean, _, slope, deviation = fit_line(tonic.times[span], values)
        level, scale_to_30_s = abs(mean) + 0.02, 30 / (end - start)
        rise, _, rising, _ = measure_movement(values, round(self.tracker.rate), 1e-4 * level)
        return (
            math.log(level),
            math.asinh(1500 * slope / level),
            math.log(deviation / level + 1e-3),
            math.log(rise * scale_to_30_s / level + 5e-3),
            rising,
            math.log1p(scale_to_30_s * len(self.tracker.get_events(start, end))),
        )


_PHASIC_ICON = IconSettings("eda_phasic", band=Band(low=0.3), segment=1 / 4)
_IMPOSSIBLE_LEVEL_REMEDY = (
    "Skin conductance is at most 200 uS, and only 0.02 to 50 is taken as uS without a unit. "
    "Give the channel its true unit, a scale that turns it into uS, "
    'or unit = "a.u." if it is not calibrated.'
)

KIND = SignalKind(
    name="eda",
    name_pattern="eda|gsr|skin ?conductance|electrodermal",
    name_rank=50,
    min_rate=1,
    default_band=(None, 3.0),
    quality=QualityLimits(
        flat_timeout=15,
        max_flat_timeout=60,
        get_connected_range=_get_connected_range,
        get_possible_range=_get_possible_range,
        waveform_rules="eda",
        when_constant="report",  # Calm skin can hold one value for longer than a check.
        remedies={"impossible_level": _IMPOSSIBLE_LEVEL_REMEDY},
    ),
    create_stage=lambda channel, rate: SkinStage(channel, SkinResponseTracker(rate)),
    outputs=(
        FeatureOutput(
            message_type=SkinFeature,
            units={"tonic": "uS", "phasic": "uS", "responses": "1/min"},
            title="Skin conductance",
            short_title="Skin",
            decimals=1,
            in_summary=False,
            converted_units=frozenset({"", *_MICROSIEMENS_PER_UNIT}),
        ),
    ),
    presets={
        "physiology": PresetInput(8, (SkinSettings("skin"),)),
        "icons": PresetInput(64, (_PHASIC_ICON, IconSettings("eda_tonic", band=Band(high=0.3), segment=1))),
        "paper": PresetInput(64, (_PHASIC_ICON,)),
    },
    default_unit="uS",
    get_gain=lambda unit: _MICROSIEMENS_PER_UNIT.get(unit.strip().casefold(), 1.0),
    samples_are_graded=False,
    display=Display(order=30, color="#ffd166"),
)
