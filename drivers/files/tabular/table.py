"""Detects the separator, header and decimal mark of delimited text, and parses its rows and numbers."""

import csv
import math
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ....bus.streams import MAX_CHANNELS
from ....core.errors import InputError
from .text import MAX_LINE_LENGTH, create_line_error, read_lines

MAX_PREAMBLE_LINES = 200
MISSING_VALUES = frozenset(
    ["", "-", "--", "\u2013", "\u2014", ".", "?", "na", "n/a", "#n/a", "<na>", "nan", "null"]
)

_SEPARATORS = "\t;|, "  # In order of priority: commas and spaces also occur inside cells.
_COMMENT = re.compile(r"\s*(#(?!N/A|[A-Z/0]+[!?]|[\d,;\t])|%|//)[#%\s]*")
_WIDE_BRACKETS = str.maketrans("\uff08\uff09\uff3b\uff3d", "()[]")
_TIME = re.compile(r"\d:\d\d|^\d+[-/.]\d+[-/.]\d+$")
_GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \xa0\u202f\u2019])\d{3}(\1\d{3})*(?!\1)([.,]\d+)?")
_COMMA_NUMBER = re.compile(r"-?\d+(,\d+([eE].\d+)?)?")
_UNIT = re.compile(
    r"-|[(\[].*[)\]]|[mun\u00b5\u03bck]?(s|sec|v|g|m|hz|ohm|pa)|(milli)?(second|volt)s|min|bpm|rpm|%|a\.?u\.?"
    r"|deg\w*|\u00b0\w?|rad|ft|feet|kts?|knots|fpm|px|\w+/(s|min|h)\S?|hh:mm:ss"
    r"|[km]?ohms|m/\(?s\^2\)?|no_units|local_flux|yyyy\W.*",
    re.IGNORECASE,
)
_METADATA = re.compile(r":=|[:=]\s*\d|^\W*(labels|units)\s*[:=]", re.IGNORECASE)


class TableRow(NamedTuple):
    """The cells of one row, and the number of its first line, from 1."""

    line: int
    cells: list[str]


