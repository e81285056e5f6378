"""Assigns samples to folds, so that nothing that is tested has been trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.tolerances import TIME_TOLERANCE
from ...models.elm.network import assign_folds
from ..data.participants import UNKNOWN_PARTICIPANT
from ..methods.multiscale.dataset import RowDataset, TimedLabels
lazy from ..methods.elm.dataset import WindowDataset

DEFAULT_FOLD_COUNT = 5
SINGLE_LABEL_ERROR = "Holding data out would leave one label. Record each label from more than one person."
_MIN_ROW_SEPARATION = 30.0
"""Seconds between the training rows and the test rows of a `RowDataset` within one flight."""


@dataclass(frozen=True)
class Fold:
    """Boolean masks over the samples."""

    train: np.ndarray
    test: np.ndarray


class WindowSplit(NamedTuple):
    """Folds of overlapping windows."""

    held_out: str
    """What the `groups` are: "participants", "flights" or "stretches of time"."""
    groups: np.ndarray
    """Each window's group. Scores are averaged by group, since its windows are not independent."""
    folds: list[Fold]
    """Empty if no fold could be trained on two labels."""


def split_windows(
    dataset: WindowDataset | RowDataset | TimedLabels,
    mask: np.ndarray,
    seed: int,
    fold_count: int = DEFAULT_FOLD_COUNT,
) -> WindowSplit:
    """Split the labelled windows in `mask` by participant or, for one or unknown people, by flight or by time."""
    mask = mask & dataset.labelled_mask
    if isinstance(dataset, RowDataset | TimedLabels):
        flights, fit_mask = dataset.flight_indices, mask
        # A short recording cannot spare the full separation.
        separation = min(_MIN_ROW_SEPARATION, mask.sum() * dataset.step / (4 * fold_count))
        window = max(dataset.window, dataset.horizon, dataset.step, separation)
    else:
        flights, fit_mask, window = dataset.flights, dataset.subsample_mask, dataset.recipe.window

    def has_two_labels(fold: Fold) -> bool:
        return len(np.unique(dataset.classes[fold.train & fit_mask])) > 1

    groupings = {"participants": dataset.participants, "flights": flights}
    if UNKNOWN_PARTICIPANT in dataset.participants[dataset.labelled_mask]:
        del groupings["participants"]
    for held_out, groups in groupings.items():
        if len(np.unique(groups[mask])) > 1:
            indices, rng = np.full(len(mask), -1), np.random.default_rng(seed)
            indices[mask] = assign_folds(dataset.classes[mask], fold_count, groups[mask], rng)
            folds = [Fold(mask & (indices != index), indices == index) for index in np.unique(indices[mask])]
            if all(map(has_two_labels, folds)):
                return WindowSplit(held_out, groups, folds)
            if held_out == "participants":
                return WindowSplit(held_out, groups, [])
    blocks = np.full(len(mask), -1)
    for label in np.unique(dataset.classes[mask]):
        members = np.flatnonzero(mask & (dataset.classes == label))
        blocks[members] = np.arange(len(members)) * fold_count // len(members)
    times = dataset.ends + flights * (dataset.ends.max() + 2 * window)
    folds = []
    for block in np.unique(blocks[mask]):
        test_times = np.concatenate([[-np.inf], times[blocks == block], [np.inf]])
        following = test_times.searchsorted(times)
        # Windows that overlap a test window are not trained on.
        distances = np.minimum(test_times[following] - times, times - test_times[following - 1])
        folds.append(Fold(mask & (distances >= window - TIME_TOLERANCE), blocks == block))
    return WindowSplit("stretches of time", blocks, list(filter(has_two_labels, folds)))


def compute_training_means(targets: np.ndarray, folds: Sequence[Fold]) -> np.ndarray:
    """Return, for each of `targets`, the mean training target of the fold that tests it, or else the overall mean."""
    means = np.full(len(targets), np.nanmean(targets))
    for fold in folds:
        means[fold.test] = targets[fold.train].mean()
    return means


class SampleSplit(NamedTuple):
    """Folds of independent samples. Each array has shape (samples,)."""

    held_out: str
    """What the `groups` are, as a report names them."""
    fold_indices: np.ndarray
    groups: np.ndarray
    """Each sample's participant or, for one person, the number of its fold."""

    @property
    def folds(self) -> list[Fold]:
        """One for each distinct fold index, which it tests."""
        indices = self.fold_indices
        return [Fold(indices != index, indices == index) for index in np.unique(indices)]


def split_samples(
    participants: Sequence[str], classes: np.ndarray, fold_count: int, seed: int, sample_noun: str
) -> SampleSplit:
    """Split samples that do not overlap in time, by participant or, for one or unknown people, at random."""
    if fold_count < 2:
        raise InputError(f"Evaluation needs at least 2 folds, not {fold_count}.")
    rng = np.random.default_rng(seed)
    if len(set(participants)) > 1 and UNKNOWN_PARTICIPANT not in participants:
        indices = assign_folds(classes, fold_count, participants, rng)
        return SampleSplit("participants", indices, np.array(participants))
    indices = assign_folds(classes, fold_count, None, rng)
    return SampleSplit(f"groups of {sample_noun}", indices, indices + 1)


def select_samples[Sample](samples: Sequence[Sample], mask: np.ndarray) -> list[Sample]:
    """Return the `samples` at which `mask` is true."""
    return list(compress(samples, mask))
