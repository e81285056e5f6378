"""The markers around a trial, and the trials that they delimit. The panel and studies share it."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

TrialCondition = Literal["segment", "abnormal", "special"]
CONDITIONS: tuple[TrialCondition, ...] = get_args(TrialCondition)
TrialOutcome = Literal["done", "timeout", "cancelled"]

CONDITION_PREFIX, TASK_PREFIX, END_PREFIX = "condition:", "task:", "task-"
"""Prefixes of a marker's label, which are followed by the trial's condition, its task, or its outcome."""
PROMPT_PREFIX = "prompt:"

UNFINISHED, NO_OPERATION, OFF_CONDITION = "unfinished", "with no operation", "off condition"
END_MARKERS = {END_PREFIX + "done": "", END_PREFIX + "timeout": "", END_PREFIX + "cancelled": "cancelled"}
"""The reason for excluding a trial with each end marker; empty if it is kept."""


MARKER_TOLERANCE = 1.0
"""Seconds by which an operation that names its task may miss the trial's markers, which are sent separately."""


class PanelTrial(NamedTuple):
    """One trial. Its times are in seconds, on the clock of its markers."""

    start: float
    end: float
    task: str
    condition: str
    exclusion_reason: str
    """Empty if its markers are complete and it was not cancelled."""
    prompt: str = ""
    """The steps that the participant was shown, separated by spaces. Empty if unknown."""
    timed_out: bool = False


def is_trial_marker(text: str) -> bool:
    """Return whether `text` starts a trial, ends one or gives its condition."""
    return text.startswith((TASK_PREFIX, CONDITION_PREFIX)) or text in END_MARKERS


def parse_trials(markers: Iterable[tuple[float, str]]) -> list[PanelTrial]:
    """Return the trials in `markers`, which are sorted by time. One without a start or end is `UNFINISHED`."""
    trials: list[PanelTrial] = []
    open_trial, condition, prompt = None, "", ""
    # A source with `as_operations` gives each marker twice.
    for t, text in dict.fromkeys(markers):
        if text.startswith(PROMPT_PREFIX):
            prompt = text.removeprefix(PROMPT_PREFIX)
        if not is_trial_marker(text):
            continue
        if text in END_MARKERS:
            if open_trial:
                # `timed_out` qualifies only the check against the prompt.
                timed_out = bool(open_trial.prompt) and text == END_PREFIX + "timeout"
                trials.append(
                    open_trial._replace(end=t, exclusion_reason=END_MARKERS[text], timed_out=timed_out)
                )
            else:
                trials.append(PanelTrial(t, t, "", "", UNFINISHED))
            open_trial, condition, prompt = None, "", ""
            continue
        if open_trial:
            trials.append(open_trial._replace(end=t))
        if text.startswith(CONDITION_PREFIX):
            open_trial, condition = None, text.removeprefix(CONDITION_PREFIX).strip()
        else:
            open_trial = PanelTrial(t, t, text.removeprefix(TASK_PREFIX), condition, UNFINISHED, prompt)
            condition = prompt = ""
    if open_trial:
        trials.append(open_trial)
    return trials


class TrialOperation(NamedTuple):
    """An operation at `t` seconds, and the task that its sender named."""

    t: float
    label: str
    task: str | None = None


def assign_operations(
    trials: Sequence[PanelTrial], operations: Sequence[TrialOperation]
) -> list[tuple[str, ...]]:
    """Return the operations of each trial. Both arguments are sorted by time."""
    starts = [trial.start for trial in trials]
    sequences: list[list[str]] = [[] for _ in trials]
    for t, label, task in operations:
        latest = bisect_right(starts, t) - 1
        nearby = [(i, trials[i]) for i in (latest, latest - 1, latest + 1) if 0 <= i < len(trials)]
        matches = [
            index
            for index, trial in nearby
            if trial.task == task and trial.start - MARKER_TOLERANCE <= t <= trial.end + MARKER_TOLERANCE
        ] or [index for index, trial in nearby if trial.start <= t <= trial.end]
        if matches and not is_trial_marker(label):
            sequences[matches[0]].append(label)
    return list(map(tuple, sequences))


def classify_trial(trial: PanelTrial, operations: Sequence[str], check_condition: bool = True) -> str:
    """Return why `trial`, in which `operations` were done, is not scored, or "" if it is."""
    if trial.exclusion_reason or not operations:
        return trial.exclusion_reason or NO_OPERATION
    return OFF_CONDITION if check_condition and _ignores_condition(trial, operations) else ""


def _ignores_condition(trial: PanelTrial, operations: Sequence[str]) -> bool:
    """Return whether `operations` contradict the condition of `trial`. That is unknown without a prompt."""
    # The prompt separates steps by spaces, and a step's name may contain some.
    steps, pressed = trial.prompt.split(), " ".join(operations).split()
    prompted = [word for word in pressed if word in steps]
    if not prompted:
        return False
    if trial.condition == "segment":
        return f" {' '.join(pressed)} " not in f" {' '.join(steps)} "
    if trial.timed_out:
        return False  # The deviation might have come later.
    if trial.condition == "abnormal":
        return Counter(pressed) <= Counter(steps)
    if trial.condition == "special" and len(set(steps)) > 1:
        # A repeated press is not a change of order.
        remaining_counts, first_presses = Counter(steps), []
        for word in prompted:
            remaining_counts[word] -= 1
            first_presses += [word] * (remaining_counts[word] >= 0)
        remaining_steps = iter(steps)
        return all(word in remaining_steps for word in first_presses)
    return False
