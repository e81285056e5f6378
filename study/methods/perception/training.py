"""Trains the residual shrinkage network, and chooses its tier of features and its threshold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ....core.errors import InputError
from ....models.elm.network import compute_class_weights
from ....models.perception import network as shrinkage
from ....models.perception.gaze_features import FEATURE_NAMES
from ....models.perception.network import ShrinkageNetwork
from ....models.weights import Weights
from ...evaluation.folds import SampleSplit, split_samples
from ...execution.executors import Progress, ignore_progress, scale_progress
from ..networks import TrainingBatch, fit_weights
from .ranking import TIER_COUNT, assign_tiers, compute_f_scores
from .windows import GazeWindows, Trials, create_live_windows, create_training_windows

INNER_FOLDS = 3
MEMBER_COUNT, WIDTH, UNIT_COUNT = 3, 16, 2
BATCH_SIZE = 128
MIN_STEPS, MAX_STEPS = 80, 800
EPOCHS = 30
"""Within those limits, training takes as many steps as show each trial this often."""
MIN_AVAILABLE_FRACTION = 0.9
"""A feature is used only if this fraction of the tracked windows has it."""
_INPUT_NOISE = 0.1
"""The deviation of the noise that is added to each scaled input, which keeps a network from memorising a few trials."""
_FORWARD = {True: shrinkage.compute_logits, False: partial(shrinkage.compute_logits, shrink=False)}
"""Created once, since `fit_weights` compiles each distinct function."""


type _MemberMasks = tuple[np.ndarray, np.ndarray]
"""Each member's features, shape (members, features), and its rows, shape (rows, members)."""


class TrainingData(NamedTuple):
    """Complete, scaled and ranked training rows, for the network and the other classifiers."""

    columns: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    inputs: np.ndarray
    classes: np.ndarray
    fold_indices: np.ndarray
    tiers: np.ndarray
    trial_count: int

    def scale_rows(self, rows: np.ndarray) -> np.ndarray:
        """Select and scale the columns of `rows` (windows, all features) like `inputs`."""
        return shrinkage.apply_scaling(rows[:, self.columns], self.centre, self.spread)


def encode_trial_labels(trials: Trials) -> np.ndarray:
    """Return 1 for each perceived trial, and 0 for each missed one."""
    return np.array([trial.perceived for trial in trials], np.int64)


def split_trials(trials: Trials, fold_count: int, seed: int) -> SampleSplit:
    """Assign `trials` to folds, by participant if there are several."""
    classes = encode_trial_labels(trials)
    _require_both_labels(classes, "there are")
    return split_samples([trial.participant for trial in trials], classes, fold_count, seed, "trials")


def _require_both_labels(classes: np.ndarray, subject: str) -> None:
    missed, perceived = np.bincount(classes, minlength=2)
    if min(missed, perceived) < 2:
        counts = f"{subject} {perceived} and {missed}"
        raise InputError(f"Training needs at least 2 perceived and 2 missed warnings, and {counts}.")


def prepare_training_data(trials: Trials, windows: GazeWindows, fold_indices: np.ndarray) -> TrainingData:
    """Select, scale and rank features, and drop windows that lack one. `fold_indices` has an entry per trial."""
    finite_mask = np.isfinite(windows.rows)
    tracked = finite_mask.any(axis=1)
    columns = np.flatnonzero(finite_mask.sum(axis=0) >= MIN_AVAILABLE_FRACTION * tracked.sum())
    row_mask = finite_mask[:, columns].all(axis=1)
    trial_indices = windows.trial_indices[row_mask]
    classes = encode_trial_labels(trials)
    _require_both_labels(classes[np.unique(trial_indices)], "those with fixations number")
    columns = columns[np.ptp(windows.rows[row_mask][:, columns], axis=0) > 1e-9]
    if not len(columns):
        raise InputError("Gaze is the same in every trial. Check the tracker's export.")
    rows = windows.rows[row_mask][:, columns]
    centre, spread = shrinkage.fit_scaling(rows)
    inputs = shrinkage.apply_scaling(rows, centre, spread)
    classes, fold_indices = classes[trial_indices], fold_indices[trial_indices]
    tiers, trial_count = assign_tiers(compute_f_scores(inputs, classes)), len(np.unique(trial_indices))
    return TrainingData(columns, centre, spread, inputs, classes, fold_indices, tiers, trial_count)


