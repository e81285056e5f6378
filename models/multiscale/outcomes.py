"""Compares the alerts of running forecasts with what the pilot then did, for the monitor and the debrief.

It reads only bus messages. Times are seconds on the daemon clock.
"""

import math
from collections import defaultdict, deque
from typing import Literal, NamedTuple

import numpy as np

from ...bus import messages
from ...core.patterns import find_label
from ...dsp.movements import MIN_TRAVEL, REST_SECONDS, ControlTrace, find_bouts, find_leading_axis
from .alerts import match_alerts

MAX_ENTRIES = 20_000
"""The most alerts, events or pending messages that are kept. Older ones are dropped."""
CONFIRMATION_SECONDS = 2.0
"""How long after its start a movement may take to become deliberate, or a marker to arrive."""
_CONTROL_SECONDS = 30.0
_MAX_EARLY_CHUNKS = 500


class Outcome(NamedTuple):
    """An alert at `t` or, if `result` is "missed", an event."""

    t: float
    result: Literal["foreseen", "false_alarm", "missed", "pending"]
    label: str
    probability: float | None = None
    lead_time: float | None = None


class _MovementDetector:
    """Finds the deliberate movements of `axes` in a sliding buffer, as training does in a whole recording."""

    def __init__(self, axes: list[messages.ForecastAxis]) -> None:
        self._axes, self._traces = axes, [ControlTrace(np.empty(0), np.empty(0)) for _ in axes]
        self._known_until = -math.inf

    def find_events(self, chunks: dict[str, deque[ControlTrace]], now: float) -> list[tuple[float, str]]:
        """Add `chunks` of all channels by source, and return the start and leading axis of each new movement."""
        for index, axis in enumerate(self._axes):
            parts = [
                (t, v[:, axis.channel] / axis.scale)
                for t, v in chunks.get(axis.source, ())
                if axis.channel < v.shape[1]
            ]
            times, values = map(np.concatenate, zip(self._traces[index], *parts, strict=True))
            self._traces[index] = ControlTrace(np.maximum.accumulate(times), values)
        first_time = min((trace.times[0] for trace in self._traces if len(trace.times)), default=now)
        # The span is limited, since a sender's clock may be far from the daemon's.
        origin, events = math.floor(min(max(first_time, now - 20 * _CONTROL_SECONDS), now)), []
        traces = [ControlTrace(times - origin, values) for times, values in self._traces]
        bouts = find_bouts(traces, now - origin + 1, MIN_TRAVEL, REST_SECONDS)
        for start, stop in np.c_[bouts.starts, bouts.stops][bouts.deliberate].tolist():
            if origin + start > self._known_until:
                events.append(
                    (origin + start, self._axes[find_leading_axis(traces, MIN_TRAVEL, start, stop)].label)
                )
            self._known_until = max(self._known_until, origin + stop)
        for index, (times, values) in enumerate(self._traces):
            # The last sample before the cutoff is kept, since a control holds its value.
            first = max(int(times.searchsorted(cutoff := now - _CONTROL_SECONDS)) - 1, 0)
            self._traces[index] = ControlTrace(np.maximum(times[first:], cutoff), values[first:])
        return events


