"""`train`, `evaluate`, `score` and `adapt` with the method `multiscale`, on synthetic tables."""

import json

import numpy as np
import pandas as pd
import pytest
from harness import run_cli
from sklearn.linear_model import LogisticRegression

from pilotd.bus.streams import Channel, Stream, StreamProfile
from pilotd.core.errors import InputError
from pilotd.daemon.engine.source import SourcePipeline
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Opened
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.gaze.channels import GazeSettings
from pilotd.models.multiscale.encoders import find_eye_columns, get_position_unit
from pilotd.study import (
    adapt_model,
    compute_features,
    evaluate_models,
    score_model,
    survey_study,
    train_model,
)
from pilotd.study.data.corrections import ExcludedSpan, LabelledSpan, edit_corrections
from pilotd.study.data.events import EventSink
from pilotd.study.methods.elm.method import ElmMethod
from pilotd.study.methods.elm.signals import list_channels
from pilotd.study.methods.multiscale.method import MultiscaleMethod
from pilotd.study.methods.registry import select_method
from pilotd.study.study import Study

SECONDS, BLOCK_SECONDS, RATE = 360, 60, 2
OPTIONS = {"signals": "Load,Noise level", "jobs": 1}
FORECAST = {"labels": "events", "marker": "press_*=press", "horizon": 2, "signals": "Cue", "jobs": 1}


