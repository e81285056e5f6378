"""Decides which of the recordings' channels a model is to use."""

import dataclasses
import shlex
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ....bus.streams import BUTTON, Channel, Kind
from ....core.errors import InputError
from ....core.units import get_unit_symbol
from ....daemon.replay.track_mapping import map_all_tracks
from ....drivers.files.recording import Recording
from ....drivers.simulator.quantities import QUANTITIES
from ....dsp.kinds.registry import get_kind
from ....models.windowed.recipe import Recipe, SignalSettings
from .presets import DEFAULT_PRESET, PRESETS, Preset

MAX_AXES = 16


class _Axis(NamedTuple):
    source: str
    column: int
    channel: Channel
    is_echo: bool
    """Whether it is a simulator's, and the user has not named any control axis with `--kind`."""

    @property
    def name(self) -> str:
        return self.channel.name


def is_axis(channel: Channel) -> bool:
    """Return whether `channel` is an axis of a control, and not one of its buttons."""
    return get_kind(channel.kind).is_control_axis and channel.type != BUTTON


def _list_axes(recording: Recording) -> list[_Axis]:
    has_named_axes = any(get_kind(kind).is_control_axis for kind in recording.kind_overrides.values())
    return [
        _Axis(source, column, channel, track.stream.type == "simulator" and not has_named_axes)
        for source, (track, settings) in map_all_tracks(recording).items()
        for column, channel in settings.resolve_channels(track.stream).items()
        if is_axis(channel)
    ]


class ChannelInventory(NamedTuple):
    """All that choosing signals needs of a recording, so that a study's files need not be open together."""

    channels: list[Channel]
    """Without buttons."""
    axes: list[_Axis]
    warnings: list[str]
    has_buttons: bool

    @property
    def kinds(self) -> set[Kind]:
        return {channel.kind for channel in self.channels}

    @property
    def has_simulator_data(self) -> bool:
        """A log in a table shows that only by the names of its channels."""
        return any(QUANTITIES.get(channel.name, channel).kind == "flight" for channel in self.channels)


def list_channels(recording: Recording) -> ChannelInventory:
    """Return the channels of all sources of `recording`."""
    assignments = map_all_tracks(recording).values()
    layouts = [settings.resolve_channels(track.stream) for track, settings in assignments]
    channels = [channel for layout in layouts for channel in layout.values() if channel.type != BUTTON]
    has_buttons = len(channels) < sum(map(len, layouts))
    return ChannelInventory(channels, _list_axes(recording), recording.warnings, has_buttons)


def choose_kinds(
    preset: Preset,
    inventories: Collection[ChannelInventory],
    requested_kinds: Sequence[str],
    include_controls: bool,
    min_recordings: float = 1,
) -> list[Kind]:
    """Return the `requested_kinds`, or else those of `preset` that `min_recordings` recordings have.

    Of kinds that give a feature of the same name, such as an ECG and a heart rate, only the first is used.
    """
    inputs, kinds, feature_names = preset.inputs, [], set[str]()
    if unknown := set(requested_kinds) - inputs.keys():
        raise InputError(f"This preset has no signal {unknown.pop()!r}. Choose from {', '.join(inputs)}.")
    for kind, (_, features) in inputs.items():
        is_present = sum(kind in inventory.kinds for inventory in inventories) >= max(min_recordings, 1)
        is_default = is_present and (include_controls or not get_kind(kind).is_control_axis)
        if get_kind(kind).model_channels and kinds:
            # Some amplifiers give their own type to every numbered input, whatever it measures.
            channels = (c for inventory in inventories for c in inventory.channels if c.kind == kind)
            is_default = is_default and not all(channel.name.isdigit() for channel in channels)
        is_selected = kind in requested_kinds if requested_kinds else is_default or preset.requires_all_kinds
        names = {feature.name for feature in features if feature.name}
        if is_selected and feature_names.isdisjoint(names):
            kinds.append(kind)
            feature_names |= names
    return kinds


def requires_multiscale(inventories: Collection[ChannelInventory], include_controls: bool) -> bool:
    """Return whether the recordings have gaze, but no kind that the default preset would select."""
    has_gaze = any("gaze" in inventory.kinds for inventory in inventories)
    return has_gaze and not choose_kinds(PRESETS[DEFAULT_PRESET], inventories, (), include_controls)


def describe_missing_kind(path: Path, inventory: ChannelInventory, kinds: Sequence[Kind]) -> str:
    """Return an error message for the first of `kinds` that the recording at `path` lacks, or "" for none."""
    for kind in kinds:
        if kind not in inventory.kinds:
            remedy = f"Name it with --kind NAME={kind}, or list the signals to use with --signals."
            return f"{path} has no {kind} channel. {remedy}"
    return ""


