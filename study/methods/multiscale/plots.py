"""The plots that `evaluate --out` writes for the method `multiscale`."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from ...evaluation import presentation as shared
from ...evaluation.scoring import Report
from .held_out import MODEL

_MAX_BUDGET_MULTIPLE = 6
"""The false alarm axis ends at this multiple of the budget."""


def _draw_alert_curves(figure: Figure, report: Report) -> None:
    alerts, panels = report["alerts"], figure.subplots(2, 1, sharex=True)
    titles = {"foreseen_fraction": "Fraction foreseen", "median_lead_time": "Median lead time (s)"}
    for axes, (key, title) in zip(panels, titles.items(), strict=True):
        for name, result in (report["models"] | report["baselines"]).items():
            if points := [point for point in result.get("alert_curve", ()) if point[key] is not None]:
                rates = [point["false_alarms_per_minute"] for point in points]
                axes.plot(
                    rates, [point[key] for point in points], ".-" if name == MODEL else ".:", label=name
                )
        if alerts[key] is not None:
            axes.plot(alerts["false_alarms_per_minute"], alerts[key], "kD", label="thresholds from training")
        axes.axvline(alerts["max_false_alarms"], color="grey", linestyle="--", label="budget")
        axes.set(ylabel=title, ylim=(0, None), xlim=(0, _MAX_BUDGET_MULTIPLE * alerts["max_false_alarms"]))
    panels[0].legend(fontsize="small")
    panels[1].set_xlabel(f"False alarms a minute, on held-out {report['held_out']}")


def _draw_ablation(figure: Figure, ablation: Report) -> None:
    metric, groups = ablation["metric"].replace("_", " ").replace("auc", "AUC"), ablation["groups"]
    titles = {"alone": f"Alone ({metric})", "loss": f"Loss without it ({metric})"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        axes.barh(list(groups), [result[key] or 0 for result in groups.values()])
        axes.set_xlabel(title)


def plot_report(report: Report, directory: Path) -> list[Path]:
    """Write the plots of a report from `evaluate_dataset` to `directory`, and return their paths."""
    task = report["task"]
    paths = [] if task == "regression" else shared.plot_report(report, directory)
    names = {"regression": ["scores"], "forecast": ["alerts"]}.get(task, []) + ["signals"] * (
        "ablation" in report
    )
    # A name such as "$5" is text, not a formula.
    with rc_context({"text.parse_math": False}):
        figures = shared.create_figures((7, 5), *names)
        if task == "regression":
            axes = figures["scores"].subplots()
            shared.draw_scores(axes, report["models"] | report["baselines"], report["models"])
            axes.autoscale(axis="x")
            axes.set_xlabel(f"Mean absolute error of held-out {report['held_out']}, mean and 95% interval")
        if task == "forecast":
            _draw_alert_curves(figures["alerts"], report)
        if "ablation" in report:
            _draw_ablation(figures["signals"], report["ablation"])
        return paths + shared.save_figures(figures, directory)
