"""Decodes the numeric samples of LSL's data protocol 1.10."""

import numpy as np
from numba import njit

TAG_DEDUCED = 1
"""The sample has no timestamp: it follows the previous sample by one nominal period."""
TAG_TRANSMITTED = 2
"""A float64 timestamp precedes the sample's values."""


@njit(cache=True)
def decode_samples(
    data: bytes, period: float, previous_timestamp: float, timestamps: np.ndarray, value_bytes: np.ndarray
) -> tuple[int, int, float]:
    """Decode samples from `data` up to the first that is incomplete or has an invalid tag.

    `period` and `previous_timestamp` are in seconds. Fills `timestamps`, float64 of shape (capacity,), and
    `value_bytes`, uint8 of shape (capacity, bytes per sample). Returns the sample count, the count of bytes
    consumed and the last timestamp.
    """
    source = np.frombuffer(data, np.uint8)
    timestamp_bytes = timestamps.view(np.uint8)
    capacity, sample_size = value_bytes.shape
    count = position = 0
    while count < capacity and position < len(source):
        tag = source[position]
        start = position + (9 if tag == TAG_TRANSMITTED else 1)
        if start + sample_size > len(source) or not TAG_DEDUCED <= tag <= TAG_TRANSMITTED:
            break
        if tag == TAG_TRANSMITTED:
            for index in range(8):
                timestamp_bytes[8 * count + index] = source[position + 1 + index]
        else:
            timestamps[count] = previous_timestamp + period
        previous_timestamp = timestamps[count]
        sample, row = source[start : start + sample_size], value_bytes[count]
        for index in range(sample_size):
            row[index] = sample[index]
        count, position = count + 1, start + sample_size
    return count, position, previous_timestamp
