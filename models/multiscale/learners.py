"""The functions from a row of features to a model's outputs. They need only NumPy and Numba to predict.

Another package adds one with an entry point in the group `pilotd.learners`, whose object is a `Learner` subclass.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from ...core.plugins import Registry
from ...kernels import trees as kernels
from ..elm.network import ElmNetwork

INPUT_LIMIT = 3.0
"""Standardized inputs are clipped to this many standard deviations."""
_MIN_VARIATION = 1e-9
"""A column that varies by less than this fraction of its mean holds only rounding error."""


class TrainingSample(NamedTuple):
    """The rows that a learner is fitted to."""

    rows: np.ndarray
    """Shape (rows, columns), NaN where a feature is unavailable."""
    targets: np.ndarray
    """Shape (rows,): class indices, of which some may be absent, or standardized ratings."""
    output_count: int
    """The number of labels, or 1 for regression."""
    seed: int


@dataclass(frozen=True, eq=False)
class Learner(ABC):
    """A frozen dataclass whose fields are arrays and JSON values. The model file stores those fields."""

    @classmethod
    def fit_sample(cls, sample: TrainingSample) -> Self:
        """Return a learner fitted to `sample`. Only plug-ins implement it, and the daemon never calls it."""
        raise NotImplementedError(f"{cls.__name__} must implement fit_sample.")

    @abstractmethod
    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        """Return shape (rows, outputs) for `rows` (rows, columns), which may hold NaN.

        The outputs are log-probabilities for equally likely labels, up to a constant per row and a common factor,
        or the standardized rating.
        """

    def compute_contributions(self, row: np.ndarray, membership: np.ndarray) -> np.ndarray:
        """Return each signal's contribution to the outputs for `row`, shape (signals, outputs).

        `membership` (signals, columns) is 1 for a signal's columns. The default is the change of the outputs when
        they are NaN.
        """
        outputs = self.compute_outputs(np.vstack([row, np.where(membership, np.nan, row)]))
        return outputs[0] - outputs[1:]

    def check_shape(self, column_count: int, output_count: int) -> None:
        """Raise `ValueError` unless the learner maps `column_count` columns to `output_count` finite outputs."""
        outputs = self.compute_outputs(np.zeros((1, column_count)))
        if np.shape(outputs) != (1, output_count) or not np.isfinite(outputs).all():
            raise ValueError(f"{type(self).__name__} gives {outputs}, expected {output_count} finite outputs")

    def to_tree(self) -> dict[str, Any]:
        """Return the keyword arguments that reconstruct the learner."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def convert_array(value: Any, name: str, dtype: type, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return a C-ordered copy of `value`. Raise `ValueError` unless it has `shape`, where None is any length."""
    array = np.asarray(value).astype(dtype, "C", "safe")
    if array.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{name} has shape {array.shape}, expected {shape}")
    return array


def convert_field(owner: object, name: str, shape: tuple[int | None, ...], dtype: type = np.float64) -> None:
    """Apply `convert_array` to a field of the frozen dataclass `owner`, and require finite values."""
    array = convert_array(getattr(owner, name), name, dtype, shape)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    object.__setattr__(owner, name, array)


def compute_scaling(rows: np.ndarray) -> np.ndarray:
    """Return the center and scale of each column of `rows`, shape (2, columns), ignoring NaN.

    Moments are taken twice, the second time after clipping, so that outliers do not dominate the scale.
    """
    is_finite = np.isfinite(rows)
    counts, values = np.maximum(is_finite.sum(axis=0), 1), np.where(is_finite, rows, 0.0)

    def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        center = np.einsum("ij,ij->j", values, is_finite) / counts
        deviations = (values - center) * is_finite
        return center, np.sqrt(np.einsum("ij,ij->j", deviations, deviations) / counts)

    center, scale = compute_moments(values)
    center, scale = compute_moments(values.clip(center - INPUT_LIMIT * scale, center + INPUT_LIMIT * scale))
    return np.array([center, np.where(scale > _MIN_VARIATION * np.abs(center), scale, 1.0)])


def standardize_rows(rows: np.ndarray, scaling: np.ndarray) -> np.ndarray:
    """Return `rows` in standard deviations from the center of `scaling`, clipped, and with 0 for NaN."""
    if np.shape(scaling) != (2, rows.shape[1]):
        raise ValueError(f"scaling has shape {np.shape(scaling)}, expected {(2, rows.shape[1])}")
    return kernels.standardize_rows(
        np.ascontiguousarray(rows, np.float64), scaling[0], scaling[1], INPUT_LIMIT
    )


