"""Causal QRS detection.

The signal is decimated to about 128 Hz, where one sample is a tick, and band-passed. Each peak of its envelope is
a candidate, scored on its height, its prominence and its similarity to recent beats. The beats are the path through
the candidates with the highest score, given a cost for implausible intervals. A high-scoring candidate fixes the
path at once; others wait for later candidates. All filters are FIR, so an artefact has no lasting transient.
"""

import math

import numpy as np
from numba import njit

from .jit import jit_helper, jit_inline
from .scalar import log
from .simd import convert, gather, iota, load, reduce_min, reduce_sum, splat, store

# Fields of the state vector, which the filter taps follow. Times are in ticks unless they count samples.
DECIMATION, TICK_RATE, BAND_TAPS, WINDOW_TAPS, SMOOTH_TAPS = range(SETTING_COUNT := 5)
_SAMPLES, _TICK, _TICK_FILL, _TICK_SUM, _LAST_VALUE, _REPEATS = range(5, 11)
_PEAK, _PEAK_TICK, _PENDING, _BEATS, _OUTPUTS = range(11, 16)
# Running estimates: of envelope heights, the RR interval, the R wave's sign, and peak-to-peak ranges.
_LEVEL, _MAX_LEVEL, _NOISE, _INTERVAL, _VARIATION, _POLARITY, _QRS_RANGE, _P_RANGE = range(16, 24)
FIELD_COUNT = 24

# `traces` holds ring buffers of recent ticks. Each is stored twice, so that any window is contiguous.
RING_SIZE, TRACE_COUNT = 512, 4
_RAW, _BAND, _POWER, _ENVELOPE = range(TRACE_COUNT)
_MASK = RING_SIZE - 1
# Ticks are filtered a block ahead of the decisions, which look back at most 1.9 s at 192 Hz.
_BLOCK_TICKS = 128
# Rows of `block`, per tick: the value between filters, the count of repeated samples, and the last sample.
_VALUE, _REPEAT_COUNT, _LAST_SAMPLE = range(3)
_WIDTH, _FIR_WIDTH = 8, 32  # vector widths

# Rows of `peaks`: the accepted beats, newest last, and then the pending candidates.
HISTORY_SIZE, MAX_PENDING = 16, 24
_LAST = HISTORY_SIZE - 1
_TIME, _HEIGHT, _RANGE, _PROMINENCE, _SIMILARITY, _RR, _EVIDENCE, _SCORE, _PARENT, _SHAPE = range(10)
_SHAPE_SIZE = 24
ROW_SIZE = _SHAPE + _SHAPE_SIZE
_RECENT = 8  # beats from which the running estimates are taken

# Seconds.
REFRACTORY = 0.2
_TIMEOUT = 1.6  # the longest that a candidate waits
_PEAK_HOLD = 0.11  # an envelope peak that is not exceeded for this long is a candidate
_FLAT_TIME = 0.25
_CLOSE_TIME = 0.35
_T_WAVE_END = 0.5
_MAX_PAUSE = 6.0

_ARTIFACT_RATIO = 10.0  # times the height of the taller beats
_MIN_PROMINENCE = 4.0  # times the background; peaks of plain noise stay below 3

# Weights of log ratios, and their limits. Fitted to ten MIT-BIH records and to synthetic rhythms.
_BIAS, _ACCEPT_SCORE = 2.57, 1.94  # a candidate that adds _ACCEPT_SCORE to its path is accepted at once
_HEIGHT_WEIGHT, _HEIGHT_CAP = 0.98, 0.11  # height over the typical beat's
_RANGE_WEIGHT, _RANGE_CAP = 0.42, 0.74  # range over the typical beat's
_SNR_WEIGHT, _SNR_CAP = 0.61, 3.5  # height over the background
_MARGIN_WEIGHT, _MARGIN_CAP = 0.48, 1.82  # height over that of recently rejected peaks
_P_WEIGHT, _P_CAP = 1.11, 1.05  # range over the P wave's, which can occur without a beat
_SHAPE_WEIGHT = 0.31  # similarity to recent beats
_EARLY_COST, _LATE_COST, _LATE_CAP, _BASE_VARIATION = 1.72, 0.66, 0.94, 0.25  # interval over the typical one
# For two close peaks: in any case, if the second is smaller, if the first is smaller, and if one is a T wave.
_CLOSE_COST, _AFTER_COST, _BEFORE_COST, _T_WAVE_COST = 1.35, 0.56, 0.45, 2.4


