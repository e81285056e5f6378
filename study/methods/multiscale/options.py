"""The options of the method `multiscale`."""

from dataclasses import dataclass
from typing import Annotated, Any

from ...options import TASK_OPTION, LabelSource, NumericTask, Option, ScoreOptions, split_names
lazy from ....dsp.kinds.registry import list_kind_names

FORECAST_SOURCES = (LabelSource.EVENTS, LabelSource.CONTROLS)
_EVALUATE = ("evaluate",)


@dataclass(frozen=True)
class RowLabelOptions(ScoreOptions):
    """The options that decide each row's label. `score` and `adapt` default to those of the model's training."""

    horizon: Annotated[float, Option("Seconds that a forecast looks ahead.", min=0.1, max=60)] = 2.0
    window: Annotated[
        float | None,
        Option("Seconds of a labelled interval behind each row. Default: up to 30.", min=0, max=3600),
    ] = None
    ignore_from: Annotated[
        list[str] | None, Option("Label no row from such a marker until --ignore-until.", "TEXT")
    ] = None
    ignore_until: Annotated[list[str] | None, Option("The marker that ends --ignore-from.", "TEXT")] = None


@dataclass(frozen=True)
class FeatureOptions(RowLabelOptions):
    """The options that choose a study's rows and labels."""

    signals: Annotated[str, Option("Kinds or channel names. Default: the person's signals.", "NAME,...")] = ""
    step: Annotated[
        float | None, Option("Seconds between results. Default: 1, or 0.1 for forecasts.", min=0.02, max=600)
    ] = None
    task: Annotated[NumericTask | None, TASK_OPTION] = None

    def list_signal_keys(self) -> list[str]:
        """Return the entries of `signals`. Spaces separate only kinds, since a channel's name may hold spaces."""
        keys = [key.strip() for key in self.signals.split(",") if key.strip()]
        kinds = set(list_kind_names())
        return [word for key in keys for word in (key.split() if kinds >= set(split_names(key)) else [key])]


@dataclass(frozen=True)
class MultiscaleOptions(FeatureOptions):
    """The options of `--method multiscale`."""

    learner: Annotated[str | None, Option("Default: auto, which chooses on inner folds.", "NAME")] = None
    max_false_alarms: Annotated[
        float | None, Option("False alarms a minute that a forecast may raise. Default: 1.", min=0, max=600)
    ] = None
    smoothing: Annotated[float | None, Option("Seconds. Default: by the task.", min=0, max=600)] = None
    shuffle: Annotated[bool, Option("Shuffle all labels: a check for leaks.", commands=_EVALUATE)] = False
    ablation: Annotated[bool, Option("Score each signal alone, and the rest.", commands=_EVALUATE)] = True
    estimator: Annotated[Any, Option(commands=_EVALUATE, has_flag=False)] = None
    """A scikit-learn estimator to use in place of `learner`."""
