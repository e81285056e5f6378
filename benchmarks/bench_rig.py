"""A full rig on synthetic data: ECG, respiration, EDA, gaze, joystick and simulator, every model, recording."""

import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import tomlkit
from processes import PILOTD, get_cpu_seconds, get_peak_megabytes, run_process
from timing import ResultRow

from pilotd.bus import Control, Subscriber
from pilotd.demo import config as lab
from pilotd.demo.checklists import CHECKLISTS
from pilotd.demo.intent import WINDOW, train_forecast_model
from pilotd.drivers.emulators.joystick import JoystickEmulator
from pilotd.drivers.emulators.xplane import XPlaneEmulator
from pilotd.drivers.lsl.outlets import LslPlayer
from pilotd.drivers.synthetic import pilot
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.models.file import save_model

START_COUNT, IDLE_SECONDS, SECONDS = 5, 8.0, 20.0
MODEL_NAMES = ("phase", "checklist", "bilstm", "seen", "intent")
RESULT_TOPICS = ("event", "feature", "intent", "alert")


def train_models(directory):
    jobs = "phase", "operations", "perception"
    subprocess.run([sys.executable, "-m", "pilotd.demo.prepare", directory, *jobs], check=True)
    forecast = train_forecast_model(step=0.1, signals=["ecg", "resp", "eda"])
    save_model(forecast, Path(directory, lab.MODEL_FILES["intent"]))


def create_tracks(seconds):
    steps = [step for checklist in CHECKLISTS.values() for step in checklist]
    return [
        *(track for track in pilot.generate_flight(seconds, 0).tracks if track.stream.name != "Controls"),
        *generate_gaze_flight(seconds, 0)[0].tracks,
        pilot.create_marker_track("Cockpit", "operation", [(2.0 * n, step) for n, step in enumerate(steps)]),
    ]


def write_rig_config(directory, stick, simulator):
    sources = (
        lab.BODY_SOURCES
        | lab.GAZE_SOURCES
        | lab.COCKPIT_SOURCES
        | {"stick": stick.get_source_settings(), "sim": simulator.get_source_settings()}
    )
    config = lab.write_config(directory / "rig.toml", sources, MODEL_NAMES)
    config.write_text(config.read_text() + tomlkit.dumps({"record": {"autostart": True}}))
    return config


@contextmanager
def run_daemon(config):
    """Yield the process, and the seconds until it sent READY=1."""
    address = config.with_name("notify")
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as supervisor:
        supervisor.bind(str(address))
        supervisor.settimeout(180)
        start = time.monotonic()
        with run_process([*PILOTD, "run", config], NOTIFY_SOCKET=str(address)) as process:
            while b"READY=1" not in supervisor.recv(4096):
                pass
            yield process, time.monotonic() - start


def measure_cpu_percent(process, wait):
    start, start_cpu = time.monotonic(), get_cpu_seconds(process)
    wait()
    return 100 * (get_cpu_seconds(process) - start_cpu) / (time.monotonic() - start)


def measure_idle_cpu(process):
    """Return the CPU percentage after the first 8 s, in which sources connect and become stale."""
    time.sleep(8)
    return measure_cpu_percent(process, lambda: time.sleep(IDLE_SECONDS))


def measure_flight_cpu(process, directory, broadcast):
    """Return the CPU percentages while `broadcast` plays: with a subscriber to every topic, and to results only."""
    stop_event, active_models = threading.Event(), set()

    def receive_for(subscriber, seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if (message := subscriber.receive(0.1)) and message.valid and message.topic.startswith("intent/"):
                active_models.add(message.topic.split("/")[1])

    player = threading.Thread(target=broadcast.play, args=(1.0, WINDOW, stop_event.is_set))
    player.start()
    cpu_percents = []
    try:
        for topics in ((), RESULT_TOPICS):
            with Subscriber(f"ipc://{directory}/publish", topics) as subscriber:
                receive_for(subscriber, 2)
                cpu_percents.append(measure_cpu_percent(process, partial(receive_for, subscriber, SECONDS)))
        status = Control(f"ipc://{directory}/control").request("status")
    finally:
        stop_event.set()
        player.join()
    silent_sources = [name for name, source in status["sources"].items() if not source["samples"]]
    if silent_sources or active_models != set(MODEL_NAMES) or not status["record"]["recording"]:
        raise RuntimeError(f"Incomplete rig: no samples from {silent_sources}, results from {active_models}")
    return cpu_percents


def measure_rig(directory):
    stick = JoystickEmulator(directory / "stick")
    simulator = XPlaneEmulator(directory / "sim", XPlaneEmulator.Options())
    config = write_rig_config(directory, stick, simulator)
    # These fill the caches. All starts but the first also close one recording and continue in the next.
    for _ in range(2):
        with run_daemon(config):
            pass
    with run_daemon(config) as (process, _):
        disconnected_cpu = measure_idle_cpu(process)
    with ExitStack() as devices:
        broadcast = LslPlayer(create_tracks(WINDOW + 2 * SECONDS + 30))
        with run_daemon(config) as (process, _):
            broadcast.wait_for_consumers()
            connected_cpu = measure_idle_cpu(process)
            devices.enter_context(stick)
            devices.enter_context(simulator)
            cpu_percents, memory = (
                measure_flight_cpu(process, directory, broadcast),
                get_peak_megabytes(process),
            )
        startup_times = []
        for _ in range(START_COUNT):
            with run_daemon(config) as (_, seconds):
                startup_times.append(seconds)
    yield ResultRow("Full rig, all topics subscribed: CPU", "the budget", cpu_percents[0], 6, "%", 1)
    yield ResultRow("Full rig, results subscribed: CPU", "the budget", cpu_percents[1], 6, "%", 1)
    yield ResultRow("Full rig: peak memory", "the budget", memory, 220, "MB", 1)
    yield ResultRow("Full rig: until ready", "the budget", statistics.median(startup_times), 2, target=1)
    yield ResultRow("Full rig, idle with no device present: CPU", "the budget", disconnected_cpu, 1, "%", 1)
    yield ResultRow("Full rig, idle with silent LSL senders: CPU", "the budget", connected_cpu, 1, "%", 1)


def measure_rows():
    with tempfile.TemporaryDirectory() as directory:
        train_models(directory)
        yield from measure_rig(Path(directory))
