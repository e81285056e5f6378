"""Resamples one channel to an even grid, and passes it to the feature extractors of its signal."""

import math

import numpy as np

from ...bus.messages import Reason
from ...bus.streams import Stream
from ...core.errors import InputError
from ...dsp.hold import ZeroOrderHold
from ...dsp.kinds.registry import get_kind, is_event_driven
from ...dsp.quality.checker import GAP
from ...dsp.quality.windows import get_invalid_reason
from ...dsp.resample import Resampler
from ...dsp.series import SeriesBuffer
from ...dsp.state import Stateful
from ..recognizer import Chunk
from .binding import ChannelBinding, compute_input_gain
from .recipe import Recipe, SignalSettings

MAX_BUFFER_SECONDS = 3600.0
"""The limit on the history of a signal that is ahead of the others."""
_NO_SAMPLES = np.empty(0), np.empty(0), np.empty(0, np.uint16)


class SignalPipeline(Stateful):
    """The resampler, quality flags and extractors of one `signal` of `recipe`. Times are in seconds."""

    state_fields = ("resampler", "_flags", "extractors")

    def __init__(self, signal: SignalSettings, recipe: Recipe) -> None:
        self.signal, self._kind = signal, get_kind(signal.kind)
        self.source: str | None = None
        """The source of the bound channel, or None while there is none."""
        self.column, self._gain, self.is_event_driven = 0, 1.0, False
        self._depends_on_scale = recipe.depends_on_scale(signal)
        self.features = [feature for feature in recipe.features if feature.signal == signal.name]
        self.extractors = [feature.create_extractor(signal.rate) for feature in self.features]
        self.resampler = ZeroOrderHold(signal.rate) if self._kind.is_control_axis else Resampler(signal.rate)
        self._flags = SeriesBuffer(np.uint16)
        self._window_length = round(recipe.window * signal.rate)

    @property
    def has_started(self) -> bool:
        return not math.isnan(self.resampler.origin)

    @property
    def watermark(self) -> float:
        """A window that ends by this time will receive no further samples."""
        return self.resampler.next_time + 0.25 / self.signal.rate

    def bind_channel(self, binding: ChannelBinding, stream: Stream) -> None:
        """Read from `binding`, a channel of `stream`, without interpolating from earlier samples.

        Raise `InputError` if the channel is another sensor of the same measure, such as `rr` for `ecg`, or if the
        features depend on the scale and the channel's unit cannot be converted.
        """
        channel = stream.channels[binding.column]
        kind = get_kind(channel.kind)
        if kind.name != self._kind.name and any(output in kind.outputs for output in self._kind.outputs):
            raise InputError(
                f"Channel {channel.name!r} has the kind {kind.name}, and the model was trained on {self._kind.name}. "
                f"Train a model on {kind.name}, or correct the channel's kind."
            )
        self._gain = (
            compute_input_gain(self.signal, channel)
            if self._depends_on_scale
            else self._kind.get_gain(channel.unit)
        )
        self.source, self.column = binding
        self.is_event_driven = is_event_driven(stream) and isinstance(self.resampler, ZeroOrderHold)
        self.release_held_value()
        if isinstance(self.resampler, Resampler):
            self.resampler.open(stream.rate, self._kind.max_interpolated_gap)

    def add_chunk(self, chunk: Chunk) -> None:
        """Process the bound channel of `chunk`."""
        values, flags = chunk.values[:, self.column], np.ascontiguousarray(chunk.flags[:, self.column])
        values = values * self._gain
        for extractor in self.extractors:
            extractor.add_source_samples(chunk.times, values, self._kind.is_control_axis)
        self._add_samples(*self.resampler.process(chunk.times, values, flags))

    def advance_watermark(self, t: float) -> None:
        """Hold the last value of an event-driven channel until `t`."""
        if self.is_event_driven and isinstance(self.resampler, ZeroOrderHold) and self.watermark < t:
            self._add_samples(*self.resampler.process(*_NO_SAMPLES, until=t))

    def release_held_value(self) -> None:
        """Stop holding the last value, since the source has disconnected or reconnected."""
        if isinstance(self.resampler, ZeroOrderHold):
            self.resampler.invalidate_value()

    def _add_samples(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> None:
        if not len(times):
            return
        self._flags.append(times, flags)
        for extractor in self.extractors:
            extractor.add_samples(times, values, flags)
        excess = len(self._flags.times) - self._window_length - int(MAX_BUFFER_SECONDS * self.signal.rate)
        if excess > 0:
            self.discard_before(self._flags.times[excess])

    def align_window(self, start: float) -> tuple[float, float]:
        """Return the bounds of the window from `start`, midway between grid points so rounding moves no sample."""
        origin, rate = self.resampler.origin, self.signal.rate
        first_index = round((start - origin) * rate) - 0.5
        return origin + first_index / rate, origin + (first_index + self._window_length) / rate

    def find_gap_end(self, start: float, end: float) -> float:
        """Return the end time of the gap that includes the end of the window from `start` to `end`.

        That is `end` if there is no such gap, and infinity if no sample has followed it yet.
        """
        flags = self._flags.get_values(start, end)
        if len(flags) and not flags[-1] & GAP:
            return end
        if len(later_times := self._flags.times[self._flags.get_slice(end, math.inf)]):
            return later_times.item(0)
        return self.resampler.next_time if self.resampler.next_time >= end else math.inf

    def find_fault(self, start: float, end: float) -> Reason | None:
        """Return why the samples from `start` to `end` are unusable, or None if they are usable."""
        flags = self._flags.get_values(start, end)
        return get_invalid_reason(flags, GAP if len(flags) != self._window_length else 0)

    def discard_before(self, time: float) -> None:
        """Drop the history that no window starting at or after `time` needs."""
        time -= 1 / self.signal.rate
        self._flags.discard_before(time)
        for extractor in self.extractors:
            extractor.discard_before(time)
