"""The debrief's sections on multi-scale models: forecasts against what followed, ratings, and the signals used."""

from collections import Counter, defaultdict
from statistics import median

import htpy as h

from ...models.multiscale.outcomes import Outcome
from .charts import (
    PLOT_HEIGHT,
    TimeAxis,
    render_event_row,
    render_figure,
    render_row,
    render_span_row,
    render_trace,
)
from .elements import render_badge, render_bar, render_note, render_table
from .flight import FlightSummary
from .formatting import format_count, format_duration, format_name, format_percent
from .multiscale import MultiscaleSummary
from .section import Card, Section, Tone
from .signals import render_channel_rows
from .traces import MAX_ROWS

MAX_CONTROLS = 6
MAX_LISTED_ALERTS = 12
MIN_MISSING_SECONDS = 1.0
"""A signal that was missing for less than this in total gets no row, since its spans would be invisible."""
_RESULTS: dict[str, tuple[str, Tone]] = {
    "foreseen": ("Came true", "good"),
    "false_alarm": ("False alarm", "bad"),
    "missed": ("Missed event", "warn"),
    "pending": ("Undecided at the end", ""),
}


def _render_model_row(model: MultiscaleSummary, axis: TimeAxis, title: str, detail: str) -> h.Node:
    marks = render_trace(axis, model.trace, 0, model.invalid.spans, 2 * model.step)
    return render_row(axis, title, detail, PLOT_HEIGHT, marks)


def _assign_titles(flight: FlightSummary) -> dict[str, str]:
    """Return a title such as "Forecast" or "Rating 2" for the name of each multi-scale model."""
    names_by_noun = defaultdict[str, list[str]](list)
    for name, model in flight.multiscale.items():
        noun = "Forecast" if name in flight.outcomes.logs else "Rating" if model.is_regression else "Estimate"
        names_by_noun[noun].append(name)
    # Estimates have the numbers of `build_intent_section`, which also counts other types of model.
    names_by_noun["Estimate"] = list(dict.fromkeys([*flight.intents, *names_by_noun["Estimate"]]))
    return {
        name: f"{noun} {number}" if len(names) > 1 else noun
        for noun, names in names_by_noun.items()
        for number, name in enumerate(names, 1)
    }


def _describe_model(model: MultiscaleSummary, name: str, title: str) -> str:
    """Return the appendix's paragraph on the model `name`, which the sections call `title`."""
    reasons = "; ".join(
        f"{reason} for {format_duration(seconds) if seconds >= 1 else 'under a second'}"
        for reason, seconds in model.invalid.rank_durations()[:4]
    )
    return f"{title} comes from the model {name}." + (reasons and f" It had no result because of: {reasons}.")


