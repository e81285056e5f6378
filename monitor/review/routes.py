"""Review's HTTP interface. It passes each request to the worker of its recording, and never analyses anything."""

import re
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from ...bus.control import MAX_REQUEST_BYTES
from ...core.errors import InputError, OperationError
from .recordings import RecordingDirectory
from .workers import WorkerPool

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_COMMAND_PATTERN = re.compile(r"[a-z-]{1,20}")


def create_review_routes(directory: RecordingDirectory, run_key: str) -> list[BaseRoute]:
    """Return the routes of the page at /review?file=NAME, and those under `run_key` that it uses."""
    page = (_PAGE_DIRECTORY / "index.html").read_text("utf-8").replace("{key}", run_key)
    workers = WorkerPool(directory.read_options)

    async def forward_request(request: Request) -> Response:
        name, command, body = request.path_params["name"], request.path_params["command"], b""
        try:
            if not _COMMAND_PATTERN.fullmatch(command):
                raise InputError(f"There is no command {command!r}.")
            async for chunk in request.stream():
                if len(body := body + chunk) > MAX_REQUEST_BYTES:
                    raise InputError(
                        f"The request is over the limit of {MAX_REQUEST_BYTES} bytes. Shorten it."
                    )
            path = await run_in_threadpool(directory.find_recording, name)
        except (InputError, OperationError, OSError, ClientDisconnect) as error:
            return PlainTextResponse(str(error), 400)
        status, reply = await workers.send_request(path, command, body)
        return Response(reply, status, media_type="application/json" if status < 400 else "text/plain")

    return [
        Route("/review", lambda _: HTMLResponse(page)),
        Route(f"/{run_key}/recordings/{{name:path}}/{{command}}", forward_request, methods=["POST"]),
        Mount(f"/{run_key}/review", StaticFiles(directory=_PAGE_DIRECTORY, follow_symlink=True)),
    ]
