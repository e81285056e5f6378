"""One connection to one LSL outlet.

It speaks the outlet's protocols directly, because liblsl's inlet has no safe mode. With `recover=True` it
reconnects to any outlet with the same name and `source_id`, and holds UDP ports while it searches. With
`recover=False`, or without a `source_id`, it discards its queued samples when the sender ends.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import numpy as np

from ...bus.streams import TEXT, Stream
from ..inputs import ClockOffset, Demand, Input, Samples, SampleSink
from .clock_probe import ClockProbe
from .decoding import create_decoder
from .protocol import fetch_stream, is_legacy_outlet, subscribe
from .receiver import Receiver
from .sender import Sender
from .shared_reader import SHARED_READER, ReadRequest
from .timebase import Timebase

OFFSET_LIFETIME = 30.0
"""Seconds without an answer to a clock probe before the stream counts as unsynchronised."""
FIRST_TIMESTAMP_TIMEOUT = 2.0
"""Seconds of samples without any timestamp, after which timestamps count from 0."""
LEGACY_READ_DELAY, LEGACY_READ_DELAY_MIN_RATE = 0.001, 250.0
"""Seconds for which to collect a legacy outlet's single-sample writes, and the rate in Hz from which to do so."""
FLOW_TIMEOUT = 0.5
"""Seconds without a sample, after which the shared thread returns a connection to the source's own thread."""
MAX_BATCHED_BYTE_RATE = 200_000
"""Bytes per second. A faster stream would fill the socket's buffer between two batches."""

_MAX_BLOCK_SAMPLES, _MAX_BLOCK_BYTES = 4096, 2**20
_MAX_DRAIN_SECONDS = 0.5


