"""Fits an intention model, and scores it on data that it was not fitted to."""

import dataclasses
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
import numpy as np

from ....models.elm import model as elm
from ....models.elm.crow_search import fit_csa_elm
from ....models.elm.model import IntentModel, smooth_outputs
from ....models.elm.network import compute_class_weights, fit_elm, select_hidden_size
from ...data.participants import UNKNOWN_PARTICIPANT
from ...evaluation.cross_validation import EvaluationSettings, cross_validate
from ...evaluation.folds import DEFAULT_FOLD_COUNT, Fold, WindowSplit, split_windows
from ...evaluation.scoring import Report, compute_balanced_accuracy, fit_inverse_temperature
from ...execution.executors import SERIAL, Executor, Progress, ignore_progress, scale_progress
from .dataset import WindowDataset
from .presets import ElmSettings

SEARCH_ITERATIONS = 100
HIDDEN_SIZES = (10, 20, 35, 53, 80, 120)
MAX_SEARCH_ROWS = 12_000
"""More rows make the crow search slower, and no more accurate."""
PRIOR_SAMPLE_COUNT = 300
"""The weight of a model's training in adaptation, as a number of the new pilot's windows."""
TIME_TREE_LEAF_COUNTS = (2, 4, 12)
"""The tree sizes from which the elapsed-time baseline chooses."""


def compute_class_means(dataset: WindowDataset, mask: np.ndarray) -> np.ndarray:
    """Return each class's mean row in `mask`, shape (labels, columns). An absent class gets the overall mean."""
    x, y = dataset.rows[mask], dataset.classes[mask]
    return np.array([(x[y == c] if c in y else x).mean(axis=0) for c in range(len(dataset.labels))])


def calibrate_outputs(
    dataset: WindowDataset,
    mask: np.ndarray,
    settings: ElmSettings,
    seed: int,
    compute_outputs: Callable[[Fold], np.ndarray],
    fold_count: int = DEFAULT_FOLD_COUNT,
) -> float:
    """Return the inverse temperature from folds of `mask`. `compute_outputs` gives a row for every window."""
    smoothing = dataset.restart_mask, dataset.recipe.step, settings.smoothing * dataset.recipe.window
    if not (folds := split_windows(dataset, mask, seed, fold_count).folds):
        return 1.0
    outputs = np.concatenate([smooth_outputs(compute_outputs(fold), *smoothing)[fold.test] for fold in folds])
    return fit_inverse_temperature(outputs, np.concatenate([dataset.classes[fold.test] for fold in folds]))


