"""The report of `evaluate`: a model beside its baselines, on held-out participants."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....core.errors import InputError
from ...evaluation.cross_validation import EvaluationSettings
from ...evaluation.folds import SINGLE_LABEL_ERROR, Fold, WindowSplit, compute_training_means, split_windows
from ...evaluation.metrics import compare_errors, compute_auc, compute_regression_metrics, compute_task_auc
from ...evaluation.scoring import Report, build_report, compare_with_baselines, compute_reliability
from ...execution.executors import scale_progress
from .ablation import list_signal_groups, score_signal_groups
from .baselines import ELAPSED_TIME, EVENT_AGE, predict_constant
from .dataset import RowDataset
from .held_out import (
    MODEL,
    HeldOutRows,
    balance_probabilities,
    compute_auc_strata,
    extend_folds,
    predict_held_out,
    predict_masked_rows,
    score_held_out_alerts,
)
from .prediction import count_invalid_rows
from .thresholds import choose_threshold, compute_alert_curve
from .training import TrainingSettings, fit_model

_MAJORITY, _SHUFFLED = "majority", "shuffled labels"


def _predict_with_shuffled_labels(dataset: RowDataset, seed: int, fold: Fold) -> np.ndarray:
    """Return the results of a linear model whose training labels were permuted."""
    shuffled, signals = dataset.shuffle_labels(seed, fold.train), range(dataset.present.shape[1])
    model = fit_model(shuffled, fold.train, TrainingSettings(learner="linear"), seed, signals=signals)
    return predict_masked_rows(model, dataset, fold.test).values


def _report_regression(
    dataset: RowDataset, split: WindowSplit, held_out: HeldOutRows, mask: np.ndarray
) -> Report:
    targets, groups = dataset.targets[mask], split.groups[mask]
    means = compute_training_means(dataset.targets, split.folds)[mask]
    baselines = {
        name: compute_regression_metrics(targets, v[mask, 0], groups, means)
        for name, v in held_out.values.items()
    }
    result = baselines.pop(MODEL)
    return {
        **{key: result[key] for key in ("mean_absolute_error", "root_mean_square_error", "correlation")},
        "labels": dataset.labels,
        "held_out": split.held_out,
        "folds": len(split.folds),
        "rows": len(targets),
        "models": {MODEL: result | {"against": compare_errors(result, baselines)}},
        "baselines": baselines,
    }


def _report_classes(
    dataset: RowDataset, split: WindowSplit, folds: Sequence[Fold], held_out: HeldOutRows, mask: np.ndarray
) -> Report:
    balanced = {
        name: balance_probabilities(dataset, folds, values) for name, values in held_out.values.items()
    }
    balanced[_MAJORITY] = held_out.values[_MAJORITY]
    baselines = [name for name in balanced if name != MODEL]
    report = build_report(split, dataset.classes, dataset.labels, balanced, baselines, mask)
    classes, groups = dataset.classes[mask], split.groups[mask]
    group_masks = {str(group): groups == group for group in np.unique(groups)}
    strata = compute_auc_strata(dataset, folds)[mask]
    for name, result in (report["models"] | report["baselines"]).items():
        values = held_out.values[name][mask]
        result["auc"] = compute_task_auc(dataset.task, classes, values, strata)
        result["auc_by_label"] = {
            label: compute_auc(classes == i, values[:, i], strata) for i, label in enumerate(dataset.labels)
        }
        result["auc_by_unit"] = {
            g: compute_task_auc(dataset.task, classes[m], values[m]) for g, m in group_masks.items()
        }
        if dataset.task == "forecast":
            result["calibration"] = compute_reliability(
                values[:, 1:].sum(axis=1), classes > 0, np.ones(len(classes))
            )
    model = report["models"][MODEL]
    if aucs := _select_group_aucs(model)["by_unit"]:
        baseline_aucs = {name: _select_group_aucs(result) for name, result in report["baselines"].items()}
        model["against_auc"] = compare_with_baselines({"by_unit": aucs}, baseline_aucs)
    return report | {"auc": model["auc"]}


def _select_group_aucs(result: Report) -> Report:
    """Return the AUC of each group that has one, as `compare_with_baselines` takes scores."""
    return {"by_unit": {group: auc for group, auc in result["auc_by_unit"].items() if auc is not None}}


def _add_alert_scores(
    report: Report, dataset: RowDataset, held_out: HeldOutRows, settings: TrainingSettings
) -> None:
    """Add the alerts at the budget, and over all thresholds. A baseline's threshold is chosen on the test rows."""
    report["alerts"] = score_held_out_alerts(dataset, held_out, settings)
    results = report["models"] | report["baselines"]
    for name in (MODEL, ELAPSED_TIME, EVENT_AGE):
        values = np.where(held_out.valid[:, None], held_out.values[name], np.nan)
        curve = results[name]["alert_curve"] = compute_alert_curve(
            dataset, held_out.tested, values, held_out.alert_mask
        )
        alerts = (
            report["alerts"] if name == MODEL else choose_threshold(curve, settings.max_false_alarms) or {}
        )
        results[name]["warnings"] = {
            "inputs": report["alerts"]["events"],
            "foreseen": alerts.get("foreseen_fraction") or 0.0,
            "median_lead": alerts.get("median_lead_time"),
            "false_alarms_per_minute": alerts.get("false_alarms_per_minute", 0.0),
        }


def evaluate_dataset(
    dataset: RowDataset,
    settings: TrainingSettings,
    evaluation: EvaluationSettings,
    estimator: Any = None,
    has_ablation: bool = True,
) -> Report:
    """Cross-validate the model of `settings`, or `estimator`. Baselines are scored on the model's valid rows."""
    split = split_windows(dataset, dataset.labelled_mask, evaluation.seed, evaluation.fold_count)
    if not split.folds:
        raise InputError(SINGLE_LABEL_ERROR)
    folds = extend_folds(dataset, split.folds)
    if has_ablation := has_ablation and len(list_signal_groups(dataset)) > 1:
        evaluation = evaluation._replace(progress=scale_progress(evaluation.progress, 0.5))
    baselines: dict[str, Any] = {
        "mean" if dataset.task == "regression" else _MAJORITY: partial(predict_constant, dataset),
        _SHUFFLED: partial(_predict_with_shuffled_labels, dataset, evaluation.seed),
    }
    held_out = predict_held_out(dataset, folds, settings, evaluation, estimator, baselines)
    mask = held_out.valid & dataset.labelled_mask
    if len(np.unique(dataset.classes[mask])) < 2:
        raise InputError(SINGLE_LABEL_ERROR)
    if dataset.task == "regression":
        report = _report_regression(dataset, split, held_out, mask)
    else:
        report = _report_classes(dataset, split, folds, held_out, mask)
    if dataset.task == "forecast":
        _add_alert_scores(report, dataset, held_out, settings)
    if has_ablation:
        report["ablation"] = score_signal_groups(
            dataset, folds, held_out.fold_models, settings, evaluation, estimator
        )
    invalid_counts, valid_count = (
        count_invalid_rows(dataset, held_out.valid, held_out.tested),
        int(held_out.valid.sum()),
    )
    return report | {
        "task": dataset.task,
        "signals": dataset.recipe.signal_names,
        "horizon": dataset.horizon or None,
        "window": dataset.window,
        "invalid": dict(invalid_counts),
        "valid_fraction": valid_count / (valid_count + invalid_counts.total()),
        "chosen_learners": dict(Counter(model.learner for model in held_out.fold_models)),
    }
