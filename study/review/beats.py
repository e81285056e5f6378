"""A channel's beats after the corrections: which are doubtful, and how a click changes the sidecar."""

from typing import Any, Literal

import numpy as np

from ...bus.streams import Channel
from ...core.errors import InputError
from ...dsp.beat_edits import MATCH_TOLERANCE, BeatEdit
from ..data.corrections import Corrections
from ..measures.heart import HeartSignal
from ..measures.results import RecordingResults
from ..measures.segments import create_edges
from .changes import Change
from .pyramid import Envelope, select_range
from .spans import ViewRange

PEAK_RADIUS = 0.06
"""The most seconds by which a new ECG beat moves to a peak."""
BASELINE_RADIUS = 0.3
_RESTORE_TOLERANCE = 0.02
"""Seconds from a removed beat within which an addition restores it. Further away, the two move the beat."""

type BeatAction = Literal["add", "remove", "ectopic"]


def find_doubtful_beats(intervals: np.ndarray, is_normal: np.ndarray, is_marked: np.ndarray) -> np.ndarray:
    """Return the indices of the beats that end a rejected interval which no beat that `is_marked` explains.

    One odd beat spoils two intervals, so only every second beat of a run counts. All shapes are (beats,).
    """
    is_rejected = np.isfinite(intervals) & ~is_normal & ~is_marked
    is_rejected[1:] &= ~is_marked[:-1]
    indices = np.arange(len(intervals))
    run_lengths = indices - np.maximum.accumulate(np.where(is_rejected, -1, indices))
    return np.flatnonzero(run_lengths % 2)


def find_peak_time(times: np.ndarray, values: np.ndarray, time: float, radius: float) -> float:
    """Return the time of the value within `radius` of `time` that is furthest from the median of `values`."""
    is_finite = np.isfinite(values)
    if not (is_near := is_finite & (np.abs(times - time) <= radius)).any():
        return time
    return times[is_near].item(np.abs(values[is_near] - np.median(values[is_finite])).argmax())


class CorrectedBeats:
    """The beats in `channel` of `source`, as `pilotd measure` uses them."""

    def __init__(
        self, results: RecordingResults, source: str, channel: Channel, corrections: Corrections
    ) -> None:
        self._channel_key = f"{source}.{channel.name}"
        self._edits = corrections.select_beat_edits(source, channel)
        detected = results.sources[source].get_columns("beat", channel.name)
        beats = HeartSignal(
            source, channel.name, detected, self._edits, create_edges([], results.duration)
        ).beats
        self._times, self._milliseconds = beats.times, 1e3 * beats.intervals[:, None]
        self._removed_times = np.sort([e.time for e in beats.applied_edits if e.action == "remove"])
        self._states = np.full(len(beats.times), "normal", "U8")
        indices = {
            action: [self._find_beat(edit.time) for edit in beats.applied_edits if edit.action == action]
            for action in ("add", "ectopic")
        }
        self._states[indices["add"]], self._states[indices["ectopic"]] = "added", "ectopic"
        doubtful = find_doubtful_beats(beats.intervals, beats.is_normal, self._states == "ectopic")
        is_excluded = np.zeros(len(beats.times), bool)
        for span in corrections.select_exclusions(source, channel.name):
            # The first beat after a span ends an interval that is left out too.
            first, last = beats.times.searchsorted([span.start, span.end])
            is_excluded[first : last + 1] = True
        doubtful = doubtful[~is_excluded[doubtful]]
        self._states[doubtful] = "doubtful"
        self.doubtful_times: np.ndarray = beats.times[doubtful]

    def describe_beats(self, view: ViewRange) -> list[tuple[float, str]]:
        """Return the time and state of the beats in `view`. Where they are too dense, normal ones are left out."""
        first, stop = self._times.searchsorted([view.start, view.end])
        if stop - first <= view.pixel_count // 4:
            indices = np.arange(first, stop)
        else:
            indices = first + np.flatnonzero(self._states[first:stop] != "normal")
            indices = indices[view.select_indices(self._times[indices], self._times[indices])]
        removed = self._removed_times[view.select_indices(self._removed_times, self._removed_times)]
        beats = zip(self._times[indices].tolist(), self._states[indices].tolist(), strict=True)
        return [*((t, "removed") for t in removed.tolist()), *beats]

    def describe_intervals(self, view: ViewRange) -> dict[str, Any]:
        """Return the `times`, and the `low` and `high` intervals in milliseconds, of the columns of `view`."""
        rows = select_range(self._times, view.start, view.end)
        values = self._milliseconds[rows]
        bins = Envelope(self._times[rows], values, values, np.zeros(values.shape, bool))
        times, low, high, _ = bins.merge_bins(view.pixel_seconds)
        return {"times": times.tolist(), "low": low[:, 0].tolist(), "high": high[:, 0].tolist()}

    def plan_change(self, action: BeatAction, time: float) -> Change:
        """Return the change for `action` at `time`. Where an earlier edit has the opposite effect, it is removed."""
        index = self._find_beat(time)
        has_beat = index >= 0 and abs(self._times.item(index) - time) <= MATCH_TOLERANCE
        if action == "add":
            if has_beat:
                raise InputError(f"There is a beat within {MATCH_TOLERANCE:g} s already. Remove it first.")
            removed = self._select_edits("remove", time, _RESTORE_TOLERANCE)
            is_reversal = bool(removed)
        elif not has_beat:
            raise InputError("There is no beat at the cursor. Zoom in, and click a beat.")
        else:
            time = self._times.item(index)
            removed = self._select_edits("ectopic", time, MATCH_TOLERANCE)
            additions = self._select_edits("add", time, 0.0) if action == "remove" else []
            is_reversal = bool(additions if action == "remove" else removed)
            removed += additions
        added = [] if is_reversal else [BeatEdit(round(time, 6), action, self._channel_key)]
        return Change(Corrections(beats=added), Corrections(beats=removed))

    def _select_edits(self, action: BeatAction, time: float, tolerance: float) -> list[BeatEdit]:
        return [edit for edit in self._edits if edit.action == action and abs(edit.time - time) <= tolerance]

    def _find_beat(self, time: float) -> int:
        """Return the index of the beat nearest to `time`, or -1 if there are none."""
        rows = select_range(self._times, time, time)
        return rows.start + int(np.abs(self._times[rows] - time).argmin()) if len(self._times) else -1
