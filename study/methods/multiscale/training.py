"""Fits a multi-scale model. One set of inner folds gives its learner, calibration, threshold and signal subsets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import msgspec
import numpy as np

from ....core.errors import InputError, format_suggestion
from ....core.extras import require_packages
from ....models.multiscale.learners import LEARNERS
from ....models.multiscale.model import MultiscaleModel
from ...evaluation.folds import WindowSplit, split_windows
from . import fitting
from .calibration import Calibrator, compute_prior_offsets, draw_rows
from .dataset import RowDataset
from .selection import AVERAGE, choose_smoothing, choose_weights
from .subsets import find_supported_subsets
from .trainer import PENALTIES, HeldOutModels, LearnerKey, Trainer

INNER_FOLD_COUNT = 3
MAX_FIT_ROWS = 24_000
"""The rows that the final learners are fitted to. Neighbouring rows overlap, so more add little."""
MAX_INNER_ROWS = 10_000
MAX_ABLATION_ROWS = 4000
MAX_CALIBRATION_ROWS = 12_000
MAX_SUBSET_ROWS = 2400


class TrainingSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The choices that the user may make. `fit_model` makes the others."""

    learner: str = "auto"
    """One of `list_learner_names`."""
    max_false_alarms: float = 1.0
    """Per minute."""
    smoothing: float | None = None
    """The time constant of the outputs' moving average in seconds, or None to choose it."""

    def __post_init__(self) -> None:
        if self.learner not in (names := list_learner_names()):
            raise InputError(
                f"There is no learner {self.learner!r}. {format_suggestion(self.learner, names)}"
            )
        if not 0 < self.max_false_alarms < math.inf:
            raise InputError(f"max_false_alarms must be above 0 per minute, not {self.max_false_alarms}.")
        if not 0 <= (self.smoothing or 0) <= 3600:
            raise InputError(f"smoothing must be from 0 to 3600 seconds, not {self.smoothing}.")


def list_learner_names() -> list[str]:
    """Return the values of `TrainingSettings.learner`, including those of installed plug-ins."""
    return ["auto", AVERAGE, "csa-elm", *LEARNERS.loaders]


def _list_members(learner: str, has_folds: bool) -> list[str]:
    """Return the names of the learners to fit for the setting `learner`."""
    if learner in ("trees", AVERAGE):
        require_packages(["sklearn"], hint="Or give --learner linear.")
    if learner != "auto":
        return ["trees", "linear"] if learner == AVERAGE else [learner]
    return ["trees"] * bool(find_spec("sklearn")) + ["linear"] + ["elm"] * has_folds


def _create_empty_model(
    dataset: RowDataset, mask: np.ndarray, signals: Sequence[int] | None
) -> MultiscaleModel:
    """Return a model without learners, of those `signals` that occur in `mask`. Any one gives a valid result."""
    used_signals = dataset.present[mask].any(axis=0)
    if signals is not None:
        is_selected = np.isin(np.arange(len(used_signals)), signals)
        used_signals = used_signals & is_selected if (used_signals & is_selected).any() else is_selected
    offsets = np.zeros(1 if dataset.task == "regression" else len(dataset.labels))
    subsets = np.eye(len(used_signals), dtype=bool)[used_signals]
    return MultiscaleModel(
        dataset.recipe,
        dataset.task,
        dataset.labels,
        dataset.horizon or None,
        (),
        offsets,
        used_signals,
        subsets,
    )


