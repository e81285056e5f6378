"""`pilotd grade`: a flight against a library of exercises."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option
lazy import msgspec

from ..core.errors import InputError, format_suggestion
from .options import AsJson, RateOption, RecordingPaths, TimeColumnOption, list_flight_files
lazy from ..drivers.files.formats import open_recording
lazy from ..study.grading import Grade, Library, read_exercises
lazy from ..study.grading.settings import read_grading_settings

MAX_SHOWN_PARAMETERS = 5


def grade(
    files: RecordingPaths,
    library: Annotated[Path, Option(metavar="DIR", help="A directory of exercises with a labels.csv.")],
    as_json: AsJson = False,
    exercise: Annotated[
        str | None, Option(metavar="TASK|N", help="Which of the file's exercises to grade. Default: all.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None, Option(metavar="P", help="The share of normal flights called abnormal. Default: 0.05.")
    ] = None,
    normal: Annotated[
        list[str] | None, Option(metavar="LABEL", help="A label that counts as normal. Repeatable.")
    ] = None,
    when: Annotated[
        str | None, Option(metavar="CONDITION", help="Cut by a condition, such as 'height < 500'.")
    ] = None,
    last: Annotated[float | None, Option(metavar="S", help="Keep the last seconds of each exercise.")] = None,
    parameter: Annotated[
        list[str] | None, Option(metavar="NAME", help="Grade only this parameter. Repeatable.")
    ] = None,
    exclude: Annotated[
        list[str] | None, Option(metavar="NAME", help="Leave out this parameter. Repeatable.")
    ] = None,
    preset: Annotated[str | None, Option(metavar="NAME", help="default, or published.")] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help="wavelet (the default), or eigen.")] = None,
    rate: RateOption = None,
    time_column: TimeColumnOption = None,
) -> None:
    """Grade a flight: its class, whether it is abnormal, and which parameters are responsible."""
    options = {
        "false_alarm_rate": false_alarm_rate,
        "normal": normal or None,
        "when": when,
        "last": last,
        "parameters": parameter or None,
        "exclude": exclude or None,
        "preset": preset,
        "metric": metric,
        "rate": rate,
        "time_column": time_column,
    }
    # A mistyped file should not wait for a large library to be indexed.
    settings, (file, *companions) = read_grading_settings(library, options), list_flight_files(files)
    recording = open_recording(file, *companions, rate=settings.rate, time_column=settings.time_column)
    exercises = read_exercises(recording, settings)
    selected = [item for n, item in enumerate(exercises, 1) if exercise in (None, item.task, str(n))]
    if not selected:
        choices = [*(item.task for item in exercises if item.task), *map(str, range(1, len(exercises) + 1))]
        raise InputError(f"{file} has no exercise {exercise!r}. {format_suggestion(exercise or '', choices)}")
    exercise_library, grades, errors = Library.load(library, **options), [], []
    for selected_exercise in selected:
        try:
            grades.append(exercise_library.grade(selected_exercise))
        except InputError as error:
            errors.append(error)
    if not grades:
        raise errors[0]
    warnings = [text for result in grades for text in result.warnings]
    for warning in dict.fromkeys([*warnings, *map(str, errors)]):
        typer.echo(warning, err=True)
    if as_json:
        typer.echo(b"\n".join(map(msgspec.json.encode, grades)).decode())
    else:
        typer.echo("\n\n".join(map(format_grade, grades)))


def format_grade(grade: Grade) -> str:
    """Return the text that `pilotd grade` prints for `grade`."""
    basis = "set by" if grade.calibration == "ranks" else "extrapolated from only"
    lines = [
        f"{grade.exercise}, {grade.start:.0f} to {grade.end:.0f} s: {'ABNORMAL' if grade.abnormal else 'not abnormal'}",
        f"  Score {grade.score:.2f}, limit {grade.threshold:.2f} for {grade.false_alarm_rate * 100:g}% false alarms, "
        f"{basis} {grade.normal_flights} normal flights",
    ]
    if len(grade.assessments["nearest"].scores) > 1:
        votes = ", ".join(f"{name} says {assessment.label}" for name, assessment in grade.assessments.items())
        lines.append(f"  Class: {grade.label} ({votes})")
    lines.append("  Responsible:" if grade.abnormal else "  Furthest from normal:")
    shown = [p for p in grade.parameters[:MAX_SHOWN_PARAMETERS] if p.share >= 0.01] or grade.parameters[:1]
    for parameter in shown:
        spans = ", ".join(f"{start:.0f} to {end:.0f} s" for start, end in parameter.spans)
        name = parameter.name.ljust(max(len(other.name) for other in shown))
        lines.append(f"    {name} {parameter.share:4.0%}  {parameter.finding} {spans}".rstrip())
    comment = f": {grade.nearest.comment}" if grade.nearest.comment else ""
    lines.append(f"  Nearest: {grade.nearest.name} ({grade.nearest.label}){comment}")
    for forecast in grade.forecasts:
        lines.append(f"  Chance of {forecast.format_condition()} in this class: {forecast.probability:.0%}")
    if grade.next_exercise:
        lines.append(f"  Fly next: {grade.next_exercise}")
    return "\n".join(lines)
