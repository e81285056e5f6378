"""The messages on `feature/`."""

from typing import Literal

from .base import Header


class Feature(Header):
    """Periodic measures of a source. The measures of an invalid feature are None."""

    kind: str


class HeartFeature(Feature):
    """`rate` is per minute, and `sdnn` and `rmssd` are in milliseconds.

    `rejected` is the fraction of the intervals that `sdnn` and `rmssd` leave out. Where those two are None in a
    valid feature, `variability_reason` and its code say why.
    """

    kind: Literal["heart"] = "heart"
    rate: float | None = None
    sdnn: float | None = None
    rmssd: float | None = None
    rejected: float | None = None
    variability_reason: str | None = None
    variability_reason_code: str | None = None
    channel: str


class BreathingFeature(Feature):
    """`rate` is per minute, and `depth` is in the channel's unit."""

    kind: Literal["breathing"] = "breathing"
    rate: float | None = None
    depth: float | None = None
    channel: str


class SkinFeature(Feature):
    """`tonic` and `phasic` are in microsiemens if the channel has a unit of conductance. `responses` is per minute."""

    kind: Literal["skin"] = "skin"
    tonic: float | None = None
    phasic: float | None = None
    responses: float | None = None
    channel: str


class GazeFeature(Feature):
    """`tracked` is a fraction of the last second, and `dwell` each area's fraction of the last 10 s."""

    kind: Literal["gaze"] = "gaze"
    tracked: float
    pupil: float | None = None
    dwell: dict[str, float] | None = None


class EegFeature(Feature):
    """Band powers over the last 2 s, as means over the clean channels. A band above the Nyquist frequency is None."""

    kind: Literal["eeg"] = "eeg"
    delta: float | None = None
    theta: float | None = None
    alpha: float | None = None
    beta: float | None = None
    gamma: float | None = None
    theta_alpha: float | None = None
    engagement: float | None = None
    """beta / (alpha + theta)."""
    unit: str = ""
    """Of the powers: "uV^2", or empty if the channels state no voltage."""
    clean_fraction: float | None = None
    artifacts: dict[str, str] = {}
    """The reason code of each channel that is not clean."""
    channels: dict[str, tuple[float | None, ...]] = {}
    """The five band powers of each clean channel, from delta to gamma. Empty if the feature is invalid."""


class IconFeature(Feature):
    """The intelligent icon that a model computed for its feature `name`."""

    kind: Literal["icon"] = "icon"
    name: str
    alphabet: int
    icon: list[float] | None
