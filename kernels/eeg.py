"""Prepares a window of EEG for its periodogram. The inner loops run across channels, so they vectorise."""

import numpy as np
from numba import njit

_TILE_ROWS = 16
"""Rows that are transposed together, so that both arrays stay in the cache."""


@njit(cache=True, nogil=True, error_model="numpy")
def detrend_and_taper(window: np.ndarray, taper: np.ndarray, out: np.ndarray) -> None:
    """Write `window`, shape (samples, channels), to `out`, shape (channels, samples), detrended and tapered.

    The trend is the least-squares line with weights `taper`, which must be symmetric about `samples / 2`.
    """
    length, channel_count = window.shape
    levels, slopes = np.zeros(channel_count), np.zeros(channel_count)
    weight_sum = moment_sum = 0.0
    for row in range(length):
        weight, offset = taper[row], row - length / 2
        weight_sum += weight
        moment_sum += weight * offset * offset
        for column in range(channel_count):
            weighted = weight * window[row, column]
            levels[column] += weighted
            slopes[column] += weighted * offset
    for first in range(0, length, _TILE_ROWS):
        for column in range(channel_count):
            level, slope = levels[column] / weight_sum, slopes[column] / moment_sum
            for row in range(first, min(first + _TILE_ROWS, length)):
                out[column, row] = (window[row, column] - level - slope * (row - length / 2)) * taper[row]


@njit(cache=True, nogil=True)
def count_repeats(window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two counts for each channel of `window`, shape (samples, channels).

    The first is the longest run of one value. The second is the number of samples that are the third or a later
    one of a run at the window's minimum or maximum.
    """
    length, channel_count = window.shape
    low, high = window[0].copy(), window[0].copy()
    runs, longest_runs = np.ones(channel_count), np.ones(channel_count)
    saturated_counts = np.zeros(channel_count)
    for row in range(1, length):
        for column in range(channel_count):
            value = window[row, column]
            low[column], high[column] = min(low[column], value), max(high[column], value)
            runs[column] = runs[column] * (value == window[row - 1, column]) + 1
            longest_runs[column] = max(longest_runs[column], runs[column])
    for column in range(channel_count):
        for row in range(2, length if longest_runs[column] > 2 else 0):
            value = window[row, column]
            if value == low[column] or value == high[column]:
                saturated_counts[column] += value == window[row - 1, column] == window[row - 2, column]
    return longest_runs, saturated_counts
