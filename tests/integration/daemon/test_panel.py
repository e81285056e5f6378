"""The monitor's requests to a daemon process: presses, backdated markers, procedures and health details."""

import csv
import json
import time
from pathlib import Path

import pytest
from harness import CounterSender, DaemonProcess, create_outlet, run_cli, wait_until
from unit.daemon.assertions import assert_exact_replay

from pilotd.bus import Control
from pilotd.core.errors import InputError
from pilotd.drivers.emulators.joystick import JoystickEmulator
from pilotd.dsp.quality.checker import FLAT, get_remedy

SOP = """
[procedures.start]
title = "Engine start"
steps = ["battery", "fuel", "mixture", "starter"]

[procedures.land]
steps = ["radio", "flaps", "gear_down", "flare"]
"""
START = ["battery", "fuel", "mixture", "starter"]
CONFIG = """
[sources.counter]
driver = "lsl"
name = "Counter"

[models]
sop.file = "sop.toml"
twin.file = "sop.toml"
"""


@pytest.fixture
def daemon(tmp_path, close_on_teardown):
    (tmp_path / "sop.toml").write_text(SOP)
    close_on_teardown(CounterSender("Counter"))
    daemon = close_on_teardown(DaemonProcess(tmp_path, CONFIG))
    daemon.wait_for_state("counter", "ok")
    return daemon


def send_command(command, **arguments):
    return Control().request(command, **arguments)


def send_operations(daemon, operations, **arguments):
    """Send each operation, and return the replies once both models have published their results."""
    count = len(daemon.get_messages("intent/")) + 2 * len(operations)
    replies = [send_command("operation", name=name, **arguments) for name in operations]
    wait_until(lambda: len(daemon.get_messages("intent/")) == count)
    return replies


def test_presses_become_operations_and_a_baseline_resets_only_the_models_named(daemon):
    outline = send_command("procedures")["models"]
    assert outline["sop"] == outline["twin"]
    assert outline["sop"]["procedures"]["start"] == {"title": "Engine start", "steps": START}
    assert outline["sop"]["operations"] == [*START, "radio", "flaps", "gear_down", "flare"]

    replies = send_operations(daemon, START[:1]) + send_operations(
        daemon, START[1:3], task="start", condition="segment"
    )
    events = daemon.get_messages("event/@panel/")
    assert [(m["kind"], m["label"], m["task"], m["condition"]) for m in events] == [
        ("operation", "battery", None, None),
        ("operation", "fuel", "start", "segment"),
        ("operation", "mixture", "start", "segment"),
    ]
    assert [m.t for m in events] == pytest.approx([reply["t"] for reply in replies], abs=1e-6)
    assert {(reply["recorded"], reply["reason"]) for reply in replies} == {
        (False, "nothing is being recorded")
    }
    assert daemon.get_messages("intent/sop/")[-1]["label"] == "start"
    assert list(send_command("status")["sources"]) == ["counter"]

    assert send_command("baseline", models=["twin"])["models"] == ["twin"]
    send_operations(daemon, START[3:])
    retained, reset = (
        daemon.get_messages(f"intent/{name}/")[-1]["scores"]["start"] for name in ("sop", "twin")
    )
    assert retained > 0.9 > reset
    assert send_command("baseline")["models"] == ["sop", "twin"]


def test_a_late_request_is_backdated_and_still_reaches_the_models(daemon):
    before = time.monotonic()
    marker_time = send_command("mark", text="late", ago=0.5)["t"]
    assert before <= marker_time + 0.5 <= time.monotonic()
    assert wait_until(lambda: daemon.get_messages("event/operator/"))[0].t == pytest.approx(
        marker_time, abs=1e-6
    )

    for name, ago in zip(START, (0.3, 0, 5, 60), strict=True):
        before = time.monotonic()
        assert before <= send_operations(daemon, [name], ago=ago)[0]["t"] + ago <= time.monotonic()
    assert [m["operation"] for m in daemon.get_messages("intent/sop/")] == START
    assert daemon.get_messages("intent/sop/")[-1]["finished"]
    times = [m.t for m in daemon.get_messages("event/@panel/")]
    assert times == sorted(times)


