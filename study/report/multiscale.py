"""Summarises the results of a multi-scale model for the debrief."""

from collections import Counter

import numpy as np

from ...bus.messages import MultiscaleIntent
from .quality import NOT_RECORDING
from .traces import MinMaxTrace, SpanGroups


class MultiscaleSummary:
    """The results of one multi-scale model."""

    def __init__(self) -> None:
        self.trace = MinMaxTrace(1)
        """The rating, or the probability of any event."""
        self.invalid, self.missing = SpanGroups(), SpanGroups()
        """By reason, and by signal."""
        self.input_counts, self.driver_totals = Counter[str](), dict[str, float]()
        self.valid_count, self.valid_seconds, self.value_total, self.step = 0, 0.0, 0.0, 0.0
        self.is_regression = False
        self._last_time: float | None = None
        self._is_interrupted = False

    def mark_interruption(self) -> None:
        """Count the time until the next result as invalid, since the model did not run in it."""
        self._is_interrupted = True

    def add_intent(self, intent: MultiscaleIntent) -> None:
        """Assign the time since the previous result to `intent`."""
        start, self._last_time = intent.t if self._last_time is None else self._last_time, intent.t
        if self._is_interrupted:
            self.invalid.add(NOT_RECORDING, start, intent.t)
            start, self._is_interrupted = intent.t, False
        self.step = min(self.step or np.inf, intent.t - start) if intent.t > start else self.step
        self.is_regression, value = intent.is_regression, np.nan
        self.input_counts.update(dict.fromkeys(intent.missing, 0))
        if intent.valid:
            value = (
                intent.value if isinstance(intent.value, float) else 1 - (intent.scores or {}).get("none", 1)
            )
            self.valid_count, self.value_total = self.valid_count + 1, self.value_total + value
            self.valid_seconds += min(intent.t - start, intent.window)
            self.input_counts.update(intent.inputs)
            for name, contribution in (intent.drivers or {}).items():
                self.driver_totals[name] = self.driver_totals.get(name, 0.0) + abs(contribution)
        else:
            self.invalid.add(intent.reason or "", start, intent.t)
        for name in intent.missing:
            self.missing.add(name, start, intent.t)
        self.trace.add(np.array([intent.t]), np.array([[value]]))
