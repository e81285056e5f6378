"""Maps a regular stream's timestamps to daemon time, and tells link delay from sample loss.

A link only ever delays. So the lower envelope of `timestamp - index * period`, called the floor, shows where
the device's sample clock is. A sample near the floor is released at once. One away from it starts a hold,
which ends when a later sample returns to the floor (delay), or when the timestamps settle at another level
(loss, a clock step, or a delay that wanders). Released samples are one period apart, and slew slowly
towards the floor.

All durations are in seconds. The functions call each other, so they share a file for Numba's cache.
"""

import math

import numpy as np
from numba import njit
from numba.extending import register_jitable

from .quality import BRIDGED, GAP, POSSIBLE_GAP, RETIMED, SKIPPED, STEPPED, WRONG_RATE
from .records import view_record
from .scalar import square

STATE_FIELDS = (
    # These outlast a connection.
    "offset",  # from the sender's clock to the daemon's
    "time",  # of the last released sample
    "provisional_time",  # of the last received sample
    "gap_count",
    "missing_count",
    "step_count",
    # The sample clock.
    "nominal_period",
    "is_frame_timed",  # it has no sample clock, as a simulator has none
    "period",
    "is_new_connection",
    "is_loss_counted",  # by the driver, before the next sample
    "is_retiming",
    "is_rate_doubtful",
    "has_confirmed_nominal",
    "fast_block_count",  # blocks for which the period has been well below the nominal one
    "rate_confidence",  # 0 to 1
    "index",  # of the next sample to release, in this connection
    "floor",  # the timestamp that this sample would have without delay
    "released_timestamp",
    "shift",  # added to timestamps, to bridge steps back
    "adjustment",  # the sum of all losses and steps
    "suspect_loss",  # the sum of the losses that a wrong nominal rate could explain
    "retractable_loss",  # recent loss that may yet prove to be delay
    "loss_block",  # the value of `block_count` at the last loss
    "step_block",  # and at the last clock step
    "loss_count",
    # The link.
    "packet_fraction",  # of steps that lie within a packet
    "packet_time",  # the duration of the link's packets, or 0
    "packet_size",  # samples in the last complete packet
    "packet_position",
    "catch_up_block",  # the value of `block_count` at the last bunched timestamp
    "noise",  # the mean change of the floor from block to block
    "wander",  # its recent median, which occasional losses do not move
    "max_fall",  # the largest recent fall of the floor
    "jitter",  # the largest recurring delay of a packet's last sample
    "packet_delay",  # the largest recurring delay of any sample
    "tolerance",  # the largest delay that starts no hold
    "loss_threshold",  # the smallest lasting delay that counts as loss
    # The block of about a second from which these are learnt.
    "block_count",
    "block_start",
    "block_start_timestamp",
    "block_min",
    "block_min_index",
    "block_min_suspect_loss",
    "block_jitter",
    "block_packet_delay",
    "previous_jitter",
    "previous_packet_delay",
    "point_count",  # rows of `points` in use
    "confirmed_gap_count",
    "confirmed_missing_count",
    # The hold.
    "hold_min",
    "hold_steady_time",
    "hold_total_time",
    "hold_first_step",
    "hold_min_step",
    "is_hold_early",
)
STATE = np.dtype((np.record, [(name, "f8") for name in STATE_FIELDS]))

MAX_POINTS = 128
INDEX, TIMESTAMP, SUSPECT_LOSS = range(3)
"""Columns of `points`, which holds the least delayed sample of each recent block."""

RAW, TIME, PERIOD, JUMP, PROVISIONAL, HELD_COUNT, OUTPUT_ROWS = range(7)
"""Rows of the kernel's output."""

HOLD_TIME = 1.25
"""How long timestamps must stay at a new level. It exceeds the longest packets of common straps."""
_EXACT_HOLD_TIME, _EXACT_JITTER = 0.7, 1e-5
"""Timestamps without jitter are hardly arrival times, so one packet's wait is enough."""
_SHORT_HOLD_TIME = 0.1
MAX_HOLD_TIME = 10.0
MAX_HELD_SAMPLES = 1 << 17
MAX_JITTER_ALLOWANCE = 0.02
MAX_LINK_DELAY = 30.0
MIN_HOLE, MIN_GAP = 0.03, 0.1
MAX_SLEW = 0.002
MAX_LEAD = 0.5
"""How far times may be ahead of the floor before they are corrected faster than `MAX_SLEW`."""
RATE_TOLERANCE = 0.05
TYPICAL_RATE_ERROR = 0.001
MAX_PLAUSIBLE_JUMP = 3600.0
_BUNCHED = 0.25
"""A step below this fraction of the period means that two samples arrived together."""
_MIN_SPACING = 0.05
"""The fraction of a period by which time advances at least."""
_SUB_PACKET = 0.75
_FAST_BLOCKS = 60
"""A rate well above the nominal one may be a backlog that is draining, until it has lasted this many blocks."""
_YOUNG_BLOCKS, _MEMORY_BLOCKS = 12, 60
_START_STEPS, _MIN_POINTS, _RECENT_POINTS = 8, 5, 12
_EPSILON = 1e-6


