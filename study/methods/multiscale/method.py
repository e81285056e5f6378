"""The method `multiscale`: states, forecasts and ratings from multi-scale features of any signals."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ....core.errors import InputError
from ...options import LabelSource, NumericTask, split_names
from ..base import Method
from .options import FORECAST_SOURCES, MultiscaleOptions, RowLabelOptions
lazy from ....models.multiscale.model import MultiscaleModel
lazy from ....models.registry import Model
lazy from ...data.numeric_labels import is_regression
lazy from ...evaluation.predictions import StudyPredictions
lazy from ...evaluation.scoring import Report
lazy from ...execution.sessions import FlightSession, SessionRunner
lazy from ...study import Study
lazy from ..elm.presets import DEFAULT_PRESET, PRESETS
lazy from ..elm.signals import ChannelInventory, list_channels, requires_multiscale
lazy from . import plots, presentation
lazy from .dataset import RowDataset
lazy from .evaluation import evaluate_dataset
lazy from .labels import parse_event_patterns
lazy from .loading import load_dataset, load_dataset_for_model
lazy from .prediction import predict_rows
lazy from .record import train_scored_model
lazy from .training import TrainingSettings


def create_settings(options: MultiscaleOptions) -> TrainingSettings:
    """Return the training settings of `options`. Raise `InputError` if they are invalid or conflict."""
    learner = options.learner and options.learner.lower()
    if options.estimator is not None and (learner or not hasattr(options.estimator, "fit")):
        raise InputError(
            "estimator must be a scikit-learn estimator, and replaces learner. Give one of them."
        )
    if options.max_false_alarms is not None and options.labels not in FORECAST_SOURCES:
        raise InputError(
            "--max-false-alarms applies to forecasts. Omit it, or give --labels events or controls."
        )
    values: dict[str, Any] = {
        "learner": learner,
        "max_false_alarms": options.max_false_alarms,
        "smoothing": options.smoothing,
    }
    return TrainingSettings(**{name: value for name, value in values.items() if value is not None})


def _is_elm_command(study: Study, options: MultiscaleOptions) -> bool:
    """Return whether `options` has a `window`, and nothing that the method `elm` would refuse."""
    own_values = options.learner, options.max_false_alarms, options.estimator, options.ignore_from
    if options.window is None or any(value is not None for value in own_values) or not options.ablation:
        return False
    if options.labels == LabelSource.EVENTS or options.task == NumericTask.REGRESSION:
        return False
    # From Python, `signals` may still be a collection.
    signals = options.signals or ""
    keys = split_names(signals if isinstance(signals, str) else ",".join(map(str, signals)))
    if not set(keys) <= PRESETS[DEFAULT_PRESET].inputs.keys():
        return False
    if is_regression(study.list_manifest_labels(options), options.task):
        return False
    return bool(keys) or not _has_only_eye_signals(study, options)


def _has_only_eye_signals(study: Study, options: MultiscaleOptions) -> bool:
    """Return whether the study has gaze, and no kind that `elm` uses by default."""
    # A separate runner, since the chosen method reports each file's warnings and errors itself.
    read = partial(
        FlightSession.compute_cached, function=list_channels, result_type=ChannelInventory, settings=()
    )
    results = SessionRunner(study.executor).map(read, study.list_sessions(options), "")
    inventories = [inventory for _, (inventory, _) in results]
    return requires_multiscale(inventories, options.labels == LabelSource.CONTROLS)


class MultiscaleMethod(Method[MultiscaleOptions, "RowDataset", "MultiscaleModel"]):
    """Trains a classifier, a forecast or a regression on whichever signals are present."""

    options_type = MultiscaleOptions
    score_options_type = RowLabelOptions
    summary = "any signals"

    def accepts_study(self, study: Study, options: MultiscaleOptions) -> bool:
        return study.content == "recordings" and not _is_elm_command(study, options)

    def load_data(self, study: Study, options: MultiscaleOptions) -> RowDataset:
        create_settings(options)  # Refuses invalid options before the slow extraction.
        return load_dataset(study, options)

    def train_model(self, data: RowDataset, options: MultiscaleOptions, study: Study) -> MultiscaleModel:
        progress = study.start_progress("Training and scoring")
        model = train_scored_model(data, create_settings(options), options.seed, study.executor, progress)
        model.training.update(study.exclusions, label_options={"window": data.window})
        if options.labels == LabelSource.EVENTS:
            return replace(model, event_patterns=tuple(parse_event_patterns(options.marker or ())))
        return model

    def evaluate_models(self, data: RowDataset, options: MultiscaleOptions, study: Study) -> Report:
        settings = create_settings(options)
        dataset = data.shuffle_labels(options.seed) if options.shuffle else data
        evaluation = study.create_evaluation_settings(options)
        report = evaluate_dataset(dataset, settings, evaluation, options.estimator, options.ablation)
        record = {"recipe": msgspec.to_builtins(data.recipe), "learner": msgspec.to_builtins(settings)}
        return report | record | {"seed": options.seed, "shuffled": options.shuffle}

    def accepts_model(self, model: Model) -> bool:
        return isinstance(model, MultiscaleModel)

    def predict_study(
        self, model: MultiscaleModel, options: RowLabelOptions, study: Study
    ) -> StudyPredictions:
        return predict_rows(model, load_dataset_for_model(study, options, model))

    def describe_model(self, model: MultiscaleModel, path: Path) -> Iterable[str]:
        return presentation.describe_model(model, path)

    def describe_report(self, report: Report) -> Iterable[str]:
        return presentation.describe_report(report)

    def plot_report(self, report: Report, directory: Path) -> list[Path]:
        return plots.plot_report(report, directory)
