"""A bounded cache of recent bus messages. Pages poll for what they lack, so a slow page costs nothing."""

import ctypes
import heapq
import math
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import chain, takewhile
from typing import Annotated, NamedTuple

import msgspec

from ..bus import Message, Subscriber
from ..bus.control import ControlReply
from ..bus.messages import GazeEvent, Header, HealthReport, Intent
from ..bus.topics import ALERT, EVENT, FEATURE, GRADE, HEALTH, INTENT, SIGNAL, get_family, get_sender
from ..models.multiscale.outcomes import OutcomeTracker
from .traces import MAX_CHANNELS, TraceBuffer

_HISTORY_LENGTHS = {EVENT: 120, FEATURE: 1, INTENT: 1200, ALERT: 50, GRADE: 20, HEALTH: 1}
TOPICS = tuple(family.name for family in (SIGNAL, *_HISTORY_LENGTHS))
OFFLINE_TIMEOUT = 2.5
"""Seconds without a health report, which is published every second."""
POLL_INTERVAL = 0.05
MAX_SCORES = 8
MAX_OUTCOMES = 120
_MAX_CLOCK_SKEW = 6.0
"""Seconds by which a source's timestamps may be off before it is drawn on its own time axis."""
_trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


class StateQuery(msgspec.Struct, forbid_unknown_fields=True):
    """The `epoch`, `serial` and trace `cursors` that a page last received, and the `columns` that it draws."""

    epoch: str = ""
    serial: int = 0
    cursors: dict[str, Annotated[int, msgspec.Meta(ge=0, le=2**53)]] = {}
    columns: dict[str, Annotated[list[int], msgspec.Meta(max_length=MAX_CHANNELS)]] = {}


class _Entry(NamedTuple):
    serial: int
    received_at: float
    fields: ControlReply
    """The header as on the wire, so that a plug-in's own fields reach the page."""


