"""Decides which signals of a study's recordings a multiscale model reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from ....bus.streams import BUTTON, PAUSE, TEXT, Channel, Kind, Stream
from ....core.errors import InputError, format_suggestion
from ....core.units import get_unit_symbol
from ....drivers.files.tabular.table import split_unit
from ....dsp.kinds.registry import get_kind, list_kind_names
from ....models.multiscale.binding import list_series
from ....models.multiscale.encoders import find_eye_columns, get_position_unit
from ....models.multiscale.event_history import get_event_patterns
from ....models.multiscale.recipe import MAX_TICK, Encoding, InputSettings, MultiscaleRecipe
from ....models.multiscale.waveforms import WAVEFORM_RATES
from ...execution.sessions import SessionRunner, Sessions
from ..elm.signals import MAX_AXES
from .feature_sets import RESOLUTIONS, choose_features
from .inventory import SignalInventory, read_inventory

STATE_STEP = 1.0
"""The default step in seconds, unless the model forecasts."""
ZONE_COUNT = 8
MAX_EVENT_PATTERNS = 24
HEART_KINDS, BREATHING_KINDS = ("ecg", "ppg", "rr", "heart_rate"), ("resp", "breathing_rate")
"""The sources of one measure, in order of preference."""
_ENCODINGS: dict[Kind, Encoding] = {"eda": "skin", "eeg": "bands"}
_CLOCK_WORDS = re.compile(
    r"time|clock|frame|count|index|distance|odometer|fuel|lat(itude)?(\b|_)|lon(gitude)?(\b|_)|^[xyz]$|position_[xyz]",
    re.IGNORECASE,
)
"""Matches the flight channels that tell how far a flight has progressed. A model reads one only if it is named."""


def choose_recipe(
    sessions: Sessions,
    runner: SessionRunner,
    signal_keys: Sequence[str],
    step: float | None = None,
    *,
    is_forecast: bool,
) -> MultiscaleRecipe:
    """Return the recipe for `signal_keys`, which are kinds or channel names, or for the default signals if empty.

    `step` is in seconds. By default it is 1, or for a forecast 0.1 unless every signal is sampled more slowly.
    """
    keys = list(dict.fromkeys(key.strip() for key in signal_keys))
    has_events = "marker" in map(str.casefold, keys) if keys else is_forecast
    results = runner.read_recordings(read_inventory, SignalInventory, sessions, has_events)
    runner.require_results(results)
    chooser = _SignalChooser([inventory for _, inventory in results], is_forecast)
    signals: dict[str, InputSettings] = {}
    for key in keys or chooser.list_default_keys():
        if not (selected := chooser.select_signals(key)) and keys:
            remedy = f"Name its channel with --kind NAME={key.casefold()}, or omit it from --signals."
            raise InputError(
                f"{results[0][0].path} has no {key} channel, nor has any other recording. {remedy}"
            )
        for signal in selected:
            previous = signals.setdefault(signal.name, signal)
            if (previous.kind, previous.role) != (signal.kind, signal.role):
                name = f"{signal.kind}_{signal.name}"
                signals.setdefault(name, replace(signal, name=name))
    if not signals:
        remedy = (
            "Say which channel is which with --kind NAME=KIND, or name channels or controls in --signals."
        )
        raise InputError(
            f"{results[0][0].path} has no channel of a kind that a model uses by default. {remedy}"
        )
    if step is None:
        interval = min(1 / signal.rate for signal in signals.values())
        step = min(max(round(interval, 1), MAX_TICK), STATE_STEP) if is_forecast else STATE_STEP
    return MultiscaleRecipe(tuple(signals.values()), step)


def _get_commonest[T](values: Iterator[T] | Sequence[T], default: T) -> T:
    return next((value for value, _ in Counter(values).most_common(1)), default)


class _SignalChooser:
    """Turns the keys of `--signals` into signals. One that only some recordings have is included."""

    def __init__(self, inventories: Sequence[SignalInventory], is_forecast: bool) -> None:
        self._inventories, self._is_forecast = inventories, is_forecast
        self._channels: defaultdict[Kind, list[tuple[int, Stream, Channel]]] = defaultdict(list)
        """By kind, each numeric channel with the index of its recording."""
        for index, inventory in enumerate(inventories):
            for stream in inventory.streams.values():
                for channel in stream.channels if stream.dtype != TEXT else ():
                    if channel.type not in (BUTTON, PAUSE):
                        self._channels[channel.kind].append((index, stream, channel))

    def list_default_keys(self) -> list[str]:
        """Return the kinds of the body's and the eyes' signals, and for a forecast those of the pilot's actions.

        Controls, the aircraft and markers reveal the task that a state's label was taken from.
        """
        keys = [next((k for k in kinds if self._channels[k]), "") for kinds in (HEART_KINDS, BREATHING_KINDS)]
        excluded = {*HEART_KINDS, *BREATHING_KINDS, "other", "flight", "marker"}
        for kind in list_kind_names():
            if kind not in excluded and (self._is_forecast or not get_kind(kind).is_control_axis):
                keys.append(kind)
        # Some amplifiers give their own type to every numbered input, whatever it measures.
        is_numbered = all(channel.name.isdigit() for *_, channel in self._channels["eeg"])
        if is_numbered and any(self._channels[key] for key in keys if key != "eeg"):
            keys.remove("eeg")
        return [*filter(None, keys), *(["marker"] if self._is_forecast else [])]

    def select_signals(self, key: str) -> list[InputSettings]:
        """Return the signals of a kind or channel name. Raise `InputError` if `key` is neither."""
        kind = key.casefold()
        if kind == "marker":
            return self._select_events()
        if kind in ("gaze", "pupil") and (signals := self._select_eye_signals(kind)):
            return signals
        if kind in HEART_KINDS or kind in BREATHING_KINDS:
            return self._select_rate(kind)
        if kind in list_kind_names():
            return [self._create_signal(kind, kind, name) for name in self._list_names(kind)]
        channels = [entry[2] for entries in self._channels.values() for entry in entries]
        # A table's heading, such as "Speed (km/h)", also names its channel.
        name = kind if any(c.name.casefold() == kind for c in channels) else split_unit(key)[0].casefold()
        if not (matches := [channel for channel in channels if channel.name.casefold() == name]):
            hint = format_suggestion(key, [*list_kind_names(), *dict.fromkeys(c.name for c in channels)])
            raise InputError(
                f"{key!r} in --signals is neither a kind nor the name of a numeric channel. {hint}"
            )
        return [self._create_signal(key, *_get_commonest([(c.kind, c.name) for c in matches], ("", "")))]

    def _list_names(self, kind: Kind) -> list[str]:
        """Return the names of the channels of `kind` to use. "" stands for a recording's only one."""
        counts = Counter(channel.name for *_, channel in self._channels[kind])
        names = [name for name, _ in counts.most_common()]
        if preferred := get_kind(kind).model_channels:
            spaced = names[:: max(len(names) // len(preferred), 1)]
            return list(dict.fromkeys([*(name for name in preferred if name in names), *spaced]))[
                : len(preferred)
            ]
        if kind in ("flight", "other"):
            return [name for name in names if not _CLOCK_WORDS.search(name)]
        if get_kind(kind).is_control_axis:
            # A simulator repeats a device's axes with a delay, and also moves them under its autopilot.
            device_axes = {name for inventory in self._inventories for name in inventory.device_axes}
            return ([name for name in names if name in device_axes] or names)[:MAX_AXES]
        return names if self._has_several_channels(kind) else [""] * bool(names)

    def _has_several_channels(self, kind: Kind) -> bool:
        return len({index for index, *_ in self._channels[kind]}) < len(self._channels[kind])

    def _select_rate(self, key: str) -> list[InputSettings]:
        """Return the heart or breathing signal. A device's rate as `key` selects the rate alone, from any source."""
        family = HEART_KINDS if key in HEART_KINDS else BREATHING_KINDS
        is_rate_only = key == family[-1]
        present = [kind for kind in family if self._channels[kind]]
        if not (present if is_rate_only else key in present):
            return []
        kind = key if key in present else present[0]
        # A device's rate can replace a waveform only if training has shown the model rows without the other series.
        with_waveform = {index for other in family[:-1] for index, *_ in self._channels[other]}
        accepts_device = is_rate_only or any(
            index not in with_waveform for index, *_ in self._channels[family[-1]]
        )
        others = tuple(other for other in family[: None if accepts_device else -1] if other != kind)
        signal = self._create_signal(key, kind, self._list_names(kind)[0], is_rate_only)
        return [replace(signal, name=key, other_kinds=others)]

    def _create_signal(self, group: str, kind: Kind, name: str, is_rate_only: bool = False) -> InputSettings:
        """Return the signal for the channel of `kind` called `name`, or for the only one if `name` is empty."""
        entries = [
            (stream, channel) for _, stream, channel in self._channels[kind] if name in ("", channel.name)
        ]
        units = [unit for _, c in entries if (unit := c.unit.strip() or get_kind(kind).default_unit)]
        symbol = _get_commonest(map(get_unit_symbol, units), "")
        unit = next((unit for unit in units if get_unit_symbol(unit) == symbol), "")
        encoding = _ENCODINGS.get(kind, "control" if get_kind(kind).is_control_axis else "value")
        if kind in HEART_KINDS or kind in BREATHING_KINDS:
            encoding = "heart" if kind in HEART_KINDS else "breathing"
            is_rate_only |= kind in (HEART_KINDS[-1], BREATHING_KINDS[-1])
        rate = WAVEFORM_RATES.get(kind) or _get_typical_rate([stream for stream, _ in entries], kind)
        signal = InputSettings(name or kind, kind, rate, name, unit, group, encoding)
        return self._add_features(signal, 1 if is_rate_only else None)

    def _add_features(self, signal: InputSettings, series_count: int | None = None) -> InputSettings:
        series = list_series(signal)[:series_count]
        features = choose_features(
            signal.encoding, series, is_forecast=self._is_forecast, is_fast=signal.rate > 2
        )
        return replace(signal, features=features, resolution=RESOLUTIONS.get(signal.encoding, 0.0))

    def _select_eye_signals(self, key: str) -> list[InputSettings]:
        streams = [stream for inventory in self._inventories for stream in inventory.streams.values()]
        layouts, signals = [(stream, find_eye_columns(stream)) for stream in streams], []
        if key == "gaze" and (
            tracked := [(stream, roles["x"][0]) for stream, roles in layouts if roles["x"]]
        ):
            unit = _get_commonest([unit for entry in tracked if (unit := get_position_unit(*entry))], "")
            rate = _get_typical_rate([stream for stream, _ in tracked], "gaze")
            zones = find_zones(np.concatenate([inventory.gaze_points for inventory in self._inventories]))
            signals.append(InputSettings("gaze", "gaze", rate, "", unit, key, "gaze", zones=zones))
        if with_pupil := [stream for stream, roles in layouts if roles["pupil"]]:
            signals.append(
                InputSettings("pupil", "gaze", _get_typical_rate(with_pupil, "gaze"), "", "", key, "pupil")
            )
        return [self._add_features(signal) for signal in signals]

    def _select_events(self) -> list[InputSettings]:
        if not any(inventory.event_counts for inventory in self._inventories):
            return []
        patterns = choose_event_patterns([inventory.event_counts for inventory in self._inventories])
        return [
            InputSettings(
                "marker", "marker", 1 / MAX_TICK, "", "", "marker", "events", event_patterns=patterns
            )
        ]


def _get_typical_rate(streams: Sequence[Stream], kind: Kind) -> float:
    """Return the median rate in Hz, from 1 to 256. An irregular stream counts as 1 if it has a sample per beat."""
    irregular_rate = 1.0 if kind in (*HEART_KINDS, *BREATHING_KINDS) else 32.0
    return float(np.clip(np.median([stream.rate or irregular_rate for stream in streams]), 1, 256))


def find_zones(points: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Return up to `ZONE_COUNT` centres of the gaze `points`, shape (points, 2), by deterministic k-means."""
    if not len(points):
        return ()
    points = np.clip(points, *np.quantile(points, [0.01, 0.99], axis=0))
    clusters = [points]
    while len(clusters) < ZONE_COUNT:
        widest = clusters.pop(
            int(np.argmax([len(cluster) * cluster.var(axis=0).sum() for cluster in clusters]))
        )
        coordinates = widest[:, widest.var(axis=0).argmax()]
        is_low = coordinates < coordinates.mean()
        if is_low.all() or not is_low.any():
            clusters.append(widest)
            break
        clusters += [widest[is_low], widest[~is_low]]
    centres = np.array([cluster.mean(axis=0) for cluster in clusters])
    for _ in range(10):
        nearest = np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)
        centres = np.array([points[nearest == index].mean(axis=0) for index in np.unique(nearest)])
    return tuple(sorted((x, y) for x, y in centres.tolist()))


def choose_event_patterns(counts_by_recording: Sequence[dict[str, int]]) -> tuple[str, ...]:
    """Return the labels and patterns that get columns, from each recording's number of events by label.

    Labels that differ only in their numbers form a group, and so do those with one first word if there are still too
    many. A member of a group has columns of its own only if it recurs within recordings, since `trial_7` alone would
    tell the time.
    """
    totals, recording_counts = Counter[str](), Counter[str]()
    for counts in counts_by_recording:
        totals.update(counts)
        recording_counts.update(counts.keys())
    groups = Counter[str]()
    for level in (1, 2):
        groups, sizes = Counter[str](), Counter(get_event_patterns(label)[level] for label in totals)
        for label, count in totals.items():
            pattern = get_event_patterns(label)[level]
            groups[pattern if sizes[pattern] > 1 else label] += count
        if len(groups) <= MAX_EVENT_PATTERNS:
            break
    patterns = [pattern for pattern, _ in groups.most_common(MAX_EVENT_PATTERNS)]
    recurring = [label for label, count in totals.most_common() if count >= 2 * recording_counts[label]]
    return tuple(sorted(list(dict.fromkeys([*patterns, *recurring]))[:MAX_EVENT_PATTERNS]))
