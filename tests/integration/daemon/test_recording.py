"""Recording, control and exact replay, through `pilotd run`."""

import dataclasses
import json
import resource
import signal
import stat
import threading
import time
from pathlib import Path

import numpy as np
import pylsl
import pytest
import pyxdf
import zmq
from harness import (
    TIMEOUT,
    CounterSender,
    DaemonProcess,
    create_outlet,
    read_track,
    run_cli,
    run_cli_process,
    wait_until,
)
from unit.daemon.assertions import assert_exact_replay

from pilotd.bus import Control
from pilotd.core.errors import InputError, OperationError
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import save_model

FLIGHT_CONFIG = """
[sources]
ecg = { driver = "lsl", name = "ECG", kind = "ecg" }
resp = { driver = "lsl", name = "Respiration", kind = "resp" }
eda = { driver = "lsl", name = "EDA", kind = "eda" }
marks = { driver = "lsl", name = "Marks", operations = { gear_down = "gear" } }

[models.intent]
file = "intent.npz"
max_lateness = 0.3
"""
SINGLE_SOURCE_CONFIG = '[sources.s]\ndriver = "lsl"\nname = "S"\n'


class FlightSender:
    """The synthetic pilot at five times real time. Sensors can be muted."""

    def __init__(self):
        self.muted = set()
        self._is_running = True
        self._thread = threading.Thread(target=self._send_samples)
        self._thread.start()

    def _send_samples(self):
        tracks = pilot.generate_flight(1200, seed=5).tracks[:3]
        parts = [(t.stream.name, create_outlet(t.stream.name, t.stream.rate), *read_track(t)) for t in tracks]
        start, sent_until = time.monotonic(), 0
        while self._is_running and sent_until < 1199:
            time.sleep(0.02)
            until = 5 * (time.monotonic() - start)
            for name, outlet, timestamps, values in parts:
                selection = slice(*timestamps.searchsorted([sent_until, until]))
                if name not in self.muted and selection.stop > selection.start:
                    outlet.push_chunk(values[selection], (start + timestamps[selection]).tolist())
            sent_until = until

    def close(self):
        self._is_running = False
        self._thread.join()


def wait_for_valid_intents(daemon, min_count=4):
    count = len(daemon.get_messages("intent/"))
    wait_until(lambda: sum(message.valid for message in daemon.get_messages("intent/")[count:]) >= min_count)


def load_streams(path):
    streams, _ = pyxdf.load_xdf(path)
    return [(stream["info"]["name"][0], stream) for stream in streams]


def replay_to_text(path, *options):
    run_cli("replay", path, "--out", path.with_suffix(".jsonl"), "--force", *options)
    return path.with_suffix(".jsonl").read_text()


def list_recordings(directory):
    return sorted(directory.glob("recordings/*/*/*.xdf"))


