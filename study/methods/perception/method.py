"""The method `drsn`: whether a warning was perceived, from gaze."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from ....core.errors import InputError
from ...options import MethodOptions, Option
from ..base import Method
lazy from ....daemon.config.loader import load_config
lazy from ....models.perception.model import PerceptionModel
lazy from ....models.perception.network import DEFAULT_WINDOW
lazy from ....models.perception.warning_tracker import WarningMarkers
lazy from ....models.registry import Model
lazy from ...data.participants import merge_participant_spellings
lazy from ...evaluation.predictions import StudyPredictions
lazy from ...evaluation.presentation import describe_exclusions
lazy from ...evaluation.scoring import Report
lazy from ...study import Study
lazy from .evaluation import describe_live_verdicts, evaluate_perception
lazy from .prediction import predict_warnings
lazy from .ranking import plot_ranking
lazy from .recordings import read_recorded_trials
lazy from .training import train_shrinkage_network
lazy from .trials import read_fixations
lazy from .windows import WarningTrial


@dataclass(frozen=True)
class PerceptionOptions(MethodOptions):
    """The options of `--method drsn`."""

    window: Annotated[
        float | None, Option("Seconds after a warning. Default: 15.", commands=("train", "evaluate"))
    ] = None
    warning: Annotated[str | None, Option("The marker of a warning's onset. Default: warning.", "TEXT")] = (
        None
    )
    ack: Annotated[
        str | None, Option("The marker or operation that acknowledges it. Default: ack.", "TEXT")
    ] = None
    config: Annotated[Path | None, Option("Take gaze settings and areas from this configuration.")] = None
    degrees_per_pixel: Annotated[float | None, Option("For a table of fixations in pixels.")] = None

    def create_markers(self) -> WarningMarkers:
        """Return the marker texts and the window. Raise `InputError` if they are invalid."""
        window = DEFAULT_WINDOW if self.window is None else self.window
        if not 1 <= window <= DEFAULT_WINDOW:
            raise InputError(f"A warning's --window is 1 to {DEFAULT_WINDOW:g} seconds, not {window:g}.")
        warning = "warning" if self.warning is None else self.warning
        ack = "ack" if self.ack is None else self.ack
        if not warning.strip() or warning.casefold() == ack.casefold():
            flags = f"--warning {warning!r} and --ack {ack!r}"
            raise InputError(f"{flags} must be two different words.")
        return WarningMarkers(warning, ack, window)


def _load_trials(
    study: Study, options: PerceptionOptions, invalid_counts: Counter[str] | None
) -> list[WarningTrial]:
    markers = options.create_markers()
    if study.content == "fixations":
        return merge_participant_spellings(read_fixations(study.path, options.degrees_per_pixel))
    sessions, config = study.list_sessions(), options.config and load_config(options.config)
    return read_recorded_trials(
        sessions, markers, config, study.runner, invalid_counts, study.excluded_trial_counts
    )


class PerceptionMethod(Method[PerceptionOptions, "list[WarningTrial]", "PerceptionModel"]):
    """Trains a deep residual shrinkage network on the gaze after each warning."""

    options_type = PerceptionOptions
    score_options_type = PerceptionOptions
    summary = "gaze"

    def accepts_study(self, study: Study, options: PerceptionOptions) -> bool:
        return study.content == "fixations"

    def load_data(self, study: Study, options: PerceptionOptions) -> list[WarningTrial]:
        return _load_trials(study, options, None)

    def train_model(
        self, data: list[WarningTrial], options: PerceptionOptions, study: Study
    ) -> PerceptionModel:
        network = train_shrinkage_network(data, seed=options.seed, progress=study.start_progress("Training"))
        network.training.update(study.exclusions)
        return PerceptionModel(network, options.create_markers())

    def evaluate_models(self, data: list[WarningTrial], options: PerceptionOptions, study: Study) -> Report:
        return evaluate_perception(data, study.create_evaluation_settings(options))

    def accepts_model(self, model: Model) -> bool:
        return isinstance(model, PerceptionModel)

    def predict_study(
        self, model: PerceptionModel, options: PerceptionOptions, study: Study
    ) -> StudyPredictions:
        markers, invalid_counts = model.markers, Counter[str]()
        warning, ack = options.warning or markers.onset, options.ack or markers.acknowledgement
        options = replace(options, warning=warning, ack=ack, window=markers.window)
        return predict_warnings(model.network, _load_trials(study, options, invalid_counts), invalid_counts)

    def describe_model(self, model: PerceptionModel, path: Path) -> Iterator[str]:
        record = model.network.training
        yield f"Wrote {path}: a shrinkage network on {len(model.network.features)} gaze features."
        yield f"Warnings: {record['trials']}, and {record['invalid']} left out. For a score, run pilotd evaluate."
        yield from describe_exclusions(record)

    def describe_report(self, report: Report) -> list[str]:
        return [*super().describe_report(report), "", *describe_live_verdicts(report)]

    def plot_report(self, report: Report, directory: Path) -> list[Path]:
        return [*super().plot_report(report, directory), *plot_ranking(report, directory)]
