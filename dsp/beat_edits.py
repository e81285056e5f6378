"""Applies a researcher's corrections to a series of heartbeats."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec
import numpy as np

lazy from ..kernels.heart_rhythm import find_normal_intervals

MATCH_TOLERANCE = 0.1
"""Seconds by which an edit may miss the beat that it means. No two heartbeats are twice as close as this."""
ECTOPIC_SIMILARITY = -math.inf
"""The similarity of a beat that is marked as ectopic. `find_normal_intervals` never accepts such a beat."""


class BeatEdit(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A beat that is added, removed or marked as ectopic at `time`, in seconds."""

    time: float
    action: Literal["add", "remove", "ectopic"]
    channel: str = ""
    """A channel or "source.channel". By default, every ECG channel."""


class BeatSeries(NamedTuple):
    """Heartbeats in order of time. All arrays have shape (beats,)."""

    times: np.ndarray
    intervals: np.ndarray
    """Seconds since the previous beat, or NaN if that is unknown."""
    is_normal: np.ndarray
    """Whether the interval lies between two normal beats."""
    applied_edits: list[BeatEdit]
    """The edits that changed a beat."""


def classify_beats(
    times: np.ndarray, intervals: np.ndarray, similarities: np.ndarray, edits: Sequence[BeatEdit] = ()
) -> BeatSeries:
    """Apply `edits`, whose times are on the clock of `times`, and then find the normal intervals.

    An edit has no effect if there is no beat to remove or mark, or if the beat to add is there already.
    """
    beats = _edit_beats(times, intervals, edits)
    is_normal = find_normal_intervals(beats.intervals, np.append(similarities, math.nan)[beats.indices])
    for index in beats.ectopic_indices:
        is_normal[index : index + 2] = False
    return BeatSeries(beats.times, beats.intervals, is_normal, beats.applied_edits)


class BeatEditor:
    """The `editor` of a heart tracker. `edits` count seconds from the daemon time `origin`."""

    def __init__(self, edits: Sequence[BeatEdit], origin: float) -> None:
        self._edits, self._origin = sorted(edits, key=lambda edit: edit.time), origin
        self._times = np.array([edit.time for edit in self._edits])
        self.applied_edits: set[BeatEdit] = set()
        """The edits that have changed a beat so far."""

    def edit_records(self, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply the edits within the span of the `EVENT_RECORD` records `events`.

        Return each beat's index in `events`, or -1 if it was added, and its record. Both have shape (beats,).
        """
        if not len(events):
            return np.arange(0), events
        times = events["time"] - self._origin
        start, stop = self._times.searchsorted([times[0] - MATCH_TOLERANCE, times[-1] + MATCH_TOLERANCE])
        if start == stop:
            return np.arange(len(events)), events
        beats = _edit_beats(times, events["interval"], self._edits[start:stop])
        self.applied_edits.update(beats.applied_edits)
        edited, is_added = events[beats.indices], beats.indices < 0
        edited["time"], edited["interval"] = beats.times + self._origin, beats.intervals
        edited["size"][is_added], edited["size"][beats.ectopic_indices] = math.nan, ECTOPIC_SIMILARITY
        return beats.indices, edited


class _EditedBeats(NamedTuple):
    times: np.ndarray
    intervals: np.ndarray
    indices: np.ndarray
    """The index of each beat before the edits, or -1 if it was added."""
    ectopic_indices: list[int]
    applied_edits: list[BeatEdit]


def _edit_beats(times: np.ndarray, intervals: np.ndarray, edits: Sequence[BeatEdit]) -> _EditedBeats:
    applied: list[BeatEdit] = []
    intervals = np.array(intervals, float)
    # Removals come first, so that a removal and an addition together can move a beat.
    removed = _match_edits(times, edits, "remove", applied)
    for index in removed:
        if index + 1 < len(times):
            intervals[index + 1] += intervals[index]
    indices, times, intervals = (np.delete(a, removed) for a in (np.arange(len(times)), times, intervals))
    added: list[float] = []
    for edit in sorted((edit for edit in edits if edit.action == "add"), key=lambda edit: edit.time):
        if _find_beat(times, edit.time) is None and not (added and edit.time - added[-1] <= MATCH_TOLERANCE):
            added.append(edit.time)
            applied.append(edit)
    positions = times.searchsorted(added)
    # An interval is measured on the device's clock, so it is split in proportion to the times.
    scales = np.full(len(times) + 1, math.nan)
    inner = positions[(positions > 0) & (positions < len(times))]
    scales[inner] = intervals[inner] / (times[inner] - times[inner - 1])
    scales = np.insert(scales[:-1], positions, scales[positions])
    times, indices = np.insert(times, positions, added), np.insert(indices, positions, -1)
    intervals, is_split = np.insert(intervals, positions, math.nan), indices < 0
    is_split[1:] |= indices[:-1] < 0
    intervals[is_split] = (scales * np.diff(times, prepend=math.nan))[is_split]
    return _EditedBeats(times, intervals, indices, _match_edits(times, edits, "ectopic", applied), applied)


def _find_beat(times: np.ndarray, time: float) -> int | None:
    start, stop = times.searchsorted([time - MATCH_TOLERANCE, time + MATCH_TOLERANCE]).tolist()
    return start + int(np.abs(times[start:stop] - time).argmin()) if start < stop else None


def _match_edits(
    times: np.ndarray, edits: Sequence[BeatEdit], action: str, applied: list[BeatEdit]
) -> list[int]:
    """Return the sorted indices of the beats that edits of `action` name, and add those edits to `applied`."""
    matches = {_find_beat(times, edit.time): edit for edit in edits if edit.action == action}
    applied.extend(edit for index, edit in matches.items() if index is not None)
    return sorted(index for index in matches if index is not None)
