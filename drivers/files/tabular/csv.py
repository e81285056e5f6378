"""Reads a table with a row per sample. It is parsed once, into a temporary file."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ....bus.streams import MAX_RATE, Channel, Kind, Stream
from ....core.errors import InputError, format_suggestion
from ....dsp.units import convert_intervals_to_seconds
from ...kinds import guess_kind
from ...profiles.matching import find_ignored_columns
from ...stream_xml import make_unique_names
from ..compression import strip_compression_suffix
from ..recording import STATUS_STREAM_TYPE, Recording, Track
from .columns import BLOCK_BYTES, EVENT_NAME_PATTERN, ColumnParser, TextColumnFoundError
from .dialects import TableDialect, find_columns, find_dialect
from .markers import MarkerColumn, find_filled_cells, sort_markers
from .preamble import find_stated_rate, open_sample_table
from .rates import split_rates
from .row_rules import RowRules
from .series import SeriesSplitter, find_series_columns
from .table import TableLayout, is_date_or_time, is_text
from .time_column import (
    TIME_COLUMN_HINT,
    TimeColumn,
    describe_implausible_rate,
    find_named_column,
    is_unset_clock,
    list_time_candidates,
    rates_agree,
)
from .time_repair import TimeOrderError, TimeRepairer
from .times import MONTHS, estimate_rate

MAX_TEXT_COLUMNS = 256

_CLOCK_CHARACTERS = re.compile(rf"([-+\d:.,/ TZ]++|[ap]m|({'|'.join(MONTHS)})[a-z]*+)++", re.IGNORECASE)


def read_csv(
    path: Path,
    *,
    rate: float | None = None,
    time_column: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
) -> Recording:
    """Read a numeric track for each rate, and a track of markers for each text column.

    `time_column` is a column's name, or "none". Without such a column `rate` (Hz) is required, unless the file
    states it or holds only beat intervals, by their name or by `kinds`. With a `rate` of 0, timestamps are row
    indices.
    """
    if rate is not None and not 0 <= rate <= MAX_RATE:
        raise InputError(f"{path}: --rate {rate:g} is out of range. Give 0 to {MAX_RATE:g} Hz.")
    table = open_sample_table(path)
    dialect, names = find_dialect(table), make_unique_names(table.names)
    header = Stream(strip_compression_suffix(path).stem, tuple(map(Channel, names)), 0.0)
    ignored_columns, time_index = find_ignored_columns(header), None
    if time_column is not None:
        time_index = find_named_column(table, names, time_column)
    else:
        for index in list_time_candidates(table, dialect, has_rate=rate is not None):
            if not is_unset_clock(table, index):
                time_index = index
                break
            ignored_columns.add(index)
    if time_index is not None:
        ignored_columns = (ignored_columns | _find_clock_columns(table)) - {time_index}
        ignored_columns |= find_series_columns(table, dialect).keys()
    elif not rate and (stated_rate := find_stated_rate(table)):
        rate = stated_rate
    elif rate is None and not _is_interval_list(header, kinds or {}):
        raise InputError(
            f"{path}: there is no time column. Give the samples per second with --rate, "
            f"or name the column with --time-column. {format_suggestion('', names)}"
        )
    text_columns = (
        ignored_columns | set(find_columns(table, dialect.text_columns)) | _find_event_columns(table)
    )
    text_columns.discard(time_index)
    table = dataclasses.replace(table, names=names)
    while True:
        with suppress(TextColumnFoundError):
            return _CsvReader(table, dialect, time_index, rate, text_columns, ignored_columns).read()


def _find_clock_columns(table: TableLayout) -> set[int]:
    """Return the indices of the columns that hold only dates, times of day or UTC offsets in the first rows."""
    columns = set()
    for index, name in enumerate(table.names):
        cells = filter(None, ("".join(row.cells[index : index + 1]) for row in table.leading_rows))
        if is_date_or_time(next(cells, "")) and not EVENT_NAME_PATTERN.search(name):
            columns |= {index} if all(map(_CLOCK_CHARACTERS.fullmatch, cells)) else set()
    return columns


def _find_event_columns(table: TableLayout) -> set[int]:
    """Return the indices of the event columns whose first cell is text. Parsing would find them, but then restart."""
    cells = table.leading_rows[0].cells if len(table.leading_rows) > 1 else []
    return {
        index
        for index, (name, cell) in enumerate(zip(table.names, cells, strict=False))
        if EVENT_NAME_PATTERN.search(name) and cell != name and is_text(cell)
    }


def _is_interval_list(header: Stream, kinds: Mapping[str, Kind]) -> bool:
    """Return whether the only channel of `header` holds the intervals between heartbeats."""
    if len(header.channels) != 1:
        return False
    channel = header.channels[0]
    keys = {name.casefold() for name in (channel.name, header.name, f"{header.name}.{channel.name}")}
    stated_kinds = (kind for name, kind in kinds.items() if name.casefold() in keys)
    return next(stated_kinds, guess_kind(header, channel)) == "rr"


class _CsvReader(ColumnParser):
    """One pass over `table`. `ignored_columns` are those of `text_columns` that give no markers."""

    time_hint = f" {TIME_COLUMN_HINT}"

    def __init__(
        self,
        table: TableLayout,
        dialect: TableDialect,
        time_index: int | None,
        rate: float | None,
        text_columns: set[int],
        ignored_columns: set[int],
    ) -> None:
        super().__init__(table, time_index, text_columns)
        self.dialect, self.rate = dialect, rate
        self.channels = tuple(Channel(self.names[i], unit=table.units[i]) for i in self.numeric_columns)
        if (count := len(text_columns - ignored_columns)) > MAX_TEXT_COLUMNS:
            raise table.create_data_error(
                f"{count} text columns are more than {MAX_TEXT_COLUMNS}. Remove some."
            )
        self.markers = {index: MarkerColumn() for index in sorted(text_columns - ignored_columns)}
        self.series = SeriesSplitter(table, dialect if time_index is not None else TableDialect())
        self.row_rules = RowRules(table, dialect, self.numeric_columns)
        self.repairer, self.last_timestamp = TimeRepairer(self.warn), 0.0
        self.row_count = self.untimed_row_count = self.leading_untimed_count = self.first_untimed_line = 0
        self.time_column = None
        if time_index is not None:
            self.time_column = TimeColumn(table, time_index, dialect, rate, self.channels, self.warn)
            self.skips_repeated_headers = True
            if self.time_column.is_text:
                self.string_columns.add(time_index)

    def read(self) -> Recording:
        table = self.table
        try:
            for lines, columns in self.read_blocks(BLOCK_BYTES):
                self._append_block(lines, columns)
            self.repairer.finish()
        except TimeOrderError as error:
            assert self.time_column
            message = f"the time goes back {error.seconds:g} s. Sort the rows, or split the file."
            if error.seconds < 0:
                message = (
                    f"the last time is {-error.seconds:g} s after the previous one. Remove any row of totals."
                )
            raise self.time_column.create_error(error.line, message) from None
        if self.time_column and self.untimed_row_count > self.row_count + self.leading_untimed_count:
            message = "the time is missing, as on most rows. Fill it in."
            raise self.time_column.create_error(self.first_untimed_line, message)
        if not self.row_count or not (self.numeric_columns or self.markers):
            raise table.create_data_error(
                "there are no samples. Save a row per sample and a column per signal."
            )
        if count := self.untimed_row_count - self.leading_untimed_count:
            message = f"{count} row(s) have no time, and were left out. This is the first."
            self.warn("missing time", self.first_untimed_line, message)
        if count := self.leading_untimed_count:
            self.warn(
                "untimed", table.data_line, f"the first {count} row(s) have no time, and were left out."
            )
        tracks = self._create_signal_tracks()
        for index, column in self.markers.items():
            name = self.names[index]
            is_label = EVENT_NAME_PATTERN.search(name) or index in find_columns(
                table, self.dialect.text_columns
            )
            if column.is_mostly_numbers() and not is_label:
                remedy = "If it is a signal, leave only plain numbers in it."
                self.warn(f"text {name}", table.data_line, f"column {name!r} was read as text. {remedy}")
            track = column.create_track(name, self.row_count, has_no_signals=not self.numeric_columns)
            if self.dialect.has_status_text:
                track = dataclasses.replace(track, stream=replace(track.stream, type=STATUS_STREAM_TYPE))
            if track.sample_count:
                tracks.append(sort_markers(track) if self.repairer.has_unordered_events else track)
        return Recording(table.path, "CSV", tracks, list(self.warnings.values()))

    def _append_block(self, lines: Sequence[int], columns: list) -> None:
        self.row_rules.check_single_recording(lines, columns)
        if self.time_column:
            times = self.time_column.parse_cells(lines, columns[self.time_column.index])
            if not (is_timed := np.isfinite(times)).all():
                self._count_untimed_rows(lines, is_timed)
                if not is_timed.any():
                    return
                lines, times = np.asarray(lines)[is_timed].tolist(), times[is_timed]
                columns = [np.asarray(c, getattr(c, "dtype", object))[is_timed] for c in columns]
            values = self.stack_numbers(columns, len(lines))
            is_sample = self._find_sample_rows(columns, values)
            timestamps = self.time_column.convert_to_seconds(times, is_sample)
            timestamps = self.repairer.repair_block(lines, timestamps, is_sample)
            timestamps = self.row_rules.backdate_beats(timestamps, values)
            self.row_rules.mask_flagged_values(values, columns)
            self.series.append(timestamps, values, columns, is_sample)
        else:
            values = self.stack_numbers(columns, len(lines))
            if self.rate is None:
                intervals = np.nan_to_num(convert_intervals_to_seconds(values.sum(axis=1)), posinf=0).clip(0)
                timestamps = self.last_timestamp + intervals.cumsum()
                self.last_timestamp = timestamps.item(-1)
            else:
                timestamps = (self.row_count + np.arange(len(lines))) / (self.rate or 1.0)
            self.series.append(timestamps, values, columns, np.ones(len(lines), bool))
        for index, column in self.markers.items():
            column.append(timestamps, columns[index])
        self.row_count += len(lines)

    def _count_untimed_rows(self, lines: Sequence[int], is_timed: np.ndarray) -> None:
        start = 0 if self.row_count else int(np.append(is_timed, True).argmax())
        self.leading_untimed_count += start
        self.untimed_row_count += int(np.count_nonzero(~is_timed))
        if not (self.first_untimed_line or is_timed[start:].all()):
            self.first_untimed_line = lines[start + int(is_timed[start:].argmin())]

    def _find_sample_rows(self, columns: list, values: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that are samples. The others hold only an event, or another sensor."""
        is_sample = np.ones(len(values), bool)
        has_value = np.zeros(len(values), bool)
        for index in set(find_columns(self.table, self.dialect.sample_value_columns)) - self.string_columns:
            has_value |= ~np.isnan(columns[index])
        for pattern, text in self.dialect.sample_cells:
            for index in self.text_columns.intersection(find_columns(self.table, pattern)):
                matching = {cell for cell in set(columns[index]) if cell.split() == text.split()}
                is_match = np.fromiter(map(matching.__contains__, columns[index]), bool, len(values))
                is_sample &= is_match | has_value if text else is_match
        if (
            self.markers
            and np.isnan(values).any()
            and not (has_numbers := ~np.isnan(values).all(axis=1)).all()
        ):
            for index in self.markers:
                is_filled = find_filled_cells(columns[index])
                # A column that most samples fill is a state, and its row without numbers is a missing sample.
                if 2 * np.count_nonzero(is_filled & has_numbers) <= np.count_nonzero(has_numbers):
                    is_sample &= has_numbers | ~is_filled
        return is_sample

    def _create_signal_tracks(self) -> list[Track]:
        name = strip_compression_suffix(self.table.path).stem
        track, *others = self.series.create_tracks(Stream(name, self.channels, float(self.rate or 0)))
        if self.time_column:
            split = partial(split_rates, has_even_rows=False, get_main_rate=self._determine_rate)
            tracks = [part for series in (track, *others) for part in split(series)]
        elif self.rate:
            tracks = split_rates(track, has_even_rows=True, get_main_rate=lambda _: track.stream.rate)
            if (stated_rate := find_stated_rate(self.table)) and not rates_agree(stated_rate, self.rate):
                self.warn(
                    "rate", 1, f"the file states {stated_rate:g} Hz, but --rate {self.rate:g} was used."
                )
        else:
            return [track] if self.channels else []
        kept_names = {channel.name for kept in tracks for channel in kept.stream.channels}
        if empty_names := [repr(channel.name) for channel in self.channels if channel.name not in kept_names]:
            message = f"columns without any value were left out: {', '.join(empty_names)}."
            self.warn("empty", self.table.header_line or 1, message)
        for stream in (first.stream for first in tracks[:1] if self.rate is None):
            if phrase := describe_implausible_rate(stream.channels, stream.rate):
                message = f"the time column makes {phrase}, which is implausible. Check its unit."
                self.warn("unit", self.table.data_line, message)
        return tracks

    def _determine_rate(self, timestamps: np.ndarray) -> float:
        if not self.rate and find_columns(self.table, self.dialect.irregular_columns):
            return 0.0
        rate, span = estimate_rate(timestamps), float(np.ptp(timestamps))
        measured_rate = rate or ((len(timestamps) - 1) / span if span else 0.0)
        if abs(measured_rate - self.dialect.nominal_rate) < 0.15 * self.dialect.nominal_rate:
            rate = measured_rate = self.dialect.nominal_rate
        if measured_rate > MAX_RATE or (not span and len(timestamps) > 1):
            raise self.table.create_data_error(
                f"the time hardly advances. Check its unit. {TIME_COLUMN_HINT}"
            )
        if self.rate and measured_rate and not rates_agree(measured_rate, self.rate):
            raise InputError(
                f"{self.table.path}: the time column gives {measured_rate:g} Hz, but --rate says {self.rate:g}. "
                "Leave out --rate, or give --time-column none to ignore the column."
            )
        return rate or float(self.rate or 0)
