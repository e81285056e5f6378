import json
import threading
import time

import numpy as np
import pytest
import pyxdf
from harness import DaemonProcess, create_outlet, read_track, run_cli, run_cli_process, wait_until

from pilotd.bus.messages import ChannelHealth, HealthReport, SourceHealth
from pilotd.daemon.runtime.preflight import compute_verdict
from pilotd.drivers.emulators.bitalino import BitalinoEmulator, BitalinoOptions
from pilotd.drivers.synthetic import pilot

CONFIG = '[sources.amp]\ndriver = "lsl"\nname = "Amp"\n'


class Amplifier:
    """ECG and EDA in one stream. `corrupt` may replace the values."""

    def __init__(self, corrupt=lambda values, t: values):
        self.corrupt, self._is_running = corrupt, True
        t = np.arange(240 * 256) / 256
        tracks = map(read_track, pilot.generate_flight(240, 1).tracks[0:3:2])
        values = np.column_stack([np.interp(t, stamps, series[:, 0]) for stamps, series in tracks])
        outlet = create_outlet("Amp", 256, ("ECG", "EDA"))
        self._thread = threading.Thread(target=self._send, args=(outlet, t, values))
        self._thread.start()

    def _send(self, outlet, t, values):
        start, sent_count = time.monotonic(), 0
        while self._is_running and sent_count < len(t) - 256:
            time.sleep(0.05)
            rows = slice(sent_count, sent_count := int(256 * (time.monotonic() - start)))
            outlet.push_chunk(self.corrupt(values[rows].copy(), t[rows]), (start + t[rows]).tolist())

    def close(self):
        self._is_running = False
        self._thread.join()


def add_hum_and_disconnect_eda(values, t):
    return np.column_stack([values[:, 0] + 5 * np.sin(2 * np.pi * 50 * t), np.zeros(len(t))])


def test_no_go_without_a_daemon_prints_each_remedy(tmp_path, close_on_teardown):
    close_on_teardown(Amplifier(add_hum_and_disconnect_eda))
    (tmp_path / "lab.toml").write_text(CONFIG + '[sources.belt]\ndriver = "lsl"\nname = "Belt"')
    output = run_cli_process("check", tmp_path / "lab.toml", "--seconds", 3, status=1).stdout
    assert all(
        text in output
        for text in ("ECG: mains hum. Check the ground", "EDA: lead off", "No LSL stream", "NO-GO")
    )


@pytest.mark.parametrize(
    ("kind", "faults", "problem"),
    [("eda", [], None), ("eda", ["clipped"], "A2: clipped"), ("resp", [], "A2: it has not changed")],
)
def test_only_eda_may_be_constant(kind, faults, problem):
    channels = [ChannelHealth(name="A2", kind=kind, faults=faults, fault_codes=faults)]
    source = SourceHealth(state="ok", valid=not faults, still=["A2"], channels=channels)
    problems = compute_verdict([HealthReport(t=0, sources={"board": source}, models={})] * 16)["problems"][
        "board"
    ]
    assert [text[: len(problem or "")] for text in problems] == ([problem] if problem else [])


def test_emulated_bitalino_passes(tmp_path):
    with BitalinoEmulator(tmp_path / "port", BitalinoOptions()) as board:
        (tmp_path / "lab.toml").write_text(
            f'[sources.board]\ndriver = "bitalino"\nport = "{board.path}"\n'
            'channels = { A1 = "ecg", A2 = "eda", A3 = "resp" }'
        )
        assert run_cli_process("check", tmp_path / "lab.toml").stdout.endswith("\nGO\n")


@pytest.mark.parametrize("command", ["check", "run"])
def test_recording_is_rejected_as_a_configuration(tmp_path, command):
    (tmp_path / "a.edf").write_bytes(b"0       \xff\x00")
    output = run_cli(command, tmp_path / "a.edf", status=2).stderr
    assert "not a configuration" in output
    assert "pilotd info" in output


def test_verdict_is_stored_with_the_next_recording(tmp_path, close_on_teardown):
    close_on_teardown(Amplifier())
    daemon = close_on_teardown(DaemonProcess(tmp_path, CONFIG))
    daemon.wait_for_state("amp", "ok")
    output = run_cli("check", "--seconds", 3).stdout
    assert output.endswith("\nGO\n")
    assert "analysed: ECG: heart rate" in output
    assert "not checked: ECG, EDA: noise" in output
    verdicts = []
    for _ in range(2):
        run_cli("record", "start")
        run_cli("baseline")
        path = json.loads(run_cli("record", "stop", "--json").stdout)["file"]
        (journal,) = pyxdf.load_xdf(path, select_streams=[{"name": "pilotd.journal"}])[0]
        entries = [json.loads(text) for (text,) in journal["time_series"]]
        verdicts.append([entry["item"]["content"]["go"] for entry in entries if entry["name"] == "check"])
    assert verdicts == [[True], []]
    wait_until(
        lambda: any(
            message.valid and message["kind"] == "heart" for message in daemon.get_messages("feature/amp/")
        )
    )
