"""Reads a subscription's socket, and buffers its bytes while the reading thread is busy."""

import mmap
import select
import socket
import threading
import time
from collections import deque

from .protocol import SENDER_QUEUE_SECONDS

MAX_BACKLOG_BYTES = 64 * 2**20
"""Per connection. Beyond it, TCP flow control leaves the samples in the sender's queue."""
PREFETCH_INTERVAL = 0.25
"""Seconds for which a socket may go undrained before the background thread reads it."""
POSTPONEMENT = 1.0
"""In seconds."""

_LARGE_BLOCK_BYTES = 32 * 2**10
"""A block of this size may have filled TCP's window, so that the sender holds more."""
_TCP_INFO_PROBES_INDEX = 3
"""Byte offset of `tcpi_probes` in Linux's `struct tcp_info`."""


class SenderClosedError(ConnectionError):
    """The sender closed the connection in an orderly way."""


class Receiver:
    """Owns `connection`, and reads it in blocks of at most `block_size` bytes.

    A background thread buffers the bytes when the reading thread falls behind, since an outlet that closes
    discards the samples that it could not send.

    `read_delay` is the time in seconds for which `receive` waits for further bytes once some have arrived.
    """

    def __init__(self, connection: socket.socket, block_size: int, *, read_delay: float) -> None:
        connection.setblocking(False)
        # Keepalives reveal a connection that the sender's host has dropped. An outage alone does not end it
        # for as long as the sender's queue can hold the samples.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * SENDER_QUEUE_SECONDS)
        self._connection = connection
        self.descriptor, self.read_delay = connection.fileno(), read_delay
        self.is_behind = False
        """Whether more than the last block may be waiting: at the sender, in the socket or in the backlog."""
        self._large_block_size = min(block_size, _LARGE_BLOCK_BYTES)
        # `recv` would allocate and shrink a block of this size at each call. Unused pages take no memory.
        self._buffer = memoryview(mmap.mmap(-1, block_size, mmap.MAP_PRIVATE))
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._lock = threading.Lock()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._drained_at = time.monotonic()
        self._postponed_until = 0.0
        self._error: OSError | None = None
        _PREFETCHER.add(self)

    def receive(self, timeout: float) -> bytes:
        """Return the next block, or `b""` if none arrives within `timeout` seconds.

        Raises the `OSError` that ended the connection, once every byte before it has been returned.
        """
        with self._lock:
            if self._backlog:
                self._backlog_bytes -= len(self._backlog[0])
                return self._backlog.popleft()
            if self._error:
                raise self._error
            if self._poller.poll(1000 * timeout):
                if self.read_delay and timeout:
                    time.sleep(self.read_delay)
                return self._read_block()
            self._drained_at, self.is_behind = time.monotonic(), False
            return b""

    def receive_ready(self) -> bytes:
        """Like `receive`, without waiting. Returns `b""` if it `is_behind`."""
        with self._lock:
            return b"" if self.is_behind else self._read_block()

    def postpone_prefetch(self) -> None:
        """Suspend prefetching for `POSTPONEMENT`, since the reading thread pauses on purpose."""
        self._postponed_until = time.monotonic() + POSTPONEMENT

    def prefetch(self) -> None:
        """Move the socket's bytes to the backlog, unless `receive` is keeping up."""
        due_at = max(self._drained_at + PREFETCH_INTERVAL, self._postponed_until)
        if time.monotonic() < due_at or not self._lock.acquire(blocking=False):
            return
        try:
            while (
                not self._error and self._backlog_bytes < MAX_BACKLOG_BYTES and (block := self._read_block())
            ):
                self._backlog.append(block)
                self._backlog_bytes += len(block)
        except OSError:
            pass  # `receive` raises it after the backlog.
        finally:
            self.is_behind = bool(self._backlog or self._error)
            self._lock.release()

    def is_peer_responding(self) -> bool:
        """Return whether the sender's host acknowledges TCP keepalives. One may be in flight."""
        tcp_info = self._connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 8)
        return tcp_info[_TCP_INFO_PROBES_INDEX] < 2

    def close(self) -> None:
        """Close the socket and discard the backlog."""
        _PREFETCHER.discard(self)
        with self._lock:
            self._connection.close()
            self._backlog.clear()

    def _read_block(self) -> bytes:
        try:
            if not (size := self._connection.recv_into(self._buffer)):
                raise SenderClosedError("the sender closed the connection")
        except BlockingIOError:
            size = 0
        except OSError as error:
            self._error = error
            raise
        self.is_behind = size >= self._large_block_size
        if size < len(self._buffer):
            self._drained_at = time.monotonic()
        return self._buffer[:size].tobytes()


class _Prefetcher:
    """One background thread for all receivers, which runs while there is any."""

    def __init__(self) -> None:
        self._receivers: set[Receiver] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def add(self, receiver: Receiver) -> None:
        with self._lock:
            self._receivers.add(receiver)
            if not self._is_running:
                threading.Thread(target=self._run, name="lsl-prefetch", daemon=True).start()
                self._is_running = True

    def discard(self, receiver: Receiver) -> None:
        with self._lock:
            self._receivers.discard(receiver)

    def _run(self) -> None:
        while True:
            time.sleep(PREFETCH_INTERVAL)
            with self._lock:
                if not (receivers := list(self._receivers)):
                    self._is_running = False
                    return
            for receiver in receivers:
                receiver.prefetch()


_PREFETCHER = _Prefetcher()
