"""The text that `train` and `evaluate` print for the method `multiscale`."""

from collections.abc import Iterator
from pathlib import Path

from ....models.multiscale.model import MultiscaleModel
from ...data.participants import MANIFEST_REMEDY
from ...evaluation import presentation as shared
from ...evaluation.presentation import SINGLE_PARTICIPANT_NOTE, describe_alerts, format_number, format_table
from ...evaluation.scoring import Report, summarize_group_scores
from .baselines import ELAPSED_TIME, EVENT_AGE
from .held_out import MODEL

_METRIC_TITLES = {"balanced_accuracy": "Balanced accuracy", "auc": "AUC", "correlation": "Correlation"}


def _describe_score(score: Report, task: str) -> Iterator[str]:
    holding = f"holding out {score['held_out']} in {score['folds']} folds"
    baselines = score["baselines"]
    if task == "regression":
        error, correlation = score["mean_absolute_error"], format_number(score["correlation"])
        yield f"Mean absolute error {error:.3g} and correlation {correlation}, {holding}."
        errors = [baselines[name]["mean_absolute_error"] for name in ("mean", ELAPSED_TIME)]
        baseline = "The mean has an error of {:.3g}, and elapsed time alone {:.3g}".format(*errors)
        is_better = error < min(errors)
    elif task == "forecast":
        yield f"AUC {score['auc']:.3f} and balanced accuracy {score['balanced_accuracy']:.3f}, {holding}."
        yield describe_alerts(score["alerts"])
        aucs = [baselines[name]["auc"] for name in (ELAPSED_TIME, EVENT_AGE)]
        baseline = "Elapsed time alone has an AUC of {:.3f}, and the time since the last event {:.3f}".format(
            *aucs
        )
        is_better = score["auc"] > max(aucs)
    else:
        yield f"Balanced accuracy {score['balanced_accuracy']:.3f} (chance {score['chance']:.3f}), {holding}."
        baseline = f"Elapsed time alone scores {score['elapsed_time']:.3f}"
        is_better = score["balanced_accuracy"] > score["elapsed_time"]
    if is_better:
        yield f"{baseline}. For whether the model's lead is more than luck, run pilotd evaluate."
    elif task == "forecast":
        yield f"{baseline}. The model does NOT beat that."
    else:
        remedy = "Repeat the labelled blocks, or vary their order."
        yield f"{baseline}. The model does NOT beat that, and may have learnt only drift. {remedy}"


def describe_model(model: MultiscaleModel, path: Path) -> Iterator[str]:
    """Yield the lines that `train` prints once it has written `model` to `path`."""
    record = model.training
    task = f"forecast {model.horizon:g} s ahead" if model.horizon else model.task
    yield f"Wrote {path}: a {task} from {', '.join(model.recipe.signal_names)} (learner: {record['learner']['name']})."
    counts = ", ".join(f"{count} {label}" for label, count in record["windows"].items())
    participants = record["participants"] or "unknown"
    yield f"Labelled windows, one every {model.recipe.step:g} s: {counts}. Participants: {participants}."
    for reason, count in record["invalid_windows"].items():
        yield f"Left out {count} invalid windows ({reason})."
    yield from shared.describe_exclusions(record)
    if model.task == "forecast" and model.threshold is None:
        yield "It raises no alerts: no threshold foresaw an event within --max-false-alarms on held-out data."
    if not (score := record["score"]):
        yield "Not scored: holding data out would leave a single label. Record each label from more people."
        return
    yield from _describe_score(score, model.task)
    if record["participants"] is None:
        yield f"One person may be on both sides, so this is no score for new people. {MANIFEST_REMEDY}"
    elif score["held_out"] != "participants":
        yield SINGLE_PARTICIPANT_NOTE


def _describe_ablation(ablation: Report) -> Iterator[str]:
    rows = [["Signal", "Present", f"{_METRIC_TITLES[ablation['metric']]} alone", "Loss without it"]]
    for name, result in ablation["groups"].items():
        loss = "-" if result["loss"] is None else f"{result['loss']:+.3f}"
        rows.append([name, f"{result['present_fraction']:.0%}", format_number(result["alone"]), loss])
    yield from format_table(rows)
    yield f"(These are smaller models. With all signals, such a model scores {format_number(ablation['all'])}.)"


def _format_score_table(results: Report, held_out: str, is_auc_first: bool) -> list[str]:
    """Return the lines of a table of `results` by name. The first score has an interval, and decides the verdict."""
    first, second = ("auc", "balanced_accuracy") if is_auc_first else ("balanced_accuracy", "auc")
    rows = [
        ["", _METRIC_TITLES[first], f"Mean of {held_out} (95%)", _METRIC_TITLES[second], "Calibration error"]
    ]
    for name, result in results.items():
        aucs = {group: auc for group, auc in result["auc_by_unit"].items() if auc is not None}
        mean = shared.format_group_mean(summarize_group_scores(aucs) if is_auc_first else result)
        numbers = map(format_number, (result[second], result["calibration"]["error"]))
        rows.append([name, format_number(result[first]), mean, *numbers])
    return format_table(rows)


def describe_report(report: Report) -> Iterator[str]:
    """Yield the lines of text for a report from `evaluate_dataset`."""
    model, held_out = report["models"][MODEL], report["held_out"]
    results = report["models"] | {f"baseline: {name}": result for name, result in report["baselines"].items()}
    groups = f"{len(model['by_unit'])} {held_out} in {report['folds']} folds"
    yield f"{report['rows']} rows scored, holding out {groups}. {report['valid_fraction']:.1%} of results were valid."
    learners = ", ".join(f"{name} in {count}" for name, count in report["chosen_learners"].items())
    yield f"Signals: {', '.join(report['signals'])}. Learner by fold: {learners}."
    for reason, count in report["invalid"].items():
        yield f"Left out {count} invalid rows ({reason})."
    if held_out != "participants":
        yield SINGLE_PARTICIPANT_NOTE
    is_judged_by_auc = report["task"] == "forecast" and "against_auc" in model
    if report["task"] == "regression":
        table = shared.format_error_table(results, held_out)
    else:
        table = _format_score_table(results, held_out, is_judged_by_auc)
    metric, scores, against = (
        "error" if report["task"] == "regression" else "balanced accuracy",
        model["by_unit"],
        model["against"],
    )
    if is_judged_by_auc:
        metric, scores, against = "AUC", model["auc_by_unit"], model["against_auc"]
    yield from ("", *table, "", *shared.describe_comparisons({MODEL: {"against": against}}, held_out))
    ranked = sorted(
        ((group, score) for group, score in scores.items() if score is not None), key=lambda item: item[1]
    )
    (lowest, low), (highest, high) = ranked[0], ranked[-1]
    yield f"Over {held_out}, the {metric} ranges from {low:.3f} ({lowest}) to {high:.3f} ({highest}). --json has each."
    if report["task"] == "classification":
        yield from ("", *shared.format_confusion_table(MODEL, model, report["labels"]))
    if report["task"] == "forecast":
        budget = f"budget {report['alerts']['max_false_alarms']:g}"
        rows = [
            [
                f"Of {report['alerts']['events']} events",
                "Foreseen",
                "Median lead (s)",
                f"False alarms a minute ({budget})",
            ]
        ]
        for name, result in results.items():
            if warnings := result.get("warnings"):
                keys = ("foreseen", "median_lead", "false_alarms_per_minute")
                rows.append([name, *(format_number(warnings[key], 2) for key in keys)])
        yield from ("", *format_table(rows))
    if "ablation" in report:
        yield from ("", *_describe_ablation(report["ablation"]))
