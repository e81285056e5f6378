"""The time baselines of `pilotd score`, which are cross-validated on the scored rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.participants import UNKNOWN_PARTICIPANT
from ..methods.multiscale.baselines import predict_from_bins
from ..methods.multiscale.dataset import TimedLabels
from .folds import compute_training_means, split_windows
from .predictions import Prediction

_SEED = 0


class TimePredictions(NamedTuple):
    """Held-out predictions from one time."""

    values: np.ndarray
    """Shape (rows, labels), with class-balanced probabilities, or (rows, 1) for a regression."""
    training_means: np.ndarray | float
    """For a regression, the mean training target of each row's fold."""


def predict_from_row_times(
    rows: Sequence[Prediction], labels: Sequence[str], task: str, field: str = "end"
) -> TimePredictions | None:
    """Return held-out predictions from the `field` of each row alone: "end" or "event_age".

    Return None if a row has no time, or if no fold can be trained on two labels.
    """
    times = [getattr(row, field) for row in rows]
    if None in times or any(row.start is None for row in rows):
        return None
    dataset = _create_dataset(rows, labels, task == "regression")
    folds = split_windows(dataset, dataset.labelled_mask, _SEED).folds
    if not folds:
        # Holding out participants leaves one label, so hold out flights or stretches of time.
        dataset = dataset._replace(participants=np.full(len(rows), UNKNOWN_PARTICIPANT))
        folds = split_windows(dataset, dataset.labelled_mask, _SEED).folds
    if not folds:
        return None
    # The rows that no fold tests keep an uninformative value.
    constant = [dataset.targets.mean()] if task == "regression" else [1 / len(labels)] * len(labels)
    values = np.tile(constant, (len(rows), 1))
    for fold in folds:
        values[fold.test] = predict_from_bins(dataset, np.array(times), _SEED, fold)
    return TimePredictions(
        values, compute_training_means(dataset.targets, folds) if task == "regression" else 0.0
    )


def _create_dataset(rows: Sequence[Prediction], labels: Sequence[str], is_regression: bool) -> TimedLabels:
    starts, ends = np.array([(row.start, row.end) for row in rows], np.float64).T
    if is_regression:
        targets = np.array([row.label for row in rows], np.float64)
        classes = (targets > targets.mean()).astype(np.int64)
    else:
        indices: dict[str | float, int] = {label: index for index, label in enumerate(labels)}
        targets, classes = np.full(len(rows), np.nan), np.array([indices[row.label] for row in rows])
    steps = np.diff(ends)
    return TimedLabels(
        "regression" if is_regression else "classification",
        labels,
        ends,
        flight_indices=np.unique([row.file for row in rows], return_inverse=True)[1],
        participants=np.array([row.participant for row in rows]),
        classes=classes,
        targets=targets,
        window=float((ends - starts).max()),
        step=float(steps.min(where=steps > 0, initial=ends.max())),
    )
