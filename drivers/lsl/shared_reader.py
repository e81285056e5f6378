"""One thread that reads all LSL connections on which samples are flowing.

With a thread per connection, most of a chunk's cost is thread switches and cold caches. Durations are in seconds.
"""

import math
import os
import select
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

MAX_READ_RATE, MAX_BURST_READS, MAX_PAUSE = 1000.0, 64, 0.125
"""Above so many reads per second, and beyond a burst of so many, the thread pauses between passes. Each read then
takes several chunks, so that many streams cost delay instead of CPU time."""
CHECK_INTERVAL = 0.1

_MAX_YIELD_SECONDS = 0.001
_YIELD_BACKOFF_FACTOR = 200
"""A yield that takes longer than `_MAX_YIELD_SECONDS` suspends yielding for this many times its duration."""


@dataclass(slots=True)
class ReadRequest:
    """A socket for the shared thread to read. The request ends when either callback returns False."""

    descriptor: int
    read: Callable[[], bool]
    """It must not wait for bytes."""
    check: Callable[[float], bool]
    """Called every `CHECK_INTERVAL`, with a monotonic time up to which the socket has been read."""
    is_batched: bool
    """Whether to call `read` before each `check`, instead of when the socket is readable."""
    is_local: bool
    """Whether the sender runs on this machine."""
    error: Exception | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class SharedReader:
    """Its thread starts with the first request, and sleeps while there is none."""

    def __init__(self) -> None:
        self._requests: dict[int, ReadRequest] = {}
        self._has_requests = threading.Event()
        self._lock = threading.Lock()
        self._poller: select.epoll | None = None
        self._next_yield_at = 0.0

    def serve_request(self, request: ReadRequest) -> None:
        """Block until `request` ends, and raise what a callback raised."""
        with self._lock:
            if self._poller is None:
                self._poller = select.epoll()
                threading.Thread(target=self._run, args=[self._poller], name="lsl-read", daemon=True).start()
            if not request.is_batched:
                self._poller.register(request.descriptor, select.EPOLLIN)
            self._requests[request.descriptor] = request
        self._has_requests.set()
        request.ended.wait()
        if request.error:
            raise request.error

    def _run_callback(self, request: ReadRequest, callback: Callable[[], bool]) -> bool:
        """Return whether `request` continues."""
        try:
            if callback():
                return True
        except Exception as error:
            request.error = error
        with self._lock:
            if self._poller and not request.is_batched:
                self._poller.unregister(request.descriptor)
            del self._requests[request.descriptor]
        request.ended.set()
        return False

    def _run(self, poller: select.epoll) -> None:
        requests, next_check_at, budget_time = self._requests, -math.inf, -math.inf
        while True:
            events = poller.poll(max(next_check_at - time.monotonic(), 0.0))
            started_at, read_count = time.monotonic(), len(events)
            for descriptor, _ in events:
                if request := requests.get(descriptor):
                    if request.is_local and len(requests) == 1:
                        self._yield_to_sender()
                    self._run_callback(request, request.read)
            if started_at >= next_check_at:
                next_check_at = started_at + CHECK_INTERVAL
                read_count += self._check_requests(started_at)
            # The time until which the reads so far have used up `MAX_READ_RATE`.
            budget_time = (
                max(budget_time, started_at - MAX_BURST_READS / MAX_READ_RATE) + read_count / MAX_READ_RATE
            )
            if budget_time > (now := time.monotonic()):
                budget_time = min(budget_time, now + MAX_PAUSE)
                time.sleep(budget_time - now)

    def _check_requests(self, polled_at: float) -> int:
        """Run each `check`, after the `read` of a batched request. Return the number of reads."""
        self._has_requests.clear()
        requests = list(self._requests.values())
        for request in requests:
            if not request.is_batched or self._run_callback(request, request.read):
                self._run_callback(request, partial(request.check, polled_at))
        if not requests:
            self._has_requests.wait()
        return sum(request.is_batched for request in requests)

    def _yield_to_sender(self) -> None:
        """Let a local sender's threads finish their write, unless other work competes for the core.

        Linux wakes this thread on the sender's core. If liblsl's transfer thread has to wait behind it, the
        scheduler compensates by letting that thread preempt the next push at every sample, which adds 0.2 ms
        to a chunk of 32. On a busy core a yield costs a whole time slice, so a slow one suspends yielding.
        """
        if (started_at := time.monotonic()) >= self._next_yield_at:
            os.sched_yield()
            if (duration := time.monotonic() - started_at) > _MAX_YIELD_SECONDS:
                self._next_yield_at = started_at + _YIELD_BACKOFF_FACTOR * duration


SHARED_READER = SharedReader()