class ForecastLog:
    """The alerts of one forecast, and the events that its `target` describes."""

    def __init__(self, target: messages.ForecastTarget) -> None:
        self.target, self.movements = target, _MovementDetector(target.axes)
        self.alerts: deque[messages.ForecastAlert] = deque(maxlen=MAX_ENTRIES)
        self.events: deque[tuple[float, str]] = deque(maxlen=MAX_ENTRIES)

    def list_outcomes(self, now: float) -> list[Outcome]:
        """Return the outcome of each alert and each missed event as of `now`, in order of time."""
        indices = {label.casefold(): index for index, label in enumerate(self.target.labels)}
        events = [(t, indices[label.casefold()]) for t, label in self.events if label.casefold() in indices]
        alerts = sorted(self.alerts, key=lambda alert: alert.t)
        pairs = [(alert.t, indices.get(alert.expected.casefold(), -1)) for alert in alerts]
        alert_times, alert_labels = np.reshape(pairs, (-1, 2)).T
        event_times, event_labels = np.reshape(events, (-1, 2)).T
        matches = match_alerts(alert_times, alert_labels, event_times, event_labels, self.target.horizon)
        outcomes = []
        for alert, match in zip(alerts, matches.tolist(), strict=True):
            is_over = now > alert.t + alert.horizon + CONFIRMATION_SECONDS
            result = "foreseen" if match >= 0 else "false_alarm" if is_over else "pending"
            lead_time = events[match][0] - alert.t if match >= 0 else None
            outcomes.append(Outcome(alert.t, result, alert.expected, alert.probability, lead_time))
        missed = (events[index] for index in np.setdiff1d(np.arange(len(events)), matches).tolist())
        outcomes += [Outcome(t, "missed", self.target.labels[index]) for t, index in missed]
        return sorted(outcomes, key=lambda outcome: outcome.t)


class OutcomeTracker:
    """Keeps a `ForecastLog` for each model whose health has a `forecast`. Each health report updates the logs."""

    def __init__(self) -> None:
        self.logs: dict[str, ForecastLog] = {}
        self._targets: dict[str, messages.ForecastTarget] = {}
        """Those of the forecasts that are running."""
        self._alerts: deque[tuple[str, messages.ForecastAlert]] = deque(maxlen=MAX_ENTRIES)
        self._markers: deque[tuple[float, str]] = deque(maxlen=MAX_ENTRIES)
        self._control_sources: set[str] | None = None
        """None until the first health report. Until then, some samples of every source are kept."""
        self._chunks: defaultdict[str, deque[ControlTrace]] = defaultdict(
            lambda: deque(maxlen=_MAX_EARLY_CHUNKS)
        )

    def needs_samples(self, source: str) -> bool:
        """Return whether to call `add_samples` for `source`."""
        return self._control_sources is None or source in self._control_sources

    def add_samples(self, source: str, times: np.ndarray, values: np.ndarray) -> None:
        """Add the `signal/` samples `values`, shape (samples, channels)."""
        self._chunks[source].append(ControlTrace(times, values))

    def add_message(self, sender: str, header: messages.Header) -> None:
        """Add any message other than samples."""
        match header:
            case messages.ForecastAlert():
                self._alerts.append((sender, header))
            case messages.MarkerEvent() | messages.OperationEvent():
                self._markers.append((header.t - (header.backdated or 0), header.label))
            case messages.HealthReport():
                self._targets = {name: m.forecast for name, m in header.models.items() if m.forecast}
                for name, target in self._targets.items():
                    self._set_target(name, target)
                self._control_sources = {axis.source for t in self._targets.values() for axis in t.axes}
                self.update_logs(header.t)

    def _set_target(self, name: str, target: messages.ForecastTarget) -> None:
        log = self.logs.get(name)
        if not log or (log.target.labels, log.target.horizon) != (target.labels, target.horizon):
            self.logs[name] = ForecastLog(target)
        elif log.target != target:
            log.target, log.movements = target, _MovementDetector(target.axes)

    def update_logs(self, now: float) -> None:
        """Move the pending messages into the logs of the running forecasts."""
        for name in self._targets:
            log = self.logs[name]
            log.alerts.extend(alert for sender, alert in self._alerts if sender == name)
            log.events.extend(
                (t, label) for t, text in self._markers if (label := find_label(log.target.markers, text))
            )
            if log.target.axes:
                log.events.extend(log.movements.find_events(self._chunks, now))
        self._alerts.clear()
        self._markers.clear()
        self._chunks = defaultdict(lambda: deque(maxlen=5 * MAX_ENTRIES))
