"""Decides which spans of a recording each row of a table describes."""

import math
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.tolerances import TIME_TOLERANCE
from ..data.corrections import Corrections
from ..data.labels import MarkerLabeler
from ..data.manifest import LabelledInterval, StudyFlight
from ..data.panel_trials import find_trials, has_trial_markers
from .options import MeasureOptions
from .results import RecordingResults
from .segments import Span, merge_spans, subtract_spans

WHOLE_RECORDING = "all"
"""The label of a recording that has no other."""
MIN_CONDITION_SECONDS = 5.0
"""The median time between markers from which they start conditions by default."""
MAX_ROWS = 200_000
"""For each recording."""


class Condition(NamedTuple):
    """The spans of one row, sorted and disjoint."""

    label: str
    spans: list[Span]


def list_conditions(
    flight: StudyFlight, results: RecordingResults, corrections: Corrections, options: MeasureOptions
) -> list[Condition]:
    """Return a condition for each label in order of first appearance, or else for each window in order of time."""
    drawn = [] if options.labels == "none" else corrections.intervals
    drawn_spans = merge_spans((interval.start, interval.end) for interval in drawn)
    parts = [(interval.start, interval.end, interval.label.strip()) for interval in drawn]
    for start, end, label, _ in _find_intervals(flight, results, options, has_drawn_labels=bool(drawn)):
        # An interval that begins after the recording has ended keeps its row, which says so.
        span = start, max(results.duration, start + TIME_TOLERANCE) if end == math.inf else end
        parts += [(*part, label) for part in subtract_spans([span], drawn_spans) if label]
    by_label: dict[str, Condition] = {}
    for start, end, label in sorted(parts):
        by_label.setdefault(label.casefold(), Condition(label, [])).spans.append((start, end))
    conditions = [Condition(label, merge_spans(spans)) for label, spans in by_label.values()]
    if not options.window:
        return conditions
    return _split_into_windows(conditions, options.window, options.step or options.window, results.duration)


def _find_intervals(
    flight: StudyFlight, results: RecordingResults, options: MeasureOptions, *, has_drawn_labels: bool
) -> list[LabelledInterval]:
    source, markers = options.labels, results.markers
    if options.marker:
        all_markers = sorted(markers + results.operations, key=lambda marker: marker[0])
        return MarkerLabeler.from_pairs(options.marker).find_intervals(flight, all_markers)
    if source == "table" or (source is None and flight.intervals):
        return flight.intervals
    if source == "tasks" or (source is None and has_trial_markers(text for _, text in markers)):
        trials = (trial for trial in find_trials(flight, markers) if not trial.exclusion_reason)
        return [LabelledInterval(trial.start, trial.end, trial.task, 0) for trial in trials]
    if source is None and has_drawn_labels:
        return []
    if source == "markers":
        return MarkerLabeler({}).find_intervals(flight, markers)
    if source is None and _are_conditions(results.condition_markers, results.duration):
        return MarkerLabeler({}).find_intervals(flight, results.condition_markers)
    return [LabelledInterval(0.0, math.inf, WHOLE_RECORDING, 0)]


def _are_conditions(markers: list[tuple[float, str]], duration: float) -> bool:
    """Return whether there are `markers`, and they are too far apart to be beats, stimuli or actions."""
    times = sorted({t for t, text in markers if text.strip()})
    return bool(times and np.median(np.diff([*times, duration])) >= MIN_CONDITION_SECONDS)


def _split_into_windows(
    conditions: list[Condition], length: float, step: float, duration: float
) -> list[Condition]:
    """Return the complete windows of each span. A span that is too short for one keeps a row of its own."""
    windows = []
    for label, spans in conditions:
        for start, end in spans:
            count = math.floor((min(end, duration) - start - length + TIME_TOLERANCE) / step) + 1
            if len(windows) + count > MAX_ROWS:
                raise InputError(f"It has over {MAX_ROWS} windows. Lengthen --step or --window.")
            starts = (start + index * step for index in range(count))
            bounds = [(t, t + length) for t in starts] or [(start, min(end, start + length))]
            windows += [Condition(label, [span]) for span in bounds]
    return sorted(windows, key=lambda window: window.spans)
