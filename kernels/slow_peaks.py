"""Detects breaths and skin conductance responses: slow peaks that exceed a signal's noise floor.

Both kernels take the raw samples `x` and their low-passed copy `y`. Positions are sample indices, as float64.
"""

import math

import numpy as np
from numba import njit

from .scalar import square

BLOCK_SECONDS = 0.5
SETTLE_SECONDS = 1.0

# Fields of `stats`, then rows of `blocks`, a ring buffer with a column for each recent block.
COUNT, RUN_LENGTH, LAST_VALUE, LAST_CHANGE, RESOLUTION = range(5)
BLOCK_FILL, BLOCK_COUNT, MINIMUM, MAXIMUM, NOISE = range(5, STATS_SIZE := 10)
LOW, HIGH, ROUGHNESS = range(BLOCK_ROWS := 3)

# Fields of each detector's `state`. Names that end in _AT are positions. FALL, DIP, REBOUND, DRIFT and TREND
# are slopes.
INHALING, TROUGH, PEAK, PEAK_AT, CYCLE_AT, BREATH_AT, REJECTED, ACCEPTED, TYPICAL = range(9)
LAST_DEPTH, DEEP_AT, PERIOD_COUNT, PERIOD = range(9, BREATH_SIZE := 13)
LEVEL, TONIC, FALL, ONSET, ONSET_AT, MAX_SLOPE, DIP, DIP_LEVEL, DIP_AT, REBOUND = range(10)
DRIFT, MAX_DRIFT, ONSET_DRIFT, TREND = range(10, SKIN_SIZE := 14)

MIN_DEPTH_FRACTION = 0.25
"""Of the typical depth. The cardiac ripple on a belt stays below this. A slower cycle needs half of it."""
EARLY_DEPTH_FRACTION = 0.6
"""Of the previous breath's depth, for a cycle that is early or as fast as a pulse."""
MAX_PULSE_PERIOD = 1.5
"""Seconds. A longer cycle is not cardiac."""
MAX_BREATH_HOLD = 90.0

MIN_RESPONSE = 0.03
MIN_FRACTION = 0.002
MAX_RISE_TIME = 6.0
MAX_RECOVERY = 0.1
"""A fraction of the level, per second. Only a failing contact falls faster."""
MAX_CHANGE_RATE = 5.0
"""Microsiemens per second, or the level itself if that is more. A faster change resets the tonic level."""
LEVEL_SECONDS, TREND_SECONDS = 5.0, 10.0
"""The time constants of the tonic level. They give a damping ratio of 0.7 and a bandwidth of 0.05 Hz."""


@njit(cache=True, nogil=True)
def _get_quantile(values: np.ndarray, fraction: float) -> float:
    """Return the quantile `fraction` of a few `values`. Counting compiles far faster than sorting."""
    best = math.inf
    for value in values:
        rank = 0
        for other in values:
            rank += other <= value
        if rank > fraction * len(values):
            best = min(best, value)
    return best


@njit(cache=True, nogil=True)
def _close_block(stats: np.ndarray, blocks: np.ndarray) -> None:
    blocks[ROUGHNESS, int(stats[BLOCK_COUNT]) % blocks.shape[1]] /= stats[BLOCK_FILL]
    stats[BLOCK_FILL] = 0
    stats[BLOCK_COUNT] += 1
    used = min(int(stats[BLOCK_COUNT]), blocks.shape[1])
    stats[MINIMUM], stats[MAXIMUM] = math.inf, -math.inf
    for k in range(used):
        stats[MINIMUM] = min(stats[MINIMUM], blocks[LOW, k])
        stats[MAXIMUM] = max(stats[MAXIMUM], blocks[HIGH, k])
    # White noise has a mean absolute second difference of 1.95 deviations.
    stats[NOISE] = _get_quantile(blocks[ROUGHNESS, :used], 0.4) / 1.95


