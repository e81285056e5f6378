"""Numba functions on arrays. Callers own the state and check the input."""

from . import compilation as compilation  # The import registers the listener that logs compilation.
