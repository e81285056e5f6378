"""Everything of a recording that no correction changes and `RecordingResults` lacks, in one cached file.

The file holds each source's pyramid, then the `OverviewIndex`, then the size of that index.
"""

import math
import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, BinaryIO

import msgspec
import numpy as np

from ...bus.streams import TEXT, Stream
from ...core.errors import InputError
from ...daemon.engine.sinks import NullSink
from ...daemon.replay.track_mapping import TrackAssignment
from ...drivers.files.recording import Recording
from ...dsp.kinds.registry import get_stale_timeout
from ...dsp.quality.checker import UNREPORTED_FLAGS, get_fault_reason
from ..data.manifest import StudyFlight
from ..execution.cache import get_user_cache
from ..execution.codec import compute_key, decode_entry, encode_entry
from ..measures.playback import assign_tracks, play_source
from ..measures.results import RecordingResults
from .events import read_stored_results
from .pyramid import Envelope, Level, PyramidWriter, read_envelope
from .spans import SpanRow, SpanSeries, ViewRange

MAX_FILE_BYTES = 2e9
"""Beyond this, the largest sources lose their finest levels."""
MAX_CHANNELS = 256
"""For each source."""
_FIRST_BIN_SAMPLES, _LEVEL_FACTOR, _MIN_TOP_BINS = 8, 4, 256
_BURST_RATE = 250.0
"""In Hz. The bins of an irregular source suit at least this rate, since its mean rate says little."""
_MIN_GAP_SECONDS, _MIN_GAP_PERIODS = 0.1, 3
_INDEX_KEY, _SIZE_BYTES = compute_key("overview"), 8


class SourceOverview(msgspec.Struct):
    """The pyramid of one numeric source."""

    levels: list[Level]
    gaps: SpanSeries
    """Where it has no samples, although it should."""
    is_held: bool
    """Whether it sends only changes, so that each value holds until the next."""


class OverviewIndex(msgspec.Struct):
    """The sources by name, and the results that the recording stores, by the title of their lane."""

    sources: dict[str, SourceOverview]
    stored_results: dict[str, SpanSeries]


class Overview:
    """The overview of `flight`, from the cache or else from `get_recording()`. Close it after use."""

    def __init__(
        self, flight: StudyFlight, results: RecordingResults, get_recording: Callable[[], Recording]
    ) -> None:
        settings = "overview", flight.rate, flight.time_column, flight.kinds, MAX_FILE_BYTES
        self._file = file = get_user_cache().open_or_write(
            flight.paths, settings, lambda file: _write_overview(file, get_recording(), results)
        )
        self._base_offset, end = file.tell(), file.seek(-_SIZE_BYTES, os.SEEK_END)
        size = min(int.from_bytes(file.read()), end)
        try:
            self.index = decode_entry(os.pread(file.fileno(), size, end - size), _INDEX_KEY, OverviewIndex)
        except ValueError:
            file.close()
            raise InputError(f"The cache file {file.name} is damaged. Delete it, and reload.") from None

    def close(self) -> None:
        """Close the file, which deletes it unless the cache has stored it."""
        self._file.close()

    def read_source(self, source: str, view: ViewRange) -> Envelope:
        """Return the samples of `source` in `view`, or its bins where a column has several samples."""
        levels, bin_width = self.index.sources[source].levels, view.pixel_seconds
        rows = read_envelope(self._file, self._base_offset, levels, view.start, view.end, bin_width)
        return rows.merge_bins(bin_width)

    def describe_channel(self, source: str, rows: Envelope, column: int, view: ViewRange) -> dict[str, Any]:
        """Return what the page draws for `column` of `rows`, which are from `read_source`."""
        times, flags = rows.times, rows.flags[:, column].astype(int)
        bounds = np.flatnonzero(np.diff(flags, prepend=0, append=0)).tolist()
        invalid = [
            (times.item(first), times.item(min(stop, len(times) - 1)), reason.text)
            for first, stop in pairwise(bounds)
            if (reason := get_fault_reason(flags.item(first)))
        ]
        return {
            "times": times.tolist(),
            "low": rows.low[:, column].tolist(),
            "high": rows.high[:, column].tolist(),
            "invalid": invalid,
            "gaps": self.index.sources[source].gaps.select_rows(view),
        }


