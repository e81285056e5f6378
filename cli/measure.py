"""`pilotd measure`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..core.errors import InputError
from ..core.extras import require_packages
from ..study.measures.options import EventOptions, MeasureOptions
from ..study.options import get_option_fields
from .option_groups import add_flags
from .study_options import StudyFlags, check_output_path
lazy from ..study.measures import output
lazy from ..study.measures.event_averages import compute_event_averages
lazy from ..study.measures.table import compute_measures


@add_flags("measure", {"table": MeasureOptions, "events": EventOptions})
def measure(
    path: Annotated[Path, Argument(metavar="STUDY", help="A manifest, a directory or one recording.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.csv", help="The table to write.")] = Path(
        "measures.csv"
    ),
    plot: Annotated[bool, Option("--plot", help="Also draw each table, as a PNG file beside it.")] = False,
    force: Annotated[bool, Option("--force", help="Replace existing files.")] = False,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """Write a table of measures, with a row for each participant, recording and label."""
    require_packages(["pandas", "matplotlib"])
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out {out}: the table is CSV. Give a name that ends in .csv.")
    if options.keys() & {"before", "after"} and "around" not in options:
        raise InputError("--before and --after are times around events. Name those with --around.")
    dictionary_path, events_path = (out.with_stem(f"{out.stem}-{part}") for part in ("dictionary", "events"))
    table_paths = [out, events_path] if "around" in options else [out]
    paths = [*table_paths, dictionary_path, *(file.with_suffix(".png") for file in table_paths if plot)]
    for output_path in paths:
        check_output_path(output_path, force)

    def select_options(options_type: type) -> dict[str, Any]:
        return {name: options[name] for name in options.keys() & get_option_fields(options_type, "measure")}

    with flags.open_study(path) as study:
        study.accept_sample_table()
        if conflict := next((file for file in paths if file.exists() and study.contains_file(file)), None):
            raise InputError(f"{conflict} is part of the study. Choose another --out.")
        tables = {out: compute_measures(study, **select_options(MeasureOptions))}
        if "around" in options:
            tables[events_path] = compute_event_averages(study, **select_options(EventOptions))
    for table_path, table in tables.items():
        output.write_table(table, table_path)
        if plot:
            draw = output.plot_measures if table_path == out else output.plot_event_averages
            draw(table, table_path.with_suffix(".png"))
    output.write_dictionary({file.name: table for file, table in tables.items()}, dictionary_path)
    table, others = tables[out], ", ".join(map(str, paths[1:]))
    typer.echo(
        f"Wrote {out}: {len(table)} rows from {table['file'].nunique()} recordings. See also {others}."
    )
