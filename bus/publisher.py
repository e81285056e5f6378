"""The sending end of the bus."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol, Self

import zmq

from ..core.scheduling import use_short_time_slices
from .endpoints import bind_socket
from .messages import Header
from .wire import encode_header

MAX_QUEUED_MESSAGES = 10_000
"""The number of messages queued for a subscriber, beyond which it misses messages."""

_SUBSCRIBE_DELAY, _UNSUBSCRIBE_DELAY = 0.001, 0.5
"""Seconds for which `has_subscriber` may ignore a change. ZeroMQ itself may ignore a subscription for 1 ms."""
_SEND_MORE, _EVENTS, _WRITABLE = int(zmq.SNDMORE), int(zmq.EVENTS), int(zmq.POLLOUT)


class Sink(Protocol):
    """A destination for the engine's messages."""

    needs_samples: bool
    """Whether the engine must compute and send `raw/` and `signal/`."""

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        """Deliver one message. Only a `SampleHeader` has a `payload`."""


def get_subscriber_check(sink: Sink) -> Callable[[str], bool]:
    """Return a function that says whether a message on a topic reaches anyone. Only the bus can deny it."""
    return getattr(sink, "has_subscriber", lambda topic: True)


class Publisher:
    """A socket that any thread may send on.

    It never waits for a subscriber, unless `lossless` is set, as it is for a replay at full speed.
    """

    needs_samples = True

    def __init__(self, endpoint: str, *, keys: Path | None = None, lossless: bool = False) -> None:
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._prefixes: tuple[bytes, ...] = ()
        self._is_subscribed: dict[str, bool] = {}
        self._subscriptions_read_at = 0.0
        options = {zmq.LINGER: 500, zmq.SNDHWM: MAX_QUEUED_MESSAGES}
        if lossless:
            options = {zmq.LINGER: 10_000, zmq.SNDHWM: 100, zmq.XPUB_NODROP: 1}
        # ZeroMQ's own thread does the sending, and starts with the socket.
        with use_short_time_slices():
            self._socket = self._cleanup.enter_context(bind_socket(zmq.XPUB, endpoint, keys, options))

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        encoded, send = encode_header(header), self._socket.send
        with self._lock:
            send(topic.encode(), _SEND_MORE)
            send(encoded, 0 if payload is None else _SEND_MORE)
            if payload is not None:
                send(payload)

    def has_subscriber(self, topic: str) -> bool:
        """Return whether any client subscribes to `topic`."""
        is_subscribed, age = self._is_subscribed.get(topic), time.monotonic() - self._subscriptions_read_at
        if is_subscribed is None or age > (_UNSUBSCRIBE_DELAY if is_subscribed else _SUBSCRIBE_DELAY):
            with self._lock:
                self._read_subscriptions()
                is_subscribed = self._is_subscribed[topic] = topic.encode().startswith(self._prefixes)
        return is_subscribed

    def _read_subscriptions(self) -> None:
        """The socket reports the first subscription to a prefix, and the end of the last."""
        self._subscriptions_read_at = time.monotonic()
        if self._socket.get(_EVENTS) == _WRITABLE:
            return
        prefixes = set(self._prefixes)
        with suppress(zmq.Again):
            while True:
                if (frame := self._socket.recv(zmq.NOBLOCK)).startswith(b"\1"):
                    prefixes.add(frame[1:])
                elif frame.startswith(b"\0"):
                    prefixes.discard(frame[1:])
        self._prefixes = tuple(prefixes)
        self._is_subscribed.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._cleanup.close()
