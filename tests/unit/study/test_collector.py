"""Live grading: which exercises the collector extracts from bus messages, and which it rejects."""

from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from pilotd.bus import Message
from pilotd.bus.messages import HealthReport, HeartFeature, MarkerEvent, Reason, SampleHeader, SourceHealth
from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.study.grading import ExerciseSelection, collector
from pilotd.study.grading.collector import ExerciseCollector

STREAMS = {
    "sim": Stream("x", (Channel("height", "flight", "ft", scale=2.0), Channel("unused", "flight")), 10.0),
    "stick": Stream("y", (Channel("pitch", "control"),), 0.0),
    "operator": Stream("operator", (Channel("mark"),), 0.0, TEXT),
}


class FakeDaemon:
    """Sends a daemon's messages to a collector, one second at a time."""

    def __init__(self, stick=True, streams=STREAMS, parameters=("height", "pitch", "heart.rate"), **cut):
        self.collector = ExerciseCollector(parameters, streams.copy, ExerciseSelection(**cut))
        self.now, self.seq, self.completed = 100.0, Counter(), []
        self.advance_time(1)
        if stick:
            self.send_samples("stick", [self.now], [[0.25]])
        self.advance_time(2)

    def send_message(self, topic, header, lost=0, samples=(None, None)):
        self.seq[topic] += lost + 1
        fields = replace(header, seq=self.seq[topic] - 1).to_dict()
        self.completed += self.collector.process(Message(topic, fields, *samples, lost))

    def send_samples(self, source, times, values, reason=None, lost=0):
        times, values = np.array(times), np.array(values)
        header = SampleHeader(t=times.item(-1), n=len(times), channels=values.shape[1], dtype="<f8")
        if reason:
            header = replace(header.with_reason(reason), invalid_channels=reason.channels)
        self.send_message(f"raw/{source}/", header, lost, (times, values))

    def send_marker(self, text, age=0.0, lost=0):
        self.send_message("event/operator/", MarkerEvent(t=self.now - age, label=text), lost)

    def advance_time(self, seconds, sim=True, stick="ok", sim_state="ok", rate=70.0, gain=1.0, **options):
        for _ in range(seconds):
            times, self.now = self.now + np.arange(1, 11) / 10, self.now + 1
            if sim:
                self.send_samples("sim", times, np.column_stack([gain * times, -times]), **options)
            self.send_message("feature/ecg/", HeartFeature(t=self.now, channel="ECG", rate=rate))
            states = {"sim": sim_state, "stick": stick}
            sources = {name: SourceHealth(state=state, valid=state == "ok") for name, state in states.items()}
            self.send_message("health/", HealthReport(t=self.now, sources=sources, models={}))

    def run_exercise(self, inject_fault=lambda daemon: None):
        self.send_marker("start:turn")
        self.advance_time(5)
        inject_fault(self)
        self.advance_time(5)
        self.send_marker("end:turn")
        self.advance_time(1)
        (marked,), self.completed = self.completed, []
        return marked


def test_collects_requested_parameters_in_physical_units():
    marked = FakeDaemon().run_exercise()
    assert (marked.name, marked.start, marked.end, marked.reason) == ("turn", 103, 113, "")
    assert marked.units == {"height": "ft", "pitch": "", "heart.rate": "1/min"}
    times, values = marked.columns["height"]
    np.testing.assert_allclose(times, np.arange(-1, 101) / 10, atol=1e-9)
    np.testing.assert_allclose(values, 2 * (times + 103))
    assert marked.columns["pitch"][1].tolist() == [0.25]
    assert set(marked.columns["heart.rate"][1]) == {70}


@pytest.mark.parametrize(
    ("inject_fault", "reason"),
    [
        (lambda daemon: daemon.advance_time(1, lost=1), "lost messages on raw/sim/"),
        (lambda daemon: daemon.send_marker("other", lost=1), "lost messages on event/operator/"),
        (lambda daemon: daemon.advance_time(3, sim=False), "'height' had no valid value for 3.1 s"),
        (lambda daemon: daemon.advance_time(3, gain=np.nan), "'height' had no valid value for 3.1 s"),
        (lambda daemon: daemon.advance_time(20, rate=None), "'heart.rate' had no valid value"),
        (lambda daemon: daemon.advance_time(1, stick="stale"), "'stick' was stale"),
        (lambda daemon: daemon.advance_time(1, reason=Reason("gap,paused", "any text")), "paused"),
        (lambda daemon: daemon.seq.clear(), "daemon started again"),
    ],
)
def test_fault_invalidates_only_its_own_exercise(inject_fault, reason):
    daemon = FakeDaemon()
    marked = daemon.run_exercise(inject_fault)
    assert reason in marked.reason
    assert not marked.columns
    daemon.send_samples("stick", [daemon.now], [[0.5]])
    assert daemon.run_exercise().reason == ""


