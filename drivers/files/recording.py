"""The types that every file reader returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...bus.streams import Kind, Stream
from ..inputs import Input

STATUS_STREAM_TYPE = "Status"
"""Of a text stream that reports the state of equipment, such as an autopilot's mode. It starts no condition."""

Block = tuple[np.ndarray, np.ndarray]
"""`n` float64 timestamps in seconds, and C-ordered `(n, channels)` values: the stream's dtype, or `str` objects."""


@dataclass(frozen=True)
class Track:
    """One stream of a recording."""

    stream: Stream
    sample_count: int
    first_timestamp: float | None
    """The first timestamp, as stored; `None` without samples."""
    last_timestamp: float | None
    blocks: Callable[[], Iterator[Block]]
    """Returns a new iterator over the whole track, in non-empty blocks of bounded size."""
    offsets: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))
    """Rows of (time on the sender's clock, seconds to add to its timestamps)."""
    read_inputs: Callable[[], Iterator[Input]] | None = None
    """Returns the exact inputs that the driver delivered, if the recording stores them."""


@dataclass(frozen=True)
class Recording:
    """The tracks of one flight. `format` is the name shown to the user."""

    path: Path
    format: str
    tracks: list[Track]
    warnings: list[str] = field(default_factory=list)
    """Problems that did not prevent reading, such as a truncated last chunk."""
    kind_overrides: dict[tuple[str, int], Kind] = field(default_factory=dict)
    """The kinds given with `--kind`, by stream name and column index."""
    companions: tuple[tuple[Path, int], ...] = ()
    """Each further file that `tracks` come from, with the index of its first track."""
    created_at: datetime | None = None
    """When the recording began, if the file states it."""

    @property
    def has_companions(self) -> bool:
        """Whether `tracks` come from several files."""
        return bool(self.companions)


def split_ranges(is_split: np.ndarray) -> Iterator[tuple[int, int]]:
    """Return (start, stop) ranges of rows. `is_split[i]` separates row `i` from the next."""
    return pairwise([0, *(is_split.nonzero()[0] + 1).tolist(), len(is_split) + 1])
