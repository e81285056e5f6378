"""What `pilotd check` finds in the consecutive health reports of one source."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from ...bus.messages import ChannelHealth, SourceHealth
from ...bus.streams import BUTTON, PAUSE
from ...dsp.kinds.registry import get_kind
from ...dsp.quality.checker import FAULTS, FLAG_BY_CODE, FLAT, MOTION, PAUSED, get_quality_limits, get_remedy
from ..engine.channel_usage import OPERATIONS

REPORT_INTERVAL = 0.5
"""Seconds between two reports."""
MAX_FAULT_FRACTION = 0.3
"""The fraction of reports that may show a transient fault, such as one movement."""
MIN_SAMPLE_COUNT = 3
"""The number of new samples from which a channel can count as constant."""
MIN_WAVEFORM_RATE = 20.0
"""In Hz. A slower channel of no known kind, such as a temperature, may hold a non-zero value."""
MAX_LISTED_NAMES = 8

_METADATA_NAME = re.compile(r"(?i)seq|count|time|stamp|index|packet|package|sample|frame|battery")
"""Matches the channels that change even if the sensor is dead."""
_ELECTRODE_TYPES = ("eeg", "emg", "eog", "exg")
_PAUSED = FAULTS[PAUSED]


class SourceReview:
    """Evaluates `history`, the reports of one source. Each method yields lines for the operator."""

    def __init__(self, history: Sequence[SourceHealth]) -> None:
        self._history, self._last = history, history[-1]
        self._seconds = REPORT_INTERVAL * len(history)
        self._is_connected = self._last.state in ("ok", "degraded")
        self._is_paused = any(_PAUSED.code in channel.fault_codes for channel in self._last.channels)
        self._constant_columns = self._find_constant_columns()
        self._faults = self._find_persistent_faults() if self._is_connected else {}
        self._dead_columns = self._find_dead_columns() if self._is_connected and not self._is_paused else []

    def find_problems(self) -> Iterator[str]:
        """Yield each reason for a no-go, with its remedy."""
        if not self._is_connected:
            yield self._last.reason or self._last.state
            return
        for description, names in self._faults.items():
            yield f"{_join_names(names)}: {description}"
        reasons = [health.reason for health in self._history if health.reason not in (None, "", _PAUSED.text)]
        if not self._faults and len(reasons) > MAX_FAULT_FRACTION * len(self._history):
            yield reasons[-1]
        faulty_names, findings = set(chain(*self._faults.values())), []
        for channel in (self._last.channels[column] for column in self._dead_columns):
            if channel.name not in faulty_names:
                remedy = get_remedy(FLAT, channel.kind)
                if channel.kind == "other":
                    remedy += ' If it is a control at rest, set kind = "control".'
                findings.append((channel.name, f"it has not changed during the check. {remedy}"))
        yield from _group_names(findings)

    def describe_analysed(self) -> Iterator[str]:
        """Yield the channels from which the daemon computes results, with those results."""
        return _group_names((c.name, ", ".join(c.analysis)) for c in self._last.channels if c.analysis)

    def describe_recorded_only(self) -> Iterator[str]:
        """Yield the other channels, with the reason why nothing analyses them."""
        channels = (c for c in self._last.channels if not c.analysis)
        return _group_names((c.name, self._explain_missing_analysis(c)) for c in channels)

    def describe_unchecked(self) -> Iterator[str]:
        """Yield what the reports can neither confirm nor refute."""
        if not self._is_connected:
            return
        last, duration = self._last, f"{self._seconds:g} s"
        if self._is_paused:
            yield "the simulator's data, since it is paused"
        elif last.samples - self._history[0].samples < (MIN_SAMPLE_COUNT if last.nominal_rate else 1):
            yield f"whether it responds, since it sent {last.samples - self._history[0].samples} samples in {duration}"
        else:
            faulty_names = set(chain(*self._faults.values()))
            channels = (
                last.channels[column] for column in sorted(self._constant_columns - {*self._dead_columns})
            )
            findings = [
                (c.name, self._explain_constant(c))
                for c in channels
                if c.name not in faulty_names and c.type != PAUSE
            ]
            yield from _group_names(findings)
        if last.nominal_rate and not last.rate and any(map(_is_sensor, last.channels)):
            yield f"its real rate, which {duration} did not measure"
        if names := [c.name for c in last.channels if self._seconds <= _get_noise_delay(c)]:
            yield f"{_join_names(names)}: noise, which can take over {duration} to be flagged"

    def _explain_constant(self, channel: ChannelHealth) -> str:
        limits, finding = get_quality_limits(channel.kind), f"constant for {self._seconds:g} s"
        if self._seconds < (timeout := limits.max_flat_timeout or limits.flat_timeout) < 600:
            return f"{finding}, which may be normal. --seconds {timeout + 10:g} detects a flat signal"
        return finding if _is_sensor(channel) else f"{finding}. Operate it during the check to test it"

    def _explain_missing_analysis(self, channel: ChannelHealth) -> str:
        kind, rate = get_kind(channel.kind), self._last.nominal_rate or 0
        if kind.name == "other":
            return "its device profile only records it" if channel.recorded_only else "no known kind"
        if rate < kind.min_rate:
            actual = f"{rate:g} Hz" if rate else "no fixed rate"
            return f"{kind.name} needs at least {kind.min_rate:g} Hz, and the stream has {actual}"
        if kind.create_stream_stage and not kind.outputs:
            return f"no {kind.name} events. Complete the source's {kind.name} table"
        return f"{kind.name}, which no stage or model reads"

    def _find_persistent_faults(self) -> dict[str, list[str]]:
        """Return the channel names by description and remedy. A paused simulator is no fault."""
        faults = [
            [(FLAG_BY_CODE[code], c.name, c.kind) for c in health.channels for code in c.fault_codes]
            for health in self._history
        ]
        names_by_fault: dict[str, list[str]] = {}
        current_faults, max_count = set(faults[-1]), MAX_FAULT_FRACTION * len(faults)
        for (flag, name, kind), count in Counter(chain(*faults)).items():
            is_persistent = count > max_count or (flag != MOTION and (flag, name, kind) in current_faults)
            if is_persistent and flag != PAUSED:
                names_by_fault.setdefault(f"{FAULTS[flag].text}. {get_remedy(flag, kind)}", []).append(name)
        return names_by_fault

    def _find_constant_columns(self) -> set[int]:
        """Return the columns whose value did not change between the first report that has one and the last."""
        width = len(self._last.channels)
        reports = [
            health
            for health in self._history
            if len(health.channels) == width and any(c.value is not None for c in health.channels)
        ]
        if not reports or reports[-1].samples - reports[0].samples < MIN_SAMPLE_COUNT:
            return set()
        states = ([(c.value, c.changed) for c in health.channels] for health in reports)
        return {column for column, series in enumerate(zip(*states, strict=True)) if len(set(series)) == 1}

    def _find_dead_columns(self) -> list[int]:
        """Return the constant columns that must vary, alone or as a group."""
        last, channels = self._last, self._last.channels
        still_names = set(last.still).intersection(*(health.still for health in self._history))
        dead_columns = {
            column
            for column, c in enumerate(channels)
            if c.name in still_names and get_quality_limits(c.kind).when_constant == "no-go"
        }
        # The untyped channels of a joystick or a switch panel are at rest, and not dead.
        is_input_device = any(_is_axis(c) or OPERATIONS in c.analysis for c in channels if c.kind != "marker")
        sensors = [
            column
            for column, c in enumerate(channels)
            if _is_sensor(c)
            and not (c.kind == "other" and (is_input_device or _METADATA_NAME.search(c.name)))
        ]
        groups = [list(chain(*last.gaze.eyes))] if last.gaze else []
        if last.nominal_rate:
            groups += [sensors, [i for i in sensors if channels[i].type.casefold() in _ELECTRODE_TYPES]]
            groups.append([i for i in sensors if channels[i].kind == "eeg"])
        for group in filter(self._constant_columns.issuperset, groups):
            members = [channels[column] for column in group]
            if all(c.value == 0 for c in members) or any(map(self._must_vary, members)):
                dead_columns.update(group)
        return sorted(dead_columns)

    def _must_vary(self, channel: ChannelHealth) -> bool:
        """Return whether a constant non-zero value is a fault. A parked aircraft and calm skin can hold one."""
        is_waveform = (self._last.nominal_rate or 0) >= MIN_WAVEFORM_RATE
        return channel.kind in ("gaze", "eeg") or (channel.kind == "other" and is_waveform)


def _is_axis(channel: ChannelHealth) -> bool:
    return get_kind(channel.kind).is_control_axis and channel.type != BUTTON


def _is_sensor(channel: ChannelHealth) -> bool:
    """Return whether `channel` is a measurement, as opposed to a control, a switch or a marker."""
    return not (channel.kind == "marker" or channel.type in (BUTTON, PAUSE) or _is_axis(channel))


def _get_noise_delay(channel: ChannelHealth) -> float:
    """Return the seconds that the quality rules may need to flag noise or hum in `channel`."""
    return {"ecg": 3.0, "eda": 3.0, "resp": 8.0}.get(
        get_quality_limits(channel.kind).waveform_rules or "", 0.0
    )


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def _group_names(findings: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Yield "NAMES: TEXT" for each distinct text in the (name, text) pairs `findings`."""
    names_by_text: dict[str, list[str]] = {}
    for name, text in findings:
        names_by_text.setdefault(text, []).append(name)
    return (f"{_join_names(names)}: {text}" for text, names in names_by_text.items())
