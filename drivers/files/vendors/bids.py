"""Reads a continuous BIDS recording: a headerless table, its JSON sidecars and its task's events."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from ....bus.streams import MAX_CHANNELS, MAX_RATE, Channel, Kind, Stream
from ....core.errors import InputError
from ....dsp.cardiac_sensor import identify_cardiac_sensor
from ....dsp.kinds.registry import list_kind_names
from ...stream_xml import make_unique_names
from ..compression import strip_compression_suffix
from ..recording import Recording
from ..spool import TrackSpool
from ..unpacked_size import check_unpacked_size
from .bids_events import Event, read_physio_events, read_task_events
from .signatures import find_bids_files, find_bids_sidecars
from .text import read_line_blocks, read_metadata, read_row_blocks
from .tracks import create_annotation_tracks, create_marker_tracks, spool_regular_blocks

_MAX_START_TIME = 1e10
_MAX_CODE_CHANGE_FRACTION = 0.25
"""A trigger column that takes a new non-zero value on more of its rows holds an analogue level."""
_ECG_WORDS = re.compile(r"ecg|ekg|electrocardio", re.IGNORECASE)
_PULSE_WAVE_WORDS = re.compile(r"ppg|pleth|oxim|pulse.?ox", re.IGNORECASE)
_WAVEFORM_SECONDS = 120.0
"""How much of an undescribed `cardiac` column is examined."""


class _Sidecar(msgspec.Struct, rename="pascal"):
    sampling_frequency: Annotated[float, msgspec.Meta(ge=1e-6, le=MAX_RATE)]
    columns: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MAX_CHANNELS)]
    start_time: Annotated[float, msgspec.Meta(ge=-_MAX_START_TIME, le=_MAX_START_TIME)] | None = None


class _EventSidecar(msgspec.Struct, rename="pascal"):
    columns: Annotated[list[str], msgspec.Meta(min_length=1)] = []
    onset_source: str | None = None


def read_bids(path: Path) -> Recording:
    """Return the samples of `path` and its events, in seconds from the start of the task's main recording."""
    sidecar, metadata = _read_sidecars(path, _Sidecar)
    check_unpacked_size(path)
    warnings: list[str] = []
    _, lines = next(read_line_blocks(path), (1, []))
    header_count = int(bool(lines) and lines[0].rstrip("\n").split("\t") == sidecar.columns)
    blocks = read_row_blocks(path, header_count, "\t", len(sidecar.columns), warnings)
    spool = spool_regular_blocks(path, blocks, sidecar.sampling_frequency, sidecar.start_time or 0.0)
    channels = tuple(
        _create_channel(name, metadata.get(name), spool, column, sidecar.sampling_frequency, warnings)
        for column, name in enumerate(make_unique_names(sidecar.columns))
    )
    *entities, suffix = strip_compression_suffix(path).stem.split("_")
    name = dict(entity.split("-", 1) for entity in entities).get("recording", suffix)
    tracks = [spool.create_track(Stream(name, channels, sidecar.sampling_frequency))]
    for events_path in find_bids_files(path, "events.tsv")[-1:]:
        if sidecar.start_time is None:
            warnings.append(
                f"the sidecar has no StartTime, so {events_path.name} was left out. Add StartTime."
            )
        else:
            tracks += create_annotation_tracks(
                "events", read_task_events(events_path, _MAX_START_TIME, warnings)
            )
    if (events_path := _get_physio_events_path(path)).is_file():
        tracks += create_marker_tracks(
            "physioevents", _align_physio_events(events_path, sidecar, spool, warnings)
        )
    return Recording(path, "BIDS", tracks, warnings)


def list_bids_files(path: Path) -> list[Path]:
    """Return the files that `read_bids(path)` opens."""
    files = [path, *find_bids_sidecars(path), *find_bids_files(path, "events.tsv")[-1:]]
    if (events_path := _get_physio_events_path(path)).is_file():
        files += [events_path, *find_bids_sidecars(events_path)]
    return files


def _get_physio_events_path(path: Path) -> Path:
    return path.with_name(strip_compression_suffix(path).stem + "events.tsv.gz")


