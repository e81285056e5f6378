"""A flight's time span, and each source's losses and usable time, from the recording alone.

The live counters cannot serve: they run from the daemon's start, and flag a flat line only after a timeout.
All times are daemon times in seconds.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...bus.streams import TEXT, Stream
from ...core.errors import InputError
from ...daemon.config.loader import DaemonConfig
from ...daemon.engine.deployment import BUILT_IN_SOURCES
from ...daemon.engine.events import StateChange
from ...daemon.engine.sinks import NullSink
from ...daemon.recording.journal_reader import JournalReader
from ...daemon.recording.outline import read_outline
from ...daemon.replay.factory import map_tracks
from ...daemon.replay.track_mapping import TrackAssignment
from ...drivers.files.offsets import read_inputs_with_offsets
from ...drivers.files.recording import Recording, Track
from ...drivers.inputs import Input, Lost, Notice, Opened, Samples
from ...dsp.kinds.registry import get_stale_timeout
from ...dsp.quality.checker import FAULTS
from ...kernels.quality import BRIDGED, CLIPPED, FLAT, GAP
from ...models.recognizer import Chunk
from ..measures.playback import play_source
from .spans import invert_spans, merge_spans, subtract_spans, sum_durations
from .traces import SpanGroups, SpanSet

CONNECT_TIMEOUT = 3.0
"""Seconds that a source may take to connect, in a recording that began with the daemon."""
MAX_EDGE_MARGIN = 10.0
MAX_CLOCK_DISTANCE = 60.0
"""Samples that lie further outside the journal's time span are on a clock of their own."""
NO_SAMPLES, NOT_RECORDING = "no samples", "recording interrupted"


class FlightSpan(NamedTuple):
    """When a flight's recording ran."""

    start: float
    end: float
    origin: float
    """The time of the first sample."""
    interruptions: list[tuple[float, float]]


@dataclass
class SourceQuality:
    """The default describes a sensor that never connected."""

    sample_count: int = 0
    lost_count: int = 0
    """The samples that are missing between its first and its last."""
    usable_fraction: float = 0.0
    usable: SpanSet = field(default_factory=SpanSet)
    faults: SpanGroups = field(default_factory=SpanGroups)
    """By reason, when it had invalid samples."""
    absences: SpanGroups = field(default_factory=SpanGroups)
    """By `NO_SAMPLES` or `NOT_RECORDING`, when it had no samples or, if it is event-driven, no connection."""
    rate: float = 0.0
    stale_timeout: float = 0.0
    """Infinite if it is event-driven."""
    is_marker_source: bool = False
    """Silence is no fault of such a source, so it has no part in the flight's signal quality."""


