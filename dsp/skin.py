"""The tonic level of skin conductance, and its phasic responses."""

import numpy as np
from numpy.typing import ArrayLike

from ..kernels.slow_peaks import SKIN_SIZE, find_responses
from .breaths import SlowPeakStage
from .filter import Filter

RESPONSE_RECORD = np.dtype(
    [("index", np.int64), ("confirmed", np.int64), ("amplitude", np.float64), ("rise", np.float64)]
)


class SkinResponseDetector(SlowPeakStage):
    """Splits conductance in microsiemens, at a `rate` of 1 to 2048 Hz, into a level and responses.

    The signal is low-passed at 1 Hz, which delays it by 0.3 s. The tonic part is its content below about 0.05 Hz,
    with no lag on a steady drift. It has the signal's mean, so it includes the slow part of each response, and the
    phasic part is negative during a recovery.

    A response is a rise that lasts at most 6 s, is slower than a step, and is over twice as steep as the drift before
    it, by a margin that noise cannot explain. It is reported about 0.3 s after its peak, or up to 1 s after if the
    next response overlaps it.

    The minimum amplitude is the largest of 0.03 uS, 0.2% of the level, 1.5 converter steps and 7 standard deviations
    of the filtered noise. Above a level of 15 the gain therefore does not matter, and raw counts work. The minimum
    never shrinks with the level, since a dry or loose electrode reads low: convert siemens or volts first.
    """

    state_fields = (*SlowPeakStage.state_fields, "_state")

    def __init__(self, rate: float) -> None:
        super().__init__(rate, min_rate=1, order=3, cutoff=1.0, window=10)
        self._state = np.zeros(SKIN_SIZE)
        step = Filter(self._sos, 1).process(np.ones(round(3 * rate)))
        # Without smoothing, the samples are too far apart to tell a step from a response.
        self._step_slope = 0.95 * rate * np.diff(step).max() / step.max() if step[0] < 1 else np.inf

    def process(self, x: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the tonic and phasic parts of chunk `x`, shape (samples,), and its new `RESPONSE_RECORD`s.

        The parts sum to the filtered signal, and are NaN where `x` is not finite. `index` (the peak) and `confirmed`
        count samples from the stream's start. `amplitude` (uS) and `rise` (seconds) are measured from the onset.
        """
        raw, filtered = self._apply_filter(x)
        tonic, out = np.empty(len(raw)), np.empty((len(raw), 4))
        state = self._stats, self._blocks, self._state
        settings = self.rate, self._noise_gain, self._step_slope
        count = find_responses(raw, filtered, *settings, *state, tonic, out)
        return tonic, filtered - tonic, self._create_events(out[:count], RESPONSE_RECORD)
