"""The control socket: one JSON object as a request, and one as its reply."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import zmq

from ..core.errors import DaemonUnreachableError, InputError, OperationError
from .endpoints import connect_socket, find_endpoint, has_local_listener

MAX_REQUEST_BYTES = 65_536
MAX_NESTING_DEPTH = 32
"""The levels of JSON objects and arrays in a request, including the request itself."""
MAX_DELAY_SECONDS = 60.0
DelaySeconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_DELAY_SECONDS)]
"""Seconds between an occurrence and the request that reports it."""
ControlReply = dict[str, Any]
_CONNECT_TIMEOUT = 1.5
_STALL_TIMEOUT = 3.5
"""Further seconds to wait for the handshake of a local daemon whose socket shows that it is running."""


class Control:
    """Sends commands to a daemon. `endpoint` defaults to the local one's. `timeout` is in seconds."""

    def __init__(
        self, endpoint: str | None = None, *, key: str | Path | None = None, timeout: float = 15.0
    ) -> None:
        self.endpoint = endpoint or find_endpoint("control")
        self._key, self._timeout = key, timeout

    def request(self, command: str, **arguments: Any) -> ControlReply:
        """Send `command` with `arguments`, and return the reply.

        Raises `InputError` for an invalid request, and `OperationError` if it was not carried out.
        """
        request = msgspec.json.encode({"command": command, **arguments})
        if len(request) > MAX_REQUEST_BYTES:
            raise InputError(
                f"A request of {len(request)} bytes is over the limit of {MAX_REQUEST_BYTES}. Shorten it."
            )
        with zmq.Context.instance().socket(zmq.REQ) as socket:
            # Queue nothing while disconnected, or a daemon that starts later would run the command.
            socket.immediate = True
            connect_socket(socket, self.endpoint, self._key)
            if not self._wait_for_connection(socket):
                raise DaemonUnreachableError(
                    f"No daemon accepts connections at {self.endpoint}. Start one, or give its --config."
                )
            socket.send(request)
            if not socket.poll(round(1000 * self._timeout)):
                raise OperationError(
                    f"No reply came from {self.endpoint}, so the outcome is unknown. Check the daemon, and any key."
                )
            reply = msgspec.json.decode(socket.recv())
        if not reply["ok"]:
            raise (InputError if reply.get("bad_input") else OperationError)(reply["error"])
        return reply

    def _wait_for_connection(self, socket: zmq.Socket) -> bool:
        def poll_connection(timeout: float) -> bool:
            return bool(socket.poll(round(1000 * min(self._timeout, timeout)), zmq.POLLOUT))

        if poll_connection(_CONNECT_TIMEOUT):
            return True
        return has_local_listener(self.endpoint) and poll_connection(_STALL_TIMEOUT)
