"""Writes tables of measures as CSV files, with their data dictionaries and plots."""

import csv
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from matplotlib import rc_context
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ...core.atomic_write import write_atomically
from ..export.csv import format_csv_cell

MAX_PANELS, PANELS_PER_ROW, MAX_GROUPS = 48, 4, 10
_UNPLOTTED_SUFFIXES = ("_valid_fraction", "_rejected_fraction", "_change")
_UNPLOTTED_NAMES = ("start_s", "end_s", "duration_s", "excluded_s", "corrected_beat_count")


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write `table` so that only its owner can read it, and a spreadsheet runs none of its text."""
    _write_rows(path, [table.columns, *table.itertuples(index=False)])


def write_dictionary(tables: dict[str, pd.DataFrame], path: Path) -> None:
    """Write the unit and description of each column of `tables`, which are by file name."""
    rows = [
        (file_name, name, entry["unit"], entry["description"])
        for file_name, table in tables.items()
        for name, entry in table.attrs["dictionary"].items()
    ]
    _write_rows(path, [("table", "column", "unit", "description"), *rows])


def _write_rows(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    def format_cell(value: Any) -> Any:
        return (
            float(f"{value:.10g}") if isinstance(value, float) and value == value else format_csv_cell(value)
        )

    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows(map(format_cell, row) for row in rows)


def plot_measures(table: pd.DataFrame, path: Path) -> None:
    """Draw each measure by label: a line for each participant, and their mean with its standard error."""
    names = [
        name
        for name in table.select_dtypes("number").dropna(axis=1, how="all")
        if name not in _UNPLOTTED_NAMES and not str(name).endswith(_UNPLOTTED_SUFFIXES)
    ]
    labels = list(table["label"].unique()[: 2 * MAX_GROUPS])
    with rc_context({"text.parse_math": False}):
        figure, panels = _create_panels(
            names, "Each participant (grey), and their mean with its standard error"
        )
        for name, axes in panels.items():
            values = table[name]
            if period := table.attrs["periods"].get(name):
                # Angles are drawn within half a turn of their circular mean, so that 359 and 1 lie side by side.
                centre = np.angle(np.nansum(np.exp(1j * math.tau / period * values))) * period / math.tau
                values = values - period * np.round((values - centre) / period)
            means = table.assign(**{name: values}).pivot_table(name, "label", "participant").reindex(labels)
            positions = np.arange(len(labels))
            axes.plot(positions, means.to_numpy(), ".-", color="0.7", linewidth=0.8)
            axes.errorbar(positions, means.mean(axis=1), means.sem(axis=1), fmt="o", capsize=4, zorder=3)
            axes.set_xticks(positions, [label[:20] for label in labels], rotation=30, ha="right")
            axes.set_xlim(-0.5, len(labels) - 0.5)
        _save_figure(figure, path)


def plot_event_averages(table: pd.DataFrame, path: Path) -> None:
    """Draw each measure's time course: the mean over participants, with its standard error."""
    field = "change" if table["change"].notna().to_numpy().any() else "mean"
    title = f"{field.capitalize()} around each event: the mean over participants, with its standard error"
    events = list(table["event"].unique()[:MAX_GROUPS])
    with rc_context({"text.parse_math": False}):
        figure, panels = _create_panels(list(table["measure"].unique()), title)
        for name, axes in panels.items():
            for index, event in enumerate(events):
                rows = table.loc[(table["measure"] == name) & (table["event"] == event)]
                curves = rows.pivot_table(field, "time_s", "participant")
                mean, error = curves.mean(axis=1), curves.sem(axis=1)
                axes.plot(mean.index, mean, color=f"C{index}", label=f" {event[:30]}")
                axes.fill_between(mean.index, mean - error, mean + error, color=f"C{index}", alpha=0.2, lw=0)
            axes.axvline(0, color="k", linewidth=0.8)
            axes.set_xlabel("Time from the event (s)")
        next(iter(panels.values())).legend()
        _save_figure(figure, path)


def _create_panels(names: Sequence[str], title: str) -> tuple[Figure, dict[str, Axes]]:
    """Return a figure with axes for each of the first `MAX_PANELS` `names`."""
    names = names[:MAX_PANELS]
    shape = max(math.ceil(len(names) / PANELS_PER_ROW), 1), min(max(len(names), 2), PANELS_PER_ROW)
    figure = Figure((3.6 * shape[1], 2.8 * shape[0] + 0.4), layout="constrained")
    figure.suptitle(title, fontsize="medium")
    panels = {name: figure.add_subplot(*shape, index + 1) for index, name in enumerate(names)}
    for name, axes in panels.items():
        axes.set_title(name, fontsize="medium")
    return figure, panels


def _save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)
