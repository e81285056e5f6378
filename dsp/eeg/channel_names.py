"""Recognises EEG channels from their names, types and units."""

import re

from ...bus.streams import Channel, Stream
from ...core.units import get_conversion_factor, get_unit_symbol

MIN_RATE = 50.0
"""In Hz."""

_SITE = r"(?:fp|af|fc|ft|cp|tp|po|[fctpo])(?:z|10|[1-9])h?|iz"
_REFERENCE = rf"{_SITE}|[am][12]|ref|le|re|avg|av|car"
_ELECTRODE = re.compile(rf"(?:eeg[ ._:-]*)?({_SITE})(?: ?[-:/_] ?(?:{_REFERENCE}))?\.*")
"""A 10-20 or 10-10 position with an optional reference, as in "Cz", "C3-A2", "EEG Fpz-Cz" and "Fc5."."""
_DISTINCT_SITE = re.compile(r"fp.|.+z|(?:af|tp)\d+")
"""The positions that are not also common names of keys, gases, pressures or temperatures."""
_OTHER_SENSOR = re.compile(
    r"e[ocmkx]g|aux|bip|misc|tri?g|stim|sti\b|mark|event|sync|acc|gyr|mag|quat|temp|ppg|pleth|spo|photo|erg"
    r"|count|time|stamp|index|sample|packet|seq|batt|valid|interpolated|hardware|digital|analog"
    r"|\b(?:[xyz]|[lr]oc|cq|eq|ex)(?![a-z])"
)
_DERIVED_MEASURE = re.compile(r"delta|theta|alpha|beta|gamma|power|psd|fft|band|contact|\b(?:cq|eq)\b")


def get_microvolts_per_unit(unit: str) -> float | None:
    """Return the factor from `unit` to uV, or None unless `unit` is a voltage."""
    return get_conversion_factor(unit, "uV") if unit.strip() else None


def is_eeg_channel(stream: Stream, channel: Channel) -> bool:
    """Return whether `channel` of `stream` is typed or named as EEG, and not as another sensor."""
    name, channel_type = channel.name.strip().casefold(), channel.type.strip().casefold()
    is_voltage = get_microvolts_per_unit(channel.unit) is not None
    has_other_unit = not is_voltage and not re.fullmatch(
        r"(?i)|a\.?u\.?|arbitrary|counts?|raw|adc|lsb|n/?a|none|unknown", channel.unit.strip()
    )
    if 0 < stream.rate < MIN_RATE or has_other_unit or channel_type not in ("", "eeg", "exg"):
        return False
    is_typed = "eeg" in (channel_type, stream.type.strip().casefold())
    if _ELECTRODE.fullmatch(name):
        if is_typed or name.startswith("eeg"):
            return True
        return _has_distinct_site(stream.channels) or get_unit_symbol(channel.unit) == "uV"
    words = name.replace("_", " ")
    if _OTHER_SENSOR.search(words) or _DERIVED_MEASURE.search(words):
        return False
    return is_typed or bool(re.search(r"(?<![a-z])eeg(?![a-z])", words))


def _has_distinct_site(channels: tuple[Channel, ...]) -> bool:
    matches = (_ELECTRODE.fullmatch(channel.name.strip().casefold()) for channel in channels)
    sites = {match[1] for match in matches if match}
    # A force plate has Fx, Fy and Fz, and a pose has Px, Py and Pz.
    names = {channel.name.casefold() for channel in channels}
    return any(_DISTINCT_SITE.fullmatch(site) and f"{site[:-1]}x" not in names for site in sites)
