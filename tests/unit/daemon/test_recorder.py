"""The recorder against a disk that fills up or hangs."""

import errno
import os
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import pyxdf
from harness import MemorySink, make_stream, wait_until

from pilotd.core.errors import OperationError
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.recording import writer
from pilotd.daemon.recording.directory import RecordingLabels, acquire_stale_locks, create_recording
from pilotd.daemon.runtime import recorder
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings


class RecordingSession:
    def __init__(self, directory):
        self.sink, self.count = MemorySink(), 0
        self.recorder = recorder.Recorder(directory, "rig")
        self.recorder.runner = LiveRunner(
            Engine({"s": SourceSettings()}, {}, self.sink), {}, [self.recorder.observe_input]
        )
        self.recorder.runner.feed_input("s", Opened(make_stream("s", "other", 100)))
        self.path = Path(self.recorder.start_recording(RecordingLabels())["file"])

    def feed_until_state(self, state):
        def feed_and_poll():
            index = np.arange(self.count, self.count + 100.0)
            self.count += 100
            self.recorder.runner.feed_input("s", Samples(1 + index / 100, index[:, None]))
            self.recorder.poll_writers()
            alerts = self.sink.get_messages("alert/recorder/")
            return alerts and alerts[-1]["state"] == state

        wait_until(feed_and_poll)

    def read_values(self):
        (match,) = pyxdf.load_xdf(self.path, select_streams=[{"name": "s"}])[0]
        return np.ravel(match["time_series"]).tolist()


@pytest.fixture
def disk(monkeypatch):
    """A simulated disk. With `max_size` set, a write past it stores what fits and then fails."""
    disk, pwrite = SimpleNamespace(max_size=None, free=2**40), os.pwrite

    def write(descriptor, data, position):
        if disk.max_size is not None and not (data := data[: max(0, disk.max_size - position)]):
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data, position)

    monkeypatch.setattr(os, "pwrite", write)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    return disk


def test_a_full_disk_warns_early_and_loses_nothing_if_space_is_freed(tmp_path, disk):
    session = RecordingSession(tmp_path)
    disk.free = 100 * 2**20
    session.feed_until_state("low")
    disk.max_size = session.path.stat().st_size + 50_000
    session.feed_until_state("full")
    disk.max_size, disk.free = None, 2**40
    session.feed_until_state("ok")
    session.recorder.stop_recording()
    assert session.read_values() == list(range(session.count))


def test_stopping_on_a_full_disk_leaves_a_readable_file_and_completes_it_later(tmp_path, disk):
    session = RecordingSession(tmp_path)
    disk.max_size = session.path.stat().st_size + 50_000
    session.feed_until_state("full")
    assert not session.recorder.wait_until_written(time.monotonic())["recorded"]
    with pytest.raises(OperationError, match="wait in memory: No space"):
        session.recorder.stop_recording()
    count = session.count
    assert session.read_values() == list(range(len(session.read_values())))
    assert 0 < len(session.read_values()) < count
    disk.max_size = None
    session.feed_until_state("ok")
    assert session.read_values() == list(range(count))
    assert not list(acquire_stale_locks(tmp_path))


def test_a_refused_start_records_nothing(tmp_path, disk):
    session = RecordingSession(tmp_path)
    session.recorder.stop_recording()
    disk.max_size = 100
    with pytest.raises(OperationError, match="Not recording"):
        session.recorder.start_recording(RecordingLabels("B"))
    assert not session.recorder.get_health().recording
    assert list(tmp_path.glob("*/*/*.xdf")) == [session.path]


def test_resumption_is_retried_after_a_restart_that_cannot_record(tmp_path, disk):
    session = RecordingSession(tmp_path)
    session.recorder.close(resume_later=True)
    (tmp_path / ".unfinished/unreadable.json").mkdir()
    disk.max_size = 0
    failing = recorder.Recorder(tmp_path, "rig")
    failing.runner = session.recorder.runner
    failing.recover_recordings(autostart=False)
    assert failing.get_health().state == "failed"
    failing.close(resume_later=True)
    disk.max_size = None
    session.recorder.recover_recordings(autostart=False)
    assert session.recorder.stop_recording()["file"].endswith("run-002_physio.xdf")


def test_a_renamed_directory_is_followed(tmp_path):
    session = RecordingSession(tmp_path)
    (tmp_path / "sub-unknown").rename(tmp_path / "sub-07")
    assert Path(session.recorder.stop_recording()["file"]).is_file()


def test_a_directory_that_is_renamed_before_its_first_sync_is_followed(tmp_path, monkeypatch):
    is_renamed, sync_directories = threading.Event(), writer.sync_directories
    monkeypatch.setattr(
        writer, "sync_directories", lambda path: is_renamed.wait(10) and sync_directories(path)
    )
    session = RecordingSession(tmp_path)
    (tmp_path / "sub-unknown").rename(tmp_path / "sub-07")
    is_renamed.set()
    assert Path(session.recorder.stop_recording()["file"]).is_file()


def test_memory_is_bounded_while_the_disk_is_full(tmp_path, disk, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BUFFER_BYTES", 60_000)
    session = RecordingSession(tmp_path)
    disk.max_size = 0
    session.feed_until_state("failed")
    disk.max_size = None
    session.feed_until_state("ok")
    assert session.recorder.stop_recording()["file"] != str(session.path)


def test_a_slow_disk_raises_an_alert_and_delays_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "WRITE_TIMEOUT", 1.5)
    session, released = RecordingSession(tmp_path), threading.Event()
    monkeypatch.setattr(os, "fdatasync", lambda _: released.wait(60))
    session.feed_until_state("slow")
    released.set()
    session.feed_until_state("ok")
    session.recorder.stop_recording()
    assert session.read_values() == list(range(session.count))


def test_a_deleted_file_is_detected_and_replaced(tmp_path):
    session = RecordingSession(tmp_path)
    session.path.unlink()
    session.feed_until_state("failed")
    session.feed_until_state("ok")
    assert Path(session.recorder.stop_recording()["file"]).exists()


def test_a_name_is_never_reused_and_a_held_lock_is_not_acquired(tmp_path):
    recordings = [create_recording(tmp_path, RecordingLabels("A", "1", "x"), "rig") for _ in range(2)]
    assert [lock.path.name[-18:] for _, lock in recordings] == ["run-001_physio.xdf", "run-002_physio.xdf"]
    recordings[0][1].release(finished=False)
    (match,) = acquire_stale_locks(tmp_path)
    assert match.path == recordings[0][1].path
    for lock in (match, recordings[1][1]):
        lock.release(finished=True)
    for descriptor, _ in recordings:
        os.close(descriptor)


def test_an_old_interrupted_recording_is_repaired_but_not_resumed(tmp_path):
    descriptor, lock = create_recording(tmp_path, RecordingLabels("A"), "rig")
    os.close(descriptor)
    lock.release(finished=False)
    os.utime(lock.path, (0, time.time() - 3600))
    restarted = recorder.Recorder(tmp_path, "rig")
    restarted.recover_recordings(autostart=False)
    restarted.close(resume_later=False)
    assert not restarted.get_health().recording
    assert pyxdf.load_xdf(lock.path)[0] == []
