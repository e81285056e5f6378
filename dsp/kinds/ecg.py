"""The electrocardiogram: beats, heart rate and its variability."""

import math

import numpy as np

from ...bus.messages import WARMING_UP, BeatEvent, HeartFeature, Reason
from ...core.errors import InputError
from ..conditioning import Band
from ..event_tracker import DetectedEvent, Detection, EventTracker
from ..features import EventExtractor, FeatureExtractor, FeatureSettings, FeatureValues, IconSettings
from ..stages import HISTORY_SECONDS, ChannelStage, replace_nan
from .base import Display, FeatureOutput, PresetInput, QualityLimits, SignalKind
lazy from ...kernels.heart_rhythm import (
    MAX_INTERVAL,
    find_normal_intervals,
    measure_heart_rate,
    measure_variability,
)
lazy from ...kernels.window_statistics import fit_line
lazy from ..beats import BeatDetector, BeatMatcher

RATE_WINDOW, VARIABILITY_WINDOW = 10.0, 30.0
"""In seconds."""
CONTEXT_WINDOW = 15.0
"""Seconds of earlier beats against which a new beat is classified."""
MIN_USABLE_FRACTION = 2 / 3
MIN_PAIR_RATE = 4 / VARIABILITY_WINDOW
"""Pairs of adjacent normal intervals per second that variability needs."""
IRREGULAR_CHANGE = 0.11
"""The typical change between intervals, as a fraction of their length, that marks an irregular rhythm."""
MIN_RUN_LENGTH, MAX_SDNN_RATIO = 5, 1.15
"""A regular run of this many rejected intervals may be sinus rhythm, so it may alter SDNN by this factor at most."""
MAX_RUN_INTERVAL_RATIO = 0.85
"""The longest interval of such a run, as a fraction of the last normal interval."""
NO_HEARTBEAT = Reason("no_heartbeat", "no heartbeat")
TOO_LITTLE_SIGNAL = Reason("too_little_signal", "too little usable signal")
TOO_FEW_NORMAL_BEATS = Reason("too_few_normal_beats", "too few normal beats")
IRREGULAR_RHYTHM = Reason("irregular_rhythm", "irregular rhythm")
ABRUPT_RATE_CHANGE = Reason("abrupt_rate_change", "abrupt change of rate")


class BeatTracker(EventTracker):
    """Tracks the R peaks of an ECG. The `size` of a beat is its similarity to the dominant morphology."""

    state_fields = (*EventTracker.state_fields, "_detector", "_matcher")
    peak_width, max_gap = 0.06, 0.02
    rejects_faults = True

    def __init__(self, rate: float) -> None:
        super().__init__(rate)
        self._detector, self._matcher = BeatDetector(rate), BeatMatcher(rate)

    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        return self._matcher.process(values, self._detector.detect(values))


