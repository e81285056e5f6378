"""The LSL driver, through `pilotd run` and real outlets."""

import json
import re
import signal
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pylsl
import pytest
import pyxdf
from harness import TIMEOUT, CounterSender, DaemonProcess, create_outlet, suspend_process, wait_until
from ports import get_lsl_ports

from pilotd.drivers.inputs import Notice, Opened, Samples
from pilotd.drivers.lsl import receiver
from pilotd.drivers.lsl.driver import LslDriver


def format_sources(**tables):
    return "".join(f'[sources.{name}]\ndriver = "lsl"\n{table}\n' for name, table in tables.items())


def wait_for_value_above(daemon, source, threshold):
    wait_until(lambda: daemon.get_samples(f"raw/{source}/")[1][-1, 0] > threshold)


def test_sources_select_their_streams_and_report_unmatched_ones(tmp_path, close_on_teardown):
    start_time = time.monotonic()
    close_on_teardown(CounterSender("Strap", type="ECG", first=1000))
    close_on_teardown(CounterSender("Twin", source_id="left", first=2000))
    close_on_teardown(CounterSender("Twin", source_id="right", first=3000))
    mute = create_outlet("Mute", 250)
    config = format_sources(
        by_type='type = "ecg"',
        by_id='source_id = "right"',
        by_host=f'name = "Strap"\nhostname = "{mute.get_info().hostname()}"',
        other_host='name = "Strap"\nhostname = "elsewhere"',
        twin='name = "Twin"',
        mute='name = "Mute"',
    )
    daemon = close_on_teardown(DaemonProcess(tmp_path, config))
    for name, first in (("by_type", 1000), ("by_id", 3000), ("by_host", 1000)):
        daemon.wait_for_state(name, "ok")
        times, values = daemon.get_samples(f"raw/{name}/")
        assert np.array_equal(np.diff(values[:, 0]), np.ones(len(values) - 1))
        assert times[0] - (values[0, 0] - first) / 100 == pytest.approx(start_time, abs=TIMEOUT)
    assert daemon.get_source_health("by_type")["channels"][0]["kind"] == "ecg"
    daemon.wait_for_state("twin", "missing", "2 LSL streams", "left", "right")
    daemon.wait_for_state("other_host", "missing", "'Mute'", "firewall")
    daemon.wait_for_state("mute", "stale", "No samples have arrived")
    assert not daemon.get_messages("raw/twin/")
    assert not daemon.get_messages("health/")[-1].valid
    assert daemon.stop() == 0


RESTART_CASES = {
    "new_rate": ("new_rate", 200),
    "unchanged": ("unchanged", 50),
    "new_id": ("other_id", 50),
    "no_id": ("", 50),
}
"""For each stream, its source_id and rate after the restart. Before, they are its name (if it has an id) and 50."""


def test_source_reconnects_to_a_restarted_sender(tmp_path, close_on_teardown, subtests):
    senders = [
        close_on_teardown(CounterSender(name, 50, source_id=source_id and name))
        for name, (source_id, _) in RESTART_CASES.items()
    ]
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_sources(**{name: f'name = "{name}"' for name in RESTART_CASES}))
    )
    for name in RESTART_CASES:
        daemon.wait_for_state(name, "ok")
    for sender in senders:
        sender.close()
    for name in RESTART_CASES:
        daemon.wait_for_state(name, "stale")
    for name, (source_id, rate) in RESTART_CASES.items():
        senders.append(close_on_teardown(CounterSender(name, rate, source_id=source_id, first=10_000)))
    for name, (_, rate) in RESTART_CASES.items():
        with subtests.test(name):
            wait_for_value_above(daemon, name, 10_000 + 4 * rate)
            health = daemon.wait_for_state(name, "ok")
            assert (health["nominal_rate"], health["gaps"]) == (rate, 1)
            times, values = daemon.get_samples(f"raw/{name}/")
            assert np.count_nonzero(np.diff(values[:, 0]) != 1) == 1, "only the restart skips samples"
            assert (np.diff(times) > 0).all()
            stale_count = [alert["state"] for alert in daemon.get_messages(f"alert/{name}/")].count("stale")
            assert 1 <= stale_count <= 1 + sum(sender.stall_count for sender in senders)


