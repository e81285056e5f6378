"""The spellings of physical units, and the factors between units of one quantity."""

import math
import unicodedata
from typing import NamedTuple


class _Unit(NamedTuple):
    symbol: str
    """In ASCII, and at most eight characters long."""
    quantity: str
    scale: float


_PREFIXES = {"n": ("nano", 1e-9), "u": ("micro", 1e-6), "m": ("milli", 1e-3), "": ("", 1), "k": ("kilo", 1e3)}
_PREFIXED_UNITS = {
    "s": "second sec",
    "S": "siemens mho",
    "V": "volt",
    "N": "newton",
    "Pa": "pascal",
    "Ohm": "ohm \u03c9",
}
"""By symbol, its other spellings."""
_SCALES_BY_QUANTITY = {
    "length": {
        "m meter meters metre metres": 1,
        "mm millimeters millimetres": 1e-3,
        "cm": 0.01,
        "ft feet ftmsl ftagl feetmsl feetagl": 0.3048,
        "km": 1000,
        "nm nmi": 1852,
    },
    "speed": {
        "m/s": 1,
        "kt kts kn knot knots kias": 1852 / 3600,
        "km/h kph": 1 / 3.6,
        "mph": 0.44704,
        "ft/min fpm": 0.3048 / 60,
        "ft/s fps": 0.3048,
    },
    "angle": {"deg degrees degree \u00b0": 1, "rad radian radians": 180 / math.pi},
    "angular speed": {"deg/s \u00b0/s": 1, "rad/s": 180 / math.pi},
    "frequency": {
        "bpm 1/min /min beats/min beatsperminute breaths/min breathsperminute brpm": 1,
        "rpm": 1,
        "Hz 1/s": 60,
    },
    "fraction": {
        "ratio fraction normalized normalised normalized_signed normalised_signed": 1,
        "% percent": 0.01,
    },
    "Ohm": {"MOhm M\u03a9 megaohm megaohms megohm megohms": 1e6},
    "arbitrary": {"a.u. au arbitrary": 1},
}
"""The keys are spellings of one unit, with its symbol first."""


def _build_unit_table() -> dict[str, _Unit]:
    """Return the units by exact spelling."""
    units: dict[str, _Unit] = {}
    for base, names in _PREFIXED_UNITS.items():
        for prefix, (long_prefix, scale) in _PREFIXES.items():
            words = [start + name for start in (prefix, long_prefix) for name in names.split()]
            spellings = prefix + base, long_prefix + base, *words, *(f"{word}s" for word in words)
            units |= dict.fromkeys(spellings, _Unit(prefix + base, base, scale))
    for quantity, scales in _SCALES_BY_QUANTITY.items():
        for names, scale in scales.items():
            units |= dict.fromkeys(names.split(), _Unit(names.split()[0], quantity, scale))
    return units


_UNITS = _build_unit_table()
_FOLDED_UNITS = {spelling.casefold(): unit for spelling, unit in _UNITS.items()}
"""Where spellings differ only in case, the later one applies: siemens, and not seconds."""


def _parse_unit(text: str) -> _Unit:
    """Return the unit spelled `text`. An unknown one is a quantity of its own."""
    spelling = "".join(unicodedata.normalize("NFKC", text).replace("\u03bc", "u").split())
    return (
        _UNITS.get(spelling) or _FOLDED_UNITS.get(spelling.casefold()) or _Unit(text, spelling.casefold(), 1)
    )


def get_unit_symbol(unit: str) -> str:
    """Return the symbol of `unit`, such as "uV" for "microvolts", or `unit` itself if it is unknown."""
    return unit if unit.upper() == "MS" else _parse_unit(unit).symbol  # "MS" may be ms or mS.


def get_conversion_factor(source_unit: str, target_unit: str) -> float | None:
    """Return the factor from `source_unit` to `target_unit`: 1 if either is empty, and None if none is known."""
    source, target = _parse_unit(source_unit), _parse_unit(target_unit)
    if not (source.quantity and target.quantity):
        return 1.0
    # Rounding makes the ratio of two powers of ten exact.
    return float(f"{source.scale / target.scale:.15g}") if source.quantity == target.quantity else None
