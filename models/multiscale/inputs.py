"""The live state of one signal: its binding, its pending observations and its history."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, get_args

import numpy as np

from ...bus.messages import STALE, WARMING_UP, Reason
from ...bus.streams import Stream
from ...core.errors import InputError
from ...dsp.kinds.registry import is_event_driven
from ...dsp.quality.checker import get_fault_reason
from ...dsp.series import SeriesBuffer
from ...dsp.state import Stateful
from ...kernels import multiscale as kernel
from ..recognizer import Chunk
from .binding import create_encoder, find_channels, list_series
from .encoders import Encoder
from .recipe import InputSettings, MultiscaleRecipe, Statistic

LOOKAHEAD = 0.95
"""The fraction of a sample period after each sample for which no row waits for the next one."""
MAX_PENDING_VALUES = 1 << 23
"""The limit on the queue of a signal that is ahead of the others. Its oldest observations are dropped."""
WAITING = Reason("waiting", "waiting for samples")
_PER_BEAT_KINDS = ("rr", "heart_rate", "breathing_rate")
"""An irregular stream of these kinds sends about once per beat or breath, which is too rare to wait for."""


class Grid(NamedTuple):
    """The ticks of a recognizer. Times are in seconds."""

    origin: float
    tick: float
    ticks_per_coarse_bin: int
    ticks_per_row: int

    def get_row_time(self, row_index: int) -> float:
        """Return the time of a row. Row 0 is at `origin`, and is never computed."""
        return self.origin + row_index * self.ticks_per_row * self.tick


class SignalInput(Stateful, ABC):
    """The part of a `FeatureRecognizer` that computes the columns of `signal`, from `column_offset` on."""

    state_fields = ("watermark", "is_awaited", "first_time", "latest_time")

    def __init__(self, signal: InputSettings, column_offset: int) -> None:
        self.signal, self.column_offset = signal, column_offset
        self.watermark = -math.inf
        """No further observation will count before this time."""
        self.is_awaited = False
        """Whether rows wait for its samples. If not, the idle watermark advances it."""
        self.first_time, self.latest_time = math.inf, -math.inf
        """The times of its first sample, and of the latest observation that a row has used."""
        self.error: InputError | None = None
        """Why it has no channel."""

    @property
    @abstractmethod
    def channels(self) -> Mapping[str, list[int]]:
        """The columns that it reads, by source."""

    @property
    @abstractmethod
    def next_time(self) -> float:
        """The time of the first pending observation, or infinity."""

    @abstractmethod
    def open_source(self, source: str, streams: Mapping[str, Stream], choice: str | None) -> None:
        """Bind the signal again, after `source` has connected."""

    @abstractmethod
    def close_source(self, source: str) -> None:
        """Handle the disconnection of `source`."""

    @abstractmethod
    def add_chunk(self, source: str, chunk: Chunk) -> None:
        """Queue the observations of a `chunk` of any source."""

    @abstractmethod
    def compute_rows(self, grid: Grid, first_row: int, rows: np.ndarray, statuses: np.ndarray) -> None:
        """Fill its columns of `rows`, which start at index `first_row`, and a kernel status for each row."""

    @abstractmethod
    def clear_history(self) -> None:
        """Discard all that describes the current person."""

    def advance_watermark(self, t: float) -> None:
        """Advance to the idle watermark `t`, unless rows wait for the signal's own samples."""
        if not self.is_awaited:
            self.watermark = max(self.watermark, t)

    def flush_until(self, t: float) -> None:
        """Stop waiting for samples before `t`, and for later ones too if the signal lags behind."""
        if self.watermark < t:
            self.watermark, self.is_awaited = t, False

    def get_reason(self, status: int) -> Reason:
        """Return the reason for a kernel status other than `PRESENT`."""
        if self.error:
            return Reason("input_unavailable", str(self.error))
        return {kernel.STALE: STALE, kernel.WARMING_UP: WARMING_UP}.get(status, WAITING)


