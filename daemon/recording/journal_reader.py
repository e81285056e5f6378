"""Reads the journal of a recording by pilotd, and its samples in the journal's order."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from ...bus.streams import Stream
from ...core.errors import InputError
from ...drivers.files.recording import Recording, Track
from ...drivers.files.timing import map_track
from ...drivers.inputs import ClockOffset, Input, Lost, Notice, Opened, Samples
from ...drivers.settings import SourceSettings
from ...dsp.clock import StreamClock
from ..engine.events import StateChange
from . import journal
lazy from .joined_journal import JoinedJournalReader

_decode_entry = msgspec.json.Decoder(journal.JournalEntry).decode

TimedFault = tuple[float, Notice | StateChange]
"""A daemon time, and a driver's notice or a stale status."""


@dataclass(frozen=True)
class SourceTrack(Track):
    """A source of one of pilotd's own recordings."""

    read_faults: Callable[[], list[TimedFault]] = list
    """In order of time. Samples cannot show them: neither an unplugged nor a motionless joystick sends any."""


class SampleReader:
    """Reads one source's samples from its `tracks`, by the sample counts of the journal."""

    def __init__(self, tracks: list[Track]) -> None:
        self.offset = 0.0
        self._tracks = iter(tracks)
        self._stream: Stream | None = None
        self._blocks: Iterator[tuple[np.ndarray, np.ndarray]] = iter(())
        self._block = Samples(np.empty(0), np.empty(0))
        self._sample_count = 0

    def apply_item(self, item: object) -> None:
        """Apply a journal `item`: a clock offset, or a connection, which starts the next track if its layout is new."""
        if isinstance(item, ClockOffset):
            self.offset = item.offset
        elif isinstance(item, Opened) and not (self._stream and item.stream.has_same_layout(self._stream)):
            track, self._stream = next(self._tracks, None), item.stream
            shape = len(item.stream.channels), item.stream.dtype
            has_same_shape = track and (len(track.stream.channels), track.stream.dtype) == shape
            self._blocks = track.blocks() if track and has_same_shape else iter(())
            self._block = Samples(np.empty(0), np.empty(0))

    def read_until(self, sample_count: float, end_time: float = math.inf) -> Iterator[Samples]:
        """Yield samples until `sample_count` have been read in total, or until daemon time `end_time`."""
        while self._sample_count < sample_count:
            if not len(self._block.stamps):
                if (block := next(self._blocks, None)) is None:
                    self._sample_count = sample_count if sample_count < math.inf else self._sample_count
                    return
                self._block = Samples(*block)
            timestamps, values = self._block
            length = int(min(len(timestamps), sample_count - self._sample_count))
            if end_time < math.inf:
                length = int(timestamps[:length].searchsorted(end_time - self.offset))
                if not length:
                    return
            self._sample_count += length
            self._block = Samples(timestamps[length:], values[length:])
            yield Samples(timestamps[:length], values[:length])


class JournalPart(NamedTuple):
    """One file of a flight, and the seconds to add to its daemon times to put them on the first file's clock."""

    reader: JournalReader
    time_shift: float


