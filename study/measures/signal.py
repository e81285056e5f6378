"""The interface of one signal's measures, and the names of their columns."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...core.units import get_unit_symbol
from .segments import SegmentSums, Selection

type Values = Mapping[str, float | str]
"""By the name of a `Column`, its value or the reason why it has none."""


class Column(NamedTuple):
    """A column of a table of measures."""

    name: str
    """It ends with its unit."""
    unit: str
    description: str
    min_seconds: float = 0.0
    """The length of the shortest condition that gives a value."""
    is_measure: bool = True
    """False for what identifies a row or describes its quality."""
    period: float = 0.0
    """360 or 2 pi for the mean of an angle that wraps, and otherwise 0."""


class Curve(NamedTuple):
    """A quantity whose time course can be averaged around events."""

    column: Column
    sums: SegmentSums
    """Time integrals."""


class MeasuredSignal(ABC):
    """Computes the measures of one signal. It is prepared for the segments between one set of edges."""

    def __init__(self, group: str, source: str, channel_name: str, columns: list[Column]) -> None:
        """`group` begins the name of its valid fraction, such as "heart". `channel_name` is "" for a stream."""
        self.group, self.source, self.channel_name, self.columns = group, source, channel_name, columns
        self.prefix = ""
        """Begins each column's name, if an earlier signal has columns of the same names."""
        self.unavailable_reasons: dict[str, str] = {}
        """By the name of a column, why it is empty in every row."""

    @abstractmethod
    def get_valid_seconds(self, selection: Selection) -> float:
        """Return for how long the signal is valid in `selection`."""

    @abstractmethod
    def compute_values(self, selection: Selection, label: str) -> Values:
        """Return the values of `columns` in `selection`, whose condition is `label`. NaN is an empty cell."""

    def list_curves(self) -> list[Curve]:
        """Return the quantities that have a time course."""
        return []

    def count_edits(self, selection: Selection) -> int:
        """Return the number of corrected events in `selection`."""
        return 0


def format_identifier(text: str) -> str:
    """Return `text` in lower case with underscores, so that R and pandas accept it as a name."""
    return "_".join(re.findall(r"[^\W_]+", text.casefold())) or "channel"


def format_unit_suffix(unit: str, default: str = "") -> str:
    """Return the ending of a column's name for `unit`, such as "_ft_per_min", or for `default` if it is empty."""
    symbol = get_unit_symbol(unit).replace("a.u.", "au").replace("%", "percent").replace("^", "") or default
    return f"_{format_identifier(symbol.removeprefix('1').replace('/', ' per '))}" if symbol else ""


def divide(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if `denominator` is 0."""
    return numerator / denominator if denominator else math.nan


def sum_feature(edges: np.ndarray, times: np.ndarray, values: np.ndarray) -> SegmentSums:
    """Return the time integrals of a feature that is sent once a second, each for the second before it."""
    starts = np.maximum(times - 1, np.append(-math.inf, times[:-1]))
    return SegmentSums.from_spans(edges, starts, times, values)


def mask_invalid(columns: Mapping[str, np.ndarray], field: str) -> np.ndarray:
    """Return the column `field`, with NaN for each invalid message."""
    return np.where(columns["valid"], columns[field], math.nan)
