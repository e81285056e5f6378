"""A buffer for the recent samples of a signal."""

from bisect import bisect_left

import numpy as np
from numpy.typing import DTypeLike

from .state import Snapshot, Stateful


class SeriesBuffer(Stateful):
    """Values in order of time (seconds). Appending and discarding take amortised constant time per sample."""

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self._times, self._values = np.empty(0), np.empty(0, dtype)
        self._start = self._end = 0
        self._times_view = self._times.data
        """Kept, since creating it takes as long as a search."""

    @property
    def times(self) -> np.ndarray:
        return self._times[self._start : self._end]

    @property
    def values(self) -> np.ndarray:
        return self._values[self._start : self._end]

    def append(self, times: np.ndarray, values: np.ndarray) -> None:
        """Append `values` at `times`, which must not precede the last time."""
        if self._end + len(times) > len(self._times):
            count = self._end - self._start
            capacity = 2 * (count + len(times))
            grown = np.empty(capacity), np.empty(capacity, self._values.dtype)
            grown[0][:count], grown[1][:count] = self.times, self.values
            (self._times, self._values), self._start, self._end = grown, 0, count
            self._times_view = self._times.data
        new = slice(self._end, self._end + len(times))
        self._times[new], self._values[new], self._end = times, values, new.stop

    def get_slice(self, start: float, end: float) -> slice:
        """Return the slice of `times` and `values` in the interval [`start`, `end`)."""
        return slice(self._find_index(start) - self._start, self._find_index(end) - self._start)

    def get_values(self, start: float, end: float) -> np.ndarray:
        """Return a view of the values in the interval [`start`, `end`)."""
        return self._values[self._find_index(start) : self._find_index(end)]

    def discard_before(self, time: float) -> None:
        """Discard the samples before `time`."""
        self._start = self._find_index(time)

    def _find_index(self, time: float) -> int:
        # For a single time, this is several times faster than NumPy's search.
        return bisect_left(self._times_view, time, self._start, self._end)

    def keep_last(self, count: int) -> None:
        """Discard all but the last `count` samples."""
        self._start = max(self._start, self._end - count)

    def snapshot(self) -> Snapshot:
        return {"times": self.times.copy(), "values": self.values.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        self._start = self._end = 0
        self.append(snapshot["times"], snapshot["values"])
