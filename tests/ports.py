"""A range of ports for each test process. It is below the ephemeral ports, so no other socket takes one."""

import functools
import itertools
import socket
from contextlib import suppress

_FIRST_PORT, _RANGE_COUNT = 20_000, 60
_LSL_PORT_COUNT, _SERVER_PORT_COUNT = 180, 20
_server_port_indices = itertools.cycle(range(_SERVER_PORT_COUNT))


@functools.cache
def get_lsl_ports():
    """Return this process's ports for LSL outlets. All workers together need more than LSL's default 32."""
    with socket.socket(socket.AF_UNIX) as lock:
        for index in range(_RANGE_COUNT):
            with suppress(OSError):
                lock.bind(f"\0pilotd-test-ports-{index}")
                lock.detach()  # The abstract address stays bound until the process exits.
                first = _FIRST_PORT + index * (_LSL_PORT_COUNT + _SERVER_PORT_COUNT)
                return range(first, first + _LSL_PORT_COUNT)
    raise OSError(f"other test processes hold all {_RANGE_COUNT} port ranges")


def allocate_port():
    """Return a TCP or UDP port for a server that binds it later, or again after a restart."""
    return get_lsl_ports().stop + next(_server_port_indices)
