"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ..bus.streams import Kind
from ..core.errors import InputError, format_suggestion
from ..dsp.kinds.registry import BUILT_IN_KINDS, list_kind_names
lazy from ..drivers.files.formats import open_recording
lazy from ..drivers.files.recording import Recording

RecordingPath = Annotated[
    Path, Argument(metavar="FILE", help="A recording in any installed format: XDF, EDF, CSV and more.")
]
RecordingPaths = Annotated[
    list[Path],
    Argument(
        metavar="FILE...", help="A recording in any installed format, or several files that share a clock."
    ),
]
_KIND_NAMES = f"{', '.join(BUILT_IN_KINDS)} or a plug-in's kind"
_KIND_HELP = f"What a channel, a stream or STREAM.CHANNEL holds: {_KIND_NAMES}. Repeatable."
KindOption = Annotated[list[str] | None, Option("--kind", metavar="NAME=KIND", help=_KIND_HELP)]
RateOption = Annotated[float | None, Option(metavar="HZ", help="The rate of a table with no time column.")]
TimeColumnOption = Annotated[
    str | None, Option(metavar="NAME", help="The table's time column, if it is not recognised; or 'none'.")
]
ModelPaths = Annotated[list[Path] | None, Option(help="Run this model file. Repeatable.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def parse_kinds(pairs: list[str] | None) -> dict[str, Kind]:
    """Return the kind of each name in the `--kind NAME=KIND` values `pairs`."""
    kinds = {}
    for pair in pairs or ():
        name, _, kind = (part.strip() for part in pair.rpartition("="))
        if not name:
            raise InputError(f"--kind {pair!r} names no channel. Write NAME=KIND, as in 'hand GSR=eda'.")
        if kind.lower() not in (choices := list_kind_names()):
            raise InputError(f"--kind {pair!r}: {kind!r} is not a kind. {format_suggestion(kind, choices)}")
        kinds[name] = kind.lower()
    return kinds


def list_flight_files(arguments: list[Path]) -> list[Path]:
    """Return the distinct files of the `FILE...` arguments, which may be joined by "+" as in a manifest."""
    files = {path.resolve(): path for path in reversed(arguments) if str(path) != "+"}
    return [path for path in dict.fromkeys(arguments) if path in files.values()] or arguments[:1]


def load_recording(
    paths: list[Path], rate: float | None, time_column: str | None, kind_pairs: list[str] | None
) -> Recording:
    """Open `paths` as one flight with the values of `--rate`, `--time-column` and `--kind`, and print its warnings."""
    path, *companions = list_flight_files(paths)
    recording = open_recording(
        path, *companions, rate=rate, time_column=time_column, kinds=parse_kinds(kind_pairs)
    )
    for warning in recording.warnings:
        typer.echo(f"{path}: {warning}", err=True)
    return recording
