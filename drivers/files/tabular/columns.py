"""Parses a table's rows into columns of numbers and text, a block at a time."""

import math
import re
from collections import deque
from collections.abc import Container, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, repeat

import numpy as np

from .table import TableLayout, TableRow, parse_number
from .text import read_chunks, split_lines
lazy from ....kernels.delimited import parse_rows

BLOCK_BYTES = 1 << 20
MIN_KERNEL_BYTES = 1 << 17
"""Less text is not worth loading the kernel."""
MAX_BLANK_CELLS = 500_000
"""In consecutive empty rows that count as missing samples."""
MAX_PADDING_RATIO = 50
"""Short rows may lack `MAX_BLANK_CELLS` cells, plus this many for each cell that they have."""

EVENT_NAME_PATTERN = re.compile(r"mark|event|label|note|comment|annot|trigger|phase|condition", re.IGNORECASE)
_MALFORMED_NUMBER = re.compile(r"\W*\d[\d.,\s]*\W*")


class TextColumnFoundError(Exception):
    """A column that was parsed as numbers holds text, so parsing must restart."""


class _MatrixColumns(list):
    """The columns of `matrix`. Keeping it spares a transposition when the numeric ones are stacked again."""

    def __init__(self, matrix: np.ndarray) -> None:
        super().__init__(matrix.T)
        self.matrix = matrix


