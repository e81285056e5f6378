"""Measures of the pupil, blinks, fixations and the scan between areas."""

import itertools
import math

import numpy as np

from ...core.units import get_conversion_factor
from ...kernels.gaze_events import TICK_RATE
from .results import GAZE_TICK, SourceResults
from .segments import SegmentSums, Selection
from .signal import Column, Curve, MeasuredSignal, Values, divide, format_identifier, format_unit_suffix

MIN_EVENT_RATE = 20.0
"""In Hz. A slower tracker cannot resolve blinks, fixations or saccades."""
MAX_TRANSITION_GAP = 2.0
"""Seconds of lost tracking between two fixations, beyond which another area may have come between them."""
MAX_BLINKLESS_SECONDS = 60.0
"""If a recording has more tracked time and no blink, its tracker probably sends a position during blinks."""

_BLINK_COLUMNS = [
    Column("blink_rate_per_min", "1/min", "Blinks per minute of tracked time.", 10),
    Column("blink_duration_ms", "ms", "Mean duration of a blink."),
]
_EVENT_COLUMNS = [
    *_BLINK_COLUMNS,
    Column("fixation_rate_per_min", "1/min", "Fixations per minute of tracked time.", 2),
    Column("fixation_duration_ms", "ms", "Mean duration of a fixation."),
    Column("saccade_amplitude_deg", "deg", "Mean amplitude of a saccade. It needs the tracker's geometry."),
]
_ENTROPY = Column(
    "transition_entropy_bits", "bit", "Entropy of the next area given the current one, over changes of area."
)


def _list_dwell_columns(areas: list[str]) -> list[Column]:
    """Return a column for each of `areas`. A name that an earlier area has taken gets a number."""
    columns: dict[str, Column] = {}
    for area in areas:
        name = identifier = format_identifier(area)
        numbers = itertools.count(2)
        while name in columns:
            name = f"{identifier}_{next(numbers)}"
        columns[name] = Column(f"dwell_{name}_fraction", "", f"Tracked time in fixations on {area}.")
    return list(columns.values())


class GazeSignal(MeasuredSignal):
    """The eye movements and pupil of one source."""

    def __init__(self, source: str, results: SourceResults, edges: np.ndarray) -> None:
        factor = get_conversion_factor(results.pupil_unit, "mm") if results.pupil_unit else None
        unit = "mm" if factor else results.pupil_unit or "a.u."
        self._pupil = Column(f"pupil{format_unit_suffix(unit)}", unit, "Mean pupil size outside blinks.")
        self._dwell_columns = _list_dwell_columns(results.areas)
        area_columns = [*self._dwell_columns, _ENTROPY] if results.areas else []
        self._sample_rate, ticks = results.sample_rate, results.get_columns(GAZE_TICK)
        has_pupil = np.isfinite(ticks["pupil"]).any()
        # Without a unit or a value, the column's name would differ from that of the other recordings.
        pupil_columns = [self._pupil] if has_pupil or results.pupil_unit else []
        super().__init__("gaze", source, "", [*pupil_columns, *_EVENT_COLUMNS, *area_columns])
        if self._sample_rate < MIN_EVENT_RATE:
            reason = f"needs gaze at {MIN_EVENT_RATE:g} Hz or more"
            self.unavailable_reasons = {column.name: reason for column in _EVENT_COLUMNS + area_columns}
        elif not len(results.get_columns("blink")["t"]) and ticks["tracked"].sum() > MAX_BLINKLESS_SECONDS:
            reason = "no blink in the whole recording, so the tracker may not report them"
            self.unavailable_reasons = {column.name: reason for column in _BLINK_COLUMNS}
        if not has_pupil:
            self.unavailable_reasons[self._pupil.name] = "no pupil size"
        # The stage counts no tracked time between the samples of a slower tracker, but each has its pupil size.
        is_slow = 0 < self._sample_rate < 0.99 * TICK_RATE
        starts = ticks["t"] - 1 / TICK_RATE
        tick_spans = edges, starts, starts + 1 / self._sample_rate if is_slow else ticks["t"]
        self._pupils = SegmentSums.from_spans(*tick_spans, ticks["pupil"] * (factor or 1.0))
        tracked = np.isfinite(ticks["pupil"]) if is_slow else ticks["tracked"] * TICK_RATE
        self._tracking = SegmentSums.from_spans(*tick_spans, tracked)
        self._fixations = fixations = results.get_columns("fixation")
        self._blinks, self._durations, self._amplitudes = (
            SegmentSums.from_events(edges, events["start"], events[field])
            for events, field in (
                (results.get_columns("blink"), "duration"),
                (fixations, "duration"),
                (results.get_columns("saccade"), "amplitude"),
            )
        )
        self._dwells = [
            SegmentSums.from_spans(edges, fixations["start"], fixations["t"], fixations["area"] == index)
            for index in range(len(results.areas))
        ]
        tracked_seconds = np.cumsum(np.append(0, ticks["tracked"]))[
            ticks["t"].searchsorted(fixations["start"])
        ]
        self._lost_seconds = fixations["start"] - tracked_seconds
        """For each fixation, the time without tracking before it."""

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._tracking.get_sum(selection)

    def list_curves(self) -> list[Curve]:
        return [Curve(self._pupil, self._pupils)]

    def compute_values(self, selection: Selection, label: str) -> Values:
        pupil = self._pupils.get_mean(selection)
        values: dict[str, float | str] = {self._pupil.name: "no pupil size" if math.isnan(pupil) else pupil}
        seconds = self.get_valid_seconds(selection)
        for name, events in (("blink", self._blinks), ("fixation", self._durations)):
            count = events.get_weight(selection)
            values[f"{name}_rate_per_min"] = divide(60 * count, seconds)
            values[f"{name}_duration_ms"] = 1e3 * events.get_mean(selection) if count else f"no {name}"
        amplitude = self._amplitudes.get_mean(selection)
        values["saccade_amplitude_deg"] = "no saccade in degrees" if math.isnan(amplitude) else amplitude
        for column, dwell in zip(self._dwell_columns, self._dwells, strict=True):
            values[column.name] = min(divide(dwell.get_sum(selection), seconds), 1.0)
        return values | ({_ENTROPY.name: self._compute_entropy(selection)} if self._dwells else {})

    def _compute_entropy(self, selection: Selection) -> float | str:
        """Fixations outside all areas are skipped."""
        areas, counts = self._fixations["area"], np.zeros((len(self._dwells),) * 2)
        for span in selection.spans:
            indices = np.arange(*self._fixations["start"].searchsorted(span))
            indices = indices[np.isfinite(areas[indices])]
            sequence = areas[indices].astype(int)
            is_transition = (np.diff(sequence) != 0) & (
                np.diff(self._lost_seconds[indices]) < MAX_TRANSITION_GAP
            )
            np.add.at(counts, (sequence[:-1][is_transition], sequence[1:][is_transition]), 1)
        if not counts.any():
            return "no change of area"
        rows, columns = counts.nonzero()
        surprisals = np.log2(counts.sum(axis=1)[rows] / counts[rows, columns])
        return float(np.average(surprisals, weights=counts[rows, columns]))
