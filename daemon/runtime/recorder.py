"""Starts, supervises and stops recordings, and recovers them after a crash. Durations are in seconds."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...bus.control import ControlReply
from ...bus.messages import Header, RecorderHealth
from ...bus.topics import is_recorded
from ...core.errors import InputError, OperationError
from ...drivers.files.xdf.repair import repair_in_place
from ...drivers.inputs import Samples
from ..engine.deployment import RECORDER
from ..engine.events import StateChange
from ..recording.backlog import BACKLOG_TIMEOUT, MIN_OUTAGE, BacklogRouter
from ..recording.directory import (
    RESUME_TIMEOUT,
    FlightPart,
    RecordingLabels,
    RecordingLock,
    acquire_stale_locks,
    create_recording,
)
from ..recording.initial_state import InitialState
from ..recording.journal import Annotation, EngineSetup, RecordingStart
from ..recording.writer import RecordingWriter
from .runner import LiveRunner

log = logging.getLogger(__name__)

VERDICT_FILE = ".check.json"
LOW_SPACE_BYTES = 500 * 2**20
LOW_SPACE_SECONDS = 1800.0
WRITE_TIMEOUT = 3.0
RETRY_INTERVAL = 5.0
CLOSE_TIMEOUT = 8.0
BACKLOG_WAIT = 2.0
"""How long `stop_recording` waits for a source that is in an outage."""


class Recorder:
    """Records into `directory`. `rig` identifies the daemon, which resumes only its own recordings.

    All methods but `observe_input`, `route_backlog`, `send` and `get_health` belong to one thread, which may wait
    for the disk.
    """

    needs_samples = False
    runner: LiveRunner

    def __init__(self, directory: Path, rig: str) -> None:
        self.directory, self._rig = directory, rig
        self.annotations: dict[str, Any] = {}
        """Stored with each setup."""
        self._initial_state, self._backlog = InitialState(), BacklogRouter()
        self._writer: RecordingWriter | None = None
        self._requested_labels: RecordingLabels | None = None
        """Set while a recording should be running, even if none could be started."""
        self._requested_part: FlightPart | None = None
        """Set if that recording continues a flight."""
        self._draining: list[RecordingWriter] = []
        """Stopped, but still waiting for the disk."""
        self._awaiting_backlog: list[RecordingWriter] = []
        """Stopped and complete on disk, but still open for samples that an outage has delayed."""
        self._interrupted_lock: RecordingLock | None = None
        """Held until its recording has been resumed, so that another restart would try again."""
        self._retry_at, self._last_error, self._announced_state = 0.0, "", "ok"
        self._free_bytes: int | None = None
        self._repair_thread: threading.Thread | None = None

    def get_file(self) -> str | None:
        """Return the path of the running recording, or None. It is thread-safe."""
        return str(writer.lock.path) if (writer := self._writer) else None

    def observe_input(self, name: str, item: Any) -> None:
        """Register an engine input or result of the source or topic `name`, and record it if recording."""
        self._initial_state.observe_input(name, item)
        self._backlog.observe_input(name, item)
        if writer := self._writer:
            writer.put(name, item)

    def route_backlog(self, name: str, samples: Samples) -> int:
        """Add late samples to the stopped recording that they belong to. Return how many precede the running one."""
        return self._backlog.route_samples(name, samples, self._writer is not None)

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if is_recorded(topic):
            self.observe_input(topic, header)

    def recover_recordings(self, autostart: bool) -> None:
        """Resume the interrupted recording, or else start one if `autostart`, and repair truncated files."""
        locks = list(acquire_stale_locks(self.directory))
        own_locks = [lock for lock in locks if lock.rig == self._rig and lock.is_resumable]
        latest = min(own_locks, key=lambda lock: lock.age, default=None)
        latest = latest if latest and latest.age < RESUME_TIMEOUT else None
        if latest or autostart:
            self._requested_part = latest and latest.part.create_next()
            self._start_or_retry(latest.labels if latest else RecordingLabels())
        self._interrupted_lock = None if self._writer else latest
        repair = partial(_repair_recordings, locks, self._interrupted_lock)
        self._repair_thread = threading.Thread(target=repair, name="repair")
        self._repair_thread.start()
        self._repair_thread.join(3)

    def start_recording(self, labels: RecordingLabels, part: FlightPart | None = None) -> ControlReply:
        """Start a recording, and return the recorder's health and `warnings` once its first bytes are written.

        It begins a new flight unless `part` is given.
        """
        if self._writer:
            raise OperationError(f"Already recording to {self._writer.lock.path}. Stop that first.")
        try:
            descriptor, lock = create_recording(self.directory, labels, self._rig, part)
        except OSError as error:
            message = f"Cannot record in {self.directory}: {error.strerror}. Check record.directory."
            raise OperationError(message) from None
        sources = self.runner.engine.sources
        writer = RecordingWriter(descriptor, lock, {name: sources[name].settings for name in sources})
        with self.runner.pause_engine():
            writer.put("", _create_start_entry(lock))
            now = time.monotonic()
            for name, source in sources.items():
                for item in self._initial_state.create_inputs(source, now):
                    writer.put(name, item)
            self._writer, self._requested_labels, self._last_error = writer, labels, ""
            self._backlog.mark_start(sources, now)
            self.write_setup()
        verdict = None
        with suppress(OSError, msgspec.DecodeError):
            if verdict := msgspec.json.decode((self.directory / VERDICT_FILE).read_bytes()):
                writer.put("check", Annotation(verdict))
        writer.request_flush()
        _wait_until(lambda: writer.size or writer.error)
        if not writer.size:
            cause, self._writer, self._requested_labels = writer.error or "the disk hangs", None, None
            writer.abort()
            lock.path.unlink(missing_ok=True)
            lock.release(finished=True)
            raise OperationError(f"Not recording: nothing can be written in {self.directory} ({cause}).")
        self._release_interrupted_lock()
        self.runner.is_report_due = True
        with suppress(OSError):
            (self.directory / VERDICT_FILE).unlink()
        log.info("Recording to %s", lock.path)
        health, states = self.get_health(), self.runner.health.get_states()
        warnings = [f"source {name} is {state}" for name, state in states.items() if state != "ok"]
        if isinstance(verdict, dict) and not verdict.get("go"):
            warnings.append("the last check was a no-go")
        warnings += [health.reason] if health.reason else []
        return {**msgspec.to_builtins(health), "warnings": warnings}

    def write_setup(self) -> None:
        """Record the annotations and the engine's setup. The engine must be paused."""
        if self._writer:
            for name, content in self.annotations.items():
                self._writer.put(name, Annotation(content))
            self._writer.put("", EngineSetup.from_engine(self.runner.engine))

    def store_verdict(self, verdict: dict[str, Any]) -> None:
        """Add the `verdict` of a check to the running recording, if any, and to the next."""
        self.observe_input("check", Annotation(verdict))
        try:
            write_verdict(self.directory, verdict)
        except OSError as error:
            message = f"The verdict cannot be stored in {self.directory}: {error.strerror}."
            raise OperationError(message) from None

    def wait_until_written(self, t: float) -> ControlReply:
        """Wait up to `WRITE_TIMEOUT` for the items queued before monotonic time `t`, and report the outcome."""
        if not (writer := self._writer):
            return {"recorded": False, "file": None, "reason": "nothing is being recorded"}
        writer.request_flush()
        recorded = _wait_until(lambda: writer.written_at >= t or writer.error) and writer.written_at >= t
        reason = None if recorded else self._classify_state()[1] or "the disk is slow"
        return {"recorded": recorded, "file": str(writer.lock.path), "reason": reason}

    def stop_recording(self, *, resume_later: bool = False, wait_for_sources: bool = True) -> ControlReply:
        """End the recording. The reply's `missing` has the seconds that each source lacks at its end."""
        writer, labels, self._requested_labels = self._writer, self._requested_labels, None
        if writer is None:
            self._release_interrupted_lock()
            raise OperationError(f"Nothing was being recorded. {self._last_error if labels else ''}".strip())
        sources = self.runner.engine.sources
        if wait_for_sources:
            # The next packet of each source that is still sending holds its last samples before the request.
            get_ages = partial(self._backlog.get_sample_ages, sources, time.monotonic())
            _wait_until(lambda: not any(0 < age < MIN_OUTAGE for age in get_ages().values()), MIN_OUTAGE)
        with self.runner.pause_engine():
            self._writer, self.runner.is_report_due = None, True
            awaits_backlog = self._backlog.mark_end(writer, sources, time.monotonic()) and wait_for_sources
            writer.end_recording(is_interrupted=resume_later)
        if not resume_later:
            writer.lock.mark_stopped()
        if awaits_backlog and not writer.error:
            _wait_until(lambda: not self._backlog.is_expecting_samples(writer), BACKLOG_WAIT)
        with self.runner.pause_engine():
            missing, now = self._backlog.get_missing_seconds(writer), time.monotonic()
        warnings = [f"the file lacks the last {missing[name]:.0f} s of source {name}" for name in missing]
        writer.request_flush()
        is_synced = awaits_backlog and _wait_until(lambda: writer.synced_at >= now or writer.error)
        if is_synced and not writer.error:
            self._awaiting_backlog.append(writer)
            if warnings:
                warnings.append(f"what arrives within {BACKLOG_TIMEOUT / 60:g} minutes is added to the file")
                log.warning("Stopped %s, but %s", writer.lock.path, "; ".join(warnings))
        else:
            self._finish_recording(writer, resume_later)
        return {**_describe_file(writer), "recording": False, "missing": missing, "warnings": warnings}

    def _finish_recording(self, writer: RecordingWriter, resume_later: bool) -> None:
        """Close `writer` and release its lock, or raise `OperationError` if its file is incomplete."""
        self._close_writer(writer, CLOSE_TIMEOUT)
        path, unwritten_seconds = writer.lock.path, time.monotonic() - writer.written_at
        if writer.has_failed:
            writer.lock.release(finished=not path.exists())
            message = f"Stopped, but {path} lacks its last {unwritten_seconds:.0f} s: {writer.error}."
            raise OperationError(message)
        if not writer.is_closed:
            self._draining.append(writer)
            raise OperationError(
                f"Stopped, but {unwritten_seconds:.0f} s of {path} wait in memory: "
                f"{writer.error or 'the disk is slow'}. They are saved as soon as the disk allows; "
                "keep the daemon running."
            )
        writer.lock.release(finished=not resume_later)
        log.info("Closed %s", path)

    def _close_writer(self, writer: RecordingWriter, timeout: float) -> None:
        with self.runner.pause_engine():
            self._backlog.remove_writer(writer)
        writer.close()
        _wait_until(lambda: writer.is_closed or writer.error, timeout)

    def _stop_awaiting_backlog(self, ended_before: float) -> None:
        for writer in [writer for writer in self._awaiting_backlog if writer.ended_at < ended_before]:
            self._awaiting_backlog.remove(writer)
            self._close_writer(writer, WRITE_TIMEOUT)
            # An error now, as when the user has moved the file away, leaves it complete.
            if writer.is_closed:
                writer.lock.release(finished=True)
            else:
                self._draining.append(writer)

    def close(self, *, resume_later: bool) -> None:
        """Close all files, or raise `OperationError`. With `resume_later`, the next daemon resumes recording."""
        if self._writer:
            with suppress(OperationError):
                self.stop_recording(resume_later=resume_later, wait_for_sources=False)
        self._stop_awaiting_backlog(math.inf)
        if self._repair_thread:
            self._repair_thread.join()
        if self._interrupted_lock:
            self._interrupted_lock.release(finished=False)
        _wait_until(lambda: all(writer.is_closed for writer in self._draining))
        paths = [str(writer.lock.path) for writer in self._draining if writer.error or not writer.is_closed]
        if paths:
            raise OperationError(f"The end of {', '.join(paths)} could not be written, and is lost.")

    def _release_interrupted_lock(self) -> None:
        if self._interrupted_lock and self._repair_thread:
            self._repair_thread.join()
            _repair_recordings([self._interrupted_lock], None)
            self._interrupted_lock = None

    def poll_writers(self) -> None:
        """Release closed files, replace a failed one, and announce a change of state. Call it periodically."""
        self._stop_awaiting_backlog(time.monotonic() - BACKLOG_TIMEOUT)
        for writer in [writer for writer in self._draining if writer.is_closed]:
            self._draining.remove(writer)
            writer.lock.release(finished=not writer.error)
            log.warning("Closed %s after a delay. %s", writer.lock.path, writer.error)
        labels = self._requested_labels
        if self._writer and self._writer.has_failed:
            self._requested_part = self._writer.lock.part.create_next()
            try:
                self.stop_recording(wait_for_sources=False)
            except OperationError as error:
                self._last_error = str(error)
            self._requested_labels, self._retry_at = labels, time.monotonic() + 1
        elif labels and not self._writer and time.monotonic() >= self._retry_at:
            self._start_or_retry(labels)
        with suppress(OSError):
            # The directory is not created until the first recording.
            existing = next(path for path in (self.directory, *self.directory.parents) if path.exists())
            self._free_bytes = shutil.disk_usage(existing).free
        state, reason = self._classify_state()
        if state != self._announced_state:
            self._announced_state = state
            self.runner.announce_state(RECORDER, StateChange(time.monotonic(), state, reason))

    def get_health(self) -> RecorderHealth:
        """Return the recorder's state, and the progress of the running recording."""
        writer, (state, reason) = self._writer, self._classify_state()
        return RecorderHealth(
            recording=bool(writer and not writer.has_failed),
            **(_describe_file(writer) if writer else {}),
            state=state,
            valid=not reason,
            reason=reason or None,
            free_bytes=self._free_bytes,
            directory=str(self.directory),
        )

    def _start_or_retry(self, labels: RecordingLabels) -> None:
        self._requested_labels = labels
        try:
            self.start_recording(labels, self._requested_part)
        except OperationError as error:
            self._requested_labels, self._last_error = labels, str(error)
            self._retry_at = time.monotonic() + RETRY_INTERVAL

    def _classify_state(self) -> tuple[str, str]:
        """Return the state and its reason."""
        writer, now = next(iter(self._draining), self._writer), time.monotonic()
        if writer is None or writer.has_failed:
            reason = f"Not recording; it will be tried again. {writer.error if writer else self._last_error}"
            return ("failed", reason) if self._requested_labels else ("ok", "")
        if writer.error:
            return "full", f"Cannot write: {writer.error}. Samples wait in memory; free some disk space now."
        if now - writer.synced_at > WRITE_TIMEOUT:
            return "slow", "The disk is falling behind. Samples wait in memory."
        byte_rate, free = writer.size / max(now - writer.started_at, 10.0), self._free_bytes
        if free is not None and free < max(LOW_SPACE_BYTES, LOW_SPACE_SECONDS * byte_rate):
            return "low", f"The disk is nearly full: {free >> 20} MB are free in {self.directory}."
        return "ok", ""


