"""The order of the panel's tasks, and the steps that each prompts."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence

from ..bus.trial_markers import TrialCondition
from ..core.errors import OperationError

SEGMENT_LENGTH_RANGE = 7, 9

type Procedures = Mapping[str, Sequence[str]]
"""The steps of each procedure, by name."""


def list_segments(task: str, procedures: Procedures, allow_ambiguous: bool) -> list[Sequence[str]]:
    """Return the runs of `SEGMENT_LENGTH_RANGE` steps of `task`.

    Unless `allow_ambiguous`, those that another procedure also contains are omitted. If that leaves none, the
    shortest longer runs are returned, which may be none.
    """
    steps = procedures[task]
    # With a separator around each step, a substring search matches whole steps.
    others = "\n".join(_join_steps(other) for name, other in procedures.items() if name != task)
    shortest, longest = (min(length, len(steps)) for length in SEGMENT_LENGTH_RANGE)
    segments: list[Sequence[str]] = []
    if not allow_ambiguous and _join_steps(steps) in others:
        return segments
    for length in range(shortest, len(steps) + 1):
        runs = (steps[first : first + length] for first in range(len(steps) - length + 1))
        segments += [run for run in runs if allow_ambiguous or _join_steps(run) not in others]
        if segments and length >= longest:
            break
    return segments


def _join_steps(steps: Sequence[str]) -> str:
    return "\0".join(["", *steps, ""])


def draw_task(
    session_key: str,
    condition: TrialCondition,
    task: str | None,
    procedures: Procedures,
    counts: Counter[str],
    attempt_counts: Counter[str],
    allow_ambiguous: bool = False,
) -> tuple[str, Sequence[str]]:
    """Return `task`, or else the next in a random order, and its steps.

    `session_key` and the `counts` of scored trials by task set the order. `attempt_counts` includes the trials that
    ended without a score, so that each attempt has a new segment. A task without a usable segment is skipped.
    """
    names = [task] if task else sorted(procedures)
    while names:
        generator = random.Random(f"{session_key} {condition} {min(counts[name] for name in names)}")
        name = min(generator.sample(names, len(names)), key=counts.__getitem__)
        if condition != "segment":
            return name, procedures[name]
        if segments := list_segments(name, procedures, allow_ambiguous):
            random.Random(f"{session_key} {name}").shuffle(segments)
            return name, segments[attempt_counts[name] % len(segments)]
        names.remove(name)
    remedy = "Choose another task or condition, or tick Allow ambiguous segments."
    raise OperationError(f"Every segment of {task or 'each task'} also fits another procedure. {remedy}")
