"""Turns a detector's sample indices into events in daemon time. The bus and the models share this code."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from .series import SeriesBuffer
from .state import Stateful
lazy from ..kernels.quality import (
    BRIDGED,
    CLIPPED,
    FLAT,
    GAP,
    HUM,
    LEAD_OFF,
    MISSING,
    MOTION,
    NOISE,
    POSSIBLE_GAP,
    RETIMED,
    SKIPPED,
)
lazy from .beat_edits import BeatEditor

MAX_DELAY = 30.0
"""Seconds between an event and its confirmation, beyond which its time is no longer known."""
IRREGULAR_RATE = 5.0
"""The rate in Hz by which the buffers of a stream with no nominal rate are sized."""

EVENT_RECORD = np.dtype([("time", "f8"), ("interval", "f8"), ("size", "f8"), ("period", "f8")])
"""`interval` is the time since the previous event, and NaN where samples may be missing between the two.
`period` is the sample period that it was measured with."""

Detection = tuple[float, int, float]
"""An event's position in samples from the stream's start, the index of the sample that confirmed it, and its size."""


class DetectedEvent(NamedTuple):
    """An event that a chunk confirmed. `time` and `interval` are in seconds, as in `EVENT_RECORD`."""

    row: int
    """The index, in the chunk, of the sample that confirmed it."""
    time: float
    interval: float
    size: float
    flags: int
    """The quality flags of the confirming sample, and `GAP` if the event's own sample has it."""


class EventTracker(Stateful, ABC):
    """Detects events in one channel of `rate` Hz, and measures the intervals between them.

    `events` is ordered by time of confirmation, so a span of it holds only what was known by its end.
    """

    state_fields = ("events", "flags", "sample_count", "_previous_event")
    peak_width = 0.0
    """Seconds on either side of an event in which a gap could have moved it."""
    max_gap = math.inf
    """Seconds of the longest gap that cannot hide an event."""
    rejects_faults = False
    """Whether an interval is also unknown if it spans a fault of the waveform, such as motion or a loose lead."""
    editor: BeatEditor | None = None
    """For `get_events` and `correct_events`. Only the analysis of a recording sets it, never the daemon."""
    _editor_context: tuple[DetectedEvent, ...] = ()
    """The last detected event that `correct_events` returned, and those that it has removed since."""

    def __init__(self, rate: float) -> None:
        self.events = SeriesBuffer(EVENT_RECORD)
        self.flags = SeriesBuffer(np.uint16)
        """The quality flags of recent samples."""
        self.sample_count = 0
        """Includes the chunk that `detect_events` is given."""
        self._max_delay = math.ceil(MAX_DELAY * (rate or IRREGULAR_RATE))
        self._margin = math.ceil(self.peak_width * rate)
        self._previous_event: list[float] | None = None
        """Its time and its position."""

    @abstractmethod
    def detect_events(self, times: np.ndarray, values: np.ndarray) -> list[Detection]:
        """Return the events that this chunk confirms. Both arrays have shape (samples,)."""

    def add_samples(
        self, times: np.ndarray, values: np.ndarray, flags: np.ndarray, periods: np.ndarray | None = None
    ) -> list[DetectedEvent]:
        """Return the events that these samples confirm.

        `periods` is the device's sample period at each sample, in seconds. Without it, `times` is an even grid.
        """
        self.flags.keep_last(self._max_delay + 1)
        self.flags.append(times, flags)
        first, self.sample_count = self.sample_count, self.sample_count + len(times)
        if not (detections := self.detect_events(times, values)):
            return []
        events, history, base = [], self.flags.times, self.sample_count - len(self.flags.times)
        for position, confirmed, size in detections:
            earliest = max(0, confirmed - self._max_delay)
            position = min(max(position, earliest), confirmed)
            before = history.item(math.floor(position) - base)
            after = history.item(math.ceil(position) - base)
            time, interval = before + (after - before) * (position % 1), math.nan
            if (previous := self._previous_event) and previous[1] >= earliest:
                start = max(int(previous[1]) + 1 - self._margin, earliest)
                span = slice(start - base, min(int(position) + self._margin, confirmed) + 1 - base)
                period = None if periods is None else periods.item(confirmed - first)
                interval = self._measure_interval(span, time - previous[0], position - previous[1], period)
            self._previous_event = [time, position]
            event_flags = flags.item(confirmed - first) | self.flags.values.item(int(position) - base) & GAP
            events.append(DetectedEvent(confirmed - first, time, interval, size, event_flags))
        records = [(*event[1:4], 0.0 if periods is None else periods.item(event.row)) for event in events]
        self.events.append(times[[event.row for event in events]], np.array(records, EVENT_RECORD))
        return events

    def _measure_interval(
        self, span: slice, elapsed: float, sample_count: float, period: float | None
    ) -> float:
        """Return the seconds between two events, or NaN. `span` is their samples, with a margin at each end."""
        flags = self.flags.values[span]
        union = int(np.bitwise_or.reduce(flags)) if np.count_nonzero(flags) else 0
        if union & (GAP | MISSING | POSSIBLE_GAP):
            return math.nan
        if self.rejects_faults and union & (FLAT | CLIPPED | LEAD_OFF | HUM | MOTION | NOISE):
            return math.nan
        if period is None:
            return math.nan if union & RETIMED else elapsed
        if not union & (BRIDGED | SKIPPED):
            return sample_count * period
        gaps = np.flatnonzero(flags & (BRIDGED | SKIPPED))
        is_near_event = gaps[0] < 2 * self._margin or gaps[-1] >= len(flags) - 2 * self._margin
        longest_gap = np.diff(self.flags.times[span]).max(initial=period) - period
        return math.nan if is_near_event or longest_gap > self.max_gap or union & RETIMED else elapsed

    def correct_events(self, events: list[DetectedEvent]) -> list[DetectedEvent]:
        """Return the `events` of each call of `add_samples` after the edits of `editor`, if there is one.

        An added beat has the `row` and `flags` of the next detected beat, which completes its interval.
        """
        if not self.editor:
            return events
        corrected = []
        for event in events:
            context = *self._editor_context, event
            records = np.array([(*item[1:4], 0.0) for item in context], EVENT_RECORD)
            indices, records = self.editor.edit_records(records)
            if len(context) - 1 not in indices:
                self._editor_context = context
                continue
            # The first of several was returned before, unless it was removed.
            start = indices.tolist().index(0) + 1 if len(context) > 1 and 0 in indices else 0
            corrected += [
                event._replace(time=time, interval=interval, size=size)
                for time, interval, size, _ in records[start:].tolist()
            ]
            self._editor_context = (event,)
        return corrected

    def get_events(self, start: float, end: float) -> np.ndarray:
        """Return the `EVENT_RECORD` records confirmed in this span and after the last correction of the rate."""
        if self.editor:
            # An edit before `start` can change the first interval after it.
            span = self.events.get_slice(start - MAX_DELAY, end)
            indices, events = self.editor.edit_records(self.events.values[span])
            # An added beat counts as confirmed at its own time.
            confirmed = np.maximum.accumulate(
                np.where(indices < 0, events["time"], self.events.times[span][indices])
            )
            events = events[slice(*confirmed.searchsorted([start, end]))]
        else:
            events = self.events.get_values(start, end)
        periods = events["period"]
        if len(periods) and abs(periods.item(0) - (period := periods.item(-1))) > 0.01 * period:
            return events[np.abs(periods - period) <= 0.01 * period]
        return events

    def discard_before(self, time: float) -> None:
        """Drop the history before `time`."""
        self.events.discard_before(time - MAX_DELAY if self.editor else time)
