"""Reads the parts of an interrupted flight as one recording, on the time axis of the first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import msgspec

from ...core.errors import InputError
from ...drivers.files.recording import Recording
from ...drivers.inputs import ClockOffset, Input, Opened, Samples
from ..engine.events import StateChange
from . import journal
from .journal_reader import JournalPart, JournalReader
from .parts import compute_time_shifts, group_parts


class JoinedJournalReader(JournalReader):
    """Each source turns stale at the end of a part and reconnects in the next, so no result spans the gap.

    The constructor raises `InputError` unless the recordings by pilotd in `recording` are parts of one flight.
    """

    def __init__(self, recording: Recording) -> None:
        files = [(recording.path, 0), *recording.companions, (recording.path, len(recording.tracks))]
        readers = {}
        for (path, start), (_, stop) in pairwise(files):
            part = replace(recording, path=path, tracks=recording.tracks[start:stop], companions=())
            if reader := JournalReader.from_recording(part):
                readers[path] = reader
        paths = list(readers)
        flights = group_parts(paths)
        if [[part.path for part in parts] for parts in flights] != [paths]:
            raise InputError(
                f"{recording.path}: two recordings by pilotd cannot be joined, unless they are the parts of one "
                "flight in order. Give one at a time."
            )
        shifts = compute_time_shifts(flights[0])
        self._parts = list(map(JournalPart, readers.values(), shifts, strict=True))
        super().__init__(recording)

    def list_parts(self) -> list[JournalPart]:
        return self._parts

    def read_entries(self) -> Iterator[tuple[float, journal.JournalEntry]]:
        earlier_counts: Counter[str] = Counter()
        for reader, shift in self._parts:
            names, t = {}, 0.0
            for timestamp, entry in reader.read_entries():
                t = timestamp + shift
                if isinstance(entry.item, Opened):
                    names[entry.name] = None
                counts = {name: count + earlier_counts[name] for name, count in entry.sample_counts.items()}
                yield t, journal.JournalEntry(entry.name, entry.item, counts)
            earlier_counts.update({name: reader.count_samples(name) for name in names})
            for name in names if reader is not self._parts[-1].reader else ():
                change = StateChange(t, "stale", "The recording was interrupted.")
                yield t, journal.JournalEntry(name, change, dict(earlier_counts))

    def read_results(self) -> Iterator[str]:
        """Return the stored results of all parts. Only their field `t` is moved to the first part's clock."""
        for reader, shift in self._parts:
            yield from (_shift_result(text, shift) if shift else text for text in reader.read_results())

    def read_inputs(self, name: str) -> Iterator[Input]:
        offset = 0.0
        for reader, shift in self._parts:
            inherited_offset = offset
            for item in reader.read_inputs(name):
                yield Samples(item.stamps + shift, item.values) if isinstance(item, Samples) else item
                if isinstance(item, ClockOffset):
                    offset, inherited_offset = item.offset, 0.0
                elif isinstance(item, Opened) and inherited_offset:
                    # The daemon that wrote this part started with an offset of 0.
                    yield ClockOffset(offset := (inherited_offset := 0.0))


def _shift_result(text: str, shift: float) -> str:
    try:
        result = msgspec.json.decode(text, type=dict)
        return msgspec.json.encode(result | {"t": result["t"] + shift}).decode()
    except msgspec.DecodeError, KeyError, TypeError:
        return text  # Its consumer reports the damage.