@njit(cache=True, nogil=True, inline="always")
def _update_stats(x: float, y: float, rate: float, stats: np.ndarray, blocks: np.ndarray) -> bool:
    """Update the recent range, noise and resolution with one sample. Return whether the filter has settled."""
    stats[COUNT] += 1
    if not math.isfinite(y):
        stats[RUN_LENGTH] = 0
        return False
    change = x - stats[LAST_VALUE] if stats[RUN_LENGTH] else 0.0
    if change:
        # The estimate grows slowly, so that one interpolated sample does not lower it permanently.
        stats[RESOLUTION] = min(abs(change), 1.01 * stats[RESOLUTION] if stats[RESOLUTION] else math.inf)
    k = int(stats[BLOCK_COUNT]) % blocks.shape[1]
    if not stats[BLOCK_FILL]:
        blocks[LOW, k], blocks[HIGH, k], blocks[ROUGHNESS, k] = y, y, 0.0
    blocks[LOW, k], blocks[HIGH, k] = min(blocks[LOW, k], y), max(blocks[HIGH, k], y)
    blocks[ROUGHNESS, k] += abs(change - stats[LAST_CHANGE])
    stats[LAST_VALUE], stats[LAST_CHANGE] = x, change
    stats[RUN_LENGTH] += 1
    stats[BLOCK_FILL] += 1
    if stats[BLOCK_FILL] >= BLOCK_SECONDS * rate:
        _close_block(stats, blocks)
    return stats[RUN_LENGTH] > SETTLE_SECONDS * rate


@njit(cache=True, nogil=True, inline="always")
def _get_noise_floor(y: float, noise_gain: float, stats: np.ndarray) -> float:
    """Return the largest amplitude that noise, quantisation or rounding can explain."""
    return max(7 * noise_gain * stats[NOISE], 1.5 * stats[RESOLUTION], 1e-8 * abs(y), 1e-100)


@njit(cache=True, nogil=True, inline="always")
def _get_earliness(interval: float, state: np.ndarray) -> float:
    """Return 1 for an `interval` (samples) of up to half the typical period, falling to 0 at three quarters of it."""
    return min(max(3 - 4 * interval / state[PERIOD], 0.0), 1.0) if state[PERIOD] else 0.0


@njit(cache=True, nogil=True)
def _accept_breath(
    rate: float, floor: float, state: np.ndarray, depths: np.ndarray, periods: np.ndarray
) -> bool:
    """Return whether the cycle that has just ended is a breath, and if so update the typical depth and period."""
    depth, position = state[PEAK] - state[TROUGH], state[PEAK_AT]
    is_fast, interval = position - state[CYCLE_AT] <= MAX_PULSE_PERIOD * rate, position - state[BREATH_AT]
    # A ripple near the noise floor skips beats, and would seem slow.
    is_slow = not is_fast and depth > 2 * floor
    state[CYCLE_AT] = position
    earliness = 1.0 if is_fast else _get_earliness(interval, state)
    if depth < (0.5 if is_slow else 1.0) * MIN_DEPTH_FRACTION * state[TYPICAL]:
        # Shallow cycles that are too slow for a pulse, or outlast any held breath, mean that the scale has changed.
        state[REJECTED] = state[REJECTED] + 1 if is_slow else 0
        if state[REJECTED] < 3 and interval < MAX_BREATH_HOLD * rate:
            return False
        state[ACCEPTED] = 0
    elif depth < earliness * EARLY_DEPTH_FRACTION * min(state[TYPICAL], state[LAST_DEPTH]):
        return False  # a second peak of one breath, or cardiac ripple
    depths[int(state[ACCEPTED]) % len(depths)] = depth
    state[ACCEPTED] += 1
    state[TYPICAL] = _get_quantile(depths[: int(state[ACCEPTED])], 0.49)
    # Only deep breaths set the period, so that a false one does not halve it.
    if depth >= 0.5 * state[TYPICAL]:
        if state[DEEP_AT]:
            periods[int(state[PERIOD_COUNT]) % len(periods)] = position - state[DEEP_AT]
            state[PERIOD_COUNT] += 1
            state[PERIOD] = _get_quantile(periods[: int(state[PERIOD_COUNT])], 0.49)
        state[DEEP_AT] = position
    state[BREATH_AT], state[LAST_DEPTH], state[REJECTED] = position, depth, 0
    return True


