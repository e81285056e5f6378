"""Finds the signals of one recording, and prepares each for measuring."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...bus.streams import BUTTON, PAUSE, Channel
from ...core.control_scale import describe_missing_scale, get_control_scale
from ...core.units import get_conversion_factor
from ...dsp.beat_edits import BeatEdit
from ...dsp.kinds.breathing_rate import BREATHING_RATE_RANGE
from ...dsp.kinds.heart_rate import HEART_RATE_RANGE
from ...dsp.kinds.registry import get_kind
from ..data.corrections import matches_channel, read_corrections
from ..data.corrector import list_correction_warnings
from ..execution.sessions import FlightSession
from .channels import ControlSignal, LevelSignal, ParameterSignal
from .gaze import GazeSignal
from .heart import HEART_RATE, HeartSignal
from .options import Target
from .physiology import BREATHING_RATE, BreathingSignal, EegSignal, FeatureSignal, SkinSignal, get_skin_unit
from .playback import ConfiguredSources
from .results import GAZE_TICK, RecordingResults, SourceResults, collect_results
from .samples import ChannelRequest, ChannelSums, sum_channels
from .segments import Selection, Span, create_edges, merge_spans, select_spans, subtract_spans
from .signal import Column, MeasuredSignal, format_identifier, format_unit_suffix

DEFAULT_CONTROL_GAP = 0.02
"""As a fraction of the axis's full deflection."""
_DEVICE_RATES = {
    "heart_rate": ("heart", HEART_RATE, HEART_RATE_RANGE),
    "breathing_rate": ("breathing", BREATHING_RATE, BREATHING_RATE_RANGE),
}
_KIND_ORDER = ("ecg", "rr", "ppg", "heart_rate", "resp", "breathing_rate", "eda", "eeg", "gaze", "control")
"""Of signals with the same columns, the earliest gets their plain names. A foot comes after a hand."""


class SignalRequest(NamedTuple):
    """What to prepare, beyond the signals of known kinds."""

    targets: Sequence[Target] = ()
    control_gap: float | None = None
    """In the unit of each axis. None selects `DEFAULT_CONTROL_GAP`."""
    control_scales: Mapping[str, float] = {}
    """The full deflection of axes in their own units, by case-folded name."""
    is_time_course: bool = True
    """Whether to omit control activity, and to take skin conductance from its samples."""


