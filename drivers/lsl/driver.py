"""The `lsl` driver: its settings, and the listing of the streams on the network."""

from collections.abc import Generator
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import ClassVar

from ...bus.streams import Stream
from ...core.errors import InputError
from ..inputs import Input, SampleSink, Stopping
from ..profiles.matching import apply_profiles
from ..profiles.summary import list_stream_notes
from ..settings import DiscoveredDevice, Driver, SourceSettings
from .config import load_config
from .decoding import warm_up_decoder
from .discovery import DISCOVERY
from .identity import SenderIdentity
from .protocol import fetch_stream
from .reader import SourceReader
from .resolver import scan_network
from .sender import Sender

SELECTORS = ("name", "type", "source_id", "hostname")
_DUPLICATE_PROBLEM = "Another stream is exactly like it. Give each sender its own name or source_id."


class LslDriver(Driver, frozen=True, kw_only=True, dict=True):
    """Reads the one LSL stream that matches all of the fields that are set."""

    has_sender_queue: ClassVar[bool] = True

    name: str | None = None
    type: str | None = None
    source_id: str | None = None
    hostname: str | None = None

    def __post_init__(self) -> None:
        if not self.get_selection():
            raise InputError("Say which stream to read: set name, type, source_id or hostname.")

    def get_selection(self) -> dict[str, str]:
        """Return the fields of `SELECTORS` that are set."""
        return {key: value for key in SELECTORS if (value := getattr(self, key))}

    def matches_stream(self, stream: Stream) -> bool:
        pairs = ((getattr(stream, key), value) for key, value in self.get_selection().items())
        return all(actual.casefold().split() == expected.casefold().split() for actual, expected in pairs)

    @cached_property
    def _identity(self) -> SenderIdentity:
        """It outlives `connect`, so that a retry after an error cannot select another device."""
        return SenderIdentity(allow_address_change=bool(self.hostname))

    def connect(self) -> Generator[Input | None]:
        return self.connect_to_sink(None)

    def connect_to_sink(self, sink: SampleSink | None) -> Generator[Input | None]:
        selection = ", ".join(f"{key} {value!r}" for key, value in self.get_selection().items())
        with (
            DISCOVERY.keep_scanning(),
            closing(SourceReader(self.matches_stream, selection, self._identity)) as reader,
        ):
            warm_up_decoder()
            try:
                yield from reader.read_inputs(sink)
            except Stopping:
                yield from reader.drain()

    @classmethod
    def discover(cls) -> list[DiscoveredDevice]:
        senders = scan_network(load_config())
        return [_probe_sender(sender, senders) for sender in senders]


def _probe_sender(sender: Sender, senders: list[Sender]) -> DiscoveredDevice:
    stream = sender.stream
    # A name survives a restart, whereas some senders generate a new source_id each time.
    for keys in (("name",), ("name", "type"), ("name", "hostname"), ("name", "hostname", "source_id")):
        selection = {key: getattr(stream, key) for key in keys}
        if is_unique := sum(LslDriver(**selection).matches_stream(other.stream) for other in senders) == 1:
            break
    problem = "" if is_unique else _DUPLICATE_PROBLEM
    settings, notes, profile_names = {"driver": "lsl", **selection}, [], ()
    try:
        stream = apply_profiles(fetch_stream(sender))
        channels = SourceSettings().resolve_channels(stream).values()
    except InputError as error:
        problem = problem or str(error)
    except OSError:
        problem = problem or "It does not answer. Check the firewall for TCP 16572-16603."
    else:
        profile_names = stream.profile.names if stream.profile else ()
        # A configured kind would override later corrections of the profile.
        if (
            len(kinds := {channel.kind for channel in channels}) == 1
            and kinds != {"other"}
            and not profile_names
        ):
            settings["kind"] = kinds.pop()
        else:
            channel_list = ", ".join(f"{channel.name!r} ({channel.kind})" for channel in islice(channels, 24))
            notes = [f"Channels: {channel_list}", 'To set a kind: channels = { 1 = "ecg" }']
        notes += list_stream_notes(stream)
    rate = f"{stream.rate:g} Hz" if stream.rate else "irregular"
    title = f"LSL stream {sender}, {rate}" + (
        f", profile {' + '.join(profile_names)}" if profile_names else ""
    )
    return DiscoveredDevice(stream.name, title, settings, problem, tuple(notes))
