"""One synthetic flight: a simulated aircraft, and a pilot whose body, eyes and hands match it."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..drivers.files.recording import Recording, Track
from ..drivers.synthetic import pilot
from ..drivers.synthetic.gaze import generate_gaze_flight
from ..study.simulated import SKILLS, fly
from .checklists import schedule_operations
from .intent import WINDOW, generate_anticipating_flight

_RELEASE_TIME = WINDOW + 1
"""Brake release, in seconds. The first `WINDOW` seconds are history, which is sent at once."""
_WARNINGS = (
    (1, "fuel", 3.8),
    (9.5, "engine", None),
    (55, "engine", 58),
    (125, "fuel", None),
    (210, "fuel", 212.5),
)
"""Each warning's onset, gaze area and acknowledgement, in seconds from brake release."""
_SEED = 0
_MIN_PHASE_SECONDS = 10.0


def simulate_exercises(seed: int, sloppiness: float, mistake: str | None = None) -> Recording:
    """Call `fly`, and mark the take-off roll as an exercise too, so that the first grade precedes the landing."""
    recording = fly(seed, sloppiness, mistake)
    aircraft = recording.tracks[0]
    t, state = _read_columns(aircraft)
    # A library's log holds one marker in each row, and the grader waits for a sample after the end marker.
    times = t[0], t[1], t[state["airspeed"] > 50][0], t[-2]
    texts = "start:pattern", "start:takeoff_roll", "end:takeoff_roll", "end:pattern"
    markers = pilot.create_marker_track("Markers", "marker", list(zip(times, texts, strict=True)))
    return replace(recording, tracks=[aircraft, markers])


def generate_tracks(duration: float | None) -> list[Track]:
    """Return the history and then `duration` seconds (None: until touchdown). The turn to base is too steep."""
    aircraft, marker_track = simulate_exercises(_SEED, SKILLS["intermediate"], "steep_turn").tracks
    t, state = _read_columns(aircraft)
    touchdown = _RELEASE_TIME + float(t[-1])
    end = min(touchdown, WINDOW + (duration or np.inf))
    warnings = [(onset + _RELEASE_TIME, area, ack and ack + _RELEASE_TIME) for onset, area, ack in _WARNINGS]
    operations = [(time + _RELEASE_TIME, step) for time, step in schedule_operations(t, state)]
    ((timestamps, texts),) = marker_track.blocks()
    markers = list(zip((timestamps + _RELEASE_TIME).tolist(), texts[:, 0], strict=True))
    # A partial exercise would be graded against complete ones, so one that cannot end is not started.
    unfinished = {text.replace("end:", "start:") for time, text in markers if time > end}
    markers = [(0.0, "lined up"), *((time, text) for time, text in markers if text not in unfinished)]
    body = generate_anticipating_flight(touchdown, _SEED, _find_phases(t, state)).tracks
    tracks = [
        _prepend_standstill(aircraft),
        *(track for track in body if track.stream.name != "Controls"),
        *generate_gaze_flight(touchdown, _SEED, warnings=warnings)[0].tracks,
        pilot.create_marker_track("Cockpit", "operation", operations),
        pilot.create_marker_track("Markers", "marker", markers),
    ]
    return [_truncate_track(track, end) for track in tracks]


def list_exercises(tracks: list[Track]) -> list[str]:
    """Return the names of the exercises that end within `tracks`, as returned by `generate_tracks`."""
    texts = [text for _, block in tracks[-1].blocks() for (text,) in block]
    return [text.removeprefix("end:") for text in texts if text.startswith("end:")]


def _read_columns(track: Track) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    ((t, values),) = track.blocks()
    return t, dict(zip((channel.name for channel in track.stream.channels), values.T, strict=True))


def _find_phases(t: np.ndarray, state: dict[str, np.ndarray]) -> list[pilot.Phase]:
    """The take-off, the turns and the landing are manoeuvres, and the straight legs are steady."""
    busy_times = t[(np.abs(state["roll"]) > 17) | ((state["height"] < 100) & (state["airspeed"] > 15))]
    spans = np.split(busy_times + _RELEASE_TIME, np.flatnonzero(np.diff(busy_times) > _MIN_PHASE_SECONDS) + 1)
    edges = [0.0, *(float(edge) for span in spans for edge in span[[0, -1]])]
    labels = pilot.STEADY, pilot.MANOEUVRE
    return [(start, end, labels[index % 2]) for index, (start, end) in enumerate(pairwise(edges))]


def _prepend_standstill(aircraft: Track) -> Track:
    """Repeat the first sample until brake release."""
    ((t, values),) = aircraft.blocks()
    still_times = np.arange(0, _RELEASE_TIME, 1 / aircraft.stream.rate)
    padded_values = np.pad(values, ((len(still_times), 0), (0, 0)), "edge")
    return _replace_samples(aircraft, np.r_[still_times, t + _RELEASE_TIME], padded_values)


def _truncate_track(track: Track, end: float) -> Track:
    ((t, values),) = track.blocks()
    return _replace_samples(track, t[t <= end], values[t <= end])


def _replace_samples(track: Track, t: np.ndarray, values: np.ndarray) -> Track:
    first, last = t[[0, -1]].tolist() if len(t) else (None, None)
    return Track(track.stream, len(t), first, last, lambda: iter([(t, values)] if len(t) else []))