class MeasuredRecording:
    """The results and corrections of `session`. The constructor runs the stages, or reads the cache.

    `channel_keys` names further channels to measure.
    """

    def __init__(
        self, session: FlightSession, sources: ConfiguredSources = None, channel_keys: Sequence[str] = ()
    ) -> None:
        self._session, self._sources, self._channel_keys = session, sources, channel_keys
        self.corrections = read_corrections(session.flight.path)
        self.results, self.warnings = session.compute_cached(
            collect_results, RecordingResults, [sources, channel_keys]
        )
        self.edges = np.empty(0)
        self.signals: list[MeasuredSignal] = []
        self._excluded_spans: dict[tuple[str, str], list[Span]] = {}

    def list_channels(self) -> list[tuple[str, Channel]]:
        """Return each channel with the name of its source."""
        return [
            (name, channel) for name, source in self.results.sources.items() for channel in source.channels
        ]

    def prepare_signals(self, spans: Iterable[Span], request: SignalRequest) -> None:
        """Set `signals`, which can then measure any union of `spans`."""
        exclusions = [(span.start, span.end) for span in self.corrections.exclusions]
        self.edges = create_edges([*spans, *exclusions], self.results.duration)
        self._excluded_spans.clear()
        signals = [*self._create_stage_signals(request), *self._create_sample_signals(request)]
        ranks = {kind: rank for rank, kind in enumerate(_KIND_ORDER)}
        feet = {(s, c.name) for s, c in self.list_channels() if "foot" in (c.role or c.name).casefold()}
        signals.sort(
            key=lambda pair: (ranks.get(pair[0], len(ranks)), (pair[1].source, pair[1].channel_name) in feet)
        )
        self.signals = self._promote_working_heart_signal([signal for _, signal in signals])
        _assign_prefixes(self.signals)
        self._check_corrections()
        self._check_sample_rates()
        self.warnings += [
            f"{'.'.join(filter(None, (name, channel)))} is invalid for most of the recording: {reason}."
            for name, source in self.results.sources.items()
            for channel, reason in source.persistent_faults.items()
        ]

    def select_spans(self, signal: MeasuredSignal, spans: Sequence[Span]) -> Selection:
        """Return the parts of `spans` that are not excluded for `signal`."""
        if (key := (signal.source, signal.channel_name)) not in self._excluded_spans:
            names = self._list_channel_names(signal)
            exclusions = (
                s for name in names for s in self.corrections.select_exclusions(signal.source, name)
            )
            self._excluded_spans[key] = merge_spans((span.start, span.end) for span in exclusions)
        return select_spans(self.edges, subtract_spans(spans, self._excluded_spans[key]))

    def _list_channel_names(self, signal: MeasuredSignal) -> list[str]:
        """Return the channels from which `signal` is computed: several for gaze, and for the mean of an EEG."""
        channels = () if signal.channel_name else self.results.sources[signal.source].channels
        return [signal.channel_name, *(channel.name for channel in channels if channel.kind == signal.group)]

    def _create_stage_signals(self, request: SignalRequest) -> Iterator[tuple[str, MeasuredSignal]]:
        """Yield the kind and the signal of each channel or stream that a stage has analysed."""
        for name, source in self.results.sources.items():
            if GAZE_TICK in source.series:
                yield "gaze", GazeSignal(name, source, self.edges)
            for channel_name in source.series.get("eeg", ()):
                yield "eeg", EegSignal(name, channel_name, source, self.edges)
            for channel in source.channels:
                if channel.kind not in _DEVICE_RATES and (
                    channel.kind != "eda" or not request.is_time_course
                ):
                    yield from (
                        (channel.kind, s) for s in self._create_channel_signals(name, source, channel)
                    )

    def _create_channel_signals(
        self, name: str, source: SourceResults, channel: Channel
    ) -> Iterator[MeasuredSignal]:
        for output in get_kind(channel.kind).outputs:
            if channel.name not in source.series.get(output.name, ()):
                continue
            if output.name == "heart":
                edits = self.corrections.select_beat_edits(name, channel)
                yield HeartSignal(
                    name, channel.name, source.get_columns("beat", channel.name), edits, self.edges
                )
            elif signal_type := {"breathing": BreathingSignal, "skin": SkinSignal}.get(output.name):
                yield signal_type(name, channel, source, self.edges)
            else:
                features = source.get_columns(output.name, channel.name)
                yield FeatureSignal(name, channel.name, output, features, self.edges)

    def _create_sample_signals(self, request: SignalRequest) -> Iterator[tuple[str, MeasuredSignal]]:
        """Yield the kind and the signal of each channel that is measured from its samples."""
        selected = [
            (channel.kind, *pair)
            for source, channel in self.list_channels()
            for pair in self._request_sums(source, channel, request)
        ]
        if not selected:
            return
        origin, requests = self.results.origin, [item[1] for item in selected]
        settings = self._sources, requests, (self.edges + origin).tolist(), origin + self.results.duration
        all_sums, _ = self._session.compute_cached(sum_channels, list[ChannelSums], settings)
        for (kind, _, create_signal), sums in zip(selected, all_sums, strict=True):
            yield kind, create_signal(sums)

    def _request_sums(
        self, source: str, channel: Channel, request: SignalRequest
    ) -> Iterator[tuple[ChannelRequest, Callable[[ChannelSums], MeasuredSignal]]]:
        """Yield each request for sums of `channel`, with the function that makes a signal of them."""
        name, kind = channel.name, channel.kind
        if kind in _DEVICE_RATES:
            group, column, (low, high) = _DEVICE_RATES[kind]
            gain = get_conversion_factor(channel.unit, "bpm") or 1.0
            yield (
                ChannelRequest(source, name, valid_range=(low / gain, high / gain)),
                partial(LevelSignal, group, source, channel, [column], gain=gain),
            )
        elif kind == "rr" and name not in self.results.sources[source].series.get("heart", ()):
            # Intervals at a fixed sample rate repeat, so they give the heart rate but no variability.
            rates = ChannelRequest(source, name, is_beat_interval=True, valid_range=HEART_RATE_RANGE)
            yield rates, partial(LevelSignal, "heart", source, channel, [HEART_RATE])
        elif kind == "eda" and request.is_time_course:
            unit, gain = get_skin_unit(channel), get_kind("eda").get_gain(channel.unit)
            column = Column(f"skin_conductance{format_unit_suffix(unit)}", unit, "Skin conductance.")
            yield (
                ChannelRequest(source, name),
                partial(LevelSignal, "skin", source, channel, [column], gain=gain),
            )
        targets = {t.label: t.value for t in request.targets if matches_channel(t.channel, source, name)}
        is_named = targets or any(matches_channel(key, source, name) for key in self._channel_keys)
        is_state = channel.type in (BUTTON, PAUSE) or name == "replay"
        if (is_named and kind != "eeg") or (kind in ("control", "flight") and not is_state):
            gap, create_signal = None, partial(ParameterSignal, source, channel, targets=targets)
            if kind == "control" and not request.is_time_course:
                scale = get_control_scale(name, channel.unit, request.control_scales)
                gap = request.control_gap or DEFAULT_CONTROL_GAP * (scale or 1)
                has_scale = bool(request.control_gap or scale)
                create_signal = partial(self._create_control_signal, source, channel, targets, has_scale)
            yield ChannelRequest(source, name, tuple(sorted(set(targets.values()))), gap), create_signal

    def _create_control_signal(
        self, source: str, channel: Channel, targets: Mapping[str, float], has_scale: bool, sums: ChannelSums
    ) -> ControlSignal:
        """Return the signal of an axis. Without `has_scale`, its activity needs values that fit -1 to 1."""
        signal = ControlSignal(source, channel, sums, targets)
        if not has_scale and (error := describe_missing_scale(channel.name, channel.unit, *sums.value_range)):
            signal.activity_reason = "needs --control-scale"
            self.warnings.append(f"{error} Its activity is not measured.")
        return signal

    def _check_sample_rates(self) -> None:
        """Add a warning for each channel that is too slow for the stage of its kind."""
        for name, channel in self.list_channels():
            kind, source = get_kind(channel.kind), self.results.sources[name]
            is_analysed = any(channel.name in by_channel for by_channel in source.series.values())
            if kind.create_stage and not is_analysed and source.sample_rate < kind.min_rate:
                problem = (
                    f"has {source.sample_rate:.3g} Hz, and {kind.name} needs {kind.min_rate:g} Hz or more"
                )
                self.warnings.append(f"{name}.{channel.name} is not measured: it {problem}.")

    def _promote_working_heart_signal(self, signals: list[MeasuredSignal]) -> list[MeasuredSignal]:
        """Move the first heart signal that is valid for half as long as the best one to the front."""
        full_span = [(0.0, self.results.duration)]
        seconds = {
            s: s.get_valid_seconds(self.select_spans(s, full_span)) for s in signals if s.group == "heart"
        }
        first = next((signal for signal in seconds if seconds[signal] >= max(seconds.values()) / 2), None)
        return sorted(signals, key=lambda signal: signal is not first)

    def list_applied_edits(self) -> set[BeatEdit]:
        """Return the corrected beats that changed one of `signals`."""
        return {e for s in self.signals if isinstance(s, HeartSignal) for e in s.beats.applied_edits}

    def _check_corrections(self) -> None:
        """Add a warning for the corrections that have no effect."""
        applied = self.list_applied_edits()
        channels = [(source, channel.name) for source, channel in self.list_channels()]
        channels += [(source, "") for source in self.results.sources]
        self.warnings += list_correction_warnings(self.corrections, applied, channels)
        spans, duration = [*self.corrections.exclusions, *self.corrections.intervals], self.results.duration
        starts = [*(span.start for span in spans), *(edit.time for edit in applied)]
        if late := [t for t in starts if t >= duration]:
            problem = f"{len(late)} corrections begin after the recording's end at {duration:.0f} s"
            self.warnings.append(f"{problem}, such as at {late[0]:g} s. Give seconds from its first sample.")


def _assign_prefixes(signals: Sequence[MeasuredSignal]) -> None:
    """Give each signal the shortest prefix with which its group and its columns have unique names."""
    used: set[str] = set()
    for index, signal in enumerate(signals):
        names = {signal.group, *(column.name for column in signal.columns)}
        is_named_after_channel = signal.group == format_identifier(signal.channel_name)
        own_name = signal.source if is_named_after_channel else signal.channel_name or signal.source
        candidates = own_name, f"{signal.source} {own_name}", f"{own_name} {index + 1}"
        prefixes = "", *(f"{format_identifier(candidate)}_" for candidate in candidates)
        signal.prefix = next(p for p in prefixes if used.isdisjoint(p + name for name in names))
        used.update(signal.prefix + name for name in names)
