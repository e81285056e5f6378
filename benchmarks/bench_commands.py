"""The commands and Python functions that handle files, with their defaults, from start to exit, on synthetic inputs.

`measure_rows()` takes a 7-minute flight as the usual input, to finish in about six minutes.
`python benchmarks/bench_commands.py` also takes 1 and 10 hours, which needs most of an hour and 10 GB of disk.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import synthetic_files as files
from bench_startup import PILOTD, create_installed_environment
from timing import ResultRow


class InputSize(NamedTuple):
    seconds: int
    exercises: int
    flights: int


SMALL = InputSize(60, 12, 4)
FULL_SIZES = SMALL, InputSize(3600, 50, 75), InputSize(36_000, 500, 750)
REDUCED_SIZES = InputSize(420, 12, 4), InputSize(4200, 120, 40)
WARM_UP = InputSize(61, 6, 4)

WRITERS = {
    "flight.xdf": (files.write_xdf, "seconds"),
    "cut.xdf": (files.write_truncated_xdf, "seconds"),
    "eeg.xdf": (files.write_eeg_xdf, "seconds"),
    "markers.xdf": (files.write_marked_xdf, "seconds"),
    "short": (files.write_short_recordings, "seconds"),
    "flight.edf": (files.write_edf, "seconds"),
    "flight.hea": (files.write_wfdb, "seconds"),
    "flight.csv": (files.write_csv, "seconds"),
    "sparse.csv": (files.write_sparse_csv, "seconds"),
    "opensignals.txt": (files.write_opensignals, "seconds"),
    "openbci.txt": (files.write_openbci, "seconds"),
    "library": (files.write_exercises, "exercises"),
    "study": (files.write_study, "flights"),
}
# `@NAME` is that input at the current size, and `@@NAME` the small one. Order matters: the first `grade`,
# `measure` and `train` fill the caches that the following commands use.
COMMANDS = {
    "info, XDF": "info @flight.xdf",
    "info, EDF": "info @flight.edf",
    "info, WFDB": "info @flight.hea",
    "info, CSV": "info @flight.csv",
    "info, CSV with empty cells": "info @sparse.csv",
    "info, OpenSignals": "info @opensignals.txt",
    "info, OpenBCI": "info @openbci.txt",
    "repair": "repair @cut.xdf --out out/whole.xdf",
    "export, CSV": "export @flight.xdf --out out/flight.csv",
    "export, EDF": "export @flight.xdf --out out/flight.edf",
    "export, BIDS": "export @flight.xdf --out out/bids --format bids --participant P1 --task circuit",
    "export, EDF, 64 channels": "export @eeg.xdf --out out/flight.edf",
    "report": "report @flight.xdf --out out/flight.html",
    "measure": "measure @flight.xdf --out out/measures.csv",
    "measure, cached, in windows": "measure @flight.xdf --labels none --window 60 --step 10 --out out/measures.csv",
    "measure, 64 channels": "measure @eeg.xdf --out out/measures.csv",
    "measure, around markers": "measure @markers.xdf --around stimulus*10 --out out/measures.csv",
    "measure, many short files": "measure @short --out out/measures.csv",
    "correct": "correct @markers.xdf --exclude 10-20",
    "read_recording": "read_recording @flight.xdf",
    "analyze_recording": "analyze_recording @flight.xdf",
    "grade, building the index": "grade @@flight.xdf --library @library",
    "grade, by library": "grade @@flight.xdf --library @library",
    "grade, by flight": "grade @flight.xdf --library @@library",
    "study, extracting": "study @study/study.csv",
    "study, cached": "study @study/study.csv",
    "train, extracting": "train @study/study.csv --out model.npz --force",
    "evaluate, cached": "evaluate @study/study.csv",
    "score, cached": "score model.npz @study/study.csv",
    "adapt, cached": "adapt model.npz @study/study.csv --out out/adapted.npz",
    "compute_features, cached": "compute_features @study/study.csv",
    "simulate, 1 flight": "simulate --flights 1 --out out",
    "procedures check": f"procedures check {Path(__file__).parents[1] / 'models/procedures/cessna-172.toml'}",
}
# These take long even on the smallest input, and an earlier command has compiled their kernels.
COMMANDS_WITHOUT_WARM_UP = ("evaluate", "score", "adapt")
API_SCRIPT = "import sys, pilotd.study; getattr(pilotd.study, sys.argv[1])(sys.argv[2])"
BASELINE_SCRIPT = "import numpy, pilotd.dsp as dsp; dsp.paa(numpy.zeros(8), 2)"
# A child's peak memory starts at its parent's, so each command is started from a minimal interpreter.
LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
os.write(int(sys.argv[1]), b"%d" % usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class CommandCost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak memory of the largest process."""


