"""A synthetic ECG whose beat times are known exactly, for the tests of Review."""

import numpy as np
from harness import make_stream, make_track, write_xdf

from pilotd.bus.streams import Channel, Stream
from pilotd.drivers.synthetic.pilot import create_marker_track

RATE, SECONDS = 250, 100
BEAT_TIMES = 0.5 + np.cumsum(np.tile([0.8, 0.82, 0.84, 0.82], 30))
MISSING_INDEX = 60
"""This beat is too small to be detected."""
MISSING_TIME = BEAT_TIMES.item(MISSING_INDEX)
MARKUP = "<img src=x onerror=document.title='run'>"


def write_flight(path):
    """Write the ECG, a throttle, a straight ground track and two markers, and return `path`."""
    times, slow_times = np.arange(SECONDS * RATE) / RATE, np.arange(SECONDS * 10) / 10
    heights = np.where(np.arange(len(BEAT_TIMES)) == MISSING_INDEX, 0.04, 1.0)
    ecg = np.exp(-0.5 * ((times[:, None] - BEAT_TIMES) / 0.012) ** 2) @ heights
    ecg += np.random.default_rng(0).normal(0, 0.001, len(times))
    position = Stream(
        "sim", (Channel("latitude", "flight", "deg"), Channel("longitude", "flight", "deg")), 10
    )
    return write_xdf(
        path,
        make_track(Stream("chest", (Channel("ECG", "ecg", "mV"),), RATE), times, ecg),
        make_track(make_stream("throttle", "control", 10), slow_times, np.sin(slow_times)),
        make_track(
            position, slow_times, np.column_stack([np.full(len(slow_times), 48), 9 + slow_times / 1e3])
        ),
        create_marker_track("notes", "note", [(0.0, MARKUP), (20.0, "cruise")]),
    )


def compute_heart_measures(beat_times):
    """Return the heart rate per minute and the RMSSD in milliseconds, by their definitions."""
    intervals = np.diff(beat_times)
    return 60 / intervals.mean(), 1e3 * np.sqrt(np.mean(np.diff(intervals) ** 2))
