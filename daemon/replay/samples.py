"""Runs the engine on a recording's samples, in order of time."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from ...bus.publisher import Sink
from ...core.errors import InputError
from ...drivers.files.player import BLOCK_SECONDS, TrackCursor, get_next_time, schedule_playback
from ...drivers.inputs import Opened
from ..engine.deployment import Deployment
from ..engine.engine import Engine
from ..engine.events import Flush, IdleWatermark, StateChange, Tick
from ..engine.health import HealthTracker
from ..engine.sinks import NullSink
from ..recording.journal_reader import SourceTrack
from .track_mapping import TrackAssignment

log = logging.getLogger(__name__)


class SampleReplay:
    """Plays the tracks in `assignments`. Raises `InputError`, naming `path`, if they do not fit their settings
    or `models`.
    """

    def __init__(
        self,
        path: Path,
        assignments: Mapping[str, TrackAssignment],
        models: Mapping[str, Deployment],
        *,
        run_channel_stages: bool = True,
    ) -> None:
        self._assignments, self._models, self._run_channel_stages = assignments, models, run_channel_stages
        engine = self._create_engine(NullSink())
        for name, source in engine.sources.items():
            if source.config_error:
                raise InputError(f"{path}: source {name!r}: {source.config_error}")
        for model in engine.dispatcher.models.values():
            if model.input_warning:
                log.warning("%s: %s The model runs on its other inputs.", path, model.input_warning)
            elif model.input_error and not model.requires_all_inputs:
                log.warning("%s: %s", path, model.input_error)
            elif model.input_error:
                raise InputError(f"{path}: {model.input_error} Name the right channel with --kind NAME=KIND.")
        self._cursors = {name: TrackCursor(*assignment) for name, assignment in assignments.items()}
        tracks = {name: track for name, (track, _) in assignments.items() if isinstance(track, SourceTrack)}
        faults = [(t, name, item) for name, track in tracks.items() for t, item in track.read_faults()]
        self._faults = deque(sorted(faults, key=lambda fault: fault[0]))
        self.start_time = get_next_time(self._cursors.values())
        """The daemon time of the first sample."""

    def _create_engine(self, sink: Sink) -> Engine:
        sources = {name: assignment.settings for name, assignment in self._assignments.items()}
        engine = Engine(sources, self._models, sink, run_channel_stages=self._run_channel_stages)
        for name, assignment in self._assignments.items():
            engine.feed_input(name, Opened(assignment.track.stream))
        return engine

    @property
    def current_time(self) -> float:
        """The daemon time of the last sample played."""
        return max((cursor.time for cursor in self._cursors.values()), default=-math.inf)

    def run(
        self,
        sink: Sink,
        speed: float = math.inf,
        after_block: Callable[[], None] = lambda: None,
        *,
        reports_health: bool = True,
    ) -> None:
        """Send all messages to `sink`, at `speed` times real time.

        `after_block` is called after each `BLOCK_SECONDS` of the recording, and at its end. Clearing `reports_health`
        omits the messages on `health/`, and changes no other.
        """
        engine = self._create_engine(sink)
        health = HealthTracker(engine, self.start_time)
        reported_at = time.monotonic()
        for until, ends_block in schedule_playback(list(self._cursors.values()), speed):
            while self._faults and self._faults[0][0] < until:
                t, name, fault = self._faults.popleft()
                self._feed_until(engine, t)
                if isinstance(fault, StateChange):
                    # For the models only. An alert would never be cleared, since health is recomputed here.
                    for model_input in (*engine.sources[name].mark_stale(), fault):
                        engine.dispatcher.dispatch_input(name, model_input)
                else:
                    engine.feed_input(name, fault)
            self._feed_until(engine, until)
            # On the bus, health is published each second. In a file, once per block, which is reproducible.
            if reports_health and (
                ends_block or (sink.needs_samples and time.monotonic() - reported_at >= 1)
            ):
                reported_at = time.monotonic()
                now = min(until, max(self.current_time, until - BLOCK_SECONDS))
                health.update_states(now)
                health.publish_report(now)
            if ends_block:
                self._tick_models(engine, until - BLOCK_SECONDS)
                after_block()
        self._tick_models(engine, self.current_time)
        after_block()

    def _feed_until(self, engine: Engine, until: float) -> None:
        for name, cursor in self._cursors.items():
            for item in cursor.read_until(until):
                engine.feed_input(name, item)
            if cursor.next_time == math.inf:
                engine.feed_input(name, Flush())
        if get_next_time(self._cursors.values()) == math.inf:
            until = min(until, self.current_time)
        for name in self._models:
            engine.feed_input(name, IdleWatermark(until))

    def _tick_models(self, engine: Engine, t: float) -> None:
        for name in self._models:
            engine.feed_input(name, Tick(t, live=False))
