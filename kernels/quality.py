"""Flags invalid samples.

Every sample is checked for range and repetition. A waveform is also decimated to ticks, at no more than 250 Hz,
and notch-filtered. Ticks are aggregated into frames, and the latest frames determine flags that apply until the
next frame. So the expensive rules run a few times per second at any sampling rate.
"""

import math

import numpy as np
from numba import njit
from numba.extending import register_jitable

from .scalar import square

GAP, MISSING, FLAT, CLIPPED, PAUSED = 1, 2, 4, 8, 16
BRIDGED = 32
"""Follows a gap that is short enough to interpolate across."""
POSSIBLE_GAP = 64
"""Samples may be missing just before it, so no interval may span it."""
WRONG_RATE = 128
LEAD_OFF, HUM, MOTION, NOISE = 256, 512, 1024, 2048
IMPOSSIBLE = 4096
"""Outside the physiological range in the assumed unit, and not explained by a loose lead."""
RETIMED = 8192
"""Its time is being moved quickly towards the timestamps, so its spacing is not the sample period."""
STEPPED = 16384
"""The sender's clock stepped back just before it."""
SKIPPED = 32768
"""Follows a gap that is too short to report."""

ECG, RESP, EDA = range(3)
FRAME_RATES = (25.0, 8.0, 8.0)
FRAME_COUNT = 64
"""The history's length: 2.6 s of ECG, which spans a pause between beats, and 8 s of the other kinds."""
SECTION_COUNT = 4
"""Second-order sections: a notch for each mains frequency, then two that pass the QRS band."""

BLINK_CHANNEL, TRACKING_CHANNEL = 1, 2
"""Eye channels: one that is NaN while the eye is closed, and one that also shows whether the eye is tracked."""
EYE_TIMEOUT = 5.0
"""Seconds without a tracked eye, beyond which it is neither a blink nor a glance aside."""

# Columns of `limits` and of `state`, which have a row per channel. WAVE is a row of `waves`, or -1.
MIN_FLAT_TIME, MAX_FLAT_TIME, CLIP_TIME, RAIL_FLAG, LOW_RAIL, HIGH_RAIL = range(6)
LEAD_MIN, LEAD_MAX, RANGE_MIN, RANGE_MAX, EYE, WAVE = range(6, 12)
LAST_VALUE, LAST_CHANGE_TIME, RUN_LENGTH, MAX_RUN_TIME, LOWEST, HIGHEST, QUANTUM = range(7)
# Columns of `designs` and of `waves`, which have a row per waveform.
RULES, TICK_SAMPLES, FRAME_TICKS, HUM_GAIN, COEFFICIENTS = range(5)
FLAGS, SAMPLES, SUM, TICKS, FRAME_INDEX, ORIGIN, TYPICAL, CLEAN_COUNT, CENTERED_FRAMES, DELAYS = range(10)
# Statistics of a frame. `history` is (waveforms, statistics, frames), with the open frame first.
MEAN, LOW, HIGH, HUM_POWER, ENERGY, LOG_ENERGY = range(6)

_TINY = 1e-300
_HUGE = 1e100
"""Counts as infinite, so that no square overflows."""


@register_jitable
def _compute_mean(row: np.ndarray, frames: int) -> float:
    total = 0.0
    for k in range(frames):
        total += row[k]
    return total / frames


@register_jitable
def _compute_range(history: np.ndarray, start: int, stop: int) -> float:
    low, high = math.inf, -math.inf
    for k in range(start, stop):
        low, high = min(low, history[LOW, k]), max(high, history[HIGH, k])
    return high - low


@register_jitable
def _compute_curvature(history: np.ndarray, k: int) -> float:
    return history[MEAN, k] - 2 * history[MEAN, k + 1] + history[MEAN, k + 2]


@register_jitable
def _compute_roughness(history: np.ndarray, frames: int) -> float:
    """Return the second difference's power over the variance: 6 for white noise, 0.3 for 60 breaths per minute."""
    mean, power, variance = _compute_mean(history[MEAN], frames), 0.0, _TINY
    for k in range(frames - 2):
        power += square(_compute_curvature(history, k))
        variance += square(history[MEAN, k + 1] - mean)
    return power / variance


