"""When a forecast raises an alert, and which alerts came true. Times are in seconds."""

import math

import numpy as np

from ...core.tolerances import TIME_TOLERANCE
lazy from ...kernels import trees as kernels


def create_alert_state(label_count: int) -> np.ndarray:
    """Return the initial `state` of `detect_alerts`."""
    return np.zeros((2, label_count), np.int64)


def detect_alerts(
    probabilities: np.ndarray,
    alert_mask: np.ndarray,
    restarts: np.ndarray,
    threshold: float,
    horizon_steps: float,
    state: np.ndarray | None = None,
) -> np.ndarray:
    """Return the label index of the alert at each step, or -1.

    `probabilities` (steps, labels) starts with "none", and is NaN at invalid steps. The most probable event raises
    an alert when it reaches `threshold`. That label raises the next one only after it has fallen below `threshold`
    and `horizon_steps` have passed. Outside `alert_mask`, each probability counts as 0. `state` is updated in place,
    and cleared where `restarts` is true.
    """
    state = create_alert_state(probabilities.shape[1]) if state is None else state
    labels, steps = probabilities[:, 1:].argmax(axis=1) + 1, math.ceil(horizon_steps - TIME_TOLERANCE)
    return kernels.detect_alerts(labels, probabilities, alert_mask, restarts, float(threshold), steps, state)


def match_alerts(
    alert_times: np.ndarray,
    alert_labels: np.ndarray,
    event_times: np.ndarray,
    event_labels: np.ndarray,
    horizon: float,
) -> np.ndarray:
    """Return the index of the event that each alert foresaw, or -1 for a false alarm. `alert_times` ascend.

    An alert foresees the first event of its label that follows it within `horizon`, unless an earlier alert did.
    """
    matches = np.full(len(alert_times), -1)
    for label in np.intersect1d(alert_labels, event_labels):
        alerts, events = np.flatnonzero(alert_labels == label), np.flatnonzero(event_labels == label)
        events = events[np.argsort(event_times[events], kind="stable")]
        times = np.append(event_times[events], np.inf)
        following = times.searchsorted(alert_times[alerts] + TIME_TOLERANCE, "right")
        is_true = times[following] - alert_times[alerts] <= horizon + TIME_TOLERANCE
        is_true[1:] &= ~(is_true[:-1] & (following[1:] == following[:-1]))
        matches[alerts[is_true]] = events[following[is_true]]
    return matches
