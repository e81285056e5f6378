"""Classification of beat intervals as normal or not, and their statistics.

An interval is normal if both of its beats have the dominant morphology, neither is premature, and the rhythm
around it is not irregular. Each limit follows the variation of the neighbouring beats, so that a large sinus
arrhythmia is kept while a slightly premature beat in a steady rhythm is rejected.
"""

import math

import numpy as np
from numba import njit

from .jit import jit_helper
from .scalar import square

MIN_INTERVAL, MAX_INTERVAL = 0.25, 2.5
"""In seconds."""
_RADIUS = 16  # beats on either side that form a neighbourhood
_LEVEL_RADIUS = 5  # beats on either side whose median is the local interval

# Limits of the distance, 1 - similarity, that a normal beat may have: beside other evidence of ectopy,
# on its own, and however noisy the signal is.
_SUSPECT_DISTANCE, _MIN_DISTANCE, _MAX_DISTANCE = 0.04, 0.15, 0.4
_NOISE_FACTOR = 5.0  # times the lower quartile of the neighbours' distances
_MIN_SHIFT_LENGTH = 4  # beats in a row, of another morphology but on time, that are conducted normally
_MIN_TOLERANCE, _MAX_TOLERANCE = 0.08, 0.25  # of prematurity, as fractions of the local interval
_VARIATION_FACTOR = 4.0  # times the median successive difference
_SHORT_RATIO = 0.8  # over the adjacent intervals; premature whatever the variation
_MAX_RATIO = 1.7  # over the local interval; a missed beat gives 2
_MAX_RUN_LENGTH = 30  # premature beats in a row, after which their rate counts as the new rhythm
_IRREGULAR_DIFFERENCE, _MAX_LAG = 0.08, 5  # a fraction of the local interval, and beats


@jit_helper
def _get_quantile(values: np.ndarray, start: int, end: int, fraction: float, scratch: np.ndarray) -> float:
    """Return the quantile `fraction` of `values[start:end]`, ignoring NaN and indices out of range, or else NaN."""
    count, scratch[0] = 0, math.nan
    for i in range(max(0, start), min(end, len(values))):
        if not math.isnan(values[i]):
            slot = count
            while slot and scratch[slot - 1] > values[i]:
                scratch[slot] = scratch[slot - 1]
                slot -= 1
            scratch[slot] = values[i]
            count += 1
    rank = fraction * max(count - 1, 0)
    return 0.5 * (scratch[math.floor(rank)] + scratch[math.ceil(rank)])


