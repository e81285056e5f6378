"""Causal classification of gaze samples by adaptive velocity thresholds.

Samples stay in a ring buffer for up to `DELAY`, during which their labels may be revised. A saccade starts when
the speed exceeds a threshold above its running median, and is extended back to its onset. It ends when the eye
stops moving along its heading; movement just after that is oscillation. A loss of tracking and the movement on
both sides of it are a blink. The rest is pursuit if a fitted line travels far enough, and otherwise fixation.

Speeds use the mean sampling period, not single intervals, so jittered or repeated timestamps do not affect them.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from .jit import jit_helper, jit_inline
from .scalar import square

FIXATION, SACCADE, OSCILLATION, PURSUIT, BLINK, LOST = range(6)


class GazeThresholds(NamedTuple):
    """Fitted to the Lund 2013 recordings. A floor, in deg/s, and a gain on the median speed add in quadrature."""

    start_floor: float = 18.0  # to start a saccade
    start_gain: float = 5.0
    edge_floor: float = 18.0  # to stay in one
    edge_gain: float = 2.0
    rest_floor: float = 5.0  # to count as oscillation, or as the eyelid's movement
    rest_gain: float = 2.0
    smallest: float = 0.35  # degrees: the minimum amplitude of a saccade
    travel: float = 1.5  # degrees: the minimum travel of pursuit
    carry: float = 1.6  # degrees added to the travel in the recent direction


# Fields of the state vector: the thresholds, then the variables. Sample indices count from the stream's start.
_START, _EDGE, _REST, _MIN_AMPLITUDE, _MIN_PURSUIT, _TREND_BONUS = 0, 2, 4, 6, 7, 8
RECEIVED, EMITTED, _SCANNED, _FIRST, _CLOCK, _TIMESTAMP, _PERIOD, _STEPS, _NOISE, _SPEEDS = range(9, 19)
_PHASE, _ONSET, _END, _PEAK, _HEADING_X, _HEADING_Y = range(19, 25)
_LAST_MOTION, _LOSS_START, _LOSS_END, _MISSING = range(25, 29)
_TAIL, _HEAD, _SUM_X, _SUM_Y, _MOMENT_X, _MOMENT_Y, _TREND_X, _TREND_Y = range(29, 37)
_FIELD_COUNT = 37

RING_SIZE, COLUMN_COUNT = 2048, 8
_MASK = RING_SIZE - 1
_T, _TIME, _X, _Y, _VX, _VY, _SPEED, _LABEL = range(
    COLUMN_COUNT
)  # _T is the input's timestamp, _TIME is monotonic

# Seconds.
DELAY = 0.1
_MARGIN = 0.01  # the part of the delay that is reserved for a late timestamp
_MAX_GAP = 0.075  # a longer step between timestamps starts a new segment
_VELOCITY_RADIUS = 0.004  # on each side of a sample
_NOISE_TAU = 0.5  # the time constant of the noise estimate
_MAX_SACCADE, _END_SLACK, _MAX_OSCILLATION = 0.2, 0.006, 0.04
_MIN_BLINK, _MAX_BLINK = 0.02, 0.5
_MIN_REST = 0.025  # without movement, to start or end a blink
_MAX_REOPENING = 0.25  # from the end of the loss to the end of the blink
_FIT_WINDOW = 0.17  # of past samples in the fitted line
_TREND_TAU = 0.3  # the time constant of the direction, since pursuit resumes after a catch-up saccade
_NOISE_TRAVEL = 0.05  # times the median speed: travel that noise alone explains

_ACCELERATION = 24_000.0  # deg/s² at either end of a saccade
_MIN_TREND_SPEED = 1.2  # deg/s, below which a direction has less weight


@jit_inline
def _read(ring: np.ndarray, i: int, column: int) -> float:
    return ring[i & _MASK, column]


@jit_inline
def _get_threshold(state: np.ndarray, field: int) -> float:
    return math.sqrt(square(state[field]) + square(state[field + 1] * state[_NOISE]))


@jit_inline
def _set_labels(state: np.ndarray, ring: np.ndarray, first: int, last: int, label: float) -> None:
    """Set the label of the samples `first` to `last`, inclusive, that have not been emitted."""
    for i in range(max(first, int(state[EMITTED]), last - _MASK), last + 1):
        ring[i & _MASK, _LABEL] = label


@jit_inline
def _project_velocity(state: np.ndarray, ring: np.ndarray, i: int) -> float:
    """Return the velocity of sample `i` along the saccade's heading, in deg/s."""
    return _read(ring, i, _VX) * state[_HEADING_X] + _read(ring, i, _VY) * state[_HEADING_Y]


