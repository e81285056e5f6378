"""Statistics of a signal's series over several horizons, updated one tick at a time.

Observations are averaged into bins at two scales: fine bins of one tick, and coarse bins of about a second. Each scale
has a ring buffer per series. A statistic is recomputed only after a bin of its scale has closed.
"""

import math

import numpy as np
from numba import njit

from .jit import jit_helper

FINE, COARSE = range(2)
LAST, MEAN, LEVEL, SCORE, OFFSET, SPREAD, RELATIVE_SPREAD, TREND, TRAVEL, RELATIVE_TRAVEL = range(10)
RISE, LOW, HIGH, RANGE, ABOVE_FLOOR, UNCHANGED, UNMOVED = range(10, 17)
MAGNITUDE, CHANGING, MOVING = range(17, 20)
"""The statistics, in the order of `Statistic` in `models/multiscale/recipe.py`, which describes them."""

PRESENT, STALE, WARMING_UP, DROPOUT, NEVER_OBSERVED = 0, -1, -2, -3, -4
"""The status of a row. A positive status holds the quality flags of the latest observation."""
DISCONNECTED = 1 << 16
"""A flag, above those of `quality.py`, that ends a signal until its next valid observation."""

# Fields of `settings`: two times in seconds, two masks of flags, a boolean, and a distance in the series' unit.
STALE_TIMEOUT, MAX_DROPOUT, INVALID_FLAGS, FATAL_FLAGS, IS_HELD, RESOLUTION = range(6)
# Fields of `status`.
OBSERVED_AT, VALID_AT, FIRST_OBSERVED_AT, FIRST_VALID_AT, FLAGS, HAS_FATAL_FAULT, IS_COARSE_OUTDATED = range(
    7
)
# Fields of `state`, which has a row per series. BIN_MEAN, COUNT and OBSERVATIONS have an entry for each scale.
BIN_MEAN, COUNT, OBSERVATIONS = 0, 2, 4
LATEST, LATEST_VALID, WEIGHT, USUAL, USUAL_VARIANCE, TRAVEL_WEIGHT, USUAL_TRAVEL, FLOOR = range(6, 14)
STATE_FIELD_COUNT = 14

USUAL_TIME_CONSTANT, FLOOR_TIME_CONSTANT = 600.0, 1200.0
"""In coarse bins."""
WARM_UP = 1.0
"""Seconds from the first valid observation to the first row."""
RESET_TIMEOUT = 120.0
"""Seconds without a valid observation after which the history is discarded, as the person may have changed."""
MIN_CHANGE, MIN_MOVEMENT = 0.01, 0.1
"""The distances that count as a change and as a movement, on a control's scale of -1 to 1."""
_MAX_VALUE = 1e100


@njit(cache=True, nogil=True)
def clear_history(state: np.ndarray, rings: np.ndarray) -> None:
    """Discard the bins and the usual levels, and keep the latest observation."""
    rings[:] = math.nan
    state[:, :LATEST] = 0.0
    state[:, WEIGHT:] = 0.0


@jit_helper
def _add_observation(
    time: float, observation: np.ndarray, settings: np.ndarray, status: np.ndarray, state: np.ndarray
) -> None:
    has_values = observation[0] >= 0
    flags = int(observation[0]) if has_values else -1 - int(observation[0])
    status[OBSERVED_AT], status[FLAGS] = time, flags & int(settings[INVALID_FLAGS])
    status[FIRST_OBSERVED_AT] = min(status[FIRST_OBSERVED_AT], time)
    if flags & int(settings[FATAL_FLAGS]):
        status[HAS_FATAL_FAULT] = 1.0
        for series in range(len(state)):
            state[series, LATEST] = math.nan
    if not has_values:
        return
    for series in range(len(state)):
        value = observation[series + 1]
        is_valid = not status[FLAGS] and abs(value) < _MAX_VALUE
        state[series, LATEST] = value if is_valid else math.nan
        for scale in range(2):
            state[series, OBSERVATIONS + scale] += 1
            if is_valid:
                # Unlike a sum, a running mean of equal values has no rounding error for a ratio to amplify.
                state[series, COUNT + scale] += 1
                change = value - state[series, BIN_MEAN + scale]
                state[series, BIN_MEAN + scale] += change / state[series, COUNT + scale]
        if is_valid:
            state[series, LATEST_VALID] = value
    if not math.isnan(state[0, LATEST]):
        status[VALID_AT], status[HAS_FATAL_FAULT] = time, 0.0
        status[FIRST_VALID_AT] = min(status[FIRST_VALID_AT], time)


