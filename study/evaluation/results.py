"""What `evaluate_models` and `score_model` return: a report, and pandas tables of its parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

lazy import pandas as pd

from ...core.errors import InputError
from ...models.event_recognizer import UNKNOWN
from ..methods.base import AnyMethod
from .presentation import describe_exclusions
from .scoring import Report

_METRIC_KEYS = (
    "balanced_accuracy",
    "accuracy",
    "macro_f1",
    "auc",
    "mean_absolute_error",
    "root_mean_square_error",
    "correlation",
)


class EvaluationResult(Mapping[str, Any]):
    """A mapping with the keys of `report`, which holds only JSON values. `str` gives the command's text."""

    def __init__(self, report: Report, method: AnyMethod) -> None:
        self.report, self.method = report, method
        self._describe_report: Callable[[Report], Iterable[str]] = method.describe_report

    def __getitem__(self, key: str) -> Any:
        return self.report[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.report)

    def __len__(self) -> int:
        return len(self.report)

    def __repr__(self) -> str:
        return "\n".join([*self._describe_report(self.report), *describe_exclusions(self.report)])

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row per model and baseline, by name. `group_mean` and its 95% interval are over `participants`."""
        rows = {}
        for name, result in (self["models"] | self["baselines"]).items():
            low, high = result.get("interval") or (float("nan"),) * 2
            metrics = {key: result[key] for key in _METRIC_KEYS if key in result}
            mean = {"group_mean": result["unit_mean"], "interval_low": low, "interval_high": high}
            rows[name] = {"is_baseline": name in self["baselines"], **metrics, **mean}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("name")

    @cached_property
    def participants(self) -> pd.DataFrame:
        """A row per participant, and a column of scores per model and baseline.

        If other groups were held out, as for a single person, the index holds those and bears their name.
        """
        results = self["models"] | self["baselines"]
        held_out = self.get("held_out") or self.get("grouped_by", "participants")
        table = pd.DataFrame({name: result["by_unit"] for name, result in results.items()})
        return table.rename_axis("participant" if held_out == "participants" else held_out)

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """The confusion matrix of the first model."""
        return self.get_confusion(next(iter(self["models"])))

    def get_confusion(self, model: str) -> pd.DataFrame:
        """Return the counts of `model`, with a row per true label and a column per predicted one."""
        if (counts := (self["models"] | self["baselines"])[model].get("confusion")) is None:
            raise InputError("A regression has no confusion matrix. Use `scores` or `participants`.")
        columns = pd.Index([*self["labels"], UNKNOWN][: len(counts[0])], name="predicted")
        return pd.DataFrame(counts, pd.Index(list(self["labels"]), name="label"), columns)
