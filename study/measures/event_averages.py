"""Averages each signal's time course around markers or operations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from ...core.errors import InputError, format_suggestion
from ...core.patterns import matches_pattern, normalize_text
from ..execution.sessions import FlightSession, reuse_last_recording
from ..options import create_options
from ..study import StudySource, open_study
from .options import EventOptions
from .playback import ConfiguredSources
from .recording import MeasuredRecording, SignalRequest
from .segments import SegmentSums
from .signal import Column
from .study_run import FLIGHT_COLUMNS, describe_columns, get_flight_cells, map_recordings

BIN_SECONDS = 0.25
MAX_BIN_COUNT = 1_000_000
"""Of all events in one recording."""

_COLUMNS = [
    *FLIGHT_COLUMNS,
    Column("event", "", "The marker or operation, or the name that --around gives it."),
    Column("measure", "", "The quantity, with its unit."),
    Column("time_s", "s", f"The centre of a bin of {BIN_SECONDS:g} s, from the event."),
    Column("mean", "as the measure", "The mean over events."),
    Column("change", "as the measure", "The same, after subtracting from each event its mean before time 0."),
    Column("change_sem", "as the measure", "The standard error of the change, over events."),
    Column("event_count", "", "The events that have a valid value in this bin."),
]


class _RecordingAverages(NamedTuple):
    curves: list[dict[str, Any]]
    """For each event and measure, the remaining `_COLUMNS`."""
    warnings: list[str]
    channels: list[tuple[str, str]]
    markers: set[str]


def compute_event_averages(study: StudySource, around: str | Sequence[str], **options: Any) -> pd.DataFrame:
    """Return each signal's mean time course around the events that match `around`, for each recording of `study`.

    The table has a row for each recording, event, measure and bin. `options` are those of `pilotd measure`.
    """
    with open_study(study, options) as opened:
        opened.accept_sample_table()
        patterns = [around] if isinstance(around, str) else list(around)
        settings = create_options(EventOptions, "measure", options | {"around": patterns})
        outputs = map_recordings(opened, opened.list_sessions(), _average_session, settings)
        markers = [(0.0, text) for _, output in outputs for text in sorted(output.markers)]
        for pattern in patterns:
            if not _group_events(markers, [pattern]):
                hint = format_suggestion(pattern, (text for _, text in markers))
                raise InputError(f"--around: no marker or operation matches {pattern!r}. {hint}")
        parts = [
            pd.DataFrame(get_flight_cells(opened, flight) | curve)
            for flight, output in outputs
            for curve in output.curves
        ]
    if not parts:
        raise InputError("No signal is valid around these events. Check them with pilotd report.")
    table = pd.concat(parts, ignore_index=True)
    table.attrs = {"dictionary": describe_columns(_COLUMNS)}
    return table


def _group_events(markers: Sequence[tuple[float, str]], patterns: Sequence[str]) -> dict[str, list[float]]:
    """Return the distinct times of the `markers` that match `patterns`, by the pattern's name or their own text."""
    groups: dict[str, set[float]] = {}
    for pattern, _, name in (pair.rpartition("=") if "=" in pair else (pair, "", "") for pair in patterns):
        for t, text in markers:
            if matches_pattern(pattern, text):
                groups.setdefault(name.strip() or normalize_text(text), set()).add(t)
    return {name: sorted(times) for name, times in groups.items()}


@reuse_last_recording()
def _average_session(
    session: FlightSession, sources: ConfiguredSources, options: EventOptions
) -> _RecordingAverages:
    recording = MeasuredRecording(session, sources, options.channel or ())
    markers = recording.results.markers + recording.results.operations
    before_count = round(options.before / BIN_SECONDS)
    offsets = np.arange(-before_count, round(options.after / BIN_SECONDS) + 1) * BIN_SECONDS
    groups = _group_events(markers, options.around or ())
    if sum(map(len, groups.values())) * len(offsets) > MAX_BIN_COUNT:
        raise InputError(
            f"Its events have over {MAX_BIN_COUNT} bins. Shorten --after, or choose fewer events."
        )
    bin_edges = {name: np.add.outer(times, offsets) for name, times in groups.items()}
    spans = ((t, t) for edges in bin_edges.values() for t in edges.ravel().tolist())
    recording.prepare_signals(spans, SignalRequest())
    curves = []
    for signal in recording.signals:
        usable_mask = np.zeros(len(recording.edges) - 1)
        usable_mask[recording.select_spans(signal, [(0.0, recording.results.duration)]).segments] = 1
        for column, sums in signal.list_curves():
            masked = SegmentSums(sums.sums * usable_mask, sums.weights * usable_mask)
            for name, edges in bin_edges.items():
                epochs = _compute_bin_means(masked, recording.edges.searchsorted(edges))
                if statistics := _average_epochs(epochs, before_count, options.min_valid):
                    keys = {"event": name, "measure": signal.prefix + column.name}
                    curves.append(keys | {"time_s": offsets[:-1] + BIN_SECONDS / 2} | statistics)
    channels = [(source, channel.name) for source, channel in recording.list_channels()]
    return _RecordingAverages(curves, recording.warnings, channels, {text for _, text in markers})


def _compute_bin_means(sums: SegmentSums, edge_indices: np.ndarray) -> np.ma.MaskedArray:
    """Return shape (events, bins), masked where a bin is valid for under a quarter of its length."""
    totals, weights = (
        np.diff(np.cumsum(np.append(0, array))[edge_indices]) for array in (sums.sums, sums.weights)
    )
    return np.ma.masked_array(totals / np.maximum(weights, 1e-9), weights < BIN_SECONDS / 4)


def _average_epochs(epochs: np.ma.MaskedArray, before_count: int, min_valid: float) -> dict[str, np.ndarray]:
    """Return the statistics of each bin. An epoch needs `min_valid` of its bins, both before time 0 and after."""
    parts = [part for part in np.split(~np.ma.getmaskarray(epochs), [before_count], axis=1) if part.size]
    epochs = epochs[np.all([part.mean(axis=1) >= max(min_valid, 1e-9) for part in parts], axis=0)]
    if not len(epochs):
        return {}
    baselines = epochs[:, :before_count].mean(axis=1, keepdims=True) if before_count else np.ma.masked
    changes, counts = epochs - baselines, epochs.count(axis=0)
    errors = changes.std(axis=0, ddof=1) / np.sqrt(np.maximum(counts, 1))
    statistics = {"mean": epochs.mean(axis=0), "change": changes.mean(axis=0), "change_sem": errors}
    return {name: np.ma.filled(values, np.nan) for name, values in statistics.items()} | {
        "event_count": counts
    }
