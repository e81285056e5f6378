"""Trains and evaluates new models on a study.

Each function takes a path or a `Study`, and its command's options as keyword arguments, such as `window=8` for
`--window 8`. `open_study` lists those that concern the study itself.
"""

from pathlib import Path
from typing import Any

lazy import pandas as pd

from ..core.errors import InputError
from ..models.registry import Model
from .data.participants import UNKNOWN_PARTICIPANT
from .execution.codec import compute_key
from .execution.fingerprint import hash_files
from .methods.multiscale.options import FeatureOptions
from .methods.registry import select_method
from .options import (
    LabelOptions,
    create_options,
    get_option_fields,
)
from .provenance import add_provenance, get_training_record, strip_directories
from .study import Study, StudySource, open_study
lazy from ..models.file import save_model
lazy from .evaluation.results import EvaluationResult
lazy from .methods.multiscale.loading import load_dataset
lazy from .methods.multiscale.prediction import create_feature_table


def train_model(
    study: StudySource, method: str | None = None, *, out: Path | str | None = None, **options: Any
) -> Model:
    """Return a model from the method called `method`, or else from the one that suits the study.

    `out` is a model file to write or replace, as `model.save(path)` does.
    """
    check_output_directory(out)
    with open_study(study, options) as study:
        selected = select_method(study, "train", method, options)
        settings = create_options(selected.options_type, "train", options)
        data = selected.load_data(study, settings)
        model = selected.train_model(data, settings, study)
        record = get_training_record(model)
        record_provenance(record, study, data)
        if isinstance(settings, LabelOptions) and study.content == "recordings":
            names = get_option_fields(selected.score_options_type, "score")
            # The method may have stored the values that it chose for options that were not given.
            values = {name: getattr(settings, name, None) for name in names} | record.get("label_options", {})
            record["label_options"] = values | {"labels": str(study.resolve_label_source(settings))}
    if out:
        save_model(model, out)
    return model


def evaluate_models(study: StudySource, method: str | None = None, **options: Any) -> EvaluationResult:
    """Score the method's models and baselines on held-out data. `balanced_accuracy` is the first model's."""
    with open_study(study, options) as study:
        selected = select_method(study, "evaluate", method, options)
        settings = create_options(selected.options_type, "evaluate", options)
        data = selected.load_data(study, settings)
        study.require_participants()
        if study.content != "recordings" and UNKNOWN_PARTICIPANT in _list_participants(study, data):
            problem = f"has the participant {UNKNOWN_PARTICIPANT!r}, so people cannot be held out"
            raise InputError(f"{study.path} {problem}. Name the participant on every row.")
        report = selected.evaluate_models(data, settings, study) | study.exclusions
    first_result = next(iter(report.get("models", {}).values()), {})
    if "balanced_accuracy" in first_result:
        report.setdefault("balanced_accuracy", first_result["balanced_accuracy"])
    return EvaluationResult(report, selected)


def compute_features(study: StudySource, **options: Any) -> pd.DataFrame:
    """Return the features of the method `multiscale`, with a row per step at which any signal is present.

    The first columns are `participant`, `file`, `end` (seconds) and `label`, which is missing if there is none.
    """
    with open_study(study, options) as study:
        return create_feature_table(
            load_dataset(study, create_options(FeatureOptions, "compute_features", options))
        )


def check_output_directory(out: Path | str | None) -> None:
    if out and not (directory := Path(out).expanduser().parent).is_dir():
        raise InputError(f"out={str(out)!r}: there is no directory {directory}. Create it first.")


def _list_participants(study: Study, data: Any) -> set[str]:
    """Return the participants of the flights in use or, for a table, of its rows `data`."""
    items = study.used_flights or (data if isinstance(data, list) else [])
    return {item.participant for item in items if hasattr(item, "participant")}


def record_provenance(record: dict[str, Any], study: Study, data: Any, is_update: bool = False) -> None:
    """Add the study's flights to `record` or, for a table, the participants of its rows `data`.

    It also removes the directories from `record["left_out"]`, since they can name participants and users.
    """
    digests = {flight.sample_digest for flight in study.used_flights}
    participants = _list_participants(study, data)
    # The salt depends on the data alone, so that the same seed gives the same model file.
    salt = compute_key(sorted(digests) or hash_files([study.path] * study.path.is_file()))[:32]
    add_provenance(record, participants or {UNKNOWN_PARTICIPANT}, digests, salt, is_update)
    if record.get("left_out"):
        paths = [study.path, *(path for flight in study.flights for path in flight.paths)]
        record["left_out"] = strip_directories(record["left_out"], paths)
