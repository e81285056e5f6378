"""The model type `multiscale`: a weighted sum of learners on multi-scale features of any signals."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import msgspec
import numpy as np

from ...bus.publisher import Sink
from ...core.errors import InputError
from ..elm.model import compute_softmax, smooth_outputs
from ..savable import SavableModel
from ..weights import check_names
from ..windowed.recipe import SignalSettings
from .alerts import create_alert_state, detect_alerts
from .learners import LEARNERS, Learner, convert_field
from .recipe import MultiscaleRecipe
lazy from .recognizer import MultiscaleRecognizer

Task = Literal["classification", "forecast", "regression"]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e9)]
_BLOCK_ROWS = 2048
_ARRAY_KEYS = ("offsets", "used_signals", "supported_subsets")


class WeightedLearner(NamedTuple):
    """A term of a model's outputs. `name` is the learner's type in `LEARNERS`."""

    name: str
    weight: float
    learner: Learner

    def to_tree(self) -> dict[str, Any]:
        """Return arrays and JSON values. Raise `InputError` if the learner's type is not registered."""
        if self.name not in LEARNERS.loaders:
            raise InputError(
                f"Cannot store the estimator {self.name}: a model file holds only arrays and JSON. "
                "Add it to the entry-point group pilotd.learners, as docs/how-to/extend.md describes."
            )
        return {"name": self.name, "weight": self.weight, "fields": self.learner.to_tree()}

    @classmethod
    def from_tree(cls, tree: dict[str, Any], column_count: int, output_count: int) -> Self:
        """Invert `to_tree`. Raise `ValueError` unless the learner has `column_count` and `output_count`."""
        learner = LEARNERS.load(tree["name"])(**tree["fields"])
        learner.check_shape(column_count, output_count)
        if not math.isfinite(weight := float(tree["weight"])):
            raise ValueError(f"learner {tree['name']!r} has weight={weight}")
        return cls(tree["name"], weight, learner)


class ModelOutputs(NamedTuple):
    """A model's results for successive steps."""

    values: np.ndarray
    """Probabilities, shape (steps, labels), or ratings, shape (steps, 1). NaN where invalid."""
    valid: np.ndarray
    alerts: np.ndarray
    """The label index of each step's alert, or -1."""
    alert_mask: np.ndarray
    """The steps at which an alert is permitted."""


class _StoredSettings(msgspec.Struct):
    recipe: MultiscaleRecipe
    task: Task
    labels: tuple[str, ...]
    horizon: _Seconds | None
    smoothing: _Seconds
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None
    event_patterns: tuple[tuple[str, str | None], ...]
    training: dict[str, Any]


