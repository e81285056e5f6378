"""The recordings on this machine, and their debriefs."""

import asyncio
import sys
import uuid
from asyncio.subprocess import DEVNULL, PIPE, create_subprocess_exec
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from ..bus.control import ControlReply
from ..core.errors import InputError, OperationError
from ..daemon.recording.parts import FlightParts, compute_spans, find_parts, group_parts
from ..drivers.files.registry import is_standalone_recording

MAX_LISTED_FLIGHTS = 1000
_MAX_CACHED_DEBRIEFS = 20


def list_flights(directory: Path) -> list[ControlReply]:
    """Describe each flight under `directory`, newest first. The parts of an interrupted one give one entry."""
    flights = []
    for parts in group_parts(filter(is_standalone_recording, directory.rglob("*"))):
        with suppress(OSError, UnicodeError):
            flights.append(_describe_flight(parts, directory))
    return sorted(flights, key=lambda flight: -flight["ended"])[:MAX_LISTED_FLIGHTS]


def _describe_flight(parts: FlightParts, directory: Path) -> ControlReply:
    """`ended` is a Unix time. `duration`, which is None if unknown, includes the `gaps`. Both are in seconds."""
    names = [str(part.path.relative_to(directory)).encode().decode() for part in parts]
    statuses, spans, first = [part.path.stat() for part in parts], compute_spans(parts), parts[0]
    duration = None if parts[-1].duration is None else spans[-1][1] - spans[0][0]
    has_times = first.labels is not None and duration is not None
    return {
        "file": names[0],
        "parts": names,
        "bytes": sum(status.st_size for status in statuses),
        # A modification time changes when a file is copied, or is repaired by pilotd 0.2.0.
        "ended": first.unix_time + (duration or 0.0) if has_times else statuses[-1].st_mtime,
        "duration": duration,
        "gaps": [start - end for (_, end), (start, _) in pairwise(spans)],
        "empty": all(part.is_empty for part in parts),
    }


def find_flight(directory: Path, name: str) -> Path:
    """Return the recording at the relative path `name`. Raise `InputError` unless it is under `directory`."""
    path, is_outside = directory / name, ".." in Path(name).parts or Path(name).is_absolute()
    if is_outside or not (path.is_file() and is_standalone_recording(path)):
        raise InputError(f"There is no flight {name!r}. Open one from the list.")
    return path


class DebriefCache:
    """Runs `pilotd report` with `options` in one child process at a time, so the monitor stays small and responsive."""

    def __init__(self, output_directory: Path, options: Sequence[str]) -> None:
        self._output_directory, self._options = output_directory, options
        self._jobs: dict[tuple[tuple[Path, int, int], ...], asyncio.Task[Path]] = {}
        self._lock = asyncio.Lock()

    async def get_debrief(self, flight: Path, timeout: float) -> Path | None:
        """Return the HTML file for `flight`, or None if it is still being written after `timeout` seconds."""
        statuses = {path: path.stat() for path in await asyncio.to_thread(find_parts, flight)}
        key = tuple((path, status.st_size, status.st_mtime_ns) for path, status in statuses.items())
        if key not in self._jobs:
            for old_key in list(self._jobs)[:-_MAX_CACHED_DEBRIEFS]:
                if not (old_job := self._jobs.pop(old_key)).cancel() and not old_job.exception():
                    old_job.result().unlink(missing_ok=True)
            self._jobs[key] = asyncio.create_task(self._write_debrief(flight))
        job = self._jobs[key]
        await asyncio.wait([job], timeout=timeout)
        if job.done() and job.exception():
            self._jobs.pop(key, None)
        return job.result() if job.done() else None

    async def _write_debrief(self, flight: Path) -> Path:
        output_path = self._output_directory / f"{uuid.uuid4().hex}.html"
        arguments = "-P", "-m", "pilotd.cli", "report", "--out", output_path, *self._options, "--", flight
        async with self._lock:
            child = await create_subprocess_exec(sys.executable, *arguments, stdout=DEVNULL, stderr=PIPE)
            try:
                _, stderr = await child.communicate()
            finally:
                if child.returncode is None:
                    child.kill()
                    await child.wait()
        if child.returncode:
            raise OperationError(f"There is no debrief. {stderr.decode(errors='replace')[-2000:]}")
        return output_path
