"""The synthetic pilot's forecast and state model. They need no extra."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..drivers.files.recording import Recording
from ..drivers.synthetic import pilot
from ..models.elm.model import IntentModel
from ..models.multiscale.model import MultiscaleModel
from ..study.data.manifest import LabelledInterval, StudyFlight
from ..study.execution.executors import Progress, ignore_progress
from ..study.execution.sessions import FlightSession, SessionRunner
from ..study.methods.elm.dataset import build_dataset, choose_signals
from ..study.methods.elm.presets import PRESETS
from ..study.methods.elm.training import train_elm
from ..study.methods.multiscale import loading
from ..study.methods.multiscale.options import FeatureOptions
from ..study.methods.multiscale.record import fit_recorded_model
from ..study.methods.multiscale.signals import choose_recipe
from ..study.methods.multiscale.training import TrainingSettings
from ..study.options import LabelSource

WINDOW = 8.0
HORIZON = 5.0
"""Seconds that the forecast looks ahead."""
_LEAD_SECONDS = 4.5
_RESPONSE_MICROSIEMENS = 4.0


def generate_anticipating_flight(
    seconds: float, seed: int, phases: list[pilot.Phase] | None = None
) -> Recording:
    """Return `pilot.generate_flight` with a large skin response `_LEAD_SECONDS` before each manoeuvre."""
    phases = phases or pilot.generate_phases(seconds, seed)
    flight = pilot.generate_flight(seconds, seed, phases)
    (eda,) = (track for track in flight.tracks if track.stream.name == "EDA")
    ((t, values),) = eda.blocks()
    onsets = [start - _LEAD_SECONDS for start, _, label in phases if label == pilot.MANOEUVRE]
    ages = np.maximum(t[:, None] - onsets, 0)
    responses = _RESPONSE_MICROSIEMENS * (np.exp(-ages / 3) - np.exp(-ages / 0.7)).sum(axis=1)
    cued = pilot.create_track("EDA", eda.stream.rate, eda.stream.channels, t, values[:, 0] + responses)
    return replace(flight, tracks=[cued if track is eda else track for track in flight.tracks])


def train_forecast_model(step: float = 0.5, signals: Sequence[str] = ("eda",)) -> MultiscaleModel:
    """Train on four synthetic pilots to forecast the marker of a manoeuvre from `signals`, every `step` seconds."""
    recordings = {
        str(seed): generate_anticipating_flight(400, seed, pilot.generate_phases(400, seed, min_duration))
        for seed, min_duration in enumerate((12, 20, 30, 50), 1)
    }
    sessions = [FlightSession(StudyFlight(item.path, name, []), item) for name, item in recordings.items()]
    options, runner = (
        FeatureOptions(labels=LabelSource.EVENTS, marker=[pilot.MANOEUVRE], horizon=HORIZON),
        SessionRunner(),
    )
    recipe = choose_recipe(sessions, runner, list(signals), step, is_forecast=True)
    dataset, _ = loading.build_dataset(sessions, recipe, runner, options)
    model = fit_recorded_model(dataset, TrainingSettings(learner="linear"), seed=0)
    return replace(model, event_patterns=((pilot.MANOEUVRE, None),))


def train_intent_model(
    progress: Progress = ignore_progress, window: float = WINDOW, step: float = 0.5
) -> IntentModel:
    """Train a CSA-ELM of the current phase on three synthetic pilots: `window` seconds, every `step` seconds."""
    sessions = []
    for seed in (1, 2, 3):
        recording = pilot.generate_flight(200, seed)
        intervals = [LabelledInterval(*phase, line=0) for phase in pilot.generate_phases(200, seed)]
        sessions.append(FlightSession(StudyFlight(recording.path, str(seed), intervals), recording))
    preset = PRESETS["icons"]
    data = build_dataset(sessions, preset.create_recipe(choose_signals(preset, sessions, []), window, step))
    return train_elm(data, preset.settings, 0, progress, score=False)
