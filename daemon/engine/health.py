"""Classifies each source by the arrival and quality of its samples, and publishes `health/`.

Times and durations are in seconds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from msgspec import UNSET, UnsetType

from ...bus import messages
from ...bus.topics import HEALTH
from ...dsp.gaze.events import GazeEventDetector
from ...dsp.kinds.registry import get_stale_timeout, is_event_driven
from ...dsp.quality.checker import FAULTS, get_remedy
from ...dsp.topic_publisher import TopicPublisher
from ...kernels.clock import RATE_TOLERANCE
from ...models.file import get_type_name
from .channel_usage import list_channel_analyses
from .deployment import BUILT_IN_SOURCES
from .engine import Engine
from .events import StateChange
from .source import SourcePipeline

MAX_PACKET_TIME = 2.0
MAX_LINK_DELAY = 2.0
FAULT_HOLD_TIME = 1.0
"""How long a source stays degraded after a quality fault."""
MAX_TIMESTAMP_LAG = 6.0
"""How far a source's timestamps may be from the daemon's clock before that is reported."""


@dataclass
class _SourceActivity:
    """A source's counters at the last update, and when they last changed."""

    received_at: float
    sample_count: int | None = None
    fault_at: float = -math.inf
    fault_count: int = 0
    state: str = "waiting"
    reason: str = "not connected yet"


class HealthTracker:
    """Tracks the sources of `engine` from time `now`. Reports leave out the built-in sources."""

    def __init__(self, engine: Engine, now: float) -> None:
        self.engine = engine
        self.get_recorder_health: Callable[[], messages.RecorderHealth | UnsetType] = lambda: UNSET
        self._publisher = TopicPublisher(engine.sink)
        self._sensors = {name: s for name, s in engine.sources.items() if name not in BUILT_IN_SOURCES}
        self._activities = {name: _SourceActivity(now) for name in engine.sources}

    def update_states(self, now: float) -> list[tuple[str, StateChange]]:
        """Classify each source at time `now`, and return those whose state has changed."""
        changes = []
        for name, source in self.engine.sources.items():
            activity = self._activities[name]
            count = source.sample_count if source.stream else None
            if count is None or count != activity.sample_count:
                activity.sample_count, activity.received_at = count, now
            if source.fault_count != activity.fault_count:
                activity.fault_count, activity.fault_at = source.fault_count, now
        lags = {name: lag for name in self._sensors if (lag := self._get_lag(name, now)) is not None}
        # A lag that all sources share, as in a fast replay, leaves them aligned.
        max_lag = MAX_TIMESTAMP_LAG + 2 * min(map(abs, lags.values()), default=0.0)
        for name, source in self._sensors.items():
            activity, lag = self._activities[name], lags.get(name, 0.0)
            state, reason = _classify_source_state(source, activity, now)
            if state == "ok" and abs(lag) > max_lag and abs(lag) > max_lag + source.clock.link_delay:
                offset = f"{abs(lag):.0f} s {'behind' if lag > 0 else 'ahead of'}"
                state, reason = "degraded", f"Its stamps are {offset} time. Stamp with local_clock()."
            if state != activity.state:
                changes.append((name, StateChange(now, state, reason)))
            activity.state, activity.reason = state, reason
        return changes

    def estimate_stream_time(self, name: str, now: float) -> float:
        """Return the timestamp that source `name` would have reached at `now` if it had kept sending."""
        return self.engine.sources[name].clock.time + now - self._activities[name].received_at

    def get_silence(self, name: str, now: float) -> float:
        """Return the time before `now` since `update_states` last saw new samples of source `name`."""
        return now - self._activities[name].received_at

    def get_states(self) -> dict[str, str]:
        """Return each source's state as of the last `update_states`."""
        return {name: self._activities[name].state for name in self._sensors}

    def _get_lag(self, name: str, now: float) -> float | None:
        """Return None for an event-driven source, whose last sample may predate the daemon."""
        source = self.engine.sources[name]
        if source.clock.time == -math.inf or not source.stream or is_event_driven(source.stream):
            return None
        return now - self.estimate_stream_time(name, now)

    def create_report(self, now: float) -> messages.HealthReport:
        """Return the health of all sources, models and the recorder. It is valid only if all of them are."""
        sources = {name: self._describe_source(source, now) for name, source in self._sensors.items()}
        dispatcher, record, models = self.engine.dispatcher, self.get_recorder_health(), {}
        for name, model in dispatcher.models.items():
            error = dispatcher.failures.get(name) or model.input_error or None
            method, inputs = get_type_name(self.engine.deployments[name].model), sorted(model.sources)
            models[name] = messages.ModelHealth(
                valid=not error,
                reason=error,
                method=method,
                sources=inputs,
                warning=model.input_warning or UNSET,
                forecast=model.forecast_target or UNSET,
            )
        groups = {"source": sources, "model": models, "recorder": {"record": record} if record else {}}
        reasons = [
            messages.Reason(f"{group}_invalid", f"{name}: {health.reason}")
            for group, members in groups.items()
            for name, health in members.items()
            if not health.valid
        ]
        report = messages.HealthReport(t=now, sources=sources, models=models, record=record)
        return report.with_reason(messages.join_reasons(reasons))

    def publish_report(self, now: float) -> None:
        """Send the report for time `now` on `health/`, if it has a subscriber."""
        if self._publisher.has_subscriber(topic := HEALTH.format_topic()):
            self._publisher.send(topic, self.create_report(now))
        else:
            self._publisher.allocate_seq(topic)

    def _describe_source(self, source: SourcePipeline, now: float) -> messages.SourceHealth:
        activity, lag = self._activities[source.name], self._get_lag(source.name, now)
        recent_flags = source.fault_flags if now - activity.fault_at <= FAULT_HOLD_TIME else ()
        channels, remedy = [], None
        connection = source.connection
        stream_channels = connection.stream.channels if connection else ()
        analyses = (
            list_channel_analyses(source.name, connection, self.engine.dispatcher.models)
            if connection
            else []
        )
        values = connection.last_values[-1].tolist() if connection else []
        profile = source.stream and source.stream.profile
        recorded_only = set(profile.recorded_only if profile else ())
        change_times = connection.quality.list_change_times() if connection else []
        columns = stream_channels, chain(recent_flags, repeat(0)), analyses, values, change_times
        for channel, flags, analysis, value, changed in zip(*columns, strict=False):
            faults = {flag: fault for flag, fault in FAULTS.items() if flags & flag} if flags else {}
            remedy = remedy or next((get_remedy(flag, channel.kind) for flag in faults), None)
            fields: dict[str, Any] = {
                "name": channel.name,
                "kind": channel.kind,
                "unit": channel.unit,
                "type": channel.type,
            }
            texts, codes = [f.text for f in faults.values()], [f.code for f in faults.values()]
            fields |= {
                "analysis": analysis,
                "value": value if math.isfinite(value) else None,
                "changed": changed,
                "recorded_only": channel.kind == "other" and channel.name in recorded_only,
            }
            channels.append(messages.ChannelHealth(**fields, faults=texts, fault_codes=codes))
        stages = connection.stream_stages if connection else ()
        gaze_layouts = (stage.channels.layout for stage in stages if isinstance(stage, GazeEventDetector))
        return messages.SourceHealth(
            state=activity.state,
            valid=activity.state == "ok",
            reason=activity.reason or None,
            remedy=remedy,
            nominal_rate=source.stream and source.stream.rate,
            rate=source.clock.rate,
            samples=source.sample_count,
            gaps=source.clock.gap_count,
            clock_steps=source.clock.step_count,
            lost=source.lost_count,
            synchronised=source.is_synchronised and abs(lag or 0) < MAX_TIMESTAMP_LAG,
            lag=lag,
            still=source.list_constant_channels(1.0),
            channels=channels,
            gaze=next(gaze_layouts, UNSET),
        )


