"""What choosing signals needs to know of one recording, so that a study's files need not be open together."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ....bus.streams import Stream
from ....daemon.replay.samples import SampleReplay
from ....daemon.replay.track_mapping import TrackAssignment, map_all_tracks
from ....drivers.files.recording import Recording
from ....dsp.units import UnitConverter
from ....models.multiscale.encoders import GazeEncoder, find_eye_columns
from ....models.multiscale.event_history import can_send_events
from ....models.multiscale.recipe import InputSettings
from ....models.recognizer import Chunk
from ...data.events import EventSink
from ..elm.signals import list_channels

MAX_GAZE_POINTS = 200
MAX_LABELS = 2000


class SignalInventory(NamedTuple):
    """The streams of a recording as models receive them, with samples of its gaze and its events."""

    streams: dict[str, Stream]
    event_counts: dict[str, int]
    """By label of a marker or operation."""
    gaze_points: np.ndarray
    """Shape (points, 2), in the tracker's coordinates and evenly spread over the tracked samples."""
    device_axes: list[str]
    """The names of the control axes, without those that a simulator echoes."""


def read_inventory(recording: Recording, include_events: bool) -> SignalInventory:
    """Return the inventory of `recording`. Its events are counted only if `include_events`."""
    assignments, streams, points = map_all_tracks(recording), {}, np.empty((0, 2))
    for source, assignment in assignments.items():
        channels = assignment.settings.resolve_channels(assignment.track.stream)
        stream = replace(assignment.track.stream, channels=tuple(channels.values()))
        streams[source] = stream = assignment.settings.apply_gaze_table(stream)
        if not len(points) and (columns := find_eye_columns(stream)["x"]):
            points = _sample_gaze_points(assignment, stream, list(channels), columns)
    senders = {
        source: assignment
        for source, assignment in assignments.items()
        if include_events and (can_send_events(streams[source]) or assignment.settings.operations)
    }
    sink = EventSink()
    if any(track.sample_count for track, _ in senders.values()):
        SampleReplay(recording.path, senders, {}, run_channel_stages=False).run(sink, reports_health=False)
    counts = Counter(event.label for event in sink).most_common(MAX_LABELS)
    device_axes = [axis.name for axis in list_channels(recording).axes if not axis.is_echo]
    return SignalInventory(streams, dict(counts), points, device_axes)


def _sample_gaze_points(
    assignment: TrackAssignment, stream: Stream, column_order: list[int], columns: list[int]
) -> np.ndarray:
    encoder = GazeEncoder(InputSettings("gaze", "gaze", 1.0), stream, columns)
    units, parts = UnitConverter(stream.channels), [np.empty((0, 2))]
    stride = max(1, assignment.track.sample_count // (4 * MAX_GAZE_POINTS))
    for times, raw in assignment.track.blocks():
        values = units.process(np.asarray(raw)[::stride].take(column_order, axis=1))
        chunk = Chunk(np.array(times[::stride], float), values, np.zeros(values.shape, np.uint16))
        parts.append(encoder.merge_eyes(chunk)[:2].T)
    points = np.concatenate(parts)
    points = points[np.isfinite(points[:, 0])]
    return points[:: len(points) // MAX_GAZE_POINTS + 1]
