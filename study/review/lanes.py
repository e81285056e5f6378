"""Decides which lanes a recording's timeline has, and which of them are shown at first."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

import msgspec

from ...bus.streams import BUTTON, PAUSE, Channel
from ..measures.results import RecordingResults
from .overview import MAX_CHANNELS, OverviewIndex

_KIND_ORDER = ("ecg", "rr", "ppg", "heart_rate", "resp", "breathing_rate", "eda", "eeg", "gaze", "control")
_MAX_SHOWN_PER_KIND = 4
_MAX_SMALL_COUNT = 8
"""A recording with at most this many channels shows them all."""
_POSITION_NAMES = ("latitude", "longitude")
_MAIN_FLIGHT_NAMES = ("altitude", "airspeed", "bank", "pitch")


class Lane(msgspec.Struct):
    """One row of the timeline."""

    type: Literal["signal", "intervals", "spans"]
    """A channel's samples, the intervals between its beats, or a `SpanSeries` named `title`."""
    title: str
    unit: str = ""
    source: str = ""
    column: int = 0
    exclusion_key: str = ""
    """The `channel` of a span that is excluded for this lane's signal alone."""
    has_beats: bool = False
    is_held: bool = False
    is_shown: bool = True
    position: str = ""
    """One of `_POSITION_NAMES`, if it is a coordinate of the ground track."""


def list_lanes(results: RecordingResults, index: OverviewIndex, span_titles: Iterable[str]) -> list[Lane]:
    """Return the lanes of all numeric channels in order of kind, and then one for each of `span_titles`."""
    channels = [
        (source, column, channel)
        for source in index.sources
        for column, channel in enumerate(results.sources[source].channels[:MAX_CHANNELS])
    ]
    channels.sort(key=lambda item: _get_rank(item[2]))
    name_counts, shown_counts = Counter(channel.name for *_, channel in channels), Counter[str]()
    hides_unknown_kinds = len(channels) > _MAX_SMALL_COUNT and any(
        c.kind not in ("other", "marker") for *_, c in channels
    )
    lanes, max_shown_count = [], _MAX_SHOWN_PER_KIND if hides_unknown_kinds else _MAX_SMALL_COUNT
    for source, column, channel in channels:
        name, key = channel.name, f"{source}.{channel.name}"
        position = name.casefold() if name.casefold() in _POSITION_NAMES else ""
        is_unknown = hides_unknown_kinds and channel.kind == "other"
        is_secondary = is_unknown or channel.type in (BUTTON, PAUSE) or channel.kind == "marker"
        shown_counts[channel.kind] += (is_candidate := not (position or is_secondary))
        lane = Lane(
            "signal",
            key if name_counts[name] > 1 or name.isdecimal() else name,
            channel.unit,
            source,
            column,
            # The measures of gaze and EEG are those of a whole source.
            exclusion_key=source if channel.kind in ("gaze", "eeg") else key,
            has_beats=all(name in results.sources[source].series.get(kind, ()) for kind in ("heart", "beat")),
            is_held=index.sources[source].is_held,
            is_shown=is_candidate and shown_counts[channel.kind] <= max_shown_count,
            position=position,
        )
        lanes.append(lane)
        if lane.has_beats:
            title = f"{lane.title} intervals"
            lanes.append(
                msgspec.structs.replace(lane, type="intervals", title=title, unit="ms", is_held=False)
            )
    return [*lanes, *(Lane("spans", title) for title in span_titles)]


def _get_rank(channel: Channel) -> tuple[int, bool, bool]:
    rank = _KIND_ORDER.index(channel.kind) if channel.kind in _KIND_ORDER else len(_KIND_ORDER)
    return rank, channel.kind == "other", channel.name not in _MAIN_FLIGHT_NAMES