@register_jitable
def _track_amplitude(wave: np.ndarray, amplitude: float, is_noisy: bool) -> float:
    """Track `amplitude` slowly and return the estimate, or infinity until some seconds after the last noise."""
    wave[CLEAN_COUNT] = 0 if is_noisy else wave[CLEAN_COUNT] + 1
    if wave[CLEAN_COUNT] <= FRAME_COUNT / 4 or wave[TYPICAL] == 0:
        wave[TYPICAL] = amplitude
        return math.inf
    growth = 1.003 if int(wave[FLAGS]) & MOTION else 1.02
    wave[TYPICAL] = min(max(amplitude, wave[TYPICAL] / 1.02), wave[TYPICAL] * growth)
    return wave[TYPICAL]


@register_jitable
def _check_ecg(history: np.ndarray, wave: np.ndarray, resolution: float) -> int:
    qrs = newest = oldest = 0.0
    for k in range(FRAME_COUNT - 1):
        amplitude = _compute_range(history, k, k + 2)
        qrs = max(qrs, amplitude)
        if k < 18:
            newest = max(newest, amplitude)
        elif k >= FRAME_COUNT - 19:
            oldest = max(oldest, amplitude)
    # Beats come in bursts, so their energy has a mean far above its geometric mean. Noise does not.
    log_mean = math.log(2 * _compute_mean(history[ENERGY], FRAME_COUNT) + _TINY)
    contrast = log_mean - _compute_mean(history[LOG_ENERGY], FRAME_COUNT)
    is_noisy = contrast < (0.85 if int(wave[FLAGS]) & NOISE or wave[FRAME_INDEX] == FRAME_COUNT else 0.52)
    # Occasional toggling of the least significant bit is bursty too.
    is_noisy = is_noisy or qrs < 3 * resolution
    flags = NOISE if is_noisy else 0
    if math.sqrt(8 * _compute_mean(history[HUM_POWER], FRAME_COUNT // 2)) > qrs:
        flags |= HUM | (LEAD_OFF if is_noisy else 0)
    # Distinct beats of equal amplitude throughout the history mean a new gain, not motion.
    if contrast > 1.5 and _compute_range(history, 0, FRAME_COUNT) < 1.6 * min(newest, oldest):
        wave[TYPICAL] = max(wave[TYPICAL], min(newest, oldest))
    if _compute_range(history, 0, 15) > 3 * _track_amplitude(wave, qrs, is_noisy):
        flags |= MOTION
    return flags


@register_jitable
def _check_resp(history: np.ndarray, wave: np.ndarray, frames: int) -> int:
    depth = _compute_range(history, 0, frames)
    # The long window tolerates a pause between breaths, and the short one detects that breathing has resumed.
    limit = 0.5 if int(wave[FLAGS]) & NOISE else 0.9
    is_noisy = _compute_roughness(history, frames) > limit and _compute_roughness(history, 24) > 0.4
    is_noisy = is_noisy or math.sqrt(_compute_mean(history[HUM_POWER], 16)) > 20 * depth
    has_motion = _compute_range(history, 0, 8) > 4 * _track_amplitude(wave, depth, is_noisy)
    return (NOISE if is_noisy else 0) | (MOTION if has_motion else 0)


@register_jitable
def _check_eda(history: np.ndarray, wave: np.ndarray, frames: int, resolution: float, highest: float) -> int:
    level, recent = history[MEAN, 0], min(frames - 2, 6)
    max_curvature = jitter = 0.0
    for k in range(recent):
        max_curvature = max(max_curvature, abs(_compute_curvature(history, k)))
        jitter += abs(_compute_curvature(history, k)) / recent
    if abs(level) <= 2 * jitter and abs(_compute_mean(history[MEAN], frames)) <= jitter:
        return LEAD_OFF
    # Conductance is never negative, so this channel was centred. Skip the ratio rules for 5 minutes.
    wave[CENTERED_FRAMES] = 300 * FRAME_RATES[EDA] if level < -0.05 * highest else wave[CENTERED_FRAMES] - 1
    if wave[CENTERED_FRAMES] > 0:
        return 0
    if level < 0.2 * wave[TYPICAL]:
        # The estimate decays over minutes, in case the gain was reduced.
        wave[TYPICAL] *= 0.9995
        return LEAD_OFF
    flags = HUM if math.sqrt(_compute_mean(history[HUM_POWER], recent)) > 0.1 * abs(level) else 0
    if max_curvature > max(0.15 * abs(level), 4 * resolution if resolution < 0.1 * abs(level) else 0.0):
        return flags | MOTION
    wave[TYPICAL] += 0.01 * (level - wave[TYPICAL]) if wave[TYPICAL] > 0 else level - wave[TYPICAL]
    return flags


@register_jitable
def _close_frame(design: np.ndarray, wave: np.ndarray, history: np.ndarray, state: np.ndarray) -> None:
    history[MEAN, 0] /= design[FRAME_TICKS]
    history[HUM_POWER, 0] /= design[FRAME_TICKS] * square(design[HUM_GAIN])
    wave[FRAME_INDEX] += 1
    frame_count = int(wave[FRAME_INDEX])
    frames = min(frame_count, FRAME_COUNT)
    if design[RULES] == ECG:
        history[LOG_ENERGY, 0] = math.log(history[ENERGY, 0] + history[ENERGY, 1] + _TINY)
        if frame_count >= FRAME_COUNT and frame_count % 4 == 0:
            wave[FLAGS] = _check_ecg(history, wave, state[QUANTUM])
    elif design[RULES] == RESP:
        if frame_count >= 24 and frame_count % 2 == 0:
            wave[FLAGS] = _check_resp(history, wave, frames)
    elif frame_count >= 3:
        wave[FLAGS] = _check_eda(history, wave, min(frames, 8), state[QUANTUM], state[HIGHEST])
    for row in range(history.shape[0]):
        for k in range(FRAME_COUNT - 1, 0, -1):
            history[row, k] = history[row, k - 1]
        history[row, 0] = 0.0


@njit(inline="always")
def _add_tick(value: float, designs: np.ndarray, waves: np.ndarray, history: np.ndarray, w: int) -> bool:
    """Add a tick to the open frame of waveform `w`, and return whether the frame is full."""
    is_first = waves[w, TICKS] == 0
    if is_first and waves[w, FRAME_INDEX] == 0:
        # Filtering the distance from the first value avoids a transient.
        waves[w, ORIGIN] = value
        for k in range(2 * SECTION_COUNT):
            waves[w, DELAYS + k] = 0.0
    x = clean = value - waves[w, ORIGIN]
    for section in range(SECTION_COUNT):
        b, z = COEFFICIENTS + 6 * section, DELAYS + 2 * section
        y = designs[w, b] * x + waves[w, z]
        waves[w, z] = designs[w, b + 1] * x - designs[w, b + 4] * y + waves[w, z + 1]
        waves[w, z + 1] = designs[w, b + 2] * x - designs[w, b + 5] * y
        x = y
        if section == 1:
            clean = y + waves[w, ORIGIN]
    history[w, MEAN, 0] += clean
    history[w, LOW, 0] = clean if is_first else min(history[w, LOW, 0], clean)
    history[w, HIGH, 0] = clean if is_first else max(history[w, HIGH, 0], clean)
    history[w, HUM_POWER, 0] += square(value - clean)
    history[w, ENERGY, 0] += x * x
    is_full = waves[w, TICKS] + 1 == designs[w, FRAME_TICKS]
    waves[w, TICKS] = 0 if is_full else waves[w, TICKS] + 1
    return is_full


@njit(inline="always")
def _check_repeated_value(t: float, is_railed: bool, limits: np.ndarray, state: np.ndarray, c: int) -> int:
    """Return the flags for a value of channel `c`, at time `t`, that equals the previous one."""
    state[c, RUN_LENGTH] += 1
    duration = t - state[c, LAST_CHANGE_TIME] if state[c, RUN_LENGTH] >= 3 else 0.0
    is_extreme = (state[c, LAST_VALUE] == state[c, LOWEST]) != (state[c, LAST_VALUE] == state[c, HIGHEST])
    # The timeout grows with the longest earlier run, which allows for sensors with coarse resolution.
    if duration >= min(max(10 * state[c, MAX_RUN_TIME], limits[c, MIN_FLAT_TIME]), limits[c, MAX_FLAT_TIME]):
        return FLAT | (int(limits[c, RAIL_FLAG]) if is_railed or is_extreme else 0)
    return CLIPPED if is_extreme and duration >= limits[c, CLIP_TIME] else 0


@njit(inline="always")
def _are_eyes_lost(t: float, limits: np.ndarray, state: np.ndarray) -> bool:
    """Return whether no eye has been tracked for `EYE_TIMEOUT` before `t`."""
    last_tracked = -math.inf
    for c in range(len(limits)):
        if limits[c, EYE] == TRACKING_CHANNEL:
            last_tracked = max(last_tracked, state[c, LAST_CHANGE_TIME])
    return t - last_tracked > EYE_TIMEOUT


@njit(cache=True, nogil=True, error_model="numpy")
def flag_samples(
    times: np.ndarray,
    timing_flags: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    designs: np.ndarray,
    pause_column: int,
    state: np.ndarray,
    waves: np.ndarray,
    history: np.ndarray,
    flags: np.ndarray,
) -> int:
    """Fill `flags`, shaped like `values`, and return their union. `pause_column` is -1 if there is none."""
    union = 0
    for i in range(values.shape[0]):
        is_paused = pause_column >= 0 and values[i, pause_column] >= 0.5
        row_flags = int(timing_flags[i]) | (PAUSED if is_paused else 0)
        for c in range(values.shape[1]):
            value = values[i, c]
            is_railed = value <= limits[c, LOW_RAIL] or value >= limits[c, HIGH_RAIL]
            flag = row_flags | (CLIPPED if is_railed else 0)
            if limits[c, EYE]:
                if abs(value) < _HUGE or state[c, RUN_LENGTH] == 0:
                    state[c, LAST_CHANGE_TIME], state[c, RUN_LENGTH] = times[i], 1
                elif limits[c, EYE] == TRACKING_CHANNEL and _are_eyes_lost(times[i], limits, state):
                    flag |= MISSING
            elif not abs(value) < _HUGE:
                flag |= MISSING
            elif limits[c, MAX_FLAT_TIME] < math.inf:
                if value < limits[c, LEAD_MIN] or value > limits[c, LEAD_MAX]:
                    flag |= LEAD_OFF
                if value < limits[c, RANGE_MIN] or value > limits[c, RANGE_MAX]:
                    flag |= IMPOSSIBLE
                if value == state[c, LAST_VALUE]:
                    flag |= _check_repeated_value(times[i], is_railed, limits, state, c)
                else:
                    if state[c, RUN_LENGTH] >= 3:
                        state[c, MAX_RUN_TIME] = max(
                            state[c, MAX_RUN_TIME], times[i] - state[c, LAST_CHANGE_TIME]
                        )
                    state[c, QUANTUM] = min(state[c, QUANTUM], abs(value - state[c, LAST_VALUE]))
                    state[c, LAST_VALUE], state[c, LAST_CHANGE_TIME], state[c, RUN_LENGTH] = (
                        value,
                        times[i],
                        1,
                    )
                    state[c, LOWEST] = min(state[c, LOWEST], value)
                    state[c, HIGHEST] = max(state[c, HIGHEST], value)
                w = int(limits[c, WAVE])
                if w >= 0 and flag & FLAT and designs[w, RULES] != EDA:
                    # Reset the waveform's state after a flat line. Only the noise flag persists.
                    waves[w, FLAGS] = int(waves[w, FLAGS]) & NOISE
                    for k in range(FLAGS + 1, DELAYS):
                        waves[w, k] = 0.0
                    for k in range(history.shape[1]):
                        history[w, k, 0] = history[w, k, 1] = 0.0
                elif w >= 0 and not flag & LEAD_OFF:
                    waves[w, SUM] += value
                    waves[w, SAMPLES] += 1
                    if waves[w, SAMPLES] == designs[w, TICK_SAMPLES]:
                        if _add_tick(waves[w, SUM] / designs[w, TICK_SAMPLES], designs, waves, history, w):
                            _close_frame(designs[w], waves[w], history[w], state[c])
                        waves[w, SUM] = waves[w, SAMPLES] = 0.0
                    flag |= int(waves[w, FLAGS])
            flags[i, c] = flag
            union |= flag
    return union


@njit(cache=True, nogil=True)
def reduce_flags(flags: np.ndarray, summary: np.ndarray) -> None:
    """Fill `summary`, shape (2, channels), with the last row of `flags` that has a fault and each column's union."""
    last = 0
    for c in range(flags.shape[1]):
        summary[1, c] = 0
    for i in range(flags.shape[0]):
        union = 0
        for c in range(flags.shape[1]):
            summary[1, c] |= flags[i, c]
            union |= flags[i, c]
        if int(union) & ~(POSSIBLE_GAP | SKIPPED):
            last = i
    for c in range(flags.shape[1]):
        summary[0, c] = flags[last, c]
