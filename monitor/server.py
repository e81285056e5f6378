"""The monitor's process: one thread receives from the bus, and another serves pages."""

import ctypes
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from ..bus import Subscriber
from ..bus.endpoints import create_private_directory, get_runtime_directory
from ..core.errors import OperationError
from ..core.sd_notify import notify_systemd
from .access import AccessControl
from .flights import DebriefCache
from .review.recordings import RecordingDirectory
from .review.routes import create_review_routes
from .routes import RequestHandlers, build_app

_NICENESS = 5
_M_MMAP_THRESHOLD = -3


def run_server(handlers: RequestHandlers, subscriber: Subscriber, port: int, options: Sequence[str]) -> None:
    """Serve on `port` (0: a free one) until SIGINT or SIGTERM. `options` are passed to `pilotd report`."""
    stop = threading.Event()
    with create_listener(port) as listener, tempfile.TemporaryDirectory(prefix="pilotd-monitor-") as name:
        url_path = _prepare_url_path(port) if port else None
        access = AccessControl(listener.getsockname()[1], url_path)
        app = build_app(handlers, DebriefCache(Path(name), options), access.run_key)
        app.routes[:0] = create_review_routes(
            RecordingDirectory(handlers.get_recording_directory), access.run_key
        )
        server = create_server(access.protect_app(app))

        def receive_messages() -> None:
            try:
                handlers.cache.receive_messages(subscriber, stop)
            finally:
                server.should_exit = True

        os.nice(_NICENESS)
        # With its adaptive threshold, glibc may keep a large message at the top of a heap that it never trims.
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_MMAP_THRESHOLD, 128 * 1024)
        # Uvicorn raises the signal again once it has stopped.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        bus_thread = threading.Thread(target=receive_messages, name="bus")
        bus_thread.start()
        try:
            # A service's output goes to the journal, which other users can read.
            hides_token = url_path and "RUNTIME_DIRECTORY" in os.environ
            print(f"The address is in {url_path}" if hides_token else f"Open {access.url}", flush=True)
            notify_systemd("READY=1")
            with suppress(KeyboardInterrupt):
                server.run([listener])
            if not bus_thread.is_alive():
                raise OperationError("The monitor could not follow the bus, and has stopped.")
        finally:
            stop.set()
            bus_thread.join()
            handlers.experiment.abort_trial("cancelled")


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server for `app` that logs nothing."""
    settings = {"ws": "none", "lifespan": "off", "proxy_headers": False, "timeout_graceful_shutdown": 2}
    # An access log would contain the token.
    return uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **settings))


def create_listener(port: int) -> socket.socket:
    """Return a socket that listens on `port` of 127.0.0.1 (0: a free one)."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise OperationError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from None
    # Connections inherit this option. Without it, each reply's body is sent 40 ms after its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _prepare_url_path(port: int) -> Path:
    """Create the runtime directory, and return the file in it that stores the URL of the monitor on `port`."""
    directory = Path(os.environ.get("RUNTIME_DIRECTORY") or get_runtime_directory())
    create_private_directory(directory)
    return directory / f"monitor-{port}.url"
