"""The sections on what the pilot did: intents, procedures, alerts, warnings and markers.

Each `build_*_section` returns None if the flight has no data for it.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from itertools import count

import htpy as h
import numpy as np
from msgspec import UNSET

from ...bus.messages import (
    AnyAlert,
    LabelledEvent,
    MarkerEvent,
    OperationIntent,
    StalledAlert,
    StepAlert,
    WarningIntent,
)
from ...bus.trial_markers import TASK_PREFIX
from .charts import TimeAxis, render_event_row, render_figure, render_span_row
from .elements import render_badge, render_bar, render_note, render_overflow_note, render_table
from .flight import FlightSummary
from .formatting import format_count, format_duration, format_name, format_percent
from .section import Card, Section, Tone
from .signals import render_channel_rows

MAX_CONTROLS = 6
MAX_FINDINGS = 5
MAX_TEXT_LENGTH = 400
_STEP_ALERT_PREFIXES = {"skipped": "skipped", "order": "late:"}
_ALERT_NAMES = {"order": "out of order", "rule": "rule broken", "unscanned": "not looked at"}
"""The kinds of alert whose own names are not plain words."""
_JSON_MARKER_TEXTS = {
    "presenter": "warning run started",
    "warning-next": "warning due",
    "warning-excluded": "warning excluded",
}
"""The text shown for each of the presenter's markers `NAME:{...}`, whose JSON is for training."""


def build_intent_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return a row for each label of each windowed model, above the control axes."""
    if not flight.intents:
        return None
    rows, cards, methods = [], [], []
    for number, (name, model) in enumerate(flight.intents.items(), 1):
        total_seconds = model.labels.seconds + model.invalid.seconds or 1.0
        percents = {label: format_percent(g.seconds / total_seconds) for label, g in model.labels.items()}
        invalid_percent = format_percent(model.invalid.seconds / total_seconds)
        prefix = f"Estimate {number}: " if len(flight.intents) > 1 else ""
        for label, group in sorted(model.labels.items()):
            rows.append(
                render_span_row(axis, prefix + format_name(label), percents[label], intent=group.spans)
            )
        rows.append(render_span_row(axis, f"{prefix}no result", invalid_percent, invalid=model.invalid.spans))
        methods.append(f"{prefix.removesuffix(': ') or 'The estimate'} comes from the model {name}.")
        if reasons := model.invalid.rank_durations()[:4]:
            text = "; ".join(f"{reason} for {format_duration(seconds)}" for reason, seconds in reasons)
            methods[-1] += f" It had no result because of: {text}."
        if model.labels:
            label = model.labels.rank_durations()[0][0]
            detail = f"{percents[label]} of the time; no result for {invalid_percent}"
            cards.append(Card(f"{prefix}Main intent", format_name(label), detail))
        else:
            cards.append(Card(f"{prefix}Main intent", "None", "no valid result", "warn"))
    controls = []
    for source in flight.sources.values():
        controls += render_channel_rows(source, axis, MAX_CONTROLS - len(controls), controls_only=True)
    if not controls:
        methods.append("No channel is known to be a control. --kind NAME=control names one.")
    methods.append("Each result is drawn where its window ends, so it trails the controls.")
    legend = "The bars show what the pilot seemed to be doing, as estimated from the sensors."
    body = [render_note(legend), render_figure(axis, rows + controls)]
    return Section("Intents against controls", body, cards, methods=methods)


def build_icon_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return a table for each model with icons: the mean icon of each signal, by label."""
    tables = []
    for name, model in flight.intents.items():
        rows: dict[str, list[h.Node]] = {label: [label] for label in sorted(model.labels)}
        for signal, sums in model.icon_sums.items():
            for label, row in rows.items():
                row.append(label in sums and _render_icon(*sums[label], model.alphabet_sizes[signal]))
        if model.icon_sums:
            tables.append(render_table([name, *model.icon_sums], rows.values(), "icons"))
    legend = render_note(
        "The mean icon of each signal, by recognised intent. A cell is a run of symbols: rows are its first symbol, "
        "from low (top) to high, and columns the rest. Darker runs were more frequent."
    )
    return Section("ESAX icons", [legend, tables]) if tables else None


def _render_icon(icon_sum: np.ndarray, icon_count: int, alphabet_size: int) -> h.Node:
    grid = (icon_sum / icon_count).reshape(alphabet_size, -1)
    squares = [
        h.rect(x=column, y=row, width=1, height=1, fill_opacity=f"{round(float(value), 2):g}")
        for (row, column), value in np.ndenumerate(grid)
        if value >= 0.005
    ]
    return h.svg(".icon", viewBox=f"0 0 {grid.shape[1]} {alphabet_size}", preserveAspectRatio="none")[squares]


