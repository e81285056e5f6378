"""Finds the time column of a table of samples, and converts its cells to seconds."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise

import numpy as np

from ....bus.streams import Channel, Stream
from ....core.errors import InputError, format_suggestion
from ....dsp.kinds.registry import get_kind
from ...kinds import guess_signal_kind
from .dialects import TableDialect, find_columns
from .table import MISSING_VALUES, TableLayout, is_date_or_time, split_words
from .times import SECONDS_PER_UNIT, DateTimeParser, estimate_rate, parse_time_unit
lazy from ....kernels.delimited import split_clock_seconds

TIME_COLUMN_HINT = "If this is not the time column, name that with --time-column, or give --time-column none."
MAX_PLAUSIBLE_RATE = 10_000.0
"""Hz, of a physiological waveform."""

MIN_KERNEL_LINE = 10_000
"""Fewer lines of dates are not worth loading the kernel."""

_MAX_SCANNED_ROWS = 20_000
_MAX_DEVICE_PERIOD = 0.2
"""Seconds. A dialect's time unit is the first that gives a shorter step."""
_ZERO = re.compile(r"0+([.,]0*)?")
_TIME_NAME = re.compile(
    r"(sys|system|unix|epoch|utc|gps|lsl|local|lcl|sim|elapsed|rel|relative|recording|sample|date)*"
    rf"(time|timestamps?|times|ts|t|elapsed|epochtime|zeit)(utc|unix|elapsed|in)*({'|'.join(SECONDS_PER_UNIT)})?"
    r"|secs?|(milli|micro)?seconds|millis|ms|minutes|date"
)


def find_named_column(table: TableLayout, names: list[str], time_column: str) -> int | None:
    """Return the index in `names` that --time-column `time_column` selects; `None` for "none"."""
    if time_column.strip().casefold() == "none":
        return None
    for index, name in sorted(enumerate(names), key=lambda item: item[1] != time_column):
        if split_words(time_column) in (split_words(name), split_words(f"{name} {table.units[index]}")):
            return index
    suggestion = format_suggestion(time_column, names)
    raise table.create_error(table.header_line or 1, f"there is no column {time_column!r}. {suggestion}")


def list_time_candidates(table: TableLayout, dialect: TableDialect, has_rate: bool) -> list[int]:
    """Return the indices of the columns that may be the time, best first.

    Unless `has_rate`, they end with any column that has "timestamp" in its name.
    """
    normalized = ["".join(split_words(name)) for name in table.names]
    candidates = [index for index, name in enumerate(normalized) if _TIME_NAME.fullmatch(name)]
    for _, cells in table.leading_rows[:1]:
        candidates = [i for i in candidates if normalized[i] != "date" or ":" in "".join(cells[i : i + 1])]
        leading_cells = enumerate(cells[: min(2, len(normalized))])
        candidates += [index for index, cell in leading_cells if ":" in cell and is_date_or_time(cell)]
    # A lone "T" may be a temperature, and "ms" the fraction of another column.
    candidates.sort(key=lambda index: normalized[index] in ("t", "ts", "ms"))
    preferred = [index for pattern in dialect.time_columns for index in find_columns(table, pattern)]
    fallbacks = [index for index, name in enumerate(normalized) if "timestamp" in name and not has_rate]
    return list(dict.fromkeys(preferred + candidates + fallbacks))


def is_unset_clock(table: TableLayout, index: int) -> bool:
    """Return whether the column at `index` is 0 or empty on each of the first rows, of which there are several."""
    return len(table.leading_rows) > 1 and all(map(_ZERO.fullmatch, _read_filled_cells(table, index)))


def rates_agree(rate: float, other: float) -> bool:
    """Return whether `rate` and `other` differ by 2% at most."""
    return math.isclose(rate, other, rel_tol=0.02)


def describe_implausible_rate(channels: Sequence[Channel], rate: float) -> str:
    """Return a phrase such as "'ECG' 2 Hz" if no device samples one of `channels` at `rate` Hz, or else ""."""
    stream = Stream("", tuple(channels), rate)
    for channel in channels if rate else ():
        min_rate = get_kind(guess_signal_kind(stream, channel) or "other").min_rate
        if min_rate and not min_rate / 2 <= rate <= MAX_PLAUSIBLE_RATE:
            return f"{channel.name!r} {rate:g} Hz"
    return ""


def _read_filled_cells(table: TableLayout, index: int) -> Iterator[str]:
    cells = (row.cells[index] for row in islice(table.read_rows(), _MAX_SCANNED_ROWS))
    return (cell for cell in cells if cell.casefold() not in MISSING_VALUES)