def write_study(directory, participant_count):
    """`Load` follows the blocks, `Cue` is high for 2 s before each press, and `Noise level` tells nothing."""
    t, rows = np.arange(SECONDS * RATE) / RATE, []
    for seed in range(participant_count):
        rng, is_busy = np.random.default_rng(seed), (t // BLOCK_SECONDS + seed) % 2
        presses = np.cumsum(rng.integers(12, 50, 40))
        presses = presses[presses < len(t) - 4]
        markers, cue = np.full(len(t), "", object), rng.normal(0, 0.1, len(t))
        markers[presses], markers[presses + 3] = [f"press_{index % 3}" for index in presses], "release"
        cue[(presses[:, None] - np.arange(1, 2 * RATE + 1)).ravel()] += 2
        load, noise = rng.normal([3 * is_busy, 0 * t])
        columns = {"time": t, "Load": load, "Cue": cue, "Noise level": noise, "marker": markers}
        pd.DataFrame(columns).to_csv(directory / f"{seed}.csv", index=False)
        for start in range(0, SECONDS, BLOCK_SECONDS):
            rows.append((f"{seed}.csv", f"P{seed}", start, start + BLOCK_SECONDS, int(is_busy[start * RATE])))
    manifest = pd.DataFrame(rows, columns=["file", "participant", "start", "end", "label"])
    for name, texts in {"states": ["calm", "busy"], "ratings": ["0.1", "5.2"]}.items():
        manifest.assign(label=[texts[i] for i in manifest["label"]]).to_csv(
            directory / f"{name}.csv", index=False
        )
    return directory


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"), 4)


def test_ablation_finds_the_informative_signal(directory, tmp_path):
    options = "--signals", OPTIONS["signals"], "--learner", "linear", "--folds", 2, "--jobs", 1
    stdout = run_cli("evaluate", directory / "states.csv", *options, "--out", tmp_path).stdout
    report = json.loads((tmp_path / "scores.json").read_text())
    assert report["balanced_accuracy"] > 0.9
    assert f"{report['auc']:.3f}" in stdout
    assert report["rows"] == pytest.approx(4 * 6 * 31, abs=4)
    assert list(report["baselines"]) == ["majority", "shuffled labels", "elapsed time"]
    load, noise = report["ablation"]["groups"].values()
    # With 24 blocks, noise alone has a standard error of 0.1.
    assert load["alone"] > 0.9 > 0.8 > noise["alone"]
    assert load["loss"] > 0.15 > 0.05 > noise["loss"]


def test_own_estimator_scores_at_chance_only_with_shuffled_labels(directory):
    options = OPTIONS | {"estimator": LogisticRegression(max_iter=1000), "folds": 2, "ablation": False}
    result = evaluate_models(directory / "states.csv", **options)
    assert (result["chosen_learners"], result["auc"] > 0.95) == ({"LogisticRegression": 2}, True)
    shuffled = evaluate_models(directory / "states.csv", shuffle=True, **options)
    assert [shuffled["balanced_accuracy"], shuffled["auc"]] == pytest.approx([0.5, 0.5], abs=0.07)


def test_forecast_beats_the_time_since_the_last_event(directory, tmp_path):
    result = evaluate_models(directory / "states.csv", learner="linear", folds=2, **FORECAST)
    assert result["labels"] == ("none", "press")
    assert result["auc"] > 0.95 > result["baselines"]["time since last event"]["auc"] > 0.6
    assert result["alerts"]["foreseen_fraction"] > 0.8
    assert result["alerts"]["false_alarms_per_minute"] < 1.5
    assert "False alarms a minute (budget 1)" in str(result)
    assert tmp_path / "alerts.png" in result.method.plot_report(result.report, tmp_path)


def test_score_of_a_forecast_equals_its_replay_and_reuses_its_label_options(directory, tmp_path):
    ignoring = {"ignore_from": "press_*", "ignore_until": "release"}
    model_path, manifest = tmp_path / "model.npz", directory / "states.csv"
    model = train_model(manifest, learner="linear", out=model_path, **FORECAST, **ignoring)
    result = score_model(model_path, manifest, jobs=1)
    assert result["rows"] == sum(model.training["windows"].values()) < 0.93 * len(result.predictions)
    assert result["in_training"]["participants"] == ["P0", "P1", "P2", "P3"]
    run_cli("replay", directory / "0.csv", "--model", model_path, "--out", tmp_path / "out.jsonl")
    messages = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    live = [m["scores"]["press"] for m in messages if m["topic"].startswith("intent/") and m["valid"]]
    predictions = result.predictions.query("participant == 'P0'")
    assert predictions["score_press"].tolist() == pytest.approx(live, abs=1e-4)
    assert (
        (predictions["alert"] == "press").sum() == sum(m["topic"].startswith("alert/") for m in messages) > 5
    )
    with pytest.raises(InputError, match="is a forecast"):
        score_model(model, manifest, labels="table")


def test_continuous_labels_train_a_regression(directory):
    manifest = directory / "ratings.csv"
    model = train_model(manifest, learner="linear", **OPTIONS)
    score = model.training["score"]
    assert score["mean_absolute_error"] < 0.5 * score["baselines"]["mean"]["mean_absolute_error"]
    result = score_model(model, manifest, jobs=1)
    table = result.predictions.dropna()
    assert result["mean_absolute_error"] == pytest.approx((table["label"] - table["predicted"]).abs().mean())
    assert result["correlation"] == pytest.approx(table["label"].corr(table["predicted"]))
    adapted = adapt_model(model, manifest, jobs=1)
    assert (adapted.training["score"], adapted.training["adapted_with"]) == (None, [{"value": len(table)}])
    assert model.training["score"] == score


def test_shuffled_baseline_is_at_chance_when_base_rates_differ_by_participant(tmp_path):
    t, rng = np.arange(600) / RATE, np.random.default_rng(0)
    for index, interval in enumerate([8, 16, 60]):
        markers = np.where(np.arange(len(t)) % interval == interval - 1, "press_1", "")
        columns = {"time": t, "Cue": rng.normal(size=len(t)), "marker": markers}
        pd.DataFrame(columns).to_csv(tmp_path / f"{index}.csv", index=False)
    (manifest := tmp_path / "study.csv").write_text("file,participant\n0.csv,A\n1.csv,B\n2.csv,C\n")
    result = evaluate_models(manifest, learner="linear", **FORECAST)
    assert result["baselines"]["shuffled labels"]["auc"] == pytest.approx(0.5, abs=0.1)


def test_survey_counts_the_rows_of_an_event_forecast(directory):
    report = survey_study(directory / "states.csv", **FORECAST).report
    expected = compute_features(directory / "states.csv", **FORECAST)["label"].value_counts().to_dict()
    assert (report["total"]["usable"], report["total"]["labels"]) == (4, expected)


def test_gaze_only_study_selects_multiscale_and_fails_lost_tracking(tmp_path):
    t = np.arange(1200) / 10
    for name, tracked_seconds in {"tracked": 120, "lost": 40}.items():
        x, y = np.where(t < tracked_seconds, np.random.default_rng(0).random((2, len(t))), np.nan)
        columns = {"time": t, "gaze_x (normalised)": x, "gaze_y (normalised)": y}
        pd.DataFrame(columns).to_csv(tmp_path / f"{name}.csv", index=False)
    manifest = tmp_path / "study.csv"
    manifest.write_text("file,participant,start,end,label\ntracked.csv,A,0,119,a\nlost.csv,B,0,119,b\n")
    assert type(select_method(Study(manifest), "train", None, {"window": 10})) is MultiscaleMethod
    flights = survey_study(manifest, window=10, jobs=1).report["flights"]
    assert {flight["participant"]: flight["passes_quality"] for flight in flights} == {"A": True, "B": False}


def test_stick_axes_are_controls_by_name(tmp_path):
    path, (x, y) = tmp_path / "stick.csv", np.random.default_rng(0).uniform(-1, 1, (2, 50))
    pd.DataFrame({"time": np.arange(50) / 10, "stick_x": x, "Stick Y": y, "head": x}).to_csv(
        path, index=False
    )
    assert [axis.name for axis in list_channels(open_recording(path)).axes] == ["stick_x", "Stick Y"]


def test_models_receive_the_gaze_table_of_a_source():
    channels = tuple(Channel(name, kind="gaze") for name in ("gaze_x", "gaze_y", "a", "b", "c"))
    stream = Stream(
        name="eyes", type="Gaze", rate=60, dtype="<f4", channels=channels, profile=StreamProfile()
    )
    gaze = GazeSettings(x="b", y="a", confidence="c", units="normalised")
    pipeline = SourcePipeline("eyes", SourceSettings(gaze=gaze), EventSink(), run_channel_stages=False)
    *_, received = pipeline.process_event(Opened(stream))
    assert isinstance(received, Stream)
    columns = find_eye_columns(received)
    assert (columns["x"], columns["y"], set(columns["confidence"])) == ([3], [2], {4})
    assert get_position_unit(received, 3) == "normalised"


def test_corrections_remove_signals_and_override_labels(tmp_path):
    manifest = write_study(tmp_path, 2) / "states.csv"
    with edit_corrections(tmp_path / "0.csv") as corrections:
        corrections.exclusions += [ExcludedSpan(20, 30, "load"), ExcludedSpan(350, 355)]
        corrections.intervals.append(LabelledSpan(240, 300, "Busy"))
    table = compute_features(manifest, **OPTIONS).query("participant == 'P0'").set_index("end")
    model = train_model(manifest, learner="linear", **OPTIONS)
    assert model.training["corrections"] == {"excluded spans": 2, "labelled intervals": 1}
    is_missing = table.filter(like="Load.").isna().all(axis=1)
    assert is_missing[is_missing].index.tolist() == list(range(20, 31))
    assert table.loc[20:120].filter(like="Noise").notna().any(axis=1).all()
    assert table.loc[350:355].empty and not table.loc[356:].empty
    assert set(table.loc[270:300, "label"]) == {"busy"}


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("states", {}, MultiscaleMethod),
        ("states", {"signals": "ecg eda", "step": 2}, MultiscaleMethod),
        ("states", {"window": 30, "signals": ["ecg", "eda"]}, ElmMethod),
        ("states", {"window": 10, "labels": "controls"}, ElmMethod),
        ("states", {"search": False}, ElmMethod),
        ("states", {"preset": "paper"}, ElmMethod),
        ("states", {"window": 30, "labels": "events"}, MultiscaleMethod),
        ("states", {"window": 30, "signals": "eda,gaze"}, MultiscaleMethod),
        ("states", {"window": 30, "learner": "trees"}, MultiscaleMethod),
        ("ratings", {"window": 30}, MultiscaleMethod),
    ],
)
def test_options_select_the_method(directory, name, options, expected):
    assert type(select_method(Study(directory / f"{name}.csv"), "train", None, options)) is expected


@pytest.mark.parametrize(
    ("name", "options", "pattern"),
    [
        ("ratings", {"method": "elm"}, "continuous numbers.*--method multiscale"),
        ("states", {}, "no channel of a kind that a model uses by default"),
        ("states", FORECAST | {"marker": "pres"}, "matches 'pres'"),
        ("states", FORECAST | {"marker": "release=None"}, "'none' for no event"),
        ("states", FORECAST | {"horizon": 0.1}, "lengthen --horizon"),
        ("states", FORECAST | {"ignore_from": "release"}, "--ignore-until"),
        ("states", {"labels": "controls", "signals": "Cue"}, "no control axis"),
        ("states", {"labels": "markers", "signals": "Cue,marker"}, "would reveal"),
        ("states", OPTIONS | {"max_false_alarms": 2}, "applies to forecasts"),
        ("states", OPTIONS | {"window": 100}, "shorten --window"),
    ],
)
def test_invalid_command_is_rejected(directory, name, options, pattern):
    with pytest.raises(InputError, match=pattern):
        train_model(directory / f"{name}.csv", **options | {"jobs": 1})
