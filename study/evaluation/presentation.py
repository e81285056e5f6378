"""An evaluation's report as text and as plots."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import numpy as np
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ..data.corrections import describe_applied_corrections
from ..data.panel_trials import describe_excluded_trials
from .scoring import Report

SINGLE_PARTICIPANT_NOTE = "That is one person on both sides, so it says nothing about anyone else."


def format_table(rows: list[list[str]]) -> list[str]:
    """Return the lines of a table with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]


def format_number(value: float | None, digits: int = 3) -> str:
    """Return `value` with `digits` decimals, or "-" for None."""
    return "-" if value is None else f"{value:.{digits}f}"


def format_group_mean(result: Report) -> str:
    """Return the mean score of the groups, with its confidence interval if it has one."""
    interval = " ({:.3f} to {:.3f})".format(*result["interval"]) if result["interval"] else ""
    return format_number(result["unit_mean"]) + interval


def format_confusion_table(name: str, result: Report, labels: Sequence[str]) -> list[str]:
    """Return the lines of a table with each label's precision, recall and predictions by the model `name`."""
    rows = [[f"{name}: true label", "Precision", "Recall", *(f"as {label}" for label in labels)]]
    for label, counts in zip(labels, result["confusion"], strict=True):
        numbers = (format_number(result[key][label]) for key in ("precision", "recall"))
        rows.append([label, *numbers, *map(str, counts)])
    return format_table(rows)


def format_error_table(results: Report, group_noun: str) -> list[str]:
    """Return the lines of a table with a row for each of a regression's `results`."""
    rows = [["", "Mean absolute error", f"Mean of {group_noun} (95%)", "RMS error", "Correlation"]]
    for name, result in results.items():
        numbers = map(format_number, (result["root_mean_square_error"], result["correlation"]))
        rows.append([name, format_number(result["mean_absolute_error"]), format_group_mean(result), *numbers])
    return format_table(rows)


def describe_alerts(alerts: Report) -> str:
    """Return a sentence for the scores of a forecast's alerts."""
    lead = (
        ""
        if alerts["median_lead_time"] is None
        else f", a median of {alerts['median_lead_time']:.2f} s ahead"
    )
    rate = f"{alerts['false_alarms_per_minute']:.2f} false alarms a minute"
    return f"Alerts foresaw {alerts['foreseen']} of {alerts['events']} events{lead}, with {rate}."


def describe_comparisons(models: Report, group_noun: str) -> Iterator[str]:
    """Yield a line for each of `models` that says which baselines it does not beat."""
    for name, result in models.items():
        unbeaten = ", ".join(baseline for baseline, test in result["against"].items() if not test["beats"])
        yield f"{name} does NOT beat: {unbeaten}." if unbeaten else f"{name} beats every baseline."
    yield f"(To beat one, the 95% interval of the paired difference over {group_noun} must lie above zero.)"


def describe_exclusions(record: Report) -> list[str]:
    """Return the lines for the excluded files and trials in a report or in a model's training record."""
    files = record["left_out"]
    lines = [f"Recordings left out ({len(files)}): {', '.join(files)}."] if files else []
    corrections = describe_applied_corrections(record.get("corrections", {}))
    return [*lines, *describe_excluded_trials(record["trials_left_out"]), *corrections]