@jit_helper
def _apply_fir(taps: np.ndarray, trace: np.ndarray, tick: int, count: int, out: np.ndarray) -> None:
    """Write to `out` the response of the symmetric `taps` to `trace`, at `count` ticks starting at `tick`."""
    half, start = len(taps) // 2, (tick - len(taps) + 1) & _MASK
    # Each tick is summed in its own lane, so its result does not depend on the block length.
    for t in range(0, count, _FIR_WIDTH):
        early, late = start + t, start + t + 2 * half
        sums = taps[half] * load(trace, early + half, _FIR_WIDTH)
        for k in range(half):
            sums = sums + taps[k] * (load(trace, early + k, _FIR_WIDTH) + load(trace, late - k, _FIR_WIDTH))
        store(out, t, sums)


@jit_inline
def _fit_vertex(before: float, top: float, after: float) -> float:
    """Return the offset in ticks, from the middle value, of the vertex of the parabola through three values."""
    curvature = before - 2 * top + after
    return max(-0.5, min(0.5, 0.5 * (before - after) / curvature)) if curvature else 0.0


@jit_helper
def _measure_background(envelope: np.ndarray, end: int, span: int) -> float:
    """Return the mean of the below-average `envelope` values in the `span` ticks up to `end`, ignoring zeros."""
    level, start = np.inf, (end - span) & _MASK
    for _ in range(2):
        sums = counts = splat(0.0, _WIDTH)
        for t in range(0, span + 1, 3 * _WIDTH):
            values = load(envelope, start + t, _WIDTH, 3)
            is_low = (values > 0) & (values <= level) & (3 * iota(_WIDTH) <= span - t)
            sums = sums + np.where(is_low, values, 0)
            counts = counts + np.where(is_low, splat(1.0, _WIDTH), 0)
        level = reduce_sum(sums) / max(reduce_sum(counts), 1.0)
    return level


@jit_inline
def _measure_detrended_range(raw: np.ndarray, middle: int, radius: int) -> float:
    """Return the detrended peak-to-peak range within `radius` ticks of `middle`. Wide beats are large in it."""
    start = (middle - radius) & _MASK
    slope = (raw[start + 2 * radius] - raw[start]) / (2 * radius)
    low = high = raw[start]
    for k in range(2 * radius):
        low, high = min(low, raw[start + k] - slope * k), max(high, raw[start + k] - slope * k)
    return max(high - low, 1e-300)


