"""Fits each kind of learner to a `TrainingSample`. Only trees and a lab's own estimator need scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.optimize import minimize
lazy from sklearn.base import clone, is_classifier
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from sklearn.impute import SimpleImputer
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.utils import get_tags
lazy from threadpoolctl import threadpool_limits

from ....core.errors import InputError
from ....kernels import trees as kernels
from ....models.elm.crow_search import fit_csa_elm
from ....models.elm.model import compute_hidden_activations
from ....models.elm.network import DEFAULT_HIDDEN_SIZE, compute_class_weights, fit_elm
from ....models.multiscale.learners import (
    ElmLearner,
    Learner,
    LinearLearner,
    TrainingSample,
    TreeLearner,
    compute_scaling,
    standardize_rows,
)
from .calibration import compute_loss, encode_targets

ELM_HIDDEN_SIZE = 160
ELM_RIDGE = 0.01
"""Per row."""
MAX_SEARCH_ROWS = 4000
TREE_OPTIONS: dict[str, Any] = {
    "max_iter": 100,
    "learning_rate": 0.1,
    "max_leaf_nodes": 12,
    "max_features": 0.25,
    "max_bins": 48,
    "early_stopping": False,
    "l2_regularization": 10.0,
}
MAX_TREE_COLUMNS = 80
MAX_SCREENING_ROWS = 3000
SCREENING_OPTIONS: dict[str, Any] = {"max_iter": 30, "learning_rate": 0.2, "max_bins": 16}
_MIN_LOGIT = -12.0
"""The output for a label that the sample lacks, or whose probability is 0."""
_MAX_THRESHOLD = np.finfo(np.float64).max


def compute_sample_weights(sample: TrainingSample) -> np.ndarray:
    """Return a weight for each row, with a sum of 1 and equal totals for the classes."""
    weights = compute_class_weights(sample.targets) if sample.output_count > 1 else np.ones(len(sample.rows))
    return weights / len(weights)


def _compute_balancing_offsets(sample: TrainingSample) -> np.ndarray:
    """Return what to add to the logits of an unweighted fit to make the classes equally likely."""
    counts = np.bincount(sample.targets, minlength=sample.output_count)
    return np.where(counts, np.log(counts.max() / np.maximum(counts, 1)), _MIN_LOGIT)


def convert_boosted_trees(
    estimator: Any, output_count: int, columns: np.ndarray | None = None
) -> TreeLearner:
    """Return the raw predictions of a fitted scikit-learn `HistGradientBoosting` estimator as a learner.

    The estimator was fitted to the `columns` of the learner's rows, by default all. For two classes, the first has
    the output 0.
    """
    output_indices = getattr(estimator, "classes_", np.zeros(1, int))[-estimator.n_trees_per_iteration_ :]
    columns = np.arange(estimator.n_features_in_) if columns is None else columns
    trees = [tree.nodes for iteration in estimator._predictors for tree in iteration]
    sizes, records = [len(tree) for tree in trees], np.concatenate(trees)
    starts, is_leaf = np.cumsum([0, *sizes[:-1]]), records["is_leaf"].astype(bool)
    left, right = (records[side] + np.repeat(starts, sizes) for side in ("left", "right"))
    missing = np.where(records["missing_go_to_left"], left, right)
    nodes = np.column_stack([columns[records["feature_idx"]], left, right, missing]).astype(np.int32)
    nodes[is_leaf] = kernels.LEAF
    values, counts = records["value"].copy(), records["count"]
    for depth in reversed(range(records["depth"].max())):
        inner = np.flatnonzero(~is_leaf & (records["depth"] == depth))
        values[inner] = (
            sum(values[side[inner]] * counts[side[inner]] for side in (left, right)) / counts[inner]
        )
    intercepts = np.zeros(output_count)
    intercepts[output_indices] = estimator._baseline_prediction.ravel()
    roots = np.column_stack([starts, np.resize(output_indices, len(trees))])
    # A split of missing from present values has an infinite threshold.
    return TreeLearner(roots, nodes, np.minimum(records["num_threshold"], _MAX_THRESHOLD), values, intercepts)


def _fit_in_one_thread(estimator: Any, rows: np.ndarray, targets: np.ndarray) -> Any:
    """Folds already run in parallel. OpenMP's threads busy-wait for each other, so on busy cores they stall a fit."""
    with threadpool_limits(1, "openmp"):
        return estimator.fit(rows, targets)


