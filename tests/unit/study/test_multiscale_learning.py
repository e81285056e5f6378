"""The learners, calibration, thresholds and signal subsets of multi-scale models. The data is synthetic."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from synthetic_rows import create_dataset
from threadpoolctl import threadpool_info, threadpool_limits

from pilotd.core.errors import InputError
from pilotd.models.archive import pack_tree, unpack_tree
from pilotd.models.elm.model import compute_softmax
from pilotd.models.file import model_from_tree, model_to_tree
from pilotd.models.multiscale.alerts import detect_alerts, match_alerts
from pilotd.models.multiscale.learners import TrainingSample, standardize_rows
from pilotd.study.methods.multiscale import fitting, thresholds
from pilotd.study.methods.multiscale.adaptation import adapt_model
from pilotd.study.methods.multiscale.dataset import ForecastEvents
from pilotd.study.methods.multiscale.training import TrainingSettings, fit_model


@pytest.fixture(autouse=True)
def use_few_trees(monkeypatch):
    monkeypatch.setitem(fitting.TREE_OPTIONS, "max_iter", 15)
    with threadpool_limits(1):
        yield


def fit_all_rows(dataset, estimator=None, **settings):
    return fit_model(dataset, dataset.labelled_mask, TrainingSettings(**settings), 0, estimator=estimator)


@cache
def get_model(task, learner="auto"):
    return fit_all_rows(create_dataset(task), learner=learner)


def predict_dataset(model, dataset):
    return model.predict(dataset.rows, dataset.present, dataset.restart_mask)


def compute_accuracy(model, dataset):
    return np.mean(predict_dataset(model, dataset).values.argmax(axis=1) == dataset.classes)


@pytest.mark.parametrize("class_count", [1, 2, 3])
def test_tree_kernel_equals_scikit_learn(class_count):
    rng = np.random.default_rng(class_count)
    rows = rng.normal(size=(900, 5)).round(1)
    targets = rows[:, 0] * rows[:, 1] + rows[:, 2]
    rows[rng.random(rows.shape) < [0.2, 0.2, 0, 0, 0]] = np.nan
    rows[targets > 1, 3] = np.nan
    if class_count == 1:
        estimator = HistGradientBoostingRegressor(max_iter=12).fit(rows[:600], targets[:600])
    else:
        classes = np.digitize(targets, [0, 1][: class_count - 1])
        estimator = HistGradientBoostingClassifier(max_iter=12).fit(rows[:600], classes[:600])
    rows[800:, 2] = np.nan  # This column was never missing in training.
    learner = fitting.convert_boosted_trees(estimator, class_count)
    expected = (estimator.predict if class_count == 1 else estimator.decision_function)(rows).reshape(900, -1)
    outputs = learner.compute_outputs(rows)
    np.testing.assert_array_equal(outputs[:, -expected.shape[1] :], expected)
    # Path contributions add up to the output, less its mean over the training rows.
    totals = [learner.compute_contributions(row, np.eye(5)).sum(axis=0) for row in rows[-5:]]
    np.testing.assert_allclose(totals, outputs[-5:] - outputs[:600].mean(axis=0), atol=1e-9)


def test_linear_learner_equals_scikit_learn():
    dataset = create_dataset("forecast", 2)
    (learner,) = fitting.fit_linear(TrainingSample(dataset.rows, dataset.classes, 2, 0), (0.1,))
    inputs = standardize_rows(dataset.rows, learner.scaling)
    # Two softmax columns of +-w/2 have half the penalty of one logistic column w.
    reference = LogisticRegression(alpha=0.1 * len(inputs) / 2, class_weight="balanced").fit(
        inputs, dataset.classes
    )
    probabilities = compute_softmax(learner.compute_outputs(dataset.rows))
    np.testing.assert_allclose(probabilities, reference.predict_proba(inputs), atol=0.01)


@pytest.mark.parametrize("learner", ["auto", "trees", "linear", "elm"])
def test_stored_model_predicts_new_people_in_any_batches(learner):
    model, dataset = get_model("classification", learner), create_dataset("classification", 1, seed=1)
    assert compute_accuracy(model, dataset) > 0.9
    dataset.present[100:110], dataset.present[200:220, 0] = False, False
    stored = model_from_tree(unpack_tree(pack_tree(model_to_tree(model))))
    state, arrays = stored.create_state(), (dataset.rows, dataset.present, dataset.restart_mask)
    single = [stored.predict(*(array[i : i + 1] for array in arrays), state).values for i in range(400)]
    np.testing.assert_array_equal(np.concatenate(single), predict_dataset(model, dataset).values)


def test_damaged_trees_are_refused_or_still_terminate():
    data, rng, refused_count = (
        pack_tree(model_to_tree(get_model("classification", "trees"))),
        np.random.default_rng(0),
        0,
    )
    dataset = create_dataset("classification", 1)
    for _ in range(60):
        tree = unpack_tree(data)
        array = tree["learners"][0]["fields"][rng.choice(["roots", "nodes"])]
        array.flat[rng.integers(array.size)] = rng.choice([-7, -1, 0, 1, 2**30])
        try:
            assert predict_dataset(model_from_tree(tree), dataset).valid.all()
        except InputError:
            refused_count += 1
    assert refused_count > 15
    tree = unpack_tree(data)
    tree["learners"][0]["fields"]["nodes"][0, 1] = 0
    with pytest.raises(InputError, match="child index"):
        model_from_tree(tree)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("labels", ["a"]),
        ("offsets", np.zeros(3)),
        ("used_signals", np.zeros(3, bool)),
        ("smoothing", -1),
        ("task", "forecast"),
    ],
)
def test_inconsistent_model_is_refused(key, value):
    with pytest.raises(InputError, match="inconsistent"):
        model_from_tree(model_to_tree(get_model("classification")) | {key: value})


def test_model_is_valid_only_with_an_informative_signal():
    present = np.array([[1, 1, 1], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 0, 0]], bool)
    for task in ("classification", "forecast", "regression"):
        assert get_model(task).is_supported(present).tolist() == [True, True, True, False, False]


def test_rows_outside_the_mask_do_not_affect_the_model():
    dataset, settings = create_dataset("forecast", 4, 200), TrainingSettings(max_false_alarms=3)
    mask = dataset.flight_indices < 3
    changed = replace(dataset, rows=np.where(mask[:, None], dataset.rows, 9), classes=dataset.classes * mask)
    assert len({pack_tree(model_to_tree(fit_model(d, mask, settings, 0))) for d in (dataset, changed)}) == 1


@pytest.mark.parametrize("task", ["classification", "forecast", "regression"])
def test_constant_and_missing_features_give_finite_results(task):
    dataset = create_dataset(task, 2, 60)
    dataset.rows[:, :3], dataset.rows[:, 3:] = 1.0, np.nan
    assert predict_dataset(fit_all_rows(dataset), dataset).valid.all()


def test_one_recording_is_split_by_time():
    model = fit_all_rows(create_dataset("classification", 1))
    assert model.training["inner_folds"] == "stretches of time"
    assert compute_accuracy(model, create_dataset("classification", seed=1)) > 0.9


@pytest.mark.parametrize("learner", ["auto", "elm"])
def test_regression_has_the_unit_of_the_ratings(learner):
    dataset = create_dataset("regression", seed=1)
    assert (
        np.abs(
            predict_dataset(get_model("regression", learner), dataset).values[:, 0] - dataset.targets
        ).mean()
        < 2.5
    )


def test_forecast_keeps_the_base_rate_and_the_budget_on_new_people():
    dataset, model = create_dataset("forecast", 20, seed=1), get_model("forecast")
    values, _, alerts, _ = predict_dataset(model, dataset)
    assert values[:, 1].mean() == pytest.approx(0.2, abs=0.02)
    assert dataset.classes[values[:, 1] > 0.5].mean() == pytest.approx(
        values[values[:, 1] > 0.5, 1].mean(), abs=0.05
    )
    score = thresholds.score_alerts(dataset, dataset.labelled_mask, alerts)
    assert 0.2 < score["false_alarms_per_minute"] <= 1.5
    assert score["foreseen_fraction"] > 0.8


def test_forecast_raises_no_alert_where_training_had_no_labels():
    def add_busy_periods(dataset):
        is_busy = np.arange(len(dataset.ends)) // 20 % 2 == 1
        rows = np.where(is_busy[:, None], dataset.rows + np.array([1, 1, 1, 1, 5, 5]), dataset.rows)
        return replace(dataset, rows=rows, classes=np.where(is_busy, -1, dataset.classes))

    model = fit_all_rows(add_busy_periods(create_dataset("forecast")))
    dataset = add_busy_periods(create_dataset("forecast", seed=1))
    alerts = predict_dataset(model_from_tree(model_to_tree(model)), dataset).alerts
    assert np.count_nonzero(alerts[~dataset.labelled_mask] >= 0) <= 3
    assert np.count_nonzero(alerts[dataset.classes == 1] >= 0) > 45


def test_one_rise_gives_one_alert():
    levels = np.array([0, 9, 9, 9, 9, 9, np.nan, 9, 0, 9, 0, 9, 9, 9]) / 10
    alerts = detect_alerts(
        np.column_stack([1 - levels, levels]), np.ones(14, bool), np.zeros(14, bool), 0.5, 3
    )
    assert np.flatnonzero(alerts == 1).tolist() == [1, 9, 12]


def test_each_alert_foresees_at_most_one_event_of_its_label():
    alerts = np.array([1.0, 1.5, 5.0, 9.0, 12.0, 20.0]), np.array([1, 1, 2, 1, 1, 1])
    events = np.array([2.0, 2.5, 6.0, 9.0, 14.0, 22.1]), np.ones(6, int)
    assert match_alerts(*alerts, *events, 2.0).tolist() == [0, -1, -1, -1, 4, -1]


def test_alerts_are_scored_by_flight_and_at_unlabelled_rows():
    dataset = create_dataset("forecast", 3, 120)
    events = ForecastEvents(np.array([0, 0, 1, 2]), np.array([10.0, 30.0, 1.0, 10.0]), np.ones(4, int))
    dataset = replace(dataset, events=events, classes=np.where(dataset.ends > 40, -1, dataset.classes))
    alerts = np.where((dataset.flight_indices == 0) & np.isin(dataset.ends, [8.5, 60]), 1, -1)
    score = thresholds.score_alerts(
        dataset, thresholds.include_unlabelled_rows(dataset, dataset.flight_indices < 2), alerts
    )
    expected = {
        "events": 3,
        "foreseen": 1,
        "median_lead_time": 1.5,
        "false_alarms": 1,
        "false_alarms_per_minute": 0.5,
    }
    assert {key: score[key] for key in expected} == expected


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(), RidgeClassifier()])
def test_any_estimator_is_fitted_but_not_stored(estimator):
    model = fit_all_rows(create_dataset("classification", 3, 200), estimator)
    assert compute_accuracy(model, create_dataset("classification", 1, seed=1)) > 0.85
    with pytest.raises(InputError, match=r"pilotd\.learners"):
        model_to_tree(model)


def test_estimator_must_suit_the_task():
    with pytest.raises(InputError, match="classifier"):
        fit_all_rows(create_dataset("classification"), Ridge())


@pytest.mark.parametrize("task", ["classification", "forecast", "regression"])
def test_adaptation_corrects_a_pilot_with_shifted_signals(task):
    calibration, flight = (create_dataset(task, 1, 800, seed) for seed in (2, 3))
    calibration, flight = (replace(dataset, rows=dataset.rows + 0.7) for dataset in (calibration, flight))
    expected = flight.targets if task == "regression" else flight.classes
    models = get_model(task), adapt_model(get_model(task), calibration)
    before, after = (
        np.abs(predict_dataset(model, flight).values[:, -1] - expected).mean() for model in models
    )
    assert after < 0.7 * before


def test_trees_are_fitted_in_one_openmp_thread(monkeypatch):
    thread_counts, fit = [], HistGradientBoostingClassifier.fit

    def fit_and_count_threads(*arguments):
        thread_counts.extend(
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"
        )
        return fit(*arguments)

    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", fit_and_count_threads)
    rows = np.random.default_rng(0).normal(size=(200, 3))
    with threadpool_limits(2, "openmp"):
        fitting._fit_boosting(rows, (rows[:, 0] > 0).astype(int), 0, {"max_iter": 2})
    assert set(thread_counts) == {1}
