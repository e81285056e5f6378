"""The client of the worker processes, one for each open recording. study/review/worker.py has the protocol."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process, create_subprocess_exec
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import msgspec

MAX_WORKERS = 3
IDLE_TIMEOUT = 600.0
"""Seconds without a request after which a worker exits, and so frees its memory."""
_WORKER_ARGUMENTS = "-P", "-m", "pilotd.study.review.worker"
_EXIT_REPLY = 409, b"The analysis stopped, perhaps for lack of memory. Reload the page to try again."

type WorkerReply = tuple[int, bytes]
"""An HTTP status and a body."""


class _Worker:
    """Matches the replies of `process` to their requests."""

    def __init__(self, process: Process) -> None:
        assert process.stdin and process.stdout
        self._stdin, self._request_ids = process.stdin, count()
        self._pending: dict[int, asyncio.Future[WorkerReply]] = {}
        self._idle_timer: asyncio.TimerHandle | None = None
        self._reader = asyncio.create_task(self._read_replies(process.stdout))

    @property
    def is_closed(self) -> bool:
        return self._stdin.is_closing()

    def close(self) -> None:
        """Let the process exit once it has answered the pending requests."""
        self._stdin.close()

    def send_request(self, command: str, body: bytes) -> asyncio.Future[WorkerReply]:
        loop, request_id = asyncio.get_running_loop(), next(self._request_ids)
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = loop.call_later(IDLE_TIMEOUT, self.close)
        self._stdin.write(b"%d %s %d\n%s" % (request_id, command.encode(), len(body), body))
        return self._pending.setdefault(request_id, loop.create_future())

    async def _read_replies(self, stdout: asyncio.StreamReader) -> None:
        try:
            while line := await stdout.readline():
                request_id, status, size = map(int, line.split())
                self._resolve_request(request_id, (status, await stdout.readexactly(size)))
        finally:
            self.close()
            for request_id in list(self._pending):
                self._resolve_request(request_id, _EXIT_REPLY)

    def _resolve_request(self, request_id: int, reply: WorkerReply) -> None:
        if not (future := self._pending.pop(request_id)).cancelled():
            future.set_result(reply)


class WorkerPool:
    """At most `MAX_WORKERS` workers, which read with `read_options`: `rate`, `time_column` and `kinds`."""

    def __init__(self, read_options: Mapping[str, object]) -> None:
        self._options = msgspec.json.encode(read_options)
        self._workers: dict[Path, _Worker] = {}
        """The least recently used comes first."""
        self._lock = asyncio.Lock()

    async def send_request(self, path: Path, command: str, body: bytes) -> WorkerReply:
        """Return the reply of the worker for the recording at `path`, which starts if necessary."""
        async with self._lock:
            if not (worker := self._workers.pop(path, None)) or worker.is_closed:
                if len(self._workers) == MAX_WORKERS:
                    self._workers.pop(next(iter(self._workers))).close()
                # In a session of its own it gets no Ctrl-C, so it completes an edit and exits when its input closes.
                arguments = sys.executable, *_WORKER_ARGUMENTS, path, self._options
                worker = _Worker(
                    await create_subprocess_exec(*arguments, stdin=PIPE, stdout=PIPE, start_new_session=True)
                )
            self._workers[path] = worker
            reply = worker.send_request(command, body)
        return await reply
