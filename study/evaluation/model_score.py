"""The report of `pilotd score`: a saved model's predictions against the true labels."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
lazy import pandas as pd

from ...core.errors import InputError
from ...models.event_recognizer import UNKNOWN
from ..data.manifest import StudyFlight
from ..data.participants import MANIFEST_REMEDY, UNKNOWN_PARTICIPANT
from ..methods.base import AnyMethod
from ..methods.multiscale.baselines import ELAPSED_TIME, EVENT_AGE
from ..provenance import TrainingRecord, find_training_participants, has_training_recording
from .metrics import compare_errors, compute_regression_metrics, compute_task_auc
from .predictions import Prediction, StudyPredictions
from .presentation import (
    describe_alerts,
    describe_comparisons,
    format_error_table,
    format_group_mean,
    format_number,
    format_table,
)
from .results import EvaluationResult
from .scoring import Report, compare_with_baselines, summarize_group_scores
from .time_baseline import predict_from_row_times


class ScoreResult(EvaluationResult):
    """An `EvaluationResult` whose only model is called "model", with its predictions."""

    def __init__(self, report: Report, method: AnyMethod, predictions: StudyPredictions) -> None:
        super().__init__(report, method)
        self._describe_report, self._predictions = describe_score, predictions

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A row per valid result, with a column `score_LABEL` per label. `label` is missing if there is none."""
        rows, task = self._predictions.rows, self._predictions.task
        table = pd.DataFrame([row._replace(scores={})._asdict() for row in rows])
        columns = ["participant", "file", "start", "end", "label", "predicted"]
        table = table.reindex(columns=columns + ["alert"] * (task == "forecast"))
        table["label"] = table["label"].mask(table["label"] == "").infer_objects()
        scores = pd.DataFrame([dict(row.scores) for row in rows]).add_prefix("score_")
        return table.astype({"start": float, "end": float}).join(scores)


def _compute_mean_recall(confusion: np.ndarray) -> float:
    totals = confusion.sum(axis=1)
    return float(np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0]))


def _summarize_confusions(confusions: dict[str, np.ndarray], labels: Sequence[str]) -> Report:
    """Score each group's counts, of shape (labels, labels + 1). The last column is "unknown"."""
    total = np.sum(list(confusions.values()), axis=0)
    recalls = [float(row[index] / row.sum()) if row.any() else None for index, row in enumerate(total)]
    return {
        "balanced_accuracy": _compute_mean_recall(total),
        "accuracy": float(total.trace() / total.sum()),
        **summarize_group_scores({name: _compute_mean_recall(counts) for name, counts in confusions.items()}),
        "recall": dict(zip(labels, recalls, strict=True)),
        "confusion": (total if total[:, -1].any() else total[:, :-1]).tolist(),
    }


def _score_ratings(rows: Sequence[Prediction], group_field: str) -> Report:
    """Score the `rows` of a regression, overall and by their field `group_field`."""
    targets, values = np.array([(row.label, row.predicted) for row in rows], np.float64).T
    groups = np.array([getattr(row, group_field) for row in rows])
    result = compute_regression_metrics(targets, values, groups)
    baselines = {"mean": compute_regression_metrics(targets, np.full(len(rows), targets.mean()), groups)}
    if by_time := predict_from_row_times(rows, (), "regression"):
        baselines[ELAPSED_TIME] = compute_regression_metrics(
            targets, by_time.values[:, 0], groups, by_time.training_means
        )
    result["against"] = compare_errors(result, baselines)
    return {
        **{key: result[key] for key in ("mean_absolute_error", "root_mean_square_error", "correlation")},
        "rows": len(rows),
        "participants": result["by_unit"] if group_field == "participant" else {},
        "models": {"model": result},
        "baselines": baselines,
    }


