"""Where labels come from: a table of intervals, a recording's markers, the panel's trials, or the controls."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from ...bus.trial_markers import END_MARKERS, TASK_PREFIX
from ...core.control_scale import describe_missing_scale, get_control_scale
from ...core.errors import InputError, format_suggestion
from ...core.patterns import normalize_text
from ...core.tolerances import TIME_TOLERANCE
from ...dsp.movements import MIN_TRAVEL, REST_SECONDS, ControlTrace, MovementBouts, find_bouts
from .manifest import LabelledInterval, StudyFlight
from .panel_trials import find_trials, has_trial_markers

INPUT, NO_INPUT = "input", "none"

type Markers = list[tuple[float, str]]
"""The time in seconds and the text of each marker, sorted by time."""


class Extraction(Protocol):
    """What a labeler needs of one flight. Times are seconds from its first sample."""

    @property
    def ends(self) -> np.ndarray: ...
    @property
    def duration(self) -> float: ...
    @property
    def markers(self) -> Markers: ...
    @property
    def controls(self) -> Sequence[ControlTrace]: ...
    @property
    def control_names(self) -> Sequence[str]: ...
    @property
    def control_units(self) -> Sequence[str]: ...


class WindowLabels(NamedTuple):
    """The labels of one flight's windows."""

    labels: np.ndarray
    """One per window; empty where there is none."""
    onsets: np.ndarray = np.empty(0)
    """The start times of the events to predict, in seconds."""
    excluded_trial_counts: Mapping[str, int] = {}
    """The number of excluded trials by reason."""
    intervals: Sequence[LabelledInterval] = ()
    """The intervals from which `labels` came, if they came from any."""


class Labeler(ABC):
    """Gives each window of a flight its label."""

    tag: ClassVar[str]
    """The key under which model files store its settings, in `training.labels_from`. It never changes."""

    @abstractmethod
    def label_windows(self, flight: StudyFlight, extraction: Extraction, window: float) -> WindowLabels:
        """Label the windows of `extraction`, which last `window` seconds. Raise `InputError` if impossible."""

    def get_stored_settings(self) -> dict[str, Any]:
        """Return its settings, under the keys that model files use."""
        return {}


def label_by_interval(ends: np.ndarray, window: float, intervals: Sequence[LabelledInterval]) -> WindowLabels:
    """Label each window with the last of `intervals` that holds all of it. `ends` are sorted seconds."""
    labels = np.full(len(ends), "", object)
    for interval in intervals:
        first = ends.searchsorted(interval.start + window - TIME_TOLERANCE)
        labels[first : ends.searchsorted(interval.end + TIME_TOLERANCE, "right")] = interval.label
    return WindowLabels(labels, intervals=intervals)


@dataclass(frozen=True)
class TableLabeler(Labeler):
    """A window takes the label of the manifest's interval that holds all of it."""

    tag = "FromTable"

    def label_windows(self, flight: StudyFlight, extraction: Extraction, window: float) -> WindowLabels:
        for interval in flight.intervals:
            if interval.start >= extraction.duration:
                raise InputError(
                    f"The interval on line {interval.line} of the manifest starts at {interval.start:g} s, but "
                    f"{flight.path} lasts {extraction.duration:.0f} s. Count seconds from its first sample."
                )
        return label_by_interval(extraction.ends, window, flight.intervals)


@dataclass(frozen=True)
class MarkerLabeler(Labeler):
    """A label lasts until the next marker. With `marker_labels`, only those count, and an empty one ends it."""

    tag = "FromMarkers"
    marker_labels: Mapping[str, str]
    is_default: bool = False
    """Whether no option asked for markers. If so, a sidecar's labelled intervals replace those of its recording."""

    @classmethod
    def from_pairs(cls, pairs: Iterable[str]) -> MarkerLabeler:
        """Return the labeler for the `--marker` values `pairs`, each "TEXT=LABEL" or only "TEXT"."""
        parts = [pair.rpartition("=") for pair in pairs]
        return cls({(text if equals else label): label.strip() for text, equals, label in parts})

    def get_stored_settings(self) -> dict[str, Any]:
        return {"meanings": dict(self.marker_labels)}

    def _normalize_labels(self) -> dict[str, str]:
        """Return the label of each normalised marker. Labels that differ in case or spacing take the first spelling."""
        spellings: dict[str, str] = {}
        labels: dict[str, str] = {}
        for marker, raw_label in self.marker_labels.items():
            label = spellings.setdefault(normalize_text(raw_label), " ".join(raw_label.split()))
            if (earlier := labels.setdefault(normalize_text(marker), label)) != label:
                raise InputError(f"Marker {marker!r} means both {earlier!r} and {label!r}. Keep one.")
        return labels

    @property
    def requested_labels(self) -> set[str]:
        """The labels that `marker_labels` names."""
        return set(self._normalize_labels().values()) - {""}

    def check_markers_occur(self, study_markers: Iterable[str]) -> None:
        """Raise `InputError` for a marker that is not in `study_markers`. A single flight may lack some."""
        spellings = {normalize_text(text): text.strip() for text in study_markers}
        for marker in self.marker_labels:
            if normalize_text(marker) not in spellings:
                remedy = f"Correct or omit that --marker. {format_suggestion(marker, spellings.values())}"
                raise InputError(f"No recording has the marker {marker!r}. {remedy}")

    def label_windows(self, flight: StudyFlight, extraction: Extraction, window: float) -> WindowLabels:
        return label_by_interval(extraction.ends, window, self.find_intervals(flight, extraction.markers))

    def find_intervals(
        self, flight: StudyFlight, markers: Markers, *, merge: bool = True
    ) -> list[LabelledInterval]:
        """Return the labelled intervals. With `merge`, a marker that repeats the label starts no new one."""
        marker_labels = self._normalize_labels()
        texts = {text for _, text in markers}
        has_task_marker = any(marker.startswith(TASK_PREFIX) for marker in marker_labels)
        lacks_end_marker = has_task_marker and not texts & END_MARKERS.keys() <= marker_labels.keys()
        if has_trial_markers(texts) and (not marker_labels or lacks_end_marker):
            problem = "holds trials of the panel, which --labels markers would cut at the wrong times"
            remedy = "Use --labels tasks, or name other markers with --marker."
            raise InputError(f"{flight.path} {problem}. {remedy}")
        normalized = [(t, normalize_text(text)) for t, text in markers]
        marks = [(t, marker_labels[text]) for t, text in normalized if text in marker_labels]
        marks = marks if marker_labels else normalized
        if not marks:
            hint = format_suggestion(next(iter(marker_labels), ""), dict.fromkeys(t for _, t in normalized))
            hint = hint if normalized else "It has no marker at all. Label it in a manifest."
            raise InputError(f"{flight.path} has none of the markers that give labels. {hint}")
        changes = [next(run) for _, run in groupby(marks, key=lambda mark: mark[1])] if merge else marks
        pairs = pairwise([*changes, (math.inf, "")])
        return [LabelledInterval(start, end, label, 0) for (start, label), (end, _) in pairs]


