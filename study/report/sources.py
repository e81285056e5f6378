"""The debrief's summary of one source: its traces and its quality."""

import math

import numpy as np

from ...bus.messages import SampleHeader, SourceHealth
from ...bus.streams import Channel
from .quality import SourceQuality
from .traces import MinMaxTrace

MAX_TRACED_CHANNELS = 64
CLOSE_UP_SECONDS = 8.0


class SourceChannels:
    """The samples of a source while it had `channel_count` channels. `channels` are those that are traced."""

    def __init__(self, channel_count: int) -> None:
        self.channels = [Channel(f"channel {n + 1}") for n in range(min(channel_count, MAX_TRACED_CHANNELS))]
        self.trace = MinMaxTrace(len(self.channels))
        self.close_up: MinMaxTrace | None = None
        """The first `CLOSE_UP_SECONDS` without a fault. It is complete once `has_close_up` is true."""
        self.has_close_up = False

    def add_samples(self, times: np.ndarray, values: np.ndarray, is_valid: bool) -> None:
        """Add `values`, shape (samples, channels), to the trace and to the close-up."""
        values = values[:, : len(self.channels)]
        self.trace.add(times, values)
        if self.has_close_up:
            return
        if not is_valid:
            self.close_up = None
            return
        self.close_up = trace = self.close_up or MinMaxTrace(len(self.channels))
        origin = times.item(0) if math.isnan(trace.origin) else trace.origin
        self.has_close_up = times.item(-1) - origin >= CLOSE_UP_SECONDS
        if count := int(np.count_nonzero(times - origin < CLOSE_UP_SECONDS)):
            trace.add(times[:count], values[:count])


class SourceSummary:
    """Accumulates one source's `signal/` messages and its entries in `health/`."""

    def __init__(self) -> None:
        self.layouts: dict[int, SourceChannels] = {}
        """By channel count."""
        self.health = SourceHealth(state="waiting", valid=False)
        self.quality = SourceQuality()

    def add_samples(self, header: SampleHeader, payload: bytes, time_shift: float) -> None:
        """Add one `signal/` message, with `time_shift` seconds added to its timestamps."""
        times = np.frombuffer(payload, "<f8", header.n)
        values = np.frombuffer(payload, header.dtype, offset=times.nbytes).reshape(header.n, header.channels)
        if header.channels not in self.layouts:
            self.layouts[header.channels] = SourceChannels(header.channels)
        self.layouts[header.channels].add_samples(times + time_shift, values, header.valid)

    def update_health(self, health: SourceHealth) -> None:
        """Take the channels from `health`. A report without any does not replace one that has them."""
        if health.channels or not self.health.channels:
            self.health = health
        if layout := self.layouts.get(len(health.channels)):
            layout.channels = [Channel(c.name, c.kind, c.unit) for c in health.channels[:MAX_TRACED_CHANNELS]]