@jit_helper
def _close_bin(state: np.ndarray, scale: int, is_fresh: bool, is_held: bool) -> float:
    """Return the value of one series' current bin, and start the next. An empty bin repeats the latest value."""
    if is_held or not state[OBSERVATIONS + scale]:
        value = state[LATEST] if is_fresh else math.nan
    else:
        value = state[BIN_MEAN + scale] if state[COUNT + scale] else math.nan
    state[BIN_MEAN + scale] = state[COUNT + scale] = state[OBSERVATIONS + scale] = 0.0
    return value


@jit_helper
def _update_usual_levels(state: np.ndarray, value: float, previous: float) -> None:
    """Update the exponentially weighted means of one series. They are unbiased from the first bin on."""
    decay = 1 - 1 / USUAL_TIME_CONSTANT
    if math.isnan(value):
        return
    state[FLOOR] = (
        min(value, state[FLOOR] + (value - state[FLOOR]) / FLOOR_TIME_CONSTANT) if state[WEIGHT] else value
    )
    state[WEIGHT] = decay * state[WEIGHT] + 1
    deviation = value - state[USUAL]
    state[USUAL] += deviation / state[WEIGHT]
    state[USUAL_VARIANCE] += (deviation * (value - state[USUAL]) - state[USUAL_VARIANCE]) / state[WEIGHT]
    if not math.isnan(previous):
        state[TRAVEL_WEIGHT] = decay * state[TRAVEL_WEIGHT] + 1
        state[USUAL_TRAVEL] += (abs(value - previous) - state[USUAL_TRAVEL]) / state[TRAVEL_WEIGHT]


@jit_helper
def _compute_quantile(window: np.ndarray, fraction: float, scratch: np.ndarray) -> float:
    """Return the linearly interpolated quantile of the values in `window` that are not NaN."""
    sign, count = (1.0, 0) if fraction < 0.5 else (-1.0, 0)
    for value in window:
        count += not math.isnan(value)
    position = min(fraction, 1 - fraction) * (count - 1)
    index, kept = int(position), 0
    # Only the smallest values are kept in order, which takes few moves for a quantile near either end.
    for value in window:
        if math.isnan(value) or (kept == index + 2 and sign * value >= scratch[kept - 1]):
            continue
        kept = min(kept + 1, index + 2)
        slot = kept - 1
        while slot and scratch[slot - 1] > sign * value:
            scratch[slot] = scratch[slot - 1]
            slot -= 1
        scratch[slot] = sign * value
    return sign * (scratch[index] + (position - index) * (scratch[kept - 1] - scratch[index]))


@jit_helper
def _measure_stillness(window: np.ndarray, distance: float) -> float:
    """Return the logarithm of the fraction of `window`, newest first, before it spans more than `distance`."""
    low, high = math.inf, -math.inf
    for age in range(len(window)):
        if not math.isnan(window[age]):
            low, high = min(low, window[age]), max(high, window[age])
            if high - low > distance:
                return math.log(age / len(window))
    return 0.0


@jit_helper
def _compute_ratio(value: float, usual: float) -> float:
    """Return a bounded measure of `value` / `usual` that is 0 if they are equal."""
    return 0.0 if value + usual == 0 else (value - usual) / (value + usual)


