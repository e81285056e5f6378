"""The model type `procedures`: a procedure file, and the recognizer that checks operations against it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np

from ...bus.messages import OperationIntent, StepAlert
from ...bus.publisher import Sink
from ...bus.streams import Stream
from ...core.errors import InputError
from ...core.toml_settings import build_settings, read_toml
from ...dsp.features import Seconds
from ..event_recognizer import RESET_TIMEOUT, UNKNOWN, EventRecognizer
from ..recognizer import Chunk
from . import matching
from .deviations import Deviation
from .library import MAX_STEPS, Procedure, ProcedureLibrary
from .rules import Rule, RuleChecker
from .stalls import StallDetector
from .tracker import ProcedureTracker

VERSION = 1

Score = Literal["operation", "sequence", "coverage"]


class ProcedureFile(msgspec.Struct, frozen=True, omit_defaults=True):
    """The content of a procedure file. The fields are its keys."""

    procedures: dict[str, Procedure]
    version: int = VERSION
    method: Literal["tracker", "linear", "hierarchical"] = "tracker"
    stall: Seconds = 60.0
    """The default stall timeout."""
    rules: Annotated[dict[str, Rule], msgspec.Meta(max_length=1000)] = {}
    weights: list[float] = msgspec.field(default_factory=lambda: list(matching.WEIGHTS))
    hierarchy: list[Score] = msgspec.field(default_factory=lambda: ["operation", "coverage", "sequence"])
    in_order: bool = False
    pause: Seconds = 10.0
    """For `linear` and `hierarchical`, the time without an operation that ends a sequence."""

    def __post_init__(self) -> None:
        if self.version > VERSION:
            raise InputError(f"version {self.version} needs a newer pilotd (expected <= {VERSION}).")
        if UNKNOWN in self.procedures:
            raise InputError(f"procedures.{UNKNOWN}: the name is reserved for no match. Choose another.")
        matching.select_by_weighted_sum(np.zeros((1, 3)), self.weights)
        matching.select_by_hierarchy(np.zeros((1, 3)), self.hierarchy)


@dataclass(frozen=True)
class ProcedureModel:
    """A procedure file and its library, as a `registry.Model`."""

    file: ProcedureFile
    library: ProcedureLibrary
    signals = ()

    @classmethod
    def from_file(cls, file: ProcedureFile) -> Self:
        """Create the model of `file`. Raise `InputError` if its procedures are no valid library."""
        return cls(file, ProcedureLibrary(file.procedures))

    @property
    def operations(self) -> list[str]:
        """The names of the operations in the procedures and the rules."""
        rule_operations = (rule.operation for rule in self.file.rules.values() if rule.operation)
        return list(dict.fromkeys([*self.library.operations, *rule_operations]))

    def get_outline(self) -> dict[str, Any]:
        """Return the operations and procedures as JSON values, for the buttons and tasks of the operator panel."""
        procedures = self.library.procedures.items()
        outlines = {name: {"title": entry.title, "steps": entry.sequence} for name, entry in procedures}
        return {"operations": self.operations, "procedures": outlines}

    @classmethod
    def read_toml_file(cls, path: Path) -> Self:
        """Read the TOML procedure file at `path`."""
        tables = read_toml(path)
        try:
            return cls.from_file(build_settings(ProcedureFile, tables, ""))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def create_recognizer(self, name: str, choices: Mapping[str, str], sink: Sink) -> LiveProcedureRecognizer:
        return LiveProcedureRecognizer(self, name, sink)

    def to_tree(self) -> dict[str, Any]:
        return {"file": msgspec.to_builtins(self.file)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> Self:
        return cls.from_file(msgspec.convert(tree["file"], ProcedureFile))


class LiveProcedureRecognizer(EventRecognizer):
    """Publishes an intent for each operation, and alerts for deviations, stalls and violated rules."""

    state_fields = (
        *EventRecognizer.state_fields,
        *("_tracker", "_matcher", "_rules", "_stalls", "_recent_operations", "_attempt_length", "_last_time"),
    )

    def __init__(self, model: ProcedureModel, name: str, sink: Sink) -> None:
        super().__init__(name, sink)
        self._file, self._names = model.file, model.library.names
        self._tracker, self._rules = ProcedureTracker(model.library), RuleChecker(self._file.rules)
        self._matcher = matching.ProcedureMatcher(model.library, self._file.in_order)
        self._matcher.add_operations()  # Loads its kernel before the first operation.
        timeouts = [procedure.stall or self._file.stall for procedure in self._file.procedures.values()]
        self._stalls = StallDetector(self._tracker, timeouts)
        self._recent_operations: list[str] = []
        self._attempt_length: int | None = None
        """The number of operations that the matcher has received since the current attempt started."""
        self._last_time = 0.0
        self.open_source("", {})

    @property
    def sources(self) -> set[str]:
        return super().sources | self._rules.columns.keys()

    def list_columns(self, source: str) -> list[int]:
        return list(self._rules.columns.get(source, {}).values())

    @property
    def timer_deadline(self) -> float:
        return self._stalls.deadline

    def on_timer(self) -> None:
        self.send_alert(self._stalls.pop_alert())

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        self.input_error = self._rules.bind_channels(streams)

    def close_source(self, source: str) -> None:
        self._rules.discard_values(source)

    def reset_baseline(self) -> None:
        self._tracker.reset()
        self._matcher.reset()
        self._stalls.reset()
        self._recent_operations, self._attempt_length = [], None

    def extract_events(self, source: str, chunk: Chunk) -> list[tuple[float, Any]]:
        operations = super().extract_events(source, chunk)
        if source not in self._rules.columns:
            return operations
        # The channel values of a sample come before the operation that the same sample triggers.
        return sorted([*self._rules.extract_values(source, chunk), *operations], key=lambda pair: pair[0])

    def process_event(self, t: float, source: str, event: Any) -> None:
        if isinstance(event, str):
            is_tracker = self._file.method == "tracker"
            if t - self._last_time > (RESET_TIMEOUT if is_tracker else self._file.pause):
                self.reset_baseline()
            self._last_time = t
            (self._run_tracker if is_tracker else self._run_matcher)(t, event)
            alerts = self._rules.check_operation(t, event)
        else:
            alerts = self._rules.check_values(t, source, event)
        for alert in alerts:
            self.send_alert(alert)

    def _run_tracker(self, t: float, operation: str) -> None:
        result, matches = self._tracker.process_operation(operation), None
        self._recent_operations.append(operation)
        del self._recent_operations[: -2 * MAX_STEPS]
        if result.label is None:
            self._attempt_length = None
        else:
            if self._attempt_length == result.attempt_age:
                self._matcher.add_operations(operation)
            else:
                self._matcher.reset()
                self._matcher.add_operations(*self._recent_operations[-result.attempt_age - 1 :])
            self._attempt_length = result.attempt_age + 1
            matches = self._matcher.get_procedure_scores(result.label)
        scores = dict(zip(self._names, result.scores.tolist(), strict=True))
        scores[UNKNOWN] = result.unknown_probability
        position = {"progress": result.progress, "expected": result.expected, "finished": result.is_finished}
        fields = {"label": result.label or UNKNOWN, "scores": scores, "matches": matches}
        self.send_intent(OperationIntent(t=t, operation=operation, **fields, **position))
        for deviation in result.deviations:
            self.send_alert(StepAlert(t=t, text=_format_deviation(deviation), **deviation._asdict()))
        self._stalls.add_operation(t, operation, result)

    def _run_matcher(self, t: float, operation: str) -> None:
        self._matcher.add_operations(operation)
        table, file = self._matcher.compute_scores(), self._file
        if file.method == "linear":
            label = self._names[int(matching.select_by_weighted_sum(table, file.weights))]
        else:
            label = self._names[int(matching.select_by_hierarchy(table, file.hierarchy))]
        scores = dict(zip(self._names, (table @ file.weights).tolist(), strict=True))
        fields = {"label": label, "scores": scores, "matches": self._matcher.get_procedure_scores(label)}
        self.send_intent(OperationIntent(t=t, operation=operation, **fields))


def _format_deviation(deviation: Deviation) -> str:
    steps, after = ", ".join(deviation.steps), f" after {deviation.after}" if deviation.after else ""
    if deviation.kind == "skipped":
        return f"{deviation.procedure}: {steps} was skipped{after}; {deviation.instead} came instead."
    return f"{deviation.procedure}: {steps} came late{after}; it was due before {deviation.instead}."
