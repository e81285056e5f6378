"""Which clock a sender's timestamps are on, and which measurements of it count."""

import time

import pytest
from harness import create_outlet, wait_until

from pilotd.drivers.lsl.clock_probe import ClockProbe, Measurement
from pilotd.drivers.lsl.sender import parse_sender
from pilotd.drivers.lsl.timebase import Timebase


@pytest.mark.parametrize(
    ("created_at", "sender_time", "timestamp", "backlog", "is_lsl_clock"),
    [
        pytest.param(5000, 5100, 5092, 0, True, id="congested link"),
        pytest.param(130, 230, 140, 95, True, id="backlog from a host that has just booted"),
        pytest.param(5000, 5100, 100, 0, False, id="counts from the start of the outlet"),
        pytest.param(5000, 5100, 9e6, 0, False, id="unrelated clock"),
    ],
)
def test_delay_is_not_a_foreign_clock(created_at, sender_time, timestamp, backlog, is_lsl_clock):
    now, timebase = time.monotonic(), Timebase(created_at, is_local=False)
    timebase.add_measurement(Measurement(now - sender_time, now, 0.001))
    estimate = timebase.add_first_sample(timestamp, now - backlog, now)
    assert (estimate is None) == is_lsl_clock
    assert (
        timebase.add_measurement(Measurement(now - sender_time, now + 5, 0.001)) is not None
    ) == is_lsl_clock


@pytest.mark.parametrize("is_measured_first", [True, False])
@pytest.mark.parametrize("wall_clock_error", [2, 7200])
def test_an_lsl_clock_in_unix_time_keeps_its_measured_offset(is_measured_first, wall_clock_error):
    now, sender_time = time.monotonic(), time.time() + wall_clock_error
    timebase, measurement = (
        Timebase(sender_time - 10, is_local=False),
        Measurement(now - sender_time, now, 0.001),
    )
    if is_measured_first:
        timebase.add_measurement(measurement)
    assert (timebase.add_first_sample(sender_time, now, now) is None) == is_measured_first
    offset = timebase.add_measurement(measurement)
    assert (offset.offset, offset.synchronised, offset.measured_at) == (measurement.offset, True, now)


def test_an_expired_offset_is_announced_once_and_not_as_a_measurement():
    timebase = Timebase(0.0, is_local=False)
    timebase.add_measurement(Measurement(7.0, 100.0, 0.001))
    offset = timebase.expire_measurement()
    assert (offset.offset, offset.synchronised, offset.measured_at) == (7, False, None)
    assert timebase.expire_measurement() is None


@pytest.mark.parametrize(
    ("measurement", "expected"),
    [
        pytest.param(Measurement(7.001, 105, 0.002), True, id="similar round trip"),
        pytest.param(Measurement(7.09, 105, 0.1), False, id="congestion"),
        pytest.param(Measurement(9.0, 105, 0.1), True, id="clock step during congestion"),
        pytest.param(Measurement(7.01, 300, 0.02), True, id="permanently slower link"),
    ],
)
def test_only_an_informative_measurement_replaces_the_previous_one(measurement, expected):
    assert measurement.supersedes(Measurement(7.0, 100, 0.001)) == expected


@pytest.mark.parametrize(("uid", "expected_offsets"), [(None, [0.0]), ("another", [])])
def test_only_the_selected_outlet_is_measured(close_on_teardown, uid, expected_offsets):
    sender_outlet = create_outlet("Probed")
    sender = parse_sender(sender_outlet.get_info().as_xml().encode(), "127.0.0.1")
    probe, results = close_on_teardown(ClockProbe(sender._replace(uid=uid or sender.uid))), []

    def update_probe():
        results.append(probe.update(time.monotonic()))
        # A burst goes unanswered if the outlet's thread stalls, and the next one follows.
        return any(results) if expected_offsets else probe.burst_count

    wait_until(update_probe)
    assert [measurement.offset for measurement in results if measurement] == expected_offsets
