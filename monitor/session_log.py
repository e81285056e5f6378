"""The markers and operations of a participant's session, from the daemon and from the session's recordings."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..bus.control import ControlReply
from ..bus.topics import get_sender
from ..core.errors import InputError
lazy from ..daemon.recording.journal_reader import JournalReader
lazy from ..drivers.files.formats import open_recording

log = logging.getLogger(__name__)

_MAX_EVENTS_PER_FILE = 200_000


class SessionEvent(msgspec.Struct, frozen=True):
    """The fields that the monitor needs of a marker, an operation, or a model's result for an operation."""

    topic: str
    t: float
    kind: str = ""
    label: str | None = None
    backdated: float = 0.0
    task: str | None = None
    file: str | None = None

    @property
    def sender(self) -> str:
        """The name of its source or model."""
        return get_sender(self.topic)

    @property
    def is_intent(self) -> bool:
        """Whether it is a model's result."""
        return self.topic.startswith("intent/")


class SessionPart(NamedTuple):
    """The `events` of one recording, in order of arrival. `file` is None for those outside any recording."""

    file: str | None
    events: list[SessionEvent]


def _read_events(path: Path) -> list[SessionEvent]:
    """Return the events among the stored results of the recording at `path`."""
    reader = JournalReader.from_recording(open_recording(path))
    # Decoding only the candidates skips nearly all of a long recording's results.
    texts = (
        (text for text in reader.read_results() if '"marker"' in text or '"operation"' in text)
        if reader
        else ()
    )
    events = (msgspec.json.decode(text, type=SessionEvent) for text in texts)
    return [event for event in events if event.is_intent or event.kind in ("marker", "operation")]


class SessionLog:
    """A thread-safe cache that can be rebuilt at any time. `send_command` has the signature of `Control.request`.

    The session is that of the running recording, or else of the latest one. Its recordings share a directory.
    """

    def __init__(self, send_command: Callable[..., ControlReply]) -> None:
        self._send_command, self._lock = send_command, threading.Lock()
        self._cursor = {"epoch": "", "serial": 0}
        self._events: dict[str | None, deque[SessionEvent]] = {}
        self._complete_files: set[str | None] = set()
        """The files that the running daemon has reported, and those that were read from the disk."""
        self._latest_file: str | None = None

    def fetch_events(self) -> None:
        """Add the daemon's new events, and those of the session's earlier recordings."""
        with self._lock:
            reply = self._send_command("events", **self._cursor)
            if reply["epoch"] != self._cursor["epoch"]:
                self._complete_files.clear()  # The previous daemon's last events may be only on the disk.
            self._cursor = {"epoch": reply["epoch"], "serial": reply["serial"]}
            for event in msgspec.convert(reply["events"], list[SessionEvent]):
                self._select_file(event.file)
                self._events[event.file].append(event)
            self._select_file(reply["file"])
            if self._latest_file:
                self._synchronize_directory(Path(self._latest_file))

    def _select_file(self, file: str | None) -> None:
        self._events.setdefault(file, deque(maxlen=_MAX_EVENTS_PER_FILE))
        self._complete_files.add(file)
        if file:
            self._latest_file = file
            self._events.pop(None, None)

    def _synchronize_directory(self, latest: Path) -> None:
        """Read the unknown recordings beside `latest`, and drop other sessions' files and deleted ones."""
        paths = {str(path) for path in latest.parent.glob("sub-*.xdf")}
        for file in [file for file in self._events if file and file != str(latest)]:
            # A monitor on another machine sees no file, so it keeps what the daemon has reported.
            if Path(file).parent != latest.parent or (paths and file not in paths):
                del self._events[file]
                self._complete_files.discard(file)
        for file in paths - self._complete_files:
            try:
                self._events[file] = deque(_read_events(Path(file)))
            except (InputError, OSError, msgspec.DecodeError) as error:
                log.warning("The trials in %s are unknown. %s", file, error)
            self._complete_files.add(file)

    def list_parts(self) -> list[SessionPart]:
        """Return the session's recordings from the oldest, and then the events since the latest, if any."""
        with self._lock:
            files = sorted(
                self._events, key=lambda file: (not file, file == self._latest_file, _get_age_key(file))
            )
            return [SessionPart(file, list(self._events[file])) for file in files]


def _get_age_key(file: str | None) -> tuple[float, str]:
    """Return a key that sorts finished recordings from the oldest."""
    try:
        return Path(file or "").stat().st_mtime, file or ""
    except OSError:
        return 0.0, file or ""
