"""Write the synthetic fixture `v2` into the working directory. It runs on pilotd 0.2.0 only: see ../README.md."""

import dataclasses
import gzip
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from pilotd.bus import Control
from pilotd.bus.streams import Channel
from pilotd.daemon.config import load_config
from pilotd.drivers.emulators import gaze, pilot
from pilotd.drivers.lsl.outlets import Broadcast
from pilotd.models.file import save_model
from pilotd.models.perception import PerceptionModel
from pilotd.models.sequence import SequenceModel
from pilotd.models.warnings import Markers
from pilotd.monitor.experiment import Experiment
from pilotd.study import perception, sequences
from pilotd.study.dataset import Session, build_dataset, choose_signals
from pilotd.study.demo.checklists import performed
from pilotd.study.manifest import Flight, Interval
from pilotd.study.perception.recordings import recorded_trials
from pilotd.study.presets import PRESETS
from pilotd.study.training import train

PILOTD = [sys.executable, "-m", "pilotd.cli"]
DURATION = 58.0
PROCEDURES = {
    "start": ("battery", "fuel", "mixture", "starter", "lights"),
    "land": ("flaps", "gear", "trim", "flare"),
}
ADDED_PROCEDURES = {"go_around": ("power", "pitch_up", "flaps", "gear")}
SOURCES = """version = 1

[record]
directory = "recordings"

[sources]
ecg = { driver = "lsl", name = "ECG", kind = "ecg" }
resp = { driver = "lsl", name = "Respiration", kind = "resp" }
eda = { driver = "lsl", name = "EDA", kind = "eda" }
sim = { driver = "lsl", name = "Simulator", kind = "flight" }
marks = { driver = "lsl", name = "Warnings", kind = "marker" }

[sources.lever]
driver = "lsl"
name = "Lever"
kind = "control"
operations.power = { channel = "throttle", above = 0.9 }

[sources.eyes]
driver = "lsl"
name = "Gaze"
gaze = { units = "normalised", areas.engine = [0.04, 0.08, 0.24, 0.3], areas.fuel = [0.76, 0.08, 0.96, 0.3] }
"""
MODELS = """
[models]
intent = {{ file = "intent{suffix}.npz", inputs.ecg = "ecg", max_lateness = 1.5 }}
workload.file = "workload.npz"
operations.file = "operations.npz"
procedures.file = "procedures{suffix}.toml"
seen.file = "seen.npz"
"""
PARAMETERS = {"altitude": "ft", "airspeed": "kt", "bank": "deg"}


def train_intent_model(preset_name, seeds, labels):
    sessions = []
    for seed in seeds:
        recording = pilot.flight(200, seed)
        recording = dataclasses.replace(recording, tracks=recording.tracks[:3])
        intervals = [
            Interval(start, end, labels[label == pilot.MANOEUVRE], line=0)
            for start, end, label in pilot.script(200, seed)
        ]
        sessions.append(Session(Flight(recording.path, str(seed), intervals), recording))
    preset = PRESETS[preset_name]
    recipe = preset.recipe(choose_signals(preset, sessions, []), 8.0, 1.0)
    return train(build_dataset(sessions, recipe), preset.learner, 0, lambda _: None, score=False)


def write_models():
    save_model(train_intent_model("icons", (1, 2, 3), ("steady", "manoeuvre")), Path("intent.npz"))
    save_model(train_intent_model("icons", (4, 5, 6), ("calm", "busy")), Path("intent-reloaded.npz"))
    save_model(train_intent_model("physiology", (1, 2, 3), ("low", "high")), Path("workload.npz"))
    for suffix, procedures in (("", PROCEDURES), ("-reloaded", PROCEDURES | ADDED_PROCEDURES)):
        tables = [f"\n[procedures.{name}]\nsteps = {list(steps)}\n" for name, steps in procedures.items()]
        Path(f"procedures{suffix}.toml").write_text("version = 1\n" + "".join(tables).replace("'", '"'))
    random = np.random.default_rng(1)
    examples = [
        sequences.Example(performed(steps, random), name, str(participant))
        for participant in range(15)
        for name, steps in PROCEDURES.items()
    ]
    network = sequences.train(examples, settings=sequences.Settings(units=8, rate=0.01, epochs=20))
    save_model(SequenceModel(network), Path("operations.npz"))
    Path("pilotd.toml").write_text(SOURCES)
    markers = Markers(window=5.0)
    recordings = {seed: gaze.gaze_flight(420, seed)[0] for seed in (1, 2, 3, 4)}
    sessions = [Session(Flight(item.path, str(seed), []), item) for seed, item in recordings.items()]
    network = perception.train(recorded_trials(sessions, markers, load_config(Path("pilotd.toml"))))
    save_model(PerceptionModel(network, markers), Path("seen.npz"))


