"""Divides a recording at every time at which a condition, window or exclusion begins or ends.

A signal is summed once per segment. Any row of a table is then exact, and needs no samples.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple, Self

import msgspec
import numpy as np

from ...core.tolerances import TIME_TOLERANCE
lazy from ...kernels.segments import integrate_spans

type Span = tuple[float, float]
"""A start and an end, in seconds from the recording's first sample."""


class SegmentSums(msgspec.Struct):
    """A weighted sum of one quantity in each segment. The weights are seconds, or counts of events."""

    sums: np.ndarray
    weights: np.ndarray

    @classmethod
    def create_empty(cls, edges: np.ndarray) -> Self:
        """Return zeros for the segments between `edges`."""
        return cls(np.zeros(len(edges) - 1), np.zeros(len(edges) - 1))

    @classmethod
    def from_spans(cls, edges: np.ndarray, starts: np.ndarray, ends: np.ndarray, values: np.ndarray) -> Self:
        """Return the time integrals of `values`, each of which holds for its span. NaN has no weight."""
        result = cls.create_empty(edges)
        result.add_spans(edges, starts, ends, values)
        return result

    @classmethod
    def from_events(cls, edges: np.ndarray, times: np.ndarray, values: np.ndarray) -> Self:
        """Return the sums and counts of the finite `values` of the events at `times`."""
        segments, count = edges.searchsorted(times, "right") - 1, len(edges) - 1
        is_used = np.isfinite(values) & (segments >= 0) & (segments < count)
        segments = segments[is_used]
        return cls(np.bincount(segments, values[is_used], count), np.bincount(segments, None, count) * 1.0)

    def add_spans(self, edges: np.ndarray, starts: np.ndarray, ends: np.ndarray, values: np.ndarray) -> None:
        """Add as `from_spans` does."""
        starts, ends, values = (np.ascontiguousarray(array, float) for array in (starts, ends, values))
        integrate_spans(starts, ends, values, edges, self.sums, self.weights)

    def get_sum(self, selection: Selection) -> float:
        """Return the sum over the selected segments."""
        return float(self.sums[selection.segments].sum())

    def get_weight(self, selection: Selection) -> float:
        """Return the seconds or the event count in the selected segments."""
        return float(self.weights[selection.segments].sum())

    def get_mean(self, selection: Selection) -> float:
        """Return the weighted mean over the selected segments, or NaN if they have no weight."""
        return self.get_sum(selection) / weight if (weight := self.get_weight(selection)) else math.nan


class Selection(NamedTuple):
    """The part of a recording that one row of a table describes, for one signal."""

    spans: Sequence[Span]
    """Sorted and disjoint, without the signal's excluded spans."""
    segments: np.ndarray
    """The indices of the segments that make up `spans`."""

    @property
    def seconds(self) -> float:
        """The total length of `spans`."""
        return get_duration(self.spans)

    def find_events(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the indices of the events that lie wholly inside one span. `ends` must be ascending."""
        indices = [np.empty(0, int)]
        for start, end in self.spans:
            candidates = np.arange(*ends.searchsorted([start, end + TIME_TOLERANCE]))
            indices.append(candidates[starts[candidates] >= start - TIME_TOLERANCE])
        return np.concatenate(indices)


def get_duration(spans: Iterable[Span]) -> float:
    """Return the total length of `spans`."""
    return sum(end - start for start, end in spans)


def create_edges(spans: Iterable[Span], duration: float) -> np.ndarray:
    """Return the distinct starts and ends of `spans` in ascending order, along with 0 and `duration`."""
    return np.unique(np.array([(0.0, duration), *spans], float))


def merge_spans(spans: Iterable[Span]) -> list[Span]:
    """Return the union of `spans`, sorted and disjoint."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def subtract_spans(spans: Iterable[Span], removed: Sequence[Span]) -> list[Span]:
    """Return the parts of `spans` outside `removed`, which must be sorted and disjoint."""
    parts = []
    for start, end in spans:
        first = bisect_right(removed, start, key=itemgetter(1))
        for removed_start, removed_end in removed[first : bisect_left(removed, end, key=itemgetter(0))]:
            parts.append((start, removed_start))
            start = removed_end
        parts.append((start, end))
    return [(start, end) for start, end in parts if start < end]


def select_spans(edges: np.ndarray, spans: Sequence[Span]) -> Selection:
    """Return the selection of `spans`, whose starts and ends must be among `edges`."""
    ranges = [np.arange(first, stop) for first, stop in edges.searchsorted(spans).tolist()]
    return Selection(spans, np.concatenate([np.empty(0, int), *ranges]))
