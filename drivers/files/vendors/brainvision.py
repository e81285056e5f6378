"""Reads BrainVision recordings: a .vhdr header, a file of samples and a .vmrk file of markers."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ....bus.streams import MAX_CHANNELS, MAX_RATE, Channel, Stream
from ....core.errors import InputError
from ...stream_xml import make_unique_names
from ..compression import create_read_error
from ..recording import Block, Recording, Track
from .brainvision_ascii import read_ascii_blocks
from .text import read_metadata
from .tracks import check_marker_count, create_marker_tracks, spool_regular_blocks

_BLOCK_VALUES = 1 << 18
_DTYPES = {"INT_16": "i2", "UINT_16": "u2", "INT_32": "i4", "IEEE_FLOAT_32": "f4"}
_NEW_SEGMENT = "New Segment"
_MIN_PAUSE_SECONDS = 0.001

type _Sections = dict[str, dict[str, str]]
type _Marker = tuple[int, str, float | None]
"""The sample index from 0, the label, and the Unix time if it starts a segment and has a date."""


@dataclass(frozen=True)
class _DataFile:
    """The binary samples. `resolutions` holds each channel's physical units per count."""

    path: Path
    dtype: np.dtype
    resolutions: np.ndarray
    sample_count: int
    is_multiplexed: bool

    def read_samples(self, start: int, count: int) -> np.ndarray:
        """Return `count` samples from index `start` in physical units, shape (count, channels)."""
        channel_count, size = len(self.resolutions), self.dtype.itemsize
        try:
            with self.path.open("rb") as file:

                def read_values(index: int, value_count: int) -> np.ndarray:
                    file.seek(index * size)
                    return np.frombuffer(file.read(value_count * size), self.dtype, value_count)

                if self.is_multiplexed:
                    raw = read_values(start * channel_count, count * channel_count).reshape(count, -1)
                else:
                    starts = range(start, channel_count * self.sample_count, self.sample_count)
                    raw = np.column_stack([read_values(index, count) for index in starts])
        except (OSError, ValueError) as error:
            raise create_read_error(self.path, error) from None
        with np.errstate(all="ignore"):
            return raw * self.resolutions

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield all samples in physical units, in blocks of bounded size."""
        step = _BLOCK_VALUES // max(len(self.resolutions), 4)
        for start in range(0, self.sample_count, step):
            yield self.read_samples(start, min(step, self.sample_count - start))


def read_brainvision(path: Path) -> Recording:
    """Return a track of all channels and one of markers. `path` is the .vhdr, or its .eeg or .vmrk."""
    header = _get_header_path(path)
    sections, warnings = _read_sections(header), []
    try:
        common = sections["common infos"]
        rate = 1e6 / float(common["samplinginterval"])
        if not 1e-6 <= rate <= MAX_RATE:
            raise ValueError(f"its rate is {rate:g} Hz, expected above 0 and up to {MAX_RATE:g}")
        dtype = _parse_dtype(sections)
        channels, resolutions = _parse_channels(sections, dtype)
        data_path = _resolve_file(header, common["datafile"], warnings)
        if not data_path.is_file():
            raise InputError(
                f"{header}: its data file {data_path.name} is missing. Copy it beside the header."
            )
        if dtype is None:
            sample_count, read_values = _open_ascii_file(data_path, sections, resolutions, warnings)
        else:
            data = _open_binary_file(data_path, common, dtype, resolutions, warnings)
            sample_count, read_values = data.sample_count, data.read_blocks
    except InputError:
        raise
    except (KeyError, ValueError, ZeroDivisionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:100]
        raise InputError(
            f"{header}: this BrainVision header cannot be read ({cause}). Export it again."
        ) from None
    markers = []
    if name := common.get("markerfile"):
        if (marker_path := _resolve_file(header, name, warnings)).is_file():
            markers = _read_markers(marker_path)
        else:
            warnings.append(
                f"{marker_path.name} is missing, so there are no markers. Copy it beside the header."
            )
    segment_starts, segment_delays = _find_segments(markers, rate)

    def compute_timestamps(indices: np.ndarray) -> np.ndarray:
        return indices / rate + segment_delays[segment_starts.searchsorted(indices, "right") - 1]

    def read_blocks() -> Iterator[Block]:
        start = 0
        for values in read_values():
            yield compute_timestamps(np.arange(start, start + len(values))), values
            start += len(values)

    last_timestamp = compute_timestamps(np.array([sample_count - 1])).item()
    track = Track(Stream(header.stem, channels, rate), sample_count, 0.0, last_timestamp, read_blocks)
    events = [(index, label) for index, label, _ in markers if index or label != _NEW_SEGMENT]
    if late_count := sum(index > sample_count for index, _ in events):
        warnings.append(
            f"{late_count} marker(s) follow the last sample. If {data_path.name} is truncated, copy it again."
        )
    times = compute_timestamps(np.array([index for index, _ in events], int)).tolist()
    marker_tracks = create_marker_tracks("markers", zip(times, (label for _, label in events), strict=True))
    return Recording(path, "BrainVision", [track, *marker_tracks], warnings)


def list_brainvision_files(path: Path) -> list[Path]:
    """Return the files that `read_brainvision(path)` may open."""
    header = _get_header_path(path)
    files = [path, header]
    with suppress(InputError):
        common = _read_sections(header).get("common infos", {})
        for key in ("datafile", "markerfile"):
            files += [_resolve_file(header, common[key], [])] if common.get(key) else []
    return files


def _get_header_path(path: Path) -> Path:
    return path if path.suffix.lower() == ".vhdr" else path.with_suffix(".vhdr")


def _read_sections(path: Path) -> _Sections:
    """Return the keys and values of each section before the free-form [Comment], with names in lower case."""
    text = read_metadata(path)
    if not re.match(r"Brain ?Vision", text):
        raise InputError(f"{path}: its first line does not name BrainVision. Copy it again.")
    check_marker_count(path, text.count("\n"))
    sections: _Sections = {}
    section: dict[str, str] = {}
    for line in map(str.strip, text.split("\n")):
        if line.lower() == "[comment]":
            break
        if line.startswith("["):
            section = sections.setdefault(line.strip("[]").lower(), {})
        elif "=" in line and not line.startswith(";"):
            key, _, value = line.partition("=")
            section[key.strip().lower()] = value.strip().strip('"')
    return sections


def _split_fields(entry: str, count: int) -> list[str]:
    return [field.replace(r"\1", ",") for field in (entry.split(",") + [""] * count)[:count]]


def _resolve_file(header: Path, name: str, warnings: list[str]) -> Path:
    """Return the file `name` beside `header`, or the one with the header's stem if the files were renamed."""
    name = name.replace("$b", header.stem)
    error = InputError(
        f"{header}: the file name {name[:100]!r} leads outside its directory. Keep the files together."
    )
    if re.search(r"[/\\\0]", name) or name == ".." or len(name.encode()) > 255:
        raise error
    file = header.parent / name
    if not file.is_file() and file.suffix and (renamed := header.with_suffix(file.suffix)).is_file():
        warnings.append(f"the header names {name}, which is missing, so {renamed.name} was read.")
        file = renamed
    if file.resolve().parent != header.parent.resolve():
        raise error
    return file


