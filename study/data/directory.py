"""Finds the flights in a directory of recordings that has no manifest."""

import re
from dataclasses import replace
from pathlib import Path

from ...core.errors import InputError
from ...daemon.recording.parts import find_parts, group_parts
from ...drivers.files.registry import describe_formats, find_format, is_main_file, is_standalone_recording
from ...drivers.files.tabular.table import read_first_lines, split_words
from .manifest import StudyFlight
from .participants import UNKNOWN_PARTICIPANT

_BIDS_METADATA_NAME = re.compile(
    r"(participants|((sub|task)-[^_]+_)([a-z]+-[^_]+_)*((physio)?events|channels|electrodes|scans|sessions))"
    r"\.tsv(\.gz)?"
)


def is_recording_path(path: Path) -> bool:
    """Return whether `path` is a directory or one recording, as opposed to a table."""
    if path.is_dir() or is_standalone_recording(path):
        return True
    return bool((file_format := find_format(path)) and not file_format.is_table)


def find_flights(directory: Path) -> list[StudyFlight]:
    """Return the flights at any depth, sorted by path. Skip hidden files, BIDS metadata and lists of files."""
    if not directory.is_dir():
        return [_create_flight(find_parts(directory), directory.parent)]
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if is_main_file(path)
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
        and not path.is_dir()
        and not _BIDS_METADATA_NAME.fullmatch(path.name)
        and not _is_file_list(path)
    ]
    if not paths:
        remedy = "Give another directory, or a manifest."
        raise InputError(f"{directory} holds no recording: {describe_formats()}. {remedy}")
    return [_create_flight([part.path for part in parts], directory) for parts in group_parts(paths)]


def add_later_parts(flights: list[StudyFlight]) -> list[StudyFlight]:
    """Return the `flights` of a manifest, each with the files that continue it.

    A flight stays in separate files if the manifest lists a later one too, whose times count from its own start.
    """
    listed_paths, joined = {path.resolve() for flight in flights for path in flight.paths}, []
    for flight in flights:
        first, *later = find_parts(flight.path)
        if first == flight.path and listed_paths.isdisjoint(path.resolve() for path in later):
            flight = replace(flight, companion_paths=(*later, *flight.companion_paths))
        joined.append(flight)
    return joined


def _create_flight(paths: list[Path], directory: Path) -> StudyFlight:
    return StudyFlight(
        paths[0], _parse_participant(paths[0], directory), [], companion_paths=tuple(paths[1:])
    )


def _parse_participant(path: Path, directory: Path) -> str:
    """Return the `sub-NAME` that pilotd and LabRecorder write, or else `UNKNOWN_PARTICIPANT`."""
    parts = path.relative_to(directory).parts
    for part in (*reversed(parts), directory.resolve().name):
        if (match := re.match(r"sub-([^\W_]+)", part)) and match[1].casefold() != UNKNOWN_PARTICIPANT:
            return match[1]
    return UNKNOWN_PARTICIPANT


def _is_file_list(path: Path) -> bool:
    """Return whether `path` is a manifest, a table of features or measures, or its data dictionary."""
    if not (path.is_file() and (file_format := find_format(path)) and file_format.is_table):
        return False
    try:
        headings = set(split_words("".join(read_first_lines(path, 1))))
    except InputError:
        return False
    if headings == {"table", "column", "unit", "description"}:
        return True
    return bool(headings & {"file", "filename", "path"} and headings & {"participant", "subject", "label"})
