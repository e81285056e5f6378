"""Answers the page's requests about one recording. Times are seconds from its first sample."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any, NamedTuple

import msgspec

from ...bus.streams import Channel
from ...core.errors import InputError
from ...drivers.files.formats import open_recording
from ...drivers.files.recording import Recording
from ..data.corrections import Corrections, get_corrections_path, read_corrections
from ..data.manifest import StudyFlight
from ..execution.codec import compute_key
from ..execution.fingerprint import stat_files
from ..execution.sessions import FlightSession
from ..measures.conditions import list_conditions
from ..measures.options import MeasureOptions
from ..measures.recording import MeasuredRecording
from ..measures.rows import measure_session
from ..measures.signal import format_unit_suffix
from .beats import BASELINE_RADIUS, PEAK_RADIUS, BeatAction, CorrectedBeats, find_peak_time
from .changes import Change, apply_change, get_read_only_reason
from .events import list_event_series
from .lanes import Lane, list_lanes
from .overview import MAX_CHANNELS, Overview
from .spans import SpanSeries, ViewRange

MAX_PIXELS, MAX_VIEW_LANES, MAX_CONDITIONS = 4096, 64, 100
_MIN_VIEW_SECONDS = 1e-3

type Reply = dict[str, Any]
type _Seconds = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]
type _LaneIndex = Annotated[int, msgspec.Meta(ge=0)]


class StateRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Asks for the corrections, unless they are still those of `revision`."""

    revision: str = ""


class ViewRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Asks for what to draw in `lanes`, which are indices."""

    start: _Seconds
    end: _Seconds
    pixel_count: Annotated[int, msgspec.Meta(ge=1, le=MAX_PIXELS)]
    lanes: Annotated[list[_LaneIndex], msgspec.Meta(max_length=MAX_VIEW_LANES)]


class BeatRequest(msgspec.Struct, forbid_unknown_fields=True):
    """Adds, removes or marks the beat at `time`. Marking a marked beat clears the mark."""

    lane: _LaneIndex
    time: _Seconds
    action: BeatAction
    precision: _Seconds = PEAK_RADIUS
    """The seconds by which the pointer may have missed, so that zooming in separates close peaks."""


class _CorrectedState(NamedTuple):
    """What depends on the sidecar."""

    sidecar_status: object
    revision: str
    corrections: Corrections
    beats: dict[tuple[str, int], CorrectedBeats]
    """By source and column."""
    conditions: SpanSeries


class _MemoizedSession(FlightSession):
    """Keeps each function's last result in memory, so that an edit neither hashes nor parses the recording again."""

    results: dict[str, tuple[str, Any, list[str]]]
    get_recording: Callable[[], Recording]

    def compute_cached[T](
        self, function: Callable[..., T], result_type: type[T], settings: Sequence[Any]
    ) -> tuple[T, list[str]]:
        name, key = function.__qualname__, repr(settings)
        if name not in self.results or self.results[name][0] != key:
            # Only the first result goes to the disk cache. Later ones are each for one state of the sidecar.
            session = FlightSession(self.flight, self.get_recording() if name in self.results else None)
            self.results[name] = key, *session.compute_cached(function, result_type, settings)
        _, result, warnings = self.results[name]
        return result, list(warnings)


