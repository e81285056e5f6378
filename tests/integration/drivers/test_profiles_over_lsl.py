"""Real LSL outlets with the metadata of real senders, through `init`, `run` and `replay`."""

import numpy as np
import pylsl
import pytest
from harness import DaemonProcess, run_cli, wait_until
from senders import SENDERS

from pilotd.drivers.lsl.outlets import open_outlet


def test_senders_need_no_configuration_and_replay_without_the_lab_table(
    tmp_path, monkeypatch, close_on_teardown
):
    lab_table = tmp_path / "lab.toml"
    lab_table.write_text(
        'version = 1\n[[profile]]\nname = "Lab strap"\nmatch.name = "RR .*"\n'
        'channels.1 = { kind = "rr", name = "strap" }'
    )
    monkeypatch.setenv("PILOTD_PROFILES", str(lab_table))
    outlets = {name: open_outlet(SENDERS[name], name) for name in ("polar_rr", "xplane", "gazepoint")}
    output = run_cli("init", tmp_path / "init.toml").stdout
    assert "profile Lab strap + RRStreamer intervals" in output
    config = (tmp_path / "init.toml").read_text()
    assert "# gaze.size = [WIDTH, HEIGHT]" in config

    daemon = close_on_teardown(
        DaemonProcess(tmp_path, config.replace("autostart = false", "autostart = true"))
    )
    daemon.wait_for_report()
    wait_until(lambda: all(outlet.have_consumers() for outlet in outlets.values()))
    now = pylsl.local_clock()
    gaze = [[0.3 + 0.3 * (index // 30 % 2), 0.5, 0, 0, 0, 1] for index in range(90)]
    outlets["gazepoint"].push_chunk(gaze, (now + np.arange(90) / 60).tolist())
    outlets["xplane"].push_chunk([[0.5, 304.8, 2]] * 30, (now + np.arange(30) / 20).tolist())
    outlets["polar_rr"].push_chunk([[800], [800]], [now, now + 0.8])

    def list_events(kind):
        return [message for message in daemon.get_messages("event/") if message["kind"] == kind]

    wait_until(
        lambda: list_events("saccade") and list_events("beat") and daemon.get_messages("signal/xplane")
    )
    assert list_events("saccade")[0]["amplitude"] is None
    assert list_events("beat")[0]["channel"] == "strap"
    assert daemon.get_messages("signal/xplane")[0].values[0] == pytest.approx([0.5, 1000, 2])
    assert daemon.stop() == 0

    monkeypatch.setenv("PILOTD_PROFILES", "")
    (recording,) = (tmp_path / "recordings").rglob("*.xdf")
    run_cli("replay", recording, "--verify")
