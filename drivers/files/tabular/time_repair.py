"""Checks the order of a table's timestamps, and removes the steps of a clock that was set back."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .times import estimate_rate

MAX_STEP_BACK = 2.0
"""Seconds. A packet that is backdated from its arrival may overlap the previous one."""
MAX_CLOCK_STEPS = 10
"""With more, the rows are unsorted, or the table stacks several series."""
MAX_FINAL_STEP = 365 * 86400.0
"""Seconds. A last row that is further ahead is no sample, but a spreadsheet's sum of the column."""

_CONTEXT_ROWS = 1000


class TimeOrderError(Exception):
    """The time on `line` is `seconds` before an earlier row's, and no clock step explains it."""

    def __init__(self, line: int, seconds: float) -> None:
        super().__init__(line, seconds)
        self.line, self.seconds = line, seconds


class TimeRepairer:
    """Repairs successive blocks of timestamps. `warn(subject, line, message)` reports each repair."""

    def __init__(self, warn: Callable[[str, int, str], None]) -> None:
        self._warn = warn
        self.has_unordered_events = False
        self._context = np.empty(0)
        """The latest samples' timestamps, as written."""
        self._offset, self._step_count, self._max_timestamp = 0.0, 0, -math.inf
        self._last_timestamp, self._last_event_line, self._last_line = -math.inf, 0, 0
        self._unconfirmed_step: TimeOrderError | None = None
        """A step on the latest sample. The next sample tells it from a single wrong timestamp."""

    def repair_block(self, lines: Sequence[int], timestamps: np.ndarray, is_sample: np.ndarray) -> np.ndarray:
        """Return `timestamps` (seconds) without clock steps. Rows that are not `is_sample` may be in any order."""
        line_numbers = np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.asarray(lines)
        shifts, self._last_line = np.zeros(len(timestamps)), lines[-1]
        rows = slice(None) if is_sample.all() else is_sample
        shifts[rows] = self._compute_shifts(line_numbers[rows], timestamps[rows])
        offsets = self._offset + (shifts.cumsum() if shifts.any() else shifts)
        timestamps, self._offset = timestamps + offsets, offsets.item(-1)
        self._check_sample_order(line_numbers[rows], timestamps[rows])
        self._check_event_order(np.where(is_sample, 0, line_numbers), timestamps)
        return timestamps

    def finish(self) -> None:
        """Raise `TimeOrderError` if the last sample exceeds `MAX_STEP_BACK` or `MAX_FINAL_STEP`."""
        if self._unconfirmed_step:
            raise self._unconfirmed_step
        if len(self._context) > 2 and (step := np.diff(self._context[-3:]))[1] > max(
            MAX_FINAL_STEP, 9 * step[0]
        ):
            raise TimeOrderError(self._last_line, -step.item(1))

    def _compute_shifts(self, lines: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
        """Return for each sample the seconds to add to it and to all later ones."""
        shifts, start = np.zeros(len(timestamps)), len(self._context)
        written = np.append(self._context, timestamps)
        if self._unconfirmed_step and len(timestamps):
            if _is_outlier(written, start - 1):
                raise self._unconfirmed_step
            self._unconfirmed_step = None
        for index in (np.flatnonzero(np.diff(written) < -MAX_STEP_BACK) + 1).tolist():
            if index < start:
                continue
            line, seconds = lines.item(index - start), float(written[index - 1] - written[index])
            self._step_count += 1
            rate = estimate_rate(written[max(index - _CONTEXT_ROWS, 0) : index + _CONTEXT_ROWS])
            if not rate or self._step_count > MAX_CLOCK_STEPS or _is_outlier(written, index):
                raise TimeOrderError(line, seconds)
            if index == len(written) - 1:
                self._unconfirmed_step = TimeOrderError(line, seconds)
            shifts[index - start] = shift = seconds + 1 / rate
            message = f"the clock was set back by {shift:g} s, so that much was added to the later times."
            self._warn(f"clock {line}", line, f"{message} If another recording begins here, split the file.")
        self._context = written[-_CONTEXT_ROWS:]
        return shifts

    def _check_sample_order(self, lines: np.ndarray, timestamps: np.ndarray) -> None:
        if (
            len(timestamps)
            and timestamps[0] >= self._max_timestamp
            and (timestamps[1:] >= timestamps[:-1]).all()
        ):
            self._max_timestamp = timestamps.item(-1)
            return
        steps_back = np.maximum.accumulate(np.maximum(timestamps, self._max_timestamp)) - timestamps
        if (is_too_far := steps_back > MAX_STEP_BACK).any():
            raise TimeOrderError(lines.item(row := is_too_far.argmax()), steps_back.item(row))
        if steps_back.any():
            line = lines.item((steps_back > 0).argmax())
            self._warn("back", line, "the time steps back; samples keep their order.")
        self._max_timestamp = timestamps.max(initial=self._max_timestamp)

    def _check_event_order(self, event_lines: np.ndarray, timestamps: np.ndarray) -> None:
        """`event_lines` has the line number of each event row, and 0 for each sample."""
        rows = np.flatnonzero(
            np.append(timestamps[0] < self._last_timestamp, timestamps[1:] < timestamps[:-1])
        )
        pair_lines = np.maximum(
            event_lines[rows], np.where(rows, event_lines[rows - 1], self._last_event_line)
        )
        if pair_lines.any():
            self.has_unordered_events = True
            line = pair_lines.item((pair_lines > 0).argmax())
            self._warn("event", line, "this event is out of order; events were sorted by their times.")
        self._last_timestamp, self._last_event_line = timestamps.item(-1), event_lines.item(-1)


def _is_outlier(timestamps: np.ndarray, index: int) -> bool:
    """Return whether the step back to `index` comes from one misplaced row, or from rows in reverse order."""
    previous, current = timestamps[index - 1 : index + 1]
    is_previous_ahead = index > 1 and timestamps[index - 2] <= current
    successor = timestamps[min(index + 1, len(timestamps) - 1)]
    return bool(is_previous_ahead or not current - MAX_STEP_BACK <= successor < previous)