def test_an_invalid_request_names_the_field_and_changes_nothing(daemon):
    for command, arguments, pattern in [
        ("operation", {}, "name"),
        ("operation", {"name": ""}, "name"),
        ("operation", {"name": 7}, "name"),
        ("operation", {"name": "fuel", "ago": -1}, "ago"),
        ("operation", {"name": "fuel", "trial": 1}, "trial"),
        ("mark", {"text": "late", "ago": 61}, "ago"),
        ("mark", {"text": "late", "t": time.monotonic() - 61}, "s ago"),
        ("baseline", {"models": ["sop", "twim"]}, "no model 'twim'.*twin"),
        ("procedures", {"model": "sop"}, "model"),
    ]:
        with pytest.raises(InputError, match=pattern):
            send_command(command, **arguments)
    send_operations(daemon, ["radio"])
    assert [m["label"] for m in daemon.get_messages("event/")] == ["radio"]


def test_presses_replay_exactly_and_reach_the_export_and_the_debrief(daemon, tmp_path):
    # The panel connects during the first recording, and before the second.
    for number in range(2):
        send_command("record_start", participant="P1")
        send_command("mark", text="task:start", ago=0.05)
        replies = send_operations(daemon, START, task="start", condition="special", ago=0.02)
        replies += send_operations(daemon, ["<b>stray</b>"], ago=3)
        send_command("mark", text="task-done")
        assert all(reply["recorded"] for reply in replies)
        path = Path(send_command("record_stop")["file"])
        verdict = assert_exact_replay(path)
        assert "event/@panel/: 5 identical" in verdict
        assert "intent/sop/: 5 identical" in verdict

        (tmp_path / "other.toml").write_text(CONFIG.replace("twin", "third"))
        out = tmp_path / f"{number}.jsonl"
        run_cli("replay", path, "--config", tmp_path / "other.toml", "--out", out)
        replayed = [json.loads(line) for line in out.read_text().splitlines()]
        assert [m["operation"] for m in replayed if m["topic"] == "intent/third/"][:4] == START

    run_cli("export", path, "--out", tmp_path / "tables", "--format", "csv")
    rows = list(csv.reader((tmp_path / "tables" / "panel.csv").read_text("utf-8-sig").splitlines()))
    assert [row[-3:] for row in rows[1:5]] == [[name, "start", "special"] for name in START]
    run_cli("export", path, "--out", tmp_path / "flight.edf")
    assert b"mixture" in (tmp_path / "flight.edf").read_bytes()

    run_cli("report", path, "--out", tmp_path / "debrief.html")
    page = (tmp_path / "debrief.html").read_text()
    assert "task:start" in page
    assert "<b>stray" not in page


def test_health_includes_channel_types_gaze_areas_methods_and_remedies(
    tmp_path, close_on_teardown, model_file
):
    (tmp_path / "sop.toml").write_text(SOP)
    config = """
    [sources.heart]
    driver = "lsl"
    name = "Heart"
    kind = "ecg"

    [sources.eyes]
    driver = "lsl"
    name = "Eyes"
    kind = "gaze"
    gaze = { x = "x", y = "y", units = "normalised", areas.fuel = [0.1, 0.2, 0.3, 0.4] }

    [sources.stick]
    driver = "joystick"
    path = "STICK"

    [models]
    sop.file = "sop.toml"
    intent.file = "intent.npz"
    """.replace("STICK", str(tmp_path / "stick"))
    heart, start = create_outlet("Heart", 100), time.monotonic()
    close_on_teardown(CounterSender("Eyes", labels=("pupil", "x", "y")))
    with JoystickEmulator(tmp_path / "stick", JoystickEmulator.Options(layout="panel", synthetic=False)):
        daemon, sent_count = close_on_teardown(DaemonProcess(tmp_path, config)), 0

        def send_flat_line_and_get_remedy():
            nonlocal sent_count
            while sent_count < 100 * (time.monotonic() - start):
                heart.push_sample([0.0], start + sent_count / 100)
                sent_count += 1
            return daemon.get_source_health("heart").get("remedy")

        assert wait_until(send_flat_line_and_get_remedy) == get_remedy(FLAT, "ecg")
        stick = daemon.wait_for_state("stick", "ok")
    assert stick["remedy"] is None
    assert "gaze" not in stick
    assert {channel["type"] for channel in stick["channels"]} == {"button"}
    assert wait_until(lambda: daemon.get_source_health("eyes").get("gaze")) == {
        "eyes": [[1, 2]],
        "view": [0, 0, 1, 1],
        "areas": {"fuel": [0.1, 0.2, 0.3, 0.4]},
    }
    methods = {
        name: health["method"] for name, health in daemon.get_messages("health/")[-1]["models"].items()
    }
    assert methods == {"sop": "procedures", "intent": "intent"}
    assert list(send_command("procedures")["models"]) == ["sop"]
