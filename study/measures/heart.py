"""Heart rate and its variability, from the beats of an ECG, a PPG or a strap."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
lazy from scipy import signal
lazy from scipy.interpolate import CubicSpline

from ...dsp.beat_edits import BeatEdit, classify_beats
from ...dsp.kinds.ecg import get_variability_reason
from ...kernels.heart_rhythm import MAX_INTERVAL, MIN_INTERVAL, measure_heart_rate, measure_variability
from .results import Columns
from .segments import SegmentSums, Selection
from .signal import Column, Curve, MeasuredSignal, Values, divide, mask_invalid

LF_BAND, HF_BAND = (0.04, 0.15), (0.15, 0.4)
LF_SECONDS, HF_SECONDS = 120.0, 60.0
"""The shortest spans that the 1996 Task Force on heart rate variability recommends for each band."""
SPECTRUM_RATE = 4.0
MAX_WELCH_SECONDS = 300.0
MAX_SPECTRUM_GAP = 5.0
"""Seconds between two normal intervals, beyond which the series is split instead of interpolated."""
MIN_SPECTRUM_FRACTION = 0.9
"""The fraction of a run that must be normal intervals. Interpolating more would remove high frequencies."""

HEART_RATE = Column("heart_rate_bpm", "1/min", "60 divided by the mean interval between beats.", 5)
_COLUMNS = [
    HEART_RATE,
    Column("rmssd_ms", "ms", "Root mean square of the differences between adjacent normal intervals.", 30),
    Column("sdnn_ms", "ms", "Sample standard deviation of the normal intervals.", 30),
    Column("pnn50_percent", "%", "Differences between adjacent normal intervals that exceed 50 ms.", 30),
    Column("lf_ms2", "ms^2", "Power of the normal intervals from 0.04 to 0.15 Hz.", LF_SECONDS),
    Column("hf_ms2", "ms^2", "Power of the normal intervals from 0.15 to 0.4 Hz.", HF_SECONDS),
    Column("lf_hf_ratio", "", "LF power divided by HF power.", LF_SECONDS),
    Column("heart_rejected_fraction", "", "Intervals that are not normal, of those measured.", 0, False),
]


class HeartSignal(MeasuredSignal):
    """The `beats` of one channel, after the corrections `edits`."""

    def __init__(
        self, source: str, channel_name: str, beats: Columns, edits: Sequence[BeatEdit], edges: np.ndarray
    ) -> None:
        super().__init__("heart", source, channel_name, _COLUMNS)
        self.beats = classify_beats(beats["t"], mask_invalid(beats, "interval"), beats["similarity"], edits)
        times, intervals = self.beats.times, self.beats.intervals
        self._starts = np.append(-math.inf, times[:-1])[: len(times)]
        rates = 60 / np.where((intervals >= MIN_INTERVAL) & (intervals <= MAX_INTERVAL), intervals, math.nan)
        # A strap's beats arrive with the jitter of its link, so the spans between arrivals are not the intervals.
        self._rates = SegmentSums.from_spans(
            edges, np.maximum(self._starts, times - 2 * intervals), times, rates
        )
        edit_times = np.array([edit.time for edit in self.beats.applied_edits])
        self._edits = SegmentSums.from_events(edges, edit_times, edit_times)

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._rates.get_weight(selection)

    def count_edits(self, selection: Selection) -> int:
        return round(self._edits.get_weight(selection))

    def list_curves(self) -> list[Curve]:
        return [Curve(HEART_RATE, self._rates)]

    def compute_values(self, selection: Selection, label: str) -> Values:
        indices = selection.find_events(self._starts, self.beats.times)
        # An unknown interval separates the spans, so that no difference is taken across two of them.
        breaks = np.flatnonzero(np.diff(indices) > 1) + 1
        intervals = np.insert(self.beats.intervals[indices], breaks, math.nan)
        is_normal = np.insert(self.beats.is_normal[indices], breaks, False)
        values: dict[str, float | str] = {
            "heart_rate_bpm": measure_heart_rate(intervals),
            "heart_rejected_fraction": 1 - divide(int(is_normal.sum()), int(np.isfinite(intervals).sum())),
        }
        if reason := get_variability_reason(intervals, is_normal, selection.seconds):
            return {column.name: reason.text for column in _COLUMNS} | values
        sdnn, rmssd, pnn50 = measure_variability(intervals, is_normal)
        values |= {"rmssd_ms": 1e3 * rmssd, "sdnn_ms": 1e3 * sdnn, "pnn50_percent": 100 * pnn50}
        normal = indices[self.beats.is_normal[indices]]
        return values | _compute_band_values(self.beats.times[normal], self.beats.intervals[normal])


def _compute_band_values(times: np.ndarray, intervals: np.ndarray) -> dict[str, float | str]:
    """Return the band powers of the normal `intervals`: the mean over their runs, weighted by length."""
    breaks = np.flatnonzero(np.diff(times) > MAX_SPECTRUM_GAP) + 1
    runs = []
    for run_times, run in zip(np.split(times, breaks), np.split(intervals, breaks), strict=True):
        # A condition of exactly the minimum length loses up to two intervals at its ends.
        seconds = run_times[-1] - run_times[0] + run[0] + 2 * run.mean() if len(run) > 1 else 0.0
        if seconds >= HF_SECONDS and run[1:].sum() >= MIN_SPECTRUM_FRACTION * np.ptp(run_times):
            runs.append((seconds, *compute_band_powers(run_times, run)))
    seconds, lf, hf = np.reshape(runs, (-1, 3)).T
    reason = f"no run of {{:g}} s has {MIN_SPECTRUM_FRACTION:.0%} normal intervals".format
    values: dict[str, float | str] = dict.fromkeys(("lf_ms2", "lf_hf_ratio"), reason(LF_SECONDS))
    values["hf_ms2"] = float(np.average(hf, weights=seconds)) if runs else reason(HF_SECONDS)
    if (weights := seconds * (seconds >= LF_SECONDS)).any():
        values["lf_ms2"] = float(np.average(lf, weights=weights))
        values["lf_hf_ratio"] = divide(float(lf @ weights), float(hf @ weights))
    return values


def compute_band_powers(times: np.ndarray, intervals: np.ndarray) -> tuple[float, float]:
    """Return the LF and HF power in ms^2 of `intervals` that end at `times`, both in seconds, by Welch's method."""
    # The sum of the intervals places a beat more precisely than its arrival over a radio link does.
    steps = np.diff(times)
    steps = np.where(steps < 1.5 * intervals[1:], intervals[1:], steps)
    times = np.append(0, np.cumsum(steps))
    # A spline would overshoot where intervals are left out, so points on a straight line replace them.
    positions = np.append(0, np.cumsum(np.maximum(np.rint(steps / intervals[1:]), 1)))
    knots = np.interp(np.arange(positions[-1] + 1), positions, times)
    spline = CubicSpline(knots, 1e3 * np.interp(knots, times, intervals))
    series = spline(np.arange(0, times[-1], 1 / SPECTRUM_RATE))
    length = min(
        max(len(series) / 2, LF_SECONDS * SPECTRUM_RATE), MAX_WELCH_SECONDS * SPECTRUM_RATE, len(series)
    )
    # The segments overlap by about half, and are spaced so that they reach the end of the series.
    step_count = round(2 * (len(series) - int(length)) / int(length))
    overlap = int(length) - (len(series) - int(length)) // step_count if step_count else 0
    # Pyright does not finish inferring the result from the source of SciPy, which has no annotations.
    frequencies, density = cast(Any, signal).welch(
        series, SPECTRUM_RATE, nperseg=int(length), noverlap=overlap, nfft=4096
    )
    powers = (density[(frequencies >= low) & (frequencies < high)].sum() for low, high in (LF_BAND, HF_BAND))
    lf, hf = (float(power * frequencies[1]) for power in powers)
    return lf, hf
