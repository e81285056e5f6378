"""Places a regular stream's samples on an even grid, for the formats that have no timestamps."""

import math
from collections.abc import Iterator

import numpy as np

from ...bus.streams import Stream
from ...dsp.quality.checker import BRIDGED, GAP, RETIMED, SKIPPED
from ...kernels.grid import assign_slots
from ..data.timeline import TimelineChunk

MAX_TIMING_ERROR = 0.05
"""The error in seconds that a jittery link's samples may have before one is dropped or repeated."""
_GAP_FLAGS = GAP | BRIDGED | SKIPPED


class StreamGrid:
    """The even grid of one regular stream. A first pass measures it, and a second assigns its samples."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self.rate, self.end_time = stream, stream.rate, 0.0
        self.start_time = 0.0
        """The time of slot 0, in seconds."""
        self.last_slot = -1
        self._span, self._step_count = 0.0, 0
        self._tolerance = 0.0
        self._repeated_count = self._dropped_count = 0

    def measure_chunk(self, chunk: TimelineChunk) -> None:
        """Update the end time, rate and timing tolerance from `chunk`."""
        self.end_time = max(self.end_time, chunk.times.item(-1))
        steps = np.diff(chunk.times)[chunk.flags[1:] & (_GAP_FLAGS | RETIMED) == 0]
        self._span, self._step_count = self._span + steps.sum(), self._step_count + len(steps)
        self._tolerance = max(self._tolerance, min(chunk.uncertainty, MAX_TIMING_ERROR))
        self.rate = self._step_count / self._span if self._span else self.stream.rate

    def measure_drift(self, rate: float | np.ndarray) -> float | np.ndarray:
        """Return the timing error that a grid at `rate` (Hz) accumulates, in units of the tolerance."""
        return abs(rate / self.rate - 1) * self._span / max(self._tolerance, 0.5 / self.rate)

    def assign_chunk(self, chunk: TimelineChunk) -> tuple[np.ndarray, np.ndarray]:
        """Return non-decreasing slots, and a row of `chunk.values` for each. Of equal slots, one is to be kept."""
        follows_gap = chunk.flags & _GAP_FLAGS > 0
        follows_gap[0] |= (last_slot := self.last_slot) < 0
        positions = (chunk.times - self.start_time) * self.rate
        slots = assign_slots(positions, follows_gap, self._tolerance * self.rate, last_slot)
        steps = np.diff(slots, prepend=last_slot)
        target_slots, values = slots, chunk.values
        if steps.max() > 1:
            # A slot skipped by drift gets the next sample. A lost sample's slot stays empty.
            counts = np.where(follows_gap, 1, np.maximum(steps, 1))
            rows = np.repeat(np.arange(len(slots)), counts)
            target_slots = slots[rows] - (counts.cumsum()[rows] - 1 - np.arange(len(rows)))
            values = values[rows]
        self.last_slot = slots.item(-1)
        self._repeated_count += len(target_slots) - len(slots)
        self._dropped_count += int(np.count_nonzero(steps == 0))
        return target_slots, values

    def describe_changes(self) -> Iterator[str]:
        """Yield messages about the rate, and about repeated or dropped samples."""
        name = self.stream.name
        if not math.isclose(self.rate, self.stream.rate):
            yield f"{name}: written at {self.rate:g} Hz; its nominal rate is {self.stream.rate:g} Hz."
        if self._repeated_count or self._dropped_count:
            counts = f"{self._repeated_count} samples repeated and {self._dropped_count} dropped"
            yield f"{name}: {counts} to keep time."
