"""Merges two eyes into one gaze point, and aggregates labelled samples into events and 0.1 s ticks."""

import math

import numpy as np
from numba import njit

from .quality import PAUSED

X, Y, VALID, CONFIDENCE, PUPIL, PUPIL_VALID = range(6)
HALF_DISPARITY, OFFSET, HAS_PAIR, SINGLE_EYE, MERGE_FIELD_COUNT = range(5)
"""Half of right minus left; a decaying offset; whether both eyes were ever valid; 1 if only the right is, else -1."""
DISPARITY_TAU = 0.5
"""Seconds over which the difference between the eyes is averaged."""

NO_RUN, FIXATION, SACCADE, OSCILLATION, BLINK, TICK = range(6)
"""Types of a run of samples, and of a record."""
TICK_RATE = 10
"""Ticks per second."""
MAX_STEP = 0.1
"""Seconds between samples, beyond which the interval counts as untracked."""
MIN_FIXATION_TIME = 0.04
MAX_DROPOUT = 0.05
"""Seconds of lost samples that do not end a fixation."""

# Fields of `state`, which the seconds in each area follow. First, the last sample.
TIME, LAST_X, LAST_Y = range(3)
# The current run: its type, its start, the position before it, and its totals. DROPOUT_START is infinite if none.
RUN, START, FROM_X, FROM_Y, SUM_X, SUM_Y, COUNT, PEAK, DROPOUT_START = range(3, 12)
# The current tick, the ends of the pupil queue, and the tick's totals. VISIBLE is TRACKED seconds without blinks.
TICK_INDEX, HEAD, TAIL, TRACKED, VISIBLE, PUPIL_SUM, PUPIL_COUNT, FIELD_COUNT = range(12, 20)
RECORD_SIZE = 9
"""Row, type, end and start. Then x and y for a fixation, or amplitude and peak speed for a saccade.

A tick has its index as its end, then the current fixation, `TRACKED`, `VISIBLE`, pupil size, and seconds per area.
"""


@njit(cache=True, nogil=True)
def convert_to_degrees(value: float, axis: np.ndarray) -> float:
    """Return `value` in degrees. `axis` is (centre, scale, whether the scaled value is a tangent, maximum offset)."""
    offset = value - axis[0]
    if not abs(offset) <= axis[3]:
        return math.nan
    return math.degrees(math.atan(offset * axis[1])) if axis[2] else offset * axis[1]


@njit(cache=True, nogil=True)
def _merge_eyes(left: float, right: float, weight: float, state: np.ndarray) -> float:
    """Return the mean of both eyes. A lost eye is estimated from the other one and their recent difference."""
    state[OFFSET] *= 1 - weight
    if math.isnan(left) and math.isnan(right):
        return math.nan
    if math.isnan(left) or math.isnan(right):
        state[SINGLE_EYE] = 1.0 if math.isnan(left) else -1.0
        tracked = right if math.isnan(left) else left
        return tracked - state[SINGLE_EYE] * state[HALF_DISPARITY] + state[OFFSET]
    half = (right - left) / 2
    if not state[HAS_PAIR]:
        state[HAS_PAIR], state[HALF_DISPARITY], state[OFFSET] = 1.0, half, state[SINGLE_EYE] * half
    state[HALF_DISPARITY] += weight * (half - state[HALF_DISPARITY])
    return left + half + state[OFFSET]


@njit(cache=True, nogil=True)
def _is_at_least(values: np.ndarray, row: int, column: int, minimum: float) -> bool:
    return column < 0 or values[row, column] >= minimum


