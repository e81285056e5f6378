"""The sections on what the sensors measured: features, signals and signal quality."""

import math
from collections.abc import Callable
from functools import partial

import htpy as h
import numpy as np

from ...dsp.kinds.base import FeatureOutput
from ...dsp.kinds.registry import get_kind, load_outputs
from .charts import (
    PLOT_HEIGHT,
    Spans,
    TimeAxis,
    render_figure,
    render_row,
    render_span_row,
    render_spans,
    render_trace,
)
from .elements import render_bar, render_note, render_table
from .flight import MAX_FEATURE_GAP, FeatureSummary, FlightSummary
from .formatting import format_count, format_duration, format_name, format_percent
from .quality import CONNECT_TIMEOUT, NO_SAMPLES, NOT_RECORDING, SourceQuality
from .section import Card, Section
from .sources import CLOSE_UP_SECONDS, SourceSummary

MAX_PLOTS = 48
MIN_USABLE_FRACTION = 0.95
"""A source that is usable for less of the flight is a finding."""


def build_feature_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return a plot of each feature output of the installed signal kinds, or None if the flight has none."""
    if not flight.features:
        return None
    rows, cards = [], []
    for kind, output in load_outputs().items():
        features = {key[1:]: feature for key, feature in flight.features.items() if key[0] == kind}
        units = {key: _format_unit(output, flight.sources[key[0]], key[1]) for key in features}
        for (source, channel), feature in features.items():
            detail = units[source, channel] + (f", {channel or source}" if len(features) > 1 else "")
            marks = render_trace(axis, feature.trace, 0, feature.invalid.spans, MAX_FEATURE_GAP)
            shading = render_spans(axis, flight.list_excluded_spans(source, channel), "excluded", PLOT_HEIGHT)
            rows.append(render_row(axis, output.title, detail, PLOT_HEIGHT, marks, shading))
        if features and output.in_summary:
            best = max(features, key=lambda key: features[key].count)
            cards.append(_build_feature_card(output, features[best], units[best]))
    titled_kinds = {"heart", "breathing", "skin", *(key[0] for key in flight.features)}
    first, *others = (output.short_title for kind, output in load_outputs().items() if kind in titled_kinds)
    *others, last = (name.lower() if name.istitle() else name for name in others)
    legend = "Hatching marks the times without a reliable value."
    method = "Heart rate is a mean over the last 10 s, and breathing rate over the last 30 s."
    title = f"{', '.join([first, *others])} and {last}"
    return Section(title, [render_note(legend), render_figure(axis, rows)], cards, methods=[method])


def _format_unit(output: FeatureOutput, source: SourceSummary, channel_name: str) -> str:
    unit = next((channel.unit for channel in source.health.channels if channel.name == channel_name), "")
    return "per min" if (unit := output.get_displayed_unit(unit)) == "1/min" else unit


def _build_feature_card(output: FeatureOutput, feature: FeatureSummary, unit: str) -> Card:
    if not feature.count:
        return Card(output.title, "None", f"never valid: {feature.invalid.rank_durations()[0][0]}", "warn")
    _, lows, highs = feature.trace.get_bins(0)
    statistics = feature.total / feature.count, np.nanmin(lows), np.nanmax(highs)
    mean, low, high = (f"{value:.{output.decimals}f}" for value in statistics)
    return Card(output.title, mean, f"mean {unit}".rstrip() + f"; {low} to {high}")


def render_channel_rows(
    source: SourceSummary,
    axis: TimeAxis,
    max_count: int,
    controls_only: bool = False,
    list_excluded_spans: Callable[[str], Spans] = lambda channel_name: (),
) -> list[h.Node]:
    """Return a plot for each of the first `max_count` channels, or control axes, of `source`."""
    quality, rows = source.quality, []
    # A trace breaks where samples are missing, but that of an event-driven source would hold its value.
    invalid = quality.faults.spans + (quality.absences.spans if quality.stale_timeout == math.inf else [])
    for layout in source.layouts.values():
        for column, channel in enumerate(layout.channels):
            if len(rows) < max_count and (not controls_only or get_kind(channel.kind).is_control_axis):
                marks = render_trace(axis, layout.trace, column, invalid, quality.stale_timeout)
                shading = render_spans(axis, list_excluded_spans(channel.name), "excluded", PLOT_HEIGHT)
                rows.append(
                    render_row(axis, format_name(channel.name), channel.unit, PLOT_HEIGHT, marks, shading)
                )
    return rows


def build_signal_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return plots of up to `MAX_PLOTS` channels, or None if no source has samples."""
    channel_counts = {name: sum(source.layouts) for name, source in flight.sources.items() if source.layouts}
    if not channel_counts:
        return None
    # Sources with few channels are served first, so that one wide amplifier cannot take all the plots.
    plot_counts: dict[str, int] = {}
    for name in sorted(channel_counts, key=lambda name: channel_counts[name]):
        quota = (MAX_PLOTS - sum(plot_counts.values())) // (len(channel_counts) - len(plot_counts))
        plot_counts[name] = min(channel_counts[name], quota)
    method = (
        "Signals are filtered as they are live. A line covers every value from lowest to highest, so no spike is "
        "lost. A fault in any channel hatches all channels of its source."
    )
    body = [render_note("What each sensor measured. Hatching marks the times when it had a problem.")]
    for name, channel_count in channel_counts.items():
        source, list_spans = flight.sources[name], partial(flight.list_excluded_spans, name)
        rows = render_channel_rows(source, axis, plot_counts[name], list_excluded_spans=list_spans)
        body += render_figure(axis, rows, h.h3[name]), _render_close_up(source, axis.zero)
        if omitted_count := channel_count - plot_counts[name]:
            body.append(render_note(f"Not drawn: {format_count(omitted_count, 'more channel')} of {name}."))
    return Section("Signals", body, methods=[method])


