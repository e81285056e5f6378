"""Determines whose flight each recording is, and which recordings hold the same samples."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...bus.streams import TEXT
from ...daemon.recording.journal import JOURNAL, RESULTS, SETUPS
from ...drivers.files.recording import Recording, Track
from ..execution.sessions import FlightSession, SessionRunner
from .manifest import StudyFlight
from .participants import (
    UNKNOWN_PARTICIPANT,
    merge_participant_spellings,
    normalize_participant,
    read_stored_participant,
)


class RecordingIdentity(NamedTuple):
    """What identifies a recording, whatever its file is called."""

    participant: str = UNKNOWN_PARTICIPANT
    sample_digest: str = ""
    """Empty without samples."""


def _hash_track(track: Track) -> bytes:
    values_hash, timestamps_hash = hashlib.sha256(), hashlib.sha256()
    for timestamps, values in track.blocks():
        if track.stream.dtype == TEXT:
            values_hash.update("".join(f"{text}\0" for text in values.flat).encode(errors="replace"))
        else:
            values_hash.update(np.ascontiguousarray(values).data)
        # Two people may produce the same events, but not at the same times.
        if track.stream.dtype == TEXT or not track.stream.rate:
            timestamps_hash.update(timestamps.tobytes())
    return values_hash.digest() + timestamps_hash.digest()


def _read_identity(recording: Recording) -> RecordingIdentity:
    tracks = [track for track in recording.tracks if track.stream.name not in (JOURNAL, RESULTS, SETUPS)]
    digests = sorted(_hash_track(track) for track in tracks if track.sample_count)
    digest = hashlib.sha256(b"".join(digests)).hexdigest() if digests else ""
    return RecordingIdentity(read_stored_participant(recording), digest)


def _load_identity(session: FlightSession) -> RecordingIdentity:
    return session.compute_cached(_read_identity, RecordingIdentity, ())[0]


def identify_flights(
    flights: list[StudyFlight], runner: SessionRunner, has_manifest: bool
) -> list[StudyFlight]:
    """Return `flights` with their participants and digests, and exclude the duplicates in `runner`.

    Without a manifest, a recording's stored participant replaces the one from its path.
    """
    # An unreadable file is excluded by the step that needs its samples.
    sessions = [FlightSession(flight) for flight in flights]
    results = replace(runner, excluded_files={}).map(_load_identity, sessions, "Identifying recordings")
    identities, identified = {flight.path: identity for flight, identity in results}, []
    for flight in flights:
        stored, digest = identities.get(flight.path, RecordingIdentity())
        participant, conflict = flight.participant, ""
        if not has_manifest and (key := normalize_participant(stored)) != UNKNOWN_PARTICIPANT:
            if normalize_participant(participant) not in (key, UNKNOWN_PARTICIPANT):
                conflict = (
                    f"The recording stores participant {stored!r}, but its path has sub-{participant}. "
                    f"It counts as {stored!r}. To override that, use a manifest."
                )
            participant = stored
        identified.append(replace(flight, participant=participant, sample_digest=digest, conflict=conflict))
    return _mark_duplicates(merge_participant_spellings(identified), runner)


def _mark_duplicates(flights: list[StudyFlight], runner: SessionRunner) -> list[StudyFlight]:
    """Keep one of each set of copies, or none if they have different participants."""
    groups: dict[str, list[StudyFlight]] = {}
    for flight in flights:
        if flight.sample_digest:
            groups.setdefault(flight.sample_digest, []).append(flight)
    duplicates = {}
    for copies in groups.values():
        copies.sort(key=lambda f: (f.participant == UNKNOWN_PARTICIPANT, bool(f.conflict), len(f.path.name)))
        is_ambiguous = len({flight.participant for flight in copies} - {UNKNOWN_PARTICIPANT}) > 1
        for flight in copies if is_ambiguous else copies[1:]:
            other = copies[1] if flight is copies[0] else copies[0]
            reason = f"It is a duplicate of {other.path}, with the same samples."
            if is_ambiguous:
                reason += " No copy is used, since their participants differ."
            runner.exclude_file(flight.path, f"{reason} Remove the {'wrong ' * is_ambiguous}copy.")
            duplicates[flight.path] = replace(flight, duplicate_of=other.path)
    return [duplicates.get(flight.path, flight) for flight in flights]