@njit(cache=True, nogil=True)
def compute_points(
    times: np.ndarray,
    values: np.ndarray,
    flags: np.ndarray,
    columns: np.ndarray,
    minimum: float,
    axes: np.ndarray,
    last_time: np.ndarray,
    merge_state: np.ndarray,
) -> np.ndarray:
    """Return shape (4, samples): time, x and y in degrees, and pupil size, with NaN where both eyes are lost.

    `columns` is (6, 2): the column of `values` for each of `X` to `PUPIL_VALID` and each eye, or -1. `minimum`
    is the lowest valid confidence. `axes` has a row for x and for y, as `convert_to_degrees` takes it.
    """
    out, eyes = np.empty((4, len(times))), np.empty((3, 2))
    for i in range(len(times)):
        time = max(times[i], last_time[0])
        weight = min(time - last_time[0], MAX_STEP) / DISPARITY_TAU
        out[0, i] = last_time[0] = time
        eyes[:] = math.nan
        for eye in range(0 if flags[i, 0] & PAUSED else 2):
            if not _is_at_least(values, i, columns[CONFIDENCE, eye], minimum):
                continue
            if columns[X, eye] >= 0 and _is_at_least(values, i, columns[VALID, eye], 0.5):
                x, y = values[i, columns[X, eye]], values[i, columns[Y, eye]]
                # Trackers write (0, 0) or (-1, -1) for a lost eye. In degrees those are ordinary points.
                is_sentinel = axes[0, 0] != 0 and x == y and (x == 0 or x == -1)
                x, y = convert_to_degrees(x, axes[0]), convert_to_degrees(y, axes[1])
                if not (is_sentinel or math.isnan(x + y)):
                    eyes[0, eye], eyes[1, eye] = x, y
            if columns[PUPIL, eye] >= 0 and _is_at_least(values, i, columns[PUPIL_VALID, eye], 0.5):
                size = values[i, columns[PUPIL, eye]]
                eyes[2, eye] = size if 0 < size < 1e9 else math.nan
        for part in range(3):
            out[part + 1, i] = _merge_eyes(eyes[part, 0], eyes[part, 1], weight, merge_state[part])
    return out


@njit(cache=True, nogil=True)
def _append_record(out: np.ndarray, count: int, row: int, kind: int, end: float) -> np.ndarray:
    """Initialise the record at index `count`, and return `out`, enlarged if necessary."""
    if count == len(out):
        out = np.concatenate((out, np.empty((count + 2, out.shape[1]))))
    out[count] = math.nan
    out[count, 0], out[count, 1], out[count, 2] = row, kind, end
    return out


@njit(cache=True, nogil=True)
def _is_fixation(state: np.ndarray, end: float) -> bool:
    duration = min(end, state[DROPOUT_START]) - state[START]
    return state[RUN] == FIXATION and state[COUNT] > 0 and duration >= MIN_FIXATION_TIME


@njit(cache=True, nogil=True)
def _write_fixation(state: np.ndarray, record: np.ndarray) -> None:
    record[3], record[4], record[5] = state[START], state[SUM_X] / state[COUNT], state[SUM_Y] / state[COUNT]


@njit(cache=True, nogil=True)
def _add_duration(state: np.ndarray, seconds: float, areas: np.ndarray) -> None:
    """Add `seconds` to the tick's totals, according to the last sample's run type and position."""
    if state[RUN] == NO_RUN or state[DROPOUT_START] < math.inf:
        return
    state[TRACKED] += seconds
    if state[RUN] != BLINK:
        state[VISIBLE] += seconds
    if state[RUN] == FIXATION:
        for b in range(len(areas)):
            if areas[b, 0] <= state[LAST_X] <= areas[b, 2] and areas[b, 1] <= state[LAST_Y] <= areas[b, 3]:
                state[FIELD_COUNT + b] += seconds


@njit(cache=True, nogil=True)
def _pop_pupil_size(time: float, queue: np.ndarray, state: np.ndarray) -> float:
    while state[HEAD] < state[TAIL]:
        slot = int(state[HEAD]) % len(queue)
        if queue[slot, 0] > time:
            break
        state[HEAD] += 1
        if queue[slot, 0] == time:
            return queue[slot, 1]
    return math.nan


