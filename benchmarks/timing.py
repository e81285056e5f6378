"""Timing within one run. The functions alternate, so that load on the machine slows all of them equally."""

import statistics
import time
from dataclasses import dataclass


@dataclass
class ResultRow:
    """One line of the report. `target` is the minimum of `peer_cost / cost`, which favours pilotd above 1."""

    workload: str
    peer: str
    cost: float
    peer_cost: float
    unit: str = "s"
    target: float | None = None
    note: str = ""


def time_interleaved(functions, rounds=9, seconds=0.02, clock=time.perf_counter):
    """Return the median seconds per call of each of `functions`, over `rounds` batches of about `seconds`."""

    def time_batch(function, call_count):
        start = clock()
        for _ in range(call_count):
            function()
        return (clock() - start) / call_count

    for function in functions.values():
        function()
    call_counts = {
        name: max(1, int(seconds / time_batch(function, 1))) for name, function in functions.items()
    }
    times = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            times[name].append(time_batch(function, call_counts[name]))
    return {name: statistics.median(values) for name, values in times.items()}


def compare_with_peers(workload, function, peers, target=None, **options):
    """Return the row that compares `function` with the fastest of `peers`, a dict of functions by name."""
    times = time_interleaved({"pilotd": function, **peers}, **options)
    fastest = min(peers, key=times.__getitem__)
    return ResultRow(workload, fastest, times["pilotd"], times[fastest], target=target)
