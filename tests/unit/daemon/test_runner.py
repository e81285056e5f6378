import threading
import time

import numpy as np
from harness import MemorySink, make_stream, wait_until

from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.health import HealthTracker
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.inputs import Opened, Samples, Stopping
from pilotd.drivers.settings import Driver


class BufferingDriver(Driver, frozen=True, kw_only=True):
    channel_count: int = 1

    def connect(self):
        yield Opened(make_stream("s", "other", 0))
        try:
            for _ in range(3000):
                yield Samples([time.monotonic()], np.zeros((1, self.channel_count)))
                time.sleep(0.02)
                yield None
        except Stopping:
            yield Samples([time.monotonic()], [[7]])


def test_a_driver_flushes_at_shutdown_and_a_faulty_one_affects_no_other():
    drivers, sink = {"good": BufferingDriver(), "bad": BufferingDriver(channel_count=3)}, MemorySink()
    runner = LiveRunner(Engine(drivers, {}, sink), drivers)
    thread = threading.Thread(target=runner.run)
    thread.start()
    try:
        wait_until(
            lambda: (
                sink.get_messages("raw/good/")
                and "do not fit" in (sink.get_source_health("bad")["reason"] or "")
            )
        )
    finally:
        runner.stop()
        thread.join()
    assert sink.get_samples("raw/good/")[1][-1] == 7
    assert not sink.get_messages("raw/bad/")


def test_the_panels_stream_time_counts_from_its_last_press():
    engine = Engine({"@panel": Driver()}, {}, MemorySink())
    health = HealthTracker(engine, 100)
    engine.feed_input("@panel", Opened(make_stream("@panel", "marker", 0, dtype="text")))
    engine.feed_input("@panel", Samples(np.array([500.0]), np.array([["gear"]], object)))
    health.update_states(500)
    assert health.estimate_stream_time("@panel", 502) == 502


def test_only_a_continuous_stream_is_degraded_by_old_timestamps():
    streams = {"stick": ("control", 0, 1), "late": ("other", 10, 1), "timely": ("other", 10, 100)}
    engine = Engine(dict.fromkeys(streams, Driver()), {}, MemorySink())
    health = HealthTracker(engine, 100)
    for name, (kind, rate, timestamp) in streams.items():
        engine.feed_input(name, Opened(make_stream(name, kind, rate)))
        engine.feed_input(name, Samples(np.array([timestamp - 0.1, timestamp]), np.zeros((2, 1))))
    assert {name: status.state for name, status in health.update_states(100)} == {
        "stick": "ok",
        "late": "degraded",
        "timely": "ok",
    }


def test_idle_mode_keeps_reporting_and_detects_a_source_that_resumes(monkeypatch):
    monkeypatch.setattr("pilotd.daemon.runtime.runner.IDLE_TIMEOUT", 0.0)
    sink = MemorySink()
    runner = LiveRunner(Engine({"s": Driver()}, {}, sink), {})
    thread = threading.Thread(target=runner.run)
    thread.start()
    try:
        runner.feed_input("s", Opened(make_stream("s", "other", 10)))
        wait_until(lambda: sink.get_source_health("s")["state"] == "stale")
        report_count = len(sink.get_messages("health/"))
        wait_until(lambda: len(sink.get_messages("health/")) > report_count)
        runner.feed_input("s", Samples(np.array([time.monotonic()]), np.zeros((1, 1))))
        wait_until(lambda: "ok" in [alert["state"] for alert in sink.get_messages("alert/s/")])
    finally:
        runner.stop()
        thread.join()
    assert [alert["state"] for alert in sink.get_messages("alert/s/")][:2] == ["stale", "ok"]
