"""A source's samples in a file, with their minima and maxima over ever wider bins of time.

A query reads the coarsest level whose bins fit in a pixel, so its cost does not depend on the recording's length.
"""

import os
from bisect import bisect_left, bisect_right
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np

BLOCK_BYTES = 1 << 16
_MIN_BLOCK_ROWS = 64


class Envelope(NamedTuple):
    """Samples or bins in order of time. `times` has shape (rows,), and the others (rows, channels)."""

    times: np.ndarray
    """Of each bin's first sample, in seconds."""
    low: np.ndarray
    high: np.ndarray
    """Like `low`, it is NaN if no value in the bin is finite."""
    flags: np.ndarray
    """The union of the quality flags."""

    def merge_bins(self, bin_width: float) -> Envelope:
        """Return one row for each bin of `bin_width` seconds that has any."""
        starts = np.flatnonzero(np.diff(np.floor(self.times / bin_width), prepend=-np.inf))
        if len(starts) == len(self.times):
            return self
        low, high = np.fmin.reduceat(self.low, starts), np.fmax.reduceat(self.high, starts)
        return Envelope(self.times[starts], low, high, np.bitwise_or.reduceat(self.flags, starts))


class Level(msgspec.Struct):
    """The index of one level's blocks in the file."""

    bin_width: float
    """In seconds, or 0 for the samples themselves."""
    channel_count: int
    first_times: list[float] = []
    extents: list[tuple[int, int]] = []
    """The offset and size of each block, in bytes."""

    @property
    def dtype(self) -> np.dtype:
        """The type of a row. A sample is its own maximum, so it has no field `high`."""
        shape = (self.channel_count,)
        high = [("high", "<f4", shape)] if self.bin_width else []
        return np.dtype([("times", "<f8"), ("low", "<f4", shape), *high, ("flags", "<u2", shape)])


class PyramidWriter:
    """Appends blocks to `file` and indexes them in `levels`, finest first. Offsets count from `base_offset`."""

    def __init__(self, file: BinaryIO, base_offset: int, levels: list[Level]) -> None:
        self._file, self._base_offset, self._levels = file, base_offset, levels
        self._pending: list[list[Envelope]] = [[] for _ in levels]
        self._row_counts = [0] * len(levels)
        self._block_rows = [max(BLOCK_BYTES // level.dtype.itemsize, _MIN_BLOCK_ROWS) for level in levels]

    def add_rows(self, rows: Envelope, index: int = 0) -> None:
        """Add `rows`, which follow all earlier ones, to the level `index` and thereby to the coarser ones."""
        bin_width = self._levels[index].bin_width
        self._pending[index].append(rows := rows.merge_bins(bin_width) if bin_width else rows)
        self._row_counts[index] += len(rows.times)
        if self._row_counts[index] >= self._block_rows[index]:
            self._flush_level(index)

    def flush_levels(self) -> None:
        """Write all pending rows."""
        for index in range(len(self._levels)):
            if self._row_counts[index]:
                self._flush_level(index)

    def _flush_level(self, index: int) -> None:
        level, block_rows = self._levels[index], self._block_rows[index]
        rows = Envelope(*map(np.concatenate, zip(*self._pending[index], strict=True)))
        self._pending[index], self._row_counts[index] = [], 0
        records = np.empty(len(rows.times), level.dtype)
        for name in level.dtype.names or ():
            records[name] = getattr(rows, name)
        for block in np.array_split(records, max(len(records) // block_rows, 1)):
            level.first_times.append(block["times"].item(0))
            level.extents.append((self._file.tell() - self._base_offset, block.nbytes))
            self._file.write(block.tobytes())
        if index + 1 < len(self._levels):
            self.add_rows(rows, index + 1)


def read_envelope(
    file: BinaryIO, base_offset: int, levels: list[Level], start: float, end: float, bin_width: float
) -> Envelope:
    """Return the rows from `start` to `end` seconds, with one more on each side so that a line reaches the edges.

    They are from the coarsest of `levels` whose bins are at most `bin_width` seconds, or else from the finest.
    """
    level = next((level for level in reversed(levels) if level.bin_width <= bin_width), levels[0])
    first, last = max(bisect_left(level.first_times, start) - 1, 0), bisect_right(level.first_times, end)
    blocks = (os.pread(file.fileno(), size, base_offset + at) for at, size in level.extents[first : last + 1])
    records = np.frombuffer(b"".join(blocks), level.dtype)
    records = records[select_range(records["times"], start, end)]
    return Envelope(
        records["times"], records["low"], records["high" if level.bin_width else "low"], records["flags"]
    )


def select_range(times: np.ndarray, start: float, end: float) -> slice:
    """Return the slice of the ascending `times` from `start` to `end`, with one more on each side."""
    return slice(max(int(times.searchsorted(start)) - 1, 0), int(times.searchsorted(end, "right")) + 1)
