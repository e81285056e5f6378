"""Reads exercises from recordings and CSV logs."""

import operator
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...bus.streams import TEXT, Channel, Stream
from ...bus.topics import FEATURE
from ...core.errors import InputError, format_suggestion
from ...drivers.files.formats import open_recording
from ...drivers.files.recording import Recording, Track
from ...drivers.settings import SourceSettings
from ...dsp.kinds.registry import get_kind, is_event_driven, load_outputs
from ...dsp.units import UnitConverter
from ..parameter_names import is_coordinate
from .exercise import MIN_SAMPLE_COUNT, Column, Exercise, clean_columns, extract_exercise, resample_column
from .settings import ExerciseSelection
lazy from ..data.timeline import Timeline

METADATA_COLUMN = re.compile(r"(?i)(.*[^a-z])?(time|timestamp)|paused|replay|frame|index|sample|unnamed.*")
"""Matches the names of the columns that are not graded by default."""
MIN_MATCH_SECONDS = 5.0
"""How long a condition must be true to start an exercise, and false to end one."""
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "<": operator.lt, ">": operator.gt}
_CLAUSE = re.compile(r"\s*(.+?)\s*(<=|>=|==|<|>)\s*([-+]?(?:\d+\.?\d*|\.\d+))\s*")

TaskSpan = tuple[str, float, float]
Marker = tuple[float, str]
StreamBlock = tuple[Stream, np.ndarray, np.ndarray]


def read_exercises(
    path: Path | str | Recording, selection: ExerciseSelection | None = None
) -> list[Exercise]:
    """Return the exercises in a file, in order. With no markers and no condition, the whole file is one."""
    selection = selection or ExerciseSelection()
    if isinstance(path, Recording):
        recording = path
    else:
        recording = open_recording(Path(path), rate=selection.rate, time_column=selection.time_column)
    name = recording.path.name
    columns, units, event_driven, markers = _read_columns(recording)
    if not columns:
        raise InputError(f"{recording.path} has no flight parameters. Record the simulator too.")
    first, last = min(t[0] for t, _ in columns.values()), max(t[-1] for t, _ in columns.values())
    spans = _pair_markers(markers, selection)
    # A selection may use the file's own label for a column that a device profile renames.
    profiles = filter(None, (track.stream.profile for track in recording.tracks))
    labels = {channel.name: label for profile in profiles for label, channel in profile.channels.items()}
    if selection.when:
        spans = _find_condition_spans(name, columns, event_driven, selection.when, labels)
    columns = clean_columns(_select_columns(name, columns, selection, labels))
    exercises, task_counts, errors = [], Counter(), []
    for task, start, end in spans or [("", first, last)]:
        task_counts[task] += 1
        suffix = (f":{task}" if task else "") + (f"#{task_counts[task]}" if task_counts[task] > 1 else "")
        has_ended, end = end < np.inf, min(end, last)
        span = max(start, first, end - (selection.last or np.inf)), end
        try:
            exercise = extract_exercise(name + suffix, columns, units, task, span, event_driven)
            exercises.append(replace(exercise, ended=has_ended))
        except InputError as error:  # One that is too short must not stop the others.
            errors.append(error)
    if not exercises:
        raise errors[0]
    return exercises


def get_feature_units(kind: str) -> dict[str, str]:
    """Return the unit of each parameter, such as "heart.rate", in the feature messages of `kind`."""
    output = load_outputs().get(kind)
    return {f"{kind}.{field}": unit for field, unit in output.units.items()} if output else {}


def get_feature_values(header: Mapping[str, Any]) -> dict[str, float]:
    """Return the parameters in the `header` of a `feature/` message, by name. An invalid one is NaN."""
    kind = header.get("kind", "")
    values = {name: header.get(name.removeprefix(f"{kind}.")) for name in get_feature_units(kind)}
    return {name: np.nan if value is None else float(value) for name, value in values.items()}


def list_graded_channels(stream: Stream) -> list[tuple[int, Channel]]:
    """Return the column index and channel of each numeric channel of `stream` whose samples are graded."""
    channels = () if stream.dtype == TEXT else stream.channels
    return [(column, c) for column, c in enumerate(channels) if get_kind(c.kind).samples_are_graded]


def list_ungraded_feature_channels(stream: Stream) -> list[str]:
    """Return the names of the channels of `stream` whose `feature/` messages are not graded."""
    return [channel.name for channel in stream.channels if not get_kind(channel.kind).outputs_are_graded]


def _is_needed(stream: Stream) -> bool:
    return stream.dtype == TEXT or bool(list_graded_channels(stream))


def _read_blocks_and_features(recording: Recording) -> tuple[Iterable[StreamBlock], Iterable[dict[str, Any]]]:
    """Return the sample blocks and the stored `feature/` messages, with times in seconds from the first sample."""
    if recording.format == "CSV":  # It has one clock, so Numba need not be loaded.
        starts = (track.first_timestamp for track in recording.tracks)
        origin = min((start for start in starts if start is not None), default=0.0)
        tracks = [track for track in recording.tracks if _is_needed(track.stream)]
        return (block for track in tracks for block in _read_physical_blocks(track, origin)), ()
    timeline, topic_prefix = Timeline(recording), f'"{FEATURE.format_topic()}'
    lines = timeline.journal.read_results() if timeline.journal else ()
    headers = (msgspec.json.decode(line) for line in lines if topic_prefix in line)
    features = (header | {"t": header["t"] - timeline.origin} for header in headers)
    return (chunk[:3] for chunk in timeline.read_chunks(_is_needed)), features


