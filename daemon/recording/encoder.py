"""Turns the engine's inputs and results, in their order, into the bytes of an XDF file."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import msgspec
import numpy as np
from msgspec.structs import replace

from ...bus.messages import Header
from ...bus.streams import TEXT, Channel, Stream
from ...bus.wire import encode_json_line
from ...core.errors import InputError
from ...drivers.files.xdf import writer as xdf_writer
from ...drivers.inputs import ClockOffset, Opened, Samples
from ...drivers.settings import SourceSettings
from ...drivers.stream_xml import format_stream_xml
from . import journal
from .clock_offsets import ClockOffsetSelector

BOUNDARY_INTERVAL = 10.0
PROGRESS_INTERVAL = 1.0

QueuedItem = tuple[float, str, Any]
"""A daemon time, the name of a source or topic, and an input, a journal item, a setup or a result."""


@dataclass
class _OutputTrack:
    id: int
    stream: Stream
    offsets: ClockOffsetSelector
    pending: list[Samples] = field(default_factory=list)
    pending_texts: list[tuple[float, str]] = field(default_factory=list)
    """In the recorder's own tracks, these timestamps and texts take the place of `pending`."""
    sample_count: int = 0
    first: float | None = None
    last: float | None = None
    """The first and last timestamps, for the footer."""

    def add_samples(self, samples: Samples) -> None:
        self.pending.append(samples)
        self.offsets.has_samples = True

    def encode_offsets(self, now: float, *, is_final: bool = False) -> bytes:
        entries = self.offsets.pop_entries(now, is_final=is_final)
        return b"".join([xdf_writer.encode_clock_offset(self.id, *entry) for entry in entries])

    def encode_pending(self) -> bytes:
        if self.pending_texts:
            times, texts = zip(*self.pending_texts, strict=True)
            timestamps, values = np.array(times), np.array(texts, object)[:, None]
        else:
            timestamps, values = map(np.concatenate, zip(*self.pending, strict=True))
        self.pending, self.pending_texts = [], []
        self.sample_count += len(timestamps)
        self.first, self.last = timestamps.item(0) if self.first is None else self.first, timestamps.item(-1)
        return xdf_writer.encode_samples(self.id, self.stream.dtype, timestamps, values)


