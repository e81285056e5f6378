"""Writes EDF+, which has one even grid for each signal and 16 bits for each sample."""

import io
import math
import re
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from edfio import Edf, EdfAnnotation, EdfSignal

from ...bus.streams import DURATION, TEXT, Stream
from ...core.errors import InputError
from ...core.units import get_unit_symbol
from ...drivers.files.edf_gaps import FILE_GAP, LABEL_SEPARATOR, SIGNAL_GAP
from ...drivers.files.recording import split_ranges
from ...drivers.stream_xml import make_unique_names
from ...dsp.operations import OperationDetector
from ..data.timeline import Timeline, TimelineChunk
from .grid import StreamGrid

MISSING_LEVEL, MAX_LEVEL = -32768, 32767
"""A missing sample has the lowest digital level, which no valid sample gets."""
MAX_PHYSICAL_VALUE = 9e6
"""The header has eight characters for a limit."""
MAX_SAMPLES = 500_000_000
MAX_RECORDS = 1_000_000
MAX_RECORD_SECONDS = 10
PAGE_SAMPLES = 1 << 20


class _SlotFile:
    """A stream's `(slots, signals)` digital values in a file. `MISSING_LEVEL`, the default, is stored as 0."""

    def __init__(self, directory: Path, grid: _StreamGrid) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self.close = self._file.close
        self.length, self.width = 0, len(grid.signals)

    def resize(self, length: int) -> None:
        """Extend the file to `length` slots."""
        self._file.truncate(2 * length * self.width)
        self.length = length

    def write(self, slots: np.ndarray, values: np.ndarray) -> None:
        """Store a row of int16 `values` at each index in `slots`."""
        stored = np.ascontiguousarray(values ^ MISSING_LEVEL)
        for start, stop in split_ranges(slots[1:] != slots[:-1] + 1):
            self._file.seek(2 * self.width * slots.item(start))
            self._file.write(stored[start:stop].data)

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return the values of slots `start` to `stop`."""
        self._file.seek(2 * self.width * start)
        stored = self._file.read(2 * self.width * (stop - start))
        return np.frombuffer(stored, np.int16).reshape(-1, self.width) ^ MISSING_LEVEL


class _StreamGrid(StreamGrid):
    """A stream's grid, with the range and the digital values of each of its signals."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.low, self.high = np.full(len(stream.channels), np.inf), np.full(len(stream.channels), -np.inf)
        self.signals: dict[int, EdfSignal] = {}
        """By column. They provide the header, and hold one dummy sample per record."""
        self.record_size = 0
        """Slots per data record."""

    def measure_chunk(self, chunk: TimelineChunk) -> None:
        """Update the value ranges, end time, rate and timing tolerance from `chunk`."""
        # Reducing along rows is slow for few channels, so each gets a row of its own.
        values = np.ascontiguousarray(chunk.values.T)
        values = np.where(np.isfinite(values), values, np.nan)
        self.low = np.fmin(self.low, np.fmin.reduce(values, axis=1))
        self.high = np.fmax(self.high, np.fmax.reduce(values, axis=1))
        super().measure_chunk(chunk)

    def add_signal(self, column: int, label: str, record_count: int, record_seconds: float) -> None:
        """Set the signal of `column`, with a physical range that covers its measured values."""
        low, high = self.low.item(column), self.high.item(column)
        margin = 0.001 * (high - low) or 1.0
        self.signals[column] = EdfSignal.from_digital(
            np.zeros(record_count, np.int16),
            1 / record_seconds,
            label=label,
            physical_dimension=_to_ascii(get_unit_symbol(self.stream.channels[column].unit))[:8],
            physical_range=(math.floor((low - margin) * 1e4) / 1e4, math.ceil((high + margin) * 1e4) / 1e4),
        )

    def write_chunk(self, chunk: TimelineChunk, target: _SlotFile) -> None:
        """Assign the samples of `chunk` to slots, and write their digital values to `target`."""
        target_slots, values = self.assign_chunk(chunk)
        values = values[:, list(self.signals)]
        low, step = self._scales
        levels = np.rint((values - low) / step) + MISSING_LEVEL
        levels = np.where(np.isfinite(levels), levels.clip(MISSING_LEVEL + 1, MAX_LEVEL), MISSING_LEVEL)
        target.write(target_slots, levels.astype(np.int16))

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.transpose([(item.physical_min, _get_resolution(item)) for item in self.signals.values()])

    def find_gaps(self, slots: _SlotFile, is_only_stream: bool) -> list[EdfAnnotation]:
        """Return an annotation for each gap of each signal. If `is_only_stream`, a gap in all signals has one."""
        names = [FILE_GAP, *(SIGNAL_GAP + LABEL_SEPARATOR + signal.label for signal in self.signals.values())]
        edges: list[list[int]] = [[] for _ in names]
        previous, page_length = np.zeros((len(names), 1), bool), PAGE_SAMPLES // slots.width
        for start in range(0, slots.length, page_length):
            is_missing = np.ascontiguousarray(slots.read(start, start + page_length).T == MISSING_LEVEL)
            all_missing = is_missing.all(axis=0) & is_only_stream
            is_missing = np.vstack([all_missing, is_missing & ~all_missing])
            for name_edges, changes in zip(edges, np.diff(is_missing, prepend=previous), strict=True):
                name_edges += (start + np.flatnonzero(changes)).tolist()
            previous = is_missing[:, -1:]
        annotations = []
        for name, name_edges in zip(names, edges, strict=True):
            times = [edge / self.rate for edge in (*name_edges, slots.length)]
            for start, stop in zip(times[:-1:2], times[1::2], strict=True):
                # Rounding down keeps the last gap within the file.
                duration = math.floor((stop - round(start, 6)) * 1e6 + 1e-3) / 1e6
                annotations.append(_create_annotation(start, name, duration))
        return annotations

    def describe_changes(self) -> Iterator[str]:
        """Yield messages about the rate, repeated or dropped samples, and quantisation errors."""
        name = self.stream.name
        yield from super().describe_changes()
        for column, signal in self.signals.items():
            channel = self.stream.channels[column]
            error = f"{_get_resolution(signal) / 2:.3g} {channel.unit}".strip()
            yield f"{name}.{channel.name} is {signal.label!r}; 16-bit rounding error up to {error}."


