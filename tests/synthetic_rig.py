"""A synthetic rig with a source of every kind, and multiscale models of it. It proves plumbing, never accuracy."""

import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.daemon.engine.events import IdleWatermark
from pilotd.drivers.files.recording import Recording, Track
from pilotd.drivers.inputs import Samples
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.execution.sessions import FlightSession, SessionRunner
from pilotd.study.methods.multiscale.dataset import ForecastEvents, RowDataset
from pilotd.study.methods.multiscale.extraction import extract_rows
from pilotd.study.methods.multiscale.signals import choose_recipe
from pilotd.study.methods.multiscale.training import TrainingSettings, fit_model


class RigSource(NamedTuple):
    stream: Stream
    times: np.ndarray
    values: np.ndarray


def create_source(name, channels, rate, times, values):
    values = np.reshape(values, (len(times), len(channels)))
    return RigSource(
        Stream(name, tuple(channels), rate, TEXT if values.dtype == object else "<f8"), times, values
    )


def create_ecg(times, heart_rate=72.0):
    return np.exp(-(((times % (60 / heart_rate) - 0.3) / 0.015) ** 2)) + 0.1 * np.sin(1.3 * times)


def create_rig(seconds, seed=0):
    """Return the sources by name."""
    rng, sources = np.random.default_rng(seed), {}

    def add_regular(name, channels, rate, create_values, noise):
        times = np.arange(round(seconds * rate)) / rate
        values = np.reshape(create_values(times), (len(times), -1))
        sources[name] = create_source(
            name, channels, rate, times, values + rng.normal(0, noise, values.shape)
        )

    def create_gaze(times):
        points = rng.uniform((0.1, 0.1, 3), (0.9, 0.9, 4), (int(3 * seconds) + 1, 3))[(3 * times).astype(int)]
        return np.where(times[:, None] % 4 > 3.8, np.nan, points)

    gaze = [
        Channel("gaze_x", "gaze", "normalised"),
        Channel("gaze_y", "gaze", "normalised"),
        Channel("pupil", "gaze"),
    ]
    add_regular("ecg", [Channel("ECG", "ecg", "mV")], 500, lambda t: create_ecg(t + 0.05 * np.sin(t)), 0.01)
    add_regular("resp", [Channel("belt", "resp")], 32, lambda t: np.sin(1.5 * t), 0.01)
    add_regular("eda", [Channel("skin", "eda", "uS")], 32, lambda t: 5 + 0.3 * np.sin(0.3 * t), 0.001)
    add_regular("eyes", gaze, 120, create_gaze, 0.002)
    add_regular("eeg", [Channel("Fz", "eeg", "uV")], 250, lambda t: 20 * np.sin(63 * t), 5)
    add_regular("grip", [Channel("Force", "other", "N")], 1, lambda t: 20 + np.sin(t / 3), 0.1)
    times = np.sort(np.append(0, rng.uniform(0, seconds, int(20 * seconds))))
    axes = [Channel(name, "control") for name in ("aileron", "elevator", "throttle")]
    sources["stick"] = create_source(
        "stick", axes, 0, times, np.sin(rng.normal(0, 0.02, (len(times), 3)).cumsum(0))
    )
    times = np.arange(1, seconds - 1, 2.5) + 0.04
    labels = np.array(
        [f"{('grasp', 'release')[i % 2]}_{rng.integers(99)}" for i in range(len(times))], object
    )
    sources["events"] = create_source("events", [Channel("event", "marker")], 0, times, labels)
    return sources


def convert_to_recording(sources):
    tracks = [
        Track(stream, len(t), t[0], t[-1], lambda t=t, v=values: iter([(t, v)]), np.empty((0, 2)))
        for stream, t, values in sources.values()
    ]
    return Recording(Path("synthetic"), "synthetic", tracks)


def choose_rig_recipe(keys, *rigs, step=None, is_forecast=True):
    sessions = [
        FlightSession(StudyFlight(Path("synthetic"), "P", []), convert_to_recording(rig)) for rig in rigs
    ]
    return choose_recipe(sessions, SessionRunner(), keys, step, is_forecast=is_forecast)


def train_rig_forecast(keys, learner, seconds):
    """Return a forecast of the rig's grasps within 1 s, trained on three synthetic participants."""
    rigs = [create_rig(seconds, seed) for seed in (1, 2, 3)]
    recipe = choose_rig_recipe(keys, *rigs)
    extractions = [extract_rows(convert_to_recording(rig), recipe) for rig in rigs]
    rows, present, ends = (
        np.concatenate([getattr(e, name) for e in extractions]) for name in ("rows", "present", "ends")
    )
    flights = np.repeat(np.arange(3), [len(extraction.ends) for extraction in extractions])
    grasp_times = rigs[0]["events"].times[::2]
    classes = (np.append(grasp_times, np.inf)[grasp_times.searchsorted(ends)] - ends <= 1).astype(np.int64)
    event_flights = np.repeat(np.arange(3), len(grasp_times))
    events = ForecastEvents(event_flights, np.tile(grasp_times, 3), np.ones_like(event_flights))
    arrays = rows, present, ends, flights, flights.astype(str), classes, np.full(len(ends), np.nan)
    dataset = RowDataset(recipe, "forecast", ("none", "grasp"), 1.0, *arrays, events)
    return fit_model(dataset, present.any(axis=1), TrainingSettings(learner=learner), 0)


def list_inputs(sources, edges, split_span=lambda start, stop: [(start, stop)]):
    """Return the engine's inputs between each two of `edges`, each list ending in a watermark for "model".

    `split_span` divides a span of sample indices into chunks.
    """
    blocks = []
    for start, end in itertools.pairwise(edges):
        block = [
            (name, Samples(times[first:last], values[first:last]))
            for name, (_, times, values) in sources.items()
            for first, last in split_span(*times.searchsorted([start, end]))
            if last > first
        ]
        blocks.append([*block, ("model", IdleWatermark(float(end)))])
    return blocks
