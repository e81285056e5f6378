"""Extracts marked exercises from bus messages, and rejects those whose data are incomplete. It reads no clock."""

import math
from array import array
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...bus.messages import Feature, HealthReport, MarkerEvent, SampleHeader
from ...bus.streams import TEXT, Channel, Stream
from ...bus.topics import EVENT, FEATURE, HEALTH, RAW, get_family, get_sender
from ...bus.wire import Message
from ...dsp.kinds.registry import get_kind, get_stale_timeout
from ...dsp.units import UnitConverter
from .exercise import Column
from .reading import (
    get_feature_units,
    get_feature_values,
    list_graded_channels,
    list_ungraded_feature_channels,
)
from .settings import ExerciseSelection

TOPICS = tuple(family.name for family in (RAW, EVENT, FEATURE, HEALTH))
MAX_BYTES = 128 * 2**20
MAX_OPEN_COUNT = 32
HISTORY_SECONDS = 20.0
"""How much is kept between exercises, since a marker may arrive after the samples that follow it."""
END_TIMEOUT = 4.0
"""Seconds for which an ended exercise waits for its last samples."""
MAX_FEATURE_GAP = 15.0
"""The longest gap in a feature, in seconds, that is interpolated. For samples it is the stale timeout."""
_OFFLINE_STATES = ("missing", "stale", "misconfigured")


@dataclass
class MarkedExercise:
    """An exercise, in daemon time. It has either `columns`, timed from its start, or a `reason` for having none."""

    name: str
    start: float | None
    end: float = math.inf
    reason: str = ""
    columns: dict[str, Column] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    event_driven: set[str] = field(default_factory=set)
    deadline: float = math.inf


class _SeriesBuffer:
    """One sender's recent rows: a time, then the physical value of each of `channels` (name: column, channel)."""

    def __init__(self, channels: Mapping[str, tuple[int, Channel]], max_gap: float) -> None:
        self.channels = channels
        self.max_gap = max_gap
        """In seconds. Infinite for an event-driven source, such as a joystick."""
        self.last_time = -math.inf
        self.data = array("d")
        self._columns = [column for column, _ in channels.values()]
        self._units = UnitConverter([channel for _, channel in channels.values()])

    def add_rows(self, times: np.ndarray, raw: np.ndarray, invalid_columns: Collection[int] = ()) -> None:
        """Append `raw`, shape (samples, all channels). An invalid column is NaN if its kind has quality limits."""
        values = self._units.process(raw[:, self._columns])
        for index, (column, channel) in enumerate(self.channels.values() if invalid_columns else ()):
            if column in invalid_columns and get_kind(channel.kind).quality:
                values[:, index] = np.nan
        self.data.frombytes(np.column_stack([times, values]).tobytes())
        self.last_time = times.item(-1)

    def _view_rows(self) -> np.ndarray:
        return np.frombuffer(self.data).reshape(-1, len(self.channels) + 1)

    def copy_rows(self, start: float, end: float) -> np.ndarray:
        """Return the rows from `start` to `end`, and one more on each side."""
        rows = self._view_rows()
        first, last = rows[:, 0].searchsorted([start, end])
        return rows[max(first - 1, 0) : last + 1].copy()

    def discard_before(self, t: float) -> None:
        """Drop the rows before `t`, except the last of them and the latest `HISTORY_SECONDS`."""
        row_count = int(self._view_rows()[:, 0].searchsorted(min(t, self.last_time - HISTORY_SECONDS))) - 1
        del self.data[: max(row_count, 0) * (len(self.channels) + 1)]


