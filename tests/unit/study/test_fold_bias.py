"""Cross-validation when base rates or mean ratings differ between participants. The data is synthetic."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from synthetic_rows import create_dataset

from pilotd.study.evaluation.cross_validation import EvaluationSettings
from pilotd.study.evaluation.metrics import compute_auc
from pilotd.study.execution.executors import SERIAL, ignore_progress
from pilotd.study.methods.multiscale.evaluation import evaluate_dataset
from pilotd.study.methods.multiscale.presentation import describe_report
from pilotd.study.methods.multiscale.record import train_scored_model
from pilotd.study.methods.multiscale.training import TrainingSettings, fit_model

SETTINGS = TrainingSettings(learner="linear", smoothing=0)


def create_ratings_with_offsets():
    """Return ratings with an amplitude of 10, plus a participant's offset that no feature reveals."""
    dataset = create_dataset("regression", participant_count=3)
    return replace(dataset, targets=dataset.targets + 20 * (dataset.flight_indices - 1))


def test_stratified_auc_is_the_mean_of_the_strata_weighted_by_pairs():
    rng = np.random.default_rng(0)
    strata, scores = rng.integers(0, 3, 300), rng.integers(0, 9, 300)
    is_positive = rng.random(300) < 0.04 * scores * strata
    masks = [strata == 1, strata == 2]
    aucs = [roc_auc_score(is_positive[mask], scores[mask]) for mask in masks]
    pair_counts = [is_positive[mask].sum() * (~is_positive[mask]).sum() for mask in masks]
    assert compute_auc(is_positive, scores, strata) == pytest.approx(np.average(aucs, weights=pair_counts))


def test_uninformative_forecast_has_an_auc_of_one_half_despite_unequal_base_rates():
    dataset = create_dataset("forecast", participant_count=3, row_count=800, noise=1000)
    rates = np.array([0.05, 0.3, 0.7])[dataset.flight_indices]
    dataset = replace(dataset, classes=(np.random.default_rng(1).random(len(rates)) < rates).astype(int))
    dataset = replace(dataset, event_ages=dataset.ends % 7)
    report = evaluate_dataset(dataset, SETTINGS, EvaluationSettings(), has_ablation=False)
    for result in (report["models"] | report["baselines"]).values():
        assert result["auc"] == pytest.approx(0.5, abs=0.05)
    model = report["models"]["multiscale"]
    cells = next(line for line in describe_report(report) if line.startswith("multiscale  ")).split()
    assert cells[1:3] == [f"{model['auc']:.3f}", f"{np.mean(list(model['auc_by_unit'].values())):.3f}"]
    assert (
        train_scored_model(dataset, SETTINGS, 0, SERIAL, ignore_progress).training["score"]["auc"]
        == report["auc"]
    )


def test_uninformative_regression_has_no_correlation_despite_offsets():
    dataset = create_ratings_with_offsets()
    report = evaluate_dataset(dataset, SETTINGS, EvaluationSettings())
    assert report["ablation"]["groups"]["noise"]["alone"] == pytest.approx(0, abs=0.15)
    assert report["baselines"]["mean"]["correlation"] is None
    assert report["correlation"] > 0.2


def test_offsets_between_participants_do_not_shrink_a_regression_to_a_constant():
    dataset, unseen = create_ratings_with_offsets(), create_dataset("regression", seed=1)
    model = fit_model(dataset, dataset.labelled_mask, SETTINGS, 0)
    values = model.predict(unseen.rows, unseen.present, unseen.restart_mask).values[:, 0]
    assert np.polyfit(values, unseen.targets, 1)[0] == pytest.approx(1, abs=0.2)


def test_report_gives_the_reason_why_a_participant_is_not_scored():
    dataset = create_dataset("classification", participant_count=4)
    dataset.present[dataset.flight_indices == 0, :2] = False
    report = evaluate_dataset(dataset, SETTINGS, EvaluationSettings(), has_ablation=False)
    assert "Left out 400 invalid rows (too few signals)." in describe_report(report)
