"""`pilotd evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from .option_groups import add_method_flags
from .options import AsJson
from .study_options import ManifestPath, MethodName, StudyFlags
lazy from ..study.training import evaluate_models


@add_method_flags
def evaluate(
    manifest: ManifestPath,
    out: Annotated[Path | None, Option("--out", "-o", help="Where to put scores.json and plots.")] = None,
    as_json: AsJson = False,
    method: MethodName = None,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """Score models on held-out participants, or the procedure methods on sequences, beside baselines."""
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with flags.open_study(manifest) as study:
        result = evaluate_models(study, method, **options)
    print(json.dumps(result.report) if as_json else result)
    if out:
        (out / "scores.json").write_text(json.dumps(result.report, indent=1))
        paths = [out / "scores.json", *result.method.plot_report(result.report, out)]
        typer.echo(f"Wrote {', '.join(map(str, paths))}", err=True)
