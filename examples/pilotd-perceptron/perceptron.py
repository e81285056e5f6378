"""A lab's own learner: a multi-layer perceptron, fitted by scikit-learn and run by NumPy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
lazy from sklearn.neural_network import MLPRegressor

from pilotd.models.elm.network import compute_class_weights
from pilotd.models.multiscale.learners import Learner, TrainingSample, compute_scaling, standardize_rows

EPOCH_COUNT = 20


@dataclass(frozen=True, eq=False)
class PerceptronLearner(Learner):
    """The model file stores these fields, so they are arrays and JSON values."""

    scaling: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]

    @classmethod
    def fit_sample(cls, sample: TrainingSample) -> Self:
        scaling, targets, row_weights = compute_scaling(sample.rows), sample.targets, None
        if sample.output_count > 1:
            targets, row_weights = np.eye(sample.output_count)[targets], compute_class_weights(targets)
        inputs = standardize_rows(sample.rows, scaling)
        network = MLPRegressor(hidden_layer_sizes=(32,), learning_rate_init=0.01, random_state=sample.seed)
        for _ in range(EPOCH_COUNT):
            network.partial_fit(inputs, targets, sample_weight=row_weights)
        return cls(scaling, network.coefs_, network.intercepts_)

    def compute_outputs(self, rows: np.ndarray) -> np.ndarray:
        hidden = np.maximum(standardize_rows(rows, self.scaling) @ self.weights[0] + self.biases[0], 0)
        return hidden @ self.weights[1] + self.biases[1]
