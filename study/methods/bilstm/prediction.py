"""Runs a saved model of operations on labelled sequences."""

from collections.abc import Sequence

from ....bus.messages import Header, Intent
from ....models.bilstm.model import SequenceModel
from ....models.event_recognizer import UNKNOWN
from ....models.procedures.model import ProcedureModel
from ...evaluation.predictions import Prediction, StudyPredictions
from .examples import LabelledSequence


class _IntentSink(list[Intent]):
    needs_samples = False

    def send(self, topic: str, header: Header, payload: bytes | None = None) -> None:
        if isinstance(header, Intent):
            self.append(header)


def predict_sequences(
    model: SequenceModel | ProcedureModel, labels: Sequence[str], examples: Sequence[LabelledSequence]
) -> StudyPredictions:
    """Return the intent that a new live recognizer publishes after the last operation of each example."""
    rows = []
    for example in examples:
        recognizer = model.create_recognizer("score", {}, intents := _IntentSink())
        for operation in example.operations:
            recognizer.process_event(0.0, "", operation)
        answer = intents[-1].label or UNKNOWN, intents[-1].scores or {}
        rows.append(Prediction(example.participant, example.file, example.label, *answer))
    return StudyPredictions(labels, rows, {}, "sequences")