def _write_overview(file: BinaryIO, recording: Recording, results: RecordingResults) -> None:
    base_offset, sources = file.tell(), {}
    assignments = {
        name: assignment
        for name, assignment in assign_tracks(recording, None).items()
        if name in results.sources and results.sources[name].channels
        if assignment.track.stream.dtype != TEXT
    }
    for name, levels in _plan_levels(assignments, results).items():
        gaps: list[SpanRow] = []
        writer, last_time, max_step = PyramidWriter(file, base_offset, levels), 0.0, math.inf
        for rows, max_step in _read_rows(name, assignments[name], results):
            writer.add_rows(rows)
            previous_times, last_time = np.append(last_time, rows.times[:-1]), rows.times.item(-1)
            indices = np.flatnonzero(rows.times - previous_times > max_step)
            gaps += [(previous_times.item(i), rows.times.item(i), "no samples") for i in indices]
        writer.flush_levels()
        if results.duration - last_time > max_step:
            gaps.append((last_time, results.duration, "no samples"))
        sources[name] = SourceOverview(levels, SpanSeries.from_rows(gaps), is_held=max_step == math.inf)
    index = OverviewIndex(sources, read_stored_results(recording, results.origin))
    file.write(file.write(encode_entry(_INDEX_KEY, index)).to_bytes(_SIZE_BYTES))


def _plan_levels(
    assignments: dict[str, TrackAssignment], results: RecordingResults
) -> dict[str, list[Level]]:
    """Return each source's empty levels, whose rows need at most `MAX_FILE_BYTES` together."""
    plans: dict[str, list[Level]] = {}
    for name, (track, _) in assignments.items():
        source = results.sources[name]
        channel_count = min(len(source.channels), MAX_CHANNELS)
        bin_width = _FIRST_BIN_SAMPLES / max(track.stream.rate or _BURST_RATE, source.sample_rate)
        plans[name] = levels = [Level(0.0, channel_count), Level(bin_width, channel_count)]
        while levels[-1].bin_width * _MIN_TOP_BINS < results.duration:
            levels.append(Level(levels[-1].bin_width * _LEVEL_FACTOR, channel_count))

    def count_bytes(name: str) -> float:
        sample_count = assignments[name].track.sample_count
        return sum(
            level.dtype.itemsize * min(sample_count, results.duration / (level.bin_width or 1e-9) + 1)
            for level in plans[name]
        )

    while sum(map(count_bytes, plans)) > MAX_FILE_BYTES:
        if len(levels := plans[max(plans, key=count_bytes)]) == 1:
            break
        del levels[0]
    return plans


def _read_rows(
    name: str, assignment: TrackAssignment, results: RecordingResults
) -> Iterator[tuple[Envelope, float]]:
    """Yield each chunk in the columns of `results`, with the longest step in seconds that is not a gap."""
    names = [channel.name for channel in results.sources[name].channels[:MAX_CHANNELS]]
    columns, max_step = np.full(len(names), -1), math.inf
    for _, output in play_source(name, assignment, NullSink(), run_stages=False):
        if isinstance(output, Stream):
            indices = {channel.name: index for index, channel in enumerate(output.channels)}
            columns, rate = np.array([indices.get(key, -1) for key in names]), output.sample_rate
            max_step = max(_MIN_GAP_SECONDS, _MIN_GAP_PERIODS / rate) if rate else get_stale_timeout(output)
        elif output.values.size:
            values = output.values[:, columns]
            is_finite = (np.abs(values) < np.finfo(np.float32).max) & (columns >= 0)
            values = np.where(is_finite, values, np.nan).astype(np.float32)
            flags = output.flags[:, columns] & (0xFFFF & ~UNREPORTED_FLAGS)
            yield Envelope(output.times - results.origin, values, values, flags), max_step
