"""One pass over the chunks of an XDF file, which separates valid chunks from damaged bytes."""

import os
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from ....bus.streams import TEXT, Stream
from ....core.errors import InputError
from ....kernels import xdf as kernel
from ...stream_xml import parse_stream
from .signatures import BOUNDARY_MARK, MAGIC

WINDOW_BYTES = 1 << 18
"""The bytes scanned at once, which is also the maximum size of a run."""
READ_BYTES = 1 << 20
"""The bytes read at once: several chunks of a wide stream, yet few enough for the CPU cache."""
MAX_SAMPLE_BYTES = 1 << 28
MAX_HEADER_BYTES = 1 << 24
MAX_STREAMS = 1024

_BATCH_RUNS = 1 << 14
_MAX_PREFIX_BYTES = 24
"""The maximum size of a chunk's length, tag, stream id and sample count."""


class StreamHeader(NamedTuple):
    """The start of a stream. Streams are indexed from 0 in the order of their headers."""

    stream: Stream


class StreamFooter(NamedTuple):
    """The end of a stream."""

    stream_index: int


class SampleRuns(NamedTuple):
    """Byte ranges of samples, in file order. A run with no samples is the 16 bytes of a clock offset."""

    runs: np.ndarray
    stream_indices: np.ndarray
    """One for each run."""


class IgnoredChunk(NamedTuple):
    """A chunk with a valid frame and unusable content."""

    start: int
    end: int
    reason: str


class DamagedSpan(NamedTuple):
    """Bytes that are not complete chunks. Without them, the file is a sequence of complete chunks."""

    start: int
    end: int


ScanItem = StreamHeader | StreamFooter | SampleRuns | IgnoredChunk | DamagedSpan


def read_bytes_at(file: IO[bytes], position: int, size: int) -> np.ndarray:
    """Return up to `size` bytes from `position`. The file offset is unchanged, so threads can share `file`."""
    data = np.empty(size, np.uint8)
    return data[: os.preadv(file.fileno(), [data.data], position)]


class _DamagedChunkError(Exception):
    """The current chunk is truncated or inconsistent."""


