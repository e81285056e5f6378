"""Adapts a multi-scale model to one pilot."""

from dataclasses import replace

import numpy as np

from ....core.errors import InputError
from ....models.multiscale.model import MultiscaleModel, WeightedLearner
from ...evaluation.folds import split_windows
from .calibration import compute_prior_offsets
from .dataset import RowDataset
from .fitting import fit_linear
from .trainer import HeldOutModels, Trainer
from .training import INNER_FOLD_COUNT, MAX_INNER_ROWS

PRIOR_SECONDS = 120.0
"""The penalty on the correction is this time divided by the pilot's labelled time."""


def adapt_model(
    model: MultiscaleModel, dataset: RowDataset, mask: np.ndarray | None = None
) -> MultiscaleModel:
    """Return `model` plus a linear correction, fitted to the labelled rows of `dataset`, or to those in `mask`.

    `dataset` has the recipe and labels of `model`. A forecast takes this pilot's base rates, and its threshold is
    set again on held-out parts of the rows.
    """
    mask = dataset.labelled_mask if mask is None else mask & dataset.labelled_mask
    trainer = Trainer(dataset, mask, model, seed=0)

    def fit_correction(rows: np.ndarray) -> MultiscaleModel:
        indices, present, sample = trainer.draw_sample(rows, MAX_INNER_ROWS)
        outputs = (model.compute_outputs(dataset.rows[indices], present) - trainer.center) / trainer.scale
        # The fit weights all labels equally, so the base rates are removed from its starting point.
        outputs -= compute_prior_offsets(dataset, rows)
        penalty = PRIOR_SECONDS / (np.count_nonzero(rows) * dataset.recipe.step)
        # A label that the rows lack gets no correction, since the fit would make it impossible.
        labels = np.zeros(1, int)
        if model.task != "regression":
            labels, classes = np.unique(sample.targets, return_inverse=True)
            if len(labels) < 2:
                raise InputError(
                    f"All rows have the label {model.labels[labels[0]]!r}. Adaptation needs two labels."
                )
            sample = sample._replace(targets=classes, output_count=len(labels))
        (fitted,), expansion = (
            fit_linear(sample, (penalty,), outputs[:, labels]),
            np.eye(len(model.offsets))[labels],
        )
        correction = replace(
            fitted, weights=fitted.weights @ expansion, intercepts=fitted.intercepts @ expansion
        )
        return replace(
            model, learners=(*model.learners, WeightedLearner("linear", trainer.scale, correction))
        )

    adapted = replace(fit_correction(mask), training=dict(model.training))
    if model.task != "forecast" or not (folds := split_windows(dataset, mask, 0, INNER_FOLD_COUNT).folds):
        return adapted
    held_out = HeldOutModels(dataset, folds)
    outputs = held_out.compute_outputs(
        [fit_correction(fold.train) for fold in folds], np.flatnonzero(held_out.mask)
    )
    return held_out.set_threshold(adapted, outputs, model.training.get("max_false_alarms", 1.0))
