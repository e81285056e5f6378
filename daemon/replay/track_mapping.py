"""Maps a recording's tracks to sources."""

import dataclasses
import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ...bus.streams import Kind, Stream
from ...core.errors import InputError
from ...drivers.files.recording import Block, Recording, Track
from ...drivers.settings import ChannelSettings, Driver, SourceSettings
from ..config.loader import make_valid_name
from ..engine.deployment import BUILT_IN_SOURCES
from ..recording.journal import JOURNAL, RESULTS, SETUPS
from ..recording.journal_reader import JournalReader

log = logging.getLogger(__name__)


class TrackAssignment(NamedTuple):
    """The track that provides a source's samples, and the source's settings."""

    track: Track
    settings: SourceSettings


def map_all_tracks(recording: Recording) -> dict[str, TrackAssignment]:
    """Return the sources that pilotd recorded, or else each track as a source named after its stream."""
    assignments: dict[str, TrackAssignment] = {}
    tracks = recording.tracks
    if journal := JournalReader.from_recording(recording):
        sources = journal.read_source_settings()
        for name, track in journal.get_source_tracks().items():
            settings = _override_kinds(sources[name], name, track.stream, recording.kind_overrides)
            assignments[name] = TrackAssignment(track, settings)
        own_names = {*assignments, JOURNAL, RESULTS, SETUPS}
        tracks = [
            track for track in tracks if recording.has_companions and track.stream.name not in own_names
        ]
    for track in tracks:
        name = make_valid_name(track.stream.name, assignments)
        assignments[name] = TrackAssignment(track, SourceSettings())
    return assignments


def map_configured_tracks(recording: Recording, sources: Mapping[str, Driver]) -> dict[str, TrackAssignment]:
    """Assign each source the stream that it selects, that of its name, or else the one channel of its kind."""
    assignments, journal = {}, JournalReader.from_recording(recording)
    recorded = journal.get_source_tracks() if journal else {}
    if recorded:
        recording = dataclasses.replace(recording, tracks=list(recorded.values()))
    for name, driver in sources.items():
        tracks = [recorded[name]] if name in recorded else _find_tracks(recording.tracks, name, driver)
        tracks = [track for track in tracks if track.sample_count] or tracks[:1]
        if len(tracks) > 1:
            names = ", ".join(repr(track.stream.name) for track in tracks[:8])
            raise InputError(
                f"{recording.path}: {names} all fit source {name!r}. "
                f"Narrow sources.{name}, or say which is meant with --kind NAME=KIND."
            )
        if tracks:
            assignments[name] = TrackAssignment(tracks[0], driver)
    if not assignments:
        names = ", ".join(repr(track.stream.name) for track in recording.tracks)
        raise InputError(f"{recording.path}: no configured source fits its streams ({names}). Omit --config.")
    for name in sorted(sources.keys() - assignments.keys()):
        log.warning("%s has nothing for source %r", recording.path, name)
    built_in_names = [name for name in BUILT_IN_SOURCES if name in recorded]
    return assignments | {name: TrackAssignment(recorded[name], SourceSettings()) for name in built_in_names}


def _find_tracks(tracks: list[Track], name: str, driver: Driver) -> list[Track]:
    matches = [track for track in tracks if driver.matches_stream(track.stream)]
    matches = matches or [track for track in tracks if track.stream.name.casefold() == name.casefold()]
    return matches or [
        _select_channel(track, column)
        for track in tracks
        for column, channel in enumerate(track.stream.channels)
        if channel.kind == driver.kind != "other"
    ]


def _override_kinds(
    settings: SourceSettings, name: str, stream: Stream, overrides: Mapping[tuple[str, int], Kind]
) -> SourceSettings:
    """Return the recorded `settings` of source `name`, with the user's kind `overrides` applied."""
    if not overrides:
        return settings
    channels: dict[str, Kind | ChannelSettings] = {}
    configured = {stream.find_column(key): value for key, value in settings.get_channel_settings().items()}
    for column, channel in settings.resolve_channels(stream).items():
        kind = overrides.get((name, column), "other" if channel.kind in overrides.values() else channel.kind)
        channels[stream.channels[column].name] = replace(configured.get(column, ChannelSettings()), kind=kind)
    return replace(settings, channels=channels)


def _select_channel(track: Track, column: int) -> Track:
    if len(track.stream.channels) == 1:
        return track
    channel = track.stream.channels[column]
    stream = replace(track.stream, name=channel.name, channels=(channel,), description="")

    def read_blocks() -> Iterator[Block]:
        return ((timestamps, values.take([column], axis=1)) for timestamps, values in track.blocks())

    return dataclasses.replace(track, stream=stream, read_inputs=None, blocks=read_blocks)
