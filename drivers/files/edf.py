"""Reads EDF, EDF+ and BDF, through the `edfio` package.

edfio copies each data record several times, so it parses only the header and the annotations. The samples are
decoded here, in blocks whose size does not depend on that of a record.
"""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import IO

import numpy as np
lazy import edfio

from ...bus.streams import MAX_CHANNELS, MAX_RATE, Channel, Stream
from ...core.errors import InputError
from ..stream_xml import make_unique_names
from .compression import READ_ERRORS, create_read_error, open_decompressed, strip_compression_suffix
from .edf_gaps import Annotation, remove_gaps
from .recording import Recording, Track
from .spool import TrackSpool, create_marker_stream
from .unpacked_size import check_unpacked_size
from .vendors.tracks import check_marker_count, create_annotation_tracks

PAGE_BYTES = 1 << 20
MAX_RECORD_BYTES = 1 << 26

_RECORD_COUNT_FIELD = slice(236, 244)
type _Signal = edfio.EdfSignal | edfio.BdfSignal


def read_edf(path: Path) -> Recording:
    """Return a recording with a track for each rate, one of annotations, and one of BioSemi triggers."""
    try:
        with open_decompressed(path) as file:
            reader = _EdfReader(path, file)
            check_unpacked_size(path)
            return reader.read()
    except InputError:
        raise
    except READ_ERRORS as error:
        raise create_read_error(path, error) from None
    except (ValueError, ArithmeticError, IndexError) as error:
        raise InputError(
            f"{path}: this is not a valid EDF or BDF file ({str(error)[:100]}). "
            "Copy it again, or export it again from the program that made it."
        ) from None


