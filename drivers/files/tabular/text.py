"""Reads a UTF-8 text file, plain or compressed, in chunks of whole lines."""

import io
import re
from codecs import BOM_UTF8, utf_8_decode
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import IO

from ....core.errors import InputError
from ..compression import (
    READ_ERRORS,
    check_total_expansion,
    create_read_error,
    is_expansion_unusual,
    open_decompressed,
)

MAX_LINE_LENGTH = 1 << 20

_READ_BYTES, _HEAD_BYTES = 1 << 13, 1 << 16
_LONE_RETURN = re.compile(rb"\r[^\n]")
_COLOUR_CODE = re.compile(rb"\x1b\[[\d;]*+m")
"""An ANSI SGR sequence, which a program's redirected output may contain. It is no part of a cell."""


def create_line_error(path: Path, line: int, message: str) -> InputError:
    """Return an error that names `path` and `line`."""
    return InputError(f"{path}, line {line}: {message}")


def _create_reader(file: IO[bytes]) -> Callable[[int], bytes]:
    """Return a function that reads a number of bytes from `file`, after any BOM, and the rest of their line."""
    head = file.read(_HEAD_BYTES)
    file.seek(len(BOM_UTF8) * head.startswith(BOM_UTF8))
    if b"\n" in head and not _LONE_RETURN.search(head):
        return lambda size: file.read(size) + file.readline(MAX_LINE_LENGTH)
    # Only a text file ends lines at a CR alone. Latin-1 leaves every other byte as it is.
    text_file = io.TextIOWrapper(file, "latin-1")
    return lambda size: (text_file.read(size) + text_file.readline(MAX_LINE_LENGTH)).encode("latin-1")


def read_chunks(path: Path, size: int, first_line: int = 1) -> Generator[bytes]:
    """Yield the valid UTF-8 of `path` from `first_line` on, `size` bytes and the rest of their line at a time.

    Lines may end in CRLF. Decoding and converting them would take half as long as parsing, so `split_lines` does that.
    """
    encoding_error = InputError(f'{path}: this is not UTF-8 text. Save it as "CSV UTF-8".')
    try:
        with open_decompressed(path) as file:
            read_chunk, byte_count, is_checked = _create_reader(file), 0, False
            for index in count(1):
                if not (data := read_chunk(0 if index < first_line else size)):
                    return
                byte_count += len(data)
                if not is_checked and (is_checked := is_expansion_unusual(path, byte_count)):
                    check_total_expansion(path)
                # A logger that loses power leaves the rest of its last disk block as zeros.
                if 0 in data and (0 in (data := data.rstrip(b"\0")) or not data or read_chunk(0)):
                    raise encoding_error
                is_too_long = len(data) - 1 - data.rfind(b"\n", 0, -1) >= MAX_LINE_LENGTH
                if not data.isascii():
                    utf_8_decode(data, "strict", not is_too_long)
                if is_too_long:
                    break
                if index >= first_line:
                    yield _COLOUR_CODE.sub(b"", data) if b"\x1b" in data else data
        # Only this error needs a line number, so lines are counted by reading again.
        with open_decompressed(path) as file:
            read_chunk, line, remaining = _create_reader(file), 1, byte_count - 1
            while remaining and (data := read_chunk(MAX_LINE_LENGTH)[:remaining]):
                line, remaining = line + data.count(b"\n"), remaining - len(data)
    except UnicodeDecodeError:
        raise encoding_error from None
    except READ_ERRORS as error:
        raise create_read_error(path, error) from None
    raise create_line_error(path, line, f"longer than {MAX_LINE_LENGTH} bytes. Put each sample in a row.")


def split_lines(data: bytes) -> Iterator[str]:
    """Return the lines of the UTF-8 `data`, with LF in place of each CRLF and CR."""
    return io.StringIO(data.decode(), None)


def read_lines(path: Path, first_line: int = 1) -> Generator[str]:
    """Yield the lines of `path` from `first_line` on."""
    with closing(read_chunks(path, _READ_BYTES, first_line)) as chunks:
        for data in chunks:
            yield from split_lines(data)