def _parse_dtype(sections: _Sections) -> np.dtype | None:
    """Return the type of the binary samples, or None if they are text."""
    common = sections["common infos"]
    for key, choices in (("dataformat", ("BINARY", "ASCII")), ("datatype", ("TIMEDOMAIN",))):
        if common.get(key, choices[0]).upper() not in choices:
            raise ValueError(f"{key} is {common[key]}, expected {' or '.join(choices)}")
    if common.get("dataformat", "").upper() == "ASCII":
        return None
    binary = sections["binary infos"]
    if (name := binary["binaryformat"].upper()) not in _DTYPES:
        raise ValueError(f"binaryformat is {name[:20]}, expected one of {', '.join(_DTYPES)}")
    # The byte order applies only to integers.
    is_big_endian = binary.get("usebigendianorder", "").upper() == "YES" and "INT" in name
    return np.dtype((">" if is_big_endian else "<") + _DTYPES[name])


def _parse_channels(sections: _Sections, dtype: np.dtype | None) -> tuple[tuple[Channel, ...], np.ndarray]:
    """Return the channels, and the physical units per count of each."""
    count = int(sections["common infos"]["numberofchannels"])
    if not 0 < count <= MAX_CHANNELS:
        raise ValueError(f"it has {count} channels, expected 1 to {MAX_CHANNELS}")
    entries = [_split_fields(sections["channel infos"][f"ch{index + 1}"], 4) for index in range(count)]
    channels, resolutions = [], []
    for name, (_, _, text, unit) in zip(
        make_unique_names(e[0].strip() for e in entries), entries, strict=True
    ):
        resolution, rails = float(text.strip() or 1), None
        if not 0 < abs(resolution) < math.inf:
            raise ValueError(f"the resolution of {name!r} is {resolution}")
        if dtype is not None and dtype.kind != "f":
            low, high = sorted((np.iinfo(dtype).min * resolution, np.iinfo(dtype).max * resolution))
            rails = low, high
        channels.append(Channel(name, unit=re.sub("[\u00b5\u03bc]", "u", unit.strip()) or "uV", rails=rails))
        resolutions.append(resolution)
    return tuple(channels), np.array(resolutions)


