"""Starts the programs that the live benchmarks time, and reads their CPU time and memory."""

import atexit
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PILOTD = [sys.executable, "-m", "pilotd.cli"]
_BYTECODE_DIRECTORY = tempfile.TemporaryDirectory()
atexit.register(_BYTECODE_DIRECTORY.cleanup)


@contextmanager
def run_process(command, **variables):
    """Run `command` with the environment `variables` added. The bytecode cache is on, as for an installed program."""
    environment = {**os.environ, **variables}
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment["PYTHONPYCACHEPREFIX"] = _BYTECODE_DIRECTORY.name
    # LabRecorder stops when its standard input ends.
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **streams) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()


def get_cpu_seconds(process):
    """Return the CPU time of all threads, ended ones included. The 10 ms ticks in /proc are too coarse."""
    # This is how Linux's clock_getcpuclockid names the clock of a process.
    return time.clock_gettime(~process.pid << 3 | 2)


def get_peak_megabytes(process):
    """Return the peak resident memory of `process`."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
