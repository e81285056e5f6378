"""Reads text whose layout its format fixes, so that nothing is detected."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ....core.errors import InputError
from ..compression import READ_ERRORS, check_expansion, create_read_error, open_decompressed

BLOCK_CHARACTERS = 1 << 18
MAX_LINE_LENGTH = 1 << 17
MAX_METADATA_BYTES = 1 << 24
BLANK_CHARACTERS = ' \t\n,;"'
"""A row that consists of these holds no value."""


def read_line_blocks(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield blocks of lines with their terminators, each after the number of its first line, from 1."""
    try:
        with io.TextIOWrapper(open_decompressed(path), "utf-8-sig", "replace") as file:
            line_number = 1
            while text := file.read(BLOCK_CHARACTERS) + file.readline(MAX_LINE_LENGTH):
                check_expansion(path, file.buffer.tell())
                lines = io.StringIO(text).readlines()
                if "\0" in text:
                    raise InputError(f"{path}: it has NUL bytes, so it is not UTF-8 text. Export it again.")
                if max(map(len, lines)) >= MAX_LINE_LENGTH:
                    raise InputError(
                        f"{path}: a line has over {MAX_LINE_LENGTH} characters. Export it again."
                    )
                yield line_number, lines
                line_number += len(lines)
    except READ_ERRORS as error:
        raise create_read_error(path, error) from None


def read_metadata(path: Path) -> str:
    """Return all of a header, sidecar or marker file, decoded as UTF-8 or else as Windows-1252."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_METADATA_BYTES + 1)
    except OSError as error:
        raise create_read_error(path, error) from None
    if len(content) > MAX_METADATA_BYTES:
        raise InputError(
            f"{path}: it exceeds the limit of {MAX_METADATA_BYTES >> 20} MB. Split the recording."
        )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_rows(
    path: Path, line_numbers: Sequence[int], lines: list[str], separator: str | None, column_count: int
) -> np.ndarray:
    """Return `lines` as `(rows, column_count)` numbers. A `separator` of None is any white space.

    Cells may be quoted, and a row may end in further separators. An empty cell is NaN.
    """

    def parse_lines(subset: list[str]) -> np.ndarray | None:
        with suppress(ValueError):
            if subset[0].strip():
                rows = np.loadtxt(subset, delimiter=separator, comments=None, ndmin=2)
                return rows if rows.shape == (len(subset), column_count) else None
        return None

    if (rows := parse_lines(lines)) is not None:
        return rows
    cleaned = [_clean_cells(line, separator, column_count) for line in lines] if separator else lines
    if (rows := parse_lines(cleaned)) is not None:
        return rows
    index = next((index for index, line in enumerate(cleaned) if parse_lines([line]) is None), 0)
    raise InputError(
        f"{path}, line {line_numbers[index]}: expected {column_count} number(s), "
        f"found {lines[index].strip()[:60]!r}. Correct the line, or export the file again."
    )


def _clean_cells(line: str, separator: str, column_count: int) -> str:
    """Return `line` without quotes and surplus empty cells, and with "nan" in its other empty cells."""
    if not line.strip(" \n"):
        return line
    cells = [cell.strip().strip('"') for cell in line.split(separator)]
    return separator.join(cell or "nan" for index, cell in enumerate(cells) if cell or index < column_count)


def read_row_blocks(
    path: Path,
    skipped_count: int,
    separator: str | None,
    column_count: int,
    warnings: list[str],
    convert_line: Callable[[str], str] | None = None,
) -> Iterator[np.ndarray]:
    """Yield `(rows, column_count)` blocks of the numbers after `skipped_count` lines. "n/a" is NaN.

    `convert_line` is applied to each line before parsing. An incomplete last row is dropped and reported in
    `warnings`. Empty lines may only end the file, since skipping one would shift the time of every later row.
    """
    blank_lines: list[str] = []  # They are parsed only if a value follows, or if they exceed a block.
    for first_number, block in read_line_blocks(path):
        offset = max(skipped_count + 1 - first_number, 0)
        start_number = first_number + offset - len(blank_lines)
        lines = blank_lines + [line.replace("n/a", "nan") for line in block[offset:]]
        stop = len(lines)
        while stop and not lines[stop - 1].strip(BLANK_CHARACTERS):
            stop -= 1
        if sum(map(len, lines[stop:])) > BLOCK_CHARACTERS:
            stop = len(lines)
        lines, blank_lines = lines[:stop], lines[stop:]
        line_numbers = range(start_number, start_number + stop)
        is_unterminated = bool(lines) and not lines[-1].endswith("\n")
        lines = list(map(convert_line, lines)) if convert_line else lines
        if is_unterminated:
            try:
                parse_rows(path, line_numbers[-1:], lines[-1:], separator, column_count)
            except InputError:
                warnings.append(
                    f"line {line_numbers[-1]}: the file ends within this row, so it was left out."
                )
                lines.pop()
        if lines:
            yield parse_rows(path, line_numbers, lines, separator, column_count)
