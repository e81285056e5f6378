"""`pilotd train`."""

from pathlib import Path
from typing import Any

from ..study.methods.registry import select_method
from .option_groups import add_method_flags
from .study_options import Force, ManifestPath, MethodName, ModelOutputPath, StudyFlags, check_output_path
lazy from ..study.training import train_model


@add_method_flags
def train(
    manifest: ManifestPath,
    out: ModelOutputPath = Path("intent.npz"),
    force: Force = False,
    method: MethodName = None,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """Train a model from recordings, or from a table of sequences or fixations."""
    check_output_path(out, force)
    with flags.open_study(manifest) as study:
        model = train_model(study, method, out=out, **options)
    print(*select_method(study, "train", method, options).describe_model(model, out), sep="\n")