def write_verdict(directory: Path, verdict: dict[str, Any]) -> None:
    """Store the `verdict` of a check in the recording `directory`, for the next recording to include."""
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    (directory / VERDICT_FILE).write_bytes(msgspec.json.encode(verdict))


def _create_start_entry(lock: RecordingLock) -> RecordingStart:
    boot_id = ""
    with suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return RecordingStart(
        msgspec.structs.asdict(lock.labels),
        flight_id=lock.part.flight_id,
        part_index=lock.part.index,
        unix_time=time.time(),
        boot_id=boot_id,
    )


def _describe_file(writer: RecordingWriter) -> ControlReply:
    seconds = min(writer.written_at, writer.ended_at) - writer.started_at
    progress = {"seconds": seconds, "bytes": writer.size, "samples": writer.sample_counts}
    part = writer.lock.part
    identity = {"file": str(writer.lock.path), "flight_id": part.flight_id, "part_index": part.index}
    return {**identity, **msgspec.structs.asdict(writer.lock.labels), **progress}


def _wait_until(condition: Callable[[], object], timeout: float = WRITE_TIMEOUT) -> bool:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return bool(condition())


def _repair_recordings(locks: list[RecordingLock], retained_lock: RecordingLock | None) -> None:
    """Repair the file of each of `locks`, and release all but `retained_lock`."""
    for lock in locks:
        is_repaired = True
        try:
            if lock.path.exists() and repair_in_place(lock.path):
                log.warning("Repaired %s, which was cut short", lock.path)
        except (InputError, OSError) as error:
            log.error("Cannot repair %s: %s", lock.path, error)
            is_repaired = False
        if lock is not retained_lock:
            lock.mark_stopped()
            lock.release(finished=is_repaired)
