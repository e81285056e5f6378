"""Multi-scale models in the engine, the debrief and the monitor's cache. The recordings are synthetic."""

import dataclasses
import json
import runpy
from collections import Counter

import numpy as np
import pytest
from harness import ROOT, MemorySink, run_cli
from threadpoolctl import threadpool_limits

from pilotd.bus.streams import Channel, Stream
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import IdleWatermark
from pilotd.daemon.engine.health import HealthTracker
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.replay.track_mapping import map_all_tracks
from pilotd.daemon.runtime.preflight import compute_verdict
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.movements import MIN_TRAVEL, REST_SECONDS, ControlTrace, find_bouts
from pilotd.models.archive import pack_tree, unpack_tree
from pilotd.models.file import load_model
from pilotd.models.multiscale.learners import LEARNERS
from pilotd.monitor.message_cache import MessageCache, StateQuery
from pilotd.study import compute_features
from pilotd.study.methods.multiscale.extraction import extract_rows
from pilotd.study.report import flight as flight_summary

RATE, SECONDS, EVENT_LABEL = 5, 120, "<em>press</em>"
EVENT_OPTIONS = (
    "--labels",
    "events",
    "--marker",
    f"press_*={EVENT_LABEL}",
    "--horizon",
    2,
    "--signals",
    "cue,noise",
)


