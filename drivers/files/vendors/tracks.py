"""Builds the tracks that several vendors' readers share."""

from collections.abc import Iterable, Iterator
from itertools import batched
from operator import attrgetter, itemgetter
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from ....bus.streams import DURATION, Channel
from ....core.errors import InputError
from ..edf_gaps import Annotation
from ..recording import Block, Track
from ..spool import TrackSpool, create_marker_stream

MAX_MARKERS = 1_000_000
_BLOCK_MARKERS = 1 << 12


def append_regular_block(spool: TrackSpool, values: np.ndarray, rate: float, start_time: float = 0.0) -> None:
    """Append `(samples, channels)` `values` to a track at `rate` Hz whose first sample is at `start_time` s."""
    spool.append(start_time + (spool.sample_count + np.arange(len(values))) / rate, values)


def spool_regular_blocks(
    path: Path, blocks: Iterable[np.ndarray], rate: float, start_time: float = 0.0
) -> TrackSpool:
    """Return a spool of `blocks`, timed as by `append_regular_block`. Raise `InputError` if they are empty."""
    spool = TrackSpool()
    for values in blocks:
        append_regular_block(spool, values, rate, start_time)
    if not spool.sample_count:
        raise InputError(f"{path}: there are no samples. Record or copy the file again.")
    return spool


def create_marker_tracks(name: str, markers: Iterable[tuple[float, str]]) -> list[Track]:
    """Return one track of (seconds, label) `markers` in order of time, or no track if there are none."""
    spool, rows = TrackSpool(), sorted(markers, key=itemgetter(0))
    for start in range(0, len(rows), _BLOCK_MARKERS):
        timestamps, labels = zip(*rows[start : start + _BLOCK_MARKERS], strict=True)
        spool.append(np.array(timestamps), np.array([label.replace("\0", "") for label in labels], object))
    return [spool.create_track(create_marker_stream(name))] if rows else []


def create_annotation_tracks(name: str, annotations: Iterable[Annotation]) -> list[Track]:
    """Return tracks as `create_marker_tracks` does. If any duration is non-zero, a second channel holds it as text."""
    items, stream = sorted(annotations, key=attrgetter("onset")), create_marker_stream(name)
    if not any(item.duration for item in items):
        return create_marker_tracks(name, ((item.onset, item.text) for item in items))
    stream = replace(stream, channels=(*stream.channels, Channel("duration", unit="s", type=DURATION)))

    def read_blocks() -> Iterator[Block]:
        for block in batched(items, _BLOCK_MARKERS, strict=False):
            rows = [
                (text.replace("\0", ""), "" if duration is None else repr(duration))
                for _, duration, text in block
            ]
            yield np.array([item.onset for item in block]), np.array(rows, object)

    return [Track(stream, len(items), items[0].onset, items[-1].onset, read_blocks)]


def check_marker_count(path: Path, marker_count: int) -> None:
    """Raise `InputError` if `marker_count` exceeds `MAX_MARKERS`, since markers are sorted in memory."""
    if marker_count > MAX_MARKERS:
        raise InputError(
            f"{path}: it has over {MAX_MARKERS:,} markers, which is the limit. Split the recording."
        )
