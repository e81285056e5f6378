"""Recordings that start or stop while a link is down. Samples are counters, fed as a driver would."""

import time
from pathlib import Path

import numpy as np
import pytest
import pyxdf
from harness import MemorySink, make_stream, wait_until
from unit.daemon.assertions import assert_exact_replay

from pilotd.bus.streams import TEXT
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.sinks import FanoutSink
from pilotd.daemon.recording import backlog, writer
from pilotd.daemon.recording.directory import RecordingLabels
from pilotd.daemon.runtime import recorder
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings

RATE = 100


class SimulatedClock:
    """The recorder's clock. It advances only in `sleep`, so a slow disk or a stall changes no result."""

    time = time.time

    def __init__(self):
        self.now = time.monotonic()
        self.on_tick = lambda: None
        """Called after each 10 ms."""

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        for _ in range(round(100 * seconds)):
            self.now += 0.01
            self.on_tick()

    def wait_until(self, condition, timeout=recorder.WRITE_TIMEOUT):
        """Replaces the recorder's wait. That for the disk is in real time, and that for a source simulated."""
        if timeout in (recorder.WRITE_TIMEOUT, recorder.CLOSE_TIMEOUT):
            return wait_until(condition)
        deadline = self.now + timeout
        while not condition() and self.now < deadline:
            self.sleep(0.01)
        return bool(condition())


class DelayedSender:
    """A sender whose samples wait, as in an outage, until `deliver_samples` is called."""

    def __init__(self, clock, directory, epoch):
        self._clock = clock
        self.sink, self.recorder = MemorySink(), recorder.Recorder(directory, "rig")
        engine = Engine(
            dict.fromkeys(("ecg", "marks"), SourceSettings()), {}, FanoutSink(self.sink, [self.recorder])
        )
        self.recorder.runner = self.runner = LiveRunner(engine, {}, [self.recorder.observe_input])
        self.runner.route_backlog = self.recorder.route_backlog
        self.runner.feed_input("ecg", Opened(make_stream("ecg", "ecg", RATE)))
        self.runner.feed_input("marks", Opened(make_stream("marks", "marker", 0, dtype=TEXT)))
        self.origin, self.epoch, self.delivered_count = clock.now - 0.1, epoch, 0
        self.deliver_samples()

    def count_samples(self):
        return int((self._clock.now - self.origin) * RATE)

    def deliver_samples(self):
        indices = np.arange(self.delivered_count, self.count_samples())
        self.delivered_count += len(indices)
        samples = Samples(self.origin + self.epoch + indices / RATE, indices[:, None].astype(float))
        if len(indices):
            self.runner.feed_samples("ecg", samples)

    def start_recording(self, participant):
        return Path(self.recorder.start_recording(RecordingLabels(participant))["file"])

    def close(self):
        self.recorder.close(resume_later=False)


def read_values(path, name="ecg"):
    (stream,) = (candidate for candidate in pyxdf.load_xdf(path)[0] if candidate["info"]["name"] == [name])
    assert int(stream["footer"]["info"]["sample_count"][0]) == len(stream["time_stamps"])
    return [row[0] for row in stream["time_series"]]


@pytest.fixture
def clock(monkeypatch):
    clock = SimulatedClock()
    for module in (backlog, recorder, writer):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(recorder, "_wait_until", clock.wait_until)
    for module in (backlog, recorder):
        monkeypatch.setattr(module, "MIN_OUTAGE", 0.3)
    monkeypatch.setattr(recorder, "BACKLOG_WAIT", 0.2)
    return clock