@jit_inline
def _project_step(state: np.ndarray, ring: np.ndarray, first: int, last: int) -> float:
    """Return the displacement from sample `first` to `last` along the saccade's heading, in degrees."""
    dx, dy = _read(ring, last, _X) - _read(ring, first, _X), _read(ring, last, _Y) - _read(ring, first, _Y)
    return dx * state[_HEADING_X] + dy * state[_HEADING_Y]


@jit_inline
def _measure_speed(state: np.ndarray, ring: np.ndarray, i: int, radius: int) -> float:
    """Store the velocity of sample `i`, from the valid pairs within `radius` samples, and return its speed."""
    dx = dy = weight = 0.0
    for k in range(1, min(radius, i - int(state[_FIRST]), int(state[RECEIVED]) - 1 - i) + 1):
        step = _read(ring, i + k, _X) - _read(ring, i - k, _X)
        if math.isnan(step):
            continue
        dx += step
        dy += _read(ring, i + k, _Y) - _read(ring, i - k, _Y)
        weight += 2 * k
    vx = vy = speed = math.nan
    if weight >= radius * (radius + 1) / 2:  # less than half a window is too noisy for the thresholds
        vx, vy = dx / (weight * state[_PERIOD]), dy / (weight * state[_PERIOD])
        speed = math.sqrt(vx * vx + vy * vy)
        state[_SPEEDS] += 1
        gain = 1 + min(max(state[_PERIOD] / _NOISE_TAU, 2 / state[_SPEEDS]), 0.5)
        state[_NOISE] = state[_NOISE] * gain if speed > state[_NOISE] else max(state[_NOISE] / gain, 1.0)
    ring[i & _MASK, _VX], ring[i & _MASK, _VY], ring[i & _MASK, _SPEED] = vx, vy, speed
    return speed


@jit_inline
def _extend_blink(state: np.ndarray, ring: np.ndarray, i: int) -> None:
    """Extend the current blink to sample `i`."""
    now = _read(ring, i, _TIME)
    _set_labels(state, ring, int(state[_END]), i, BLINK if now - state[_LOSS_START] <= _MAX_BLINK else LOST)
    state[_LAST_MOTION], state[_END] = now, i + 1


@jit_inline
def _label_lost_sample(state: np.ndarray, ring: np.ndarray, i: int) -> None:
    """Label the lost sample `i`, and also the eyelid's closing once the loss is long enough for a blink."""
    now = _read(ring, i, _TIME)
    if state[_PHASE] != LOST and state[_PHASE] != BLINK:
        state[_PHASE], state[_LOSS_START], state[_END] = LOST, now, i
    # Time lost minus time tracked, since tracking can be intermittent while the lid closes.
    state[_MISSING] = min(state[_MISSING], _MIN_BLINK) + state[_PERIOD]
    is_long = state[_MISSING] >= _MIN_BLINK + state[_PERIOD]
    if is_long:
        state[_LOSS_END] = now
    if is_long and state[_PHASE] == LOST:
        state[_PHASE], first, rest = BLINK, int(state[_END]), _get_threshold(state, _REST)
        for k in range(first - 1, max(int(state[EMITTED]), i - _MASK) - 1, -1):
            if not _read(ring, k, _SPEED) <= rest:
                first = k
            elif _read(ring, first, _TIME) - _read(ring, k, _TIME) >= _MIN_REST:
                break
        state[_END] = first
    if state[_PHASE] == BLINK:
        _extend_blink(state, ring, i)
    else:
        ring[i & _MASK, _LABEL] = LOST


@jit_inline
def _is_in_saccade(state: np.ndarray, outer: float, inner: float, edge: float, slack: float) -> bool:
    """Return whether a sample at one end of a saccade belongs to it, from its `outer` and `inner` steps in degrees.

    A central difference extends a saccade by one sample, which matters at low rates. If the eye is stationary on
    the outer side, the inner step must be long enough to have taken nearly the whole period.
    """
    period = state[_PERIOD]
    return outer > edge * period or math.sqrt(2 * max(inner, 0.0) / _ACCELERATION) > period - slack


