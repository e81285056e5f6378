"""The filters behind `signal/`, selected by each channel's kind."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from ..bus.streams import Channel, Kind
from ..core.errors import InputError
from .kinds.registry import get_kind
from .state import Stateful
lazy from .butterworth import design_butterworth, design_notch
lazy from .filter import Filter

Hertz = Annotated[float, msgspec.Meta(gt=0, le=1e6)]


class Band(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A Butterworth filter that passes from `low` to `high` Hz, and a notch. All are optional."""

    low: Hertz | None = None
    high: Hertz | None = None
    order: Annotated[int, msgspec.Meta(ge=1, le=12)] = 4
    notch: Hertz | None = None

    def __post_init__(self) -> None:
        if self.low and self.high and self.low >= self.high:
            raise InputError(f"low ({self.low:g} Hz) must be below high ({self.high:g} Hz).")

    def create_filter(self, rate: float, channel_count: int) -> Filter | None:
        """Return the filter for `channel_count` channels at `rate` Hz, or None if this band passes everything."""
        sections = []
        if self.low or self.high:
            sections.append(design_butterworth(self.order, self.low, self.high, rate))
        if self.notch:
            sections.append(design_notch(self.notch, rate))
        return Filter(np.vstack(sections), channel_count, settle=True) if sections else None


def _get_default_band(kind: Kind, rate: float) -> Band:
    """Return the default band of `kind`, with its high edge limited to 45% of `rate`."""
    if not rate or not (edges := get_kind(kind).default_band):
        return Band()
    low, high = edges
    high = min(high, 0.45 * rate)
    return Band(low if low and low < high else None, high)


class SignalConditioner(Stateful):
    """Filters every channel of a stream with `band`, or else with the default of its kind."""

    state_fields = ("_filters",)

    def __init__(self, channels: Sequence[Channel], rate: float, band: Band | None) -> None:
        groups: dict[Band, list[int]] = {}
        for column, channel in enumerate(channels):
            groups.setdefault(band or _get_default_band(channel.kind, rate), []).append(column)
        self._filters: list[Filter] = []
        self._columns: list[np.ndarray] = []
        for group_band, columns in groups.items():
            if stage := group_band.create_filter(rate, len(columns)):
                self._filters.append(stage)
                self._columns.append(np.array(columns))
        self._is_uniform = len(groups) == len(self._filters) == 1
        self.settling_time = max((min(1 / key.low, 10.0) for key in groups if key.low), default=0.0)
        """Seconds for which the output holds the filters' start-up transient."""

    def process(self, values: np.ndarray) -> np.ndarray:
        """Return the next chunk `values`, float64 of shape (samples, channels), filtered."""
        if self._is_uniform:
            return self._filters[0].process_array(values)
        filtered = values.copy()
        for stage, columns in zip(self._filters, self._columns, strict=True):
            filtered[:, columns] = stage.process_array(values.take(columns, axis=1))
        return filtered
