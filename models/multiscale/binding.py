"""Selects the channels of each signal among the open streams, and the encoder that reads them."""

from collections.abc import Mapping

from msgspec.structs import replace

from ...bus.streams import BUTTON, TEXT, Stream
from ...core.errors import InputError
from ..windowed.binding import bind_signal
from . import encoders, waveforms
from .encoders import Encoder
from .recipe import InputSettings

_ENCODERS: dict[str, type[Encoder]] = {
    "value": encoders.ValueEncoder,
    "control": encoders.ValueEncoder,
    "skin": encoders.SkinEncoder,
    "heart": waveforms.BeatEncoder,
    "breathing": waveforms.BreathEncoder,
    "bands": waveforms.BandPowerEncoder,
    "gaze": encoders.GazeEncoder,
    "pupil": encoders.PupilEncoder,
}
_DEVICE_RATE_ENCODERS = {
    ("heart", "heart_rate"): encoders.DeviceHeartRateEncoder,
    ("breathing", "breathing_rate"): encoders.DeviceBreathingRateEncoder,
}


class AbsentSignalError(InputError):
    """No open stream has a channel for a signal."""


def list_series(signal: InputSettings) -> tuple[str, ...]:
    """Return the names of the series that any encoder of `signal` gives."""
    is_gaze = signal.encoding == "gaze"
    return encoders.list_gaze_series(len(signal.zones)) if is_gaze else _ENCODERS[signal.encoding].series


def find_channels(
    signal: InputSettings, streams: Mapping[str, Stream], choice: str | None
) -> tuple[str, list[int]]:
    """Return the source and the columns of `signal`. `choice` is the user's "source" or "source.channel".

    Raise `AbsentSignalError` if there are none, and `InputError` if they are ambiguous or too slow.
    """
    if signal.encoding in ("gaze", "pupil"):
        return _find_eye_channels(signal, streams, choice)
    sources = [source for source in streams if choice is None or source == choice]
    channels = [
        (channel, streams[source].get_sent_label(channel))
        for source in sources
        if streams[source].dtype != TEXT
        for channel in streams[source].channels
        if channel.type != BUTTON
    ]
    # A sensor with no role can replace one that had a role, but no other named channel can replace a named one.
    is_named = signal.encoding in ("value", "control", "bands")
    for kind in (signal.kind, *signal.other_kinds):
        role = signal.role if kind == signal.kind else ""
        if any(
            channel.kind == kind
            and (
                choice
                or not role
                or role in (channel.role, channel.name, label)
                or not (is_named or channel.role)
            )
            for channel, label in channels
        ):
            source, column = bind_signal(replace(signal, kind=kind, role=role), streams, choice)
            return source, [column]
    if choice is not None and choice.partition(".")[0] in streams:
        source, column = bind_signal(signal, streams, choice)
        return source, [column]
    raise AbsentSignalError(f"No channel is available for {signal.name}.")


def _find_eye_channels(
    signal: InputSettings, streams: Mapping[str, Stream], choice: str | None
) -> tuple[str, list[int]]:
    matches = {}
    for source, stream in sorted(streams.items()):
        if choice is None or choice.partition(".")[0] == source:
            roles = encoders.find_eye_columns(stream)
            if columns := roles["pupil"] if signal.encoding == "pupil" else roles["x"] + roles["y"]:
                matches[source] = columns
    if not matches:
        raise AbsentSignalError(f"No channel is available for {signal.name}.")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} sources could give {signal.name}: {', '.join(map(repr, matches))}.")
    return matches.popitem()


def create_encoder(signal: InputSettings, stream: Stream, columns: list[int]) -> Encoder:
    """Return the encoder of `signal` for `columns` of `stream`. Raise `InputError` if their unit does not fit."""
    kind, encoder_type = stream.channels[columns[0]].kind, _ENCODERS[signal.encoding]
    if signal.encoding in ("heart", "breathing"):
        if kind not in (signal.kind, *signal.other_kinds):
            name = stream.channels[columns[0]].name
            raise InputError(f"Channel {name!r} has kind {kind}, and {signal.name} needs {signal.kind}.")
        if kind == "rr" and stream.rate:
            encoder_type = waveforms.RepeatedIntervalEncoder
    return _DEVICE_RATE_ENCODERS.get((signal.encoding, kind), encoder_type)(signal, stream, columns)
