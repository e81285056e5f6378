"""Metrics of predictions, and their confidence intervals."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np
lazy from scipy.special import stdtrit
lazy from sklearn import metrics

from ...models.elm.model import compute_softmax
from ...models.elm.network import compute_class_weights
from .folds import SampleSplit, WindowSplit

CALIBRATION_BINS = 10
_INVERSE_TEMPERATURES = np.geomspace(0.05, 50, 121)

Report = dict[str, Any]


def compute_balanced_accuracy(classes: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean recall of the classes that occur. Training uses it, so it needs no scikit-learn."""
    return float(np.mean(compute_class_weights(classes) * (classes == predicted)))


def fit_inverse_temperature(outputs: np.ndarray, classes: np.ndarray) -> float:
    """Return the factor on `outputs` (samples, classes) that minimises their class-balanced softmax loss."""
    subsample = slice(None, None, max(1, len(classes) // 5000))
    outputs, classes = outputs[subsample], classes[subsample]
    # Label smoothing of 0.01 keeps separable data from giving probabilities of 1.
    targets = 0.99 * np.eye(outputs.shape[1])[classes] + 0.01 / outputs.shape[1]
    targets *= compute_class_weights(classes)[:, None]
    candidates = (compute_softmax(beta * outputs) for beta in _INVERSE_TEMPERATURES)
    losses = [-(targets * np.log(probabilities + 1e-300)).sum() for probabilities in candidates]
    return float(_INVERSE_TEMPERATURES[np.argmin(losses)])


def compute_confidence_interval(values: list[float]) -> list[float] | None:
    """Return Student's 95% interval for the mean, or None for fewer than two `values`."""
    if len(values) < 2:
        return None
    half_width = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / len(values) ** 0.5
    return [fmean(values) - half_width, fmean(values) + half_width]


def summarize_group_scores(scores: dict[str, float]) -> Report:
    """Return each group's score, from 0 to 1, with their mean and its confidence interval."""
    interval = compute_confidence_interval(list(scores.values()))
    interval = interval and [max(0.0, interval[0]), min(1.0, interval[1])]
    return {"by_unit": scores, "unit_mean": fmean(scores.values()), "interval": interval}


def compute_metrics(
    classes: np.ndarray, probabilities: np.ndarray, groups: np.ndarray, labels: tuple[str, ...]
) -> Report:
    """Score `probabilities` (samples, labels) against `classes`, overall and for each of the `groups`."""
    predicted, indices = probabilities.argmax(axis=1), np.arange(len(labels))
    options: dict[str, Any] = {"labels": indices, "average": None, "zero_division": np.nan}
    scores: Any = metrics.precision_recall_fscore_support(classes, predicted, **options)
    precision, recall, f1, support = map(np.ma.masked_invalid, scores)
    masks = {str(group): groups == group for group in np.unique(groups)}
    group_scores = {name: compute_balanced_accuracy(classes[m], predicted[m]) for name, m in masks.items()}
    return {
        "balanced_accuracy": compute_balanced_accuracy(classes, predicted),
        "accuracy": float(np.mean(classes == predicted)),
        "macro_f1": float(f1.data[support.data > 0].mean()),
        **summarize_group_scores(group_scores),
        "precision": dict(zip(labels, precision.tolist(), strict=True)),
        "recall": dict(zip(labels, recall.tolist(), strict=True)),
        "confusion": metrics.confusion_matrix(classes, predicted, labels=indices).tolist(),
        "calibration": _compute_calibration(classes, probabilities),
    }


def _compute_calibration(classes: np.ndarray, probabilities: np.ndarray) -> Report:
    """Return the class-balanced accuracy of the likeliest label, by bins of its probability."""
    is_correct, weights = probabilities.argmax(axis=1) == classes, compute_class_weights(classes)
    return compute_reliability(probabilities.max(axis=1), is_correct, weights)


def compute_reliability(confidence: np.ndarray, outcomes: np.ndarray, weights: np.ndarray) -> Report:
    """Return the weighted frequency of the Boolean `outcomes`, by bins of their probability `confidence`."""
    weights = weights / weights.sum()
    bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    bin_weights, confidence_sums, correct_sums = (
        np.bincount(bins, weights * values, CALIBRATION_BINS) for values in (1, confidence, outcomes)
    )
    occupied = bin_weights > 0
    return {
        "error": float(np.abs(confidence_sums - correct_sums).sum()),
        "confidence": (confidence_sums[occupied] / bin_weights[occupied]).tolist(),
        "accuracy": (correct_sums[occupied] / bin_weights[occupied]).tolist(),
        "share": bin_weights[occupied].tolist(),
    }


def compare_with_baselines(result: Report, baselines: Mapping[str, Report]) -> Report:
    """Return the paired difference over groups from each baseline. `beats` means that its interval is above 0."""
    comparisons = {}
    for name, baseline in baselines.items():
        differences = [score - baseline["by_unit"][group] for group, score in result["by_unit"].items()]
        interval = compute_confidence_interval(differences)
        beats = bool(interval and interval[0] > 0)
        comparisons[name] = {"difference": fmean(differences), "interval": interval, "beats": beats}
    return comparisons


def build_report(
    split: WindowSplit | SampleSplit,
    classes: np.ndarray,
    labels: tuple[str, ...],
    probabilities: Mapping[str, np.ndarray],
    baselines: Sequence[str],
    scored: np.ndarray | slice = slice(None),
) -> Report:
    """Score each candidate's held-out `probabilities` (samples, labels) on the samples that `scored` selects.

    The candidates that are not in `baselines` are models. A method may fill `invalid` with the numbers of
    samples that it could not score, by reason.
    """
    classes, groups = classes[scored], split.groups[scored]
    models = {name: compute_metrics(classes, p[scored], groups, labels) for name, p in probabilities.items()}
    baseline_results = {name: models.pop(name) for name in baselines}
    for result in models.values():
        result["against"] = compare_with_baselines(result, baseline_results)
    return {
        "labels": labels,
        "held_out": split.held_out,
        "folds": len(split.folds),
        "rows": len(classes),
        "invalid": {},
        "models": models,
        "baselines": baseline_results,
    }
