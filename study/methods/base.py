"""What `train`, `evaluate` and `score` need of a model type."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..options import MethodOptions, ScoreOptions
lazy from ...models.registry import Model
lazy from ..evaluation import presentation
lazy from ..evaluation.predictions import StudyPredictions
lazy from ..evaluation.scoring import Report
lazy from ..study import Study


class Method[Options: MethodOptions, Data, Trained: Model](ABC):
    """Every `--help` imports the module of each method, which should therefore import the rest lazily."""

    options_type: type[Options]
    """A frozen dataclass. Its fields become flags, and other methods' flags are refused."""
    summary: str
    """What it works on, for the help of `--method`."""
    is_trainable = True
    score_options_type: type[MethodOptions] = ScoreOptions
    """The options that `predict_study` receives, and so the flags of `score`."""

    def accepts_study(self, study: Study, options: Options) -> bool:
        """Return whether to use this method when `--method` is absent."""
        return False

    @abstractmethod
    def load_data(self, study: Study, options: Options) -> Data:
        """Read the study. `study.runner.read_recordings` does so in parallel, with the cache."""

    def train_model(self, data: Data, options: Options, study: Study) -> Trained:
        """Fit a model to all of `data`. Its class must be a registered model type."""
        raise NotImplementedError

    @abstractmethod
    def evaluate_models(self, data: Data, options: Options, study: Study) -> Report:
        """Return scores as JSON values, usually from `cross_validate` on `study.executor` and `build_report`."""

    def accepts_model(self, model: Model) -> bool:
        """Return whether `predict_study` can run `model`."""
        return False

    def predict_study(self, model: Trained, options: Any, study: Study) -> StudyPredictions:
        """Return the results that `model` would give live, with the true labels. `score` compares them."""
        raise NotImplementedError

    def describe_model(self, model: Trained, path: Path) -> Iterable[str]:
        """Return the lines that `train` prints once it has written `model` to `path`."""
        return [f"Wrote {path}."]

    def describe_report(self, report: Report) -> Iterable[str]:
        """Return the lines that `evaluate` prints."""
        return presentation.describe_report(report)

    def plot_report(self, report: Report, directory: Path) -> list[Path]:
        """Write plots to `directory`, and return their paths."""
        return presentation.plot_report(report, directory)


AnyMethod = Method[Any, Any, Any]
