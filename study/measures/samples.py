"""Sums the samples of channels that have no events, such as controls and flight parameters, by segment."""

import math
import re
from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from ...bus.streams import Stream
from ...daemon.engine.events import StateChange
from ...daemon.engine.sinks import NullSink
from ...daemon.recording.journal_reader import SourceTrack
from ...daemon.replay.track_mapping import TrackAssignment
from ...drivers.files.recording import Recording, Track
from ...dsp.kinds.registry import get_kind, get_stale_timeout
from ...dsp.quality.checker import MISSING, PAUSED, UNREPORTED_FLAGS
from ...dsp.quality.windows import TIMING_FLAGS
from ...dsp.units import convert_intervals_to_seconds
from ...kernels import segments as kernel
from ...models.recognizer import Chunk
from ..grading.angles import detect_period
from .playback import ConfiguredSources, assign_tracks, play_source
from .segments import SegmentSums

MIN_SPEED_IN_GAPS = 5.0
"""An axis is moving while it covers more than this many times its `control_gap` per second."""
_COMPASS_UNIT = re.compile(r"(deg|degrees?|°)[ _]?(t|true|m|mag|magnetic)", re.IGNORECASE)


class ChannelRequest(msgspec.Struct, frozen=True):
    """A channel to sum."""

    source: str
    name: str
    targets: tuple[float, ...] = ()
    """The values from which its squared error is summed."""
    control_gap: float | None = None
    """If set, it is a control axis, and a smaller return from an extreme is no movement."""
    is_beat_interval: bool = False
    """If set, its values are intervals between beats, and are summed as heart rates in 1/min."""
    valid_range: tuple[float, float] | None = None
    """A value outside it is missing. For beat intervals, it applies to the heart rate."""


class ChannelSums(msgspec.Struct):
    """The time integrals of one channel."""

    sums: dict[str, SegmentSums] = {}
    """By quantity: `offset` from `reference` and its `square`, or `sine` and `cosine`; `error:TARGET` (squared);
    and a control's `travel`, `reversals`, `moving` and `squared_speed`."""
    reference: float = math.nan
    """Its first finite value. Subtracting it keeps the variance precise."""
    period: float = 0.0
    """360 or 2 pi for an angle that wraps, and otherwise 0."""
    is_signed: bool = False
    """Whether any value is negative."""
    value_range: tuple[float, float] = (0.0, 0.0)
    """The minimum and maximum of its finite values."""