def _find_minute_runs(cells: Sequence[str] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the seconds field of each of `cells`, and whether the rest of it equals the previous cell's."""
    text = "\0".join(cells.tolist() if isinstance(cells, np.ndarray) else cells) + "\0"
    seconds, is_continuation = np.empty(len(cells)), np.empty(len(cells), bool)
    split_clock_seconds(np.frombuffer(text.encode(), np.uint8), seconds, is_continuation)
    return seconds, is_continuation


class TimeColumn:
    """Converts the column at `index` to seconds. `rate` is the user's --rate, and `channels` are the signals."""

    def __init__(
        self,
        table: TableLayout,
        index: int,
        dialect: TableDialect,
        rate: float | None,
        channels: Sequence[Channel],
        warn: Callable[[str, int, str], None],
    ) -> None:
        self._table, self.index, self._rate, self._channels, self._warn = table, index, rate, channels, warn
        self._name = table.names[index]
        is_dialect_column = any(index in find_columns(table, pattern) for pattern in dialect.time_columns)
        self._dialect_units = dialect.time_units if is_dialect_column else ()
        self.is_text = any(map(is_date_or_time, islice(_read_filled_cells(table, index), 5)))
        self._date_parser = DateTimeParser()
        self._seconds_per_unit = 1.0 if self.is_text else None
        origin_columns = find_columns(table, dialect.origin_column) if is_dialect_column else []
        self._origin: float | None = None
        if origin_columns and not self.is_text:
            with suppress(ValueError):
                cell = next(_read_filled_cells(table, origin_columns[0]), "")
                self._origin = DateTimeParser().parse_timestamp(cell)
        self._offset: float | None = None

    def create_error(self, line: int, message: str) -> InputError:
        """Return an error about this column's cell on `line`."""
        return self._table.create_error(line, f"in column {self._name!r}, {message} {TIME_COLUMN_HINT}")

    def parse_cells(self, lines: Sequence[int], column: Sequence) -> np.ndarray:
        """Return the values of `column` in its own unit, with NaN where the time is missing."""
        if not self.is_text:
            return np.array(column, float)
        values = np.full(len(lines), math.nan)
        if lines[-1] < MIN_KERNEL_LINE:
            seconds, is_continuation = values, np.zeros(len(lines), bool)
        else:
            seconds, is_continuation = _find_minute_runs(column)
        for row, end in pairwise([*np.flatnonzero(~is_continuation).tolist(), len(lines)]):
            cell = column[row].strip()
            try:
                if end - row > 1:
                    values[row:end] = self._date_parser.parse_timestamps(cell, seconds[row:end])
                elif cell.casefold() not in MISSING_VALUES:
                    values[row] = self._date_parser.parse_timestamp(cell)
            except ValueError as error:
                raise self.create_error(lines[row], f"{error}. Write it as 2024-01-31 13:05:00.") from None
        return values

    def convert_to_seconds(self, values: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
        """Return finite `values` in seconds. The first call infers the unit from the rows that are `is_sample`."""
        unit = self._seconds_per_unit or self._infer_unit(values[is_sample] if is_sample.any() else values)
        self._seconds_per_unit = unit
        timestamps = values / round(1 / unit, 6) if unit < 1 else values * unit
        if self._offset is None:
            self._offset = 0.0 if self._origin is None else self._origin - timestamps.item(0)
        return timestamps + self._offset

    def _infer_unit(self, values: np.ndarray) -> float:
        """Return the seconds per unit of `values`."""
        name, rate = self._name, self._rate
        if stated_unit := parse_time_unit(name, self._table.units[self.index]):
            return stated_unit
        step = 1 / (estimate_rate(values) or math.inf) or float(np.ptp(values)) / max(len(values) - 1, 1)
        if units := self._dialect_units:
            return next((unit for unit in units if step * unit < _MAX_DEVICE_PERIOD), units[-1])
        for unit in (1.0, 1e-3, 1e-6, 1e-9):
            is_unix = 9e8 < values[0] * unit < 4e9 and step * unit <= 100
            if rates_agree(step * unit * rate, 1) if rate else is_unix:
                return unit
        if rate and step == 1 and values[0] < 9e8:  # A sample counter.
            return 1 / rate
        if rate or not step:
            return 1.0
        implausible_rate = describe_implausible_rate(self._channels, estimate_rate(values))
        if 5e-5 < step < 0.9 and not implausible_rate:
            return 1.0
        message = f"column {name!r} has no unit and advances by {step:g} a row. "
        if implausible_rate:
            message += f"That is ambiguous: seconds would make {implausible_rate}. "
        message += f"Head it '{name} (s)' or '{name} (ms)', or give --rate."
        if rate is None and (implausible_rate or not 0.9 <= step <= 1.1):
            raise self._table.create_data_error(message)
        self._warn("unit", self._table.data_line, f"{message} It was read as seconds.")
        return 1.0
