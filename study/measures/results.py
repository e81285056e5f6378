"""Collects the events and features of a recording as compact columns. They do not depend on any label."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache
from operator import attrgetter

import msgspec
import numpy as np

from ...bus.messages import (
    WARMING_UP,
    EegFeature,
    Event,
    Feature,
    FixationEvent,
    Header,
    HeartFeature,
    MarkerEvent,
    OperationEvent,
)
from ...bus.streams import TEXT, Channel, Stream
from ...bus.topics import get_sender
from ...core.errors import InputError
from ...daemon.engine.source import SourcePipeline
from ...drivers.files.recording import STATUS_STREAM_TYPE, Recording
from ...dsp.eeg.spectrum import BANDS
from ...dsp.gaze.events import GazeEventDetector, GazeTick
from ...dsp.kinds.ecg import HeartStage
from ..data.corrections import matches_channel
from ..data.corrector import find_origin
from ..data.events import EventSink, list_markers
from .playback import ConfiguredSources, assign_tracks, play_source

GAZE_TICK = "gaze_tick"
MIN_GAP_SECONDS, MIN_GAP_PERIODS = 1.0, 10
"""A step between samples that exceeds both does not count for the sample rate. A period is the median step."""
_NUMERIC_TYPES = (float, float | None, int, bool)

type Columns = dict[str, np.ndarray]
"""By field of a message, its values as float64, with NaN for None. `t` counts from the first sample."""


class SourceResults(msgspec.Struct):
    """The results of one source."""

    channels: list[Channel] = []
    """The numeric channels of all its connections."""
    series: dict[str, dict[str, Columns]] = {}
    """By the `kind` field of the messages, and then by their channel, which is "" for a whole stream."""
    sample_rate: float = 0.0
    """As measured between gaps, in Hz."""
    areas: list[str] = []
    """The gaze areas. A fixation's column `area` holds an index, or NaN."""
    pupil_unit: str = ""
    eeg_unit: str = ""
    persistent_faults: dict[str, str] = {}
    """For each channel with mostly invalid features, the most common reason. A whole stream has the key ""."""

    def get_columns(self, kind: str, channel: str = "") -> Columns:
        """Return the columns of the messages of `kind`. If there were none, every column is empty."""
        return self.series.get(kind, {}).get(channel) or defaultdict(lambda: np.empty(0))


class RecordingResults(msgspec.Struct):
    """The results of all sources. Times are seconds from the first sample."""

    origin: float
    """The daemon time of the first sample."""
    duration: float
    sources: dict[str, SourceResults]
    markers: list[tuple[float, str]]
    operations: list[tuple[float, str]]
    condition_markers: list[tuple[float, str]]
    """The `markers` that may start a condition by default."""


@cache
def _get_numeric_fields(message_type: type[Header]) -> tuple[tuple[str, ...], Callable[[Header], tuple]]:
    fields = msgspec.structs.fields(message_type)
    names = tuple(f.name for f in fields if f.type in _NUMERIC_TYPES and f.name not in ("v", "seq"))
    return names, attrgetter(*names)