def split_words(name: str) -> list[str]:
    """Split the heading `name` into case-folded words, at punctuation and camelCase boundaries."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def split_unit(heading: str) -> tuple[str, str]:
    """Return ("ECG", "mV") for "ECG (mV)" or "ECG [mV]". The unit is empty if there is none."""
    text = heading[:500].translate(_WIDE_BRACKETS)
    match = re.fullmatch(r"(.*\S)\s*[(\[]([^()\[\]]*[^()\[\]\d][^()\[\]]*)[)\]]", text)
    return (match[1].rstrip("_"), match[2].strip()) if match else (heading, "")


def parse_number(cell: str, decimal: str = "") -> float:
    """Return the value of `cell`, or NaN if missing. `decimal` is the decimal mark, if known.

    Raises `ValueError` if `cell` is not a number, or is ambiguous.
    """
    if cell.casefold() in MISSING_VALUES:
        return math.nan
    text = cell.replace("\u2212", "-").removeprefix("'")
    if grouped := _GROUPED_NUMBER.fullmatch(text):
        if grouped[2] or grouped[3] or grouped[1] not in ".,":
            text = text.replace(grouped[1], "")
        elif decimal not in ("", grouped[1]):
            raise ValueError(f"{cell!r} may have a decimal mark or a thousands separator")
    if "_" not in text:
        with suppress(ValueError):
            return float(text.replace(",", "."))
    raise ValueError(f"{cell[:60]!r} is not a number")


def is_text(cell: str) -> bool:
    """Return whether `cell` is neither a number nor a missing value."""
    try:
        parse_number(cell)
    except ValueError:
        return True
    return False


def is_date_or_time(cell: str) -> bool:
    """Return whether `cell` looks like a date or a time of day."""
    return bool(_TIME.search(cell)) and sum(map(str.isalpha, cell)) <= 12


@dataclass(frozen=True)
class TableLayout:
    """The layout of a delimited text file."""

    path: Path
    separator: str
    decimal: str
    """The decimal mark; empty if either is accepted."""
    names: list[str]
    """One per column, without its unit; empty where the header has none."""
    units: list[str]
    header_line: int
    """0 without a header."""
    data_line: int
    """The line on which the data begins."""
    leading_rows: list[TableRow]
    """The first rows of data."""
    preamble: list[str] = field(default_factory=list)
    """The lines above `data_line`, the header included."""

    def create_error(self, line: int, message: str) -> InputError:
        """Return an error that names the file and `line`."""
        return create_line_error(self.path, line, message)

    def create_data_error(self, message: str) -> InputError:
        """Return an error that names the file and `data_line`."""
        return self.create_error(self.data_line, message)

    def read_lines(self) -> Generator[str]:
        """Yield the lines of text from the first row of data on."""
        return read_lines(self.path, self.data_line)

    def split_rows(self, lines: Iterator[str], start: int, count: float = math.inf) -> Iterator[TableRow]:
        """Yield the rows that begin in the next `count` of `lines`, whose first has the number `start`.

        Blank rows are included, and short rows are not padded.
        """
        width = len(self.names)
        for row in _split_rows(self.path, lines, self.separator, start, count):
            if len(row.cells) > width:
                if extra := next(filter(None, row.cells[width:]), None):
                    raise self.create_error(
                        row.line,
                        f"{extra[:60]!r} lies beyond the table's {width} columns. Give its column a heading, "
                        f"or put quotes around cells that contain {self.separator!r}.",
                    )
                del row.cells[width:]
            yield row

    def read_rows(self) -> Iterator[TableRow]:
        """Yield every non-blank row, with one cell per column."""
        with closing(self.read_lines()) as lines:
            for line, cells in self.split_rows(lines, self.data_line):
                if any(cells):
                    yield TableRow(line, cells + [""] * (len(self.names) - len(cells)))


def read_first_lines(path: Path, count: int) -> list[str]:
    """Return up to `count` lines from the start of `path`."""
    with closing(read_lines(path)) as lines:
        return list(islice(lines, count))


def open_table(path: Path, headings: Collection[str] = ()) -> TableLayout:
    """Detect the layout of `path` from its first lines.

    The header is the row with the most `headings` (each given as its joined `split_words`), or else the row of
    names above the numbers.
    """
    with closing(read_lines(path)) as lines:
        head, size = [], 0
        for text in islice(lines, 3 * MAX_PREAMBLE_LINES):
            head.append(text)
            if (size := size + len(text)) > 2 * MAX_LINE_LENGTH:
                break
    separators = _SEPARATORS
    if declaration := re.fullmatch(r'"?sep=(.)"?[,;\s]*', "".join(head[:1]), re.IGNORECASE):
        separators, head[0] = declaration[1], "\n"
    # All separators that do not occur give the same rows.
    text = "".join(head)
    absent_separator = next((separator for separator in separators if separator not in text), "")
    split = cache(partial(_split_filled_rows, path, head))
    layouts = {
        separator: split(separator if separator in text else absent_separator) for separator in separators
    }
    separator = max(layouts, key=lambda candidate: _score_separator(layouts[candidate], candidate, headings))
    # Split again without suppressing errors, to report why there are no rows.
    rows = layouts[separator] or [r for r in _split_rows(path, iter(head), separator, 1) if any(r.cells)]
    preamble_message = f"over {MAX_PREAMBLE_LINES} lines precede the data. Remove them."
    if not rows and len(head) > MAX_PREAMBLE_LINES:
        raise create_line_error(path, len(head), preamble_message)
    if not rows:
        raise InputError(f"{path}: the file has no rows. Check that it was saved completely.")
    if separator == "," and not declaration and not headings and _is_one_column(path, rows):
        separator, rows = ";", layouts[";"]

    header, units, body = _find_header(rows, headings)
    if body and not header:
        header = _find_commented_header(path, head, separator, body[0])
    start = body[0].line if body and not header else (units or header or rows[0]).line + 1
    if header:
        start += sum(cell.count("\n") for cell in header.cells)
    if start > MAX_PREAMBLE_LINES + 3:
        raise create_line_error(path, start, preamble_message)
    header_cells = header.cells if header else []
    width = _get_width(header_cells)
    if not header or len(header_cells) > width:
        width = max([width, *(_get_width(row.cells) for row in body[len(body) // 2 :])])
    if width > MAX_CHANNELS:
        raise create_line_error(
            path, start, f"{width} columns are more than {MAX_CHANNELS}. Put each sample in a row."
        )
    pairs = [split_unit(" ".join(cell.split())) for cell in (header_cells + [""] * width)[:width]]
    unit_cells = (units.cells if units else []) + [""] * width
    names = [name for name, _ in pairs]
    unit_names = [unit or _parse_unit_cell(cell) for (_, unit), cell in zip(pairs, unit_cells, strict=False)]
    decimal = _detect_decimal_mark(body, separator)
    header_line, preamble = header.line if header else 0, head[: start - 1]
    return TableLayout(path, separator, decimal, names, unit_names, header_line, start, body, preamble)


def _parse_unit_cell(cell: str) -> str:
    return "" if cell == "no_units" else (cell.strip("()[]") if cell[:1] in "([" else cell).strip("-")


def _split_rows(
    path: Path, lines: Iterator[str], separator: str, start: int, count: float = math.inf
) -> Iterator[TableRow]:
    row_lines: list[str] = []

    def read_uncommented_lines() -> Iterator[str]:
        for text in lines:
            row_lines.append(text)
            if len(row_lines) > 1:  # It continues a quoted cell.
                yield text
            else:
                yield "" if _COMMENT.match(text) else text.lstrip(" ")

    reader = csv.reader(read_uncommented_lines(), delimiter=separator, skipinitialspace=True)
    line = start
    try:
        for cells in reader:
            if len(row_lines) > 1:  # Only strict parsing tells a cell of several lines from an open quote.
                list(csv.reader(row_lines, delimiter=separator, skipinitialspace=True, strict=True))
            if cells or not row_lines[0].strip():
                yield TableRow(line, list(map(str.strip, cells)))
            line += len(row_lines)
            row_lines.clear()
            if line - start >= count:
                return
    except csv.Error:
        raise create_line_error(
            path, line, "a quote is never closed, or a cell is too long. Correct the row."
        ) from None


def _split_filled_rows(path: Path, head: list[str], separator: str) -> list[TableRow]:
    rows: list[TableRow] = []
    with suppress(InputError):  # A wrong separator, or the end of the sample, can fall inside quotes.
        rows.extend(row for row in _split_rows(path, iter(head), separator, 1) if any(row.cells))
    return rows


def _get_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _count_headings(row: TableRow, headings: Collection[str]) -> int:
    """Return how many cells of `row` are in `headings`; 0 for a row of data with a marker such as "start"."""
    if not headings:
        return 0
    count = sum("".join(split_words(split_unit(cell)[0])) in headings for cell in row.cells)
    filled_cells = (cell for cell in row.cells if cell.casefold() not in MISSING_VALUES)
    is_data = count and count <= sum(not is_text(cell) or is_date_or_time(cell) for cell in filled_cells)
    return 0 if is_data else count


def _score_separator(
    rows: list[TableRow], separator: str, headings: Collection[str]
) -> tuple[int, bool, bool]:
    last_rows = rows[len(rows) // 2 :]
    does_split = sum(len(row.cells) > 1 for row in last_rows) > len(last_rows) / 2
    if separator == " " and does_split:
        does_split = not all(map(is_text, last_rows[-1].cells))
    if separator == " " and headings:  # In a row with another separator, spaces divide a heading into words.
        rows = [row for row in rows if set(_SEPARATORS.strip(" ")).isdisjoint("".join(row.cells))]
    return max((_count_headings(row, headings) for row in rows), default=0), does_split, bool(rows)


def _is_one_column(path: Path, rows: list[TableRow]) -> bool:
    """Return whether all commas in `rows` are decimal marks, as under a single heading."""
    numeric = [row for row in rows if not is_text(row.cells[0]) and row.cells[0]]
    if not numeric or not all(_COMMA_NUMBER.fullmatch(",".join(row.cells)) for row in numeric):
        return False
    if above := [row for row in rows if row.line < numeric[0].line]:
        return len(above[-1].cells) == 1
    raise create_line_error(
        path, rows[0].line, f"{','.join(rows[0].cells)!r} may be one number or two. Add a header row."
    )


def _find_header(
    rows: list[TableRow], headings: Collection[str]
) -> tuple[TableRow | None, TableRow | None, list[TableRow]]:
    """Return the row of names, the row of units, and the rows of data."""

    def is_name(cell: str) -> bool:
        return is_text(cell) and not is_date_or_time(cell)

    def is_value(cell: str) -> bool:
        return cell.casefold() not in MISSING_VALUES and not is_name(cell)

    def is_units(row: TableRow) -> bool:
        cells = [cell for cell in row.cells if cell == "-" or cell.casefold() not in MISSING_VALUES]
        unit_count = sum(map(bool, map(_UNIT.fullmatch, cells)))
        return not any(map(is_value, cells)) and 2 * unit_count >= len(cells) > 0

    last_rows = rows[len(rows) // 2 :][-20:]
    value_counts = Counter(i for row in last_rows for i, cell in enumerate(row.cells) if is_value(cell))
    name_counts = Counter(index for row in last_rows for index, cell in enumerate(row.cells) if is_name(cell))
    numeric = {index for index in value_counts if value_counts[index] >= name_counts[index]}
    width = min(_get_width(row.cells) for row in last_rows)

    def get_name_fraction(row: TableRow) -> float:
        """Return the fraction of the numeric columns in which `row` has a name; -1 if it is too short."""
        if _get_width(row.cells) < width and len(row.cells) * 2 <= len(last_rows[-1].cells):
            return -1
        return sum(is_name(cell) for i, cell in enumerate(row.cells) if i in numeric) / max(len(numeric), 1)

    def is_data(row: TableRow) -> bool:
        return get_name_fraction(row) == 0 and any(map(is_value, row.cells))

    header_index = max(range(len(rows)), key=lambda index: _count_headings(rows[index], headings))
    if not _count_headings(rows[header_index], headings) and numeric:
        data_index = next((index for index, row in enumerate(rows) if is_data(row)), 0)
        # A row that opens with a number is data, however damaged, and never a header.
        first_cells = [row.cells[0] for row in rows[:data_index]]
        number_rows = [i for i, cell in enumerate(first_cells) if is_value(cell) and not is_text(cell)]
        candidates = [i for i in range(data_index) if get_name_fraction(rows[i]) > 0 and i not in number_rows]
        candidates = [i for i in candidates if i == candidates[0] or not is_units(rows[i])]
        if not candidates:
            return None, None, rows[min([data_index, *number_rows]) :]
        header_index = max(candidates, key=lambda index: (get_name_fraction(rows[index]), index))
    units = next(filter(is_units, rows[header_index + 1 : header_index + 2]), None)
    return rows[header_index], units, rows[header_index + 1 + bool(units) :]


def _find_commented_header(path: Path, head: list[str], separator: str, first: TableRow) -> TableRow | None:
    """Return a header that is a comment directly above the row `first`, as NumPy's `savetxt` writes."""
    if (
        first.line > 1
        and (mark := _COMMENT.match(text := head[first.line - 2]))
        and not _METADATA.search(text)
    ):
        for _, cells in _split_filled_rows(path, [text[mark.end() :]], separator):
            if _get_width(cells) == _get_width(first.cells) and all(map(is_text, filter(None, cells))):
                return TableRow(first.line - 1, cells)
    return None


def _detect_decimal_mark(rows: list[TableRow], separator: str) -> str:
    marks: Counter[str] = Counter()
    cells = list(islice(chain.from_iterable(row.cells for row in rows), 20_000))
    has_both_marks = set(".,") <= set("".join(cells))
    for cell in cells:
        if (mark := re.search(r"([.,])\d+([eE].\d+)?$", cell)) and not is_text(cell):
            grouped = _GROUPED_NUMBER.fullmatch(cell)
            marks[mark[1]] += not grouped or bool(grouped[3])
            if not has_both_marks and marks.total():
                break
    if marks.total():
        return marks.most_common(1)[0][0]
    return "" if separator == ";" and len(marks) < 2 else "."