def fit_model(
    dataset: RowDataset,
    mask: np.ndarray,
    settings: TrainingSettings,
    seed: int,
    *,
    estimator: Any = None,
    signals: Sequence[int] | None = None,
) -> MultiscaleModel:
    """Fit a model to the labelled rows in `mask`. No other row's label affects it.

    `estimator` is a scikit-learn estimator that replaces `settings.learner`. `signals` restricts the model to those
    indices, for an ablation: it is then fitted to fewer rows, and without inner folds. Such a model is uncalibrated,
    raises no alerts, and is comparable only with others of its kind.
    """
    mask = mask & dataset.labelled_mask
    if len(np.unique((dataset.targets if dataset.task == "regression" else dataset.classes)[mask])) < 2:
        raise InputError("The training rows have fewer than two different labels. Add labelled recordings.")
    trainer = Trainer(dataset, mask, _create_empty_model(dataset, mask, signals), seed)
    split = None if signals is not None else split_windows(dataset, mask, seed, INNER_FOLD_COUNT)
    if estimator is None:
        names = _list_members(settings.learner, bool(split and split.folds))
    else:
        fitting.check_estimator(estimator, dataset.task == "regression")
        names = [type(estimator).__name__]
    if not split or not split.folds:
        learners = trainer.fit_learners(names, mask, MAX_FIT_ROWS if split else MAX_ABLATION_ROWS, estimator)
        weights = {(name, len(PENALTIES) // 2 if name == "linear" else 0): 1 / len(names) for name in names}
        model = trainer.combine_learners(learners, weights, compute_prior_offsets(dataset, mask))
        subsets = model.used_signals[None] if split else model.supported_subsets
        record = {"learner": {"name": AVERAGE if len(names) > 1 else names[0], "setting": settings.learner}}
        return replace(model, supported_subsets=subsets, smoothing=settings.smoothing or 0.0, training=record)
    return _fit_with_folds(trainer, mask, split, names, settings, estimator)


def _fit_with_folds(
    trainer: Trainer,
    mask: np.ndarray,
    split: WindowSplit,
    names: list[str],
    settings: TrainingSettings,
    estimator: Any,
) -> MultiscaleModel:
    """Choose among the learners `names` and calibrate on the folds of `split`, then refit to all of `mask`."""
    dataset = trainer.dataset
    held_out = HeldOutModels(dataset, split.folds)
    calibrator = Calibrator(dataset, held_out.mask, trainer.targets, MAX_CALIBRATION_ROWS)
    fold_learners = [
        trainer.fit_learners(names, fold.train, MAX_INNER_ROWS, estimator) for fold in split.folds
    ]

    def create_fold_models(
        weights: dict[LearnerKey, float], offsets: np.ndarray | None = None
    ) -> list[MultiscaleModel]:
        return [trainer.combine_learners(learners, weights, offsets) for learners in fold_learners]

    by_key = {
        key: held_out.compute_outputs(create_fold_models({key: 1}), calibrator.indices)
        for key in fold_learners[0]
    }
    groups = split.groups[calibrator.indices]
    # Parts of one person's data are not independent, so a difference between them says too little.
    is_free = settings.learner == "auto" and split.held_out == "participants"
    name, weights, losses = choose_weights(by_key, calibrator, groups, is_free)
    outputs = held_out.compute_outputs(create_fold_models(weights), np.flatnonzero(held_out.mask))
    smoothing, (scale, offsets, _) = choose_smoothing(
        trainer, held_out.mask, outputs, calibrator, groups, settings.smoothing
    )
    weights = {key: scale * weight for key, weight in weights.items()}
    fold_models = create_fold_models(weights, offsets)
    subsets, subset_record = find_supported_subsets(
        dataset,
        draw_rows(dataset, held_out.mask, MAX_SUBSET_ROWS),
        trainer.groups,
        lambda indices, subset: held_out.compute_outputs(fold_models, indices, subset),
    )
    learners = trainer.fit_learners([key[0] for key in weights], mask, MAX_FIT_ROWS, estimator)
    penalty = next((PENALTIES[index] for member, index in weights if member == "linear"), None)
    choice = {"name": name, "setting": settings.learner, "penalty": penalty, "inner_losses": losses}
    record = {"learner": choice, "inner_folds": split.held_out, "subsets": subset_record}
    model = trainer.combine_learners(learners, weights, offsets)
    model = replace(model, supported_subsets=subsets, smoothing=smoothing, training=record)
    if dataset.task == "forecast":
        model = replace(model, gate=trainer.fit_gate(mask))
        return held_out.set_threshold(model, scale * outputs + offsets, settings.max_false_alarms)
    return model
