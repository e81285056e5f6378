"""Named access to the elements of a float64 state array. Numba's cache does not detect edits to this file."""

from functools import cache
from typing import Any

import numpy as np
from numba.extending import overload


def view_record(state: np.ndarray, dtype: np.dtype) -> Any:
    """Return a writable view of `state`, shape (fields,), with one attribute for each float64 field of `dtype`.

    Compiled, it is a record. Interpreted, it has properties, which are many times faster than `np.record`.
    """
    return _create_view_type(dtype.names)(state)


@overload(view_record, inline="always")
def _overload_view_record(state, dtype):  # noqa: ANN001, ANN202 (Numba requires identical signatures)
    return lambda state, dtype: state.view(dtype)[0]


class _StateView:
    __slots__ = ("_state",)

    def __init__(self, state: np.ndarray) -> None:
        self._state = state


def _create_property(index: int) -> property:
    def set_value(view: _StateView, value: float) -> None:
        view._state[index] = value

    return property(lambda view: view._state[index], set_value)


@cache
def _create_view_type(names: tuple[str, ...]) -> type[_StateView]:
    properties = {name: _create_property(index) for index, name in enumerate(names)}
    return type("StateView", (_StateView,), {"__slots__": (), **properties})
