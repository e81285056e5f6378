"""What can happen to a sender on another host. Each scenario has its own hosts, stream name and source.

A sender's id is below `TWIN_ID`. A twin has the same name and source_id, and must never be read.
"""

import time

import numpy as np
from harness import IS_FULL_SIZE, STALL_ALLOWANCE, wait_until
from network.lab import Host

TWIN_ID = 99
MAX_RETURN_SECONDS = 3.0 + STALL_ALLOWANCE
OUTAGE_SECONDS = 40 if IS_FULL_SIZE else 7
BLOCK_CLOCK_PROBES = (
    f"nft add rule inet filter input meta l4proto udp @th,64,96 0x{b'LSL:timedata'.hex()} drop"
)

SOURCES = {
    "restart": 'name = "restart"\nhostname = "sim2"',
    "unprobed": 'name = "unprobed"\nhostname = "sim3"',
    "by_name": 'name = "by_name"',
    "cloned": 'name = "cloned"',
    "outage": 'name = "outage"\nhostname = "sim7"',
    "reset": 'name = "reset"',
    "reboot": 'name = "reboot"',
    "half_open": 'name = "half_open"',
    "congested": 'name = "congested"',
    "markers": 'name = "markers"',
}
TWIN_HOST_NUMBER = 13
HOST_NUMBERS = range(2, 14)


def start_sender(lab, daemon, number, name, setup_script=":"):
    host = Host(lab, number, f"sim{number}")
    host.run_shell(setup_script)
    host.send_command("start", name, sender_id=1)
    daemon.wait_for_samples(name, 1)
    return host


def assert_prompt_return(daemon, source, sender_id):
    seconds = daemon.wait_for_samples(source, sender_id, since=time.monotonic())
    print(f"{source}: samples resumed after {seconds:.2f} s")
    assert seconds < MAX_RETURN_SECONDS
    assert daemon.get_messages(f"raw/{source}/")[-1].t < time.monotonic() + 0.5


def get_index_steps(daemon, source):
    return np.diff(daemon.get_samples(f"raw/{source}/")[1][:, 1])


def restart_beside_twin(daemon, host, name):
    host.send_command("stop", name)
    time.sleep(4)
    host.send_command("start", name, sender_id=2)
    assert_prompt_return(daemon, name, 2)
    assert daemon.get_sender_ids(name) == [1, 2]


def run_restart(lab, daemon, twin_host):
    twin_host.send_command("start", "restart", sender_id=TWIN_ID)
    restart_beside_twin(daemon, start_sender(lab, daemon, 2, "restart"), "restart")
    daemon.wait_for_state("restart", "ok")


def run_unprobed(lab, daemon, twin_host):
    twin_host.send_command("start", "unprobed", sender_id=TWIN_ID)
    host = start_sender(lab, daemon, 3, "unprobed", BLOCK_CLOCK_PROBES)
    restart_beside_twin(daemon, host, "unprobed")
    wait_until(lambda: not daemon.get_source_health("unprobed")["synchronised"])
    host.run_shell("nft flush chain inet filter input")
    wait_until(lambda: daemon.get_source_health("unprobed")["synchronised"])


def replace_by_twin(daemon, host, twin_host, name):
    """The twin appears only while the sender is away, and the selection has no hostname."""
    host.send_command("stop", name)
    twin_host.send_command("start", name, sender_id=TWIN_ID)
    wait_until(lambda: "another device" in (daemon.get_source_health(name)["reason"] or ""))
    host.send_command("start", name, sender_id=2)
    assert_prompt_return(daemon, name, 2)
    assert daemon.get_sender_ids(name) == [1, 2]


def run_by_name(lab, daemon, twin_host):
    replace_by_twin(daemon, start_sender(lab, daemon, 4, "by_name"), twin_host, "by_name")


def run_cloned(lab, daemon, _):
    replace_by_twin(daemon, start_sender(lab, daemon, 5, "cloned"), Host(lab, 6, "sim5"), "cloned")


def interrupt_cable(daemon, host, name):
    host.set_cable(is_connected=False)
    time.sleep(OUTAGE_SECONDS)
    daemon.wait_for_state(name, "stale")
    host.set_cable(is_connected=True)
    assert_prompt_return(daemon, name, 1)


