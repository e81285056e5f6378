"""Detection and alignment of periodic parameters, such as a heading that wraps from 359 to 1."""

import math
import re

import numpy as np

from ..parameter_names import split_words

_ANGLE_NAME = re.compile(
    r"\b(heading|hding|hdg|yaw|psi|track|trk|course|crs|bearing|azimuth|wnd dr|wind dir\w*)\b"
)
_DEGREE_UNITS = ("", "deg", "degree", "degrees", "°")


def has_direction_name(name: str) -> bool:
    """Return whether the parameter `name` is that of a compass direction, such as a heading or a track."""
    words = split_words(name)
    return bool(_ANGLE_NAME.search(" ".join(words))) and not {"rate", "oil", "pressure"} & set(words)


def detect_period(name: str, unit: str, values: np.ndarray) -> float:
    """Return 360 or 2 pi if `name` or a wraparound in the finite `values` indicates an angle, otherwise 0."""
    words, has_angle_name = split_words(name), has_direction_name(name)
    if has_angle_name and (unit.lower().startswith("rad") or "rad" in words or _has_wrap(values, math.tau)):
        return math.tau
    return 360.0 if unit.lower() in _DEGREE_UNITS and (has_angle_name or _has_wrap(values, 360.0)) else 0.0


def _has_wrap(values: np.ndarray, period: float) -> bool:
    """Return whether `values` stay within one `period`, jump by most of it, and never jump by about half."""
    steps, low, high = np.abs(np.diff(values)) / period, values.min() / period, values.max() / period
    is_in_range = (low >= 0 and high <= 1.0001) or (low >= -0.5001 and high <= 0.5001)
    return bool(is_in_range and (steps > 0.9).any() and not ((steps > 0.25) & (steps < 0.75)).any())


def remove_period_offsets(curves: np.ndarray, template: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Shift `curves`, shape (..., parameters, points), by the multiples of `periods` nearest to `template`."""
    offsets = np.median(curves - template, axis=-1)
    return curves - (np.round(offsets / np.where(periods > 0, periods, np.inf)) * periods)[..., None]
