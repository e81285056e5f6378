"""One thread reads the flowing LSL streams, at once if anything waits for them and otherwise in batches."""

import signal
import threading
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from harness import CounterSender, DaemonProcess, read_track, wait_until

from pilotd.bus import Control, Subscriber
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Notice, Samples, SampleSink
from pilotd.drivers.lsl import discovery, reader
from pilotd.drivers.lsl.driver import LslDriver
from pilotd.drivers.lsl.inlet import Inlet


class CollectingSink:
    """Collects a driver's counter values by either route, with the name of the thread that delivered each chunk."""

    def __init__(self, name):
        self.demand, self.chunks, self.error, self.raised = "immediate", [], None, None
        self._is_reading = True
        self.thread = threading.Thread(target=self._read, args=[name], name="own")
        self.thread.start()

    def _read(self, name):
        try:
            with closing(LslDriver(name=name).connect_to_sink(self)) as inputs:
                while self._is_reading:
                    if isinstance(item := next(inputs), Samples):
                        self.chunks.append((threading.current_thread().name, item.values[:, 0]))
        except ValueError as error:
            self.raised = error

    def feed_samples(self, samples):
        if self.error:
            raise self.error
        self.chunks.append((threading.current_thread().name, samples.values[:, 0]))

    def get_demand(self):
        return self.demand

    def wait_for_chunks(self, thread_name):
        """Return the lengths of the next chunks, once four in succession have come from `thread_name`."""
        start = len(self.chunks) + 1
        wait_until(lambda: [name for name, _ in self.chunks[start:][-4:]] == [thread_name] * 4)
        return [len(values) for _, values in self.chunks[start:]]

    def close(self):
        self._is_reading, self.demand = False, "yielded"
        self.thread.join()


def test_samples_stay_complete_and_ordered_as_the_demand_changes(close_on_teardown):
    names = "first", "second", "third"
    for name in names:
        close_on_teardown(CounterSender(name, 200))
    sinks = [close_on_teardown(CollectingSink(name)) for name in names]
    for demand in ("immediate", "batched", "yielded", "batched", "immediate"):
        for sink in sinks:
            sink.demand = demand
        for sink in sinks:
            sink.wait_for_chunks("own" if demand == "yielded" else "lsl-read")
    for sink in sinks:
        assert set(np.diff(np.concatenate([values for _, values in list(sink.chunks)]))) == {1}


def test_an_error_in_one_sink_ends_only_its_own_connection(close_on_teardown):
    for name in ("good", "bad"):
        close_on_teardown(CounterSender(name))
    good, bad = (close_on_teardown(CollectingSink(name)) for name in ("good", "bad"))
    bad.error = ValueError("a stage failed")
    assert wait_until(lambda: bad.raised) is bad.error
    assert good.wait_for_chunks("lsl-read")


@pytest.fixture
def daemon(tmp_path, close_on_teardown):
    close_on_teardown(CounterSender("counter"))
    config = 'record.autostart = true\nsources.counter = { driver = "lsl", name = "counter" }'
    daemon = close_on_teardown(DaemonProcess(tmp_path, config, ["health", "alert"]))
    wait_until(lambda: daemon.get_source_health("counter")["samples"] > 100, 90)
    return daemon


def test_a_source_without_subscribers_is_recorded_and_a_later_one_gets_its_samples(daemon):
    with Subscriber(topics="raw", timeout=60) as subscriber:
        messages = list(islice(subscriber, 20))
    assert messages[0].seq > 0
    assert not any(message.lost for message in messages)
    received = np.concatenate([message.values[:, 0] for message in messages])
    recording = open_recording(Path(Control().request("record_stop")["file"]))
    (track,) = (track for track in recording.tracks if track.stream.name == "counter")
    recorded = read_track(track)[1][:, 0]
    assert set(np.diff(recorded)) == set(np.diff(received)) == {1}
    assert recorded[0] + 100 < received[0] < received[-1] <= recorded[-1]


def test_a_stall_of_the_daemon_makes_no_source_stale(daemon):
    count = daemon.get_source_health("counter")["samples"]
    daemon.process.send_signal(signal.SIGSTOP)
    stopped_at = time.monotonic()
    time.sleep(2)
    daemon.process.send_signal(signal.SIGCONT)
    resumed_at = time.monotonic()
    wait_until(lambda: daemon.get_source_health("counter")["samples"] > count + 300)
    # A later stall of the sender would rightly make it stale, a second afterwards.
    alerts = [
        alert for alert in daemon.get_messages("alert/counter/") if stopped_at < alert.t < resumed_at + 0.15
    ]
    assert not [alert for alert in alerts if alert["state"] == "stale"]


def test_a_notice_from_an_outage_is_cleared_once_samples_flow_again(close_on_teardown, monkeypatch):
    """The first scan after the outage finds the connection half-open, and all later scans equal it."""
    close_on_teardown(CounterSender("patch"))
    phases, is_flowing, scan_network = ["connected"], Inlet.is_flowing, discovery.scan_network

    def end_half_open_phase(inlet, sender):
        return phases[-1] == "half-open" and not phases.append("recovered")

    def scan_unless_in_outage(config):
        senders = scan_network(config)
        return [] if phases[-1] == "outage" else [s for s in senders if s.stream.name == "patch"]

    monkeypatch.setattr(discovery, "scan_network", scan_unless_in_outage)
    monkeypatch.setattr(reader, "_is_reachable", lambda inlet: phases[-1] != "outage")
    monkeypatch.setattr(reader, "_is_half_open", end_half_open_phase)
    monkeypatch.setattr(Inlet, "is_flowing", lambda *args: phases[-1] == "recovered" and is_flowing(*args))
    deadline = time.monotonic() + 30
    sink = SampleSink(lambda samples: None, lambda: "immediate")
    with closing(LslDriver(name="patch").connect_to_sink(sink)) as inputs:
        for item in inputs:
            assert time.monotonic() < deadline, phases
            if phases[-1] == "connected" and isinstance(item, Samples):
                phases.append("outage")
            elif phases[-1] == "outage" and isinstance(item, Notice) and item.disconnected:
                phases.append("half-open")
            elif phases[-1] == "recovered" and item == Notice(""):
                break
