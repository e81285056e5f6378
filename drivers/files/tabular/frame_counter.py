"""Tables that a device's software writes: a row per frame, timed by the frame counter."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from ....bus.streams import Stream
from ...inputs import Input, Lost, Samples
from ..recording import Track, split_ranges
from ..spool import TrackSpool
from .columns import BLOCK_BYTES, ColumnParser, TextColumnFoundError
from .table import TableLayout


class FrameParser(ColumnParser):
    """Parses rows whose first column is a counter. `text_columns` are not read."""

    def __init__(self, table: TableLayout, text_columns: set[int]) -> None:
        super().__init__(table, 0, set(text_columns))

    def _is_truncated(self, text: str) -> bool:
        # These programs terminate every row, so the last number of an unterminated row may lack digits.
        is_last_number_open = text.count(self.table.separator) <= max(self.numeric_columns, default=0)
        return is_last_number_open and bool(text.strip()) and not text.endswith("\n")

    def read_arrays(self) -> Iterator[np.ndarray]:
        """Yield `(rows, columns)` arrays of the rows that have a counter. Text columns are 0."""
        is_empty, skipped = True, set(self.text_columns)
        try:
            for lines, columns in self.read_blocks(BLOCK_BYTES):
                zeros = np.zeros(len(lines))
                rows = np.array([zeros if i in skipped else column for i, column in enumerate(columns)]).T
                if not (has_counter := np.isfinite(rows[:, 0])).all():
                    self.warn(
                        "counter", lines[int(has_counter.argmin())], "rows without a counter were left out."
                    )
                    rows = rows[has_counter]
                if len(rows):
                    is_empty = False
                    yield rows
        except TextColumnFoundError:
            name = self.names[min(self.text_columns - skipped)]
            message = f"column {name!r} holds text in place of numbers. Export the file again."
            raise self.table.create_data_error(message) from None
        if is_empty:
            raise self.table.create_data_error("there are no samples. Record or copy the file again.")


class FrameCounter:
    """Converts a counter that advances by `stride` modulo `wrap` to frame indices from 0.

    Without a `wrap`, a counter that decreases has wrapped at the next power of two.
    """

    def __init__(self, wrap: int | None, stride: int = 1) -> None:
        self._wrap, self._stride = wrap, stride
        self._last_counter: float | None = None
        self._last_index = -1.0

    def compute_indices(self, counters: np.ndarray) -> np.ndarray:
        """Return the frame index of each of the next `counters`."""
        last_counter = counters[0] - self._stride if self._last_counter is None else self._last_counter
        previous = np.append(last_counter, counters[:-1])
        steps = counters - previous
        wrap = self._wrap or 2 ** np.ceil(np.log2(np.maximum(previous, 0) + 1))
        steps = np.where(steps < 0, steps % wrap, steps) // self._stride
        indices = self._last_index + np.fmax(steps, 1).cumsum()
        self._last_counter, self._last_index = counters.item(-1), indices.item(-1)
        return indices


def create_counted_track(spool: TrackSpool, stream: Stream) -> Track:
    """Return the track in `spool`. Its inputs report each gap as `Lost`, as the live driver does."""

    def read_inputs() -> Iterator[Input]:
        last = -1 / stream.rate
        for timestamps, values in spool.read_blocks():
            lost_counts = np.rint(np.diff(timestamps, prepend=last) * stream.rate) - 1
            for start, stop in split_ranges(lost_counts[1:] != 0):
                if lost_counts[start]:
                    yield Lost(int(lost_counts[start]))
                yield Samples(timestamps[start:stop], values[start:stop])
            last = timestamps[-1]

    return dataclasses.replace(spool.create_track(stream), read_inputs=read_inputs)


def describe_losses(track: Track) -> list[str]:
    """Return a warning if `track` lacks frames, and otherwise an empty list."""
    lost_count = round((track.last_timestamp or 0) * track.stream.rate) + 1 - track.sample_count
    warning = f"{track.stream.name!r} lost {lost_count} samples. The others keep their times."
    return [warning] if lost_count > 0 else []
