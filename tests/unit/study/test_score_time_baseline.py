"""The elapsed-time baseline of `pilotd score`, on synthetic predictions."""

from itertools import product

import pytest

from pilotd.study.evaluation.model_score import build_score_report, describe_score
from pilotd.study.evaluation.predictions import Prediction, StudyPredictions

LABELS = ("rest", "task")


def score_perfect_model(schedules, labels=LABELS, task="classification"):
    """Return the report for one flight per participant. Each entry of a schedule labels 300 s."""
    rows = [
        Prediction(
            f"P{index}", f"{index}.xdf", label, label, {name: name == label for name in labels}, t - 10, t
        )
        for index, schedule in enumerate(schedules)
        for block, label in enumerate(schedule)
        for t in range(300 * block + 10, 300 * block + 300)
    ]
    return build_score_report(StudyPredictions(labels, rows, {}, "windows", task), [], None)


@pytest.mark.parametrize(("participant_count", "min_score"), [(1, 0.75), (6, 0.95)])
def test_model_does_not_beat_elapsed_time_if_the_order_is_fixed(participant_count, min_score):
    report = score_perfect_model([LABELS] * participant_count)
    baseline = report["baselines"]["elapsed time"]
    assert baseline["balanced_accuracy"] > min_score and baseline["auc"] > min_score
    assert not report["models"]["model"]["against"]["elapsed time"]["beats"]
    assert any(line.startswith("baseline: elapsed time") for line in describe_score(report))


def test_model_beats_elapsed_time_if_the_order_is_counterbalanced():
    report = score_perfect_model([LABELS, LABELS[::-1]] * 5)
    assert report["baselines"]["elapsed time"]["balanced_accuracy"] < 0.6
    assert report["models"]["model"]["against"]["elapsed time"]["beats"]


def test_baseline_exists_if_a_participant_has_one_label():
    assert "elapsed time" in score_perfect_model([LABELS, ["rest"]])["baselines"]


def test_baseline_is_omitted_if_the_study_has_one_label():
    assert "elapsed time" not in score_perfect_model([["rest"], ["rest"]])["baselines"]


def test_elapsed_time_predicts_ratings_that_follow_the_clock():
    baselines = score_perfect_model([[1.0, 5.0]] * 3, ("value",), "regression")["baselines"]
    assert baselines["mean"]["mean_absolute_error"] == pytest.approx(2)
    assert baselines["elapsed time"]["mean_absolute_error"] < 0.1


def test_offsets_between_participants_give_elapsed_time_no_negative_correlation():
    schedules = [[offset, offset + 1.0] for offset in (0.0, 3.0, 6.0)]
    baseline = score_perfect_model(schedules, ("value",), "regression")["baselines"]["elapsed time"]
    # The deviations from the training mean are +-0.5, plus -4.5, 0 or 4.5 for the targets.
    assert baseline["correlation"] == pytest.approx(0.5 / (0.25 + 13.5) ** 0.5, abs=0.01)


def test_forecast_does_not_beat_the_time_since_the_last_event_if_events_are_periodic():
    labels, rows = ("none", "press"), []
    for index, t in product(range(4), range(200)):
        age = (t + 3 * index) % 16
        label = labels[age >= 12]
        scores = {name: float(name == label) for name in labels}
        rows.append(Prediction(f"P{index}", f"{index}.xdf", label, label, scores, t, t, event_age=age))
    report = build_score_report(StudyPredictions(labels, rows, {}, "windows", "forecast"), [], None)
    assert report["baselines"]["time since last event"]["auc"] == 1
    assert "model does NOT beat: time since last event." in describe_score(report)
