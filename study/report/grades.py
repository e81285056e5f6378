"""The sections that compare an exercise with a library: its grade, the envelope and the scaling map."""

import math

import htpy as h
import numpy as np

from ...core.errors import InputError
from ...drivers.files.recording import Recording
from ..grading import Exercise, Library, read_exercises
from ..grading.results import Envelope, ParameterResult, ScalingMap
from . import charts, grade_summary
from .elements import render_note
from .formatting import format_name
from .grade_summary import MAX_EXERCISES, build_graded_section, build_ungraded_section
from .section import Section

MAX_MAP_POINTS = 1000
MAP_SIZE = np.array([560, 300])
ENVELOPE_BIN_COUNT, ENVELOPE_HEIGHT = 370, 84
_COLORS = ("#1d5c96", "#d9822b", "#1c7549", "#8a4fa8", "#b9302a", "#3aa3b5", "#77684a", "#c2569a")
_SYMBOLS = (
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.6-3.6h7.2v7.2h-7.2z",
    "m0-5l4.8 8.4h-9.6z",
    "m0-5l5 5-5 5-5-5z",
    "m0 5l4.8-8.4h-9.6z",
)
"""Path data for each class, so that classes also differ in black and white."""


def build_grade_sections(recording: Recording, library: Library) -> list[Section]:
    """Return a section for each of the first `MAX_EXERCISES` exercises, with its grade or why it has none."""
    try:
        exercises = read_exercises(recording, library.settings.get_selection())
    except InputError as error:
        return [build_ungraded_section("Grade", str(error))]
    sections = []
    for exercise in exercises[:MAX_EXERCISES]:
        title = grade_summary.format_grade_title(exercise.task, exercise.times[0], len(exercises))
        try:
            sections.append(_build_library_section(title, exercise, library))
        except InputError as error:
            sections.append(build_ungraded_section(title, str(error)))
    return grade_summary.add_omission_note(sections, len(exercises), "pilotd grade")


def _build_library_section(title: str, exercise: Exercise, library: Library) -> Section:
    grade, envelopes = library.grade(exercise), library.envelope(exercise)
    section, axis = build_graded_section(title, grade), charts.TimeAxis(grade.start, grade.end, 0.0)
    leading = grade_summary.list_leading_parameters(grade)
    rows = [_render_envelope_row(axis, p, envelopes[p.name]) for p in leading if p.name in envelopes]
    legend = render_note(
        "Black is this flight. Blue holds the middle 90% of normal flights, and the dashes show a typical one."
        + " Red marks the times in the table." * any(p.spans for p in leading)
    )
    section.body += h.h3["Compared with normal flights"], legend, charts.render_figure(axis, rows)
    map_legend = render_note("Flights that were flown alike lie close together. The axes have no unit.")
    svg = _render_map(library.map(grade.task), grade.position)
    section.body.append(h.figure[h.h3["Its place among the stored flights"], map_legend, svg])
    return section


def _render_envelope_row(axis: charts.TimeAxis, parameter: ParameterResult, envelope: Envelope) -> h.Node:
    starts = np.unique(np.linspace(0, len(envelope.times), ENVELOPE_BIN_COUNT, endpoint=False).astype(int))
    scale = charts.ValueAxis(envelope.values, envelope.low, envelope.high, height=ENVELOPE_HEIGHT)
    x, median = axis.compute_x(envelope.times[starts]), scale.compute_y(envelope.median[starts])
    low, minimum = (scale.compute_y(np.fmin.reduceat(v, starts)) for v in (envelope.low, envelope.values))
    high, maximum = (scale.compute_y(np.fmax.reduceat(v, starts)) for v in (envelope.high, envelope.values))
    runs = charts.find_valid_runs(envelope.times[starts], np.isfinite(low + high + median))
    bands = (charts.format_band_path(x[run], low[run], high[run]) for run in runs)
    marks = (
        charts.render_spans(axis, parameter.spans, "deviation", ENVELOPE_HEIGHT),
        charts.render_paths(bands, "envelope"),
        charts.render_paths((charts.format_line_path(x[run], median[run]) for run in runs), "median"),
        charts.render_paths([charts.format_band_path(x, minimum, maximum)], "line"),
        scale.render_labels(),
    )
    return charts.render_row(axis, format_name(parameter.name), envelope.unit, ENVELOPE_HEIGHT, marks)


def _render_map(library_map: ScalingMap, position: tuple[float, float]) -> h.Node:
    labels, points = library_map.labels, np.vstack([library_map.positions, position])
    low, high = points.min(axis=0), points.max(axis=0)
    # Both axes have the same scale, because only distances have a meaning.
    zoom = 1 / (float(((high - low) / (MAP_SIZE - 60)).max()) or 1.0)
    *points, (x, y) = (MAP_SIZE / 2 + (points - (low + high) / 2) * zoom * (1, -1)).round(1).tolist()
    classes = sorted(set(labels))

    def render_symbol(label: str, x: float, y: float) -> h.Node:
        index = classes.index(label)
        symbol, color = _SYMBOLS[index % len(_SYMBOLS)], _COLORS[index % len(_COLORS)]
        return h.path(d=f"M{x} {y}{symbol}", fill=color, opacity="0.8")

    stride = math.ceil(len(labels) / MAX_MAP_POINTS)
    marks: list[h.Node] = [h.rect(".ground", width=MAP_SIZE.item(0), height=MAP_SIZE.item(1))]
    marks += (render_symbol(labels[n], *points[n]) for n in range(0, len(labels), stride))
    for n, label in enumerate(classes[:15]):
        caption = h.text(x=592, y=18 + 19 * n)[f"{format_name(label)} ({labels.count(label)})"]
        marks += render_symbol(label, 580, 14 + 19 * n), caption
    marks.append(h.circle(cx=f"{x:g}", cy=f"{y:g}", r=8, fill="none", stroke="#17212b", stroke_width=2))
    marks.append(h.circle(cx=f"{x:g}", cy=f"{y:g}", r=3, fill="#17212b"))
    marks.append(h.text(".own", x=f"{x:g}", y=f"{y - 13:g}", text_anchor="middle")["this flight"])
    return h.svg(".map", viewBox="0 0 760 300", role="img", aria_label="Map")[marks]
