"""Builds a library's index, with one reference per task, and reads only the files that have changed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from ...core.errors import InputError
from ..execution.codec import compute_key
from . import labels, store
from .curves import ResampledExercise, resample_exercise
from .labels import LabelRow, TaskAttempt, TaskTransitions
from .reading import read_exercises
from .reference import TaskReference, fit_reference
from .settings import ExerciseSelection, GradingSettings
from .unit_conversion import convert_to_schema, infer_schema

MIN_NORMAL_COUNT = 3
MIN_PARAMETER_COVERAGE = 0.8
"""A parameter is graded if this fraction of a task's exercises has it."""

_TaskMember = tuple[ResampledExercise, bool]
"""An exercise, and whether it is normal."""


class LibraryIndex(msgspec.Struct, frozen=True):
    """Everything that is fitted to a library."""

    references: dict[str, TaskReference]
    """By task, in descending order of exercise count."""
    transitions: TaskTransitions
    warnings: list[str] = msgspec.field(name="problems")


def load_index(directory: Path, settings: GradingSettings) -> LibraryIndex:
    """Return the cached index of the library in `directory`, or rebuild and cache it if it is stale."""
    rows, warnings = labels.read_labels(directory)
    file_statuses = [store.get_file_status(str(directory / row.file)) for row in rows]
    key = store.compute_index_key(settings, rows, warnings, file_statuses)
    path = directory / store.INDEX_DIRECTORY / "index"
    _prune_cache(path.parent, rows, file_statuses)
    if index := store.load_entry(path, key, LibraryIndex):
        return index
    with suppress(OSError):
        path.unlink()  # It may hold a deleted flight, and the rebuild may fail.
    labelled, task_rows = [], {(row.file, row.task) for row in rows if row.task}
    for row, file_status in zip(rows, file_statuses, strict=True):
        try:
            exercises = _load_exercises(directory, row.file, file_status, settings.get_selection())
        except (InputError, OSError) as error:
            warnings.append(f"Left out {row.file}: {error}")
            continue
        if row.task:
            exercises = [replace(item, task=row.task) for item in exercises if item.task in ("", row.task)]
            warnings += [] if exercises else [f"Left out {row.file}: no task {row.task!r} is marked in it."]
        for exercise in exercises:
            if row.task or (row.file, exercise.task) not in task_rows:
                labelled.append((replace(exercise, label=row.label, comment=row.comment), row))
    index = build_index(labelled, settings, warnings)
    if not store.save_entry(path, key, index):
        index.warnings.append(f"{path.parent} cannot be written, so each run reads the whole library again.")
    return index


def build_index(
    labelled: Sequence[tuple[ResampledExercise, LabelRow]], settings: GradingSettings, warnings: list[str]
) -> LibraryIndex:
    """Fit a reference to each task of the `labelled` exercises. New warnings are appended to `warnings`."""
    rows = [row for _, row in labelled]
    normal_labels = labels.select_normal_labels({row.label for row in rows}, settings.normal if rows else ())
    if not settings.normal:
        guessed_labels = {row.label for row in rows if row.is_normal is None}
        warnings += labels.list_guess_warnings(guessed_labels, normal_labels)
    schema = infer_schema((exercise.parameters, exercise.units) for exercise, _ in labelled)
    attempts, tasks, references = [], defaultdict(list), {}
    for exercise, row in labelled:
        exercise, unit_warnings = convert_to_schema(exercise, schema)
        warnings += unit_warnings
        is_normal = row.label in normal_labels if row.is_normal is None else row.is_normal
        attempts.append(TaskAttempt(row.participant or row.file, exercise.task, row.label, is_normal))
        tasks[exercise.task].append((exercise, is_normal))
    if len(tasks) == 2 and "" in tasks:  # Logs without markers belong to the only named task.
        unnamed = tasks.pop("")
        next(iter(tasks.values())).extend(unnamed)
    for task, members in sorted(tasks.items(), key=lambda item: -len(item[1])):
        members = _restrict_to_common_parameters(members, warnings)
        normal_mask = np.array([is_normal for _, is_normal in members], bool)
        if normal_mask.sum() >= MIN_NORMAL_COUNT:
            references[task] = fit_reference([exercise for exercise, _ in members], normal_mask, settings)
        elif task:
            warnings.append(f"Left out the task {task!r}: it has {normal_mask.sum()} normal exercises.")
    if not references:
        raise InputError(
            f"The library needs at least {MIN_NORMAL_COUNT} readable normal exercises of one task, and ten are "
            f"better. Add some, or name the normal label with --normal. {' '.join(warnings[:3])}".strip()
        )
    return LibraryIndex(references, labels.count_task_transitions(attempts), warnings)


def _restrict_to_common_parameters(members: list[_TaskMember], warnings: list[str]) -> list[_TaskMember]:
    """Drop the rare parameters, and the exercises that lack a common one. Append a warning for each."""
    counts = Counter(name for exercise, _ in members for name in exercise.parameters)
    min_count = MIN_PARAMETER_COVERAGE * max(counts.values())
    common = tuple(name for name, count in counts.items() if count >= min_count)
    if rare := [name for name in counts if name not in common]:
        warnings.append(f"Not graded, since too few exercises have them: {', '.join(rare[:12])}.")
    restricted = []
    for exercise, is_normal in members:
        if missing := [name for name in common if name not in exercise.parameters]:
            warnings.append(f"Left out {exercise.name}: it lacks {', '.join(missing[:6])}.")
        else:
            restricted.append((exercise.select_parameters(common), is_normal))
    return restricted


def _load_exercises(
    directory: Path, file: str, file_status: object, selection: ExerciseSelection
) -> list[ResampledExercise]:
    """Return the resampled exercises of `file`, from the cache if `file_status` is unchanged."""
    key = store.compute_index_key(file, file_status, selection)
    path = directory / store.INDEX_DIRECTORY / _get_cache_name(file, file_status)
    if file_status and (cached := store.load_entry(path, key, list[ResampledExercise])):
        return cached
    exercises, name_length = read_exercises(directory / file, selection), len(Path(file).name)
    # An exercise without an end marker was abandoned, so the file's label does not describe it.
    exercises = [exercise for exercise in exercises if exercise.ended] or exercises
    resampled = [replace(resample_exercise(item), name=file + item.name[name_length:]) for item in exercises]
    store.save_entry(path, key, resampled)
    return resampled


def _get_cache_name(file: str, file_status: object) -> str:
    return f"{compute_key(file, file_status)[:24]}.curves"


def _prune_cache(cache_directory: Path, rows: Sequence[LabelRow], file_statuses: Sequence[object]) -> None:
    """Delete the cached curves of the files that are deleted, changed or not in `rows`."""
    current_names = {
        _get_cache_name(row.file, status) for row, status in zip(rows, file_statuses, strict=True)
    }
    with suppress(OSError):
        for path in cache_directory.glob("*.curves"):
            if path.name not in current_names:
                path.unlink(missing_ok=True)