def _read_physical_blocks(track: Track, origin: float) -> Iterable[StreamBlock]:
    """Yield the blocks of `track` in its profile's names and units, with times in seconds from `origin`."""
    stream = SourceSettings().assign_kinds(track.stream)
    units = UnitConverter(stream.channels)
    for times, values in track.blocks():
        yield stream, times - origin, values if stream.dtype == TEXT else units.process(values)


def _read_columns(recording: Recording) -> tuple[dict[str, Column], dict[str, str], set[str], list[Marker]]:
    """Return the columns and their units by parameter, the event-driven parameters, and the sorted markers."""
    parts: dict[tuple[str, str], list[Column]] = defaultdict(list)
    part_units, event_driven_sources, markers = {}, set(), []
    ungraded_senders: set[tuple[str, str]] = set()
    blocks, features = _read_blocks_and_features(recording)
    for stream, group in groupby(blocks, lambda block: block[0]):
        # Concatenating by stream lets its columns share one array of times.
        times, values = map(np.concatenate, zip(*(block[1:] for block in group), strict=True))
        if stream.dtype == TEXT:
            markers += zip(times.tolist(), map(str.strip, values[:, 0]), strict=True)
        elif is_event_driven(stream):
            event_driven_sources.add(stream.name)
        topic = FEATURE.format_topic(stream.name)
        ungraded_senders.update((topic, name) for name in list_ungraded_feature_channels(stream))
        for column, channel in list_graded_channels(stream):
            parts[stream.name, channel.name].append((times, values[:, column]))
            part_units[stream.name, channel.name] = channel.unit
    senders: dict[str, tuple[str, str]] = {}
    feature_rows: dict[tuple[str, str], array] = defaultdict(lambda: array("d"))
    for header in features:
        sender = header["topic"], header.get("channel", "")
        for name, value in get_feature_values(header).items():
            if sender not in ungraded_senders and senders.setdefault(name, sender) == sender:
                feature_rows[header["kind"], name].extend((header["t"], value))
    for (kind, name), rows in feature_rows.items():
        parts[FEATURE.name, name].append((np.array(rows[::2]), np.array(rows[1::2])))
        part_units[FEATURE.name, name] = get_feature_units(kind)[name]
    name_counts = Counter(name for _, name in parts)
    columns, units, event_driven = {}, {}, set()
    for (source, channel), series in parts.items():
        name = f"{source}.{channel}" if name_counts[channel] > 1 else channel
        times, values = map(np.concatenate, zip(*series, strict=True)) if series[1:] else series[0]
        columns[name], units[name] = (times, values.astype(float, copy=False)), part_units[source, channel]
        if source in event_driven_sources:
            event_driven.add(name)
    return columns, units, event_driven, sorted(markers, key=lambda marker: marker[0])


def _select_columns(
    file: str, columns: dict[str, Column], selection: ExerciseSelection, labels: Mapping[str, str]
) -> dict[str, Column]:
    def matches_any(name: str, patterns: tuple[str, ...]) -> bool:
        pairs = ((text, glob) for text in (name, labels.get(name, name)) for glob in patterns)
        return any(text == glob or fnmatchcase(text.casefold(), glob.casefold()) for text, glob in pairs)

    for pattern in selection.parameters:
        if not any(matches_any(name, (pattern,)) for name in columns):
            raise InputError(f"{file} has no parameter {pattern!r}. {format_suggestion(pattern, columns)}")
    names = [name for name in columns if not (METADATA_COLUMN.fullmatch(name) or is_coordinate(name))]
    if selection.parameters:
        names = [name for name in columns if matches_any(name, selection.parameters)]
    return {name: columns[name] for name in names if not matches_any(name, selection.exclude)}


def _pair_markers(markers: list[Marker], selection: ExerciseSelection) -> list[TaskSpan]:
    """Return the marked spans. A repeated start restarts its task, and a task that never ends ends at infinity."""
    starts: dict[str, float] = {}
    spans = []
    for time, text in markers:
        if text.startswith(selection.end) and (task := text.removeprefix(selection.end).strip()) in starts:
            spans.append((task, starts.pop(task), time))
        elif text.startswith(selection.start):
            starts[text.removeprefix(selection.start).strip()] = time
    return sorted(spans + [(task, start, np.inf) for task, start in starts.items()], key=lambda span: span[1])


def _find_condition_spans(
    file: str, columns: dict[str, Column], event_driven: set[str], condition: str, labels: Mapping[str, str]
) -> list[TaskSpan]:
    """Return the spans in which `condition` is true."""
    times = max((times for times, _ in columns.values()), key=len)
    true_mask = np.ones(len(times), bool)
    for clause in re.split(r"\s+and\s+", condition):
        if not (match := _CLAUSE.fullmatch(clause)):
            raise InputError(f"{clause!r} is no condition. Write it as 'height < 500 and airspeed > 40'.")
        name, symbol, limit = match.groups()
        name = next((key for key, label in labels.items() if label == name), name)
        if name not in columns:
            hint = format_suggestion(name, columns)
            raise InputError(f"{file} has no parameter {name!r} for the condition. {hint}")
        valid_times, values = (vector[np.isfinite(columns[name][1])] for vector in columns[name])
        if not len(values):
            raise InputError(f"{file} has no value of {name!r} for the condition.")
        values = resample_column(times, valid_times, values, name in event_driven)
        true_mask &= _OPERATORS[symbol](values, float(limit))
    runs = np.split(times[true_mask], np.flatnonzero(np.diff(times[true_mask]) > MIN_MATCH_SECONDS) + 1)
    runs = [run for run in runs if len(run) >= MIN_SAMPLE_COUNT and run[-1] - run[0] >= MIN_MATCH_SECONDS]
    if not runs:
        raise InputError(f"{file}: {condition!r} never holds for {MIN_MATCH_SECONDS:g} s. Check its limits.")
    return [("", run.item(0), run.item(-1)) for run in runs]
