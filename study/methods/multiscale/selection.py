"""Chooses the learner and the smoothing from held-out outputs."""

import math

import numpy as np

from ....models.multiscale.model import smooth_valid_outputs
from .calibration import Calibration, Calibrator
from .thresholds import find_restarts
from .trainer import LearnerKey, Trainer

SMOOTHING_TIMES = (0.0, 2.0, 5.0, 10.0)
"""The candidate time constants, in seconds, except for forecasts."""
AVERAGE = "average"
"""The mean of the calibrated outputs of the trees and the linear learner."""


def choose_weights(
    outputs: dict[LearnerKey, np.ndarray], calibrator: Calibrator, groups: np.ndarray, is_free: bool
) -> tuple[str, dict[LearnerKey, float], dict[str, float]]:
    """Return the selected learner's name, the weights of its members, and each candidate's held-out loss.

    The average is the default. If `is_free`, a learner replaces it whose loss is lower by over one standard error
    between `groups`.
    """
    calibrations = {key: calibrator.calibrate_outputs(values) for key, values in outputs.items()}
    best_keys = {key[0]: key for key in sorted(calibrations, key=lambda key: -calibrations[key].loss)}
    candidates = {
        name: ({key: calibrations[key].scale}, calibrations[key]) for name, key in best_keys.items()
    }
    selected_name = "linear" if "linear" in candidates else next(iter(candidates))
    if {"trees", "linear"} <= candidates.keys():
        weights = {key: calibrations[key].scale / 2 for key in (best_keys["trees"], best_keys["linear"])}
        average = np.sum([weight * outputs[key] for key, weight in weights.items()], axis=0)
        selected_name, candidates[AVERAGE] = AVERAGE, (weights, calibrator.calibrate_outputs(average))
    best = min(candidates, key=lambda name: candidates[name][1].loss)
    if is_free and _is_better(candidates[best][1], candidates[selected_name][1], groups):
        selected_name = best
    return (
        selected_name,
        candidates[selected_name][0],
        {name: item.loss for name, (_, item) in sorted(candidates.items())},
    )


def _is_better(candidate: Calibration, default: Calibration, groups: np.ndarray) -> bool:
    gains = np.bincount(np.unique(groups, return_inverse=True)[1], default.row_losses - candidate.row_losses)
    return len(gains) > 1 and bool(gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)))


def choose_smoothing(
    trainer: Trainer,
    mask: np.ndarray,
    outputs: np.ndarray,
    calibrator: Calibrator,
    groups: np.ndarray,
    smoothing: float | None,
) -> tuple[float, Calibration]:
    """Return the time constant for `outputs`, which has a row for each one in `mask`, and its calibration.

    Unless `smoothing` gives it, a longer one delays the results, so it must lower the loss by over one
    standard error between `groups`.
    """
    dataset, positions = trainer.dataset, np.flatnonzero(mask).searchsorted(calibrator.indices)
    valid, restarts = (
        (dataset.present[mask] & trainer.model.used_signals).any(axis=1),
        find_restarts(dataset, mask),
    )
    candidates = SMOOTHING_TIMES[:1] if dataset.task == "forecast" else SMOOTHING_TIMES
    choices: list[tuple[float, Calibration]] = []
    for seconds in candidates if smoothing is None else [smoothing]:
        smoothed = smooth_valid_outputs(outputs, valid, restarts, dataset.recipe.step, seconds)
        calibration = calibrator.calibrate_outputs(smoothed[positions])
        if not choices or _is_better(calibration, choices[-1][1], groups):
            choices.append((seconds, calibration))
    return choices[-1]
