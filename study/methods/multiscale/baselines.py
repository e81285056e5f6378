"""Predictors that see no signal, against which a model is judged. They need no scikit-learn."""

import numpy as np

from ....models.elm.network import compute_class_weights
from ...evaluation.folds import Fold, split_windows
from .dataset import RowDataset, TimedLabels

ELAPSED_TIME, EVENT_AGE = "elapsed time", "time since last event"
_BIN_COUNTS = (2, 4, 16, 64, 256)
_INNER_FOLD_COUNT = 3


def _get_outcomes(dataset: RowDataset | TimedLabels, mask: np.ndarray) -> np.ndarray:
    """Return the targets, shape (rows, 1), or the one-hot classes, shape (rows, labels), of the rows in `mask`."""
    if dataset.task == "regression":
        return dataset.targets[mask, None]
    return np.eye(len(dataset.labels))[dataset.classes[mask]]


def _get_weights(dataset: RowDataset | TimedLabels, mask: np.ndarray) -> np.ndarray:
    return compute_class_weights(dataset.classes[mask], balanced=dataset.task == "classification")


def predict_constant(dataset: RowDataset, fold: Fold) -> np.ndarray:
    """Return the label frequencies or the mean target for each test row.

    They are the whole study's, since constants that differ by fold would have a spurious AUC and correlation.
    """
    return np.tile(_get_outcomes(dataset, dataset.labelled_mask).mean(axis=0), (int(fold.test.sum()), 1))


def _predict_bin_means(
    dataset: RowDataset | TimedLabels, times: np.ndarray, fold: Fold, bin_count: int
) -> np.ndarray:
    """Return the mean outcome of the training rows in each test row's quantile bin of `times`."""
    outcomes, weights = _get_outcomes(dataset, fold.train), _get_weights(dataset, fold.train)
    edges = np.unique(np.quantile(times[fold.train], np.arange(1, bin_count) / bin_count))
    bins = edges.searchsorted(times[fold.train])
    sums = np.stack([np.bincount(bins, weights * column, len(edges) + 1) for column in outcomes.T], axis=1)
    # One row's worth of the overall mean fills empty bins.
    means = (sums + sums.sum(axis=0) / weights.sum()) / (np.bincount(bins, weights, len(sums))[:, None] + 1)
    return means[edges.searchsorted(times[fold.test])]


def predict_from_time(dataset: RowDataset, name: str, seed: int, fold: Fold) -> np.ndarray:
    """Predict the fold's test rows from `ELAPSED_TIME` or `EVENT_AGE` alone."""
    return predict_from_bins(
        dataset, dataset.ends if name == ELAPSED_TIME else dataset.event_ages, seed, fold
    )


def predict_from_bins(
    dataset: RowDataset | TimedLabels, times: np.ndarray, seed: int, fold: Fold
) -> np.ndarray:
    """Predict the fold's test rows from `times`, shape (rows,), in quantile bins chosen on inner folds."""
    inner_folds = split_windows(dataset, fold.train, seed, _INNER_FOLD_COUNT).folds

    def compute_loss(bin_count: int) -> float:
        loss = 0.0
        for inner in inner_folds:
            errors = _predict_bin_means(dataset, times, inner, bin_count) - _get_outcomes(dataset, inner.test)
            loss += float(_get_weights(dataset, inner.test) @ np.square(errors).sum(axis=1))
        return loss

    return _predict_bin_means(dataset, times, fold, min(_BIN_COUNTS, key=compute_loss))