def _open_ascii_file(
    path: Path, sections: _Sections, resolutions: np.ndarray, warnings: list[str]
) -> tuple[int, Callable[[], Iterator[np.ndarray]]]:
    """Return the sample count, and a function that yields the samples in physical units."""
    common = sections["common infos"]
    if common.get("dataorientation", "MULTIPLEXED").upper() != "MULTIPLEXED":
        raise InputError(f"{path}: ASCII samples must be multiplexed. Export them as multiplexed or binary.")
    blocks = read_ascii_blocks(path, sections.get("ascii infos", {}), len(resolutions), warnings)
    spool = spool_regular_blocks(path, (counts * resolutions for counts in blocks), 1.0)
    if (stated_count := int(common.get("datapoints") or 0)) not in (0, spool.sample_count):
        warnings.append(
            f"{path.name} has {spool.sample_count} samples, and the header states {stated_count}. "
            "If it is truncated, copy it again."
        )
    return spool.sample_count, lambda: (values for _, values in spool.read_blocks())


def _open_binary_file(
    path: Path, common: dict[str, str], dtype: np.dtype, resolutions: np.ndarray, warnings: list[str]
) -> _DataFile:
    orientation = common.get("dataorientation", "MULTIPLEXED").upper()
    if orientation not in ("MULTIPLEXED", "VECTORIZED"):
        raise ValueError(f"dataorientation is {orientation}")
    sample_count, extra_bytes = divmod(path.stat().st_size, dtype.itemsize * len(resolutions))
    is_complete = not extra_bytes and int(common.get("datapoints") or 0) in (0, sample_count)
    # In a vectorized file, a wrong length would shift every channel but the first.
    if not sample_count or (orientation == "VECTORIZED" and not is_complete):
        raise InputError(f"{path}: it is empty, or its size does not match the header. Copy it again.")
    if not is_complete:
        warnings.append(
            f"the size of {path.name} does not match the header. Its {sample_count} whole samples were read. "
            "If it is truncated, copy it again."
        )
    return _DataFile(path, dtype, resolutions, sample_count, orientation == "MULTIPLEXED")


def _read_markers(path: Path) -> list[_Marker]:
    markers = []
    for key, entry in _read_sections(path).get("marker infos", {}).items():
        marker_type, description, position, _, _, date = _split_fields(entry, 6)
        if not re.fullmatch(r"[0-9]{1,15}", position.strip()):
            raise InputError(
                f"{path}: {key[:20]} has the position {position[:20]!r}. Correct or remove that line."
            )
        start_time = None
        if marker_type == _NEW_SEGMENT:
            with suppress(ValueError):
                start_time = datetime.strptime(date.strip(), "%Y%m%d%H%M%S%f").replace(tzinfo=UTC).timestamp()
        label = "/".join(filter(None, (marker_type, description)))
        markers.append((max(int(position) - 1, 0), label, start_time))
    return markers


def _find_segments(markers: list[_Marker], rate: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each segment's first sample index, and the seconds of pause that precede it in total."""
    starts, delays = [0], [0.0]
    origins = sorted((index, time - index / rate) for index, _, time in markers if time is not None)
    for index, origin in origins[1:]:
        if index and (delay := origin - origins[0][1]) > delays[-1] + _MIN_PAUSE_SECONDS:
            starts.append(index)
            delays.append(delay)
    return np.array(starts), np.array(delays)
