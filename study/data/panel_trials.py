"""The trials of the experiment panel, read from the markers that delimit them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ...bus.streams import TEXT
from ...bus.trial_markers import (
    CONDITION_PREFIX,
    CONDITIONS,
    END_MARKERS,
    TASK_PREFIX,
    PanelTrial,
    TrialOperation,
    assign_operations,
    classify_trial,
    parse_trials,
)
from ...core.errors import InputError
from ...daemon.recording.journal import JOURNAL, RESULTS, SETUPS
from ...daemon.recording.parts import find_parts
from ...drivers.files.formats import open_recording
from ...drivers.files.registry import is_standalone_recording
from .manifest import StudyFlight


def has_trial_markers(texts: Iterable[str]) -> bool:
    """Return whether `texts` has a task marker and an end or condition marker. A lab's own may begin with `task:`."""
    distinct = set(texts)
    has_frame = not distinct.isdisjoint([*END_MARKERS, *(CONDITION_PREFIX + name for name in CONDITIONS)])
    return has_frame and any(text.startswith(TASK_PREFIX) for text in distinct)


def has_panel_trials(flight: StudyFlight) -> bool:
    """Return whether the text streams of the recording hold trials. An unreadable file has none."""
    if not is_standalone_recording(flight.path):
        return False
    try:
        tracks = [
            track for track in open_recording(*find_parts(flight.path)).tracks if track.stream.dtype == TEXT
        ]
        tracks = [track for track in tracks if track.stream.name not in (JOURNAL, RESULTS, SETUPS)]
        return has_trial_markers(text for t in tracks for _, rows in t.blocks() for text in rows[:, 0])
    except InputError, OSError:
        return False


def find_trials(flight: StudyFlight, markers: Iterable[tuple[float, str]]) -> list[PanelTrial]:
    """Return the trials in `markers`, which are sorted by time. Raise `InputError` if there are none."""
    if not (trials := parse_trials(markers)):
        remedy = "Record some, or change --labels."
        raise InputError(f"{flight.path} has no trial of the panel (a marker {TASK_PREFIX}NAME). {remedy}")
    return trials


def describe_excluded_trials(counts: Mapping[str, int]) -> list[str]:
    """Return a line for the `counts` of excluded trials by reason, or no line if there are none."""
    summary = ", ".join(f"{count} {reason}" for reason, count in sorted(counts.items()))
    return [f"Trials left out: {summary}."] if counts else []


def select_usable_trials(
    trials: Sequence[PanelTrial],
    operations: Sequence[TrialOperation],
    excluded_counts: Counter[str],
    check_conditions: bool = False,
) -> list[tuple[PanelTrial, tuple[str, ...]]]:
    """Return the usable trials with their operations, and add the others to `excluded_counts`.

    With `check_conditions`, a trial whose operations contradict its condition is not usable.
    """
    usable = []
    for trial, sequence in zip(trials, assign_operations(trials, operations), strict=True):
        if reason := classify_trial(trial, sequence, check_conditions):
            excluded_counts[reason] += 1
        else:
            usable.append((trial, sequence))
    return usable
