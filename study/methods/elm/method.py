"""The method `elm`: intention from windows of body signals and controls."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from ....core.errors import InputError
from ...options import TASK_OPTION, LabelSource, NumericTask, Option, ScoreOptions, split_names
from ..base import Method
from .options import WindowOptions, load_windows
lazy from ....daemon.engine.sinks import NullSink
lazy from ....models.elm.model import IntentModel
lazy from ....models.registry import Model
lazy from ....models.windowed.classifier import WindowClassifier
lazy from ...data.numeric_labels import is_regression
lazy from ...data.participants import MANIFEST_REMEDY
lazy from ...evaluation.predictions import StudyPredictions
lazy from ...evaluation.presentation import SINGLE_PARTICIPANT_NOTE, describe_exclusions
lazy from ...evaluation.scoring import Report
lazy from ...study import Study
lazy from .dataset import WindowDataset
lazy from .evaluation import MODELS, evaluate_classifiers, shuffle_labels
lazy from .prediction import predict_windows
lazy from .presets import ElmSettings
lazy from .training import train_elm

MAX_HIDDEN_SIZE = 2000


@dataclass(frozen=True)
class ElmOptions(WindowOptions):
    """The options of `--method elm`."""

    task: Annotated[NumericTask | None, TASK_OPTION] = None
    smoothing: Annotated[float | None, Option("Seconds. Default: the preset's.", min=0, max=600)] = None
    hidden: Annotated[int | str | None, Option("Hidden units. Default: 53.", "N|auto")] = None
    search: Annotated[bool, Option("Tune the hidden layer by crow search.", commands=("train",))] = True
    models: Annotated[str, Option("Default: csa-elm,elm,svm,mlp.", "NAME,...", commands=("evaluate",))] = ""
    shuffle: Annotated[bool, Option("Shuffle all labels: a check for leaks.", commands=("evaluate",))] = False

    def create_settings(self, window: float) -> ElmSettings:
        """Return the preset's settings with these overrides, for windows of `window` seconds."""
        settings = msgspec.structs.replace(self.get_preset().settings, search=self.search)
        if self.hidden not in (None, ""):
            settings = msgspec.structs.replace(settings, hidden=_parse_hidden_size(str(self.hidden)))
        if self.smoothing is not None or self.labels == LabelSource.CONTROLS:
            settings = msgspec.structs.replace(settings, smoothing=(self.smoothing or 0) / window)
        return settings


def _parse_hidden_size(text: str) -> int | None:
    if text.lower() == "auto":
        return None
    if not text.isdecimal() or not 1 <= int(text) <= MAX_HIDDEN_SIZE:
        raise InputError(f"--hidden {text!r} is not a size. Give 1 to {MAX_HIDDEN_SIZE}, or auto.")
    return int(text)


def _refuse_ratings(labels: Iterable[str], task: NumericTask | None) -> None:
    if is_regression(labels, task):
        remedy = "For a regression, use --method multiscale. If they are codes, give --task classification."
        raise InputError(f"The labels are continuous numbers, and the method elm only classifies. {remedy}")


class ElmMethod(Method[ElmOptions, "WindowDataset", "IntentModel"]):
    """Trains an extreme learning machine on windowed features."""

    options_type = ElmOptions
    summary = "physiology"

    def accepts_study(self, study: Study, options: ElmOptions) -> bool:
        return study.content == "recordings"

    def load_data(self, study: Study, options: ElmOptions) -> WindowDataset:
        options.create_settings(window=1)  # Refuses invalid options before the slow extraction.
        _refuse_ratings(study.list_manifest_labels(options), options.task)
        dataset = load_windows(study, options)
        _refuse_ratings(dataset.labels, options.task)
        return dataset

    def train_model(self, data: WindowDataset, options: ElmOptions, study: Study) -> IntentModel:
        settings = options.create_settings(data.recipe.window)
        progress = study.start_progress("Training and scoring")
        model = train_elm(data, settings, options.seed, progress, executor=study.executor)
        model.training.update(study.exclusions, preset=options.get_preset().name)
        return model

    def evaluate_models(self, data: WindowDataset, options: ElmOptions, study: Study) -> Report:
        settings = options.create_settings(data.recipe.window)
        dataset = shuffle_labels(data, options.seed) if options.shuffle else data
        models = split_names(options.models) or MODELS
        evaluation = study.create_evaluation_settings(options)
        report = evaluate_classifiers(dataset, settings, models, evaluation).report
        record = {"recipe": msgspec.to_builtins(data.recipe), "learner": msgspec.to_builtins(settings)}
        return report | record | {"seed": options.seed, "shuffled": options.shuffle}

    def accepts_model(self, model: Model) -> bool:
        """Accept every classifier of windowed features, including those of other packages."""
        has_fields = hasattr(model, "recipe") and hasattr(model, "labels")
        return has_fields and isinstance(model.create_recognizer("score", {}, NullSink()), WindowClassifier)

    def predict_study(self, model: IntentModel, options: ScoreOptions, study: Study) -> StudyPredictions:
        return predict_windows(model, options, study)

    def describe_model(self, model: IntentModel, path: Path) -> Iterator[str]:
        record = model.training
        shape = "-".join(map(str, (*model.network.input_weights.shape, len(model.labels))))
        yield f"Wrote {path}: a {shape} network on {', '.join(signal.name for signal in model.signals)}."
        counts = ", ".join(f"{count} {label}" for label, count in record["windows"].items())
        yield f"Windows of {model.recipe.window:g} s: {counts}. Participants: {record['participants'] or 'unknown'}."
        for reason, count in record["invalid_windows"].items():
            yield f"Left out {count} invalid windows ({reason})."
        yield from describe_exclusions(record)
        if not (score := record["score"]):
            rarest = min(record["windows"], key=record["windows"].get)
            remedy = "Record more of it or more people, or use a shorter --window."
            yield f"Not scored: holding data out would leave no {rarest!r}. {remedy}"
            return
        accuracy = f"{score['balanced_accuracy']:.3f} (chance {score['chance']:.3f})"
        yield f"Balanced accuracy {accuracy}, holding out {score['held_out']} in {score['folds']} folds."
        baseline = f"Elapsed time alone scores {score['elapsed_time']:.3f}"
        if score["balanced_accuracy"] > score["elapsed_time"]:
            yield f"{baseline}. For whether the model's lead is more than luck, run pilotd evaluate."
        else:
            remedy = "Repeat the labelled blocks, or vary their order."
            yield f"{baseline}. The model does NOT beat that, and may have learnt only drift. {remedy}"
        if record["participants"] is None:
            yield f"One person may be on both sides, so this is no score for new people. {MANIFEST_REMEDY}"
        elif score["held_out"] != "participants":
            yield SINGLE_PARTICIPANT_NOTE
