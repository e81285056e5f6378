"""`pilotd report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from . import options
lazy from ..daemon.config.loader import load_config, load_deployments
lazy from ..daemon.recording.parts import find_parts
lazy from ..study.grading import Library
lazy from ..study.report.flight import summarize_flight
lazy from ..study.report.grades import build_grade_sections
lazy from ..study.report.output import check_output_path, write_page
lazy from ..study.report.page import render_page


def report(
    files: options.RecordingPaths,
    out: Annotated[
        Path | None,
        Option("--out", "-o", metavar="FILE.html", help="Default: the recording's name, in this directory."),
    ] = None,
    config: Annotated[Path | None, Option(help="Take sources and models from here.")] = None,
    model: options.ModelPaths = None,
    library: Annotated[
        Path | None, Option(metavar="DIR", help="Grade the flight against these exercises.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the page if it exists.")] = False,
    kind: options.KindOption = None,
    rate: options.RateOption = None,
    time_column: options.TimeColumnOption = None,
) -> None:
    """Write a flight's debrief as one self-contained web page."""
    out = out or Path(f"{files[0].stem}.html")
    check_output_path(out, force)

    files = [*find_parts(files[0]), *files[1:]]
    settings = load_config(config) if config else None
    models = load_deployments(settings, model or ())
    if library:
        exercise_library = Library.load(library)
        timing = rate or exercise_library.settings.rate, time_column or exercise_library.settings.time_column
        recording = options.load_recording(files, *timing, kind)
        sections = build_grade_sections(recording, exercise_library)
    else:
        recording, sections = options.load_recording(files, rate, time_column, kind), []
    write_page(render_page(recording, summarize_flight(recording, settings, models), sections), out, force)
    print(f"Wrote {out}")
