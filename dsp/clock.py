"""The one mapping from a sender's timestamps to daemon time, used live, in replay and in training."""

import math
from typing import cast

import msgspec
import numpy as np

from ..bus.streams import TEXT, Stream
from ..kernels import clock as kernel
from ..kernels import event_clock
from ..kernels.clock import HELD_COUNT, JUMP, PERIOD, PROVISIONAL, RAW, TIME
from .kinds.registry import get_kind
from .state import Snapshot, Stateful

MIN_CLOCK_RESET = 1.0
"""A change of the offset by more seconds than this means that the sender's clock was reset."""
_MAX_SLEWED_OFFSET_CHANGE = 0.02
_MAX_RETIMED_LEAD = 120.0
"""Seconds. If a new offset leaves times further ahead than this, it is bridged as a clock step."""
_MIN_CLOCK_STEP = 0.25
_NO_TIMESTAMPS = np.empty(0)
_FIELD_INDICES = {name: index for index, name in enumerate(kernel.STATE_FIELDS)}
_TIME_FIELD, _OFFSET_FIELD = _FIELD_INDICES["time"], _FIELD_INDICES["offset"]


class _FieldReader:
    """Reads the fields of a state array as attributes, in a fraction of the time that a record view takes."""

    def __init__(self, state: np.ndarray) -> None:
        self._state = state

    def __getattr__(self, name: str) -> float:
        return self._state.item(_FIELD_INDICES[name])


class TimedSamples(msgspec.Struct, frozen=True, gc=False):
    """Samples whose times are final. Each array has a row per sample."""

    times: np.ndarray
    """Seconds on the daemon's clock."""
    values: np.ndarray
    flags: np.ndarray
    flag_union: int
    periods: np.ndarray
    """The device's sample period in seconds, as known at each sample; 0 in an irregular stream."""
    jumps: np.ndarray
    """Seconds of estimated loss (with `GAP`), or negative seconds of a clock step (`STEPPED`) or a backdating."""

    def select_rows(self, rows: slice) -> TimedSamples:
        """Return the samples in `rows`."""
        times, values, flags = self.times[rows], self.values[rows], self.flags[rows]
        union = int(np.bitwise_or.reduce(flags))
        return TimedSamples(times, values, flags, union, self.periods[rows], self.jumps[rows])


class ClockOutput(msgspec.Struct, frozen=True, gc=False):
    """The result of one call of `process`."""

    released: TimedSamples
    """It may begin with samples of earlier calls, and lack the last ones of this call."""
    provisional_times: np.ndarray
    """For each sample of this call, its time as estimated on arrival."""
    held_counts: np.ndarray
    """For each sample of this call, how many were held just after it arrived."""


