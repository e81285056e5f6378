"""The recording directory: file names, and the locks that mark unfinished recordings."""

import fcntl
import logging
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec

from ...core.errors import InputError
from ...drivers.files.xdf.signatures import SUFFIXES

log = logging.getLogger(__name__)

RESUME_TIMEOUT = 900.0
"""An interrupted recording is not resumed after this many seconds, since the participant may have changed."""
_LOCK_DIRECTORY = ".unfinished"
_STOPPED_SUFFIX = ".stopped.json"
_ENTITIES = {"participant": "sub", "session": "ses", "task": "task"}


class RecordingLabels(msgspec.Struct, frozen=True):
    """The BIDS labels in a recording's file name. A prefix such as "sub-" is removed."""

    participant: str = "unknown"
    session: str = msgspec.field(default_factory=lambda: datetime.now().strftime("%Y%m%d"))
    task: str = "flight"

    def __post_init__(self) -> None:
        for key, entity in _ENTITIES.items():
            value = getattr(self, key).removeprefix(f"{entity}-")
            if not re.fullmatch(r"[A-Za-z0-9]{1,40}", value):
                expected = "1 to 40 letters (a-z) and digits, such as 'P07'"
                raise InputError(f"The {key} {value[:60]!r} must be {expected}.")
            msgspec.structs.force_setattr(self, key, value)


class FlightPart(msgspec.Struct, frozen=True):
    """Identifies a file within its flight. The default is the first part of a new flight."""

    flight_id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    index: int = 0

    def create_next(self) -> FlightPart:
        """Return the part that continues this one."""
        return FlightPart(self.flight_id, self.index + 1)


class _Ticket(msgspec.Struct):
    """The JSON in a lock file. `file` is relative to the recording directory."""

    file: str
    labels: RecordingLabels
    rig: str
    part: FlightPart = msgspec.field(default_factory=FlightPart)


class RecordingLock:
    """A locked ticket that marks a recording as unfinished.

    The lock ends with its process, which distinguishes a crashed daemon from another one that is still recording.
    """

    def __init__(self, ticket_path: Path, descriptor: int, ticket: _Ticket) -> None:
        self._ticket_path, self._descriptor = ticket_path, descriptor
        self.path = ticket_path.parent.parent / ticket.file
        self.labels, self.rig, self.part = ticket.labels, ticket.rig, ticket.part

    @property
    def age(self) -> float:
        """Seconds since the file was last written to."""
        return time.time() - (self.path if self.path.exists() else self._ticket_path).stat().st_mtime

    @property
    def is_resumable(self) -> bool:
        """Whether the recording was interrupted, as opposed to stopped on request."""
        return not self._ticket_path.name.endswith(_STOPPED_SUFFIX)

    def mark_stopped(self) -> None:
        """Mark the recording as stopped on request, so that it is repaired but not resumed. It needs no space."""
        name = self._ticket_path.name.partition(".")[0] + _STOPPED_SUFFIX
        with suppress(OSError):
            self._ticket_path = self._ticket_path.rename(self._ticket_path.with_name(name))

    def update_path(self, path: Path) -> None:
        """Store the new `path` of a recording that was moved, or whose directory was renamed."""
        self.path, directory = path, self._ticket_path.parent.parent.resolve()
        if path.is_relative_to(directory):
            name = str(path.relative_to(directory))
            ticket = msgspec.json.encode(_Ticket(name, self.labels, self.rig, self.part))
            with suppress(OSError):
                os.ftruncate(self._descriptor, os.pwrite(self._descriptor, ticket, 0))

    def release(self, *, finished: bool) -> None:
        """Release the lock. The ticket is deleted if the recording is finished, and kept for recovery if not."""
        if finished:
            self._ticket_path.unlink(missing_ok=True)
        os.close(self._descriptor)


def create_recording(
    directory: Path, labels: RecordingLabels, rig: str, part: FlightPart | None = None
) -> tuple[int, RecordingLock]:
    """Create an empty recording with the next run number, and return its descriptor and lock.

    Only the owner and group can read it. No file is ever overwritten.
    """
    subject, session = f"sub-{labels.participant}", f"ses-{labels.session}"
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    for parent in (directory / _LOCK_DIRECTORY, directory / subject, directory / subject / session):
        parent.mkdir(mode=0o750, exist_ok=True)
    prefix = f"{subject}/{session}/{subject}_{session}_task-{labels.task}"
    stems = (f"{prefix}_run-{run:03}_physio" for run in count(1))
    while True:
        # A compressed recording keeps its run number, or decompressing it would overwrite the new one.
        name = next(
            f"{stem}.xdf"
            for stem in stems
            if not any(os.path.lexists(directory / f"{stem}{suffix}") for suffix in SUFFIXES)
        )
        # Lock first, so that a crash cannot leave a recording without a ticket.
        lock = _create_lock(directory, _Ticket(name, labels, rig, part or FlightPart()))
        try:
            return os.open(lock.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640), lock
        except OSError as error:
            lock.release(finished=True)
            if not isinstance(error, FileExistsError):
                raise


def sync_directories(path: Path) -> None:
    """Sync the directory entries of the new recording `path` and its ticket, so they survive a power cut."""
    for parent in (*path.parents[:3], path.parents[2] / _LOCK_DIRECTORY):
        descriptor = os.open(parent, os.O_RDONLY)
        with suppress(OSError):  # Some network file systems cannot.
            os.fsync(descriptor)
        os.close(descriptor)


def _create_lock(directory: Path, ticket: _Ticket) -> RecordingLock:
    ticket_path = directory / _LOCK_DIRECTORY / f"{uuid.uuid4().hex}.json"
    descriptor = os.open(ticket_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o640)
    lock = RecordingLock(ticket_path, descriptor, ticket)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, msgspec.json.encode(ticket))
        os.fsync(descriptor)
    except OSError:
        lock.release(finished=True)
        raise
    return lock


def acquire_stale_locks(directory: Path) -> Iterator[RecordingLock]:
    """Yield each recording lock in `directory` that no process holds. The caller must release it."""
    for ticket_path in sorted(directory.glob(f"{_LOCK_DIRECTORY}/*.json")):
        with ExitStack() as cleanup:
            try:
                cleanup.callback(os.close, descriptor := os.open(ticket_path, os.O_RDONLY))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                ticket = msgspec.json.decode(ticket_path.read_bytes(), type=_Ticket)
            except BlockingIOError, msgspec.DecodeError:
                continue
            except OSError as error:
                log.warning("Ignoring %s: %s", ticket_path, error.strerror)
                continue
            cleanup.pop_all()
        lock = RecordingLock(ticket_path, descriptor, ticket)
        if lock.path.resolve().is_relative_to(directory.resolve()):
            yield lock
        else:
            log.warning("Ignoring %s, which names a file outside %s", ticket_path, directory)
            lock.release(finished=False)
