"""Socket endpoints: their defaults, validation, binding and access control."""

import fcntl
import ipaddress
import os
import socket as os_socket
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import zmq

from ..core.errors import InputError
from .keys import authenticate_clients, set_client_key

SERVICE_DIRECTORY = Path("/run/pilotd")
_BIND_REMEDY = "Choose another endpoint under [bus]."

_KEEPALIVE_OPTIONS = {
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 2,
    zmq.TCP_KEEPALIVE_INTVL: 2,
    zmq.TCP_KEEPALIVE_CNT: 127,
}
"""Probe an idle TCP connection every 2 s, and close it after 127 unanswered probes (the maximum on Linux).

A rebooted host answers the first probe with a reset, so reconnection needs no short timeout. The kernel answers
for a paused or blocked process, whereas a ZMTP heartbeat would expire and discard the queued messages.
"""
_CONNECT_TIMEOUT_MS = 5000
"""Restarts an unanswered connection attempt, since the kernel's retransmission interval grows to a minute."""


def get_runtime_directory() -> Path:
    """Return the directory of this user's sockets."""
    if override := os.environ.get("PILOTD_RUNTIME_DIR"):
        return Path(override).absolute()
    if xdg_directory := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(xdg_directory, "pilotd")
    return Path(tempfile.gettempdir(), f"pilotd-{os.getuid()}")


def create_private_directory(directory: Path) -> None:
    """Create `directory` for owner and group only. The runtime directory must belong to this user."""
    directory.mkdir(mode=0o750, parents=True, exist_ok=True)
    if directory == get_runtime_directory() and directory.stat().st_uid != os.geteuid():
        raise InputError(f"{directory} belongs to another user. Set PILOTD_RUNTIME_DIR to one that you own.")


def get_default_endpoint(socket_name: str) -> str:
    """Return the endpoint at which this user's daemon binds `socket_name`, "publish" or "control"."""
    return f"ipc://{get_runtime_directory() / socket_name}"


def find_endpoint(socket_name: str) -> str:
    """Return the endpoint of `socket_name` for a client: this user's daemon, or else the system service."""
    if not (get_runtime_directory() / socket_name).exists() and SERVICE_DIRECTORY.exists():
        return f"ipc://{SERVICE_DIRECTORY / socket_name}"
    return get_default_endpoint(socket_name)


def check_endpoint(endpoint: str) -> None:
    """Raise `InputError` unless `endpoint` is ipc://PATH or tcp://HOST:PORT."""
    scheme, _, address = endpoint.partition("://")
    host, _, port = address.rpartition(":")
    if not ((scheme == "ipc" and address) or (scheme == "tcp" and host and port.isdigit())):
        raise InputError(f"{endpoint!r} is not an endpoint. Write ipc:///path or tcp://127.0.0.1:5556.")


def is_local_endpoint(endpoint: str) -> bool:
    """Return whether only programs on this machine can connect to `endpoint`."""
    scheme, _, address = endpoint.partition("://")
    host = address.rpartition(":")[0]
    try:
        return scheme == "ipc" or host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


def has_local_listener(endpoint: str) -> bool:
    """Return whether `endpoint` is an IPC socket on which a process listens, even if that process is stalled."""
    if not endpoint.startswith("ipc://"):
        return False
    with os_socket.socket(os_socket.AF_UNIX) as probe, suppress(OSError):
        probe.setblocking(False)
        probe.connect(endpoint.removeprefix("ipc://"))
        return True
    return False


def connect_socket(socket: zmq.Socket, endpoint: str, key: str | Path | None) -> None:
    """Connect a client `socket` to `endpoint`, with CURVE if `key` is the path of a key file."""
    check_endpoint(endpoint)
    socket.linger, socket.ipv6 = 0, "[" in endpoint
    for option, value in {**_KEEPALIVE_OPTIONS, zmq.CONNECT_TIMEOUT: _CONNECT_TIMEOUT_MS}.items():
        socket.setsockopt(option, value)
    if key:
        set_client_key(socket, key)
    path = endpoint.removeprefix("ipc://")
    # ZeroMQ would retry indefinitely without reporting an error.
    if path != endpoint and not (os.access(path, os.W_OK) or _is_absent(path)):
        raise InputError(f"No permission for {path}. Join its group, then log in again.")
    try:
        socket.connect(endpoint)
    except zmq.ZMQError as error:
        raise InputError(f"Cannot connect to {endpoint}: {error.strerror}.") from None


def _is_absent(path: str) -> bool:
    try:
        Path(path).stat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False


@contextmanager
def bind_socket(
    socket_type: int, endpoint: str, keys: Path | None, options: Mapping[Any, int]
) -> Iterator[zmq.Socket]:
    """Yield a socket with `options`, bound to `endpoint`. Raises `InputError` if another server has bound it.

    An IPC socket admits its owner and group. With the key directory `keys`, a TCP socket admits the allowed clients.
    """
    with ExitStack() as cleanup:
        socket = cleanup.enter_context(cleanup.enter_context(zmq.Context()).socket(socket_type))
        for option, value in {zmq.MAXMSGSIZE: 65_536, **_KEEPALIVE_OPTIONS, **options}.items():
            socket.setsockopt(option, value)
        if keys and endpoint.startswith("tcp"):
            cleanup.enter_context(authenticate_clients(socket, keys))
        check_endpoint(endpoint)
        try:
            if endpoint.startswith("ipc://"):
                _bind_file(socket, Path(endpoint.removeprefix("ipc://")), cleanup)
            else:
                socket.ipv6 = "[" in endpoint
                socket.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
        except BlockingIOError:
            remedy = "Stop it, or choose other endpoints under [bus]."
            raise InputError(f"Another pilotd is serving {endpoint}. {remedy}") from None
        except (OSError, zmq.ZMQError) as error:
            raise InputError(f"Cannot serve {endpoint}: {error.strerror}. {_BIND_REMEDY}") from None
        yield socket


def _bind_file(socket: zmq.Socket, path: Path, cleanup: ExitStack) -> None:
    create_private_directory(path.parent)
    if path.exists() and not path.is_socket():
        raise InputError(f"{path} exists and is not a socket. {_BIND_REMEDY}")
    # ZeroMQ lets a second bind take the path over silently, so ownership needs a lock of its own.
    lock_fd = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, 0o660)
    cleanup.callback(os.close, lock_fd)
    fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    previous_umask = os.umask(0o117)
    try:
        socket.bind(f"ipc://{path}")
    finally:
        os.umask(previous_umask)
    cleanup.callback(path.unlink, missing_ok=True)
