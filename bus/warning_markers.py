"""Each cockpit warning's identity, span and outcome, for the presenter, the live model and training."""

import re
from contextlib import suppress
from itertools import takewhile
from typing import Annotated, Literal, TypedDict

import msgspec

ONSET_KEYWORD, ACKNOWLEDGEMENT_KEYWORD, DEFAULT_SPAN = "warning", "ack", 15.0
MAX_SPAN = 120.0
"""Seconds after its onset for which markers apply to a warning."""
END_TOLERANCE = 1.0
"""Seconds by which an end marker may differ from the announced duration."""
ACKNOWLEDGEMENT_TOLERANCE = 0.2
"""Seconds by which an acknowledgement may follow an unannounced end, since one key press may cause both."""

CUT_OFF, HIDDEN, UNDELIVERED, UNFOCUSED = "cut_off", "hidden", "undelivered", "unfocused"
EXCLUSION_TEXTS = {
    CUT_OFF: "cut off",
    HIDDEN: "hidden",
    UNDELIVERED: "not fully marked",
    UNFOCUSED: "shown without keyboard focus",
}
"""The text of each reason code for which a warning has no label."""

_WarningId = Annotated[str, msgspec.Meta(min_length=1, max_length=100)]


class _Announcement(msgspec.Struct):
    """The JSON of `warning-next:` and of `presenter:`. `seconds` is a warning's duration."""

    seconds: Annotated[float, msgspec.Meta(gt=0, le=MAX_SPAN)]
    id: _WarningId | None = None


class _Exclusion(msgspec.Struct):
    """The JSON of `warning-excluded:`."""

    id: _WarningId
    reason: Literal["cut_off", "hidden", "undelivered", "unfocused"]


class WarningRecord(TypedDict):
    """One warning. `onset` is on the markers' clock, and the other times are seconds after it."""

    id: str
    source: str
    onset: float
    area: str | None
    coding: str | None
    duration: float | None
    """As announced. A warning that has one is cut off unless its end marker confirms it."""
    end: float | None
    acknowledged: float | None
    """It may lie outside the span, so read it with `WarningMatcher.get_acknowledgement`."""
    exclusion: str | None
    was_unfocused: bool


class MatcherState(TypedDict):
    """The JSON state of a `WarningMatcher`."""

    warnings: list[WarningRecord]
    warning_count: int
    last_marker: list[float | str]
    presenter_source: str | None
    run_duration: float | None
    next_duration: float | None
    next_id: str | None
    is_focused: bool
    requires_focus: bool
    """False once an acknowledgement has arrived without keyboard focus, as from a cockpit button."""


def create_matcher_state() -> MatcherState:
    """Return the state before the first marker."""
    return MatcherState(
        warnings=[],
        warning_count=0,
        last_marker=[],
        presenter_source=None,
        run_duration=None,
        next_duration=None,
        next_id=None,
        is_focused=True,
        requires_focus=True,
    )


def match_keyword(text: str, *keywords: str) -> tuple[str, str | None] | None:
    """Return the one of `keywords` that the marker `text` has, in any letter case, and the area after it."""
    for keyword in sorted(keywords, key=len, reverse=True):
        if match := re.fullmatch(rf"(?is){re.escape(keyword)}(?:[:/ ]\s*([^\s:/]+).*)?", text.strip()):
            return keyword, match[1]
    return None


