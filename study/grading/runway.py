"""Removes the differences in heading and altitude that come only from using another runway."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from ...core.units import get_conversion_factor
from .angles import has_direction_name
from .curves import ResampledExercise

MAX_ROLL_HEIGHT, MIN_ROLL_AIRSPEED = 15.0, 30.0
"""In feet and knots. Lower and faster than this, an aircraft is aligned with a runway."""
HEADING_TOLERANCE, ELEVATION_TOLERANCE = 10.0, 30.0
"""In degrees and feet. A smaller difference can come from a crosswind or a slope on the same runway."""
_HEIGHT_NAME = re.compile(r"(?i)height|.*agl")
_ALTITUDE_NAME = re.compile(r"(?i)altitude|alt_?(b|gps)|.*msl")

Runway = dict[str, float]
"""The value of each heading and altitude parameter on a runway, in that parameter's unit."""


def measure_runway(exercise: ResampledExercise) -> Runway:
    """Return the medians during the first take-off or landing of `exercise`. It is empty if there is neither."""
    valid_mask = exercise.get_valid_mask(exercise.parameters)
    ground_mask, fast_mask = np.zeros((2, valid_mask.shape[1]), bool)
    rows = zip(exercise.parameters, exercise.units, exercise.curves, valid_mask, strict=True)
    for name, unit, curve, mask in rows:
        if _HEIGHT_NAME.fullmatch(name) and (factor := get_conversion_factor(unit, "ft")):
            ground_mask |= mask & (curve * factor < MAX_ROLL_HEIGHT)
        elif name.casefold() == "on_ground":
            ground_mask |= mask & (curve > 0.5)
        elif name.casefold() == "airspeed" and (factor := get_conversion_factor(unit, "kt")):
            fast_mask |= mask & (curve * factor > MIN_ROLL_AIRSPEED)
    indices = np.flatnonzero(ground_mask & fast_mask)
    first_roll = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)[0]
    runway = {}
    for row, name in enumerate(exercise.parameters):
        points = first_roll[valid_mask[row, first_roll]]
        if len(points) and _get_tolerance(exercise, row):
            runway[name] = float(np.median(exercise.curves[row, points]))
    return runway


def find_common_runway(exercises: Iterable[ResampledExercise]) -> Runway:
    """Return the runway that most of `exercises` use. They must have the same parameters and units."""
    values, limits = defaultdict(list), {}
    for exercise in exercises:
        for name, value in measure_runway(exercise).items():
            row = exercise.parameters.index(name)
            values[name].append(value)
            limits[name] = exercise.periods[row], _get_tolerance(exercise, row)
    runway = {}
    for name, (period, tolerance) in limits.items():
        samples = np.array(values[name])
        candidates = np.unique(np.quantile(samples, np.linspace(0, 1, 33), method="nearest"))
        differences = _wrap_difference(samples - candidates[:, None], period)
        near_mask = np.abs(differences) <= tolerance
        best = near_mask.sum(axis=1).argmax()
        runway[name] = float(candidates[best] + np.median(differences[best, near_mask[best]]))
    return runway


def shift_to_runway(
    exercise: ResampledExercise, runway: Runway
) -> tuple[ResampledExercise, dict[str, float]]:
    """Return `exercise` as if flown from `runway`, and the offset that was added to each shifted parameter."""
    curves, offsets = exercise.curves.copy(), {}
    for name, value in measure_runway(exercise).items():
        row = exercise.parameters.index(name)
        offset = float(_wrap_difference(np.array(runway.get(name, value) - value), exercise.periods[row]))
        if abs(offset) > _get_tolerance(exercise, row):
            curves[row] += offset
            offsets[name] = offset
    return (replace(exercise, curves=curves) if offsets else exercise), offsets


def _get_tolerance(exercise: ResampledExercise, row: int) -> float:
    """Return the tolerance of parameter `row` in its own unit, or 0 if it does not depend on the runway."""
    name = exercise.parameters[row]
    if exercise.periods[row] and has_direction_name(name):
        return HEADING_TOLERANCE / 360 * exercise.periods[row]
    if _ALTITUDE_NAME.fullmatch(name):
        return ELEVATION_TOLERANCE * (get_conversion_factor("ft", exercise.units[row]) or 0.0)
    return 0.0


def _wrap_difference(difference: np.ndarray, period: float) -> np.ndarray:
    """Return `difference` within half a `period` of zero, or unchanged if `period` is 0."""
    return difference - period * np.round(difference / (period or math.inf))
