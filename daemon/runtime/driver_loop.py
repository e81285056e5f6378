"""The thread of one source: it runs the driver, reports its errors and reconnects it."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress

import numpy as np

from ...bus.streams import TEXT, Stream
from ...core.errors import InputError
from ...drivers.inputs import Input, Notice, Opened, Samples, SampleSink, Stopping
from ...drivers.profiles.matching import apply_profiles
from ..engine.source import SourcePipeline

log = logging.getLogger(__name__)

RECONNECT_INTERVAL = 0.5
"""In seconds."""


class DriverLoop:
    """Passes the inputs that `connect` yields to `sink` and `feed_input`, which lead to `source`."""

    def __init__(
        self,
        source: SourcePipeline,
        connect: Callable[[SampleSink], Generator[Input | None]],
        sink: SampleSink,
        feed_input: Callable[[Input], None],
        is_stopping: Callable[[], bool],
    ) -> None:
        self._source, self._connect, self._sink = source, connect, sink
        self._feed_input, self._is_stopping = feed_input, is_stopping
        self._error_text = ""

    def run(self) -> None:
        """Reconnect whenever the driver raises or returns, until `is_stopping`."""
        source = self._source
        while not self._is_stopping():
            try:
                with closing(self._connect(self._sink)) as inputs:
                    for item in self._read_until_stopped(inputs):
                        if item is not None:
                            self._process_input(item)
                self._error_text = "The connection ended."
            except (InputError, OSError) as error:
                self._error_text = str(error)
            except Exception as error:
                self._error_text = f"Its driver failed with {error!r}."
                if self._error_text != source.notice:
                    log.exception("%s: its driver failed", source.name)
            if self._is_stopping():
                return
            if self._error_text != source.notice:
                self._feed_input(Notice(self._error_text, disconnected=True))
            time.sleep(RECONNECT_INTERVAL)

    def _process_input(self, item: Input) -> None:
        if isinstance(item, Samples):
            if len(item.stamps):
                self._sink.feed_samples(_validate_samples(item, self._source.sent_stream))
        elif isinstance(item, Notice):
            self._error_text = ""
            if item.text != self._source.notice:
                self._feed_input(item)
        elif isinstance(item, Opened):
            self._feed_input(Opened(stream := apply_profiles(item.stream)))
            log.info("%s: connected to %r", self._source.name, stream.name)
            if self._error_text:
                self._error_text = ""
                self._feed_input(Notice(""))
        else:
            self._feed_input(item)

    def _read_until_stopped(self, inputs: Generator[Input | None]) -> Iterator[Input | None]:
        """Yield `inputs`. At shutdown, throw `Stopping` into the driver and yield what it has buffered."""
        deadline = math.inf
        for item in inputs:
            yield item
            if self._is_stopping():
                deadline = min(deadline, time.monotonic() + 0.5)
                if item is None or time.monotonic() > deadline:
                    break
        with suppress(Stopping, StopIteration):
            item = inputs.throw(Stopping())
            while item is not None and time.monotonic() < deadline + 1:
                yield item
                item = next(inputs)


def _validate_samples(samples: Samples, stream: Stream | None) -> Samples:
    """Return `samples` as contiguous arrays, or raise `TypeError`. Kernels do not check bounds."""
    if stream is None:
        raise TypeError("a driver must yield Opened before Samples")
    times = np.ascontiguousarray(samples.stamps, np.float64)
    values = np.ascontiguousarray(samples.values, object if stream.dtype == TEXT else stream.dtype)
    channel_count = len(stream.channels)
    if times.ndim != 1 or values.shape != (len(times), channel_count):
        raise TypeError(f"{times.shape} stamps and {values.shape} values do not fit {channel_count} channels")
    return samples if times is samples.stamps and values is samples.values else Samples(times, values)
