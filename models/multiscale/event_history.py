"""The columns that describe the recent markers and operations. All are bounded, so none is a clock."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from ...bus.messages import STALE, MarkerEvent, OperationEvent, Reason
from ...bus.streams import BUTTON, TEXT, Stream
from ...kernels import multiscale as kernel
from ..recognizer import Chunk
from .binding import AbsentSignalError
from .inputs import Grid, SignalInput
from .recipe import HISTORY_MEASURES, InputSettings

MAX_AGE = 30.0
"""Seconds. An older event counts as this old, as does one that has not occurred."""
MAX_WAIT_COUNT = 8
"""The number of past waits over which the usual wait is averaged."""
MAX_PENDING_EVENTS = 1 << 16
"""The limit on the events whose timestamps are ahead of the other signals. The oldest are dropped."""
ALWAYS_OPEN_SOURCES = ("operator", "@panel")
"""The daemon's own sources. Being open does not show that anything sends events."""
_NO_SOURCE = "No source sends markers or operations."
_OPENED, _CLOSED, _EVENT = range(3)


@lru_cache(maxsize=4096)
def get_event_patterns(label: str) -> tuple[str, str, str]:
    """Return `label`, then `label` with `*` for its numbers, then its first word followed by `*`."""
    first_word = re.match(r"[\W_]*[^\W_]*[\W_]?", label)
    assert first_word is not None
    unnumbered = re.sub(r"\d+(\.\d+)?", "*", label)
    return label, unnumbered, re.sub(r"\d+", "*", first_word[0]).removesuffix("*") + "*"


def can_send_events(stream: Stream) -> bool:
    """Return whether `stream` has text, trigger codes or buttons."""
    return stream.dtype == TEXT or any(c.kind == "marker" or c.type == BUTTON for c in stream.channels)