def _score_rows(rows: Sequence[Prediction], labels: Sequence[str], group_field: str, task: str) -> Report:
    """Score `rows`, whose true labels are all in `labels`, overall and by their field `group_field`."""
    if task == "regression":
        return _score_ratings(rows, group_field)
    indices: dict[str | float, int] = {label: index for index, label in enumerate(labels)}
    shape = len(labels), len(labels) + 1
    classes = np.array([indices[row.label] for row in rows])
    names, groups = np.unique([getattr(row, group_field) for row in rows], return_inverse=True)

    def count_confusions(predicted: np.ndarray) -> dict[str, np.ndarray]:
        counts = np.zeros((len(names), *shape), np.int64)
        np.add.at(counts, (groups, classes, predicted), 1)
        return dict(zip(names.tolist(), counts, strict=True))

    confusions = count_confusions(np.array([indices.get(row.predicted, -1) for row in rows]))
    majority = np.eye(shape[1], dtype=np.int64)[
        indices[Counter(row.label for row in rows).most_common(1)[0][0]]
    ]
    baseline_confusions = {
        "majority": {name: np.outer(c.sum(axis=1), majority) for name, c in confusions.items()},
        # The expected counts if the predictions were permuted within each group.
        "shuffled labels": {
            name: np.outer(c.sum(axis=1), c.sum(axis=0)) / c.sum() for name, c in confusions.items()
        },
    }
    time_probabilities = {
        name: by_time.values
        for name, field in ((ELAPSED_TIME, "end"), (EVENT_AGE, "event_age"))
        if (by_time := predict_from_row_times(rows, labels, task, field))
    }
    for name, values in time_probabilities.items():
        baseline_confusions[name] = count_confusions(values.argmax(axis=1))
    baselines = {name: _summarize_confusions(counts, labels) for name, counts in baseline_confusions.items()}
    result = _summarize_confusions(confusions, labels)
    result["against"] = compare_with_baselines(result, baselines)
    if task:
        probabilities = np.array([[row.scores[label] for label in labels] for row in rows])
        result["auc"] = compute_task_auc(task, classes, probabilities)
        for name, values in time_probabilities.items():
            baselines[name]["auc"] = compute_task_auc(task, classes, values)
    return {
        **{
            key: result[key] for key in ("balanced_accuracy", "auc", "accuracy", "confusion") if key in result
        },
        "rows": len(rows),
        "participants": result["by_unit"] if group_field == "participant" else {},
        "models": {"model": result},
        "baselines": baselines,
    }


def match_label_spellings(predictions: StudyPredictions) -> StudyPredictions:
    """Return `predictions` with each true label in the letter case of the model's."""
    labels = predictions.labels
    spellings = {label.casefold(): label for label in labels}
    rows = [
        row._replace(label=spellings.get(row.label.casefold(), row.label))
        if isinstance(row.label, str) and row.label not in labels
        else row
        for row in predictions.rows
    ]
    return predictions._replace(rows=rows)


def build_score_report(
    predictions: StudyPredictions, flights: Sequence[StudyFlight], record: TrainingRecord | None
) -> Report:
    """Score the rows whose label the model knows. `record` is None for a model that needs no training."""
    labels, all_rows, invalid_counts, noun, task, details = predictions
    rows = [row for row in all_rows if row.label in labels or isinstance(row.label, float)]
    texts = (row.label for row in all_rows if isinstance(row.label, str))
    unknown_labels = Counter(text for text in texts if text and text not in labels)
    if not rows and unknown_labels:
        problem = (
            f"The model has the labels {', '.join(labels)}, and the study has {', '.join(unknown_labels)}."
        )
        raise InputError(f"{problem} Rename them in the manifest, or with --marker TEXT=LABEL.")
    if not rows:
        cause = (
            f" Most invalid ones had: {Counter(invalid_counts).most_common(1)[0][0]}."
            if invalid_counts
            else ""
        )
        raise InputError(f"There are no valid {noun} with a label.{cause} Check the study with pilotd study.")
    participants = {row.participant for row in rows}
    has_unknown = UNKNOWN_PARTICIPANT in participants
    group_field = "file" if has_unknown else "participant"
    seen_names, is_complete = (
        ([], True) if record is None else find_training_participants(record, participants)
    )
    seen_flights = [
        flight for flight in flights if has_training_recording(record or {}, flight.sample_digest)
    ]
    seen_files = [str(flight.path) for flight in seen_flights]
    # A renamed participant is still recognised by one of their recordings.
    seen_names = sorted(
        {*seen_names, *(flight.participant for flight in seen_flights)} - {UNKNOWN_PARTICIPANT}
    )
    unseen_rows = [row for row in rows if row.participant not in seen_names and row.file not in seen_files]
    has_subset = 0 < len(unseen_rows) < len(rows)
    report = {
        **_score_rows(rows, labels, group_field, task),
        **details,
        "valid_fraction": len(all_rows) / (len(all_rows) + sum(invalid_counts.values())),
        "labels": list(labels),
        "row_type": noun,
        "grouped_by": "flights" if has_unknown else "participants",
        "invalid": dict(invalid_counts),
        "unknown_labels": dict(unknown_labels),
        "in_training": {"participants": seen_names, "recordings": seen_files, "complete": is_complete},
        "without_training": _score_rows(unseen_rows, labels, group_field, task) if has_subset else None,
    }
    return report | {"warnings": list(_list_warnings(report))}


