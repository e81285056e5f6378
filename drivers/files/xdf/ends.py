"""Reads the first and last chunks of an uncompressed XDF file, in time that does not grow with its size."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import IO, NamedTuple

from .signatures import BOUNDARY_MARK, MAGIC

FILE_HEADER, STREAM_HEADER, SAMPLES, STREAM_FOOTER = 1, 2, 3, 6
MAX_CONTENT_BYTES = 1 << 24
MAX_TAIL_BYTES = 1 << 26
MAX_SEGMENT_CHUNKS = 50_000
"""A segment with more chunks is read as empty."""
_SEARCH_BYTES = 1 << 16


class Chunk(NamedTuple):
    """A complete chunk, whose content lies from byte `start` to `end` of the file `descriptor`."""

    tag: int
    stream_id: int
    descriptor: int
    start: int
    end: int

    def read_content(self) -> bytes:
        """Return up to `MAX_CONTENT_BYTES` of the content."""
        return os.pread(self.descriptor, min(self.end - self.start, MAX_CONTENT_BYTES), self.start)

    def find_field(self, name: str) -> str:
        """Return the text of the first XML element called `name` in a header or footer, or "" if it has none."""
        match = re.search(rf"<{name}>([^<]*)<".encode(), self.read_content())
        return match[1].decode(errors="replace").strip() if match else ""

    def read_texts(self) -> Iterator[tuple[float, bytes]]:
        """Yield the timestamp and value of each sample of a one-channel text stream that omits no timestamp."""
        content = self.read_content()
        position, _ = _parse_varint(content, 0)
        while position + 11 <= len(content):
            (timestamp,) = struct.unpack_from("<d", content, position + 1)
            start, size = _parse_varint(content, position + 9)
            yield timestamp, content[start : (position := start + size)]

    def read_last_timestamp(self) -> float | None:
        """Return the last timestamp of a numeric stream that omits none, or None if the rows differ in size."""
        prefix_size, count = _parse_varint(os.pread(self.descriptor, 9, self.start), 0)
        row_size, remainder = divmod(self.end - self.start - prefix_size, count or 1)
        row = b"" if remainder or row_size < 9 else os.pread(self.descriptor, 9, self.end - row_size)
        return struct.unpack("<Bd", row)[1] if len(row) == 9 and row[0] == 8 else None


def _parse_varint(data: bytes, position: int) -> tuple[int, int]:
    end = position + 1 + (data[position] if position < len(data) else 0)
    return end, int.from_bytes(data[position + 1 : end], "little")


def read_chunks(file: IO[bytes], position: int = len(MAGIC), end: int | None = None) -> Iterator[Chunk]:
    """Yield the chunks from byte `position` to `end`, and stop at the first one that is incomplete."""
    descriptor = file.fileno()
    end = os.fstat(descriptor).st_size if end is None else end
    while (prefix := os.pread(descriptor, 15, position))[:1] in (b"\1", b"\4", b"\x08"):
        offset, length = _parse_varint(prefix, 0)
        if length < 6 or (chunk_end := position + offset + length) > end:
            return
        tag, stream_id = struct.unpack_from("<HI", prefix, offset)
        yield Chunk(
            tag, stream_id, descriptor, position + offset + (2 if tag == FILE_HEADER else 6), chunk_end
        )
        position = chunk_end


def read_segments_backwards(file: IO[bytes]) -> Iterator[list[Chunk]]:
    """Yield the chunks between each two boundary chunks, last segment first, within `MAX_TAIL_BYTES` of the end."""
    size = segment_end = search_end = os.fstat(file.fileno()).st_size
    while search_end > max(size - MAX_TAIL_BYTES, 0):
        start = max(search_end - _SEARCH_BYTES, 0)
        index = os.pread(file.fileno(), search_end - start, start).rfind(BOUNDARY_MARK)
        if index >= 0:
            yield _list_chunks(file, start + index + len(BOUNDARY_MARK), segment_end)
            segment_end = search_end = start + index
        else:
            search_end = start + len(BOUNDARY_MARK) if start else 0
    if not search_end:
        yield _list_chunks(file, len(MAGIC), segment_end)


def _list_chunks(file: IO[bytes], start: int, end: int) -> list[Chunk]:
    chunks = list(islice(read_chunks(file, start, end), MAX_SEGMENT_CHUNKS + 1))
    return chunks if len(chunks) <= MAX_SEGMENT_CHUNKS else []


def parse_creation_time(header: Chunk) -> datetime | None:
    """Return the time in the file `header`, in its own time zone, or None if it states none."""
    with suppress(ValueError, OverflowError):
        created_at = datetime.fromisoformat(header.find_field("datetime"))
        return created_at if created_at.tzinfo else created_at.astimezone()
    return None
