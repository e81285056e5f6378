"""Reads the text files of the OpenBCI GUI."""

import dataclasses
import re
from collections.abc import Iterator
from itertools import chain, pairwise, takewhile
from pathlib import Path

import numpy as np

from ....bus.streams import MAX_RATE, Channel, Stream
from ....core.errors import InputError
from ...stream_xml import make_unique_names
from ..recording import Block, Recording
from ..spool import TrackSpool, create_marker_stream
from .frame_counter import FrameCounter, FrameParser, create_counted_track, describe_losses
from .table import TableLayout, is_date_or_time, open_table, read_first_lines

COUNTER_MODULUS = 256
_PREFIXES_BY_STREAM = {"OpenBCI": ("EXG",), "auxiliary": ("Accel", "Digital", "Analog", "Aux")}
_UNITS = {"EXG": "uV", "ACCEL": "g"}


def read_openbci(path: Path) -> Recording:
    """Return tracks of the EXG channels, of the board's other inputs, and of markers."""
    header = "".join(line for line in read_first_lines(path, 12) if line.startswith(("%", '"%')))
    rate_match = re.search(r"Sample Rate = (\d+\.?\d*)", header)
    if not rate_match or not 0 < (rate := float(rate_match[1])) <= MAX_RATE:
        raise InputError(
            f"{path}: the header gives no usable rate. Restore its line '%Sample Rate = 250 Hz'."
        )
    table = _name_columns(open_table(path, ["sampleindex"]), header)
    names = table.names
    groups = {stream: _find_columns(names, prefixes) for stream, prefixes in _PREFIXES_BY_STREAM.items()}
    groups = {stream: columns for stream, columns in groups.items() if columns}
    if "OpenBCI" not in groups:
        raise table.create_error(
            table.header_line or 1, "there is no EXG column. Record or copy the file again."
        )
    first_cells = table.leading_rows[0].cells if table.leading_rows else []
    time_columns = {index for index, cell in enumerate(first_cells) if is_date_or_time(cell)}
    read_columns = {0, *chain(*groups.values()), *_find_columns(names, ("Marker", "Timestamp"))}
    frames = FrameParser(table, time_columns | (set(range(len(names))) - read_columns))
    # A Ganglion numbers packets of two samples, in ranges that depend on its firmware.
    has_counter = "Ganglion" not in header and rate != 200
    marker_column = min(_find_columns(names, ("Marker",)), default=None)
    spools, markers = {stream: TrackSpool() for stream in groups}, TrackSpool()
    for indices, rows in _index_by_counter(frames, rate) if has_counter else _index_consecutively(frames):
        for stream, columns in groups.items():
            spools[stream].append(indices / rate, rows[:, columns])
        if marker_column is not None:
            is_marked = np.nan_to_num(rows[:, marker_column]) != 0
            labels = [f"{value:.15g}" for value in rows[is_marked, marker_column]]
            markers.append(indices[is_marked] / rate, np.array(labels, object))
    tracks = []
    for stream, columns in groups.items():
        channels = tuple(Channel(names[i], unit=_UNITS.get(names[i].split()[0].upper(), "")) for i in columns)
        tracks.append(create_counted_track(spools[stream], Stream(stream, channels, rate)))
    if markers.sample_count:
        tracks.append(markers.create_track(create_marker_stream("markers")))
    warnings = [*frames.warnings.values(), *describe_losses(tracks[0])]
    if not has_counter:
        warnings.append("a Ganglion's rows are taken as consecutive, so lost packets do not show.")
    return Recording(path, "OpenBCI", tracks, warnings)


def _find_columns(names: list[str], prefixes: tuple[str, ...]) -> list[int]:
    return [
        index for index, name in enumerate(names) if name.upper().startswith(tuple(map(str.upper, prefixes)))
    ]


def _name_columns(table: TableLayout, header: str) -> TableLayout:
    headings = zip(table.names, table.units, strict=True)
    names = ["Formatted" if unit.title() == "Formatted" else name for name, unit in headings]
    if not table.header_line:
        # Before version 5 there is no row of names.
        exg_names = [f"EXG Channel {n}" for n in range(_count_exg_channels(table, header))]
        default_names = ["Sample Index", *exg_names, "Aux 0", "Aux 1", "Aux 2"]
        names = (default_names + names[len(default_names) :])[: len(names)]
        for index, cell in enumerate(table.leading_rows[0].cells[: len(names)] if table.leading_rows else []):
            names[index] = "Formatted" if is_date_or_time(cell) else names[index]
    return dataclasses.replace(table, names=make_unique_names(names))


def _count_exg_channels(table: TableLayout, header: str) -> int:
    """Return the count that `header` states, or else the one of a board that fits the row's width, or 0."""
    if count := re.search(r"Number of channels = (\d{1,2})\b", header):
        return int(count[1])
    numbers = (
        takewhile(lambda cell: cell and not is_date_or_time(cell), row.cells)
        for row in table.leading_rows[:9]
    )
    number_count = max((len(list(cells)) for cells in numbers), default=0)
    # The counter comes first. Up to three auxiliary values follow the EXG channels.
    return next((count for count in (4, 8, 16) if 0 <= number_count - 1 - count <= 3), 0)


def _index_consecutively(frames: FrameParser) -> Iterator[Block]:
    row_count = 0
    for rows in frames.read_arrays():
        yield row_count + np.arange(len(rows), dtype=float), rows
        row_count += len(rows)


def _index_by_counter(frames: FrameParser, rate: float) -> Iterator[Block]:
    """Return blocks of rows, with each row's index among the samples that the board acquired."""
    arrays = frames.read_arrays()
    first = next(arrays)
    # With a Daisy, a row holds two packets.
    stride = 2 if len(first) > 1 and np.median(np.diff(first[:, 0])) == 2 else 1
    counter = FrameCounter(COUNTER_MODULUS, stride)
    blocks = ((counter.compute_indices(rows[:, 0]), rows) for rows in chain([first], arrays))
    if "timestamp" not in (names := [name.casefold() for name in frames.names]):
        return blocks
    column = names.index("timestamp")
    samples_per_tick = rate / (1000 if first[0, column] > 1e11 else 1)
    return _add_lost_cycles(blocks, column, samples_per_tick, COUNTER_MODULUS // stride)


def _add_lost_cycles(
    blocks: Iterator[Block], column: int, samples_per_tick: float, wrap: int
) -> Iterator[Block]:
    """Add lost full cycles of the counter to the indices. They appear as a permanent increase in delay."""
    lost_count, last_delay = 0.0, None
    for block, next_block in pairwise(chain(blocks, [None])):
        assert block
        indices, rows = block
        lookahead = filter(None, (block, next_block))
        delays = np.concatenate([r[:, column] * samples_per_tick - i for i, r in lookahead])
        min_delays = np.fmin.accumulate(delays[::-1])[::-1][: len(rows)]
        previous_delay = min_delays[0] if last_delay is None else last_delay
        steps = np.nan_to_num(np.diff(min_delays, prepend=previous_delay))
        lost_counts = lost_count + wrap * np.rint(np.maximum(steps, 0) / wrap).cumsum()
        lost_count, last_delay = lost_counts[-1], min_delays[-1]
        yield indices + lost_counts, rows
