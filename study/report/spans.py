"""Set operations on time intervals, which are arrays of shape (intervals, 2) with a start and an end per row."""

import math
from collections.abc import Iterable, Sequence

import numpy as np


def merge_spans(groups: Iterable[np.ndarray | Sequence[Sequence[float]]]) -> np.ndarray:
    """Return the union of the intervals in `groups`: sorted, disjoint and not empty."""
    spans = np.concatenate([np.empty((0, 2)), *(np.reshape(group, (-1, 2)) for group in groups)])
    spans = spans[spans[:, 1] > spans[:, 0]]
    if not len(spans):
        return spans
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    ends = np.maximum.accumulate(spans[:, 1])
    is_separate = spans[1:, 0] > ends[:-1]
    return np.column_stack([spans[np.r_[True, is_separate], 0], ends[np.r_[is_separate, True]]])


def subtract_spans(spans: np.ndarray, removed: np.ndarray) -> np.ndarray:
    """Return the parts of `spans` outside `removed`. Both must be results of `merge_spans`."""
    return invert_spans(merge_spans([invert_spans(spans), removed]))


def invert_spans(spans: np.ndarray) -> np.ndarray:
    """Return the intervals before, between and after the merged `spans`."""
    return merge_spans([np.r_[-math.inf, spans.ravel(), math.inf]])


def sum_durations(spans: np.ndarray) -> float:
    """Return the total length of `spans`."""
    return float((spans[:, 1] - spans[:, 0]).sum())
