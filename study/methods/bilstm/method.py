"""The method `bilstm`: intent from sequences of operations."""

from collections.abc import Iterator
from pathlib import Path

from ....core.errors import InputError
from ...options import LabelOptions, LabelSource
from ..base import Method
lazy from ....models.bilstm.model import SequenceModel
lazy from ....models.registry import Model
lazy from ...data.labels import MarkerLabeler
lazy from ...data.participants import merge_participant_spellings
lazy from ...evaluation.predictions import StudyPredictions
lazy from ...evaluation.presentation import describe_exclusions
lazy from ...evaluation.scoring import Report
lazy from ...study import Study
lazy from .evaluation import describe_live_scores, evaluate_bilstm
lazy from .examples import LabelledSequence, read_sequences
lazy from .prediction import predict_sequences
lazy from .recordings import read_interval_sequences, read_trial_sequences
lazy from .training import train_bilstm


def load_sequences(study: Study, options: LabelOptions) -> list[LabelledSequence]:
    """Return the labelled sequences of operations in the study's table or recordings."""
    if study.content == "sequences":
        return merge_participant_spellings(read_sequences(study.path))
    if (source := study.resolve_label_source(options)) == LabelSource.CONTROLS:
        raise InputError("Sequences take their labels from the table, markers or tasks. Change --labels.")
    sessions, labeler = study.list_sessions(options), study.create_labeler(options)
    if source == LabelSource.TASKS:
        return read_trial_sequences(
            sessions, study.excluded_files, study.excluded_trial_counts, study.runner, check_conditions=True
        )
    marker_labeler = labeler if isinstance(labeler, MarkerLabeler) else None
    return read_interval_sequences(sessions, marker_labeler, study.runner, study.excluded_trial_counts)


def has_task_labels(study: Study, options: LabelOptions) -> bool:
    """Return whether the study's labels come from the panel's trials."""
    return study.content == "recordings" and study.resolve_label_source(options) == LabelSource.TASKS


class BilstmMethod(Method[LabelOptions, "list[LabelledSequence]", "SequenceModel"]):
    """Trains a bidirectional LSTM on labelled sequences of operations."""

    options_type = LabelOptions
    score_options_type = LabelOptions
    summary = "operations"

    def accepts_study(self, study: Study, options: LabelOptions) -> bool:
        return study.content == "sequences" or has_task_labels(study, options)

    def load_data(self, study: Study, options: LabelOptions) -> list[LabelledSequence]:
        return load_sequences(study, options)

    def train_model(self, data: list[LabelledSequence], options: LabelOptions, study: Study) -> SequenceModel:
        network = train_bilstm(data, seed=options.seed, progress=study.start_progress("Training"))
        network.training.update(study.exclusions)
        return SequenceModel(network)

    def evaluate_models(self, data: list[LabelledSequence], options: LabelOptions, study: Study) -> Report:
        return evaluate_bilstm(data, study.create_evaluation_settings(options))

    def accepts_model(self, model: Model) -> bool:
        return isinstance(model, SequenceModel)

    def predict_study(self, model: SequenceModel, options: LabelOptions, study: Study) -> StudyPredictions:
        return predict_sequences(model, model.network.labels, load_sequences(study, options))

    def describe_model(self, model: SequenceModel, path: Path) -> Iterator[str]:
        network, count = model.network, model.network.training["sequences"]
        yield f"Wrote {path}: a BiLSTM from {count} sequences of {len(network.operations)} operations."
        yield f"Labels: {', '.join(network.labels)}. For a score, run pilotd evaluate --method bilstm."
        yield from describe_exclusions(network.training)

    def describe_report(self, report: Report) -> list[str]:
        return [*super().describe_report(report), "", *describe_live_scores(report)]
