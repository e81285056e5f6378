"""Applies a recording's corrected beats and excluded spans while its samples are replayed."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import accumulate

from ...bus.streams import Channel
from ...core.errors import InputError, format_suggestion
from ...core.tolerances import TIME_TOLERANCE
from ...daemon.replay.track_mapping import TrackAssignment, map_all_tracks
from ...drivers.files.player import TrackCursor, get_next_time
from ...drivers.files.recording import Recording
from ...dsp.beat_edits import BeatEdit, BeatEditor
from ...dsp.kinds.ecg import BeatTracker
from ...dsp.kinds.ppg import PulseTracker
from ...dsp.kinds.rr import IntervalTracker
from ..execution.sessions import SessionRunner
from .corrections import BEATS, EXCLUSIONS, Corrections, ExcludedSpan, matches_channel, read_corrections
from .manifest import StudyFlight

EXCLUDED_REASON = "in an excluded span"

type ChannelKey = tuple[str, str]
"""The names of a source and of one of its channels."""


def find_origin(recording: Recording) -> float:
    """Return the daemon time of the first sample of `recording`, from which a sidecar counts."""
    return get_next_time(TrackCursor(*assignment) for assignment in map_all_tracks(recording).values())


def list_assigned_channels(assignments: Mapping[str, TrackAssignment]) -> Iterator[tuple[str, Channel]]:
    """Yield each configured channel of `assignments`, with the name of its source."""
    for source, (track, settings) in assignments.items():
        yield from ((source, channel) for channel in settings.resolve_channels(track.stream).values())


class ExclusionIndex:
    """The spans of `corrections` that are excluded for all signals, or for any of `channels`."""

    def __init__(self, corrections: Corrections, channels: Iterable[ChannelKey]) -> None:
        selected = {span for key in (("", ""), *channels) for span in corrections.select_exclusions(*key)}
        self.spans: list[ExcludedSpan] = sorted(selected, key=lambda span: (span.start, span.end))
        self._starts = [span.start for span in self.spans]
        self._latest_ends = list(accumulate((span.end for span in self.spans), max, initial=-math.inf))

    def overlaps(self, start: float, end: float) -> bool:
        """Return whether a span shares more than an instant with `start` to `end`, in seconds from the first sample."""
        return self._latest_ends[bisect_right(self._starts, end - TIME_TOLERANCE)] > start + TIME_TOLERANCE


def read_exclusions(
    flight: StudyFlight, channels: Iterable[ChannelKey], runner: SessionRunner
) -> ExclusionIndex | None:
    """Return the excluded spans of `channels`, and count them in `runner`.

    If the sidecar is damaged, exclude the flight and return None.
    """
    try:
        exclusions = ExclusionIndex(read_corrections(flight.path), channels)
    except (InputError, OSError) as error:
        runner.exclude_file(flight.path, str(error))
        return None
    runner.correction_counts[str(flight.path)] = +Counter({EXCLUSIONS: len(exclusions.spans)})
    return exclusions


class Corrector:
    """Applies `corrections` to one replay, whose first sample is at the daemon time `origin`."""

    def __init__(self, corrections: Corrections, origin: float) -> None:
        self.corrections, self.origin = corrections, origin
        self._editors: dict[ChannelKey, BeatEditor] = {}
        self._indices: dict[tuple[ChannelKey, ...], ExclusionIndex] = {}

    def attach_editor(self, owner: object, source: str, channel: Channel) -> bool:
        """Make each heart tracker that is `owner`, or an attribute of it, return the corrected beats of `channel`.

        `owner` is usually a feature extractor or a stage, which reads `get_events` or `correct_events`.
        Return whether any tracker has edits.
        """
        candidates = owner, *vars(owner).values()
        trackers = [
            item for item in candidates if isinstance(item, BeatTracker | PulseTracker | IntervalTracker)
        ]
        edits = self.corrections.select_beat_edits(source, channel) if trackers else []
        if edits and (source, channel.name) not in self._editors:
            self._editors[source, channel.name] = BeatEditor(edits, self.origin)
        for tracker in trackers:
            tracker.editor = self._editors.get((source, channel.name))
        return bool(edits)

    def get_exclusions(self, *channels: ChannelKey) -> ExclusionIndex:
        """Return the spans that are excluded for any of `channels`. They then count as applied."""
        if channels not in self._indices:
            self._indices[channels] = ExclusionIndex(self.corrections, channels)
        return self._indices[channels]

    def is_excluded(self, start: float, end: float, *channels: ChannelKey) -> bool:
        """Return whether the daemon times `start` to `end` overlap an excluded span of any of `channels`."""
        return self.get_exclusions(*channels).overlaps(start - self.origin, end - self.origin)

    def count_applied(self) -> Counter[str]:
        """Return the number of edits that changed a beat, and of spans that concern the channels in use."""
        spans = {span for index in self._indices.values() for span in index.spans}
        return +Counter({BEATS: len(self._list_applied_edits()), EXCLUSIONS: len(spans)})

    def list_warnings(self, channels: Iterable[ChannelKey]) -> list[str]:
        """Return `list_correction_warnings` for the edits that this replay has applied."""
        return list_correction_warnings(self.corrections, self._list_applied_edits(), channels)

    def _list_applied_edits(self) -> set[BeatEdit]:
        return {edit for editor in self._editors.values() for edit in editor.applied_edits}


def list_correction_warnings(
    corrections: Corrections, applied_edits: Container[BeatEdit], channels: Iterable[ChannelKey]
) -> list[str]:
    """Return a message for the beats not in `applied_edits`, and for each span that names none of `channels`."""
    keys, warnings = list(channels), []
    if unused := [edit for edit in corrections.beats if edit not in applied_edits]:
        example = f"{unused[0].action} at {unused[0].time:g} s"
        warnings.append(f"Corrected beats that change nothing here: {len(unused)}, such as {example}.")
    for name in sorted({span.channel for span in corrections.exclusions} - {""}):
        if not any(matches_channel(name, *key) for key in keys):
            hint = format_suggestion(name, dict.fromkeys(part for key in keys for part in key if part))
            warnings.append(f"An excluded span names {name!r}, which is not in the recording. {hint}")
    return warnings
