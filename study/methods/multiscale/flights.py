"""Extracts each flight's rows, applies its corrections and labels them."""

import dataclasses
import logging
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ....core.errors import InputError
from ....models.multiscale.features import TIME_OFFSET
from ....models.multiscale.recipe import MultiscaleRecipe
from ...data.corrections import BEATS, Corrections, ExcludedSpan, get_corrections_path, read_corrections
from ...data.corrector import EXCLUDED_REASON
from ...data.labels import Labeler, MarkerLabeler, Markers, TableLabeler, label_by_interval
from ...data.manifest import LabelledInterval, StudyFlight
from ...execution.sessions import FlightSession, SessionRunner, Sessions, shorten_path
from ...options import LabelSource
from . import labels as row_labels
from .extraction import RowExtraction, extract_rows
from .options import RowLabelOptions

log = logging.getLogger(__name__)

MAX_DEFAULT_WINDOW = 30.0


@dataclasses.dataclass
class FlightRows:
    """One flight's rows. Times are seconds from its first sample."""

    flight: StudyFlight
    extraction: RowExtraction
    corrections: Corrections
    """Those that apply."""
    present: np.ndarray
    """`extraction.present`, without what `corrections` exclude."""
    texts: np.ndarray
    """Each row's label; empty if it has none."""
    intervals: Sequence[LabelledInterval] = ()
    events: Markers = dataclasses.field(default_factory=list)
    event_ages: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0))
    error: str = ""
    """Why the flight has no labels."""

    def count_invalid_rows(self) -> Counter[str]:
        """Return the number of rows without any signal by reason, apart from warming up."""
        excluded = self.extraction.present.any(axis=1) & ~self.present.any(axis=1)
        return Counter(self.extraction.invalid_counts) + Counter({EXCLUDED_REASON: int(excluded.sum())})


class LabelledStudy(NamedTuple):
    """The usable flights of a study."""

    flights: list[FlightRows]
    window: float
    """The seconds of a labelled interval behind each labelled row."""
    excluded_trial_counts: Counter[str]


def _compute_span_mask(ends: np.ndarray, spans: Iterable[ExcludedSpan], memory: float) -> np.ndarray:
    """Return the mask of the `ends` that lie in one of `spans`, or within `memory` seconds after it."""
    mask = np.zeros(len(ends), bool)
    for span in spans:
        mask[ends.searchsorted(span.start) : ends.searchsorted(span.end + memory, "right")] = True
    return mask


def _read_session(recipe: MultiscaleRecipe, session: FlightSession) -> tuple[RowExtraction, Corrections]:
    """Return the corrected rows of `session`, and its spans and intervals."""
    stored = read_corrections(session.flight.path)
    # The settings are part of the cache key. Labelled intervals change no feature, so they are not among them.
    settings = recipe, Corrections(beats=stored.beats, exclusions=stored.exclusions)
    extraction, _ = session.compute_cached(extract_rows, RowExtraction, settings)
    spans = Corrections(exclusions=stored.exclusions, intervals=stored.intervals)
    return extraction, spans


def _read_flights(sessions: Sessions, recipe: MultiscaleRecipe, runner: SessionRunner) -> list[FlightRows]:
    flights, read = [], partial(_read_session, recipe)
    for flight, (extraction, corrections) in runner.map(read, sessions, "Reading recordings"):
        for warning in extraction.correction_warnings:
            log.warning("%s: %s", flight.path, warning)
        # A row is stamped just after its step, so that it includes a sample at that time.
        extraction = dataclasses.replace(extraction, ends=extraction.ends - TIME_OFFSET)
        present = extraction.present.copy()
        for index, channels in enumerate(extraction.signal_channels):
            spans = {
                span for channel in channels or [("", "")] for span in corrections.select_exclusions(*channel)
            }
            # Excluded samples entered no history, but excluded events and held positions did.
            memory = recipe.memory if recipe.signals[index].encoding in ("events", "control") else 0.0
            present[_compute_span_mask(extraction.ends, spans, memory), index] = False
        flights.append(
            FlightRows(flight, extraction, corrections, present, np.full(len(present), "", object))
        )
    return flights


def _compute_control_mask(rows: FlightRows, step: float) -> np.ndarray:
    """Return the mask of the rows during whose step no control axis is excluded or without samples."""
    ends = rows.extraction.ends
    spans = [
        s for name in rows.extraction.control_names for s in rows.corrections.select_exclusions("", name)
    ]
    mask = ~_compute_span_mask(ends, spans, step)
    for times, values in rows.extraction.controls:
        if np.isfinite(values).any():
            mask &= np.isfinite(values)[np.maximum(times.searchsorted(ends, "right") - 1, 0)]
    return mask


def _compute_observed_mask(rows: FlightRows, recipe: MultiscaleRecipe, encoding: str) -> np.ndarray:
    """Return the mask of the rows that have all the flight's signals of `encoding` or, if it has none, any signal."""
    is_source = np.array([signal.encoding == encoding for signal in recipe.signals]) & rows.present.any(
        axis=0
    )
    return rows.present[:, is_source].all(axis=1) & rows.present.any(axis=1)


