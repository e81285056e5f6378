"""From a synthetic press to its updated intent at a subscriber, with 100 procedures, beside a bare LSL forwarder."""

import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pylsl
import zmq
from bench_lsl import create_command
from processes import PILOTD, run_process
from timing import ResultRow

from pilotd.drivers.emulators.joystick import JoystickEmulator

PRESS_COUNT = 400


def measure_rows():
    rng = np.random.default_rng(0)
    procedures = [[f"button{n}" for n in rng.integers(1, 13, 20)] for _ in range(100)]
    with ExitStack() as stack:
        daemon_directory, forwarder_directory = (
            Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)
        )
        panel = stack.enter_context(
            JoystickEmulator(
                daemon_directory / "panel", JoystickEmulator.Options(layout="panel", synthetic=False)
            )
        )
        numeric_outlet = pylsl.StreamOutlet(pylsl.StreamInfo("bench", "", 1, 0, "float32", "bench"))
        marker_outlet = pylsl.StreamOutlet(pylsl.StreamInfo("presses", "", 1, 0, "string", "presses"))
        (daemon_directory / "sop.toml").write_text(
            "".join(f"procedures.p{i}.steps = {steps}\n" for i, steps in enumerate(procedures))
        )
        (daemon_directory / "lab.toml").write_text(
            f'bus = {{ publish = "ipc://{daemon_directory}/bus", control = "ipc://{daemon_directory}/control" }}\n'
            'models.sop.file = "sop.toml"\n'
            f'sources.panel = {{ driver = "joystick", path = "{daemon_directory}/panel", as_operations = true }}\n'
            'sources.presses = { driver = "lsl", name = "presses", as_operations = true }'
        )
        socket = stack.enter_context(stack.enter_context(zmq.Context()).socket(zmq.SUB))
        socket.subscribe("intent/")
        socket.subscribe("signal/s/")
        for directory, command in (
            (daemon_directory, [*PILOTD, "run", daemon_directory / "lab.toml"]),
            (forwarder_directory, create_command("bare", forwarder_directory)),
        ):
            stack.enter_context(run_process(command))
            socket.connect(f"ipc://{directory}/bus")
        if not (marker_outlet.wait_for_consumers(60) and numeric_outlet.wait_for_consumers(9)):
            raise TimeoutError("The daemon or the forwarder did not connect to its LSL outlet")
        senders = {
            "forwarder": lambda name: numeric_outlet.push_sample([0.0]),
            "evdev": panel.press_button,
            "an LSL marker": lambda name: marker_outlet.push_sample([name]),
        }
        latencies = {route: [] for route in senders}
        for name in np.ravel(procedures)[:PRESS_COUNT].tolist():
            for route, send in senders.items():
                while socket.poll(8):
                    socket.recv_multipart()
                start = time.perf_counter()
                send(name)
                if socket.poll(1000):
                    socket.recv_multipart()
                latencies[route].append(time.perf_counter() - start)
            panel.release_button(name)
    baseline = statistics.median(latencies.pop("forwarder"))
    for route, times in latencies.items():
        yield ResultRow(
            f"Press by {route} to intent, 100 procedures",
            "bare forwarder (the floor)",
            statistics.median(times),
            baseline,
            target=1 / 1.4,
        )
