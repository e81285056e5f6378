"""The table that lists each recording's participant and labelled intervals."""

import math
import re
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple, NoReturn

from ...bus.streams import MAX_RATE, Kind
from ...core.errors import InputError, format_suggestion
from ...drivers.files.registry import add_omitted_suffix
from ...drivers.files.tabular.table import TableLayout, TableRow, parse_number, read_first_lines, split_words
from ...drivers.files.tabular.times import SECONDS_PER_UNIT, parse_duration, parse_time_unit
from ...dsp.kinds.registry import list_kind_names
from .columns import TableReader, build_heading_table, has_any_column

_SYNONYMS = {
    "file": "file filename filepath path recording record",
    "participant": "participant participantid subject subjectid pilot pilotid person",
    "start": "start starttime onset begin from",
    "end": "end endtime stop stoptime offset finish to",
    "duration": "duration length",
    "label": "label class condition state",
    "rate": "rate samplerate samplingrate fs",
    **{kind: kind.replace("_", "") for kind in list_kind_names()},
}
_UNITS = {"start": SECONDS_PER_UNIT, "end": SECONDS_PER_UNIT, "duration": SECONDS_PER_UNIT, "rate": ["hz"]}
_HEADINGS = build_heading_table(_SYNONYMS, _UNITS)


class LabelledInterval(NamedTuple):
    """A labelled part of a flight."""

    start: float
    """Seconds from the recording's first sample."""
    end: float
    """`math.inf` for the end of the recording."""
    label: str
    line: int
    """Its line in the manifest, or 0."""


@dataclass(frozen=True)
class StudyFlight:
    """One recording of a study, with its participant, its labelled intervals and how to read it."""

    path: Path
    participant: str
    intervals: list[LabelledInterval]
    rate: float | None = None
    """For a table of samples that has no time column."""
    kinds: dict[str, Kind] = field(default_factory=dict)
    """By channel name."""
    companion_paths: tuple[Path, ...] = ()
    """Further files of the same flight: its later parts, or others on the same clock."""
    time_column: str | None = None
    """For a table of samples whose time column is not recognised."""
    sample_digest: str = ""
    """A hash of its samples. `Study.list_sessions` sets this field and the following ones."""
    duplicate_of: Path | None = None
    """Another flight with the same samples, if this one is excluded for that."""
    conflict: str = ""
    """A message if the recording and its path name different participants."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The main file, and then its companions."""
        return self.path, *self.companion_paths


def read_manifest(path: Path, *, read_labels: bool = True, require_files: bool = True) -> list[StudyFlight]:
    """Return one flight per file, in order of first appearance, from a table with a row per interval.

    Without `read_labels`, intervals are ignored. With `require_files`, a missing file is an error.
    """
    reader = _ManifestReader(path, read_labels, require_files)
    flights: dict[Path, StudyFlight] = {}
    for row in reader.read_rows("labelled interval"):
        flight = reader.read_flight(row)
        key = flight.path.resolve()
        flights[key] = reader.merge_flights(flights[key], flight, row) if key in flights else flight
    if read_labels:
        for flight in flights.values():
            _check_overlaps(reader.table, flight)
    return list(flights.values())


def is_manifest(path: Path) -> bool:
    """Return whether the table at `path` lists files, as opposed to samples. A missing one may."""
    return _may_have_column(path, "file")


def has_study_columns(path: Path) -> bool:
    """Return whether the table at `path` may be a manifest, or a table of sequences or fixations."""
    return _may_have_column(path, "file", "participant", "start", "duration")


def _may_have_column(path: Path, *columns: str) -> bool:
    """Return whether the table at `path` has any of the manifest's `columns`, or does not exist."""
    try:
        # Finding the header of a table that has none of these headings would take far longer.
        text = "".join(read_first_lines(path, 50)).casefold()
        words = (word for column in columns for word in _SYNONYMS[column].split())
        return any(word in text for word in words) and has_any_column(path, _HEADINGS, *columns)
    except InputError:
        return not path.is_file()


def has_intervals(path: Path) -> bool:
    """Return whether the manifest has intervals, and not only files and participants."""
    return "start" in _ManifestReader(path, read_labels=False, require_files=False).columns


def has_label_columns(path: Path) -> bool:
    """Return whether the manifest has any column of a labelled interval."""
    columns = _ManifestReader(path, read_labels=False, require_files=False).columns
    return not columns.keys().isdisjoint(("start", "end", "duration", "label"))


