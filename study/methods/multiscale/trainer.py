"""Fits learners to parts of a dataset, and computes their held-out outputs."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np

from ....models.multiscale.learners import LEARNERS, Learner, TrainingSample
from ....models.multiscale.model import MultiscaleModel, WeightedLearner
from ...evaluation.folds import Fold
from . import fitting
from .calibration import draw_rows
from .dataset import RowDataset
from .subsets import drop_signals, list_groups
from .thresholds import choose_threshold, compute_alert_curve, find_restarts, include_unlabelled_rows

MAX_GATE_ROWS = 6000
MIN_GATED_FRACTION = 0.15
"""The fraction of unlabelled rows from which a forecast has a gate on its alerts."""
PENALTIES = (1.0, 0.1, 0.01)
"""The candidates for the linear learner. Without inner folds it takes the middle one."""
_BLOCK_ROWS = 10_000

type LearnerKey = tuple[str, int]
"""A learner's name and, for the linear one, the index of its penalty."""


class Trainer:
    """Fits learners to parts of the labelled rows in `mask`. `model` has no learners, and selects their inputs."""

    def __init__(self, dataset: RowDataset, mask: np.ndarray, model: MultiscaleModel, seed: int) -> None:
        self.dataset, self.model, self.seed = dataset, model, seed
        self.groups = list_groups(dataset, model.used_signals)
        self.targets, self.center, self.scale = dataset.classes, 0.0, 1.0
        if dataset.task == "regression":
            ratings = dataset.targets[mask]
            self.center, self.scale = float(ratings.mean()), float(ratings.std()) or 1.0
            self.targets = (dataset.targets - self.center) / self.scale

    def draw_sample(self, mask: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray, TrainingSample]:
        """Return the indices of at most `max_count` rows of `mask`, their signals after dropout, and their sample."""
        indices, rng = draw_rows(self.dataset, mask, max_count), np.random.default_rng(self.seed)
        present = drop_signals(self.dataset.present[indices], self.groups, rng)
        rows = self.model.select_inputs(self.dataset.rows[indices], present)
        return (
            indices,
            present,
            TrainingSample(rows, self.targets[indices], len(self.model.offsets), self.seed),
        )

    def fit_learners(
        self, names: Iterable[str], mask: np.ndarray, max_count: int, estimator: Any
    ) -> dict[LearnerKey, Learner]:
        """Return the learners `names` or else `estimator`, fitted to at most `max_count` rows of `mask`."""
        # With more than two labels, boosting fits one tree for each.
        sample = self.draw_sample(mask, max_count * 2 // min(max(len(self.model.offsets), 2), 4))[2]
        if sample.output_count == 1:
            # An inner fold's mean rating is lowest where its test ratings are highest. As part of the outputs, it
            # would make the calibration shrink them to a constant.
            sample = sample._replace(targets=sample.targets - self.targets[mask].mean())
        learners: dict[LearnerKey, Learner] = {}
        for name in names:
            if estimator is not None:
                learners[name, 0] = fitting.fit_estimator(sample, estimator)
            elif name == "linear":
                learners |= {(name, i): item for i, item in enumerate(fitting.fit_linear(sample, PENALTIES))}
            elif name == "trees":
                learners[name, 0] = fitting.fit_trees(sample)
            elif name in ("elm", "csa-elm"):
                learners[name, 0] = fitting.fit_elm_learner(sample, search=name == "csa-elm")
            else:
                learners[name, 0] = LEARNERS.load(name).fit_sample(sample)
                learners[name, 0].check_shape(sample.rows.shape[1], sample.output_count)
        return learners

    def fit_gate(self, mask: np.ndarray) -> WeightedLearner | None:
        """Return a classifier of the labelled rows in `mask` against the unlabelled ones among them, if those are many.

        A forecast has not learned what follows an unlabelled row, as when a control is already moving.
        """
        dataset = self.dataset
        mask = include_unlabelled_rows(dataset, mask) & dataset.present.any(axis=1)
        if dataset.labelled_mask[mask].mean() > 1 - MIN_GATED_FRACTION:
            return None
        by_presence = replace(dataset, classes=dataset.labelled_mask.astype(int))
        sample = Trainer(by_presence, mask, self.model, self.seed).draw_sample(mask, MAX_GATE_ROWS)[2]
        sample = sample._replace(output_count=2)
        if find_spec("sklearn"):
            return WeightedLearner("trees", 1.0, fitting.fit_trees(sample))
        return WeightedLearner("linear", 1.0, fitting.fit_linear(sample, PENALTIES)[-1])

    def combine_learners(
        self,
        learners: dict[LearnerKey, Learner],
        weights: dict[LearnerKey, float],
        offsets: np.ndarray | None = None,
    ) -> MultiscaleModel:
        """Return the model of the `learners` that have `weights`. With `offsets`, ratings have their own unit."""
        scale, type_names = (1.0 if offsets is None else self.scale), {"csa-elm": "elm"}
        terms = [
            WeightedLearner(type_names.get(k[0], k[0]), scale * w, learners[k]) for k, w in weights.items()
        ]
        offsets = self.model.offsets if offsets is None else self.center + scale * offsets
        return replace(self.model, learners=tuple(terms), offsets=offsets)


class HeldOutModels:
    """Computes each row's outputs by the model of the fold that tests it, or that tests its previous labelled row."""

    def __init__(self, dataset: RowDataset, folds: Sequence[Fold]) -> None:
        self._dataset, self._fold_indices = dataset, np.full(len(dataset.classes), -1)
        for index, fold in enumerate(folds):
            self._fold_indices[include_unlabelled_rows(dataset, fold.test)] = index
        self.mask = self._fold_indices >= 0

    def compute_outputs(
        self, models: Sequence[MultiscaleModel], indices: np.ndarray, subset: np.ndarray | bool = True
    ) -> np.ndarray:
        """Return the outputs of the rows `indices`, from the signals in `subset`. `models` has one for each fold."""
        outputs = np.empty((len(indices), len(models[0].offsets)))
        for fold_index, model in enumerate(models):
            members = np.flatnonzero(self._fold_indices[indices] == fold_index)
            for block in np.array_split(members, len(members) // _BLOCK_ROWS + 1):
                rows = indices[block]
                outputs[block] = model.compute_outputs(
                    self._dataset.rows[rows], self._dataset.present[rows] & subset
                )
        return outputs

    def set_threshold(
        self, model: MultiscaleModel, outputs: np.ndarray, max_false_alarms: float
    ) -> MultiscaleModel:
        """Return `model` with the alert threshold for `outputs`, which has a row for each one in `mask`."""
        dataset, values = self._dataset, np.full((len(self.mask), outputs.shape[1]), np.nan)
        valid, restarts = model.is_supported(dataset.present[self.mask]), find_restarts(dataset, self.mask)
        values[self.mask] = model.convert_outputs(outputs, valid, restarts)
        alert_mask = model.compute_alert_mask(dataset.rows, dataset.present)
        point = choose_threshold(
            compute_alert_curve(dataset, self.mask, values, alert_mask), max_false_alarms
        )
        record = {"max_false_alarms": max_false_alarms, "threshold_selection": point}
        return replace(
            model, threshold=point["threshold"] if point else None, training=model.training | record
        )
