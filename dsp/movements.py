"""Finds when a pilot moved the controls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MIN_TRAVEL = 0.1
"""The default for how far, on a scale of -1 to 1, a movement must go to be deliberate."""
REST_SECONDS = 1.0
"""The default for how long a pause ends a movement."""
_SMOOTHING_SECONDS = 0.5
"""The span over which a control's speed is measured, and its noise averaged."""
_GRID_POINTS = 16
"""Samples of the smoothed level within that span."""
_MIN_CHANGE = 1e-4
"""A smaller change of the level within that span counts as rest."""


class ControlTrace(NamedTuple):
    """The samples of one control axis. Both arrays have shape (samples,)."""

    times: np.ndarray
    values: np.ndarray


class MovementBouts(NamedTuple):
    """Intervals in which any control moved, in seconds."""

    starts: np.ndarray
    stops: np.ndarray
    deliberate: np.ndarray
    """Whether each travelled at least `min_travel`."""
    drifting: np.ndarray
    """Whether a control drifted by `min_travel` in the pause before each, and in that after the last."""


def find_bouts(
    traces: Sequence[ControlTrace], duration: float, min_travel: float, rest_seconds: float
) -> MovementBouts:
    """Find movements. A deliberate one spans `min_travel`, on a scale of -1 to 1, and `rest_seconds` end it."""
    finite_masks = [(trace, np.isfinite(trace.values)) for trace in traces]
    controls = [ControlTrace(t.times[mask], t.values[mask]) for t, mask in finite_masks if mask.any()]
    levels = [_compute_level(trace, duration) for trace in controls]
    spans: list[tuple[float, float]] = []
    for trace, level in zip(controls, levels, strict=True):
        fast_times = _find_fast_samples(trace, min_travel / 5)
        spans += [(t - _SMOOTHING_SECONDS, t) for t in fast_times.tolist()]
        spans += _find_strokes(level, fast_times, min_travel, rest_seconds)
    bouts: list[list[float]] = []
    for start, stop in sorted(spans):
        if bouts and start - bouts[-1][1] < rest_seconds:
            bouts[-1][1] = max(bouts[-1][1], stop)
        else:
            bouts.append([start, stop])
    starts, stops = np.reshape(bouts, (-1, 2)).T
    pauses = zip(np.append(-math.inf, stops), np.append(starts, math.inf), strict=True)
    deliberate = np.array([_has_travel(controls, min_travel, *bout) for bout in bouts], bool)
    drifting = np.array([_has_travel(levels, min_travel, *pause) for pause in pauses])
    return MovementBouts(starts, stops, deliberate, drifting)


def find_leading_axis(traces: Sequence[ControlTrace], distance: float, start: float, stop: float) -> int:
    """Return the index of the trace that first spans `distance` after `start`. Ties go to the larger travel."""
    keys = []
    for times, values in traces:
        first, last = times.searchsorted([start, stop], "right")
        part = slice(max(first - 1, 0), last)
        travel = np.nan_to_num(np.fmax.accumulate(values[part]) - np.fmin.accumulate(values[part]))
        index = travel.searchsorted(distance)
        has_crossed = index < len(travel)
        keys.append(
            (times[part][index], -travel[index]) if has_crossed else (math.inf, -travel.max(initial=0))
        )
    return keys.index(min(keys))


def _has_travel(traces: list[ControlTrace], distance: float, start: float, stop: float) -> bool:
    """Return whether any trace spans `distance` between the times `start` and `stop`."""
    for times, values in traces:
        first, last = times.searchsorted([start, stop], "right")
        if last > first and np.ptp(values[max(first - 1, 0) : last]) >= distance:
            return True
    return False


def _find_fast_samples(trace: ControlTrace, dead_band: float) -> np.ndarray:
    """Return the times of the samples that moved by more than `dead_band` within the smoothing span."""
    times, values = trace
    earlier = np.maximum(times.searchsorted(times - _SMOOTHING_SECONDS, "right") - 1, 0)
    return times[np.abs(values - values[earlier]) > dead_band]


def _compute_level(trace: ControlTrace, duration: float) -> ControlTrace:
    """Return the moving average of a control on a regular grid. Each sample holds until the next."""
    step = _SMOOTHING_SECONDS / _GRID_POINTS
    grid = np.arange(1 - _GRID_POINTS, math.ceil(duration / step) + 1) * step
    resampled = trace.values[np.maximum(trace.times.searchsorted(grid, "right") - 1, 0)]
    averages = np.convolve(resampled, np.full(_GRID_POINTS, 1 / _GRID_POINTS), "valid")
    return ControlTrace(grid[_GRID_POINTS - 1 :], averages)


def _find_strokes(
    level: ControlTrace, fast_times: np.ndarray, min_travel: float, rest_seconds: float
) -> list[tuple[float, float]]:
    """Return the start and stop of each monotonic movement that spans `min_travel` or has a fast sample.

    A stroke extends both ways to where the level reverses, as it soon does in noise, or is constant for
    `rest_seconds`. Shorter constant spans are the quantisation steps of a coarse converter.
    """
    change = level.values[_GRID_POINTS:] - level.values[:-_GRID_POINTS]
    moving = np.flatnonzero(np.abs(change) > _MIN_CHANGE)
    if not len(moving):
        return []
    times = level.times[moving + _GRID_POINTS]
    breaks = np.flatnonzero((np.diff(np.sign(change[moving])) != 0) | (np.diff(times) > rest_seconds))
    first, last = np.append(0, breaks + 1), np.append(breaks, len(moving) - 1)
    travel = np.abs(level.values[moving[last] + _GRID_POINTS] - level.values[moving[first]])
    is_fast = fast_times.searchsorted(times[last], "right") > fast_times.searchsorted(times[first])
    mask = (travel >= min_travel) | is_fast
    # The change outlasts the movement by two smoothing spans, so this leaves a margin of one at each end.
    starts, stops = times[first[mask]] - _SMOOTHING_SECONDS, times[last[mask]] - _SMOOTHING_SECONDS
    return list(zip(starts.tolist(), stops.tolist(), strict=True))
