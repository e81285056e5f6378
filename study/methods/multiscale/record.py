"""Trains the final model, and writes its held-out score and its data into its training record."""

from importlib.metadata import version

import numpy as np

from ....models.multiscale.model import MultiscaleModel
from ...data.participants import UNKNOWN_PARTICIPANT
from ...evaluation.cross_validation import EvaluationSettings
from ...evaluation.folds import DEFAULT_FOLD_COUNT, WindowSplit, split_windows
from ...evaluation.scoring import Report
from ...execution.executors import Executor, Progress, scale_progress
from .baselines import ELAPSED_TIME, predict_constant
from .dataset import RowDataset
from .held_out import MODEL, compute_summary, extend_folds, predict_held_out, score_held_out_alerts
from .prediction import count_invalid_rows
from .training import TrainingSettings, fit_model


def _score_held_out(
    dataset: RowDataset, split: WindowSplit, settings: TrainingSettings, evaluation: EvaluationSettings
) -> Report | None:
    """Return the score for a model's record, or None if the valid test rows have a single label."""
    folds = extend_folds(dataset, split.folds)
    held_out = predict_held_out(dataset, folds, settings, evaluation)
    mask = held_out.valid & dataset.labelled_mask
    if (class_count := len(np.unique(dataset.classes[mask]))) < 2:
        return None
    baselines = {
        name: compute_summary(dataset, folds, values, mask) for name, values in held_out.values.items()
    }
    valid_count = int(held_out.valid.sum())
    invalid_count = count_invalid_rows(dataset, held_out.valid, held_out.tested).total()
    score = {"held_out": split.held_out, "folds": len(folds), **baselines.pop(MODEL)}
    score["valid_fraction"] = valid_count / (valid_count + invalid_count)
    if dataset.task == "regression":
        constant = np.full((len(mask), 1), predict_constant(dataset, folds[0])[0])
        baselines["mean"] = compute_summary(dataset, folds, constant, mask)
    else:
        score |= {"chance": 1 / class_count, "elapsed_time": baselines[ELAPSED_TIME]["balanced_accuracy"]}
    if dataset.task == "forecast":
        score["alerts"] = score_held_out_alerts(dataset, held_out, settings)
    return score | {"baselines": baselines}


def train_scored_model(
    dataset: RowDataset, settings: TrainingSettings, seed: int, executor: Executor, progress: Progress
) -> MultiscaleModel:
    """Fit a model to all labelled rows, with a cross-validated score in its record."""
    split, score = split_windows(dataset, dataset.labelled_mask, seed), None
    final_fraction = 1 / (len(split.folds) + 1)
    if split.folds:
        scoring_progress = scale_progress(progress, 1 - final_fraction)
        evaluation = EvaluationSettings(DEFAULT_FOLD_COUNT, seed, executor, scoring_progress)
        score = _score_held_out(dataset, split, settings, evaluation)
    model = fit_recorded_model(dataset, settings, seed)
    model.training["score"] = score
    progress(final_fraction)
    return model


def fit_recorded_model(dataset: RowDataset, settings: TrainingSettings, seed: int) -> MultiscaleModel:
    """Fit a model to all labelled rows. Its record describes them, and has no score."""
    model = fit_model(dataset, dataset.labelled_mask, settings, seed)
    participants = set(np.unique(dataset.participants[dataset.labelled_mask]).tolist())
    model.training.update(
        pilotd=version("pilotd"),
        seed=seed,
        participants=None if UNKNOWN_PARTICIPANT in participants else len(participants),
        windows=dataset.count_labelled_rows(),
        invalid_windows=dict(dataset.invalid_counts),
        score=None,
    )
    return model