def test_a_recording_from_mid_run_with_a_dropout_and_reloads_replays_exactly(
    tmp_path, model, model_file, close_on_teardown
):
    flight, marks = close_on_teardown(FlightSender()), create_outlet("Marks", 0, dtype="string")
    daemon = close_on_teardown(DaemonProcess(tmp_path, FLIGHT_CONFIG))
    daemon.wait_for_state("marks", "ok")
    wait_for_valid_intents(daemon)
    path = Path(
        json.loads(run_cli("record", "start", "-p", "P07", "-s", "1", "-t", "circuit", "--json").stdout)[
            "file"
        ]
    )
    assert (
        path.relative_to(tmp_path).as_posix()
        == "recordings/sub-P07/ses-1/sub-P07_ses-1_task-circuit_run-001_physio.xdf"
    )
    assert "Already recording" in run_cli("record", "start", status=1).stderr
    marks.push_sample(["gear"])
    assert str(path) in run_cli("mark", "<b>flaps ✓</b>").stdout
    flight.muted.add("EDA")
    before = len(daemon.get_messages("intent/"))
    daemon.wait_for_state("eda", "stale")
    wait_until(lambda: "eda: stale or late" in [m.reason for m in daemon.get_messages("intent/")[before:]])
    flight.muted.clear()
    wait_for_valid_intents(daemon)

    model_file.write_bytes(b"half a model")
    assert "old set-up stays" in run_cli("reload", status=2).stderr
    save_model(dataclasses.replace(model, labels=("busy", "calm")), model_file)
    before = len(daemon.get_messages("intent/"))
    assert "intent replaced" in run_cli("reload").stdout
    wait_until(lambda: daemon.get_messages("intent/")[-1]["label"] in ("busy", "calm"))
    # A stall of the sender may invalidate a window, but the reload must neither skip one nor start afresh.
    intents = daemon.get_messages("intent/")[before - 1 :]
    assert not [message for message in intents if "warming up" in (message.reason or "")]
    np.testing.assert_allclose(np.diff([message.t for message in intents]), 0.5)
    daemon.config.write_text(FLIGHT_CONFIG + '[models.second]\nfile = "intent.npz"\n')
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.get_messages("intent/second/"))
    assert "Saved" in run_cli("record", "stop").stdout
    assert "Nothing was being recorded" in run_cli("record", "stop", status=1).stderr
    daemon.synchronize()
    assert daemon.subscriber.lost == 0

    assert_exact_replay(path)
    outputs = [replay_to_text(path, *options) for options in ([], ["--speed", 15])]
    assert outputs[0] == outputs[1]
    live = {(message.topic, message.seq): message.header for message in daemon.get_messages("")}
    replayed = [line for line in map(json.loads, outputs[0].splitlines()) if line["topic"] != "health/"]
    assert all({**live[line["topic"], line["seq"]], "topic": line["topic"]} == line for line in replayed)
    assert {"eda: stale or late", None} <= {
        line.get("reason") for line in replayed if line["topic"] == "intent/intent/"
    }
    assert {"gear_down", "<b>flaps ✓</b>"} <= {line.get("label") for line in replayed}

    streams = dict(load_streams(path))
    times, values = daemon.get_samples("raw/eda/")
    first = int(np.abs(times - streams["eda"]["time_stamps"][0]).argmin())
    recorded = slice(first, first + len(streams["eda"]["time_stamps"]))
    assert np.array_equal(streams["eda"]["time_series"], values[recorded])
    np.testing.assert_allclose(streams["eda"]["time_stamps"], times[recorded], rtol=0, atol=1e-4)
    assert streams["operator"]["time_series"] == [["<b>flaps ✓</b>"]]
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o640, 0o750]

    # A regression test has to fail when a sample or the model differs.
    content = path.read_bytes()
    # Several, since a spike on a beat in an invalid window changes no result.
    for sample in streams["ecg"]["time_series"][-3000::151]:
        content = content.replace(sample.tobytes(), np.float32(40).tobytes())
    (tmp_path / "changed.xdf").write_bytes(content)
    assert "First difference" in run_cli("replay", tmp_path / "changed.xdf", "--verify", status=1).stdout
    assert "afresh" in run_cli("replay", path, "--verify", "--config", daemon.config, status=1).stderr


def test_a_sender_that_returns_at_another_rate_and_one_that_never_sends(tmp_path, close_on_teardown):
    silent = create_outlet("Silent", 0, dtype="string")
    daemon = close_on_teardown(
        DaemonProcess(
            tmp_path,
            SINGLE_SOURCE_CONFIG + '[sources.m]\ndriver = "lsl"\nname = "Silent"\n[record]\nautostart = true',
        )
    )
    daemon.wait_for_state("m", "ok")  # The subscriber has joined, so it receives the first sample too.
    sender = close_on_teardown(CounterSender("S", 50))
    daemon.wait_for_state("s", "ok")
    sender.close()
    close_on_teardown(CounterSender("S", 200, labels=("a", "b"), first=5000))
    wait_until(lambda: daemon.get_messages("raw/s/")[-1].values[0, 0] > 5100)
    assert silent.have_consumers()
    assert daemon.stop() == 0
    (path,) = list_recordings(tmp_path)
    parts = [stream["time_series"][:, 0] for name, stream in load_streams(path) if name == "s"]
    assert len(parts) == 2
    wait_until(
        lambda: sum(len(message.stamps) for message in daemon.get_messages("raw/s/")) == sum(map(len, parts))
    )
    assert np.array_equal(
        np.concatenate(parts), np.concatenate([m.values[:, 0] for m in daemon.get_messages("raw/s/")])
    )
    assert_exact_replay(path, "--config", daemon.config)
    lines = replay_to_text(path, "--kind", "s.a=eda").splitlines()
    assert json.loads(lines[-1])["sources"]["s"]["samples"] == sum(map(len, parts))