class _SampleScanner:
    """Collects the intervals that one source's samples cover, and those of each fault."""

    def __init__(self, name: str, assignment: TrackAssignment) -> None:
        track, settings = assignment
        self.first_time, self.last_time = math.inf, -math.inf
        self.stream, self.sample_count, self.lost_count = settings.assign_kinds(track.stream), 0, 0
        self.covered: list[np.ndarray] = []
        self.faults: defaultdict[int, list[np.ndarray]] = defaultdict(list)
        self.faulty_channels: defaultdict[int, dict[str, None]] = defaultdict(dict)
        self._last_sample: tuple[np.ndarray, np.ndarray] | None = None
        """The values and flags of the last sample, whose interval ends with the next one."""
        self._change_times = np.empty(0)
        if track.read_inputs:
            assignment = TrackAssignment(
                replace(track, read_inputs=partial(_read_own_inputs, track)), settings
            )
        for pipeline, output in play_source(name, assignment, NullSink(), run_stages=False):
            if isinstance(output, Stream):
                self._last_sample, self.stream = None, output if output.channels else self.stream
            else:
                self._add_chunk(output)
            self.lost_count = pipeline.lost_count

    @property
    def period(self) -> float:
        """In seconds; 0 without a fixed rate."""
        return 1 / self.stream.sample_rate if self.stream.sample_rate else 0.0

    def _add_chunk(self, chunk: Chunk) -> None:
        times, values, flags, _ = chunk
        if not len(times):
            return
        self.sample_count += len(times)
        if self._last_sample:
            times = np.r_[self.last_time, times]
            values, flags = (
                np.vstack([self._last_sample[0], values]),
                np.vstack([self._last_sample[1], flags]),
            )
        else:
            self._change_times = np.full(values.shape[1], times.item(0))
        self.first_time, self.last_time = min(self.first_time, times.item(0)), times.item(-1)
        self._last_sample = values[-1:], flags[-1:]
        if self.stream.dtype == TEXT:
            return
        is_gap = np.diff(times) > get_stale_timeout(self.stream)
        if self.period:
            is_gap |= flags[1:, 0] & (GAP | BRIDGED) != 0
        ends = np.r_[np.where(is_gap, times[:-1] + self.period, times[1:]), times[-1] + self.period]
        self.covered.append(merge_spans([np.column_stack([times, ends])]))
        has_changed = values[1:] != values[:-1]
        column_flags = np.bitwise_or.reduce(flags)
        # The sample after a gap is valid in itself, and the gap is not covered.
        for flag in (flag for flag in FAULTS if flag not in (GAP, BRIDGED)):
            for column in np.flatnonzero(column_flags & flag).tolist():
                starts = times
                if flag in (FLAT, CLIPPED):
                    change_times = np.where(has_changed[:, column], times[1:], -math.inf)
                    starts = np.maximum.accumulate(np.r_[self._change_times[column], change_times])
                self.faults[flag].append(merge_spans([np.c_[starts, ends][flags[:, column] & flag != 0]]))
                self.faulty_channels[flag][self.stream.channels[column].name] = None
        if len(has_changed):
            last_changes = times[len(times) - 1 - has_changed[::-1].argmax(axis=0)]
            self._change_times = np.where(has_changed.any(axis=0), last_changes, self._change_times)

    def describe_fault(self, flag: int) -> str:
        """Return the text of the fault `flag`, with up to three channel names unless it affects all."""
        names = list(self.faulty_channels[flag])
        if len(names) >= len(self.stream.channels):
            return FAULTS[flag].text
        return f"{', '.join(names[:3])}{' and others' * (len(names) > 3)}: {FAULTS[flag].text}"


def _read_own_inputs(track: Track) -> Iterator[Input]:
    """Yield the inputs of `track` without the losses before its first sample or after its last."""
    has_samples, pending = False, []
    for item in read_inputs_with_offsets(track):
        if isinstance(item, Samples):
            yield from (*pending, item)
            has_samples, pending = True, []
        elif has_samples or not isinstance(item, Lost):
            pending.append(item)
    yield from (item for item in pending if not isinstance(item, Lost))


def assess_sources(
    recording: Recording, config: DaemonConfig | None, configured_names: Sequence[str]
) -> tuple[FlightSpan, dict[str, SourceQuality]]:
    """Return the flight's span and the quality of each source. Raise `InputError` if there are no samples.

    `configured_names` may include sources that never connected.
    """
    scanners = {name: _SampleScanner(name, item) for name, item in map_tracks(recording, config).items()}
    origin = min((scanner.first_time for scanner in scanners.values()), default=math.inf)
    if origin == math.inf:
        raise InputError(f"{recording.path} has no samples to report on. See what it holds with pilotd info.")
    last_time = max(scanner.last_time for scanner in scanners.values())
    span, connections = FlightSpan(origin, last_time, origin, []), {}
    journal, qualities = JournalReader.from_recording(recording), {}
    if journal:
        covered = merge_spans(
            spans for scanner in scanners.values() for spans in scanner.covered if scanner.period
        )
        if journal_span := _read_flight_span(journal, span, covered):
            span, connections = journal_span, _read_connections(journal)
    start_margin = CONNECT_TIMEOUT if read_outline(recording.path).began_with_daemon else 0.0
    settings = journal.read_source_settings() if journal else {}
    for name in dict.fromkeys([*configured_names, *scanners]):
        if name in scanners and name not in BUILT_IN_SOURCES:
            qualities[name] = _assess_source(scanners[name], span, connections.get(name), start_margin)
        elif name in settings and name not in BUILT_IN_SOURCES:
            is_marker_source = settings[name].kind == "marker" or bool(settings[name].as_operations)
            qualities[name] = SourceQuality(is_marker_source=is_marker_source)
    return span, qualities


