"""Reads the .acq files of BIOPAC AcqKnowledge, through the `bioread` package."""

import io
import logging
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from warnings import catch_warnings

import numpy as np
lazy from bioread.reader import Reader

from ....bus.streams import MAX_RATE, Channel, Stream
from ....core.errors import InputError
from ...stream_xml import make_unique_names
from ..compression import check_expansion, create_read_error
from ..recording import Recording
from ..spool import TrackSpool
from .tracks import append_regular_block, create_marker_tracks

MAX_ACQ_CHANNELS = 256
MAX_HEADER_READS = 21_000
"""bioread makes two reads for a marker, and trusts the counts in a damaged header."""
MAX_INTERLEAVE_SLOTS = 1 << 22
"""Of the repeating pattern of samples, which bioread holds in memory."""

_BLOCK_SAMPLES = 1 << 16
_UNITS = {"microsiemens": "uS", "microsiemen": "uS", "micromho": "uS", "volts": "V"}
_DERIVED_WORDS = ("differentiated", "derivative", "phasic")


class _BoundedFile(io.BufferedReader):
    """A file that limits the number of reads, and the size of each to that of the file."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self.byte_count = path.stat().st_size
        self.remaining_reads: float = MAX_HEADER_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self.remaining_reads -= 1
        if self.remaining_reads < 0 or size is None or not 0 <= size <= self.byte_count:
            raise ValueError("a header has an invalid length or count")
        return super().read(size)


def read_biopac(path: Path) -> Recording:
    """Return a track for each rate and length, in physical units, and one of event markers."""
    with _translate_errors(path), _BoundedFile(path) as file:
        reader = Reader.read_headers(file)
        file.remaining_reads = math.inf
        sources = _require_channels(reader, file.byte_count)
        check_expansion(path, sum(source.point_count * source.sample_size for source in sources))
        groups: dict[tuple[float, int], list[int]] = {}
        for index, source in enumerate(sources):
            if source.point_count:
                groups.setdefault((source.samples_per_second, source.point_count), []).append(index)
        spools = {key: TrackSpool() for key in groups}
        append_times = np.sort([m.time_index for m in reader.event_markers or () if m.type_code == "apnd"])
        for buffers in _decompress_blocks(path, reader) if reader.is_compressed else _stream_blocks(reader):
            for key, indices in groups.items():
                values = np.column_stack([_to_physical(sources[i], buffers[i]) for i in indices])
                # NaN in the first sample of an appended segment keeps intervals from spanning the pause before it.
                starts = np.ceil(append_times[append_times > 0] * key[0] - 1e-6) - spools[key].sample_count
                values[starts[(starts >= 0) & (starts < len(values))].astype(int)] = np.nan
                append_regular_block(spools[key], values, key[0])
    labels = make_unique_names(source.name.strip() for source in sources)
    names = make_unique_names(
        path.stem + f" {rate:g} Hz" * (len(groups) > 1) if indices[1:] else labels[indices[0]]
        for (rate, _), indices in groups.items()
    )
    tracks = [
        spools[key].create_track(
            Stream(name, tuple(_create_channel(labels[i], sources[i]) for i in indices), key[0])
        )
        for name, (key, indices) in zip(names, groups.items(), strict=True)
    ]
    warnings = []
    if reader.event_markers is None:
        warnings.append("its markers are damaged or number over 10,000, and were left out.")
    markers = [(marker.time_index, _get_marker_label(marker)) for marker in reader.event_markers or ()]
    return Recording(path, "BIOPAC", tracks + create_marker_tracks("markers", markers), warnings)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert any failure to `InputError`, and suppress bioread's own log and deprecation warnings."""
    logging.getLogger("bioread").disabled = True
    try:
        with catch_warnings(action="ignore", category=DeprecationWarning):
            yield
    except InputError:
        raise
    except OSError as error:
        raise create_read_error(path, error) from None
    except Exception as error:  # The library has no error type of its own.
        raise InputError(
            f"{path}: this is not a valid AcqKnowledge file ({str(error)[:100]}). "
            "Copy it again, or save it again in AcqKnowledge."
        ) from None