@register_jitable
def _clamp(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@register_jitable
def _is_multiple(duration: float, unit: float, tolerance: float) -> bool:
    return abs(duration - unit * np.rint(duration / unit)) < tolerance


@register_jitable
def _set_flag(flags: np.ndarray, start: int, stop: int, flag: int) -> None:
    for i in range(start, stop):
        flags[i] |= flag


@register_jitable
def _get_delay(clock: np.record, timestamp: float, position: int) -> float:
    """Of the sample at `position` in the hold."""
    return timestamp - clock.floor - position * clock.period


@register_jitable
def get_lag(clock: np.record) -> float:
    """How far the floor lies after the next sample's time: the delay that the link has built up."""
    return clock.floor + clock.offset + clock.shift - clock.period - clock.time


@register_jitable
def _has_packets(clock: np.record) -> bool:
    """Whether timestamps date packets. Otherwise each dates its own sample, and the delay cannot wander."""
    return clock.packet_fraction > 0.4 and not clock.is_frame_timed


@register_jitable
def _is_off_nominal(clock: np.record) -> bool:
    return abs(clock.period - clock.nominal_period) > 0.01 * clock.nominal_period


@register_jitable
def _is_fast(clock: np.record) -> bool:
    return clock.period < 0.97 * clock.nominal_period


@register_jitable
def _may_be_draining(clock: np.record) -> bool:
    """Whether samples come so fast that they may be a backlog. A device's clock does not speed up."""
    return _is_fast(clock) and (clock.has_confirmed_nominal > 0 or clock.fast_block_count < _FAST_BLOCKS)


@register_jitable
def _has_sample_clock(clock: np.record) -> bool:
    """Whether the sample count is better evidence of time than a floor that moves away from it."""
    return _has_packets(clock) and not _is_off_nominal(clock)


@register_jitable
def _is_catching_up(clock: np.record) -> bool:
    return clock.block_count - clock.catch_up_block < _MEMORY_BLOCKS


@register_jitable
def _update_thresholds(clock: np.record) -> None:
    # Losses raise the floor too. So a link counts as noisy only if its floor also falls, or if it rises by
    # less than a packet, which is what a link loses at least.
    proven_noise = min(clock.noise, clock.max_fall)
    allowance = 4 * proven_noise
    margin = max(8 * proven_noise, 4 * clock.max_fall, 10 * clock.wander)
    if _has_packets(clock):
        youth = max(1 - clock.block_count / _YOUNG_BLOCKS, 0.0)
        allowance = max(allowance, min(0.5 * clock.packet_time, 4 * clock.noise))
        margin = max(margin, min(_SUB_PACKET * clock.packet_time, 8 * clock.noise + youth))
        margin = max(margin, 0.4 * youth if _is_catching_up(clock) else 0.0)
    else:
        allowance, margin = min(allowance, MAX_JITTER_ALLOWANCE), min(margin, MIN_GAP / 2)
    allowance = max(allowance, min(1.5 * clock.jitter, MAX_JITTER_ALLOWANCE))
    if not (_is_catching_up(clock) or clock.packet_time):
        # Jitter of a whole period would have bunched some timestamps, so a delay that long is no jitter.
        allowance = min(allowance, 0.3 * clock.period)
    clock.tolerance = 0.5 * clock.period + allowance
    clock.loss_threshold = 0.5 * clock.period + max(allowance, margin)


@register_jitable(forceinline=True)
def _observe_step(clock: np.record, step: float) -> None:
    """Learn the kind of link from the step between two timestamps, as they arrive."""
    is_bunched, is_news = step < _BUNCHED * clock.period, False
    if is_bunched:
        is_news, clock.catch_up_block = not _is_catching_up(clock), clock.block_count
    # LSL dates a packet backwards at the nominal rate, and tables round that to milliseconds.
    mismatch = abs(step - clock.nominal_period)
    is_rounded = mismatch < 0.001 and _is_catching_up(clock) and _is_multiple(step, 0.001, _EPSILON)
    is_backdated = mismatch < _EXACT_JITTER / 2 or is_rounded
    clock.packet_fraction += ((is_bunched or is_backdated) - clock.packet_fraction) / 32
    clock.packet_position += 1
    if not (is_backdated or abs(step) < _BUNCHED * clock.period):
        duration = clock.packet_position * clock.period
        is_dropout = not _is_catching_up(clock) and _is_multiple(step, clock.period, 2 * _EXACT_JITTER)
        is_regular = 1 < clock.packet_position == clock.packet_size and duration < HOLD_TIME
        if is_regular and _has_packets(clock) and not is_dropout:
            is_news, clock.packet_time = is_news or not clock.packet_time, duration
        clock.packet_size, clock.packet_position = clock.packet_position, 0
    if is_news:
        _update_thresholds(clock)


@register_jitable(forceinline=True)
def _release_sample(clock: np.record, timestamp: float) -> tuple[float, int]:
    """Advance by one contiguous sample, and return its time and flags."""
    period, bias = clock.period, clock.offset + clock.shift
    expected = clock.time + period
    error = clock.floor + bias - expected
    max_error = min(clock.tolerance, 0.5 * period + MAX_JITTER_ALLOWANCE * _has_packets(clock))
    flags = POSSIBLE_GAP if clock.is_rate_doubtful or _may_be_draining(clock) else 0
    if abs(timestamp + bias - expected) < _EPSILON and abs(error) < 0.5 * period:
        time, clock.is_retiming = timestamp + bias, False
    elif abs(error) > max_error and not clock.is_retiming and not _has_sample_clock(clock):
        time = max(expected + error - _clamp(error, max_error), clock.time + _MIN_SPACING * period)
    elif clock.is_retiming or error < -MAX_LEAD - period:
        time = expected + min(max(error, (_MIN_SPACING - 1) * period), 3 * period)
        clock.is_retiming = time != expected + error
        flags |= RETIMED
    else:
        correction = _clamp(error * period / min(max(1000 * clock.noise, period), 20.0), MAX_SLEW * period)
        # A floor that rises on a wandering link is more likely delay than drift.
        time = expected + min(correction, MAX_SLEW * period * max(clock.rate_confidence, 0.02))
    if clock.block_count > 4 and abs(clock.nominal_period - period) > RATE_TOLERANCE * period:
        flags |= WRONG_RATE

    level = timestamp - clock.adjustment - (clock.index - clock.block_start) * period
    if level < clock.block_min:
        clock.block_min, clock.block_min_index = level, clock.index
        clock.block_min_suspect_loss = clock.suspect_loss
    if timestamp - clock.released_timestamp >= _BUNCHED * period:
        clock.block_jitter = max(clock.block_jitter, clock.released_timestamp + period - clock.floor)
    clock.block_packet_delay = max(clock.block_packet_delay, timestamp - clock.floor)
    clock.time, clock.released_timestamp = time, timestamp
    clock.floor += period
    clock.index += 1
    return time, flags


@register_jitable
def _get_delay_change(points: np.ndarray, first: int, last: int, period: float) -> float:
    """How far the floor rose between two points, apart from losses and steps."""
    elapsed = points[last, TIMESTAMP] - points[first, TIMESTAMP]
    return elapsed - (points[last, INDEX] - points[first, INDEX]) * period


@register_jitable
def _fit_period(
    points: np.ndarray, start: int, stop: int, suspect_weight: float
) -> tuple[float, float, float]:
    """Return the least-squares period of some `points`, its uncertainty, and the residuals' independence.

    The uncertainty holds even for a random walk. The independence is 1 for jitter, and near 0 for a walk.
    """
    mean_index = covariance = variance = 0.0
    for k in range(start, stop):
        mean_index += points[k, INDEX] / (stop - start)
    for k in range(start, stop):
        elapsed = points[k, TIMESTAMP] - points[start, TIMESTAMP] + suspect_weight * points[k, SUSPECT_LOSS]
        covariance += (points[k, INDEX] - mean_index) * elapsed
        variance += square(points[k, INDEX] - mean_index)
    period, low, high = covariance / variance, math.inf, -math.inf
    previous = total = squares = step_squares = 0.0
    for k in range(start + 1, stop):
        residual = _get_delay_change(points, start, k, period)
        residual += suspect_weight * (points[k, SUSPECT_LOSS] - points[start, SUSPECT_LOSS])
        low, high = min(low, residual, 0.0), max(high, residual, 0.0)
        total, squares = total + residual, squares + square(residual)
        previous, step_squares = residual, step_squares + square(residual - previous)
    # This is von Neumann's ratio, which is 2 for independent residuals.
    ratio = (step_squares + square(_EPSILON)) / (
        abs(squares - square(total) / (stop - start)) + square(_EPSILON)
    )
    uncertainty = (high - low + _EPSILON) / (points[stop - 1, INDEX] - points[start, INDEX])
    return period, uncertainty, min(ratio / 1.5, 1.0)


@register_jitable
def _discard_points(clock: np.record, points: np.ndarray, count: int) -> None:
    clock.point_count -= count
    for k in range(int(clock.point_count)):
        for column in range(points.shape[1]):
            points[k, column] = points[k + count, column]


@register_jitable
def _detect_rate_change(clock: np.record, points: np.ndarray) -> bool:
    """Return whether the recent points prove another period, and if so discard the older ones."""
    stop = int(clock.point_count)
    start, lossy_count = stop - _RECENT_POINTS, 0
    if start < 0:
        return False
    for k in range(start + 1, stop):
        lossy_count += points[k, SUSPECT_LOSS] != points[k - 1, SUSPECT_LOSS]
    # A loss in nearly every block is a device that is slower than it claims.
    is_slower = lossy_count >= _RECENT_POINTS - 2
    fitted, uncertainty, independence = _fit_period(points, start, stop, 1.0 if is_slower else 0.0)
    if abs(fitted - clock.period) <= max(25 * uncertainty / independence, 0.01 * clock.period):
        return False
    if is_slower:
        for k in range(start, stop):
            points[k, TIMESTAMP] += points[k, SUSPECT_LOSS] - clock.suspect_loss
            points[k, SUSPECT_LOSS] = clock.suspect_loss
        clock.gap_count, clock.missing_count = clock.confirmed_gap_count, clock.confirmed_missing_count
    _discard_points(clock, points, start)
    return True


@register_jitable
def _update_period(clock: np.record, points: np.ndarray) -> None:
    """Leave the nominal period only as far as the timestamps prove that it is wrong."""
    nominal, is_reset = clock.nominal_period, _detect_rate_change(clock, points)
    count = int(clock.point_count)
    clock.is_rate_doubtful = False
    if count > 1 and not _has_packets(clock):
        # Without packets to delay them, timestamps that run away show at once that the period is wrong.
        elapsed = (points[count - 1, INDEX] - points[count - 2, INDEX]) * clock.period
        change = _get_delay_change(points, count - 2, count - 1, clock.period)
        clock.is_rate_doubtful = abs(change) > 0.03 * max(elapsed, 0.5)
    if count < _MIN_POINTS:
        return
    fitted, uncertainty, independence = _fit_period(points, 0, count, 0.0)
    significance = abs(fitted - nominal) / uncertainty
    was_adopted = is_reset or _is_off_nominal(clock)
    # A delay that grows mimics a wrong rate, most easily over few points.
    evidence = significance * independence if _has_packets(clock) else 2.5 * significance
    is_proven = significance > 5 if was_adopted else evidence > 10 + 120 / count or significance > 60
    clock.rate_confidence = 1 / (1 + square((1 + 20 / count) * uncertainty / (TYPICAL_RATE_ERROR * nominal)))
    weight = clock.rate_confidence * (1 - square(1.5 / max(significance, 1.5)))
    if is_proven:
        weight = clock.rate_confidence = 1.0
    elif was_adopted and count < _RECENT_POINTS:
        return
    is_suspect = max(evidence, significance if count < _YOUNG_BLOCKS else 0.0) > 7
    if is_suspect and (1 - weight) * abs(fitted / nominal - 1) > 0.01:
        clock.is_rate_doubtful = True
    period = max(nominal + weight * (fitted - nominal), 1e-3 * nominal)
    if abs(period / clock.period - 1) > 0.005:
        clock.is_retiming = _has_packets(clock)
        clock.noise = clock.wander = clock.max_fall = 0.0
    clock.period = period
    if count >= _RECENT_POINTS and abs(fitted / nominal - 1) < 0.01:
        clock.has_confirmed_nominal = True


@register_jitable
def _update_noise(clock: np.record, points: np.ndarray) -> None:
    stop = int(clock.point_count)
    change = _get_delay_change(points, stop - 2, stop - 1, clock.period)
    clock.noise += (abs(change) - clock.noise) / min(max(clock.block_count, 4), 16)
    clock.max_fall = max(-change, 0.97 * clock.max_fall)
    # The median of the last five changes is the largest that three of them reach.
    clock.wander *= 0.97
    for k in range(max(stop - 5, 1), stop):
        size, larger_count = abs(_get_delay_change(points, k - 1, k, clock.period)), 0
        for other in range(max(stop - 5, 1), stop):
            larger_count += abs(_get_delay_change(points, other - 1, other, clock.period)) >= size
        clock.wander = max(clock.wander, size if larger_count >= 3 else 0.0)


@register_jitable(forceinline=True)
def _is_block_complete(clock: np.record, timestamp: float) -> bool:
    """A block ends only between packets, so that it holds a packet's least delayed sample."""
    duration, count = 0.5 if clock.block_count < _YOUNG_BLOCKS else 1.0, clock.index - clock.block_start
    elapsed = max(count * clock.period, 0.5 * (clock.released_timestamp - clock.block_start_timestamp))
    is_packet_end = timestamp - clock.released_timestamp >= _BUNCHED * clock.period
    return elapsed >= duration and count >= 2 and is_packet_end and clock.block_min < math.inf


@register_jitable
def _close_block(clock: np.record, points: np.ndarray) -> None:
    """Learn the floor, the link's noise and the period from the samples released since the last call."""
    count = int(clock.point_count)
    timestamp = clock.block_min + (clock.block_min_index - clock.block_start) * clock.period
    if not count or clock.suspect_loss == points[max(count - 2, 0), SUSPECT_LOSS]:
        clock.confirmed_gap_count, clock.confirmed_missing_count = clock.gap_count, clock.missing_count
    if count == MAX_POINTS:
        count -= 1
        _discard_points(clock, points, 1)
    points[count, INDEX], points[count, TIMESTAMP] = clock.block_min_index, timestamp
    points[count, SUSPECT_LOSS], clock.point_count = clock.block_min_suspect_loss, count + 1
    if count:
        _update_noise(clock, points)
    # A delay counts only if two blocks in a row show it, so that one stall hides no later loss.
    clock.jitter = max(0.9 * clock.jitter, min(clock.block_jitter, clock.previous_jitter))
    recurring_delay = min(clock.block_packet_delay, clock.previous_packet_delay)
    clock.packet_delay = max(0.9 * clock.packet_delay, recurring_delay)
    clock.previous_jitter, clock.previous_packet_delay = clock.block_jitter, clock.block_packet_delay
    clock.block_count += 1
    if clock.block_count - clock.loss_block > 5:
        clock.retractable_loss = 0.0
    _update_period(clock, points)
    clock.fast_block_count = clock.fast_block_count + 1 if _is_fast(clock) else 0
    _update_thresholds(clock)
    clock.floor = timestamp + clock.adjustment + (clock.index - clock.block_min_index) * clock.period
    if not _has_packets(clock):
        clock.floor = max(clock.floor, clock.released_timestamp + clock.period - clock.tolerance)
    clock.block_start, clock.block_min = clock.index, math.inf
    clock.block_start_timestamp = clock.released_timestamp
    clock.block_jitter = clock.block_packet_delay = 0.0


@register_jitable(forceinline=True)
def _accept_sample(clock: np.record, timestamp: float) -> bool:
    """Return whether the sample may be released at once. If not, it starts a hold."""
    delay, step = timestamp - clock.floor, timestamp - clock.released_timestamp
    excess = delay - min(max(delay, -clock.loss_threshold), clock.tolerance)
    # A drift in ordinary steps is a period that is not known yet.
    is_drift = _BUNCHED * clock.period <= step <= 1.5 * clock.period and abs(excess) < 0.75 * clock.period
    if not (clock.is_new_connection or clock.is_loss_counted) and (excess == 0 or is_drift):
        clock.floor += excess
        return True
    if clock.is_new_connection:
        clock.floor, delay = timestamp, 0.0
    clock.hold_min, clock.is_hold_early = delay, delay < 0
    clock.hold_first_step = clock.hold_min_step = step
    clock.hold_steady_time = clock.hold_total_time = 0.0
    return False


@register_jitable
def _extend_hold(clock: np.record, delay: float, step: float) -> tuple[bool, bool]:
    """Take one more sample. Return whether it is back at the floor, and whether the level has settled."""
    period = clock.period
    # Without packets, a catch-up shows in the next samples. So it does if losses recur and none ever came.
    may_catch_up = _has_packets(clock) and (_is_catching_up(clock) or clock.loss_count < 3)
    clock.hold_min_step = min(clock.hold_min_step, step)
    may_catch_up = may_catch_up or clock.hold_min_step < -MIN_HOLE
    is_exact = not _is_catching_up(clock) and max(clock.jitter, clock.noise) < _EXACT_JITTER
    hold_time = (_EXACT_HOLD_TIME if is_exact else HOLD_TIME) if may_catch_up else _SHORT_HOLD_TIME
    hold_time = max(hold_time, 2 * period)
    # A stall proves nothing about the level, so a long step counts as a short one.
    progress = min(step, hold_time / 3)
    clock.hold_total_time += max(progress, 0.0)
    clock.hold_steady_time = max(clock.hold_steady_time + progress, 0.0)
    if 0 < delay < clock.hold_min - max(clock.tolerance, min(0.05 * hold_time, 0.25 * clock.hold_min)):
        clock.hold_min, clock.hold_steady_time = delay, 0.0
    low, high = -clock.loss_threshold, clock.tolerance
    clock.is_hold_early = clock.is_hold_early or delay < low
    # After a step back, each burst still passes through the old floor on its way down.
    stays = step >= _BUNCHED * period and low <= delay - step + period <= high
    has_returned = low <= delay <= high and (stays or not clock.is_hold_early)
    has_returned = has_returned and not (clock.is_new_connection or clock.is_loss_counted)
    return has_returned, clock.hold_steady_time >= hold_time - _EPSILON


@register_jitable
def _check_start(clock: np.record, out: np.ndarray, start: int, i: int, has_settled: bool) -> bool:
    """Return whether a connection's first timestamps are even, and adopt their period if it is plain."""
    mean = (out[RAW, i] - out[RAW, start]) / (i - start)
    if i - start != _START_STEPS and not (has_settled and i - start < _START_STEPS):
        return i - start == 1 and abs(mean - clock.period) < _EPSILON
    spread = 0.0
    for k in range(start, i):
        spread = max(spread, 2 * abs(out[RAW, k + 1] - out[RAW, k] - mean))
    if mean < 0.1 * clock.period or spread > 0.5 * mean:
        return False
    if abs(mean - clock.period) > spread:
        clock.period = mean
        # No link drains its backlog perfectly evenly.
        clock.fast_block_count = _FAST_BLOCKS if spread < _EXACT_JITTER else 0
        _update_thresholds(clock)
    return True


@register_jitable
def _skip_gap(clock: np.record, duration: float, is_counted: bool) -> int:
    """Account for `duration` without samples before the next one, and return that sample's flags."""
    if not is_counted:
        clock.missing_count += round(duration / clock.period)
    # No delay outlasts a long gap, so time then starts again from the floor.
    is_restart = duration > MAX_HOLD_TIME or get_lag(clock) > MAX_LINK_DELAY
    clock.time += max(get_lag(clock), 0.0) if is_restart else duration
    if is_restart or duration > max(MIN_GAP, 1.5 * clock.period):
        clock.gap_count += 1
        return GAP
    return BRIDGED if is_counted or duration > max(MIN_HOLE, 1.5 * clock.period) else SKIPPED


@register_jitable
def _bridge_step(clock: np.record, step: float) -> int:
    clock.shift -= step
    clock.adjustment += step
    clock.step_count, clock.step_block = clock.step_count + 1, clock.block_count
    return STEPPED | POSSIBLE_GAP


@register_jitable
def _start_connection(clock: np.record) -> tuple[int, float]:
    """Join a connection's first sample, which lies at `floor`, to the past. Return its flags and the jump."""
    clock.is_new_connection, clock.block_start_timestamp = False, clock.floor
    jump = clock.floor + clock.offset - clock.period - clock.time
    if jump == math.inf:
        clock.time = clock.floor + clock.offset - clock.period
        return 0, 0.0
    if jump < -2.0:
        return GAP | _bridge_step(clock, jump), jump
    if jump < 0.5 * clock.period:
        return GAP, 0.0
    is_gap = _skip_gap(clock, jump, clock.is_loss_counted > 0) == GAP
    return GAP, jump if is_gap and not clock.is_loss_counted else 0.0


@register_jitable
def _handle_min_delay_change(clock: np.record, change: float) -> tuple[int, float]:
    """Explain a lasting `change` of the floor. Return the next sample's flags, and the loss or step."""
    lag, threshold = get_lag(clock), clock.loss_threshold
    clock.floor += change
    if clock.is_new_connection:
        return _start_connection(clock)
    if clock.is_loss_counted:
        clock.adjustment += change
        clock.time = max(clock.time + min(change, 0.0), clock.time - 0.75 * clock.period)
        return _skip_gap(clock, max(change, 0.0), True), 0.0
    if change < -threshold:
        initial_delay = MAX_LINK_DELAY if clock.block_count < _YOUNG_BLOCKS / 2 else 0.0
        # A clock steps all at once. Samples that merely come fast lower the floor little by little.
        is_sudden = clock.hold_min_step < min(0.5 * change + clock.period + clock.packet_delay, 0.0)
        if is_sudden and -change > max(lag, 0.0) + clock.retractable_loss + initial_delay + threshold:
            return _bridge_step(clock, change), change
        retracted = min(max(-change - max(lag, 0.0), 0.0), clock.retractable_loss)
        clock.retractable_loss -= retracted
        clock.missing_count = max(clock.missing_count - round(retracted / clock.period), 0.0)
        return POSSIBLE_GAP, 0.0
    # A device that stamps its own samples shows a loss as a whole number of periods.
    precision = 0.3 * clock.period if clock.block_count > 3 or not _has_packets(clock) else 2 * _EXACT_JITTER
    is_exact = (
        not (_is_catching_up(clock) or clock.packet_time)
        and max(clock.jitter, clock.noise) < 0.5 * clock.period
    )
    is_exact = is_exact and _is_multiple(clock.hold_first_step, clock.period, precision)
    # So does a steady link, as a whole number of packets.
    margin = 0.1 * clock.packet_time
    is_steady = max(clock.max_fall, clock.wander, clock.noise) < margin
    is_packets = is_steady and abs((change + margin) % clock.packet_time - margin) < margin < change
    if change <= (clock.tolerance if is_exact or is_packets else threshold) and lag < MAX_LINK_DELAY:
        return POSSIBLE_GAP, 0.0
    is_undone = clock.block_count - clock.step_block < 3 and abs(change - clock.shift) <= threshold
    if clock.shift > 0 and (is_undone or change + threshold > clock.shift > MAX_PLAUSIBLE_JUMP):
        # The clock that had stepped back has stepped forward again.
        clock.adjustment += clock.shift
        change, clock.shift = change - clock.shift, 0.0
        if change <= threshold:
            return POSSIBLE_GAP, 0.0
    if is_exact:
        change = clock.period * np.rint(change / clock.period)
    else:
        clock.suspect_loss += change
        clock.retractable_loss += change if _is_catching_up(clock) else 0.0
        if change < _SUB_PACKET * clock.packet_time:
            clock.noise = max(clock.noise, change / 5)
            _update_thresholds(clock)
    clock.adjustment += change
    clock.loss_block, clock.loss_count = clock.block_count, clock.loss_count + 1
    flags = _skip_gap(clock, change, False)
    return flags, change if flags == GAP else 0.0


@register_jitable
def _release_span(clock: np.record, out: np.ndarray, flags: np.ndarray, start: int, stop: int) -> None:
    for i in range(start, stop):
        out[TIME, i], flag = _release_sample(clock, out[RAW, i])
        out[PERIOD, i] = clock.nominal_period if _may_be_draining(clock) else clock.period
        flags[i] |= flag


@register_jitable
def _resolve_hold(clock: np.record, out: np.ndarray, flags: np.ndarray, start: int, stop: int) -> int:
    """Move the floor to the least delayed held sample, and release up to the last one at that level.

    Returns the index of the first sample that is still held.
    """
    change, first, last, is_start = math.inf, stop - 1, start, clock.is_new_connection
    excess = (stop - start) * (clock.nominal_period - clock.period)
    is_behind = _get_delay(clock, out[RAW, stop - 1], stop - 1 - start) > 0.75 * excess + clock.packet_delay
    if _may_be_draining(clock) and is_behind and not is_start:
        # The backlog has drained, so samples come at the nominal rate again.
        clock.period, clock.point_count, clock.fast_block_count = clock.nominal_period, 0, 0
        clock.block_start, clock.block_min = clock.index, math.inf
    for k in range(start, stop):
        change = min(change, _get_delay(clock, out[RAW, k], k - start))
    for k in range(start, stop):
        if _get_delay(clock, out[RAW, k], k - start) <= change + 0.5 * clock.tolerance:
            first, last = min(first, k), k
    flag, out[JUMP, start] = _handle_min_delay_change(clock, change)
    clock.is_loss_counted, clock.released_timestamp = False, out[RAW, start]
    flags[start] |= flag
    if not is_start:
        # The change lies anywhere before the first sample at the new level. Jitter may mimic that level.
        _set_flag(flags, start + 1, first + 1, GAP if flag & GAP else POSSIBLE_GAP)
        if max(clock.jitter, clock.noise) > _BUNCHED * clock.period or clock.packet_delay > clock.period:
            _set_flag(flags, start, last + 1, POSSIBLE_GAP)
    _release_span(clock, out, flags, start, last + 1)
    return last + 1


@register_jitable
def _abandon_hold(clock: np.record, out: np.ndarray, flags: np.ndarray, start: int, stop: int) -> int:
    """End a hold that has not settled. Returns the index of the first sample that is still held."""
    delay = _get_delay(clock, out[RAW, stop - 1], stop - 1 - start)
    max_delay = MAX_LINK_DELAY if clock.hold_steady_time < HOLD_TIME / 2 else HOLD_TIME
    is_falling = clock.hold_total_time > MAX_HOLD_TIME or _is_catching_up(clock)
    if clock.is_new_connection or clock.is_loss_counted or not is_falling or not 0 < delay < max_delay:
        return _resolve_hold(clock, out, flags, start, stop)
    # The link may still catch up, so the floor stays, and later samples decide.
    _set_flag(flags, start, stop, POSSIBLE_GAP)
    block_min, block_min_index = clock.block_min, clock.block_min_index
    _release_span(clock, out, flags, start, stop)
    clock.block_min, clock.block_min_index = block_min, block_min_index
    return stop


@register_jitable
def _classify_held_sample(clock: np.record, out: np.ndarray, flags: np.ndarray, start: int, i: int) -> int:
    """Add sample `i` to the hold that began at `start`. Returns the index of the first that is still held."""
    # A packet's first sample is its most delayed, so there even a counted loss must wait for the floor.
    is_punctual = clock.packet_delay < clock.period + MAX_JITTER_ALLOWANCE
    if clock.is_loss_counted and is_punctual and not clock.is_new_connection:
        return _resolve_hold(clock, out, flags, start, i + 1)
    if i == start:
        return start
    delay = _get_delay(clock, out[RAW, i], i - start)
    has_returned, has_settled = _extend_hold(clock, delay, out[RAW, i] - out[RAW, i - 1])
    if has_returned:
        for k in range(start, i + 1):
            # A timestamp that was early for a moment must not lower the floor.
            out[RAW, k] = max(out[RAW, k], clock.floor + (k - start) * clock.period - clock.tolerance)
        _release_span(clock, out, flags, start, i + 1)
        return i + 1
    if (clock.is_new_connection and _check_start(clock, out, start, i, has_settled)) or has_settled:
        return _resolve_hold(clock, out, flags, start, i + 1)
    count = i + 1 - start
    if clock.hold_total_time > MAX_HOLD_TIME or count >= min(MAX_HELD_SAMPLES, 120 / clock.period + 8):
        return _abandon_hold(clock, out, flags, start, i + 1)
    return start


@register_jitable(forceinline=True)
def _estimate_time(clock: np.record, timestamp: float, held_count: int) -> float:
    """Return the provisional time of the sample that has just arrived."""
    time = clock.time + held_count * clock.period
    delay = _get_delay(clock, timestamp, held_count - 1)
    if held_count and clock.is_new_connection:
        time = timestamp + clock.offset
    elif held_count and clock.tolerance + 1.5 * clock.packet_delay < delay < MAX_PLAUSIBLE_JUMP:
        time = timestamp + clock.offset + clock.shift
    # Time runs back only after a timestamp that was far ahead.
    is_behind = clock.provisional_time - 2.0 < time <= clock.provisional_time
    clock.provisional_time = clock.provisional_time + _EPSILON if is_behind else time
    return clock.provisional_time


@njit(cache=True, nogil=True)
def map_timestamps(
    held: np.ndarray,
    timestamps: np.ndarray,
    flush: bool,
    state: np.ndarray,
    points: np.ndarray,
    out: np.ndarray,
    flags: np.ndarray,
) -> tuple[int, int]:
    """Take the `timestamps` that follow those still `held`. With `flush`, release every sample.

    `out` is (OUTPUT_ROWS, n), and the zeroed `flags` (n,), for the n held and new samples. `PROVISIONAL` and
    `HELD_COUNT` are filled for new samples, and `TIME`, `PERIOD` and `flags` for released ones. `JUMP` is the
    loss or step before a sample, if any. Returns the number released and the union of their flags.
    """
    clock = view_record(state, STATE)
    for i in range(len(flags)):
        out[RAW, i], out[JUMP, i] = held[i] if i < len(held) else 0.0, 0.0
    start, i, count = 0, len(held), len(flags)
    for end in range(len(held), count + flush):
        if end < count:
            previous = out[RAW, end - 1] if end > start else clock.released_timestamp
            timestamp = timestamps[end - len(held)]
            out[RAW, end] = timestamp if abs(timestamp) < 1e15 else previous + clock.period
            if end > start or not clock.is_new_connection:
                _observe_step(clock, out[RAW, end] - previous)
        # When a hold is released in part, its other samples are examined again, against the new floor.
        while i <= min(end, count - 1) or (end == count and start < count):
            if i == count:
                start = i = _abandon_hold(clock, out, flags, start, count)
                continue
            if i == start:
                if _is_block_complete(clock, out[RAW, i]):
                    _close_block(clock, points)
                if _accept_sample(clock, out[RAW, i]):
                    out[TIME, i], flags[i] = _release_sample(clock, out[RAW, i])
                    out[PERIOD, i] = clock.nominal_period if _may_be_draining(clock) else clock.period
                    start = i = i + 1
                    continue
            first_held = _classify_held_sample(clock, out, flags, start, i)
            start, i = first_held, first_held if first_held > start else i + 1
        if end < count:
            out[HELD_COUNT, end] = end + 1 - start
            out[PROVISIONAL, end] = _estimate_time(clock, out[RAW, end], end + 1 - start)
    union = 0
    for i in range(start):
        union |= flags[i]
    return start, union


@njit(cache=True, nogil=True)
def reset_connection(state: np.ndarray, period: float) -> None:
    """Begin a connection with a nominal `period`."""
    clock = view_record(state, STATE)
    is_loss_counted, timestamp = clock.is_loss_counted, clock.released_timestamp
    state[_PERSISTENT_FIELDS:] = 0.0
    clock.nominal_period = clock.period = period
    clock.is_new_connection, clock.is_loss_counted, clock.released_timestamp = (
        True,
        is_loss_counted,
        timestamp,
    )
    clock.packet_fraction, clock.rate_confidence = 0.5, 1.0
    clock.block_min, clock.catch_up_block = math.inf, -math.inf
    _update_thresholds(clock)


_PERSISTENT_FIELDS = STATE_FIELDS.index("nominal_period")
