"""Writes one recording from background threads, so that its caller never waits for the disk."""

import errno
import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...drivers.inputs import Samples
from ...drivers.settings import SourceSettings
from .directory import RecordingLock, sync_directories
from .encoder import QueuedItem, RecordingEncoder
from .journal import RecordingEnd

log = logging.getLogger(__name__)

WRITE_INTERVAL = 0.2
IDLE_INTERVAL = 1.0
"""Seconds between writes while no items arrive. The next item is written at once."""
SYNC_INTERVAL = 0.5
MAX_BUFFER_BYTES = 512 * 2**20
"""Bytes held in memory while the disk is full or slow, before the recording fails."""
_ITEM_OVERHEAD_BYTES = 500


class RecordingWriter:
    """Encodes queued items into the open file `descriptor`, which it closes at the end."""

    def __init__(self, descriptor: int, lock: RecordingLock, settings: Mapping[str, SourceSettings]) -> None:
        self.lock = lock
        self.started_at = self.written_at = self.synced_at = time.monotonic()
        """Monotonic times. All items queued before `written_at` are written, and before `synced_at` synced."""
        self.size = 0
        self.sample_counts: dict[str, int] = {}
        """The number of samples written, by source."""
        self.error = ""
        """The current write error; empty if there is none."""
        self.has_failed = False
        self._descriptor = descriptor
        self._encoder = RecordingEncoder(settings)
        self._queue: deque[QueuedItem] = deque()
        self._queued_bytes = self._taken_bytes = 0
        self._is_idle = False
        self.ended_at = math.inf
        self._footers = b""
        self._pending_chunks: deque[bytes] = deque()
        self._wakeup, self._closing, self._write_loop_ended = (threading.Event() for _ in range(3))
        self._sync_thread = threading.Thread(target=self._run_sync_loop, name="record-sync", daemon=True)
        threading.Thread(target=self._run_write_loop, name="record-write", daemon=True).start()
        self._sync_thread.start()

    def put(self, name: str, item: Any) -> None:
        """Queue an input, journal item, setup or result of the source or topic `name`. It never blocks."""
        if self.has_failed:
            return
        self._queue.append((time.monotonic(), name, item))
        self._queued_bytes += _ITEM_OVERHEAD_BYTES + (item.values.nbytes if isinstance(item, Samples) else 0)
        if self._is_idle:
            self._is_idle = False
            self.request_flush()
        if self._queued_bytes - self._taken_bytes > MAX_BUFFER_BYTES:
            self._fail("the disk does not keep up")

    def end_recording(self, is_interrupted: bool = False) -> None:
        """Complete the file. Samples that are queued afterwards are still added, before its footers."""
        if self.ended_at == math.inf:
            self.put("", RecordingEnd(is_interrupted))
            self.ended_at = time.monotonic()
        self.request_flush()

    def close(self) -> None:
        """Accept no more items. Those queued are still written, however long the disk stays full."""
        self.end_recording()
        self._closing.set()
        self.request_flush()

    def request_flush(self) -> None:
        """Wake the write thread now instead of at its next interval."""
        self._wakeup.set()

    def abort(self) -> None:
        """Discard the queued items, and wait up to 1 s for the threads to end."""
        self._fail("it was abandoned")
        self._sync_thread.join(1)

    @property
    def is_closed(self) -> bool:
        """Whether both threads have ended and the file is closed."""
        return not self._sync_thread.is_alive()

    def _fail(self, reason: str) -> None:
        self.error, self.has_failed = self.error or reason, True
        self.request_flush()

    def _run_write_loop(self) -> None:
        try:
            now, is_last_batch, batch = self.started_at, False, None
            while not self.has_failed:
                self._is_idle = batch == [] and not self._pending_chunks
                self._wakeup.wait(IDLE_INTERVAL if self._is_idle and not self._queue else WRITE_INTERVAL)
                self._wakeup.clear()
                if not is_last_batch:
                    is_last_batch, now = self._closing.is_set(), time.monotonic()
                    self._taken_bytes = self._queued_bytes
                    batch = [self._queue.popleft() for _ in range(len(self._queue))]
                    self._encode_batch(batch, now)
                if self._write_pending():
                    self.written_at, self.sample_counts = now, dict(self._encoder.sample_counts)
                    if is_last_batch:
                        return
                elif sum(map(len, self._pending_chunks)) > MAX_BUFFER_BYTES:
                    self._fail(self.error)
        except Exception as error:
            log.exception("The recorder failed")
            self._fail(repr(error))
        finally:
            self._queue.clear()
            self._pending_chunks.clear()
            self._write_loop_ended.set()

    def _encode_batch(self, batch: list[QueuedItem], now: float) -> None:
        if self._footers and not batch:
            return
        if self._footers and self._pending_chunks:
            self._pending_chunks.pop()
        elif self._footers:
            self.size -= len(self._footers)
            os.ftruncate(self._descriptor, self.size)
        self._pending_chunks.append(self._encoder.encode(batch, now))
        if self._footers or any(isinstance(item, RecordingEnd) for *_, item in batch):
            self._footers = self._encoder.encode_footers()
            self._pending_chunks.append(self._footers)

    def _write_pending(self) -> bool:
        """Return whether all chunks were written. If not, the file ends at a complete chunk; the rest is kept."""
        while self._pending_chunks:
            data, byte_count = self._pending_chunks[0], 0
            try:
                while byte_count < len(data):
                    byte_count += os.pwrite(self._descriptor, data[byte_count:], self.size + byte_count)
            except OSError as error:
                with suppress(OSError):
                    os.ftruncate(self._descriptor, self.size)
                self.error = error.strerror or str(error)
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    self._fail(self.error)
                return False
            self.size += len(self._pending_chunks.popleft())
        if not self.has_failed:
            self.error = ""
        return True

    def _run_sync_loop(self) -> None:
        """Sync in a separate thread, so that a slow sync does not delay writes, which survive a process crash."""
        try:
            with suppress(FileNotFoundError):  # The loop below follows a rename, and reports a deletion.
                sync_directories(self.lock.path)
            synced_size = -1
            while True:
                is_last = self._write_loop_ended.wait(SYNC_INTERVAL)
                written_at = self.written_at
                if (size := self.size) != synced_size or is_last:
                    os.fdatasync(self._descriptor)
                    synced_size = size
                self.synced_at = written_at
                if os.fstat(self._descriptor).st_nlink == 0:
                    raise OSError(errno.ENOENT, "the file was deleted")
                if not self.lock.path.exists():
                    self.lock.update_path(Path(f"/proc/self/fd/{self._descriptor}").readlink())
                if is_last:
                    return
        except OSError as error:
            self._fail(error.strerror or str(error))
        finally:
            self._write_loop_ended.wait()
            os.close(self._descriptor)
