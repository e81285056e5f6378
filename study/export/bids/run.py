"""Writes the files of one recording, which is a run in BIDS."""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from ....bus.streams import TEXT, Stream
from ....core.errors import InputError
from ....daemon.replay.track_mapping import map_all_tracks
from ....drivers.files.recording import Recording
from ....dsp.gaze.channels import merge_gaze_settings
from ...data.manifest import LabelledInterval
from ...data.timeline import Timeline, TimelineChunk
from ..grid import StreamGrid
from .eeg import write_eeg
from .events import COLUMN_DESCRIPTIONS, EventRow, collect_events
from .names import MAX_LABEL_LENGTH, Entities, make_label
from .physio import PhysioTable, describe_eye_tables, describe_generic_table, write_physio
from .tables import create_column_names, describe_column, encode_rows, write_json, write_table

PAGE_VALUES = 1 << 17
MAX_GAP_VALUES = 500_000_000
"""The limit on the n/a cells of one stream."""


class RunWriter:
    """Writes `recording` under the data set `root`. `metadata` goes into every sidecar."""

    def __init__(
        self, recording: Recording, root: Path, entities: Entities, metadata: dict[str, Any]
    ) -> None:
        self._recording, self._timeline = recording, Timeline(recording)
        self._directory, self._entities, self._metadata = root / entities.directory, entities, metadata
        self._grids: dict[str, StreamGrid] = {}
        self._irregular_streams: dict[str, Stream] = {}
        self._labels: set[str] = set()

    def write_files(self, intervals: list[LabelledInterval]) -> list[str]:
        """Write all streams, the events and `intervals`. Return messages about what was changed or omitted."""
        self._measure_streams()
        messages = self._timeline.describe_omissions()
        eeg_grids = [g for g in self._grids.values() if any(c.kind == "eeg" for c in g.stream.channels)]
        eeg_grid = max(eeg_grids, key=lambda grid: len(grid.stream.channels), default=None)
        # BIDS counts time from the first sample of the EEG, if there is one.
        origin = eeg_grid.start_time if eeg_grid else 0.0
        stem = self._create_stem("eeg" if eeg_grid else "beh")
        events = [
            row._replace(onset=row.onset - origin) for row in collect_events(self._recording, intervals)
        ]
        for name, grid in self._grids.items():
            if grid is eeg_grid:
                events += write_eeg(stem, grid, self._read_pages(grid), events, self._metadata)
                messages.append(f"{name}: written as EEG, in 32-bit floats. Gaps are NaN.")
            else:
                described = self._describe_tables(grid.stream).items()
                tables = {Path(f"{stem}_recording-{label}_physio"): table for label, table in described}
                write_physio(tables, grid, self._read_pages(grid), origin, self._metadata)
                if grid in eeg_grids:
                    messages.append(f"{name}: written as a physio table, since a run has one EEG file.")
            messages += grid.describe_changes()
        for name, stream in self._irregular_streams.items():
            self._write_irregular_stream(stream, origin)
            messages.append(f"{name}: it has no fixed rate, so it is a *_beh.tsv table with a time column.")
        if events:
            rows = (
                row._replace(onset=round(row.onset, 9), duration=round(row.duration, 9)) for row in events
            )
            write_table(Path(f"{stem}_events.tsv"), [EventRow._fields, *sorted(rows, key=lambda row: row[0])])
            write_json(Path(f"{stem}_events.json"), self._metadata | COLUMN_DESCRIPTIONS)
        if self._timeline.journal:
            messages.append("Left out the stored results. A CSV export has them.")
        return messages

    def _create_stem(self, data_type: str, acquisition: str = "") -> Path:
        (self._directory / data_type).mkdir(parents=True, exist_ok=True)
        return self._directory / data_type / self._entities.format_stem(acquisition)

    def _reserve_label(self, name: str, is_numbered: bool = False) -> str:
        """Return a label for `name` that differs from the run's others in any letter case."""
        base = make_label(name)[:MAX_LABEL_LENGTH] or "stream"
        labels = (f"{base}{number}" if is_numbered or number > 1 else base for number in count(1))
        label = next(label for label in labels if label.casefold() not in self._labels)
        self._labels.add(label.casefold())
        return label

    def _measure_streams(self) -> None:
        sample_counts = Counter[str]()
        for chunk in self._timeline.read_chunks(lambda stream: stream.dtype != TEXT):
            stream = chunk.stream
            if not stream.sample_rate:
                self._irregular_streams[stream.name] = stream
                continue
            if stream.name not in self._grids:
                self._grids[stream.name] = StreamGrid(stream)
                self._grids[stream.name].start_time = chunk.times.item(0)
            self._grids[stream.name].measure_chunk(chunk)
            sample_counts[stream.name] += len(chunk.times)
        for name, grid in self._grids.items():
            if grid.measure_drift(grid.stream.rate) <= 1:
                grid.rate = grid.stream.rate
            missing_count = (grid.end_time - grid.start_time) * grid.rate - sample_counts[name]
            if missing_count * len(grid.stream.channels) > MAX_GAP_VALUES:
                problem = f"the gaps of {name} exceed {MAX_GAP_VALUES:,} values"
                raise InputError(f"{self._recording.path}: {problem}. Export it as CSV.")

    def _read_chunks(self, name: str) -> Iterator[TimelineChunk]:
        return self._timeline.read_chunks(lambda stream: stream.name == name)

    def _read_pages(self, grid: StreamGrid) -> Iterator[np.ndarray]:
        """Yield the values of all slots of `grid` in (slots, channels) pages, with NaN in gaps."""
        width = len(grid.stream.channels)
        page_length = max(PAGE_VALUES // width, 1)
        for chunk in self._read_chunks(grid.stream.name):
            first_slot = grid.last_slot + 1
            slots, values = grid.assign_chunk(chunk)
            for start in range(first_slot, grid.last_slot + 1, page_length):
                page = np.full((min(page_length, grid.last_slot + 1 - start), width), np.nan)
                rows = slice(*slots.searchsorted([start, start + len(page)]))
                page[slots[rows] - start] = values[rows]
                yield page

    def _describe_tables(self, stream: Stream) -> dict[str, PhysioTable]:
        """Return the tables of `stream`, by their `recording` label."""
        assignments = map_all_tracks(self._recording)
        track, settings = assignments.get(stream.name) or assignments[stream.name.rpartition(".")[0]]
        sent_stream = replace(track.stream, channels=stream.channels)
        tables = describe_eye_tables(sent_stream, merge_gaze_settings(sent_stream, settings.gaze))
        eye_tables = {self._reserve_label("eye", is_numbered=True): table for table in tables}
        return eye_tables or {self._reserve_label(stream.name): describe_generic_table(stream)}

    def _write_irregular_stream(self, stream: Stream, origin: float) -> None:
        stem = self._create_stem("beh", self._reserve_label(stream.name))
        names = create_column_names(stream.channels, ["time"])
        write_table(path := Path(f"{stem}_beh.tsv"), [names])
        with path.open("ab") as file:
            for chunk in self._read_chunks(stream.name):
                file.write(encode_rows(np.column_stack([(chunk.times - origin).round(9), chunk.values])))
        fields = {"time": {"Description": "The sample's time, on the axis of the events.", "Units": "s"}}
        fields |= dict(zip(names[1:], map(describe_column, stream.channels), strict=True))
        write_json(Path(f"{stem}_beh.json"), fields | self._metadata)
