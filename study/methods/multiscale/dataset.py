"""The feature rows of a study, with their labels."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

lazy from ....models.multiscale.recipe import MultiscaleRecipe
lazy from ...data.manifest import StudyFlight

type Task = Literal["classification", "forecast", "regression"]

REGRESSION_LABEL = "value"
"""The only label of a regression."""


class ForecastEvents(NamedTuple):
    """The events to forecast, sorted by flight and time. Each array has shape (events,)."""

    flight_indices: np.ndarray = np.empty(0, np.int64)
    times: np.ndarray = np.empty(0)
    """Seconds from the flight's first sample."""
    classes: np.ndarray = np.empty(0, np.int64)
    """Indices into `RowDataset.labels`, from 1."""


class TimedLabels(NamedTuple):
    """Labelled rows without features. The fields are those of `RowDataset`."""

    task: Task
    labels: Sequence[str]
    ends: np.ndarray
    flight_indices: np.ndarray
    participants: np.ndarray
    classes: np.ndarray
    targets: np.ndarray
    window: float
    step: float
    horizon: float = 0.0

    @property
    def labelled_mask(self) -> np.ndarray:
        return self.classes >= 0


@dataclass(frozen=True)
class RowDataset:
    """Each array has an entry for every step, labelled or not, flight by flight in order of time."""

    recipe: MultiscaleRecipe
    task: Task
    labels: tuple[str, ...]
    """For a forecast, index 0 is "none". A regression has only `REGRESSION_LABEL`."""
    horizon: float
    """Seconds; 0 unless `task` is "forecast"."""
    rows: np.ndarray
    """Shape (rows, `recipe.columns`), with NaN where a feature is unavailable."""
    present: np.ndarray
    """Shape (rows, `recipe.signals`)."""
    ends: np.ndarray
    """Seconds from the first sample of the row's flight."""
    flight_indices: np.ndarray
    participants: np.ndarray
    classes: np.ndarray
    """Indices into `labels`; -1 without a label. In a regression, 1 for a high target and 0 for a low one,
    which only stratifies the folds."""
    targets: np.ndarray
    """The values of a regression; otherwise NaN."""
    events: ForecastEvents = field(default_factory=ForecastEvents)
    """All events, including those that no labelled row precedes."""
    event_ages: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For a forecast, the seconds since the last event or, before the first, since the flight began."""
    window: float = 0.0
    """The seconds of a labelled interval that lie behind each labelled row."""
    study_flights: tuple[StudyFlight, ...] = ()
    """By flight index."""
    invalid_counts: Counter[str] = field(default_factory=Counter)
    """The number of rows without any signal by reason, apart from warming up."""

    @property
    def step(self) -> float:
        """The seconds between rows."""
        return self.recipe.step

    @cached_property
    def labelled_mask(self) -> np.ndarray:
        """The mask of the rows that have a label. Each of them has at least one signal."""
        return self.classes >= 0

    @cached_property
    def restart_mask(self) -> np.ndarray:
        """The mask of the rows that do not directly follow another of their flight."""
        is_new_flight = np.diff(self.flight_indices, prepend=-1) != 0
        return is_new_flight | (np.diff(self.ends, prepend=0) > 1.5 * self.recipe.step)

    def count_labelled_rows(self) -> dict[str, int]:
        """Return the number of rows of each label."""
        classes = self.classes[self.labelled_mask] * (self.task != "regression")
        return dict(zip(self.labels, np.bincount(classes, minlength=len(self.labels)).tolist(), strict=True))

    def shuffle_labels(self, seed: int, mask: np.ndarray | None = None) -> RowDataset:
        """Return a copy in which the labels of the labelled rows, or of those in `mask`, are permuted."""
        indices = np.flatnonzero(self.labelled_mask if mask is None else mask & self.labelled_mask)
        order = np.arange(len(self.classes))
        order[indices] = np.random.default_rng(seed).permutation(indices)
        return dataclasses.replace(self, classes=self.classes[order], targets=self.targets[order])
