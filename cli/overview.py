"""`pilotd study`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..core.errors import InputError
from ..study.methods.elm.options import WindowOptions
from .option_groups import add_flags
from .options import AsJson
from .study_options import StudyFlags, check_output_path
lazy from ..study.data.overview import describe_overview, survey_study, write_features, write_manifest


@add_flags("study", {"elm": WindowOptions})
def study(
    path: Annotated[Path, Argument(metavar="STUDY", help="A manifest, or a directory.")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="A CSV file for the features of every valid window.")
    ] = None,
    manifest: Annotated[
        Path | None,
        Option("--write-manifest", metavar="FILE.csv", help="Write a directory's manifest, to fill in."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing table.")] = False,
    as_json: AsJson = False,
    min_valid: Annotated[
        float, Option(min=0, max=1, help="The fraction of valid windows with which a flight passes.")
    ] = 0.8,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """List which flights exist, pass quality and are labelled, and write their features as a table."""
    if out:
        if out.suffix.lower() != ".csv":
            raise InputError(f"--out {out}: the table is CSV. Give a name that ends in .csv.")
        check_output_path(out, force)
    if manifest and not path.is_dir():
        raise InputError(f"--write-manifest lists a directory, and {path} is none. Give a directory.")
    if manifest and (manifest.suffix.lower() != ".csv" or manifest.exists() or not manifest.parent.is_dir()):
        raise InputError(f"--write-manifest {manifest}: give a new .csv file in an existing directory.")
    with flags.open_study(path) as source:
        if out and source.contains_file(out):
            raise InputError(f"--out {out} is part of the study. Choose another name.")
        overview = survey_study(source, min_valid, **options)
    print(json.dumps(overview.report) if as_json else "\n".join(describe_overview(overview.report)))
    if manifest:
        blank_count = write_manifest(overview, manifest)
        typer.echo(f"Wrote {manifest}. Participants to fill in: {blank_count}.", err=True)
    if out:
        typer.echo(f"Wrote {out}: {write_features(overview, out)} windows.", err=True)
