"""The messages on `alert/`."""

from typing import Literal

from msgspec import UNSET, UnsetType

from .base import Header


class StateAlert(Header):
    """A source, a model or the recorder has changed state."""

    state: str
    text: str


class Alert(Header):
    """A finding about the flight, with a sentence for the operator."""

    kind: str
    text: str


class UnscannedAlert(Header):
    """No gaze in `area` for `seconds`. It does not subclass `Alert`, because `text` comes last on the wire."""

    kind: Literal["unscanned"] = "unscanned"
    area: str
    seconds: float
    text: str


class MissedWarningAlert(Alert):
    """The pilot did not perceive the cockpit warning that began at `onset`."""

    kind: Literal["missed"] = "missed"
    onset: float
    area: str | None
    acknowledged: float | None
    id: str | UnsetType = UNSET


class StepAlert(Alert):
    """`steps` of a procedure were skipped or done out of order."""

    kind: Literal["skipped", "order"]
    procedure: str
    steps: tuple[str, ...]
    after: str
    instead: str


class StalledAlert(Alert):
    """A procedure has had no operation for `seconds`."""

    kind: Literal["stalled"] = "stalled"
    procedure: str
    after: str
    expected: tuple[str, ...]
    seconds: float


class RuleAlert(Alert):
    """A rule was violated. `values` holds the channels that it checks."""

    kind: Literal["rule"] = "rule"
    rule: str
    operation: str | None
    values: dict[str, float]


class ForecastAlert(Alert):
    """The event `expected` follows within `horizon` seconds with `probability`."""

    kind: Literal["forecast"] = "forecast"
    expected: str
    probability: float
    horizon: float


AnyAlert = Alert | UnscannedAlert
