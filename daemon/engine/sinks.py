"""Sinks other than the bus."""

from typing import BinaryIO

from ...bus.messages import Header, HealthReport
from ...bus.publisher import Sink, get_subscriber_check
from ...bus.wire import encode_json_line


class NullSink:
    """Drops every message. With `needs_samples`, the engine still computes the sample messages."""

    def __init__(self, needs_samples: bool = False) -> None:
        self.needs_samples = needs_samples

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        pass


class JsonLinesSink:
    """Writes all but sample messages. Each `flush` sorts them, so the file is the same at any speed."""

    needs_samples = False

    def __init__(self, file: BinaryIO) -> None:
        self.message_count = 0
        self._file = file
        self._pending: list[tuple[float, str, int, bytes]] = []

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if payload is None:
            self._pending.append((header.t, topic, header.seq, encode_json_line(topic, header)))

    def flush(self) -> None:
        """Write the pending messages, sorted by time, topic and `seq`."""
        self._file.write(b"".join(line for *_, line in sorted(self._pending)))
        self._file.flush()
        self.message_count += len(self._pending)
        self._pending.clear()


class LatestMessageSink:
    """Keeps the last header of each topic but `health/`, for clients that connect later."""

    needs_samples = False

    def __init__(self) -> None:
        self.headers: dict[str, Header] = {}

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if not isinstance(header, HealthReport):
            self.headers[topic] = header


class FanoutSink:
    """Sends each message to `bus`, and then all but sample messages to `result_sinks`."""

    needs_samples = True

    def __init__(self, bus: Sink, result_sinks: list[Sink]) -> None:
        self._bus, self._result_sinks = bus, result_sinks
        self.has_subscriber = get_subscriber_check(bus)

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if payload is not None or self.has_subscriber(topic):
            self._bus.send(topic, header, payload)
        if payload is None:
            for sink in self._result_sinks:
                sink.send(topic, header)