@jit_helper
def _compute_statistic(
    statistic: int, window: np.ndarray, state: np.ndarray, resolution: float, scratch: np.ndarray
) -> float:
    """Return a statistic of `window`, newest bin first, or NaN if it has too few values.

    Distances are returned as the logarithm of their sum with `resolution`. 0 stands for 2% of the usual spread.
    """
    if statistic == LAST:
        return state[LATEST_VALID]
    if statistic == MAGNITUDE:
        return abs(state[LATEST_VALID])
    usual_spread = math.sqrt(max(state[USUAL_VARIANCE], 0.0))
    resolution = resolution if resolution else 0.02 * usual_spread + 1e-9
    if statistic in (TRAVEL, RELATIVE_TRAVEL, RISE, CHANGING, MOVING):
        total, count = 0.0, 0.0
        for age in range(1, len(window)):
            change = window[age - 1] - window[age]
            if math.isnan(change):
                continue
            count += 1
            if statistic in (CHANGING, MOVING):
                total += abs(change) > (MIN_CHANGE if statistic == CHANGING else MIN_MOVEMENT)
            else:
                total += max(change, 0.0) if statistic == RISE else abs(change)
        if statistic in (CHANGING, MOVING):
            return math.sqrt(total / count)
        if statistic == RELATIVE_TRAVEL:
            return _compute_ratio(total / count, state[USUAL_TRAVEL])
        return math.log(total / count + resolution)
    # Sums are taken relative to the latest value, so that a constant series gives exactly 0.
    origin, count, total, age_total, low, high = state[LATEST_VALID], 0.0, 0.0, 0.0, math.inf, -math.inf
    for age in range(len(window)):
        value = window[age]
        if not math.isnan(value):
            count, total, age_total = count + 1, total + (value - origin), age_total + age
            low, high = min(low, value), max(high, value)
    if not count:
        return math.nan
    offset = total / count
    mean, usual = origin + offset, state[USUAL] if state[WEIGHT] else math.nan
    if statistic == MEAN:
        return mean
    if statistic == OFFSET:
        return -offset
    if statistic == LEVEL:
        return mean - usual
    if statistic == SCORE:
        return (mean - usual) / usual_spread if usual_spread > 1e-9 * abs(usual) else 0.0
    if statistic == ABOVE_FLOOR:
        return mean - state[FLOOR] if state[WEIGHT] else math.nan
    if statistic == RANGE:
        return math.log(high - low + resolution)
    if statistic in (LOW, HIGH):
        return _compute_quantile(window, 0.1 if statistic == LOW else 0.9, scratch) - usual
    if statistic in (UNCHANGED, UNMOVED):
        return _measure_stillness(window, MIN_CHANGE if statistic == UNCHANGED else MIN_MOVEMENT)
    squares, age_squares, products = 0.0, 0.0, 0.0
    for age in range(len(window)):
        if not math.isnan(window[age]):
            deviation, age_deviation = window[age] - origin - offset, age - age_total / count
            squares += deviation * deviation
            age_squares += age_deviation * age_deviation
            products -= deviation * age_deviation
    if statistic == TREND:
        # The fitted change over the bins that exist. Extrapolating a few would amplify their noise.
        return products / math.sqrt(age_squares * count / 12) if count > 1 else 0.0
    spread = math.sqrt(squares / count)
    return math.log(spread + resolution) if statistic == SPREAD else _compute_ratio(spread, usual_spread)


@jit_helper
def _get_status(time: float, settings: np.ndarray, status: np.ndarray) -> int:
    flags = int(status[FLAGS])
    if status[OBSERVED_AT] == -math.inf:
        return NEVER_OBSERVED
    if flags & DISCONNECTED or time - status[OBSERVED_AT] > settings[STALE_TIMEOUT]:
        return STALE
    if status[HAS_FATAL_FAULT] or not time - status[VALID_AT] <= min(settings[MAX_DROPOUT], _MAX_VALUE):
        if flags:
            return flags
        return WARMING_UP if time - status[FIRST_OBSERVED_AT] <= settings[MAX_DROPOUT] else DROPOUT
    return WARMING_UP if time - status[FIRST_VALID_AT] < WARM_UP else PRESENT


