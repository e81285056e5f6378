"""The process that analyses one recording: `python -m pilotd.study.review.worker PATH OPTIONS_JSON`.

A request on standard input is the line `ID COMMAND SIZE` and a JSON body of that many bytes. A reply on standard
output is `ID HTTP_STATUS SIZE` and its body. The status 202 means that the recording is still being opened.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from ...core.errors import InputError, OperationError
from ...core.extras import MissingPackageError
from ...drivers.files.registry import list_recording_files
from ..data.directory import find_flights
from ..data.manifest import StudyFlight
from ..execution.cache import get_user_cache
from ..execution.fingerprint import stat_files
from .changes import Change
from .session import BeatRequest, ReviewSession, StateRequest, ViewRequest

log = logging.getLogger(__name__)

OPEN_TIMEOUT = 1.0
"""Seconds for which a request waits for the opening. A browser has few connections, which the live page needs too."""
_DELETION_CHECK_SECONDS = 5.0
_THREAD_COUNT = 4
_COMMANDS: dict[str, tuple[Any, Callable[[ReviewSession, Any], object]]] = {
    "describe": (dict, lambda session, _: session.describe_recording()),
    "state": (StateRequest, ReviewSession.get_state),
    "view": (ViewRequest, ReviewSession.read_view),
    "edit-beat": (BeatRequest, ReviewSession.edit_beat),
    "change": (Change, ReviewSession.save_change),
    "measures": (dict, lambda session, _: session.compute_measures()),
}
"""By name, the type of the body and the function that answers it."""


class RequestDispatcher:
    """Opens `flight` in the background, and again when a page loads after a failure or a change of its files."""

    def __init__(self, flight: StudyFlight) -> None:
        self._flight, self._lock = flight, threading.Lock()
        self._opening: Future[ReviewSession] | None = None
        self._file_status: object = None
        self._is_described = False

    def handle_request(self, command: str, body: bytes) -> tuple[int, bytes]:
        """Return the HTTP status, and the JSON reply or the error's text."""
        if command not in _COMMANDS:
            return 404, f"There is no command {command!r}.".encode()
        try:
            body_type, handler = _COMMANDS[command]
            request = msgspec.json.decode(body.decode(errors="replace"), type=body_type)
            if not wait([opening := self._get_opening(command)], OPEN_TIMEOUT).done:
                return 202, b"null"
            self._is_described |= command == "describe"
            return 200, msgspec.json.encode(handler(opening.result(), request))
        except (InputError, MissingPackageError, msgspec.DecodeError, RecursionError) as error:
            status, text = 400, str(error)
        except OperationError as error:
            status, text = 409, str(error)
        except OSError as error:
            status, text = 409, f"{error}. Check the file's permissions, and the free space."
        except Exception as error:
            log.exception("Review's command %r failed for %s.", command, self._flight.path)
            status, text = (
                500,
                f"Unexpected {error!r}. Check the file with pilotd info, and report this as a bug.",
            )
        return status, text.encode(errors="replace")

    def _get_opening(self, command: str) -> Future[ReviewSession]:
        with self._lock:
            if self._opening and not (command == "describe" and self._is_described):
                return self._opening
            status = stat_files(list_recording_files(self._flight.paths))
            if not self._opening or self._opening.exception() or status != self._file_status:
                self._file_status, self._is_described = status, False
                self._opening = ThreadPoolExecutor(1).submit(ReviewSession, self._flight)
            return self._opening


def _exit_after_deletion(path: Path) -> None:
    """End the process once the recording at `path` is gone, so that nothing derived from it remains."""
    while path.exists():
        time.sleep(_DELETION_CHECK_SECONDS)
    get_user_cache().prune_orphans()
    os._exit(0)


def main() -> None:
    """Answer requests until standard input closes."""
    path, options = Path(sys.argv[1]), msgspec.json.decode(sys.argv[2])
    dispatcher = RequestDispatcher(replace(find_flights(path)[0], **options))
    # What a file reader prints must not reach the replies.
    output, output_lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)

    def send_reply(request_id: bytes, command: str, body: bytes) -> None:
        status, reply = dispatcher.handle_request(command, body)
        with output_lock:
            output.write(b"%s %d %d\n%s" % (request_id, status, len(reply), reply))
            output.flush()

    threading.Thread(target=_exit_after_deletion, args=[path], daemon=True).start()
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        while line := sys.stdin.buffer.readline():
            request_id, command, size = line.split()
            executor.submit(send_reply, request_id, command.decode(), sys.stdin.buffer.read(int(size)))
    os._exit(0)  # A normal exit would wait for an unfinished opening.


if __name__ == "__main__":
    main()