class ReviewSession:
    """The open recording of `flight`. The constructor analyses it, or reads the cache. Methods are thread-safe."""

    def __init__(self, flight: StudyFlight) -> None:
        options = {"rate": flight.rate, "time_column": flight.time_column, "kinds": flight.kinds}
        get_recording = cache(partial(open_recording, *flight.paths, **options))
        self._flight, self._session = flight, _MemoizedSession(flight)
        self._session.results, self._session.get_recording = {}, get_recording
        recording = MeasuredRecording(self._session)
        self._results, self._warnings = recording.results, recording.warnings
        self._overview = Overview(flight, self._results, get_recording)
        self._series = list_event_series(self._results) | self._overview.index.stored_results
        self._lanes = [
            Lane("spans", "Conditions"),
            *list_lanes(self._results, self._overview.index, self._series),
        ]
        self._state: _CorrectedState | None = None
        self._state_lock, self._measure_lock = threading.RLock(), threading.Lock()

    def close(self) -> None:
        """Release the overview's file."""
        self._overview.close()

    def describe_recording(self) -> Reply:
        """Return the `duration`, the `lanes`, the `warnings`, and any `read_only_reason`."""
        warnings = list(self._warnings)
        for name, source in self._overview.index.sources.items():
            if bin_width := source.levels[0].bin_width:
                warnings.append(
                    f"{name} is very large, so its finest detail is the range in each {bin_width:.2g} s."
                )
            if len(self._results.sources[name].channels) > MAX_CHANNELS:
                warnings.append(f"Only the first {MAX_CHANNELS} channels of {name} can be shown.")
        channels = [self._get_channel(lane) for lane in self._lanes if lane.type == "signal"]
        if channels and all(channel.kind in ("other", "marker") for channel in channels):
            remedy = (
                "Start `pilotd review` with --kind NAME=KIND: a lane's name, and a kind such as ecg or eda."
            )
            warnings.append(f"No channel has a known kind, so there are no beats or measures. {remedy}")
        return {
            "duration": self._results.duration,
            "lanes": self._lanes,
            "warnings": warnings,
            "read_only_reason": get_read_only_reason(self._flight.path),
        }

    def get_state(self, request: StateRequest) -> Reply:
        """Return the sidecar's `revision`. If that is new, add its spans and each heart lane's `doubtful` times."""
        state = self._load_state()
        if state.revision == request.revision:
            return {"revision": state.revision}
        corrections = state.corrections
        return {
            "revision": state.revision,
            "beat_edit_count": len(corrections.beats),
            "exclusions": corrections.exclusions,
            "intervals": corrections.intervals,
            "excluded_spans": [self._list_excluded_spans(lane, corrections) for lane in self._lanes],
            "doubtful": {
                index: state.beats[lane.source, lane.column].doubtful_times.tolist()
                for index, lane in enumerate(self._lanes)
                if lane.has_beats and lane.type == "signal"
            },
        }

    def read_view(self, request: ViewRequest) -> list[Reply]:
        """Return what to draw in each requested lane. Its size depends on the pixels, not on the duration."""
        if request.end - request.start < _MIN_VIEW_SECONDS:
            raise InputError(
                f"end={request.end:g} must exceed start={request.start:g} by {_MIN_VIEW_SECONDS} s."
            )
        view, state = ViewRange(request.start, request.end, request.pixel_count), self._load_state()
        read_source, replies = cache(partial(self._overview.read_source, view=view)), []
        for lane in map(self._get_lane, request.lanes):
            beats = state.beats.get((lane.source, lane.column))
            if lane.type == "spans":
                reply = {"spans": self._series.get(lane.title, state.conditions).select_rows(view)}
            elif beats and lane.type == "intervals":
                reply = beats.describe_intervals(view)
            else:
                reply = self._overview.describe_channel(
                    lane.source, read_source(lane.source), lane.column, view
                )
                reply["beats"] = beats.describe_beats(view) if beats else []
            replies.append(reply)
        return replies

    def edit_beat(self, request: BeatRequest) -> Change:
        """Save and return the change that `request` means. A new ECG beat moves to the nearest peak."""
        lane, time = self._get_lane(request.lane), request.time
        if not (lane.has_beats and 0 <= time <= self._results.duration):
            raise InputError(
                f"{lane.title} can have no beat at {time:g} s. Choose a heart signal, and a time in it."
            )
        if request.action == "add" and self._get_channel(lane).kind == "ecg":
            view = ViewRange(time - BASELINE_RADIUS, time + BASELINE_RADIUS, MAX_PIXELS)
            rows = self._overview.read_source(lane.source, view)
            time = find_peak_time(
                rows.times, rows.high[:, lane.column], time, min(request.precision, PEAK_RADIUS)
            )
        with self._state_lock:
            beats = self._load_state().beats[lane.source, lane.column]
            return self.save_change(beats.plan_change(request.action, time))

    def save_change(self, change: Change) -> Change:
        """Write `change` to the sidecar, and return it."""
        with self._state_lock:
            self._state = None
            apply_change(self._flight.path, change)
        return change

    def compute_measures(self) -> Reply:
        """Return the `columns` and the first `rows` of `pilotd measure`, the `row_count`, and the `warnings`."""
        with self._measure_lock:
            output = measure_session(self._session, None, MeasureOptions())
        columns = []
        for column in output.columns.values():
            stem = column.name.removesuffix(format_unit_suffix(column.unit))
            title = stem.replace("_", " ") + f" ({column.unit})" * (stem != column.name)
            columns.append({"name": column.name, "title": title, "description": column.description})
        return {
            "columns": columns,
            "rows": [row._asdict() for row in output.rows[:MAX_CONDITIONS]],
            "row_count": len(output.rows),
            "warnings": [warning for warning in output.warnings if warning not in self._warnings],
        }

    def _get_lane(self, index: int) -> Lane:
        if index >= len(self._lanes):
            raise InputError(
                f"There is no lane {index}, since there are {len(self._lanes)}. Reload the page."
            )
        return self._lanes[index]

    def _get_channel(self, lane: Lane) -> Channel:
        return self._results.sources[lane.source].channels[lane.column]

    def _list_excluded_spans(self, lane: Lane, corrections: Corrections) -> list[tuple[float, float]]:
        name = self._get_channel(lane).name if lane.source else ""
        return [(span.start, span.end) for span in corrections.select_exclusions(lane.source, name)]

    def _load_state(self) -> _CorrectedState:
        """Return the state for the sidecar as it is now. Another process may have changed it."""
        with self._state_lock:
            status = None
            with suppress(FileNotFoundError):
                status = stat_files([get_corrections_path(self._flight.path)])
            if self._state and self._state.sidecar_status == status:
                return self._state
            corrections, results = read_corrections(self._flight.path), self._results
            beats = {
                (lane.source, lane.column): CorrectedBeats(
                    results, lane.source, self._get_channel(lane), corrections
                )
                for lane in self._lanes
                if lane.has_beats and lane.type == "signal"
            }
            conditions = list_conditions(self._flight, results, corrections, MeasureOptions())
            series = SpanSeries.from_rows((*span, label) for label, spans in conditions for span in spans)
            self._state = _CorrectedState(status, compute_key(corrections), corrections, beats, series)
            return self._state
