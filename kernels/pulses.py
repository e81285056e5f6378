"""Causal pulse detection in a photoplethysmogram.

An FIR filter gives the smoothed slope at 50 to 100 Hz, where one sample is a tick. The sign of the slope's skewness
is the polarity, since a pulse rises faster than it falls. A pulse is a maximum of the slope that is not much lower
than those before it. That rule has no adaptive threshold, so an artefact affects it for only `_LOOK_BACK` seconds.
Each pulse is then compared with the recent pulses, in shape, height and interval.
"""

import math

import numpy as np
from numba import njit

from .jit import jit_helper, jit_inline, jit_reordered

GOOD, NOISY, DISTURBED = range(3)
"""A pulse's status. It is `DISTURBED` if it differs from a regular series, and `NOISY` if there is no such series."""

# Fields of the state vector. `_SKEWNESS` is a running mean, and `_POLARITY` is 1, -1, or 0 while unknown.
_SAMPLE_COUNT, _LAST_VALUE, _SKEWNESS, _POLARITY, _PULSE_COUNT, _LAST_TICK, _RUN_LENGTH, _CONFIDENCE = range(
    FIELD_COUNT := 8
)
# The ring buffers of differences and of slopes are stored twice, so that any window is contiguous.
# The size of each is a power of 2.
RING_SIZE = 512
_MASK = RING_SIZE - 1
# Rows of `history`: a ring buffer of recent pulses, and then the current pulse.
HISTORY_SIZE, _SHAPE_SIZE = 8, 24
_HEIGHT, _INTERVAL, _SHAPE = range(3)
ROW_SIZE = _SHAPE + _SHAPE_SIZE

# Seconds.
REFRACTORY = 0.22
_SHAPE_RADIUS, _LOOK_BACK = 0.3, 2.2
_MIN_INTERVAL, _MAX_INTERVAL = 0.27, 2.4
_DICROTIC_END, _DICROTIC_TAPER = 0.45, 0.2

# The least height of a pulse, over any slope up to `_DICROTIC_END` earlier, and over any up to `_LOOK_BACK` earlier.
_DICROTIC_RATIO, _MIN_RATIO = 0.72, 0.33
_SKEWNESS_WEIGHT, _SKEWNESS_HYSTERESIS = 0.08, 0.1
# Limits of a good pulse. The ratios are to the median of the recent pulses, in either direction.
_MIN_SIMILARITY, _MAX_HEIGHT_RATIO, _MAX_INTERVAL_RATIO = 0.75, 3.0, 1.6
# A regular series starts with `_START_COUNT` consecutive pulses within these stricter limits.
_START_COUNT, _START_SIMILARITY, _START_INTERVAL_RATIO = 4, 0.88, 1.3
_MAX_CONFIDENCE, _FAILURE_COST = 8, 2