@pytest.mark.parametrize(("stop_signal", "is_resumed"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_a_restart_resumes_the_recording_after_sigterm_but_not_sigint(
    tmp_path, close_on_teardown, stop_signal, is_resumed
):
    daemon = close_on_teardown(DaemonProcess(tmp_path, SINGLE_SOURCE_CONFIG))
    daemon.wait_for_state("s", "missing")
    assert Control().request("record_start", participant="sub-03")["warnings"] == ["source s is missing"]
    daemon.process.send_signal(stop_signal)
    assert daemon.process.wait(TIMEOUT) == 0
    daemon.start()
    daemon.wait_for_state("s", "missing")
    recording = Control().request("status")["record"]
    assert (recording["recording"], recording.get("participant")) == (
        is_resumed,
        "03" if is_resumed else None,
    )
    assert len(list_recordings(tmp_path)) == 1 + is_resumed


def test_a_write_error_raises_an_alert_and_keeps_the_bus_and_the_file_intact(tmp_path, close_on_teardown):
    close_on_teardown(CounterSender("S", 2000, labels=tuple("abcdefgh")))
    daemon = close_on_teardown(DaemonProcess(tmp_path, SINGLE_SOURCE_CONFIG + "[record]\nautostart = true"))
    daemon.wait_for_state("s", "ok")
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (200_000, resource.RLIM_INFINITY))
    wait_until(lambda: any("too large" in alert["text"] for alert in daemon.get_messages("alert/recorder/")))
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: daemon.get_messages("alert/recorder/")[-1]["state"] == "ok")
    wait_until(lambda: Control().request("status")["record"].get("samples", {}).get("s"))
    assert daemon.stop() == 0
    assert (np.diff(daemon.get_samples("raw/s/")[1][:, 0]) == 1).all()
    assert len(list_recordings(tmp_path)) >= 2
    for path in list_recordings(tmp_path):
        assert (np.diff(dict(load_streams(path))["s"]["time_series"][:, 0]) == 1).all()


def test_control_rejects_invalid_requests_and_a_second_daemon(tmp_path, close_on_teardown, runtime):
    assert "No daemon" in run_cli("status", status=1).stderr
    close_on_teardown(CounterSender("S"))
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, SINGLE_SOURCE_CONFIG + '[bus]\nlsl_outlet = "Results"')
    )
    daemon.wait_for_state("s", "ok")
    assert "Another pilotd" in run_cli_process("run", daemon.config, status=2).stderr
    assert stat.S_IMODE((runtime / "control").stat().st_mode) == 0o660
    for name in ("../../x", "/tmp/x", "a b", "", "a\0", "x" * 300):
        with pytest.raises(InputError, match="letters"):
            Control().request("record_start", participant=name)
    with pytest.raises(InputError, match="not a known command"):
        Control().request("format_disk")
    with pytest.raises(InputError, match="limit"):
        Control().request("mark", text="x" * 70_000)
    for request, is_answered in ((b"\xff{", True), (b"[" * 50_000, True), (b" " * 70_000, False)):
        with zmq.Context.instance().socket(zmq.REQ) as socket:
            socket.linger = 0
            socket.connect(f"ipc://{runtime}/control")
            socket.send(request)
            assert bool(socket.poll(1000 * TIMEOUT if is_answered else 500)) == is_answered
            assert not is_answered or not json.loads(socket.recv())["ok"]
    with zmq.Context.instance().socket(zmq.REQ) as socket:
        socket.connect(f"ipc://{runtime}/control")
        socket.send_multipart([b'{"command": "status"}', b"more"])
        assert "single frame" in json.loads(socket.recv())["error"]
    daemon.config.write_text(SINGLE_SOURCE_CONFIG.replace('"S"', '"T"'))
    with pytest.raises(InputError, match="takes a restart"):
        Control().request("reload")
    (tmp_path / "recordings").write_text("in the way")
    with pytest.raises(OperationError, match="Cannot record"):
        Control().request("record_start")

    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "Results", timeout=TIMEOUT)[0])
    inlet.open_stream(TIMEOUT)
    assert "nothing is being recorded" in run_cli("mark", "hello").stdout
    reply = Control().request("status")
    assert reply["last"]["event/operator/"]["label"] == "hello"
    assert reply["sources"]["s"]["channels"][0]["name"] == "1"
    wait_until(lambda: "s: ok" in run_cli("status").stdout)
    text = "{}"
    while "label" not in json.loads(text):  # A stall of the sender causes alerts.
        (text,), timestamp = inlet.pull_sample(TIMEOUT)
    assert (json.loads(text)["label"], timestamp) == ("hello", reply["last"]["event/operator/"]["t"])
