"""Applies the rules of a `TableDialect` that concern the cells of each row."""

import math
from collections.abc import Sequence

import numpy as np

from .dialects import TableDialect, find_columns
from .markers import find_filled_cells
from .table import TableLayout

MAX_BATCH_SECONDS = 10.0
"""The longest time from a beat to the arrival of its batch."""


class RowRules:
    """Processes successive blocks of `table`. `numeric_columns` has the column index of each channel."""

    def __init__(self, table: TableLayout, dialect: TableDialect, numeric_columns: Sequence[int]) -> None:
        def find_channels(pattern: str) -> list[int]:
            columns = find_columns(table, pattern)
            return [channel for channel, column in enumerate(numeric_columns) if column in columns]

        self._table = table
        self._recording_names = dict.fromkeys(find_columns(table, dialect.recording_columns), "")
        """By column index, its first filled cell."""
        self._flag_columns = find_columns(table, dialect.invalid_flag_column)
        self._flagged_channels = find_channels(dialect.flagged_columns)
        self._interval_channels = find_channels(dialect.batched_interval_column)
        self._last_timestamp = -math.inf

    def check_single_recording(self, lines: Sequence[int], columns: list) -> None:
        """Raise `InputError` if a row of the block `columns` names another recording than the first row does."""
        for index in self._recording_names:
            cells = list(columns[index])
            for cell in dict.fromkeys(cells):
                if not (name := str(cell).strip()) or name == "nan":
                    continue
                first_name = self._recording_names[index] = self._recording_names[index] or name
                if name != first_name:
                    raise self._table.create_error(
                        lines[cells.index(cell)],
                        f"{self._table.names[index]!r} changes from {first_name[:60]!r} to {name[:60]!r}, so "
                        "the table holds several recordings. Export each recording to its own file.",
                    )

    def backdate_beats(self, timestamps: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return `timestamps` (seconds), spaced by any batched intervals in `values`, shape (rows, channels).

        Each beat gets the latest time that lets it and all later beats of the block precede their arrival.
        """
        for channel in self._interval_channels[:1]:
            elapsed = np.nan_to_num(values[:, channel], posinf=0).clip(0, 1e6).cumsum() / 1000
            offsets = np.minimum.accumulate((timestamps - elapsed)[::-1])[::-1]
            earliest = np.maximum(timestamps - MAX_BATCH_SECONDS, self._last_timestamp)
            timestamps = np.maximum(elapsed + offsets, earliest)
            self._last_timestamp = timestamps.item(-1)
        return timestamps

    def mask_flagged_values(self, values: np.ndarray, columns: list) -> None:
        """Set the flagged cells of `values`, shape (rows, channels), to NaN."""
        for index in self._flag_columns if self._flagged_channels else ():
            cells = np.asarray(columns[index])
            if cells.dtype.kind == "f":
                is_flagged = np.nan_to_num(cells) != 0
            else:
                is_flagged = find_filled_cells(cells) & (cells != "0")
            values[np.ix_(is_flagged, self._flagged_channels)] = np.nan
