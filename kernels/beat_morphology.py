"""Causal comparison of QRS complexes with adaptive templates.

Each template is the running mean of one morphology, and has a decaying weight. The dominant template has the
largest weight. A premature beat adds little weight, so the sinus beats stay dominant in bigeminy, whatever their width.
"""

import math

import numpy as np
from numba import njit

from .jit import jit_helper
from .scalar import square

TEMPLATE_COUNT, SHAPE_SIZE = 4, 25
_STEP = 0.008  # seconds between the points of a shape, and the standard deviation of its smoothing
_MAX_SHIFT = 6  # steps; the detector may report the S wave of one beat and the R wave of the next
RADIUS = 0.25
"""Seconds of signal that are read on either side of a beat, at most."""

# Fields of the state vector: the previous beat's position, the mean interval (both in samples), and the weights.
_POSITION, _INTERVAL, _WEIGHTS = range(3)
STATE_SIZE = _WEIGHTS + TEMPLATE_COUNT

_MIN_MATCH = 0.9  # similarity at which a beat belongs to a template
_DECAY = 0.95  # per beat, so a new morphology becomes dominant after about 14 beats
_LEARNING_RATE = 0.1
_SLOPE_SCALE = 12 / (SHAPE_SIZE**3 - SHAPE_SIZE)


@jit_helper
def _sample_signal(x: np.ndarray, center: float, rate: float, out: np.ndarray) -> None:
    """Fill `out` with the smoothed `x` at steps of `_STEP` around the index `center`. End samples are repeated."""
    sigma = max(_STEP * rate, 0.7)
    ratio_step = math.exp(-1 / square(sigma))
    for k in range(len(out)):
        position = center + (k - len(out) // 2) * _STEP * rate
        first = math.ceil(position - 3.5 * sigma)
        # Successive Gaussian weights follow from two multiplications.
        weight, ratio, total, weight_sum = 1.0, math.exp((position - first - 0.5) / square(sigma)), 0.0, 0.0
        for i in range(first, math.floor(position + 3.5 * sigma) + 1):
            total, weight_sum = total + weight * x[max(0, min(i, len(x) - 1))], weight_sum + weight
            weight, ratio = weight * ratio, ratio * ratio_step
        out[k] = total / weight_sum


@jit_helper
def _remove_baseline(values: np.ndarray, shape: np.ndarray) -> None:
    """Write to `shape` the first `SHAPE_SIZE` of `values`, minus their least-squares line."""
    mean = slope = 0.0
    for k in range(SHAPE_SIZE):
        mean += values[k] / SHAPE_SIZE
        slope += (values[k] - values[0]) * (k - SHAPE_SIZE // 2) * _SLOPE_SCALE
    for k in range(SHAPE_SIZE):
        shape[k] = values[k] - mean - slope * (k - SHAPE_SIZE // 2)


@jit_helper
def _compute_similarity(shape: np.ndarray, template: np.ndarray) -> float:
    """Return the concordance of two shapes, from -1 to 1. Unlike a correlation, it also compares their sizes."""
    product = energy = 0.0
    for k in range(SHAPE_SIZE):
        product, energy = product + shape[k] * template[k], energy + square(shape[k]) + square(template[k])
    return 2 * product / energy


@jit_helper
def _align_slopes(values: np.ndarray, template: np.ndarray, products: np.ndarray) -> float:
    """Return the shift in steps at which the slopes of `values` best match those of `template`."""
    best = 0
    for shift in range(2 * _MAX_SHIFT + 1):
        total = 0.0
        for k in range(1, SHAPE_SIZE):
            total += (values[shift + k] - values[shift + k - 1]) * (template[k] - template[k - 1])
        products[shift] = total
        if total > products[best]:
            best = shift
    if not 0 < best < 2 * _MAX_SHIFT:
        return 0.0
    before, top, after = products[best - 1], products[best], products[best + 1]
    return best - _MAX_SHIFT + 0.5 * (before - after) / (before - 2 * top + after)


@jit_helper
def _update_rhythm(state: np.ndarray, position: float, rate: float) -> float:
    """Decay the weights, and return that of the beat at `position`: 1 if it is on time, and less if premature."""
    interval = min(position - state[_POSITION], 2 * rate) if state[_INTERVAL] else 0.8 * rate
    state[_INTERVAL] += 0.2 * (interval - state[_INTERVAL]) if state[_INTERVAL] else interval
    state[_POSITION] = position
    for row in range(TEMPLATE_COUNT):
        state[_WEIGHTS + row] *= _DECAY
    squared = square(min(interval / state[_INTERVAL], 1.0))
    return squared * square(squared)


@njit(cache=True, nogil=True, error_model="numpy")
def match_beat(
    state: np.ndarray, templates: np.ndarray, x: np.ndarray, start: int, position: float, rate: float
) -> tuple[float, float]:
    """Return the aligned position of a beat and its similarity to the dominant template, and update the templates.

    `x` is the ECG at `rate` Hz from sample `start`, and `position` is the R peak, in samples from the stream's start.
    `templates` has shape (`TEMPLATE_COUNT`, `SHAPE_SIZE`). The similarity is NaN for the first beat, and near a
    sample that is not finite.
    """
    values, products = np.empty(SHAPE_SIZE + 2 * _MAX_SHIFT), np.empty(2 * _MAX_SHIFT + 1)
    shape, weights = np.empty(SHAPE_SIZE), state[_WEIGHTS:]
    weight = _update_rhythm(state, position, rate)
    _sample_signal(x, position - start, rate, values)
    if not np.abs(values).sum() < 1e100:
        return position, math.nan
    dominant = match = int(np.argmax(weights))
    similarity, best, best_shift = math.nan, _MIN_MATCH, 0.0
    is_matched = False
    for offset in range(TEMPLATE_COUNT):
        row = (dominant + offset) % TEMPLATE_COUNT
        if not weights[row]:
            continue
        shift = _align_slopes(values, templates[row], products) * _STEP * rate
        _sample_signal(x, position + shift - start, rate, shape)
        _remove_baseline(shape, shape)
        score = _compute_similarity(shape, templates[row])
        if row == dominant:
            similarity = score
        if score > best:
            match, best, best_shift, is_matched = row, score, shift, True
            if row == dominant:
                break
    if not is_matched:
        match = int(np.argmin(weights))
        weights[match] = 0
    # A bounded part of the shift is left out of the update, which keeps the template centred on the mean R peak.
    anchor = max(-0.001 * rate, min(best_shift, 0.001 * rate))
    _sample_signal(x, position + best_shift - anchor - start, rate, shape)
    _remove_baseline(shape, shape)
    weights[match] += weight
    learning_rate = max(weight / weights[match], _LEARNING_RATE * weight)
    for k in range(SHAPE_SIZE):
        templates[match, k] += learning_rate * (shape[k] - templates[match, k])
    return position + best_shift, similarity