class JournalReader:
    """Reads the journal, setups and results of a recording by pilotd."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        first = next((entry.item for _, entry in self.read_entries()), None)
        self.begin = first if isinstance(first, journal.RecordingStart) else journal.RecordingStart({})
        if self.begin.version > journal.FORMAT_VERSION:
            raise InputError(f"{recording.path} has format {self.begin.version}, and needs a newer pilotd.")

    @classmethod
    def from_recording(cls, recording: Recording) -> JournalReader | None:
        """Return a reader for `recording`, or `None` if it has no journal."""
        names = {track.stream.name for track in recording.tracks if track.sample_count}
        if not {journal.JOURNAL, journal.SETUPS} <= names:
            return None
        journal_count = sum(track.stream.name == journal.JOURNAL for track in recording.tracks)
        return (JoinedJournalReader if recording.has_companions and journal_count > 1 else cls)(recording)

    def list_parts(self) -> list[JournalPart]:
        """Return a reader for each file of the flight, in order of time."""
        return [JournalPart(self, 0.0)]

    def read_time_span(self) -> tuple[float, float]:
        """Return the daemon times of the start and the stop, or of the last entry if it was never stopped."""
        start = end = math.inf
        for end, entry in self.read_entries():
            start = min(start, end)
            if isinstance(entry.item, journal.RecordingEnd):
                break
        return start, end

    def read_source_settings(self) -> dict[str, SourceSettings]:
        """Return each source's settings, from the first part that has it."""
        settings: dict[str, SourceSettings] = {}
        for reader, _ in self.list_parts():
            settings |= {k: v for k, v in next(reader.read_setups()).sources.items() if k not in settings}
        return settings

    def get_tracks(self, name: str) -> list[Track]:
        """Return the tracks called `name`. A source has one for each change of layout."""
        return [track for track in self.recording.tracks if track.stream.name == name]

    def count_samples(self, name: str) -> int:
        """Return the number of stored samples of the source `name`."""
        return sum(track.sample_count for track in self.get_tracks(name))

    def _read_texts(self, name: str) -> Iterator[tuple[float, str]]:
        for track in self.get_tracks(name):
            for timestamps, values in track.blocks():
                yield from zip(timestamps.tolist(), values[:, 0].tolist(), strict=True)

    def read_entries(self) -> Iterator[tuple[float, journal.JournalEntry]]:
        """Yield the daemon time and the entry of each journal sample."""
        for timestamp, text in self._read_texts(journal.JOURNAL):
            try:
                yield timestamp, _decode_entry(text)
            except msgspec.DecodeError as error:
                message = f"its journal is damaged, or from a newer pilotd ({error})."
                raise InputError(f"{self.recording.path}: {message}") from None

    def read_setups(self) -> Iterator[journal.EngineSetup]:
        """Yield the setup stored at the start, and that of each reload."""
        for _, text in self._read_texts(journal.SETUPS):
            try:
                yield journal.EngineSetup.decode(text)
            except InputError as error:
                raise InputError(f"{self.recording.path}: {error} Use another copy.") from None

    def has_ended(self) -> bool:
        """Return whether the recording was stopped, as opposed to truncated."""
        return any(isinstance(entry.item, journal.RecordingEnd) for _, entry in self.read_entries())

    def has_backlog(self) -> bool:
        """Return whether samples arrived after the recording was stopped. They have no stored results."""
        ends = (entry for _, entry in self.read_entries() if isinstance(entry.item, journal.RecordingEnd))
        counts = end.sample_counts if (end := next(ends, None)) else {}
        return any(self.count_samples(name) > count for name, count in counts.items())

    def read_results(self) -> Iterator[str]:
        """Return an iterator over the stored results, as JSON text."""
        return (text for _, text in self._read_texts(journal.RESULTS))

    def get_source_tracks(self) -> dict[str, Track]:
        """Return one track for each source, whose inputs are those of its driver, across reconnections."""
        source_tracks = {}
        for _, entry in self.read_entries():
            name, item = entry.name, entry.item
            if isinstance(item, Opened) and name not in source_tracks and (tracks := self.get_tracks(name)):
                count, inputs = self.count_samples(name), partial(self.read_inputs, name)
                track = replace(tracks[0], stream=item.stream, sample_count=count, read_inputs=inputs)
                read_faults = partial(self._read_faults, name, track)
                source_tracks[name] = SourceTrack(**vars(track), read_faults=read_faults)
        return source_tracks

    def read_inputs(self, name: str) -> Iterator[Input]:
        """Yield the inputs that the driver of the source `name` delivered."""
        reader = SampleReader(self.get_tracks(name))
        for _, entry in self.read_entries():
            if entry.name == name and isinstance(entry.item, Opened | ClockOffset | Lost):
                yield from reader.read_until(entry.sample_counts.get(name, 0))
                reader.apply_item(entry.item)
                yield entry.item
        yield from reader.read_until(math.inf)

    def _read_faults(self, name: str, track: Track) -> list[TimedFault]:
        """Return the faults of source `name`. Each time is clamped between those of the adjacent samples."""
        pending: deque[tuple[int, float, Notice | StateChange]] = deque()
        for timestamp, entry in self.read_entries():
            match entry.item:
                case Notice() | StateChange(state="stale") if entry.name == name:
                    pending.append((entry.sample_counts.get(name, 0), timestamp, entry.item))
        faults: list[TimedFault] = []
        count, last = 0, -math.inf
        for _, released, _ in map_track(track, StreamClock()) if pending else ():
            if released:
                times = released.times
                while pending and (row := pending[0][0] - count) < len(times):
                    _, timestamp, fault = pending.popleft()
                    earliest = math.nextafter(times.item(row - 1) if row > 0 else last, math.inf)
                    faults.append((min(max(timestamp, earliest), times.item(max(row, 0))), fault))
                count, last = count + len(times), times.item(-1)
                if not pending:
                    break
        return faults + [(max(t, math.nextafter(last, math.inf)), item) for _, t, item in pending]