def create_signals(
    preset: Preset, inventories: Mapping[Path, ChannelInventory], kinds: Sequence[Kind]
) -> list[SignalSettings]:
    """Return a signal for each of `kinds`, or for each of its axes. Every recording must have them."""
    inputs = preset.inputs
    if not kinds:
        remedy = "Say which channel is which with --kind NAME=KIND, and name controls in --signals."
        raise InputError(f"{next(iter(inventories))} has no channel of kind {', '.join(inputs)}. {remedy}")
    for path, inventory in inventories.items():
        if message := describe_missing_kind(path, inventory, kinds):
            raise InputError(message)
    signals: list[SignalSettings] = []
    for kind in kinds:
        rate = inputs[kind].rate
        if (is_control_axis := get_kind(kind).is_control_axis) or get_kind(kind).model_channels:
            names = (_choose_axes if is_control_axis else _choose_channels)(inventories.values(), kind)
            signals += [
                SignalSettings(name, kind, rate, name, _choose_unit(inventories.values(), kind, name))
                for name in names
            ]
        else:
            first, *others = (c for c in next(iter(inventories.values())).channels if c.kind == kind)
            unit = _choose_unit(inventories.values(), kind)
            signals.append(SignalSettings(kind, kind, rate, "" if others else first.role, unit))
    return signals


def _choose_unit(inventories: Collection[ChannelInventory], kind: Kind, name: str | None = None) -> str:
    """Return the most common unit of the channels of `kind`, or of those called `name`; "" if none has one."""
    channels = (c for item in inventories for c in item.channels if c.kind == kind and name in (None, c.name))
    units = [unit for c in channels if (unit := c.unit.strip() or get_kind(kind).default_unit)]
    counts = Counter(map(get_unit_symbol, units))
    return max(units, key=lambda unit: counts[get_unit_symbol(unit)], default="")


def _choose_channels(inventories: Collection[ChannelInventory], kind: Kind) -> list[str]:
    """Return names that every recording has: the kind's `model_channels`, then others at even intervals."""
    first, *others = ([c.name for c in item.channels if c.kind == kind] for item in inventories)
    if not (shared := [name for name in first if all(names.count(name) == 1 for names in (first, *others))]):
        remedy = f"Give the channels the same names, or omit {kind} from --signals."
        raise InputError(f"The recordings share no {kind} channel by name. {remedy}")
    preferred = get_kind(kind).model_channels
    spaced = shared[:: max(len(shared) // len(preferred), 1)]
    return list(dict.fromkeys([*(name for name in preferred if name in shared), *spaced]))[: len(preferred)]


def _choose_axes(inventories: Collection[ChannelInventory], kind: Kind) -> list[str]:
    """Return the names of the devices' axes that every recording has or, failing those, of the simulator's."""
    by_recording = [[axis for axis in item.axes if axis.channel.kind == kind] for item in inventories]
    for include_echoes in (False, True):
        names = [[axis.name for axis in axes if include_echoes or not axis.is_echo] for axes in by_recording]
        if shared := [name for name in dict.fromkeys(names[0]) if all(name in others for others in names)]:
            return shared[:MAX_AXES]
    raise InputError("The recordings share no control axis by name. Give the axes the same names.")


def drop_duplicate_axes(
    recording: Recording, recipe: Recipe, has_control_labels: bool
) -> tuple[Recording, str]:
    """Return `recording` with one channel for each of the recipe's axes, and a message if that took a choice.

    A simulator echoes a device's axes with a delay, and also moves them under its autopilot.
    """
    required = {signal.role for signal in recipe.signals if get_kind(signal.kind).is_control_axis}
    if not (has_control_labels or required):
        return recording, ""
    axes = _list_axes(recording)
    device_axes = {axis.name for axis in axes if not axis.is_echo}
    are_devices_sufficient = bool(device_axes) and required <= device_axes
    echoes = [axis for axis in axes if axis.is_echo and (are_devices_sufficient or axis.name in device_axes)]
    used = {axis.name: axis for axis in reversed(axes) if axis not in echoes and axis.name in required}
    if duplicates := [axis for axis in axes if axis not in echoes and used.get(axis.name, axis) != axis]:
        options = " ".join(f"--kind {shlex.quote(f'{axis.source}.{axis.name}=other')}" for axis in duplicates)
        raise InputError(
            f"{recording.path}: {used[duplicates[0].name].source} and {duplicates[0].source} both have an axis "
            f"{duplicates[0].name!r}. Leave one of each such pair out, as with {options}"
        )
    if not echoes:
        return recording, ""
    # pilotd's own recordings take their kinds from the overrides, and others from their tracks.
    hidden: dict[tuple[str, int], Kind] = {(axis.source, axis.column): "other" for axis in echoes}
    sources = {id(track): source for source, (track, _) in map_all_tracks(recording).items()}
    tracks = []
    for track in recording.tracks:
        source = sources.get(id(track))
        channels = tuple(
            replace(channel, kind="other", type="other") if (source, column) in hidden else channel
            for column, channel in enumerate(track.stream.channels)
        )
        tracks.append(dataclasses.replace(track, stream=replace(track.stream, channels=channels)))
    message = (
        f"Controls come from {', '.join(dict.fromkeys(axis.source for axis in axes if not axis.is_echo))}, "
        f"not from their echo in {echoes[0].source}. To choose, name each axis, as with "
        f"--kind {shlex.quote(f'{echoes[0].source}.{echoes[0].name}={echoes[0].channel.kind}')}."
    )
    if echoed := [used[axis.name] for axis in echoes if axis.name in used]:
        inputs = ", ".join(f'{axis.name} = "{axis.source}"' for axis in echoed)
        message += f" To run the model beside both, give it inputs = {{ {inputs} }}."
    overrides = recording.kind_overrides | hidden
    return dataclasses.replace(recording, tracks=tracks, kind_overrides=overrides), message
