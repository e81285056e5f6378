"""Runs a saved model of windowed features on a study."""

import math
from collections import Counter
from typing import Any

from ....daemon.engine.sinks import NullSink
from ...evaluation.predictions import Prediction, StudyPredictions
from ...options import ScoreOptions
from .dataset import extract_windows, read_inventories
lazy from ...study import Study


def predict_windows(model: Any, options: ScoreOptions, study: Study) -> StudyPredictions:
    """Return a prediction per valid window. `model` has `recipe` and `labels`, and creates a `WindowClassifier`."""
    sessions, runner, recipe = study.list_sessions(options), study.runner, model.recipe
    read_inventories(sessions, runner)  # Logs the warnings of the files.
    labeler = study.create_labeler(options, options.horizon)
    rows, invalid_counts, usable_flights = [], Counter[str](), []
    for flight, windows in extract_windows(sessions, recipe, labeler, runner):
        if windows.error:
            runner.exclude_file(flight.path, windows.error)
            continue
        usable_flights.append(flight)
        extraction, previous_end, recognizer = windows.extraction, -math.inf, None
        invalid_counts += extraction.invalid_counts
        study.excluded_trial_counts.update(windows.labelling.excluded_trial_counts)
        for end, row, label in zip(
            extraction.ends.tolist(), extraction.rows, windows.labelling.labels, strict=True
        ):
            # Live, an invalid window resets the smoothing.
            if recognizer is None or end - previous_end > 1.5 * recipe.step:
                recognizer = model.create_recognizer("score", {}, NullSink())
            probabilities, previous_end = recognizer.compute_probabilities(row), end
            scores = dict(zip(model.labels, probabilities.tolist(), strict=True))
            fields = str(label), model.labels[probabilities.argmax()], scores
            times = round(end - recipe.window, 6), round(end, 6)
            rows.append(Prediction(flight.participant, str(flight.path), *fields, *times))
    runner.report_exclusions(usable_flights)
    return StudyPredictions(model.labels, rows, invalid_counts, "windows")