def _require_channels(reader: Any, byte_count: int) -> list[Any]:
    """Return bioread's channels. Raise `ValueError` if they exceed a limit or the file's `byte_count`."""
    if reader.datafile is None or (reader.is_compressed and not reader.channel_compression_headers):
        raise ValueError("its headers are truncated or damaged")
    sources = reader.datafile.channels
    if len(sources) > MAX_ACQ_CHANNELS:
        raise ValueError(f"it has {len(sources)} channels, over {MAX_ACQ_CHANNELS}")
    for source in sources:
        if not 1e-6 <= source.samples_per_second <= MAX_RATE or source.frequency_divider < 1:
            raise ValueError(f"a channel has {source.samples_per_second:g} Hz, expected 0 to {MAX_RATE:g}")
    sample_counts = [source.point_count for source in sources]
    if min(sample_counts) < 0 or not any(sample_counts):
        raise ValueError("it has no samples")
    if math.lcm(*(source.frequency_divider for source in sources)) * len(sources) > MAX_INTERLEAVE_SLOTS:
        raise ValueError("its channels' rates have no short common period")
    if (expected := reader.data_start_offset + reader.data_length) > byte_count:
        raise ValueError(f"it is truncated to {byte_count} of at least {expected} bytes")
    return sources


def _stream_blocks(reader: Any) -> Iterator[list[np.ndarray]]:
    """Yield the next raw samples of every channel of an uncompressed file."""
    for buffers in reader.stream():
        yield [buffer.buffer for buffer in buffers]


def _decompress_blocks(path: Path, reader: Any) -> Iterator[list[np.ndarray]]:
    """Yield the next raw samples of every channel. bioread itself decompresses only whole channels."""
    sources = reader.datafile.channels
    positions = [header.compressed_data_offset for header in reader.channel_compression_headers]
    decoders = [zlib.decompressobj() for _ in sources]
    block_samples = min(_BLOCK_SAMPLES, 16 * _BLOCK_SAMPLES // len(sources))
    with path.open("rb") as file:

        def decompress_bytes(index: int, byte_count: int) -> bytes:
            decoder, output = decoders[index], b""
            while len(output) < byte_count and not decoder.eof:
                file.seek(positions[index])
                chunk = file.read(_BLOCK_SAMPLES)
                output += (decoded := decoder.decompress(chunk, byte_count - len(output)))
                positions[index] += len(chunk) - len(decoder.unconsumed_tail)
                if not chunk and not decoded:
                    raise ValueError("its compressed samples are truncated")
            return output

        for start in range(0, max(source.point_count for source in sources), block_samples):
            counts = [min(max(source.point_count - start, 0), block_samples) for source in sources]
            yield [
                np.frombuffer(decompress_bytes(index, count * source.sample_size), source.dtype, count)
                for index, (source, count) in enumerate(zip(sources, counts, strict=True))
            ]
        for index in range(len(sources)):
            decompress_bytes(index, _BLOCK_SAMPLES)  # zlib verifies its checksum at the end of a stream.


def _to_physical(source: Any, raw: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return raw.astype(float) * source.raw_scale_factor + source.raw_offset


def _create_channel(name: str, source: Any) -> Channel:
    unit, rails = str(source.units).strip(), None
    if source.dtype.kind == "i" and source.raw_scale_factor:
        low, high = sorted(_to_physical(source, np.array([-32768, 32767])).tolist())
        rails = low, high
    # A calculation channel inherits its input's name and unit. The type keeps it from getting that kind too.
    is_derived = any(word in name.casefold() for word in _DERIVED_WORDS)
    return Channel(name, unit=_UNITS.get(unit.casefold(), unit), type="other" * is_derived, rails=rails)


def _get_marker_label(marker: Any) -> str:
    return marker.text.strip() or (marker.type if marker.type_code else "marker")
