"""Separates the series whose rows a table interleaves, such as those of two eyes."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ....bus.streams import Stream
from ..recording import Track
from ..spool import TrackSpool
from .dialects import TableDialect, find_columns
from .table import TableLayout

MAX_SERIES = 16


def find_series_columns(table: TableLayout, dialect: TableDialect) -> dict[int, tuple[str, str]]:
    """Return the cell pattern and replacement of each of `dialect.series_columns`, by index in `table`."""
    return {
        index: (pattern, replacement)
        for name, pattern, replacement in dialect.series_columns
        for index in find_columns(table, name)
    }


class SeriesSplitter:
    """Spools the samples of each series of `table`. Without `dialect.series_columns` there is one series."""

    def __init__(self, table: TableLayout, dialect: TableDialect) -> None:
        self._table, self._rules = table, find_series_columns(table, dialect)
        self._spools: defaultdict[str, TrackSpool] = defaultdict(TrackSpool)

    def append(
        self, timestamps: np.ndarray, values: np.ndarray, columns: list, is_sample: np.ndarray
    ) -> None:
        """Append the rows that are `is_sample`. `values` is `(rows, channels)`, and `columns` has all cells."""
        masks = {"": is_sample}
        for index, rule in self._rules.items():
            parts = _convert_cells(columns[index], *rule)
            if len(names := set(parts.tolist())) > MAX_SERIES:
                raise self._create_limit_error()
            masks = {f"{key} {name}": mask & (parts == name) for key, mask in masks.items() for name in names}
        for suffix, mask in masks.items():
            if mask.any():
                rows = slice(None) if mask.all() else mask
                self._spools[suffix].append(timestamps[rows], values[rows])
            if len(self._spools) > MAX_SERIES:
                raise self._create_limit_error()

    def create_tracks(self, stream: Stream) -> list[Track]:
        """Return at least one track. Each has the name of `stream`, followed by that of its series."""
        spools = sorted(self._spools.items()) or [("", TrackSpool())]
        return [spool.create_track(replace(stream, name=stream.name + suffix)) for suffix, spool in spools]

    def _create_limit_error(self) -> Exception:
        names = " and ".join(repr(self._table.names[index]) for index in self._rules)
        message = f"the values of {names} give over {MAX_SERIES} series. Export the file again."
        return self._table.create_data_error(message)


def _convert_cells(cells: Sequence[str], pattern: str, replacement: str) -> np.ndarray:
    parts = {
        cell: re.sub(pattern, replacement, cell.strip()[:50], flags=re.IGNORECASE) for cell in set(cells)
    }
    return np.array([parts[cell] for cell in cells])