def test_source_never_switches_to_a_concurrent_sender(tmp_path, close_on_teardown):
    """Each source selects a type. The concurrent sender's name differs from the first one's, or equals it."""
    concurrent_names = {"other_name": "FirstOfficer", "same_name": "same_name"}
    senders = [close_on_teardown(CounterSender(name, type=name)) for name in concurrent_names]
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_sources(**{name: f'type = "{name}"' for name in concurrent_names}))
    )
    for name in concurrent_names:
        daemon.wait_for_state(name, "ok")
    for name, concurrent_name in concurrent_names.items():
        close_on_teardown(CounterSender(concurrent_name, type=name, first=50_000))
    for name in concurrent_names:
        daemon.wait_for_state(name, "degraded", "also matches")
    # A second scan must list both senders. A third sender changes the reason, which shows that one has.
    senders += [close_on_teardown(CounterSender("Third", type=name)) for name in concurrent_names]
    for name in concurrent_names:
        daemon.wait_for_state(name, "degraded", "also matches", "Third", "; ")
    for sender in senders:
        sender.close()
    wait_until(
        lambda: all(
            "another device" in (daemon.get_source_health(n)["reason"] or "") for n in concurrent_names
        )
    )
    time.sleep(2)  # The interval in which a wrong switch would happen.
    for name in concurrent_names:
        assert daemon.get_samples(f"raw/{name}/")[1].max() < 50_000
        close_on_teardown(CounterSender(name, 200, type=name, first=10_000))
    for name in concurrent_names:
        wait_for_value_above(daemon, name, 10_000)
        assert daemon.get_samples(f"raw/{name}/")[1].max() < 50_000


def test_markers_and_foreign_timestamps_are_mapped_to_the_daemon_clock(tmp_path, close_on_teardown):
    unix_offset = time.time() - time.monotonic()
    close_on_teardown(CounterSender("Seconds", stamp=lambda t: t + unix_offset))
    close_on_teardown(CounterSender("Millis", stamp=lambda t: (t + unix_offset) * 1000))
    started_at = time.monotonic() - 0.001
    close_on_teardown(CounterSender("Zero", stamp=lambda t: t - started_at))
    close_on_teardown(CounterSender("Zone", stamp=lambda t: t + unix_offset + 3600))
    close_on_teardown(CounterSender("Late", stamp=lambda t: t - 30))
    markers = create_outlet("Marks", 0, dtype="string")
    names = ("seconds", "millis", "zero", "zone", "late", "marks")
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_sources(**{name: f'name = "{name}"' for name in names}))
    )
    daemon.wait_for_state("marks", "ok")
    now = pylsl.local_clock()
    for text in ("gear ✓", b"\xff bad", "<b>"):
        markers.push_sample([text], now)
    wait_until(lambda: len(daemon.get_messages("event/marks/")) == 3)
    assert [(event["label"], event.t) for event in daemon.get_messages("event/marks/")] == [
        (label, pytest.approx(now, abs=1e-3)) for label in ("gear ✓", "\ufffd bad", "<b>")
    ]
    daemon.wait_for_state("late", "degraded", "30 s behind")
    for name, state in (("seconds", "ok"), ("millis", "ok"), ("zero", "degraded"), ("zone", "degraded")):
        daemon.wait_for_state(name, state)
        times, _ = daemon.get_samples(f"raw/{name}/")
        assert times[-1] == pytest.approx(time.monotonic(), abs=5)
        np.testing.assert_allclose(np.diff(times), 0.01, atol=1e-4)


def read_until(inputs, predicate, timeout=TIMEOUT):
    """Return a driver's inputs up to the first one that satisfies `predicate`."""
    items, deadline = [], time.monotonic() + timeout
    while not items or not predicate(items[-1]):
        assert time.monotonic() < deadline, "no input satisfied the predicate"
        items.append(next(inputs))
    return items


def read_socket_table(process, protocol):
    """Return the rows of /proc/net/`protocol` for the sockets of `process`."""
    socket_names = {path.resolve().name for path in Path(f"/proc/{process.pid}/fd").iterdir()}
    rows = [line.split() for line in Path("/proc/net", protocol).read_text().splitlines()[1:]]
    return [row for row in rows if f"socket:[{row[9]}]" in socket_names]


def list_udp_ports(process):
    return [int(row[1].partition(":")[2], 16) for row in read_socket_table(process, "udp")]


def count_unread_tcp_bytes(process):
    return sum(int(row[4].partition(":")[2], 16) for row in read_socket_table(process, "tcp"))


