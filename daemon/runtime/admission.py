"""Limits the load that sources put on interpreted kernels, so that none of them makes another stale."""

import threading
from collections import deque
from collections.abc import Generator
from copy import deepcopy

from ...bus.streams import TEXT, Stream
from ...drivers.inputs import Input, Notice, Opened, Samples, Stopping
from ...drivers.profiles.matching import apply_profiles
from ...drivers.settings import Driver
from .compiler import INEXACT_MODULES, BackgroundCompiler

MAX_LOAD = 0.5
"""The fraction of a core that all sources together may spend in interpreted kernels."""
SAMPLE_COST, VALUE_COST = 60e-6, 60e-6
"""The approximate CPU seconds to interpret one sample, and each of its channels."""
IRREGULAR_RATE = 100.0
"""In Hz. It is assumed for a numeric stream with no nominal rate."""
MAX_CHUNK_LENGTH = 32
"""In samples. A source blocks the others while it processes a chunk."""
MAX_QUEUE_LENGTH = 100_000
"""The number of inputs that are buffered for a waiting source. Beyond it, its driver is not read."""
WAITING_NOTICE = (
    "It is read once its kernels are compiled, which happens only after an installation or upgrade."
)
_POLL_INTERVAL = 0.1

_InputQueue = deque[Input | Exception | None]
"""An exception is the one that ended the driver's inputs."""


class SourceAdmission:
    """While `compiler` is compiling, delays the connection of each source that cannot be interpreted."""

    def __init__(self, compiler: BackgroundCompiler) -> None:
        self._compiler, self._lock = compiler, threading.Lock()
        self._loads: dict[str, float] = {}

    def regulate_inputs(
        self, name: str, driver: Driver, inputs: Generator[Input | None]
    ) -> Generator[Input | None]:
        """Yield the `inputs` of the source `name`, in short chunks while kernels compile. `Stopping` is passed on."""
        queue = _InputQueue()
        try:
            try:
                queue.append(next(inputs))
                self._compiler.warmed_up.wait()
                while queue:
                    if isinstance(item := queue[0], Opened):
                        stream = driver.assign_kinds(apply_profiles(item.stream))
                        unbuffered_inputs = None if driver.has_sender_queue else inputs
                        yield from self._wait_for_admission(name, stream, unbuffered_inputs, queue)
                    queue.popleft()
                    if isinstance(item, Exception):
                        raise item
                    if isinstance(item, Samples) and len(item.stamps) > MAX_CHUNK_LENGTH:
                        rest = Samples(item.stamps[MAX_CHUNK_LENGTH:], item.values[MAX_CHUNK_LENGTH:])
                        queue.appendleft(rest)
                        item = Samples(item.stamps[:MAX_CHUNK_LENGTH], item.values[:MAX_CHUNK_LENGTH])
                    yield item
                    if not queue and self._compiler.is_compiling():
                        queue.append(next(inputs))
            except Stopping as stopping:
                if queue and isinstance(queue[0], Opened):
                    return
                yield from (item for item in queue if not isinstance(item, Exception))
                yield inputs.throw(stopping)
            yield from inputs
        except StopIteration:
            pass
        finally:
            inputs.close()

    def _wait_for_admission(
        self, name: str, stream: Stream, inputs: Generator[Input | None] | None, queue: _InputQueue
    ) -> Generator[Notice | None]:
        """Meanwhile append `inputs`, if given, to `queue`, since a device's own buffer would overflow."""
        if self._admit_stream(name, stream):
            return
        yield Notice(WAITING_NOTICE, disconnected=True)
        while not self._admit_stream(name, stream):
            if inputs is None or isinstance(queue[-1], Exception) or len(queue) >= MAX_QUEUE_LENGTH:
                self._compiler.wait_until_compiled(_POLL_INTERVAL)
            else:
                try:
                    if (item := next(inputs)) is not None:
                        queue.append(deepcopy(item))  # A driver may reuse its arrays.
                except Exception as error:
                    queue.append(error)
            yield None
        yield Notice("")

    def _admit_stream(self, name: str, stream: Stream) -> bool:
        """Return whether `stream` can be processed now. If so, it counts towards `MAX_LOAD`."""
        kinds = {channel.kind for channel in stream.channels}
        if any(
            kind in kinds and self._compiler.is_compiling(module) for kind, module in INEXACT_MODULES.items()
        ):
            return False
        rate = 0.0 if stream.dtype == TEXT else stream.rate or IRREGULAR_RATE
        with self._lock:
            loads = self._loads | {name: rate * (SAMPLE_COST + VALUE_COST * len(stream.channels))}
            if sum(loads.values()) <= MAX_LOAD:
                self._loads = loads
                return True
        return not self._compiler.is_compiling()
