"""Reads PhysioNet's WFDB records, through the `wfdb` package."""

import os
import tempfile
import threading
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
lazy import wfdb

from ...bus.streams import MAX_CHANNELS, MAX_RATE, Channel, Stream
from ...core.errors import InputError
from ..stream_xml import make_unique_names
from .compression import EXPANSION_ALLOWANCE_BYTES, MAX_EXPANSION_RATIO
from .recording import Block, Recording, Track
from .spool import create_marker_stream

_BLOCK_SAMPLES = 1 << 16
_MAX_DECODED_SAMPLES = 1 << 21
"""wfdb decodes all the signals in a file to return one, so this also bounds a block."""
_MAX_UNCACHED_SIGNALS = 16
"""Up to this many signals, each decodes the file separately. That cost is quadratic in their number."""
_BLOCK_ANNOTATIONS = 1 << 12
MAX_HEADER_BYTES = 1 << 20
MAX_ANNOTATION_BYTES = 1 << 22
MAX_SEGMENTS = 10_000
MAX_SKEW_FRAMES = 1 << 16


def read_wfdb(path: Path) -> Recording:
    """Return a track for each signal, and one of `.atr` annotations. `path` is the .hea, the .dat or the stem."""
    header = _require_header(path)
    files = list(filter(Path.is_file, list_wfdb_files(header)))
    for file in files:
        if file.suffix == ".hea":
            _check_limit(file, "bytes", file.stat().st_size, MAX_HEADER_BYTES)
    with _translate_errors(header, "the header is malformed", "Correct it, or fetch the record again."):
        record = wfdb.read_header(header)
        if isinstance(record, wfdb.MultiSegmentHeader):
            _check_limit(header, "segments", len(record.segments), MAX_SEGMENTS)
        layout = wfdb.read_channel_header(header)
    signals = layout.signals if layout else ()
    if not 0 < len(signals) <= MAX_CHANNELS:
        raise InputError(f"{header} lists {len(signals)} signals. Choose a record with 1 to {MAX_CHANNELS}.")
    samples_per_frame = [signal.samples_per_frame or 1 for signal in signals]
    if not 0 < record.fs * max(samples_per_frame) <= MAX_RATE:
        raise InputError(
            f"{header} gives a rate of {record.fs * max(samples_per_frame):g} Hz. "
            f"Correct it to a rate above 0 and up to {MAX_RATE:g}."
        )
    _check_limit(header, "signals", record.n_signals, MAX_CHANNELS)
    _check_limit(header, "samples in a frame", sum(samples_per_frame), _MAX_DECODED_SAMPLES)
    _check_limit(header, "frames of skew", max(signal.skew or 0 for signal in signals), MAX_SKEW_FRAMES)
    # Null signals and gap segments have samples that no file stores.
    byte_count = sum(file.stat().st_size for file in set(files))
    max_sample_count = EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION_RATIO * byte_count
    frame_count = _count_frames(header, record, max_sample_count // sum(samples_per_frame) + 1)
    subject = f"samples for {byte_count:,} bytes of files"
    _check_limit(header, subject, frame_count * sum(samples_per_frame), max_sample_count)

    # Signals can share a block size only if they have one rate.
    use_cache = len(signals) > _MAX_UNCACHED_SIGNALS and len(set(samples_per_frame)) == 1
    read = _BlockCache(header).read if use_cache else partial(_read_signal, header)
    tracks = []
    for index, name in enumerate(make_unique_names(signal.name or "" for signal in signals)):
        frame_size = samples_per_frame[index]
        rate, sample_count = float(record.fs * frame_size), frame_count * frame_size
        stream = Stream(name, (Channel(name, unit=signals[index].units or ""),), rate)
        step = max(1, min(_BLOCK_SAMPLES // frame_size, _MAX_DECODED_SAMPLES // sum(samples_per_frame)))
        blocks = partial(_read_signal_blocks, read, index, rate, range(0, frame_count, step))
        tracks.append(Track(stream, sample_count, 0.0, (sample_count - 1) / rate, blocks))
    warnings = []
    if (annotations := header.with_suffix(".atr")).is_file():
        try:
            tracks.append(_read_annotation_track(annotations, record.fs))
        except InputError as error:
            warnings.append(str(error))
    return Recording(path, "WFDB", tracks, warnings)


def list_wfdb_files(path: Path) -> list[Path]:
    """Return the header, signal, segment and annotation files that `read_wfdb(path)` may open."""
    header, files = _get_header_path(path), {}
    _add_record_files(header, files)
    return [*files, path, header.with_suffix(".atr")]


def _add_record_files(header: Path, files: dict[Path, None], is_segment: bool = False) -> None:
    if header in files or not header.is_file():
        return
    files[header] = None
    lines = []
    with suppress(OSError), header.open(errors="replace") as file:
        lines = [line.split() for line in file.read(MAX_HEADER_BYTES).splitlines()]
    # After the first line, each begins with the name of a signal's file or of a segment.
    for name in dict.fromkeys([words[0] for words in lines if words and not words[0].startswith("#")][1:]):
        files[header.parent / name] = None
        if not is_segment:
            _add_record_files(header.parent / f"{name}.hea", files, is_segment=True)


def _check_limit(file: Path, subject: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"{file} has {count:,} {subject}, over the limit of {limit:,}. Correct or split the record."
        )


def _get_header_path(path: Path) -> Path:
    return path.with_suffix(".hea") if path.suffix in (".hea", ".dat") else Path(f"{path}.hea")


def _require_header(path: Path) -> Path:
    # The library takes an absolute path as local, unless "::" makes it a chain of URLs.
    header = _get_header_path(path.absolute())
    if "::" in str(header):
        raise InputError(f"Cannot read {header}: WFDB paths cannot contain '::'. Rename or move the record.")
    if not header.is_file():
        raise InputError(f"Cannot read {path}: there is no header {header}. Keep the .hea beside its .dat.")
    return header


@contextmanager
def _translate_errors(file: Path, cause: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The library has no error type of its own.
        if isinstance(error, OSError) and error.filename:
            raise InputError(
                f"Cannot read {error.filename}: {error.strerror}. "
                "Keep all of the record's files in one directory, and readable."
            ) from None
        raise InputError(f"Cannot read {file}: {cause} ({error}). {remedy}") from None


def _translate_signal_errors(header: Path) -> AbstractContextManager[None]:
    cause = "its .dat file is shorter than the header says, or in another format"
    return _translate_errors(header, cause, "Fetch the record again, or correct the header.")


def _read_frame(header: Path, frame: int) -> None:
    wfdb.read_record(header, layout="expanded", start=frame, stop=frame + 1)


def _count_frames(
    header: Path, record: wfdb.SingleSegmentHeader | wfdb.MultiSegmentHeader, max_frames: int
) -> int:
    """Return the record's length, which is searched for up to `max_frames` if the header omits it.

    Each file's last frame is read, so that truncation is reported on opening.
    """
    if isinstance(record, wfdb.MultiSegmentHeader):
        for segment in record.segments:
            if segment.n_frames and segment.name != "~":
                segment_header = header.with_name(f"{segment.name}.hea")
                with _translate_signal_errors(segment_header):
                    _read_frame(segment_header, segment.n_frames - 1)
        if not record.n_frames or record.n_frames != sum(segment.n_frames for segment in record.segments):
            raise InputError(
                f"{header} does not give the total length of its segments. Correct its first line."
            )
        return record.n_frames
    if record.n_frames == 0:
        raise InputError(f"{header} gives a length of 0. Put the true length on its first line, or none.")

    def is_past_end(frame: int) -> bool:
        try:
            _read_frame(header, frame)
        except ValueError:
            return True
        return False

    with _translate_signal_errors(header):
        # wfdb infers an omitted length only when it reads the whole record, so search for it.
        frame_count = record.n_frames or bisect_left(range(max_frames), True, key=is_past_end)
        _read_frame(header, max(frame_count - 1, 0))
    return frame_count


def _read_signals(header: Path, start: int, stop: int, channels: list[int] | None = None) -> list[np.ndarray]:
    with _translate_signal_errors(header):
        record = wfdb.read_record(header, layout="expanded", start=start, stop=stop, channels=channels)
    return [np.ascontiguousarray(values) for values in record.signals.values]


def _read_signal(header: Path, index: int, start: int, stop: int) -> np.ndarray:
    return _read_signals(header, start, stop, [index])[0]


class _BlockCache:
    """Decodes each block once for all signals, and keeps it in an anonymous temporary file."""

    def __init__(self, header: Path) -> None:
        self._header, self._lock = header, threading.Lock()
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: dict[int, tuple[int, int]] = {}
        """By a block's first frame: its position in the file, and its bytes per signal."""

    def read(self, index: int, start: int, stop: int) -> np.ndarray:
        """Return frames `start` to `stop` of signal `index`."""
        with self._lock:
            if start not in self._spans:
                block = np.array(_read_signals(self._header, start, stop), np.float64)
                position = self._file.seek(0, os.SEEK_END)
                self._file.write(block.data)
                self._spans[start] = position, block[0].nbytes
            position, size = self._spans[start]
            self._file.seek(position + index * size)
            return np.frombuffer(self._file.read(size)).copy()


def _read_signal_blocks(
    read: Callable[[int, int, int], np.ndarray], index: int, rate: float, starts: range
) -> Iterator[Block]:
    sample_count = 0
    for start in starts:
        values = read(index, start, min(start + starts.step, starts.stop)).reshape(-1, 1)
        yield np.arange(sample_count, sample_count + len(values), dtype=np.float64) / rate, values
        sample_count += len(values)


def _read_annotation_track(path: Path, frame_rate: float) -> Track:
    _check_limit(path, "bytes", path.stat().st_size, MAX_ANNOTATION_BYTES)
    with _translate_errors(path, "the annotations are malformed", "They are left out; fetch the file again."):
        annotations = wfdb.read_annotations(path)
        timestamps = np.asarray(annotations.sample) / (annotations.fs or frame_rate)
        # Notes are padded with NUL, and a code that the file does not define has no symbol.
        texts = [
            (note or "").rstrip("\0") or (symbol if isinstance(symbol, str) else "")
            for note, symbol in zip(annotations.aux_note or (), annotations.symbol or (), strict=True)
        ]
    values = np.array(texts, object).reshape(-1, 1)

    def read_blocks() -> Iterator[Block]:
        for start in range(0, len(timestamps), _BLOCK_ANNOTATIONS):
            rows = slice(start, start + _BLOCK_ANNOTATIONS)
            yield timestamps[rows].copy(), values[rows].copy()

    first, last = (float(timestamps[0]), float(timestamps[-1])) if len(timestamps) else (None, None)
    return Track(create_marker_stream("annotations"), len(timestamps), first, last, read_blocks)
