"""The results of grading. A `Grade` is the output of `pilotd grade --json`, so its fields are JSON keys."""

from typing import Literal, NamedTuple

import msgspec
import numpy as np


class ParameterResult(msgspec.Struct, frozen=True):
    """One parameter's contribution to a grade."""

    name: str
    share: float
    """Its fraction of the exercise's anomaly score. The shares sum to 1."""
    spans: list[tuple[float, float]]
    """The intervals in which it deviated from the normal flights, in the seconds of `Exercise.times`."""
    finding: str = ""
    """One of "high", "low", "unsteady" and "still", or empty if it did not deviate."""
    unit: str = ""


class NearestExercise(msgspec.Struct, frozen=True):
    """The library exercise that is nearest to the graded one."""

    name: str
    label: str
    comment: str
    distance: float = 0.0


class Assessment(msgspec.Struct, frozen=True):
    """One classifier's predicted label and its score for each class. A higher score is more likely."""

    label: str
    scores: dict[str, float]


class DangerProbability(msgspec.Struct, frozen=True):
    """The probability that a pilot of the graded class enters the range `low` to `high` during this task."""

    parameter: str
    low: float | None
    high: float | None
    probability: float

    def format_condition(self) -> str:
        """Return the parameter and its range as text, such as "roll below -30"."""
        limits = (f"{side} {x:g}" for side, x in (("above", self.low), ("below", self.high)) if x is not None)
        return f"{self.parameter} {' and '.join(limits)}"


class Grade(msgspec.Struct, frozen=True, kw_only=True):
    """The result of grading one exercise. docs/reference/grading.md describes each field."""

    exercise: str
    task: str
    start: float
    end: float
    label: str
    """The most likely of the library's classes, whether or not the exercise is abnormal."""
    abnormal: bool
    score: float
    threshold: float
    """The exercise is abnormal if `score` exceeds this."""
    false_alarm_rate: float
    calibration: Literal["ranks", "extrapolated"]
    """Whether `threshold` is an order statistic of the normal flights, or comes from a fitted tail."""
    p_value: float
    """From the rank among the normal flights, so at least 1 / (normal_flights + 1)."""
    normal_flights: int
    parameters: list[ParameterResult]
    """Largest share first."""
    nearest: NearestExercise
    position: tuple[float, float]
    cluster: int
    assessments: dict[str, Assessment]
    forecasts: list[DangerProbability]
    next_exercise: str | None
    warnings: list[str]


class Envelope(NamedTuple):
    """One parameter's `values`, and the normal flights' 5th, 50th and 95th percentiles at the same `times`."""

    times: np.ndarray
    values: np.ndarray
    low: np.ndarray
    median: np.ndarray
    high: np.ndarray
    unit: str


class ScalingMap(NamedTuple):
    """The library's exercises on the first two axes of the multidimensional scaling."""

    names: list[str]
    labels: list[str]
    positions: np.ndarray
    """Shape (exercises, 2)."""