class MessageCache:
    """Thread-safe. Whenever its epoch changes, pages discard their state and fetch all of it again."""

    def __init__(self, on_message: Callable[[str, Header], None] = lambda topic, header: None) -> None:
        """`on_message` is called with each message but samples."""
        self._on_message = on_message
        self._lock = threading.Lock()
        self._behind_since = math.inf
        self._clear()

    def _clear(self) -> None:
        self._epoch, self._serial = secrets.token_hex(4), 0
        self._health: HealthReport | None = None
        self._health_received_at, self._flight_id = 0.0, ""
        self._entries: dict[tuple[str, ...], deque[_Entry]] = {}
        self._traces: dict[str, TraceBuffer] = {}
        self._outcomes = OutcomeTracker()

    @property
    def health(self) -> HealthReport | None:
        """The latest report, or None while nothing is publishing."""
        return self._health if time.monotonic() - self._health_received_at < OFFLINE_TIMEOUT else None

    def receive_messages(self, subscriber: Subscriber, stop: threading.Event) -> None:
        """Add the messages of `subscriber` in batches, until `stop` is set."""
        while not stop.is_set():
            batch_start, message = time.monotonic(), None
            deadline = batch_start + POLL_INTERVAL
            while time.monotonic() < deadline and (message := subscriber.receive(0)):
                self.add_message(message)
            self._behind_since = min(self._behind_since, batch_start) if message else math.inf
            with self._lock:
                for trace in self._traces.values():
                    trace.flush_samples()
            # Waking for each message would compete with the daemon just as it publishes.
            stop.wait(deadline - time.monotonic())

    def add_message(self, message: Message) -> None:
        """Store `message`, which must be of one of `TOPICS`."""
        if message.values is not None:
            self._add_samples(message, message.values.shape[1])
            if (
                self._outcomes.needs_samples(source := get_sender(message.topic))
                and message.stamps is not None
            ):
                self._outcomes.add_samples(source, message.stamps, message.values)
        elif not isinstance(header := message.parse_header(), GazeEvent):  # The page shows no gaze events.
            self._add_result(message, header)
            self._on_message(message.topic, header)
            if isinstance(header, HealthReport):
                _trim_heap(0)  # Or glibc would never release what ZeroMQ queued during the longest stall.

    def _add_samples(self, message: Message, channel_count: int) -> None:
        with self._lock:
            trace = self._traces.get(source := get_sender(message.topic))
            if trace is None or trace.channel_count != channel_count:
                if trace:
                    self._epoch = secrets.token_hex(4)  # Pages must drop the old columns.
                trace = self._traces[source] = TraceBuffer(channel_count)
            trace.add_samples(message)

    def _add_result(self, message: Message, header: Header) -> None:
        family, fields = get_family(message.topic) or EVENT, {**message.header, "topic": message.topic}
        if isinstance(header, Intent) and header.scores and len(header.scores) > MAX_SCORES:
            fields["scores"] = dict(heapq.nlargest(MAX_SCORES, header.scores.items(), lambda item: item[1]))
        key = tuple(str(fields.get(name)) for name in ("topic", "kind", "channel", "name"))
        with self._lock:
            now = time.monotonic()
            if message.lost and family in (INTENT, HEALTH):
                self._epoch = secrets.token_hex(4)  # Pages must ask the daemon for the lost intents.
            if isinstance(header, HealthReport):
                if self._health and not _is_same_run(self._health, header):
                    retained = self._select_flight_history(header)
                    self._clear()
                    self._entries = retained
                    self._serial = max((entries[-1].serial for entries in retained.values()), default=0)
                self._health, self._health_received_at = header, now
                self._flight_id = (header.record and header.record.flight_id) or self._flight_id
            elif family is EVENT and self._health and (record := self._health.record):
                fields["recorded"] = record.recording
            self._outcomes.add_message(get_sender(message.topic), header)
            if isinstance(header, HealthReport) and self._outcomes.logs:
                fields["outcomes"] = self._summarize_outcomes(header.t)
            self._serial += 1
            entries = self._entries.setdefault(key, deque(maxlen=_HISTORY_LENGTHS[family]))
            entries.append(_Entry(self._serial, now, fields))

    def _summarize_outcomes(self, now: float) -> ControlReply:
        """Return, for each forecast, the count of each result and the latest outcomes."""
        outcomes = {name: log.list_outcomes(now) for name, log in self._outcomes.logs.items()}
        return {
            name: {
                "counts": Counter(item.result for item in items),
                "recent": [item._asdict() for item in items[-MAX_OUTCOMES:]],
            }
            for name, items in outcomes.items()
        }

    def _select_flight_history(self, report: HealthReport) -> dict[tuple[str, ...], deque[_Entry]]:
        """Return the markers, alerts and grades, if the new daemon behind `report` has resumed their flight."""
        if not (report.record and report.record.flight_id and report.record.flight_id == self._flight_id):
            return {}
        return {
            key: entries
            for key, entries in self._entries.items()
            if get_family(key[0]) in (ALERT, GRADE) or entries[-1].fields.get("kind") == "marker"
        }

    def get_updates(self, query: StateQuery) -> ControlReply:
        """Return the connection state, and the messages and trace rows that are newer than `query`."""
        with self._lock:
            serial, cursors = (query.serial, query.cursors) if query.epoch == self._epoch else (0, {})
            now, health = time.monotonic(), self.health
            # A backlog must not look live. That does not apply to a replay, which has no real time.
            is_behind = bool(health and health.record) and now - self._behind_since > OFFLINE_TIMEOUT
            histories = map(reversed, self._entries.values())
            updates = (takewhile(lambda entry: entry.serial > serial, history) for history in histories)
            new_entries = sorted(chain.from_iterable(updates))
            # The charts stop scrolling once nothing is publishing.
            view_time = min(now, self._health_received_at + OFFLINE_TIMEOUT) if self._health else now
            daemon_time, traces = self._get_daemon_time(view_time), {}
            for source, columns in query.columns.items():
                if trace := self._traces.get(source):
                    source_time = trace.last_timestamp + view_time - trace.received_at
                    is_active = now - trace.received_at < OFFLINE_TIMEOUT
                    is_skewed = is_active and abs(source_time - daemon_time) > _MAX_CLOCK_SKEW
                    rows = trace.get_rows(cursors.get(source, 0), columns)
                    traces[source] = rows | {"now": source_time if is_skewed else daemon_time}
            messages = [entry.fields | {"age": now - entry.received_at} for entry in new_entries]
            status = {"online": health is not None and not is_behind, "behind": is_behind, "now": daemon_time}
            cursor = {"epoch": self._epoch, "serial": self._serial}
            return cursor | status | {"messages": messages, "traces": traces}

    def _get_daemon_time(self, local_time: float) -> float:
        """A replay may run at any speed, so its time is that of its latest samples."""
        if not self._health:
            return 0.0
        if self._health.record or not self._traces:
            return self._health.t + local_time - self._health_received_at
        return max(trace.last_timestamp for trace in self._traces.values())


def _is_same_run(previous: HealthReport, report: HealthReport) -> bool:
    """Return False if a daemon has restarted or a replay has begun, even if its first reports were lost."""
    return report.seq > previous.seq and bool(report.record) == bool(previous.record)