@jit_helper
def _extract_shape(band: np.ndarray, center: float, rate: float, shape: np.ndarray) -> bool:
    """Fill `shape` from `band` around `center`, scaled to unit norm. Return False if it is all zero."""
    origin, squares = int(center - 0.2 * rate), splat(0.0, _WIDTH)
    for k in range(0, _SHAPE_SIZE, _WIDTH):
        position = center + (iota(_WIDTH) + (k - _SHAPE_SIZE // 2)) * 0.008 * rate - origin
        index = convert(position, np.int32)
        before, after = gather(band, origin & _MASK, index), gather(band, (origin & _MASK) + 1, index)
        values = before + (position - convert(index, np.float64)) * (after - before)
        store(shape, k, values)
        squares = squares + values * values
    energy = reduce_sum(squares)
    if energy:
        store(shape, 0, load(shape, 0, _SHAPE_SIZE) * (1 / math.sqrt(energy)))
    return energy > 0


@jit_helper
def _add_candidate(state: np.ndarray, traces: np.ndarray, peaks: np.ndarray) -> None:
    """Append the envelope's latest peak to `peaks`, unless it is a step onto a flat line."""
    rate, tick, lag = state[TICK_RATE], int(state[_TICK]), int(state[BAND_TAPS]) // 2
    middle, radius = int(state[_PEAK_TICK]) - int(state[WINDOW_TAPS]) // 2, int(0.05 * rate)
    band = traces[_BAND]
    top, height = middle, abs(band[middle & _MASK])
    for t in range(middle - radius, middle + radius + 1):
        top, height = (t, abs(band[t & _MASK])) if abs(band[t & _MASK]) > height else (top, height)
    if state[_REPEATS] >= 0.1 * rate * state[DECIMATION]:
        # Unlike a QRS complex, a step does not return to its previous level.
        step = abs(traces[_RAW, tick & _MASK] - traces[_RAW, (top - lag - radius) & _MASK])
        if step > height or state[_REPEATS] >= (tick - top + lag + 1) * state[DECIMATION]:
            return
    center = top + _fit_vertex(band[(top - 1) & _MASK], band[top & _MASK], band[(top + 1) & _MASK])
    row = HISTORY_SIZE + int(state[_PENDING])
    if not _extract_shape(band, center, rate, peaks[row, _SHAPE:]):
        return
    peaks[row, _TIME], peaks[row, _HEIGHT] = center - lag, state[_PEAK]
    peaks[row, _PROMINENCE] = state[_PEAK] / _measure_background(traces[_ENVELOPE], tick, int(rate))
    peaks[row, _RANGE] = _measure_detrended_range(traces[_RAW], top - lag, int(0.08 * rate + 0.5))
    _score_candidate(state, peaks, row)
    if peaks[row, _EVIDENCE] == -np.inf and traces[_ENVELOPE, tick & _MASK] < 0.25 * state[_PEAK]:
        state[_MAX_LEVEL] *= 3  # recurring short peaks above the limit are beats at a higher gain
    state[_PENDING] += 1


@jit_helper
def _score_candidate(state: np.ndarray, peaks: np.ndarray, row: int) -> None:
    """Store the evidence, roughly in log odds, that the candidate in `row` is a beat, regardless of timing."""
    best = second = 0.0
    for beat in range(HISTORY_SIZE - int(state[_BEATS]), HISTORY_SIZE):
        products = splat(0.0, 4)
        for k in range(_SHAPE, ROW_SIZE, 4):
            products = products + load(peaks, beat * ROW_SIZE + k, 4) * load(peaks, row * ROW_SIZE + k, 4)
        correlation = reduce_sum(products)
        best, second = max(best, correlation), max(second, min(best, correlation))
    # The second-best correlation is used, since the best may be with an earlier false detection.
    similarity = peaks[row, _SIMILARITY] = second if state[_BEATS] >= 4 else 0.9
    height = min(log(peaks[row, _HEIGHT] / state[_LEVEL]), _HEIGHT_CAP)
    snr = min(log(peaks[row, _PROMINENCE]), _SNR_CAP) - 1.5
    shape = -log(1.02 - similarity) - 2
    qrs_range = max(-2.0, min(log(peaks[row, _RANGE] / state[_QRS_RANGE]), _RANGE_CAP))
    margin = min(log(peaks[row, _HEIGHT] / (state[_NOISE] + 0.05 * state[_LEVEL])), _MARGIN_CAP) - 1
    p_wave = max(0.0, min(_P_CAP - log(peaks[row, _RANGE] / state[_P_RANGE]), _P_CAP))
    evidence = _BIAS + _HEIGHT_WEIGHT * height + _RANGE_WEIGHT * qrs_range + _SNR_WEIGHT * snr
    evidence += _MARGIN_WEIGHT * margin + _SHAPE_WEIGHT * shape - _P_WEIGHT * p_wave
    peaks[row, _EVIDENCE] = evidence if peaks[row, _HEIGHT] < _ARTIFACT_RATIO * state[_MAX_LEVEL] else -np.inf


@jit_inline
def _compute_rr_cost(state: np.ndarray, rr: float) -> float:
    """Return the cost of the interval `rr` (seconds). It is low in an irregular rhythm, and bounded for a pause."""
    ratio = log(rr / state[_INTERVAL])
    cost = -_EARLY_COST * ratio if ratio < 0 else _LATE_COST * min(ratio, _LATE_CAP)
    return cost * (_BASE_VARIATION + 0.1) / (_BASE_VARIATION + state[_VARIATION])


@jit_helper
def _update_paths(state: np.ndarray, peaks: np.ndarray, first: int) -> None:
    """Store the best path from the last beat to each candidate from row `first` on, as a score and a parent."""
    for row in range(first, HISTORY_SIZE + int(state[_PENDING])):
        peaks[row, _SCORE], peaks[row, _PARENT] = -np.inf, _LAST
        for parent in range(_LAST, row):
            rr = (peaks[row, _TIME] - peaks[parent, _TIME]) / state[TICK_RATE]
            if parent == _LAST and not state[_BEATS]:
                rr = max(rr, state[_INTERVAL])
            if rr < REFRACTORY:
                continue
            score = peaks[parent, _SCORE] + peaks[row, _EVIDENCE] - _compute_rr_cost(state, rr)
            if rr < _T_WAVE_END:
                # The smaller of two close peaks is probably a P or T wave, especially if it is less sharp.
                log_ratio = log(peaks[parent, _HEIGHT] / peaks[row, _HEIGHT])
                bluntness = log_ratio - log(peaks[parent, _RANGE] / peaks[row, _RANGE])
                score -= (
                    _T_WAVE_COST * max(0.0, min(log_ratio, bluntness)) * min(1.0, (_T_WAVE_END - rr) / 0.12)
                )
                closeness = max(0.0, _CLOSE_TIME - rr) / (_CLOSE_TIME - REFRACTORY)
                score -= (_CLOSE_COST + max(_AFTER_COST * log_ratio, -_BEFORE_COST * log_ratio)) * closeness
            if score > peaks[row, _SCORE]:
                peaks[row, _SCORE], peaks[row, _PARENT] = score, parent


@jit_helper
def _locate_r_peak(state: np.ndarray, traces: np.ndarray, time: float, y: np.ndarray) -> float:
    """Return the sample position of the R peak near `time`: the extreme of the usual sign, unless far smaller."""
    taps, radius = int(state[SMOOTH_TAPS]), int(0.07 * state[TICK_RATE])
    first, start = FIELD_COUNT + int(state[BAND_TAPS] + state[WINDOW_TAPS]), int(time + 0.5) - radius
    _apply_fir(state[first:], traces[_RAW], start + taps // 2, 2 * radius + 1, y)
    high = low = radius
    up = down = 0.0
    for k in range(1, 2 * radius):
        height = y[k] - y[0] - (y[2 * radius] - y[0]) * k / (2 * radius)
        if height > up and y[k - 1] <= y[k] >= y[k + 1]:
            high, up = k, height
        if -height > down and y[k - 1] >= y[k] <= y[k + 1]:
            low, down = k, -height
    balance = (up - down) / (up + down) if up + down else 0.0
    if not state[_BEATS] or abs(state[_POLARITY]) < 1e-3:
        state[_POLARITY] = math.copysign(0.3, balance)
    sign = math.copysign(1, state[_POLARITY])
    # Hysteresis keeps R and S waves of equal size from alternating.
    state[_POLARITY] += 0.05 * (balance + 0.3 * sign - state[_POLARITY])
    k = high if balance + 0.55 * sign > 0 else low
    return (start + k + _fit_vertex(y[k - 1], y[k], y[k + 1]) + 0.5) * state[DECIMATION] - 0.5


@jit_inline
def _get_quantile(peaks: np.ndarray, column: int, count: int, fraction: float) -> float:
    """Return the quantile `fraction` of `column` over the last `count` beats. `count` is at most `_RECENT`."""
    values = load(peaks, _LAST * ROW_SIZE + column, _RECENT, -ROW_SIZE)
    values = np.where(iota(_RECENT) < count, values, np.inf)
    ranks = splat(0.0, _RECENT)
    for age in range(_RECENT):
        ranks = ranks + np.where(values[age] <= values, splat(1.0, _RECENT), 0)
    return reduce_min(np.where(ranks >= fraction * count, values, np.inf))


@jit_inline
def _remove_rows(peaks: np.ndarray, first: int, count: int, end: int) -> None:
    """Remove `count` rows starting at `first`, and move up the following rows before `end`."""
    for row in range(first, end - count):
        store(peaks, row * ROW_SIZE, load(peaks, (row + count) * ROW_SIZE, ROW_SIZE))


@jit_helper
def _accept_beat(
    state: np.ndarray, traces: np.ndarray, peaks: np.ndarray, row: int, out: np.ndarray, scratch: np.ndarray
) -> None:
    """Append the candidate in `row` to `out`, update the running estimates, and drop earlier candidates."""
    out[int(state[_OUTPUTS]), 0] = max(0.0, _locate_r_peak(state, traces, peaks[row, _TIME], scratch))
    out[int(state[_OUTPUTS]), 1] = state[_SAMPLES] - 1
    state[_OUTPUTS] += 1
    rate, time = state[TICK_RATE], peaks[row, _TIME]
    rr = (time - peaks[_LAST, _TIME]) / rate if state[_BEATS] else state[_INTERVAL]
    peaks[row, _RR], peaks[row, _SCORE] = min(rr, 2.0), 0.0
    state[_VARIATION] += 0.1 * (min(abs(log(rr / state[_INTERVAL])), 0.5) - state[_VARIATION])
    p_range = _measure_detrended_range(traces[_RAW], int(time - 0.19 * rate), int(0.11 * rate))
    state[_P_RANGE] += 0.15 * (min(p_range, state[_QRS_RANGE]) - state[_P_RANGE])
    noise = 0.0
    for other in range(HISTORY_SIZE, row):
        noise = max(noise, min(peaks[other, _HEIGHT], state[_LEVEL]))
    state[_NOISE] += 0.25 * (noise - state[_NOISE])
    _remove_rows(peaks, HISTORY_SIZE, row - HISTORY_SIZE, HISTORY_SIZE + int(state[_PENDING]))
    state[_PENDING] -= row - _LAST
    _remove_rows(peaks, 0, 1, HISTORY_SIZE + int(state[_PENDING]) + 1)
    state[_BEATS] = min(state[_BEATS] + 1, HISTORY_SIZE)
    recent = min(int(state[_BEATS]), _RECENT)
    # A low quantile follows the normal beats even when every other one is a tall ectopic.
    state[_LEVEL] = _get_quantile(peaks, _HEIGHT, recent, 0.35)
    state[_QRS_RANGE] = _get_quantile(peaks, _RANGE, recent, 0.35)
    state[_MAX_LEVEL] = max(_get_quantile(peaks, _HEIGHT, recent, 0.85), 0.8 * state[_MAX_LEVEL])
    state[_INTERVAL] = _get_quantile(peaks, _RR, recent, 0.5)
    is_weak = recent == _RECENT and _get_quantile(peaks, _PROMINENCE, recent, 0.8) < 2.2
    if is_weak and _get_quantile(peaks, _SIMILARITY, recent, 0.5) < 0.7:
        # These were noise. A maximum level of 0 rejects every candidate until a prominent one arrives.
        state[_BEATS] = state[_MAX_LEVEL] = 0
        peaks[HISTORY_SIZE:, _EVIDENCE] = -np.inf


@jit_helper
def _reset_estimates(state: np.ndarray, traces: np.ndarray, peaks: np.ndarray) -> None:
    """If no beat is recent, initialise the running estimates from the highest prominent candidate.

    Until `_MAX_PAUSE` has passed, the candidate must have the shape of the earlier beats.
    """
    elapsed = (state[_TICK] - peaks[_LAST, _TIME]) / state[TICK_RATE]
    if state[_BEATS] and elapsed < 2 * _TIMEOUT:
        return
    end, height, qrs_range = HISTORY_SIZE + int(state[_PENDING]), 0.0, 0.0
    allows_any_shape = state[_BEATS] < 4 or elapsed > _MAX_PAUSE + _TIMEOUT
    for row in range(HISTORY_SIZE, end):
        # The start of a burst is prominent against the preceding signal, but not against the following one.
        later = int(peaks[row, _TIME] + 0.7 * state[TICK_RATE])
        has_valid_shape = allows_any_shape or peaks[row, _SIMILARITY] > 0.95
        if later > state[_TICK] or peaks[row, _HEIGHT] <= height or not has_valid_shape:
            continue
        background = _measure_background(traces[_ENVELOPE], later, int(0.6 * state[TICK_RATE]))
        if min(peaks[row, _HEIGHT] / background, peaks[row, _PROMINENCE]) > _MIN_PROMINENCE:
            height, qrs_range = peaks[row, _HEIGHT], peaks[row, _RANGE]
    if not height or (state[_BEATS] and 0.5 < height / state[_LEVEL] < 4):
        return
    state[_BEATS], state[_INTERVAL], state[_VARIATION] = 0, 0.8, 0.3
    state[_LEVEL] = state[_MAX_LEVEL] = height
    state[_QRS_RANGE], state[_NOISE], state[_P_RANGE] = qrs_range, 0.2 * height, 0.1 * qrs_range
    for row in range(HISTORY_SIZE, end):
        _score_candidate(state, peaks, row)
    _update_paths(state, peaks, HISTORY_SIZE)


@jit_helper
def _find_best_path_end(state: np.ndarray, peaks: np.ndarray) -> int:
    """Return the row that ends the best path, including the cost of the time since that row."""
    best, row = -np.inf, _LAST
    for end in range(_LAST, HISTORY_SIZE + int(state[_PENDING])):
        rr = max((state[_TICK] - peaks[end, _TIME]) / state[TICK_RATE] - 0.25, state[_INTERVAL])
        score = peaks[end, _SCORE] - _compute_rr_cost(state, rr)
        if score > best:
            best, row = score, end
    return row


@jit_helper
def _resolve_pending(
    state: np.ndarray, traces: np.ndarray, peaks: np.ndarray, out: np.ndarray, scratch: np.ndarray
) -> None:
    """Fix the path up to a high-scoring candidate, and accept or drop any candidate older than `_TIMEOUT`."""
    while state[_PENDING]:
        newest = row = _LAST + int(state[_PENDING])
        age = state[_TICK] - peaks[HISTORY_SIZE, _TIME]
        is_overdue = age >= _TIMEOUT * state[TICK_RATE] or state[_PENDING] == MAX_PENDING
        gain = peaks[newest, _SCORE] - peaks[int(peaks[newest, _PARENT]), _SCORE]
        if not state[_BEATS] or gain < _ACCEPT_SCORE:
            if not is_overdue:
                return
            _reset_estimates(state, traces, peaks)
            row = _find_best_path_end(state, peaks)
        else:
            is_overdue = False
        while row > _LAST and peaks[row, _PARENT] > _LAST:
            row = int(peaks[row, _PARENT])
        if row == HISTORY_SIZE or (row > HISTORY_SIZE and not is_overdue):
            _accept_beat(state, traces, peaks, row, out, scratch)
        else:
            _remove_rows(peaks, HISTORY_SIZE, 1, newest + 1)
            state[_PENDING] -= 1
        _update_paths(state, peaks, HISTORY_SIZE)


@jit_helper
def _decimate(state: np.ndarray, raw: np.ndarray, x: np.ndarray, start: int, block: np.ndarray) -> int:
    """Add to `block` the ticks that end in `x`, whose first sample has index `start`. Return the samples consumed.

    It stops before the end of a flat line, because the ring buffer is then shifted and earlier ticks must not see it.
    """
    factor, fill, total = int(state[DECIMATION]), int(state[_TICK_FILL]), state[_TICK_SUM]
    previous, repeats = state[_LAST_VALUE], state[_REPEATS]
    flat_count, consumed, ticks = _FLAT_TIME * state[TICK_RATE] * factor, len(x), 0
    for i in range(len(x)):
        value = x[i]
        if not abs(value) < 1e100 or value == previous:
            repeats += 1
        else:
            if (repeats != 0 or start == 0) and (repeats >= flat_count or repeats == start + i):
                if ticks:
                    consumed = i
                    break
                # The signal may resume at any level, so the history is shifted to that level.
                for t in range(2 * RING_SIZE):
                    raw[t] = raw[t] - previous + value
                total = fill * value
            previous, repeats = value, 0.0
        total += previous
        fill += 1
        if fill >= factor:
            block[_VALUE, ticks], block[_LAST_SAMPLE, ticks] = total, previous
            block[_REPEAT_COUNT, ticks] = repeats
            fill, total, ticks = 0, 0.0, ticks + 1
    state[_TICK_FILL], state[_TICK_SUM], state[_LAST_VALUE], state[_REPEATS] = fill, total, previous, repeats
    return consumed


@jit_helper
def _filter_block(state: np.ndarray, traces: np.ndarray, first: int, ticks: int, block: np.ndarray) -> None:
    """Extend each of `traces` by the first `ticks` ticks of `block`, starting at tick `first`."""
    start, window = first & _MASK, FIELD_COUNT + int(state[BAND_TAPS])
    factor, values = state[DECIMATION], block[_VALUE]
    raw, band, power, envelope = traces[_RAW], traces[_BAND], traces[_POWER], traces[_ENVELOPE]
    for t in range(ticks):
        raw[start + t] = raw[start + t + RING_SIZE] = values[t] / factor
    _apply_fir(state[FIELD_COUNT:window], raw, first, ticks, values)
    for t in range(ticks):
        # The rounding residue of a DC offset counts as zero.
        value = values[t] if abs(values[t]) > 1e-13 * abs(block[_LAST_SAMPLE, t]) else 0.0
        band[start + t] = band[start + t + RING_SIZE] = value
        power[start + t] = power[start + t + RING_SIZE] = value * value
    _apply_fir(state[window : window + int(state[WINDOW_TAPS])], power, first, ticks, values)
    for t in range(ticks):
        envelope[start + t] = envelope[start + t + RING_SIZE] = math.sqrt(values[t])


@jit_inline
def _track_peak(state: np.ndarray, envelope: np.ndarray, peaks: np.ndarray, tick: int, end: int) -> int:
    """Track the envelope's peak from `tick`. Return the next tick that may need a decision, or else `end`."""
    peak, peak_tick, hold = state[_PEAK], int(state[_PEAK_TICK]), math.ceil(_PEAK_HOLD * state[TICK_RATE])
    due = max(tick, int(peaks[HISTORY_SIZE, _TIME] + _TIMEOUT * state[TICK_RATE])) if state[_PENDING] else end
    last, before = min(due, end - 1), envelope[(tick - 1) & _MASK]
    while tick <= last:
        now = envelope[tick & _MASK]
        if now > peak and now > before:
            peak, peak_tick = now, tick
        elif tick - peak_tick >= hold and peak > 0:
            break
        tick, before = tick + 1, now
    state[_PEAK], state[_PEAK_TICK] = peak, peak_tick
    return min(tick, due)


@njit(cache=True, nogil=True, error_model="numpy")
def find_beats(
    state: np.ndarray, traces: np.ndarray, peaks: np.ndarray, x: np.ndarray, out: np.ndarray
) -> int:
    """Process the samples `x`. Write rows of (position, confirming sample) to `out`, and return their count."""
    factor, origin, consumed = int(state[DECIMATION]), int(state[_SAMPLES]), 0
    raw, envelope, block = traces[_RAW], traces[_ENVELOPE], np.empty((3, _BLOCK_TICKS))
    state[_OUTPUTS] = 0
    while consumed < len(x):
        start = origin + consumed
        capacity = _BLOCK_TICKS * factor - start % (_BLOCK_TICKS * factor)
        consumed += _decimate(state, raw, x[consumed : consumed + capacity], start, block)
        first, end, repeats = start // factor, (origin + consumed) // factor, state[_REPEATS]
        _filter_block(state, traces, first, end - first, block)
        tick = _track_peak(state, envelope, peaks, first, end)
        while tick < end:
            state[_TICK], state[_SAMPLES] = tick, (tick + 1) * factor
            state[_REPEATS] = block[_REPEAT_COUNT, tick - first]
            if state[_PEAK] > 0 and tick - state[_PEAK_TICK] >= _PEAK_HOLD * state[TICK_RATE]:
                row = HISTORY_SIZE + int(state[_PENDING])
                _add_candidate(state, traces, peaks)
                _update_paths(state, peaks, row)
                state[_PEAK] = 0
            _resolve_pending(state, traces, peaks, out, block[_VALUE])
            tick = _track_peak(state, envelope, peaks, tick + 1, end)
        state[_TICK], state[_SAMPLES], state[_REPEATS] = max(end - 1, 0), origin + consumed, repeats
    return int(state[_OUTPUTS])


def is_valid_state(state: np.ndarray) -> bool:
    """Return whether a restored `state` keeps the kernel within the bounds of its arrays."""
    return bool(
        0 <= state[_PENDING] < MAX_PENDING
        and 0 <= state[_BEATS] <= HISTORY_SIZE
        and 0 <= state[_PEAK_TICK] <= state[_SAMPLES] < 2**53
        and state[_TICK_FILL] == state[_SAMPLES] % state[DECIMATION]
    )
