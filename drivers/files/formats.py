"""Opens a recording of any registered format, and assigns each channel's kind."""

import dataclasses
from collections.abc import Mapping
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ...bus.streams import TEXT, Kind, Stream
from ...core.errors import InputError, format_suggestion
from ...core.extras import require_packages
from ...dsp.kinds.registry import get_kind
from ...dsp.units import convert_intervals_to_seconds
from ..profiles.matching import apply_profiles
from ..settings import SourceSettings
from .companions import check_shared_clock
from .recording import Recording, Track
from .registry import FileFormat, ReadOptions, add_omitted_suffix, describe_formats, find_format


def open_recording(
    path: Path,
    *companions: Path,
    rate: float | None = None,
    time_column: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
) -> Recording:
    """Read `path` and its `companions`, which are further files of the same flight on the same clock.

    `rate` (Hz) and `time_column` (a column's name) apply to tables. `kinds` maps a stream, a channel or
    "stream.channel" to its kind.
    """
    options = ReadOptions(rate, time_column, kinds or {})
    recordings, is_table = [], []
    for file_path in (path, *companions):
        format = _require_format(file_path)
        recordings.append(format.read_recording(file_path, options))
        is_table += [format.is_table] * len(recordings[-1].tracks)
    first, *others = recordings
    first.warnings.extend(check_shared_clock(recordings))
    track_starts = []
    for other in others:
        track_starts.append((other.path, len(first.tracks)))
        first.tracks.extend(other.tracks)
        first.warnings.extend(f"{other.path.name}: {warning}" for warning in other.warnings)
    recording = _assign_kinds(dataclasses.replace(first, companions=tuple(track_starts)), options.kinds)
    recording.warnings.extend(
        f"column {channel.name!r} holds {channel.kind} but has no fixed rate, so it is not analysed. "
        "Give the samples per second with --rate."
        for track in compress(recording.tracks, is_table)
        for channel in track.stream.channels
        if not track.stream.rate and get_kind(channel.kind).min_rate
    )
    return recording


def _require_format(path: Path) -> FileFormat:
    if not add_omitted_suffix(path).is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give the path of a recording.")
    if not (format := find_format(path)):
        raise InputError(f"{path}: this format is not known. Give one of: {describe_formats()}.")
    require_packages(format.packages)
    return format


def _assign_kinds(recording: Recording, kinds: Mapping[str, Kind]) -> Recording:
    path, streams = recording.path, [apply_profiles(track.stream) for track in recording.tracks]
    overrides = {key: kind for name, kind in kinds.items() for key in _find_channels(path, streams, name)}
    tracks = []
    for index, track in enumerate(recording.tracks):
        stream, channels = streams[index], []
        for column, channel in enumerate(stream.channels):
            guess = channel.kind
            # A kind that the user gave to one channel is never guessed for another.
            is_claimed = guess in kinds.values() and guess != "marker"
            kind = overrides.get((index, column), "other" if is_claimed else guess)
            if kind != guess:
                # As its type, the choice also reaches whoever receives this stream over LSL.
                channel, stream = replace(channel, type=kind), replace(stream, description="")
            channels.append(replace(channel, kind=kind))
        interval_columns = [column for column, channel in enumerate(channels) if channel.kind == "rr"]
        is_irregular = any(_has_row_per_beat(track, column) for column in interval_columns)
        stream = replace(stream, channels=tuple(channels), rate=0.0 if is_irregular else stream.rate)
        tracks.append(dataclasses.replace(track, stream=stream))
    kind_overrides = {(streams[index].name, column): kind for (index, column), kind in overrides.items()}
    return dataclasses.replace(recording, tracks=tracks, kind_overrides=kind_overrides)


def _has_row_per_beat(track: Track, column: int) -> bool:
    """Return whether `track` advances by the beat intervals in `column`, as opposed to a fixed period."""
    if track.stream.dtype == TEXT or track.sample_count < 3:
        return False
    timestamps, values = next(track.blocks())
    elapsed = np.nansum(convert_intervals_to_seconds(values[1:, column]))
    is_uneven = len(timestamps) > 2 and np.ptp(np.diff(timestamps)) > 0.002
    # Beside other channels, the column may instead repeat the latest interval in a periodic summary.
    min_ratio, max_ratio = (0.5, 1.2) if values.shape[1] == 1 else (0.98, 1.02)
    return is_uneven and min_ratio < elapsed / (np.ptp(timestamps) or 1) < max_ratio


def _find_channels(path: Path, streams: list[Stream], name: str) -> list[tuple[int, int]]:
    """Return the (track, column) indices that `name` selects: as "stream.channel", a stream, or a channel."""
    candidates = [
        ((index, column), f"{stream.name}.{label}", stream.name, label)
        for index, stream in enumerate(streams)
        for column, channel in SourceSettings().resolve_channels(stream).items()
        for label in {text.casefold(): text for text in (channel.name, stream.channels[column].name)}.values()
    ]
    for field in (1, 2, 3):
        if matches := [item for item in candidates if str(item[field]).casefold() == name.casefold()]:
            if field == 3 and len(matches) > 1:
                raise InputError(
                    f"{path}: several streams have a channel {name!r}. Write it as {matches[0][1]!r}."
                )
            return [candidate[0] for candidate in matches]
    names = [text for candidate in candidates for text in candidate[2:]]
    raise InputError(f"{path} has no stream or channel {name!r}. {format_suggestion(name, names)}")
