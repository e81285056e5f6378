"""Sums over segments of time, and the steps of a control axis."""

import math

import numpy as np
from numba import njit

CONTROL_STEP = 0.1
"""Seconds over which the speed of a control is taken, or one sample period if that is longer."""
# Fields of the state of `compute_control_steps`, and the columns of its steps.
ANCHOR_TIME, ANCHOR_VALUE, LAST_TIME, LAST_VALUE, EXTREME, DIRECTION = range(6)
START, END, TRAVEL, REVERSALS, SPEED = range(5)


@njit(cache=True, nogil=True)
def integrate_spans(
    starts: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    edges: np.ndarray,
    sums: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add the integral of each finite value over its span to `sums`, and the span's length to `weights`.

    Segment `k` of those two arrays lies between `edges[k]` and `edges[k + 1]`. `starts` should be ascending.
    """
    first = 0
    for i in range(len(values)):
        if not math.isfinite(values[i]):
            continue
        if first >= len(sums) or not edges[first] <= starts[i] < edges[first + 1]:
            first = max(np.searchsorted(edges, starts[i], "right") - 1, 0)
        k = first
        while k < len(sums) and edges[k] < ends[i]:
            overlap = min(ends[i], edges[k + 1]) - max(starts[i], edges[k])
            if overlap > 0:
                sums[k] += overlap * values[i]
                weights[k] += overlap
            k += 1


@njit(cache=True, nogil=True)
def compute_control_steps(
    times: np.ndarray, values: np.ndarray, hold_ends: np.ndarray, is_held: bool, gap: float, state: np.ndarray
) -> np.ndarray:
    """Return a row for each step that these samples complete: its span, and three rates per second.

    A movement counts as travel until the axis has returned by `gap` from its extreme, which is one reversal.
    No step spans a NaN, or a sample whose predecessor held only until the earlier time `hold_ends[i]`.
    With `is_held`, the axis rests between samples. `state` starts as NaN.
    """
    steps, count = np.empty((2 * len(times), SPEED + 1)), 0
    for i in range(len(times)):
        t, value = times[i], values[i]
        is_broken = hold_ends[i] < t or not math.isfinite(value)
        rest_end = hold_ends[i] if is_broken else t - CONTROL_STEP
        if is_held and rest_end > state[LAST_TIME] and math.isfinite(state[ANCHOR_VALUE]):
            # The rest of the previous movement is spread over the pause, so that none of its travel is lost.
            count = _add_step(steps, count, rest_end, state[LAST_VALUE], gap, state)
        if is_broken or not math.isfinite(state[ANCHOR_VALUE]):
            state[ANCHOR_TIME], state[ANCHOR_VALUE], state[EXTREME], state[DIRECTION] = t, value, value, 0.0
        elif t - state[ANCHOR_TIME] >= 0.99 * CONTROL_STEP:
            count = _add_step(steps, count, t, value, gap, state)
        state[LAST_TIME], state[LAST_VALUE] = t, value
    return steps[:count]


@njit(cache=True, nogil=True)
def _add_step(steps: np.ndarray, count: int, t: float, value: float, gap: float, state: np.ndarray) -> int:
    seconds, distance, travel, reversals = t - state[ANCHOR_TIME], value - state[EXTREME], 0.0, 0.0
    if distance * state[DIRECTION] > 0 or abs(distance) >= gap:
        travel, reversals = abs(distance), 1.0 if distance * state[DIRECTION] < 0 else 0.0
        state[EXTREME], state[DIRECTION] = value, np.sign(distance)
    steps[count, START], steps[count, END] = state[ANCHOR_TIME], t
    steps[count, TRAVEL], steps[count, REVERSALS] = travel / seconds, reversals / seconds
    steps[count, SPEED] = abs(value - state[ANCHOR_VALUE]) / seconds
    state[ANCHOR_TIME], state[ANCHOR_VALUE] = t, value
    return count + 1
