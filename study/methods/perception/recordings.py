"""Trials from the warnings in recordings, extracted by the code that tracks them live."""

import logging
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ....bus.publisher import Sink
from ....bus.warning_markers import CUT_OFF, EXCLUSION_TEXTS, WarningRecord
from ....core.errors import InputError
from ....daemon.config.loader import DaemonConfig
from ....daemon.engine.deployment import Deployment
from ....daemon.engine.sinks import NullSink
from ....daemon.replay.samples import SampleReplay
from ....daemon.replay.track_mapping import map_all_tracks, map_configured_tracks
from ....drivers.files.recording import Recording
from ....drivers.settings import Driver
from ....models.perception.gaze_features import GazeWindow
from ....models.perception.model import MIN_TRACKED_FOR_MISSED
from ....models.perception.network import PREDICTION_INTERVAL
from ....models.perception.warning_tracker import (
    MAX_ACTIVE_WARNINGS,
    ActiveWarning,
    WarningMarkers,
    WarningTracker,
)
from ....models.windowed.recipe import SignalSettings
from ...data.corrector import (
    EXCLUDED_REASON,
    ChannelKey,
    find_origin,
    list_assigned_channels,
    read_exclusions,
)
from ...data.panel_trials import describe_excluded_trials
from ...execution.sessions import SessionRunner, Sessions
from .windows import KEY_PRESS_MARGIN, WarningTrial

log = logging.getLogger(__name__)

_UNTRACKED = "with tracking lost"


class _TrialCollector(WarningTracker):
    """A recognizer that keeps each warning's gaze. It is also its own factory."""

    requires_all_inputs = True
    signals: tuple[SignalSettings, ...] = ()

    def __init__(self, markers: WarningMarkers) -> None:
        super().__init__(markers, None, NullSink())
        self._first_windows: dict[tuple[str, float], tuple[GazeWindow, float]] = {}
        """The gaze from each warning's onset and its tracked fraction, by id and onset."""
        self._late_windows: dict[tuple[str, float], GazeWindow] = {}
        """The gaze before each acknowledgement that came after the first window."""

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> WarningTracker:
        return self

    def discard_old_records(self) -> None:
        """Keep all records, since a later marker may extend a span or exclude a warning."""

    def process_marker(self, t: float, source: str, text: str) -> None:
        super().process_marker(t, source, text)
        for record in self.matcher.warnings[-MAX_ACTIVE_WARNINGS:]:
            seconds = t - record["onset"]
            if record["acknowledged"] == seconds and seconds - KEY_PRESS_MARGIN > self.markers.window:
                gaze = self.get_gaze_window(record, seconds - KEY_PRESS_MARGIN)
                self._late_windows[record["id"], record["onset"]] = gaze

    def process_warning(self, warning: ActiveWarning, seconds: float, is_final: bool) -> None:
        key = warning["id"], warning["onset"]
        if (is_final or seconds >= self.markers.window) and key not in self._first_windows:
            seconds = min(seconds, self.markers.window)
            tracked = self.compute_tracked_fraction(warning, seconds)
            self._first_windows[key] = self.get_gaze_window(warning, seconds), tracked

    def flush_warnings(self) -> None:
        """Take the gaze of each warning whose end marker arrived too late in the recording for its last step."""
        for warning in self._warnings:
            if (record := self.get_record(warning))["end"] is not None:
                self.process_warning(warning, max(self.matcher.get_span(record), PREDICTION_INTERVAL), True)

    def create_trial(self, record: WarningRecord) -> WarningTrial | str:
        """Return the trial of `record`, or else the reason why it has none."""
        key = record["id"], record["onset"]
        if (exclusion := self.matcher.get_exclusion(record)) or key not in self._first_windows:
            return EXCLUSION_TEXTS[exclusion or CUT_OFF]
        gaze, tracked = self._first_windows[key]
        # The same interval is checked for both labels, so that exclusion does not depend on the label.
        if tracked < MIN_TRACKED_FOR_MISSED:
            return _UNTRACKED
        if (acknowledged := self.matcher.get_acknowledgement(record)) is None:
            return WarningTrial("", gaze, False)
        return WarningTrial("", self._late_windows.get(key, gaze), True, acknowledged)


class _RecordedWarnings(NamedTuple):
    trials: list[WarningTrial]
    """Without their participant."""
    spans: list[tuple[float, float]]
    """The start and end of each trial, in seconds from the recording's first sample."""
    excluded_counts: dict[str, int]
    """The number of warnings without a trial, by reason."""
    channels: list[ChannelKey]
    """Those of gaze and of markers."""


def _extract_trials(
    recording: Recording, markers: WarningMarkers, sources: Mapping[str, Driver] | None
) -> _RecordedWarnings:
    collector = _TrialCollector(markers)
    tracks = map_configured_tracks(recording, sources) if sources else map_all_tracks(recording)
    replay = SampleReplay(
        recording.path, tracks, {"warnings": Deployment(collector)}, run_channel_stages=False
    )
    replay.run(NullSink(), reports_health=False)
    collector.flush_warnings()
    origin, matcher = find_origin(recording), collector.matcher
    trials, spans, excluded_counts = [], [], Counter[str]()
    for record in matcher.warnings:
        if isinstance(trial := collector.create_trial(record), str):
            excluded_counts[trial] += 1
        else:
            trials.append(trial)
            spans.append((start := record["onset"] - origin, start + matcher.get_span(record)))
    channels = [
        (name, item.name) for name, item in list_assigned_channels(tracks) if item.kind in ("gaze", "marker")
    ]
    return _RecordedWarnings(trials, spans, dict(excluded_counts), channels)


def read_recorded_trials(
    sessions: Sessions,
    markers: WarningMarkers,
    config: DaemonConfig | None,
    runner: SessionRunner | None = None,
    invalid_counts: Counter[str] | None = None,
    excluded_counts: Counter[str] | None = None,
) -> list[WarningTrial]:
    """Return a trial for each usable warning. One that was acknowledged within its span is perceived.

    The others are added to `excluded_counts` by reason. If `invalid_counts` is given, those with too little
    tracking are added to it instead.
    """
    runner, trials, sources = runner or SessionRunner(), [], config and config.sources
    excluded_counts = Counter() if excluded_counts is None else excluded_counts
    results = [
        (flight, warnings, exclusions)
        for flight, warnings in runner.read_recordings(
            _extract_trials, _RecordedWarnings, sessions, markers, sources
        )
        if (exclusions := read_exclusions(flight, warnings.channels, runner))
    ]
    runner.report_exclusions(results)
    for flight, (flight_trials, spans, counts, _), exclusions in results:
        for reason, count in counts.items():
            log.warning("%s: warnings left out: %d %s", flight.path, count, reason)
            if reason == _UNTRACKED and invalid_counts is not None:
                invalid_counts["tracking lost"] += count
            else:
                excluded_counts[reason] += count
        for trial, span in zip(flight_trials, spans, strict=True):
            # The whole span is checked for both labels, so that exclusion does not depend on the label.
            if exclusions.overlaps(*span):
                excluded_counts[EXCLUDED_REASON] += 1
            else:
                trials.append(replace(trial, participant=flight.participant, file=str(flight.path)))
    if not trials and excluded_counts:
        raise InputError(
            f"No warning can be used. {describe_excluded_trials(excluded_counts)[0]} Record more."
        )
    if not trials:
        remedy = f"Its marker is {markers.onset!r}; change that with --warning."
        raise InputError(f"No recording has a tracked warning. {remedy}")
    return trials