class WarningMatcher:
    """Assigns markers to warnings in `state`. `window` is the span of a warning that has no end marker."""

    def __init__(
        self,
        state: MatcherState | None = None,
        onset: str = ONSET_KEYWORD,
        acknowledgement: str = ACKNOWLEDGEMENT_KEYWORD,
        window: float = DEFAULT_SPAN,
    ) -> None:
        self._state, self._window = state or create_matcher_state(), window
        self._keywords = onset, acknowledgement, f"{onset}-end"
        self.warnings = self._state["warnings"]

    def is_relevant(self, text: str) -> bool:
        """Return whether the marker `text` can affect a warning."""
        prefixes = "presenter", "coding:", "warning-next:", "warning-excluded:"
        return text.startswith(prefixes) or bool(match_keyword(text, *self._keywords))

    def add_marker(self, t: float, text: str, source: str = "") -> WarningRecord | None:
        """Process the marker `text` that `source` sent at `t` seconds. Return the warning that it starts, if any."""
        # A marker that is also mapped to an operation arrives twice.
        if self._state["last_marker"] == [t, text]:
            return None
        self._state["last_marker"] = [t, text]
        recent = list(takewhile(lambda item: t - item["onset"] <= 2 * MAX_SPAN, reversed(self.warnings)))
        recent = [item for item in reversed(recent) if 0 <= t - item["onset"] <= MAX_SPAN + END_TOLERANCE]
        unended = [item for item in recent if item["end"] is None and not item["exclusion"]]
        keyword, area = match_keyword(text, *self._keywords) or (None, None)
        if keyword == self._keywords[0]:
            return self._start_warning(t, area, source, unended)
        if keyword == self._keywords[1]:
            self._acknowledge_warning(t, area, recent)
        elif keyword:
            self._end_warning(t, area, [item for item in unended if item["source"] == source])
        else:
            with suppress(msgspec.DecodeError):  # Another program's marker may have the same prefix.
                self._apply_presenter_marker(t, text, source, [w for w in unended if w["source"] == source])
        return None

    def get_span(self, warning: WarningRecord) -> float:
        """Return the seconds for which `warning` is shown, as far as its markers have stated it."""
        return warning["duration"] or (self._window if warning["end"] is None else warning["end"])

    def get_acknowledgement(self, warning: WarningRecord) -> float | None:
        """Return the seconds from the onset of `warning` to its acknowledgement, or None if its span has none."""
        seconds = warning["acknowledged"]
        return seconds if seconds is not None and seconds <= self._get_deadline(warning) else None

    def get_exclusion(self, warning: WarningRecord) -> str | None:
        """Return the key of `EXCLUSION_TEXTS` that applies to `warning` if no more markers follow, or None."""
        duration, end = warning["duration"], warning["end"]
        if warning["exclusion"]:
            return warning["exclusion"]
        if duration and (end is None or abs(end - duration) > END_TOLERANCE):
            return CUT_OFF
        return UNFOCUSED if warning["was_unfocused"] and self.get_acknowledgement(warning) is None else None

    def _get_deadline(self, warning: WarningRecord) -> float:
        """Return the seconds after the onset of `warning` up to which an acknowledgement counts."""
        duration, end = warning["duration"], warning["end"]
        if end is None:
            return duration + END_TOLERANCE if duration else self._window
        return end if duration else end + ACKNOWLEDGEMENT_TOLERANCE

    def _append_warning(self, t: float, warning_id: str | None, source: str) -> WarningRecord:
        self._state["warning_count"] += 1
        warning = WarningRecord(
            id=warning_id or f"#{self._state['warning_count']}",
            source=source,
            onset=t,
            area=None,
            coding=None,
            duration=None,
            end=None,
            acknowledged=None,
            exclusion=None,
            was_unfocused=False,
        )
        self.warnings.append(warning)
        return warning

    def _start_warning(
        self, t: float, area: str | None, source: str, unended: list[WarningRecord]
    ) -> WarningRecord | None:
        state = self._state
        if any((item["onset"], item["area"]) == (t, area) for item in unended):
            return None
        is_presented = source == state["presenter_source"]
        warning = self._append_warning(t, state["next_id"] if is_presented else None, source)
        warning["area"] = area
        if is_presented:
            warning["duration"] = state["next_duration"] or state["run_duration"]
            warning["was_unfocused"] = state["requires_focus"] and not state["is_focused"]
            state["next_duration"] = state["next_id"] = None
            # Announced warnings do not overlap, so an earlier one has lost its end marker.
            for earlier in unended:
                if earlier["duration"] and warning["duration"]:
                    earlier["exclusion"] = CUT_OFF
        return warning

    def _acknowledge_warning(self, t: float, area: str | None, recent: list[WarningRecord]) -> None:
        self._state["requires_focus"] &= self._state["is_focused"]
        if area and any(item["area"] == area for item in recent):
            recent = [item for item in recent if item["area"] == area]
        pending = [item for item in recent if item["acknowledged"] is None and not item["exclusion"]]
        if shown := [item for item in pending if t - item["onset"] <= self._get_deadline(item)]:
            oldest = next((item for item in shown if item["area"] == area), shown[0])
            # An area shows its latest warning.
            warning = [item for item in shown if item["area"] == oldest["area"]][-1 if oldest["area"] else 0]
        elif pending and pending[-1] is recent[-1] and pending[-1]["end"] is None:
            warning = pending[-1]  # It counts only if an end marker later extends the span.
        else:
            return
        warning["acknowledged"] = t - warning["onset"]

    def _end_warning(self, t: float, area: str | None, unended: list[WarningRecord]) -> None:
        matches = [item for item in unended if area in (None, item["area"])]
        shown = [item for item in matches if t - item["onset"] <= self._get_deadline(item)]
        for warning in shown[:1] or matches[-1:]:
            warning["end"] = t - warning["onset"]

    def _apply_presenter_marker(self, t: float, text: str, source: str, unended: list[WarningRecord]) -> None:
        state, (name, _, argument) = self._state, text.partition(":")
        match name:
            case "presenter" | "warning-next":
                announcement = msgspec.json.decode(argument, type=_Announcement)
                state["presenter_source"], state["is_focused"] = source, True
                state["next_id"], state["next_duration"] = announcement.id, announcement.seconds
                if name == "presenter":
                    state["run_duration"], state["requires_focus"] = announcement.seconds, True
            case "presenter-end":
                state["presenter_source"] = state["run_duration"] = None
            case "coding":
                for warning in unended[-1:]:
                    warning["coding"] = argument
            case "presenter-hidden":
                for warning in unended:
                    warning["exclusion"] = HIDDEN
            case "presenter-blur" | "presenter-focus":
                state["is_focused"] = name == "presenter-focus"
                for warning in unended:
                    warning["was_unfocused"] |= state["requires_focus"] and not state["is_focused"]
            case "warning-excluded":
                exclusion = msgspec.json.decode(argument, type=_Exclusion)
                matches = (item for item in reversed(self.warnings) if item["id"] == exclusion.id)
                # A warning whose onset marker was lost is counted too.
                warning = next(matches, None) or self._append_warning(t, exclusion.id, source)
                warning["exclusion"] = exclusion.reason
