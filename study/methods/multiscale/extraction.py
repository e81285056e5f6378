"""The rows of a recording, computed by the recognizer that also runs live."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ....bus.messages import WARMING_UP, MarkerEvent, OperationEvent, Reason, join_reasons
from ....bus.streams import Stream
from ....drivers.files.recording import Recording
from ....dsp.movements import ControlTrace
from ....dsp.quality.checker import MISSING
from ....models.multiscale.binding import AbsentSignalError
from ....models.multiscale.event_history import ALWAYS_OPEN_SOURCES, can_send_events
from ....models.multiscale.features import FeatureRecognizer
from ....models.multiscale.inputs import WAITING, SampledInput
from ....models.multiscale.recipe import MultiscaleRecipe
from ....models.recognizer import Chunk
from ...data.corrections import BEATS, Corrections
from ...data.corrector import Corrector
from ..collection import replay_into_collector
from ..elm.signals import drop_duplicate_axes, is_axis


@dataclass(frozen=True)
class RowExtraction:
    """The rows of one recording, one for every step. Times are seconds from its first sample."""

    ends: np.ndarray
    rows: np.ndarray
    """Shape (steps, columns), with NaN where a value is unavailable."""
    present: np.ndarray
    """Shape (steps, signals)."""
    duration: float
    invalid_counts: Counter[str]
    """By reason, the number of rows after the warm-up at which no signal is present."""
    markers: list[tuple[float, str]]
    """Markers and operations."""
    controls: list[ControlTrace]
    """Every control axis, whether or not the recipe has it, without a simulator's echo of a device's axis."""
    control_names: list[str]
    signal_channels: list[list[tuple[str, str]]]
    """For each signal, the source and name of the channels that it was read from."""
    channel_notice: str = ""
    """Which control axes were chosen, if there was a choice."""
    corrected_beat_count: int = 0
    correction_warnings: list[str] = field(default_factory=list)
    control_units: list[str] = field(default_factory=list)
    event_outage_rows: list[int] = field(default_factory=list)
    """The indices of the rows at which every source of events was disconnected, even if the recipe reads none."""


class _RowCollector(FeatureRecognizer):
    """A recognizer that keeps the rows that a model would receive, and the control axes."""

    requires_all_inputs = True

    def __init__(self, recipe: MultiscaleRecipe, corrector: Corrector) -> None:
        self._corrector = corrector
        self.ends: list[float] = []
        self.rows: list[np.ndarray] = []
        self.present: list[list[bool]] = []
        self.invalid_counts: Counter[str] = Counter()
        self.axes: dict[tuple[str, int], list[ControlTrace]] = {}
        self.streams: dict[str, Stream] = {}
        self._axis_columns: dict[str, list[int]] = {}
        self.event_outage_rows: list[int] = []
        self._is_event_source_open: dict[str, bool] = {}
        super().__init__(recipe, {})

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        super().open_source(source, streams)
        # A recording may lack a signal. One that is ambiguous or in a wrong unit is refused instead of ignored.
        errors = (item.error for item in self._inputs if not isinstance(item.error, AbsentSignalError))
        self.input_error, self.streams = " ".join(str(error) for error in errors if error), dict(streams)
        if source:
            channels = enumerate(streams[source].channels)
            self._axis_columns[source] = [column for column, channel in channels if is_axis(channel)]
            if source not in ALWAYS_OPEN_SOURCES and can_send_events(streams[source]):
                self._is_event_source_open[source] = True
        for item in self._inputs:
            if isinstance(item, SampledInput) and item.encoder:
                [bound_source] = item.channels
                self._corrector.attach_editor(item.encoder, bound_source, item.encoder.channel)

    def close_source(self, source: str) -> None:
        super().close_source(source)
        if source in self._is_event_source_open:
            self._is_event_source_open[source] = False

    def _mask_excluded_samples(self, source: str, chunk: Chunk) -> Chunk:
        """Return `chunk` with its excluded samples missing, so that they enter no person's usual level."""
        values, flags = chunk.values.copy(), chunk.flags.copy()
        for column in self.list_columns(source) if values.size else ():
            key = source, self.streams[source].channels[column].name
            for span in self._corrector.get_exclusions(key).spans:
                rows = slice(
                    *chunk.times.searchsorted(np.add((span.start, span.end), self._corrector.origin))
                )
                values[rows, column], flags[rows, column] = np.nan, MISSING
        return chunk._replace(values=values, flags=flags)

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        has_events = any(isinstance(event, MarkerEvent | OperationEvent) for _, event in chunk.events)
        if has_events or (source in self._is_event_source_open and len(chunk.times)):
            self._is_event_source_open[source] = True
        has_exclusions = self._corrector.corrections.exclusions
        super().add_chunk(source, self._mask_excluded_samples(source, chunk) if has_exclusions else chunk)
        for column in self._axis_columns.get(source, ()):
            trace = ControlTrace(chunk.times, chunk.values[:, column].copy())
            self.axes.setdefault((source, column), []).append(trace)

    def process_row(self, t: float, row: np.ndarray, faults: list[Reason | None]) -> None:
        if self._is_event_source_open and not any(self._is_event_source_open.values()):
            self.event_outage_rows.append(len(self.ends))
        self.ends.append(t)
        self.rows.append(row)
        self.present.append(present := [fault is None for fault in faults])
        if not any(present):
            reasons = [fault for fault in faults if fault and fault.code != WAITING.code]
            if all(reason.code != WARMING_UP.code for reason in reasons) and (
                reason := join_reasons(reasons)
            ):
                self.invalid_counts[reason.text] += 1

    def list_signal_channels(self) -> list[list[tuple[str, str]]]:
        """Return the source and name of each signal's channels."""
        return [
            [
                (source, self.streams[source].channels[column].name)
                for source, columns in item.channels.items()
                for column in columns
            ]
            for item in self._inputs
        ]


def extract_rows(
    recording: Recording, recipe: MultiscaleRecipe, corrections: Corrections | None = None
) -> RowExtraction:
    """Replay `recording` with the beats and exclusions of `corrections`, and return the rows of `recipe`."""
    recording, notice = drop_duplicate_axes(recording, recipe, True)  # pyright: ignore[reportArgumentType]
    replay = replay_into_collector(recording, recipe.signals, partial(_RowCollector, recipe), corrections)
    collector, corrector, start, duration, markers = replay
    controls = [map(np.concatenate, zip(*chunks, strict=True)) for chunks in collector.axes.values()]
    count = len(collector.ends)
    axes = [collector.streams[source].channels[column] for source, column in collector.axes]
    keys = [(name, channel.name) for name, stream in collector.streams.items() for channel in stream.channels]
    return RowExtraction(
        ends=np.array(collector.ends) - start,
        rows=np.reshape(collector.rows, (count, len(recipe.columns))),
        present=np.array(collector.present, bool).reshape(count, len(recipe.signals)),
        duration=duration,
        invalid_counts=collector.invalid_counts,
        markers=markers,
        controls=[ControlTrace(times - start, values) for times, values in controls],
        control_names=[axis.name for axis in axes],
        control_units=[axis.unit for axis in axes],
        event_outage_rows=collector.event_outage_rows,
        signal_channels=collector.list_signal_channels(),
        channel_notice=notice,
        corrected_beat_count=corrector.count_applied()[BEATS],
        correction_warnings=corrector.list_warnings(keys),
    )
