"""The options of `pilotd measure`. It imports nothing heavy."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from ...core.errors import InputError
from ..options import CONTROL_SCALE_OPTION, MethodOptions, Option


class Target(NamedTuple):
    """The `value` that `channel` should have in the condition `label`, or in every condition if that is empty."""

    label: str
    channel: str
    value: float


@dataclass(frozen=True)
class SignalOptions(MethodOptions):
    """Which signals are measured."""

    config: Annotated[Path | None, Option("Take the sources and gaze areas from this configuration.")] = None
    channel: Annotated[list[str] | None, Option("Also measure this numeric channel. Repeatable.", "NAME")] = (
        None
    )
    min_valid: Annotated[
        float, Option("The fraction of a row's time for which a signal must be valid.", min=0, max=1)
    ] = 0.5


@dataclass(frozen=True)
class MeasureOptions(SignalOptions):
    """The options of `compute_measures`."""

    labels: Annotated[
        Literal["table", "markers", "tasks", "none"] | None,
        Option(
            "The manifest's labels, markers, panel trials, or whole recordings. Default: the first that exists."
        ),
    ] = None
    marker: Annotated[list[str] | None, Option("What a marker starts; nothing ends it.", "TEXT=LABEL")] = None
    window: Annotated[
        float | None, Option("Give a row to each window of this length.", "SECONDS", min=1, max=86_400)
    ] = None
    step: Annotated[
        float | None,
        Option("The time between windows. Default: their length.", "SECONDS", min=0.1, max=86_400),
    ] = None
    baseline: Annotated[str | None, Option("Add each measure's change from this condition.", "LABEL")] = None
    target: Annotated[
        list[str] | None, Option("Add a channel's RMS error from a value. Repeatable.", "[LABEL:]NAME=VALUE")
    ] = None
    control_gap: Annotated[
        float | None,
        Option(
            "The smallest reversal that counts, in the axis's unit. Default: 2% of its full deflection.",
            min=1e-9,
        ),
    ] = None
    control_scale: Annotated[list[str] | None, CONTROL_SCALE_OPTION] = None

    def __post_init__(self) -> None:
        if self.step and not self.window:
            raise InputError("--step is the time between windows. Give --window too.")
        if self.marker and self.labels in ("tasks", "none"):
            raise InputError(f"--labels {self.labels} uses no markers. Omit it, or --marker.")
        self.parse_targets()

    def parse_targets(self) -> list[Target]:
        """Return `target`, with labels in lower case."""
        targets = []
        for text in self.target or ():
            key, _, number = text.rpartition("=")
            label, _, channel = key.rpartition(":")
            try:
                value = float(number)
            except ValueError:
                value = math.nan
            if not (channel.strip() and math.isfinite(value)):
                raise InputError(
                    f"--target {text!r} is invalid. Write altitude=3000, or approach:airspeed=65."
                )
            targets.append(Target(label.strip().casefold(), channel.strip(), value))
        return targets


@dataclass(frozen=True)
class EventOptions(SignalOptions):
    """The options of `compute_event_averages`."""

    around: Annotated[
        list[str] | None,
        Option("Average each signal around these markers or operations; * is any text.", "PATTERN[=NAME]"),
    ] = None
    before: Annotated[float, Option("The baseline before each event.", "SECONDS", min=0, max=600)] = 2.0
    after: Annotated[float, Option("The time after each event.", "SECONDS", min=0.25, max=600)] = 10.0
