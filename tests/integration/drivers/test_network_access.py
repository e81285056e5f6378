"""Who can find and read the streams of `emulate pilot` and `replay --lsl`, between hosts in network namespaces."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pylsl
import pytest
from harness import CLI_COMMAND, ROOT, run_cli
from virtual_lan import VirtualLan, read_line

from pilotd.bus.streams import Channel, Stream
from pilotd.core.errors import OperationError
from pilotd.drivers import local_sockets
from pilotd.drivers.lsl.outlets import open_outlet

RECORDING = ROOT / "tests" / "stored" / "v1" / "flight.xdf.gz"
STREAM_COUNT = 11
"""Five from the emulator and six from the synthetic recording."""
UNPRIVILEGED = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
"""Drops all capabilities, since users do not run these commands as root."""
BASE_PORT = 17100
COMMON_SETTINGS = f"[lab]\nSessionID = private\n[ports]\nBasePort = {BASE_PORT}\n[log]\nlevel = -2\n"
CLIENT_SETTINGS = {
    "default": "",
    "ipv6": "[ports]\nIPv6 = force\n",
    "loopback": (ROOT / "drivers" / "loopback.cfg").read_text().replace("level = -2", ""),
    "known peer": "[lab]\nKnownPeers = {10.77.0.1}\n[multicast]\nResolveScope = machine\n",
}
LSL_CLIENT = """
import json, sys, pylsl
expected_count = int(sys.argv[1])
infos = pylsl.resolve_bypred("name", expected_count, 50) if expected_count else pylsl.resolve_streams(2.0)
streams = {info.name(): info for info in infos}
received = False
if info := streams.get("Synthetic ECG"):
    inlet = pylsl.StreamInlet(info)
    inlet.time_correction(50)
    received = inlet.pull_sample(50)[0] is not None
print(json.dumps([len(streams), received]), flush=True)
"""
TCP_CLIENT = f"""
import socket, sys
from concurrent.futures import ThreadPoolExecutor

def request_stream_name(port):
    try:
        with socket.create_connection((sys.argv[1], port), 5) as connection:
            connection.settimeout(10)
            connection.sendall(b"LSL:fullinfo\\r\\n")
            return connection.makefile("rb").read().partition(b"</name>")[0]
    except OSError:
        return None

names = set(ThreadPoolExecutor(32).map(request_stream_name, range({BASE_PORT}, {BASE_PORT + 32})))
print(len(names - {{None}}), flush=True)
"""
EARLY_CONNECTION_SERVER = """
import socket, sys
from pilotd.drivers.local_sockets import restrict_new_sockets

with restrict_new_sockets():
    listener = socket.create_server(("", 17100))
    print("listening", flush=True)
    connection, _ = listener.accept()
try:
    connection.sendall(b"sample")
except BrokenPipeError:
    print("closed", flush=True)
else:
    print("sent", flush=True)
"""


@pytest.mark.parametrize("network", [False, True], ids=["default", "--network"])
def test_other_hosts_find_and_read_streams_only_with_the_option(close_on_teardown, tmp_path, network):
    def create_environment(name):
        path = tmp_path / f"{name}.cfg"
        path.write_text(COMMON_SETTINGS + CLIENT_SETTINGS[name])
        return {**os.environ, "LSLAPICFG": str(path)}

    lan = close_on_teardown(VirtualLan())
    local_host, remote_host = lan.add_host(1), lan.add_host(2)
    environments = {name: create_environment(name) for name in CLIENT_SETTINGS}
    options = {"env": environments["default"], "stderr": subprocess.STDOUT}
    senders = [
        local_host.start(*UNPRIVILEGED, *CLI_COMMAND, *arguments, *["--network"] * network, **options)
        for arguments in (("emulate", "pilot", "--duration", 120), ("replay", RECORDING, "--lsl"))
    ]
    for sender in senders:
        assert ("every host" if network else "this machine only") in read_line(sender, 120)

    def run_clients(host, expected_count, names):
        command = sys.executable, "-c", LSL_CLIENT, expected_count
        clients = {name: host.start(*command, env=environments[name]) for name in names}
        return lambda: {name: json.loads(read_line(client)) for name, client in clients.items()}

    tcp_clients = [
        host.start(sys.executable, "-c", TCP_CLIENT, address)
        for host, address in ((local_host, "127.0.0.1"), (remote_host, "10.77.0.1"))
    ]
    ipv6 = ["ipv6"] * Path("/proc/net/if_inet6").exists()
    local_names, remote_names = ["default", "loopback", *ipv6], ["default", "known peer", *ipv6]
    get_local = run_clients(local_host, STREAM_COUNT, local_names)
    get_remote = run_clients(remote_host, STREAM_COUNT * network, remote_names)
    assert get_local() == {name: [STREAM_COUNT, True] for name in local_names}
    assert get_remote() == {name: [STREAM_COUNT * network, network] for name in remote_names}
    assert [int(read_line(client)) for client in tcp_clients] == [STREAM_COUNT, STREAM_COUNT * network]


def test_a_connection_made_before_the_restriction_is_closed(close_on_teardown):
    lan = close_on_teardown(VirtualLan())
    server = lan.add_host(1).start(sys.executable, "-c", EARLY_CONNECTION_SERVER)
    assert read_line(server) == "listening"
    client = "import socket; socket.create_connection(('10.77.0.1', 17100), 10).recv(1)"
    lan.add_host(2).start(sys.executable, "-c", client)
    assert read_line(server) == "closed"


@pytest.mark.parametrize("device", ["xplane", "flightgear"])
def test_simulator_emulators_bind_only_to_loopback(close_on_teardown, device):
    host = close_on_teardown(VirtualLan()).add_host(1)
    assert "synthetic" in read_line(host.start(*CLI_COMMAND, "emulate", device, "--duration", 120), 120)
    sockets = host.start("ss", "--no-header", "--all", "--numeric", "--tcp", "--udp").stdout.readlines()
    assert {line.split()[4].rpartition(b":")[0] for line in sockets} == {b"127.0.0.1"}


@pytest.mark.parametrize(("name", "expected_name"), [("<a & ü>\x01", "<a & ü>\x01"), (" ", "unnamed")])
def test_a_restricted_outlet_keeps_its_description(name, expected_name):
    stream = Stream(name, (Channel("x", "ecg", "mV"), Channel("y", "ecg", "mV")), 0.125, "<i2")
    info = open_outlet(stream, "id", network=False).get_info()
    assert (info.name(), info.type(), info.source_id(), info.nominal_srate()) == (
        expected_name,
        "ECG",
        "id",
        0.125,
    )
    assert (info.channel_format(), info.get_channel_labels()) == (pylsl.cf_int16, ["x", "y"])
    assert f"<hostname>{socket.gethostname()}</hostname>" in info.as_xml()


def test_a_filter_that_cannot_be_attached_is_an_error(monkeypatch):
    with pytest.raises(OperationError, match="sockets were not found"), local_sockets.restrict_new_sockets():
        pass
    monkeypatch.setattr(local_sockets, "_FILTER", [(0xFFFF, 0, 0, 0)])
    with (
        ExitStack() as stack,
        pytest.raises(OperationError, match="Invalid argument"),
        local_sockets.restrict_new_sockets(),
    ):
        stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))


@pytest.mark.parametrize(
    "arguments", [("emulate", "xplane"), ("replay", RECORDING)], ids=["emulate", "replay"]
)
def test_network_option_is_rejected_where_it_has_no_effect(arguments):
    assert "--network applies only to" in run_cli(*arguments, "--network", status=2).stderr