class FitResult(NamedTuple):
    """A network that was fitted to all rows, and those that chose its tier."""

    network: ShrinkageNetwork
    fold_networks: dict[int, ShrinkageNetwork]
    """For each inner fold, a network that was trained without it."""


def fit_network(data: TrainingData, seed: int, progress: Progress = ignore_progress) -> FitResult:
    """Choose the tier by the Brier score on the inner folds, and fit to all of `data`. Tier n includes 1 to n."""
    # Every pair of tier and fold is one member of a single ensemble, so that one run trains them all.
    levels, fold_indices = np.divmod(np.arange(TIER_COUNT * INNER_FOLDS), INNER_FOLDS)
    feature_masks, test_mask = data.tiers <= levels[:, None] + 1, data.fold_indices[:, None] == fold_indices
    inner_weights = _fit_members(data, (feature_masks, ~test_mask), seed, scale_progress(progress, 0.7))
    logits = shrinkage.compute_logits(inner_weights, data.inputs[:, None].astype(np.float32))
    probabilities = shrinkage.compute_perceived_probability(logits)
    errors = ((probabilities - data.classes[:, None]) ** 2 * test_mask).sum(axis=0)
    scores = np.bincount(levels, errors / len(test_mask))[: data.tiers.max()]
    tier = int(scores.argmin()) + 1
    column_mask = data.tiers <= tier
    record = {"tier": tier, "brier_by_tier": scores.tolist()}

    def create_network(weights: Weights, members: Any) -> ShrinkageNetwork:
        weights = {name: array[..., members, :, :] for name, array in weights.items()}
        weights["input"] = weights["input"][:, np.append(column_mask, True)]
        names = tuple(FEATURE_NAMES[column] for column in data.columns[column_mask])
        centre, spread = data.centre[column_mask], data.spread[column_mask]
        return ShrinkageNetwork(names, centre, spread, weights, 0.5, record)

    final_weights = fit_ensemble(data, tier, seed, scale_progress(progress, 0.3))
    members = {fold: (levels == tier - 1) & (fold_indices == fold) for fold in range(INNER_FOLDS)}
    fold_networks = {fold: create_network(inner_weights, mask) for fold, mask in members.items()}
    return FitResult(create_network(final_weights, slice(None)), fold_networks)


def fit_ensemble(
    data: TrainingData, tier: int, seed: int, progress: Progress = ignore_progress, shrink: bool = True
) -> Weights:
    """Fit `MEMBER_COUNT` networks to all rows, on the features up to `tier`."""
    feature_masks = np.tile(data.tiers <= tier, (MEMBER_COUNT, 1))
    row_masks = np.ones((len(data.inputs), MEMBER_COUNT), bool)
    return _fit_members(data, (feature_masks, row_masks), seed, progress, shrink)


