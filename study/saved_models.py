"""Scores and adapts a trained model on a study. Options are keyword arguments, as in `training`."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..models.registry import Model
from .methods.base import AnyMethod
from .methods.multiscale.options import FORECAST_SOURCES
from .methods.registry import select_scoring_method
from .options import (
    LabelOptions,
    LabelSource,
    create_options,
    get_option_fields,
)
from .provenance import TrainingRecord, get_label_options, get_training_record
from .study import Study, StudySource, open_study
from .training import check_output_directory, record_provenance
lazy from ..models.elm.model import IntentModel
lazy from ..models.file import load_model, save_model
lazy from ..models.multiscale.model import MultiscaleModel
lazy from .data.labels import ControlInputLabeler
lazy from .evaluation.model_score import ScoreResult, build_score_report, match_label_spellings
lazy from .methods.elm.dataset import build_dataset, read_inventories
lazy from .methods.elm.training import adapt_elm
lazy from .methods.multiscale.prediction import adapt_to_study

log = logging.getLogger(__name__)


def score_model(model: Model | Path | str, study: StudySource, **options: Any) -> ScoreResult:
    """Score `model`, or the one in that file, on the study, and log the report's `warnings`.

    Without `labels` and `marker`, labels are derived as in the model's training.
    """
    model = load_model(model) if isinstance(model, Path | str) else model
    selected, record = select_scoring_method(model), get_training_record(model)
    with open_study(study, options) as study:
        settings = _create_label_options(selected, record, study, "score", options)
        predictions = match_label_spellings(selected.predict_study(model, settings, study))
        report = build_score_report(
            predictions, study.used_flights, record if selected.is_trainable else None
        )
        if isinstance(settings, LabelOptions) and study.content == "recordings":
            report["labels_from"] = str(study.resolve_label_source(settings))
    for warning in report["warnings"]:
        log.warning("%s", warning)
    return ScoreResult(report | study.exclusions, selected, predictions)


def adapt_model(
    model: Model | Path | str, study: StudySource, *, out: Path | str | None = None, **options: Any
) -> IntentModel | MultiscaleModel:
    """Return a copy of the intention model `model`, updated with the study's labelled windows.

    `out` is a model file to write or replace.
    """
    check_output_directory(out)
    name, original = (model, load_model(model)) if isinstance(model, Path | str) else ("The model", model)
    if not isinstance(original, IntentModel | MultiscaleModel):
        raise InputError(f"{name} is not an intention model, and only those adapt.")
    with open_study(study, options) as study:
        if isinstance(original, MultiscaleModel):
            settings = _create_label_options(
                select_scoring_method(original), original.training, study, "adapt", options
            )
            adapted = adapt_to_study(original, settings, study)
        else:
            adapted = _adapt_elm(original, name, study, options)
        adapted.training["left_out"] = original.training.get("left_out", {}) | study.excluded_files
        counts = Counter(original.training.get("corrections")) + Counter(study.exclusions["corrections"])
        adapted.training["corrections"] = dict(counts)
        record_provenance(adapted.training, study, None, is_update=True)
    if out:
        save_model(adapted, out)
    return adapted


def _adapt_elm(original: IntentModel, name: Path | str, study: Study, options: dict[str, Any]) -> IntentModel:
    controls = original.training.get("labels_from", {}).get(ControlInputLabeler.tag)
    scales = get_label_options(original.training).get("control_scale")
    defaults = {"labels": LabelSource.CONTROLS, "control_scale": scales} if controls else {}
    options = {key: value for key, value in options.items() if value is not None}
    settings = create_options(LabelOptions, "adapt", defaults | options)
    if bool(controls) != (settings.labels == LabelSource.CONTROLS):
        problem = f"was not labelled from {settings.labels}, so its labels mean something else"
        raise InputError(f"{name} {problem}. Omit --labels.")
    sessions = study.list_sessions(settings)
    read_inventories(sessions, study.runner)  # Logs the warnings of the files.
    labeler = study.create_labeler(settings, controls["horizon"] if controls else 0)
    dataset = build_dataset(sessions, original.recipe, labeler, original.labels, study.runner)
    study.excluded_trial_counts = dataset.excluded_trial_counts
    return adapt_elm(original, dataset, dataset.labelled_mask)


def _create_label_options(
    method: AnyMethod, record: TrainingRecord, study: Study, command: str, options: dict[str, Any]
) -> Any:
    """Return the method's `score_options_type` from `options`, with the defaults of the training `record`."""
    fields = get_option_fields(method.score_options_type, command)
    defaults = {name: value for name, value in get_label_options(record).items() if name in fields}
    options = {name: value for name, value in options.items() if value is not None}
    if "marker" in options or options.get("labels", defaults.get("labels")) != defaults.get("labels"):
        defaults.pop("marker", None)
    if defaults.get("labels") == LabelSource.TABLE or (
        "marker" in options and defaults.get("labels") in (LabelSource.TASKS, LabelSource.CONTROLS)
    ):
        del defaults["labels"]  # The study's default is the table too, if it has one.
    settings = create_options(method.score_options_type, command, defaults | options)
    uses_stored_source = "labels" in defaults and not options.keys() & {"labels", "marker"}
    uses_stored_source = uses_stored_source and defaults["labels"] not in FORECAST_SOURCES
    if uses_stored_source and study.content == "recordings" and study.has_intervals():
        remedy = "For the manifest's intervals, give --labels table."
        log.warning("Labels come from %s, as in the model's training. %s", defaults["labels"], remedy)
    return settings
