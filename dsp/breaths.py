"""Breath detection in a respiration belt's signal, and the base class that skin conductance shares."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..kernels.slow_peaks import BLOCK_ROWS, BLOCK_SECONDS, BREATH_SIZE, STATS_SIZE, find_breaths
from .arguments import to_kernel_array
from .butterworth import IDENTITY_SECTION, design_butterworth
from .filter import Filter
from .state import Stateful

BREATH_RECORD = np.dtype([("index", np.int64), ("confirmed", np.int64), ("depth", np.float64)])
MAX_RATE = 2048


class SlowPeakStage(Stateful):
    """Low-passes one channel at `cutoff` Hz, and tracks its range and noise over the last `window` seconds."""

    state_fields = ("_filter", "_stats", "_blocks")

    def __init__(self, rate: float, *, min_rate: float, order: int, cutoff: float, window: float) -> None:
        # The margin admits a measured rate that is a little off its nominal value.
        if not 0.95 * min_rate <= rate <= 1.05 * MAX_RATE:
            raise InputError(
                f"{type(self).__name__} needs {min_rate:g} to {MAX_RATE} Hz, not {rate:g} Hz. "
                "Check the stream's rate, or resample it."
            )
        self.rate = float(rate)
        is_filtered = cutoff < 0.35 * rate
        sos = design_butterworth(order, None, cutoff, rate) if is_filtered else np.array([IDENTITY_SECTION])
        self._sos, self._filter = sos, Filter(sos, 1, settle=True)
        delays = (np.average(range(3), weights=s[:3]) - s[3:] @ range(3) / s[3:].sum() for s in sos)
        self._group_delay = round(sum(delays))
        self._noise_gain = math.sqrt(2.1 * cutoff / rate) if is_filtered else 1.0
        self._stats = np.zeros(STATS_SIZE)
        self._blocks = np.zeros((BLOCK_ROWS, round(window / BLOCK_SECONDS)))

    def _apply_filter(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        raw = to_kernel_array(x, "The signal x", ndim=1)
        return raw, self._filter.process(raw)

    def _create_events(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        events = np.empty(len(rows), dtype)
        if len(rows):
            events[:] = [(peak - self._group_delay, *rest) for peak, *rest in rows.tolist()]
        return events


class BreathDetector(SlowPeakStage):
    """Detects 4 to 60 breaths per minute in a belt's signal of any gain and offset, at a `rate` of 2 to 2048 Hz.

    A breath is a rise and a fall, below 1.3 Hz, of about a quarter of the range of the last 6 s and at least an eighth
    of the median depth of the last 15 breaths. A cycle that is early for the recent rhythm, or shorter than 1.5 s,
    needs up to 60% of the previous breath's depth, which excludes double peaks and cardiac ripple.

    A breath is reported once the signal has fallen by a third of its depth: about a fifth of a cycle plus 0.2 s after
    its peak. If breathing becomes too shallow, the third breath sets a new scale. Above 40 per minute, where it
    resembles the ripple in a held breath, that takes 90 s. A non-finite sample discards the current breath.
    """

    state_fields = (*SlowPeakStage.state_fields, "_state", "_depths", "_periods")

    def __init__(self, rate: float) -> None:
        super().__init__(rate, min_rate=2, order=2, cutoff=1.3, window=6)
        self._state = np.zeros(BREATH_SIZE)
        self._depths, self._periods = np.zeros(15), np.zeros(5)

    def detect(self, x: ArrayLike) -> np.ndarray:
        """Return the breaths that the next chunk `x`, shape (samples,), confirms, as records of `BREATH_RECORD`.

        `index` (the peak of inhalation) and `confirmed` count samples from the stream's start. `depth` is from trough
        to peak in the unit of `x`. The filter reduces it by 1% at 30 per minute and 14% at 60, and a rate too low to
        sample the peaks reduces it further.
        """
        raw, filtered = self._apply_filter(x)
        out = np.empty((len(raw), 3))
        state = self._stats, self._blocks, self._state, self._depths, self._periods
        count = find_breaths(raw, filtered, self.rate, self._noise_gain, *state, out)
        return self._create_events(out[:count], BREATH_RECORD)
