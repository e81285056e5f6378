"""Labels windows with the labelled intervals of a sidecar, which override all other labels."""

from collections.abc import Sequence

import numpy as np

from ....core.errors import InputError
from ....core.tolerances import TIME_TOLERANCE
from ...data.corrections import LabelledSpan, get_corrections_path
from ...data.labels import Labeler, MarkerLabeler, TableLabeler, WindowLabels
from ...data.manifest import StudyFlight
from ...data.panel_trials import has_trial_markers
from .extraction import Extraction


def label_with_intervals(
    labeler: Labeler,
    flight: StudyFlight,
    extraction: Extraction,
    window: float,
    intervals: Sequence[LabelledSpan],
) -> WindowLabels:
    """Label the windows of `window` seconds with `intervals`, and those outside them with `labeler`.

    A window that is partly in an interval keeps its label only if that is the interval's. Raise `InputError`
    for an interval after the recording's end.
    """
    if not intervals:
        return labeler.label_windows(flight, extraction, window)
    ends = extraction.ends
    labelling = WindowLabels(np.full(len(ends), "", object))
    if not (isinstance(labeler, MarkerLabeler) and labeler.is_default):
        try:
            labelling = labeler.label_windows(flight, extraction, window)
        except InputError:
            # A recording without markers or trials needs none. Any other error remains one.
            if isinstance(labeler, TableLabeler) or has_trial_markers(text for _, text in extraction.markers):
                raise
    labels = labelling.labels.copy()
    for start, end, label in _merge_adjacent_intervals(intervals):
        if start >= extraction.duration:
            raise InputError(
                f"The interval {label!r} in {get_corrections_path(flight.path)} starts at {start:g} s, but the "
                f"recording lasts {extraction.duration:.0f} s. Count seconds from its first sample."
            )
        for index in range(*ends.searchsorted([start + TIME_TOLERANCE, end + window - TIME_TOLERANCE])):
            if start + window - TIME_TOLERANCE <= ends[index] <= end + TIME_TOLERANCE:
                labels[index] = label
            elif labels[index].casefold() != label.casefold():
                labels[index] = ""
    return labelling._replace(labels=labels)


def _merge_adjacent_intervals(intervals: Sequence[LabelledSpan]) -> list[tuple[float, float, str]]:
    """Return the sorted (start, end, label), with those that touch and have one label joined."""
    merged: list[tuple[float, float, str]] = []
    for start, end, label in sorted((item.start, item.end, item.label.strip()) for item in intervals):
        if (
            merged
            and start - merged[-1][1] <= TIME_TOLERANCE
            and merged[-1][2].casefold() == label.casefold()
        ):
            start, _, label = merged.pop()
        merged.append((start, end, label))
    return merged