def test_waiting_sources_hold_no_lsl_port(tmp_path, close_on_teardown):
    names = [f"s{index}" for index in range(8)]
    senders = [close_on_teardown(CounterSender(name)) for name in names]
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_sources(**{name: f'name = "{name}"' for name in names}))
    )
    for name in names:
        daemon.wait_for_state(name, "ok")
    for sender in senders:
        sender.close()
    for _ in range(20):
        time.sleep(0.2)
        assert not set(list_udp_ports(daemon.process)) & set(get_lsl_ports())
    for name in names:
        close_on_teardown(CounterSender(name, first=10_000))
    for name in names:
        wait_for_value_above(daemon, name, 10_000)


def test_samples_delivered_to_a_paused_daemon_outlive_their_sender(tmp_path, close_on_teardown):
    outlets = {"named": create_outlet("named"), "anonymous": create_outlet("anonymous", source_id="")}
    names = list(outlets)
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_sources(**{name: f'name = "{name}"' for name in names}))
    )
    wait_until(lambda: all(sender.have_consumers() for sender in outlets.values()))
    wait_until(lambda: all(daemon.get_source_health(name).get("nominal_rate") for name in names))
    suspend_process(daemon.process)
    for name in names:
        outlets[name].push_chunk(np.arange(5000, dtype="f4")[:, None])
    # Each sample has a tag byte and a float32, and each chunk a float64 timestamp.
    wait_until(lambda: count_unread_tcp_bytes(daemon.process) >= len(names) * (5000 * 5 + 8))
    outlets.clear()
    daemon.process.send_signal(signal.SIGCONT)
    wait_until(lambda: all(len(daemon.get_samples(f"raw/{name}/")[0]) >= 5000 for name in names))
    for name in names:
        np.testing.assert_array_equal(daemon.get_samples(f"raw/{name}/")[1][:5000, 0], np.arange(5000))


def test_samples_sent_to_a_blocked_source_outlive_their_sender():
    """Their 25 MB exceed what the kernel's socket buffers hold."""
    sender = create_outlet("Wide", 2000, list(map(str, range(64))), source_id="")
    sent = np.arange(64 * 100_000, dtype="f4").reshape(-1, 64)
    with closing(LslDriver(name="Wide").connect()) as inputs:
        read_until(inputs, lambda item: isinstance(item, Opened))
        assert sender.wait_for_consumers(TIMEOUT)
        sender.push_chunk(sent)
        (connection,) = receiver._PREFETCHER._receivers
        wait_until(lambda: connection._backlog_bytes >= sent.nbytes + len(sent) + 8)
        del sender
        items = read_until(inputs, lambda item: isinstance(item, Notice) and item.disconnected)
    chunks = [item.values for item in items if isinstance(item, Samples)]
    assert sum(map(len, chunks)) >= len(sent)
    np.testing.assert_array_equal(np.concatenate(chunks)[: len(sent)], sent)


def test_a_retry_after_an_error_does_not_select_another_device(close_on_teardown):
    driver, captain = LslDriver(type="Force"), close_on_teardown(CounterSender("Captain", type="Force"))
    with closing(driver.connect()) as inputs:
        read_until(inputs, lambda item: isinstance(item, Opened))
    captain.close()
    close_on_teardown(CounterSender("FirstOfficer", type="Force"))
    with closing(driver.connect()) as inputs:
        items = read_until(
            inputs, lambda item: isinstance(item, Opened) or "another device" in getattr(item, "text", "")
        )
    assert isinstance(items[-1], Notice)


def test_a_silent_stream_is_measured_and_each_measurement_is_stored_once(tmp_path, close_on_teardown):
    markers = create_outlet("Marks", 0, dtype="string")
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, "record.autostart = true\n" + format_sources(marks='name = "Marks"'))
    )
    daemon.wait_for_state("marks", "ok")
    markers.push_sample(["start"], pushed_at := pylsl.local_clock())
    (path,) = wait_until(lambda: list(tmp_path.rglob("*.xdf")))
    pattern = re.compile(rb'"measured_at":([\d.]+)')
    wait_until(lambda: any(float(text) > pushed_at + 1 for text in pattern.findall(path.read_bytes())))
    assert daemon.stop() == 0
    assert list(tmp_path.rglob("*.xdf")) == [path]
    streams = {stream["info"]["name"][0]: stream for stream in pyxdf.load_xdf(path)[0]}
    entries = [json.loads(text)["item"] for (text,) in streams["pilotd.journal"]["time_series"]]
    measurement_times = [entry["measured_at"] for entry in entries if "measured_at" in entry]
    assert measurement_times[0] < pushed_at + 1 < measurement_times[-1]
    assert streams["marks"]["clock_times"] == measurement_times
    assert streams["marks"]["time_stamps"].tolist() == [pushed_at]
