"""Replays a recording through a recognizer that collects the inputs of a model instead of running one."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...bus.publisher import Sink
from ...daemon.engine.deployment import Deployment
from ...daemon.replay.samples import SampleReplay
from ...daemon.replay.track_mapping import map_all_tracks
from ...drivers.files.recording import Recording
from ...models.recognizer import Recognizer
from ...models.windowed.recipe import SignalSettings
from ..data.corrections import Corrections
from ..data.corrector import Corrector
from ..data.events import EventSink, list_markers


class CollectedReplay[Collector](NamedTuple):
    """The state after a replay."""

    collector: Collector
    corrector: Corrector
    start: float
    """The daemon time of the first sample."""
    duration: float
    markers: list[tuple[float, str]]
    """Markers and operations, in seconds from `start`."""


class _CollectorFactory[Collector: Recognizer]:
    """The engine's recognizer factory. It keeps the collector that it created last."""

    def __init__(self, signals: tuple[SignalSettings, ...], create: Callable[[Corrector], Collector]) -> None:
        self.signals, self._create = signals, create
        self.corrector = Corrector(Corrections(), 0.0)

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> Collector:
        self.collector = self._create(self.corrector)
        return self.collector


def replay_into_collector[Collector: Recognizer](
    recording: Recording,
    signals: tuple[SignalSettings, ...],
    create_collector: Callable[[Corrector], Collector],
    corrections: Corrections | None,
) -> CollectedReplay[Collector]:
    """Replay `recording` through a new collector of `signals`, which applies `corrections`."""
    factory, sink = _CollectorFactory(signals, create_collector), EventSink()
    replay = SampleReplay(
        recording.path, map_all_tracks(recording), {"features": Deployment(factory)}, run_channel_stages=False
    )
    start = replay.start_time
    corrector = factory.corrector = Corrector(corrections or Corrections(), start)
    replay.run(sink, reports_health=False)
    duration = max(replay.current_time - start, 0.0)  # A recording without samples has no current time.
    return CollectedReplay(factory.collector, corrector, start, duration, list_markers(sink, start))
