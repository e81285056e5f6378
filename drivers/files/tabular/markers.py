"""Converts a table's text columns to markers."""

import re
from collections.abc import Sequence

import numpy as np

from ..recording import Track
from ..spool import TrackSpool, create_marker_stream
from .table import MISSING_VALUES

_LIST_NAME = re.compile(r"mark|event|annot|trigger", re.IGNORECASE)
_QUANTITY = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?\s*\D{0,3}", re.IGNORECASE)


def find_filled_cells(column: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return a mask of the cells of `column` that are not missing values."""
    filled = {cell for cell in set(column) if cell.strip().casefold() not in MISSING_VALUES}
    return np.fromiter(map(filled.__contains__, column), bool, len(column))


def sort_markers(track: Track) -> Track:
    """Return the markers of a non-empty `track` in order of time. Sorting holds them all in memory."""
    spool = TrackSpool()
    timestamps, labels = map(np.concatenate, zip(*track.blocks(), strict=True))
    order = np.argsort(timestamps, kind="stable")
    spool.append(timestamps[order], labels[order, 0])
    return spool.create_track(track.stream)


class MarkerColumn:
    """A text column. It is spooled both as events and as state changes, until its end shows which it is."""

    def __init__(self) -> None:
        self._event_times, self._changes, self._previous = TrackSpool(), TrackSpool(), ""
        self._runs = TrackSpool()
        """For each block of `_event_times`, the lengths (in place of timestamps) and labels of its runs."""
        self._quantity_count = 0

    def append(self, timestamps: np.ndarray, column: Sequence[str]) -> None:
        """Append the cells of `column`, which have `timestamps` in seconds."""
        # Each run of equal cells is examined once, since a column of events or states has few runs.
        rows = np.asarray(column, object)
        starts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
        lengths = np.diff(starts, append=len(rows))
        cells = np.array([self._previous, *map(str.strip, rows[starts])], object)
        is_filled = find_filled_cells(cells[1:])
        is_changed = is_filled & (cells[1:] != cells[:-1])
        self._event_times.append(
            event_times := timestamps[is_filled.repeat(lengths)], np.empty((len(event_times), 0))
        )
        self._runs.append(lengths[is_filled], cells[1:][is_filled])
        self._changes.append(timestamps[starts[is_changed]], cells[1:][is_changed])
        self._quantity_count += sum(map(bool, map(_QUANTITY.fullmatch, cells[1:][is_changed])))
        self._previous = column[-1].strip()

    def is_mostly_numbers(self) -> bool:
        """Return whether most cells are numbers with a suffix, such as "1.5 mV"."""
        return 2 * self._quantity_count > self._changes.sample_count

    def create_track(self, name: str, row_count: int, has_no_signals: bool) -> Track:
        """Return the markers of the column `name`, in a table of `row_count` rows."""
        event_count = self._event_times.sample_count
        is_state = event_count == row_count or event_count > 2 * self._changes.sample_count
        # In a table that only lists events, a repeat is another event.
        is_state &= not (has_no_signals and _LIST_NAME.search(name))
        spool = self._changes if is_state else self._expand_runs()
        return spool.create_track(create_marker_stream(name))

    def _expand_runs(self) -> TrackSpool:
        """Return a spool with an event for each filled cell."""
        spool, blocks = (
            TrackSpool(),
            zip(self._event_times.read_blocks(), self._runs.read_blocks(), strict=True),
        )
        for (timestamps, _), (lengths, labels) in blocks:
            spool.append(timestamps, labels[:, 0].repeat(lengths.astype(int)))
        return spool
