"""Writes a regular stream as `*_physio.tsv.gz`: one table, or one for each eye of an eye tracker."""

import gzip
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ....bus.streams import Stream
from ....dsp.gaze.channel_names import GazeRole, get_eye_side, get_gaze_unit
from ....dsp.gaze.channels import GazeSettings, find_gaze_columns
from ..grid import StreamGrid
from .tables import create_column_names, describe_column, encode_rows, write_json

_TIME_COLUMN = -1
_EYE_COLUMNS = {"x": "x_coordinate", "y": "y_coordinate", "pupil": "pupil_size"}


class PhysioTable(NamedTuple):
    """The stream's `columns` that one file holds, and the `fields` of its sidecar that describe them."""

    columns: list[int]
    fields: dict[str, Any]


def describe_generic_table(stream: Stream) -> PhysioTable:
    """Return the table of all channels of `stream`."""
    names = create_column_names(stream.channels)
    descriptions = dict(zip(names, map(describe_column, stream.channels), strict=True))
    return PhysioTable(list(range(len(names))), {"PhysioType": "generic", "Columns": names} | descriptions)


def describe_eye_tables(stream: Stream, settings: GazeSettings) -> list[PhysioTable]:
    """Return a table for each point of gaze in `stream`, if any. The first also has all remaining channels."""
    by_role, channels, tables = find_gaze_columns(stream, settings), stream.channels, []
    eye_count = len(by_role["x"])
    # Two pupils beside one point of gaze are further columns.
    eye_roles: list[GazeRole] = [role for role in ("x", "y", "pupil") if len(by_role[role]) == eye_count]
    for eye in range(eye_count):
        flags = [columns[eye] for role, columns in by_role.items() if role not in eye_roles and columns[eye:]]
        used = {column for columns in by_role.values() if len(columns) == eye_count for column in columns}
        remaining = [column for column in range(len(channels)) if not eye and column not in used]
        main, extra = [by_role[role][eye] for role in eye_roles], sorted({*flags, *remaining})
        reserved = ["timestamp", *(_EYE_COLUMNS[role] for role in eye_roles)]
        names = create_column_names((channels[column] for column in extra), reserved)
        unit = settings.units or get_gaze_unit(channels[main[0]]) or channels[main[0]].unit
        described = [
            replace(
                channels[column],
                kind="gaze",
                role=role,
                unit=channels[column].unit if role == "pupil" else unit,
            )
            for role, column in zip(eye_roles, main, strict=True)
        ] + [channels[column] for column in extra]
        side = eye if eye_count == 2 else get_eye_side(channels[main[0]])
        fields: dict[str, Any] = {
            "PhysioType": "eyetrack",
            "RecordedEye": "cyclopean" if side is None else ("left", "right")[side],
            # "gaze-on-screen" requires the screen's size and distance in metres, which a recording lacks.
            "SampleCoordinateSystem": "eye-in-head" if settings.frame == "head" else "custom",
            "SampleCoordinateSystemDescription": "The coordinates that the tracker sent, unchanged.",
            "Columns": names,
            "timestamp": {"Description": "The row's time, on the axis of the events.", "Units": "s"},
        } | dict(zip(names[1:], map(describe_column, described), strict=True))
        if unit == "normalised":  # Its symbol, "ratio", is no unit of gaze.
            for name in names[1:3]:
                fields[name]["Units"] = unit
        tables.append(PhysioTable([_TIME_COLUMN, *main, *extra], fields))
    return tables


def write_physio(
    tables: dict[Path, PhysioTable],
    grid: StreamGrid,
    pages: Iterable[np.ndarray],
    origin: float,
    metadata: dict[str, Any],
) -> None:
    """Write `tables`, whose keys are paths without the suffix, from the (slots, channels) `pages` of `grid`.

    `origin` is the time, on the grid's axis, that becomes 0.
    """
    start_time, slot_count = round(grid.start_time - origin, 9), 0
    with ExitStack() as stack:
        raw_files = [stack.enter_context(Path(f"{stem}.tsv.gz").open("wb")) for stem in tables]
        # BIDS asks for a gzip header with no name and no time.
        files = [stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0)) for file in raw_files]
        for page in pages:
            times = start_time + (slot_count + np.arange(len(page))) / grid.rate
            rows, slot_count = np.column_stack([page, times.round(9)]), slot_count + len(page)
            for file, table in zip(files, tables.values(), strict=True):
                file.write(encode_rows(rows[:, table.columns]))
    timing = {"SamplingFrequency": float(grid.rate), "StartTime": start_time}
    for stem, table in tables.items():
        write_json(Path(f"{stem}.json"), table.fields | metadata | timing)
