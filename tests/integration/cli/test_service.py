"""The units as systemd reads them, and the daemon's notifications to it."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from harness import TIMEOUT, DaemonProcess, run_cli

from pilotd.systemd import units

SOURCES = '[sources.ecg]\ndriver = "lsl"\nname = "ECG"\n'
needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")


def install_units(directory, config=SOURCES, *options):
    """Install the service and its monitor under `directory`, and return the directory of the units."""
    (directory / "lab.toml").write_text(config)
    run_cli("service", "install", directory / "lab.toml", "--root", directory / "root", "--monitor", *options)
    return directory / "root/etc/systemd/system"


def run_systemd_analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


@needs_systemd
def test_systemd_accepts_units_with_special_characters_in_paths(tmp_path, monkeypatch):
    program = tmp_path / "100% a$ path" / "pilotd"
    program.parent.mkdir()
    program.touch(0o755)
    monkeypatch.setattr(units, "get_command", lambda: [str(program)])
    directory = install_units(tmp_path, SOURCES + '[record]\ndirectory = "/srv/50% done"', "--rig", "two")
    run_systemd_analyze("verify", directory / "pilotd.service", directory / "pilotd@two.service")
    run_systemd_analyze(
        "verify", directory / "pilotd-monitor.service", directory / "pilotd-monitor@two.service"
    )


@needs_systemd
@pytest.mark.parametrize("name", ["pilotd", "pilotd-monitor"])
def test_sandbox_exposure_score_is_low(tmp_path, name):
    report = run_systemd_analyze("security", "--offline=yes", install_units(tmp_path) / f"{name}.service")
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def test_daemon_sends_ready_watchdog_and_stopping_notifications(
    tmp_path, runtime, close_on_teardown, monkeypatch
):
    notify_socket = close_on_teardown(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    notify_socket.bind(str(runtime / "notify"))
    notify_socket.settimeout(120)
    monkeypatch.setenv("NOTIFY_SOCKET", str(runtime / "notify"))
    monkeypatch.setenv("WATCHDOG_USEC", "400000")

    def receive_until(expected):
        received = []
        while expected not in received:
            assert len(received) < 500, f"no {expected}"
            received += notify_socket.recv(4096).decode().splitlines()
        return received

    daemon = close_on_teardown(DaemonProcess(tmp_path, SOURCES))
    assert "WATCHDOG=1" not in receive_until("READY=1")
    assert Path(runtime, "control").is_socket()
    for _ in range(3):
        receive_until("WATCHDOG=1")
    daemon.process.terminate()
    receive_until("STOPPING=1")
    assert daemon.process.wait(TIMEOUT) == 0
