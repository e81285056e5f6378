"""Streaming classification of gaze samples into fixations, saccades and blinks."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.errors import InputError
from ...kernels import gaze as kernel
from ...kernels.gaze import BLINK, FIXATION, LOST, OSCILLATION, PURSUIT, SACCADE
from ..arguments import to_kernel_array
from ..state import Snapshot, Stateful

__all__ = ["BLINK", "FIXATION", "LOST", "OSCILLATION", "PURSUIT", "SACCADE", "GazeClassifier"]

LABELS = ("fixation", "saccade", "oscillation", "pursuit", "blink", "lost")
LABELED_SAMPLE = np.dtype(
    [("t", "f8"), ("x", "f8"), ("y", "f8"), ("label", "i1"), ("speed", "f8"), ("row", "i8")], align=True
)


class GazeClassifier(Stateful):
    """Causal velocity-threshold classifier (I-VT) for gaze at 30 to 2000 Hz.

    The algorithm is pilotd's own, with constants fitted to the Lund 2013 recordings. Unlike plain I-VT, its thresholds
    adapt to the rate and the noise, and it also labels post-saccadic oscillation, smooth pursuit and blinks. A loss of
    tracking is a blink, together with the eyelid's artefacts on both sides, except that a loss of under 20 ms, and
    any loss beyond its first 0.5 s, is "lost".

    A label is final within 0.1 s of its sample, or at the next sample if the stream pauses. The output does not
    depend on the chunk sizes.

    >>> t = np.arange(100) / 100
    >>> x = np.interp(t, [0.5, 0.54], [0, 10])
    >>> GazeClassifier().label(t, x, y=0 * x)[[20, 52, 80]].tolist()
    ['fixation', 'saccade', 'fixation']
    """

    state_fields = ("_state", "_ring")

    def __init__(self) -> None:
        self._state = kernel.create_state(kernel.GazeThresholds())
        self._ring = np.zeros((kernel.RING_SIZE, kernel.COLUMN_COUNT))

    def process(self, t: ArrayLike, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Process the next chunk, and return the samples whose labels are now final, as records of `LABELED_SAMPLE`.

        `t` is in seconds, and `x` and `y` in degrees, NaN where lost. Each has shape (samples,). `label` indexes
        `LABELS`. `speed` is in deg/s, and NaN at or beside a loss or a gap. `row` is the index in this chunk of the
        sample at which the label became final.
        """
        return self._classify(t, x, y, flush=False)

    def label(self, t: ArrayLike, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """Return one of `LABELS` per sample of a complete recording. It does not use or change the state.

        `t` is in seconds, and `x` and `y` in degrees, NaN where lost. Each has shape (samples,).
        """
        return np.array(LABELS)[GazeClassifier()._classify(t, x, y, flush=True)["label"]]

    def restore(self, snapshot: Snapshot) -> None:
        # The kernel does not check its indices, and snapshots come from files.
        state = np.asarray(snapshot["_state"])
        if state.shape != self._state.shape or not kernel.is_valid_state(state):
            raise InputError(f"The gaze classifier's snapshot is damaged (_state has shape {state.shape}).")
        super().restore(snapshot)

    def _classify(self, t: ArrayLike, x: ArrayLike, y: ArrayLike, flush: bool) -> np.ndarray:
        t = to_kernel_array(t, "The gaze's t", ndim=1)
        x, y = to_kernel_array(x, "The gaze's x", ndim=1), to_kernel_array(y, "The gaze's y", ndim=1)
        if not len(t) == len(x) == len(y):
            raise InputError(f"The gaze has {len(t)} times, {len(x)} x and {len(y)} y; give as many of each.")
        return self.process_arrays(t, x, y, flush)

    def process_arrays(self, t: np.ndarray, x: np.ndarray, y: np.ndarray, flush: bool = False) -> np.ndarray:
        """Like `process` with no checks: the arrays must be contiguous float64 of one length."""
        state = self._state
        out = np.empty(len(t) + int(state.item(kernel.RECEIVED) - state.item(kernel.EMITTED)), LABELED_SAMPLE)
        return out[: kernel.classify_samples(state, self._ring, t, x, y, out, flush)]
