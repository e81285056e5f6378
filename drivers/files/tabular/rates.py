"""Separates the rates that share a table, where slow columns are empty on most rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from ..recording import Block, Track
from .times import estimate_rate

MAX_RATE_SAMPLES = 200_000
MIN_ROW_COUNT = 8


def split_rates(
    track: Track, *, has_even_rows: bool, get_main_rate: Callable[[np.ndarray], float]
) -> list[Track]:
    """Return a track of the dense columns, and one for each group of slow columns that fill the same rows.

    `get_main_rate` gives the dense columns' rate from their timestamps. Unless `has_even_rows`, a row that only
    slow columns fill is not a sample of the dense ones. A column without any value is left out, unless all are.
    """
    stream, (full, groups) = track.stream, _group_columns(track)

    def read_columns(columns: list[int]) -> Iterator[Block]:
        for timestamps, values in track.blocks():
            is_filled = ~np.isnan(values)
            row_mask = is_filled[:, columns].any(axis=1)
            if columns is full:
                row_mask |= has_even_rows | ~is_filled.any(axis=1)
            if row_mask.any():
                yield timestamps[row_mask], np.ascontiguousarray(values[row_mask][:, columns])

    tracks = []
    for columns in filter(None, [full, *groups]):
        blocks = (
            partial(read_columns, columns) if len(columns) < len(stream.channels) or groups else track.blocks
        )
        leading, sample_count, last = [], 0, None
        for timestamps, _ in blocks():
            leading.append(timestamps[: max(MAX_RATE_SAMPLES - sample_count, 0)].copy())
            sample_count, last = sample_count + len(timestamps), timestamps.item(-1)
            if blocks is track.blocks and sample_count >= MAX_RATE_SAMPLES:
                sample_count, last = track.sample_count, track.last_timestamp
                break
        if not sample_count:
            continue
        timestamps, channels = np.concatenate(leading), tuple(stream.channels[column] for column in columns)
        if columns is full:
            name, rate = stream.name, get_main_rate(timestamps)
        else:
            # Three values or fewer are events, however evenly they are spaced.
            name, rate = channels[0].name, estimate_rate(timestamps) if sample_count > 3 else 0.0
            name = f"{stream.name} {rate:g} Hz" if channels[1:] else name
        substream = replace(stream, name=name, channels=channels, rate=rate)
        tracks.append(Track(substream, sample_count, timestamps.item(0), last, blocks))
    return tracks


def _group_columns(track: Track) -> tuple[list[int], list[list[int]]]:
    """Return the indices of the dense columns, and of each group of slow ones."""
    width = len(track.stream.channels)
    counts, pair_counts, hashes = np.zeros(width, int), np.zeros(width, int), [0] * width
    for _, values in track.blocks():
        if (is_filled := ~np.isnan(values)).all():
            counts, pair_counts = counts + len(values), pair_counts + len(values) - 1
            continue
        counts += is_filled.sum(axis=0)
        pair_counts += (is_filled[1:] & is_filled[:-1]).sum(axis=0)
        hashes = [hash((digest, rows.tobytes())) for digest, rows in zip(hashes, is_filled.T, strict=True)]
    # A sensor that drops out leaves long runs of values, and a slow one leaves isolated values.
    is_sparse = (counts <= (track.sample_count + 1) // 2) & (2 * pair_counts < counts)
    is_slow = is_sparse & (track.sample_count >= MIN_ROW_COUNT)
    groups: dict[int, list[int]] = {}
    for column in np.flatnonzero(is_slow).tolist():
        groups.setdefault(hashes[column], []).append(column)
    is_dense = ~is_slow & ((counts > 0) | (not counts.any()))
    return np.flatnonzero(is_dense).tolist(), list(groups.values())
