"""A private network of hosts, as namespaces on one bridge. No packet can leave it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from harness import ROOT, DaemonProcess, wait_until

MULTICAST_CONFIG = "[log]\nlevel = -2\n"
LOOPBACK_CONFIG = ROOT.joinpath("drivers", "loopback.cfg").read_text()


def skip_without_namespaces():
    if missing := [
        tool for tool in ("unshare", "nsenter", "ip", "tc", "nft", "ss") if not shutil.which(tool)
    ]:
        pytest.skip(f"needs {', '.join(missing)} (util-linux, iproute2 and nftables)")
    script = (
        "ip link add name br0 type bridge && ip link add name v0 type veth peer name v1 && "
        "tc qdisc add dev v0 root tbf rate 1mbit burst 2k latency 1s && nft add table inet filter && "
        "nft add chain inet filter input && nft add rule inet filter input ct state new drop"
    )
    command = ["unshare", "--net", "--uts", "--time", "--fork", "sh", "-c", script]
    if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
        pytest.skip(f"cannot create network, UTS and time namespaces: {result.stderr.strip()}")


def get_address(host_number):
    return f"10.77.0.{host_number}"


def create_known_peers_config(host_numbers):
    """Return the loopback configuration, with these hosts as further unicast peers."""
    peers = ", ".join(["127.0.0.1", *map(get_address, host_numbers)])
    return LOOPBACK_CONFIG.replace("KnownPeers = {127.0.0.1}", f"KnownPeers = {{{peers}}}")


class Namespace:
    """A network namespace that lives as long as the process that `command` starts in it."""

    def __init__(self, command, environment=None):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        assert self.process.stdout.readline() == "ready\n"
        self.prefix = ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]

    def run_shell(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script], text=True)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Lab(Namespace):
    """The daemon's host, number 1, which holds the bridge. Its firewall admits new UDP flows to LSL's ports only."""

    def __init__(self, directory, lsl_config):
        super().__init__(["unshare", "--net", "sh", "-c", "echo ready; exec cat"])
        (config_path := directory / "lab-lsl.cfg").write_text(lsl_config)
        self.environment = {**os.environ, "LSLAPICFG": str(config_path)}
        self.hosts = []
        self.run_shell(
            "ip link set lo up; ip link add name br0 address 02:00:00:00:00:01 type bridge mcast_snooping 0;"
            f"ip addr add {get_address(1)}/24 dev br0; ip link set br0 up; ip route add default dev br0;"
            # A bridge has carrier only while one of its ports does.
            "ip link add name v0 master br0 up type veth peer name v1; ip link set v1 up;"
            "nft add table inet filter;"
            "nft 'add chain inet filter input { type filter hook input priority 0; }';"
            "nft add rule inet filter input ct state new udp dport != 16571-16603 drop"
        )

    def close(self):
        for host in self.hosts:
            host.close()
        super().close()


class Host(Namespace):
    """A host of `lab` whose monotonic clock is `clock_offset` seconds ahead of the daemon's."""

    def __init__(self, lab, number, hostname, clock_offset=1000, python_path=""):
        program = shlex.join([sys.executable, "-W", "ignore", str(Path(__file__).with_name("host.py"))])
        script = f"echo {hostname} > /proc/sys/kernel/hostname; exec {program}"
        unshare = ["unshare", "--net", "--uts", "--time", f"--monotonic={clock_offset}"]
        environment = {**lab.environment, "PYTHONPATH": str(python_path)}
        super().__init__([*lab.prefix, *unshare, "sh", "-ec", script], environment)
        lab.hosts.append(self)
        self._command_lock = threading.Lock()
        self.lab, self.port = lab, f"port{self.process.pid}"
        lab.run_shell(
            f"ip link add name {self.port} master br0 up type veth "
            f"peer name eth0 address 02:00:00:00:00:{number:02x} netns {self.process.pid}"
        )
        self.run_shell(
            f"ip link set lo up; ip addr add {get_address(number)}/24 dev eth0; ip link set eth0 up;"
            "ip route add default dev eth0; nft add table inet filter;"
            "nft 'add chain inet filter input { type filter hook input priority 0; }';"
            "nft 'add chain inet filter output { type filter hook output priority 0; }'"
        )

    def send_command(self, command, name, **options):
        with self._command_lock:
            print(json.dumps([command, name, options]), file=self.process.stdin, flush=True)
            assert self.process.stdout.readline() == "done\n"

    def set_cable(self, *, is_connected):
        self.lab.run_shell(f"ip link set {self.port} {'up' if is_connected else 'down'}")

    def power_off(self):
        """End the host without a packet that would close its connections."""
        self.lab.run_shell(f"ip link delete {self.port}")
        self.close()


class LabDaemon(DaemonProcess):
    """`pilotd run` on the host of `lab`, recording. `sources` maps a name to its selection, in TOML."""

    def __init__(self, lab, directory, sources):
        self.lab = lab
        tables = "".join(f'[sources.{name}]\ndriver = "lsl"\n{table}\n' for name, table in sources.items())
        super().__init__(directory, f"record.autostart = true\n{tables}", ["raw/", "health/", "event/"])

    def start(self):
        super().start(self.lab.prefix, self.lab.environment)

    def get_sender_ids(self, source):
        """Return the sender ids that `source` has published, in order of first appearance."""
        return list(dict.fromkeys(self.get_samples(f"raw/{source}/")[1][:, :1].ravel().tolist()))

    def wait_for_samples(self, source, sender_id, since=0.0):
        """Return the seconds until `source` publishes a sample of `sender_id` dated after `since`."""

        def has_arrived():
            messages = self.get_messages(f"raw/{source}/")
            return messages and messages[-1].values[-1, 0] == sender_id and messages[-1].t > since

        start = time.monotonic()
        wait_until(has_arrived)
        return time.monotonic() - start