def describe_report(report: Report) -> Iterator[str]:
    """Yield the lines of text for a report from `build_report`."""
    results = report["models"] | report["baselines"]
    first_name, first_result = next(iter(results.items()))
    held_out = report["held_out"]
    group_count, fold_count = len(first_result["by_unit"]), report["folds"]
    yield f"{report['rows']} rows scored, holding out {group_count} {held_out} in {fold_count} folds."
    if held_out != "participants":
        yield SINGLE_PARTICIPANT_NOTE
    if invalid := report["invalid"]:
        yield f"{sum(invalid.values())} invalid windows are not scored; most had: {max(invalid, key=invalid.get)}."
    rows = [["", "Balanced accuracy", f"Mean of {held_out} (95%)", "Macro F1", "Calibration error"]]
    for name, result in results.items():
        numbers = map(format_number, (result["macro_f1"], result["calibration"]["error"]))
        title = name if name in report["models"] else f"baseline: {name}"
        rows.append([title, format_number(result["balanced_accuracy"]), format_group_mean(result), *numbers])
    yield from ("", *format_table(rows), "")
    yield from describe_comparisons(report["models"], held_out)
    yield from ("", *format_confusion_table(first_name, first_result, report["labels"]), "")
    rows = [["Held out", *results]]
    for group in first_result["by_unit"]:
        rows.append([group, *(format_number(result["by_unit"][group]) for result in results.values())])
    yield from format_table(rows)
    if "warnings" in first_result:
        inputs = f"Of {first_result['warnings']['inputs']} inputs"
        rows = [[inputs, "Foreseen", "Median warning (s)", "False alarms a minute"]]
        for name, result in results.items():
            keys = ("foreseen", "median_lead", "false_alarms_per_minute")
            rows.append([name, *(format_number(result["warnings"][key], 2) for key in keys)])
        yield from ("", *format_table(rows))


def plot_report(report: Report, directory: Path) -> list[Path]:
    """Write the plots of a report from `build_report` to `directory`, and return their paths."""
    results = report["models"] | report["baselines"]
    first_name, first_result = next(iter(results.items()))
    labels = report["labels"]
    # A label such as "$5" is text, not a formula.
    with rc_context({"text.parse_math": False}):
        figures = create_figures((7, 4.5), "scores", "confusion", "calibration")
        axes = figures["scores"].subplots()
        draw_scores(axes, results, report["models"])
        axes.set_xlabel(f"Balanced accuracy of held-out {report['held_out']}, mean and 95% interval")
        draw_confusion(figures["confusion"].subplots(), first_result["confusion"], labels, labels, first_name)

        axes = figures["calibration"].subplots()
        axes.plot([0, 1], [0, 1], "k:", label="perfect")
        for name, result in report["models"].items():
            axes.plot("confidence", "accuracy", "o-", data=result["calibration"], label=name)
        subject = "an event" if report.get("task") == "forecast" else "the likeliest label"
        axes.set(xlabel=f"Stated probability of {subject}", ylabel="Share that came true")
        axes.legend()
        return save_figures(figures, directory)


def draw_scores(axes: Axes, results: Report, models: Container[str]) -> None:
    """Draw each result's group scores, mean and interval. Results not in `models` are baselines."""
    for position, (name, result) in enumerate(results.items()):
        colour = "tab:blue" if name in models else "grey"
        scores = list(result["by_unit"].values())
        axes.plot(scores, position + np.linspace(-0.2, 0.2, len(scores)), ".", color=colour, alpha=0.5)
        axes.plot(result["interval"] or [], [position] * len(result["interval"] or []), "k", linewidth=2)
        axes.plot(result["unit_mean"], position, "kD")
    axes.set_yticks(range(len(results)), list(results))
    axes.set_xlim(0, 1.02)
    axes.invert_yaxis()


def draw_confusion(
    axes: Axes, confusion: list[list[int]], labels: Sequence[str], predictions: Sequence[str], title: str
) -> None:
    """Draw counts of shape (true `labels`, `predictions`), shaded by the fraction of each row."""
    counts = np.array(confusion)
    fractions = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "w" if fractions[row, column] > 0.6 else "k"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(range(len(predictions)), predictions, rotation=30, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="Predicted", ylabel="True", title=title)


def create_figures(size: tuple[float, float], *names: str) -> dict[str, Figure]:
    """Return an empty figure for each of `names`. `size` is its width and height in inches."""
    return {name: Figure(size, layout="constrained") for name in names}


def save_figures(figures: dict[str, Figure], directory: Path) -> list[Path]:
    """Write each figure to `directory` as NAME.png, and return the paths."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(directory / f"{name}.png", dpi=130)
    return [directory / f"{name}.png" for name in figures]
