"""The stages that belong to one source: clock, units, quality, filters and those of its signal kinds."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import itemgetter

import msgspec
import numpy as np
from msgspec.structs import replace

from ...bus.messages import WARMING_UP, AnyAlert, ClockStepEvent, Event, Feature, Header, LossEvent, Reason
from ...bus.publisher import Sink
from ...bus.streams import TEXT, Stream
from ...bus.topics import ALERT, EVENT, FEATURE, RAW, SIGNAL
from ...core.errors import InputError
from ...drivers.inputs import ClockOffset, Input, Lost, Notice, Opened, Samples
from ...drivers.settings import SourceSettings
from ...dsp.clock import StreamClock, TimedSamples
from ...dsp.conditioning import SignalConditioner
from ...dsp.kinds.registry import get_kind, load_kinds
from ...dsp.operations import OperationDetector
from ...dsp.quality.checker import GAP, STEPPED, UNREPORTED_FLAGS, QualityChecker, get_quality_limits
from ...dsp.quality.fault_reasons import FaultReasonFormatter
from ...dsp.stages import ChannelStage, StageMessage, StreamStage
from ...dsp.state import Snapshot, Stateful
from ...dsp.topic_publisher import TopicPublisher
from ...dsp.units import UnitConverter
from ...models.recognizer import Chunk
from .events import ExcludedBacklog, Flush, Overrun

MAX_STAGES_PER_KIND = 4
"""The number of a source's channels of one kind that get a stage. Further ECG leads repeat the same beats."""
BEFORE_RECORDING = Reason("before_recording", "before the recording")

SourceInput = Input | Overrun | Flush | ExcludedBacklog
SourceOutput = Chunk | Stream
"""What a source passes to the models: samples, or its stream when it connects."""
_IndexedHeaders = Sequence[tuple[int, Header]]
"""Each header has the index, in its chunk, of the sample that produced it."""


class Connection(Stateful):
    """The stages that are rebuilt whenever a source connects. Raises `InputError` if `settings` do not fit."""

    state_fields = ("quality", "conditioner", "operations", "channel_stages", "stream_stages", "warmup_end")

    def __init__(self, sent_stream: Stream, settings: SourceSettings, run_channel_stages: bool) -> None:
        arranged, rate = settings.resolve_channels(sent_stream), sent_stream.sample_rate
        channels = tuple(arranged.values())
        self.stream = stream = replace(sent_stream, channels=channels)
        self.column_order = None if list(arranged) == sorted(arranged) else np.array(list(arranged))
        self.operations = OperationDetector(stream, settings.operations, settings.as_operations)
        self.quality, self.fault_formatter = QualityChecker(channels, rate), FaultReasonFormatter(channels)
        try:
            self.conditioner = SignalConditioner(channels, stream.rate, settings.filter)
        except InputError as error:
            message = f"The filter does not fit {stream.name!r} at {stream.rate:g} Hz. {error}"
            raise InputError(message) from None
        self.warmup_end: float | None = None
        """The time at which the filter has settled; None before the first sample."""
        self.units = UnitConverter(channels)
        self.channel_stages: list[ChannelStage] = []
        self.stage_columns: list[int] = []
        self.stream_stages: list[StreamStage] = []
        self.stream_stage_kinds: list[str] = []
        self.last_values = np.full((1, len(channels)), np.nan)
        """The latest chunk in physical units, shape (samples, channels). Only health reports read it."""
        for name, kind in load_kinds().items():
            if run_channel_stages and kind.create_stage and rate >= kind.min_rate:
                columns = [column for column, channel in enumerate(channels) if channel.kind == name]
                for column in columns[:MAX_STAGES_PER_KIND]:
                    if stage := kind.create_stage(channels[column], rate):
                        self.channel_stages.append(stage)
                        self.stage_columns.append(column)
            kind_settings = getattr(settings, name, None)
            if kind.create_stream_stage and (stage := kind.create_stream_stage(stream, kind_settings)):
                self.stream_stages.append(stage)
                self.stream_stage_kinds.append(name)
        self.has_stages = bool(self.channel_stages or self.stream_stages)
        self._kinds = [get_kind(channel.kind).name for channel in channels]

    def snapshot(self) -> Snapshot:
        return {**super().snapshot(), "kinds": self._kinds}

    def restore(self, snapshot: Snapshot) -> None:
        # A plug-in's kind may have been installed or removed since, and then the stages differ.
        if snapshot["kinds"] != self._kinds:
            raise ValueError(f"{self.stream.name!r} had kinds {snapshot['kinds']}, and now has {self._kinds}")
        super().restore(snapshot)