def write_flight(path, seed, dropped=()):
    """Write a flight in which `cue` is high for 1.6 s before each marker and each step of `roll`, 10 s apart."""
    rng, count = np.random.default_rng(seed), RATE * SECONDS
    indices = np.arange(0, count, 10 * RATE) + rng.integers(3 * RATE, 8 * RATE, SECONDS // 10)
    is_event = np.isin(np.arange(count), indices)
    columns = {
        "time": np.arange(count) / RATE,
        "cue": rng.normal(0, 0.1, count),
        "noise": rng.normal(0, 1, count),
    }
    columns["cue"][(indices[:, None] - np.arange(1, 9)).ravel()] += 1
    columns |= {"roll": is_event.cumsum() % 2 / 2, "marker": np.where(is_event, "press_1", "")}
    rows = zip(
        *([name, *map(str, values)] for name, values in columns.items() if name not in dropped), strict=True
    )
    path.write_text("\n".join(map(",".join, rows)))
    return path


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds `study.csv`, its forecast `press.npz`, and the flight `new.csv` of another pilot."""
    directory = tmp_path_factory.mktemp("multiscale")
    rows = [f"{write_flight(directory / f'{seed}.csv', seed).name},P{seed}" for seed in range(3)]
    (directory / "study.csv").write_text("\n".join(["file,participant", *rows]))
    write_flight(directory / "new.csv", 9)
    train_model(directory, "press", *EVENT_OPTIONS, "--learner", "linear")
    return directory


def train_model(directory, name, *options):
    with threadpool_limits(1):
        run_cli("train", directory / "study.csv", *options, "--jobs", 1, "--out", directory / f"{name}.npz")
    return directory / f"{name}.npz"


def replay_flight(path, model_path, **options):
    sink, models = MemorySink(), {"m": Deployment(load_model(model_path))}
    SampleReplay(path, map_all_tracks(open_recording(path, **options)), models).run(sink)
    return sink


def summarize_in_monitor(sink):
    cache = MessageCache()
    for message in sink.messages:
        if not message.topic.startswith("raw/"):
            cache.add_message(message)
    messages = cache.get_updates(StateQuery())["messages"]
    return next(message for message in messages if message["topic"] == "health/")["outcomes"]["m"]


def test_live_results_equal_the_batch_prediction(directory):
    sink, model = (
        replay_flight(directory / "new.csv", directory / "press.npz"),
        load_model(directory / "press.npz"),
    )
    extraction = extract_rows(open_recording(directory / "new.csv"), model.recipe)
    values, valid, alerts, _ = model.predict(
        extraction.rows, extraction.present, np.zeros(len(extraction.ends), bool)
    )
    intents = sink.get_messages("intent/m/")
    assert [intent.valid for intent in intents] == valid.tolist()
    assert [list(intent["scores"].values()) for intent in intents if intent.valid] == values[valid].tolist()
    live_alerts = sink.get_messages("alert/m/")
    assert [alert.t for alert in live_alerts] == [intents[index].t for index in np.flatnonzero(alerts >= 0)]
    assert 10 <= len(live_alerts) <= 14
    assert (live_alerts[0]["expected"], live_alerts[0]["horizon"]) == (EVENT_LABEL, 2)
    drivers = Counter(next(iter(intents[index]["drivers"])) for index in np.flatnonzero(alerts >= 0))
    assert drivers.most_common(1)[0][0] == "cue"
    assert summarize_in_monitor(sink)["counts"]["foreseen"] >= 10


def test_model_runs_without_noise_but_not_without_the_cue(directory, tmp_path):
    options = "--model", directory / "press.npz", "--out"
    result = run_cli("replay", write_flight(tmp_path / "a.csv", 9, ["noise"]), *options, tmp_path / "a.jsonl")
    rows = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    last = [row for row in rows if row["topic"] == "intent/press/"][-1]
    assert (last["valid"], last["inputs"], last["missing"]) == (True, ["cue"], {"noise": "input_unavailable"})
    assert "runs on its other inputs" in result.stderr
    assert (
        "cue"
        in run_cli("replay", write_flight(tmp_path / "b.csv", 9, ["cue"]), *options, "-", status=2).stderr
    )


def create_engine(model, sink, channel_names=("cue", "noise")):
    engine = Engine({"rig": SourceSettings()}, {"m": Deployment(model)}, sink)
    engine.feed_input(
        "rig", Opened(Stream("rig", tuple(Channel(name, "other") for name in channel_names), RATE))
    )
    return engine


def feed_samples(engine, samples):
    engine.feed_input("rig", Samples(samples[:, 0].copy(), samples[:, 1:].copy()))
    engine.feed_input("m", IdleWatermark(samples[-1, 0]))


@pytest.mark.parametrize(("channel_name", "is_go"), [("cue", True), ("noise", False)])
def test_check_passes_a_model_only_with_a_supported_subset(directory, channel_name, is_go):
    engine = create_engine(load_model(directory / "press.npz"), MemorySink(), [channel_name])
    verdict = compute_verdict([HealthTracker(engine, 0).create_report(0)])
    assert (not verdict["problems"]["model m"]) == is_go
    assert ("noise" in str(verdict["analysed"].get("model m"))) == is_go


def test_snapshot_and_reload_during_an_alert_change_no_result(directory):
    model, sinks = load_model(directory / "press.npz"), [MemorySink() for _ in range(3)]
    samples = np.loadtxt(directory / "new.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
    feed_samples(create_engine(model, sinks[0]), samples)
    split = int(samples[:, 0].searchsorted(sinks[0].get_messages("alert/")[3].t)) + 2
    for sink in sinks[1:]:
        feed_samples(engine := create_engine(model, sink), samples[:split])
        if sink is sinks[1]:
            snapshot, engine = unpack_tree(pack_tree(engine.snapshot())), create_engine(model, sink)
            engine.restore(snapshot)
        else:
            assert engine.deploy_models({"m": Deployment(dataclasses.replace(model, training={}))}) == {
                "m": "replaced"
            }
        feed_samples(engine, samples[split:])
        assert sink.get_results() == sinks[0].get_results()


def test_lost_cue_makes_results_invalid_with_its_reason(directory):
    samples = np.loadtxt(directory / "new.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2))
    samples[300:, 1] = np.nan
    feed_samples(create_engine(load_model(directory / "press.npz"), sink := MemorySink()), samples)
    last = sink.get_messages("intent/")[-1]
    assert (last.valid, last["scores"], list(last["missing"])) == (False, None, ["cue"])
    assert last.reason.startswith("cue: ")


def test_debrief_counts_outcomes_and_escapes_labels(directory, tmp_path):
    run_cli(
        "report", directory / "new.csv", "--model", directory / "press.npz", "--out", tmp_path / "page.html"
    )
    page, counts = (
        (tmp_path / "page.html").read_text(),
        summarize_in_monitor(replay_flight(directory / "new.csv", directory / "press.npz"))["counts"],
    )
    assert f"{counts['foreseen']} of {SECONDS // 10}" in page
    assert "Signals behind the results" in page
    assert "&lt;em&gt;press" in page
    assert EVENT_LABEL not in page
    sections, appendix = page.split('id="appendix"')
    assert "Forecast: events foreseen" in sections
    assert "comes from the model" not in sections
    assert "Forecast comes from the model press." in appendix


def test_monitor_finds_the_movements_that_training_does(directory):
    options = "--labels", "controls", "--kind", "roll=control", "--signals", "cue", "--learner", "linear"
    sink = replay_flight(
        directory / "new.csv", train_model(directory, "roll", *options), kinds={"roll": "control"}
    )
    trace = ControlTrace(*np.loadtxt(directory / "new.csv", delimiter=",", skiprows=1, usecols=(0, 3)).T)
    outcomes = [
        item for item in summarize_in_monitor(sink)["recent"] if item["result"] in ("foreseen", "missed")
    ]
    times = [item["t"] + (item["lead_time"] or 0) for item in outcomes]
    assert times == pytest.approx(
        find_bouts([trace], SECONDS, MIN_TRAVEL, REST_SECONDS).starts.tolist(), abs=0.05
    )
    assert sum(item["result"] == "foreseen" for item in outcomes) >= 8


def test_example_learner_is_trained_stored_and_run(directory, monkeypatch):
    learner_type = runpy.run_path(ROOT / "examples/pilotd-perceptron/perceptron.py")["PerceptronLearner"]
    monkeypatch.setitem(LEARNERS.loaders, "perceptron", lambda: learner_type)
    path = train_model(directory, "own", *EVENT_OPTIONS, "--learner", "perceptron")
    assert summarize_in_monitor(replay_flight(directory / "new.csv", path))["counts"]["foreseen"] >= 9
    monkeypatch.delitem(LEARNERS.loaders, "perceptron")
    assert (
        "no learner 'perceptron'"
        in run_cli("replay", directory / "new.csv", "--model", path, "--out", "-", status=2).stderr
    )


def test_debrief_does_not_count_an_interruption_as_valid_time(directory, monkeypatch):
    recording, models = (
        open_recording(directory / "new.csv"),
        {"press": Deployment(load_model(directory / "press.npz"))},
    )
    single = flight_summary.summarize_flight(recording, None, models).multiscale["press"]
    shifts = 0, SECONDS + 60
    players = [(SampleReplay(recording.path, map_all_tracks(recording), models), shift) for shift in shifts]
    monkeypatch.setattr(flight_summary, "create_part_players", lambda *_: players)
    joined = flight_summary.summarize_flight(recording, None, models).multiscale["press"]
    assert joined.valid_seconds == pytest.approx(2 * single.valid_seconds)
    assert joined.invalid["recording interrupted"].seconds == pytest.approx(60, abs=2)


def test_signals_accept_a_column_heading_with_its_unit(directory, tmp_path):
    path = tmp_path / "flight.csv"
    path.write_text((directory / "new.csv").read_text().replace("cue", "Speed (km/h)"))
    by_heading, by_name = (
        compute_features(path, signals=key, labels="events") for key in ("Speed (km/h)", "speed")
    )
    assert by_heading.equals(by_name) and "Speed.value.mean_10" in " ".join(by_heading.columns)


def test_horizon_without_a_forecast_gives_a_warning(directory):
    result = run_cli("evaluate", directory / "study.csv", "--marker", "press_*", "--horizon", 2, status=2)
    assert "--horizon has no effect" in result.stderr