def test_samples_that_arrive_late_but_complete_are_graded():
    def delay_samples(daemon):
        times = daemon.now + np.arange(1, 31) / 10
        daemon.advance_time(3, sim=False, sim_state="stale")
        daemon.send_samples("sim", times, np.column_stack([times, -times]))

    marked = FakeDaemon().run_exercise(delay_samples)
    assert marked.reason == ""
    np.testing.assert_allclose(marked.columns["height"][0], np.arange(-1, 131) / 10, atol=1e-9)


def test_exercise_may_start_before_a_health_report_lists_its_source():
    streams = {"operator": STREAMS["operator"]}
    daemon = FakeDaemon(stick=False, parameters=["height"], streams=streams)
    streams["late"] = STREAMS["sim"]
    daemon.send_marker("start:turn")
    times = daemon.now + np.arange(-1, 31) / 10
    daemon.send_samples("late", times, np.column_stack([times, -times]))
    daemon.now += 2
    daemon.send_marker("end:turn")
    daemon.advance_time(1, sim=False)
    (marked,) = daemon.completed
    assert marked.reason == ""
    np.testing.assert_allclose(marked.columns["height"][0], np.arange(-1, 21) / 10, atol=1e-9)


def test_event_driven_source_without_samples_invalidates_exercise():
    assert "no known position" in FakeDaemon(stick=False).run_exercise().reason


def test_late_overlapping_repeated_and_unmatched_markers():
    daemon = FakeDaemon()
    daemon.send_marker("start:circuit", age=1.5)
    for text in ("start:turn", "start:turn", "end:turn", "end:stall", "end:circuit"):
        daemon.advance_time(15)
        daemon.send_marker(text)
    daemon.advance_time(1)
    assert [(m.name, m.start, m.end, bool(m.reason)) for m in daemon.completed] == [
        ("turn", 133, 148, False),
        ("stall", None, 163, True),
        ("circuit", 101.5, 178, False),
    ]


def test_waits_for_last_samples_until_timeout():
    daemon = FakeDaemon()
    daemon.send_marker("start:turn")
    daemon.advance_time(5)
    daemon.advance_time(2, sim=False)
    daemon.send_marker("end:turn")
    daemon.advance_time(2, sim=False)
    assert not daemon.completed
    daemon.advance_time(3, sim=False)
    assert "no valid value for 2.0 s" in daemon.completed[0].reason


def test_last_setting_keeps_only_the_end():
    assert FakeDaemon(last=4.0).run_exercise().start == 109


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(collector, "MAX_BYTES", 20_000)
    daemon, sizes = FakeDaemon(), []

    def run_long_flight(daemon):
        for _ in range(400):
            daemon.advance_time(1)
            sizes.append(daemon.collector.byte_count)

    assert "outgrew" in daemon.run_exercise(run_long_flight).reason
    assert 19_000 < max(sizes) <= 20_000
    assert sizes[-1] < 5_000
    for number in range(collector.MAX_OPEN_COUNT + 5):
        daemon.send_marker(f"start:{number}")
    daemon.advance_time(1)
    assert [marked.name for marked in daemon.completed] == list("01234")


@pytest.mark.parametrize(
    ("kind", "column", "is_rejected"),
    [("heart_rate", 0, True), ("heart_rate", 1, False), ("flight", 0, False)],
)
def test_invalid_channel_is_missing_only_if_its_kind_has_quality_limits(kind, column, is_rejected):
    stream = Stream("x", (Channel("height", kind), Channel("unused", kind)), 10.0)
    reason = Reason("flat", "height: flat; paused", (column,))  # The text must be ignored.
    marked = FakeDaemon(streams=STREAMS | {"sim": stream}).run_exercise(
        lambda d: d.advance_time(3, reason=reason)
    )
    assert bool(marked.columns) != is_rejected
    assert ("no valid value for 3.1 s" in marked.reason) == is_rejected


def test_a_devices_own_rate_does_not_displace_the_ecg():
    streams = STREAMS | {"watch": Stream("watch", (Channel("HR", "heart_rate"),), 1.0)}
    daemon = FakeDaemon.__new__(FakeDaemon)
    daemon.collector = ExerciseCollector(["heart.rate"], lambda: streams, ExerciseSelection())
    daemon.now, daemon.seq, daemon.completed = 100.0, Counter(), []
    for _ in range(3):
        daemon.send_message("feature/watch/", HeartFeature(t=daemon.now, channel="HR", rate=90.0))
        daemon.advance_time(1)
    assert set(daemon.run_exercise().columns["heart.rate"][1]) == {70}
