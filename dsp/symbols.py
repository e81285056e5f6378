"""Symbolic summaries of windows: PAA, SAX, ESAX and intelligent icons.

Each works along the last axis of one window or a batch, and a window's result never depends on its batch.
"""

from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError
from ..kernels.symbols import compute_segment_means, count_subwords, encode_words
from .arguments import FLOAT64, check_integer, to_real_array

MAX_ALPHABET = 256
MAX_ICON_CELLS = 65536

_INT64 = np.dtype(np.int64)
_BATCH_VALUES = 32768


def paa(x: ArrayLike, segments: int) -> np.ndarray:
    """Return the piecewise aggregate approximation (PAA): the mean of each of `segments` segments of a window.

    `x` has shape (..., samples). The result is float64 (..., segments), in the unit of `x`. The paper assumes equal
    segments; here their lengths differ by at most one sample, as in pyts with `overlapping=False`. There is no
    state, and no delay beyond the window. NaN or infinity raises `InputError`.

    >>> paa([1, 3, 5, 7], segments=2).tolist()
    [2.0, 6.0]
    """
    rows, batch_shape = _flatten_batch(to_real_array(x, "The window x"))
    bounds = _compute_bounds(rows.shape[1], segments)
    means = np.empty((len(rows), len(bounds) - 1))
    _require_finite(_apply_kernel(compute_segment_means, FLOAT64, rows, means, bounds), batch_shape)
    return _restore_batch(means, batch_shape)


def sax(x: ArrayLike, segments: int, alphabet: int) -> np.ndarray:
    """Return the symbolic aggregate approximation (SAX): the `paa` of each standardised window, quantised.

    `x` has shape (..., samples), in any unit. The result is int16 (..., segments), from 0 to `alphabet - 1`, and
    `alphabet` is 2 to 256. Breakpoints are exact normal quantiles, where the paper rounds them, and a value on one
    takes the upper symbol. A flat window, which the paper does not treat, gives `alphabet // 2` throughout: one whose
    standard deviation is at most 1e-11 of its mean, or at most 1e-15.

    >>> sax([1, 2, 3, 4, 5, 6], segments=3, alphabet=3).tolist()
    [0, 1, 2]
    """
    return _compute_words(x, segments, alphabet, 1)


def esax(x: ArrayLike, segments: int, alphabet: int) -> np.ndarray:
    """Return the extended SAX (ESAX): like `sax`, with symbols for each segment's minimum, mean and maximum.

    The result is int16 (..., 3 * segments). The three symbols are ordered by position: an extreme where it first
    occurs, and the mean at the segment's middle. If two positions coincide, the order is mean, minimum, maximum.

    >>> esax([1, 0, 0, 0, -1], segments=1, alphabet=3).tolist()
    [2, 1, 0]
    """
    return _compute_words(x, segments, alphabet, 3)


def icon(symbols: ArrayLike, alphabet: int, length: int) -> np.ndarray:
    """Return the intelligent icon of a word: the count of each subword of `length` symbols, over the largest count.

    `symbols` has shape (..., word length), with integers below `alphabet`, as from `sax` or `esax`. Subwords overlap.
    The result is float64 (..., alphabet**length), from 0 to 1, in lexicographic order. It has at most 65,536 cells.

    >>> icon([0, 1, 0, 1, 1], alphabet=2, length=2).tolist()
    [0.0, 1.0, 0.5, 0.5]
    """
    alphabet = check_integer(alphabet, "alphabet", 2, MAX_ALPHABET)
    rows, batch_shape = _flatten_batch(to_real_array(symbols, "symbols"), needs_integers=True)
    length = check_integer(length, "length", 1, rows.shape[1])
    if length >= MAX_ICON_CELLS.bit_length() or alphabet**length > MAX_ICON_CELLS:
        raise InputError(
            f"An icon of {alphabet}**{length} cells exceeds the limit of {MAX_ICON_CELLS}. "
            "Choose a smaller alphabet or length."
        )
    icons = np.zeros((len(rows), alphabet**length))
    if (row := _apply_kernel(count_subwords, _INT64, rows, icons, alphabet, length)) >= 0:
        raise InputError(
            f"The word{_format_index(row, batch_shape)} has symbols outside 0 to {alphabet - 1}. "
            "Give the alphabet that it was made with."
        )
    return _restore_batch(icons, batch_shape)


def _compute_words(x: ArrayLike, segments: int, alphabet: int, per_segment: int) -> np.ndarray:
    rows, batch_shape = _flatten_batch(to_real_array(x, "The window x"))
    bounds = _compute_bounds(rows.shape[1], segments)
    words = np.empty((len(rows), per_segment * (len(bounds) - 1)), np.int16)
    bad_row = _apply_kernel(encode_words, FLOAT64, rows, words, bounds, _compute_breakpoints(alphabet))
    _require_finite(bad_row, batch_shape)
    return _restore_batch(words, batch_shape)


def _flatten_batch(array: np.ndarray, needs_integers: bool = False) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return `array` reshaped to 2-D, and the shape of its leading axes."""
    shape = array.shape
    if not shape or not shape[-1]:
        raise InputError(f"Shape {shape} has nothing along its last axis; give at least one value.")
    if needs_integers and array.dtype.kind == "f":
        raise InputError(f"Symbols must be integers, as sax and esax return them, not {array.dtype}.")
    return array if len(shape) == 2 else array.reshape(-1, shape[-1]), shape[:-1]


def _restore_batch(rows: np.ndarray, batch_shape: tuple[int, ...]) -> np.ndarray:
    if not batch_shape:
        return rows[0]
    return rows if len(batch_shape) == 1 else rows.reshape(*batch_shape, rows.shape[1])


def _apply_kernel(
    kernel: Callable[..., int], dtype: np.dtype, rows: np.ndarray, out: np.ndarray, *arguments: object
) -> int:
    """Fill `out` by applying `kernel` to `rows`. Return the index of the first row that it rejects, or -1."""
    if rows.dtype is dtype and rows.flags.carray:
        return kernel(rows, *arguments, out)
    # Another array type would make Numba recompile. Sliding windows are too large to convert at once.
    size = -(-_BATCH_VALUES // rows.shape[1])
    for first in range(0, len(rows), size):
        batch = slice(first, first + size)
        if (row := kernel(rows[batch].astype(dtype, "C"), *arguments, out[batch])) >= 0:
            return first + row
    return -1


@lru_cache(maxsize=64, typed=True)
def _compute_bounds(samples: int, segments: int) -> np.ndarray:
    """Return the `segments + 1` segment boundaries, as pyts places them."""
    segments = check_integer(segments, f"For a window of {samples} samples, segments", 1, samples)
    return np.linspace(0, samples, segments + 1).astype(np.int64)


@lru_cache(maxsize=64, typed=True)
def _compute_breakpoints(alphabet: int) -> np.ndarray:
    alphabet = check_integer(alphabet, "alphabet", 2, MAX_ALPHABET)
    return np.array([NormalDist().inv_cdf(k / alphabet) for k in range(1, alphabet)])


def _format_index(row: int, batch_shape: tuple[int, ...]) -> str:
    return f" at {[int(i) for i in np.unravel_index(row, batch_shape)]}" if batch_shape else ""


def _require_finite(bad_row: int, batch_shape: tuple[int, ...]) -> None:
    if bad_row >= 0:
        raise InputError(
            f"The window{_format_index(bad_row, batch_shape)} holds NaN, infinity or values that overflow. "
            "Leave it out or fill its gaps."
        )