@njit(cache=True, nogil=True)
def find_breaths(
    x: np.ndarray,
    y: np.ndarray,
    rate: float,
    noise_gain: float,
    stats: np.ndarray,
    blocks: np.ndarray,
    state: np.ndarray,
    depths: np.ndarray,
    periods: np.ndarray,
    out: np.ndarray,
) -> int:
    """Write rows of (peak, confirmed, depth) to `out`, which has a row per sample, and return their count."""
    count = 0
    # At low rates the differences between samples are mostly breathing, not noise.
    noise_weight = square(min(1.0, rate / 8))
    for i in range(len(x)):
        now, value = stats[COUNT], y[i]
        if not _update_stats(x[i], value, rate, stats, blocks):
            state[INHALING], state[TROUGH] = 0, value
            continue
        span = max(stats[MAXIMUM], value) - min(stats[MINIMUM], value)
        # The recent range bounds the scale, so that cycles are detected even if the typical depth is wrong.
        scale = min(max(3 * state[TYPICAL], 0.6 * span), span) if state[ACCEPTED] else span
        floor = noise_weight * _get_noise_floor(value, noise_gain, stats)
        threshold = max(MIN_DEPTH_FRACTION * scale, floor)
        if not state[INHALING]:
            state[TROUGH] = min(state[TROUGH], value)
            if value > state[TROUGH] + threshold:
                state[INHALING], state[PEAK], state[PEAK_AT] = 1, value, now
        elif value > state[PEAK]:
            state[PEAK], state[PEAK_AT] = value, now
        elif value < state[PEAK] - max(
            threshold, 0.33 * min(state[PEAK] - state[TROUGH], state[TYPICAL], span)
        ):
            if _accept_breath(rate, floor, state, depths, periods):
                out[count, 0], out[count, 1] = state[PEAK_AT], now
                out[count, 2] = state[PEAK] - state[TROUGH]
                count += 1
            state[INHALING], state[TROUGH] = 0, value
    return count


@njit(cache=True, nogil=True, inline="always")
def _begin_rise(level: float, position: float, state: np.ndarray) -> None:
    state[ONSET], state[ONSET_AT], state[ONSET_DRIFT] = level, position, state[MAX_DRIFT]
    # A slower rise may be a recovering contact, or the filter's overshoot.
    state[REBOUND] = state[FALL] * (1.0 if state[FALL] > MAX_RECOVERY * abs(level) else 0.35)
    state[MAX_SLOPE], state[DIP] = 0.0, math.inf


@njit(cache=True, nogil=True, inline="always")
def _update_tonic(value: float, rate: float, margin: float, stats: np.ndarray, state: np.ndarray) -> float:
    """Return the tonic level after the filtered sample `value`, by Holt's linear smoothing, which has no lag on a ramp.

    The level is clamped to the recent range, so that it does not undershoot after a response. A ramp is at the edge
    of that range, where clamping would rectify noise, so the range is extended by `margin`.
    """
    predicted = state[TONIC] + state[TREND] / rate
    level = predicted + (value - predicted) / (LEVEL_SECONDS * rate)
    state[TONIC] = min(max(level, min(stats[MINIMUM], value) - margin), max(stats[MAXIMUM], value) + margin)
    state[TREND] += (state[TONIC] - predicted) / TREND_SECONDS
    return state[TONIC]


@njit(cache=True, nogil=True, inline="always")
def _get_min_slope(threshold: float, noise: float, state: np.ndarray) -> float:
    """Return the slope, per second, that a rise must reach to be distinct from the drift before its onset.

    It is the sum of twice that drift, the peak slope of a rise by `threshold` in 3 s, and 3 standard deviations of
    the slope's noise. Below 1 Hz, that deviation is 4 times the deviation `noise` of the level, per second.
    """
    return 2 * state[ONSET_DRIFT] + 0.5 * threshold + 12 * noise


