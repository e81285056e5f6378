"""The description of a signal kind."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec.structs import fields

from ...bus.messages import Feature
from ...bus.streams import Channel, Stream
from ..features import FeatureSettings
from ..stages import ChannelStage, StreamStage
from .registry import STALE_TIMEOUT

ValueRange = tuple[float, float]
UNBOUNDED: ValueRange = (-math.inf, math.inf)


@dataclass(frozen=True, kw_only=True)
class QualityLimits:
    """The rules by which a channel's samples are flagged. By default, none applies."""

    flat_timeout: float = math.inf
    """Seconds for which one value may repeat before it is `flat`."""
    max_flat_timeout: float | None = None
    """That timeout grows up to this for a channel that has held its values long before."""
    clipped_timeout: float = math.inf
    """Seconds for which the highest or lowest value seen may repeat before it is `clipped`."""
    flat_extreme_is_lead_off: bool = False
    get_connected_range: Callable[[str], ValueRange] = lambda unit: UNBOUNDED
    """Takes a case-folded unit. A value outside the range is `lead_off`."""
    get_possible_range: Callable[[str], ValueRange] = lambda unit: UNBOUNDED
    """Likewise for `impossible_level`."""
    waveform_rules: Literal["ecg", "resp", "eda"] | None = None
    """Which of the quality kernel's rules for hum, motion and noise apply."""
    when_constant: Literal["ignore", "report", "no-go"] = "ignore"
    """Whether health lists a channel that does not change under `still`, and whether `check` also fails it."""
    remedies: Mapping[str, str] = frozendict()
    """By fault code, advice that replaces the general remedy."""


@dataclass(frozen=True, kw_only=True)
class FeatureOutput:
    """Describes a stage's feature message to grading, the debrief and the monitor."""

    message_type: type[Feature]
    units: Mapping[str, str]
    """By field of the message. Each is a parameter for grading, and the first is displayed."""
    title: str
    short_title: str
    decimals: int = 0
    in_summary: bool = True
    """Whether the debrief's summary shows its mean."""
    converted_units: frozenset[str] | None = None
    """If set, only these case-folded channel units are converted to `units`, and any other is passed through."""

    @property
    def name(self) -> str:
        """The `kind` field of its messages."""
        return next(field.default for field in fields(self.message_type) if field.name == "kind")

    @property
    def displayed_field(self) -> str:
        """The field that the monitor and the debrief show."""
        return next(iter(self.units))

    def get_displayed_unit(self, channel_unit: str) -> str:
        """Return the unit of `displayed_field` for a channel in `channel_unit`."""
        is_converted = self.converted_units is None or channel_unit.strip().casefold() in self.converted_units
        return self.units[self.displayed_field] if is_converted else channel_unit


class Display(NamedTuple):
    """How the monitor and the debrief draw a kind's samples."""

    order: int = 85
    """Rows of the monitor's chart are sorted by it."""
    row_count: int = 2
    """How many channels of each source the chart shows at first."""
    color: str = "#e8edf2"
    min_span: float = 1e-12
    """The smallest range of values that fills a row."""
    preferred_channels: tuple[str, ...] = ()
    """If a source has channels with these names, only they are shown at first."""
    steps_when_irregular: bool = True
    """Whether a stream with no nominal rate is drawn as holding each value until the next."""
    needs_close_up: bool = False
    """Whether its waveform is visible only over a few seconds."""


class PresetInput(NamedTuple):
    """What a training preset computes from a signal, after resampling it to `rate` Hz."""

    rate: float
    features: tuple[FeatureSettings, ...]


@dataclass(frozen=True, kw_only=True)
class SignalKind:
    """Everything that pilotd knows about one kind of signal. Only `name` is required."""

    name: str

    name_pattern: str | None = None
    """A regular expression for whole words of a channel's or stream's name, in lower case without digits."""
    name_rank: int = 100
    """Where the patterns of several kinds match, the lowest rank wins."""
    matches_channel: Callable[[Stream, Channel], bool] | None = None
    """Recognises a channel by more than its name. It precedes all name patterns."""

    min_rate: float = 0.0
    """In Hz. A slower channel gets no stage, and a model refuses it."""
    stale_timeout: float = STALE_TIMEOUT
    """Seconds of silence after which a stream with no nominal rate is stale. Infinite if it is event-driven."""
    default_band: tuple[float | None, float] | None = None
    """The low and high edge, in Hz, of the filter behind `signal/`."""
    quality: QualityLimits | None = None
    is_frame_timed: bool = False
    """Whether samples come with a simulator's frames, and so may have no sample clock."""

    create_stage: Callable[[Channel, float], ChannelStage[Any] | None] | None = None
    """Takes a channel and its nominal rate, which is 0 if irregular."""
    create_stream_stage: Callable[[Stream, Any], StreamStage | None] | None = None
    """Takes every stream that connects, and the source's settings table named after this kind, or None."""
    outputs: tuple[FeatureOutput, ...] = ()
    warmup_rate: float = 16.0
    warmup_channels: tuple[Channel, ...] = ()
    """The channels of the synthetic stream that loads the stage's kernels. By default, one of this kind."""

    presets: Mapping[str, PresetInput] = frozendict()
    """By name of a training preset."""
    default_unit: str = ""
    """The unit that a model assumes for a channel that states none."""
    get_gain: Callable[[str], float] = lambda unit: 1.0
    """Takes a channel's unit, and returns the factor to the unit that its stage and features expect."""
    max_interpolated_gap: float = 1.0
    """The longest gap, in seconds, that a model bridges in a stream with no nominal rate."""
    is_control_axis: bool = False
    """Whether a model holds each value until the next, and accepts only the channel of the same name."""
    model_channels: tuple[str, ...] = ()
    """If set, a model takes up to this many channels, each matched by name, and prefers those named here."""

    samples_are_graded: bool = True
    """False if single samples mean nothing on the scale of an exercise."""
    outputs_are_graded: bool = True
    """False if `outputs` only repeat the samples, and so must not displace another channel's features."""
    display: Display | None = Display()  # noqa: RUF009 (it is immutable)
    """None if it is not drawn."""

    @property
    def is_event_driven(self) -> bool:
        """Whether an irregular stream of this kind sends only when something happens."""
        return self.stale_timeout == math.inf