@jit_helper
def _compute_running_medians(values: np.ndarray, window: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the median of the `values` within `_LEVEL_RADIUS` of each, ignoring NaN. `window` is scratch.

    The window stays sorted, with infinity for each missing value. Its updates have no branch to mispredict.
    """
    size, count = 2 * _LEVEL_RADIUS + 1, 0
    for slot in range(size):
        window[slot] = math.inf
    for i in range(len(values) + _LEVEL_RADIUS):
        removed = values[i - size] if i >= size and not math.isnan(values[i - size]) else math.inf
        added = values[i] if i < len(values) and not math.isnan(values[i]) else math.inf
        count += int(added < math.inf) - int(removed < math.inf)
        rank = 0
        for slot in range(size):
            rank += window[slot] < removed
        for slot in range(size - 1):
            kept = window[slot + (slot >= rank)]
            window[slot], added = (kept if kept < added else added), (kept if kept > added else added)
        window[size - 1] = added
        if i >= _LEVEL_RADIUS:
            out[i - _LEVEL_RADIUS] = 0.5 * (window[max(count - 1, 0) // 2] + window[count // 2])


@jit_helper
def _is_on_time(intervals: np.ndarray, start: int, end: int) -> bool:
    """Return whether beats `start` to `end` - 1 continue the rhythm before them. A ventricular run has its own rate."""
    if not start:
        return False
    for i in range(start, min(end + 1, len(intervals))):
        limit = 1.5 * _MIN_TOLERANCE if i == start else _MAX_TOLERANCE
        if not abs(intervals[i] / intervals[i - 1] - 1) < limit:
            return False
    return True


@jit_helper
def _classify_shapes(
    intervals: np.ndarray,
    distances: np.ndarray,
    is_suspect: np.ndarray,
    is_ectopic: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Set `is_ectopic` for the beats of another morphology, and `is_suspect` for those that differ slightly."""
    for i in range(len(distances)):
        if distances[i] > _SUSPECT_DISTANCE:
            noise = _NOISE_FACTOR * _get_quantile(distances, i - _RADIUS, i + _RADIUS + 1, 0.25, scratch)
            is_suspect[i] = distances[i] > noise
            # Among frequent ventricular beats, a slight difference is a fusion beat.
            is_frequent = (
                _get_quantile(distances, i - _RADIUS, i + _RADIUS + 1, 0.75, scratch) > _MIN_DISTANCE
            )
            limit = max(noise, _SUSPECT_DISTANCE if is_frequent else _MIN_DISTANCE)
            is_ectopic[i] = distances[i] > min(limit, _MAX_DISTANCE)
    start = 0
    for end in range(len(distances) + 1):
        if end == len(distances) or not is_ectopic[end]:
            # An axis shift or an intermittent bundle-branch block changes the morphology, but not the rhythm.
            if end - start >= _MIN_SHIFT_LENGTH and _is_on_time(intervals, start, end):
                for i in range(start, end):
                    is_ectopic[i] = is_suspect[i] = distances[i] == math.inf  # marked by a correction
            start = end + 1


@jit_helper
def _is_irregular(intervals: np.ndarray, index: int, level: float) -> bool:
    """Return whether the `intervals` near `index` differ much at every lag, as in fibrillation.

    A sinus arrhythmia is smooth or repeats with each breath, so its differences are smaller at some lag.
    """
    start, end = max(0, index - _RADIUS), min(index + _RADIUS + 1, len(intervals))
    lowest, highest = math.inf, 0.0
    for lag in range(1, _MAX_LAG + 1):
        later, earlier = intervals[start + lag : end], intervals[start:end]
        total, count, large_count = 0.0, 0, 0
        for i in range(len(later)):  # Most calls end after this loop, which is vectorised without the sum.
            count += not math.isnan(later[i] - earlier[i])
            large_count += abs(later[i] - earlier[i]) > _IRREGULAR_DIFFERENCE * level
        if count < 8 or 2 * large_count <= count:
            return False
        for i in range(len(later)):
            total += 0.0 if math.isnan(later[i] - earlier[i]) else abs(later[i] - earlier[i])
        lowest, highest = min(lowest, total / count), max(highest, total / count)
    return lowest > 0.6 * highest


@jit_helper
def _select_intervals(intervals: np.ndarray, is_ectopic: np.ndarray, out: np.ndarray) -> None:
    """Write to `out` the plausible `intervals` that neither start nor end at an ectopic beat, and NaN for others."""
    for i in range(len(intervals)):
        is_excluded = is_ectopic[i] or (i > 0 and is_ectopic[i - 1])
        out[i] = (
            intervals[i] if MIN_INTERVAL <= intervals[i] <= MAX_INTERVAL and not is_excluded else math.nan
        )


@jit_helper
def _mark_short_intervals(intervals: np.ndarray, is_ectopic: np.ndarray, scratch: np.ndarray) -> None:
    """Set `is_ectopic` where an interval is far shorter than the next, and than both the last and the usual one.

    This needs no estimate of the variation, which frequent premature beats would inflate.
    """
    for i in range(1, len(intervals) - 1):
        if intervals[i] < _SHORT_RATIO * intervals[i + 1] and intervals[i] < _SHORT_RATIO * intervals[i - 1]:
            low = _get_quantile(intervals, i - _RADIUS, i + _RADIUS + 1, 0.25, scratch)
            high = _get_quantile(intervals, i - _RADIUS, i + _RADIUS + 1, 0.75, scratch)
            is_ectopic[i] |= intervals[i] < (1 - _MIN_TOLERANCE) * 0.5 * (low + high)


@jit_helper
def _compute_tolerance(differences: np.ndarray, index: int, level: float, scratch: np.ndarray) -> float:
    """Return the seconds by which beat `index` may be early, given the successive `differences` and the `level`."""
    variation = _VARIATION_FACTOR * _get_quantile(
        differences, index - _RADIUS, index + _RADIUS + 1, 0.5, scratch
    )
    return (
        min(variation, _MAX_TOLERANCE * level)
        if variation > _MIN_TOLERANCE * level
        else _MIN_TOLERANCE * level
    )


@njit(cache=True, nogil=True, error_model="numpy")
def find_normal_intervals(intervals: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Return a mask of the intervals between two normal beats. All arrays have shape (beats,).

    `intervals[i]` is the seconds from the previous beat to beat i, and `similarities[i]` is that beat's similarity
    to the dominant morphology. Either is NaN if it is unknown. The time is linear in the number of beats.
    """
    count, scratch = len(intervals), np.empty(2 * _RADIUS + 1)
    if len(similarities) != count:
        raise ValueError("intervals and similarities must have the same length.")
    is_suspect, is_ectopic = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    sinus, levels, differences = np.empty(count), np.empty(count), np.full(count, np.nan)
    _classify_shapes(intervals, 1 - similarities, is_suspect, is_ectopic, scratch)
    _select_intervals(intervals, is_ectopic, sinus)
    _mark_short_intervals(sinus, is_ectopic, scratch)
    _select_intervals(intervals, is_ectopic, sinus)
    for i in range(1, count):
        differences[i] = abs(sinus[i] - sinus[i - 1])
    _compute_running_medians(sinus, scratch, levels)
    is_normal, previous, run_length = np.zeros(count, np.bool_), math.nan, 0
    for i in range(count):
        if math.isnan(sinus[i]):
            continue
        level = levels[i]
        previous = level if math.isnan(previous) else previous
        if sinus[i] < previous - 0.5 * _MIN_TOLERANCE * level:
            tolerance = _compute_tolerance(differences, i, level, scratch) * (0.5 if is_suspect[i] else 1.0)
            prematurity = min(previous, level + 0.5 * tolerance) - sinus[i]
            pause = intervals[i + 1] - sinus[i] if i + 1 < count else math.nan
            # A longer pause needs less prematurity. If the pause is unknown, prematurity is enough.
            is_ectopic[i] = (prematurity > tolerance and not pause < tolerance) or (
                prematurity > 0.6 * tolerance and pause > max(1.8 * tolerance, _MAX_TOLERANCE * level)
            )
        if run_length < _MAX_RUN_LENGTH and sinus[i] < _SHORT_RATIO * previous:
            # A run of premature beats starts abruptly, and has no pause until it ends.
            usual = _get_quantile(sinus, i - _RADIUS, i + 1, 0.5, scratch)
            is_ectopic[i] |= run_length > 0 or sinus[i] < (1 - _MAX_TOLERANCE) * min(usual, previous)
        run_length = run_length + 1 if is_ectopic[i] else 0
        if not (is_ectopic[i] or (i > 0 and is_ectopic[i - 1]) or sinus[i] > _MAX_RATIO * level):
            is_normal[i], previous = not _is_irregular(sinus, i, level), sinus[i]
    return is_normal


@njit(cache=True, nogil=True)
def measure_variability(intervals: np.ndarray, is_normal: np.ndarray) -> tuple[float, float, float]:
    """Return SDNN and RMSSD in seconds and pNN50 as a fraction, each NaN if it is not computable.

    Both arrays have shape (beats,). Successive differences are taken only between adjacent normal intervals.
    """
    total = deviations = squares = 0.0
    count = pair_count = large_count = 0
    for i in range(len(intervals)):
        if is_normal[i]:
            total, count = total + intervals[i], count + 1
            if i and is_normal[i - 1]:
                difference = abs(intervals[i] - intervals[i - 1])
                squares, pair_count = squares + square(difference), pair_count + 1
                large_count += difference > 0.05 + 1e-9  # exactly 50 ms must not depend on rounding
    for i in range(len(intervals)):
        if is_normal[i]:
            deviations += square(intervals[i] - total / count)
    sdnn = math.sqrt(deviations / (count - 1)) if count > 1 else math.nan
    if not pair_count:
        return sdnn, math.nan, math.nan
    return sdnn, math.sqrt(squares / pair_count), large_count / pair_count


@njit(cache=True, nogil=True)
def measure_heart_rate(intervals: np.ndarray) -> float:
    """Return the beats per minute over all plausible `intervals` (seconds), ectopic or not. NaN if there is none."""
    total, count = 0.0, 0
    for interval in intervals:
        if MIN_INTERVAL <= interval <= MAX_INTERVAL:
            total, count = total + interval, count + 1
    return 60 * count / total if count else math.nan
