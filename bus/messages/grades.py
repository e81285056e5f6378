"""The message on `grade/`."""

from typing import Any

import msgspec

from .base import Header


class GradeResult(Header):
    """The grade of an exercise. A lab's own grader may send any JSON values."""

    exercise: str
    start: float | None
    label: Any = None
    abnormal: Any = None
    details: dict[str, Any] = {}
    """The grader's further fields. On the wire they are at the top level."""

    def to_dict(self) -> dict[str, Any]:
        fields = msgspec.to_builtins(self)
        del fields["details"]
        return fields | self.details