def _list_warnings(report: Report) -> Iterator[str]:
    overlap = report["in_training"]
    for key in ("participants", "recordings"):
        if overlap[key]:
            effect = "The score overstates what the model does for new people."
            yield f"These {key} were in the model's training: {', '.join(overlap[key])}. {effect}"
    if not overlap["complete"]:
        yield "The model file does not identify everyone that it was fitted to, so an overlap may go undetected."
    if report["grouped_by"] != "participants":
        yield f"Some flights have no participant, and may be of people in the training. {MANIFEST_REMEDY}"
    if counts := ", ".join(f"{count} {label!r}" for label, count in report["unknown_labels"].items()):
        yield f"Not scored, since the model has no such label: {counts} {report['row_type']}."
    recalls = report["models"]["model"].get("recall", {})
    if absent := [label for label, recall in recalls.items() if recall is None]:
        yield f"No scored row has the label {', '.join(map(repr, absent))}, so balanced accuracy omits it."


def describe_score(report: Report) -> Iterator[str]:
    """Yield the lines of text for a report from `build_score_report`, apart from its `warnings`."""
    groups, model = report["grouped_by"], report["models"]["model"]
    yield f"{report['rows']} {report['row_type']} scored. {report['valid_fraction']:.1%} of all results were valid."
    for reason, count in report["invalid"].items():
        yield f"Left out {count} invalid {report['row_type']} ({reason})."
    results = {"model": model} | {f"baseline: {name}": result for name, result in report["baselines"].items()}
    subset = report["without_training"]
    titled = results | ({"model, without training data": subset["models"]["model"]} if subset else {})
    if "mean_absolute_error" in model:
        yield from ("", *format_error_table(titled, groups))
        if model["interval"]:
            yield from ("", *describe_comparisons(report["models"], groups))
        return
    rows = [["", "Balanced accuracy", f"Mean of {groups} (95%)"]]
    rows += [
        [name, format_number(r["balanced_accuracy"]), format_group_mean(r)] for name, r in titled.items()
    ]
    yield from ("", *format_table(rows), "")
    if "auc" in model:
        comparison = "".join(
            f" {name.capitalize()} alone has an AUC of {format_number(result['auc'])}."
            for name, result in report["baselines"].items()
            if "auc" in result
        )
        yield f"AUC {format_number(model['auc'])}.{comparison}"
    if "alerts" in report:
        yield describe_alerts(report["alerts"])
    if model["interval"]:
        yield from (*describe_comparisons(report["models"], groups), "")
    columns = [*report["labels"], UNKNOWN][: len(model["confusion"][0])]
    rows = [["True label", "Recall", *(f"as {label}" for label in columns)]]
    for label, counts in zip(report["labels"], model["confusion"], strict=True):
        rows.append([label, format_number(model["recall"][label]), *map(str, counts)])
    yield from (*format_table(rows), "")
    seen = {*report["in_training"]["participants"], *report["in_training"]["recordings"]}
    rows = [[groups.capitalize(), *results, ""]]
    for group in model["by_unit"]:
        scores = (format_number(result["by_unit"][group]) for result in results.values())
        rows.append([group, *scores, "in training" * (group in seen)])
    yield from format_table(rows)