def simulate_turn(progress, random, excess_airspeed=0.0):
    """Return the values of PARAMETERS at each `progress` (0 to 1) through a turn."""
    ideal = [1000 + 200 * progress, 90 - 10 * progress + excess_airspeed, 20 * np.sin(np.pi * progress)]
    noise = random.normal(size=3) + 0.2 * random.normal(size=(len(progress), 3))
    return np.column_stack(ideal) + noise * [10, 1, 1]


def write_library():
    random, directory = np.random.default_rng(0), Path("library")
    directory.mkdir()
    header = ",".join(["time (s)", *(f"{name} ({unit})" for name, unit in PARAMETERS.items())])
    times, rows = np.arange(51) / 5, ["file,label,comment"]
    for index in range(16):
        is_fast = index >= 12
        table = np.column_stack([times, simulate_turn(times / 10, random, 20.0 * is_fast)])
        np.savetxt(directory / f"turn-{index:02}.csv", table, "%.2f", ",", header=header, comments="")
        rows.append(f"turn-{index:02}.csv,{'too_fast,Reduce power' if is_fast else 'normal,'}")
    (directory / "labels.csv").write_text("\n".join(rows) + "\n")
    (directory / "grading.toml").write_text('normal = ["normal"]\nfalse_alarm_rate = 0.1\n')


def create_tracks():
    """The simulator stops 6 s early, so it goes stale. The lever sends a sample only when it moves."""
    phases = [(0, 28, pilot.STEADY), (28, DURATION, pilot.MANOEUVRE)]
    warnings = [(14.0, "fuel", 16.5), (42.0, "engine", None)]
    times = np.arange(0, DURATION - 6, 0.1)
    turn = simulate_turn(((times - 20) / 10).clip(0, 1), np.random.default_rng(1), 20.0)
    channels = tuple(Channel(name, "flight", unit) for name, unit in PARAMETERS.items())
    lever = np.array([1.0, 38.0, 50.0]), np.array([0.25, 1.0, 0.5])
    return [
        *pilot.flight(DURATION, 0, phases).tracks[:3],
        *gaze.gaze_flight(DURATION, 0, 60, warnings)[0].tracks,
        pilot._track("Simulator", 10, channels, times, turn),
        pilot._track("Lever", 0, (Channel("throttle", "control"),), *lever),
    ]


def run_operator(control, start):
    """Send the commands of the flight, which began at `start` (seconds, monotonic clock)."""
    panel = Experiment(control.request)

    def sleep_until(seconds):
        time.sleep(max(0, start + seconds - time.monotonic()))

    def press(seconds, *operations):
        for index, operation in enumerate(operations):
            sleep_until(seconds + 0.7 * index)
            panel.press(operation, time.monotonic())

    press(5, "flaps", "gear")
    sleep_until(10.3)
    control.request("record_start", participant="Synthetic", session="1", task="fixture")
    control.request("mark", text="lined up ✓")
    sleep_until(11)
    panel.begin("segment", "start", 60, practice=False)
    press(12, "battery", "fuel", "starter")
    panel.finish("cancelled")
    panel.begin("abnormal", "land", 60, practice=False)
    press(15, *PROCEDURES["land"])
    for seconds, text in ((20, "start:turn"), (30, "end:turn")):
        sleep_until(seconds + 0.2)
        control.request("mark", text=text, ago=0.2)
    sleep_until(35.5)
    shutil.copy("pilotd.toml", "pilotd-initial.toml")
    Path("pilotd.toml").write_text(SOURCES + MODELS.format(suffix="-reloaded"))
    print(control.request("reload"))
    sleep_until(37.5)
    panel.begin("special", "go_around", 60, practice=False)
    press(39, "pitch_up", "flaps", "gear")
    panel.finish("done")
    panel.begin("segment", "start", 60, practice=False)
    press(44, *PROCEDURES["start"])
    sleep_until(DURATION - 1)
    return Path(control.request("record_stop")["file"])


def write_recording():
    Path("pilotd.toml").write_text(SOURCES + MODELS.format(suffix=""))
    broadcast = Broadcast(create_tracks())
    commands = ["run", "pilotd.toml"], ["grader", "--library", "library"]
    processes = [subprocess.Popen([*PILOTD, *command]) for command in commands]
    try:
        broadcast.wait_for_consumers()
        time.sleep(60)  # Both processes may have to compile their kernels.
        threading.Thread(target=broadcast.play, args=(1.0,), daemon=True).start()
        path = run_operator(Control(), time.monotonic())
    finally:
        for process in processes:
            process.terminate()
            process.wait()
    Path("flight.xdf.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    shutil.rmtree("recordings")


if __name__ == "__main__":
    write_models()
    write_library()
    write_recording()