class StreamClock(Stateful):
    """Gives samples their daemon times: causally, monotonically, and alike under any chunking.

    A regular stream is timed by its sample index, and its timestamps place each run of contiguous samples.
    Samples whose timestamps may mean either delay or loss are held until later ones tell which.
    """

    state_fields = ("_state", "_points", "_event_state")

    def __init__(self) -> None:
        self._state = np.zeros(len(kernel.STATE_FIELDS))
        self._points = np.zeros((kernel.MAX_POINTS, 3))
        self._event_state = np.zeros(event_clock.FIELD_COUNT)
        self._held_timestamps = _NO_TIMESTAMPS
        self._held_values: list[np.ndarray] = []
        self._is_regular = False
        self._fields.time = self._fields.provisional_time = -math.inf

    @property
    def _fields(self) -> np.record:
        return self._state.view(kernel.STATE)[0]

    @property
    def _reader(self) -> _FieldReader:
        return _FieldReader(self._state)

    def open(self, stream: Stream) -> TimedSamples | None:
        """Begin a connection, and return the samples held from the last. Time never runs back across it."""
        released = self.flush()
        self._is_regular = stream.sample_rate > 0
        kernel.reset_connection(self._state, 1 / stream.sample_rate if self._is_regular else 0.0)
        kinds = (get_kind(channel.kind) for channel in stream.channels)
        self._fields.is_frame_timed = any(kind.is_frame_timed for kind in kinds)
        events = self._event_state
        events[[event_clock.TIME, event_clock.PREVIOUS_TIME]] = self.time, -math.inf
        events[[event_clock.SHIFT, event_clock.TYPICAL_STEP, event_clock.MAX_LEAD]] = 0.0
        # Markers are often backdated on purpose.
        events[event_clock.MIN_CLOCK_STEP] = math.inf if stream.dtype == TEXT else _MIN_CLOCK_STEP
        return released

    def set_offset(self, offset: float) -> TimedSamples | None:
        """From the next sample on, a timestamp means `timestamp + offset` seconds.

        Returns the held samples, if the change is a reset of the sender's clock.
        """
        fields, released = self._fields, None
        change, events = offset - fields.offset, self._event_state
        # An offset that explains a step back takes the place of its bridge.
        explained = min(max(change, 0.0), fields.shift + events[event_clock.SHIFT])
        if self._is_regular:
            fields.shift -= explained
        else:
            events[event_clock.SHIFT] -= explained
        change -= explained
        lead = -change if -_MAX_RETIMED_LEAD < change < 0 else 0.0
        events[event_clock.MAX_LEAD] += 0.0 if self._is_regular else lead
        if abs(change) > MIN_CLOCK_RESET:
            released = self.flush()
            # The timestamps may jump too, so the next ones are compared with the floor in daemon time.
            moved = fields.shift - change
            fields.floor += moved
            fields.adjustment += moved
            fields.released_timestamp += moved
            fields.shift = events[event_clock.SHIFT] = 0.0
            fields.retractable_loss, fields.loss_block = lead, fields.block_count
        elif abs(change) > _MAX_SLEWED_OFFSET_CHANGE and fields.index and fields.noise < abs(change) / 10:
            fields.is_retiming = True
        fields.offset = offset
        return released

    def mark_loss_counted(self) -> TimedSamples | None:
        """Record that the driver has counted the samples lost before the next one. Return the held samples."""
        released = self.flush()
        self._fields.is_loss_counted = True
        return released

    def process(self, timestamps: np.ndarray, values: np.ndarray) -> ClockOutput:
        """Take `(n,)` timestamps in seconds on the sender's clock, and their `(n, ...)` values."""
        if self._is_regular:
            return self._process_regular(timestamps, values, flush=False)
        out, flags = np.zeros((3, len(timestamps))), np.zeros(len(timestamps), np.uint16)
        times, jumps, zeros = out[0], out[1], out[2]
        union = event_clock.map_timestamps(timestamps, self.offset, self._event_state, times, jumps, flags)
        self._state[_TIME_FIELD] = self._event_state[event_clock.TIME]
        return ClockOutput(TimedSamples(times, values, flags, union, zeros, jumps), times, zeros)

    def flush(self) -> TimedSamples | None:
        """Release the held samples, if any, without waiting for more evidence."""
        if not self._held_values:
            return None
        return self._process_regular(_NO_TIMESTAMPS, self._held_values[0][:0], flush=True).released

    def _process_regular(self, timestamps: np.ndarray, values: np.ndarray, flush: bool) -> ClockOutput:
        held = self._held_timestamps
        first_new = len(held)
        total = first_new + len(timestamps)
        out, flags = np.empty((kernel.OUTPUT_ROWS, total)), np.zeros(total, np.uint16)
        count, union = kernel.map_timestamps(held, timestamps, flush, self._state, self._points, out, flags)
        final = new_out = out
        if first_new or count < total:
            self._held_timestamps = out[RAW, count:].copy()
            values, flags = self._exchange_held(values, count), flags[:count]
            final, new_out = out[:, :count], out[:, first_new:]
        released = TimedSamples(final[TIME], values, flags, union, final[PERIOD], final[JUMP])
        return ClockOutput(released, new_out[PROVISIONAL], new_out[HELD_COUNT])

    def _exchange_held(self, values: np.ndarray, count: int) -> np.ndarray:
        """Append `values` to those held, and remove and return the first `count`."""
        self._held_values.append(values.copy())
        if not count:
            return values[:0]
        joined = np.concatenate(self._held_values)
        self._held_values = [joined[count:]] if count < len(joined) else []
        return joined[:count]

    def snapshot(self) -> Snapshot:
        values = np.concatenate(self._held_values) if self._held_values else None
        return {**super().snapshot(), "held_timestamps": self._held_timestamps.copy(), "held_values": values}

    def restore(self, snapshot: Snapshot) -> None:
        super().restore(snapshot)
        timestamps, values = np.array(snapshot["held_timestamps"], float), snapshot["held_values"]
        # The kernel does not check bounds, and snapshots come from files.
        held_count = 0 if values is None else len(values)
        if timestamps.shape != (held_count,) or not 0 <= self._fields.point_count <= kernel.MAX_POINTS:
            raise ValueError(f"the clock's state is inconsistent (held_timestamps: {timestamps.shape})")
        self._held_timestamps, self._held_values = timestamps, [np.array(values)] if held_count else []
        self._is_regular = self._fields.nominal_period > 0

    @property
    def offset(self) -> float:
        """Seconds added to the sender's timestamps."""
        return self._state.item(_OFFSET_FIELD)

    @property
    def time(self) -> float:
        """The time of the last released sample; minus infinity before the first."""
        return self._state.item(_TIME_FIELD)

    @property
    def held_count(self) -> int:
        """The number of samples that are not yet released."""
        return len(self._held_timestamps)

    @property
    def period(self) -> float:
        """The best estimate of the sample period, in seconds; 0 for an irregular stream."""
        return self._reader.period

    @property
    def rate(self) -> float | None:
        """The real rate in Hz, once a few seconds have been seen."""
        return 1 / self.period if self._reader.point_count >= 5 else None

    @property
    def packet_delay(self) -> float:
        """Seconds by which the link regularly delays samples, as by gathering them into packets."""
        return self._reader.packet_delay

    @property
    def link_delay(self) -> float:
        """Seconds by which the least delayed timestamps trail the sample clock, as on a congested link."""
        return max(kernel.get_lag(cast(np.record, self._reader)), 0.0) if self._reader.index else 0.0

    @property
    def uncertainty(self) -> float:
        """Seconds by which the link's noise leaves times in doubt."""
        return self._reader.loss_threshold

    @property
    def gap_count(self) -> int:
        """The number of gaps detected."""
        return int(self._reader.gap_count)

    @property
    def step_count(self) -> int:
        """How often the sender's clock has stepped back."""
        return int(self._reader.step_count + self._event_state[event_clock.STEP_COUNT])

    @property
    def missing_count(self) -> int:
        """An estimate of the samples lost, apart from those that the driver counted."""
        return int(self._reader.missing_count)
