"""Guesses a channel's kind from the words of its name and type, where no profile or configuration gives it."""

import re

from msgspec.structs import replace

from ..bus.streams import TEXT, Channel, Kind, Stream
from ..dsp.eeg.channel_names import is_eeg_channel
from ..dsp.gaze.channel_names import split_words
from ..dsp.kinds.registry import load_kinds, match_kind_name
from ..dsp.units import get_megohms_per_unit

_AUXILIARY_WORDS = {
    *("confidence", "conf", "range", "noise", "snr", "amplitude", "quality", "sqi"),
    *("variability", "unreliable", "reliability", "valid", "validity", "ambient"),
}
"""A column with one of these words in its name describes a signal, and is not that signal."""


def guess_kind(stream: Stream, channel: Channel) -> Kind:
    """Return the kind that `channel` of `stream` states or that its names suggest, or else "other".

    Recordings whose streams have no `profile` depend on this result, so new rules belong in `guess_signal_kind`.
    """
    return _find_kind(stream, channel)[0] or "other"


def guess_signal_kind(stream: Stream, channel: Channel) -> Kind | None:
    """Return the kind as `guess_kind` does, but "other" for an auxiliary column, and None if no word is known."""
    kind, matched_name = _find_kind(stream, channel)
    # An eye tracker's confidence and validity are inputs of its stage.
    if channel.kind != "other" or kind in ("gaze", "marker"):
        return kind
    words = split_words(channel.name, matched_name)
    if kind is None and {"skin", "resistance"} <= words:
        kind = "eda"
    elif kind is None and is_eeg_channel(stream, channel):
        kind = "eeg"
    return "other" if kind and words & _AUXILIARY_WORDS else kind


def select_skin_channels(channels: list[Channel]) -> tuple[list[Channel], list[str]]:
    """Return `channels` with each skin resistance as "other" if it is redundant or has no unit, and notes on that."""
    skin_channels = [channel for channel in channels if channel.kind == "eda"]
    resistances = {channel for channel in skin_channels if _is_resistance(channel)}
    if any(_is_conductance(channel) for channel in skin_channels if channel not in resistances):
        excluded, notes = resistances, []
    else:
        excluded = {channel for channel in resistances if not get_megohms_per_unit(channel)}
        notes = [
            f"{channel.name!r} is a resistance in no known unit, so it is not analysed. "
            'Set its kind to eda and its unit to "Ohm", "kOhm" or "MOhm".'
            for channel in skin_channels
            if channel in excluded
        ]
    return [replace(channel, kind="other") if channel in excluded else channel for channel in channels], notes


def _is_conductance(channel: Channel) -> bool:
    unit = channel.unit.strip().casefold()
    return "conductance" in channel.name.casefold() or bool(re.fullmatch(r"[munμ]?s|.*(siemens|mho)", unit))


def _is_resistance(channel: Channel) -> bool:
    is_named_resistance = "resistance" in channel.name.casefold() and not _is_conductance(channel)
    return is_named_resistance or get_megohms_per_unit(channel) is not None


def _find_kind(stream: Stream, channel: Channel) -> tuple[Kind | None, str]:
    """Return the kind or None, and the name whose words gave it, if one did."""
    if stream.dtype == TEXT:
        return "marker", ""
    if channel.kind != "other":
        return channel.kind, ""
    if channel.type in load_kinds():
        return channel.type, ""
    for name, signal_kind in load_kinds().items():
        if signal_kind.matches_channel and signal_kind.matches_channel(stream, channel):
            return name, ""
    names = [channel.type, channel.name]
    # The stream's name applies only to its sole channel, or to one that is merely numbered.
    if len(stream.channels) == 1 or re.fullmatch(r"(ch|channel)?[ _:]?\d+", channel.name.lower()):
        names += [stream.type, stream.name]
    for name in names:
        # A regular channel that is merely called "marker" may hold an analogue level.
        if (kind := match_kind_name(name)) and not (kind == "marker" and stream.rate and name != stream.type):
            return kind, name
    return None, ""
