"""The part of a grade's section that needs no library, and the sections for grades that were given live."""

from collections.abc import Iterator
from pathlib import PurePath

import htpy as h
import msgspec
from msgspec.structs import replace

from ...bus.messages import GradeResult
from ..parameter_names import is_coordinate
from .elements import render_badge, render_bar, render_note, render_table
from .flight import FlightSummary
from .formatting import format_count, format_duration, format_name, format_percent
from .section import Card, Section
lazy from ..grading.results import Grade, ParameterResult

MAX_EXERCISES = 12
MAX_PARAMETERS = 6
_FINDINGS = {"high": "too high", "low": "too low", "still": "unusually constant"}


def build_live_grade_sections(flight: FlightSummary) -> list[Section]:
    """Return a section for each of the first `MAX_EXERCISES` grades in the recording."""
    log = flight.grades
    sections = [_build_live_section(row, flight.origin, log.total_count) for row in log.rows[:MAX_EXERCISES]]
    return add_omission_note(sections, log.total_count, "pilotd replay --out")


def add_omission_note(sections: list[Section], exercise_count: int, command: str) -> list[Section]:
    """Return `sections`. If they are fewer than `exercise_count`, the last one says that `command` gives all."""
    if omitted_count := exercise_count - len(sections):
        text = f"Not shown: {format_count(omitted_count, 'later exercise')}. {command} gives all."
        sections[-1].body.append(render_note(text))
    return sections


def _build_live_section(result: GradeResult, zero: float, exercise_count: int) -> Section:
    start = (result.t if result.start is None else result.start) - zero
    title = format_grade_title(result.exercise, start, exercise_count)
    if result.reason:
        return build_ungraded_section(title, result.reason)
    try:
        fields = result.to_dict() | {"task": result.exercise, "start": start, "end": result.t - zero}
        grade = msgspec.convert(fields, Grade)
    # `Grade` cannot be imported without the study extra, and a lab's own grader may send other fields.
    except ImportError, msgspec.ValidationError:
        verdict = f"{result.label}{', abnormal' if result.abnormal else ''}"
        card = Card(title, verdict, "graded live", "bad" if result.abnormal else "")
        return Section(title, [h.p[f"Graded live as {verdict}."]], [card])
    # On the bus, spans count from the start of the exercise.
    parameters = [replace(p, spans=[(start + a, start + b) for a, b in p.spans]) for p in grade.parameters]
    section = build_graded_section(title, replace(grade, parameters=parameters))
    section.methods.append("This grade was given live. --library grades afresh, with the envelope and map.")
    return section


def format_grade_title(task: str, start: float, exercise_count: int) -> str:
    """Return a section's title. It includes `start` (seconds) if the flight has several exercises."""
    return (f"Grade: {format_name(task)}" if task else "Grade") + (
        f" at {format_duration(start)}" * (exercise_count > 1)
    )


def build_ungraded_section(title: str, reason: str) -> Section:
    """Return the section of an exercise that has no grade because of `reason`."""
    card = Card(title, "Not graded", "see below", "warn")
    return Section(title, [h.p[reason]], [card], [f"Not graded: {reason}"])


def list_leading_parameters(grade: Grade) -> list[ParameterResult]:
    """Return the parameters with the largest shares, without coordinates, on which a pilot cannot act."""
    return [p for p in grade.parameters if not is_coordinate(p.name)][:MAX_PARAMETERS]


def build_graded_section(title: str, grade: Grade) -> Section:
    """Return a section with the verdict, the advice and the parameters of `grade` that deviated."""
    verdict, tone = ("abnormal", "bad") if grade.abnormal else ("within normal", "good")
    label, deviations = format_name(grade.label), [p for p in list_leading_parameters(grade) if p.finding]
    rows = [
        (format_name(p.name), render_bar(p.share), _format_finding(p), _format_spans(p)) for p in deviations
    ]
    prefix = title if grade.abnormal else f"{title}, though within normal overall"
    findings = [
        f"{prefix}: {format_name(p.name)} was {_format_finding(p)}{f' at {_format_spans(p)}' if p.spans else ''}."
        for p in deviations[:2]
    ]
    remark = "" if rows else "No single reading stood out from the normal flights."
    position_share = sum(p.share for p in grade.parameters if is_coordinate(p.name))
    if grade.abnormal and position_share >= 0.5:
        remark = "The path over the ground was unusual. Another runway or starting point can cause that."
        findings.insert(0, f"{title}: the path over the ground differed from the normal flights.")
    elif grade.abnormal and not findings:
        findings.append(f"{title}: it differed from the normal flights, though no single reading stood out.")
    body = [
        h.p[render_badge(verdict, tone), " It is most like the flights labelled ", h.b[label], f". {remark}"],
        *map(render_note, grade.warnings),
        render_table(("Reading", "Share of the difference", "Finding", "When"), rows),
        *_render_advice(grade),
    ]
    card = Card(title, verdict.capitalize(), f"most like: {label}", tone)
    return Section(title, body, [card], findings, [_describe_method(grade, position_share)])


def _describe_method(grade: Grade, position_share: float) -> str:
    estimate = " (an estimate, as they are few)" if grade.calibration == "extrapolated" else ""
    text = (
        f"Its likeliest class is {grade.label}. It scores {grade.score:.3g} against a limit of "
        f"{grade.threshold:.3g}, set from "
        f"{format_count(grade.normal_flights, 'normal flight')} for {100 * grade.false_alarm_rate:g}% "
        f"false alarms{estimate}."
    )
    text += f" The nearest exercise is {grade.nearest.name}."
    if position_share >= 0.005:
        text += f" Position coordinates make up {format_percent(position_share)} of the score, and are not listed."
    if grade.assessments:
        votes = "; ".join(f"{name}: {assessment.label}" for name, assessment in grade.assessments.items())
        text += f" Class by assessment ({votes})."
    return text


def _format_finding(parameter: ParameterResult) -> str:
    return _FINDINGS.get(parameter.finding, parameter.finding)


def _format_spans(parameter: ParameterResult) -> str:
    texts = [f"{format_duration(start)} to {format_duration(end)}" for start, end in parameter.spans[:3]]
    return ", ".join(texts) + (f" and {len(parameter.spans) - 3} more" if parameter.spans[3:] else "")


def _render_advice(grade: Grade) -> Iterator[h.Node]:
    nearest = grade.nearest
    comment = (" Its instructor's comment: ", h.i[nearest.comment]) if nearest.comment else None
    name = h.b[PurePath(nearest.name.partition(":")[0]).stem]
    yield h.blockquote[
        "The most similar stored flight is ", name, f" ({format_name(nearest.label)}).", comment
    ]
    for forecast in grade.forecasts:
        chance = format_percent(forecast.probability)
        yield render_note(
            f"Flights like this have a {chance} chance of {format_name(forecast.format_condition())}."
        )
    if grade.next_exercise:
        yield h.p["Suggested next exercise: ", h.b[format_name(grade.next_exercise)]]
