"""The server's part of the warning presenter: one run at a time, and its results as training reads them."""

import threading
import time
from collections.abc import Iterable

from ..bus.control import ControlReply
from ..bus.warning_markers import EXCLUSION_TEXTS, WarningMatcher
from ..core.errors import OperationError
from .session_log import SessionPart

LEASE_TIMEOUT = 5.0
"""Seconds without a renewal after which another page may present."""


class PresenterLease:
    """Lets one page present at a time. It is thread-safe."""

    def __init__(self) -> None:
        self._lock, self._run_id, self._expires_at = threading.Lock(), "", 0.0

    def update_lease(self, run_id: str, release: bool) -> None:
        """Acquire, renew or `release` the lease for `run_id`. Raise `OperationError` if another run holds it."""
        with self._lock:
            now = time.monotonic()
            if run_id != self._run_id and now < self._expires_at:
                raise OperationError("Another window is presenting. End its run first.")
            self._run_id, self._expires_at = run_id, 0.0 if release else now + LEASE_TIMEOUT


def summarize_run(parts: Iterable[Iterable[tuple[float, str, str]]]) -> list[ControlReply]:
    """Return the outcome of each warning of the latest run. Each part is a recording's (time, text, source).

    The presenter's ids are `RUN-NUMBER`.
    """
    rows: dict[str, ControlReply] = {}
    for markers in parts:
        matcher = WarningMatcher()
        for marker in sorted(markers, key=lambda marker: marker[0]):
            matcher.add_marker(*marker)
        for warning in (item for item in matcher.warnings if "-" in item["id"]):
            excluded = EXCLUSION_TEXTS.get(matcher.get_exclusion(warning) or "")
            outcome = {"acknowledged": matcher.get_acknowledgement(warning), "excluded": excluded}
            rows[warning["id"]] = {"id": warning["id"], "coding": warning["coding"]} | outcome
    run_id = next(reversed(rows), "").rpartition("-")[0]
    return [row for key, row in rows.items() if key.rpartition("-")[0] == run_id]


def summarize_recorded_run(parts: Iterable[SessionPart]) -> list[ControlReply]:
    """Return `summarize_run` of the recordings among `parts`."""
    return summarize_run(
        [
            (event.t - event.backdated, event.label or "", event.sender)
            for event in events
            if not event.is_intent
        ]
        for file, events in parts
        if file
    )