class RecordingEncoder:
    """Encodes one recording. `settings` describe each source's channels in its stream header."""

    def __init__(self, settings: Mapping[str, SourceSettings]) -> None:
        self.sample_counts: dict[str, int] = {}
        """The number of samples encoded so far, by source."""
        self._settings = settings
        self._chunks = [xdf_writer.encode_file_header()]
        self._tracks: list[_OutputTrack] = []
        self._current: dict[str, _OutputTrack] = {}
        self._offsets: dict[str, ClockOffset] = {}
        self._encoded_at, self._has_ended = 0.0, False
        self._due_times = {"progress": 0.0, "boundary": 0.0}
        for name in (journal.SETUPS, journal.JOURNAL, journal.RESULTS):
            self._open_track(name, Stream(name, (Channel(name),), 0.0, TEXT, "pilotd"))

    def encode(self, queued: Iterable[QueuedItem], now: float) -> bytes:
        """Return the next bytes of the file, for the `queued` items at daemon time `now`.

        Samples precede the journal, and the journal precedes results, so a truncated file holds the inputs of all
        its results.
        """
        self._encoded_at = now
        for timestamp, name, item in queued:
            if isinstance(item, Samples):
                self._current[name].add_samples(item)
                self.sample_counts[name] += len(item.stamps)
            elif isinstance(item, Header):
                self._add_text(journal.RESULTS, timestamp, encode_json_line(name, item).decode().rstrip())
            elif isinstance(item, journal.EngineSetup):
                self._add_text(journal.SETUPS, timestamp, item.encode())
                self._add_entry(timestamp, name, journal.SetupMarker())
            else:
                self._add_entry(timestamp, name, item)
        # Only a backlog follows the end, so the last entry of a file always gives its duration.
        if not self._has_ended and self._is_due("progress", now, PROGRESS_INTERVAL):
            self._add_entry(now, "", journal.ProgressMarker())
        self._chunks += [track.encode_offsets(now) for track in self._current.values()]
        tracks = *self._tracks[3:], *self._tracks[:3]
        self._chunks += [track.encode_pending() for track in tracks if track.pending or track.pending_texts]
        if self._is_due("boundary", now, BOUNDARY_INTERVAL):
            self._chunks.append(xdf_writer.encode_boundary())
        data, self._chunks = b"".join(self._chunks), []
        return data

    def encode_footers(self) -> bytes:
        """Return the end of the file: the clock offsets still withheld, and each stream's footer."""
        chunks = [track.encode_offsets(self._encoded_at, is_final=True) for track in self._current.values()]
        footers = [(track.id, track.first, track.last, track.sample_count) for track in self._tracks]
        return b"".join(chunks + [xdf_writer.encode_stream_footer(*footer) for footer in footers])

    def _is_due(self, task: str, now: float, interval: float) -> bool:
        if is_due := now >= self._due_times[task]:
            self._due_times[task] = now + interval
        return is_due

    def _add_entry(self, timestamp: float, name: str, item: Any) -> None:
        if isinstance(item, Opened):
            self.sample_counts.setdefault(name, 0)
            track = self._current.get(name)
            if track and track.offsets.has_samples:
                self._chunks.append(track.encode_offsets(timestamp, is_final=True))
            if not track or not item.stream.has_same_layout(track.stream):
                self._open_track(name, item.stream)
            # An offset stays in force across a reconnection, until the driver replaces it.
            self._current[name].offsets = ClockOffsetSelector(self._offsets.get(name), timestamp)
            item = Opened(replace(item.stream, description=""))
        elif isinstance(item, ClockOffset):
            self._offsets[name] = item
            if track := self._current.get(name):
                track.offsets.add_offset(item, timestamp)
        elif isinstance(item, journal.RecordingEnd):
            self._has_ended = True
        counts = self.sample_counts
        if isinstance(item, journal.SINGLE_SOURCE_ITEMS):
            counts = {name: counts.get(name, 0)}
        entry = journal.JournalEntry(name, item, counts)
        self._add_text(journal.JOURNAL, timestamp, msgspec.json.encode(entry).decode())

    def _add_text(self, name: str, timestamp: float, text: str) -> None:
        track = self._current[name]
        track.pending_texts.append((timestamp, text))
        track.offsets.has_samples = True

    def _open_track(self, name: str, stream: Stream) -> None:
        track = self._current[name] = _OutputTrack(len(self._tracks) + 1, stream, ClockOffsetSelector())
        self._tracks.append(track)
        if name in self._settings:
            stream = _describe_source(name, stream, self._settings[name])
        self._chunks.append(xdf_writer.encode_stream_header(track.id, stream))


def _describe_source(name: str, sent_stream: Stream, settings: SourceSettings) -> Stream:
    """Return the stream header for other readers: the sender's, plus each channel's configuration."""
    try:
        configured = [channel for _, channel in sorted(settings.resolve_channels(sent_stream).items())]
    except InputError:
        configured = list(sent_stream.channels)
    header_channels = tuple(
        Channel(sent.name, type=sent.type or channel.kind, unit=sent.unit if sent.scale == 1 else "raw")
        for sent, channel in zip(sent_stream.channels, configured, strict=True)
    )
    description = fromstring(format_stream_xml(replace(sent_stream, channels=header_channels))).find("desc")
    assert description is not None
    # Without this flag, pyxdf fits one line to the timestamps, across every dropout.
    synchronization = _get_or_add_child(description, "synchronization")
    _get_or_add_child(synchronization, "can_drop_samples").text = "true"
    extension = _get_or_add_child(description, "pilotd")
    extension.clear()
    SubElement(extension, "sender").text = msgspec.json.encode(sent_stream.name).decode()
    SubElement(extension, "channels").text = msgspec.json.encode(configured).decode()
    return replace(sent_stream, name=name, description=tostring(description, "unicode"))


def _get_or_add_child(parent: Element, tag: str) -> Element:
    child = parent.find(tag)
    return SubElement(parent, tag) if child is None else child
