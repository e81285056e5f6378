"""Scalar functions that round alike when compiled and interpreted, which `**` and `np.log` do not.

Numba's cache does not detect edits to this file, so never change what a function returns.
"""

import math

import numpy as np

from .jit import jit_inline


@jit_inline
def square(x: float) -> float:
    """Return `x * x`. Numba compiles `x**2` to this, whereas Python calls the C library's `pow`."""
    return x * x


@jit_inline
def log(x: float) -> float:
    """Return the C library's natural logarithm: minus infinity for 0, and NaN for a negative `x`."""
    return math.log(x) if x > 0 else np.log(x)