class _ColumnSink:
    """Keeps the numeric fields of one source's events and features, and passes its markers to `events`."""

    needs_samples = False

    def __init__(self, events: EventSink, result: SourceResults, channel_keys: Collection[str]) -> None:
        self._events, self._result, self._channel_keys = events, result, channel_keys
        self._pending: defaultdict[tuple[type[Header], str, str], list[Header]] = defaultdict(list)
        self._tables: dict[tuple[str, str], tuple[tuple[str, ...], array[float]]] = {}
        self._reason_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By channel, the number of features with each reason. Valid ones have the reason ""."""

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if isinstance(header, MarkerEvent | OperationEvent):
            self._events.append(header)
        elif isinstance(header, Event | Feature):
            self._pending[type(header), header.kind, getattr(header, "channel", "")].append(header)
        elif isinstance(header, GazeTick):
            self._pending[GazeTick, GAZE_TICK, ""].append(header)
        if isinstance(header, EegFeature):
            self._result.eeg_unit = header.unit
            for channel in self._result.channels if self._channel_keys else ():
                if channel.kind == "eeg" and self._is_requested(topic, channel):
                    powers = (header.channels or {}).get(channel.name)
                    fields = dict(zip(BANDS, powers or (), strict=False))
                    feature = msgspec.structs.replace(header, valid=bool(powers), **fields)
                    self._pending[EegFeature, header.kind, channel.name].append(feature)

    def _is_requested(self, topic: str, channel: Channel) -> bool:
        return any(matches_channel(key, get_sender(topic), channel.name) for key in self._channel_keys)

    def pack_pending(self) -> None:
        """Convert the messages received so far to rows of numbers."""
        for (message_type, kind, channel), headers in self._pending.items():
            # The heart stages compute no features here, so their reasons say nothing about the signal.
            if issubclass(message_type, Feature) and message_type is not HeartFeature:
                reasons = (header.reason or "" for header in headers if header.reason_code != WARMING_UP.code)
                self._reason_counts[channel].update(reasons)
            names, get_values = _get_numeric_fields(message_type)
            rows = np.array(list(map(get_values, headers)), float)
            if message_type is FixationEvent:
                indices = {name: index for index, name in enumerate(self._result.areas)}
                areas = [indices.get(getattr(header, "area", ""), math.nan) for header in headers]
                names, rows = (*names, "area"), np.column_stack([rows, areas])
            self._tables.setdefault((kind, channel), (names, array("d")))[1].frombytes(rows.tobytes())
        self._pending.clear()

    def get_persistent_faults(self) -> dict[str, str]:
        """Return `SourceResults.persistent_faults` for the packed features."""
        return {
            channel: max(filter(None, counts), key=counts.__getitem__)
            for channel, counts in self._reason_counts.items()
            if 2 * counts[""] < counts.total()
        }

    def get_series(self) -> dict[str, dict[str, Columns]]:
        """Return the packed rows as columns, in daemon time."""
        series: dict[str, dict[str, Columns]] = {}
        for (kind, channel), (names, values) in self._tables.items():
            columns = np.frombuffer(values).reshape(-1, len(names)).T
            series.setdefault(kind, {})[channel] = dict(zip(names, columns, strict=True))
        return series


def collect_results(
    recording: Recording, sources: ConfiguredSources, channel_keys: Collection[str] = ()
) -> RecordingResults:
    """Run the live stages on `recording`. Raise `InputError` if it has no samples.

    An EEG channel keeps its own band powers only if it is among `channel_keys`.
    """
    events, results, origin, end = EventSink(), {}, math.inf, -math.inf
    status_events = EventSink()
    for name, assignment in assign_tracks(recording, sources).items():
        is_status = assignment.track.stream.type == STATUS_STREAM_TYPE
        sink = _ColumnSink(status_events if is_status else events, result := SourceResults(), channel_keys)
        first_time, last_time, period = math.inf, -math.inf, 0.0
        step_count, sampled_seconds = 0, 0.0
        for pipeline, output in play_source(name, assignment, sink, run_stages=True):
            if isinstance(output, Stream):
                _describe_connection(result, pipeline)
                for stage in pipeline.connection.channel_stages if pipeline.connection else ():
                    if isinstance(stage, HeartStage):  # Measures are computed from the corrected beats.
                        stage.computes_features = False
                period = 1 / (output.sample_rate or math.inf)
            elif len(output.times):
                steps = _drop_gaps(np.diff(output.times, prepend=last_time))
                step_count, sampled_seconds = step_count + len(steps), sampled_seconds + float(steps.sum())
                first_time, last_time = min(first_time, output.times.item(0)), output.times.item(-1)
                for _, header in output.events:
                    if isinstance(header, GazeTick):
                        sink.send("", header)
                sink.pack_pending()
        sink.pack_pending()
        if first_time < math.inf:
            result.series, results[name] = sink.get_series(), result
            result.sample_rate = step_count / (sampled_seconds or math.inf)
            result.persistent_faults = sink.get_persistent_faults()
            origin, end = min(origin, first_time), max(end, last_time + period)
    if not results:
        raise InputError(f"{recording.path} holds no samples. Choose another recording.")
    if sources:  # The first sample may be in a source that is not configured.
        origin = find_origin(recording)
    for result in results.values():
        for columns in (columns for by_channel in result.series.values() for columns in by_channel.values()):
            for name in columns.keys() & {"t", "start"}:
                columns[name] -= origin
    all_events = [*events, *status_events]
    markers, operations, condition_markers = (
        list_markers([event for event in items if isinstance(event, event_type)], origin)
        for items, event_type in (
            (all_events, MarkerEvent),
            (all_events, OperationEvent),
            (events, MarkerEvent),
        )
    )
    return RecordingResults(origin, round(end - origin, 9), results, markers, operations, condition_markers)


def _drop_gaps(steps: np.ndarray) -> np.ndarray:
    """Return the finite `steps` between samples, in seconds, that are not gaps."""
    if not len(steps := steps[np.isfinite(steps)]) or steps.max() <= MIN_GAP_SECONDS:
        return steps
    return steps[steps <= max(MIN_GAP_SECONDS, MIN_GAP_PERIODS * np.median(steps))]


def _describe_connection(result: SourceResults, pipeline: SourcePipeline) -> None:
    """Add the channels and gaze areas of the current connection of `pipeline` to `result`."""
    if not (connection := pipeline.connection) or connection.stream.dtype == TEXT:
        return
    channels, names = connection.stream.channels, {channel.name for channel in result.channels}
    result.channels += [channel for channel in channels if channel.name not in names]
    for stage in connection.stream_stages:
        if isinstance(stage, GazeEventDetector):
            result.areas += [area for area in stage.channels.areas if area not in result.areas]
            result.pupil_unit = next((channels[i].unit for i in stage.channels.columns["pupil"]), "")