def _label_forecast(rows: FlightRows, recipe: MultiscaleRecipe, options: RowLabelOptions) -> None:
    extraction = rows.extraction
    if options.labels == LabelSource.CONTROLS:
        events = row_labels.find_control_events(rows.flight, extraction, options.control_scale or ())
        observed_mask = _compute_observed_mask(rows, recipe, "control") & _compute_control_mask(
            rows, recipe.step
        )
    else:
        events = row_labels.find_marker_events(rows.flight, extraction, options.marker or ())
        observed_mask = _compute_observed_mask(rows, recipe, "events")
        observed_mask[extraction.event_outage_rows] = False
    rows.texts = row_labels.label_forecast_rows(extraction.ends, events, options.horizon, observed_mask)
    rows.events = events.events
    rows.event_ages = row_labels.compute_event_ages(extraction.ends, events.past_times)
    rows.corrections = Corrections(exclusions=rows.corrections.exclusions)  # An interval is not an event.


def _find_intervals(rows: FlightRows, labeler: Labeler, excluded_trial_counts: Counter[str]) -> None:
    intervals: Sequence[LabelledInterval] = ()
    is_replaced = not rows.extraction.markers or (isinstance(labeler, MarkerLabeler) and labeler.is_default)
    for span in rows.corrections.intervals:
        if span.start >= rows.extraction.duration:
            path = get_corrections_path(rows.flight.path)
            problem = f"The interval {span.label!r} in {path} starts after the recording's end."
            raise InputError(f"{problem} Count seconds from its first sample.")
    if isinstance(labeler, TableLabeler) or not (is_replaced and rows.corrections.intervals):
        labelling = labeler.label_windows(rows.flight, rows.extraction, 0.0)
        intervals = labelling.intervals
        excluded_trial_counts.update(labelling.excluded_trial_counts)
    rows.intervals = row_labels.override_intervals(intervals, rows.corrections, rows.extraction.duration)


def _choose_window(intervals: Iterable[LabelledInterval]) -> float:
    """Return half the median length of the label with the shortest intervals, up to `MAX_DEFAULT_WINDOW`."""
    lengths: dict[str, list[float]] = {}
    for start, end, label, _ in intervals:
        lengths.setdefault(label.casefold(), []).append(end - start)
    return round(min([MAX_DEFAULT_WINDOW, *(statistics.median(item) / 2 for item in lengths.values())]), 3)


def label_flights(
    sessions: Sessions,
    recipe: MultiscaleRecipe,
    runner: SessionRunner,
    options: RowLabelOptions,
    labeler: Labeler | None,
    keep_unlabelled: bool = False,
) -> LabelledStudy:
    """Return the flights that can be labelled, by `labeler` or, if that is None, as a forecast.

    With `keep_unlabelled`, the other flights are returned too, each with its `error`.
    """
    flights, excluded_trial_counts = [], Counter[str]()
    for rows in _read_flights(sessions, recipe, runner):
        try:
            if labeler:
                _find_intervals(rows, labeler, excluded_trial_counts)
            else:
                _label_forecast(rows, recipe, options)
        except InputError as error:
            if not keep_unlabelled:
                runner.exclude_file(rows.flight.path, str(error))
                continue
            rows.error = shorten_path(str(error), rows.flight.path)
        flights.append(rows)
        runner.correction_counts[str(rows.flight.path)] = rows.corrections.count_by_type() + Counter(
            {BEATS: rows.extraction.corrected_beat_count}
        )
    runner.report_exclusions(flights)
    for notice in filter(None, dict.fromkeys(rows.extraction.channel_notice for rows in flights)):
        log.info("%s", notice)
    texts = {text for rows in flights for _, text in rows.extraction.markers}
    start_patterns, stop_patterns = options.ignore_from or (), options.ignore_until or ()
    row_labels.check_patterns_occur("--ignore-from", start_patterns, texts)
    row_labels.check_patterns_occur("--ignore-until", stop_patterns, texts)
    window = options.window if labeler else 0.0
    if window is None:
        window = _choose_window(interval for rows in flights for interval in rows.intervals)
    for rows in flights:
        ends, markers = rows.extraction.ends, rows.extraction.markers
        if labeler:
            rows.texts = label_by_interval(ends, window, rows.intervals).labels
        ignored_mask = row_labels.compute_ignored_mask(ends, markers, start_patterns, stop_patterns)
        rows.texts[ignored_mask | ~rows.present.any(axis=1)] = ""
    return LabelledStudy(flights, window, excluded_trial_counts)


def check_markers_occur(study: LabelledStudy, options: RowLabelOptions, labeler: Labeler | None) -> None:
    """Raise `InputError` if a `--marker` occurs in no flight."""
    texts = {text for rows in study.flights for _, text in rows.extraction.markers}
    if isinstance(labeler, MarkerLabeler):
        labeler.check_markers_occur(texts)
    elif options.labels == LabelSource.EVENTS:
        patterns = [pattern for pattern, _ in row_labels.parse_event_patterns(options.marker or ())]
        row_labels.check_patterns_occur("--marker", patterns, texts)
