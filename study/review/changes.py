"""Changes of a sidecar. Each names only the items that it concerns, so it cannot overwrite another editor's."""

import os
from pathlib import Path

import msgspec

from ...core.errors import OperationError
from ..data.corrections import Corrections, edit_corrections, get_corrections_path

_CONFLICT_TEXT = "Another tab or program has changed this correction. The page now shows what is saved."


class Change(msgspec.Struct, forbid_unknown_fields=True):
    """The items to add to a sidecar, and those to remove first. Swapping the two undoes the change."""

    added: Corrections = msgspec.field(default_factory=Corrections)
    removed: Corrections = msgspec.field(default_factory=Corrections)


def get_read_only_reason(recording_path: Path) -> str:
    """Return why this process cannot write the sidecar of the recording, or "" if it can."""
    if os.access(get_corrections_path(recording_path).parent, os.W_OK | os.X_OK):
        return ""
    remedy = "To correct the recording, copy it to a directory of your own, and run `pilotd review` there."
    return f"Review is read-only here, since it may not write in this recording's directory. {remedy}"


def apply_change(recording_path: Path, change: Change) -> None:
    """Save `change`. Raise `OperationError` if an item to remove is absent, or an item to add is present."""
    if reason := get_read_only_reason(recording_path):
        raise OperationError(reason)
    with edit_corrections(recording_path) as corrections:
        for name in ("beats", "exclusions", "intervals"):
            items, added = getattr(corrections, name), getattr(change.added, name)
            removed = set(getattr(change.removed, name))
            kept = [item for item in items if item not in removed]
            if not removed.issubset(items):
                raise OperationError(_CONFLICT_TEXT)
            if not set(added).isdisjoint(kept):
                raise OperationError("This correction is saved already.")
            setattr(corrections, name, kept + added)