@dataclass(frozen=True)
class TaskLabeler(Labeler):
    """A window takes the task of the panel's trial that holds all of it."""

    tag = "FromTasks"

    def label_windows(self, flight: StudyFlight, extraction: Extraction, window: float) -> WindowLabels:
        trials = find_trials(flight, extraction.markers)
        intervals = [LabelledInterval(t.start, t.end, t.task, 0) for t in trials if not t.exclusion_reason]
        counts = Counter(trial.exclusion_reason for trial in trials if trial.exclusion_reason)
        return label_by_interval(extraction.ends, window, intervals)._replace(excluded_trial_counts=counts)


@dataclass(frozen=True)
class ControlInputLabeler(Labeler):
    """Whether a deliberate control input begins within `horizon` seconds of a window's end.

    A window that ends while any control is moving, or within `rest_seconds` seconds of that, has no label. An input
    begins at its first trace of movement, so no part of it is ever in a window that it labels. Nor has a
    window a label if its horizon may hide an input, or while a control drifts as far as an input goes.
    """

    tag = "FromControls"
    horizon: float = 2.0
    threshold: float = MIN_TRAVEL
    """How far, on a scale of -1 to 1, a movement must go to be deliberate."""
    rest_seconds: float = REST_SECONDS
    scales: Mapping[str, float] = field(default_factory=dict)
    """The full deflection of axes in their own units, by case-folded name."""

    def get_stored_settings(self) -> dict[str, Any]:
        return {"horizon": self.horizon, "threshold": self.threshold, "quiet": self.rest_seconds}

    def label_windows(self, flight: StudyFlight, extraction: Extraction, window: float) -> WindowLabels:
        bouts = self.find_bouts(flight, extraction)
        ends, onsets = extraction.ends, bouts.starts[bouts.deliberate]
        has_input = np.append(onsets, math.inf)[onsets.searchsorted(ends, "right")] - ends <= self.horizon
        labels = np.where(has_input, INPUT, NO_INPUT).astype(object)
        is_unobserved = ends + self.horizon > _find_valid_run_ends(ends) + TIME_TOLERANCE
        labels[~self.compute_rest_mask(bouts, ends) | is_unobserved] = ""
        return WindowLabels(labels, onsets)

    def find_bouts(self, flight: StudyFlight, extraction: Extraction) -> MovementBouts:
        """Return the flight's movements. Raise `InputError` as `normalize_controls` does."""
        controls = self.normalize_controls(flight, extraction)
        return find_bouts(controls, extraction.duration, self.threshold, self.rest_seconds)

    def normalize_controls(self, flight: StudyFlight, extraction: Extraction) -> list[ControlTrace]:
        """Return each axis divided by its scale. Raise `InputError` if there is none, or a scale is unknown."""
        if not extraction.controls:
            raise InputError(f"{flight.path} has no control axis. Name one with --kind NAME=control.")
        controls, errors = [], []
        axes = zip(extraction.controls, extraction.control_names, extraction.control_units, strict=True)
        for trace, name, unit in axes:
            if scale := get_control_scale(name, unit, self.scales):
                trace = ControlTrace(trace.times, trace.values / scale)
            elif len(finite := trace.values[np.isfinite(trace.values)]):
                errors.append(describe_missing_scale(name, unit, finite.min(), finite.max()))
            controls.append(trace)
        if any(errors):
            raise InputError(f"{flight.path}: {' '.join(filter(None, errors))}")
        return controls

    def compute_rest_mask(self, bouts: MovementBouts, times: np.ndarray) -> np.ndarray:
        """Return the mask of the `times` at which no control drifts, or has moved within `rest_seconds`."""
        previous = bouts.starts.searchsorted(times, "right") - 1
        is_moving = times < np.append(bouts.stops, -math.inf)[previous] + self.rest_seconds
        return ~is_moving & ~bouts.drifting[previous + 1]


def _find_valid_run_ends(ends: np.ndarray) -> np.ndarray:
    """Return, for each valid window, the end of the last one in its run of consecutive valid windows.

    A joystick sends nothing both at rest and when unplugged, so only invalid windows reveal a gap or pause.
    """
    if len(ends) < 2:
        return ends
    steps = np.diff(ends)
    run_ends = ends[np.append(steps > 1.5 * steps.min(), True)]
    return run_ends[run_ends.searchsorted(ends)]
