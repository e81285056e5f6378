"""Prediction by tree ensembles and linear models, and the state machine of forecast alerts.

No kernel checks bounds: `models/multiscale/learners.py` validates the arrays. A row's result does not depend on
its batch.
"""

import math
from typing import Any

import numpy as np
from numba import njit

from .jit import jit_inline

LEAF = -1
"""The column index of a leaf node."""
COLUMN, LEFT, RIGHT, MISSING = range(4)
"""The fields of a node: the column that it tests, and its child if that is <= the threshold, greater, or NaN."""
_BLOCK_ROWS = 64


@jit_inline
def _get_child(nodes: np.ndarray, thresholds: np.ndarray, node: int, value: Any) -> int:
    return nodes[node, LEFT + (value > thresholds[node]) + 2 * math.isnan(value)]


@njit(cache=True, nogil=True)
def add_tree_outputs(
    rows: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    outputs: np.ndarray,
) -> None:
    """Add each tree's leaf value for `rows` (rows, columns) to `outputs` (rows, outputs).

    `roots` (trees, 2) has each tree's first node and output index. `nodes` has shape (nodes, 4), and `thresholds`
    and `values` (nodes,).
    """
    for start in range(0, len(rows), _BLOCK_ROWS):
        for tree in range(len(roots)):
            for i in range(start, min(start + _BLOCK_ROWS, len(rows))):
                node = roots[tree, 0]
                while nodes[node, COLUMN] != LEAF:
                    node = _get_child(nodes, thresholds, node, rows[i, nodes[node, COLUMN]])
                outputs[i, roots[tree, 1]] += values[node]


@njit(cache=True, nogil=True)
def add_path_contributions(
    row: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    thresholds: np.ndarray,
    values: np.ndarray,
    contributions: np.ndarray,
) -> None:
    """Add the change of node value at each split on the paths of `row` to `contributions` (columns, outputs)."""
    for tree in range(len(roots)):
        node = roots[tree, 0]
        while nodes[node, COLUMN] != LEAF:
            column = nodes[node, COLUMN]
            child = _get_child(nodes, thresholds, node, row[column])
            contributions[column, roots[tree, 1]] += values[child] - values[node]
            node = child


@njit(cache=True, nogil=True, error_model="numpy")
def standardize_rows(rows: np.ndarray, center: np.ndarray, scale: np.ndarray, limit: float) -> np.ndarray:
    """Return `(rows - center) / scale`, clipped to +-`limit`, with 0 for NaN."""
    out = np.empty(rows.shape)
    for i in range(len(rows)):
        for j in range(len(center)):
            value = (rows[i, j] - center[j]) / scale[j]
            out[i, j] = 0.0 if math.isnan(value) else min(max(value, -limit), limit)
    return out


@njit(cache=True, nogil=True)
def multiply_rows(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `rows @ weights`. Unlike in BLAS, the order of summation does not depend on the row count."""
    out = np.empty((len(rows), weights.shape[1]))
    for i in range(len(rows)):
        for k in range(weights.shape[1]):
            total = 0.0
            for j in range(len(weights)):
                total += rows[i, j] * weights[j, k]
            out[i, k] = total
    return out


@njit(cache=True, nogil=True)
def detect_alerts(
    labels: np.ndarray,
    probabilities: np.ndarray,
    alert_mask: np.ndarray,
    restarts: np.ndarray,
    threshold: float,
    refractory_steps: int,
    state: np.ndarray,
) -> np.ndarray:
    """Return the label index of each row's alert, or -1.

    `labels` (rows,) has each row's most probable event, and `probabilities` (rows, labels) is NaN in invalid rows.
    `state` (2, labels) has the steps left of each label's refractory period, and 1 while its probability has not
    fallen below `threshold` since its last alert. It is cleared where `restarts` is true. A row outside `alert_mask`
    counts as below `threshold`.
    """
    alerts = np.full(len(labels), -1)
    for i in range(len(labels)):
        for k in range(probabilities.shape[1]):
            state[0, k] = 0 if restarts[i] else max(state[0, k] - 1, 0)
            if restarts[i] or not alert_mask[i] or probabilities[i, k] < threshold:
                state[1, k] = 0
        label = labels[i]
        if (
            alert_mask[i]
            and probabilities[i, label] >= threshold
            and not (state[0, label] or state[1, label])
        ):
            alerts[i], state[0, label], state[1, label] = label, refractory_steps, 1
    return alerts
