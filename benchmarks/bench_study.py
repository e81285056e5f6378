"""A synthetic study of 75 pilots with 5 flights of 7 minutes, from XDF files to a by-participant score.

It runs `pilotd evaluate` with its defaults and an empty cache, on two cores, and needs 2 GB of temporary files.
`python benchmarks/bench_study.py PILOTS...` prints the figures for other sizes.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from synthetic_files import write_study
from timing import ResultRow


class StudyCost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    """The peak of the resident memory summed over all processes, so shared libraries count repeatedly."""
    windows: int


def get_children_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_study(directory, pilot_count):
    manifest = write_study(directory, 5 * pilot_count, offsets=False)
    command = [sys.executable, "-m", "pilotd.cli", "evaluate", str(manifest), "--json"]
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    peak, cpu, start = 0, get_children_cpu_seconds(), time.perf_counter()
    with (
        (directory / "scores.json").open("w") as scores,
        psutil.Popen(
            ["taskset", "-c", ",".join(map(str, two_cores)), *command],
            stdout=scores,
            env={**os.environ, "PILOTD_CACHE_DIR": tempfile.mkdtemp(dir=directory)},
        ) as process,
    ):
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(
                    peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
                )
            time.sleep(0.1)
    wall = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    report = json.loads((directory / "scores.json").read_text())
    assert (report["held_out"], report["left_out"]) == ("participants", {})
    assert len(report["models"]["multiscale"]["by_unit"]) == pilot_count
    return StudyCost(wall, get_children_cpu_seconds() - cpu, peak / 1e6, report["rows"])


def measure_rows():
    with tempfile.TemporaryDirectory() as name:
        small, full = (measure_study(Path(name), pilot_count) for pilot_count in (15, 75))
    work = "Study of 375 synthetic flights"
    yield ResultRow(
        f"{work}: time", "the limit", full.wall, 120, target=1, note=f"{full.cpu:.0f} CPU seconds"
    )
    yield ResultRow(f"{work}: memory", "the limit", full.megabytes, 1000, "MB", target=1)
    yield ResultRow(
        f"{work}: CPU", "5 studies of 75", full.cpu, 5 * small.cpu, target=1, note="1x is linear growth"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        for count in sys.argv[1:] or (15, 75):
            print(f"{count} pilots: {measure_study(Path(name), int(count))}", flush=True)