def _classify_intervals(beats: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the intervals of the `EVENT_RECORD` records `beats`, and the mask of the normal ones."""
    intervals = beats["interval"].copy()
    return intervals, find_normal_intervals(intervals, beats["size"].copy())


def compute_heart_measures(beats: np.ndarray) -> tuple[float, float, float, float]:
    """Return the rate per minute, SDNN and RMSSD in seconds, and the intervals' slope, from `EVENT_RECORD`s."""
    intervals, is_normal = _classify_intervals(beats)
    sdnn, rmssd, _ = measure_variability(intervals, is_normal)
    slope = math.nan if math.isnan(rmssd) else fit_line(beats["time"][is_normal], intervals[is_normal])[2]
    return measure_heart_rate(intervals), sdnn, rmssd, slope


def _sum_usable_time(intervals: np.ndarray) -> float:
    """Return the seconds that the known `intervals` cover, without spans in which no beat was detected."""
    return float(np.add.reduce(intervals[intervals <= MAX_INTERVAL]))


def _has_ambiguous_run(intervals: np.ndarray, is_normal: np.ndarray) -> bool:
    """Return whether SDNN depends on regular runs of rejected `intervals`: a step in sinus rate, or a tachycardia."""
    if len(is_normal) - np.count_nonzero(is_normal) < MIN_RUN_LENGTH:
        return False
    # The index of the last normal interval, or else of the first. A run at the same rate was rejected for its shape.
    previous = np.maximum.accumulate(np.where(is_normal, np.arange(len(intervals)), is_normal.argmax()))
    rejected = np.where(intervals < MAX_RUN_INTERVAL_RATIO * intervals[previous], intervals, math.nan)
    is_regular = np.abs(np.diff(rejected)) < IRREGULAR_CHANGE * rejected[1:]
    if np.count_nonzero(is_regular) < MIN_RUN_LENGTH - 1:
        return False
    run_indices = np.append(0, np.cumsum(~is_regular))
    is_in_run = np.bincount(run_indices)[run_indices] >= MIN_RUN_LENGTH
    sdnn, sdnn_with_runs = (measure_variability(intervals, m)[0] for m in (is_normal, is_normal | is_in_run))
    return max(sdnn, sdnn_with_runs) > MAX_SDNN_RATIO * min(sdnn, sdnn_with_runs)


def get_variability_reason(intervals: np.ndarray, is_normal: np.ndarray, seconds: float) -> Reason | None:
    """Return why the variability of a span of `seconds` cannot be measured, or None if it can.

    `intervals` (seconds, NaN if unknown) and the mask `is_normal` have shape (beats,).
    """
    if seconds < VARIABILITY_WINDOW - 1e-6 or _sum_usable_time(intervals) < MIN_USABLE_FRACTION * seconds:
        return TOO_LITTLE_SIGNAL
    if np.count_nonzero(is_normal[1:] & is_normal[:-1]) < round(MIN_PAIR_RATE * seconds):
        changes = np.abs(np.diff(intervals)) / intervals[1:]
        is_irregular = np.count_nonzero(changes > IRREGULAR_CHANGE) > np.count_nonzero(
            changes <= IRREGULAR_CHANGE
        )
        return IRREGULAR_RHYTHM if is_irregular else TOO_FEW_NORMAL_BEATS
    # In fibrillation some intervals pass as normal by chance. Unlike those between ectopic beats, they vary widely.
    if np.count_nonzero(is_normal) < MIN_USABLE_FRACTION * np.count_nonzero(intervals > 0):
        rmssd = measure_variability(intervals, is_normal)[1]
        if rmssd > IRREGULAR_CHANGE * intervals[is_normal].mean():
            return IRREGULAR_RHYTHM
    return ABRUPT_RATE_CHANGE if _has_ambiguous_run(intervals, is_normal) else None


class HeartStage(ChannelStage):
    """Publishes the beats of any tracker whose events are heartbeats, and whose `size` is their similarity."""

    feature_type = HeartFeature
    computes_features = True
    """If False, every feature stays in warm-up. Only an analysis that reads just the beats clears it."""

    def create_event(self, event: DetectedEvent, now: float) -> BeatEvent:
        beats = self.tracker.get_events(now - CONTEXT_WINDOW, now)
        intervals = np.concatenate((beats["interval"], (event.interval,)))
        is_normal = find_normal_intervals(intervals, np.concatenate((beats["size"], (event.size,))))
        return BeatEvent(
            t=event.time,
            interval=replace_nan(event.interval),
            normal=is_normal.item(-1),
            similarity=replace_nan(event.size),
            channel=self.channel.name,
        )

    def compute_feature(self, now: float) -> HeartFeature | Reason:
        if not self.computes_features:
            return WARMING_UP
        beats = self.tracker.get_events(now - RATE_WINDOW, now)
        if len(beats) < 4 or now - beats["time"][-1] >= 4:
            return NO_HEARTBEAT
        if not math.isfinite(rate := measure_heart_rate(beats["interval"].copy())):
            is_unknown = np.isnan(beats["interval"]).all()
            return Reason("uncertain_timing", "uncertain timing") if is_unknown else NO_HEARTBEAT
        sdnn, rmssd, rejected, reason = self._measure_variability(now)
        return HeartFeature(
            t=now,
            rate=rate,
            sdnn=replace_nan(1e3 * sdnn),
            rmssd=replace_nan(1e3 * rmssd),
            rejected=replace_nan(rejected),
            variability_reason=reason and reason.text,
            variability_reason_code=reason and reason.code,
            channel=self.channel.name,
        )

    def _measure_variability(self, now: float) -> tuple[float, float, float, Reason | None]:
        """Return SDNN and RMSSD in seconds, the fraction of intervals rejected, and the reason for any NaN."""
        history = self.tracker.get_events(now - HISTORY_SECONDS, now)
        intervals, is_normal = _classify_intervals(history)
        if _sum_usable_time(intervals) < VARIABILITY_WINDOW:
            is_warming_up = now - self.start_time < VARIABILITY_WINDOW + RATE_WINDOW
            return math.nan, math.nan, math.nan, WARMING_UP if is_warming_up else TOO_LITTLE_SIGNAL
        in_window = history["time"] >= now - VARIABILITY_WINDOW
        intervals, is_normal = intervals[in_window], is_normal[in_window]
        reason = get_variability_reason(intervals, is_normal, VARIABILITY_WINDOW)
        sdnn, rmssd = (math.nan, math.nan) if reason else measure_variability(intervals, is_normal)[:2]
        return sdnn, rmssd, 1 - int(np.count_nonzero(is_normal)) / len(is_normal), reason


class HeartSettings(FeatureSettings, frozen=True, tag="heart"):
    """Heart rate and its variability, from the beats of an ECG."""

    measures = ("rate", "spread", "trend", "rmssd")
    scale_dependent = ()
    baseline_terms = {"rate": ("recent", "usual", "floor"), "rmssd": ("usual",)}  # noqa: RUF012

    def create_extractor(self, rate: float) -> FeatureExtractor:
        return HeartExtractor(BeatTracker(rate))

    def validate(self, rate: float, window: float) -> None:
        if window < 4:
            raise InputError(
                f"A heart rate needs a window of 4 s or more, not {window:g} s. Lengthen it, or use --preset icons."
            )


class HeartExtractor(EventExtractor[BeatTracker]):
    def extract(self, start: float, end: float) -> FeatureValues | Reason:
        beats = self.tracker.get_events(start, end)
        rate, sdnn, rmssd, slope = compute_heart_measures(beats)
        if not len(beats) * 60 / rate >= 0.5 * (end - start):
            return Reason("too_few_beats", "too few beats")
        if math.isnan(rmssd):
            return TOO_FEW_NORMAL_BEATS
        trend = -slope * (end - start) * rate / 60
        return math.log(rate), math.log(sdnn * rate**2 / 60 + 0.5), trend, math.log(rmssd + 0.002)


HEART_OUTPUT = FeatureOutput(
    message_type=HeartFeature,
    units={"rate": "1/min", "sdnn": "ms", "rmssd": "ms"},
    title="Heart rate",
    short_title="Heart",
)
_HEART_INPUT = PresetInput(256, (HeartSettings("heart"),))
_ICON_INPUT = PresetInput(512, (IconSettings("ecg", band=Band(0.5, 100), segment=1 / 8),))

KIND = SignalKind(
    name="ecg",
    name_pattern="ecg|ekg|ml ?ii|electrocardiogram",
    name_rank=40,
    min_rate=50,
    default_band=(0.5, 100.0),
    quality=QualityLimits(
        flat_timeout=0.5,
        clipped_timeout=0.015,
        flat_extreme_is_lead_off=True,
        waveform_rules="ecg",
        when_constant="no-go",
    ),
    create_stage=lambda channel, rate: HeartStage(channel, BeatTracker(rate)),
    outputs=(HEART_OUTPUT,),
    warmup_rate=256,
    presets={"physiology": _HEART_INPUT, "icons": _ICON_INPUT, "paper": _ICON_INPUT},
    samples_are_graded=False,
    display=Display(order=10, color="#5ed68f", needs_close_up=True),
)
