"""Hosts in network namespaces, joined by a bridge in a namespace that has no route out of this machine."""

import os
import select
import subprocess
from contextlib import ExitStack

import pytest
from harness import TIMEOUT


class Namespace:
    """A network namespace, created from inside `parent` if given. `close` kills the processes started in it."""

    def __init__(self, parent=None):
        self._cleanup = ExitStack()
        self._prefix = parent._prefix if parent else []
        holder = self.start("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec cat")
        if not holder.stdout.readline():
            self.close()
            raise OSError("`unshare --net` or `ip link` failed")
        self.pid = holder.pid
        self._prefix = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def start(self, *command, **options):
        """Start `command` with unbuffered pipes as its standard input and output."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = subprocess.Popen([*self._prefix, *map(str, command)], **pipes, **options)
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def run_script(self, script):
        subprocess.run([*self._prefix, "sh", "-ec", script], check=True)

    def close(self):
        self._cleanup.close()


class VirtualLan:
    """Skips the test if namespaces cannot be created. Host `number` has the address 10.77.0.`number`."""

    def __init__(self):
        self._hosts = {}
        self._switch = None
        try:
            self._switch = Namespace()
            self._switch.run_script(
                "ip link add name switch type bridge mcast_snooping 0; ip link set switch up;"
                "ip link add name probe type veth peer name probe-peer; ip link delete probe"
            )
        except (OSError, subprocess.CalledProcessError) as error:
            self.close()
            pytest.skip(f"needs root, iproute2, and network namespaces with veth and bridge devices: {error}")

    def add_host(self, number):
        host = self._hosts[number] = Namespace(self._switch)
        self._switch.run_script(
            f"ip link add name port{number} type veth peer name eth0 address 02:00:00:00:00:{number:02x} "
            f"netns {host.pid}; ip link set port{number} master switch up"
        )
        # Without duplicate address detection, the IPv6 link-local address is usable at once.
        host.run_script(
            'file=/proc/sys/net/ipv6/conf/eth0/accept_dad; if [ -w "$file" ]; then echo 0 > "$file"; fi;'
            f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up; ip route add default dev eth0"
        )
        return host

    def set_link(self, number, *, up):
        self._switch.run_script(f"ip link set port{number} {'up' if up else 'down'}")

    def power_off(self, number):
        """Remove the link before the processes, so that no FIN or RST reaches another host."""
        self._switch.run_script(f"ip link delete port{number}")
        self._hosts.pop(number).close()

    def close(self):
        for namespace in filter(None, (*self._hosts.values(), self._switch)):
            namespace.close()


def read_line(process, timeout=TIMEOUT):
    """Return the next line of a process from `Namespace.start`, and fail after `timeout` seconds without one."""
    assert select.select([process.stdout], [], [], timeout)[0], (
        f"no output in {timeout} s from {process.args}"
    )
    return os.fsdecode(process.stdout.readline()).strip()
