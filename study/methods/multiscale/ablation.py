"""What each group of signals scores alone, and what the score loses without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from ...evaluation.cross_validation import EvaluationSettings, cross_validate
from ...evaluation.folds import Fold
from ...evaluation.scoring import Report
from .dataset import RowDataset
from .held_out import MAIN_METRICS, FoldModel, compute_summary, predict_masked_rows
from .training import TrainingSettings, fit_model


@dataclass(frozen=True)
class _AblationFold(Fold):
    settings: TrainingSettings
    """With the learner and the smoothing that the full model chose on this fold's training rows."""


def list_signal_groups(dataset: RowDataset) -> dict[str, tuple[int, ...]]:
    """Return the indices of the signals that each `--signals` key selected."""
    groups: dict[str, tuple[int, ...]] = {}
    for index, signal in enumerate(dataset.recipe.signals):
        groups[signal.group] = *groups.get(signal.group, ()), index
    return groups


def _predict_subset(
    dataset: RowDataset, signals: tuple[int, ...], seed: int, estimator: Any, fold: _AblationFold
) -> np.ndarray:
    model = fit_model(dataset, fold.train, fold.settings, seed, estimator=estimator, signals=signals)
    return predict_masked_rows(model, dataset, fold.test).values


def score_signal_groups(
    dataset: RowDataset,
    folds: Sequence[Fold],
    fold_models: Sequence[FoldModel],
    settings: TrainingSettings,
    evaluation: EvaluationSettings,
    estimator: Any,
) -> Report:
    """Return the scores of models that are refitted, on fewer rows, to each group and to all the others.

    `alone` is scored on the rows that have the group. `loss` is the score with all signals less that without the
    group, on the rows that have both the group and another one.
    """
    groups, metric = list_signal_groups(dataset), MAIN_METRICS[dataset.task]
    everything = tuple(range(dataset.present.shape[1]))
    others = {name: tuple(i for i in everything if i not in signals) for name, signals in groups.items()}
    subsets = {everything, *groups.values(), *others.values()}
    candidates = {
        str(s): partial(_predict_subset, dataset, s, evaluation.seed, estimator) for s in sorted(subsets)
    }
    ablation_folds = []
    for fold, (learner, smoothing, *_) in zip(folds, fold_models, strict=True):
        learner = learner if estimator is None else settings.learner
        ablation_folds.append(
            _AblationFold(fold.train, fold.test, replace(settings, learner=learner, smoothing=smoothing))
        )
    outputs, _, tested = cross_validate(candidates, ablation_folds, evaluation.executor, evaluation.progress)

    def get_valid_mask(signals: tuple[int, ...]) -> np.ndarray:
        return tested & dataset.labelled_mask & ~np.isnan(outputs[str(signals)][:, 0])

    def compute_score(signals: tuple[int, ...], mask: np.ndarray) -> float | None:
        if len(np.unique(dataset.classes[mask])) < 2:
            return None
        return compute_summary(dataset, folds, outputs[str(signals)], mask)[metric]

    results = {}
    for name, signals in groups.items():
        alone_mask = get_valid_mask(signals)
        shared_mask = alone_mask & get_valid_mask(others[name])
        full, reduced = compute_score(everything, shared_mask), compute_score(others[name], shared_mask)
        results[name] = {
            "alone": compute_score(signals, alone_mask),
            "loss": None if full is None or reduced is None else full - reduced,
            "present_fraction": float(alone_mask.sum() / (tested & dataset.labelled_mask).sum()),
        }
    return {"metric": metric, "all": compute_score(everything, get_valid_mask(everything)), "groups": results}