def _render_close_up(source: SourceSummary, zero: float) -> h.Node:
    """Return a few seconds of the first channel whose waveform is invisible over a whole flight, such as ECG."""
    for layout in source.layouts.values():
        for column, channel in enumerate(layout.channels):
            display, trace = get_kind(channel.kind).display, layout.close_up
            if display and display.needs_close_up and trace and layout.has_close_up:
                axis = TimeAxis(trace.origin, trace.origin + CLOSE_UP_SECONDS, zero)
                marks = render_trace(axis, trace, column, (), CLOSE_UP_SECONDS)
                detail = f"first clean {CLOSE_UP_SECONDS:g} s"
                return render_figure(axis, [render_row(axis, channel.name, detail, PLOT_HEIGHT, marks)])
    return None


def build_quality_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return each sensor's usable fraction, losses and faults, and a note on each source of markers that left."""
    fractions, chart_rows, table_rows, findings, notes = {}, [], [], [], []
    for name, source in flight.sources.items():
        quality = source.quality
        if quality.is_marker_source:
            notes += _describe_marker_source(name, quality, axis)
            continue
        fraction = fractions[name] = quality.usable_fraction
        faults = _describe_faults(quality) if quality.stale_timeout else ["never connected"]
        if source.health.state == "misconfigured":
            faults = [f"misconfigured: {source.health.reason}"]
        rate_text = f"{quality.rate:.4g} Hz" if quality.rate else "irregular" if quality.sample_count else ""
        lost_text = f"{quality.lost_count:,}" if quality.sample_count else ""
        chart_rows.append(
            render_span_row(axis, name, "", usable=quality.usable.spans, fault=quality.faults.spans)
        )
        table_rows.append((name, rate_text, render_bar(fraction), lost_text, "; ".join(faults) or "none"))
        if not (quality.sample_count or fraction):
            findings.append(f"{name} gave no samples.")
        elif fraction < MIN_USABLE_FRACTION and _is_own_fault(quality, flight.duration):
            cause = next((text for text in faults if not text.startswith(NOT_RECORDING)), faults[0])
            findings.append(f"{name} was usable for {format_percent(fraction)} of the flight ({cause}).")
    if not fractions or not flight.duration:
        return Section("Signal quality", notes) if notes else None
    worst = min(fractions, key=lambda name: fractions[name])
    percent = format_percent(fractions[worst])
    is_uniform = all(format_percent(fraction) == percent for fraction in fractions.values())
    detail = "usable, in every sensor" if is_uniform else f"usable in the worst sensor, {worst}"
    card = Card(
        "Signal quality", percent, detail, "warn" if fractions[worst] < MIN_USABLE_FRACTION else "good"
    )
    legend = render_note("Green is usable, red has a problem, and blank has no samples.")
    table = render_table(("Sensor", "Rate", "Usable", "Samples lost", "Problems"), table_rows)
    method = (
        "The usable share is the part of the whole recording in which a source had samples and none of its "
        "channels had a fault. A flat line counts from its last change. A source that sends only on a change is "
        "usable while it is connected. Samples are counted as lost between a source's first and last sample."
    )
    body = [legend, render_figure(axis, chart_rows), table, notes]
    return Section("Signal quality", body, [card], findings, [method])


def _is_own_fault(quality: SourceQuality, duration: float) -> bool:
    """Return whether the source is a finding even without the interruptions, which have findings of their own."""
    interrupted = quality.absences.get(NOT_RECORDING)
    recorded_fraction = 1 - interrupted.seconds / duration if interrupted else 1.0
    has_cause = bool(quality.faults or quality.absences)
    return has_cause and quality.usable_fraction < MIN_USABLE_FRACTION * recorded_fraction


def _describe_marker_source(name: str, quality: SourceQuality, axis: TimeAxis) -> list[h.Node]:
    if quality.usable.seconds < 1 and not quality.sample_count:
        return [render_note(f"The marker source “{name}” was not connected.")]
    # A source that connects late has missed nothing that the recording could show.
    spans = quality.absences[NO_SAMPLES].spans if NO_SAMPLES in quality.absences else []
    if not (
        spans := [span for span in spans if span[0] > axis.start and span[1] - span[0] > CONNECT_TIMEOUT]
    ):
        return []
    sent = f"The marker source “{name}” sent {format_count(quality.sample_count, 'marker')}"
    return [render_note(f"{sent}. It was disconnected at {axis.format_time(spans[0][0])}.")]


def _describe_faults(quality: SourceQuality) -> list[str]:
    """Return the four longest faults and absences of a source, and a count of the rest."""
    faults = sorted(quality.faults.rank_durations() + quality.absences.rank_durations(), key=lambda f: -f[1])
    texts = [
        f"{reason} for {format_duration(seconds) if seconds >= 0.5 else 'under a second'}"
        for reason, seconds in faults[:4]
    ]
    return [*texts, f"{len(faults) - 4} more"] if len(faults) > 4 else texts
