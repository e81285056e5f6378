"""Missing signals: dropout in training, and the subsets of signals that a model may run on."""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
lazy from scipy.stats import rankdata

from ...evaluation.scoring import compute_balanced_accuracy
from .dataset import RowDataset

DROPOUT_FRACTION = 0.25
"""The fraction of the training rows from which signals are removed."""
MIN_SKILL_FRACTION = 0.6
"""A supported subset keeps this fraction of the model's held-out skill, and at least `MIN_SKILL`."""
MIN_SKILL = 0.1
SKILL_TOLERANCE = 0.02
"""A subset that loses less skill than this is supported, even below `MIN_SKILL`."""
_MIN_ROWS = 20
_MAX_PATTERNS = 12
_MAX_PAIRED_GROUPS = 8


def list_groups(dataset: RowDataset, used_signals: np.ndarray) -> np.ndarray:
    """Return the mask of the `used_signals` of each `--signals` key, shape (groups, signals)."""
    groups = np.array([signal.group for signal in dataset.recipe.signals])
    return (np.unique(groups[used_signals])[:, None] == groups) & used_signals


def drop_signals(present: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `present` (rows, signals) with random signals or whole `groups` absent in some rows.

    Every row keeps a signal of `groups`.
    """
    row_count, signal_count = present.shape
    rates = rng.uniform(0.1, 0.7, (row_count, 1)) * (rng.random((row_count, 1)) < DROPOUT_FRACTION)
    by_group = (rng.random((row_count, len(groups))) < rates) @ groups
    by_signal = rng.random((row_count, signal_count)) < rates
    kept = present & ~np.where(rng.random((row_count, 1)) < 0.5, by_group, by_signal)
    return np.where((kept & groups.any(axis=0)).any(axis=1, keepdims=True), kept, present)


def compute_skill(dataset: RowDataset, indices: np.ndarray, outputs: np.ndarray) -> float | None:
    """Return the score of `outputs` for the rows `indices`, scaled to 0 for chance and 1 for no error.

    The score is the balanced accuracy, a forecast's mean AUC, or a regression's correlation. It is None if the rows
    are too few, or have one label.
    """
    classes = dataset.classes[indices]
    if len(indices) < _MIN_ROWS or len(labels := np.unique(classes)) < 2:
        return None
    if dataset.task == "regression":
        return float(np.corrcoef(outputs[:, 0], dataset.targets[indices])[0, 1]) if np.ptp(outputs) else 0.0
    if dataset.task == "classification":
        chance = 1 / len(labels)
        return (compute_balanced_accuracy(classes, outputs.argmax(axis=1)) - chance) / (1 - chance)
    ranks = rankdata(outputs - np.logaddexp.reduce(outputs, axis=1, keepdims=True), axis=0) / len(classes)
    return float(
        np.mean([2 * (ranks[classes == c, c].mean() - ranks[classes != c, c].mean()) for c in labels[1:]])
    )


def _list_candidates(present: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the subsets to score, smallest first.

    They are one or two `groups`, one signal, the complements of those, and the commonest rows of `present`.
    """
    used_signals = groups.any(axis=0)
    pairs = combinations(groups, 2) if len(groups) <= _MAX_PAIRED_GROUPS else ()
    small = np.vstack([groups, np.eye(len(used_signals), dtype=bool), *(a | b for a, b in pairs)])
    patterns, counts = np.unique(present, axis=0, return_counts=True)
    common = patterns[np.argsort(-counts, kind="stable")[:_MAX_PATTERNS]]
    subsets = np.unique(np.vstack([small, ~small, common]) & used_signals, axis=0)
    subsets = subsets[subsets.any(axis=1) & (subsets != used_signals).any(axis=1)]
    return subsets[np.argsort(subsets.sum(axis=1), kind="stable")]


def find_supported_subsets(
    dataset: RowDataset,
    indices: np.ndarray,
    groups: np.ndarray,
    compute_outputs: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the smallest subsets of signals that keep enough skill, shape (subsets, signals), and their record.

    `compute_outputs(indices, subset)` returns the held-out outputs of rows from the signals in `subset` alone. A
    subset is scored on those of `indices` that have all its signals.
    """
    used_signals, present = groups.any(axis=0), dataset.present[indices]
    full_skill = compute_skill(dataset, indices, compute_outputs(indices, used_signals))
    if full_skill is None:
        return used_signals[None], {}
    min_skill = min(full_skill - SKILL_TOLERANCE, max(MIN_SKILL_FRACTION * full_skill, MIN_SKILL))
    supported, entries, names = [], [], np.array(dataset.recipe.signal_names)
    for subset in _list_candidates(present, groups):
        rows = indices[present[:, subset].all(axis=1)]
        if len(rows) < _MIN_ROWS or any(subset[smaller].all() for smaller in supported):
            continue
        if (
            skill := compute_skill(dataset, rows, compute_outputs(rows, subset))
        ) is not None and skill >= min_skill:
            supported.append(subset)
            entries.append({"signals": names[subset].tolist(), "skill": skill})
    return np.array(supported or [used_signals]), {
        "skill": full_skill,
        "min_skill": min_skill,
        "supported": entries,
    }
