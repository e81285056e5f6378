"""Runs a saved perception model on warnings."""

import math
from collections import Counter

from ....models.perception.model import MISSED, PERCEIVED
from ....models.perception.network import ShrinkageNetwork
from ...evaluation.predictions import Prediction, StudyPredictions
from .training import compute_trial_maxima
from .windows import Trials, create_live_windows


def predict_warnings(
    network: ShrinkageNetwork, trials: Trials, invalid_counts: Counter[str]
) -> StudyPredictions:
    """Return each trial's live verdict from the gaze before its acknowledgement, and update `invalid_counts`."""
    windows, rows = create_live_windows(trials), []
    maxima = compute_trial_maxima(network.compute_probabilities(windows.rows), windows, len(trials))
    for trial, probability in zip(trials, maxima.tolist(), strict=True):
        if math.isnan(probability):
            invalid_counts["no fixations, or a missing measure"] += 1
            continue
        label = PERCEIVED if trial.perceived else MISSED
        predicted = PERCEIVED if probability >= network.threshold else MISSED
        scores = {MISSED: 1 - probability, PERCEIVED: probability}
        rows.append(Prediction(trial.participant, trial.file, label, predicted, scores))
    return StudyPredictions((MISSED, PERCEIVED), rows, invalid_counts, "warnings")
