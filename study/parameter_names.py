"""Interprets the names of flight parameters, for grading and the debrief."""

import re

_ABBREVIATIONS = {"lat", "lon", "lng", "long"}
_QUALIFIERS = {"gps", "gnss", "pos", "position", "fdm", "jsbsim", "gc", "geod", "deg", "rad"}


def split_words(name: str) -> list[str]:
    """Return the lower-case words of `name`, which may be in camel case. Digits and punctuation separate words."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_coordinate(name: str) -> bool:
    """Return whether the parameter `name`, which may start with "source.", is a latitude or a longitude.

    An abbreviation counts only beside `_QUALIFIERS`, because "stick_lat" and "LatAc" mean lateral.
    """
    if re.search(r"(?i)latitude|longitude", name):
        return True
    words = set(split_words(name.rpartition(".")[2]))
    return bool(words & _ABBREVIATIONS) and words <= _ABBREVIATIONS | _QUALIFIERS