@njit(cache=True, nogil=True)
def find_responses(
    x: np.ndarray,
    y: np.ndarray,
    rate: float,
    noise_gain: float,
    step_slope: float,
    stats: np.ndarray,
    blocks: np.ndarray,
    state: np.ndarray,
    tonic: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill `tonic`, write rows of (peak, confirmed, amplitude, rise time) to `out`, and return their count.

    A rise whose maximum slope reaches `step_slope` times its amplitude per second is a step, not a response.
    """
    count = 0
    decay = math.exp(-1 / rate)
    # Below 4 Hz the differences between samples are mostly responses, not noise.
    noise_weight = noise_gain * square(min(1.0, rate / 4))
    for i in range(len(x)):
        now, value, before = stats[COUNT], y[i], state[LEVEL]
        state[LEVEL] = value
        if not _update_stats(x[i], value, rate, stats, blocks):
            tonic[i] = state[TONIC] = value
            # A rise that is already in progress has no known onset, so it counts as drift.
            slope = (value - before) * rate if stats[RUN_LENGTH] > 1 else 0.0
            state[DRIFT], state[MAX_DRIFT] = slope, max(slope, 0.0)
            state[FALL] = state[TREND] = 0.0
            _begin_rise(value, now, state)
            continue
        slope = (value - before) * rate
        state[FALL] = max(-slope, decay * decay * state[FALL], 1e-100)
        # Noise ends a rise where the mean slope is lowest, so the drift is the decaying maximum of that mean.
        state[DRIFT] = slope + decay * (state[DRIFT] - slope) + 1e-100  # never subnormal
        state[MAX_DRIFT] = max(state[DRIFT], decay * state[MAX_DRIFT], 1e-100)
        if max(slope, state[FALL]) > max(MAX_CHANGE_RATE, abs(value)):
            for k in range(blocks.shape[1]):
                blocks[LOW, k] = blocks[HIGH, k] = value
            stats[MINIMUM] = stats[MAXIMUM] = state[TONIC] = value
            state[DRIFT] = state[MAX_DRIFT] = state[TREND] = 0.0
        floor = _get_noise_floor(value, noise_gain, stats)
        tonic[i] = _update_tonic(value, rate, min(0.5 * floor, 0.02 * abs(value)), stats, state)

        threshold = max(MIN_RESPONSE, MIN_FRACTION * abs(value), floor)
        has_ended = slope < 0.2 * threshold
        # A rise that slows and then accelerates again is two responses, split at the minimum slope.
        has_restarted = slope > 1.5 * state[DIP] + max(threshold, 0.1 * state[MAX_SLOPE])
        if has_ended or has_restarted:
            peak, position = (before, now - 1) if has_ended else (state[DIP_LEVEL], state[DIP_AT])
            amplitude, rise = peak - state[ONSET], (position - state[ONSET_AT]) / rate
            min_slope = max(state[REBOUND], _get_min_slope(threshold, noise_weight * stats[NOISE], state))
            has_valid_slope = min_slope < state[MAX_SLOPE] < step_slope * amplitude
            if amplitude >= threshold and rise <= MAX_RISE_TIME and has_valid_slope:
                out[count, 0], out[count, 1], out[count, 2], out[count, 3] = position, now, amplitude, rise
                count += 1
                state[DRIFT] = state[MAX_DRIFT] = state[
                    ONSET_DRIFT
                ]  # A response is not drift for the next one.
            if has_ended:
                _begin_rise(value, now, state)
                continue
            _begin_rise(peak, position, state)
        if slope > state[MAX_SLOPE]:
            elapsed = (now - 1 - state[ONSET_AT]) / rate
            if elapsed > 2 and slope * elapsed > 3 * (before - state[ONSET]):
                _begin_rise(before, now - 1, state)  # the earlier part was drift
            state[MAX_SLOPE], state[DIP] = slope, math.inf
        elif slope < min(state[DIP], 0.6 * state[MAX_SLOPE]):
            state[DIP], state[DIP_LEVEL], state[DIP_AT] = slope, value, now
    return count