def _render_outcome_rows(axis: TimeAxis, outcomes: list[Outcome]) -> list[h.Node]:
    rows = []
    for result, (title, tone) in _RESULTS.items():
        pins = [(outcome.t, tone, outcome.label) for outcome in outcomes if outcome.result == result]
        if pins or result != "pending":
            rows.append(
                render_event_row(axis, f"{title} ({len(pins):,})", pins[:: len(pins) // MAX_ROWS + 1])
            )
    return rows


def _render_alert_table(axis: TimeAxis, outcomes: list[Outcome]) -> h.Node:
    alerts = [outcome for outcome in outcomes if outcome.result != "missed"]
    rows = [
        (
            axis.format_time(alert.t),
            format_name(alert.label),
            format_percent(alert.probability or 0),
            (
                render_badge(*_RESULTS[alert.result]),
                f" after {alert.lead_time:.1f} s" if alert.lead_time else "",
            ),
        )
        for alert in alerts[:MAX_LISTED_ALERTS]
    ]
    omitted = len(alerts) > len(rows) and render_note(
        f"{len(alerts) - len(rows):,} later alerts are not listed."
    )
    return [render_table(("Time", "Expected", "Chance", "Outcome"), rows), omitted] if rows else None


def build_forecast_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return each forecast's probability, with its true alerts, false alarms and missed events."""
    flight.outcomes.update_logs(flight.end)
    section, titles = Section("Forecasts against what followed", []), _assign_titles(flight)
    for name, log in flight.outcomes.logs.items():
        model, outcomes = flight.multiscale[name], log.list_outcomes(flight.end)
        counts = Counter(outcome.result for outcome in outcomes)
        rows = [
            _render_model_row(
                model, axis, titles[name], f"chance of an event within {log.target.horizon:g} s"
            )
        ]
        controls: list[h.Node] = []
        for source in dict.fromkeys(item.source for item in log.target.axes):
            controls += render_channel_rows(
                flight.sources[source], axis, MAX_CONTROLS - len(controls), controls_only=True
            )
        figure = render_figure(axis, [*rows, *_render_outcome_rows(axis, outcomes), *controls])
        section.body += figure, _render_alert_table(axis, outcomes)
        section.methods.append(_describe_model(model, name, titles[name]))
        detail = format_count(counts["false_alarm"], "false alarm")
        if model.valid_seconds:
            detail += f" ({60 * counts['false_alarm'] / model.valid_seconds:.1f} a minute)"
        if lead_times := [outcome.lead_time for outcome in outcomes if outcome.lead_time]:
            detail += f"; typically {median(lead_times):.1f} s ahead"
        value = f"{counts['foreseen']:,} of {counts['foreseen'] + counts['missed']:,}"
        section.cards.append(Card(f"{titles[name]}: events foreseen", value, detail))
    legend = (
        "A forecast estimates from the sensors what is about to happen. An alert came true if its event followed "
        "in time, and an event without such an alert was missed. This rates the forecast, not the pilot. "
        "Hatching marks the times without a result."
    )
    section.methods.append("The typical time ahead is the median, over the alerts that came true.")
    section.body.insert(0, render_note(legend))
    return section if section.cards else None


def build_rating_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the value of each regression over time."""
    models = {name: model for name, model in flight.multiscale.items() if model.is_regression}
    if not models:
        return None
    titles = _assign_titles(flight)
    rows = [
        _render_model_row(model, axis, titles[name], "estimated from the sensors")
        for name, model in models.items()
    ]
    cards = [
        Card(titles[name], f"{model.value_total / model.valid_count:.3g}", "mean estimated rating")
        for name, model in models.items()
        if model.valid_count
    ]
    methods = [_describe_model(model, name, titles[name]) for name, model in models.items()]
    body = [render_note("Hatching marks the times without a result."), render_figure(axis, rows)]
    return Section("Estimated ratings", body, cards, methods=methods)


def build_input_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return, for each model, how often it used each signal, how much each drove it, and when each was missing."""
    body, methods, titles = [], [], _assign_titles(flight)
    for name, model in flight.multiscale.items():
        if not model.valid_count:
            continue
        total = sum(model.driver_totals.values()) or 1.0
        fractions = {signal: model.driver_totals.get(signal, 0.0) / total for signal in model.input_counts}
        rows = [
            (
                format_name(signal),
                format_percent(model.input_counts[signal] / model.valid_count),
                render_bar(fractions[signal]),
            )
            for signal in sorted(fractions, key=lambda signal: -fractions[signal])
        ]
        gaps = [
            render_span_row(axis, format_name(signal), "missing", invalid=group.spans)
            for signal, group in model.missing.items()
            if group.seconds >= MIN_MISSING_SECONDS
        ]
        table = render_table(("Signal", "Used in results", "Share of the influence"), rows)
        body += h.h3[titles[name]], table, gaps and render_figure(axis, gaps)
        methods.append(f"{titles[name]} comes from the model {name}.")
    methods.append(
        "A signal's influence is the sum of its absolute contributions to the model's valid results."
    )
    legend = "A signal's influence is how far it moved the result. It does not show a cause."
    return (
        Section("Signals behind the results", [render_note(legend), body], methods=methods) if body else None
    )
