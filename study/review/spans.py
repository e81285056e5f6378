"""Labelled spans and instants, and the selection of those that a view can show."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
import numpy as np

MAX_LABEL_LENGTH = 200

type SpanRow = tuple[float, float, str]
"""A start and an end in seconds from the first sample, which are equal for an instant, and a label."""


class ViewRange(NamedTuple):
    """The seconds from `start` to `end`, drawn in `pixel_count` columns."""

    start: float
    end: float
    pixel_count: int

    @property
    def pixel_seconds(self) -> float:
        """The duration of one column."""
        return (self.end - self.start) / self.pixel_count

    def select_indices(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the indices of the spans in view or, if they are too many, of the first in each column.

        `starts` and `ends` must be ascending.
        """
        first, stop = ends.searchsorted(self.start), starts.searchsorted(self.end, "right")
        if stop - first <= self.pixel_count:
            return np.arange(first, stop)
        indices = np.unique(ends.searchsorted(np.linspace(self.start, self.end, self.pixel_count + 1)))
        return indices[indices < stop]


class SpanSeries(msgspec.Struct):
    """Spans in order of time, none inside another. The arrays have shape (spans,)."""

    starts: np.ndarray
    ends: np.ndarray
    label_indices: np.ndarray
    labels: list[str]

    @classmethod
    def from_rows(cls, rows: Iterable[SpanRow]) -> Self:
        """Return the series of `rows`, which may be in any order."""
        indices: dict[str, int] = {}
        numbered = ((a, b, indices.setdefault(text[:MAX_LABEL_LENGTH], len(indices))) for a, b, text in rows)
        table = np.fromiter(numbered, np.dtype((float, 3)))
        starts, ends, label_indices = table[table[:, 0].argsort(kind="stable")].T.copy()
        return cls(starts, np.maximum.accumulate(ends), label_indices.astype(int), list(indices))

    def select_rows(self, view: ViewRange) -> list[SpanRow]:
        """Return the spans to draw in `view`."""
        indices = view.select_indices(self.starts, self.ends)
        labels = [self.labels[index] for index in self.label_indices[indices].tolist()]
        return list(zip(self.starts[indices].tolist(), self.ends[indices].tolist(), labels, strict=True))
