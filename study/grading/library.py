"""A library of labelled exercises, and the grade of a new exercise against it."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError, format_suggestion
from .curves import POINT_COUNT, STEP_COUNT, downsample, resample_exercise
from .embedding import score_by_radius
from .exercise import Exercise
from .findings import compute_findings
from .index import LibraryIndex, build_index, load_index
from .labels import LabelRow, suggest_next_task
from .normality import compute_threshold
from .reading import read_exercises
from .reference import AlignedExercise, TaskReference
from .results import Assessment, DangerProbability, Envelope, Grade, NearestExercise, ScalingMap
from .settings import GradingSettings, read_grading_settings
from .unit_conversion import convert_to_schema, infer_schema


class Library:
    """Grades exercises against labelled ones. Create it with `load` or `of`."""

    def __init__(self, index: LibraryIndex, settings: GradingSettings) -> None:
        self.settings, self._index = settings, index
        self.warnings = index.warnings
        """The files, rows and parameters that were excluded, with the reasons."""
        self.tasks = list(index.references)
        frames = [reference.frame for reference in index.references.values()]
        self._schema = infer_schema((frame.parameters, frame.units) for frame in frames)

    @classmethod
    def load(cls, directory: Path | str, **overrides: Any) -> Library:
        """Load the library in `directory`. `overrides` take precedence over the keys of its `grading.toml`."""
        settings = read_grading_settings(Path(directory), overrides)
        return cls(load_index(Path(directory), settings), settings)

    @classmethod
    def of(cls, exercises: Sequence[Exercise], settings: GradingSettings | None = None) -> Library:
        """Create a library from labelled `exercises` in memory."""
        settings = settings or GradingSettings()
        labelled = [(resample_exercise(item), LabelRow(item.name, item.label)) for item in exercises]
        return cls(build_index(labelled, settings, []), settings)

    def read(self, path: Path | str) -> list[Exercise]:
        """Read the exercises in the file `path`, with the library's exercise selection."""
        return read_exercises(path, self.settings)

    def grade(self, exercise: Exercise) -> Grade:
        """Classify `exercise`, test whether it is abnormal, and attribute its score to parameters."""
        exercise, unit_warnings = convert_to_schema(exercise, self._schema)
        task, reference, aligned = self._match_task(exercise)
        start, end = float(exercise.times[0]), float(exercise.times[-1])
        score, contributions, normal_scores = reference.score_exercise(aligned)
        limit = compute_threshold(score, normal_scores, self.settings.false_alarm_rate)
        is_abnormal, distances = score > limit.threshold, aligned.distances.sum(axis=1)
        row, position = int(distances.argmin()), reference.scaling.embed_point(distances)
        nearest = reference.names[row], reference.labels[row], reference.comments[row], float(distances[row])
        assessments = _run_classifiers(reference, aligned, position)
        label = self._choose_label(reference, assessments, is_abnormal)
        next_task = task if is_abnormal else suggest_next_task(self._index.transitions, task, label)
        comparison_warnings = _generate_warnings(exercise, task, reference, aligned)
        return Grade(
            exercise=exercise.name,
            task=task,
            start=start,
            end=end,
            label=label,
            abnormal=is_abnormal,
            score=score,
            threshold=limit.threshold,
            false_alarm_rate=self.settings.false_alarm_rate,
            calibration=limit.calibration,
            p_value=limit.p_value,
            normal_flights=len(normal_scores),
            parameters=compute_findings(reference, aligned, contributions, (start, end), is_abnormal),
            nearest=NearestExercise(*nearest),
            position=(float(position[0]), float(position[1])),
            cluster=int(np.linalg.norm(reference.cluster_centers - position, axis=1).argmin()),
            assessments=assessments,
            forecasts=list(self._forecast_dangers(reference, label)),
            next_exercise=next_task or None,
            warnings=[*self.warnings, *exercise.warnings, *unit_warnings, *comparison_warnings],
        )

    def envelope(self, exercise: Exercise) -> dict[str, Envelope]:
        """Return the normal flights' envelope for each parameter, warped to the timing of `exercise`."""
        exercise, _ = convert_to_schema(exercise, self._schema)
        _, reference, aligned = self._match_task(exercise)
        frame, times = reference.frame, np.asarray(exercise.times, float)
        warped_times = times[0] + aligned.path / (POINT_COUNT - 1) * (times[-1] - times[0])
        percentiles, envelopes = frame.unscale_curves(reference.percentiles), {}
        for index in np.flatnonzero(aligned.present_mask).tolist():
            name = frame.parameters[index]
            values = np.asarray(exercise.values[:, exercise.parameters.index(name)], float)
            curves = percentiles[:, index] - aligned.runway_offsets.get(name, 0.0)
            low, median, high = (np.interp(times, warped_times, curve) for curve in curves)
            if period := frame.periods[index]:
                values = np.unwrap(values, period=period)
                turns = period * np.round(np.median(values - median) / period)
                low, median, high = low + turns, median + turns, high + turns
            envelopes[name] = Envelope(times, values, low, median, high, frame.units[index])
        return envelopes

    def map(self, task: str | None = None) -> ScalingMap:
        """Return the scaling map of `task`. The default is the task with the most exercises."""
        if task is not None and task not in self.tasks:
            raise InputError(f"The library has no task {task!r}. {format_suggestion(task, self.tasks)}")
        reference = self._index.references[self.tasks[0] if task is None else task]
        return ScalingMap(reference.names, reference.labels, reference.scaling.positions[:, :2])

    def _match_task(self, exercise: Exercise) -> tuple[str, TaskReference, AlignedExercise]:
        """Align `exercise` to its own task or, if it has none, to the task with the lowest anomaly score."""
        references, resampled = self._index.references, resample_exercise(exercise)
        if (task := exercise.task) in references:
            references = {task: references[task]}
        elif task and len(references) > 1:
            hint = format_suggestion(task, self.tasks)
            raise InputError(f"{exercise.name}: the library has no task {task!r}. {hint}")
        aligned = {task: item.align_exercise(resampled, self.settings) for task, item in references.items()}
        task = min(references, key=lambda task: references[task].score_exercise(aligned[task])[0])
        return task, references[task], aligned[task]

    def _choose_label(self, reference: TaskReference, votes: dict[str, Assessment], is_abnormal: bool) -> str:
        """Return the preferred classifier's best class, among those that agree with `is_abnormal` if any do."""
        nearest = votes["nearest"]
        if self.settings.preset == "published" or self.settings.metric == "eigen":
            return nearest.label
        scores = votes.get("discriminant", nearest).scores
        candidates = set(compress(reference.labels, reference.normal_mask != is_abnormal)) or scores
        return max(sorted(candidates), key=lambda label: (scores[label], nearest.scores[label]))

    def _forecast_dangers(self, reference: TaskReference, label: str) -> Iterator[DangerProbability]:
        for name, chain in reference.forecasts[label].items():
            low, high = (limit if math.isfinite(limit) else None for limit in self.settings.danger[name])
            yield DangerProbability(name, low, high, chain.probability(chain.duration))


