"""Reads the events of a BIDS recording: its task's `_events.tsv` and its own `_physioevents.tsv.gz`."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ....core.errors import InputError
from ..edf_gaps import Annotation
from ..spool import TrackSpool
from .text import read_line_blocks, read_metadata
from .tracks import check_marker_count

type Event = tuple[float, str]
"""An onset and a label."""

_LABEL_COLUMNS = ("trial_type", "value", "message")
_MAX_LABEL_LENGTH = 256


def read_task_events(path: Path, max_onset: float, warnings: list[str]) -> list[Annotation]:
    """Return the events of an `_events.tsv` whose onsets are within `max_onset` seconds of 0."""
    return _parse_events(path, io.StringIO(read_metadata(path)), None, max_onset, warnings)


def read_physio_events(
    path: Path, columns: Sequence[str], spool: TrackSpool, source_column: int, warnings: list[str]
) -> list[Event]:
    """Return the events of the headerless table `path` with `columns`, in seconds on the clock of `spool`.

    Onsets are in the units of the increasing `source_column` of `spool`. They are interpolated between its samples,
    and extrapolated at its mean slope.
    """
    lines = (line for _, block in read_line_blocks(path) for line in block)
    events = sorted(
        (item.onset, item.text) for item in _parse_events(path, lines, columns, math.inf, warnings)
    )
    onsets = np.array([onset for onset, _ in events])
    times = np.empty(len(events))
    first = last = np.empty((2, 0))  # Each is one sample: its value in `source_column`, and its time.
    for timestamps, values in spool.read_blocks():
        points = np.hstack([last, [values[:, source_column], timestamps]])
        if not np.isfinite(points).all() or (np.diff(points[0]) < 0).any():
            break
        rows = slice(onsets.searchsorted(points[0, 0]), onsets.searchsorted(points[0, -1], "right"))
        times[rows] = np.interp(onsets[rows], points[0], points[1])
        first, last = first if first.size else points[:, :1], points[:, -1:]
    else:
        source_span, duration = (last - first)[:, 0]
        if source_span > 0:
            for (source, time), is_outside in ((first, onsets < first[0]), (last, onsets > last[0])):
                times[is_outside] = time + (onsets[is_outside] - source) * duration / source_span
            return list(zip(times.tolist(), (label for _, label in events), strict=True))
    warnings.append(
        f"the OnsetSource column does not increase, so {path.name} was left out. Correct that column."
    )
    return []


def _parse_duration(cell: str) -> float | None:
    """Return the seconds in `cell`, or None unless it holds a finite number of at least 0."""
    with suppress(ValueError):
        if 0 <= (duration := float(cell)) < math.inf:
            return duration
    return None


def _parse_events(
    path: Path, lines: Iterable[str], columns: Sequence[str] | None, max_onset: float, warnings: list[str]
) -> list[Annotation]:
    """Return the events in `lines`, of which the first names the columns if `columns` is None."""
    rows = csv.reader(lines, delimiter="\t", strict=True)
    events, skipped_count = [], 0
    try:
        names = ["_".join(name.lower().split()) for name in columns or next(rows, ())]
        for cells in rows:
            check_marker_count(path, rows.line_num)
            row = dict(zip(names, map(str.strip, cells), strict=False))
            if not any(row.values()):
                continue
            onset = math.nan if row["onset"] in ("", "n/a") else float(row["onset"])
            if not abs(onset) < max_onset:
                skipped_count += 1
                continue
            labels = (row[key] for key in _LABEL_COLUMNS if row.get(key, "") not in ("", "n/a"))
            duration = _parse_duration(row.get("duration", ""))
            events.append(Annotation(onset, duration, next(labels, "event")[:_MAX_LABEL_LENGTH]))
    except InputError:
        raise
    except KeyError, ValueError, csv.Error:
        raise InputError(
            f"{path}, line {rows.line_num}: expected tab-separated cells with a number under 'onset'. Correct it."
        ) from None
    if skipped_count:
        warnings.append(f"{skipped_count} row(s) of {path.name} have no onset, and were left out.")
    return events
