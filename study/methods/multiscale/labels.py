"""The labels of one flight's rows: states from intervals, or the next event within a horizon."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ....core.control_scale import parse_control_scales
from ....core.errors import InputError, format_suggestion
from ....core.patterns import find_label, matches_pattern
from ....core.tolerances import TIME_TOLERANCE
from ....dsp.movements import find_leading_axis
from ...data.corrections import Corrections
from ...data.labels import NO_INPUT, ControlInputLabeler, Markers
from ...data.manifest import LabelledInterval, StudyFlight
from ...measures.segments import subtract_spans
from .extraction import RowExtraction

NO_EVENT = NO_INPUT


class FlightEvents(NamedTuple):
    """What a forecast predicts in one flight. Times are seconds from its first sample."""

    events: Markers
    """The time and label of each event."""
    past_times: np.ndarray
    """The sorted times at which an event, or any movement, was over."""
    eligible_mask: np.ndarray
    """The mask of the rows that may have a label."""


def check_patterns_occur(flag: str, patterns: Iterable[str], texts: Iterable[str]) -> None:
    """Raise `InputError` if one of `patterns`, which the option `flag` gave, matches none of `texts`."""
    distinct_texts = sorted(set(texts))
    for pattern in patterns:
        if not any(matches_pattern(pattern, text) for text in distinct_texts):
            hint = format_suggestion(pattern, distinct_texts) if distinct_texts else ""
            problem = f"No recording has a marker or operation that matches {pattern!r}."
            raise InputError(f"{problem} Correct or omit that {flag}. {hint}".strip())


def parse_event_patterns(pairs: Sequence[str]) -> list[tuple[str, str | None]]:
    """Return the pattern and label of each "PATTERN=LABEL" in `pairs`. The label of a bare "PATTERN" is None."""
    parts = [pair.rpartition("=") for pair in pairs or ["*"]]
    return [(pattern, label.strip()) if equals else (label, None) for pattern, equals, label in parts]


def find_marker_events(flight: StudyFlight, extraction: RowExtraction, pairs: Sequence[str]) -> FlightEvents:
    """Return the markers and operations that match one of the `--marker` values `pairs`. The first match counts."""
    if not extraction.markers:
        raise InputError(
            f"{flight.path} has no marker or operation. Name their channel with --kind NAME=marker."
        )
    patterns = parse_event_patterns(pairs)
    labels = {text: find_label(patterns, text) for text in {text for _, text in extraction.markers}}
    events = [(t, labels[text]) for t, text in extraction.markers if labels[text]]
    return FlightEvents(events, np.array([t for t, _ in events]), np.ones(len(extraction.ends), bool))


def find_control_events(
    flight: StudyFlight, extraction: RowExtraction, scale_pairs: Sequence[str] = ()
) -> FlightEvents:
    """Return the deliberate movements, each named after its leading axis. Only rows at rest are eligible.

    `scale_pairs` are the values of `--control-scale`.
    """
    labeler = ControlInputLabeler(scales=parse_control_scales(scale_pairs))
    bouts, controls = labeler.find_bouts(flight, extraction), labeler.normalize_controls(flight, extraction)
    events = []
    for start, stop in np.c_[bouts.starts, bouts.stops][bouts.deliberate].tolist():
        axis = find_leading_axis(controls, labeler.threshold, start, stop)
        events.append((start, extraction.control_names[axis]))
    return FlightEvents(events, bouts.stops, labeler.compute_rest_mask(bouts, extraction.ends))


def label_forecast_rows(
    ends: np.ndarray, flight_events: FlightEvents, horizon: float, observed_mask: np.ndarray
) -> np.ndarray:
    """Return the label of the first event in (end, end + `horizon`] for each of `ends`, or else `NO_EVENT`.

    The label is empty unless the rows of `observed_mask` cover the whole horizon, even if an event is seen in
    it, since keeping only such rows would inflate the base rate.
    """
    times = np.array([*(t for t, _ in flight_events.events), math.inf])
    names = np.array([*(label for _, label in flight_events.events), ""], object)
    following = times.searchsorted(ends + TIME_TOLERANCE, "right")
    labels = np.where(times[following] - ends <= horizon + TIME_TOLERANCE, names[following], NO_EVENT)
    # The index of the row that closes each horizon, which is len(ends) past the end of the recording.
    closing = ends.searchsorted(ends + horizon - TIME_TOLERANCE)
    unobserved_counts = np.cumsum(np.r_[0, ~observed_mask, 1])
    is_observed = unobserved_counts[closing + 1] == unobserved_counts[: len(ends)]
    labels[~(is_observed & flight_events.eligible_mask)] = ""
    return labels


def compute_event_ages(ends: np.ndarray, past_times: np.ndarray) -> np.ndarray:
    """Return the seconds from the last of the sorted `past_times`, or from 0, to each of `ends`."""
    return ends - np.r_[0.0, past_times][past_times.searchsorted(ends + TIME_TOLERANCE, "right")]


def compute_ignored_mask(
    ends: np.ndarray, markers: Markers, start_patterns: Sequence[str], stop_patterns: Sequence[str]
) -> np.ndarray:
    """Return the mask of the `ends` from a marker in `start_patterns` until the next in `stop_patterns`."""
    times, states = [], [False]
    for t, text in markers if start_patterns else ():
        is_start = any(matches_pattern(pattern, text) for pattern in start_patterns)
        is_stop = any(matches_pattern(pattern, text) for pattern in stop_patterns)
        if is_start or is_stop:
            times.append(t)
            states.append(not states[-1] if is_start and is_stop else is_start)
    return np.array(states)[np.searchsorted(times, ends + TIME_TOLERANCE, "right")]


def override_intervals(
    intervals: Sequence[LabelledInterval], corrections: Corrections, duration: float
) -> list[LabelledInterval]:
    """Return the labelled `intervals` up to `duration` seconds, with those of `corrections` in their place."""
    drawn = [LabelledInterval(span.start, span.end, span.label.strip(), 0) for span in corrections.intervals]
    drawn_spans = sorted(interval[:2] for interval in drawn)
    remaining = [
        LabelledInterval(*span, label, line)
        for start, end, label, line in intervals
        if label and start < duration
        for span in subtract_spans([(start, min(end, duration))], drawn_spans)
    ]
    return remaining + drawn