def _run_classifiers(
    reference: TaskReference, aligned: AlignedExercise, position: np.ndarray
) -> dict[str, Assessment]:
    labels, distances = np.array(reference.labels), aligned.distances.sum(axis=1) + 1e-12
    classes = sorted(set(reference.labels))
    scores = {
        "nearest": {label: float(distances.min() / distances[labels == label].min()) for label in classes},
        "distribution": score_by_radius(reference.scaling.positions, labels, position),
    }
    if reference.markov:
        curves = np.where(aligned.present_mask[:, None] & aligned.valid_mask, aligned.curves, np.nan)
        series = downsample(curves, STEP_COUNT).T[:, reference.weights > 0]
        scores["bayes"] = dict(zip(classes, reference.markov.posterior(series).tolist(), strict=True))
    if reference.discriminant:
        summary = reference.distribution.summarize_features(aligned.features)
        posterior = reference.discriminant.compute_posterior(summary)
        scores["discriminant"] = dict(zip(classes, posterior.tolist(), strict=True))
    return {name: Assessment(max(row, key=row.__getitem__), row) for name, row in scores.items()}


def _generate_warnings(
    exercise: Exercise, task: str, reference: TaskReference, aligned: AlignedExercise
) -> Iterator[str]:
    name, distances = exercise.name, aligned.distances.sum(axis=1)
    if distances.min() <= 1e-3 * np.median(distances):
        duplicate = reference.names[int(distances.argmin())]
        yield f"{name} is in the library, as {duplicate}, which flatters its grade. Take it out first."
    if not exercise.ended:
        yield f"{name} has no end marker, and is graded to the end of the file."
    if missing := list(compress(reference.frame.parameters, ~aligned.present_mask)):
        yield f"{name} lacks {', '.join(missing)}, and is graded on the rest."
    if aligned.runway_offsets:
        shifts = ", ".join(
            f"{parameter} by {offset:+.4g}" for parameter, offset in aligned.runway_offsets.items()
        )
        yield f"{name} uses another runway than the library, so the grade shifts {shifts}."
    if task and exercise.task and task != exercise.task:
        yield f"{name} is graded as {task!r}, the library's only task."
    if not 0.5 <= (duration := float(np.ptp(exercise.times))) / reference.duration <= 2:
        durations = f"{duration:.0f} s, and the library's exercises {reference.duration:.0f} s"
        yield f"{name} lasts {durations}. Check that they are cut alike."
