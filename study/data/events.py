"""Collects the markers and operations of a replay."""

from collections.abc import Sequence

from ...bus.messages import Header, MarkerEvent, OperationEvent
from ...bus.trial_markers import PROMPT_PREFIX, is_trial_marker
from .panel_trials import has_trial_markers


class EventSink(list[MarkerEvent | OperationEvent]):
    """A sink that holds the markers and operations, in the order in which they were sent."""

    needs_samples = False

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if isinstance(header, MarkerEvent | OperationEvent):
            self.append(header)


def list_markers(events: Sequence[MarkerEvent | OperationEvent], start: float) -> list[tuple[float, str]]:
    """Return sorted (seconds from `start`, text). Trial markers are not backdated, to keep their order."""
    has_trials, markers = has_trial_markers(event.label for event in events), []
    for event in events:
        is_ordered = is_trial_marker(event.label) or event.label.startswith(PROMPT_PREFIX)
        backdated = 0 if has_trials and is_ordered else event.backdated or 0
        markers.append((event.t - backdated - start, event.label))
    return sorted(markers, key=lambda marker: marker[0])
