"""The light commands against an interpreter that only imports, and the daemon's start with an empty Numba cache."""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

from processes import run_process
from timing import ResultRow, time_interleaved

from pilotd.bus import Subscriber
from pilotd.demo.intent import train_forecast_model, train_intent_model
from pilotd.drivers.lsl.outlets import LslPlayer
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import save_model

PILOTD = [sys.executable, "-m", "pilotd.cli"]
BASELINE_SCRIPT = "import numpy, zmq"
CONFIG = '[sources.pilot]\ndriver = "lsl"\nname = "{name}"\nkind = "other"\n'
SENDER = """
import pylsl, sys, time
outlet = pylsl.StreamOutlet(pylsl.StreamInfo(sys.argv[1], "", 1, 200, "float32", sys.argv[1]))
for count in range(200 * 120):
    outlet.push_sample([count % 7])
    time.sleep(0.005)
"""
WAIT_FOR_SAMPLE = "sub raw --count 1 --timeout 60"
COMMANDS = {"--help": 2, "status": 3, "mark hello": 3, WAIT_FOR_SAMPLE: 3}
"""The maximum time of each, as a multiple of that of `BASELINE_SCRIPT`."""
ECG_CONFIG = '[sources.ecg]\ndriver = "lsl"\nname = "ECG"\nkind = "ecg"\n'
MODEL_CONFIG = """
[sources.resp]
driver = "lsl"
name = "Respiration"
kind = "resp"
[sources.eda]
driver = "lsl"
name = "EDA"
kind = "eda"
[sources.controls]
driver = "lsl"
name = "Controls"
kind = "control"
[models.intent]
file = "model.npz"
"""
START_COUNT = 3


def create_installed_environment(directory):
    """Return an environment in which Python keeps its bytecode, as it does for an installed package."""
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return env | {"PYTHONPYCACHEPREFIX": str(Path(directory, "bytecode"))}


def measure_command_rows():
    with tempfile.TemporaryDirectory() as directory:
        env, name = (
            create_installed_environment(directory) | {"PILOTD_RUNTIME_DIR": directory},
            Path(directory).name,
        )
        (config := Path(directory, "pilotd.toml")).write_text(CONFIG.format(name=name))
        options = {"env": env, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        run = partial(subprocess.run, check=True, **options)
        functions = {command: partial(run, [*PILOTD, *command.split()]) for command in COMMANDS}
        with (
            subprocess.Popen([sys.executable, "-c", SENDER, name], **options) as sender,
            subprocess.Popen([*PILOTD, "run", config], **options) as daemon,
        ):
            try:
                functions[WAIT_FOR_SAMPLE]()  # Returns once samples flow.
                times = time_interleaved(
                    {**functions, BASELINE_SCRIPT: partial(run, [sys.executable, "-c", BASELINE_SCRIPT])}
                )
            finally:
                daemon.terminate()
                sender.terminate()
    for command, max_ratio in COMMANDS.items():
        yield ResultRow(
            f"`pilotd {command.split()[0]}`",
            f"`{BASELINE_SCRIPT}`",
            times[command],
            times[BASELINE_SCRIPT],
            target=1 / max_ratio,
        )


def time_first_sample(config, **variables):
    """Return the seconds from starting `pilotd run` with the environment `variables` to the first `signal/`."""
    with Subscriber(f"ipc://{config.parent}/publish", ["signal/"]) as subscriber:
        start = time.monotonic()
        with run_process([*PILOTD, "run", config], PILOTD_RUNTIME_DIR=str(config.parent), **variables):
            if not subscriber.receive(180):
                raise RuntimeError("The daemon published no filtered sample in 180 s")
            return time.monotonic() - start


def measure_cold_start(title, model=None):
    player = LslPlayer(
        [track for track in pilot.generate_flight(600, 0).tracks if track.stream.name == "ECG"]
    )
    stop_event, cold_times, warm_times = threading.Event(), [], []
    thread = threading.Thread(target=player.play, args=(1.0, 0.0, stop_event.is_set))
    with tempfile.TemporaryDirectory() as directory:
        (config := Path(directory, "pilotd.toml")).write_text(ECG_CONFIG + MODEL_CONFIG * bool(model))
        if model:
            save_model(model, config.with_name("model.npz"))
        # This fills the default Numba cache. Its verdict is no-go, since no sample is sent yet.
        with run_process([*PILOTD, "check", config, "--seconds", "1"], PILOTD_RUNTIME_DIR=directory) as check:
            check.wait()
        thread.start()
        try:
            time_first_sample(config)  # This fills the bytecode cache.
            for index in range(START_COUNT):
                cold_times.append(time_first_sample(config, NUMBA_CACHE_DIR=f"{directory}/numba{index}"))
                warm_times.append(time_first_sample(config))
        finally:
            stop_event.set()
            thread.join()
    cold_time, warm_time = statistics.median(cold_times), statistics.median(warm_times)
    name = f"First filtered sample, empty Numba cache, {title}"
    return ResultRow(name, "a warm start", cold_time, warm_time, target=1 / 5)


def measure_rows():
    yield from measure_command_rows()
    yield measure_cold_start("no model")
    yield measure_cold_start("an ELM", train_intent_model())
    yield measure_cold_start("a forecast", train_forecast_model(signals=["ecg", "resp", "eda"]))
