"""Decodes the byte stream of LSL's data protocol 1.10, in little-endian byte order."""

import math
import struct

import numpy as np

from ...bus.streams import TEXT, Channel, Stream
from ...kernels.lsl import TAG_DEDUCED, TAG_TRANSMITTED, decode_samples
from ..inputs import Samples

MAX_TEXT_BYTES = 64 * 2**20


class ProtocolError(ConnectionError):
    """The sender's bytes do not follow the protocol."""


class SampleDecoder:
    """Decodes the samples of `stream` from bytes that may be split at any position."""

    def __init__(self, stream: Stream) -> None:
        self.previous_timestamp = math.nan
        """Seconds. A sample without a timestamp gets this plus one nominal period."""
        self._period = 1 / stream.rate if stream.rate else 0.0
        self._channel_count = len(stream.channels)

    def decode(self, data: bytes) -> Samples | None:
        """Return the samples that `data` completes, or `None` if it completes none.

        Raises `ProtocolError` on invalid bytes, once all samples before them have been returned.
        """
        raise NotImplementedError


class NumericDecoder(SampleDecoder):
    """For streams of a numeric `dtype`."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._dtype = np.dtype(stream.dtype)
        self._min_sample_size = 1 + self._channel_count * self._dtype.itemsize
        self._remainder = b""
        self._allocate_buffers(1)

    def decode(self, data: bytes) -> Samples | None:
        if self._remainder:
            _check_tag(self._remainder[0])
            data = self._remainder + data
        if (max_count := len(data) // self._min_sample_size) > len(self._timestamps):
            self._allocate_buffers(max_count)
        count, consumed, self.previous_timestamp = decode_samples(
            data, self._period, self.previous_timestamp, self._timestamps, self._value_bytes
        )
        self._remainder = data[consumed:]
        return Samples(self._timestamps[:count].copy(), self._values[:count].copy()) if count else None

    def _allocate_buffers(self, sample_count: int) -> None:
        self._timestamps = np.empty(sample_count)
        self._values = np.empty((sample_count, self._channel_count), self._dtype)
        self._value_bytes = self._values.view(np.uint8)


class TextDecoder(SampleDecoder):
    """For streams of strings. Bytes that are not UTF-8 become U+FFFD."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self._buffer = bytearray()

    def decode(self, data: bytes) -> Samples | None:
        self._buffer += data
        timestamps, rows = [], []
        try:
            while row := self._pop_sample():
                timestamps.append(self.previous_timestamp)
                rows.append(row)
        except ProtocolError:
            if not rows:
                raise
        return Samples(np.array(timestamps), np.array(rows, object)) if rows else None

    def _pop_sample(self) -> list[str] | None:
        """Remove the first sample from the buffer and update `previous_timestamp`, if it is complete."""
        buffer = self._buffer
        if not buffer:
            return None
        _check_tag(tag := buffer[0])
        position, spans = 9 if tag == TAG_TRANSMITTED else 1, []
        for _ in range(self._channel_count):
            if position >= len(buffer):
                return None
            if (width := buffer[position]) not in (1, 2, 4, 8):
                raise ProtocolError(f"invalid string length width {width} (expected 1, 2, 4 or 8)")
            start = position + 1 + width
            if (length := int.from_bytes(buffer[position + 1 : start], "little")) > MAX_TEXT_BYTES:
                raise ProtocolError(f"a string of {length} bytes exceeds the limit of {MAX_TEXT_BYTES}")
            position = start + length
            spans.append(slice(start, position))
        if position > len(buffer):
            return None
        if tag == TAG_TRANSMITTED:
            (self.previous_timestamp,) = struct.unpack_from("<d", buffer, 1)
        else:
            self.previous_timestamp += self._period
        row = [buffer[span].decode(errors="replace") for span in spans]
        del buffer[:position]
        return row


def create_decoder(stream: Stream) -> SampleDecoder:
    """Return a new decoder for the `dtype` of `stream`."""
    return TextDecoder(stream) if stream.dtype == TEXT else NumericDecoder(stream)


def warm_up_decoder() -> None:
    """Load or compile the decoding kernel, so that no sample has to wait for it."""
    NumericDecoder(Stream("", (Channel(""),), 0.0)).decode(b"")


def _check_tag(tag: int) -> None:
    if tag not in (TAG_DEDUCED, TAG_TRANSMITTED):
        raise ProtocolError(f"invalid sample tag {tag} (expected {TAG_DEDUCED} or {TAG_TRANSMITTED})")
