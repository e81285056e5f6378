"""Converts an exercise's parameters to a library's spellings and units."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np

from ...core.units import get_conversion_factor
from .curves import ResampledExercise
from .exercise import Exercise

ParameterSchema = dict[str, tuple[str, str]]
"""The canonical name and unit of each parameter, by its case-folded name."""


def infer_schema(names_and_units: Iterable[tuple[Sequence[str], Sequence[str]]]) -> ParameterSchema:
    """Return each parameter's most common spelling and non-empty unit, from pairs of (names, units)."""
    names, units = defaultdict(Counter), defaultdict(Counter)
    for name, unit in (item for pair in names_and_units for item in zip(*pair, strict=True)):
        names[name.casefold()][name] += 1
        units[name.casefold()][unit] += bool(unit)
    return {key: (names[key].most_common(1)[0][0], units[key].most_common(1)[0][0]) for key in names}


def convert_to_schema[T: (Exercise, ResampledExercise)](
    exercise: T, schema: ParameterSchema
) -> tuple[T, list[str]]:
    """Return `exercise` in the names and units of `schema`, and a warning for each parameter that is dropped.

    A parameter is dropped if its unit cannot be converted.
    """
    conversions, gaps, warnings, name_counts = [], {}, [], Counter(map(str.casefold, exercise.parameters))
    for index, (name, unit) in enumerate(zip(exercise.parameters, exercise.units, strict=True)):
        # Two columns of one file that differ only in case are two parameters.
        is_unique = name_counts[name.casefold()] == 1
        new_name, new_unit = schema.get(name.casefold(), (name, unit)) if is_unique else (name, unit)
        if factor := get_conversion_factor(unit, new_unit):
            conversions.append((index, new_name, new_unit, factor))
            if name in exercise.gaps:
                gaps[new_name] = exercise.gaps[name]
        else:
            conflict = f"{exercise.name} has {name} in {unit}, and the library in {new_unit}"
            warnings.append(f"{conflict}. Convert or rename it.")
    indices, names, units, factors = zip(*conversions, strict=True) if conversions else ((),) * 4
    indices, factors = list(indices), np.array(factors, float)
    periods = exercise.periods and tuple((np.take(exercise.periods, indices) * factors).tolist())
    data: dict[str, Any]
    if isinstance(exercise, Exercise):
        data = {"values": np.asarray(exercise.values)[:, indices] * factors}
    else:
        data = {"curves": (exercise.curves[indices] * factors[:, None]).astype(exercise.curves.dtype)}
    data |= {"parameters": names, "units": units, "periods": periods, "gaps": gaps}
    return copy.replace(cast(Any, exercise), **data), warnings