class _ManifestReader(TableReader):
    """Reads each row as a flight with one interval."""

    def __init__(self, path: Path, read_labels: bool, require_files: bool) -> None:
        super().__init__(path, _HEADINGS)
        self.read_labels, self.require_files = read_labels, require_files
        end = "duration" if "duration" in self.columns else "end"
        # Without any of the three time columns, a label covers the whole recording.
        times = ("start", end) if self.columns.keys() & {"start", "end", "duration"} else ()
        labels = (*times, "label") if read_labels else ()
        remedy = "The header needs file and participant and, without --labels, also start, end and label."
        self.require_columns(("file", "participant", *labels), remedy)

    def read_flight(self, row: TableRow) -> StudyFlight:
        kinds: dict[str, Kind] = {}
        for kind in list_kind_names():
            # A "flight" column numbers the flights far more often than it names a channel.
            channel = "" if kind == "flight" else self.get_cell(row, kind)
            if channel not in ("", "-") and kinds.setdefault(channel, kind) != kind:
                self.reject_row(row, f"{channel!r} is both {kinds[channel]} and {kind}. Keep one.")
        cells = re.split(r"\s+\+\s+", self.get_required_cell(row, "file"))
        path, *companions = (self._resolve_path(row, cell) for cell in cells)
        intervals = [self._read_interval(row)] if self.read_labels else []
        participant = self.read_name(row, "participant")
        return StudyFlight(path, participant, intervals, self._read_rate(row), kinds, tuple(companions))

    def get_required_cell(self, row: TableRow, column: str) -> str:
        # Unlike in other tables, a cell such as "-" or "null" is a valid name.
        if not (cell := self.get_cell(row, column)):
            self.reject_row(row, f"the {column} is empty. Fill it in on every row.")
        return cell

    def _resolve_path(self, row: TableRow, cell: str) -> Path:
        path = self.table.path.parent / cell.replace("\\", "/")
        try:
            for candidate in (path, add_omitted_suffix(path)):
                if candidate.is_file():
                    return candidate
            hint = format_suggestion(path.name, sorted(other.name for other in path.parent.iterdir()))
        except OSError:
            hint = "Paths are relative to the manifest."
        if self.require_files:
            self.reject_row(row, f"there is no file {cell[:200]!r} in {path.parent}. {hint}")
        return path

    def _read_seconds(self, row: TableRow, column: str, default: float) -> float:
        if not (cell := self.get_cell(row, column)):
            return default
        index = self.columns[column]
        name, declared_unit = self.table.names[index], self.table.units[index]
        unit = parse_time_unit(name, declared_unit)
        if declared_unit and not unit and ":" not in cell:
            self.reject_row(row, f"{name} is in {declared_unit!r}. Give it in s or min, or as m:ss.")
        if split_words(declared_unit) in (["h", "mm"], ["hh", "mm"]) and cell.count(":") == 1:
            cell += ":00"
        try:
            seconds = parse_duration(cell, self.table.decimal, unit or 1.0)
        except ValueError as error:
            self.reject_row(row, f"{name} {error}. Give seconds, m:ss or h:mm:ss.")
        if seconds < 0:
            self.reject_row(row, f"{name} {cell!r} is negative. Count from the first sample.")
        return default if math.isnan(seconds) else seconds

    def _read_interval(self, row: TableRow) -> LabelledInterval:
        start = self._read_seconds(row, "start", 0.0)
        end = self._read_seconds(row, "end", math.nan)
        if math.isnan(end):
            end = round(start + self._read_seconds(row, "duration", math.inf), 9)
        if end <= start:
            self.reject_row(row, f"the end ({end:g} s) is not after the start ({start:g} s). Correct one.")
        return LabelledInterval(start, end, self.read_name(row, "label"), row.line)

    def _read_rate(self, row: TableRow) -> float | None:
        cell = self.get_cell(row, "rate")
        try:
            rate = parse_number(cell.casefold().removesuffix("hz").strip(), self.table.decimal)
        except ValueError as error:
            self.reject_row(row, f"rate {error}. Give samples per second.")
        if rate <= 0 or rate > MAX_RATE:
            self.reject_row(row, f"rate {cell!r} is not above 0 and at most {MAX_RATE:g} Hz. Correct it.")
        return None if math.isnan(rate) else rate

    def merge_flights(self, flight: StudyFlight, addition: StudyFlight, row: TableRow) -> StudyFlight:
        """Return `flight` extended by `addition`, which was read from a later `row` of the same file."""

        def reject_conflict(subject: str, earlier: object, current: object) -> NoReturn:
            conflict = f"{subject} {current!r} here but {earlier!r} above"
            self.reject_row(row, f"{flight.path.name} has {conflict}. Make its rows agree.")

        if addition.participant != flight.participant:
            reject_conflict("participant", flight.participant, addition.participant)
        if flight.rate and addition.rate and addition.rate != flight.rate:
            reject_conflict("rate", flight.rate, addition.rate)
        for (channel, kind), (old_channel, old_kind) in product(addition.kinds.items(), flight.kinds.items()):
            if (old_channel == channel) != (old_kind == kind):
                reject_conflict("channel", f"{old_kind} = {old_channel}", f"{kind} = {channel}")
        flight.intervals.extend(addition.intervals)
        companions = {path.resolve(): path for path in (*flight.companion_paths, *addition.companion_paths)}
        rate, kinds = flight.rate or addition.rate, flight.kinds | addition.kinds
        return replace(flight, rate=rate, kinds=kinds, companion_paths=tuple(companions.values()))


def _check_overlaps(table: TableLayout, flight: StudyFlight) -> None:
    latest_ending, *others = sorted(flight.intervals, key=lambda interval: interval.start)
    for interval in others:
        if interval.start < latest_ending.end - 1e-6 and interval.label != latest_ending.label:
            other = f"{latest_ending.label!r} on line {latest_ending.line}"
            problem = f"{interval.label!r} starts at {interval.start:g} s, inside {other}"
            remedy = f"Give each moment of {flight.path.name} one label."
            raise table.create_error(interval.line, f"{problem}. {remedy}")
        latest_ending = max(latest_ending, interval, key=lambda candidate: candidate.end)
