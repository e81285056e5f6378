"""Train, run, subscribe and replay, as a user would."""

import json
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
from harness import (
    CLI_COMMAND,
    TIMEOUT,
    BackgroundSubscriber,
    DaemonProcess,
    MemorySink,
    read_track,
    run_cli,
    run_cli_process,
    wait_until,
)
from sklearn.metrics import balanced_accuracy_score

from pilotd.daemon.config.loader import load_config
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import load_model

DRIVE_CONFIG = """
[sources]
ecg = { driver = "lsl", name = "ECG", kind = "ecg" }
eda = { driver = "lsl", name = "hand GSR", kind = "eda" }
resp = { driver = "lsl", name = "RESP", kind = "resp" }

[models.intent]
file = "intent.npz"
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_results(text, topic):
    return [line for line in map(json.loads, text.splitlines()) if line["topic"] == topic]


@pytest.fixture
def drive(data, tmp_path):
    """Train on one half of a real drive, and return the path of the other."""
    first = data / "drivedb-17/drive17a.hea"
    (tmp_path / "study.csv").write_text(
        f"file,participant,start (min),end (min),label\n{first},17,0.45,15.95,rest\n{first},17,15.95,,driving\n"
    )
    run_cli("train", "study.csv", "--method", "elm", "--kind", "hand GSR=eda")
    return data / "drivedb-17/drive17b.hea"


@pytest.mark.slow
def test_real_drive_gives_the_same_labels_over_lsl_as_from_the_file(drive, tmp_path, close_on_teardown):
    # No window may stop waiting for a source whose thread stalls.
    config = DRIVE_CONFIG + f"max_lateness = {TIMEOUT}\n"
    daemon = close_on_teardown(DaemonProcess(tmp_path, config, ["intent", "health"]))
    daemon.wait_for_report()
    run_cli_process("replay", drive, "--lsl", "--speed", "max", "--config", daemon.config)
    direct = parse_results(
        run_cli_process("replay", drive, "--config", daemon.config, "--out", "-").stdout, "intent/intent/"
    )
    direct = [result for result in direct if result["valid"]]
    wait_until(lambda: sum(message.valid for message in daemon.get_messages("intent/")) >= len(direct))
    live = [message for message in daemon.get_messages("intent/") if message.valid]
    assert len(live) == len(direct) > 1450
    assert (
        np.mean(
            [
                live_result["label"] == file_result["label"]
                for live_result, file_result in zip(live, direct, strict=True)
            ]
        )
        >= 0.99
    )
    ends = np.array([message.t for message in live]) - live[0].t + direct[0]["t"]
    truth = np.full(len(ends), "", object)
    for start, end, label in ((0.36, 10.17, "driving"), (10.17, 25.17, "rest")):
        truth[(ends - 30 >= 60 * start) & (ends <= 60 * end)] = label
    labels = np.array([message["label"] for message in live])
    score = balanced_accuracy_score(truth[truth != ""], labels[truth != ""])
    print(f"balanced accuracy {score:.3f} on {np.count_nonzero(truth != '')} windows")
    assert score >= 0.93


def test_live_input_reproduces_the_live_results(drive, tmp_path):
    (tmp_path / "lab.toml").write_text(DRIVE_CONFIG + "max_lateness = 0.5\n")
    config, received, first, second = load_config(tmp_path / "lab.toml"), [], MemorySink(), MemorySink()
    live = LiveRunner(
        Engine(config.sources, config.models, first), config.sources, [lambda *entry: received.append(entry)]
    )
    thread = threading.Thread(target=live.run)
    thread.start()
    try:
        wait_until(lambda: first.get_messages("health/"), 2 * TIMEOUT)
        run_cli_process("replay", drive, "--lsl", "--speed", "max", "--config", tmp_path / "lab.toml")
        wait_until(lambda: "stale" in (first.get_messages("intent/")[-1].reason or ""))
    finally:
        live.stop()
        thread.join()
    engine = Engine(config.sources, config.models, second)
    for entry in received:
        engine.feed_input(*entry)
    assert second.get_results() == first.get_results()
    assert sum(message.valid for message in first.get_messages("intent/")) > 1000


@pytest.fixture
def study(tmp_path):
    """Three synthetic pilots as CSV with no time column."""
    rows = ["file,participant,start,end,label"]
    for seed in (1, 2, 3):
        tracks = [read_track(track) for track in pilot.generate_flight(150, seed).tracks[:3]]
        columns = [np.interp(np.arange(150 * 128) / 128, stamps, values[:, 0]) for stamps, values in tracks]
        np.savetxt(tmp_path / f"{seed}.csv", np.transpose(columns), "%.5f", ",", header="A,B,C", comments="")
        rows += [
            f"{seed}.csv,P{seed},{start},{end},{label}"
            for start, end, label in pilot.generate_phases(150, seed)
        ]
    (tmp_path / "study.csv").write_text("\n".join(rows))
    return ["--rate", 128, "--kind", "A=ecg", "--kind", "B=resp", "--kind", "C=eda"]


def test_paper_preset_trains_from_csv_and_publishes(study, tmp_path, close_on_teardown):
    output = run_cli("train", "study.csv", "--preset", "paper", "--window", 8, *study).stdout
    assert "3-53-2" in output
    assert "holding out participants in 3 folds" in output
    assert load_model(tmp_path / "intent.npz").training["score"]["balanced_accuracy"] > 0.8
    assert "--force" in run_cli("train", "study.csv", *study, status=2).stderr
    background = close_on_teardown(BackgroundSubscriber(None))
    command = [*CLI_COMMAND, "sub", "intent", "--count", "149"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as subscriber:
        # A replay waits only for subscribers that are already connecting, and ZeroMQ's thread shows that.
        threads = Path(f"/proc/{subscriber.pid}/task")
        wait_until(lambda: any("ZMQbg/IO" in path.read_text() for path in threads.glob("*/comm")))
        run_cli_process("replay", "1.csv", "--model", "intent.npz", "--speed", "max", *study)
        printed = parse_results(subscriber.communicate(timeout=TIMEOUT)[0], "intent/intent/")
    written = run_cli_process("replay", "1.csv", "--model", "intent.npz", "--out", "-", *study).stdout
    assert printed == parse_results(written, "intent/intent/")[:149]
    assert np.array_equal(
        background.get_samples("raw/1/")[1], np.loadtxt(tmp_path / "1.csv", delimiter=",", skiprows=1)
    )


def test_evaluate_and_adapt(study, tmp_path):
    options = ["--window", 8, *study]
    output = run_cli("evaluate", "study.csv", "--models", "elm", "--out", "scores", *options).stdout
    report = json.loads((tmp_path / "scores/scores.json").read_text())
    assert f"{report['models']['elm']['balanced_accuracy']:.3f}" in output
    assert list(report["baselines"]) == ["majority", "shuffled labels", "elapsed time"]
    run_cli("train", "study.csv", "--no-search", "--baseline", 20, *options)
    run_cli("adapt", "intent.npz", "study.csv", "--out", "new.npz", *study)
    before, after = (load_model(tmp_path / name) for name in ("intent.npz", "new.npz"))
    assert "heart.rate-start" in after.recipe.columns
    assert after.training["score"] is None
    assert not np.array_equal(before.network.output_weights, after.network.output_weights)


def test_info_needs_no_rate(study, tmp_path):
    (stream,) = json.loads(run_cli("info", tmp_path / "1.csv", "--json").stdout)["streams"]
    assert (stream["name"], stream["channels"], stream["samples"], stream["duration"]) == (
        "1",
        3,
        19200,
        None,
    )
    assert "128 Hz" in run_cli("info", tmp_path / "1.csv", *study).stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "gone.toml"], "gone.toml"),
        (["info", "gone.xdf"], "gone.xdf does not exist"),
        (["replay", "1.csv", "--out", "x.jsonl"], "--rate"),
        (["replay", "1.csv", "--rate", "128", "--out", "2.csv"], "not JSON lines"),
        (["replay", "1.csv", "--rate", "128", "--speed", "fast"], "--speed"),
        (["replay", "1.csv", "--rate", "128", "--model", "2.csv"], "2.csv: cannot use this model"),
        (["train", "study.csv", "--rate", "128"], "--kind NAME=KIND"),
        (["train", "study.csv", "--rate", "128", "--kind", "A=ecg", "--window", "60"], "shorten --window"),
    ],
)
def test_bad_input_exits_with_status_2(study, tmp_path, arguments, expected):
    assert expected in run_cli(*arguments, status=2).stderr.splitlines()[-1]