@njit(cache=True, nogil=True)
def accumulate_events(
    points: np.ndarray,
    samples: np.ndarray,
    run_types: np.ndarray,
    areas: np.ndarray,
    queue: np.ndarray,
    state: np.ndarray,
) -> np.ndarray:
    """Return the records that the labelled `samples` complete. `run_types` maps each label to its run type.

    A sample lasts until the next one. Pupil sizes from `points` wait in the ring buffer `queue` until their
    samples are labelled. `areas` has rows of (left, top, right, bottom) in degrees.
    """
    out, count, queued = np.empty((0, RECORD_SIZE + len(areas))), 0, 0
    for i in range(len(samples) + 1):
        row = points.shape[1] - 1 if i == len(samples) else samples[i]["row"]
        while queued <= row:
            slot = int(state[TAIL]) % len(queue)
            queue[slot, 0], queue[slot, 1] = points[0, queued], points[3, queued]
            state[TAIL] += 1
            state[HEAD] = max(state[HEAD], state[TAIL] - len(queue))
            queued += 1
        if i == len(samples):
            break
        sample = samples[i]
        time, x, y, run = sample["t"], sample["x"], sample["y"], run_types[sample["label"]]
        tick_index = np.floor(time * TICK_RATE)
        if state[TIME] == -math.inf:
            state[TIME], state[TICK_INDEX], state[DROPOUT_START] = time, tick_index, math.inf
        is_contiguous = time - state[TIME] <= MAX_STEP
        end, counted_until = time if is_contiguous else state[TIME], state[TIME]
        while state[TICK_INDEX] < tick_index:
            tick_end = (state[TICK_INDEX] + 1) / TICK_RATE
            _add_duration(state, max(min(tick_end, end) - counted_until, 0.0), areas)
            out = _append_record(out, count, row, TICK, state[TICK_INDEX] + 1)
            if is_contiguous and _is_fixation(state, tick_end):
                _write_fixation(state, out[count])
            out[count, 6], out[count, 7] = state[TRACKED], state[VISIBLE]
            if state[PUPIL_COUNT]:
                out[count, 8] = state[PUPIL_SUM] / state[PUPIL_COUNT]
            out[count, RECORD_SIZE:] = state[FIELD_COUNT:]
            state[TRACKED:] = 0.0
            state[TICK_INDEX] = state[TICK_INDEX] + 1 if is_contiguous else tick_index
            count, counted_until = count + 1, tick_end
        _add_duration(state, max(end - counted_until, 0.0), areas)
        is_lost_in_fixation = is_contiguous and state[RUN] == FIXATION and run == NO_RUN
        is_dropout = is_lost_in_fixation and time - state[DROPOUT_START] <= MAX_DROPOUT
        if not (is_dropout or (is_contiguous and run == state[RUN])):
            end = min(end, state[DROPOUT_START])
            # The eyelid's movement as tracking returns is no blink.
            run = NO_RUN if run == BLINK and state[RUN] == NO_RUN else run
            # A saccade or blink that runs into lost tracking has no known end.
            has_end = is_contiguous and run != NO_RUN
            amplitude = np.hypot(x - state[FROM_X], y - state[FROM_Y])
            is_saccade = state[RUN] == SACCADE and not math.isnan(amplitude)
            if _is_fixation(state, end) or (has_end and (is_saccade or state[RUN] == BLINK)):
                out = _append_record(out, count, row, int(state[RUN]), end)
                out[count, 3], out[count, 4], out[count, 5] = state[START], amplitude, state[PEAK]
                if state[RUN] == FIXATION:
                    _write_fixation(state, out[count])
                count += 1
            state[FROM_X], state[FROM_Y] = state[LAST_X] if is_contiguous else math.nan, state[LAST_Y]
            state[RUN], state[START] = run, time
            state[SUM_X : PEAK + 1] = 0.0
        state[DROPOUT_START] = min(state[DROPOUT_START], time) if is_dropout else math.inf
        if not math.isnan(x + y):
            state[SUM_X] += x
            state[SUM_Y] += y
            state[COUNT] += 1
        if sample["speed"] > state[PEAK]:
            state[PEAK] = sample["speed"]
        pupil = _pop_pupil_size(time, queue, state)
        if run != NO_RUN and run != BLINK and not math.isnan(pupil):
            state[PUPIL_SUM] += pupil
            state[PUPIL_COUNT] += 1
        state[TIME], state[LAST_X], state[LAST_Y] = time, x, y
    return out[:count]