class SourcePipeline(Stateful):
    """Publishes the samples, events and features of the source `name`, and returns its output for the models."""

    state_fields = (
        *("clock", "connection", "sample_count", "_reported_loss_count", "_publisher"),
        *("is_synchronised", "is_disconnected", "is_overrun", "notice", "last_fault", "fault_count"),
    )

    def __init__(self, name: str, settings: SourceSettings, sink: Sink, run_channel_stages: bool) -> None:
        self.name, self.settings = name, settings.strip_driver_fields()
        self.clock = StreamClock()
        self.sent_stream: Stream | None = None
        """The stream as the driver described it."""
        self.stream: Stream | None = None
        """The stream as the models receive it."""
        self.connection: Connection | None = None
        self.config_error = ""
        """Why the settings do not fit the stream. Its samples are then published on `raw/` only."""
        self.sample_count = self._reported_loss_count = self.fault_count = 0
        self.is_synchronised = True
        self.is_disconnected = self.is_overrun = False
        self.notice = self.last_fault = ""
        self.fault_flags: list[int] = []
        """By column, the quality flags of the latest sample that had any."""
        self._raw_reason: Reason | None = None
        """The fault of the samples last released. `raw/` cannot wait for the flags of buffered ones."""
        self._publisher, self._needs_samples = TopicPublisher(sink), sink.needs_samples
        self._run_channel_stages = run_channel_stages
        self.batch_interval = 0.0
        """Seconds. If it is set, the channel stages run only on each chunk that passes a multiple of it.

        Their messages are the same but later, and `flush_stages` must precede a snapshot and the end of input.
        """
        self._batch: list[tuple[np.ndarray, ...]] = []
        self._batch_end = -math.inf
        self._raw_topic, self._signal_topic = RAW.format_topic(name), SIGNAL.format_topic(name)
        self._event_topic = EVENT.format_topic(name)

    def process_samples(self, timestamps: np.ndarray, values: np.ndarray) -> Sequence[Chunk]:
        """Process `values`, shape (samples, channels), with `timestamps` in seconds on the sender's clock."""
        assert self.sent_stream is not None, "a driver must yield Opened before Samples"
        self.sample_count += len(timestamps)
        connection, dtype = self.connection, self.sent_stream.dtype
        if connection and connection.column_order is not None:
            values = values.take(connection.column_order, axis=1)
        output = self.clock.process(timestamps, values)
        if dtype == TEXT:
            operations = connection.operations if connection else OperationDetector(self.sent_stream, {})
            return self._analyse_text(output.released, operations)
        chunks = self._analyse_samples(output.released)
        if self._needs_samples or connection is None:
            reason = Reason("misconfigured", self.config_error) if self.config_error else self._raw_reason
            self._publisher.send_samples(self._raw_topic, output.provisional_times, values, dtype, reason)
        return chunks

    def process_event(self, item: SourceInput) -> Sequence[SourceOutput]:
        """Process an input other than `Samples`, and return the output for the models, in order."""
        outputs: Sequence[SourceOutput] = ()
        match item:
            case Opened(stream):
                outputs = self._analyse_samples(self.clock.open(self.settings.assign_kinds(stream)))
                self.flush_stages()
                outputs = (*outputs, self._connect_stream(stream))
            case ClockOffset():
                outputs = self._analyse_samples(self.clock.set_offset(item.offset))
                self.is_synchronised = item.synchronised
            case Lost(count, estimated):
                outputs = self._analyse_samples(self.clock.mark_loss_counted())
                self.flush_stages()
                self._reported_loss_count += count
                self.fault_count += 1
                self.fault_flags, self.last_fault = [], f"lost {count} samples"
                loss = LossEvent(t=max(self.clock.time, 0.0), samples=count, estimated=estimated)
                self._publisher.send(self._event_topic, loss)
            case ExcludedBacklog():
                outputs = self._analyse_samples(self.clock.mark_loss_counted())
            case Flush():
                outputs = self._analyse_samples(self.clock.flush())
            case Notice(text, disconnected):
                self.notice, self.is_disconnected = text, disconnected
            case Overrun(active):
                self.is_overrun = active
                if not active and self.stream:
                    # The models treat it as a new connection, so they do not interpolate across the gap.
                    outputs = (self.stream,)
        return outputs

    def publish_excluded_samples(self, samples: Samples) -> None:
        """Publish samples that precede the running recording, on `raw/` only."""
        assert self.sent_stream is not None
        order = self.connection and self.connection.column_order
        values = samples.values if order is None else samples.values.take(order, axis=1)
        if (dtype := self.sent_stream.dtype) != TEXT:
            times = samples.stamps + self.clock.offset
            self._publisher.send_samples(self._raw_topic, times, values, dtype, BEFORE_RECORDING)

    def mark_stale(self) -> Sequence[SourceOutput]:
        """Release the buffered samples, and end each feature with an invalid message."""
        outputs = self._analyse_samples(self.clock.flush())
        self.flush_stages()
        if connection := self.connection:
            stages, now = (*connection.channel_stages, *connection.stream_stages), self.clock.time
            self._send_messages([message for stage in stages for message in stage.report_stale(now)])
        return outputs

    def flush_stages(self) -> None:
        """Run the channel stages on the samples that wait for the end of a `batch_interval`."""
        if self._batch and self.connection:
            self._send_messages(self._run_batch(self.connection))

    @property
    def has_live_output(self) -> bool:
        """Whether each chunk matters on arrival: its samples have a subscriber, or it can hold a trigger or gaze."""
        if (connection := self.connection) and (
            connection.stream_stages or not connection.operations.is_inactive
        ):
            return True
        return any(map(self._publisher.has_subscriber, (self._raw_topic, self._signal_topic)))

    @property
    def lost_count(self) -> int:
        """The number of missing samples: those that the driver reported, and an estimate for other gaps."""
        return self._reported_loss_count + self.clock.missing_count

    def list_constant_channels(self, seconds: float) -> list[str]:
        """Return the channels that should vary, but have not for `seconds` or since they connected."""
        if not (connection := self.connection) or connection.warmup_end is None:
            return []
        start_time = connection.warmup_end - connection.conditioner.settling_time + 1e-6
        is_constant = connection.quality.last_change_times <= max(self.clock.time - seconds, start_time)
        channels = compress(connection.stream.channels, is_constant.tolist())
        return [c.name for c in channels if get_quality_limits(c.kind).when_constant != "ignore"]

    def snapshot(self) -> Snapshot:
        structs = {"sent_stream": self.sent_stream, "raw_reason": self._raw_reason}
        return super().snapshot() | msgspec.to_builtins(structs)

    def restore(self, snapshot: Snapshot) -> None:
        if snapshot["sent_stream"]:
            self._connect_stream(msgspec.convert(snapshot["sent_stream"], Stream))
        self._raw_reason = msgspec.convert(snapshot["raw_reason"], Reason | None)
        super().restore(snapshot)

    def _connect_stream(self, stream: Stream) -> Stream:
        self.sent_stream, self._raw_reason, self.config_error = stream, None, ""
        self._batch_end = -math.inf
        try:
            self.connection = Connection(stream, self.settings, self._run_channel_stages)
        except InputError as error:
            self.connection, self.config_error = None, str(error)
        if self.connection:
            self.stream = self.settings.apply_gaze_table(self.connection.stream)
        else:
            self.stream = replace(stream, channels=())
        return self.stream

    def _analyse_samples(self, released: TimedSamples | None) -> Sequence[Chunk]:
        connection = self.connection
        if released is None or connection is None or not len(times := released.times):
            return ()
        if released.flag_union & GAP and not released.flags.item(-1) & GAP:
            # Validity applies to a whole message, so the valid samples buffered after a gap get their own.
            split = np.flatnonzero(released.flags & GAP).item(-1) + 1
            chunks, reason = self._analyse_samples(released.select_rows(slice(split))), self._raw_reason
            chunks = (*chunks, *self._analyse_samples(released.select_rows(slice(split, None))))
            self._raw_reason = reason
            return chunks
        connection.last_values = physical = connection.units.process(released.values)
        flags, flag_union = connection.quality.process(times, released.flags, physical)
        self._raw_reason = None
        if flag_union & ~UNREPORTED_FLAGS:
            # `last_fault` is that of the last flagged sample, so it does not depend on chunking.
            self.fault_flags, self.last_fault, self._raw_reason = connection.fault_formatter.process(flags)
            self.fault_count += 1
        if connection.warmup_end is None:
            connection.warmup_end = times.item(0) + connection.conditioner.settling_time
        events = () if connection.operations.is_inactive else connection.operations.process(times, physical)
        if released.flag_union & (GAP | STEPPED):
            events = sorted([*_find_clock_events(released), *events], key=itemgetter(0))
        if events and not connection.has_stages:
            self._send_messages(events)
        if self._needs_samples:
            reason = self._raw_reason or (WARMING_UP if times.item(0) < connection.warmup_end else None)
            filtered = connection.conditioner.process(physical)
            self._publisher.send_samples(self._signal_topic, times, filtered, "<f8", reason)
        if connection.has_stages:
            events = self._run_stages(connection, Chunk(times, physical, flags), released.periods, events)
        # An event has the time of the sample that produced it, so that chunking cannot change when models get it.
        timed_events = [(times.item(row), header) for row, header in events] if events else ()
        return () if self.is_overrun else (Chunk(times, physical, flags, timed_events),)

    def _run_stages(
        self, connection: Connection, chunk: Chunk, periods: np.ndarray, events: _IndexedHeaders
    ) -> _IndexedHeaders:
        """Send the stages' messages along with `events`. Return `events` and the messages for the models."""
        times, values, flags, _ = chunk
        messages, for_models = [], []
        for stream_stage in connection.stream_stages:
            messages += (output := stream_stage.process(times, values, flags))
            for_models += [item for item in output if not isinstance(item.header, Feature | AnyAlert)]
        if connection.channel_stages:
            if (
                messages or events
            ):  # They share topics with the channel stages, whose earlier messages go first.
                self.flush_stages()
            self._batch.append((times, values, flags, periods))
            if messages or events or times.item(-1) >= self._batch_end:
                messages = [*self._run_batch(connection), *messages]
        if messages or events:
            self._send_messages([*messages, *events])
        return sorted([*events, *for_models], key=lambda item: times.item(item[0])) if for_models else events

    def _run_batch(self, connection: Connection) -> list[StageMessage]:
        """Empty the batch, and return the channel stages' messages for its samples."""
        batch, self._batch, messages = self._batch, [], []
        times, values, flags, periods = (
            batch[0] if len(batch) == 1 else map(np.concatenate, zip(*batch, strict=True))
        )
        # The samples of an irregular stream are few, and each may be an event.
        if self.batch_interval and connection.stream.sample_rate:
            self._batch_end = (times.item(-1) // self.batch_interval + 1) * self.batch_interval
        for column, stage in zip(connection.stage_columns, connection.channel_stages, strict=True):
            column_values = np.ascontiguousarray(values[:, column])
            messages += stage.process(times, column_values, flags[:, column], periods)
        return messages

    def _analyse_text(self, released: TimedSamples, operations: OperationDetector) -> Sequence[Chunk]:
        events = _find_clock_events(released) if released.flag_union else []
        for row, event in operations.process_text(released.times, released.values):
            # Daemon time is monotonic, so a marker that its sender backdated also states by how many seconds.
            backdated = 0.0 if released.flags.item(row) else -released.jumps.item(row)
            events.append((row, replace(event, backdated=backdated) if backdated > 0 else event))
        events.sort(key=itemgetter(0))
        self._send_messages(events)
        empty, timed_events = np.empty((len(released.times), 0)), [(event.t, event) for _, event in events]
        return () if self.is_overrun else (Chunk(released.times, empty, empty, timed_events),)

    def _send_messages(self, messages: _IndexedHeaders) -> None:
        """Send each header in order of its sample's index, so that chunking cannot change its `seq`."""
        for _, header in sorted(messages, key=itemgetter(0)):
            if isinstance(header, Event):
                self._publisher.send(self._event_topic, header)
            elif isinstance(header, Feature):
                self._publisher.send(FEATURE.format_topic(self.name), header)
            elif isinstance(header, AnyAlert):
                # The engine sends state changes on the source's plain alert topic, with a `seq` of its own.
                self._publisher.send(ALERT.format_topic(self.name, header.kind), header)


def _find_clock_events(released: TimedSamples) -> list[tuple[int, Header]]:
    """Return each clock step and estimated loss, with the index of the sample that follows it."""
    events: list[tuple[int, Header]] = []
    for row in np.flatnonzero(released.jumps).tolist():
        t, seconds = released.times.item(row), released.jumps.item(row)
        if released.flags.item(row) & STEPPED:
            events.append((row, ClockStepEvent(t=t, seconds=seconds)))
        elif seconds > 0:
            count = round(seconds / released.periods.item(row))
            events.append((row, LossEvent(t=t, samples=count, estimated=True)))
    return events