class SampledInput(SignalInput):
    """A signal that an encoder computes from the samples of one source."""

    state_fields = (
        *SignalInput.state_fields,
        *(
            "_encoder",
            "_pending",
            "_status",
            "_state",
            "_rings",
            "_values",
            "_sample_watermark",
            "_flush_time",
        ),
    )

    def __init__(self, signal: InputSettings, column_offset: int, recipe: MultiscaleRecipe) -> None:
        super().__init__(signal, column_offset)
        series, statistics = list_series(signal), get_args(Statistic)
        plan = []
        for feature in signal.features:
            if feature.series not in series:
                raise InputError(f"Signal {signal.name!r} has no series {feature.series!r}. Upgrade pilotd.")
            scale, bin_seconds = (kernel.FINE, recipe.tick) if feature.is_fine else (kernel.COARSE, 1.0)
            bin_count = max(1, round(feature.horizon / bin_seconds))
            plan.append((series.index(feature.series), scale, statistics.index(feature.statistic), bin_count))
        self._plan = np.array(plan, np.int64).reshape(-1, 4)
        self._source = ""
        self._encoder: Encoder | None = None
        self._lookahead, self._sends_regularly = 0.0, False
        is_held, mask = signal.encoding == "control", kernel.DISCONNECTED
        self._settings = np.array([0.0, 0.0, mask, mask, is_held, signal.resolution])
        self._record = np.dtype([("values", "f8", (1 + len(series),))])
        self._pending = SeriesBuffer(self._record)
        self._status = np.array([-math.inf, -math.inf, math.inf, math.inf, 0.0, 0.0, 1.0])
        self._state = np.full((len(series), kernel.STATE_FIELD_COUNT), np.nan)
        self._rings = np.empty((2, len(series), 2 * self._plan[:, 3].max(initial=2)))
        self._values = np.full(len(plan), np.nan)
        self._sample_watermark = self._flush_time = -math.inf
        """The watermark that its samples alone give, and the time of the latest flush."""
        self.clear_history()
        # This loads the kernel even if the daemon's synthetic warm-up signal does not fit the model.
        self.compute_rows(Grid(0.0, 1.0, 1, 1), 1, np.empty((0, 0)), np.empty(0, np.int64))

    @property
    def encoder(self) -> Encoder | None:
        """That of the bound channels, if there are any."""
        return self._encoder

    @property
    def channels(self) -> Mapping[str, list[int]]:
        return {self._source: self._encoder.columns} if self._encoder else {}

    @property
    def next_time(self) -> float:
        return times.item(0) if len(times := self._pending.times) else math.inf

    def open_source(self, source: str, streams: Mapping[str, Stream], choice: str | None) -> None:
        try:
            new_source, columns = find_channels(self.signal, streams, choice)
            if new_source == source or {new_source: columns} != self.channels:
                self._bind_channels(new_source, streams[new_source], columns)
            self.error = None
        except InputError as error:
            self.close_source(self._source)
            self._source, self._encoder, self.error = "", None, error.with_traceback(None)

    def _bind_channels(self, source: str, stream: Stream, columns: list[int]) -> None:
        encoder = create_encoder(self.signal, stream, columns)
        self.close_source(self._source)
        self._source, self._encoder = source, encoder
        self._lookahead = LOOKAHEAD / stream.rate if stream.rate else 0.0
        is_per_beat = not stream.rate and encoder.channel.kind in _PER_BEAT_KINDS
        self._sends_regularly = not (is_event_driven(stream) or is_per_beat)
        masks = encoder.invalid_flags | kernel.DISCONNECTED, encoder.fatal_flags | kernel.DISCONNECTED
        self._settings[: kernel.IS_HELD] = encoder.stale_timeout, encoder.max_dropout, *masks

    def close_source(self, source: str) -> None:
        if source == self._source and self.first_time < math.inf:
            observation = np.zeros((1, len(self._state) + 1))
            observation[0, 0] = -1 - kernel.DISCONNECTED
            self._queue_observations(np.array([self.watermark]), observation)

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        if source != self._source or self._encoder is None or not len(chunk.times):
            return
        times, self.watermark = kernel.delay_observations(chunk.times, self._lookahead, self.watermark)
        self._sample_watermark = chunk.times.item(-1) + self._lookahead
        self.first_time = min(self.first_time, times.item(0))
        indices, observations = self._encoder.encode(chunk, times)
        if not len(observations):
            return
        times, timeout = times[indices], self._encoder.stale_timeout
        # A sample that arrives later than its stream's timeout no longer describes the present.
        if times.item(0) - chunk.times.item(0) > timeout:
            is_recent = times - chunk.times[indices] <= timeout
            times, observations = times[is_recent], observations[is_recent]
        self._queue_observations(times, observations)

    def _queue_observations(self, times: np.ndarray, observations: np.ndarray) -> None:
        self._pending.keep_last(MAX_PENDING_VALUES // observations.shape[1])
        self._pending.append(times, observations.view(self._record)[:, 0])

    def advance_watermark(self, t: float) -> None:
        # This changes only at a watermark or a flush, since only those have a recorded order among the sources.
        self.is_awaited = bool(
            self._encoder and self._sends_regularly and self._sample_watermark >= self._flush_time
        )
        super().advance_watermark(t)

    def flush_until(self, t: float) -> None:
        self._flush_time = max(self._flush_time, t)
        super().flush_until(t)

    def compute_rows(self, grid: Grid, first_row: int, rows: np.ndarray, statuses: np.ndarray) -> None:
        times, first_tick = self._pending.times, (first_row - 1) * grid.ticks_per_row + (first_row > 1)
        used_count = kernel.compute_rows(
            times,
            self._pending.values["values"],
            (grid.origin, grid.tick, grid.ticks_per_coarse_bin, grid.ticks_per_row),
            first_tick,
            self._plan,
            self._settings,
            self._status,
            self._state,
            self._rings,
            self._values,
            rows,
            self.column_offset,
            statuses,
        )
        if used_count:
            self.latest_time = times.item(used_count - 1)
            self._pending.keep_last(len(times) - used_count)

    def clear_history(self) -> None:
        kernel.clear_history(self._state, self._rings)
        self._status[kernel.IS_COARSE_OUTDATED] = 1.0

    def get_reason(self, status: int) -> Reason:
        if self._encoder and status == kernel.DROPOUT:
            return self._encoder.dropout_reason
        return (self._encoder and status > 0 and get_fault_reason(status)) or super().get_reason(status)
