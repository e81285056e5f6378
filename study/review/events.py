"""The lanes of markers, eye movements, model results and alerts."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from ...bus.topics import ALERT, INTENT, get_family, get_sender
from ...daemon.recording.journal_reader import JournalReader
from ...drivers.files.recording import Recording
from ..measures.results import RecordingResults, SourceResults
from .spans import SpanRow, SpanSeries

INVALID_PREFIX = "invalid: "
"""Begins the label of a model's invalid result, before the reason."""


class _StoredResult(msgspec.Struct):
    topic: str
    t: float
    valid: bool = True
    reason: str | None = None
    label: object = None
    value: object = None
    state: object = None
    text: str = ""
    window: float = 0.0


def _format_label(result: _StoredResult) -> str:
    """Return the `reason` of an invalid result, the `value` of a regression, or else the `label`."""
    if not result.valid:
        return f"{INVALID_PREFIX}{result.reason}"
    if result.label is None and isinstance(result.value, int | float):
        return f"{result.value:.3g}"
    return str(result.label or "unknown")


def read_stored_results(recording: Recording, origin: float) -> dict[str, SpanSeries]:
    """Return the alerts and each model's results as they ran live, by title. `origin` is the first sample's time.

    The parts of an interrupted flight are read separately, so that no result covers the gap between them.
    """
    journal, lanes = JournalReader.from_recording(recording), defaultdict[str, list[SpanRow]](list)
    for reader, time_shift in journal.list_parts() if journal else ():
        for title, rows in _read_part_results(reader, origin - time_shift).items():
            lanes[title] += rows
    return {title: SpanSeries.from_rows(lanes[title]) for title in sorted(lanes)}


def _read_part_results(reader: JournalReader, origin: float) -> dict[str, list[SpanRow]]:
    """A window's result covers the time since the previous one, and equal neighbours are merged."""
    lanes, decoder = defaultdict[str, list[SpanRow]](list), msgspec.json.Decoder(_StoredResult)
    for line in reader.read_results():
        with suppress(msgspec.DecodeError):  # A plug-in's message may use these fields for other types.
            result = decoder.decode(line)
            family, t = get_family(result.topic), result.t - origin
            if family is ALERT:
                lanes["Alerts"].append((t, t, f"{get_sender(result.topic)}: {result.text or result.state}"))
            elif family is INTENT:
                rows = lanes[f"{get_sender(result.topic)} (model)"]
                label = _format_label(result)
                start = min(max(rows[-1][1], t - result.window), t) if rows else t
                if result.window and rows and rows[-1][1:] == (start, label):
                    start = rows.pop()[0]
                rows.append((start, t, label))
    return lanes


def list_event_series(results: RecordingResults) -> dict[str, SpanSeries]:
    """Return the markers, the operations and each source's eye movements, by title. Empty ones are left out."""
    instants = {"Markers": results.markers, "Operations": results.operations}
    lanes = {
        title: SpanSeries.from_rows((t, t, text) for t, text in rows) for title, rows in instants.items()
    }
    for name, source in results.sources.items():
        lanes[f"Fixations ({name})"] = SpanSeries.from_rows(_list_eye_movements(source))
    return {title: series for title, series in lanes.items() if series.labels}


def _list_eye_movements(source: SourceResults) -> Iterator[SpanRow]:
    fixations, blinks = source.get_columns("fixation"), source.get_columns("blink")
    for start, end, area in zip(fixations["start"], fixations["t"], fixations["area"], strict=True):
        yield start, end, "fixation" if math.isnan(area) else source.areas[int(area)]
    yield from ((start, end, "blink") for start, end in zip(blinks["start"], blinks["t"], strict=True))
