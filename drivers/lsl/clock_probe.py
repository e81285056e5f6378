"""Measures the offset of an outlet's clock with LSL's UDP time protocol."""

import math
import random
import socket
import struct
import time
from contextlib import suppress
from typing import NamedTuple

from .sender import Sender, connect_udp_socket

MEASUREMENT_INTERVAL = 5.0
RETRY_INTERVAL = 1.0
PROBE_COUNT = 8
PROBE_INTERVAL = 0.02
MAX_ROUND_TRIP = 0.5
MAX_DRIFT = 2e-4
"""Seconds per second by which the error bound of an earlier measurement grows."""
ERROR_TOLERANCE = 0.002
"""Seconds by which a measurement's error bound may exceed that of the one that it replaces."""

_SO_TIMESTAMP = 29
_TIMEVAL = struct.Struct("@ll")
_TIMESTAMP_RESOLUTION = 2e-6


class Measurement(NamedTuple):
    """All in seconds."""

    offset: float
    """The daemon's clock minus the sender's."""
    measured_at: float
    """On the daemon's clock."""
    max_error: float
    """Half the round-trip time, or 0 if both parties read the same clock."""

    def supersedes(self, previous: Measurement) -> bool:
        """Return whether this is about as precise as `previous` has become, or shows that a clock stepped.

        A congested link delays one direction only, which biases a measurement by up to its `max_error`.
        """
        previous_error = previous.max_error + MAX_DRIFT * (self.measured_at - previous.measured_at)
        has_stepped = abs(self.offset - previous.offset) > self.max_error + previous_error
        return has_stepped or self.max_error <= previous_error + ERROR_TOLERANCE


def measure_unix_offset() -> float:
    """Return the daemon's clock minus Unix time, in seconds."""
    # Preemption between the two readings can only increase the difference.
    return min(-time.time() + time.monotonic() for _ in range(3))


class ClockProbe:
    """Sends bursts of probes to `sender`, and keeps each burst's reply with the shortest round trip.

    It never blocks. The kernel timestamps the replies, so the time at which they are read does not matter.
    """

    def __init__(self, sender: Sender) -> None:
        self.due_at = self.answered_at = time.monotonic()
        """On the daemon's clock: when to call `update` next, and when a burst was last answered."""
        self.burst_count = 0
        """Bursts completed so far, answered or not."""
        self._sender = sender
        self._socket = connect_udp_socket(sender.address, sender.service_port)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self._accepted: Measurement | None = None
        self._reset_burst()

    def update(self, now: float) -> Measurement | None:
        """Advance the burst at `now` (seconds, daemon clock). Return its measurement, if it ends with one."""
        self._read_replies()
        best = self._best if self._is_uid_confirmed else None
        if self._step < PROBE_COUNT and not (best and best.max_error == 0):
            self._send_probe()
            self._step, self.due_at = self._step + 1, now + PROBE_INTERVAL
            return None
        if self._step == PROBE_COUNT and not best:
            self._step, self.due_at = self._step + 1, now + MAX_ROUND_TRIP
            return None
        self._reset_burst()
        self.burst_count += 1
        self.due_at = now + RETRY_INTERVAL
        if not best:
            return None
        self.answered_at = now
        if self._accepted and not best.supersedes(self._accepted):
            return None
        self._accepted, self.due_at = best, now + MEASUREMENT_INTERVAL
        return best

    def close(self) -> None:
        """Close the socket."""
        self._socket.close()

    def _reset_burst(self) -> None:
        self._burst_id = random.getrandbits(30)
        self._step = 0
        self._best: Measurement | None = None
        self._is_uid_confirmed = False

    def _send_probe(self) -> None:
        with suppress(OSError):
            self._socket.send(f"LSL:timedata\r\n{self._burst_id} {time.monotonic():.9f}\r\n".encode())
            # A time reply does not name its outlet, and after a reboot another one may have the port.
            if not self._is_uid_confirmed:
                query, port = f"session_id='{self._sender.session_id}'", self._socket.getsockname()[1]
                self._socket.send(f"LSL:shortinfo\r\n{query}\r\n{port} {self._burst_id}\r\n".encode())

    def _read_replies(self) -> None:
        for _ in range(4 * PROBE_COUNT):
            try:
                reply, ancillary, _, _ = self._socket.recvmsg(65_536, socket.CMSG_SPACE(_TIMEVAL.size))
            except OSError:
                return
            # Since 1.18, liblsl appends further fields.
            burst_id, *fields = reply.split(maxsplit=4)[:4] or [b""]
            if burst_id != b"%d" % self._burst_id:
                continue
            if f"<uid>{self._sender.uid}</uid>".encode() in reply:
                self._is_uid_confirmed = True
            elif measurement := self._parse_reply(fields, ancillary):
                self._best = min(measurement, self._best or measurement, key=lambda item: item.max_error)

    def _parse_reply(
        self, fields: list[bytes], ancillary: list[tuple[int, int, bytes]]
    ) -> Measurement | None:
        try:
            sent_at, remote_received_at, remote_sent_at = map(float, fields)
        except ValueError:
            return None
        received_at = time.monotonic()
        if ancillary:
            seconds, microseconds = _TIMEVAL.unpack(ancillary[0][2])
            # A step of the wall clock invalidates the kernel's timestamp.
            if sent_at < (kernel_time := seconds + 1e-6 * microseconds + measure_unix_offset()) < received_at:
                received_at = kernel_time
        min_offset = sent_at - remote_received_at - _TIMESTAMP_RESOLUTION
        max_offset = received_at - remote_sent_at + _TIMESTAMP_RESOLUTION
        if not (math.isfinite(min_offset) and 0 < max_offset - min_offset < MAX_ROUND_TRIP):
            return None
        measured_at = (sent_at + received_at) / 2
        if self._sender.is_local and min_offset <= 0 <= max_offset:
            return Measurement(0.0, measured_at, 0.0)
        return Measurement((min_offset + max_offset) / 2, measured_at, (max_offset - min_offset) / 2)