class _ChannelAccumulator:
    """Adds the chunks of one channel to `result`. Each value holds until the next sample, or until a gap.

    With `period` None, the channel is summed as its first chunk suggests. `select_period` judges all chunks.
    """

    def __init__(
        self, request: ChannelRequest, edges: np.ndarray, stale_times: np.ndarray, period: float | None = None
    ) -> None:
        self.result = ChannelSums()
        self._fixed_period, self._detected_periods = period, set[float]()
        self._can_wrap, self._minimum, self._maximum = False, math.inf, -math.inf
        self._request, self._edges, self._stale_times = request, edges, stale_times
        self._column: int | None = None
        self._key: tuple[str, str] | None = None
        self._unit, self._fault_mask, self._max_hold, self._sample_period = "", 0, math.inf, 0.0
        self._last_time, self._last_value = -math.inf, math.nan
        self._control_state = np.full(kernel.DIRECTION + 1, math.nan)

    def open_stream(self, stream: Stream) -> None:
        # A channel that returns in another unit is not the one that the columns are named after.
        keys = [(channel.name, channel.unit) for channel in stream.channels]
        self._key = self._key or next((key for key in keys if key[0] == self._request.name), None)
        self._column = keys.index(self._key) if self._key in keys else None
        if self._column is not None:
            channel = stream.channels[self._column]
            has_rules = get_kind(channel.kind).quality is not None
            self._fault_mask = 0xFFFF & ~TIMING_FLAGS & ~UNREPORTED_FLAGS if has_rules else PAUSED | MISSING
            self._unit = "deg" if _COMPASS_UNIT.fullmatch(channel.unit) else channel.unit
            self._can_wrap, self._max_hold = channel.kind in ("flight", "other"), get_stale_timeout(stream)
            self._sample_period = 1 / (stream.sample_rate or math.inf)

    def add_chunk(self, chunk: Chunk) -> None:
        if self._column is None and len(chunk.times) and not math.isnan(self._last_value):
            # The source has reconnected without this channel, so its last value holds no longer.
            self.add_samples(chunk.times[:1], np.array([math.nan]))
        elif self._column is not None and chunk.values.size:
            is_faulty = chunk.flags[:, self._column] & self._fault_mask
            values = np.where(is_faulty, math.nan, chunk.values[:, self._column])
            if self._request.is_beat_interval:
                values = 60 / convert_intervals_to_seconds(np.where(values > 0, values, math.nan))
            if limits := self._request.valid_range:
                values = np.where((values >= limits[0]) & (values <= limits[1]), values, math.nan)
            self._update_range(np.append(self._last_value, values))
            self.add_samples(chunk.times, values)

    def _update_range(self, values: np.ndarray) -> None:
        if not len(finite := values[np.isfinite(values)]):
            return
        self._minimum, self._maximum = min(self._minimum, finite.min()), max(self._maximum, finite.max())
        self.result.value_range = float(self._minimum), float(self._maximum)
        self.result.is_signed = bool(self._minimum < 0)
        if self._can_wrap:
            self._detected_periods.add(detect_period(self._request.name, self._unit, finite))
        if math.isnan(self.result.reference):
            self.result.reference = finite.item(0)
            self.result.period = self.select_period() if self._fixed_period is None else self._fixed_period

    def select_period(self) -> float:
        """Return the period that a chunk has shown and all values fit, or else the one that the name implies."""
        for period in sorted(self._detected_periods - {0.0}):
            if self._maximum - self._minimum <= 1.001 * period:
                return period
        return detect_period(self._request.name, self._unit, np.zeros(1)) if self._can_wrap else 0.0

    def add_samples(self, times: np.ndarray, values: np.ndarray) -> None:
        starts, held = np.append(self._last_time, times[:-1]), np.append(self._last_value, values[:-1])
        self._last_time, self._last_value = times.item(-1), values.item(-1)
        ends = np.where(times - starts > self._max_hold, starts + self._sample_period, times)
        ends = np.minimum(ends, self._stale_times[self._stale_times.searchsorted(starts, "right")])
        result, request = self.result, self._request
        if period := result.period:
            angles = held * (math.tau / period)
            self._add_quantities(starts, ends, sine=np.sin(angles), cosine=np.cos(angles))
        elif not math.isnan(result.reference):
            offsets = held - result.reference
            self._add_quantities(starts, ends, offset=offsets, square=offsets**2)
        for target in request.targets:
            errors = (held - target + period / 2) % period - period / 2 if period else held - target
            self._add_quantities(starts, ends, **{f"error:{target}": errors**2})
        if gap := request.control_gap:
            is_held = self._max_hold == math.inf
            steps = kernel.compute_control_steps(times, values, ends, is_held, gap, self._control_state)
            starts, ends, travel, reversals, speeds = steps.T
            is_moving = speeds > MIN_SPEED_IN_GAPS * gap
            quantities = {"moving": is_moving, "squared_speed": is_moving * speeds**2}
            self._add_quantities(starts, ends, travel=travel, reversals=reversals, **quantities)

    def finish(self, end_time: float) -> None:
        """Let the last value hold for one period, or until `end_time` if the source sends only changes."""
        end = end_time if self._max_hold == math.inf else self._last_time + self._sample_period
        if end > self._last_time > -math.inf:
            self.add_samples(np.array([end]), np.array([math.nan]))

    def _add_quantities(self, starts: np.ndarray, ends: np.ndarray, **quantities: np.ndarray) -> None:
        for name, values in quantities.items():
            if name not in self.result.sums:
                self.result.sums[name] = SegmentSums.create_empty(self._edges)
            self.result.sums[name].add_spans(self._edges, starts, ends, values)


def _list_stale_times(track: Track) -> np.ndarray:
    """Return the daemon times at which the source was found to be gone, followed by infinity."""
    faults = track.read_faults() if isinstance(track, SourceTrack) else []
    return np.array([*(t for t, fault in faults if isinstance(fault, StateChange)), math.inf])


def sum_channels(
    recording: Recording,
    sources: ConfiguredSources,
    requests: Sequence[ChannelRequest],
    edges: Sequence[float],
    end_time: float,
) -> list[ChannelSums]:
    """Return the sums of each of `requests` between `edges`. Those and `end_time` are daemon times."""
    accumulators: dict[ChannelRequest, _ChannelAccumulator] = {}
    for name, assignment in assign_tracks(recording, sources).items():
        if not (selected := [request for request in requests if request.source == name]):
            continue
        settings = np.array(edges), _list_stale_times(assignment.track)
        group = {request: _ChannelAccumulator(request, *settings) for request in selected}
        _accumulate_source(name, assignment, group.values(), end_time)
        # An angle that first wraps after its first chunk needs a second pass.
        angles = {
            request: _ChannelAccumulator(request, *settings, period)
            for request, accumulator in group.items()
            if (period := accumulator.select_period()) != accumulator.result.period
        }
        if angles:
            _accumulate_source(name, assignment, angles.values(), end_time)
        accumulators |= group | angles
    return [accumulators[request].result for request in requests]


def _accumulate_source(
    name: str, assignment: TrackAssignment, accumulators: Collection[_ChannelAccumulator], end_time: float
) -> None:
    for _, output in play_source(name, assignment, NullSink(), run_stages=False):
        for accumulator in accumulators:
            if isinstance(output, Stream):
                accumulator.open_stream(output)
            else:
                accumulator.add_chunk(output)
    for accumulator in accumulators:
        accumulator.finish(end_time)
