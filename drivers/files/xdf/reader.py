"""Reads XDF, the format that LabRecorder and pilotd record in."""

import errno
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from ....bus.streams import Stream
from ....core.errors import InputError
from ..recording import Block, Recording, Track
from . import ends, scanner
from .decompress import decompress_xdf, is_compressed
from .index import RunDecoder, RunIndex

_INDEX_MEMORY_BYTES = 1 << 21
_MAX_WARNINGS = 20


def read_xdf(path: Path) -> Recording:
    """Index `path`, plain or gzipped. The file stays open for as long as any of its tracks is in use."""
    with _translate_errors(path):
        xdf_file = _XdfFile(path)
        try:
            xdf_file.scan()
            return Recording(
                path,
                "XDF",
                xdf_file.create_tracks(),
                xdf_file.warnings,
                created_at=xdf_file.read_creation_time(),
            )
        except BaseException:
            xdf_file.close()
            raise


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Check the path, its permissions and that nothing else is rewriting it."
        if error.errno == errno.ENOSPC:
            remedy = "Free some space for temporary files, or set TMPDIR to a larger directory."
        raise InputError(f"Cannot read {path}: {error.strerror or error}. {remedy}") from None


class _XdfFile:
    """An open file, with the streams, clock offsets and index from one scan."""

    def __init__(self, path: Path) -> None:
        self.warnings: list[str] = []
        self._path = path
        self._streams: list[Stream] = []
        self._offsets: list[bytearray] = []
        self._files = ExitStack()
        self.close = weakref.finalize(self, self._files.close)
        self._file = self._open()
        self._index = RunIndex(self._files.enter_context(tempfile.SpooledTemporaryFile(_INDEX_MEMORY_BYTES)))  # noqa: SIM115
        self._scanner = scanner.ChunkScanner(self._file)

    def _open(self) -> IO[bytes]:
        # Opening a pipe would block until it has a writer.
        if self._path.exists() and not self._path.is_file():
            raise OSError("it is not a regular file")
        if not is_compressed(self._path):
            return self._files.enter_context(self._path.open("rb", buffering=0))
        decompressed = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        if error := decompress_xdf(self._path, decompressed):
            if not decompressed.tell():
                raise InputError(
                    f"{self._path} cannot be unpacked ({error}). If it is plain XDF, rename it to .xdf."
                )
            self.warnings.append(f"The compressed data is cut or damaged ({error}).")
        return decompressed

    def scan(self) -> None:
        """Index all chunks. Damage gives warnings, and a file with no usable stream raises `InputError`."""
        if scanner.read_bytes_at(self._file, 0, len(scanner.MAGIC)).tobytes() != scanner.MAGIC:
            cause = "does not start with 'XDF:'" if self._scanner.size else "is empty"
            raise InputError(
                f"{self._path} is not an XDF file: it {cause}. "
                "Choose another file, or give it the suffix of its real format."
            )
        closed_indices: set[int] = set()
        reasons: set[str] = set()
        for item in self._scanner:
            match item:
                case scanner.SampleRuns():
                    self._add_runs(item)
                case scanner.StreamHeader(stream):
                    self._streams.append(stream)
                    self._offsets.append(bytearray())
                case scanner.StreamFooter(stream_index):
                    closed_indices.add(stream_index)
                case scanner.DamagedSpan(start, end) if end == self._scanner.size:
                    self._warn(
                        f"The file is cut or damaged at byte {start}; {end - start} bytes are left out."
                    )
                case scanner.DamagedSpan(start, end):
                    self._warn(f"Bytes {start} to {end} are damaged and left out.")
                case scanner.IgnoredChunk(start, _, reason):
                    if reason not in reasons and len(reasons) < _MAX_WARNINGS:
                        reasons.add(reason)
                        self._warn(f"The chunk at byte {start} is left out, with any like it. {reason}")
        self._index.flush()
        if reasons and not self._streams:
            raise InputError(
                f"{self._path} has no usable stream. {self.warnings[0]} Record it again or use another copy."
            )
        if not self._streams:
            self.warnings.append("The file ends before its first stream.")
        elif unclosed := [repr(s.name) for i, s in enumerate(self._streams) if i not in closed_indices]:
            self.warnings.append(f"The recording was not closed: no footer for {', '.join(unclosed)}.")

    def _warn(self, warning: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append(warning)
        elif len(self.warnings) == _MAX_WARNINGS:
            self.warnings.append("More is left out than is listed here.")

    def _add_runs(self, batch: scanner.SampleRuns) -> None:
        is_offset = batch.runs["samples"] == 0
        if is_offset.any():
            positions = batch.runs["position"][is_offset].tolist()
            stream_indices = batch.stream_indices[is_offset].tolist()
            for stream_index, position in zip(stream_indices, positions, strict=True):
                self._offsets[stream_index] += self._scanner.read(position, position + 16)
            batch = scanner.SampleRuns(batch.runs.compress(~is_offset), batch.stream_indices[~is_offset])
        self._index.add(batch)

    def read_creation_time(self) -> datetime | None:
        header = next(ends.read_chunks(self._file), None)
        return ends.parse_creation_time(header) if header and header.tag == ends.FILE_HEADER else None

    def create_tracks(self) -> list[Track]:
        tracks = []
        for index, stream in enumerate(self._streams):
            first = last = None
            if sample_count := self._index.sample_counts[index]:
                first = self._create_decoder(index).decode(self._index.first_runs[index])[0].item(0)
                last = float(self._scanner.layouts[index]["stamp"])
            offsets = np.frombuffer(self._offsets[index], "<f8").reshape(-1, 2)
            read_blocks = partial(self._read_blocks, index)
            tracks.append(Track(stream, sample_count, first, last, read_blocks, offsets))
        return tracks

    def _create_decoder(self, index: int) -> RunDecoder:
        return RunDecoder(self._file, self._streams[index], self._scanner.layouts[index : index + 1])

    def _read_blocks(self, index: int) -> Iterator[Block]:
        decoder = self._create_decoder(index)
        with _translate_errors(self._path):
            for page in self._index.read_pages(index):
                yield from decoder.decode_blocks(page)
