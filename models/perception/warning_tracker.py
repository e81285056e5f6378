"""Tracks each warning from its onset marker to the end of its span, and collects the gaze in that interval."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, TypedDict

import msgspec
import numpy as np

from ...bus.messages import BlinkEvent, FixationEvent, Header, MarkerEvent, OperationEvent, SaccadeEvent
from ...bus.publisher import Sink
from ...bus.streams import Stream
from ...bus.warning_markers import (
    ACKNOWLEDGEMENT_KEYWORD,
    ONSET_KEYWORD,
    WarningMatcher,
    WarningRecord,
    create_matcher_state,
    match_keyword,
)
from ...dsp.gaze.events import GazeTick, NominalGazeEvent
from ..event_recognizer import EventRecognizer
from ..recognizer import Chunk
from .gaze_features import GazeWindow
from .network import DEFAULT_WINDOW, PREDICTION_INTERVAL

PUPIL_BASELINE_SECONDS = 2.0
"""The interval before the onset from which the pupil's baseline is taken."""
GAZE_EVENT_DELAY = 0.2
"""Seconds to wait for the gaze events up to a given time to be detected."""
MAX_BLINK_FRACTION = 0.1
"""The fraction of a window up to which blinks count as tracked. More indicates intermittent tracking loss."""
END_MARKER_TIMEOUT = 3.0
"""Seconds to wait for the end marker of a warning after its announced duration."""
MAX_ACTIVE_WARNINGS = 32
_COLUMN_COUNTS = {"fixation": 4, "saccade": 4, "blink": 2, "glance": 5}
"""The length of a history row, by the kind of gaze event."""


class WarningMarkers(msgspec.Struct, frozen=True):
    """The keywords of the onset and acknowledgement markers, and the most seconds of gaze in one prediction.

    A marker is its keyword, in any letter case, and optionally an area: "warning:engine". The fields are keys of
    the model file.
    """

    onset: str = ONSET_KEYWORD
    acknowledgement: str = ACKNOWLEDGEMENT_KEYWORD
    window: Annotated[float, msgspec.Meta(ge=1, le=120)] = DEFAULT_WINDOW

    def parse_marker(self, text: str) -> tuple[bool, str | None] | None:
        """Return whether the marker `text` is an onset, and its area. Return None if it has neither keyword."""
        match = match_keyword(text, self.onset, self.acknowledgement)
        return match and (match[0] == self.onset, match[1])


class ActiveWarning(TypedDict):
    """The progress of a warning whose span has not ended. `id` is that of its `WarningRecord`."""

    id: str
    onset: float
    area: str | None
    step_count: int
    max_probability: float
    """The highest probability of "perceived" so far."""


def _convert_gaze_event(event: Header) -> dict[str, Any] | None:
    """Return `event` as JSON values for a snapshot. Its `row` has a start, an end and the measures of its kind."""
    match event:
        case GazeTick(t=t, visible=seen):
            row = [t, t, seen, math.nan if event.pupil is None else event.pupil, event.tracked - seen]
            return {"kind": "glance", "row": row, "t": t, "fixation": event.fixation, "areas": event.areas}
        case NominalGazeEvent():
            return _convert_gaze_event(event.event)
        case FixationEvent():
            measures = event.x, event.y
        case SaccadeEvent():
            measures = event.amplitude, event.peak
        case BlinkEvent():
            measures = ()
        case _:
            return None
    return {"kind": event.kind, "row": [event.start, event.start + event.duration, *measures]}


def _clip_to_onset(rows: np.ndarray) -> np.ndarray:
    """Return the `rows` (start, end, ...) that end after time 0, with no start before it."""
    rows = rows[rows[:, 1] > 0]
    rows[:, 0] = np.maximum(rows[:, 0], 0)
    return rows


def _get_key(warning: ActiveWarning | WarningRecord) -> tuple[str, float]:
    """A sender may use an `id` twice."""
    return warning["id"], warning["onset"]


