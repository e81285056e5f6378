"""The server of `pilotd review`, which needs no daemon."""

import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ...core.errors import InputError
from ..access import AccessControl
from ..server import create_listener, create_server
from .recordings import RecordingDirectory
from .routes import create_review_routes

_SHARED_PAGE_DIRECTORY = Path(__file__).parents[1] / "page"


def run_review_server(directory: RecordingDirectory, list_names: Callable[[], list[str]], port: int) -> None:
    """Serve `directory` on `port` (0: a free one) until SIGINT or SIGTERM. `list_names` lists its recordings."""

    def redirect_to_page(request: Request) -> Response:
        query = {"token": request.query_params.get("token", "")}
        query |= {"file": directory.only_name} if directory.only_name else {}
        return RedirectResponse(f"/review?{urlencode(query)}")

    def list_recordings(_: Request) -> Response:
        try:
            names = [name for name in list_names() if name == name.encode(errors="replace").decode()]
        except InputError as error:
            return PlainTextResponse(str(error), 400)
        return JSONResponse({"directory": str(directory.get_path()), "names": names})

    with create_listener(port) as listener:
        access = AccessControl(listener.getsockname()[1], None)
        routes = [
            Route("/", redirect_to_page),
            Route(f"/{access.run_key}/recordings", list_recordings, methods=["POST"]),
            *create_review_routes(directory, access.run_key),
            Mount(f"/{access.run_key}", StaticFiles(directory=_SHARED_PAGE_DIRECTORY, follow_symlink=True)),
        ]
        app = access.protect_app(Starlette(routes=routes))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        print(f"Open {access.url}\nPress Ctrl-C to stop. Each edit is saved at once.", flush=True)
        with suppress(KeyboardInterrupt):
            create_server(app).run([listener])
