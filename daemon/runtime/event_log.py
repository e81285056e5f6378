"""The recent markers and operations with the recording that holds each, for clients that must miss none."""

import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import chain, takewhile

from ...bus.control import ControlReply
from ...bus.messages import Header, MarkerEvent, OperationEvent, OperationIntent

MAX_EVENTS_PER_TOPIC = 10_000


class EventLog:
    """A thread-safe sink. `get_file` returns the path of the running recording, or None."""

    needs_samples = False

    def __init__(self, get_file: Callable[[], str | None]) -> None:
        self._get_file, self._lock = get_file, threading.Lock()
        self._epoch, self._serial = secrets.token_hex(8), 0
        self._entries: defaultdict[str, deque[tuple[int, str, str | None, Header]]] = defaultdict(
            lambda: deque(maxlen=MAX_EVENTS_PER_TOPIC)
        )

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if isinstance(header, MarkerEvent | OperationEvent | OperationIntent):
            with self._lock:
                self._serial += 1
                self._entries[topic].append((self._serial, topic, self._get_file(), header))

    def get_events(self, epoch: str, serial: int) -> ControlReply:
        """Return the `events` after the `epoch` and `serial` of an earlier reply, or all if `epoch` is another."""
        serial = serial if epoch == self._epoch else 0
        with self._lock:
            histories = map(reversed, self._entries.values())
            entries = list(chain(*(takewhile(lambda entry: entry[0] > serial, item) for item in histories)))
            cursor = {"epoch": self._epoch, "serial": self._serial}
        events = [
            header.to_dict() | {"topic": topic, "file": file} for _, topic, file, header in sorted(entries)
        ]
        return cursor | {"file": self._get_file(), "events": events}
