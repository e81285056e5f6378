"""A recording's time span and place in its flight, read from the two ends of its file without loading a kernel."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO

import msgspec

from ...core.errors import InputError
from ...drivers.files.xdf import ends
from ...drivers.files.xdf.decompress import decompress_xdf, is_compressed
from ...drivers.files.xdf.signatures import MAGIC, SUFFIXES

_JOURNAL_ID, _FIRST_SOURCE_ID = 2, 4
"""The stream ids that `RecordingEncoder` assigns."""
_MAX_HEAD_CHUNKS = 10_000
_HEAD_BYTE_LIMITS = (1 << 20, 1 << 23, 1 << 26)
"""How much of a compressed file each attempt at its head decompresses. The head holds the models."""
_MAX_TAIL_SEGMENTS = 64
"""A segment lasts 10 s, and a backlog may follow the last journal entry for 6 minutes."""
_MAX_UNJOURNALED_SECONDS = 1.5
"""How long samples may be written after the last journal entry."""


class _Item(msgspec.Struct):
    """The fields of journal items that an outline needs."""

    type: str
    labels: dict[str, str] = {}
    flight_id: str = ""
    part_index: int = 0
    unix_time: float | None = None
    boot_id: str = ""
    is_interrupted: bool = False


class _Entry(msgspec.Struct):
    name: str
    item: _Item
    sample_counts: dict[str, int] = msgspec.field(name="at")


_decode_entry = msgspec.json.Decoder(_Entry).decode


class RecordingOutline(msgspec.Struct):
    """Describes one file. The fields from `labels` on are known only for a recording by pilotd."""

    path: Path
    created_at: datetime | None = None
    duration: float | None = None
    """In seconds; None if the ends of the file do not tell."""
    is_empty: bool = False
    """Whether it is known to have no samples."""
    labels: dict[str, str] | None = None
    start: float = 0.0
    """The daemon time at which it started, in seconds."""
    unix_time: float = 0.0
    """The Unix time at `start`."""
    flight_id: str = ""
    """This and the next two fields are those of `RecordingStart`."""
    part_index: int = 0
    boot_id: str = ""
    began_with_daemon: bool = False
    """Whether no device was connected at `start`."""
    was_stopped: bool = False
    """Whether it was ended on request, so that no later part exists."""


def read_outline(path: Path, *, needs_end: bool = False) -> RecordingOutline:
    """Return what the ends of `path` tell. That is nothing for an unreadable or non-XDF file.

    The end of a compressed file takes a pass over all of it, so `duration` and `was_stopped` keep their defaults
    for such a file unless `needs_end` is set.
    """
    with suppress(OSError):
        if path.name.lower().endswith(SUFFIXES) and path.is_file():
            status = path.stat()
            file_version = status.st_ino, status.st_size, status.st_ctime_ns
            return _read_outline(path, file_version, needs_end or not is_compressed(path))
    return RecordingOutline(path)


@lru_cache(maxsize=8192)
def _read_outline(path: Path, file_version: tuple[int, int, int], needs_end: bool) -> RecordingOutline:
    """`file_version` serves only as the cache key."""
    outline = RecordingOutline(path)
    with suppress(ValueError, RecursionError, InputError):
        for max_bytes in (math.inf,) if needs_end else _HEAD_BYTE_LIMITS:
            with _open_content(path, max_bytes) as file:
                is_whole = os.fstat(file.fileno()).st_size < max_bytes
                if not MAGIC.startswith(os.pread(file.fileno(), len(MAGIC), 0)):
                    break
                is_head_complete = _read_head(file, outline)
                outline.is_empty &= is_whole
                if needs_end and outline.labels is not None:
                    _read_journal_tail(file, outline)
                elif needs_end and not outline.is_empty:
                    _read_footers(file, outline)
                if is_head_complete or is_whole:
                    break
    return outline


@contextmanager
def _open_content(path: Path, max_bytes: float) -> Iterator[IO[bytes]]:
    """Yield `path` itself or, if it is compressed, a temporary file with at least its first `max_bytes`."""
    if not is_compressed(path):
        with path.open("rb", buffering=0) as file:
            yield file
        return
    with tempfile.TemporaryFile() as file:
        decompress_xdf(path, file, max_bytes)
        yield file


def _read_head(file: IO[bytes], outline: RecordingOutline) -> bool:
    """Read up to the first setup in the journal, or up to the first samples of another program's file.

    Return whether `file` reaches that point.
    """
    has_journal, has_samples, end, opened_names = False, False, len(MAGIC), set()
    for chunk in islice(ends.read_chunks(file), _MAX_HEAD_CHUNKS):
        end = chunk.end
        if chunk.tag == ends.FILE_HEADER:
            outline.created_at = ends.parse_creation_time(chunk)
        elif chunk.tag == ends.STREAM_HEADER and chunk.stream_id == _JOURNAL_ID:
            has_journal = chunk.find_field("name") == "pilotd.journal"
        elif chunk.tag == ends.SAMPLES and not has_journal:
            return True
        elif chunk.tag == ends.SAMPLES and chunk.stream_id == _JOURNAL_ID:
            for timestamp, text in chunk.read_texts():
                item = (entry := _decode_entry(text)).item
                if item.type == "begin" and outline.created_at and math.isfinite(timestamp):
                    outline.labels, outline.start, outline.boot_id = item.labels, timestamp, item.boot_id
                    outline.flight_id, outline.part_index = item.flight_id, item.part_index
                    # The header's time is truncated to whole seconds.
                    outline.unix_time = item.unix_time or outline.created_at.timestamp() + 0.5
                elif item.type == "opened":
                    opened_names.add(entry.name)
                elif item.type == "setup":
                    outline.began_with_daemon = opened_names <= {"operator"}
                    return True
        elif chunk.tag == ends.SAMPLES and chunk.stream_id >= _FIRST_SOURCE_ID:
            has_samples = True
    outline.is_empty = not has_samples and end >= os.fstat(file.fileno()).st_size
    return False


def _read_journal_tail(file: IO[bytes], outline: RecordingOutline) -> None:
    sample_chunks: dict[int, ends.Chunk] = {}
    for segment in islice(ends.read_segments_backwards(file), _MAX_TAIL_SEGMENTS):
        chunks = [chunk for chunk in segment if chunk.tag == ends.SAMPLES]
        sample_chunks = {c.stream_id: c for c in chunks if c.stream_id >= _FIRST_SOURCE_ID} | sample_chunks
        for chunk in (chunk for chunk in reversed(chunks) if chunk.stream_id == _JOURNAL_ID):
            # An entry without a name counts the samples of all sources.
            rows = [(t, entry) for t, text in chunk.read_texts() if not (entry := _decode_entry(text)).name]
            if not rows:
                continue
            end, entry = next((row for row in rows if row[1].item.type == "end"), rows[-1])
            if entry.item.type != "end":
                timestamps = filter(None, (chunk.read_last_timestamp() for chunk in sample_chunks.values()))
                end = max([end, *(t for t in timestamps if t < end + _MAX_UNJOURNALED_SECONDS)])
            outline.duration = max(end - outline.start, 0.0) if math.isfinite(end) else None
            outline.was_stopped = entry.item.type == "end" and not entry.item.is_interrupted
            outline.is_empty = not (sample_chunks or any(entry.sample_counts.values()))
            return


def _read_footers(file: IO[bytes], outline: RecordingOutline) -> None:
    """Take the duration of the longest stream. The streams' clocks may differ, so their spans cannot be joined."""
    chunks = (chunk for segment in islice(ends.read_segments_backwards(file), 2) for chunk in segment)
    durations = [
        float(chunk.find_field("last_timestamp")) - float(chunk.find_field("first_timestamp"))
        for chunk in chunks
        if chunk.tag == ends.STREAM_FOOTER
    ]
    outline.duration = max((duration for duration in durations if 0 < duration < math.inf), default=None)
