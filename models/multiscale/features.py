"""Computes a row of a recipe's features at every step, from whichever signals are present."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from ...bus.messages import Reason
from ...bus.streams import Stream
from ...dsp.hold import MAX_FILL
from ...kernels.multiscale import NEVER_OBSERVED
from ..recognizer import Chunk, Recognizer
from .event_history import EventHistoryInput
from .inputs import Grid, SampledInput, SignalInput
from .recipe import MultiscaleRecipe

TIME_OFFSET = 1e-6
"""Seconds by which each row follows its step, so that rounding excludes no sample that is on a step."""
MAX_BATCH_ROWS = 256


class FeatureRecognizer(Recognizer):
    """Calls `process_row` every `recipe.step` seconds, counted from the first sample of any signal.

    A row depends only on the samples and events before its time. It waits for the signals that are sending, and not
    for one that is absent or that a flush has found lagging. `choices` maps a signal's name to the "source" or
    "source.channel" that the user selected. A subclass with state of its own extends `state_fields`.
    """

    state_fields = ("_inputs", "_origin", "_row_index")
    requires_all_inputs = False

    def __init__(self, recipe: MultiscaleRecipe, choices: Mapping[str, str]) -> None:
        self.recipe, self._choices = recipe, choices
        self._inputs: list[SignalInput] = []
        for index, signal in enumerate(recipe.signals):
            offset = int(recipe.column_signals.searchsorted(index))
            is_events = signal.encoding == "events"
            self._inputs.append(
                EventHistoryInput(signal, offset) if is_events else SampledInput(signal, offset, recipe)
            )
        self._origin: float | None = None
        """The time of row 0, once no earlier sample can arrive."""
        self._row_index = 1
        self._grid_settings = recipe.tick, round(1 / recipe.tick), recipe.ticks_per_row
        self.open_source("", {})

    @abstractmethod
    def process_row(self, t: float, row: np.ndarray, faults: list[Reason | None]) -> None:
        """Handle the `row` at time `t`, which has NaN where a value is unavailable.

        `faults` has, for each signal, None if it is present and otherwise the reason why all its columns are NaN.
        """

    @property
    def sources(self) -> set[str]:
        return {source for item in self._inputs for source in item.channels}

    @property
    def deadline(self) -> float | None:
        return grid.get_row_time(self._row_index) if (grid := self._get_grid()) else None

    @property
    def is_awaiting_watermark(self) -> bool:
        deadline = self.deadline or 0
        return any(not item.is_awaited and item.watermark < deadline for item in self._inputs)

    def list_columns(self, source: str) -> list[int]:
        return [column for item in self._inputs for column in item.channels.get(source, ())]

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        for item in self._inputs:
            item.open_source(source, streams, self._choices.get(item.signal.name))
        self.input_error = " ".join(str(item.error) for item in self._inputs if item.error)

    def close_source(self, source: str) -> None:
        for item in self._inputs:
            item.close_source(source)

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        for item in self._inputs:
            item.add_chunk(source, chunk)
        self._process_complete_rows()

    def advance_watermark(self, t: float) -> None:
        for item in self._inputs:
            item.advance_watermark(t)
        self._process_complete_rows()

    def flush_until(self, t: float, is_live: bool) -> None:
        if self._get_grid():
            for item in self._inputs:
                item.flush_until(t)
            self._process_complete_rows()
        elif is_live:
            faults: list[Reason | None] = [_name_reason(item, NEVER_OBSERVED) for item in self._inputs]
            self.process_row(t, np.full(len(self.recipe.columns), np.nan), faults)

    def reset_baseline(self) -> None:
        for item in self._inputs:
            item.clear_history()

    def inherit_state(self, predecessor: Recognizer) -> None:
        """Continue the history of a `predecessor` with the same recipe, so that new weights need no warm-up."""
        if not isinstance(predecessor, FeatureRecognizer):
            return
        if (predecessor.recipe, predecessor._choices) == (self.recipe, self._choices):
            state = predecessor.snapshot()
            self.restore(self.snapshot() | {name: state[name] for name in FeatureRecognizer.state_fields})

    def _get_grid(self) -> Grid | None:
        origin = self._origin
        if origin is None:
            origin = min(item.first_time for item in self._inputs) + TIME_OFFSET
        return Grid(origin, *self._grid_settings) if origin < math.inf else None

    def _process_complete_rows(self) -> None:
        limit, step = min([item.watermark for item in self._inputs]), self.recipe.step
        while (grid := self._get_grid()) and (t := grid.get_row_time(self._row_index)) <= limit:
            self._origin = grid.origin
            next_time = min([item.next_time for item in self._inputs])
            # Rows are skipped from `MAX_FILL` seconds after the latest observation until the next one.
            latest_time = max([item.latest_time for item in self._inputs])
            active_until = (t if next_time < t else max(latest_time, grid.origin)) + MAX_FILL
            if t > active_until:
                self._row_index += max(1, int((min(next_time, limit) - t) / step))
                self.reset_baseline()
                continue
            count = min(int((min(limit, active_until - step) - t) / step) + 1, MAX_BATCH_ROWS)
            if grid.get_row_time(self._row_index + count - 1) > limit:
                count -= 1
            self._process_batch(grid, max(count, 1))

    def _process_batch(self, grid: Grid, count: int) -> None:
        rows, statuses = (
            np.empty((count, len(self.recipe.columns))),
            np.empty((len(self._inputs), count), np.int64),
        )
        for item, item_statuses in zip(self._inputs, statuses, strict=True):
            item.compute_rows(grid, self._row_index, rows, item_statuses)
        for row, row_statuses in zip(rows, statuses.T.tolist(), strict=True):
            pairs = zip(self._inputs, row_statuses, strict=True)
            faults = [_name_reason(item, status) if status else None for item, status in pairs]
            self._row_index += 1
            self.process_row(grid.get_row_time(self._row_index - 1), row, faults)


def _name_reason(item: SignalInput, status: int) -> Reason:
    return _prefix_reason(item.signal.name, item.get_reason(status))


@lru_cache(maxsize=1024)
def _prefix_reason(name: str, reason: Reason) -> Reason:
    """Return `reason` with the signal's `name` in its text. That of an unavailable input already names it."""
    return reason if reason.code == "input_unavailable" else Reason(reason.code, f"{name}: {reason.text}")
