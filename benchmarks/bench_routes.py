"""The monitor's routes whose work grows with their input, at a usual size and at ten times that.

Each row is the CPU time of a route's handler and of encoding its reply, without HTTP and without a daemon.
"""

import shutil
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
from synthetic_files import write_xdf
from timing import ResultRow

from pilotd.bus import Message
from pilotd.monitor.flights import list_flights
from pilotd.monitor.message_cache import MessageCache, StateQuery
from pilotd.monitor.presenter import summarize_run
from pilotd.monitor.routes import RequestHandlers


class EventSource:
    """Answers a monitor's `events` request with `trial_count` trials of eight presses each."""

    def __init__(self, trial_count):
        steps = [f"switch{index}" for index in range(8)]
        trial = [
            ("marker", text) for text in (f"prompt:{' '.join(steps)}", "condition:segment", "task:start")
        ]
        trial += [*(("operation", step) for step in steps), ("marker", "task-done")]
        self.events = [
            {"topic": "event/operator/", "t": float(index), "kind": kind, "label": label}
            for index, (kind, label) in enumerate(trial * trial_count)
        ]

    def request(self, command, **arguments):
        return {"epoch": "a", "serial": len(self.events), "events": self.events, "file": None}


def prepare_flights(directory, count):
    write_xdf(first := directory / "0.xdf", 5)
    for index in range(1, count):
        shutil.copy(first, directory / f"{index}.xdf")
    return lambda: list_flights(directory)


def prepare_state(_, count):
    cache, timestamps = MessageCache(), np.arange(40 * 256) / 256
    values = np.random.default_rng(0).normal(size=(len(timestamps), 8))
    for index in range(count):
        cache.add_message(Message(f"signal/s{index}/", {"t": 40.0, "valid": True}, timestamps, values))
    return lambda: cache.get_updates(StateQuery(columns={f"s{index}": [0, 1] for index in range(count)}))


def prepare_trials(_, count):
    experiment = RequestHandlers(EventSource(count), (), None).experiment
    return lambda: experiment.refresh_trials() or experiment.get_state()


def prepare_warnings(_, count):
    markers = [
        marker
        for index in range(count)
        for marker in (
            (30.0 * index, f'warning-next:{{"seconds": 5, "id": "run-{index}"}}', "operator"),
            (30.0 * index + 1, "warning:panel", "operator"),
            (30.0 * index + 2, "ack", "operator"),
            (30.0 * index + 6, "warning-end:panel", "operator"),
        )
    ]
    return lambda: summarize_run([markers])


ROUTES = {
    "/flights, first listing of {} files": (prepare_flights, 100),
    "/state, first reply for {} sources": (prepare_state, 4),
    "/refresh-trials, {} trials": (prepare_trials, 100),
    "/presented, {} warnings": (prepare_warnings, 40),
}


def time_route(prepare_request, count):
    with tempfile.TemporaryDirectory() as directory:
        send_request = prepare_request(Path(directory), count)
        start = time.process_time()
        assert msgspec.json.encode(reply := send_request()) and reply
        return time.process_time() - start


def measure_rows():
    for title, (prepare_request, count) in ROUTES.items():
        _, usual, large = (time_route(prepare_request, size) for size in (1, count, 10 * count))
        yield ResultRow(
            title.format(10 * count), f"ten times {count}", large, 10 * usual, note="1x is linear growth"
        )
