"""Labels, baselines, evaluation and adaptation. The data is synthetic, so these show logic and not accuracy."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from harness import MemorySink, make_recording, make_stream, make_track, read_track
from msgspec.structs import replace
from sklearn import metrics

from pilotd.bus.streams import Channel, Stream
from pilotd.core.errors import InputError
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.replay.track_mapping import map_all_tracks
from pilotd.drivers.synthetic import pilot
from pilotd.dsp.kinds.heart_rate import PulseSettings
from pilotd.models.elm.model import compute_hidden_activations, compute_softmax
from pilotd.models.elm.network import compute_class_weights
from pilotd.models.windowed.baseline import PersonalBaseline
from pilotd.models.windowed.recipe import BaselineSettings, Recipe, SignalSettings
from pilotd.study.data.labels import ControlInputLabeler, MarkerLabeler, TableLabeler
from pilotd.study.data.manifest import LabelledInterval, StudyFlight
from pilotd.study.evaluation import presentation
from pilotd.study.evaluation.folds import split_windows
from pilotd.study.evaluation.scoring import (
    compute_confidence_interval,
    compute_metrics,
    fit_inverse_temperature,
)
from pilotd.study.methods.elm import evaluation, training
from pilotd.study.methods.elm.dataset import FlightSession, build_dataset, choose_signals
from pilotd.study.methods.elm.extraction import ControlTrace, Extraction
from pilotd.study.methods.elm.presets import PRESETS

PRESET = PRESETS["physiology"]
FAST_SETTINGS = replace(PRESET.settings, search=False)


def make_dataset(flights, labeler, window, step, kinds=(), participant=None):
    sessions = [
        FlightSession(StudyFlight(Path(str(i)), participant or f"P{i}", []), recording)
        for i, recording in enumerate(flights)
    ]
    return build_dataset(
        sessions, PRESET.create_recipe(choose_signals(PRESET, sessions, kinds), window, step), labeler
    )


@pytest.fixture(scope="module")
def dataset():
    return make_dataset([pilot.generate_flight(200, seed) for seed in range(4)], MarkerLabeler({}), 8, 1)


def make_extraction(**overrides):
    extraction = Extraction(np.arange(1.0, 40), None, 40, None, [], [])
    names = [""] * len(overrides.get("controls", ()))
    return dataclasses.replace(extraction, control_names=names, control_units=names, **overrides)


def test_marker_label_lasts_until_the_next_mapped_marker():
    markers = [(2, "2"), (5, "noise"), (10, "3"), (20, " 4"), (25, "4")]
    flight, marker_labels = StudyFlight(Path("a"), "p", []), {"2": "rest", "3": "", "4": "task"}
    labels = (
        MarkerLabeler(marker_labels).label_windows(flight, make_extraction(markers=markers), window=4).labels
    )
    assert labels.tolist() == [""] * 5 + ["rest"] * 5 + [""] * 13 + ["task"] * 16
    with pytest.raises(InputError, match="none of the markers"):
        MarkerLabeler({"9": "x"}).label_windows(flight, make_extraction(markers=markers), window=4)


def test_labelled_window_contains_no_part_of_its_control_input():
    t = np.arange(0, 40, 0.02)
    axis = np.interp(t, [10.3, 11.3, 20, 20.5, 30.3, 33], [0, 0.6, 0.6, 0.65, 0.65, 0])
    ends = np.arange(1, 40, 0.25)
    labels, onsets, *_ = ControlInputLabeler(2).label_windows(
        None, make_extraction(ends=ends, controls=[ControlTrace(t, axis)]), window=1
    )
    assert [0 < begin - onset < 0.6 for begin, onset in zip((10.3, 30.3), onsets, strict=True)] == [
        True,
        True,
    ]
    input_ends = ends[labels == "input"]
    assert len(input_ends) == 16
    assert all(7.7 < end < 10.3 or 27.7 < end < 30.3 for end in input_ends)
    assert not any(labels[(ends > 10.3) & (ends < 12.3)])
    assert set(labels[(ends > 15) & (ends < 19.4)]) == {"none"}, "a small movement is not a deliberate input"


def test_unknown_marker_is_rejected_but_one_flight_may_lack_a_marker():
    def make_marked_flight(*marks):
        t, script = np.arange(0, 120, 0.25), Stream("script", (Channel("mark", "marker"),), 0, "text")
        texts = np.array([[mark] for mark in marks], object)
        heart = make_track(make_stream("hr", "heart_rate", 4), t, 70 + np.sin(t))
        return make_recording(heart, make_track(script, 30.0 * np.arange(len(marks)), texts))

    flights = [make_marked_flight("s2", "s4"), make_marked_flight("s2", "s3", "s4", "s6")]
    marker_labels = {"s2": "at rest", "s3": "", "s4": "task", "s6": "At  Rest"}
    assert make_dataset(flights, MarkerLabeler(marker_labels), 4, 1).labels == ("at rest", "task")
    with pytest.raises(InputError, match=r"marker 's33'.*Did you mean 's3'"):
        make_dataset(flights, MarkerLabeler({"s2": "rest", "s33": "", "s4": "task"}), 4, 1)
    with pytest.raises(InputError, match="means both"):
        make_dataset(flights, MarkerLabeler(marker_labels | {"S4": "other"}), 4, 1)


def label_control_axis(t, axis):
    ends = np.arange(1, t[-1], 0.25)
    labelled = ControlInputLabeler(2, scales={"": 1}).label_windows(
        None, make_extraction(ends=ends, duration=t[-1], controls=[ControlTrace(t, axis)]), 1
    )
    return ends, labelled.labels, labelled.onsets


@pytest.mark.parametrize("seconds", [1, 15, 20, 40])
@pytest.mark.parametrize(("noise", "quantum"), [(0, 1e-5), (0.002, 1e-5), (0, 1 / 512), (0, 1 / 128)])
@pytest.mark.parametrize("smooth", [True, False])
def test_slow_input_onset_is_its_first_movement(seconds, noise, quantum, smooth):
    t = np.arange(0, 100, 1 / 32)
    u = np.clip((t - 30) / seconds, 0, 1)
    expected = 0.6 * (10 * u**3 - 15 * u**4 + 6 * u**5 if smooth else u)
    axis = np.round((expected + np.random.default_rng(0).normal(0, noise, len(t))) / quantum) * quantum
    ends, labels, (onset,) = label_control_axis(t, axis)
    assert onset > 27.5
    assert np.count_nonzero(labels == "input") == 8
    travel = np.interp(ends[labels != ""], t, expected)
    assert np.minimum(travel, 0.6 - travel).max() <= max(2 * noise, quantum, 1e-4)
    assert set(labels[(ends < 25) | ((ends > 75) & (ends < 97))]) == {"none"}


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize("speed", [0.0005, 0.01])
def test_constant_ramp_is_not_labelled_as_rest(speed, noise):
    t = np.arange(0, 300, 1 / 32)
    _, labels, _ = label_control_axis(t, speed * t + np.random.default_rng(0).normal(0, noise, len(t)))
    assert not any(labels)


@pytest.mark.parametrize("missing", ["rows", "values"])
def test_window_whose_horizon_reaches_a_gap_is_unlabelled(missing):
    t = np.arange(0, 100, 1 / 32)
    axis, gap = np.interp(t, [20, 21], [0, 0.5]), (t > 50) & (t < 55)
    samples = (t[~gap], axis[~gap]) if missing == "rows" else (t, np.where(gap, np.nan, axis))
    data = make_dataset(
        [make_recording(make_track(make_stream("roll", "control", 32), *samples))],
        ControlInputLabeler(2),
        3,
        0.25,
        ["control"],
    )
    assert data.labelled_mask[(data.ends > 40) & (data.ends < 47.5)].all()
    assert not data.labelled_mask[(data.ends > 48.25) & (data.ends < 55)].any()
    assert data.labelled_mask[(data.ends > 60) & (data.ends < 90)].all()


def make_axis_track(source, kind, names, movement_time):
    t = np.arange(0, 60, 1 / 32)
    values = np.tile(np.interp(t, [movement_time, movement_time + 1], [0, 0.5])[:, None], len(names))
    return make_track(
        Stream(source, tuple(Channel(name, "control") for name in names), 32, type=kind), t, values
    )


def test_device_axis_is_preferred_to_simulator_echo(caplog):
    stick, sim = (
        make_axis_track("stick", "Joystick", ["x", "throttle"], 20),
        make_axis_track("sim", "simulator", ["rudder", "throttle"], 40),
    )
    with caplog.at_level("INFO", "pilotd"):
        data = make_dataset([make_recording(sim, stick)] * 2, ControlInputLabeler(2), 3, 0.25, ["control"])
    assert [signal.name for signal in data.recipe.signals] == ["x", "throttle"]
    assert data.onsets[0] == pytest.approx([19.5], abs=0.1)
    assert caplog.text.count("Controls come from stick") == 1
    assert 'inputs = { throttle = "stick" }' in caplog.text
    data = make_dataset([make_recording(sim)], ControlInputLabeler(2), 3, 0.25, ["control"])
    assert [signal.name for signal in data.recipe.signals] == ["rudder", "throttle"]
    with pytest.raises(InputError, match=r"--kind pedals\.x=other"):
        make_dataset(
            [make_recording(stick, make_axis_track("pedals", "Joystick", ["x"], 30))],
            ControlInputLabeler(2),
            3,
            0.25,
            ["control"],
        )


def test_training_record_holds_the_elapsed_time_baseline(dataset):
    blocks = [LabelledInterval(0, 150, "a", 2), LabelledInterval(150, 300, "b", 3)]
    sessions = [FlightSession(StudyFlight(Path("a"), "p", blocks), pilot.generate_flight(300, 1))]
    data = build_dataset(sessions, dataset.recipe, TableLabeler())
    assert training.train_elm(data, FAST_SETTINGS).training["score"]["elapsed_time"] > 0.85
    expected = evaluation.evaluate_classifiers(dataset, FAST_SETTINGS, ["elm"]).report["baselines"][
        "elapsed time"
    ]
    assert training.train_elm(dataset, FAST_SETTINGS).training["score"]["elapsed_time"] == pytest.approx(
        expected["balanced_accuracy"], abs=0.02
    )


def test_single_label_test_windows_give_no_score():
    data = make_dataset(
        [make_recording(make_axis_track("stick", "", ["x"], 11.25))],
        ControlInputLabeler(2),
        10,
        0.25,
        ["control"],
    )
    assert split_windows(data, data.labelled_mask, 0).folds
    assert training.train_elm(data, FAST_SETTINGS).training["score"] is None
    with pytest.raises(InputError, match="one label"):
        evaluation.evaluate_classifiers(data, FAST_SETTINGS, ["elm"])


def test_lead_time_is_scored_per_shuffled_network(monkeypatch):
    def predict_input_with_first_network(dataset, learner, seed, fold):
        probabilities = np.tile([0.0, 1.0], (evaluation.SHUFFLE_COUNT, fold.test.sum(), 1))
        probabilities[0] = [1, 0]
        return probabilities

    monkeypatch.setattr(evaluation, "_predict_with_shuffled_labels", predict_input_with_first_network)
    data = make_dataset(
        [make_joystick_flight(seed, False) for seed in range(2)], ControlInputLabeler(2), 3, 0.25, ["control"]
    )
    warnings = evaluation.evaluate_classifiers(data, FAST_SETTINGS, ["elm"]).report["baselines"][
        "shuffled labels"
    ]["warnings"]
    assert warnings["foreseen"] == pytest.approx(0.1)
    assert warnings["false_alarms_per_minute"] == pytest.approx(3, abs=0.5)


def make_joystick_flight(seed, has_precursor):
    """Inputs at random times. With `has_precursor`, the heart rate rises before each."""
    rng = np.random.default_rng(seed)
    onsets = 10 + np.cumsum(4 + rng.exponential(9, 45))
    timestamps = np.append(0, (onsets[:, None] + np.arange(8) / 20).ravel())
    values = np.append(0, np.tile([0.1, 0.3, 0.5, 0.6, 0.5, 0.3, 0.1, 0], len(onsets)))
    t = np.arange(0, onsets[-1] + 5, 0.25)
    is_before_input = np.append(onsets, np.inf)[onsets.searchsorted(t)] - t < 2.7
    heart = 70 + rng.normal(0, 1, len(t)) + 15 * is_before_input * has_precursor
    return make_recording(
        make_track(Stream("stick", (Channel("roll", "control"),), 0), timestamps, values),
        make_track(make_stream("hr", "heart_rate", 4), t, heart),
    )


@pytest.mark.parametrize("has_precursor", [True, False])
def test_control_inputs_are_predicted_only_with_a_precursor(has_precursor):
    flights = [make_joystick_flight(seed, has_precursor) for seed in range(4)]
    data = make_dataset(flights, ControlInputLabeler(2), 3, 0.25, ["heart_rate", "control"])
    report = evaluation.evaluate_classifiers(data, replace(FAST_SETTINGS, smoothing=0), ["elm"]).report
    result = report["models"]["elm"]
    if has_precursor:
        assert result["balanced_accuracy"] > 0.9
        assert result["warnings"]["foreseen"] > 0.95
        assert 1 < result["warnings"]["median_lead"] <= 2
        assert result["warnings"]["false_alarms_per_minute"] < 5
    else:
        assert result["balanced_accuracy"] < 0.6
        assert result["warnings"]["false_alarms_per_minute"] > 5
    assert "False alarms a minute" in "\n".join(presentation.describe_report(report))


def test_live_scores_equal_offline_scores(dataset):
    model = training.fit_model(dataset, dataset.participants != "P0", FAST_SETTINGS, 0)
    flight, sink = pilot.generate_flight(200, 0), MemorySink()
    SampleReplay(flight.path, map_all_tracks(flight), {"m": Deployment(model)}).run(sink, 400)
    live = [list(message["scores"].values()) for message in sink.get_messages("intent/") if message.valid]
    assert np.array_equal(
        live, model.compute_probabilities(dataset.rows, dataset.restart_mask)[dataset.flights == 0]
    )
    assert "warming up: learning the baseline" in {message.reason for message in sink.get_messages("intent/")}


def test_baseline_is_causal_and_resets_after_a_long_gap():
    terms = tuple(("h.rate", reference) for reference in ("start", "usual", "floor"))
    recipe = Recipe(
        (SignalSettings("h", "heart_rate", 1),),
        (PulseSettings("h", "h"),),
        10,
        1,
        BaselineSettings(terms, ("h.rate",), 2, usual=4, floor=10),
    )
    stage = PersonalBaseline(recipe, recipe.baseline)
    rows = [
        stage.process(t, np.array([value, 0, 0.0])) for t, value in ((1, 4), (2, 2), (3, 6), (4, 1), (500, 9))
    ]
    assert [row if row is None else row[2:].tolist() for row in rows] == [
        None,
        None,
        pytest.approx([3, 2, 3.6]),
        [-2, -2.25, 0],
        None,
    ]


def test_models_beat_baselines_only_with_informative_labels(dataset, tmp_path):
    report = evaluation.evaluate_classifiers(dataset, FAST_SETTINGS, ["elm", "svm", "mlp"]).report
    assert (report["held_out"], list(report["models"]["elm"]["by_unit"])) == (
        "participants",
        ["P0", "P1", "P2", "P3"],
    )
    assert all(result["against"]["majority"]["beats"] for result in report["models"].values())
    assert [
        path.stat().st_size > 5000
        for path in presentation.plot_report(json.loads(json.dumps(report)), tmp_path)
    ] == [True] * 3
    report = evaluation.evaluate_classifiers(evaluation.shuffle_labels(dataset, 1), FAST_SETTINGS).report
    # A leak would raise a score. With four participants, chance can lower one further than that.
    assert [0.4 < result["balanced_accuracy"] < 0.57 for result in report["models"].values()] == [True] * 4
    assert "csa-elm does NOT beat: majority" in "\n".join(presentation.describe_report(report))


def test_held_out_fold_does_not_influence_the_model(dataset):
    fold = split_windows(dataset, dataset.labelled_mask, 0).folds[0]
    assert not set(dataset.participants[fold.train]) & set(dataset.participants[fold.test])
    test_participant_mask = np.isin(dataset.participants, dataset.participants[fold.test])
    corrupted = dataclasses.replace(
        dataset,
        rows=np.where(test_participant_mask[:, None], 9.0, dataset.rows),
        classes=np.where(fold.test, 0, dataset.classes),
    )
    model, other_model = (
        training.fit_model(data, fold.train, PRESET.settings, 0) for data in (dataset, corrupted)
    )
    assert np.array_equal(model.network.output_weights, other_model.network.output_weights)
    assert model.inverse_temperature == other_model.inverse_temperature


def test_single_participant_folds_have_no_overlapping_windows():
    data = make_dataset([pilot.generate_flight(300, 1)], MarkerLabeler({}), 8, 1)
    window_split = split_windows(data, data.labelled_mask, 0)
    assert (window_split.held_out, len(window_split.folds)) == ("stretches of time", 5)
    assert (
        min(
            np.abs(data.ends[fold.train][:, None] - data.ends[fold.test]).min() for fold in window_split.folds
        )
        >= 8
    )


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    expected, scores = rng.choice(3, 500, p=[0.6, 0.3, 0.1]), rng.dirichlet([1, 1, 1], 500)
    report, predicted = (
        compute_metrics(expected, scores, rng.integers(0, 4, 500), ("a", "b", "c")),
        scores.argmax(axis=1),
    )
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(expected, predicted))
    assert report["macro_f1"] == pytest.approx(metrics.f1_score(expected, predicted, average="macro"))
    assert list(report["precision"].values()) == pytest.approx(
        metrics.precision_score(expected, predicted, average=None)
    )
    assert report["confusion"] == metrics.confusion_matrix(expected, predicted).tolist()
    assert compute_confidence_interval([1, 2, 3]) == pytest.approx([2 - 2.4841, 2 + 2.4841], abs=1e-4)


def test_calibration_recovers_the_inverse_temperature():
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(5000, 2))
    expected = (rng.random(5000) < compute_softmax(1.5 * outputs)[:, 1]).astype(int)
    assert fit_inverse_temperature(outputs, expected) == pytest.approx(1.5, rel=0.1)
    overconfident, calibrated = (
        compute_metrics(expected, compute_softmax(k * outputs), expected * 0, ("a", "b"))["calibration"][
            "error"
        ]
        for k in (9, 1.5)
    )
    assert calibrated < 0.03 < 0.1 < overconfident


def test_sequential_update_equals_batch_fit(dataset):
    old, new = dataset.subsample_mask & (dataset.flights < 3), dataset.subsample_mask & (dataset.flights == 3)
    model = training.fit_model(dataset, old, FAST_SETTINGS, 0)
    adapted = model.adapt_to_windows(dataset.rows[new], dataset.classes[new], prior_sample_count=old.sum())
    hidden = compute_hidden_activations(model.network, np.vstack([dataset.rows[old], dataset.rows[new]]))
    weighted = hidden.T * np.concatenate(
        [compute_class_weights(dataset.classes[part]) for part in (old, new)]
    )
    targets = np.eye(2)[np.concatenate([dataset.classes[old], dataset.classes[new]])]
    expected = np.linalg.solve(weighted @ hidden + FAST_SETTINGS.ridge * np.eye(53), weighted @ targets)
    np.testing.assert_allclose(adapted.network.output_weights, expected, atol=1e-4)


def test_eda_features_are_independent_of_the_unit():
    flights = [pilot.generate_flight(100, 1) for _ in range(2)]
    eda = flights[1].tracks[2]
    timestamps, values = read_track(eda)
    flights[1].tracks[2] = make_track(
        replace(eda.stream, channels=(Channel("EDA", "eda", "S"),)), timestamps, 1e-6 * values.astype(float)
    )
    data = make_dataset(flights, MarkerLabeler({}), 8, 1)
    np.testing.assert_allclose(data.rows[data.flights == 0], data.rows[data.flights == 1], atol=1e-6)
