"""Runs a recording's sources through the live stages, one source at a time and in large chunks."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import chain, groupby
from operator import or_

import numpy as np
from msgspec.structs import astuple, replace

from ...bus.publisher import Sink
from ...bus.streams import TEXT, Stream
from ...core.errors import InputError
from ...daemon.engine.events import Flush
from ...daemon.engine.source import SourcePipeline
from ...daemon.recording.journal_reader import SourceTrack
from ...daemon.replay.track_mapping import TrackAssignment, map_all_tracks, map_configured_tracks
from ...drivers.files.offsets import read_inputs_with_offsets
from ...drivers.files.recording import Recording
from ...drivers.inputs import Input, Opened, Samples
from ...drivers.settings import Driver
from ...dsp.clock import ClockOutput, StreamClock, TimedSamples
from ...models.recognizer import Chunk

MAX_CHUNK_SECONDS, MAX_CHUNK_VALUES = 60.0, 1 << 17

type ConfiguredSources = Mapping[str, Driver] | None


class _BatchingClock(StreamClock):
    """Releases numeric samples in large chunks. Without it, each clock offset of a recording would end a chunk."""

    def __init__(self) -> None:
        super().__init__()
        self._batch: list[TimedSamples] = []
        self._batch_length, self._min_length = 0, 0

    def open(self, stream: Stream) -> TimedSamples | None:
        self._min_length = 0 if stream.dtype == TEXT else _get_chunk_length(stream)
        return super().open(stream)

    def process(self, timestamps: np.ndarray, values: np.ndarray) -> ClockOutput:
        output = super().process(timestamps, values)
        self._batch.append(released := output.released)
        self._batch_length += len(released.times)
        is_full = self._batch_length >= self._min_length
        return replace(output, released=self._pop_batch() if is_full else released.select_rows(slice(0)))

    def flush(self) -> TimedSamples | None:
        self._batch += filter(None, [super().flush()])
        return self._pop_batch() if self._batch else None

    def _pop_batch(self) -> TimedSamples:
        batch, self._batch, self._batch_length = self._batch, [], 0
        if len(batch) == 1:
            return batch[0]
        times, values, flags, unions, periods, jumps = zip(*map(astuple, batch), strict=True)
        times, values, flags, periods, jumps = map(np.concatenate, (times, values, flags, periods, jumps))
        return TimedSamples(times, values, flags, reduce(or_, unions), periods, jumps)


def assign_tracks(recording: Recording, sources: ConfiguredSources) -> dict[str, TrackAssignment]:
    """Return the track and settings of each configured source, or else of every source in `recording`."""
    return map_configured_tracks(recording, sources) if sources else map_all_tracks(recording)


def play_source(
    name: str, assignment: TrackAssignment, sink: Sink, *, run_stages: bool
) -> Iterator[tuple[SourcePipeline, Stream | Chunk]]:
    """Yield the source's pipeline with each connection and chunk, while `sink` receives its messages.

    Without `run_stages`, the stages of signal kinds are skipped. That changes no sample or flag.
    """
    track, settings = assignment
    pipeline = SourcePipeline(name, settings, sink, run_stages)
    pipeline.clock = _BatchingClock()
    inputs = _merge_samples(read_inputs_with_offsets(track), track.stream)
    # A track that pilotd recorded has its own `Opened` items, and may reconnect after a misconfiguration.
    is_recorded = isinstance(track, SourceTrack)
    for item in chain([] if is_recorded else [Opened(track.stream)], inputs, [Flush()]):
        is_samples = isinstance(item, Samples)
        outputs = pipeline.process_samples(*item) if is_samples else pipeline.process_event(item)
        if pipeline.config_error and not is_recorded:
            raise InputError(f"Source {name!r}: {pipeline.config_error}")
        if pipeline.connection and not run_stages:
            pipeline.connection.has_stages = False
        yield from ((pipeline, output) for output in outputs)


def _get_chunk_length(stream: Stream) -> int:
    """Return the number of samples of `stream` that are processed at once."""
    max_length = MAX_CHUNK_VALUES // max(len(stream.channels), 1)
    return max(min(max_length, round(MAX_CHUNK_SECONDS * (stream.rate or 100))), 1)


def _merge_samples(inputs: Iterator[Input], stream: Stream) -> Iterator[Input]:
    """Yield `inputs` with consecutive samples in chunks of one bounded size, which changes no result."""
    size = _get_chunk_length(stream)
    for are_samples, items in groupby(inputs, lambda item: isinstance(item, Samples)):
        if not are_samples:
            yield from items
            continue
        pending, count = [], 0
        for item in items:
            assert isinstance(item, Samples)
            pending.append(item)
            if (count := count + len(item.stamps)) >= size:
                yield from _split_samples(pending, size)
                pending, count = [], 0
        if pending:
            yield from _split_samples(pending, size)


def _split_samples(chunks: list[Samples], size: int) -> Iterator[Samples]:
    timestamps, values = chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks, strict=True))
    for start in range(0, len(timestamps), size):
        yield Samples(timestamps[start : start + size], values[start : start + size])
