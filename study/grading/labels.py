"""A library's `labels.csv`: its rows, its normal labels, and the order in which pilots flew the tasks."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ...core.errors import InputError, format_suggestion
from ..data.columns import Spellings
from ..data.quoting import split_records

LABELS_FILE = "labels.csv"
_HEADER = re.compile(r"^(?=.*\bfile\b)(?=.*\blabel\b).*[,;\t]", re.IGNORECASE | re.MULTILINE)
_SKILL = re.compile(r"expert|advanced|experienced|instructor|intermediate|student|novice|beginner")
_NORMAL = re.compile(
    r"normal|nominal|ok|good|pass(ed)?|correct|clean|none|no (failure|fault|mistake|error)s?"
)
_ABNORMAL = re.compile(r"abnormal|anomal|fail|fault|mistake|error|\bbad\b|unsafe|unstable|wrong")
_BOOLEANS = {"": None, "1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}


class LabelRow(NamedTuple):
    """One row of `labels.csv`."""

    file: str
    label: str
    comment: str = ""
    task: str = ""
    """Restricts the row to this task of the file, or names the task of a file without markers."""
    participant: str = ""
    is_normal: bool | None = None


def read_labels(directory: Path) -> tuple[list[LabelRow], list[str]]:
    """Return the valid rows of `labels.csv` in `directory`, and a warning for each invalid row."""
    path = directory / LABELS_FILE
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        remedy = f"A library is a directory of exercises with a {LABELS_FILE} of file,label rows."
        raise InputError(f"{path}: {error.strerror}. {remedy}") from None
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    header_start = match.start() if (match := _HEADER.search(text)) else 0
    header_line_number, text = text.count("\n", 0, header_start) + 1, text[header_start:]
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    records = split_records(path, io.StringIO(text), header_line_number, delimiter)
    header = [name.strip().casefold() for name in next(records)[1]]
    if not {"file", "label"} <= set(header):
        remedy = "Make its first line file,label,comment."
        raise InputError(f"{path} needs the columns file and label, but has {header[:8]}. {remedy}")
    rows, warnings, spellings = {}, [], Spellings()
    for line_number, line in records:
        if header[-1] == "comment":  # A comment in the last column may contain unquoted delimiters.
            line[len(header) - 1 :] = [delimiter.join(line[len(header) - 1 :])]
        cells = defaultdict(str, zip(header, map(str.strip, line), strict=False))
        if not any(cells.values()):
            continue
        file, task, normal = cells["file"], cells["task"], cells["normal"].casefold()
        prefix = f"Left out {LABELS_FILE} line {line_number}"
        if not (file and cells["label"]):
            warnings.append(f"{prefix} ({file}): it needs a file and a label.")
        elif (file, task) in rows:
            warnings.append(f"{prefix}: {file} is listed already.")
        elif normal not in _BOOLEANS:
            warnings.append(f"{prefix}: normal is {normal!r}. Write yes or no.")
        else:
            label = spellings.get_first_spelling("label", cells["label"])
            pilot = spellings.get_first_spelling("participant", cells["participant"])
            rows[file, task] = LabelRow(file, label, cells["comment"], task, pilot, _BOOLEANS[normal])
    return list(rows.values()), warnings


def select_normal_labels(labels: Collection[str], configured: Collection[str]) -> set[str]:
    """Return the normal labels among `labels`, by the first rule that selects any.

    The rules are: the `configured` labels; those with a normal or skill-class name; those with no abnormal word.
    """
    by_folded_name = {label.casefold(): label for label in labels}
    for label in configured:
        if label.casefold() not in by_folded_name:
            hint = format_suggestion(label, sorted(labels))
            raise InputError(f"normal: no exercise is labelled {label!r}. {hint}")
    return (
        {by_folded_name[label.casefold()] for label in configured}
        or set(filter(_has_normal_name, labels))
        or {label for label in labels if not _ABNORMAL.search(label.casefold())}
    )


def list_guess_warnings(labels: Collection[str], normal_labels: Collection[str]) -> list[str]:
    """Return one warning that lists the `labels` whose text is neither normal nor abnormal, if there are any."""
    ambiguous = sorted(filter(_is_ambiguous, labels))[:12]
    guesses = ", ".join(f"{x!r} as {'normal' if x in normal_labels else 'abnormal'}" for x in ambiguous)
    return [f"Took {guesses}. Settle it with --normal."] if guesses and len(labels) > 1 else []


def _is_ambiguous(label: str) -> bool:
    return not (_has_normal_name(label) or _ABNORMAL.search(label.casefold()))


def _has_normal_name(label: str) -> bool:
    words = re.sub(r"[\W_]+", " ", normalize("NFKC", label).casefold()).strip()
    return bool(_NORMAL.fullmatch(words) or _SKILL.fullmatch(words))


class TaskAttempt(NamedTuple):
    """One library exercise in a pilot's training history."""

    pilot: str
    task: str
    label: str
    is_normal: bool


TaskTransitions = dict[str, dict[str, dict[str, tuple[int, int]]]]
"""By task, its label and the task flown next: (normal attempts, all attempts) at the next task."""


def count_task_transitions(attempts: Iterable[TaskAttempt]) -> TaskTransitions:
    """Count the consecutive pairs in each pilot's `attempts`, which are in the order flown."""
    transitions: TaskTransitions = {}
    last_attempts: dict[str, TaskAttempt] = {}
    for attempt in attempts:
        if previous := last_attempts.get(attempt.pilot):
            row = transitions.setdefault(previous.task, {}).setdefault(previous.label, {})
            normal_count, attempt_count = row.get(attempt.task, (0, 0))
            row[attempt.task] = normal_count + attempt.is_normal, attempt_count + 1
        last_attempts[attempt.pilot] = attempt
    return transitions


def suggest_next_task(transitions: TaskTransitions, task: str, label: str) -> str | None:
    """Return the task with the highest success rate after `task`, for class `label` or else for all classes."""
    rows, successes, attempts = transitions.get(task, {}), Counter(), Counter()
    for row in [rows[label]] if label in rows else rows.values():
        successes.update({name: counts[0] for name, counts in row.items()})
        attempts.update({name: counts[1] for name, counts in row.items()})
    # Laplace's rule ranks nine successes in ten above one in one.
    return max(+successes, key=lambda name: (successes[name] + 1) / (attempts[name] + 2), default=None)
