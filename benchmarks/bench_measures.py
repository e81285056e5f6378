"""`compute_measures` on synthetic ECG, respiration and EDA, against NeuroKit2, and its memory by length."""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import neurokit2
import numpy as np
import pandas as pd
from synthetic_files import create_physiology_tracks, write_xdf
from timing import ResultRow, time_interleaved

from pilotd.study import compute_measures, read_recording

RATE = 500
MEMORY_SCRIPT = """import re, sys
from pilotd.study import compute_measures
compute_measures(sys.argv[1], jobs=1)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])"""


def create_body_tracks():
    return [
        track
        for track in create_physiology_tracks(0)
        if track.stream.channels[0].kind in ("ecg", "resp", "eda")
    ]


def compare_with_neurokit(directory, seconds):
    """NeuroKit2 needs one rate for all signals, and gets arrays. pilotd also reads and parses their CSV file."""
    streams = read_recording(write_recording(directory, seconds)).streams.values()
    times = np.arange(seconds * RATE) / RATE
    signals = {s.channels[0].kind: np.interp(times, s.times, s.values[:, 0]) for s in streams}
    pd.DataFrame({"time": times} | signals).to_csv(
        path := directory / "body.csv", index=False, float_format="%.4f"
    )

    def run_neurokit():
        with warnings.catch_warnings(action="ignore"):
            table, _ = neurokit2.bio_process(
                signals["ecg"], signals["resp"], signals["eda"], sampling_rate=RATE
            )
            return neurokit2.bio_analyze(table, sampling_rate=RATE, method="interval-related")

    def run_pilotd():
        assert (
            compute_measures(path, jobs=1).filter(regex="rmssd|breathing_rate|skin_level").notna().sum().sum()
            == 3
        )

    functions = {"pilotd": run_pilotd, "peer": run_neurokit}
    costs = time_interleaved(functions, rounds=3 if seconds < 600 else 1, clock=time.process_time)
    workload = f"Measures of {seconds // 60} min of ECG, respiration and EDA at {RATE} Hz"
    return ResultRow(workload, "NeuroKit2", costs["pilotd"], costs["peer"], target=20)


def write_recording(directory, seconds):
    write_xdf(path := directory / "body.xdf", seconds, create_body_tracks())
    return path


def measure_peak_megabytes(directory, seconds):
    command = [sys.executable, "-c", MEMORY_SCRIPT, write_recording(directory, seconds)]
    return int(subprocess.check_output(command)) / 1e3


def measure_rows():
    with tempfile.TemporaryDirectory() as name, patch.dict(os.environ, PILOTD_CACHE_MB="0"):
        for seconds in (300, 1200):
            yield compare_with_neurokit(Path(name), seconds)
        short, long = (measure_peak_megabytes(Path(name), hours * 3600) for hours in (1, 10))
        yield ResultRow("Measures of 10 h: peak memory", "1 h", long, short, "MB", note="1x is flat")