def _align_physio_events(
    path: Path, sidecar: _Sidecar, spool: TrackSpool, warnings: list[str]
) -> list[Event]:
    """Return the events of `path` in seconds, or none if its sidecar names no column of `sidecar` as their clock."""
    event_sidecar, _ = _read_sidecars(path, _EventSidecar)
    if (source := event_sidecar.onset_source) is None or source not in sidecar.columns:
        warnings.append(
            f"{path.name} was left out, since its sidecar's OnsetSource is not a column of the recording. "
            "Set it to the column of timestamps."
        )
        return []
    return read_physio_events(path, event_sidecar.columns, spool, sidecar.columns.index(source), warnings)


def _read_sidecars[T](path: Path, sidecar_type: type[T]) -> tuple[T, dict[str, Any]]:
    """Return the required fields, and all fields. A more specific sidecar overrides a more general one."""
    metadata: dict[str, Any] = {}
    sidecar_path = path
    try:
        for sidecar_path in find_bids_sidecars(path):
            metadata |= msgspec.json.decode(read_metadata(sidecar_path), type=dict[str, Any])
        return msgspec.convert(metadata, sidecar_type, strict=False), metadata
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{sidecar_path}: this is not a valid BIDS sidecar ({error}). Correct it.") from None


def _create_channel(
    name: str, fields: object, spool: TrackSpool, column: int, rate: float, warnings: list[str]
) -> Channel:
    """Return the channel of `column`. `fields` is the sidecar's entry for `name`, if it has one."""
    fields = fields if isinstance(fields, dict) else {}
    unit = str(fields.get("Units") or "").replace("n/a", "")
    description = " ".join(value for value in fields.values() if isinstance(value, str))
    if (kind := fields.get("SignalKind")) in list_kind_names():  # pilotd's export writes it.
        return Channel(name, str(kind), unit, role=str(fields.get("SignalRole") or ""))
    match name.casefold():
        case "respiratory":
            return Channel(name, "resp", unit)
        case "cardiac":
            # As its type, the kind is not guessed again from the stream's name.
            kind = _find_cardiac_kind(name, description, spool, column, rate, warnings)
            return Channel(name, kind, unit, type=kind)
        case "trigger" if _has_trigger_codes(spool, column):
            return Channel(name, "marker", unit)
    return Channel(name, unit=unit)


def _find_cardiac_kind(
    name: str, description: str, spool: TrackSpool, column: int, rate: float, warnings: list[str]
) -> Kind:
    """Return the kind of the `cardiac` column `name` from its `description` in the sidecar, or else its waveform.

    BIDS defines the column as a pulse measurement. Its unit does not identify the sensor, since both give volts.
    """
    is_ecg, is_pulse_wave = (bool(words.search(description)) for words in (_ECG_WORDS, _PULSE_WAVE_WORDS))
    if is_ecg != is_pulse_wave:
        return "ecg" if is_ecg else "ppg"
    count, parts = round(_WAVEFORM_SECONDS * rate), []
    for _, values in spool.read_blocks():
        parts.append(values[:, column])
        if sum(map(len, parts)) >= count:
            break
    if kind := identify_cardiac_sensor(np.concatenate([*parts, []])[:count], rate):
        return kind
    warnings.append(
        f"neither the sidecar nor the waveform shows whether {name!r} is an ECG or a PPG, so it is not analysed. "
        f"Give --kind {name}=ecg or {name}=ppg, or name the sensor in its Description."
    )
    return "other"


def _has_trigger_codes(spool: TrackSpool, column: int) -> bool:
    """Return whether `column` holds integer codes, as opposed to the voltage of a trigger line."""
    change_count = 0
    for _, values in spool.read_blocks():
        codes = np.nan_to_num(values[:, column], posinf=0.5, neginf=0.5)
        if (codes % 1).any():
            return False
        change_count += int(np.count_nonzero((codes[1:] != codes[:-1]) & (codes[1:] != 0)))
    return change_count <= _MAX_CODE_CHANGE_FRACTION * spool.sample_count