class EventHistoryInput(SignalInput):
    """The markers and operations of all sources. It is present while a source of events is connected."""

    state_fields = (
        *SignalInput.state_fields,
        *(
            "_pending",
            "_known_sources",
            "_open_sources",
            "_times",
            "_intervals",
            "_is_latest",
            "_recent_times",
        ),
        "_waits",
    )

    def __init__(self, signal: InputSettings, column_offset: int) -> None:
        super().__init__(signal, column_offset)
        self._indices = {pattern: index for index, pattern in enumerate(signal.event_patterns)}
        self._choice: str | None = None
        self._pending: list[list] = []
        """Entries of [time, source, type, label]."""
        self._known_sources: dict[str, bool] = {}
        """Whether each source of events is connected, as of its latest input."""
        self._open_sources: list[str] = []
        """As of the latest row."""
        self.clear_history()

    def clear_history(self) -> None:
        count = len(self._indices)
        self._times, self._intervals = np.full(count, -math.inf), np.full(count, MAX_AGE)
        self._is_latest = np.zeros(count)
        self._recent_times = np.array([-math.inf, MAX_AGE, MAX_AGE, math.nan])
        """The time of the latest event, the two intervals before it, and the usual wait after such an event."""
        self._waits = np.zeros((count + 1, 3))
        """By broadest pattern, the count and mean of the waits for the next event, and 1 for the latest event's."""

    @property
    def channels(self) -> Mapping[str, list[int]]:
        return {source: [] for source in self._known_sources}

    @property
    def next_time(self) -> float:
        return min((entry[0] for entry in self._pending), default=math.inf)

    def open_source(self, source: str, streams: Mapping[str, Stream], choice: str | None) -> None:
        self._choice = choice and choice.partition(".")[0]
        is_declared = (
            source in streams and source not in ALWAYS_OPEN_SOURCES and can_send_events(streams[source])
        )
        if (is_declared or source in self._known_sources) and self._choice in (None, source):
            self._queue_entry(self.watermark, source, _OPENED, "")
        self.error = None if self._known_sources else AbsentSignalError(_NO_SOURCE)

    def close_source(self, source: str) -> None:
        if source in self._known_sources:
            self._queue_entry(self.watermark, source, _CLOSED, "")

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        if self._known_sources.get(source) is False and len(chunk.times):
            self._queue_entry(max(chunk.times.item(0), self.watermark), source, _OPENED, "")
        for t, event in chunk.events:
            if isinstance(event, MarkerEvent | OperationEvent) and self._choice in (None, source):
                self.first_time = min(self.first_time, max(t, self.watermark))
                self._queue_entry(max(t, self.watermark), source, _EVENT, event.label)

    def _queue_entry(self, t: float, source: str, entry_type: int, label: str) -> None:
        self._known_sources[source], self.error = entry_type != _CLOSED, None
        latest = next((entry[0] for entry in reversed(self._pending) if entry[1] == source), t)
        self._pending.append([max(t, latest), source, entry_type, label])
        del self._pending[:-MAX_PENDING_EVENTS]

    def get_reason(self, status: int) -> Reason:
        return STALE if status == kernel.STALE else Reason("input_unavailable", _NO_SOURCE)

    def compute_rows(self, grid: Grid, first_row: int, rows: np.ndarray, statuses: np.ndarray) -> None:
        times = np.array([grid.get_row_time(index) for index in range(first_row, first_row + len(rows))])
        self._pending.sort(key=lambda entry: entry[:2])
        start = used_count = 0
        for t, source, entry_type, label in self._pending:
            if (stop := int(times.searchsorted(t, "right"))) == len(times):
                break
            if stop > start:
                self._fill_rows(times[start:stop], rows[start:stop], statuses[start:stop])
            self._open_sources = sorted(
                {*self._open_sources} - {source} | ({source} if entry_type != _CLOSED else set())
            )
            if entry_type == _EVENT:
                self._add_event(t, label)
            start, used_count, self.latest_time = stop, used_count + 1, t
        del self._pending[:used_count]
        self._fill_rows(times[start:], rows[start:], statuses[start:])

    def _add_event(self, t: float, label: str) -> None:
        latest_time, interval, *_ = self._recent_times.tolist()
        wait = min(t - latest_time, MAX_AGE)
        if (waits := self._waits[self._waits[:, 2].argmax()])[2]:
            waits[0] = min(waits[0] + 1, MAX_WAIT_COUNT)
            waits[1] += (wait - waits[1]) / waits[0]
            waits[2] = 0.0
        indices = [
            self._indices[pattern] for pattern in get_event_patterns(label) if pattern in self._indices
        ]
        self._intervals[indices] = np.minimum(t - self._times[indices], MAX_AGE)
        self._times[indices], self._is_latest[:] = t, 0.0
        self._is_latest[indices] = 1.0
        waits = self._waits[indices[-1] if indices else -1]
        waits[2] = 1.0
        self._recent_times[:] = t, wait, interval, waits[1] if waits[0] else math.nan

    def _fill_rows(self, times: np.ndarray, rows: np.ndarray, statuses: np.ndarray) -> None:
        count, first = len(self._indices), len(HISTORY_MEASURES)
        columns = rows[:, self.column_offset : self.column_offset + first + 3 * count]
        if not self._open_sources:
            columns[:], statuses[:] = (
                math.nan,
                kernel.STALE if self._recent_times[0] > -math.inf else kernel.DROPOUT,
            )
            return
        statuses[:] = kernel.PRESENT
        columns[:, 0] = ages = np.minimum(times - self._recent_times[0], MAX_AGE)
        columns[:, 1:4] = self._recent_times[1:]
        columns[:, 4] = ages / (ages + self._recent_times[3])
        columns[:, first : first + count] = np.minimum(times[:, None] - self._times, MAX_AGE)
        columns[:, first + count : first + 2 * count] = self._is_latest
        columns[:, first + 2 * count :] = self._intervals