@jit_inline
def _update_saccade(state: np.ndarray, ring: np.ndarray, i: int, speed: float) -> None:
    """Start, continue or end a saccade at sample `i`."""
    edge = _get_threshold(state, _EDGE)
    if state[_PHASE] != SACCADE or (speed > state[_PEAK] and _project_velocity(state, ring, i) > 0):
        state[_PEAK] = speed
        state[_HEADING_X], state[_HEADING_Y] = _read(ring, i, _VX) / speed, _read(ring, i, _VY) / speed
    if state[_PHASE] != SACCADE:
        first = i
        earliest = max(state[EMITTED], state[_END], i - _MASK)
        while first > earliest and _project_velocity(state, ring, first - 1) > edge:
            first -= 1
        before = _project_step(state, ring, first - 1, first)
        after = _project_step(state, ring, first, first + 1)
        if not _is_in_saccade(state, before, after, edge / 2, 0.0):
            first += 1
        state[_PHASE], state[_ONSET] = SACCADE, first
        _set_labels(state, ring, first, i, SACCADE)
        return
    first, last = int(state[_ONSET]), i
    is_moving = _project_velocity(state, ring, i) > edge
    if is_moving and (i - first) * state[_PERIOD] < _MAX_SACCADE:
        ring[i & _MASK, _LABEL] = SACCADE
        return
    if is_moving:  # a smooth movement, which raises the noise estimate at once
        state[_NOISE] = max(state[_NOISE], speed / 2)
    if is_moving or _project_step(state, ring, first - 1, i) < state[_MIN_AMPLITUDE]:
        state[_PHASE] = FIXATION
        _set_labels(state, ring, first, i, FIXATION)
        return
    while last > max(first, i - 2):
        after = _project_step(state, ring, last, min(last + 1, int(state[RECEIVED]) - 1))
        # Oscillation keeps moving the eye, so the threshold is higher at this end.
        if _is_in_saccade(state, after, _project_step(state, ring, last - 1, last), 4 * edge, _END_SLACK):
            break
        last -= 1
    _set_labels(state, ring, first, last, SACCADE)
    _set_labels(state, ring, last + 1, i, FIXATION)
    state[_PHASE], state[_END], state[_LAST_MOTION] = OSCILLATION, last + 1, _read(ring, i, _TIME)


@jit_inline
def _label_sample(state: np.ndarray, ring: np.ndarray, i: int, radius: int) -> None:
    """Give sample `i` its initial label, and revise earlier labels."""
    if math.isnan(_read(ring, i, _X)):
        _label_lost_sample(state, ring, i)
        return
    speed, now = _measure_speed(state, ring, i, radius), _read(ring, i, _TIME)
    state[_MISSING] = max(state[_MISSING] - state[_PERIOD], 0.0)
    is_moving, rest_time = speed > _get_threshold(state, _REST), now - state[_LAST_MOTION]
    if state[_PHASE] == BLINK:
        if rest_time <= _MIN_REST + state[_PERIOD] and now - state[_LOSS_END] <= _MAX_REOPENING:
            if is_moving or math.isnan(speed):
                _extend_blink(state, ring, i)
            return
        state[_PHASE] = FIXATION
    if state[_PHASE] == LOST or (state[_PHASE] == OSCILLATION and rest_time > _MAX_OSCILLATION):
        state[_PHASE] = FIXATION
    start = _get_threshold(state, _START)
    if state[_PHASE] == OSCILLATION:
        start = max(start, 1.5 * state[_PEAK])  # it can be as fast as a small saccade
    if state[_PHASE] == SACCADE or speed > start:
        _update_saccade(state, ring, i, speed)
    elif state[_PHASE] == OSCILLATION and is_moving:
        _set_labels(state, ring, int(state[_END]), i, OSCILLATION)
        state[_END] = i + 1