class _EdfReader:
    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self.file = path, file
        header = file.read(256)
        if len(header) < 256 or header[:8].strip() not in (b"0", b"\xffBIOSEMI"):
            raise ValueError("it does not begin with a 256-byte header of version 0 or BIOSEMI")
        signal_count, self.record_seconds = int(header[252:]), float(header[244:252])
        if not 0 < signal_count <= MAX_CHANNELS:
            raise ValueError(f"its header lists {signal_count} signals, expected 1 to {MAX_CHANNELS}")
        self.header = header = header + file.read(256 * signal_count)
        if not len(header) == 256 * (signal_count + 1) == int(header[184:192]):
            raise ValueError("its header is truncated, or misstates its own length")
        self.is_bdf = header[0] == 0xFF
        self.sample_bytes = 3 if self.is_bdf else 2
        # edfio exposes neither the size of a record nor its onset.
        counts_field = slice(256 + 216 * signal_count, 256 + 224 * signal_count)
        sizes = [int(field) * self.sample_bytes for field in np.frombuffer(header[counts_field], "S8")]
        *starts, self.record_bytes = accumulate(sizes, initial=0)
        if min(sizes) <= 0 or self.record_bytes > MAX_RECORD_BYTES:
            raise ValueError(
                f"its data records have {self.record_bytes} bytes, expected 1 to {MAX_RECORD_BYTES} and no empty signal"
            )
        annotation_label = b"BDF Annotations" if self.is_bdf else b"EDF Annotations"
        self.signal_slices: list[slice] = []
        """The bytes of each ordinary signal in a record."""
        self.edfio_slices: list[slice] = []
        """The bytes of a record that edfio receives: the annotations, and one sample of each ordinary signal."""
        self.onset_offset: int | None = None
        labels = np.frombuffer(header, "S16", signal_count, 256)
        for label, start, size in zip(labels, starts, sizes, strict=True):
            if not (is_annotation := label.rstrip() == annotation_label):
                self.signal_slices.append(slice(start, start + size))
            elif self.onset_offset is None:
                self.onset_offset = start
            self.edfio_slices.append(slice(start, start + (size if is_annotation else self.sample_bytes)))
        self.edfio_header = bytearray(header)
        self.edfio_header[counts_field] = b"".join(
            b"%-8d" % self._count_samples(s) for s in self.edfio_slices
        )
        has_signals = bool(self.signal_slices)
        if not 0 <= self.record_seconds < np.inf or (has_signals and not self.record_seconds):
            raise ValueError(f"its data records last {self.record_seconds:g} s")
        self.warnings: list[str] = []

    def read(self) -> Recording:
        signals = self._parse_with_edfio(np.zeros((1, self.record_bytes), np.uint8)).signals
        names = make_unique_names(signal.label.strip() for signal in signals)
        status_index = names.index("Status") if self.is_bdf and "Status" in names else None
        groups: dict[float, list[int]] = {}
        for index, signal_slice in enumerate(self.signal_slices):
            if (rate := self._count_samples(signal_slice) / self.record_seconds) > MAX_RATE:
                raise ValueError(f"{names[index]!r} has {rate:g} Hz, over {MAX_RATE:g}")
            if index != status_index:
                groups.setdefault(rate, []).append(index)
        channels = [self._create_channel(name, signal) for name, signal in zip(names, signals, strict=True)]
        spools, triggers, code = {rate: TrackSpool() for rate in groups}, TrackSpool(), 0
        annotations: list[Annotation] = []
        for records, onsets in self._read_pages():
            for rate, indices in groups.items():
                for timestamps, columns in self._decode_blocks(records, onsets, indices):
                    values = [_to_physical(signals[i], x) for i, x in zip(indices, columns, strict=True)]
                    spools[rate].append(timestamps, np.column_stack(values))
            if status_index is not None:
                for timestamps, (status,) in self._decode_blocks(records, onsets, [status_index]):
                    codes = status & 0xFFFF  # The upper bits are the amplifier's own state.
                    is_new, code = (np.diff(codes, prepend=code) != 0) & (codes != 0), codes[-1]
                    triggers.append(timestamps[is_new], codes[is_new].astype(str).astype(object))
            if self.onset_offset is not None:
                annotations += self._read_annotations(self._parse_with_edfio(records), onsets.item(0))
                check_marker_count(self.path, len(annotations))
        tracks: list[Track] = []
        for rate, indices in groups.items():
            name = strip_compression_suffix(self.path).stem + f" {rate:g} Hz" * (len(groups) > 1)
            name = name if indices[1:] else names[indices[0]]
            track = spools.pop(rate).create_track(Stream(name, tuple(channels[i] for i in indices), rate))
            tracks.append(remove_gaps(track, annotations))
        tracks += create_annotation_tracks("annotations", (item for item in annotations if not item.is_gap))
        if status_index is not None:
            tracks.append(triggers.create_track(create_marker_stream("Status")))
        format = ("BDF" if self.is_bdf else "EDF") + "+" * (self.onset_offset is not None)
        return Recording(self.path, format, tracks, list(dict.fromkeys(self.warnings)))

    def _count_samples(self, signal_slice: slice) -> int:
        return (signal_slice.stop - signal_slice.start) // self.sample_bytes

    def _parse_with_edfio(self, records: np.ndarray) -> edfio.Edf | edfio.Bdf:
        """Return the header and annotations of the bytes `records`, shape (records, `record_bytes`)."""
        self.edfio_header[_RECORD_COUNT_FIELD] = b"%-8d" % len(records)
        data = np.hstack([records[:, signal_slice] for signal_slice in self.edfio_slices])
        read = edfio.read_bdf if self.is_bdf else edfio.read_edf
        return read(bytes(self.edfio_header) + data.tobytes(), header_encoding="latin-1")

    def _decode_blocks(
        self, records: np.ndarray, onsets: np.ndarray, indices: list[int]
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Yield blocks of timestamps and of digital values, each (n,), of the signals `indices`, which share a rate.

        Only a record of over `PAGE_BYTES` is split, and that is the only record of its page.
        """
        slices = [self.signal_slices[index] for index in indices]
        sample_count, width = self._count_samples(slices[0]), self.sample_bytes
        rate, block_samples = sample_count / self.record_seconds, max(PAGE_BYTES // (width * len(slices)), 1)
        for start in range(0, sample_count, block_samples):
            stop = min(start + block_samples, sample_count)
            parts = (records[:, s.start + start * width : s.start + stop * width] for s in slices)
            timestamps = (onsets[:, None] + np.arange(start, stop) / rate).ravel()
            yield timestamps, [_decode_integers(part, width) for part in parts]

    def _read_pages(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield pages of bytes, shape (records, `record_bytes`), and each record's onset in seconds from the first."""
        stated_count, read_count, origin, end = int(self.header[_RECORD_COUNT_FIELD]), 0, None, -np.inf
        page_bytes = max(PAGE_BYTES // self.record_bytes, 1) * self.record_bytes
        while len(data := self.file.read(page_bytes)) >= self.record_bytes:
            count = len(data) // self.record_bytes
            onsets = (read_count + np.arange(count)) * self.record_seconds
            if self.header[193:197] == b"DF+D" or not self.record_seconds:
                onsets = np.array([self._parse_onset(data, record) for record in range(count)])
                origin = onsets.item(0) if origin is None else origin
                onsets -= origin
                if not (onsets >= np.append(end, onsets[:-1] + self.record_seconds) - 1e-3).all():
                    raise ValueError("its data records overlap in time")
                end = onsets[-1] + self.record_seconds
            yield np.frombuffer(data, np.uint8, count * self.record_bytes).reshape(count, -1), onsets
            read_count += count
        if not read_count:
            raise ValueError("it ends before its first data record does")
        if stated_count not in (read_count, -1):  # A recorder that is still writing stores -1.
            self.warnings.append(
                f"the header promises {stated_count} data records, and {read_count} are there. "
                "Those were read. If the file is truncated, copy it again."
            )

    def _parse_onset(self, data: bytes, record: int) -> float:
        if self.onset_offset is None:
            raise ValueError("it is discontinuous, but does not say when its records begin")
        start = record * self.record_bytes + self.onset_offset
        return float(data[start : start + 64].partition(b"\x14")[0])

    def _read_annotations(self, page: edfio.Edf | edfio.Bdf, start: float) -> list[Annotation]:
        try:
            return [
                Annotation(start + onset, duration, text)
                for onset, duration, text in page.annotations
                if text
            ]
        except ValueError, IndexError:
            self.warnings.append("some annotations are malformed, and were left out. Export the file again.")
            return []

    def _create_channel(self, name: str, signal: _Signal) -> Channel:
        if not _is_calibrated(signal):
            self.warnings.append(f"{name!r} has an empty range in the header, so its values are counts.")
            return Channel(name, unit="counts")
        low, high = sorted(_to_physical(signal, np.array(signal.digital_range)).tolist())
        # A binary channel is normally at an end of its range, which is not clipping.
        rails = (low, high) if abs(signal.digital_max - signal.digital_min) >= 255 else None
        return Channel(name, unit=signal.physical_dimension.strip(), rails=rails)


def _is_calibrated(signal: _Signal) -> bool:
    return signal.digital_min != signal.digital_max and signal.physical_min != signal.physical_max


def _to_physical(signal: _Signal, digital: np.ndarray) -> np.ndarray:
    """Convert `digital` to physical values. Samples and rails share it, so a saturated sample equals its rail."""
    if not _is_calibrated(signal):
        return digital.astype(float)
    gain = (signal.physical_max - signal.physical_min) / (signal.digital_max - signal.digital_min)
    return (digital - float(signal.digital_min)) * gain + signal.physical_min


def _decode_integers(data: np.ndarray, width: int) -> np.ndarray:
    """Return the signed little-endian integers of `width` (2 or 3) bytes in `data`, as one dimension."""
    if width == 2:
        return data.view("<i2").ravel()
    low, middle, high = (data[:, offset::3] for offset in range(3))
    return (high.view(np.int8).astype(np.int32) << 16 | middle.astype(np.int32) << 8 | low).ravel()
