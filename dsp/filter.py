"""A streaming IIR filter."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..kernels.filters import BANK_SECTIONS, BANK_STATE_SIZE, FLUSH_PERIOD, filter_samples
from .arguments import check_integer, to_kernel_array, to_real_array
from .state import Snapshot, Stateful


class Filter(Stateful):
    """Streaming IIR filter: a cascade of second-order sections in transposed direct form II, with float64 state.

    `sos` has shape (sections, 6) in SciPy's layout, and `channels` is the channel count. Each channel starts from
    zero state or, with `settle`, from the steady state for its first sample. The output equals
    `scipy.signal.sosfilt` to rounding, except that a non-finite sample gives NaN and restarts its channel. It does
    not depend on the chunk sizes, and has no delay beyond the filter's own.

    >>> average = Filter([[0.5, 0.5, 0, 1, 0, 0]], channels=1)
    >>> average.process([2, 4]).tolist(), average.process([6]).tolist()
    ([1.0, 3.0], [5.0])
    """

    state_fields = ("_state", "_phase")

    def __init__(self, sos: ArrayLike, channels: int, *, settle: bool = False) -> None:
        self.channels = check_integer(channels, "channels")
        self._banks = _pack_banks(_check_sections(sos), settle)
        self._state = np.full((len(self._banks), BANK_STATE_SIZE * self.channels), np.nan)
        self._phase = 0

    def process(self, x: ArrayLike) -> np.ndarray:
        """Return the next chunk `x`, shape (samples, channels), filtered, as float64. One channel may also be 1-D."""
        x = to_kernel_array(x, "The signal x")
        columns = x[:, None] if x.ndim == 1 else x
        if columns.ndim != 2 or columns.shape[1] != self.channels:
            if x.shape == (0,):
                return np.empty((0, self.channels))
            raise InputError(f"x has shape {x.shape}; this filter takes (samples, {self.channels}).")
        y = self.process_array(columns)
        return y if columns is x else y.ravel()

    def process_array(self, x: np.ndarray) -> np.ndarray:
        """Like `process` with no checks: `x` must be contiguous float64 of shape (samples, channels)."""
        y = np.empty(x.shape)
        self._phase = filter_samples(self._banks, self._state, self._phase, x, y)
        return y

    def restore(self, snapshot: Snapshot) -> None:
        # The kernel does not check its indices, and snapshots come from files.
        if np.shape(snapshot["_state"]) != self._state.shape or not 0 <= snapshot["_phase"] < FLUSH_PERIOD:
            raise InputError("The snapshot is of another filter; use the same sos and channels as for it.")
        super().restore(snapshot)


def _check_sections(sos: ArrayLike) -> np.ndarray:
    sections = np.atleast_2d(to_real_array(sos, "sos")).astype(np.float64)
    if sections.ndim != 2 or sections.shape[1] != 6 or not len(sections):
        raise InputError(f"sos has shape {sections.shape}; give one or more rows of b0, b1, b2, 1, a1, a2.")
    if not np.isfinite(sections).all():
        raise InputError("sos holds NaN or infinity; check the filter's design.")
    if (sections[:, 3] != 1).any():
        raise InputError(f"sos must have a0 = 1, not {sections[:, 3]}; divide each row by its fourth entry.")
    return sections


def _pack_banks(sections: np.ndarray, settle: bool) -> np.ndarray:
    """Return the `banks` that `filter_samples` takes. Unused sections pass their input through."""
    banks = np.zeros((-(-len(sections) // BANK_SECTIONS), BANK_SECTIONS, 7))
    banks[:, :, 0] = 1
    level = 1.0
    for index, (b0, b1, b2, _, a1, a2) in enumerate(sections):
        bank, slot = divmod(index, BANK_SECTIONS)
        banks[bank, slot, :5] = b0, b1, b2, a1, a2
        if settle:
            if 1 + a1 + a2 == 0:
                raise InputError(f"Row {index} of sos has a pole at 0 Hz and never settles; omit settle.")
            gain = (b0 + b1 + b2) / (1 + a1 + a2)
            level = level if slot else 1.0
            banks[bank, slot, 5:] = level * (gain - b0), level * (b2 - a2 * gain)
            level *= gain
    return banks
