"""Computes one recording's rows of a table of measures."""

import math
from collections import Counter
from typing import NamedTuple

from ...core.control_scale import parse_control_scales
from ...core.tolerances import TIME_TOLERANCE
from ..data.corrections import BEATS
from ..execution.sessions import FlightSession, reuse_last_recording
from .conditions import Condition, list_conditions
from .options import MeasureOptions
from .playback import ConfiguredSources
from .recording import MeasuredRecording, SignalRequest
from .segments import get_duration
from .signal import Column, MeasuredSignal

_NAMED_CHANNEL_GROUPS = ("heart", "breathing", "skin")
"""Their columns do not name the channel, so a further column does."""


class Row(NamedTuple):
    """The cells of one condition, and the reason for each that is empty. Both are by the name of a column."""

    cells: dict[str, float | str]
    reasons: dict[str, str]


class RecordingRows(NamedTuple):
    """The rows of one recording, and what a study checks its options against."""

    rows: list[Row]
    columns: dict[str, Column]
    warnings: list[str]
    channels: list[tuple[str, str]]
    """The names of each channel's source, and its own."""
    markers: set[str]
    correction_counts: Counter[str]


@reuse_last_recording()
def measure_session(
    session: FlightSession, sources: ConfiguredSources, options: MeasureOptions
) -> RecordingRows:
    """Return the rows of the recording of `session`."""
    recording = MeasuredRecording(session, sources, options.channel or ())
    results, corrections = recording.results, recording.corrections
    conditions = list_conditions(session.flight, results, corrections, options)
    scales = parse_control_scales(options.control_scale)
    request = SignalRequest(options.parse_targets(), options.control_gap, scales, is_time_course=False)
    recording.prepare_signals((span for condition in conditions for span in condition.spans), request)
    columns = {column.name: column for signal in recording.signals for column in _list_columns(signal)}
    return RecordingRows(
        [_measure_condition(recording, condition, options) for condition in conditions],
        columns,
        recording.warnings,
        [(source, channel.name) for source, channel in recording.list_channels()],
        {text for _, text in results.markers + results.operations},
        +Counter(dict(corrections.count_by_type()) | {BEATS: len(recording.list_applied_edits())}),
    )


def _list_columns(signal: MeasuredSignal) -> list[Column]:
    description = "The part of the row's time in which the signal is valid and not excluded."
    columns = [*signal.columns, Column(f"{signal.group}_valid_fraction", "", description, is_measure=False)]
    if signal.group in _NAMED_CHANNEL_GROUPS:
        columns.append(
            Column(f"{signal.group}_channel", "", "The channel that was measured.", is_measure=False)
        )
    return [column._replace(name=signal.prefix + column.name) for column in columns]


def _measure_condition(recording: MeasuredRecording, condition: Condition, options: MeasureOptions) -> Row:
    label, spans = condition
    seconds, duration = get_duration(spans), recording.results.duration
    cells: dict[str, float | str] = {"label": label, "start_s": spans[0][0], "end_s": spans[-1][1]}
    cells["duration_s"], reasons = seconds, {}
    row_reason, corrected_count, excluded_seconds = "", 0, 0.0
    if spans[0][0] >= duration:
        row_reason = f"the recording ends at {duration:.0f} s"
    elif options.window and seconds < options.window - TIME_TOLERANCE:
        row_reason = f"shorter than the window of {options.window:g} s"
    for signal in recording.signals:
        selection = recording.select_spans(signal, spans)
        corrected_count += signal.count_edits(selection)
        excluded_seconds = max(excluded_seconds, seconds - selection.seconds)
        valid_fraction = min(signal.get_valid_seconds(selection) / seconds, 1.0)
        cells[f"{signal.prefix}{signal.group}_valid_fraction"] = valid_fraction
        if signal.group in _NAMED_CHANNEL_GROUPS:
            cells[f"{signal.prefix}{signal.group}_channel"] = f"{signal.source}.{signal.channel_name}"
        is_valid = valid_fraction >= max(options.min_valid - TIME_TOLERANCE, TIME_TOLERANCE)
        values = signal.compute_values(selection, label) if is_valid and not row_reason else {}
        invalid_reason = f"valid for only {math.floor(100 * valid_fraction + TIME_TOLERANCE)}% of the time"
        for column in signal.columns:
            value = values.get(column.name, row_reason or invalid_reason)
            if column.name in signal.unavailable_reasons:
                value = signal.unavailable_reasons[column.name]
            elif not row_reason and seconds < column.min_seconds - TIME_TOLERANCE:
                value = f"needs {column.min_seconds:g} s"
            elif not isinstance(value, str) and not math.isfinite(value):
                value = "cannot be computed from this signal"
            (reasons if isinstance(value, str) else cells)[signal.prefix + column.name] = value
    return Row(cells | {"corrected_beat_count": corrected_count, "excluded_s": excluded_seconds}, reasons)