def run_outage(lab, daemon, twin_host):
    twin_host.send_command("start", "outage", sender_id=TWIN_ID)
    interrupt_cable(daemon, start_sender(lab, daemon, 7, "outage"), "outage")
    assert (get_index_steps(daemon, "outage") == 1).all()
    assert daemon.wait_for_state("outage", "ok")["lost"] == 0


def assert_loss_is_reported(daemon, source):
    steps = get_index_steps(daemon, source)
    (step,) = steps[steps != 1]
    losses = [
        event["samples"] for event in daemon.get_messages(f"event/{source}/") if event["kind"] == "loss"
    ]
    assert losses == [step - 1]
    wait_until(lambda: daemon.get_source_health(source)["lost"] == step - 1)


def run_reset(lab, daemon, _):
    """The sender's host gives up the connection during the outage."""
    host = start_sender(lab, daemon, 8, "reset", "echo 2 > /proc/sys/net/ipv4/tcp_retries2")
    interrupt_cable(daemon, host, "reset")
    assert_loss_is_reported(daemon, "reset")


def run_reboot(lab, daemon, twin_host):
    host = start_sender(lab, daemon, 9, "reboot")
    twin_host.send_command("start", "reboot", sender_id=TWIN_ID)
    time.sleep(1)
    host.power_off()
    time.sleep(3)
    Host(lab, 9, "sim9", clock_offset=5 - int(time.monotonic())).send_command("start", "reboot", sender_id=2)
    assert_prompt_return(daemon, "reboot", 2)
    assert daemon.get_sender_ids("reboot") == [1, 2]


def run_half_open(lab, daemon, _):
    """A firewall drops one connection's packets, so neither end is told that it is dead."""
    host = start_sender(lab, daemon, 10, "half_open")
    port = host.run_shell("ss --no-header --numeric --tcp state established").split()[3].rpartition(":")[2]
    host.run_shell(f"nft add rule inet filter output tcp dport {port} drop")
    daemon.wait_for_samples("half_open", 1, since=time.monotonic() + 0.5)
    assert_loss_is_reported(daemon, "half_open")


def run_congested(lab, daemon, _):
    """A slow uplink delays samples and probe replies alike."""
    host = start_sender(lab, daemon, 11, "congested")
    host.run_shell("tc qdisc add dev eth0 root tbf rate 16kbit burst 1600 latency 20s")
    time.sleep(7)
    assert daemon.get_messages("raw/congested/")[-1].t < time.monotonic() - 1, "the link should be congested"
    host.run_shell("tc qdisc change dev eth0 root tbf rate 100mbit burst 100k latency 20s")
    daemon.wait_for_samples("congested", 1, since=time.monotonic())
    assert (get_index_steps(daemon, "congested") == 1).all()
    np.testing.assert_allclose(np.diff(daemon.get_samples("raw/congested/")[0]), 0.01, atol=0.005)


def run_markers(lab, daemon, _):
    """A silent stream stays connected when UDP is blocked, and is stale when its cable is out."""
    host = Host(lab, 12, "sim12")
    host.send_command("start", "markers", sender_id=1, rate=0)
    daemon.wait_for_state("markers", "ok")
    host.run_shell("nft add rule inet filter input meta l4proto udp drop")
    time.sleep(4)
    assert daemon.get_source_health("markers")["state"] == "ok"
    host.set_cable(is_connected=False)
    unplugged_at = time.monotonic()
    daemon.wait_for_state("markers", "stale")
    assert (before_push := time.monotonic()) - unplugged_at < 6 + STALL_ALLOWANCE
    host.send_command("push", "markers")
    after_push = time.monotonic()
    host.set_cable(is_connected=True)
    daemon.wait_for_samples("markers", 1)
    assert before_push - 0.1 < daemon.get_messages("raw/markers/")[-1].t < after_push + 0.1


SCENARIOS = (
    run_restart,
    run_unprobed,
    run_by_name,
    run_cloned,
    run_outage,
    run_reset,
    run_reboot,
    run_half_open,
    run_congested,
    run_markers,
)
