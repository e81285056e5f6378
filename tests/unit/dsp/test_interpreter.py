"""`interpret_kernel` on inputs for which Python and machine code behave differently."""

import numpy as np
import pytest
from numba import njit

from pilotd.kernels.interpreter import InterpreterError, interpret_kernel


@njit
def divide_in_place(state, divisor):
    state[0] /= divisor
    return state[0], int(state[0]), state[0] > 0


def test_results_are_python_scalars():
    assert repr(interpret_kernel(divide_in_place, (np.array([3.0]), 2.0))) == "(1.5, 1, True)"


def test_an_exception_leaves_the_state_unchanged():
    with pytest.raises(InterpreterError, match="divide_in_place raised OverflowError"):
        interpret_kernel(divide_in_place, (state := np.array([3.0]), 0.0))
    assert state[0] == 3
