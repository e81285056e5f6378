"""An LSL outlet for each real sender, with synthetic signals, through `init`, `run` and `check`."""

import json
import subprocess
import sys
import tomllib

import pytest
from harness import ROOT, DaemonProcess, run_cli, wait_until
from senders import SENDERS

TRACKERS_WITH_DEGREES = {"neon", "relay_neon", "relay_invisible", "eyelink"}
TRACKERS = {
    *TRACKERS_WITH_DEGREES,
    "pupil_gaze",
    "tobii_pro",
    "titta",
    "stream_engine",
    "gazepoint",
    "gazepoint_best",
}
SENDERS_BY_EVENT = {
    "saccade": TRACKERS,
    "fixation": TRACKERS,
    "beat": {
        *("polar_ecg", "polar_rr", "opensignals", "shimmer_exg"),
        *("cogpilot", "e4_ibi", "zephyr_ecg", "liveamp"),
    },
    "button": {"gamepad_events"},
    "marker": {"controller_buttons"},
}
RATE_SENDERS = {"polar_hr", "emotibit_hr", "zephyr_summary"}
SKIN_SENDERS = {"opensignals", "shimmer_gsr", "cogpilot", "emotibit_eda", "e4_gsr"}


@pytest.fixture
def sender_process():
    with subprocess.Popen(
        [sys.executable, ROOT / "tests/sender_outlets.py"], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            yield
        finally:
            process.kill()


def find_sender(source):
    """Return the key in `SENDERS` of the stream that the configuration table `source` selects."""
    return source.get("source_id") or next(
        sender
        for sender, stream in SENDERS.items()
        if stream.name == source["name"] and source.get("type", stream.type) == stream.type
    )


@pytest.mark.usefixtures("sender_process")
def test_every_sender_gives_its_events_and_a_go_without_configuration(tmp_path, close_on_teardown):
    run_cli("init", tmp_path / "init.toml")
    config = (tmp_path / "init.toml").read_text()
    sources = {find_sender(source): name for name, source in tomllib.loads(config)["sources"].items()}
    assert sources.keys() == SENDERS.keys()
    daemon = close_on_teardown(DaemonProcess(tmp_path, config, ("event/", "feature/", "health/")))
    daemon.wait_for_report(lambda report: report.valid)

    def list_messages(prefix, sender, kind):
        messages = daemon.get_messages(f"{prefix}/{sources[sender]}/")
        return [message for message in messages if message["kind"] == kind and message.valid]

    def find_senders(kind):
        return {sender for sender in SENDERS if list_messages("event", sender, kind)}

    verdict = json.loads(run_cli("check", "--seconds", 3, "--json").stdout)
    assert verdict["go"]
    wait_until(lambda: all(find_senders(kind) >= senders for kind, senders in SENDERS_BY_EVENT.items()))
    assert {kind: find_senders(kind) for kind in SENDERS_BY_EVENT} == SENDERS_BY_EVENT
    analysed = {sender for sender, name in sources.items() if verdict["analysed"][name]}
    assert analysed == set().union(
        *SENDERS_BY_EVENT.values(),
        SKIN_SENDERS,
        {"zephyr_resp", "e4_bvp", "emotibit_ppg", "muse", "openbci"},
        RATE_SENDERS,
    )
    assert verdict["analysed"][sources["gamepad_events"]] == ["ButtonID, State: button events"]
    labels = {message["label"] for message in list_messages("event", "controller_buttons", "marker")}
    assert labels == {"Button0 pressed", "Button0 released"}
    for sender in TRACKERS:
        amplitude = list_messages("event", sender, "saccade")[-1]["amplitude"]
        assert (amplitude is not None) == (sender in TRACKERS_WITH_DEGREES), sender
    for sender in SKIN_SENDERS:
        assert 4.5 < wait_until(lambda: list_messages("feature", sender, "skin"))[-1]["tonic"] < 7  # noqa: B023
