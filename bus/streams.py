"""The description of a stream of samples, from a device, the network or a file."""

from typing import Any

import msgspec

from ..core.errors import InputError, format_suggestion

Kind = str
"""The name of a signal kind in `pilotd.dsp.kinds`. A recording may hold one that is not installed."""

TEXT = "text"
"""The `dtype` of a stream whose samples are strings."""

BUTTON, PAUSE = "button", "pause"
"""Reserved channel types. Changes of either become events, and samples are invalid during a pause."""

BUTTON_STATE_ROLE, EVENT_ROLE = "button_state", "event"
"""Reserved channel roles. Both have a sample only for each event, so a silent irregular stream is not stale."""

DURATION = "pilotd.duration"
"""The type of a text stream's last channel, if it holds each marker's duration in seconds, or is empty."""

OPERATION = "pilotd.operation"
"""The type of a text stream's first channel, if it names operations and the others hold their attributes."""

MAX_CHANNELS = 4096
MAX_RATE = 100_000.0


class Channel(msgspec.Struct, frozen=True, omit_defaults=True):
    """One column of a stream. Its physical value is `raw * scale + offset`, in `unit`."""

    name: str
    kind: Kind = "other"
    unit: str = ""
    type: str = ""
    """The sender's content type, such as "ECG" or "ScreenX"."""
    role: str = ""
    """Distinguishes channels of one kind, such as "hand" and "foot"."""
    scale: float = 1.0
    offset: float = 0.0
    reciprocal: bool = False
    """Whether the physical value is the reciprocal, `1 / (raw * scale + offset)`."""
    rails: tuple[float, float] | None = None
    """The raw values at which the converter saturates."""


class StreamProfile(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the device profiles state about one stream. Recordings store it, so replay reads no table."""

    names: tuple[str, ...] = ()
    """The profiles that matched."""
    channels: dict[str, Channel] = {}
    """By the sender's label, each channel whose name, unit, role or conversion a profile changes."""
    gaze: dict[str, Any] = {}
    """Defaults for the source's `gaze` table."""
    notes: tuple[str, ...] = ()
    recorded_only: tuple[str, ...] = ()
    """The names of the channels to which a profile gives the kind "other"."""


class Stream(msgspec.Struct, frozen=True, omit_defaults=True):
    """Channels that are sampled together."""

    name: str
    channels: tuple[Channel, ...]
    rate: float
    """Nominal, in Hz; 0 when samples come irregularly."""
    dtype: str = "<f8"
    """A little-endian NumPy type string, or `TEXT`."""
    type: str = ""
    source_id: str = ""
    hostname: str = ""
    description: str = ""
    """The sender's own `<desc>` XML element, if it has one."""
    profile: StreamProfile | None = None
    """Set once the kinds are assigned. A stream recorded before pilotd 0.3 has none, and is read as it was then."""

    @property
    def sample_rate(self) -> float:
        """`rate`, or 0 for text and markers, which are irregular whatever their nominal rate."""
        return 0.0 if self.dtype == TEXT or self.has_only_markers else self.rate

    @property
    def has_only_markers(self) -> bool:
        """Whether it has channels, and all are markers."""
        for channel in self.channels:
            if channel.kind != "marker":
                return False
        return bool(self.channels)

    def has_same_layout(self, other: Stream) -> bool:
        """Return whether `other` has the same channels, rate and dtype."""
        return (self.channels, self.rate, self.dtype) == (other.channels, other.rate, other.dtype)

    def get_sent_label(self, channel: Channel) -> str:
        """Return the label that `channel` had before `profile` renamed it, or else its name."""
        profiled = self.profile.channels.items() if self.profile else ()
        return next((label for label, renamed in profiled if renamed.name == channel.name), channel.name)

    def get_label_scale(self, key: str, column: int) -> float:
        """Return the factor from the unit that `key` implies to that of `column`.

        The sender's label for a channel that `profile` renames and scales implies the sender's unit.
        """
        channel = self.channels[column]
        label = self.get_sent_label(channel)
        profiled = self.profile.channels.get(label) if self.profile else None
        if not profiled or key == channel.name or key.casefold() != label.casefold():
            return 1.0
        is_only_scaled = channel.scale == profiled.scale > 0 and not (channel.offset or channel.reciprocal)
        return channel.scale if is_only_scaled else 1.0

    def find_column(self, key: str) -> int:
        """Return the column of the channel named `key`, in any letter case, or else numbered `key` from 1.

        A channel that a profile renames has both names.
        """
        names = [channel.name for channel in self.channels]
        folded = [name.casefold() for name in names]
        numbers = [str(column + 1) for column in range(len(names))]
        for query, candidates in ((key, names), (key.casefold(), folded), (key, numbers)):
            if query in candidates:
                return candidates.index(query)
        for label, channel in self.profile.channels.items() if self.profile else ():
            aliases = label.casefold(), channel.name.casefold()
            if key.casefold() in aliases and (present := [name for name in aliases if name in folded]):
                return folded.index(present[0])
        raise InputError(f"Stream {self.name!r} has no channel {key!r}. {format_suggestion(key, names)}")
