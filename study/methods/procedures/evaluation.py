"""Scores the three procedure methods, by test condition. They learn nothing, so nothing is held out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from ....bus.trial_markers import CONDITIONS
from ....core.errors import InputError, format_suggestion
from ....models.event_recognizer import UNKNOWN
from ....models.procedures.library import ProcedureLibrary
from ....models.procedures.model import ProcedureFile
from ....models.procedures.recognizer import METHODS, ProcedureRecognizer
from ...evaluation.cross_validation import cross_validate
from ...evaluation.folds import Fold, select_samples
from ...evaluation.scoring import (
    Report,
    compare_with_baselines,
    compute_balanced_accuracy,
    summarize_group_scores,
)
from ...execution.executors import SERIAL, Executor
from ..bilstm.examples import LabelledSequence

UNSTATED = "unstated"


class _Case(NamedTuple):
    example: LabelledSequence
    procedure: str
    """Its label, as the file spells it."""
    file: ProcedureFile


def evaluate_procedures(
    examples: Sequence[LabelledSequence], override: ProcedureFile | None, executor: Executor = SERIAL
) -> Report:
    """Score each sequence against `override`, or else against the file that ran when it was recorded."""
    cases, unknown_labels = _match_cases(examples, override)
    expected = np.array([case.procedure for case in cases], object)
    participants = np.array([case.example.participant for case in cases], object)
    declared = [case.example.condition for case in cases]
    conditions = np.array([condition or UNSTATED for condition in declared], object)
    names = dict.fromkeys([*CONDITIONS, *sorted(set(conditions))]) if any(declared) else {}
    masks = {name: conditions == name for name in names if name in conditions}
    labels = list(dict.fromkeys(name for case in cases for name in case.file.procedures))

    def score_hits(hits: np.ndarray, by_condition: np.ndarray) -> Report:
        summaries = {name: _summarize_hits(by_condition[m], participants[m]) for name, m in masks.items()}
        return {**_summarize_hits(hits, participants), "conditions": summaries}

    # Each condition has its own majority task, which is the best constant prediction for it.
    majority_hits = np.zeros(len(cases), bool)
    for mask in masks.values():
        majority_hits[mask] = _is_majority_label(expected[mask])
    chance = np.array([1 / len(case.file.procedures) for case in cases])
    baselines = {"chance": score_hits(chance, chance)}
    baselines["majority"] = score_hits(_is_majority_label(expected), majority_hits)
    # Nothing is trained, so each fold only tests the cases of one procedure file.
    file_keys = np.array([_serialize_file(case.file) for case in cases], object)
    folds = [Fold(np.zeros(len(cases), bool), file_keys == key) for key in dict.fromkeys(file_keys)]
    candidates = {method: partial(_predict_fold, method, cases) for method in METHODS}
    models, classes = {}, np.unique(expected, return_inverse=True)[1]
    for method, predicted in cross_validate(candidates, folds, executor).outputs.items():
        hits, pairs = predicted == expected, Counter(zip(expected, predicted, strict=True))
        result = score_hits(hits, hits)
        models[method] = result | {
            "balanced_accuracy": compute_balanced_accuracy(classes, np.where(hits, classes, -1)),
            "unknown": float(np.mean(predicted == UNKNOWN)),
            "confusion": [[pairs[label, answer] for answer in (*labels, UNKNOWN)] for label in labels],
            "against": compare_with_baselines(result, baselines),
        }
    return {
        "method": "procedures",
        "labels": labels,
        "rows": len(cases),
        "participants": len(set(participants)),
        "conditions": {name: int(mask.sum()) for name, mask in masks.items()},
        "procedure_files": len(folds),
        "not_procedures": dict(unknown_labels),
        "models": models,
        "baselines": baselines,
    }


def _match_cases(
    examples: Sequence[LabelledSequence], override: ProcedureFile | None
) -> tuple[list[_Case], Counter[str]]:
    """Return each example with its procedure and file, and the counts of labels that name no procedure."""
    cases, unknown_labels, procedure_names = [], Counter[str](), []
    for example in examples:
        files, label = (override,) if override else example.procedures, example.label
        if not files:
            remedy = "Give one with --procedures FILE, or choose --method bilstm."
            raise InputError(f"No procedure file ran when {example.participant} did {label!r}. {remedy}")
        matches = [_Case(example, name, file) for file in files if (name := _find_procedure(label, file))]
        if not matches:
            unknown_labels[label] += 1
            procedure_names = list(files[0].procedures)
        elif len({_serialize_file(case.file) for case in matches}) > 1:
            remedy = "Choose with --procedures FILE."
            raise InputError(f"Several procedure files that have {label!r} ran together. {remedy}")
        cases += matches[:1]
    if not cases:
        label = next(iter(unknown_labels))
        remedy = f"Give the right file with --procedures. {format_suggestion(label, procedure_names)}"
        raise InputError(f"No label names a procedure of the file, as {label!r} shows. {remedy}")
    return cases, unknown_labels


def _find_procedure(label: str, file: ProcedureFile) -> str | None:
    matches = [name for name in file.procedures if name.casefold() == label.casefold()]
    return label if label in matches else next(iter(matches), None)


def _serialize_file(file: ProcedureFile) -> bytes:
    """Return all parts of `file` that affect a prediction."""
    blocks = {name: procedure.blocks for name, procedure in file.procedures.items()}
    return msgspec.json.encode([blocks, file.weights, file.hierarchy, file.in_order])


def _predict_fold(method: str, cases: Sequence[_Case], fold: Fold) -> np.ndarray:
    """Return the procedure that `method` names for each test case. All of them have the same file."""
    test_cases = select_samples(cases, fold.test)
    file = test_cases[0].file
    library = ProcedureLibrary(file.procedures)
    recognizer = ProcedureRecognizer(
        library, method, weights=file.weights, order=file.hierarchy, in_order=file.in_order
    )
    names = recognizer.predict([case.example.operations for case in test_cases])
    return np.array([UNKNOWN if name is None else name for name in names], object)


def _is_majority_label(labels: np.ndarray) -> np.ndarray:
    return labels == Counter(labels).most_common(1)[0][0]


def _summarize_hits(hits: np.ndarray, participants: np.ndarray) -> Report:
    scores = {name: float(hits[participants == name].mean()) for name in sorted(set(participants))}
    return {"accuracy": float(hits.mean()), **summarize_group_scores(scores)}
