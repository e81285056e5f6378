"""`pilotd adapt`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from ..study.methods.multiscale.options import RowLabelOptions
from ..study.options import LabelOptions
from .option_groups import add_flags
from .study_options import Force, ManifestPath, ModelOutputPath, StudyFlags, check_output_path
lazy from ..study.evaluation.presentation import describe_exclusions
lazy from ..study.saved_models import adapt_model


@add_flags("adapt", {"elm": LabelOptions, "multiscale": RowLabelOptions})
def adapt(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model from `pilotd train`.")],
    manifest: ManifestPath,
    out: ModelOutputPath,
    force: Force = False,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """Adapt a model to a new pilot, from a few labelled minutes.

    By default, labels are derived as in the model's training.
    """
    check_output_path(out, force)
    with flags.open_study(manifest) as study:
        adapted = adapt_model(model, study, out=out, **options)
    counts = adapted.training["adapted_with"][-1]
    print(f"Wrote {out}, adapted with {', '.join(f'{n} {label}' for label, n in counts.items())} windows.")
    for line in describe_exclusions(study.exclusions):
        print(line)
    if not all(counts.values()):
        print("Not every label occurred, so it now leans towards those that did.")
