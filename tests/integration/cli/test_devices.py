"""Device discovery, `init` and `run`, through the command line."""

import json
import subprocess
import tomllib
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import CLI_COMMAND, ROOT, CounterSender, DaemonProcess, run_cli, run_cli_process, wait_until

from pilotd.daemon.config.template import format_configuration
from pilotd.drivers.emulators.bitalino import BitalinoEmulator
from pilotd.drivers.emulators.cyton import CytonEmulator
from pilotd.drivers.emulators.lines import LinesEmulator
from pilotd.drivers.serial import discovery
from pilotd.drivers.settings import DiscoveredDevice

EXAMPLE = ROOT / "examples" / "pilotd-loadmeter"
DEVICES = ("bitalino", "cyton", "lines", "joystick", "xplane", "flightgear")


@pytest.fixture
def emulator_processes():
    """A running `pilotd emulate` for each of `DEVICES`."""
    processes = {}
    with ExitStack() as stack:
        for device in DEVICES:
            command = [*CLI_COMMAND, "emulate", device, "--duration", "200"]
            processes[device] = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(processes[device].terminate)
        for process in processes.values():
            assert b"synthetic" in process.stdout.readline()
        yield processes


def test_init_writes_a_configuration_that_reads_every_device(tmp_path, emulator_processes, close_on_teardown):
    close_on_teardown(CounterSender('My "Strap"', type="ECG"))
    devices = json.loads(run_cli_process("devices", "--json").stdout)["devices"]
    assert {*DEVICES, "lsl"} <= {device["settings"]["driver"] for device in devices}
    run_cli_process("init", cwd=tmp_path)
    text = (tmp_path / "pilotd.toml").read_text()
    assert tomllib.loads(text)["sources"]["my_strap"] == {
        "driver": "lsl",
        "name": 'My "Strap"',
        "kind": "ecg",
    }
    assert "--force" in run_cli_process("init", cwd=tmp_path, status=2).stderr
    daemon = close_on_teardown(DaemonProcess(tmp_path, text, ["health", "alert"]))
    daemon.wait_for_report()
    for name in (*DEVICES, "my_strap"):
        wait_until(lambda name=name: daemon.get_source_health(name)["samples"] > 0)
    assert "stale" not in [alert["state"] for alert in daemon.get_messages("alert/")]
    stopped_devices = "joystick", "bitalino", "xplane"
    for name in stopped_devices:
        emulator_processes[name].terminate()
    for name in stopped_devices:
        daemon.wait_for_state(name, "stale")
    for name in ("cyton", "my_strap"):
        assert (daemon.get_source_health(name)["gaps"], daemon.get_source_health(name)["lost"]) == (0, 0)


def test_named_ports_are_probed(tmp_path):
    emulator_types = {"bitalino": BitalinoEmulator, "cyton": CytonEmulator, "lines": LinesEmulator}
    with ExitStack() as stack:
        for name, emulator_type in emulator_types.items():
            stack.enter_context(emulator_type(tmp_path / name, emulator_type.Options()))
        devices = discovery.discover_ports(
            [str(tmp_path / name) for name in (*emulator_types, "gone")], probe=False
        )[-4:]
    assert [(device.settings["driver"], device.problem) for device in devices[:3]] == [
        (name, "") for name in emulator_types
    ]
    assert devices[3].problem


def test_unknown_port_is_not_opened_and_denied_port_reports_the_remedy(tmp_path, monkeypatch):
    ports = []
    for name, vendor in (("platform", 0x1234), ("board", 0x2341)):
        (tmp_path / name).touch()
        ports.append(
            SimpleNamespace(device=str(tmp_path / name), description=name, product=name, vid=vendor, pid=1)
        )
    monkeypatch.setattr(discovery.list_ports, "comports", lambda: ports)
    monkeypatch.setattr(discovery.os, "access", lambda path, mode: "board" not in Path(path).name)
    monkeypatch.setattr(discovery, "open_port", lambda *_: pytest.fail("opened"))
    unknown, denied = discovery.discover_ports([], probe=True)
    assert "--port" in unknown.problem
    assert "usermod -aG" in denied.problem


def test_device_text_is_escaped_in_the_configuration():
    injection = 'x"\n[bus]\npublish = "tcp://*:1" \x7f'
    devices = [
        DiscoveredDevice(injection, injection, {"driver": "lsl", "name": injection}, problem, (injection,))
        for problem in ("", injection)
    ]
    tables = tomllib.loads(format_configuration(devices))
    assert "bus" not in tables
    assert list(tables["sources"].values()) == [{"driver": "lsl", "name": injection}]


def test_flightgear_xml_prints_the_protocol_and_launch_option():
    result = run_cli("flightgear-xml")
    assert "<PropertyList>" in result.stdout
    assert "--generic=socket,out,30,127.0.0.1,5500,udp,pilotd" in result.stderr


def test_flightgear_xml_writes_a_file_that_the_option_reaches_from_any_root(tmp_path):
    (protocol_directory := tmp_path / "fgdata" / "Protocol").mkdir(parents=True)
    path = tmp_path / "lab.xml"
    protocol_name = run_cli("flightgear-xml", "--out", path).stdout.strip().rpartition(",")[2]
    assert protocol_name.startswith("../")
    assert "fdm-initialized" in (protocol_directory / f"{protocol_name}.xml").read_text()
    assert "--force" in run_cli("flightgear-xml", "--out", path, status=2).stderr
    assert "no comma" in run_cli("flightgear-xml", "--out", tmp_path / "a,b.xml", status=2).stderr


def test_daemon_loads_a_driver_from_another_package(tmp_path, close_on_teardown, monkeypatch):
    """The example package, with the metadata that an installer would write."""
    (info := tmp_path / "pilotd_loadmeter-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pilotd-loadmeter\nVersion: 1.0\n")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    entry_points = project["entry-points"]["pilotd.drivers"]
    (info / "entry_points.txt").write_text(
        "[pilotd.drivers]\n" + "".join(f"{k} = {v}\n" for k, v in entry_points.items())
    )
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{EXAMPLE}")
    (tmp_path / "good").write_text("1.5")
    (tmp_path / "bad").write_text("not a number")
    config = "".join(
        f'[sources.{name}]\ndriver = "loadmeter"\npath = "{tmp_path / name}"\n' for name in ("good", "bad")
    )
    daemon = close_on_teardown(DaemonProcess(tmp_path, config))
    assert "ValueError" in wait_until(
        lambda: "failed" in (daemon.get_source_health("bad")["reason"] or "") and daemon.log
    )
    wait_until(lambda: len(daemon.get_messages("signal/good/")) > 5)
    assert (daemon.get_samples("signal/good/")[1] == 1.5).all()
    assert (EXAMPLE / "loadmeter.py").read_text() in (
        EXAMPLE.parents[1] / "docs/how-to/write-a-driver.md"
    ).read_text()
    assert daemon.stop() == 0
