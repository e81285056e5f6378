"""The inputs that a driver passes to the engine. Their sequence alone determines every result."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from ..bus.streams import Stream


class Samples(NamedTuple):
    """A chunk of `n` samples."""

    stamps: np.ndarray
    """`(n,)` float64, on the sender's clock."""
    values: np.ndarray
    """`(n, channels)` in the stream's dtype; an object array of `str` for text."""


class Opened(msgspec.Struct, frozen=True, tag="opened"):
    """A connection begins. It comes before any samples, and again after each reconnection."""

    stream: Stream


class ClockOffset(msgspec.Struct, frozen=True, tag="offset", omit_defaults=True):
    """From the next sample on, a timestamp means `timestamp + offset` seconds on the daemon's clock."""

    offset: float
    synchronised: bool = True
    """False when the offset is estimated from arrival times, or has expired."""
    measured_at: float | None = None
    """When `offset` was measured, in seconds on the daemon's clock. By default, when it is yielded.

    An offset that is not `synchronised` is no measurement, and has none.
    """


class Lost(msgspec.Struct, frozen=True, tag="lost"):
    """The device made samples that never arrived. It comes before the samples that follow them, if it can."""

    samples: int
    estimated: bool = False


class Notice(msgspec.Struct, frozen=True, tag="notice"):
    """The driver's current problem, as text for the operator. `text` is empty if there is none."""

    text: str
    disconnected: bool = False


class Stopping(OSError):
    """Raised inside a driver, at its `yield`, when the daemon stops. It may then yield what it still holds."""


Input = Samples | Opened | ClockOffset | Lost | Notice
Demand = Literal["immediate", "batched", "yielded"]
"""Nothing waits for `batched` samples, so they may be about 0.1 s late. `yielded` ones must not go to the sink."""


class SampleSink(NamedTuple):
    """The daemon's side of `Driver.connect_to_sink`."""

    feed_samples: Callable[[Samples], None]
    """Processes samples that are contiguous and in the stream's dtype."""
    get_demand: Callable[[], Demand]
    """Returns how samples are needed at present."""
