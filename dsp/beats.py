"""Streaming heartbeat detection in one ECG lead."""

import math
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..kernels import beat_morphology
from ..kernels import beats as kernel
from .arguments import to_kernel_array
from .series import SeriesBuffer
from .state import Snapshot, Stateful

BEAT_RECORD = np.dtype([("index", np.int64), ("confirmed", np.int64), ("offset", np.float64)])
MIN_RATE = 40

_NO_BEATS = np.empty(0, BEAT_RECORD)
_NO_INDICES = np.empty(0, np.int64)
_BUFFER_ROWS = 64
_MAX_DELAY = 2.0  # seconds from an R peak to its confirmation
_SETTINGS = slice(kernel.SETTING_COUNT)


class BeatDetector(Stateful):
    """Causal R-peak detector for one ECG lead of any polarity, gain and offset.

    The algorithm is pilotd's own. Like Pan-Tompkins, it takes the peaks of a band-passed envelope. Unlike it, it has
    no threshold: peaks are scored on height, prominence and shape, and dynamic programming selects the sequence
    with the best score, given costs for irregular intervals and T waves.

    `rate` is the sampling rate in Hz, at least 40. Non-finite samples count as missing. The delay is about 0.25 s
    after the peak, and up to 1.8 s for an uncertain beat, as in a stream's first seconds. Indices always increase,
    and the output does not depend on the chunk sizes.

    >>> ecg = np.exp(-(((np.arange(1000) % 200 - 100) / 4) ** 2))
    >>> BeatDetector(250).process(ecg).tolist()
    [100, 300, 500, 700, 900]
    """

    state_fields = ("_state", "_traces", "_peaks")

    def __init__(self, rate: float) -> None:
        if not isinstance(rate, Real) or not MIN_RATE <= rate < math.inf:
            raise InputError(f"BeatDetector needs a rate of {MIN_RATE} Hz or more, not {rate!r}.")
        self.rate = float(rate)
        decimation = max(1, round(self.rate / 128))
        filters = _design_filters(self.rate / decimation)
        self._state = np.concatenate([np.zeros(kernel.FIELD_COUNT), *filters])
        self._state[_SETTINGS] = decimation, self.rate / decimation, *map(len, filters)
        self._traces = np.zeros((kernel.TRACE_COUNT, 2 * kernel.RING_SIZE))
        self._peaks = np.zeros((kernel.HISTORY_SIZE + kernel.MAX_PENDING, kernel.ROW_SIZE))
        self._output = np.empty((_BUFFER_ROWS, 2))
        self._min_spacing = int(kernel.REFRACTORY * self.rate)

    def process(self, x: ArrayLike) -> np.ndarray:
        """Return the int64 stream indices of the beats that the next chunk `x`, shape (samples,), confirms."""
        beats = self.detect(x)
        return _NO_INDICES if beats is _NO_BEATS else beats["index"].copy()

    def detect(self, x: ArrayLike) -> np.ndarray:
        """Like `process`, but return records of `BEAT_RECORD`.

        The R peak lies at `index + offset` samples from the stream's start, with `offset` from -0.5 to 0.5.
        `confirmed` is the index of the sample at which the beat was reported.
        """
        samples = to_kernel_array(x, "The ECG x", ndim=1)
        max_count = len(samples) // self._min_spacing + kernel.MAX_PENDING + 2
        output = self._output if max_count <= _BUFFER_ROWS else np.empty((max_count, 2))
        count = kernel.find_beats(self._state, self._traces, self._peaks, samples, output)
        if not count:
            return _NO_BEATS
        beats = np.empty(count, BEAT_RECORD)
        position, beats["confirmed"] = output[:count].T
        beats["index"] = nearest = np.rint(position)
        beats["offset"] = position - nearest
        return beats

    def restore(self, snapshot: Snapshot) -> None:
        # The kernel does not check its indices, and snapshots come from files.
        state = np.asarray(snapshot["_state"])
        if not (
            state.shape == self._state.shape
            and np.array_equal(state[_SETTINGS], self._state[_SETTINGS])
            and kernel.is_valid_state(state)
            and np.isfinite(snapshot["_traces"]).all()
        ):
            raise InputError(f"The snapshot is damaged, or of another beat detector (rate={self.rate:g}).")
        super().restore(snapshot)


class BeatMatcher(Stateful):
    """Compares the beats of an ECG of `rate` Hz with templates of its recent QRS complexes, and aligns them."""

    state_fields = ("_state", "_templates", "_history", "_sample_count")

    def __init__(self, rate: float) -> None:
        self._rate = float(rate)
        self._state = np.zeros(beat_morphology.STATE_SIZE)
        self._templates = np.zeros((beat_morphology.TEMPLATE_COUNT, beat_morphology.SHAPE_SIZE))
        self._history, self._sample_count = SeriesBuffer(), 0
        self._history_size = math.ceil((_MAX_DELAY + beat_morphology.RADIUS) * rate)

    def process(self, x: np.ndarray, beats: np.ndarray) -> list[tuple[float, int, float]]:
        """Take the next chunk `x`, shape (samples,), and the `BEAT_RECORD` records that it confirmed.

        Return each beat's aligned position in samples, its confirming sample, and its similarity to the dominant
        morphology: at most 1, and NaN if it is unknown.
        """
        self._history.keep_last(self._history_size)
        self._history.append(x, x)  # only the values are read
        self._sample_count += len(x)
        results = []
        for index, confirmed, offset in beats.tolist():
            samples, start = self._history.values, max(0, confirmed - self._history_size)
            base = self._sample_count - len(samples)
            position, similarity = beat_morphology.match_beat(
                self._state,
                self._templates,
                samples[start - base : confirmed + 1 - base],
                start,
                index + offset,
                self._rate,
            )
            results.append((position, confirmed, similarity))
        return results


def _design_gaussian(sigma: float, radius: float, rate: float) -> np.ndarray:
    """Return Gaussian taps that sum to 1, with standard deviation `sigma`, truncated at `radius` (seconds)."""
    half = round(radius * rate)
    taps = np.exp(-0.5 * (np.arange(-half, half + 1) / (sigma * rate)) ** 2)
    return taps / taps.sum()


def _design_filters(rate: float) -> list[np.ndarray]:
    """Return the FIR taps for the QRS band, for its envelope, and for smoothing the R peak, at `rate` Hz."""
    band = _design_gaussian(0.0065, 0.07, rate) - _design_gaussian(0.0133, 0.07, rate)
    return [band, _design_gaussian(0.036, 0.06, rate), _design_gaussian(0.008, 0.024, rate)]