def _fit_members(
    data: TrainingData, masks: _MemberMasks, seed: int, progress: Progress, shrink: bool = True
) -> Weights:
    """Fit an ensemble, with a member for each pair of `masks`."""
    (feature_masks, row_masks), rng = masks, np.random.default_rng(seed)
    members, features = feature_masks.shape
    weights = {}
    for name, shape in shrinkage.get_weight_shapes(members, features, WIDTH, UNIT_COUNT).items():
        weights[name] = rng.normal(0, shape[-2] ** -0.5, shape).astype(np.float32)
        weights[name][..., -1, :] = 0
    # Unread features get no gradient, so their weights stay at zero.
    weights["input"][:, :-1] *= feature_masks[..., None]
    inputs = data.inputs.astype(np.float32)
    targets = np.eye(2, dtype=np.float32)[data.classes][:, None] * row_masks[..., None]
    steps = int(np.clip(EPOCHS * data.trial_count // BATCH_SIZE, MIN_STEPS, MAX_STEPS))

    def generate_batches(step_count: int, rng: np.random.Generator) -> Iterator[TrainingBatch]:
        for rows in rng.integers(len(inputs), size=(step_count, BATCH_SIZE)):
            noise = _INPUT_NOISE * rng.standard_normal((BATCH_SIZE, features), np.float32)
            yield TrainingBatch((inputs[rows] + noise)[:, None] * feature_masks, targets[rows])

    # A second stage with a lower learning rate refines the first.
    for stage, (fraction, rate) in enumerate(((0.7, 0.01), (0.3, 0.0015))):
        epoch = partial(generate_batches, round(fraction * steps))
        weights = fit_weights(_FORWARD[shrink], weights, epoch, 1, rate, seed + stage)
        progress(fraction)
    return weights


def compute_trial_maxima(probabilities: np.ndarray, windows: GazeWindows, trial_count: int) -> np.ndarray:
    """Return the maximum of `probabilities` over each trial's windows, or NaN if it has none."""
    maxima = np.full(trial_count, np.nan)
    np.fmax.at(maxima, windows.trial_indices, probabilities)
    return maxima


def choose_threshold(maxima: np.ndarray, classes: np.ndarray) -> float:
    """Return the middle of the gap between the trials' `maxima` that gives the best balanced accuracy."""
    valid_mask = np.isfinite(maxima)
    levels, level_indices = np.unique(maxima[valid_mask], return_inverse=True)
    if len(levels) < 2:
        return 0.5
    classes = classes[valid_mask]
    gains = np.bincount(level_indices, compute_class_weights(classes) * (1 - 2 * classes)).cumsum()[:-1]
    best = np.flatnonzero(gains >= gains.max() - 1e-9)
    return float(levels[best[len(best) // 2] :][:2].mean())


def calibrate_threshold(
    result: FitResult, live_windows: GazeWindows, classes: np.ndarray, fold_indices: np.ndarray
) -> ShrinkageNetwork:
    """Return the network with a threshold, chosen from the live windows of held-out trials."""
    probabilities = np.full(len(live_windows.rows), np.nan)
    for fold, network in result.fold_networks.items():
        test_mask = fold_indices[live_windows.trial_indices] == fold
        probabilities[test_mask] = network.compute_probabilities(live_windows.rows[test_mask])
    maxima = compute_trial_maxima(probabilities, live_windows, len(classes))
    return replace(result.network, threshold=choose_threshold(maxima, classes))


def train_shrinkage_network(
    trials: Trials, seed: int = 0, progress: Progress = ignore_progress
) -> ShrinkageNetwork:
    """Train on all `trials`. Networks that each lack some participants choose the tier and the threshold."""
    held_out, fold_indices, _ = split_trials(trials, INNER_FOLDS, seed)
    classes = encode_trial_labels(trials)
    windows = create_training_windows(trials, np.random.default_rng(seed))
    data = prepare_training_data(trials, windows, fold_indices)
    result = fit_network(data, seed, progress)
    network = calibrate_threshold(result, create_live_windows(trials), classes, fold_indices)
    record = {
        "seed": seed,
        "trials": data.trial_count,
        "invalid": len(trials) - data.trial_count,
        "perceived": sum(bool(trial.perceived) for trial in trials),
        "acknowledged": sum(trial.acknowledged is not None for trial in trials),
        "participants": len({trial.participant for trial in trials}),
        "held_out": held_out,
        "unused_features": [name for column, name in enumerate(FEATURE_NAMES) if column not in data.columns],
    }
    return replace(network, training=record | network.training)
