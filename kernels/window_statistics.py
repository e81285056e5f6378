"""Statistics of a window of events or samples."""

import math

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def fit_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float, float, float]:
    """Return the mean and standard deviation of `y`, its slope against `x`, and the residuals' standard deviation."""
    n = len(y)
    mean_x = mean_y = xx = xy = yy = 0.0
    for i in range(n):
        mean_x += x[i] - x[0]
        mean_y += y[i]
    mean_x, mean_y = mean_x / n, mean_y / n
    for i in range(n):
        dx, dy = x[i] - x[0] - mean_x, y[i] - mean_y
        xx, xy, yy = xx + dx * dx, xy + dx * dy, yy + dy * dy
    slope = xy / xx if xx else 0.0
    return mean_y, math.sqrt(yy / n), slope, math.sqrt(max(yy - slope * xy, 0.0) / n)


@njit(cache=True, nogil=True)
def measure_movement(values: np.ndarray, stride: int, min_step: float) -> tuple[float, float, float, float]:
    """Return the total rise and fall over steps of `stride` samples, and the fractions of each above `min_step`."""
    rise = fall = 0.0
    rising = falling = steps = 0
    for i in range(len(values) - 1, stride - 1, -stride):
        step = values[i] - values[i - stride]
        rise, fall = rise + max(step, 0.0), fall - min(step, 0.0)
        rising, falling, steps = rising + (step > min_step), falling + (step < -min_step), steps + 1
    return rise, fall, rising / max(steps, 1), falling / max(steps, 1)


@njit(cache=True, nogil=True)
def smooth_scores(scores: np.ndarray, restarts: np.ndarray, weight: float, state: np.ndarray) -> np.ndarray:
    """Return the exponential moving average of `scores`, shape (rows, classes). Reset it where `restarts` is true.

    `weight` is that of a new row. `state` holds the last average, followed by the row count since the last reset.
    """
    out = np.empty_like(scores)
    for i in range(len(scores)):
        state[-1] = 1 if restarts[i] else state[-1] + 1
        alpha = max(weight, 1 / state[-1])
        for c in range(scores.shape[1]):
            state[c] = out[i, c] = alpha * scores[i, c] + (1 - alpha) * state[c]
    return out
