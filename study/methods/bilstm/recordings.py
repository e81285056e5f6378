"""Labelled sequences from the operations in recordings."""

import logging
from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from msgspec import UNSET

from ....bus.messages import Header, MarkerEvent
from ....bus.topics import get_sender
from ....core.errors import InputError
from ....daemon.recording.journal import SetupMarker
from ....daemon.recording.journal_reader import JournalReader
from ....daemon.replay.samples import SampleReplay
from ....daemon.replay.track_mapping import map_all_tracks
from ....drivers.files.recording import Recording
from ....dsp.kinds.registry import get_kind
from ....models.procedures.model import ProcedureFile, ProcedureModel
from ...data.corrector import (
    EXCLUDED_REASON,
    ChannelKey,
    ExclusionIndex,
    list_assigned_channels,
    read_exclusions,
)
from ...data.events import EventSink
from ...data.labels import MarkerLabeler
from ...data.manifest import StudyFlight
from ...data.panel_trials import TrialOperation, describe_excluded_trials, find_trials, select_usable_trials
from ...execution.sessions import SessionRunner, Sessions
from .examples import LabelledSequence

log = logging.getLogger(__name__)


class _RecordedEvents(NamedTuple):
    """Markers and operations are sorted by time, in seconds from `start`."""

    start: float
    """The daemon time of the first sample."""
    markers: list[tuple[float, str]]
    operations: list[TrialOperation]
    reload_times: list[float]
    """In daemon time."""
    procedure_files: list[tuple[ProcedureFile, ...]]
    """Those that were loaded at first, and after each reload."""
    channels: list[ChannelKey]
    """Those that can have given the markers and operations."""

    def get_procedure_files(self, t: float) -> tuple[ProcedureFile, ...]:
        """Return those that were loaded `t` seconds from `start`."""
        index = bisect_right(self.reload_times, self.start + t)
        return self.procedure_files[min(index, len(self.procedure_files) - 1)]


class _SenderSink(EventSink):
    """Also keeps the names of the sources that sent a marker or an operation."""

    def __init__(self) -> None:
        self.senders: set[str] = set()

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        event_count = len(self)
        super().send(topic, header, payload)
        if len(self) > event_count:
            self.senders.add(get_sender(topic))


def _extract_events(recording: Recording) -> _RecordedEvents:
    assignments = map_all_tracks(recording)
    replay = SampleReplay(recording.path, assignments, {}, run_channel_stages=False)
    replay.run(events := _SenderSink(), reports_health=False)
    channels = [
        (source, channel.name)
        for source, channel in list_assigned_channels(assignments)
        if source in events.senders and not get_kind(channel.kind).outputs
    ]
    markers, operations = [], []
    for event in sorted(events, key=lambda event: event.t - replay.start_time):
        if isinstance(event, MarkerEvent):
            markers.append((event.t - replay.start_time, event.label))
        else:
            task = None if event.task is UNSET else event.task
            operations.append(TrialOperation(event.t - replay.start_time, event.label, task))
    reload_times, files = [], [()]
    if stored := JournalReader.from_recording(recording):
        reload_times = [t for t, entry in stored.read_entries() if isinstance(entry.item, SetupMarker)][1:]
        models = [[item.model for item in setup.models.values()] for setup in stored.read_setups()]
        files = [tuple(m.file for m in loaded if isinstance(m, ProcedureModel)) for loaded in models]
    return _RecordedEvents(replay.start_time, markers, operations, reload_times, files, channels)


def _read_events(
    sessions: Sessions, runner: SessionRunner
) -> list[tuple[StudyFlight, _RecordedEvents, ExclusionIndex]]:
    results = [
        (flight, events, exclusions)
        for flight, events in runner.read_recordings(_extract_events, _RecordedEvents, sessions)
        if (exclusions := read_exclusions(flight, events.channels, runner))
    ]
    runner.report_exclusions(results)
    return results


def read_interval_sequences(
    sessions: Sessions,
    labeler: MarkerLabeler | None,
    runner: SessionRunner,
    excluded_counts: Counter[str] | None = None,
) -> list[LabelledSequence]:
    """Return a sequence for each interval of `labeler`, or else of the manifest.

    In a recording without operations, the markers serve as operations. An interval that overlaps an
    excluded span is added to `excluded_counts`.
    """
    examples, marker_texts = [], []
    excluded_counts = Counter() if excluded_counts is None else excluded_counts
    for flight, events, exclusions in _read_events(sessions, runner):
        markers = events.markers
        marker_texts += [text for _, text in markers]
        intervals = labeler.find_intervals(flight, markers, merge=False) if labeler else flight.intervals
        starts = {interval.start for interval in intervals if labeler}
        operations = [(t, label) for t, label, _ in events.operations]
        operations = operations or [(t, label) for t, label in events.markers if t not in starts]
        for start, end, label, _ in intervals:
            sequence = tuple(operation for t, operation in operations if start <= t < end)
            if sequence and label and exclusions.overlaps(start, end):
                excluded_counts[EXCLUDED_REASON] += 1
            elif sequence and label:
                files = events.get_procedure_files(start)
                examples.append(
                    LabelledSequence(sequence, label, flight.participant, "", files, str(flight.path))
                )
            elif label:
                log.warning("%s has no operation in %r from %g s", flight.path, label, start)
    if labeler:
        labeler.check_markers_occur(marker_texts)
    if not examples and excluded_counts:
        raise InputError(f"Every labelled interval is {EXCLUDED_REASON}. Record more, or exclude less.")
    if not examples:
        remedy = "Map some under a source's operations when recording."
        raise InputError(f"No labelled interval holds an operation. {remedy}")
    return examples


def read_trial_sequences(
    sessions: Sessions,
    excluded_files: dict[str, str],
    excluded_trial_counts: Counter[str],
    runner: SessionRunner | None = None,
    check_conditions: bool = False,
) -> list[LabelledSequence]:
    """Return a sequence for each trial that `select_usable_trials` keeps. Add files without any to `excluded_files`."""
    examples, message = [], ""
    for flight, events, exclusions in _read_events(sessions, runner or SessionRunner()):
        try:
            trials = find_trials(flight, events.markers)
        except InputError as error:
            message = excluded_files[str(flight.path)] = str(error)
            continue
        usable = select_usable_trials(trials, events.operations, excluded_trial_counts, check_conditions)
        for trial, sequence in usable:
            if exclusions.overlaps(trial.start, trial.end):
                excluded_trial_counts[EXCLUDED_REASON] += 1
                continue
            files = events.get_procedure_files(trial.start)
            example = LabelledSequence(
                sequence, trial.task, flight.participant, trial.condition, files, str(flight.path)
            )
            examples.append(example)
    if not examples:
        summary = describe_excluded_trials(excluded_trial_counts)
        raise InputError(f"No trial can be used. {summary[0]} Record more." if summary else message)
    return examples
