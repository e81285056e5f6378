"""Finds the files that are parts of one flight, because the daemon resumed an interrupted recording."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from .directory import RESUME_TIMEOUT
from .outline import RecordingOutline, read_outline

MIN_GAP = 1.0
"""Seconds between two parts if the wall clock was set back during a reboot."""
_CLOCK_TOLERANCE = 3.0
"""Seconds by which the header's time and the daemon's clock may drift apart without a reboot."""

type FlightParts = list[RecordingOutline]
"""In order of time."""


def group_parts(paths: Iterable[Path]) -> list[FlightParts]:
    """Return the flights in `paths`, in the order of their first parts. Only files in one directory are joined.

    A copy of a first part gives a further flight with the same later parts. A copy of a later part is omitted.
    """
    outlines = _read_outlines(paths)
    copies: defaultdict[tuple, list[RecordingOutline]] = defaultdict(list)
    for outline in outlines:
        if outline.labels is not None:
            copies[outline.path.parent, outline.flight_id, outline.unix_time, outline.start].append(outline)
    flights: dict[tuple, list[list[RecordingOutline]]] = {}
    latest: dict[tuple, tuple[RecordingOutline, tuple]] = {}
    for key, group in sorted(copies.items(), key=lambda item: item[1][0].unix_time):
        group.sort(key=lambda outline: (len(outline.path.name), outline.path.name))
        part = group[0]
        series = _get_series(part)
        flight_key = key[:2] if part.flight_id else key
        if series in latest and _resumes_legacy_part(part, latest[series][0]):
            flights[flight_key] = flights[latest[series][1]]
        flights.setdefault(flight_key, []).append(group)
        latest[series] = part, flight_key
    parts_by_path = {outline.path: [outline] for outline in outlines if outline.labels is None}
    for groups in {id(groups): groups for groups in flights.values()}.values():
        first, *later = sorted(groups, key=lambda group: group[0].part_index)
        parts_by_path |= {outline.path: [outline, *(group[0] for group in later)] for outline in first}
    return [parts_by_path[outline.path] for outline in outlines if outline.path in parts_by_path]


def _read_outlines(paths: Iterable[Path]) -> list[RecordingOutline]:
    """Return the outline of each path. A compressed file is read to its end only if it may have other parts."""
    outlines = list(map(read_outline, paths))
    id_counts = Counter((outline.path.parent, outline.flight_id) for outline in outlines)
    series_counts = Counter(map(_get_series, outlines))

    def may_have_parts(outline: RecordingOutline) -> bool:
        if outline.flight_id:
            return outline.part_index > 0 or id_counts[outline.path.parent, outline.flight_id] > 1
        return outline.labels is not None and series_counts[_get_series(outline)] > 1

    return [
        read_outline(outline.path, needs_end=True) if may_have_parts(outline) else outline
        for outline in outlines
    ]


def _get_series(outline: RecordingOutline) -> tuple:
    """Return the directory and labels, which all parts of a flight share."""
    return outline.path.parent, *(outline.labels or {}).values()


def _resumes_legacy_part(part: RecordingOutline, previous: RecordingOutline) -> bool:
    """pilotd 0.2.0 stored no `flight_id`, but always resumed a crashed recording as it started."""
    if previous.flight_id or previous.was_stopped or previous.duration is None:
        return False
    gap = part.unix_time - previous.unix_time - previous.duration
    is_resumed = part.part_index > 0 if part.flight_id else part.began_with_daemon
    return is_resumed and -_CLOCK_TOLERANCE < gap < RESUME_TIMEOUT + _CLOCK_TOLERANCE


def find_parts(path: Path) -> list[Path]:
    """Return the files of the flight that `path` belongs to, in order of time. Usually that is `path` alone."""
    outline = read_outline(path)
    is_first = outline.part_index == 0 if outline.flight_id else not outline.began_with_daemon
    if outline.labels is None or (is_first and outline.was_stopped):
        return [path]
    siblings = path.parent.glob("[!.]*.xdf*", case_sensitive=False)
    flights = ([part.path for part in parts] for parts in group_parts(sorted({path, *siblings})))
    return min((paths for paths in flights if path in paths), key=lambda p: len(p[0].name), default=[path])


def compute_time_shifts(parts: Sequence[RecordingOutline]) -> list[float]:
    """Return the seconds to add to each part's daemon times, to put them on the clock of the first.

    The daemon's clock restarts at a reboot, and the wall clock then gives the length of the gap.
    """
    shifts = [0.0]
    for previous, part in pairwise(parts):
        step = (part.unix_time - part.start) - (previous.unix_time - previous.start)
        has_boot_ids = part.boot_id and previous.boot_id
        if part.boot_id == previous.boot_id if has_boot_ids else abs(step) < _CLOCK_TOLERANCE:
            step = 0.0
        else:
            step = max(step, previous.start + (previous.duration or 0.0) + MIN_GAP - part.start)
        shifts.append(shifts[-1] + step)
    return shifts


def compute_spans(parts: Sequence[RecordingOutline]) -> list[tuple[float, float]]:
    """Return the start and end of each part, in seconds on the daemon's clock of the first."""
    starts = (part.start + shift for part, shift in zip(parts, compute_time_shifts(parts), strict=True))
    return [(start, start + (part.duration or 0.0)) for start, part in zip(starts, parts, strict=True)]