class ColumnParser:
    """One pass over `table`. The indices of text columns that it detects are added to `text_columns`."""

    time_hint = ""
    """Appended to an error in the column at `time_index`."""
    skips_repeated_headers = False

    def __init__(self, table: TableLayout, time_index: int | None, text_columns: set[int]) -> None:
        self.table, self.time_index, self.text_columns = table, time_index, text_columns
        self.names = names = table.names
        self.numeric_columns = [i for i in range(len(names)) if i != time_index and i not in text_columns]
        self.string_columns = set(text_columns)
        self.number_counts = np.zeros(len(names), int)
        self.warnings: dict[str, str] = {}
        self.blank_row_count = 0
        """The empty rows since the last filled one. They are missing samples if another filled row follows."""
        self.first_blank_line = self._padding_excess = 0
        rows = table.leading_rows
        is_double_spaced = len(rows) > 2 and all(np.diff([row.line for row in rows]) == 2)
        # Without timestamps, skipping a missing sample would shift every later one.
        self._counts_blank_rows = time_index is None and not is_double_spaced

    def warn(self, subject: str, line: int, message: str) -> None:
        """Store a warning about `line`, unless one about `subject` exists."""
        self.warnings.setdefault(subject, f"line {line}: {message}")

    def read_blocks(self, block_bytes: int) -> Iterator[tuple[Sequence[int], list]]:
        """Yield the line number of each row and the values of each column, in blocks of up to `block_bytes`."""
        max_length = max((sum(map(len, row.cells)) for row in self.table.leading_rows), default=0)
        row_count = max(block_bytes // max(max_length + len(self.names), 8 * len(self.names), 64), 2)
        line, pending = self.table.data_line, deque[str]()
        with closing(read_chunks(self.table.path, block_bytes, line)) as chunks:

            def take_lines() -> Iterator[str]:
                while True:
                    if not pending:
                        pending.extend(split_lines(next(chunks, b"")))
                    if not pending:
                        return
                    yield pending.popleft()

            for chunk in chunks:
                if not self.blank_row_count and (columns := self._parse_in_kernel(chunk)):
                    self._padding_excess -= MAX_PADDING_RATIO * len(columns) * len(columns[0])
                    yield range(line, line := line + len(columns[0])), columns
                    continue
                if not chunk.lstrip(b"\r\n"):
                    count = len(chunk) - chunk.count(b"\r\n")
                    self._add_blank_rows(line, count * (len(self.names) == 1))
                    line += count
                    continue
                pending.extend(split_lines(chunk))
                while block := [pending.popleft() for _ in range(min(row_count, len(pending)))]:
                    if parsed := self._parse_block(line, block, take_lines()):
                        yield parsed
                    line += len(block)

    def stack_numbers(self, columns: list, row_count: int) -> np.ndarray:
        """Return the `numeric_columns` of a block's `columns`, with shape `(row_count, channels)`."""
        if isinstance(columns, _MatrixColumns):
            return columns.matrix.take(np.array(self.numeric_columns, int), axis=1)
        return np.array([columns[i] for i in self.numeric_columns], float).reshape(-1, row_count).T

    def _parse_in_kernel(self, chunk: bytes) -> list | None:
        """Return the columns of the lines in `chunk`, or `None` if it is short or not entirely regular."""
        separator, decimal, width = self.table.separator, self.table.decimal or ".", len(self.names)
        is_supported = separator in ",;|\t " and len(self.string_columns) < width
        if len(chunk) < MIN_KERNEL_BYTES or not is_supported or not chunk.endswith(b"\n"):
            return None
        data = np.frombuffer(chunk, np.uint8)
        row_count, indices = int(np.count_nonzero(data == ord("\n"))), sorted(self.string_columns)
        if row_count * width > len(data):  # Some rows lack cells.
            return None
        numbers, buffer, is_text = np.empty((row_count, width)), np.empty_like(data), np.zeros(width, bool)
        is_text[indices] = True
        size = parse_rows(data, ord(separator), ord(decimal), is_text, numbers, buffer)
        if size < 0:
            return None
        columns = _MatrixColumns(numbers)
        cells = np.array(buffer[:size].tobytes().decode().split("\n"), object)
        for index in indices:
            columns[index] = cells[numbers[:, index].astype(np.intp)]
        missing_counts = np.bincount(np.flatnonzero(np.isnan(numbers)) % width, minlength=width)
        self.number_counts += np.where(is_text, 0, row_count - missing_counts)
        return columns

    def _parse_block(
        self, line: int, block: list[str], source: Iterator[str]
    ) -> tuple[Sequence[int], list] | None:
        """Parse `block`, which starts at `line`. Lines of `source` that a quoted cell spans are appended to it."""
        lines, separator = range(line, line + len(block)), self.table.separator
        if self._is_truncated(block[-1]):
            self.warn("cut", lines[-1], "the file ends within this row, so it was left out.")
            block[-1] = ""
        if self.skips_repeated_headers:
            self._blank_repeated_headers(lines, block)
        if not any(map(str.strip, block, repeat(f"{separator} \t\n"))):
            delimited_count = sum(separator in text for text in block) * (separator != " ")
            self._add_blank_rows(line, len(block) if len(self.names) == 1 else delimited_count)
            return None
        if not self.blank_row_count and (columns := self._parse_in_bulk(lines, block)):
            self._padding_excess -= MAX_PADDING_RATIO * len(columns) * len(block)
            return lines, columns
        rest = (block.append(text) or text for text in source)
        rows = self.table.split_rows(chain(block.copy(), rest), line, len(block))
        if not (rows := list(self._pad_sample_rows(rows))):
            return None
        row_lines, cells = zip(*rows, strict=True)
        return row_lines, self._parse_cells(row_lines, list(zip(*cells, strict=True)))

    def _blank_repeated_headers(self, lines: range, block: list[str]) -> None:
        """Replace each copy of the header or of the row of units in `block` with an empty line."""
        header_lines = self.table.preamble[self.table.header_line - 1 :] if self.table.header_line else []
        for header in (text for text in header_lines if text.strip() and text in block):
            self.warn("header", lines[block.index(header)], "the header is repeated, and was skipped.")
            block[:] = ["\n" if text == header else text for text in block]

    def _add_blank_rows(self, line: int, count: int) -> None:
        if self._counts_blank_rows:
            self.first_blank_line = self.first_blank_line if self.blank_row_count else line
            self.blank_row_count += count

    def _is_truncated(self, text: str) -> bool:
        """Return whether the line `text` ends in the middle of a row, as when a logger stops."""
        is_short = text.count(self.table.separator) < max(self.numeric_columns, default=0)
        return is_short and not text.endswith("\n") and '"' not in text and any(map(str.isdigit, text))

    def _parse_in_bulk(self, lines: range, block: list[str]) -> list | None:
        """Return the columns of `block`, or `None` if its rows must be parsed one by one."""
        separator, width = self.table.separator, len(self.names)
        block_text, blank = "".join(block), f"{separator} \t\n\xa0"
        is_plain = not any(mark in block_text for mark in ('"', "#", "%", "//"))
        has_no_numbers = len(self.string_columns) == width
        if not block[0].strip(blank) or (self.string_columns and not is_plain) or has_no_numbers:
            return None
        numbers = None
        if self.table.decimal != ",":
            numbers = self._load_columns(block, self.string_columns)
        elif not (self.string_columns or "." in block_text or separator == ","):
            numbers = self._load_columns([text.replace(",", ".") for text in block], ())
        if numbers:
            self.number_counts += len(block)
            return numbers
        # Empty or non-numeric cells, in rows that are otherwise regular.
        is_regular = is_plain and separator != " " and all(text.strip(blank) for text in block)
        if is_regular and (cells := self._load_columns(block, range(width))):
            return self._parse_cells(lines, [column.tolist() for column in cells])
        return None

    def _load_columns(self, block: list[str], string_columns: Container[int]) -> list[np.ndarray] | None:
        separator, width = self.table.separator, len(self.names)
        if block[0].count(separator) >= width:
            block = [text.rstrip(f"{separator} \n") for text in block]
        dtype = [(str(index), object if index in string_columns else float) for index in range(width)]
        try:
            rows = np.loadtxt(block, dtype, None, separator.strip(" ") or None, quotechar='"', ndmin=1)
        except ValueError:
            return None
        return [rows[name] for name, _ in dtype] if len(rows) == len(block) else None

    def _pad_sample_rows(self, rows: Iterator[TableRow]) -> Iterator[TableRow]:
        """Yield the rows that are samples, padded to the table's width."""
        width = len(self.names)
        for line, cells in rows:
            if not any(cells):
                self._add_blank_rows(line, int(len(cells) > 1 or width == 1))
                continue
            if count := self.blank_row_count:
                blank_line, self.blank_row_count = self.first_blank_line, 0
                if count * width > MAX_BLANK_CELLS:
                    message = (
                        f"{count} empty rows have over {MAX_BLANK_CELLS} cells. Delete them, or write NaN."
                    )
                    raise self.table.create_error(blank_line, message)
                self.warn(
                    "blank", blank_line, "empty rows count as missing samples. Delete any that are not."
                )
                yield from repeat(TableRow(blank_line, [""] * width), count)
            self._padding_excess += width - (1 + MAX_PADDING_RATIO) * len(cells)
            if self._padding_excess > MAX_BLANK_CELLS:
                message = (
                    f"the rows have far fewer cells than the header's {width}. Remove the unused headings."
                )
                raise self.table.create_error(line, message)
            if len(cells) < width:
                filled_columns = {index for index, cell in enumerate(cells) if cell} - {self.time_index}
                is_event = (
                    self.time_index is not None and filled_columns and filled_columns <= self.text_columns
                )
                if self.numeric_columns and len(cells) <= self.numeric_columns[-1] and not is_event:
                    self.warn(
                        "short", line, f"only {len(cells)} of {width} cells; the rest count as missing."
                    )
                cells += [""] * (width - len(cells))
            yield TableRow(line, cells)

    def _parse_numbers(self, cells: Sequence[str]) -> tuple[np.ndarray, dict[str, ValueError]]:
        """Return the values of `cells`, and the error of each cell that is not a number."""
        joined, decimal = "\n".join(cells), self.table.decimal
        if "_" not in joined and not (decimal == "," and "." in joined):
            with suppress(ValueError):
                normalized = [cell.replace(",", ".") for cell in cells] if decimal == "," else cells
                return np.array([float(cell) if cell else math.nan for cell in normalized]), {}
        values, failures = {}, {}
        for cell in dict.fromkeys(cells):
            try:
                values[cell] = parse_number(cell.strip(), decimal)
            except ValueError as error:
                values[cell], failures[cell] = math.nan, error
        return np.array([values[cell] for cell in cells]), failures

    def _parse_cells(self, lines: Sequence[int], columns: list) -> list:
        text_count = len(self.text_columns)
        for index in set(range(len(columns))) - self.string_columns:
            cells = columns[index]
            columns[index], failures = self._parse_numbers(cells)
            self.number_counts[index] += np.count_nonzero(~np.isnan(columns[index]))
            if not failures:
                continue
            # Malformed numbers, such as "(0.43)", are an error and not a column of markers.
            word_count = sum(cell in failures and not _MALFORMED_NUMBER.fullmatch(cell) for cell in cells)
            is_mostly_text = word_count > self.number_counts[index]
            if index != self.time_index and (is_mostly_text or EVENT_NAME_PATTERN.search(self.names[index])):
                self.text_columns.add(index)
                continue
            cell, error = next(iter(failures.items()))
            if index == self.time_index and cell.strip() == self.names[index]:
                message = "another header, with different columns, begins here. Split the file at this line."
                raise self.table.create_error(lines[cells.index(cell)], message)
            raise self.table.create_error(
                lines[cells.index(cell)],
                f"in column {self.names[index]!r}, {error}. Write a plain number, or remove the row."
                + self.time_hint * (index == self.time_index),
            )
        if len(self.text_columns) > text_count:
            raise TextColumnFoundError
        return columns