def _fit_boosting(rows: np.ndarray, targets: np.ndarray, seed: int, options: dict[str, Any]) -> Any:
    is_regression = targets.dtype.kind == "f"
    estimator_type = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    # Neighbouring rows overlap, so a leaf needs more of them than of independent rows.
    leaf_size = int(np.clip(len(rows) // 100, 5, 60))
    estimator = estimator_type(**options, min_samples_leaf=leaf_size, random_state=seed)
    # scikit-learn cannot bin a column that is always NaN.
    return _fit_in_one_thread(estimator, np.where(np.isnan(rows).all(axis=0), 0.0, rows), targets)


def _screen_columns(sample: TrainingSample) -> np.ndarray:
    """Return the `MAX_TREE_COLUMNS` columns with the largest gain in a short fit to few rows."""
    if (column_count := sample.rows.shape[1]) <= MAX_TREE_COLUMNS:
        return np.arange(column_count)
    rows = slice(None, None, -(-len(sample.rows) // MAX_SCREENING_ROWS))
    options = TREE_OPTIONS | SCREENING_OPTIONS
    options["max_iter"] = max(
        options["max_iter"] // (sample.output_count if sample.output_count > 2 else 1), 1
    )
    estimator = _fit_boosting(sample.rows[rows], sample.targets[rows], sample.seed, options)
    nodes = np.concatenate([tree.nodes for iteration in estimator._predictors for tree in iteration])
    gains = np.bincount(nodes["feature_idx"], np.where(nodes["is_leaf"], 0, nodes["gain"]), column_count)
    return np.sort(np.argsort(-gains, kind="stable")[:MAX_TREE_COLUMNS])


def fit_trees(sample: TrainingSample) -> TreeLearner:
    """Return gradient-boosted trees. Their time grows with the column count, so the columns are screened first."""
    columns, options = _screen_columns(sample), dict(TREE_OPTIONS)
    if sample.output_count > 2:  # Each iteration then fits one tree for each label.
        options |= {"max_iter": options["max_iter"] // 2, "learning_rate": 1.5 * options["learning_rate"]}
    estimator = _fit_boosting(sample.rows[:, columns], sample.targets, sample.seed, options)
    learner = convert_boosted_trees(estimator, sample.output_count, columns)
    if sample.output_count > 1:
        learner.intercepts[:] += _compute_balancing_offsets(sample)
    return learner


def fit_linear(
    sample: TrainingSample, penalties: tuple[float, ...], base_outputs: np.ndarray | float = 0.0
) -> list[LinearLearner]:
    """Return a logistic or ridge regression for each of the descending `penalties` on the squared weights.

    A penalty is relative to the mean loss. The loss is that of the learner's outputs plus `base_outputs`.
    """
    scaling = compute_scaling(sample.rows)
    inputs = standardize_rows(sample.rows, scaling).astype(np.float32)
    targets, weights = encode_targets(sample.targets, sample.output_count), compute_sample_weights(sample)
    shape = inputs.shape[1] + 1, sample.output_count

    def compute_objective(parameters: np.ndarray, penalty: float) -> tuple[float, np.ndarray]:
        matrix = parameters.reshape(shape)
        # A product with a vector is several times faster in BLAS than one with two columns.
        outputs = np.column_stack([inputs @ column for column in matrix[:-1].T.astype(np.float32)])
        loss, errors = compute_loss(outputs + matrix[-1] + base_outputs, targets, weights)
        slopes = np.column_stack([column @ inputs for column in errors.T.astype(np.float32, "C")])
        gradient = np.vstack([slopes + penalty * matrix[:-1], errors.sum(axis=0)])
        return loss + penalty / 2 * (matrix[:-1] ** 2).sum(), gradient.ravel()

    learners, parameters = [], np.zeros(shape).ravel()
    for penalty in penalties:
        options = {"maxiter": 40, "ftol": 1e-5}
        parameters = minimize(compute_objective, parameters, (penalty,), "L-BFGS-B", True, options=options).x
        learners.append(LinearLearner(scaling, parameters.reshape(shape)[:-1], parameters.reshape(shape)[-1]))
    return learners


def fit_elm_learner(sample: TrainingSample, *, search: bool = False) -> ElmLearner:
    """Return an ELM on imputed inputs. With `search`, a crow search chooses its hidden layer."""
    scaling, is_regression = compute_scaling(sample.rows), sample.output_count == 1
    inputs = standardize_rows(sample.rows, scaling)
    classes = (sample.targets > np.median(sample.targets)).astype(int) if is_regression else sample.targets
    rows = slice(None, None, -(-len(inputs) // MAX_SEARCH_ROWS) if search else 1)
    arguments, ridge = (
        (inputs[rows], classes[rows], max(sample.output_count, 2)),
        ELM_RIDGE * len(classes[rows]),
    )
    fit_network, hidden_size = (fit_csa_elm, DEFAULT_HIDDEN_SIZE) if search else (fit_elm, ELM_HIDDEN_SIZE)
    network = fit_network(*arguments, hidden=hidden_size, ridge=ridge, balanced=True, seed=sample.seed)
    # Near equal probabilities, a log-probability changes by the label count times the probability.
    output_weights = network.output_weights * sample.output_count
    if is_regression:
        hidden = compute_hidden_activations(network, inputs)
        gram = hidden.T @ hidden + ELM_RIDGE * len(hidden) * np.eye(hidden_size)
        output_weights = np.linalg.solve(gram, hidden.T @ sample.targets[:, None])
    return ElmLearner(
        scaling, network.center, network.scale, network.input_weights, network.biases, output_weights
    )


@dataclass(frozen=True, eq=False)
class EstimatorLearner(Learner):
    """A fitted scikit-learn estimator. It can be cross-validated, but not stored in a model file."""

    estimator: Any
    offsets: np.ndarray

    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        estimator, outputs = self.estimator, np.zeros((len(rows), len(self.offsets)))
        if len(self.offsets) == 1:
            return np.reshape(estimator.predict(rows), (-1, 1))
        if hasattr(estimator, "predict_proba"):
            outputs[:, estimator.classes_] = np.log(estimator.predict_proba(rows) + np.exp(_MIN_LOGIT))
        elif hasattr(estimator, "decision_function"):
            scores = np.reshape(estimator.decision_function(rows), (len(rows), -1))
            outputs[:, estimator.classes_[-scores.shape[1] :]] = scores
        else:
            outputs[np.arange(len(rows)), estimator.predict(rows)] = 1
        return outputs + self.offsets


def check_estimator(estimator: Any, is_regression: bool) -> None:
    """Raise `InputError` unless `estimator` is an instance of a scikit-learn estimator that suits the task."""
    is_estimator = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    if not is_estimator or not hasattr(estimator, "predict") or is_classifier(estimator) == is_regression:
        expected = "regressor" if is_regression else "classifier"
        raise InputError(f"These labels need an instance of a scikit-learn {expected}, not {estimator!r}.")


def fit_estimator(sample: TrainingSample, estimator: Any) -> EstimatorLearner:
    """Return a fitted clone of `estimator`. If it does not accept NaN, it receives the column's mean instead."""
    estimator = clone(estimator)
    seeds = [
        key for key, value in estimator.get_params().items() if key.endswith("random_state") and value is None
    ]
    estimator.set_params(**dict.fromkeys(seeds, sample.seed))
    is_empty = np.isnan(sample.rows).all(axis=0)
    if not get_tags(estimator).input_tags.allow_nan:
        estimator = make_pipeline(SimpleImputer(keep_empty_features=True), estimator)
    _fit_in_one_thread(estimator, np.where(is_empty, 0.0, sample.rows), sample.targets)
    if sample.output_count == 1:
        return EstimatorLearner(estimator, np.zeros(1))
    offsets = _compute_balancing_offsets(sample)
    is_balanced = any(key.endswith("class_weight") and value for key, value in estimator.get_params().items())
    is_corrected = hasattr(estimator, "predict_proba") and not is_balanced
    return EstimatorLearner(estimator, offsets if is_corrected else np.minimum(offsets, 0))