def fit_model(
    dataset: WindowDataset,
    mask: np.ndarray,
    settings: ElmSettings,
    seed: int,
    progress: Progress = ignore_progress,
) -> IntentModel:
    """Fit a model to the windows in `mask`. Hyperparameters and calibration use those windows alone."""
    fit_mask, class_count, classes = mask & dataset.subsample_mask, len(dataset.labels), dataset.classes
    centroids, inputs = None, dataset.rows
    if settings.contrast:
        centroids = compute_class_means(dataset, fit_mask)
        inputs = elm.compute_centroid_contrasts(dataset.recipe, centroids, inputs)
    indices = np.flatnonzero(fit_mask)
    if settings.search and len(indices) > MAX_SEARCH_ROWS:
        indices = np.sort(np.random.default_rng(seed).choice(indices, MAX_SEARCH_ROWS, replace=False))
    x, y, (_, groups, folds) = inputs[indices], classes[indices], split_windows(dataset, mask, seed)
    groups = groups[indices] if folds and len(np.unique(groups[indices])) > 1 else None
    options: dict[str, Any] = {"ridge": settings.ridge, "balanced": settings.balanced, "seed": seed}
    if not (hidden_size := settings.hidden):
        hidden_size = select_hidden_size(x, y, class_count, HIDDEN_SIZES, groups=groups, **options)
    if settings.search:
        options |= {"iterations": SEARCH_ITERATIONS, "fitness": settings.fitness, "groups": groups}
        advance = partial(progress, 1 / SEARCH_ITERATIONS)
        network = fit_csa_elm(x, y, class_count, hidden=hidden_size, progress=advance, **options)
    else:
        network = fit_elm(x, y, class_count, hidden=hidden_size, **options)
        progress(1)
    hidden = elm.compute_hidden_activations(network, inputs)

    def build_normal_equations(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weighted = hidden[rows].T * (compute_class_weights(classes[rows]) if settings.balanced else 1)
        ridge = max(settings.ridge, 1e-8 * np.count_nonzero(rows)) * np.eye(hidden_size)
        return weighted @ hidden[rows] + ridge, weighted @ np.eye(class_count)[classes[rows]]

    def refit_outputs(fold: Fold) -> np.ndarray:
        return hidden @ np.linalg.solve(*build_normal_equations(fold.train & dataset.subsample_mask))

    inverse_temperature = calibrate_outputs(dataset, mask, settings, seed, refit_outputs)
    gram, moments = build_normal_equations(fit_mask)
    if len(indices) < np.count_nonzero(fit_mask):
        network = dataclasses.replace(network, output_weights=np.linalg.solve(gram, moments))
    smoothing, gram = settings.smoothing * dataset.recipe.window, gram / fit_mask.sum()
    parameters = network, centroids, gram, smoothing, inverse_temperature
    return IntentModel(dataset.recipe, dataset.labels, *parameters, {})


def predict_with_elm(dataset: WindowDataset, settings: ElmSettings, seed: int, fold: Fold) -> np.ndarray:
    """Return the probabilities of the fold's test windows, from a model of its training windows."""
    model = fit_model(dataset, fold.train, settings, seed)
    return model.compute_probabilities(dataset.rows, dataset.restart_mask)[fold.test]


def _predict_with_time_tree(dataset: WindowDataset, fold: Fold, leaf_count: int) -> np.ndarray:
    """Return the class of each test window from its time alone, by a best-first Gini tree.

    Training needs no scikit-learn, whose tree also rounds times to float32 and breaks ties differently.
    """
    fit_mask = fold.train & dataset.subsample_mask
    times, time_indices = np.unique(dataset.ends[fit_mask], return_inverse=True)
    totals = np.zeros((len(times) + 1, len(dataset.labels)))
    classes = dataset.classes[fit_mask]
    np.add.at(totals, (time_indices + 1, classes), compute_class_weights(classes))
    totals = totals.cumsum(axis=0)

    def compute_purity(weights: np.ndarray) -> np.ndarray:
        return (weights**2).sum(axis=1) / weights.sum(axis=1)

    edges = np.array([0, len(times)])
    for _ in range(min(leaf_count, len(times)) - 1):
        cuts = np.setdiff1d(np.arange(len(times)), edges)
        following = edges.searchsorted(cuts)
        left, right = totals[cuts] - totals[edges[following - 1]], totals[edges[following]] - totals[cuts]
        gains = compute_purity(left) + compute_purity(right) - compute_purity(left + right)
        edges = np.union1d(edges, [cuts[gains.argmax()]])
    thresholds = (times[edges[1:-1] - 1] + times[edges[1:-1]]) / 2
    return np.diff(totals[edges], axis=0).argmax(axis=1)[thresholds.searchsorted(dataset.ends[fold.test])]


def _predict_from_elapsed_time(dataset: WindowDataset, seed: int, outer_fold: Fold) -> np.ndarray:
    """Return the classes from the tree whose size scores best on inner folds."""
    inner_folds = split_windows(dataset, outer_fold.train, seed, 3).folds
    inner_classes = [dataset.classes[fold.test] for fold in inner_folds]

    def score_tree(leaf_count: int) -> float:
        predictions = [_predict_with_time_tree(dataset, fold, leaf_count) for fold in inner_folds]
        return sum(map(compute_balanced_accuracy, inner_classes, predictions, strict=True))

    return _predict_with_time_tree(dataset, outer_fold, max(TIME_TREE_LEAF_COUNTS, key=score_tree))


def _score_held_out(
    dataset: WindowDataset, window_split: WindowSplit, settings: ElmSettings, evaluation: EvaluationSettings
) -> Report | None:
    """Return the score for a model's record, or None if the test windows have a single label."""
    _, seed, executor, progress = evaluation
    candidates = {
        "elm": partial(predict_with_elm, dataset, settings, seed),
        "elapsed time": partial(_predict_from_elapsed_time, dataset, seed),
    }
    outputs, _, tested = cross_validate(candidates, window_split.folds, executor, progress)
    classes = dataset.classes[tested]
    if (class_count := len(np.unique(classes))) < 2:
        return None
    return {
        "held_out": window_split.held_out,
        "folds": len(window_split.folds),
        "balanced_accuracy": compute_balanced_accuracy(classes, outputs["elm"][tested].argmax(axis=1)),
        "chance": 1 / class_count,
        "elapsed_time": compute_balanced_accuracy(classes, outputs["elapsed time"][tested]),
    }


def train_elm(
    dataset: WindowDataset,
    settings: ElmSettings,
    seed: int = 0,
    progress: Progress = ignore_progress,
    *,
    score: bool = True,
    executor: Executor = SERIAL,
) -> IntentModel:
    """Fit a model to all labelled windows. With `score`, its record holds a cross-validated score."""
    window_split, held_out_score = split_windows(dataset, dataset.labelled_mask, seed), None
    final_fraction = 1 / (len(window_split.folds) + 1) if score else 1
    if score and window_split.folds:
        scoring_progress = scale_progress(progress, 1 - final_fraction)
        evaluation = EvaluationSettings(DEFAULT_FOLD_COUNT, seed, executor, scoring_progress)
        held_out_score = _score_held_out(dataset, window_split, settings, evaluation)
    window_counts = np.bincount(dataset.classes[dataset.labelled_mask]).tolist()
    participants = set(dataset.participants[dataset.labelled_mask].tolist())
    record = {
        "pilotd": version("pilotd"),
        "learner": msgspec.to_builtins(settings),
        "labels_from": {dataset.labeler.tag: dataset.labeler.get_stored_settings()},
        "seed": seed,
        "participants": None if UNKNOWN_PARTICIPANT in participants else len(participants),
        "windows": dict(zip(dataset.labels, window_counts, strict=True)),
        "invalid_windows": dict(dataset.invalid_counts),
        "score": held_out_score,
    }
    progress = scale_progress(progress, final_fraction)
    model = fit_model(dataset, dataset.labelled_mask, settings, seed, progress)
    return dataclasses.replace(model, training=record)


def adapt_elm(model: IntentModel, dataset: WindowDataset, mask: np.ndarray) -> IntentModel:
    """Return `model` updated with one pilot's windows in `mask`, and without its now outdated score."""
    mask = mask & dataset.subsample_mask
    rows, classes = dataset.rows[mask], dataset.classes[mask]
    counts = np.bincount(classes, minlength=len(dataset.labels)).tolist()
    history = [*model.training.get("adapted_with", []), dict(zip(dataset.labels, counts, strict=True))]
    record = {**model.training, "score": None, "adapted_with": history}
    return dataclasses.replace(model.adapt_to_windows(rows, classes, PRIOR_SAMPLE_COUNT), training=record)
