"""Decides which channels of a window of EEG are clean. docs/reference/eeg.md lists the rules."""

import numpy as np

from ..state import Stateful
from .spectrum import WindowMeasures

MAX_FLAT_SECONDS = 0.25
MAX_SATURATED_FRACTION = 0.02
_CONSTANT_FRACTION = 0.95
"""A window with this much at its extreme is flat, and not clipped."""
MIN_POWER = 0.01
"""In uV^2, over all bands."""
MAX_SLOW_AMPLITUDE, MAX_AMPLITUDE = 120.0, 300.0
"""In uV, peak to peak."""
MUSCLE_LIMIT_RANGE = (1.0, 5.0)
"""In uV^2/Hz. The limit that is relative to the channel's history is clipped to this range."""
MAX_MAINS_RATIO = 1000.0
"""To the power of all bands. Hum lies outside the bands, so it matters only as a sign of a loose electrode."""
AMPLITUDE_FACTOR, MUSCLE_FACTOR = 3.0, 5.0
"""The relative limits, as multiples of the lower quartile of the channel's history."""
HISTORY_LENGTH, MIN_HISTORY_LENGTH = 60, 5
"""In windows."""


class ArtifactDetector(Stateful):
    """Classifies consecutive windows of `channel_count` channels. Only relative limits apply unless `is_microvolts`."""

    state_fields = ("_history", "_counts")

    def __init__(self, channel_count: int, is_microvolts: bool) -> None:
        self._is_microvolts = is_microvolts
        self._history = np.full((2, channel_count, HISTORY_LENGTH), np.inf)
        """A ring of each channel's slow amplitude and muscle density, in the windows that had a signal."""
        self._counts = np.zeros(channel_count, np.int64)

    def classify_window(
        self, measures: WindowMeasures, has_gap: np.ndarray, is_clipped: np.ndarray
    ) -> np.ndarray:
        """Return each channel's reason code, or "" if it is clean. The boolean arrays have shape (channels,)."""
        total_power, saturated = measures.powers.sum(axis=1), measures.saturated_fraction
        faults = {
            "gap": has_gap | ~np.isfinite(total_power),
            "clipped": is_clipped | ((saturated > MAX_SATURATED_FRACTION) & (saturated < _CONSTANT_FRACTION)),
            "flat": (measures.flat_seconds >= MAX_FLAT_SECONDS)
            | (total_power <= MIN_POWER * self._is_microvolts),
        }
        usual_amplitude, usual_density = self._update_history(measures, ~np.any([*faults.values()], axis=0))
        muscle_limit = MUSCLE_FACTOR * usual_density
        if self._is_microvolts:
            muscle_limit = muscle_limit.clip(*MUSCLE_LIMIT_RANGE)
            is_large = (measures.slow_amplitude > MAX_SLOW_AMPLITUDE) | (measures.amplitude > MAX_AMPLITUDE)
        else:
            is_large = measures.slow_amplitude > AMPLITUDE_FACTOR * usual_amplitude
        faults |= {
            "mains": measures.mains_power / MAX_MAINS_RATIO > total_power,
            "amplitude": is_large,
            "muscle": measures.muscle_density > muscle_limit,
            "warming_up": (self._counts < MIN_HISTORY_LENGTH) & (not self._is_microvolts),
        }
        return np.select(list(faults.values()), list(faults), "")

    def _update_history(self, measures: WindowMeasures, has_signal: np.ndarray) -> np.ndarray:
        """Add the channels that `has_signal` selects, and return the lower quartiles, shape (2, channels)."""
        rows = np.flatnonzero(has_signal)
        latest = measures.slow_amplitude[rows], measures.muscle_density[rows]
        self._history[:, rows, self._counts[rows] % HISTORY_LENGTH] = latest
        self._counts[rows] += 1
        ranks = np.minimum(self._counts, HISTORY_LENGTH) // 4
        return np.sort(self._history)[:, np.arange(len(ranks)), ranks]
