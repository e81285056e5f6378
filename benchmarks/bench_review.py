"""Review on ten hours of a synthetic full rig, against ten minutes: zooming, edits and the worker's memory."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
from synthetic_files import write_xdf
from timing import ResultRow, time_interleaved

PIXEL_COUNT = 1000
DURATIONS = {"long": 36_000, "short": 600}


class WorkerClient:
    """Review's worker process for the recording at `path`. It ends with `stack`."""

    def __init__(self, stack, path):
        command = [sys.executable, "-m", "pilotd.study.review.worker", path, "{}"]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        start = time.perf_counter()
        while not (recording := json.loads(self.send_request("describe"))):
            pass
        self.opening_seconds, self.duration = time.perf_counter() - start, recording["duration"]
        self.lanes = [index for index, lane in enumerate(recording["lanes"]) if lane["is_shown"]]

    def send_request(self, command, **fields):
        body = json.dumps(fields).encode()
        self.process.stdin.write(b"0 %s %d\n%s" % (command.encode(), len(body), body))
        self.process.stdin.flush()
        _, status, size = map(int, self.process.stdout.readline().split())
        reply = self.process.stdout.read(size)
        assert status < 400, reply
        return reply

    def read_views(self, lengths):
        """Request a view of each of `lengths` seconds, around the middle of the recording."""
        for length in lengths:
            start = (self.duration - length) / 2
            self.send_request(
                "view", start=start, end=start + length, pixel_count=PIXEL_COUNT, lanes=self.lanes
            )

    def time_edit(self, command, **fields):
        """Return the seconds from an edit until the new measures have arrived."""
        start = time.perf_counter()
        self.send_request(command, **fields)
        self.send_request("state")
        self.send_request("measures")
        return time.perf_counter() - start

    def get_peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1e3


ZOOMS = {
    "the whole recording": lambda duration: [duration],
    "10 s": lambda duration: [10],
    "20 steps from the whole recording to 10 s": lambda duration: np.geomspace(duration, 10, 20).tolist(),
}


def measure_rows():
    with ExitStack() as stack:
        directory, workers = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
        stack.enter_context(patch.dict(os.environ, PILOTD_CACHE_DIR=str(directory)))
        for name, seconds in DURATIONS.items():
            write_xdf(path := directory / f"{name}.xdf", seconds)
            workers[name] = WorkerClient(stack, path)

        def compare_workers(workload, measure, **options):
            return ResultRow(
                f"Review of 10 h: {workload}", "10 min", *map(measure, workers.values()), **options
            )

        yield compare_workers("first opening", lambda worker: worker.opening_seconds)
        for title, list_lengths in ZOOMS.items():
            costs = time_interleaved(
                {w: lambda w=w, f=list_lengths: w.read_views(f(w.duration)) for w in workers.values()}
            )
            yield compare_workers(f"zoom to {title}", costs.get, target=0.5)
        for worker in workers.values():
            worker.send_request("measures")
        beat_edit = {"added": {"beats": [{"time": 100.0, "action": "add"}]}}
        yield compare_workers("a beat edit, until new measures", lambda w: w.time_edit("change", **beat_edit))
        span_edit = {"added": {"exclusions": [{"start": 100.0, "end": 110.0}]}}
        yield compare_workers("a span edit, until new measures", lambda w: w.time_edit("change", **span_edit))
        yield compare_workers("the worker's peak memory", WorkerClient.get_peak_megabytes, unit="MB")