def _read_flight_span(journal: JournalReader, samples: FlightSpan, covered: np.ndarray) -> FlightSpan | None:
    """Return the span of the journal and the `samples`, or None if they are on different clocks."""
    parts = [np.add(reader.read_time_span(), shift).tolist() for reader, shift in journal.list_parts()]
    start, end = parts[0][0], parts[-1][1]
    if samples.end < start - MAX_CLOCK_DISTANCE or samples.start > end + MAX_CLOCK_DISTANCE:
        return None
    interruptions = []
    for (_, gap_start), (gap_end, _) in pairwise(parts):
        # Samples are written more often than journal entries.
        sample_ends = covered[:, 1][covered[:, 1] < gap_end]
        interruptions.append((min(float(sample_ends.max(initial=gap_start)), gap_end), gap_end))
    return FlightSpan(min(start, samples.start), max(end, samples.end), samples.origin, interruptions)


def _read_connections(journal: JournalReader) -> dict[str, np.ndarray]:
    """Return the intervals in which each source was connected."""
    spans: defaultdict[str, list[list[float]]] = defaultdict(list)
    for t, entry in journal.read_entries():
        is_connected = entry.name in spans and spans[entry.name][-1][1] == math.inf
        match entry.item:
            case Notice(disconnected=True) | StateChange(state="stale"):
                if is_connected:
                    spans[entry.name][-1][1] = t
            case Opened() if not is_connected:
                spans[entry.name].append([t, math.inf])
            case StateChange(state="ok" | "degraded") if entry.name in spans and not is_connected:
                spans[entry.name].append([t, math.inf])
    return {name: merge_spans([intervals]) for name, intervals in spans.items()}


def _assess_source(
    scanner: _SampleScanner, span: FlightSpan, connections: np.ndarray | None, start_margin: float
) -> SourceQuality:
    stream, timeout = scanner.stream, get_stale_timeout(scanner.stream)
    quality = SourceQuality(
        scanner.sample_count, scanner.lost_count, rate=stream.sample_rate, stale_timeout=timeout
    )
    quality.is_marker_source = stream.dtype == TEXT or all(c.kind == "marker" for c in stream.channels)
    flight, interruptions = merge_spans([[span[:2]]]), merge_spans([span.interruptions])
    if timeout == math.inf:
        covered, margin = subtract_spans(flight if connections is None else connections, interruptions), 1.0
    else:
        covered, margin = merge_spans(scanner.covered), min(timeout, MAX_EDGE_MARGIN)
    covered = subtract_spans(covered, invert_spans(flight))
    absent = subtract_spans(flight, covered)
    if len(covered):
        # Sources start and end a few samples apart, so a short margin is neither usable nor lost.
        lead_in, tail = covered[0, 0] - span.start, span.end - covered[-1, 1]
        absent = absent[int(0 < lead_in <= max(margin, start_margin)) : len(absent) - int(0 < tail <= margin)]
    faults = {scanner.describe_fault(flag): merge_spans(spans) for flag, spans in scanner.faults.items()}
    usable = subtract_spans(covered, merge_spans(faults.values()))
    assessed_seconds = sum_durations(covered) + sum_durations(absent)
    quality.usable_fraction = sum_durations(usable) / assessed_seconds if assessed_seconds else 0.0
    for start, end in usable.tolist():
        quality.usable.add(start, end)
    absences = {NO_SAMPLES: subtract_spans(absent, interruptions)}
    absences[NOT_RECORDING] = subtract_spans(absent, absences[NO_SAMPLES])
    faults = {reason: subtract_spans(spans, invert_spans(covered)) for reason, spans in faults.items()}
    for groups, spans_by_reason in (quality.faults, faults), (quality.absences, absences):
        for reason, spans in spans_by_reason.items():
            for start, end in spans.tolist():
                groups.add(reason, start, end)
    return quality