def _classify_source_state(source: SourcePipeline, activity: _SourceActivity, now: float) -> tuple[str, str]:
    """Return the state of `source` at time `now`, and its reason."""
    if (stream := source.stream) is None:
        return ("missing", source.notice) if source.notice else ("waiting", "not connected yet")
    if source.config_error:
        return "misconfigured", source.config_error
    timeout = get_stale_timeout(stream)
    if stream.sample_rate:  # Samples that are sent in packets arrive further apart than their timestamps are.
        timeout = max(timeout, 2 * min(source.clock.packet_delay, MAX_PACKET_TIME))
    if now - activity.received_at > (0 if source.is_disconnected else timeout):
        verb = "are arriving" if source.sample_count else "have arrived"
        return "stale", f"No samples {verb}. {source.notice}".strip()
    if source.notice:
        return "degraded", source.notice
    if not source.sample_count and timeout < math.inf:
        return "waiting", "connected, but no samples yet"
    if (rate := source.clock.rate) and abs(rate / stream.rate - 1) > RATE_TOLERANCE:
        return "degraded", f"It claims {stream.rate:g} Hz but runs at {rate:.3g} Hz."
    if now - activity.fault_at <= FAULT_HOLD_TIME:
        return "degraded", source.last_fault
    if source.clock.link_delay > MAX_LINK_DELAY:
        return "degraded", f"The link is congested: samples arrive over {MAX_LINK_DELAY:g} s late."
    if source.is_overrun:
        return "degraded", "The models cannot keep up, and skip its samples."
    if source.is_synchronised:
        return "ok", ""
    return "degraded", "It is aligned by arrival only. Stamp with local_clock(), and open UDP 16572-16603."
