"""Keeps a parsed track on disk, so that a file is parsed once and memory stays bounded."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterator
from io import BufferedRandom
from typing import cast

import numpy as np

from ...bus.streams import TEXT, Channel, Stream
from .recording import Block, Track


class TrackSpool:
    """Builds a track from blocks, which it keeps in an anonymous temporary file."""

    def __init__(self) -> None:
        self._file = cast(BufferedRandom, tempfile.TemporaryFile(buffering=1 << 12))  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._layouts: list[tuple[int, int, tuple[int, ...], np.dtype]] = []
        """Each block's file offset, number of timestamps, and the shape and type of its values."""
        self.sample_count = 0
        self.first_timestamp: float | None = None
        self.last_timestamp: float | None = None

    def append(self, timestamps: np.ndarray, values: np.ndarray) -> None:
        """Append `n` timestamps in seconds, with `(n, channels)` numbers or an `(n,)` object array of `str`."""
        if len(timestamps):
            if values.dtype == object:
                values = np.frombuffer("\0".join(values.tolist()).encode(), np.uint8)
            with self._lock:
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(np.ascontiguousarray(timestamps, float))
                self._file.write(np.ascontiguousarray(values))
            self._layouts.append((offset, len(timestamps), values.shape, values.dtype))
            self.sample_count += len(timestamps)
            if self.first_timestamp is None:
                self.first_timestamp = float(timestamps[0])
            self.last_timestamp = float(timestamps[-1])

    def read_blocks(self) -> Iterator[Block]:
        """Yield the appended blocks from the start. Several iterators may run at once."""
        for offset, count, shape, dtype in self._layouts:
            timestamps, values = np.empty(count), np.empty(shape, dtype)
            with self._lock:
                self._file.seek(offset)
                self._file.readinto(timestamps)
                self._file.readinto(values)
            if values.dtype == np.uint8:
                values = np.array(values.tobytes().decode().split("\0"), object)[:, None]
            yield timestamps, values

    def create_track(self, stream: Stream) -> Track:
        """Return the track of `stream` that holds the appended blocks."""
        return Track(stream, self.sample_count, self.first_timestamp, self.last_timestamp, self.read_blocks)


def create_marker_stream(name: str) -> Stream:
    """Return an irregular text stream with one channel, both called `name`."""
    return Stream(name, (Channel(name),), 0.0, TEXT, "Markers")