class Inlet:
    """Subscribes to `sender`, and never reconnects. Raises `OSError`, or `InputError` for an invalid header."""

    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.stream = stream = fetch_stream(sender)
        self.received_at = -math.inf
        """When bytes last arrived, in seconds on the daemon's clock."""
        self.last_timestamp = math.nan
        """Of the last sample returned, in seconds on the sender's clock."""
        self._decoder = create_decoder(stream)
        self._timebase = Timebase(sender.created_at, is_local=sender.is_local)
        self._has_timestamp = False
        self._first_sample_at = math.inf
        self._pending: list[Input] = []
        with ExitStack() as resources:
            self._probe = resources.enter_context(closing(ClockProbe(sender)))
            self._subscribed_at = time.monotonic()
            self._receiver = _open_receiver(sender, stream)
            resources.callback(self._receiver.close)
            while not self._probe.burst_count:
                time.sleep(max(self._probe.due_at - time.monotonic(), 0.0))
                self._update_clock(time.monotonic())
            self._resources = resources.pop_all()

    def read(self, timeout: float) -> list[Input]:
        """Return new clock offsets and samples, after waiting at most `timeout` seconds for any.

        Raises `OSError` when the connection has ended and every sample that arrived has been returned.
        """
        if (now := time.monotonic()) >= self._probe.due_at:
            self._update_clock(now)
        if not self._pending:
            samples = self._receive_samples(min(timeout, self._probe.due_at - now))
            if samples is None:
                return []
            if self._has_timestamp:
                return [self._convert_to_seconds(samples)]
            self._queue_first_samples(samples)
        items, self._pending = self._pending, []
        return items

    def is_flowing(self, now: float) -> bool:
        """Return whether a regular stream's samples arrive steadily as of `now`, with no other input pending."""
        receiver = self._receiver
        is_steady = self._has_timestamp and not (self._pending or receiver.is_behind or receiver.read_delay)
        is_recent = now - self.received_at < FLOW_TIMEOUT
        return is_steady and is_recent and self.stream.sample_rate > 0

    def forward_samples(self, sink: SampleSink, demand: Demand, should_continue: Callable[[], bool]) -> None:
        """Have the shared thread pass samples to `sink` while `is_flowing` and `should_continue` hold.

        It blocks meanwhile, returns when the sink's `demand` changes, and raises as `read` does.
        """
        receiver, decode, feed_samples = self._receiver, self._decoder.decode, sink.feed_samples

        def read_ready_samples() -> bool:
            if data := receiver.receive_ready():
                self.received_at = time.monotonic()
                if samples := decode(data):
                    feed_samples(self._convert_to_seconds(samples))
            return not receiver.is_behind

        def check_flow(polled_at: float) -> bool:
            receiver.postpone_prefetch()
            if (now := time.monotonic()) >= self._probe.due_at:
                self._update_clock(now)
            return self.is_flowing(polled_at) and sink.get_demand() == demand and should_continue()

        byte_rate = self.stream.sample_rate * _get_sample_size(self.stream)
        is_batched = demand == "batched" and byte_rate <= MAX_BATCHED_BYTE_RATE
        is_local = self.sender.is_local
        request = ReadRequest(receiver.descriptor, read_ready_samples, check_flow, is_batched, is_local)
        SHARED_READER.serve_request(request)

    def is_peer_responding(self) -> bool:
        """Return whether the sender's host acknowledges this connection's TCP keepalives."""
        return self._receiver.is_peer_responding()

    def close(self) -> None:
        """Close the sockets."""
        self._resources.close()

    def _receive_samples(self, timeout: float) -> Samples | None:
        if not (data := self._receiver.receive(timeout)):
            return None
        self.received_at = time.monotonic()
        return self._decoder.decode(data)

    def _convert_to_seconds(self, samples: Samples) -> Samples:
        if self._timebase.scale != 1:
            samples = Samples(samples.stamps * self._timebase.scale, samples.values)
        self.last_timestamp = samples.stamps.item(-1)
        return samples

    def _queue_first_samples(self, samples: Samples) -> None:
        """Classify the sender's clock by the newest sample that has arrived, then queue all of them."""
        self._first_sample_at = min(self._first_sample_at, self.received_at)
        # A subscription that starts within a pushed chunk has missed that chunk's only timestamp.
        if not (finite_mask := np.isfinite(samples.stamps)).any():
            if self.received_at - self._first_sample_at > FIRST_TIMESTAMP_TIMEOUT:
                self._decoder.previous_timestamp = 0.0
            return
        start = int(finite_mask.argmax())
        chunks = [Samples(samples.stamps[start:], samples.values[start:])]
        timestamp, deadline = samples.stamps[finite_mask].item(-1), self.received_at + _MAX_DRAIN_SECONDS
        with suppress(OSError):  # The next read raises it again.
            while self.received_at < deadline and (chunk := self._receive_samples(0.0)):
                chunks.append(chunk)
                timestamp = chunk.stamps.item(-1) if math.isfinite(chunk.stamps[-1]) else timestamp
        # A regular stream's first samples may have been in transit since the subscription.
        earliest_push = self._subscribed_at if self.stream.sample_rate else self.received_at
        self._queue_offset(self._timebase.add_first_sample(timestamp, earliest_push, self.received_at))
        self._pending += map(self._convert_to_seconds, chunks)
        self._has_timestamp = True

    def _update_clock(self, now: float) -> None:
        burst_count = self._probe.burst_count
        if measurement := self._probe.update(now):
            self._queue_offset(self._timebase.add_measurement(measurement))
        elif self._probe.burst_count > burst_count and now - self._probe.answered_at > OFFSET_LIFETIME:
            self._queue_offset(self._timebase.expire_measurement())

    def _queue_offset(self, offset: ClockOffset | None) -> None:
        if offset:
            self._pending.append(offset)


def _get_sample_size(stream: Stream) -> int:
    """Return the minimum number of bytes of a sample on the wire."""
    return 1 + len(stream.channels) * (1 if stream.dtype == TEXT else np.dtype(stream.dtype).itemsize)


def _open_receiver(sender: Sender, stream: Stream) -> Receiver:
    block_size = min(_MAX_BLOCK_SAMPLES * _get_sample_size(stream), _MAX_BLOCK_BYTES)
    # A write per sample costs both parties CPU time, so only an outlet that would hold samples is asked for it.
    is_legacy = is_legacy_outlet(sender)
    read_delay = LEGACY_READ_DELAY if is_legacy and stream.rate >= LEGACY_READ_DELAY_MIN_RATE else 0.0
    connection = subscribe(sender, stream, max_chunk_length=1 if is_legacy else 0)
    return Receiver(connection, block_size, read_delay=read_delay)
