"""The method `procedures`: sequences of operations against a procedure file. Nothing is trained."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ....core.errors import InputError
from ...options import LabelOptions, Option
from ..base import Method
from ..bilstm.method import has_task_labels, load_sequences
lazy from ....models.procedures.model import ProcedureFile, ProcedureModel
lazy from ....models.registry import Model
lazy from ...evaluation.predictions import StudyPredictions
lazy from ...evaluation.scoring import Report
lazy from ...study import Study
lazy from ..bilstm.examples import LabelledSequence
lazy from ..bilstm.prediction import predict_sequences
lazy from .evaluation import evaluate_procedures
lazy from .presentation import describe_procedure_report, plot_procedure_report

type _Data = tuple[list[LabelledSequence], ProcedureFile | None]


@dataclass(frozen=True)
class ProcedureOptions(LabelOptions):
    """The options of `--method procedures`."""

    procedures: Annotated[
        Path | None, Option("The procedure file to score. Default: the one that ran.", "FILE")
    ] = None


class ProcedureMethod(Method[ProcedureOptions, _Data, Any]):
    """Scores the procedure recognisers on labelled sequences of operations."""

    options_type = ProcedureOptions
    score_options_type = LabelOptions
    summary = "operations against a procedure file"
    is_trainable = False

    def accepts_study(self, study: Study, options: ProcedureOptions) -> bool:
        return options.procedures is not None or has_task_labels(study, options)

    def load_data(self, study: Study, options: ProcedureOptions) -> _Data:
        if study.content == "sequences" and not options.procedures:
            remedy = "Give them with --procedures FILE."
            raise InputError(f"{study.path} is a table, and holds no procedures. {remedy}")
        file = ProcedureModel.read_toml_file(options.procedures).file if options.procedures else None
        return load_sequences(study, options), file

    def evaluate_models(self, data: _Data, options: ProcedureOptions, study: Study) -> Report:
        return evaluate_procedures(*data, study.executor)

    def accepts_model(self, model: Model) -> bool:
        return isinstance(model, ProcedureModel)

    def predict_study(self, model: ProcedureModel, options: LabelOptions, study: Study) -> StudyPredictions:
        return predict_sequences(model, model.library.names, load_sequences(study, options))

    def describe_report(self, report: Report) -> Iterator[str]:
        return describe_procedure_report(report)

    def plot_report(self, report: Report, directory: Path) -> list[Path]:
        return plot_procedure_report(report, directory)
