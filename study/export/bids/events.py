"""Collects a recording's markers, operations and labelled intervals for `*_events.tsv`."""

import math
from contextlib import suppress
from typing import NamedTuple

from ....bus.messages import ButtonEvent, Header, LabelledEvent, MarkerEvent, OperationEvent
from ....bus.streams import DURATION
from ....daemon.replay.samples import SampleReplay
from ....daemon.replay.track_mapping import map_all_tracks
from ....drivers.files.recording import Recording
from ...data.corrections import read_corrections
from ...data.manifest import LabelledInterval
from ...measures.segments import merge_spans, subtract_spans

COLUMN_DESCRIPTIONS = {
    "trial_type": {"Description": "The text of a marker, or the name of an operation, button or interval."},
    "event_type": {
        "Description": "marker, operation, button, simulator, interval (labelled), exclusion or gap."
    },
    "source": {"Description": "The stream that gave the event."},
    "detail": {
        "Description": "A marker's further values, an operation's task and condition, a button's state, or a reason."
    },
}


class EventRow(NamedTuple):
    """A row of the table. Times are in seconds."""

    onset: float
    duration: float
    trial_type: str
    event_type: str
    source: str = ""
    detail: str = ""


class _EventRowSink(list[EventRow]):
    needs_samples = False

    def __init__(self, origin: float, sources_with_durations: set[str]) -> None:
        self._origin, self._sources_with_durations = origin, sources_with_durations

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if not isinstance(header, LabelledEvent):
            return
        source, duration, details = topic.split("/")[1], 0.0, []
        match header:
            case MarkerEvent():
                details = [header.channel] if header.channel else (header.values or [])[1:]
                if details and source in self._sources_with_durations:
                    with suppress(ValueError):
                        duration = seconds if 0 <= (seconds := float(details.pop())) < math.inf else 0.0
            case OperationEvent():
                details = [text for text in (header.task, header.condition) if text]
            case ButtonEvent():
                details = ["pressed" if header.pressed else "released"]
        onset = header.t - (getattr(header, "backdated", 0) or 0) - self._origin
        self.append(EventRow(onset, duration, header.label, header.kind, source, ", ".join(details)))


def collect_events(recording: Recording, intervals: list[LabelledInterval]) -> list[EventRow]:
    """Return the events of `recording`, its sidecar and `intervals`, unsorted, in seconds from its first sample."""
    assignments = map_all_tracks(recording)
    replay = SampleReplay(recording.path, assignments, {}, run_channel_stages=False)
    sources = {name for name, (track, _) in assignments.items() if track.stream.channels[-1].type == DURATION}
    replay.run(rows := _EventRowSink(replay.start_time, sources), reports_health=False)
    corrections = read_corrections(recording.path)
    overridden = merge_spans((span.start, span.end) for span in corrections.intervals)
    for start, end, label, _ in intervals:
        end = max(replay.current_time - replay.start_time, start) if end == math.inf else end
        parts = subtract_spans([(start, end)], overridden) if overridden else [(start, end)]
        rows += [EventRow(first, last - first, label, "interval") for first, last in parts]
    rows += [EventRow(s.start, s.end - s.start, s.label.strip(), "interval") for s in corrections.intervals]
    rows += [
        EventRow(s.start, s.end - s.start, "BAD_excluded", "exclusion", s.channel, s.reason)
        for s in corrections.exclusions
    ]
    return rows
