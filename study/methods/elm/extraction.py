"""Features of a recording, computed by the engine that also runs live."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ....bus.messages import WARMING_UP, Reason
from ....bus.streams import Channel, Stream
from ....drivers.files.recording import Recording
from ....dsp.movements import ControlTrace
from ....models.recognizer import Chunk
from ....models.windowed.recipe import Recipe
from ....models.windowed.windows import LEARNING_BASELINE, FeatureWindow, WindowRecognizer
from ...data.corrections import Corrections
from ...data.corrector import EXCLUDED_REASON, ChannelKey, Corrector
from ..collection import replay_into_collector
from .signals import is_axis


@dataclass(frozen=True)
class Extraction:
    """The features of one recording. Times are seconds from its first sample."""

    ends: np.ndarray
    """The end of each valid window."""
    rows: np.ndarray
    duration: float
    invalid_counts: Counter[str]
    """The number of invalid windows by reason."""
    markers: list[tuple[float, str]]
    """Markers and operations."""
    controls: list[ControlTrace]
    correction_counts: dict[str, int] = field(default_factory=dict)
    """The number of applied corrections by type."""
    correction_warnings: list[str] = field(default_factory=list)
    control_names: list[str] = field(default_factory=list)
    control_units: list[str] = field(default_factory=list)


class _WindowCollector(WindowRecognizer):
    """A recognizer that keeps the feature rows that a model would receive, and the control axes."""

    def __init__(self, recipe: Recipe, corrector: Corrector) -> None:
        self.axes: dict[tuple[str, int], list[ControlTrace]] = {}
        self.axis_channels: dict[tuple[str, int], Channel] = {}
        self.corrector = corrector
        self.channels: set[ChannelKey] = set()
        """Those of all sources, bound or not."""
        self._bound_channels: list[ChannelKey] = []
        super().__init__(recipe, {})
        self.ends: list[float] = []
        self.rows: list[np.ndarray] = []
        self.invalid_counts: Counter[str] = Counter()
        self._axis_columns: dict[str, list[int]] = {}

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        super().open_source(source, streams)
        self.channels |= {(name, channel.name) for name in streams for channel in streams[name].channels}
        self._bound_channels = []
        for pipeline in self._pipelines:
            if pipeline.source is not None:
                channel = streams[pipeline.source].channels[pipeline.column]
                self._bound_channels.append((pipeline.source, channel.name))
                for extractor in pipeline.extractors:
                    self.corrector.attach_editor(extractor, pipeline.source, channel)
        if source:
            channels = enumerate(streams[source].channels)
            self._axis_columns[source] = [column for column, channel in channels if is_axis(channel)]
            self.axis_channels |= {
                (source, i): streams[source].channels[i] for i in self._axis_columns[source]
            }

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        super().add_chunk(source, chunk)
        for column in self._axis_columns.get(source, ()):
            trace = ControlTrace(chunk.times, chunk.values[:, column].copy())
            self.axes.setdefault((source, column), []).append(trace)

    def _extract_window(self, end: float, is_live: bool) -> FeatureWindow:
        # An excluded window is never extracted, so that it does not enter the personal baseline.
        if not self.corrector.is_excluded(end - self.recipe.window, end, *self._bound_channels):
            return super()._extract_window(end, is_live)
        for pipeline in self._pipelines:
            pipeline.discard_before(end - self.recipe.window)
        return FeatureWindow(end, [], None, Reason("excluded", EXCLUDED_REASON))

    def process_window(self, window: FeatureWindow) -> None:
        if window.row is not None:
            self.ends.append(window.end)
            self.rows.append(window.row)
        elif window.reason and window.reason not in (WARMING_UP, LEARNING_BASELINE):
            self.invalid_counts[window.reason.text] += 1


def extract_features(
    recording: Recording, recipe: Recipe, corrections: Corrections | None = None
) -> Extraction:
    """Replay `recording` through the engine, and return the features that `recipe` describes.

    The beats and excluded spans of `corrections` are applied.
    """
    replay = replay_into_collector(recording, recipe.signals, partial(_WindowCollector, recipe), corrections)
    collector, corrector, start, duration, markers = replay
    controls = [map(np.concatenate, zip(*chunks, strict=True)) for chunks in collector.axes.values()]
    traces = [ControlTrace(times - start, values) for times, values in controls]
    ends = np.array(collector.ends) - start
    rows = np.reshape(collector.rows, (len(ends), len(recipe.columns)))
    counts, warnings = dict(corrector.count_applied()), corrector.list_warnings(sorted(collector.channels))
    axes = [collector.axis_channels[key] for key in collector.axes]
    names, units = [axis.name for axis in axes], [axis.unit for axis in axes]
    return Extraction(
        ends, rows, duration, collector.invalid_counts, markers, traces, counts, warnings, names, units
    )