def write_edf(timeline: Timeline, path: Path) -> list[str]:
    """Write `timeline` to `path`, and return messages about what was changed or omitted.

    The header holds no name, date or time of day.
    """
    grids, markers, messages = _measure_streams(timeline)
    columns = []
    for grid in grids.values():
        for column, channel in enumerate(grid.stream.channels):
            if -MAX_PHYSICAL_VALUE < grid.low[column] <= grid.high[column] < MAX_PHYSICAL_VALUE:
                columns.append((grid, column))
            else:
                name = f"{grid.stream.name}.{channel.name}"
                messages.append(f"Left out {name}: its values are missing or too large.")
    used_grids = list(dict.fromkeys(grid for grid, _ in columns))
    if not used_grids:
        remedy = "Export it as CSV."
        raise InputError(f"{timeline.path} has no signal at a fixed rate that EDF can hold. {remedy}")
    record_seconds = _choose_record_seconds(used_grids)
    for grid in used_grids:
        grid.record_size = max(round(grid.rate * record_seconds), 1)
        grid.rate = grid.record_size / record_seconds
    marker_record_count = math.ceil(max((marker.onset for marker in markers), default=0) / record_seconds)
    record_counts = (round(grid.end_time * grid.rate) // grid.record_size + 1 for grid in used_grids)
    record_count = max(marker_record_count, *record_counts)
    duration = record_count * record_seconds
    if record_count > MAX_RECORDS or duration * sum(grid.rate for grid, _ in columns) > MAX_SAMPLES:
        raise InputError(f"{timeline.path} spans {duration:.0f} s, too long for EDF. Export it as CSV.")
    for (grid, column), label in zip(columns, _create_labels(columns), strict=True):
        grid.add_signal(column, label, 1, record_seconds)
    with ExitStack() as files:
        slots = {grid: files.enter_context(closing(_SlotFile(path.parent, grid))) for grid in used_grids}
        for chunk in timeline.read_chunks():
            if (grid := grids.get(chunk.stream.name)) and grid.signals:
                grid.write_chunk(chunk, slots[grid])
        # A stream's last sample may be up to its tolerance late, and so in a further record.
        record_count = max(record_count, *(grid.last_slot // grid.record_size + 1 for grid in used_grids))
        for grid in used_grids:
            slots[grid].resize(record_count * grid.record_size)
            for column, signal in grid.signals.items():
                grid.add_signal(column, signal.label, record_count, record_seconds)
        gaps = [gap for grid in used_grids for gap in grid.find_gaps(slots[grid], len(used_grids) == 1)]
        signals = [signal for grid in used_grids for signal in grid.signals.values()]
        template = Edf(signals, data_record_duration=record_seconds, annotations=markers + gaps)
        _write_records(template, list(slots.values()), path)
    if gaps:
        subject = f"{len({(gap.onset, gap.duration) for gap in gaps})} gaps, padding included,"
        messages.append(f"{subject} are annotated as BAD and hold the signal's lower limit.")
    if timeline.journal:
        messages.append("Left out the stored results. A CSV export has them.")
    return [*(line for grid in used_grids for line in grid.describe_changes()), *messages]


def _write_records(template: Edf, slot_files: list[_SlotFile], path: Path) -> None:
    """Write the header and annotations of `template` with the samples in `slot_files`, a page at a time.

    edfio itself writes only from memory.
    """
    template.write(buffer := io.BytesIO())
    record_count, signal_count = template.num_data_records, len(template.signals)
    data, header_bytes = buffer.getbuffer(), template.bytes_in_header_record
    dummy_bytes = 2 * signal_count
    annotations = np.frombuffer(data[header_bytes:], np.uint8).reshape(record_count, -1)[:, dummy_bytes:]
    sizes = [slots.length // record_count for slots in slot_files for _ in range(slots.width)]
    offset = 256 + 216 * (signal_count + 1)  # The header field of each signal's samples per record.
    data[offset : offset + 8 * signal_count] = b"".join(b"%-8d" % size for size in sizes)
    step = max(PAGE_SAMPLES // sum(sizes), 1)
    with path.open("wb") as file:
        file.write(data[:header_bytes])
        for first in range(0, record_count, step):
            parts = []
            for slots in slot_files:
                size = slots.length // record_count
                page = slots.read(first * size, (first + step) * size).reshape(-1, size, slots.width)
                parts.append(page.swapaxes(1, 2).astype("<i2", "C").reshape(len(page), -1).view(np.uint8))
            file.write(np.hstack([*parts, annotations[first : first + step]]).tobytes())


def _measure_streams(timeline: Timeline) -> tuple[dict[str, _StreamGrid], list[EdfAnnotation], list[str]]:
    grids: dict[str, _StreamGrid] = {}
    markers, messages, triggers = [], {}, {}
    for chunk in timeline.read_chunks():
        stream = chunk.stream
        if stream.sample_rate:
            if stream.name not in grids:
                grids[stream.name] = _StreamGrid(stream)
            grids[stream.name].measure_chunk(chunk)
        elif stream.rate:
            operations = triggers.setdefault(stream.name, OperationDetector(stream, {}))
            for row, event in operations.process(chunk.times, chunk.values):
                markers.append(_create_annotation(chunk.times.item(row), event.label))
        elif stream.dtype == TEXT or stream.has_only_markers:
            for time, row in zip(chunk.times.tolist(), chunk.values.tolist(), strict=True):
                duration = _parse_duration(row.pop()) if stream.channels[-1].type == DURATION else None
                text = " ".join(cell if isinstance(cell, str) else f"{cell:.15g}" for cell in row)
                markers.append(_create_annotation(time, text.strip() or stream.name, duration))
        else:
            messages[stream.name] = f"Left out {stream.name}: it has no fixed rate. A CSV export has it."
    return grids, markers, list(messages.values())


def _choose_record_seconds(grids: list[_StreamGrid]) -> float:
    """Return a duration that holds a whole number of every stream's samples, as nearly as possible.

    Whole seconds come first, so that streams keep their nominal rates where their timing allows it.
    """
    # Multiples of 1/64 s fit the header's eight characters, and add up without rounding errors.
    durations = np.r_[1 : MAX_RECORD_SECONDS + 1, np.arange(65, 64 * MAX_RECORD_SECONDS) / 64]
    drifts = [grid.measure_drift(np.rint(grid.rate * durations).clip(1) / durations) for grid in grids]
    return durations.item(np.max(drifts, axis=0).clip(1).argmin())


def _create_labels(columns: list[tuple[_StreamGrid, int]]) -> list[str]:
    names = [grid.stream.channels[column].name for grid, column in columns]
    labels = []
    for (grid, _), name in zip(columns, names, strict=True):
        is_ambiguous = name.isdigit() or names.count(name) > 1
        labels.append(_to_ascii(f"{grid.stream.name[:8]} {name}" if is_ambiguous else name)[:16].strip())
    labels = [re.sub("@+", "@", label) for label in labels]  # MNE splits annotations at LABEL_SEPARATOR.
    used_labels = [*labels, "EDF Annotations"]
    shortened = (label[:11].strip() if used_labels.count(label) > 1 else label for label in labels)
    return make_unique_names(shortened)


def _parse_duration(text: str) -> float | None:
    """Return the seconds in `text`, or None unless it is a finite, non-negative number."""
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(text)) < math.inf else None


def _create_annotation(onset: float, text: str, duration: float | None = None) -> EdfAnnotation:
    # Control characters delimit annotations.
    return EdfAnnotation(round(onset, 6), duration, re.sub(r"[\x00-\x1f]", " ", text))


def _to_ascii(text: str) -> str:
    normalized = unicodedata.normalize("NFKD", text).replace("\u03bc", "u").replace("\u00b0", "deg")
    return re.sub(r"[^ -~]", "", normalized)


def _get_resolution(signal: EdfSignal) -> float:
    return (signal.physical_max - signal.physical_min) / (MAX_LEVEL - MISSING_LEVEL)
