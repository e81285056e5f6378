"""Processes that start with an empty Numba cache."""

import subprocess
import sys
import threading

import numpy as np
import pytest
from harness import DaemonProcess, read_track, wait_until
from unit.daemon.assertions import assert_exact_replay

from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.lsl.outlets import LslPlayer
from pilotd.drivers.synthetic import pilot

CONFIG = '[sources.ecg]\ndriver = "lsl"\nname = "ECG"\nkind = "ecg"\n[record]\nautostart = true'
SCRIPT = """
import logging, sys
import numpy as np
from pilotd.daemon.runtime.compiler import BackgroundCompiler
from pilotd.kernels.heart_rhythm import measure_heart_rate as kernel

logging.basicConfig(level=logging.INFO)
has_worker = sys.argv[1] == "True"
if not has_worker:
    sys.executable = "/nonexistent"
with BackgroundCompiler() as compiler:
    interpreted = kernel(np.array([0.5, 1.0]))
    assert (kernel.signatures, compiler.format_progress()) == ([], "0 of 1 kernels compiled")
    compiler.wait_until_compiled()
    assert (len(kernel.signatures), len(kernel.stats.cache_hits)) == (1, has_worker)
    assert repr(interpreted) == repr(kernel(np.array([0.5, 1.0]))) == "80.0"
"""


@pytest.fixture(autouse=True)
def empty_numba_cache(tmp_path, monkeypatch):
    """Child processes inherit it."""
    with monkeypatch.context() as patch:
        patch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "numba"))
        yield patch


@pytest.mark.parametrize("has_worker", [True, False])
def test_a_kernel_is_interpreted_until_it_is_compiled(has_worker):
    process = subprocess.run([sys.executable, "-c", SCRIPT, str(has_worker)], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "Compiling kernel 1 of 1: heart_rhythm.measure_heart_rate" in process.stderr


def test_the_daemon_records_before_its_kernels_compile_and_machine_code_reproduces_it(
    tmp_path, close_on_teardown, empty_numba_cache
):
    track = next(track for track in pilot.generate_flight(120, 0).tracks if track.stream.name == "ECG")
    daemon, player = close_on_teardown(DaemonProcess(tmp_path, CONFIG)), LslPlayer([track])
    empty_numba_cache.undo()
    stop_event = threading.Event()
    player.wait_for_consumers(lambda: daemon.process.poll() is not None)
    wait_until(lambda: daemon.get_messages("health/"), 60)
    (thread := threading.Thread(target=player.play, args=(2.0, 0.0, stop_event.is_set))).start()
    try:
        wait_until(lambda: sum(message["kind"] == "beat" for message in daemon.get_messages("event/")) > 3)
        assert daemon.stop() == 0
    finally:
        stop_event.set()
        thread.join()
    assert "Compiling kernel 1 of" in daemon.log
    assert "All kernels are compiled" not in daemon.log
    assert "Waiting for machine code" not in daemon.log
    (path,) = tmp_path.glob("recordings/**/*.xdf")
    assert_exact_replay(path)
    _, recorded = read_track(next(track for track in open_recording(path).tracks if track.stream.rate == 512))
    np.testing.assert_array_equal(recorded, read_track(track)[1][: len(recorded)].astype(np.float32))