@pytest.mark.parametrize("epoch", [0.0, 5000.0])
def test_a_backlog_goes_to_the_recording_whose_time_span_holds_it(clock, tmp_path, close_on_teardown, epoch):
    sender = close_on_teardown(DelayedSender(clock, tmp_path, epoch))
    first = sender.start_recording("P1")
    clock.sleep(0.05)
    sender.deliver_samples()
    clock.sleep(0.5)
    marker_time, before_stop = clock.now - 0.01, sender.count_samples()
    reply = sender.recorder.stop_recording()
    after_stop = sender.count_samples()
    assert reply["missing"] == {"ecg": pytest.approx(0.5, abs=0.02)}
    assert "of source ecg" in reply["warnings"][0]
    assert read_values(first)[-1] == sender.delivered_count - 1

    before_start, second = sender.count_samples(), sender.start_recording("P2")
    after_start = sender.count_samples()
    clock.sleep(0.3)
    sender.deliver_samples()
    sender.runner.feed_samples("marks", Samples(np.array([marker_time]), np.array([["flare"]], object)))
    assert sender.recorder.stop_recording()["recording"] is False
    sender.close()

    first_values, second_values = read_values(first), read_values(second)
    assert set(np.diff(first_values)) == set(np.diff(second_values)) == {1}
    assert before_stop - 3 <= first_values[-1] <= after_stop
    assert before_start - 3 <= second_values[0] <= after_start
    assert (read_values(first, "marks"), read_values(second, "marks")) == (["flare"], [])
    assert sender.sink.get_samples("raw/ecg/")[1][:, 0].tolist() == list(range(sender.delivered_count))
    assert sender.runner.engine.sources["ecg"].lost_count == 0
    assert not list(tmp_path.glob(".unfinished/*"))
    for path in (first, second):
        assert_exact_replay(path)


def test_a_stop_waits_briefly_for_a_backlog(clock, tmp_path, close_on_teardown, monkeypatch):
    monkeypatch.setattr(recorder, "BACKLOG_WAIT", 20)
    sender = close_on_teardown(DelayedSender(clock, tmp_path, 0.0))
    path = sender.start_recording("P1")
    clock.sleep(0.5)
    before_stop = sender.count_samples()

    delivery_time = clock.now + 0.1
    clock.on_tick = lambda: clock.now > delivery_time and sender.deliver_samples()
    reply = sender.recorder.stop_recording()
    assert (reply["missing"], reply["warnings"]) == ({}, [])
    assert read_values(path)[-1] >= before_stop - 3


def test_samples_of_a_link_with_constant_delay_go_to_the_earlier_recording(
    clock, tmp_path, close_on_teardown
):
    sender = close_on_teardown(DelayedSender(clock, tmp_path, -1.5))
    clock.on_tick = sender.deliver_samples
    first = sender.start_recording("P1")
    clock.sleep(0.1)
    last_before_stop = sender.count_samples() + 1.5 * RATE
    missing, second = sender.recorder.stop_recording()["missing"], sender.start_recording("P2")
    clock.sleep(2)
    sender.close()
    assert "ecg" in missing
    assert read_values(first)[-1] >= last_before_stop - 5
    assert read_values(second)[0] == read_values(first)[-1] + 1


def test_a_sender_whose_timestamps_paused_is_no_backlog(clock, tmp_path, close_on_teardown):
    sender = close_on_teardown(DelayedSender(clock, tmp_path, 0.0))
    clock.sleep(1.5)
    path, first_value = sender.start_recording("P1"), sender.delivered_count
    pause = (sender.count_samples() - first_value) / RATE
    sender.origin, sender.epoch = sender.origin + pause, -pause
    clock.on_tick = sender.deliver_samples
    clock.sleep(1.3)
    sender.close()
    assert read_values(path)[0] < first_value + 110


def test_a_clock_that_steps_back_during_an_outage_loses_nothing(clock, tmp_path, close_on_teardown):
    sender = close_on_teardown(DelayedSender(clock, tmp_path, 0.0))
    clock.sleep(0.5)
    path, first_value = sender.start_recording("P1"), sender.delivered_count
    sender.epoch -= 100
    sender.deliver_samples()
    sender.close()
    assert read_values(path) == list(range(first_value, sender.delivered_count))
