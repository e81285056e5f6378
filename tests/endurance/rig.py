"""LSL senders whose every sample can be checked: sample `i` has the timestamp `i / rate`, and `i` gives its value."""

import functools
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyxdf
from harness import create_outlet, read_track

from pilotd.drivers.synthetic import pilot

CHUNK_SECONDS = 1 / 32
# Powers of two, so that a timestamp gives its index exactly.
RATES = {"ecg": 512, "resp": 64, "eda": 64, "other": 128, "marker": 4}


class Signal(NamedTuple):
    name: str
    kind: str
    dtype: str = "float32"
    channels: int = 1

    @property
    def rate(self):
        return RATES[self.kind]

    @property
    def labels(self):
        return [str(number + 1) for number in range(self.channels)]

    def get_values(self, index):
        if self.dtype == "string":
            return np.array([[f"{self.name} {i} é" + "x" * (i % 7 * 50)] for i in index.tolist()], object)
        period = _generate_period(self)
        return period[index % len(period)]


@functools.cache
def _generate_period(signal):
    """A minute of values: a pilot's, so that a model gives valid results, or else the type's whole range."""
    seed = zlib.crc32(signal.name.encode())
    for track in pilot.generate_flight(60, seed).tracks:
        if track.stream.channels[0].kind == signal.kind:
            return read_track(track)[1]
    noise, shape = np.random.default_rng(seed), (60 * signal.rate, signal.channels)
    if signal.dtype == "int16":
        return noise.integers(-(2**15), 2**15, shape, np.int16)
    return noise.normal(0, 1000, shape).astype({"float32": "f4", "double64": "f8"}[signal.dtype])


def create_physiology_signals(number):
    return [Signal(f"{kind}{number}", kind) for kind in ("ecg", "resp", "eda")]


MARKERS = Signal("markers", "marker", "string")
MODEL = '[models.intent]\nfile = "intent.npz"\ninputs = { ecg = "ecg0", resp = "resp0", eda = "eda0" }\n'


def format_config(signals, *, autostart):
    sources = "".join(
        f'{s.name} = {{ driver = "lsl", name = "{s.name}", kind = "{s.kind}" }}\n' for s in signals
    )
    return f"[record]\nautostart = {json.dumps(autostart)}\n[sources]\n{sources}"


class Senders:
    """One process that sends these signals."""

    def __init__(self, signals):
        self.signals = signals
        self.lifetimes = []
        """The start and kill time of each earlier process."""
        self.last_push_times = []
        """When each earlier process last pushed samples, which is well before its kill if it stalled."""
        self.process = None
        self.start()

    def start(self):
        self._started = time.monotonic()
        command = [sys.executable, "-m", "endurance.rig", json.dumps(self.signals)]
        self._progress_file = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(command, cwd=Path(__file__).parent.parent, stdout=self._progress_file)

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
            self.lifetimes.append((self._started, time.monotonic()))
            with self._progress_file as file:
                self.last_push_times += struct.unpack("d", file.read(8).ljust(8, b"\0"))


def load_streams(path, caplog, *, synchronize=False):
    """The streams by name. pyxdf only logs the damage that it skips, so a logged error is a failure."""
    caplog.clear()
    streams, _ = pyxdf.load_xdf(path, synchronize_clocks=synchronize, dejitter_timestamps=False)
    assert not [r.getMessage() for r in caplog.records if r.levelname in ("ERROR", "CRITICAL")], path
    streams_by_name = {stream["info"]["name"][0]: stream for stream in streams}
    assert len(streams_by_name) == len(streams), path
    return streams_by_name


def verify_samples(signal, stream):
    """Assert that each recorded sample equals the one sent, and return their indices."""
    index = stream["time_stamps"] * signal.rate
    assert np.array_equal(index, index.round()), f"{signal.name} has timestamps that were never sent"
    index = index.astype(np.int64)
    if len(index):
        assert np.array_equal(stream["time_series"], signal.get_values(index)), (
            f"{signal.name} has wrong values"
        )
    return index


def assert_contiguous(signal, index):
    breaks = np.flatnonzero(np.diff(index) != 1)
    assert not len(breaks), f"{signal.name} jumps from {index[breaks[:5]]} to {index[breaks[:5] + 1]}"


def _send_signals(signals):
    parent = os.getppid()
    for signal in signals:
        signal.get_values(np.arange(1))
    outlets = {
        s: create_outlet(s.name, 0 if s.kind == "marker" else s.rate, s.labels, dtype=s.dtype)
        for s in signals
    }
    sent = {s: int(time.monotonic() * s.rate) for s in signals}
    deadline = time.monotonic() + 3600
    while os.getppid() == parent and (now := time.monotonic()) < deadline:
        for signal, out in outlets.items():
            if len(index := np.arange(sent[signal], int(now * signal.rate) + 1)):
                values = signal.get_values(index)
                out.push_chunk(
                    values.tolist() if values.dtype == object else values, (index / signal.rate).tolist()
                )
                sent[signal] += len(index)
        os.pwrite(sys.stdout.fileno(), struct.pack("d", now), 0)
        time.sleep(CHUNK_SECONDS - time.monotonic() % CHUNK_SECONDS)


if __name__ == "__main__":
    _send_signals([Signal(*fields) for fields in json.loads(sys.argv[1])])
