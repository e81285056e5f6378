"""The loss of a model's outputs, and their calibration on held-out rows."""

from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import minimize

from ....models.elm.network import compute_class_weights
from .dataset import RowDataset

LABEL_SMOOTHING = 0.01
"""The weight of the base rate in the targets. It keeps separable data from giving probabilities of 1."""
_SCALE_BOUNDS = (0.02, 50.0)
"""The lower bound keeps the order of the outputs even if they predict nothing."""


def encode_targets(targets: np.ndarray, output_count: int) -> np.ndarray:
    """Return class indices as one-hot rows or, for an `output_count` of 1, ratings as a column."""
    return np.eye(output_count)[targets] if output_count > 1 else targets[:, None]


def compute_row_losses(outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cross-entropy or, for one output, half its squared error, and the gradient by `outputs`."""
    if outputs.shape[1] == 1:
        return ((outputs - targets) ** 2)[:, 0] / 2, outputs - targets
    # NumPy reduces a long axis much faster than a short one.
    logits = np.ascontiguousarray(outputs.T)
    logits = logits - logits.max(axis=0)
    powers = np.exp(logits)
    totals = powers.sum(axis=0)
    return np.log(totals) - np.einsum("ki,ik->i", logits, targets), (powers / totals).T - targets


def compute_loss(outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the sum of `compute_row_losses` with the row `weights`, and its gradient by `outputs`."""
    losses, gradient = compute_row_losses(outputs, targets)
    return float(weights @ losses), gradient * weights[:, None]


def draw_rows(dataset: RowDataset, mask: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of at most `max_count` labelled rows in `mask`.

    They are evenly spaced within each class, so that they overlap least, and rare classes keep all their rows.
    """
    indices = np.flatnonzero(mask & dataset.labelled_mask)
    classes = dataset.classes[indices] * (dataset.task != "regression")
    groups, parts = sorted((indices[classes == c] for c in np.unique(classes)), key=len), []
    for rank, members in enumerate(groups):
        count = min(len(members), (max_count - sum(map(len, parts))) // (len(groups) - rank))
        parts.append(members[np.arange(count) * len(members) // max(count, 1)])
    return np.sort(np.concatenate(parts))


class Calibration(NamedTuple):
    """`scale * outputs + offsets` has the least loss, which is `row_losses` times the rows' weights."""

    scale: float
    offsets: np.ndarray
    row_losses: np.ndarray

    @property
    def loss(self) -> float:
        """The weighted mean loss."""
        return float(self.row_losses.sum())


class Calibrator:
    """Calibrates the outputs for the rows `indices`, which it draws from `mask`.

    `targets` has each row's class index or standardized rating. A classification is calibrated for equally likely
    labels, and a forecast for the base rates in `mask`.
    """

    def __init__(self, dataset: RowDataset, mask: np.ndarray, targets: np.ndarray, max_count: int) -> None:
        self.indices, self._has_offsets = draw_rows(dataset, mask, max_count), dataset.task == "forecast"
        self._initial_offsets = compute_prior_offsets(dataset, mask)
        self._targets = encode_targets(targets[self.indices], len(self._initial_offsets))
        self._weights = np.full(len(self.indices), 1 / len(self.indices))
        if dataset.task != "regression":
            classes = dataset.classes[self.indices]
            weights = compute_class_weights(classes) * np.exp(self._initial_offsets)[classes]
            self._weights = weights / weights.sum()
            self._targets += LABEL_SMOOTHING * (np.exp(self._initial_offsets) - self._targets)

    def calibrate_outputs(self, outputs: np.ndarray) -> Calibration:
        """Return the best scale and offsets for `outputs`, which has a row for each of `indices`."""

        def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            loss, gradient = compute_loss(
                parameters[0] * outputs + parameters[1:], self._targets, self._weights
            )
            return loss, np.append(np.vdot(gradient, outputs), gradient.sum(axis=0))

        bounds = [(None, None) if self._has_offsets else (offset, offset) for offset in self._initial_offsets]
        start, options = np.append(1.0, self._initial_offsets), {"ftol": 1e-8, "maxiter": 60}
        result = minimize(
            compute_objective, start, jac=True, bounds=[_SCALE_BOUNDS, *bounds], options=options
        )
        scale, offsets = float(result.x[0]), result.x[1:]
        row_losses = compute_row_losses(scale * outputs + offsets, self._targets)[0]
        return Calibration(scale, offsets, self._weights * row_losses)


def compute_prior_offsets(dataset: RowDataset, mask: np.ndarray) -> np.ndarray:
    """Return the logarithms of the base rates in `mask` for a forecast, and of equal rates for a classification.

    A regression has the single offset 0.
    """
    if dataset.task == "regression":
        return np.zeros(1)
    counts = np.ones(len(dataset.labels))
    if dataset.task == "forecast":
        counts = np.maximum(
            np.bincount(dataset.classes[mask & dataset.labelled_mask], minlength=len(counts)), 0.5
        )
    return np.log(counts / counts.sum())