@njit(cache=True, nogil=True, error_model="numpy")
def compute_rows(
    times: np.ndarray,
    observations: np.ndarray,
    grid: tuple[float, float, int, int],
    first_tick: int,
    plan: np.ndarray,
    settings: np.ndarray,
    status: np.ndarray,
    state: np.ndarray,
    rings: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    row_offset: int,
    statuses: np.ndarray,
) -> int:
    """Fill one signal's columns of `rows`, from column `row_offset`, and `statuses`. Return the observations used.

    `observations` has shape (len(times), 1 + series): quality flags, then values. With flags stored as -1 - flags,
    it has no values. `grid` is the time of tick 0, the seconds per tick, and the ticks per coarse bin and per row.
    A tick takes the observations before its time. `plan` has the series, scale, statistic and number of bins of
    each column, and `values` its latest value. `rings` has shape (2, series, 2 * length), with each bin stored twice
    so that any window is contiguous.
    """
    origin, tick_seconds, coarse_ticks, row_ticks = grid
    length, used, tick = rings.shape[2] // 2, 0, first_tick
    scratch = np.empty(length + 2)
    for row in range(len(rows)):
        while True:
            time = origin + tick * tick_seconds
            while used < len(times) and times[used] < time:
                _add_observation(times[used], observations[used], settings, status, state)
                used += 1
            if (
                time - status[VALID_AT] > max(RESET_TIMEOUT, settings[MAX_DROPOUT])
                and status[FIRST_VALID_AT] < time
            ):
                clear_history(state, rings)
                status[FIRST_VALID_AT] = math.inf
            is_fresh = time - status[OBSERVED_AT] <= settings[STALE_TIMEOUT]
            for scale in range(1 if tick % coarse_ticks else 2):
                head = -(tick // coarse_ticks if scale else tick) % length
                for series in range(len(state)):
                    value = _close_bin(state[series], scale, is_fresh, settings[IS_HELD] > 0)
                    rings[scale, series, head] = rings[scale, series, head + length] = value
                    if scale:
                        _update_usual_levels(state[series], value, rings[scale, series, head + 1])
                        status[IS_COARSE_OUTDATED] = 1.0
            tick += 1
            if tick > 1 and (tick - 1) % row_ticks == 0:
                break
        statuses[row] = _get_status(time, settings, status)
        if statuses[row] != PRESENT:
            rows[row, row_offset : row_offset + len(plan)] = math.nan
            continue
        heads = -(tick - 1) % length, -((tick - 1) // coarse_ticks) % length
        for column in range(len(plan)):
            series, scale, statistic = plan[column, 0], plan[column, 1], plan[column, 2]
            if scale == FINE or status[IS_COARSE_OUTDATED]:
                window = rings[scale, series, heads[scale] : heads[scale] + plan[column, 3]]
                values[column] = _compute_statistic(
                    statistic, window, state[series], settings[RESOLUTION], scratch
                )
            rows[row, row_offset + column] = values[column]
        status[IS_COARSE_OUTDATED] = 0.0
    return used


@njit(cache=True, nogil=True)
def delay_observations(times: np.ndarray, lookahead: float, watermark: float) -> tuple[np.ndarray, float]:
    """Return the times from which samples count, and the watermark after them.

    A sample sets the watermark `lookahead` seconds past itself, and none counts before the watermark that it found.
    """
    delayed = np.empty(len(times))
    for i in range(len(times)):
        delayed[i] = max(times[i], watermark)
        watermark = max(watermark, times[i] + lookahead)
    return delayed, watermark
