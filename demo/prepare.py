"""Trains the demo's models and simulates its library, with seeds that the demo's own flight does not use.

`python -m pilotd.demo.prepare DIRECTORY JOB...` runs the named `JOBS`, so that processes can share the work.
The imports are lazy, so that each process loads only what its jobs need.
"""

import sys
from pathlib import Path

import numpy as np
import tomlkit

from ..models.file import save_model
from . import config
from .checklists import CHECKLISTS, perturb_steps
lazy from ..daemon.config.loader import load_config
lazy from ..drivers.synthetic.gaze import generate_gaze_flight
lazy from ..models.bilstm.model import SequenceModel
lazy from ..models.perception.model import PerceptionModel
lazy from ..models.perception.warning_tracker import WarningMarkers
lazy from ..study.data.manifest import StudyFlight
lazy from ..study.execution.sessions import FlightSession
lazy from ..study.grading import Library
lazy from ..study.methods import bilstm, perception
lazy from ..study.methods.perception.recordings import read_recorded_trials
lazy from ..study.simulated.library import create_flight_specs, write_library
lazy from .intent import train_forecast_model, train_intent_model
lazy from .scenario import simulate_exercises

_WARNING_WINDOW = 8.0
"""Seconds. The default of 15 would delay the first missed warning."""


def _write_operation_models(directory: Path) -> None:
    text = tomlkit.dumps({"procedures": {name: {"steps": steps} for name, steps in CHECKLISTS.items()}})
    (directory / config.MODEL_FILES["checklist"]).write_text(text, encoding="utf-8")
    random = np.random.default_rng(1)
    examples = [
        bilstm.LabelledSequence(perturb_steps(steps, random), name, str(person))
        for person in range(15)
        for name, steps in CHECKLISTS.items()
    ]
    network = bilstm.train_bilstm(examples, settings=bilstm.BilstmSettings(learning_rate=0.01, epochs=20))
    save_model(SequenceModel(network), directory / config.MODEL_FILES["bilstm"])


def _write_perception_model(directory: Path) -> None:
    markers = WarningMarkers(window=_WARNING_WINDOW)
    gaze_config = load_config(config.write_config(directory / "eyes.toml", config.GAZE_SOURCES))
    flights = {str(seed): generate_gaze_flight(420, seed)[0] for seed in (1, 2, 3, 4)}
    sessions = [FlightSession(StudyFlight(flight.path, name, []), flight) for name, flight in flights.items()]
    network = perception.train_shrinkage_network(read_recorded_trials(sessions, markers, gaze_config))
    save_model(PerceptionModel(network, markers), directory / config.MODEL_FILES["seen"])


def _write_library(directory: Path) -> None:
    library = directory / config.LIBRARY_DIRECTORY
    write_library(library, create_flight_specs(21, 100, None, None), simulate_flight=simulate_exercises)
    # This builds the index once, for the grader, the monitor and the debrief.
    Library.load(library)


JOBS = {
    "intent": lambda directory: save_model(train_forecast_model(), directory / config.MODEL_FILES["intent"]),
    "phase": lambda directory: save_model(train_intent_model(), directory / config.MODEL_FILES["phase"]),
    "operations": _write_operation_models,
    "perception": _write_perception_model,
    "library": _write_library,
}

if __name__ == "__main__":
    for job in sys.argv[2:]:
        JOBS[job](Path(sys.argv[1]))
