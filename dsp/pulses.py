"""Streaming pulse detection in one photoplethysmogram (PPG)."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..kernels import pulses as kernel
from .arguments import to_kernel_array
from .kinds.ppg import MIN_RATE
from .state import Snapshot, Stateful

PULSE_RECORD = np.dtype([("position", "f8"), ("confirmed", "i8"), ("similarity", "f8"), ("status", "i8")])

_NO_PULSES = np.empty(0, PULSE_RECORD)
_MIN_TICK_RATE = 50
_SIGMA, _RADIUS = 0.028, 0.11
"""Of the Gaussian that smooths the slope, in seconds. It also removes mains hum."""


class PulseDetector(Stateful):
    """Causal pulse detector for one PPG channel of any polarity, gain and offset, at 30 to 200 beats per minute.

    `rate` is the sampling rate in Hz, at least 20. Non-finite samples count as missing. A pulse is reported about
    0.45 s after its upstroke, and the output does not depend on the chunk sizes.

    >>> ppg = np.exp(-(np.arange(1280) % 64) / 20)
    >>> pulses = PulseDetector(64).detect(ppg)
    >>> np.diff(pulses["position"][pulses["status"] == 0]).round(1).tolist()[-2:]
    [64.0, 64.0]
    """

    state_fields = ("_state", "_differences", "_slopes", "_history")

    def __init__(self, rate: float) -> None:
        if not isinstance(rate, Real) or not MIN_RATE <= rate < math.inf:
            raise InputError(f"PulseDetector needs a rate of {MIN_RATE} Hz or more, not {rate!r}.")
        self.rate = float(rate)
        decimation, phase_count = (
            max(1, int(self.rate // _MIN_TICK_RATE)),
            math.ceil(_MIN_TICK_RATE / self.rate),
        )
        self._tick_samples = decimation / phase_count
        radius = math.ceil(_RADIUS * self.rate)
        offsets = np.arange(-radius, radius + 1) - np.arange(phase_count)[:, None] / phase_count
        taps = np.exp(-0.5 * (offsets / (_SIGMA * self.rate)) ** 2)
        self._design = taps / taps.sum(axis=1, keepdims=True), decimation, self.rate / self._tick_samples
        # The position of tick 0, in samples. A difference lies half a sample before its index.
        self._origin = decimation - 1.5 - radius
        self._state = kernel.create_state()
        self._differences = np.zeros(2 << (2 * radius).bit_length())
        self._slopes = np.zeros(2 * kernel.RING_SIZE)
        self._history = np.zeros((kernel.HISTORY_SIZE + 1, kernel.ROW_SIZE))

    def detect(self, x: ArrayLike) -> np.ndarray:
        """Return a `PULSE_RECORD` for each pulse that the next chunk `x`, shape (samples,), confirms.

        `position` is that of the steepest slope, in samples from the stream's start, and `confirmed` is the
        index of the sample at which it was reported. `similarity` is its correlation with the recent pulses, or NaN.
        `status` is 0 if it passes the quality rule. Noise also gives pulses, with another `status`.
        """
        samples = to_kernel_array(x, "The PPG x", ndim=1)
        # At most one pulse follows a change of polarity within the refractory period, twice a second.
        output = np.empty((int(len(samples) / self.rate * (1 / kernel.REFRACTORY + 3)) + 4, 4))
        state = self._state, self._differences, self._slopes, self._history
        if not (count := kernel.find_pulses(*self._design, *state, samples, output)):
            return _NO_PULSES
        pulses = np.empty(count, PULSE_RECORD)
        ticks, pulses["confirmed"], pulses["similarity"], pulses["status"] = output[:count].T
        pulses["position"] = self._origin + ticks * self._tick_samples
        return pulses

    def restore(self, snapshot: Snapshot) -> None:
        # The kernel does not check its indices, and snapshots come from files.
        state = np.asarray(snapshot["_state"])
        if not (
            state.shape == self._state.shape
            and kernel.is_valid_state(state)
            and np.isfinite(snapshot["_slopes"]).all()
            and np.isfinite(snapshot["_differences"]).all()
        ):
            raise InputError(f"The snapshot is damaged, or of another pulse detector (rate={self.rate:g}).")
        super().restore(snapshot)
