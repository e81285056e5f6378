"""Applies the device profiles to a stream as it arrives from a driver or a file."""

import re
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from ...bus.streams import PAUSE, TEXT, Channel, Stream, StreamProfile
from ...core.units import get_conversion_factor
from ..kinds import guess_signal_kind, select_skin_channels
from ..simulator.quantities import QUANTITIES
from .table import ChannelRule, Profile, StreamMatch, load_profiles

_MAX_LABEL_LENGTH = 200
"""Characters of a name or label that patterns see."""


def apply_profiles(stream: Stream) -> Stream:
    """Return `stream` with each channel's kind and its `profile` set. Raise `InputError` for an invalid table.

    Labels and units stay as sent, since they describe the raw values. The result depends on the installed tables, so
    recordings store it, and a stream that has a `profile` is returned unchanged.
    """
    if stream.profile is not None:
        return stream
    profiles = find_profiles(stream)
    default_kind = next((profile.default_kind for profile in profiles if profile.default_kind), "other")
    used_names = {channel.name for channel in stream.channels}
    resolved, recorded_only = [], []
    for sent in stream.channels:
        channel = replace(sent, kind=guess_signal_kind(stream, sent) or default_kind)
        if rule := _find_rule(profiles, sent):
            candidate = _apply_rule(rule, channel)
            # A driver or reader that states a kind or a conversion knows more than a table of labels.
            is_raw = (sent.scale, sent.offset, sent.reciprocal) == (1, 0, False)
            channel = candidate if is_raw and sent.kind in ("other", candidate.kind) else channel
        if channel.name in used_names:
            channel = replace(channel, name=sent.name)
        used_names.add(channel.name)
        resolved.append(channel)
        if rule and rule.kind == channel.kind == "other":
            recorded_only.append(channel.name)
    resolved, notes = select_skin_channels(resolved)
    channels = tuple(
        replace(sent, kind=new.kind) for sent, new in zip(stream.channels, resolved, strict=True)
    )
    gaze = next((profile.gaze for profile in profiles if profile.gaze), None)
    result = StreamProfile(
        names=tuple(profile.name for profile in profiles),
        channels={sent.name: new for sent, new in zip(channels, resolved, strict=True) if new != sent},
        gaze=msgspec.json.decode(msgspec.json.encode(gaze or {})),
        notes=(*(profile.note for profile in profiles if profile.note), *notes),
        recorded_only=tuple(recorded_only),
    )
    rate = 0.0 if any(profile.irregular for profile in profiles) else stream.rate
    return replace(stream, channels=channels, rate=rate, profile=result)


def find_profiles(stream: Stream) -> list[Profile]:
    """Return the profiles that match `stream`, in order of precedence. Text matches none."""
    return [
        profile
        for profile in (load_profiles() if stream.dtype != TEXT else ())
        if any(_matches_stream(match, stream) for match in _list_matches(profile))
    ]


def find_ignored_columns(stream: Stream) -> set[int]:
    """Return the indices of the columns to leave out of a table. `stream` has a channel for every column."""
    patterns = [profile.ignored_columns for profile in find_profiles(stream) if profile.ignored_columns]
    names = (channel.name for channel in stream.channels)
    return {i for i, name in enumerate(names) if any(matches_text(pattern, name) for pattern in patterns)}


def matches_text(pattern: str, text: str) -> bool:
    """Return whether `pattern` matches all of `text` in any letter case, as it is or with `_` between its words."""
    return any(map(_compile_pattern(pattern).fullmatch, _list_spellings(text)))


@lru_cache(maxsize=4096)
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


@lru_cache(maxsize=16384)
def _list_spellings(text: str) -> frozenset[str]:
    text = text[:_MAX_LABEL_LENGTH]
    return frozenset((text, "_".join(re.findall(r"[^\W_]+", text))))


def _list_matches(profile: Profile) -> list[StreamMatch]:
    return profile.match if isinstance(profile.match, list) else [profile.match]


def _matches_stream(match: StreamMatch, stream: Stream) -> bool:
    return (
        match.rate in (None, stream.rate)
        and (not match.name or matches_text(match.name, stream.name))
        and (not match.type or matches_text(match.type, stream.type))
        and (not match.description or bool(re.search(match.description, stream.description, re.IGNORECASE)))
        and all(any(matches_text(label, c.name) for c in stream.channels) for label in match.channels)
    )


def _find_rule(profiles: list[Profile], channel: Channel) -> ChannelRule | None:
    for profile in profiles:
        for pattern, rule in profile.channels.items():
            if matches_text(pattern, channel.name) or matches_text(pattern, f"{channel.name} {channel.unit}"):
                return ChannelRule(kind=rule) if isinstance(rule, str) else rule
    return None


def _apply_rule(rule: ChannelRule, channel: Channel) -> Channel:
    """Return `channel` as `rule` describes it. A quantity in a unit with no known factor gets only its kind."""
    if rule.default_unit and channel.unit in ("", "no_units"):
        channel = replace(channel, unit=rule.default_unit)
    channel = rule.override_channel(channel)
    if rule.quantity is None:
        return channel
    quantity = QUANTITIES[rule.quantity]
    is_pause = rule.quantity in ("paused", "replay")
    channel = replace(channel, kind=quantity.kind, type=PAUSE if is_pause else channel.type)
    if not channel.unit:
        return replace(channel, name=rule.quantity)
    if (factor := get_conversion_factor(channel.unit, quantity.unit or "ratio")) is None:
        return channel
    scale, offset = channel.scale * factor, channel.offset * factor
    # A stated unit lets a model that was trained on percentages convert the ratio back.
    unit = quantity.unit or ("" if factor == 1 else "ratio")
    return replace(channel, name=rule.quantity, unit=unit, scale=scale, offset=offset)