@jit_reordered
def _sum_products(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit_inline
def _get_window(ring: np.ndarray, end: int, count: int) -> slice:
    """Return the slice of the `count` values of `ring` up to and including index `end`."""
    size = len(ring) // 2
    stop = (end & (size - 1)) + size + 1
    return slice(stop - count, stop)


@jit_inline
def _store_value(ring: np.ndarray, index: int, value: float) -> None:
    size = len(ring) // 2
    ring[index & (size - 1)] = ring[(index & (size - 1)) + size] = value


@jit_inline
def _interpolate(slopes: np.ndarray, tick: float) -> float:
    index = math.floor(tick)
    return slopes[index & _MASK] + (tick - index) * (slopes[(index + 1) & _MASK] - slopes[index & _MASK])


@jit_reordered
def _compute_mean(values: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total / len(values)


@jit_helper
def _compute_median(values: np.ndarray) -> float:
    """Return the upper median of a few `values`, or NaN if there are none."""
    for value in values:
        lower_count = higher_count = 0
        for other in values:
            lower_count += other < value
            higher_count += other > value
        if lower_count <= len(values) // 2 and higher_count <= (len(values) - 1) // 2:
            return value
    return math.nan


@jit_inline
def _is_within_ratio(value: float, reference: float, max_ratio: float) -> bool:
    return reference / max_ratio <= value <= reference * max_ratio


@jit_helper
def _update_polarity(state: np.ndarray, window: np.ndarray) -> None:
    """Add the skewness of the slopes in `window` to the running mean. A change of polarity clears the history."""
    mean, squares, cubes = _compute_mean(window), 0.0, 0.0
    for value in window:
        squares += (value - mean) ** 2
        cubes += (value - mean) ** 3
    skewness = cubes * math.sqrt(len(window) / squares) / squares
    if not math.isfinite(skewness):
        return
    state[_SKEWNESS] += _SKEWNESS_WEIGHT * (max(-1.0, min(1.0, skewness)) - state[_SKEWNESS])
    hysteresis = _SKEWNESS_HYSTERESIS if state[_CONFIDENCE] > 0 else 0.0
    if state[_SKEWNESS] * state[_POLARITY] <= -hysteresis:
        state[_POLARITY] = math.copysign(1.0, state[_SKEWNESS])
        state[_PULSE_COUNT] = state[_RUN_LENGTH] = state[_CONFIDENCE] = 0


@jit_helper
def _measure_height(slopes: np.ndarray, tick: int, polarity: float, tick_rate: float) -> float:
    """Return the height of the slope at `tick` above its mean, or 0 if that is no pulse."""
    top, radius = polarity * slopes[tick & _MASK], int(REFRACTORY * tick_rate)
    for lag in range(1, radius + 1):
        if polarity * slopes[(tick - lag) & _MASK] >= top or polarity * slopes[(tick + lag) & _MASK] > top:
            return 0.0
    count = int(_LOOK_BACK * tick_rate)
    mean = polarity * _compute_mean(slopes[_get_window(slopes, tick + radius, count)])
    height = top - mean
    for lag in range(radius, count):
        taper = max(0.0, min(1.0, (lag / tick_rate - _DICROTIC_END) / _DICROTIC_TAPER))
        ratio = _DICROTIC_RATIO + taper * (_MIN_RATIO - _DICROTIC_RATIO)
        if height < ratio * (polarity * slopes[(tick - lag) & _MASK] - mean):
            return 0.0
    return height


@jit_inline
def _locate_extremum(slopes: np.ndarray, tick: int) -> float:
    """Return the fractional tick of the vertex of the parabola through the extremum at `tick` and its neighbours."""
    before, top, after = slopes[(tick - 1) & _MASK], slopes[tick & _MASK], slopes[(tick + 1) & _MASK]
    return tick + 0.5 * (before - after) / ((before - top) + (after - top))


@jit_helper
def _measure_similarity(
    history: np.ndarray, count: int, slopes: np.ndarray, tick: float, radius: float
) -> float:
    """Store the shape within `radius` of `tick`, and return its correlation with the mean of `count` earlier ones."""
    shape = history[HISTORY_SIZE, _SHAPE:]
    for i in range(_SHAPE_SIZE):
        shape[i] = _interpolate(slopes, tick + radius * (2 * i / (_SHAPE_SIZE - 1) - 1))
    mean = _compute_mean(shape)
    for i in range(_SHAPE_SIZE):
        shape[i] -= mean
    norm = max(math.sqrt(_sum_products(shape, shape)), 1e-300)
    product = squares = 0.0
    for i in range(_SHAPE_SIZE):
        shape[i] /= norm
        template = 0.0
        for row in range(count):
            template += history[row, _SHAPE + i]
        product, squares = product + template * shape[i], squares + template**2
    return min(1.0, product / math.sqrt(squares)) if squares else math.nan


@jit_helper
def _is_pulse_cycle(
    slopes: np.ndarray, tick: int, interval: float, polarity: float, tick_rate: float
) -> bool:
    """Return whether the `interval` seconds up to `tick` are neither a step of a quantised drift nor a sinusoid."""
    count = int(interval * tick_rate)
    window = slopes[_get_window(slopes, tick, count)]
    mean, lowest, squares, even_squares = _compute_mean(window), 0.0, 0.0, 0.0
    for i in range(count):
        lowest = min(lowest, polarity * window[i])
        squares += (window[i] - mean) ** 2
        # The mean of two values half a cycle apart holds only the even harmonics.
        opposite = _interpolate(slopes, tick - count + 1 + i - 0.5 * interval * tick_rate)
        even_squares += (0.5 * (window[i] + opposite) - mean) ** 2
    # A fast pulse has weak harmonics.
    min_fraction = 0.1 if interval > 0.5 else 0.02
    return lowest < -0.02 * polarity * window[count - 1] and even_squares > min_fraction * squares


@jit_helper
def _assess_pulse(state: np.ndarray, history: np.ndarray, similarity: float, is_cycle: bool) -> int:
    """Return the status of the current pulse of `history`, and add that pulse to the recent ones."""
    pulse, count = history[HISTORY_SIZE], min(int(state[_PULSE_COUNT]), HISTORY_SIZE)
    interval = _compute_median(history[:count, _INTERVAL])
    previous_interval = history[(int(state[_PULSE_COUNT]) - 1) % HISTORY_SIZE, _INTERVAL]
    is_good = (
        is_cycle
        and similarity >= _MIN_SIMILARITY
        and _is_within_ratio(pulse[_HEIGHT], _compute_median(history[:count, _HEIGHT]), _MAX_HEIGHT_RATIO)
        and _is_within_ratio(pulse[_INTERVAL], interval, _MAX_INTERVAL_RATIO)
    )
    is_regular = _is_within_ratio(pulse[_INTERVAL], previous_interval, _START_INTERVAL_RATIO)
    is_typical = is_good and is_regular and similarity >= _START_SIMILARITY
    state[_RUN_LENGTH] = state[_RUN_LENGTH] + 1 if is_typical else 0
    was_confident = state[_CONFIDENCE] > 0
    if state[_RUN_LENGTH] >= _START_COUNT:
        state[_CONFIDENCE] = _MAX_CONFIDENCE
    elif was_confident:
        change = int(similarity >= _START_SIMILARITY) if is_good else -_FAILURE_COST
        state[_CONFIDENCE] = min(state[_CONFIDENCE] + change, _MAX_CONFIDENCE)
    row = int(state[_PULSE_COUNT]) % HISTORY_SIZE
    for column in range(ROW_SIZE):
        history[row, column] = pulse[column]
    state[_PULSE_COUNT] += 1
    if is_good and state[_CONFIDENCE] > 0:
        return GOOD
    return DISTURBED if was_confident else NOISY


@njit(cache=True, nogil=True, error_model="numpy")
def find_pulses(
    taps: np.ndarray,
    decimation: int,
    tick_rate: float,
    state: np.ndarray,
    differences: np.ndarray,
    slopes: np.ndarray,
    history: np.ndarray,
    samples: np.ndarray,
    output: np.ndarray,
) -> int:
    """Write the pulses that `samples` confirm to `output`, and return their count.

    Every `decimation` samples, each row of `taps` gives one tick from the latest differences of the samples.
    A row of `output` is the fractional tick, the index of the confirming sample, the similarity and the status.
    """
    phase_count, tap_count = taps.shape
    delay, polarity_step = int(_SHAPE_RADIUS * tick_rate) + 3, int(0.5 * tick_rate)
    first, last_value, count = int(state[_SAMPLE_COUNT]), state[_LAST_VALUE], 0
    tick, fill = first // decimation * phase_count, first % decimation
    for index in range(first, first + len(samples)):
        value, difference = samples[index - first], 0.0
        if abs(value) < 1e90:
            # `last_value` is infinite until the first finite sample.
            difference, last_value = value - last_value if last_value < math.inf else 0.0, value
        _store_value(differences, index, difference)
        fill += 1
        if fill < decimation:
            continue
        fill = 0
        for phase in range(phase_count):
            slope = _sum_products(taps[phase], differences[_get_window(differences, index, tap_count)])
            _store_value(slopes, tick, slope)
            tick += 1
            if tick % polarity_step == 0 and tick > 2 * polarity_step:
                _update_polarity(
                    state, slopes[_get_window(slopes, tick - 1, min(tick, int(_LOOK_BACK * tick_rate)))]
                )
            peak, polarity = tick - delay, state[_POLARITY]
            height = _measure_height(slopes, peak, polarity, tick_rate)
            if height <= 0:
                continue
            position = _locate_extremum(slopes, peak)
            interval = (position - state[_LAST_TICK]) / tick_rate
            history[HISTORY_SIZE, _HEIGHT], history[HISTORY_SIZE, _INTERVAL] = height, interval
            recent_count = min(int(state[_PULSE_COUNT]), HISTORY_SIZE)
            similarity = _measure_similarity(
                history, recent_count, slopes, position, _SHAPE_RADIUS * tick_rate
            )
            is_cycle = _MIN_INTERVAL <= interval <= _MAX_INTERVAL
            is_cycle = is_cycle and _is_pulse_cycle(slopes, peak, interval, polarity, tick_rate)
            status = _assess_pulse(state, history, similarity, is_cycle)
            output[count, 0], output[count, 1], output[count, 2] = position, index, similarity
            output[count, 3], state[_LAST_TICK] = status, position
            count += 1
    state[_SAMPLE_COUNT], state[_LAST_VALUE] = first + len(samples), last_value
    return count


def create_state() -> np.ndarray:
    """Return the state vector before the first sample."""
    state = np.zeros(FIELD_COUNT)
    state[_LAST_VALUE] = math.inf
    return state


def is_valid_state(state: np.ndarray) -> bool:
    """Return whether the kernel can run on the state vector `state` without exceeding an array's bounds."""
    counts = state[[_SAMPLE_COUNT, _PULSE_COUNT]]
    return bool(((counts >= 0) & (counts < 2**53)).all()) and state[_POLARITY] in (-1, 0, 1)
