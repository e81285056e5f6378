"""Selects the channel for each of a model's signals."""

from collections.abc import Mapping
from typing import NamedTuple

from ...bus.streams import TEXT, Channel, Stream
from ...core.errors import InputError, format_suggestion
from ...core.units import get_conversion_factor
from ...dsp.kinds.registry import get_kind
from .recipe import SignalSettings


class ChannelBinding(NamedTuple):
    """A channel, as its source's name and its column in that source's samples."""

    source: str
    column: int


def bind_signal(signal: SignalSettings, streams: Mapping[str, Stream], choice: str | None) -> ChannelBinding:
    """Return the only channel of `streams` that matches `signal`, and `choice` ("source" or "source.channel").

    Raise `InputError` otherwise. Its message is published as the `reason` of invalid results.
    """
    kind = get_kind(signal.kind)
    channels = {
        ChannelBinding(source, column): channel
        for source, stream in sorted(streams.items())
        for column, channel in enumerate(stream.channels)
        if stream.dtype != TEXT
    }
    names = {key: f"{key.source}.{channel.name}" for key, channel in channels.items()}
    labels = {key: streams[key.source].get_sent_label(channel) for key, channel in channels.items()}
    matches = [key for key, channel in channels.items() if channel.kind == signal.kind]
    if choice is not None:
        by_name = [key for key in channels if names[key].casefold() == choice.casefold()]
        by_name = by_name or [
            key for key in channels if f"{key.source}.{labels[key]}".casefold() == choice.casefold()
        ]
        if not (matches := by_name or [key for key in matches if key.source == choice]):
            hint = format_suggestion(choice, names.values())
            raise InputError(f"No {signal.kind} channel is called {choice!r}. {hint}")
    elif signal.role:
        by_role = [key for key in matches if signal.role in (channels[key].role, channels[key].name)]
        # A model that was trained on the sender's label has seen only unscaled values.
        by_role = by_role or [
            key for key in matches if signal.role == labels[key] and channels[key].scale == 1
        ]
        # An EDA channel with no role can replace that of the hand, but no other axis can replace the rudder.
        is_replaceable = not (kind.is_control_axis or kind.model_channels)
        matches = by_role or [key for key in matches if not channels[key].role and is_replaceable]
    if not matches:
        raise InputError(f"No {' '.join(filter(None, (signal.role, signal.kind)))} channel is available.")
    if len(matches) > 1:
        candidates = ", ".join(repr(names[key]) for key in matches[:8])
        raise InputError(f"{len(matches)} channels could be {signal.name}: {candidates}.")
    if 0 < (rate := streams[matches[0].source].rate) < kind.min_rate:
        requirement = f"{signal.kind} needs at least {kind.min_rate:g} Hz"
        raise InputError(f"{names[matches[0]]!r} has {rate:g} Hz, and {requirement}.")
    return matches[0]


def compute_input_gain(signal: SignalSettings, channel: Channel) -> float:
    """Return the factor that gives `channel` the scale that the features of `signal` had in training.

    Raise `InputError` if both have a unit, and no conversion between them is known.
    """
    kind = get_kind(signal.kind)
    unit, training_unit = (text.strip() or kind.default_unit for text in (channel.unit, signal.unit))
    factor = get_conversion_factor(unit, training_unit)
    # Some senders write "us" for microsiemens.
    if not (factor := factor or get_conversion_factor(unit.upper(), training_unit.upper())):
        raise InputError(
            f"Channel {channel.name!r} is in {unit!r}, which cannot be converted to the training unit "
            f"{training_unit!r} of {signal.name}. Set the channel's unit and scale, or train on {unit!r}."
        )
    return factor * kind.get_gain(training_unit or unit)