class WarningTracker(EventRecognizer):
    """Calls `process_warning` at each step of each warning. `choice` selects the gaze source, if there are several."""

    state_fields = (*EventRecognizer.state_fields, "_warnings", "_matcher_state", "_history", "_last_glance")
    requires_all_inputs = True

    def __init__(self, markers: WarningMarkers, choice: str | None, sink: Sink, name: str = "") -> None:
        super().__init__(name, sink)
        self.markers, self._selected_source = markers, choice and choice.partition(".")[0]
        self._warnings: list[ActiveWarning] = []
        self._matcher_state = create_matcher_state()
        self._history: dict[str, list[list[Any]]] = {kind: [] for kind in _COLUMN_COUNTS}
        self._last_glance: dict[str, Any] = {"fixation": None, "areas": {}}
        self.open_source("", {})

    @abstractmethod
    def process_warning(self, warning: ActiveWarning, seconds: float, is_final: bool) -> None:
        """Handle `warning` at `seconds` after its onset. `is_final` is true at the end of its span."""

    @property
    def matcher(self) -> WarningMatcher:
        """The spans and acknowledgements of the active and the most recent warnings."""
        markers = self.markers
        return WarningMatcher(self._matcher_state, markers.onset, markers.acknowledgement, markers.window)

    def get_record(self, warning: ActiveWarning) -> WarningRecord:
        """Return what the markers so far state about `warning`."""
        records = reversed(self._matcher_state["warnings"])
        return next(item for item in records if _get_key(item) == _get_key(warning))

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        names = [name for name in sorted(streams) if self._selected_source in (None, name)]
        names = [name for name in names if any(channel.kind == "gaze" for channel in streams[name].channels)]
        self._gaze_source = names[0] if len(names) == 1 else None
        if len(names) > 1:
            self.input_error = f"Sources {' and '.join(names)} both give gaze."
        else:
            self.input_error = "" if names else "No gaze is available."

    @property
    def sources(self) -> set[str]:
        return super().sources | self.watermark_sources

    @property
    def watermark_sources(self) -> set[str]:
        return {self._gaze_source} if self._gaze_source else set()

    def extract_events(self, source: str, chunk: Chunk) -> list[tuple[float, Any]]:
        events, nominal_end = [], None
        for t, event in chunk.events:
            if isinstance(event, MarkerEvent | OperationEvent) and self.matcher.is_relevant(event.label):
                events.append((t - (event.backdated or 0), {"kind": "marker", "label": event.label}))
            elif isinstance(event, FixationEvent | SaccadeEvent) and event.t == nominal_end:
                continue  # It repeats the preceding `NominalGazeEvent`, without its angles.
            elif source == self._gaze_source and (gaze_event := _convert_gaze_event(event)):
                events.append((t, gaze_event))
                nominal_end = event.t if isinstance(event, NominalGazeEvent) else None
        return events

    def process_event(self, t: float, source: str, event: Any) -> None:
        if event["kind"] == "marker":
            self.process_marker(t, source, event["label"])
            self.discard_old_records()
            return
        if event["kind"] == "glance":
            self._last_glance = event
        rows = self._history[event["kind"]]
        rows.append(event["row"])
        start = min([t - 2 * self.markers.window - 30, *(warning["onset"] for warning in self._warnings)])
        while rows[0][1] < start - PUPIL_BASELINE_SECONDS:
            del rows[0]

    def process_marker(self, t: float, source: str, text: str) -> None:
        """Pass the marker `text` to the matcher, and track the warning that it starts, if any."""
        record = self.matcher.add_marker(t, text, source)
        if record and len(self._warnings) < MAX_ACTIVE_WARNINGS:
            self._warnings.append(
                ActiveWarning(
                    id=record["id"], onset=t, area=record["area"], step_count=0, max_probability=0.0
                )
            )

    def discard_old_records(self) -> None:
        """Keep the records of the active warnings, and the last `MAX_ACTIVE_WARNINGS` records."""
        records, active_keys = self._matcher_state["warnings"], set(map(_get_key, self._warnings))
        older = records[:-MAX_ACTIVE_WARNINGS]
        records[:-MAX_ACTIVE_WARNINGS] = [item for item in older if _get_key(item) in active_keys]

    def _get_next_step(self, warning: ActiveWarning) -> tuple[float, float, bool]:
        """Return when the next step of `warning` is due, its seconds from the onset, and whether it is final."""
        record = self.get_record(warning)
        span = max(self.matcher.get_span(record), PREDICTION_INTERVAL)
        seconds = min(PREDICTION_INTERVAL * (warning["step_count"] + 1), span)
        is_final = seconds >= span or bool(record["exclusion"])
        awaits_end = is_final and record["duration"] and record["end"] is None and not record["exclusion"]
        delay = END_MARKER_TIMEOUT if awaits_end else GAZE_EVENT_DELAY
        return warning["onset"] + seconds + delay, seconds, is_final

    @property
    def timer_deadline(self) -> float:
        return min((self._get_next_step(warning)[0] for warning in self._warnings), default=math.inf)

    def on_timer(self) -> None:
        warning = min(self._warnings, key=lambda warning: self._get_next_step(warning)[0])
        _, seconds, is_final = self._get_next_step(warning)
        warning["step_count"] += 1
        if is_final:
            self._warnings.remove(warning)
        self.process_warning(warning, seconds, is_final)

    def _get_history(self, kind: str, onset: float) -> np.ndarray:
        """Return the rows of the gaze events of `kind`, with times relative to `onset`."""
        rows = np.array(self._history[kind], float).reshape(-1, _COLUMN_COUNTS[kind])
        rows[:, :2] -= onset
        return rows

    def compute_tracked_fraction(self, warning: ActiveWarning, seconds: float) -> float:
        """Return the fraction of the first `seconds` of `warning` with gaze. Missing samples count as untracked."""
        rows = self._get_history("glance", warning["onset"])
        _, _, visible, _, blinking = rows[(rows[:, 0] > 0) & (rows[:, 0] <= seconds)].sum(axis=0) / seconds
        return min(1.0, float(visible + min(blinking, MAX_BLINK_FRACTION)))

    def get_gaze_window(self, warning: ActiveWarning | WarningRecord, seconds: float) -> GazeWindow:
        """Return the gaze in the first `seconds` of `warning`, including a fixation that has not ended.

        If `seconds` exceeds the model's window, return the window that ends there.
        """
        onset, last = warning["onset"] + max(0.0, seconds - self.markers.window), self._last_glance
        seconds = min(seconds, self.markers.window)
        fixations, saccades, blinks, glances = (self._get_history(kind, onset) for kind in _COLUMN_COUNTS)
        current = last["fixation"]
        if current and not (len(fixations) and fixations[-1, 0] >= current[0] - onset - 1e-6):
            fixations = np.vstack([fixations, [current[0] - onset, last["t"] - onset, *current[1:]]])
        fixations, saccades, blinks = map(_clip_to_onset, (fixations, saccades, blinks))
        pupil = glances[np.isfinite(glances[:, 3])][:, [0, 3]]
        sizes = pupil[(pupil[:, 0] <= 0) & (pupil[:, 0] > -PUPIL_BASELINE_SECONDS), 1]
        pupil, baseline = (pupil[pupil[:, 0] > 0], float(np.median(sizes))) if len(sizes) else (None, None)
        area, duration = last["areas"].get(warning["area"]), seconds + GAZE_EVENT_DELAY
        window = GazeWindow(duration, fixations, area and tuple(area), saccades, blinks, pupil, baseline)
        return window.truncate(seconds)
