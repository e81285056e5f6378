"""Assembles the summary and the sections into one self-contained HTML page."""

from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from importlib.resources import read_text

import htpy as h
from markupsafe import Markup

from ...drivers.files.recording import Recording
from . import actions, forecasts, signals
from .charts import TimeAxis, render_figure, render_span_row
from .corrections import build_correction_section
from .elements import render_note
from .flight import FlightSummary
from .formatting import format_count, format_date, format_duration
from .grade_summary import build_live_grade_sections
from .section import Card, Section

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_HATCH_TILE = h.rect(width=5, height=5, fill="#e9ecef"), h.rect(width="1.6", height=5, fill="#9aa5b0")
_HATCH = h.pattern("#hatch", width=5, height=5, patternUnits="userSpaceOnUse", patternTransform="rotate(45)")
_SECTION_BUILDERS = (
    (actions.build_alert_section, ""),
    (actions.build_procedure_section, "procedures"),
    (actions.build_warning_section, "verdicts on warnings"),
    (actions.build_scan_section, ""),
    (forecasts.build_forecast_section, ""),
    (forecasts.build_rating_section, ""),
    (actions.build_intent_section, "intents"),
    (forecasts.build_input_section, ""),
    (signals.build_feature_section, "heart and breathing rates"),
    (actions.build_marker_section, ""),
    (build_correction_section, ""),
    (signals.build_quality_section, ""),
    (signals.build_signal_section, ""),
)
"""In page order, each with the name under which the appendix lists it if it has no data."""


def render_page(recording: Recording, flight: FlightSummary, grade_sections: Sequence[Section] = ()) -> str:
    """Return the debrief as HTML. `grade_sections` from a library replace the grades that were given live."""
    grade_sections = grade_sections or build_live_grade_sections(flight)
    axis, sections, missing = TimeAxis(flight.start, flight.end, flight.origin), list(grade_sections), []
    for build_section, name in _SECTION_BUILDERS:
        if section := build_section(flight, axis):
            sections.append(section)
        elif name:
            missing.append(name)
    if not grade_sections:
        missing.append("a grade")
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta(http_equiv="Content-Security-Policy", content=CONTENT_SECURITY_POLICY),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.link(rel="icon", href="data:,"),
        h.title[f"Debrief: {recording.path.name}"],
        h.style[Markup(read_text(__name__, "style.css"))],
    ]
    labels = [f"{key.capitalize()} {value}" for key, value in flight.labels.items()]
    date = h.p(".date")[format_date(time) if (time := _read_start_time(recording)) else "Date not recorded"]
    subtitle = " · ".join([*labels, f"Duration {format_duration(flight.duration)}"])
    links = [h.a(href=f"#s{n}")[section.title] for n, section in enumerate(sections)]
    body = h.body[
        h.svg(".defs", aria_hidden="true")[_HATCH[_HATCH_TILE]],
        h.header[
            h.h1["Flight debrief"], date, h.p[subtitle], h.nav[links, h.a(href="#appendix")["Appendix"]]
        ],
        _render_summary(flight, axis, sections, recording.warnings),
        [h.section(id=f"s{n}")[h.h2[section.title], section.body] for n, section in enumerate(sections)],
        _render_appendix(recording, flight, axis, sections, missing),
    ]
    return "".join(h.html(lang="en")[head, body].iter_chunks())


def _read_start_time(recording: Recording) -> datetime | None:
    """Return the time that the file states, or that of its first sample if timestamps are in Unix time."""
    if created_at := recording.created_at:
        return created_at
    first = min((t.first_timestamp for t in recording.tracks if t.first_timestamp is not None), default=0.0)
    return datetime.fromtimestamp(first).astimezone() if 1e9 < first < 4e9 else None


def _render_summary(
    flight: FlightSummary, axis: TimeAxis, sections: list[Section], file_warnings: list[str]
) -> h.Node:
    findings = [
        f"The recording was interrupted at {axis.format_time(start)}, and resumed {format_duration(end - start)} "
        "later. Nothing is known about that time."
        for start, end in flight.interruptions
    ]
    findings += [finding for section in sections for finding in section.findings]
    cards = [card for section in sections for card in section.cards]
    rows, notes = actions.render_timeline_rows(flight, axis), []
    if flight.interruptions:
        seconds = sum(end - start for start, end in flight.interruptions)
        detail = f"in {format_count(len(flight.interruptions), 'interruption')}"
        cards.append(Card("Not recorded", format_duration(seconds), detail, "warn"))
        rows.append(render_span_row(axis, "Not recorded", "", invalid=flight.interruptions))
    if flight.model_errors:
        notes.append(render_note("Part of the analysis could not run. The appendix says why."))
    if file_warnings:
        notes.append(render_note("The file has problems, which the appendix lists."))
    tiles = [h.div(class_=["card", c.tone])[h.span[c.title], h.b[c.value], h.small[c.detail]] for c in cards]
    return h.section("#summary")[
        h.div(".cards")[tiles],
        findings and [h.h3["Points to discuss"], h.ul(".findings")[[h.li[finding] for finding in findings]]],
        notes,
        render_figure(axis, rows, h.h3["The flight at a glance"]),
    ]


def _render_appendix(
    recording: Recording, flight: FlightSummary, axis: TimeAxis, sections: list[Section], missing: list[str]
) -> h.Node:
    """`missing` names the sections that have no data."""
    file_names = ", ".join(
        path.name for path in (recording.path, *(path for path, _ in recording.companions))
    )
    general = [
        f"Made by pilotd {version('pilotd')} from {file_names}. Times count from the first sample.",
        flight.provenance,
        *(f"About the file: {warning}" for warning in recording.warnings),
        *(f"The model {name} could not run: {reason}" for name, reason in flight.model_errors.items()),
        *([f"This flight has no data or model for: {', '.join(missing)}."] if missing else []),
    ]
    topics = [("Data", general), *((s.title, s.methods) for s in sections if s.methods)]
    icons = actions.build_icon_section(flight, axis)
    return h.div("#appendix")[
        h.h2["Appendix: methods"],
        h.dl[[(h.dt[title], h.dd[[h.p[text] for text in texts]]) for title, texts in topics]],
        icons and h.section[h.h2[icons.title], icons.body],
    ]
