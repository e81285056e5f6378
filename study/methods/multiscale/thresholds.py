"""Scores the alerts of a forecast, and chooses their threshold from a budget of false alarms.

An alert is true if an event of its label follows within the horizon, and no earlier alert was for that event. Every
other alert is a false alarm, also at a row without a label. An event is foreseen if a true alert was for it, so one
alert foresees at most one event. Each array argument has an entry for every row of the dataset.
"""

import math
from typing import Any

import numpy as np

from ....core.tolerances import TIME_TOLERANCE
from ....models.multiscale.alerts import detect_alerts, match_alerts
from .dataset import RowDataset

MAX_BUDGET_FACTOR = 1.5
"""The false alarm rate plus two standard errors stays within this multiple of the budget."""
_QUANTILES = 1 - np.geomspace(1e-4, 0.9, 50)
_FIXED_THRESHOLDS = 1 / (1 + np.exp(-np.linspace(-3, 6, 61)))


def include_unlabelled_rows(dataset: RowDataset, mask: np.ndarray) -> np.ndarray:
    """Return the labelled rows in `mask`, and the unlabelled rows whose previous labelled row is one of those.

    Rows before the first labelled row of a flight go with that row.
    """
    labelled, flights = np.flatnonzero(dataset.labelled_mask), dataset.flight_indices
    if not len(labelled):
        return np.zeros(len(mask), bool)
    counts = dataset.labelled_mask.cumsum()
    previous, following = labelled[np.maximum(counts - 1, 0)], labelled[np.minimum(counts, len(labelled) - 1)]
    owners = np.where(flights[previous] == flights, previous, following)
    return mask[owners] & (flights[owners] == flights)


class _AlertScorer:
    """Scores alerts at the rows in `mask`, on one time axis for all flights."""

    def __init__(self, dataset: RowDataset, mask: np.ndarray, valid: np.ndarray) -> None:
        self._horizon, events, step = dataset.horizon, dataset.events, dataset.recipe.step
        period = max(dataset.ends.max(initial=0), events.times.max(initial=0)) + 2 * (self._horizon + step)
        self._times = (dataset.ends + period * dataset.flight_indices)[mask]
        self._event_times, self._event_classes = events.times + period * events.flight_indices, events.classes
        # An event counts if a row in `mask`, valid or not, is the last one before it.
        previous = np.append(-np.inf, self._times)[
            self._times.searchsorted(self._event_times - TIME_TOLERANCE)
        ]
        self._is_counted = self._event_times - previous <= step + 2 * TIME_TOLERANCE
        self.minutes = np.count_nonzero(valid & mask) * step / 60

    def match_alerts(self, alerts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices in `alerts` of the false alarms, and the lead time of each event foreseen."""
        indices = np.flatnonzero(alerts >= 0)
        times = self._times[indices]
        matches = match_alerts(times, alerts[indices], self._event_times, self._event_classes, self._horizon)
        events = matches[matches >= 0]
        return indices[matches < 0], (self._event_times[events] - times[matches >= 0])[
            self._is_counted[events]
        ]

    def score_alerts(self, alerts: np.ndarray) -> dict[str, Any]:
        """Return the result of the function `score_alerts`. `alerts` has an entry for each row in `mask`."""
        false_indices, lead_times = self.match_alerts(alerts)
        event_count = int(self._is_counted.sum())
        return {
            "events": event_count,
            "foreseen": len(lead_times),
            "foreseen_fraction": len(lead_times) / event_count if event_count else None,
            "median_lead_time": float(np.median(lead_times)) if len(lead_times) else None,
            "alerts": int(np.count_nonzero(alerts >= 0)),
            "false_alarms": len(false_indices),
            "minutes": float(self.minutes),
            "false_alarms_per_minute": float(len(false_indices) / self.minutes) if self.minutes else 0.0,
        }


def score_alerts(
    dataset: RowDataset, mask: np.ndarray, alerts: np.ndarray, valid: np.ndarray | None = None
) -> dict[str, Any]:
    """Return the counts of events, events foreseen and false alarms in `mask`, and the median lead time in seconds.

    The rate of false alarms is per minute of `valid` rows, by default those with any signal. Events count whether
    or not the result before them was valid.
    """
    valid = dataset.present.any(axis=1) if valid is None else valid
    return _AlertScorer(dataset, mask, valid).score_alerts(alerts[mask])


def compute_alert_curve(
    dataset: RowDataset, mask: np.ndarray, values: np.ndarray, alert_mask: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Return `score_alerts` for descending thresholds on the probabilities `values`, which are NaN where invalid.

    Each entry also has its `threshold`, and the `standard_error` of its false alarm rate: that of a Poisson count
    or that between participants, whichever is larger. The curve ends where the false alarms peak, since a still lower
    threshold is seldom crossed from below. `alert_mask` has the rows that may raise an alert, by default all.
    """
    valid = ~np.isnan(values[:, 0])
    if not (valid & mask).any():
        return []
    scorer, restarts = _AlertScorer(dataset, mask, valid), find_restarts(dataset, mask)
    values, valid, alert_mask = values[mask], valid[mask], (mask if alert_mask is None else alert_mask)[mask]
    names, groups = np.unique(dataset.participants[mask], return_inverse=True)
    time_fractions = np.bincount(groups, valid) / valid.sum()
    thresholds = np.append(
        np.quantile(values[valid, 1:].max(axis=1) * alert_mask[valid], _QUANTILES), _FIXED_THRESHOLDS
    )
    curve = []
    for threshold in np.unique(thresholds[thresholds > 0])[::-1].tolist():
        alerts = detect_alerts(values, alert_mask, restarts, threshold, dataset.horizon / dataset.recipe.step)
        counts = np.bincount(groups[scorer.match_alerts(alerts)[0]], minlength=len(names))
        variance = ((counts - counts.sum() * time_fractions) ** 2).sum() * len(names) / max(len(names) - 1, 1)
        error = math.sqrt(max(variance, counts.sum())) / scorer.minutes
        curve.append({"threshold": threshold, **scorer.score_alerts(alerts), "standard_error": float(error)})
    peaks = (
        max(reversed(range(len(curve))), key=lambda i: curve[i][key]) for key in ("false_alarms", "foreseen")
    )
    return curve[: max(peaks) + 1]


def find_restarts(dataset: RowDataset, mask: np.ndarray) -> np.ndarray:
    """Return, for each row in `mask`, whether it does not directly follow another such row."""
    return (dataset.restart_mask | ~np.roll(mask, 1))[mask]


def choose_threshold(curve: list[dict[str, Any]], max_false_alarms: float) -> dict[str, Any] | None:
    """Return the entry of `curve` that foresees most events within `max_false_alarms` per minute, if there is one.

    Thresholds below the first that exceeds the budget are not considered. Among equals, it returns the middle one
    of those with the fewest false alarms.
    """
    admissible = []
    for point in curve:
        rate = point["false_alarms_per_minute"]
        if (
            rate > max_false_alarms
            or rate + 2 * point["standard_error"] > MAX_BUDGET_FACTOR * max_false_alarms
        ):
            break
        admissible.append(point)
    keys = [(point["foreseen"], -point["false_alarms"]) for point in admissible]
    best = [point for point, key in zip(admissible, keys, strict=True) if key == max(keys) and key[0]]
    return best[len(best) // 2] if best else None
