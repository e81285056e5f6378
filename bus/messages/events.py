"""The messages on `event/`."""

from typing import Literal

from msgspec import UNSET, UnsetType

from .base import Header


class Event(Header):
    """A discrete occurrence in a source at `t`. docs/reference/bus.md describes the fields of each `kind`."""

    kind: str


class LabelledEvent(Event):
    """The base of events that have a name."""

    label: str


class MarkerEvent(LabelledEvent):
    """A text marker or a numeric trigger code."""

    kind: Literal["marker"] = "marker"
    values: list[str] | UnsetType = UNSET
    channel: str | UnsetType = UNSET
    backdated: float | UnsetType = UNSET


class OperationEvent(LabelledEvent):
    """A named operation of the pilot."""

    kind: Literal["operation"] = "operation"
    task: str | UnsetType | None = UNSET
    condition: str | UnsetType | None = UNSET
    backdated: float | UnsetType = UNSET


class ButtonEvent(LabelledEvent):
    """A button was pressed or released."""

    kind: Literal["button"] = "button"
    pressed: bool


class SimulatorEvent(LabelledEvent):
    """The simulator was paused or resumed."""

    kind: Literal["simulator"] = "simulator"


class LossEvent(Event):
    """Samples were lost. Their count is `estimated` from timestamps unless the driver counted them."""

    kind: Literal["loss"] = "loss"
    samples: int
    estimated: bool


class ClockStepEvent(Event):
    """The sender's clock stepped back."""

    kind: Literal["clock_step"] = "clock_step"
    seconds: float


class BeatEvent(Event):
    """A heartbeat. `interval` is the time since the previous one, or None if it is unknown.

    `similarity` is 1 for the dominant morphology and lower for others. It is None if it is unknown.
    """

    kind: Literal["beat"] = "beat"
    interval: float | None
    normal: bool
    similarity: float | None = None
    channel: str


class BreathEvent(Event):
    """The peak of an inhalation. `depth` is in the channel's unit."""

    kind: Literal["breath"] = "breath"
    interval: float | None
    depth: float
    channel: str


class SkinResponseEvent(Event):
    """The peak of a skin conductance response."""

    kind: Literal["response"] = "response"
    amplitude: float
    channel: str


class GazeEvent(Event):
    """The base of eye movements, which last from `start` to `t`."""

    start: float
    duration: float


class FixationEvent(GazeEvent):
    """A fixation at `x`, `y` (degrees), in the smallest `area` that contains it. Both are None without geometry."""

    kind: Literal["fixation"] = "fixation"
    x: float | None
    y: float | None
    area: str | None


class SaccadeEvent(GazeEvent):
    """A saccade of `amplitude` degrees, with a `peak` speed in deg/s. Both are None without geometry."""

    kind: Literal["saccade"] = "saccade"
    amplitude: float | None
    peak: float | None


class BlinkEvent(GazeEvent):
    """A short loss of both eyes."""

    kind: Literal["blink"] = "blink"
