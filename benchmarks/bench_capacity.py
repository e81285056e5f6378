"""How many LSL streams one daemon filters, publishes and records without loss or a growing delay.

The synthetic senders and the subscriber share the machine with it. `python bench_capacity.py STREAMS CHANNELS RATE`
measures one load, in a separate process since liblsl reads its configuration once.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import uuid
from importlib.resources import files
from pathlib import Path

import numpy as np
import pylsl
import zmq
from bench_lsl import create_synthetic_ecg
from processes import PILOTD, get_cpu_seconds, get_peak_megabytes, run_process
from timing import ResultRow

from pilotd.bus import Control
from pilotd.drivers.files.formats import open_recording

PUSHES_PER_SECOND, SECONDS = 32, 10
MAX_DELAY = 0.5
"""LSL queues minutes of samples, so an overloaded daemon exceeds this delay in seconds long before it loses any."""
STREAM_COUNTS = {(8, 256): (64, 256), (64, 2048): (32, 64, 128), (4096, 512): (1, 4)}
"""By (channel count, rate), the numbers of streams to try."""


def confine_lsl(directory, stream_count):
    """Restrict LSL to loopback and a unique session, with a port for each stream."""
    text = files("pilotd.drivers").joinpath("loopback.cfg").read_text()
    text = text.replace("[lab]", f"[lab]\nSessionID = {uuid.uuid4().hex}")
    text = text.replace("[ports]", f"[ports]\nBasePort = 17000\nPortRange = {stream_count + 8}")
    (directory / "lsl.cfg").write_text(text)
    os.environ["LSLAPICFG"] = str(directory / "lsl.cfg")


def write_config(directory, names):
    sources = "".join(
        f'sources.{name} = {{ driver = "lsl", name = "{name}", kind = "ecg" }}\n' for name in names
    )
    bus = f'bus = {{ publish = "ipc://{directory}/bus", control = "ipc://{directory}/control" }}\n'
    (directory / "lab.toml").write_text(f"{bus}record.autostart = true\n{sources}")
    return directory / "lab.toml"


def send_and_receive(outlets, chunks, socket):
    """Push `chunks` in real time. Return the number of samples received, and the delay of the last in seconds."""
    received_count, expected_count = 0, len(outlets) * chunks.shape[0] * chunks.shape[1]

    def receive_until(deadline):
        nonlocal received_count
        while received_count < expected_count and (timeout := deadline - time.monotonic()) > 0:
            try:
                _, header, _ = socket.recv(zmq.NOBLOCK), socket.recv(), socket.recv(copy=False)
                received_count += json.loads(header)["n"]
            except zmq.Again:
                socket.poll(1 + 1000 * timeout)

    due = time.monotonic()
    for chunk in chunks:
        receive_until(due := due + 1 / PUSHES_PER_SECOND)
        for outlet in outlets:
            outlet.push_chunk(chunk, due)
    receive_until(due + 5)
    return received_count, time.monotonic() - due


def measure_load(directory, stream_count, channel_count, rate):
    confine_lsl(directory, stream_count)
    names = [f"s{index}" for index in range(stream_count)]
    sent = create_synthetic_ecg(channel_count, rate, SECONDS)
    with (
        run_process([*PILOTD, "run", write_config(directory, names)]) as daemon,
        zmq.Context() as context,
        context.socket(zmq.SUB) as socket,
    ):
        # Only now, or the daemon would inherit the higher limit on open files that the senders need.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        infos = [pylsl.StreamInfo(name, "", channel_count, rate, "float32", name) for name in names]
        outlets = [pylsl.StreamOutlet(info, max_buffered=SECONDS) for info in infos]
        socket.subscribe("signal/")
        socket.connect(f"ipc://{directory}/bus")
        deadline = time.monotonic() + 40
        if not all(outlet.wait_for_consumers(max(deadline - time.monotonic(), 0)) for outlet in outlets):
            return {"is_sustained": False}
        time.sleep(3)
        start, start_cpu = time.monotonic(), get_cpu_seconds(daemon)
        received_count, delay = send_and_receive(
            outlets, sent.reshape(-1, rate // PUSHES_PER_SECOND, channel_count), socket
        )
        cpu = 100 * (get_cpu_seconds(daemon) - start_cpu) / (time.monotonic() - start)
        memory = get_peak_megabytes(daemon)
        file = Control(f"ipc://{directory}/control").request("record_stop")["file"]
    tracks = [track for track in open_recording(Path(file)).tracks if track.stream.name in names]
    complete_count = sum(
        track.sample_count == len(sent)
        and np.array_equal(np.vstack([part for _, part in track.blocks()]), sent)
        for track in tracks
    )
    is_sustained = (
        complete_count == stream_count and received_count == stream_count * len(sent) and delay < MAX_DELAY
    )
    return {
        "is_sustained": is_sustained,
        "complete_count": complete_count,
        "delay": delay,
        "cpu": cpu,
        "memory": memory,
    }


def measure_rows():
    for (channel_count, rate), stream_counts in STREAM_COUNTS.items():
        best, limit = None, "the most tried"
        for stream_count in stream_counts:
            command = [sys.executable, __file__, *map(str, (stream_count, channel_count, rate))]
            result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            if not result["is_sustained"]:
                limit = f"{stream_count} are too many"
                break
            best = stream_count, result
        if best is None:
            raise RuntimeError(
                f"The minimum load, {stream_counts[0]} streams of {channel_count} channels, failed"
            )
        stream_count, result = best
        workload = f"Recording {stream_count} streams of {channel_count} ch at {rate} Hz without loss: CPU"
        note = f"{result['memory']:.0f} MB; last sample after {1e3 * result['delay']:.0f} ms; {limit}"
        yield ResultRow(
            workload, "one core", result["cpu"], 100, "%", 2 if stream_count == 256 else None, note
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps(measure_load(Path(temporary_directory), *map(int, sys.argv[1:]))))
