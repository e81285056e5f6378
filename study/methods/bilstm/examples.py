"""A table of labelled sequences, with a row for each sequence or a row for each operation."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unicodedata import normalize

from ....drivers.files.tabular.table import TableRow
from ....drivers.files.tabular.times import SECONDS_PER_UNIT, DateTimeParser, parse_duration, parse_time_unit
from ....models.procedures.model import ProcedureFile
from ...data.columns import TableReader, build_heading_table, has_any_column, normalize_heading

_SYNONYMS = {
    "participant": "participant participantid subject subjectid pilot pilotid person",
    "label": "label intent intention class procedure activity goal task",
    "sequence": "sequence sequenceid seq trial trialid run recording video flight",
    "operations": "operations actions events steps operationsequence",
    "operation": "operation action event",
    "condition": "condition testcondition",
    "time": "time start timestamp starttime onset startframe order step position",
}
_HEADINGS = build_heading_table(_SYNONYMS, {"time": SECONDS_PER_UNIT})
_HEADER_REMEDY = (
    "The header needs participant, label and operations, or participant, sequence, label and operation."
)
_PUNCTUATION = re.compile(r"[,;\n]")


@dataclass(frozen=True)
class LabelledSequence:
    """A labelled sequence of operations."""

    operations: tuple[str, ...]
    label: str
    participant: str
    condition: str = ""
    procedures: tuple[ProcedureFile, ...] = field(default=(), compare=False, repr=False)
    """The procedure files that ran when it was recorded."""
    file: str = field(default="", compare=False, repr=False)
    """The path of its flight, if it has one."""


def is_sequence_table(path: Path) -> bool:
    """Return whether the table at `path` has a column of operations."""
    return has_any_column(path, _HEADINGS, "operation", "operations")


def read_sequences(path: Path) -> list[LabelledSequence]:
    """Return the sequences in order of first appearance. Names that differ only in letter case are merged."""
    reader = _SequenceReader(path)
    read = reader.read_operation_rows if "operation" in reader.columns else reader.read_sequence_rows
    return list(read(reader.read_rows("sequence or operation")))


class _SequenceReader(TableReader):
    def __init__(self, path: Path) -> None:
        super().__init__(path, _HEADINGS)
        columns, keys = self.columns, map(normalize_heading, self.table.names)
        if "operations" in columns and "sequence" not in columns:
            columns.pop("operation", None)
        if not columns.keys() & {"operation", "operations", "time"} and "sequence" in keys:
            columns["operations"] = columns["sequence"]
        third_column = "sequence" if "operation" in columns else "operations"
        self.require_columns(("participant", "label", third_column), _HEADER_REMEDY)

    def read_sequence_rows(self, rows: list[TableRow]) -> Iterator[LabelledSequence]:
        """Yield the sequences of a table with a row per sequence."""
        index = self.columns["operations"]
        cells = [_PUNCTUATION.split(self.get_required_cell(row, "operations")) for row in rows]
        # Where punctuation separates names of several words, a cell without punctuation is one such name.
        has_spaced_names = any(len(name.split()) > 1 for names in cells if len(names) > 1 for name in names)
        cells = cells if has_spaced_names else [" ".join(names).split() for names in cells]
        sequences = [tuple(" ".join(name.split()) for name in names if name.strip()) for names in cells]
        if index == self.columns.get("sequence") and max(map(len, sequences)) < 2:
            self.reject_header(f"there is no 'operation' column. {_HEADER_REMEDY}")
        for row, operations in zip(rows, sequences, strict=True):
            if not operations:
                self.reject_row(row, "there are no operations. List them, or remove the row.")
            if self.table.names[index + 1 : index + 2] == [""] and row.cells[index + 1]:
                self.reject_row(row, "the operations fill several cells. Put them in one.")
            label, participant = self.read_name(row, "label"), self.read_name(row, "participant")
            yield LabelledSequence(operations, label, participant, self._read_condition([row]))

    def read_operation_rows(self, rows: list[TableRow]) -> Iterator[LabelledSequence]:
        """Yield the sequences of a table with a row per operation."""
        for (participant, sequence), group in self.group_rows(rows, "participant", "sequence").items():
            label = self.read_name(group[0], "label")
            for row in group:
                if (other := self.read_name(row, "label")) != label:
                    conflict = f"is {other!r} here but {label!r} on line {group[0].line}"
                    remedy = "Give each sequence one label and a name of its own."
                    self.reject_row(row, f"sequence {sequence!r} of {participant} {conflict}. {remedy}")
            if "time" in self.columns:
                group.sort(key=partial(self._read_time, DateTimeParser()))
            operations = tuple(" ".join(self.get_required_cell(row, "operation").split()) for row in group)
            yield LabelledSequence(operations, label, participant, self._read_condition(group))

    def _read_condition(self, rows: list[TableRow]) -> str:
        """Return the distinct conditions in `rows`. Both the column and its cells are optional."""
        cells = [self.get_cell(row, "condition") for row in rows]
        return " + ".join(dict.fromkeys(" ".join(cell.lower().split()) for cell in cells if cell.strip()))

    def get_required_cell(self, row: TableRow, column: str) -> str:
        return normalize("NFC", super().get_required_cell(row, column))

    def _read_time(self, calendar: DateTimeParser, row: TableRow) -> float:
        cell, index = self.get_required_cell(row, "time"), self.columns["time"]
        unit = parse_time_unit(self.table.names[index], self.table.units[index]) or 1.0
        with suppress(ValueError):
            if math.isfinite(seconds := parse_duration(cell, self.table.decimal, unit)):
                return seconds
        try:
            return calendar.parse_timestamp(cell)
        except ValueError as error:
            self.reject_row(row, f"{error}. Give a number, h:mm:ss or an ISO date and time.")
