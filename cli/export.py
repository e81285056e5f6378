"""The command that copies a recording into another format."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..core.errors import InputError
from .options import KindOption, RateOption, TimeColumnOption, load_recording, parse_kinds
lazy from ..daemon.recording.parts import find_parts
lazy from ..study.export import recording as exporter
lazy from ..study.export.bids.dataset import export_bids

_FILE_HELP = (
    "A recording in any installed format, or several files that share a clock. "
    "For BIDS, one recording or a study: a directory or a manifest."
)
_OUT_HELP = "A .csv or .edf file, or a directory for CSV tables or a BIDS data set."


def export(
    files: Annotated[list[Path], Argument(metavar="FILE...", help=_FILE_HELP)],
    out: Annotated[Path, Option("--out", "-o", help=_OUT_HELP)],
    format: Annotated[
        str | None, Option(metavar="csv|edf|bids", help="Default: the suffix of --out.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace files that exist.")] = False,
    participant: Annotated[str, Option(metavar="LABEL", help="For BIDS. Default: the recording's.")] = "",
    session: Annotated[
        str, Option(metavar="LABEL", help="For BIDS. Default: the recording's, or none.")
    ] = "",
    task: Annotated[str, Option(metavar="LABEL", help="For BIDS. Default: the recording's.")] = "",
    kind: KindOption = None,
    rate: RateOption = None,
    time_column: TimeColumnOption = None,
) -> None:
    """Copy a recording to CSV, EDF+ or BIDS, in physical units and on one time axis."""
    if (format or "").lower() == "bids":
        if len(files) > 1:
            raise InputError("--format bids takes one FILE. For several, give their directory or a manifest.")
        messages = export_bids(
            files[0],
            out,
            participant=participant,
            session=session,
            task=task,
            kinds=parse_kinds(kind),
            rate=rate,
            time_column=time_column,
            force=force,
        )
        for message in messages:
            print(message)
        _report_omitted_parts(files, "give their directory")
        return
    if participant or session or task:
        raise InputError(
            "--participant, --session and --task name BIDS files. Give --format bids, or omit them."
        )
    export_format = exporter.choose_format(out, format)
    recording = load_recording(files, rate, time_column, kind)
    print(*exporter.export_recording(recording, out, export_format, force=force), sep="\n")
    _report_omitted_parts(files, "list all parts in order")


def _report_omitted_parts(files: list[Path], remedy: str) -> None:
    """Name the parts of the flight of `files[0]` that are not among `files`."""
    exported_paths = {file.resolve() for file in files}
    if names := [part.name for part in find_parts(files[0]) if part.resolve() not in exported_paths]:
        print(f"Left out {', '.join(names)} of the same interrupted flight. To export all of it, {remedy}.")