@dataclass(frozen=True, eq=False)
class MultiscaleModel(SavableModel):
    """Trained learners with their recipe and calibration, as a `registry.Model`."""

    recipe: MultiscaleRecipe
    task: Task
    labels: tuple[str, ...]
    """For a forecast, the first is "none"."""
    horizon: float | None
    """How many seconds a forecast looks ahead."""
    learners: tuple[WeightedLearner, ...]
    offsets: np.ndarray
    """Added to the weighted sum of the learners, shape (outputs,)."""
    used_signals: np.ndarray
    """The mask of the recipe's signals whose columns the learners receive."""
    supported_subsets: np.ndarray
    """Masks, shape (subsets, signals). A result is valid if all the signals of any one of them are present."""
    smoothing: float = 0.0
    """The time constant of the moving average of the outputs, in seconds."""
    threshold: float | None = None
    """The probability at which a forecast raises an alert, or None if it raises none."""
    gate: WeightedLearner | None = None
    """Its second output exceeds its first at rows like those that had a label in training. Only those raise alerts."""
    event_patterns: tuple[tuple[str, str | None], ...] = ()
    """For a forecast of markers, each pattern and its label, as `core.patterns.find_label` takes them."""
    training: dict[str, Any] = field(default_factory=dict)
    """The training settings and scores."""

    def __post_init__(self) -> None:
        signal_count = len(self.recipe.signal_names)
        convert_field(self, "offsets", (1 if self.task == "regression" else len(self.labels),))
        convert_field(self, "used_signals", (signal_count,), bool)
        convert_field(self, "supported_subsets", (None, signal_count), bool)

    @property
    def signals(self) -> tuple[SignalSettings, ...]:
        return self.recipe.signals

    @cached_property
    def _columns(self) -> np.ndarray:
        return np.flatnonzero(self.used_signals[self.recipe.column_signals])

    @cached_property
    def _column_signals(self) -> np.ndarray:
        return np.asarray(self.recipe.column_signals)[self._columns]

    @cached_property
    def _membership(self) -> np.ndarray:
        return (np.arange(len(self.used_signals))[:, None] == self._column_signals).astype(np.float64)

    def select_inputs(self, rows: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return the columns of `rows` that the learners receive, with NaN for signals that are not `present`."""
        inputs = rows.take(self._columns, axis=1).astype(np.float64, copy=False)
        inputs[~present.take(self._column_signals, axis=1) | np.isinf(inputs)] = np.nan
        return inputs

    def is_supported(self, present: np.ndarray) -> np.ndarray:
        """Return whether the signals in each row of `present` (rows, signals) suffice for a valid result."""
        return ~(~present @ self.supported_subsets.T).all(axis=1)

    def compute_outputs(self, rows: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return the unsmoothed log-probabilities or ratings, shape (rows, outputs), whether supported or not."""
        return self._sum_learners(self.learners, self.offsets, rows, present)

    def compute_alert_mask(self, rows: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return whether `gate` permits an alert at each of `rows`."""
        if self.gate is None:
            return np.ones(len(rows), bool)
        outputs = self._sum_learners((self.gate,), np.zeros(2), rows, present)
        return outputs[:, 1] > outputs[:, 0]

    def _sum_learners(
        self, terms: tuple[WeightedLearner, ...], offsets: np.ndarray, rows: np.ndarray, present: np.ndarray
    ) -> np.ndarray:
        outputs = offsets[None].repeat(len(rows), 0)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            inputs = self.select_inputs(rows[block], present[block])
            for _, weight, learner in terms:
                outputs[block] += weight * learner.compute_outputs(inputs)
        return outputs

    def compute_contributions(self, row: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Return each signal's contribution to `compute_outputs` for one `row`, shape (signals, outputs)."""
        inputs = self.select_inputs(row[None], present[None])[0]
        contributions = np.zeros((len(present), len(self.offsets)))
        for _, weight, learner in self.learners:
            contributions += weight * learner.compute_contributions(inputs, self._membership)
        return contributions

    def create_state(self) -> list[np.ndarray]:
        """Return the initial `state` of `predict`: that of the moving average, and that of the alerts."""
        return [np.zeros(len(self.offsets) + 1), create_alert_state(len(self.offsets))]

    def predict(
        self,
        rows: np.ndarray,
        present: np.ndarray,
        restarts: np.ndarray,
        state: list[np.ndarray] | None = None,
    ) -> ModelOutputs:
        """Return the results for the `rows` (steps, columns) of successive steps, as the daemon publishes them.

        `present` (steps, signals) is false for missing signals, and `restarts` (steps,) is true where a row does not
        follow the previous one. `state` is updated in place to continue in the next call.
        """
        average, alert_state = state or self.create_state()
        outputs = self.compute_outputs(rows, present)
        values = self.convert_outputs(outputs, self.is_supported(present), restarts, average)
        alerts, alert_mask = np.full(len(rows), -1), self.compute_alert_mask(rows, present)
        if self.threshold is not None and self.horizon:
            horizon_steps = self.horizon / self.recipe.step
            alerts = detect_alerts(values, alert_mask, restarts, self.threshold, horizon_steps, alert_state)
        return ModelOutputs(values, ~np.isnan(values[:, 0]), alerts, alert_mask)

    def convert_outputs(
        self, outputs: np.ndarray, valid: np.ndarray, restarts: np.ndarray, state: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the result of `compute_outputs` after smoothing and the softmax, and NaN where it is not `valid`."""
        valid = valid & np.isfinite(outputs).all(axis=1)
        values = smooth_valid_outputs(outputs, valid, restarts, self.recipe.step, self.smoothing, state)
        values = values if self.task == "regression" else compute_softmax(values)
        values[~valid] = np.nan
        return values

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> MultiscaleRecognizer:
        return MultiscaleRecognizer(self, name, choices, sink)

    def to_tree(self) -> dict[str, Any]:
        tree = {key: getattr(self, key) for key in (*_StoredSettings.__struct_fields__, *_ARRAY_KEYS)}
        learners, gate = [term.to_tree() for term in self.learners], self.gate and self.gate.to_tree()
        return tree | {"recipe": msgspec.to_builtins(self.recipe), "learners": learners, "gate": gate}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        settings = msgspec.structs.asdict(msgspec.convert(tree, _StoredSettings))
        model = cls(learners=(), **settings, **{key: tree[key] for key in _ARRAY_KEYS})
        column_count, output_count = len(model._columns), len(model.offsets)
        learners = tuple(
            WeightedLearner.from_tree(item, column_count, output_count) for item in tree["learners"]
        )
        gate = None if tree["gate"] is None else WeightedLearner.from_tree(tree["gate"], column_count, 2)
        model = replace(model, learners=learners, gate=gate)
        model._check_consistency()
        return model

    def _check_consistency(self) -> None:
        """Raise `ValueError` unless the model can predict. This also loads its kernels before the first step."""
        if self.task != "regression":
            check_names("labels", self.labels)
            if len(self.labels) < 2:
                raise ValueError(f"labels={self.labels}, expected at least 2")
        if (self.task == "forecast") != bool(self.horizon):
            raise ValueError(f"task={self.task!r} does not fit horizon={self.horizon}")
        if not len(self.supported_subsets) or not self.supported_subsets.any(axis=1).all():
            raise ValueError("supported_subsets is empty, or has a subset with no signal")
        row, present = np.zeros(len(self.recipe.columns)), np.ones(len(self.used_signals), bool)
        self.predict(row[None], present[None], np.ones(1, bool))
        self.compute_contributions(row, present)


def smooth_valid_outputs(
    outputs: np.ndarray,
    valid: np.ndarray,
    restarts: np.ndarray,
    step: float,
    time_constant: float,
    state: np.ndarray | None = None,
) -> np.ndarray:
    """Like `smooth_outputs`, but a row that is not `valid` gives zeros, and the average restarts after it."""
    restarts = restarts | ~valid
    restarts[1:] |= ~valid[:-1]
    smoothed = smooth_outputs(np.where(valid[:, None], outputs, 0.0), restarts, step, time_constant, state)
    if state is not None and len(valid) and not valid[-1]:
        state[:] = 0
    return smoothed
