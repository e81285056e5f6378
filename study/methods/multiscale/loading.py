"""Builds a `RowDataset` from a study, for a new model or for an existing one."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ....core.errors import InputError
from ....models.multiscale.model import MultiscaleModel
from ....models.multiscale.recipe import MultiscaleRecipe
from ...data.labels import Labeler, MarkerLabeler
from ...data.numeric_labels import is_regression, parse_label_value
from ...execution.sessions import SessionRunner, Sessions
from ...options import LabelSource, NumericTask
from .dataset import REGRESSION_LABEL, ForecastEvents, RowDataset, Task
from .flights import LabelledStudy, check_markers_occur, label_flights
from .labels import NO_EVENT
from .options import FORECAST_SOURCES, FeatureOptions, RowLabelOptions
from .signals import choose_recipe
lazy from ...study import Study

log = logging.getLogger(__name__)

MAX_LABEL_COUNT = 64
_MIN_RATING_LEVELS = 5


def _create_labeler(study: Study, options: RowLabelOptions) -> Labeler | None:
    """Return the labeler of states, or None for a forecast. Raise `InputError` for options that conflict."""
    if bool(options.ignore_from) != bool(options.ignore_until):
        raise InputError("--ignore-from and --ignore-until need each other. Give both, or neither.")
    if options.labels == LabelSource.CONTROLS and options.marker:
        raise InputError("--labels controls takes each label from an axis. Omit --marker.")
    return None if options.labels in FORECAST_SOURCES else study.create_labeler(options)


def load_dataset(study: Study, options: FeatureOptions) -> RowDataset:
    """Return the study's rows, with the features and labels that `options` selects."""
    labeler, sessions = _create_labeler(study, options), study.list_sessions(options)
    if options.task and not labeler:
        raise InputError(f"--labels {options.labels} is a forecast. Omit --task.")
    keys = options.list_signal_keys()
    if "marker" in map(str.lower, keys) and study.resolve_label_source(options) in ("markers", "tasks"):
        remedy = "Omit it from --signals or, to forecast markers, give --labels events."
        raise InputError(f"The labels come from markers, so the signal 'marker' would reveal them. {remedy}")
    recipe = choose_recipe(sessions, study.runner, keys, options.step, is_forecast=not labeler)
    dataset, study.excluded_trial_counts = build_dataset(sessions, recipe, study.runner, options, labeler)
    return dataset


def build_dataset(
    sessions: Sessions,
    recipe: MultiscaleRecipe,
    runner: SessionRunner,
    options: FeatureOptions,
    labeler: Labeler | None = None,
) -> tuple[RowDataset, Counter[str]]:
    """Return the rows of `sessions` and the counts of excluded trials. Without `labeler`, it is a forecast."""
    labelled = label_flights(sessions, recipe, runner, options, labeler)
    check_markers_occur(labelled, options, labeler)
    counts = _count_labels(labelled)
    if not labeler:
        task, labels = "forecast", _choose_event_labels(labelled, counts, options.horizon)
    elif is_regression((i.label for rows in labelled.flights for i in rows.intervals), options.task):
        task, labels = "regression", (REGRESSION_LABEL,)
        if len(set(map(parse_label_value, counts))) < 2:
            raise _create_shortage_error(labelled, "There are fewer than two different ratings with")
    else:
        task, labels = "classification", _choose_state_labels(labelled, counts, labeler, options.task)
    if len(labels) > MAX_LABEL_COUNT:
        remedy = "Merge some in the manifest, or with --marker TEXT=LABEL."
        raise InputError(f"There are {len(labels)} labels, over the limit of {MAX_LABEL_COUNT}. {remedy}")
    return _concatenate_flights(labelled, recipe, task, labels, options), labelled.excluded_trial_counts


def load_dataset_for_model(study: Study, options: RowLabelOptions, model: MultiscaleModel) -> RowDataset:
    """Return the study's rows with the features of `model`. Labels that it lacks follow its own."""
    labeler, sessions = _create_labeler(study, options), study.list_sessions(options)
    if (labeler is None) != (model.task == "forecast"):
        source = study.resolve_label_source(options)
        problem = f"The model is a {model.task}, so labels from {source} mean something else."
        raise InputError(f"{problem} Omit --labels and --marker.")
    labelled = label_flights(sessions, model.recipe, study.runner, options, labeler)
    study.excluded_trial_counts, labels = labelled.excluded_trial_counts, model.labels
    if model.task == "regression":
        is_regression(
            _count_labels(labelled), NumericTask.REGRESSION
        )  # Raises for a label that is no number.
    else:
        labels = _merge_spellings([*labels, *sorted(_count_labels(labelled))])
    return _concatenate_flights(labelled, model.recipe, model.task, labels, options)


def _merge_spellings(labels: Sequence[str]) -> tuple[str, ...]:
    """Return `labels` without those that repeat an earlier one in any letter case."""
    spellings: dict[str, str] = {}
    for label in labels:
        spellings.setdefault(label.casefold(), label)
    return tuple(spellings.values())