@jit_inline
def _detect_pursuit(state: np.ndarray, ring: np.ndarray, i: int) -> bool:
    """Slide the line fit along the fixation samples around `i`, and return whether its travel indicates pursuit."""
    if state[_HEAD] <= i:
        state[_TAIL] = state[_HEAD] = i
        state[_SUM_X] = state[_SUM_Y] = state[_MOMENT_X] = state[_MOMENT_Y] = 0.0
    tail, head = int(state[_TAIL]), int(state[_HEAD])
    while head < state[_SCANNED] and _read(ring, head, _LABEL) == FIXATION:
        for axis in range(2):
            state[_SUM_X + axis] += _read(ring, head, _X + axis)
            state[_MOMENT_X + axis] += (head - tail) * _read(ring, head, _X + axis)
        head += 1
    while i - tail > min(_FIT_WINDOW / state[_PERIOD], RING_SIZE // 2 - 2):
        for axis in range(2):
            state[_SUM_X + axis] -= _read(ring, tail, _X + axis)
            state[_MOMENT_X + axis] -= state[_SUM_X + axis]
        tail += 1
    state[_TAIL], state[_HEAD] = tail, head
    n = head - tail
    scale = 12 / max(n * n - 1, 1)
    dx = scale * (state[_MOMENT_X] - state[_SUM_X] * (n - 1) / 2)
    dy = scale * (state[_MOMENT_Y] - state[_SUM_Y] * (n - 1) / 2)
    length = max(math.sqrt(dx * dx + dy * dy), _MIN_TREND_SPEED * n * state[_PERIOD])
    gain = state[_PERIOD] / _TREND_TAU
    state[_TREND_X] += gain * (dx / length - state[_TREND_X])
    state[_TREND_Y] += gain * (dy / length - state[_TREND_Y])
    dx, dy = dx + state[_TREND_BONUS] * state[_TREND_X], dy + state[_TREND_BONUS] * state[_TREND_Y]
    return math.sqrt(dx * dx + dy * dy) > state[_MIN_PURSUIT] + _NOISE_TRAVEL * state[_NOISE]


@jit_helper
def _emit_samples(
    state: np.ndarray, ring: np.ndarray, out: np.ndarray, count: int, row: int, flush: bool
) -> int:
    """Label and emit the samples that are due, or all with `flush`. Return the new count of records in `out`."""
    received = int(state[RECEIVED])
    radius = max(1, int(min(_VELOCITY_RADIUS / state[_PERIOD] + 0.5, 16.0)))
    due = state[_CLOCK] + state[_PERIOD] + _MARGIN - DELAY
    while state[_SCANNED] < received:
        i = int(state[_SCANNED])
        if not (flush or _read(ring, i, _TIME) < due or received - i > radius):
            break
        _label_sample(state, ring, i, radius)
        state[_SCANNED] += 1
    while state[EMITTED] < state[_SCANNED]:
        i = int(state[EMITTED])
        if not (flush or _read(ring, i, _TIME) < due or received - i >= RING_SIZE // 2):
            break
        label = int(_read(ring, i, _LABEL))
        if label != FIXATION:
            state[_HEAD] = 0
        elif _detect_pursuit(state, ring, i):
            label = PURSUIT
        record = out[count]
        record["t"], record["x"], record["y"] = _read(ring, i, _T), _read(ring, i, _X), _read(ring, i, _Y)
        record["speed"], record["label"], record["row"] = _read(ring, i, _SPEED), label, row
        state[EMITTED], count = i + 1, count + 1
    return count


@njit(cache=True, nogil=True)
def classify_samples(
    state: np.ndarray,
    ring: np.ndarray,
    t: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
    flush: bool,
) -> int:
    """Process `t` (seconds), `x` and `y` (degrees). Write a record per emitted sample to `out`, and return the count.

    `out` needs room for the chunk and for the `state[RECEIVED] - state[EMITTED]` buffered samples.
    """
    count = 0
    for row in range(len(t)):
        step = t[row] - state[_TIMESTAMP]
        step = step if math.isfinite(step) else state[_PERIOD]
        is_gap = abs(step) > _MAX_GAP
        if is_gap:
            count = _emit_samples(state, ring, out, count, row, is_gap)
            state[_FIRST], state[_PHASE] = state[RECEIVED], FIXATION
        elif state[RECEIVED] > 0:
            step = max(step, 0.0)
            state[_STEPS] = min(state[_STEPS] + 1, 128)
            state[_PERIOD] = max(state[_PERIOD] + (step - state[_PERIOD]) / state[_STEPS], 1e-4)
            state[_CLOCK] += step
        is_restart = (is_gap or state[RECEIVED] == 0) and math.isfinite(t[row])
        state[_TIMESTAMP] = t[row] if is_restart else state[_TIMESTAMP] + step
        is_valid = abs(x[row]) < 1e4 and abs(y[row]) < 1e4
        i = int(state[RECEIVED]) & _MASK
        ring[i, _T], ring[i, _TIME], ring[i, _LABEL] = t[row], state[_CLOCK], FIXATION
        ring[i, _X], ring[i, _Y] = (x[row], y[row]) if is_valid else (math.nan, math.nan)
        ring[i, _VX] = ring[i, _VY] = ring[i, _SPEED] = math.nan
        state[RECEIVED] += 1
        count = _emit_samples(state, ring, out, count, row, flush and row == len(t) - 1)
    return count


def create_state(thresholds: GazeThresholds) -> np.ndarray:
    """Return the state vector for the start of a stream."""
    state = np.zeros(_FIELD_COUNT)
    state[: len(thresholds)] = thresholds
    state[_PERIOD], state[_NOISE] = 0.002, 20.0
    return state


def is_valid_state(state: np.ndarray) -> bool:
    """Return whether a restored `state` keeps the kernel's loops and writes within bounds."""
    received, emitted, scanned = state[[RECEIVED, EMITTED, _SCANNED]]
    return bool(
        np.isfinite(state).all()
        and received % 1 == emitted % 1 == scanned % 1 == 0
        and max(0, received - RING_SIZE) <= emitted <= scanned <= received < 2**53
        and (state[_HEAD] <= emitted or emitted - RING_SIZE <= state[_TAIL] <= state[_HEAD] <= received)
        and min(state[_PERIOD], state[_NOISE]) > 0
        and min(state[_STEPS], state[_SPEEDS]) >= 0
    )
