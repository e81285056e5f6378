"""One recording's samples and results, as arrays and pandas tables. Times are seconds from its first sample."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, Never

import numpy as np
lazy import pandas as pd

from ..bus.messages import Header, HealthReport
from ..bus.streams import TEXT, Channel
from ..bus.topics import ALERT, EVENT, FEATURE, GRADE, INTENT, TopicFamily, get_family, get_sender
from ..core.errors import format_suggestion
from ..daemon.config.loader import load_config, load_deployments
from ..daemon.replay.factory import create_player
from ..drivers.files.formats import open_recording
from ..drivers.files.recording import Recording
from ..models.registry import Model
from .data.participants import read_stored_participant
from .data.timeline import Timeline
from .study import pop_study_options

log = logging.getLogger(__name__)

_TIME_FIELDS = ("t", "start", "onset")

type PathLike = Path | str


class NamedItems[T](dict[str, T]):
    """A dictionary whose `KeyError` names the nearest key."""

    def __missing__(self, key: str) -> Never:
        raise KeyError(f"There is no {key!r}. {format_suggestion(str(key), self)}")


@dataclass(frozen=True)
class StreamData:
    """All samples of one source."""

    name: str
    rate: float
    """Nominal, in Hz; 0 if it is irregular."""
    channels: tuple[Channel, ...]
    """Each has a `name`, a `kind` and a `unit`."""
    times: np.ndarray = field(repr=False)
    """Shape (samples,)."""
    values: np.ndarray = field(repr=False)
    """Shape (samples, channels): unfiltered and in physical units, or text."""

    def to_frame(self) -> pd.DataFrame:
        """Return a column for each channel, indexed by the time `t`."""
        return pd.DataFrame(self.values, pd.Index(self.times, name="t"), [c.name for c in self.channels])


@dataclass(frozen=True)
class RecordingData:
    """What `read_recording` returns."""

    path: Path
    format: str
    participant: str
    """As the file states it, or "unknown"."""
    streams: NamedItems[StreamData]
    """By the name of the source. One that has no samples is left out."""

    def __getitem__(self, name: str) -> StreamData:
        return self.streams[name]

    @property
    def markers(self) -> pd.DataFrame:
        """The samples of all text streams, in the columns `t`, `source` and `label`."""
        streams = [stream for stream in self.streams.values() if stream.values.dtype == object]
        rows = [(t, s.name, text) for s in streams for t, text in zip(s.times, s.values[:, 0], strict=True)]
        return pd.DataFrame(sorted(rows, key=lambda row: row[0]), columns=["t", "source", "label"])


@dataclass(frozen=True)
class RecordingAnalysis:
    """What `analyze_recording` returns. Each table has a column for each field of its messages."""

    events: NamedItems[pd.DataFrame]
    """By kind, such as "beat" and "marker"."""
    features: NamedItems[pd.DataFrame]
    """By kind, such as "heart"."""
    intents: NamedItems[pd.DataFrame]
    """By the name of the model."""
    alerts: pd.DataFrame
    grades: pd.DataFrame


def _open_files(paths: Sequence[PathLike], options: dict[str, Any]) -> Recording:
    path, *companions = (Path(path).expanduser() for path in paths)
    recording = open_recording(path, *companions, **pop_study_options(options))
    for warning in recording.warnings:
        log.warning("%s: %s", path, warning)
    return recording


def read_recording(
    path: PathLike,
    *companions: PathLike,
    kinds: Mapping[str, str] | None = None,
    rate: float | None = None,
    time_column: str | None = None,
) -> RecordingData:
    """Read all samples of the recording at `path`, and of its `companions` on the same clock, into memory.

    `kinds`, `rate` and `time_column` are as `--kind`, `--rate` and `--time-column`.
    """
    recording = _open_files([path, *companions], {"kinds": kinds, "rate": rate, "time_column": time_column})
    parts = defaultdict(list)
    for stream, chunks in groupby(Timeline(recording).read_chunks(), lambda chunk: chunk.stream):
        parts[stream] += [(chunk.times, chunk.values) for chunk in chunks]
    streams = NamedItems[StreamData]()
    for stream in list(parts):
        times, values = map(np.concatenate, zip(*parts.pop(stream), strict=True))
        values = values.astype(object if stream.dtype == TEXT else float, copy=False)
        streams[stream.name] = StreamData(stream.name, stream.rate, stream.channels, times, values)
    return RecordingData(recording.path, recording.format, read_stored_participant(recording), streams)


class _HeaderSink:
    """Keeps the fields of each result, by its topic's family and then by the name of its table."""

    needs_samples = False

    def __init__(self) -> None:
        self.rows: defaultdict[TopicFamily | None, dict[str, list[dict[str, Any]]]] = defaultdict(dict)

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if payload is None and not isinstance(header, HealthReport):
            family, fields = get_family(topic), header.to_dict()
            name = (
                fields.pop("kind") if family in (EVENT, FEATURE) else get_sender(topic) * (family is INTENT)
            )
            del fields["v"], fields["seq"]
            leading = {"t": header.t, "source": get_sender(topic), "valid": header.valid, "reason": None}
            self.rows[family].setdefault(name, []).append(leading | fields)

    def create_tables(self, family: TopicFamily, origin: float) -> NamedItems[pd.DataFrame]:
        """Return the tables of `family`, with times counted from the daemon time `origin`."""
        tables = NamedItems[pd.DataFrame]()
        for name, rows in self.rows[family].items():
            table = pd.json_normalize(rows, max_level=1).sort_values("t", kind="stable", ignore_index=True)
            # A field that is a dictionary has become a column for each key, and is null in invalid messages.
            table = table.drop(
                columns=[column.partition(".")[0] for column in table if "." in column], errors="ignore"
            )
            for column in table.columns.intersection(_TIME_FIELDS):
                table[column] -= origin
            tables[name] = table
        return tables


def analyze_recording(
    path: PathLike,
    *companions: PathLike,
    models: Model | PathLike | Sequence[Model | PathLike] = (),
    config: PathLike | None = None,
    kinds: Mapping[str, str] | None = None,
    rate: float | None = None,
    time_column: str | None = None,
) -> RecordingAnalysis:
    """Return the results that `pilotd replay` publishes for the recording at `path`. No corrections apply.

    `models` are models or their files. A file's table is named after it, and that of another model "model".
    """
    recording = _open_files([path, *companions], {"kinds": kinds, "rate": rate, "time_column": time_column})
    settings, sink = load_config(Path(config)) if config else None, _HeaderSink()
    deployments = load_deployments(settings, models if isinstance(models, list | tuple) else [models])
    origin = Timeline(recording).origin
    create_player(recording, settings, deployments).run(sink)
    events, features, intents, alerts, grades = (
        sink.create_tables(family, origin) for family in (EVENT, FEATURE, INTENT, ALERT, GRADE)
    )
    empty = pd.DataFrame(columns=["t", "source", "valid", "reason"])
    return RecordingAnalysis(events, features, intents, alerts.get("", empty), grades.get("", empty.copy()))