class ExerciseCollector:
    """Buffers a library's `parameters`, named as `read_exercises` names them in a recording.

    `request_streams` returns the daemon's streams by source. It is called whenever `health/` shows a change,
    and for the first samples of a new source.
    """

    def __init__(
        self,
        parameters: Collection[str],
        request_streams: Callable[[], Mapping[str, Stream]],
        selection: ExerciseSelection,
    ) -> None:
        self._parameters, self._request_streams, self._selection = set(parameters), request_streams, selection
        self._open: dict[str, MarkedExercise] = {}
        self._ended: list[MarkedExercise] = []
        self._now = -math.inf
        self._reset_sources()

    def _reset_sources(self) -> None:
        self._streams: Mapping[str, Stream] = {}
        self._layouts: Mapping[str, object] = {}
        self._buffers: dict[tuple[str, str], _SeriesBuffer] = {}
        """By topic and, for a feature, its kind and channel."""
        self._last_received: dict[str, tuple[int, float]] = {}
        """The `seq` and `t` of each topic's last message."""
        self._offline_states: dict[str, str] = {}
        self._faults: deque[tuple[float, float, str]] = deque()

    @property
    def byte_count(self) -> int:
        """The size of the buffered samples."""
        return 8 * sum(len(buffer.data) for buffer in self._buffers.values())

    def process(self, message: Message) -> list[MarkedExercise]:
        """Return the exercises that `message` completes."""
        topic, header = message.topic, message.parse_header()
        previous_seq, previous_time = self._last_received.get(topic, (-1, header.t))
        if header.seq <= previous_seq:
            self._invalidate_exercises("The daemon started again during the exercise.")
            self._reset_sources()
        is_new_topic = topic not in self._last_received
        self._last_received[topic] = header.seq, header.t
        if message.lost and self._is_required_topic(topic):
            self._add_fault(previous_time, header.t, f"The grader fell behind and lost messages on {topic}.")
        if is_new_topic and isinstance(header, SampleHeader) and get_sender(topic) not in self._streams:
            # An exercise may start before the next health report.
            self._update_buffers(self._request_streams())
        match header:
            case SampleHeader() if buffer := self._buffers.get((topic, "")):
                assert message.stamps is not None and message.values is not None
                if header.channels == len(self._streams[get_sender(topic)].channels):
                    buffer.add_rows(message.stamps, message.values, header.invalid_channels or ())
                if header.has_reason_code("paused"):
                    self._add_fault(previous_time, header.t, "The simulator was paused during the exercise.")
            case Feature():
                self._add_feature(message, header.kind)
            case MarkerEvent():
                self._handle_marker(header.label.strip(), header.t)
            case HealthReport():
                self._handle_health(header)
                return self._pop_completed()
        return []

    def _is_required_topic(self, topic: str) -> bool:
        """A lost marker may have restarted an exercise, and a lost health report may have shown a fault."""
        if (family := get_family(topic)) is EVENT:
            return (stream := self._streams.get(get_sender(topic))) is not None and stream.dtype == TEXT
        return family is HEALTH or any(topic == buffered_topic for buffered_topic, _ in self._buffers)

    def _add_fault(self, start: float, end: float, reason: str) -> None:
        if self._faults and self._faults[-1][2] == reason and self._faults[-1][1] >= start:
            start = self._faults.pop()[0]
        self._faults.append((start, end, reason))

    def _invalidate_exercises(self, reason: str) -> None:
        for exercise in (*self._open.values(), *self._ended):
            exercise.reason = exercise.reason or reason

    def _handle_marker(self, text: str, t: float) -> None:
        start, end = self._selection.start, self._selection.end
        if text.startswith(end) and (name := text.removeprefix(end).strip()) in self._open:
            self._end_exercise(self._open.pop(name), t)
        elif text.startswith(start):
            name = text.removeprefix(start).strip()
            self._open[name] = MarkedExercise(name, t)
            if len(self._open) > MAX_OPEN_COUNT:
                reason = f"It never ended, and {MAX_OPEN_COUNT} more have started. Mark the end of each."
                self._end_exercise(replace(self._open.pop(next(iter(self._open))), reason=reason), t)
        elif text.startswith(end):
            name = text.removeprefix(end).strip()
            reason = f"The grader saw no marker {start + name!r}. Start the grader before the exercise."
            self._end_exercise(MarkedExercise(name, None, reason=reason), t)

    def _end_exercise(self, exercise: MarkedExercise, t: float) -> None:
        exercise.end, exercise.deadline = t, self._now + END_TIMEOUT
        if exercise.start is not None and self._selection.last:
            exercise.start = max(exercise.start, t - self._selection.last)
        self._ended.append(exercise)

    def _add_feature(self, message: Message, kind: str) -> None:
        # The fields that an installed kind adds to `Feature` are only in the decoded JSON.
        channel_name, stream = message.header.get("channel", ""), self._streams.get(get_sender(message.topic))
        key = message.topic, f"{kind}/{channel_name}"
        if stream and channel_name in list_ungraded_feature_channels(stream):
            self._buffers.pop(key, None)  # It may have been created before the streams were known.
            return
        if key not in self._buffers:
            # As in a recording, a parameter belongs to its first sender.
            missing, units = self._find_missing_parameters(), enumerate(get_feature_units(kind).items())
            channels = {name: (n, Channel(name, unit=unit)) for n, (name, unit) in units if name in missing}
            if not channels:
                return
            self._buffers[key] = _SeriesBuffer(channels, MAX_FEATURE_GAP)
        values = list(get_feature_values(message.header).values())
        self._buffers[key].add_rows(np.array([message.t]), np.array([values]))

    def _find_missing_parameters(self) -> set[str]:
        return self._parameters.difference(*(buffer.channels for buffer in self._buffers.values()))

    def _handle_health(self, report: HealthReport) -> None:
        layouts = {
            name: (source.nominal_rate, [(c.name, c.kind, c.unit) for c in source.channels])
            for name, source in report.sources.items()
        }
        if layouts != self._layouts:
            self._update_buffers(self._request_streams())
            self._layouts = layouts
        offline_states = {name: s.state for name, s in report.sources.items() if s.state in _OFFLINE_STATES}
        for name, state in (self._offline_states | offline_states).items():
            # Other sources show an outage as a gap. Without one, their samples were only late.
            if (buffer := self._buffers.get((RAW.format_topic(name), ""))) and buffer.max_gap == math.inf:
                reason = f"Source {name!r} was {state} during the exercise. Check its connection."
                self._add_fault(self._now if name in self._offline_states else report.t, report.t, reason)
        self._offline_states, self._now = offline_states, report.t

    def _update_buffers(self, streams: Mapping[str, Stream]) -> None:
        """Create a buffer for each source that has a parameter, and replace those whose channels have changed."""
        name_counts = Counter(c.name for stream in streams.values() for _, c in list_graded_channels(stream))
        for source, stream in streams.items():
            channels = {}
            for column, channel in list_graded_channels(stream):
                name = f"{source}.{channel.name}"
                if name not in self._parameters and name_counts[channel.name] == 1:
                    name = channel.name
                if name in self._parameters:
                    channels[name] = column, channel
            key = RAW.format_topic(source), ""
            if buffer := self._buffers.get(key):
                has_same_parameters = buffer.channels.keys() == channels.keys()
                if stream.has_same_layout(self._streams[source]) and has_same_parameters:
                    continue
                self._invalidate_exercises(f"The channels of source {source!r} changed during the exercise.")
                del self._buffers[key]
            if channels:
                self._buffers[key] = _SeriesBuffer(channels, get_stale_timeout(stream))
        self._streams = streams

    def _pop_completed(self) -> list[MarkedExercise]:
        # Waiting for a health report from after the end reveals any source that went stale before it.
        watermark = min([self._now, *(b.last_time for b in self._buffers.values() if b.max_gap < math.inf)])
        ended, self._ended, completed = self._ended, [], []
        for exercise in ended:
            if exercise.reason or watermark > exercise.end or self._now > exercise.deadline:
                exercise.reason = exercise.reason or self._fill_columns(exercise)
                completed.append(exercise)
            else:
                self._ended.append(exercise)
        self._discard_old_data()
        return completed

    def _fill_columns(self, exercise: MarkedExercise) -> str:
        """Set the columns of `exercise` and return "", or return the reason why its data are incomplete."""
        start, end = exercise.start, exercise.end
        assert start is not None
        for fault_start, fault_end, reason in self._faults:
            if fault_start < end and fault_end > start:
                return reason
        if (missing := self._find_missing_parameters()) and self._offline_states:
            source, state = next(iter(self._offline_states.items()))
            return f"Source {source!r} is {state}, and nothing gave {min(missing)!r}. Check its connection."
        columns = {}
        for buffer in self._buffers.values():
            rows = buffer.copy_rows(start, end)
            for (name, (_, channel)), values in zip(buffer.channels.items(), rows.T[1:], strict=True):
                if gap := _describe_gap(rows[np.isfinite(values), 0], start, end, buffer.max_gap):
                    return f"{name!r} {gap}"
                columns[name], exercise.units[name] = (rows[:, 0] - start, values), channel.unit
                if buffer.max_gap == math.inf:
                    exercise.event_driven.add(name)
        exercise.columns = columns
        return ""

    def _discard_old_data(self) -> None:
        """Drop what no valid exercise needs. While the rest exceeds `MAX_BYTES`, invalidate the oldest one."""
        pending = [e for e in (*self._open.values(), *self._ended) if not e.reason]
        starts = sorted(((e.start, e) for e in pending if e.start is not None), key=lambda pair: pair[0])
        for start, exercise in *starts, (math.inf, None):
            for buffer in self._buffers.values():
                buffer.discard_before(start)
            while self._faults and self._faults[0][1] < min(start, self._now - HISTORY_SECONDS):
                self._faults.popleft()
            if exercise is None or self.byte_count + 200 * len(self._faults) <= MAX_BYTES:
                return
            exercise.reason = f"It outgrew the grader's {MAX_BYTES / 2**20:g} MB. Mark shorter exercises."


def _describe_gap(times: np.ndarray, start: float, end: float, max_gap: float) -> str:
    """Return why values at `times` do not cover `start` to `end` within `max_gap` seconds, or "" if they do."""
    if max_gap == math.inf:
        is_known = len(times) and times[0] <= start
        return "" if is_known else "had no known position at the start. Move it once after the grader starts."
    inside = times[(times >= start) & (times <= end)]
    longest_gap = np.diff([start, *inside, end]).max()
    if longest_gap > max_gap or not len(inside):
        return f"had no valid value for {longest_gap:.1f} s of the exercise. Check its source."
    return ""
