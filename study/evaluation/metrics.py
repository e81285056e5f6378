"""Metrics of ranking and of regression. Training uses them, so they need no scikit-learn."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np

from .scoring import Report, compare_with_baselines, compute_confidence_interval


def compute_auc(
    is_positive: np.ndarray, scores: np.ndarray, strata: np.ndarray | None = None
) -> float | None:
    """Return the area under the ROC curve, or None without both outcomes. Each array has shape (samples,).

    With `strata`, a positive and a negative sample are compared only if they have the same value in it.
    """
    strata = np.zeros(len(scores), int) if strata is None else strata
    rank_sum = pair_count = 0
    for stratum in np.unique(strata):
        mask = strata == stratum
        positives, negatives = scores[mask & is_positive], np.sort(scores[mask & ~is_positive])
        rank_sum += sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
        pair_count += len(positives) * len(negatives)
    return rank_sum / (2 * pair_count) if pair_count else None


def compute_task_auc(
    task: str, classes: np.ndarray, probabilities: np.ndarray, strata: np.ndarray | None = None
) -> float | None:
    """Return the AUC of any event against class 0 for a "forecast", or else the mean of each class against the rest."""
    if task == "forecast":
        return compute_auc(classes > 0, probabilities[:, 1:].sum(axis=1), strata)
    values = [compute_auc(classes == index, column, strata) for index, column in enumerate(probabilities.T)]
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def compute_errors(
    targets: np.ndarray, values: np.ndarray, training_means: np.ndarray | float = 0.0
) -> Report:
    """Return the errors of `values` in the unit of `targets`, and Pearson's r, which is None for a constant.

    For cross-validated `values`, r is that of the deviations from each sample's entry in `training_means`. A fold's
    training mean is lowest where its test targets are highest, so it would otherwise bias r towards -1.
    """
    deviations = np.array([targets, values]) - training_means
    is_varying = np.ptp(targets) > 0 and np.ptp(values) > 0 and np.ptp(deviations, axis=1).all()
    return {
        "mean_absolute_error": float(np.abs(values - targets).mean()),
        "root_mean_square_error": float(np.sqrt(np.square(values - targets).mean())),
        "correlation": float(np.corrcoef(deviations[0], deviations[1])[0, 1]) if is_varying else None,
    }


def compute_regression_metrics(
    targets: np.ndarray, values: np.ndarray, groups: np.ndarray, training_means: np.ndarray | float = 0.0
) -> Report:
    """Return `compute_errors` overall, and each group's mean absolute error (`by_unit`) and correlation."""
    results = {str(g): compute_errors(targets[groups == g], values[groups == g]) for g in np.unique(groups)}
    errors = {group: result["mean_absolute_error"] for group, result in results.items()}
    return compute_errors(targets, values, training_means) | {
        "by_unit": errors,
        "unit_mean": fmean(errors.values()),
        "interval": compute_confidence_interval(list(errors.values())),
        "correlation_by_unit": {group: result["correlation"] for group, result in results.items()},
    }


def compare_errors(result: Report, baselines: Mapping[str, Report]) -> Report:
    """Return `compare_with_baselines` for errors, so that a positive difference is a lower error."""

    def negate_errors(metrics: Report) -> Report:
        return {"by_unit": {group: -error for group, error in metrics["by_unit"].items()}}

    negated_baselines = {name: negate_errors(baseline) for name, baseline in baselines.items()}
    return compare_with_baselines(negate_errors(result), negated_baselines)