def _count_labels(labelled: LabelledStudy) -> Counter[str]:
    counts = Counter[str]()
    for rows in labelled.flights:
        if not len(texts := rows.texts[rows.texts != ""]):
            log.warning("%s gives no valid window with a label", rows.flight.path)
        counts.update(texts.tolist())
    return counts


def _create_shortage_error(labelled: LabelledStudy, subject: str) -> InputError:
    invalid_counts = sum((rows.count_invalid_rows() for rows in labelled.flights), Counter[str]())
    cause = f" Most invalid windows had: {invalid_counts.most_common(1)[0][0]}." if invalid_counts else ""
    problem = f"{subject} valid windows of {labelled.window:g} s, after warming up."
    return InputError(f"{problem} Record or label more, or shorten --window.{cause}")


def _choose_state_labels(
    labelled: LabelledStudy, counts: Counter[str], labeler: Labeler, task: NumericTask | None
) -> tuple[str, ...]:
    expected = {interval.label for rows in labelled.flights for interval in rows.intervals if interval.line}
    expected |= labeler.requested_labels if isinstance(labeler, MarkerLabeler) else set()
    labels = tuple(sorted(_merge_spellings([*sorted(expected), *sorted(counts)])))
    totals = Counter[str]()
    for label, count in counts.items():
        totals[label.casefold()] += count
    if not counts:
        raise _create_shortage_error(labelled, "There are no labelled,")
    if rare := [label for label in labels if totals[label.casefold()] < 2]:
        raise _create_shortage_error(labelled, f"Label {rare[0]!r} has fewer than two")
    if len(labels) < 2:
        raise InputError(f"Every window is labelled {''.join(labels)!r}. A model needs at least two labels.")
    if (
        not task
        and len(labels) >= _MIN_RATING_LEVELS
        and np.isfinite([*map(parse_label_value, labels)]).all()
    ):
        log.warning(
            "The %d whole-number labels are classes. For ratings, give --task regression.", len(labels)
        )
    return labels


def _choose_event_labels(labelled: LabelledStudy, counts: Counter[str], horizon: float) -> tuple[str, ...]:
    if any(label.casefold() == NO_EVENT for rows in labelled.flights for _, label in rows.events):
        raise InputError(
            f"A forecast uses the label {NO_EVENT!r} for no event. Rename it with --marker TEXT=LABEL."
        )
    if not (labels := _merge_spellings(sorted(counts.keys() - {NO_EVENT}))):
        event_count = sum(len(rows.events) for rows in labelled.flights)
        problem = f"The study has {event_count} events, and no valid row within {horizon:g} s before one."
        raise InputError(f"{problem} Record more, lengthen --horizon or shorten --step.")
    if NO_EVENT not in counts:
        raise InputError(f"An event follows every row within {horizon:g} s. Shorten --horizon.")
    return NO_EVENT, *labels


def _concatenate_flights(
    labelled: LabelledStudy,
    recipe: MultiscaleRecipe,
    task: Task,
    labels: tuple[str, ...],
    options: RowLabelOptions,
) -> RowDataset:
    flights, indices = labelled.flights, {label.casefold(): index for index, label in enumerate(labels)}
    texts = np.concatenate([rows.texts for rows in flights]).tolist()
    targets = np.full(len(texts), np.nan)
    if task == "regression":
        values = {text: parse_label_value(text) for text in set(texts)}
        targets = np.array([values[text] for text in texts], np.float64)
        classes = np.full(len(texts), -1)
        if (mask := np.isfinite(targets)).any():
            classes[mask] = targets[mask] > targets[mask].mean()
    else:
        classes = np.array([indices.get(text.casefold(), -1) for text in texts], np.int64)
    events = [
        (index, t, indices[label.casefold()])
        for index, rows in enumerate(flights)
        for t, label in rows.events
        if label.casefold() in indices
    ]
    event_flights, event_times, event_classes = np.reshape(events, (-1, 3)).T
    flight_indices = np.repeat(np.arange(len(flights)), [len(rows.texts) for rows in flights])
    return RowDataset(
        recipe,
        task,
        labels,
        horizon=options.horizon if task == "forecast" else 0.0,
        rows=np.concatenate([rows.extraction.rows for rows in flights]),
        present=np.concatenate([rows.present for rows in flights]),
        ends=np.concatenate([rows.extraction.ends for rows in flights]),
        flight_indices=flight_indices,
        participants=np.array([rows.flight.participant for rows in flights])[flight_indices],
        classes=classes,
        targets=targets,
        events=ForecastEvents(event_flights.astype(np.int64), event_times, event_classes.astype(np.int64)),
        event_ages=np.concatenate([rows.event_ages for rows in flights]),
        window=labelled.window,
        study_flights=tuple(rows.flight for rows in flights),
        invalid_counts=sum((rows.count_invalid_rows() for rows in flights), Counter[str]()),
    )
