"""`pilotd score`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from ..study.methods.registry import load_methods
from .option_groups import add_flags
from .options import AsJson
from .study_options import StudyFlags
lazy from ..study.saved_models import score_model


@add_flags("score", {name: method.score_options_type for name, method in load_methods("score").items()})
def score(
    model: Annotated[Path, Argument(metavar="MODEL", help="A model file, or a procedure file.")],
    path: Annotated[Path, Argument(metavar="STUDY", help="A manifest, a directory, a recording or a table.")],
    as_json: AsJson = False,
    *,
    flags: StudyFlags,
    options: dict[str, Any],
) -> None:
    """Score a saved model on new recordings, beside baselines.

    By default, labels are derived as in the model's training.
    """
    with flags.open_study(path) as study:
        result = score_model(model, study, **options)
    print(json.dumps(result.report) if as_json else result)
