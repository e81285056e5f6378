"""The scale of a control axis: its full deflection in its own unit. Movement thresholds are fractions of it."""

import math
import shlex
from collections.abc import Iterable, Mapping

from .errors import InputError
from .units import get_conversion_factor, get_unit_symbol

MAX_NORMALIZED_VALUE = 2.0
"""The largest magnitude on an axis from -1 to 1. A stick that was zeroed off centre can reach 2."""
_PHYSICAL_UNITS = ("deg", "m", "N", "Pa", "V")
"""An axis in a unit of one of these quantities is not normalized, however small its values are."""


def parse_control_scales(pairs: Iterable[str] | None) -> dict[str, float]:
    """Return the values of the "NAME=VALUE" `pairs` by case-folded name. Raise `InputError` for an invalid one."""
    scales = {}
    for pair in pairs or ():
        name, _, text = pair.rpartition("=")
        try:
            scale = float(text)
        except ValueError:
            scale = math.nan
        if not (name.strip() and 0 < scale < math.inf):
            raise InputError(f"--control-scale {pair!r} is invalid. Give NAME=VALUE, with VALUE above 0.")
        scales[name.strip().casefold()] = scale
    return scales


def get_control_scale(name: str, unit: str, scales: Mapping[str, float]) -> float | None:
    """Return the scale of the axis `name` from `scales`, or else 100 if `unit` is percent, or else None."""
    default = get_conversion_factor("ratio", unit) if get_unit_symbol(unit) == "%" else None
    return scales.get(name.casefold(), default)


def describe_missing_scale(name: str, unit: str, minimum: float, maximum: float) -> str:
    """Return an error message for an axis without a scale, or "" if it is constant or normalized to -1 to 1."""
    is_physical = bool(unit.strip()) and any(get_conversion_factor(unit, other) for other in _PHYSICAL_UNITS)
    if not minimum < maximum or (max(-minimum, maximum) <= MAX_NORMALIZED_VALUE and not is_physical):
        return ""
    observed = f"{minimum:g} to {maximum:g} {unit}".strip() + (
        "," if is_physical else ", not within -1 to 1,"
    )
    return (
        f"The control axis {name!r} ranges from {observed} and its full deflection is unknown. "
        f"Give that with --control-scale {shlex.quote(f'{name}=VALUE')}."
    )
