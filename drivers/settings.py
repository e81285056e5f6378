"""The settings that every source has, and the interface of a driver."""

from collections.abc import Generator
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec.structs import replace

from ..bus.streams import TEXT, Channel, Kind, Stream
from ..core.errors import InputError
from ..dsp.conditioning import Band
from ..dsp.gaze.channels import GazeSettings, merge_gaze_settings
from ..dsp.kinds.registry import list_kind_names
from ..dsp.operations import Triggers
from ..dsp.units import convert_resistance_to_conductance, get_megohms_per_unit
from .inputs import Input, SampleSink
from .kinds import guess_kind

ConfiguredKind = Annotated[Kind, list_kind_names]
"""A configuration file must name an installed kind. The settings stored in a recording need not."""


class ChannelSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """Overrides the fields of a `Channel` that are not None."""

    kind: ConfiguredKind | None = None
    name: str | None = None
    unit: str | None = None
    role: str | None = None
    scale: float | None = None
    offset: float | None = None

    def override_channel(self, channel: Channel) -> Channel:
        """Return `channel` with each of these fields that is not None."""
        fields = {key: getattr(self, key) for key in ChannelSettings.__struct_fields__}
        return replace(channel, **{key: value for key, value in fields.items() if value is not None})


class SourceSettings(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The driver-independent settings of a source, which are all that the engine reads."""

    kind: ConfiguredKind | None = None
    channels: dict[str, ConfiguredKind | ChannelSettings] = {}
    filter: Band | None = None
    operations: dict[str, Triggers] = {}
    as_operations: bool = False
    gaze: GazeSettings | None = None

    def strip_driver_fields(self) -> SourceSettings:
        """Return a copy without the driver's fields. A recording stores it, so that replay needs no driver."""
        return SourceSettings(**{name: getattr(self, name) for name in SourceSettings.__struct_fields__})

    def get_channel_settings(self) -> dict[str, ChannelSettings]:
        """Return `channels`, with each bare kind expanded to `ChannelSettings`."""
        return {
            key: ChannelSettings(kind=value) if isinstance(value, str) else value
            for key, value in self.channels.items()
        }

    def get_declared_kinds(self) -> set[Kind | None]:
        """Return the kinds set for the source and for its channels; None stands for an unset one."""
        return {self.kind, *(settings.kind for settings in self.get_channel_settings().values())}

    def resolve_channels(self, stream: Stream) -> dict[int, Channel]:
        """Return the channels of `stream` by column, with kinds and overrides applied. Configured ones come first."""
        configured = {stream.find_column(key): value for key, value in self.get_channel_settings().items()}
        # A kind that is configured for one channel is never guessed for another.
        declared_kinds = self.get_declared_kinds()
        channels = {}
        for column in dict.fromkeys([*configured, *range(len(stream.channels))]):
            channel = stream.channels[column]
            settings = configured.get(column, ChannelSettings())
            guess = channel.kind if stream.profile else guess_kind(stream, channel)
            kind = settings.kind or self.kind or ("other" if guess in declared_kinds else guess)
            channel = replace(channel, kind=kind)
            if stream.profile:
                channel = _merge_channel(channel, stream.profile.channels.get(channel.name), settings)
            else:
                channel = settings.override_channel(channel)
            channels[column] = channel
            if stream.dtype == TEXT and channel.kind not in ("marker", "other"):
                raise InputError(
                    f"Stream {stream.name!r} holds text, so it cannot be {channel.kind}. "
                    "Select another stream, or make its kind marker."
                )
        return channels

    def apply_gaze_table(self, stream: Stream) -> Stream:
        """Return `stream` with the `gaze` table merged into its profile, from which models read it."""
        if self.gaze is None or stream.profile is None:
            return stream
        gaze = msgspec.json.decode(msgspec.json.encode(merge_gaze_settings(stream, self.gaze)))
        return replace(stream, profile=replace(stream.profile, gaze=gaze))

    def assign_kinds(self, stream: Stream) -> Stream:
        """Return `stream` with the channels of `resolve_channels`, or unchanged if these settings do not fit it."""
        try:
            return replace(stream, channels=tuple(self.resolve_channels(stream).values()))
        except InputError:
            return stream


def _merge_channel(sent: Channel, profiled: Channel | None, settings: ChannelSettings) -> Channel:
    """Return `sent` with the fields of `profiled`, if that has its kind, and then those of `settings`."""
    # A resistance that is "other" only because the stream has a conductance keeps the profile's unit as "eda".
    if profiled and sent.kind == "eda" and get_megohms_per_unit(profiled):
        profiled = replace(profiled, kind="eda")
    channel = profiled if profiled and profiled.kind == sent.kind else sent
    is_converted = (channel.scale, channel.offset) != (sent.scale, sent.offset)
    # A unit, a scale and an offset describe one conversion, so a configured one replaces all of the profile's.
    if is_converted and (settings.unit, settings.scale, settings.offset) != (None, None, None):
        channel = replace(channel, unit=sent.unit, scale=sent.scale, offset=sent.offset)
    return convert_resistance_to_conductance(settings.override_channel(channel))


class DiscoveredDevice(msgspec.Struct, frozen=True):
    """A device that is attached, for `pilotd devices` and `pilotd init`."""

    name: str
    """A short name for its source."""
    title: str
    settings: dict[str, Any]
    """Its `[sources.NAME]` table, `driver` included."""
    problem: str = ""
    """Why it cannot be used as it is, and the remedy. `init` then writes it commented out."""
    notes: tuple[str, ...] = ()
    """Lines that help the user to complete the table."""


class Driver(SourceSettings, frozen=True, kw_only=True):
    """A driver is its settings plus `connect`. Its fields are the keys of its `[sources.NAME]` table."""

    has_sender_queue: ClassVar[bool] = False
    """Whether the sender keeps minutes of samples while `connect` is not read."""

    def connect(self) -> Generator[Input | None]:
        """Yield `Opened`, then samples as they arrive, and `None` a few times a second while there are none.

        It runs in a thread of its own. If it raises or returns, the daemon reports why and calls it again.
        At shutdown the generator is closed, so release the device in `with` or `finally`.
        """
        raise NotImplementedError

    def connect_to_sink(self, sink: SampleSink) -> Generator[Input | None]:
        """Like `connect`, but between two yields any one thread may pass samples straight to `sink`."""
        return self.connect()

    def matches_stream(self, stream: Stream) -> bool:
        """Return whether `stream`, in a recording by another program, can be replayed as this source."""
        return False

    @classmethod
    def discover(cls) -> list[DiscoveredDevice]:
        """Return the attached devices that this driver can read. It takes a few seconds at most."""
        return []
