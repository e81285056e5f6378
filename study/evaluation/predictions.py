"""A saved model's predictions on a study, as each method returns them for scoring."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Prediction(NamedTuple):
    """A model's valid result for one window, sequence or warning."""

    participant: str
    file: str
    """The path of its flight; empty for a row of a table."""
    label: str | float
    """The true label, or the target of a regression; empty if there is none."""
    predicted: str | float
    """Any value that is not one of the model's labels counts as "unknown"."""
    scores: Mapping[str, float]
    start: float | None = None
    """Seconds from the recording's first sample, like `end`."""
    end: float | None = None
    alert: str = ""
    """The event of the alert that a forecast raised with this result, if any."""
    event_age: float | None = None
    """For a forecast, the seconds since the last event."""


class StudyPredictions(NamedTuple):
    """All results of a model on a study."""

    labels: Sequence[str]
    """Those that the model knows."""
    rows: list[Prediction]
    invalid_counts: Mapping[str, int]
    """The number of invalid results by reason."""
    row_noun: str
    """What the rows are, such as "windows"."""
    task: str = ""
    """With "classification" or "forecast", `scores` are probabilities and get an AUC. Or "regression"."""
    details: Mapping[str, Any] = {}
    """Further keys of the report."""
