"""Synthetic feature rows. The signals `strong` and `copy` carry the label, and `noise` does not."""

import numpy as np

from pilotd.models.multiscale.recipe import ColumnSettings, InputSettings, MultiscaleRecipe
from pilotd.study.methods.multiscale.dataset import ForecastEvents, RowDataset

SIGNAL_NAMES = ("strong", "copy", "noise")
STEP, HORIZON = 0.5, 2.0
FEATURES = (ColumnSettings("value", "last", 0), ColumnSettings("value", "mean", 2))
RECIPE = MultiscaleRecipe(
    tuple(
        InputSettings(name, "other", 2.0, role=name, group=name, features=FEATURES) for name in SIGNAL_NAMES
    ),
    STEP,
)


def create_dataset(task, participant_count=6, row_count=400, seed=0, noise=0.6):
    """Return `row_count` rows for each participant. States alternate every 50 rows, and events are 10 s apart."""
    rng, total = np.random.default_rng(seed), participant_count * row_count
    flights, ends = np.arange(total) // row_count, (np.arange(total) % row_count + 1) * STEP
    classes, targets, events = np.arange(total) // 50 % 2, np.full(total, np.nan), ForecastEvents()
    labels, level = ("low", "high"), classes
    if task == "regression":
        level = np.sin(ends / 10)
        labels, classes, targets = ("value",), (level > 0).astype(int), 50 + 10 * level
    elif task == "forecast":
        indices = np.arange(0, total, 20) + rng.integers(8, 16, total // 20)
        events = ForecastEvents(flights[indices], ends[indices], np.ones(len(indices), int))
        labels, classes = ("none", "press"), np.zeros(total, int)
        classes[(indices[:, None] - np.arange(1, round(HORIZON / STEP) + 1)).ravel()] = 1
        level = classes
    rows = rng.normal(level[:, None] * [1, 1, 1, 1, 0, 0], noise)
    horizon, present = HORIZON * (task == "forecast"), np.ones((total, len(SIGNAL_NAMES)), bool)
    return RowDataset(
        RECIPE,
        task,
        labels,
        horizon,
        rows,
        present,
        ends,
        flights,
        flights.astype(str),
        classes,
        targets,
        events,
    )
