"""Shared tools: an in-memory sink, real daemon processes and real LSL senders."""

import io
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import pylsl
import pytest

from pilotd.bus import Subscriber
from pilotd.bus.streams import Channel, Stream
from pilotd.bus.wire import decode_message, encode_header
from pilotd.cli.main import run_command
from pilotd.drivers.files.recording import Recording, Track
from pilotd.drivers.files.xdf import writer as xdf_writer

ROOT = Path(__file__).resolve().parents[1]
CLI_COMMAND = [sys.executable, "-m", "pilotd.cli"]
TIMEOUT = 60
"""Seconds to wait for something that must happen. It detects a hang, and is no bound on latency."""
IS_FULL_SIZE = os.environ.get("PILOTD_ENDURANCE") == "full"
STALL_ALLOWANCE = 0 if IS_FULL_SIZE else 3
"""Seconds added to a bound on reconnection time, except under `make endurance`, which runs one test at a time."""


def run_cli(*arguments, status=0):
    """Run a command in this process, and check its exit status. Return its `stdout` and `stderr`."""
    stdout, stderr = io.StringIO(), io.StringIO()
    handler, logger = logging.StreamHandler(stderr), logging.getLogger("pilotd")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as raised:
            run_command(list(map(str, arguments)))
    finally:
        logger.removeHandler(handler)
    assert (raised.value.code or 0) == status, stderr.getvalue()
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def run_cli_process(*arguments, status=0, **options):
    """Run a command in a new process, and check its exit status."""
    result = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=200, **options
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def wait_until(condition, timeout=TIMEOUT):
    """Poll `condition` for up to `timeout` seconds, and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)
    return result


def suspend_process(process):
    """Send SIGSTOP to the child `process`, and return once all its threads have stopped."""
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


class MemorySink:
    """Messages as a subscriber sees them. It is also a sink for an engine."""

    needs_samples = True

    def __init__(self):
        self.messages = []

    def send(self, topic, header, payload=None):
        self.messages.append(
            decode_message([topic.encode(), encode_header(header), *([payload] if payload else [])])
        )

    def get_messages(self, prefix):
        return [message for message in list(self.messages) if message.topic.startswith(prefix)]

    def get_samples(self, topic):
        messages = self.get_messages(topic)
        if not messages:
            return np.empty(0), np.empty((0, 0))
        return np.concatenate([m.stamps for m in messages]), np.concatenate([m.values for m in messages])

    def get_results(self):
        """Everything that must be reproducible, by topic."""
        results = {}
        for message in self.messages:
            if message.values is None and message.topic != "health/":
                results.setdefault(message.topic, []).append(message.header)
        return results

    def get_source_health(self, name):
        """The latest health of a source."""
        reports = self.get_messages("health/")
        return reports[-1]["sources"][name] if reports else {"state": None, "reason": None, "samples": 0}


class BackgroundSubscriber(MemorySink):
    """A sink that a real subscriber fills in the background."""

    def __init__(self, endpoint, topics=(), key=None):
        super().__init__()
        self.subscriber = Subscriber(endpoint, topics, key=key)
        self._listening = True
        self._thread = threading.Thread(target=self._listen)
        self._thread.start()

    def _listen(self):
        while (message := self.subscriber.receive(0.1)) or self._listening:
            if message:
                self.messages.append(message)

    def close(self):
        self._listening = False
        self._thread.join()
        self.subscriber.close()


class DaemonProcess(BackgroundSubscriber):
    """`pilotd run` in a process of its own, and a subscriber to it."""

    def __init__(self, directory, config, topics=()):
        self.config = directory / "pilotd.toml"
        self.config.write_text(config)
        self._log = directory / "daemon.log"
        super().__init__(None, topics)
        self.start()

    def start(self, prefix=(), environment=None):
        self.launch_time = time.monotonic()
        with self._log.open("ab") as log:
            command = [*prefix, *CLI_COMMAND, "run", str(self.config)]
            self.process = subprocess.Popen(command, stderr=log, env=environment)

    @property
    def log(self):
        return self._log.read_text()

    def wait_for_report(self, condition=lambda report: True):
        """Wait until the latest health report is of the present process and meets `condition`, and return it."""

        def get_matching_report():
            assert self.process.poll() is None, self.log
            reports = self.get_messages("health/")
            return reports and reports[-1].t > self.launch_time and condition(reports[-1]) and reports[-1]

        # With an empty cache, the daemon compiles kernels first.
        return wait_until(get_matching_report, 2 * TIMEOUT)

    def wait_for_state(self, source, state, *reason_texts):
        """Wait until `source` has `state` and a reason with all `reason_texts`, and return its health."""

        def has_state(report):
            health = report["sources"][source]
            return health["state"] == state and all(text in health["reason"] for text in reason_texts)

        return self.wait_for_report(has_state)["sources"][source]

    def synchronize(self):
        """Wait until every message that was published before this call has been received."""
        now = time.monotonic()
        self.wait_for_report(lambda report: report.t > now)

    def stop(self):
        self.process.terminate()
        return self.process.wait(TIMEOUT)

    def close(self):
        self.process.kill()
        self.process.wait()
        super().close()
        print(self.log)


def create_outlet(name, rate=100, labels=("1",), *, type="", dtype="float32", source_id=None):
    info = pylsl.StreamInfo(name, type, len(labels), rate, dtype, name if source_id is None else source_id)
    info.set_channel_labels(list(labels))
    return pylsl.StreamOutlet(info)


class CounterSender:
    """Pushes a counter over LSL in real time, for at most five minutes."""

    def __init__(self, name, rate=100, *, first=0, stamp=lambda t: t, **options):
        self.sent = 0
        self.stall_count = 0
        """Pauses of over 0.5 s between two pushes, each of which may make the source stale."""
        self._sending = True
        outlet = create_outlet(name, rate, **options)
        self._thread = threading.Thread(target=self._send, args=(outlet, rate, first, stamp))
        self._thread.start()

    def _send(self, out, rate, first, stamp):
        start = time.monotonic()
        while self._sending and (elapsed := time.monotonic() - start) < 300:
            index = np.arange(self.sent, int(elapsed * rate))
            if len(index):
                values = np.repeat(first + index[:, None], out.channel_count, axis=1)
                out.push_chunk(values, [stamp(start + i / rate) for i in index.tolist()])
                self.sent += len(index)
            time.sleep(0.02)
            self.stall_count += time.monotonic() - start - elapsed > 0.5

    def close(self):
        self._sending = False
        self._thread.join()


def make_stream(name, kind, rate, channels=1, dtype="<f8"):
    return Stream(name, tuple(Channel(f"{name}{c or ''}", kind) for c in range(channels)), rate, dtype)


def make_track(stream, stamps, values, offsets=(), block=1000):
    stamps, values = np.asarray(stamps, float), np.asarray(values).reshape(len(stamps), len(stream.channels))
    blocks = [(stamps[i : i + block], values[i : i + block]) for i in range(0, len(stamps), block)]
    ends = (stamps[0], stamps[-1]) if len(stamps) else (None, None)
    return Track(stream, len(stamps), *ends, lambda: iter(blocks), np.reshape(offsets, (-1, 2)).astype(float))


def make_recording(*tracks):
    return Recording(Path("synthetic"), "synthetic", list(tracks))


def write_xdf(path, *tracks):
    """Write `tracks`, 5000 s later on the clock, and return `path`."""
    with path.open("wb") as file:
        file.write(xdf_writer.encode_file_header())
        for index, track in enumerate(tracks):
            file.write(xdf_writer.encode_stream_header(index, track.stream))
            for times, values in track.blocks():
                file.write(xdf_writer.encode_samples(index, track.stream.dtype, times + 5000, values))
            file.write(xdf_writer.encode_stream_footer(index, 0, 0, 0))
    return path


def read_track(track):
    """A track's stamps and values."""
    stamps, values = zip(*track.blocks(), strict=True)
    return np.concatenate(stamps), np.concatenate(values)
