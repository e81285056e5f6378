"""A synthetic photoplethysmogram with known beat times."""

import numpy as np


def create_beat_times(heart_rate, seconds):
    """Return beat times in seconds, at about `heart_rate` per minute with a sinus arrhythmia."""
    times = np.arange(0.4, seconds, 60 / heart_rate)
    return times + 0.04 * np.sin(2 * np.pi * 0.2 * times)


def create_ppg(beat_times, rate, seconds, dicrotic_height=0.3, modulation=0.2, noise=0.002):
    """Return `seconds` of samples at `rate` Hz. Breathing changes the amplitude and the baseline by `modulation`."""
    times = np.arange(round(seconds * rate)) / rate
    duration = min(1.0, np.sqrt(np.mean(np.diff(beat_times)) / 0.8))
    x = noise * np.random.default_rng(0).normal(size=len(times))
    for beat in beat_times:
        span = slice(*np.searchsorted(times, [beat, beat + 3]))
        phase = (times[span] - beat) / duration
        systolic = (1 - np.exp(-((phase / 0.09) ** 3))) * np.exp(-phase / 0.3) / 0.62
        dicrotic = dicrotic_height * np.exp(-0.5 * ((phase - 0.42) / 0.06) ** 2)
        x[span] += (1 + modulation * np.sin(1.5 * beat)) * (systolic + dicrotic)
    return x + 2 * modulation * np.sin(1.5 * times + 1)