@dataclass(frozen=True, eq=False)
class TreeLearner(Learner):
    """A sum of decision trees. `kernels.trees.add_tree_outputs` describes the arrays."""

    roots: np.ndarray
    nodes: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    """A leaf's output. An inner node has the mean of its training rows' leaves."""
    intercepts: np.ndarray

    def __post_init__(self) -> None:
        convert_field(self, "roots", (None, 2), np.int64)
        convert_field(self, "nodes", (None, 4), np.int32)
        convert_field(self, "intercepts", (None,))
        for name in ("thresholds", "values"):
            convert_field(self, name, (len(self.nodes),))
        bounds, output_indices = np.append(self.roots[:, 0], len(self.nodes)), self.roots[:, 1]
        if bounds[0] != 0 or (bounds[1:] <= bounds[:-1]).any():
            raise ValueError(f"roots must increase from 0 and be below the node count {len(self.nodes)}")
        if ((output_indices < 0) | (output_indices >= len(self.intercepts))).any():
            raise ValueError(f"roots has an output index outside 0 to {len(self.intercepts) - 1}")
        # Children follow their parent within its tree, so a row visits each node at most once.
        inner = np.flatnonzero(self.nodes[:, kernels.COLUMN] != kernels.LEAF)[:, None]
        children, ends = self.nodes[inner[:, 0], kernels.LEFT :], bounds[bounds.searchsorted(inner, "right")]
        if ((children <= inner) | (children >= ends)).any() or (self.nodes < kernels.LEAF).any():
            raise ValueError("nodes has a negative column, or a child index outside its subtree")

    @cached_property
    def _min_column_count(self) -> int:
        return int(self.nodes[:, kernels.COLUMN].max(initial=0)) + 1

    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        if rows.shape[1] < self._min_column_count:
            raise ValueError(f"the trees read {self._min_column_count} columns, and rows has {rows.shape[1]}")
        outputs, rows = self.intercepts[None].repeat(len(rows), 0), np.ascontiguousarray(rows, np.float64)
        kernels.add_tree_outputs(rows, self.roots, self.nodes, self.thresholds, self.values, outputs)
        return outputs

    def compute_contributions(self, row: np.ndarray, membership: np.ndarray) -> np.ndarray:
        by_column = np.zeros((len(row), len(self.intercepts)))
        kernels.add_path_contributions(row, self.roots, self.nodes, self.thresholds, self.values, by_column)
        return kernels.multiply_rows(membership, by_column)


@dataclass(frozen=True, eq=False)
class LinearLearner(Learner):
    """`standardize_rows(rows, scaling) @ weights + intercepts`."""

    scaling: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray

    def __post_init__(self) -> None:
        convert_field(self, "scaling", (2, None))
        convert_field(self, "intercepts", (None,))
        convert_field(self, "weights", (self.scaling.shape[1], len(self.intercepts)))

    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        return kernels.multiply_rows(standardize_rows(rows, self.scaling), self.weights) + self.intercepts

    def compute_contributions(self, row: np.ndarray, membership: np.ndarray) -> np.ndarray:
        return kernels.multiply_rows(membership * standardize_rows(row[None], self.scaling), self.weights)


@dataclass(frozen=True, eq=False)
class ElmLearner(Learner):
    """An extreme learning machine on `standardize_rows(rows, scaling)`. Other fields are as in `ElmNetwork`."""

    scaling: np.ndarray
    center: np.ndarray
    scale: np.ndarray
    input_weights: np.ndarray
    biases: np.ndarray
    output_weights: np.ndarray

    def __post_init__(self) -> None:
        convert_field(self, "scaling", (2, None))

    @cached_property
    def _network(self) -> ElmNetwork:
        return ElmNetwork(self.center, self.scale, self.input_weights, self.biases, self.output_weights)

    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        return self._network.compute_scores(standardize_rows(rows, self.scaling))


_BUILT_IN = {"trees": lambda: TreeLearner, "linear": lambda: LinearLearner, "elm": lambda: ElmLearner}
LEARNERS = Registry[type[Learner]]("pilotd.learners", "learner", _BUILT_IN)
"""By the name that a model file stores."""