class ChunkScanner:
    """Iterates once over the items in an open file that starts with `MAGIC`, in bounded memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.layouts = np.empty(0, kernel.LAYOUT)
        """One for each header so far, with the stream's latest timestamp."""
        self._file = file
        self._window = np.empty(0, np.uint8)
        self._window_start = 0

    def __iter__(self) -> Iterator[ScanItem]:
        position = len(MAGIC)
        runs, stream_indices = np.empty(_BATCH_RUNS, kernel.RUN), np.empty(_BATCH_RUNS, np.int16)
        while position < self.size:
            data = self._get_window(position, _MAX_PREFIX_BYTES)
            byte_count, run_count = kernel.scan_chunks(data, position, self.layouts, runs, stream_indices)
            if run_count:
                yield SampleRuns(runs[:run_count].copy(), stream_indices[:run_count].copy())
            if byte_count:
                position += byte_count
                continue
            try:
                end, item = self._read_chunk(position)
            except _DamagedChunkError:
                end = self._find_boundary_end(position, self.size) or self.size
                item = DamagedSpan(position, end)
            if item:
                yield item
            position = end

    def _get_window(self, position: int, min_size: int) -> np.ndarray:
        """Return the bytes from `position` on: at least `min_size`, unless the file ends first."""
        min_size = min(min_size, self.size - position)
        if not self._window_start <= position <= self._window_start + len(self._window) - min_size:
            size = min(max(min_size, READ_BYTES), self.size - position)
            self._window_start, self._window = position, read_bytes_at(self._file, position, size)
            if len(self._window) < size:
                raise OSError("it shrank while it was being read")
        return self._window[position - self._window_start :][: max(min_size, WINDOW_BYTES)]

    def read(self, start: int, end: int) -> bytes:
        """Return bytes `start` to `end` of the file. Those of the latest item are still in memory."""
        return self._get_window(start, end - start)[: end - start].tobytes()

    def _read_varint(self, position: int, end: int) -> tuple[int, int]:
        data = self._get_window(position, _MAX_PREFIX_BYTES)
        size, value = kernel.read_varint(data, 0, min(len(data), end - position))
        if size < 0:
            raise _DamagedChunkError
        return position + size, value

    def _find_boundary_end(self, start: int, end: int) -> int | None:
        """Return the position after the first boundary mark between `start` and `end`, if any."""
        step = 1 << 12
        while start < end:
            stop = min(start + step + len(BOUNDARY_MARK), end)
            if (index := self.read(start, stop).find(BOUNDARY_MARK)) >= 0:
                return start + index + len(BOUNDARY_MARK)
            start += step
            step = min(2 * step, WINDOW_BYTES)
        return None

    def _read_chunk(self, position: int) -> tuple[int, ScanItem | None]:
        """Return the end and item of a chunk that the kernel skips: a rare or long one, or a window's last."""
        start, length = self._read_varint(position, self.size)
        end = start + length
        if length < 2 or end > self.size:
            raise _DamagedChunkError
        # After a power cut, zeros stand for data that never reached the disk, and they read as valid samples.
        if read_bytes_at(self._file, end - 1, 2).tobytes() == b"\0\0":
            raise _DamagedChunkError
        tag = int.from_bytes(self.read(start, start + 2), "little")
        if tag == kernel.BOUNDARY and length == 2 + len(BOUNDARY_MARK):
            return end, None
        if tag in (0, kernel.BOUNDARY) or (tag <= kernel.STREAM_FOOTER and length < 6):
            raise _DamagedChunkError
        body_start = min(start + 6, end)
        stream_id = int.from_bytes(self.read(start + 2, body_start), "little")
        indices = np.flatnonzero(self.layouts["id"] == stream_id).tolist()
        if indices and tag == kernel.SAMPLES:
            return end, self._scan_samples(indices[-1], body_start, end)
        if indices and tag == kernel.CLOCK_OFFSET:
            if end - body_start != 16:
                raise _DamagedChunkError
            return end, _create_runs(indices[-1], [(body_start, 16, 0)])
        # Nothing else validates the length of the remaining tags, and a wrong length would skip valid chunks.
        if self._find_boundary_end(start, end):
            raise _DamagedChunkError
        if tag == kernel.FILE_HEADER:
            return end, None
        if tag == kernel.STREAM_HEADER:
            try:
                return end, self._parse_header(stream_id, body_start, end)
            except InputError as error:
                return end, IgnoredChunk(position, end, str(error))
        if tag > kernel.STREAM_FOOTER:
            return end, IgnoredChunk(position, end, "The kind of chunk is not part of XDF 1.0.")
        if not indices:
            return end, IgnoredChunk(position, end, "The stream has no usable header.")
        return end, StreamFooter(indices[-1])

    def _parse_header(self, stream_id: int, start: int, end: int) -> StreamHeader:
        if end - start > MAX_HEADER_BYTES:
            raise InputError(
                f"A stream's header is over {MAX_HEADER_BYTES >> 20} MB. Shorten it at the sender."
            )
        if len(self.layouts) == MAX_STREAMS:
            raise InputError(f"There are over {MAX_STREAMS} streams. Record fewer in one file.")
        stream = parse_stream(self.read(start, end))
        itemsize = 0 if stream.dtype == TEXT else np.dtype(stream.dtype).itemsize
        layout = (stream_id, len(stream.channels), itemsize, 1 / stream.rate if stream.rate else 0.0, 0.0)
        self.layouts = np.append(self.layouts, np.array([layout], kernel.LAYOUT))
        return StreamHeader(stream)

    def _scan_samples(self, stream_index: int, position: int, end: int) -> SampleRuns | None:
        """Split a chunk of any length into runs that fit a window, or that hold one long sample."""
        position, remaining = self._read_varint(position, end)
        layout = self.layouts[stream_index]
        timestamp = layout["stamp"]
        runs = []
        min_size = min(end - position, WINDOW_BYTES)
        while remaining:
            data = self._get_window(position, min_size)[:min_size]
            count = min(remaining, kernel.RUN_SAMPLES) if min_size <= WINDOW_BYTES else 1
            size, scanned_count, timestamp = kernel.skip_samples(data, 0, len(data), count, layout, timestamp)
            if size < 0 or (not scanned_count and min_size >= min(end - position, MAX_SAMPLE_BYTES)):
                raise _DamagedChunkError
            if scanned_count:
                runs.append((position, size, scanned_count))
                position += size
                remaining -= scanned_count
            min_size = min(end - position, WINDOW_BYTES if scanned_count else 2 * min_size)
        if position != end:
            raise _DamagedChunkError
        layout["stamp"] = timestamp
        return _create_runs(stream_index, runs) if runs else None


def _create_runs(stream_index: int, runs: list[tuple[int, int, int]]) -> SampleRuns:
    return SampleRuns(np.array(runs, kernel.RUN), np.full(len(runs), stream_index, np.int16))
