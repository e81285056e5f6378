"""Runs a kernel's Python source in place of its machine code, with the same argument and result types."""

from collections.abc import Sequence
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np
from numba.extending import is_jitted

from .compilation import Kernel

EXACT_MODULES = (
    *("lsl", "clock", "event_clock", "quality", "triggers", "filters"),
    *("beats", "beat_morphology", "heart_rhythm", "slow_peaks", "gaze", "gaze_events", "eeg"),
)
"""Their kernels give the same bits interpreted and compiled. They use `scalar.py`, and never `fastmath`."""

is_interpreting = ContextVar("is_interpreting", default=False)
"""True inside `interpret_kernel`."""


class InterpreterError(Exception):
    """Python raised where machine code may continue, as it does for `int(nan)` or `1 / 0.0`."""


def list_kernels(module_name: str) -> list[Kernel]:
    """Return the `njit` functions of the module `module_name` of this package."""
    return list(filter(is_jitted, vars(import_module(f".{module_name}", __package__)).values()))


def interpret_kernel(kernel: Kernel, arguments: Sequence[Any]) -> Any:
    """Return the result of `kernel` for `arguments`, or raise `InterpreterError` and leave them unchanged."""
    arrays = [array for array in arguments if isinstance(array, np.ndarray) and array.flags.writeable]
    backups = [array.copy() for array in arrays]
    try:
        with is_interpreting.set(True), np.errstate(all="ignore"):
            return _convert_scalars(kernel.py_func(*arguments))
    except Exception as error:
        for array, backup in zip(arrays, backups, strict=True):
            array[...] = backup
        raise InterpreterError(f"{kernel.__name__} raised {error!r}") from error


def _convert_scalars(result: Any) -> Any:
    """Return `result` with Python scalars for NumPy's, as machine code returns them."""
    if isinstance(result, tuple):
        return tuple(map(_convert_scalars, result))
    return result.item() if isinstance(result, np.generic) else result
