"""The table of a study's measures."""

import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from ...core.errors import InputError, format_suggestion
from ..data.corrections import describe_correction_counts
from ..data.labels import MarkerLabeler
from ..data.manifest import has_label_columns
from ..data.participants import UNKNOWN_PARTICIPANT
from ..execution.sessions import reuse_last_recording
from ..options import LabelOptions, LabelSource, create_options
from ..study import Study, StudySource, open_study
from .options import MeasureOptions
from .rows import RecordingRows, Row, measure_session
from .signal import Column
from .study_run import (
    FLIGHT_COLUMNS,
    check_channels_exist,
    describe_columns,
    get_flight_cells,
    map_recordings,
)

log = logging.getLogger(__name__)

_LEADING_COLUMNS = [
    *FLIGHT_COLUMNS,
    Column("label", "", "The condition. A recording without labels has the label 'all'.", is_measure=False),
    Column("start_s", "s", "The start of its first interval, from the first sample.", is_measure=False),
    Column("end_s", "s", "The end of its last interval.", is_measure=False),
    Column("duration_s", "s", "The total length of its intervals.", is_measure=False),
]
_TRAILING_COLUMNS = [
    Column("corrected_beat_count", "", "Beats added, removed or marked as ectopic.", is_measure=False),
    Column("excluded_s", "s", "The longest time that corrections exclude for any signal.", is_measure=False),
    Column("reasons", "", "Why cells of this row are empty.", is_measure=False),
]


def compute_measures(study: StudySource, **options: Any) -> pd.DataFrame:
    """Return a row of measures for each participant, recording and label of `study`, or for each window.

    `options` are those of `pilotd measure`, such as `window=60`. `attrs["dictionary"]` of the result gives each
    column's unit and description, and `attrs["left_out"]` the reason for each recording that has no rows.
    """
    with open_study(study, options) as opened, reuse_last_recording():
        opened.accept_sample_table()
        settings = create_options(MeasureOptions, "measure", options)
        sessions = opened.list_sessions(_select_manifest_labels(opened, settings))
        outputs = map_recordings(opened, sessions, measure_session, settings)
        rows = [
            row._replace(cells=get_flight_cells(opened, flight) | row.cells)
            for flight, output in outputs
            for row in output.rows
        ]
        left_out = dict(opened.excluded_files)
    _check_options(settings, [output for _, output in outputs], rows)
    if counts := sum((output.correction_counts for _, output in outputs), Counter()):
        log.info("Applied %s.", describe_correction_counts(counts))
    all_columns = [column for _, output in outputs for column in output.columns.values()]
    # A channel may wrap in only some recordings.
    measured = {c.name: c for c in all_columns} | {c.name: c for c in all_columns if c.period}
    columns = [*_LEADING_COLUMNS, *measured.values(), *_TRAILING_COLUMNS]
    cells = [row.cells | {"reasons": _format_reasons(row, measured)} for row in rows]
    table = pd.DataFrame(cells, columns=[column.name for column in columns])
    table["label"] = table["label"].groupby(table["label"].str.casefold()).transform("first")
    if settings.baseline:
        table, columns = _add_changes(table, columns, settings.baseline)
    table.attrs = {"dictionary": describe_columns(columns), "left_out": left_out}
    table.attrs["periods"] = {name: column.period for name, column in measured.items() if column.period}
    return table


def _select_manifest_labels(study: Study, settings: MeasureOptions) -> LabelOptions | None:
    """Return the options with which `study` reads its manifest's labels, or None if it should not."""
    if settings.marker or settings.labels not in (None, "table"):
        return None
    is_used = settings.labels or (study.has_manifest and has_label_columns(study.path))
    return LabelOptions(labels=LabelSource.TABLE) if is_used else None


def _check_options(settings: MeasureOptions, outputs: Sequence[RecordingRows], rows: Sequence[Row]) -> None:
    """Raise `InputError` for a channel, marker or label that `settings` name and no recording has."""
    targets = settings.parse_targets()
    check_channels_exist("--target", (target.channel for target in targets), outputs)
    markers = (text for output in outputs for text in output.markers)
    MarkerLabeler.from_pairs(settings.marker or ()).check_markers_occur(markers)
    labels = {str(row.cells["label"]).casefold(): str(row.cells["label"]) for row in rows}
    for flag, label in (("--baseline", settings.baseline), *(("--target", t.label) for t in targets)):
        if label and label.casefold() not in labels:
            raise InputError(
                f"{flag}: no row has the label {label!r}. {format_suggestion(label, labels.values())}"
            )
    if not rows:
        raise InputError("No recording has a labelled interval. Measure whole recordings with --labels none.")
    if not any(output.columns for output in outputs):
        remedy = "Give a channel's kind with --kind NAME=KIND, or name it with --channel."
        raise InputError(f"No recording has a signal that pilotd measures. {remedy}")


def _format_reasons(row: Row, columns: Mapping[str, Column]) -> str:
    """Return each distinct reason once, after the columns to which it applies."""
    names_by_reason: dict[str, list[str]] = {}
    for name, column in columns.items():
        if column.is_measure and name not in row.cells:
            names_by_reason.setdefault(row.reasons.get(name, "no such signal"), []).append(name)
    return "; ".join(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items())


def _add_changes(
    table: pd.DataFrame, columns: list[Column], baseline: str
) -> tuple[pd.DataFrame, list[Column]]:
    """Add each measure minus its mean in the rows labelled `baseline`: of the recording, or else the participant."""
    measures = [column for column in columns if column.is_measure]
    values = table.reindex(columns=[column.name for column in measures]).astype(float)
    is_baseline = table["label"].str.casefold() == baseline.casefold()
    has_baseline = is_baseline.groupby(table["file"]).transform("any")
    # Recordings with no stated participant may be of different people.
    people = table["participant"].where(table["participant"] != UNKNOWN_PARTICIPANT, "/" + table["file"])

    def compute_references(values: pd.DataFrame) -> pd.DataFrame:
        baselines = values.where(is_baseline, axis=0)
        by_file, by_person = (baselines.groupby(key).transform("mean") for key in (table["file"], people))
        return by_file.where(has_baseline, by_person, axis=0)

    changes = values - compute_references(values)
    for column in (column for column in measures if column.period):
        angles = values.reindex(columns=[column.name]) * (math.tau / column.period)
        sine, cosine = (compute_references(pd.DataFrame(function(angles))) for function in (np.sin, np.cos))
        differences = (angles - np.arctan2(sine, cosine) + math.pi) % math.tau - math.pi
        changes[[column.name]] = (differences * (column.period / math.tau)).round(9)
    is_missing = (changes.isna() & values.notna()).any(axis=1)
    addition = f"changes: the participant has no value for {baseline}"
    reasons = table["reasons"].where(~is_missing, (table["reasons"] + "; " + addition).str.removeprefix("; "))
    change_columns = [
        Column(f"{column.name}_change", column.unit, f"{column.name} minus its value in {baseline}.")
        for column in measures
    ]
    parts = [table.drop(columns="reasons"), changes.add_suffix("_change"), reasons]
    return pd.concat(parts, axis=1), [*columns[:-1], *change_columns, columns[-1]]