class CommandRunner:
    def __init__(self, directory):
        self.directory, self.env = Path(directory), create_installed_environment(directory)
        self.get_input = cache(self._write_input)

    def _write_input(self, name, size):
        write, size_field = WRITERS[name]
        path = self.directory / f"{size.seconds}-{name}"
        write(path, getattr(size, size_field))
        return path

    def run(self, *command, cache="cache"):
        (output_directory := self.directory / "out").mkdir()
        with tempfile.TemporaryFile() as peak_file:
            start = time.perf_counter()
            result = subprocess.run(
                [sys.executable, "-S", "-c", LAUNCHER, str(peak_file.fileno()), *command],
                cwd=self.directory,
                env=self.env | {"PILOTD_CACHE_DIR": cache},
                pass_fds=[peak_file.fileno()],
                capture_output=True,
                text=True,
            )
            cost = CommandCost(
                time.perf_counter() - start, int(os.pread(peak_file.fileno(), 20, 0)) * 1024 / 1e6
            )
        shutil.rmtree(output_directory)
        assert result.returncode == 0, result.stderr
        return cost

    def measure_command(self, name, size):
        def expand_argument(argument):
            head, _, tail = argument.lstrip("@").partition("/")
            return (
                self.get_input(head, SMALL if "@@" in argument else size) / tail
                if argument[0] == "@"
                else argument
            )

        verb, *arguments = COMMANDS[name].split()
        program = [sys.executable, "-c", API_SCRIPT] if "_" in verb else PILOTD
        return self.run(*program, verb, *map(expand_argument, arguments), cache=f"cache-{size.seconds}")

    def measure_all(self, sizes):
        """Yield each command's name, and its costs at each of `sizes`, or at the first if it has no input."""
        for name, command in COMMANDS.items():
            # A separate input compiles the bytecode and kernels without caching results for the measured inputs.
            if not name.startswith(COMMANDS_WITHOUT_WARM_UP):
                self.measure_command(name, WARM_UP)
            yield (
                name,
                [self.measure_command(name, size) for size in (sizes if "@" in command else sizes[:1])],
            )


def measure_rows():
    with tempfile.TemporaryDirectory() as directory:
        runner = CommandRunner(directory)
        baseline = min(runner.run(sys.executable, "-c", BASELINE_SCRIPT).seconds for _ in range(3))
        for name, (usual, *larger) in runner.measure_all(REDUCED_SIZES):
            note = f"{usual.megabytes:.0f} MB"
            yield ResultRow(
                f"{name}: usual input", "loading one Numba kernel", usual.seconds, baseline, note=note
            )
            for large in larger:
                note = f"{large.megabytes:.0f} MB against {usual.megabytes:.0f}"
                yield ResultRow(
                    f"{name}: large input",
                    "ten runs on a tenth of it",
                    large.seconds,
                    10 * usual.seconds,
                    "s",
                    1,
                    note,
                )


if __name__ == "__main__":
    print("| Command | Small | Usual | Ten times that |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name, costs in CommandRunner(directory).measure_all(FULL_SIZES):
            cells = (f"{cost.seconds:.1f} s, {cost.megabytes:.0f} MB" for cost in costs)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
