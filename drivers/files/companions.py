"""Checks that the files of one flight can be on the same clock."""

import math
from collections.abc import Sequence

from ...core.errors import InputError
from .offsets import SECONDS_PER_DAY
from .recording import Recording

_REMEDY = "Give their times on one clock, or use the files separately."


def check_shared_clock(recordings: Sequence[Recording]) -> list[str]:
    """Return a warning for each of `recordings` that begins after all earlier ones have ended.

    Raise `InputError` if that is over a day later. Files that are all XDF are not checked, since the parts of an
    interrupted recording follow each other.
    """
    if all(recording.format == "XDF" for recording in recordings):
        return []
    spans = sorted((*span, item.path.name) for item in recordings if (span := _get_time_span(item)))
    warnings, latest_end, latest_name = [], -math.inf, ""
    for start, end, name in spans:
        if latest_name and (seconds := start - latest_end) > 0:
            problem = f"{name} begins {seconds:.6g} s after {latest_name} ends"
            if seconds > SECONDS_PER_DAY:
                raise InputError(f"{problem}, so they do not share a clock. {_REMEDY}")
            warnings.append(f"{problem}. If they were recorded together, their clocks or time zones differ.")
        latest_end, latest_name = max((latest_end, latest_name), (end, name))
    return warnings


def _get_time_span(recording: Recording) -> tuple[float, float] | None:
    """Return the earliest and latest time of `recording`, with and without clock offsets; None if it is empty."""
    times = [
        timestamp + offset
        for track in recording.tracks
        for timestamp in (track.first_timestamp, track.last_timestamp)
        for offset in (0.0, *track.offsets[:1, 1].tolist())
        if timestamp is not None and math.isfinite(timestamp + offset)
    ]
    return (min(times), max(times)) if times else None