def build_procedure_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return a table of attempts, with their steps and outcomes. Another model's view of them is not repeated."""
    section, shown_labels = Section("Procedures", []), {}
    trial_starts = sorted(
        marker.t for _, marker in flight.markers.rows if marker.label.startswith(TASK_PREFIX)
    )
    # Only a model that has the written procedures knows whether an attempt was finished.
    for name, log in sorted(flight.steps.items(), key=lambda item: item[1].rows[0].finished is UNSET):
        same_count = sum(shown_labels.get((step.t, step.operation), "") == step.label for step in log.rows)
        if shown_labels and (log.rows[0].finished is UNSET or same_count == len(log.rows)):
            agreement = f"{same_count} of {format_count(len(log.rows), 'step')}"
            section.methods.append(f"The model {name} named the same procedure at {agreement}.")
            continue
        shown_labels |= {(step.t, step.operation): step.label for step in log.rows}
        section.methods.append(f"The steps were assigned to procedures by the model {name}.")
        alerts = [a for sender, a in flight.alerts.rows if sender == name and isinstance(a, StepAlert)]
        attempts, rows = _group_attempts(log.rows, trial_starts), []
        for steps in attempts:
            cells, outcome = [_render_step(step, axis) for step in steps], _render_outcome(steps, alerts)
            rows.append(
                (axis.format_time(steps[0].t), h.b[format_name(steps[0].label or "unknown")], cells, outcome)
            )
        table = render_table(("Time", "Procedure", "Steps", "Outcome"), rows)
        section.body += table, render_overflow_note(log)
        if any(step.finished is not UNSET for step in log.rows):
            completed_count = sum(bool(steps[-1].finished) for steps in attempts)
            detail = f"completed, in {format_count(len(log.rows), 'step')}"
            section.cards.append(Card("Procedures", str(completed_count), detail))
    return section if flight.steps else None


def _group_attempts(steps: list[OperationIntent], trial_starts: list[float]) -> list[list[OperationIntent]]:
    """Split `steps` at `trial_starts`, at a change of label, and at an unfinished step after a finished one."""
    attempts: list[list[OperationIntent]] = []
    for previous, step in zip([None, *steps], steps, strict=False):
        if (
            not previous
            or previous.label != step.label
            or (previous.finished and not step.finished)
            or bisect_right(trial_starts, previous.t) != bisect_right(trial_starts, step.t)
        ):
            attempts.append([])
        attempts[-1].append(step)
    return attempts


def _render_step(step: OperationIntent, axis: TimeAxis) -> h.Node:
    return h.span(".step")[
        format_name(step.operation[:MAX_TEXT_LENGTH]), " ", h.small[axis.format_time(step.t)]
    ]


def _render_outcome(steps: list[OperationIntent], alerts: list[StepAlert]) -> h.Node:
    last = steps[-1]
    errors = [
        (
            " ",
            render_badge(f"{_STEP_ALERT_PREFIXES[alert.kind]} {format_name(', '.join(alert.steps))}", "bad"),
        )
        for alert in alerts
        if alert.procedure == last.label and steps[0].t <= alert.t <= last.t
    ]
    if last.finished:
        return render_badge("completed", "" if errors else "good"), errors
    if last.expected:
        return render_badge("left open", "warn"), f" next: {format_name(' or '.join(last.expected))}", errors
    return errors


