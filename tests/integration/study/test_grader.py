"""Live grading through a real daemon."""

import signal
import subprocess
import time

import numpy as np
import pytest
from harness import CLI_COMMAND, TIMEOUT, DaemonProcess, create_outlet, run_cli, wait_until

from pilotd.bus import Control
from pilotd.core.errors import InputError
from pilotd.study.grading import Library, read_exercises

CONFIG = """
[record]
directory = "recordings"
autostart = true

[sources.sim]
driver = "lsl"
name = "Sim"
kind = "flight"

[sources.marks]
driver = "lsl"
name = "Marks"
"""
CHANNEL_NAMES, RATE, SAMPLE_COUNT = ("altitude", "airspeed", "bank"), 100, 100


def generate_flight(rng, speed_offset=0.0):
    x = np.linspace(0, 1, SAMPLE_COUNT + 1)
    ideal = np.column_stack([1000 + 200 * x, 90 - 10 * x + speed_offset, 20 * np.sin(np.pi * x)])
    return ideal + (rng.normal(size=3) + 0.2 * rng.normal(size=ideal.shape)) * [10, 1, 1]


@pytest.fixture
def library(tmp_path):
    rng, directory = np.random.default_rng(0), tmp_path / "library"
    directory.mkdir()
    for number in range(20):
        table = np.column_stack([np.arange(SAMPLE_COUNT + 1) / RATE, generate_flight(rng)])
        np.savetxt(
            directory / f"{number}.csv",
            table,
            delimiter=",",
            header=",".join(("time", *CHANNEL_NAMES)),
            comments="",
        )
    (directory / "labels.csv").write_text("file,label\n" + "".join(f"{n}.csv,normal\n" for n in range(20)))
    return directory


def test_grade_is_published_recorded_and_replayed(tmp_path, close_on_teardown, library):
    log, rng = tmp_path / "grader.log", np.random.default_rng(1)
    sim, markers = (
        create_outlet("Sim", RATE, CHANNEL_NAMES),
        create_outlet("Marks", 0, type="Markers", dtype="string"),
    )
    daemon = close_on_teardown(DaemonProcess(tmp_path, CONFIG))
    with log.open("w") as log_file:
        # A test run in the background inherits an ignored Ctrl-C.
        command = ["env", "--default-signal=INT", *CLI_COMMAND, "grader", "--library", str(library)]
        grader = subprocess.Popen(command, stderr=log_file)
    try:
        daemon.wait_for_state("marks", "ok")
        wait_until(lambda: "Ready" in log.read_text() and daemon.get_source_health("sim").get("channels"))
        pending_times = (time.monotonic() + np.arange(10 * RATE) / RATE).tolist()

        def send_flight(values):
            timestamps = [pending_times.pop(0) for _ in values]
            for row, timestamp in zip(values, timestamps, strict=True):
                time.sleep(max(0, timestamp - time.monotonic()))
                sim.push_sample(row.tolist(), timestamp)
            return timestamps

        send_flight(generate_flight(rng))
        for name, speed_offset in (("fine", 0.0), ("fast", 25.0)):
            timestamps = send_flight(generate_flight(rng, speed_offset))
            markers.push_sample([f"start:{name}"], timestamps[0] + 0.001)
            markers.push_sample([f"end:{name}"], timestamps[-1] - 0.001)
        Control().request("mark", text="start:silence")
        wait_until(lambda: len(daemon.get_messages("grade/")) == 2)
        daemon.wait_for_state("sim", "stale")
        Control().request("mark", text="end:silence")
        wait_until(lambda: len(daemon.get_messages("grade/")) == 3)
        grader.send_signal(signal.SIGINT)
        assert grader.wait(TIMEOUT) == 0
    finally:
        grader.kill()
        grader.wait()
        print(log.read_text())

    fine, fast, silence = daemon.get_messages("grade/")
    assert (fine.valid, fine["exercise"], fine["label"], fine["abnormal"]) == (True, "fine", "normal", False)
    assert (fast.valid, fast["abnormal"], fast["parameters"][0]["name"]) == (True, True, "airspeed")
    assert fast.t - fast["start"] == pytest.approx(1, abs=0.02)
    assert (silence.valid, silence["label"], silence["abnormal"]) == (False, None, None)
    assert "had no valid value" in silence.reason
    for arguments in ({}, {"result": {"valid": True}}, {"result": {"label": "x"}, "reason": "both"}):
        with pytest.raises(InputError, match="result"):
            Control().request("grade", exercise="x", t=0, **arguments)

    assert daemon.stop() == 0
    (recording,) = (tmp_path / "recordings").rglob("*.xdf")
    assert "grade/: 3 identical" in run_cli("replay", recording, "--verify").stdout

    offline = Library.load(library).grade(read_exercises(recording)[1])
    assert fast["score"] == pytest.approx(offline.score, rel=1e-6)


def test_endpoint_without_control_endpoint_is_rejected(runtime):
    result = run_cli("grader", "--library", runtime, "--endpoint", f"ipc://{runtime}/publish", status=2)
    assert "--control" in result.stderr
