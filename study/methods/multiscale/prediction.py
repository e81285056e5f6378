"""Runs a model on the rows of a study: its results, its adaptation, and the table of its features."""

from collections import Counter
from itertools import compress

import numpy as np
lazy import pandas as pd

from ....core.errors import InputError
from ....models.multiscale.model import ModelOutputs, MultiscaleModel
from ...evaluation.predictions import Prediction, StudyPredictions
from .adaptation import adapt_model
from .dataset import RowDataset
from .loading import load_dataset_for_model
from .options import RowLabelOptions
from .thresholds import score_alerts
lazy from ...study import Study

UNSUPPORTED_REASON = "too few signals"
MAX_WARM_UP = 30.0
"""If a flight's first valid result comes within these seconds, the rows before it were warming up."""


def count_invalid_rows(
    dataset: RowDataset, valid: np.ndarray, mask: np.ndarray | bool = True
) -> Counter[str]:
    """Return the dataset's invalid counts, and that of the rows in `mask` whose signals give no `valid` result."""
    first_times = np.full(dataset.flight_indices.max(initial=0) + 1, np.inf)
    np.minimum.at(first_times, dataset.flight_indices[valid], dataset.ends[valid])
    is_warm = dataset.ends >= np.where(first_times <= MAX_WARM_UP, first_times, 0)[dataset.flight_indices]
    unsupported_count = np.count_nonzero(mask & is_warm & ~valid & dataset.present.any(axis=1))
    return dataset.invalid_counts + Counter({UNSUPPORTED_REASON: int(unsupported_count)})


def remove_base_rates(probabilities: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """Return a forecast's `probabilities` (rows, labels) as if `label_counts` were all equal."""
    ratios = probabilities / np.maximum(label_counts, 1)
    return ratios / ratios.sum(axis=1, keepdims=True)


def _list_true_labels(dataset: RowDataset) -> np.ndarray:
    """Return each row's label or target, or "" if it has none."""
    if dataset.task == "regression":
        return np.where(dataset.labelled_mask, dataset.targets.astype(object), "")
    return np.array([*dataset.labels, ""], object)[dataset.classes]


def _list_predicted_labels(model: MultiscaleModel, outputs: ModelOutputs) -> np.ndarray:
    values = outputs.values
    if model.task == "regression":
        return values[:, 0].astype(object)
    if model.task == "forecast":
        counts = model.training.get("windows", {})
        values = remove_base_rates(values, np.array([counts.get(label, 1) for label in model.labels]))
    return np.array(model.labels, object)[values.argmax(axis=1)]


def predict_rows(model: MultiscaleModel, dataset: RowDataset) -> StudyPredictions:
    """Return a prediction for each row of `dataset` at which `model` gives a valid result."""
    outputs = model.predict(dataset.rows, dataset.present, dataset.restart_mask)
    absent_names = list(compress(model.recipe.signal_names, ~dataset.present.any(axis=0)))
    if absent_names and dataset.present.any() and not outputs.valid.any():
        problem = (
            f"The model gives no valid result without {', '.join(absent_names)}, which no recording provides."
        )
        remedy = "Name the channel with --kind NAME=KIND, or join a flight's files with + in a manifest."
        raise InputError(f"{problem} {remedy}")
    labels, predicted = _list_true_labels(dataset), _list_predicted_labels(model, outputs)
    alerts, rows = np.array([*model.labels, ""], object)[outputs.alerts], []
    for index in np.flatnonzero(outputs.valid).tolist():
        flight, end = dataset.study_flights[dataset.flight_indices[index]], float(dataset.ends[index])
        scores = dict(zip(model.labels, outputs.values[index].tolist(), strict=True))
        fields = labels[index], predicted[index], {} if model.task == "regression" else scores
        times = round(max(end - dataset.window, 0), 6), round(end, 6)
        age = float(dataset.event_ages[index]) if model.task == "forecast" else None
        rows.append(Prediction(flight.participant, str(flight.path), *fields, *times, alerts[index], age))
    details: dict[str, object] = {"task": model.task}
    if model.task == "forecast":
        alert_scores = score_alerts(dataset, np.ones(len(alerts), bool), outputs.alerts, outputs.valid)
        details["alerts"] = alert_scores | {"max_false_alarms": model.training.get("max_false_alarms")}
    invalid_counts = count_invalid_rows(dataset, outputs.valid)
    return StudyPredictions(model.labels, rows, invalid_counts, "windows", model.task, details)


def adapt_to_study(model: MultiscaleModel, options: RowLabelOptions, study: Study) -> MultiscaleModel:
    """Return `model` updated with the study's labelled rows, and without its now outdated score."""
    if model.horizon and options.horizon != model.horizon:
        raise InputError(
            f"The model looks {model.horizon:g} s ahead, not {options.horizon:g} s. Omit --horizon."
        )
    dataset = load_dataset_for_model(study, options, model)
    if unknown := dataset.labels[len(model.labels) :]:
        raise InputError(f"The model has no label {unknown[0]!r}. Its labels are {', '.join(model.labels)}.")
    if not dataset.labelled_mask.any():
        raise InputError("There are no labelled, valid windows, after warming up. Record or label more.")
    counts = dataset.count_labelled_rows()
    if missing := [label for label, count in counts.items() if not count]:
        raise InputError(f"No valid window has the label {missing[0]!r}. Adaptation needs every label.")
    adapted = adapt_model(model, dataset)
    history = [*model.training.get("adapted_with", []), counts]
    adapted.training.update(score=None, adapted_with=history)
    return adapted


def create_feature_table(dataset: RowDataset) -> pd.DataFrame:
    """Return the rows of `dataset` that have a signal, with NaN in the columns of those that are missing."""
    mask = dataset.present.any(axis=1)
    rows = np.where(dataset.present[mask][:, dataset.recipe.column_signals], dataset.rows[mask], np.nan)
    files = np.array([str(flight.path) for flight in dataset.study_flights], object)
    labels = pd.Series(_list_true_labels(dataset)[mask])
    identifiers = {
        "participant": dataset.participants[mask],
        "file": files[dataset.flight_indices[mask]],
        "end": dataset.ends[mask].round(6),
        "label": labels.mask(labels == "").infer_objects(),
    }
    return pd.DataFrame(identifiers).join(pd.DataFrame(rows, columns=pd.Index(dataset.recipe.columns)))