def build_alert_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the table of alerts. A flight without any has the section only if a model could have raised one."""
    log = flight.alerts
    if not log.rows:
        card = Card("Alerts", "0", "none raised", "good")
        could_alert = flight.steps or flight.warnings
        return Section("Alerts", [render_note("None was raised.")], [card]) if could_alert else None
    alerts = sorted(log.rows, key=lambda row: row[1].t)
    rows = [
        (axis.format_time(a.t), render_badge(_ALERT_NAMES.get(a.kind, a.kind), "bad"), _format_alert(a))
        for _, a in alerts
    ]
    # Select round-robin by kind, so that a frequent kind cannot push a skipped step out of the summary.
    ranks = defaultdict(count)
    selected = sorted((a for _, a in alerts), key=lambda alert: next(ranks[alert.kind]))[:MAX_FINDINGS]
    findings = [
        f"{axis.format_time(alert.t)}  {_format_alert(alert)}"
        for alert in sorted(selected, key=lambda a: a.t)
    ]
    if omitted_count := log.total_count - len(selected):
        findings.append(f"{format_count(omitted_count, 'more alert')} below.")
    counts = ", ".join(f"{n} {_ALERT_NAMES.get(kind, kind)}" for kind, n in flight.alert_counts.most_common())
    body = [render_table(("Time", "Kind", "What happened"), rows), render_overflow_note(log)]
    return Section("Alerts", body, [Card("Alerts", f"{log.total_count:,}", counts, "bad")], findings)


def _format_alert(alert: AnyAlert) -> str:
    """Return the text of `alert` with its steps in quotes, since as plain words they would blur the sentence."""
    text = alert.text
    if isinstance(alert, StepAlert | StalledAlert):
        others = (*alert.steps, alert.instead) if isinstance(alert, StepAlert) else alert.expected
        steps = "|".join(map(re.escape, sorted(filter(None, (alert.after, *others)), key=len, reverse=True)))
        procedure, separator, rest = text.partition(": ")
        text = procedure + separator + re.sub(rf"(?<!\w)({steps})(?!\w)", r"“\1”", rest) if steps else text
    return format_name(text)


def _get_verdict(warning: WarningIntent) -> tuple[str, Tone]:
    """A warning counts as missed only if it was neither perceived nor acknowledged."""
    if warning.label == "perceived":
        return "seen", "good"
    if warning.label == "missed":
        return ("missed", "bad") if warning.acknowledged is None else ("acknowledged, no look", "warn")
    return "not judged", ""


def build_warning_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the table of cockpit warnings, with the perception model's verdict on each."""
    if not flight.warnings:
        return None
    rows = []
    for key, warning in sorted(flight.warnings.items()):
        reason = warning.reason or ("the recording ended first" if warning.label == "pending" else "")
        verdict = render_badge(*_get_verdict(warning)), " ", reason
        delays = flight.perception_delays.get(key), warning.acknowledged
        cells = *("" if s is None else f"{s:.1f} s" for s in delays), format_percent(warning.tracked)
        rows.append((axis.format_time(warning.onset), format_name(warning.area or ""), verdict, *cells))
    counts = Counter(_get_verdict(warning)[0] for warning in flight.warnings.values())
    others = "; ".join(f"{n} {verdict}" for verdict, n in counts.items() if verdict != "seen")
    tone = "bad" if counts["missed"] else "warn" if others else "good"
    card = Card("Warnings seen", f"{counts['seen']} of {len(rows)}", others or "none missed", tone)
    headings = "Time", "Area", "Verdict", "Seen within", "Acknowledged after", "Gaze tracked"
    body = [
        render_note("Whether a warning was seen is an estimate from the eye tracker."),
        render_table(headings, rows),
    ]
    return Section("Warnings seen and missed", body, [card])


def build_scan_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the table of fixation time by gaze area."""
    if not any(flight.dwell_seconds):
        return None
    total_seconds = sum(flight.dwell_seconds.values())
    rows = [
        (format_name(area) or "elsewhere", format_duration(seconds), render_bar(seconds / total_seconds))
        for area, seconds in sorted(flight.dwell_seconds.items(), key=lambda item: -item[1])
    ]
    return Section("Instrument scan", [render_table(("Area", "Time looked at", "Share"), rows)])


def _format_marker(marker: LabelledEvent) -> str:
    text = marker.label
    name, separator, _ = text.partition(":{")
    if separator and name in _JSON_MARKER_TEXTS:
        return _JSON_MARKER_TEXTS[name]
    if isinstance(marker, MarkerEvent):
        text = ", ".join(marker.values or [text])
        text = text if marker.channel is UNSET else f"{marker.channel}: {text}"
    return text if len(text) <= MAX_TEXT_LENGTH else f"{text[:MAX_TEXT_LENGTH]}…"


def build_marker_section(flight: FlightSummary, axis: TimeAxis) -> Section | None:
    """Return the list of markers and simulator events."""
    items = [
        h.li[h.time[axis.format_time(marker.t)], h.span(title=f"From {sender}")[_format_marker(marker)]]
        for sender, marker in sorted(flight.markers.rows, key=lambda row: row[1].t)
    ]
    body = [h.ul(".markers")[items], render_overflow_note(flight.markers)]
    return Section("Markers", body) if items else None


def render_timeline_rows(flight: FlightSummary, axis: TimeAxis) -> list[h.Node]:
    """Return a chart row for each type of event that the flight has."""
    steps = [step for log in flight.steps.values() for step in log.rows]
    verdicts = [(w.onset, w.area or "", *_get_verdict(w)) for w in flight.warnings.values()]
    events_by_title = {
        "Markers": [(marker.t, "", _format_marker(marker)) for _, marker in flight.markers.rows],
        "Steps": [(step.t, "plain", step.operation[:MAX_TEXT_LENGTH]) for step in steps],
        "Warnings": [(onset, tone, f"{area} {verdict}") for onset, area, verdict, tone in verdicts],
        "Alerts": [(alert.t, "bad", _format_alert(alert)) for _, alert in flight.alerts.rows],
    }
    return [render_event_row(axis, title, events) for title, events in events_by_title.items() if events]
