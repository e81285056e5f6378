"""Checks and conversions for the arguments of public functions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.errors import InputError

FLOAT64 = np.dtype(np.float64)


def to_real_array(values: ArrayLike, name: str) -> np.ndarray:
    """Return `values` as an array of real numbers, without copying. An error calls the parameter `name`."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of unequal length; give a rectangular array.") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def to_kernel_array(values: ArrayLike, name: str, ndim: int | None = None) -> np.ndarray:
    """Like `to_real_array`, but writable C-ordered float64, since any other type would make Numba recompile."""
    # Each chunk of each stream passes here, and is nearly always of that type already.
    is_float64 = type(values) is np.ndarray and values.dtype is FLOAT64
    array: Any = values if is_float64 else to_real_array(values, name)
    if ndim is not None and array.ndim != ndim:
        raise InputError(f"{name} has shape {array.shape}; give one channel as a {ndim}-D array.")
    return (
        array if (is_float64 or array.dtype == FLOAT64) and array.flags.carray else array.astype(FLOAT64, "C")
    )


def check_integer(value: int, name: str, minimum: int = 1, maximum: int | None = None) -> int:
    """Return `value` as an int, if it is an integer within the inclusive limits."""
    if isinstance(value, (int, np.integer)) and minimum <= value and (maximum is None or value <= maximum):
        return int(value)
    limits = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise InputError(f"{name} must be an integer {limits}, not {value!r}.")
