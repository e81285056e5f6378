"""Estimates the resolution of a channel's converter from its samples."""

import math

import numpy as np

from .series import SeriesBuffer
from .state import Stateful

MAX_JITTER_DEVIATION, MAX_JITTER_RANGE = 1.25, 5.0
"""In counts. Jitter of one count either way has a standard deviation of at most 1, which filtering does not raise,
and a range of 2, which a filter's overshoot can double."""
MAX_AXIS_RESOLUTION = 1 / 126
"""One count of an 8-bit axis from -1 to 1, with a margin for rounding. A larger step of a control is a movement."""


class ResolutionEstimator(Stateful):
    """Takes the smallest non-zero step between consecutive samples so far as one count of the converter."""

    state_fields = ("_last_value", "_estimates")

    def __init__(self) -> None:
        self._last_value = math.nan
        self._estimates = SeriesBuffer()
        """An entry for each sample that lowered the estimate."""

    def add_samples(self, times: np.ndarray, values: np.ndarray, is_control_axis: bool) -> None:
        """Take a chunk that is neither resampled nor filtered. Both arrays have shape (samples,)."""
        if not len(values):
            return
        with np.errstate(invalid="ignore", over="ignore"):
            steps = np.abs(values - np.concatenate(([self._last_value], values[:-1])))
        self._last_value, estimates = values.item(-1), self._estimates.values
        is_lower = (steps > 0) & (steps < (estimates[-1] if len(estimates) else math.inf))
        if is_control_axis:
            is_lower &= steps <= MAX_AXIS_RESOLUTION * np.maximum(np.abs(values), 1)
        if is_lower.any():
            minima, first_rows = np.unique(np.minimum.accumulate(steps[is_lower]), return_index=True)
            self._estimates.append(times[is_lower][first_rows[::-1]], minima[::-1])

    def is_jitter(self, window: np.ndarray, time: float) -> bool:
        """Return whether `window` varies only by the resolution that the samples before `time` show."""
        if not len(estimates := self._estimates.get_values(-math.inf, time)):
            return False
        count = estimates.item(-1)
        # Two samples settle nearly every window of a working sensor.
        if abs(window.item(0) - window.item(-1)) > MAX_JITTER_RANGE * count:
            return False
        return bool(
            np.ptp(window) <= MAX_JITTER_RANGE * count and window.std() <= MAX_JITTER_DEVIATION * count
        )

    def discard_before(self, time: float) -> None:
        """Drop the estimates that were superseded before `time`."""
        self._estimates.keep_last(len(self._estimates.get_values(time, math.inf)) + 1)
