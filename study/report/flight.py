"""Replays a recording through the engine, and summarises its messages for the debrief."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from ...bus import messages
from ...bus.streams import TEXT, Stream
from ...bus.topics import SIGNAL, get_family, get_sender
from ...bus.wire import decode_samples
from ...daemon.config.loader import DaemonConfig
from ...daemon.engine.deployment import Deployment
from ...daemon.recording.journal_reader import JournalReader
from ...daemon.replay.exact import ExactReplay
from ...daemon.replay.factory import RecordingPlayer, create_part_players, map_tracks
from ...daemon.replay.reanalysis import Reanalysis
from ...drivers.files.recording import Block, Recording, Track
from ...dsp.kinds import resp
from ...dsp.kinds.registry import load_outputs
from ...dsp.stages import QUALITY_WINDOW
from ...models.multiscale.outcomes import OutcomeTracker
from ..data.corrections import Corrections, read_corrections, report_orphan_sidecars
from ..data.corrector import EXCLUDED_REASON, Corrector, find_origin
from ..measures.playback import play_source
from .multiscale import MultiscaleSummary
from .quality import assess_sources
from .sources import SourceSummary
from .traces import MAX_ROWS, BoundedLog, MinMaxTrace, SpanGroups

MIN_BLOCK_SECONDS, MAX_BLOCK_COUNT = 0.5, 1500
MAX_FEATURE_GAP = 2.0
"""In seconds. Features are sent once a second."""
_FEATURE_WINDOWS = {"breathing": resp.RATE_WINDOW}
"""By kind, the seconds of samples behind a displayed value, where that is not `QUALITY_WINDOW`."""


@dataclass
class FeatureSummary:
    """The displayed field of one channel's feature messages. `count` and `total` cover its valid values."""

    trace: MinMaxTrace = field(default_factory=lambda: MinMaxTrace(1))
    invalid: SpanGroups = field(default_factory=SpanGroups)
    count: int = 0
    total: float = 0.0
    _last_time: float = math.inf

    def add_feature(self, feature: messages.Feature, is_excluded: bool = False) -> None:
        """Add `feature`, whose kind must be the output of an installed signal kind. An excluded one has no value."""
        t, value = feature.t, getattr(feature, load_outputs()[feature.kind].displayed_field)
        self.mark_gap_until(t - 1)
        self._last_time = t
        if is_excluded:
            value = None
            self.invalid.add(EXCLUDED_REASON, t - 1, t)
        elif value is None:
            self.invalid.add(feature.reason or "no value", t - 1, t)
        else:
            self.count, self.total = self.count + 1, self.total + value
        self.trace.add(np.array([t]), np.array([[value]], float))

    def mark_gap_until(self, t: float) -> None:
        """Mark the time from the last feature to `t` as invalid if it exceeds `MAX_FEATURE_GAP`."""
        if t - self._last_time > MAX_FEATURE_GAP:
            self.invalid.add("no samples", self._last_time, t)


class IntentSummary:
    """The results of a windowed model, and the icons that it computed."""

    def __init__(self) -> None:
        self.labels, self.invalid = SpanGroups(), SpanGroups()
        self.icon_sums: defaultdict[str, dict[str, tuple[np.ndarray, int]]] = defaultdict(dict)
        """The sum and count of icons, by icon name and then by the label of their window."""
        self.alphabet_sizes: dict[str, int] = {}
        self._pending_icons: dict[str, list[float] | None] = {}
        self._last_time: float | None = None

    def add_icon(self, feature: messages.IconFeature) -> None:
        """Keep the icon until the result of its window arrives."""
        self._pending_icons[feature.name], self.alphabet_sizes[feature.name] = feature.icon, feature.alphabet

    def mark_interruption(self) -> None:
        """Keep the time until the next result out of every group, since no model ran in it."""
        self._last_time = None

    def add_intent(self, intent: messages.WindowIntent) -> None:
        """Assign the time since the previous result to `intent`. A label covers at most its window."""
        start, self._last_time = intent.t if self._last_time is None else self._last_time, intent.t
        if intent.label is None:
            self.invalid.add(intent.reason or "", start, intent.t)
        else:
            self.labels.add(intent.label, max(start, intent.t - intent.window), intent.t)
            for name, icon in self._pending_icons.items():
                if icon is not None:
                    total, count = self.icon_sums[name].get(intent.label, (0.0, 0))
                    self.icon_sums[name][intent.label] = total + np.array(icon), count + 1
        self._pending_icons.clear()


class FlightSummary:
    """A message sink that keeps what the debrief shows. Times are daemon times, from `start` to `end`."""

    needs_samples = True

    def __init__(self, corrector: Corrector | None = None) -> None:
        self.corrector = corrector or Corrector(Corrections(), 0.0)
        self.start, self.end = math.inf, -math.inf
        self.origin = math.inf
        """The time of the first sample, which is labelled 0:00."""
        self.interruptions: list[tuple[float, float]] = []
        """The start and end of each gap between two parts."""
        self.time_shift = 0.0
        """Seconds to add to the times of the messages that follow."""
        self.provenance = ""
        """How the results were computed, as sentences for the appendix."""
        self.labels: dict[str, str] = {}
        self.sources: defaultdict[str, SourceSummary] = defaultdict(SourceSummary)
        self.features: defaultdict[tuple[str, str, str], FeatureSummary] = defaultdict(FeatureSummary)
        """By feature kind, source and channel."""
        self.intents: defaultdict[str, IntentSummary] = defaultdict(IntentSummary)
        self.multiscale: defaultdict[str, MultiscaleSummary] = defaultdict(MultiscaleSummary)
        self.outcomes = OutcomeTracker()
        self.steps: defaultdict[str, BoundedLog[messages.OperationIntent]] = defaultdict(BoundedLog)
        self.warnings: dict[tuple[float, str, str], messages.WarningIntent] = {}
        """The latest result, by onset, area and model."""
        self.perception_delays: dict[tuple[float, str, str], float] = {}
        """The seconds until a warning was first perceived, by its key in `warnings`."""
        self.alerts: BoundedLog[tuple[str, messages.AnyAlert]] = BoundedLog()
        """Each with its sender, as in `markers`."""
        self.alert_counts: Counter[str] = Counter()
        self.markers: BoundedLog[tuple[str, messages.LabelledEvent]] = BoundedLog()
        self.grades: BoundedLog[messages.GradeResult] = BoundedLog()
        self.dwell_seconds: defaultdict[str, float] = defaultdict(float)
        """By gaze area. Fixations outside all areas are under ""."""
        self.model_errors: dict[str, str | None] = {}

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.end - self.start

    def send(self, topic: str, header: messages.Header, payload: bytes | None = None) -> None:
        """Add one message to the summary."""
        sender = get_sender(topic)
        if self.time_shift:
            header = _shift_times(header, self.time_shift)
        self.outcomes.add_message(sender, header)
        match header:
            case messages.SampleHeader():
                if payload is not None and get_family(topic) is SIGNAL:
                    self.sources[sender].add_samples(header, payload, self.time_shift)
                    if self.outcomes.needs_samples(sender):
                        times, values = decode_samples(payload, header.n, header.channels, header.dtype)
                        self.outcomes.add_samples(sender, times + self.time_shift, values)
            case messages.HealthReport():
                for name, health in header.sources.items():
                    self.sources[name].update_health(health)
                self.model_errors = {name: m.reason for name, m in header.models.items() if not m.valid}
            case messages.OperationIntent():
                self.steps[sender].add(header)
            case messages.WarningIntent():
                key = header.onset, header.area or "", sender
                if key in self.warnings or len(self.warnings) < MAX_ROWS:
                    self.warnings[key] = header
                    if header.label == "perceived":
                        self.perception_delays.setdefault(key, header.t - header.onset)
            case messages.MultiscaleIntent():
                self.multiscale[sender].add_intent(header)
                if not (header.horizon or header.is_regression):
                    self.intents[sender].add_intent(header)
            case messages.ForecastAlert():
                pass  # It is no finding about the pilot. `outcomes` has it.
            case messages.WindowIntent():
                self.intents[sender].add_intent(header)
            case messages.GradeResult():
                self.grades.add(header)
            case messages.Alert() | messages.UnscannedAlert():
                self.alerts.add((sender, header))
                self.alert_counts[header.kind] += 1
            case messages.IconFeature():  # Its topic is feature/SOURCE/MODEL/.
                self.intents[topic.split("/")[2]].add_icon(header)
            case messages.Feature() if header.kind in load_outputs():
                self._add_feature(sender, header)
            case messages.MarkerEvent() | messages.SimulatorEvent():
                self.markers.add((sender, header))
            case messages.FixationEvent() if not self.corrector.is_excluded(
                header.start, header.start + header.duration, (sender, "")
            ):
                self.dwell_seconds[header.area or ""] += header.duration

    def list_excluded_spans(self, source: str, channel_name: str) -> list[tuple[float, float]]:
        """Return the start and end, in daemon time, of each span that is excluded for the channel."""
        origin, spans = self.corrector.origin, self.corrector.get_exclusions((source, channel_name)).spans
        return [(origin + span.start, origin + span.end) for span in spans if origin + span.start < self.end]

    def _add_feature(self, source: str, feature: messages.Feature) -> None:
        channel, window = getattr(feature, "channel", ""), _FEATURE_WINDOWS.get(feature.kind, QUALITY_WINDOW)
        is_excluded = self.corrector.is_excluded(feature.t - window, feature.t, (source, channel))
        self.features[feature.kind, source, channel].add_feature(feature, is_excluded)


def summarize_flight(
    recording: Recording, config: DaemonConfig | None, models: Mapping[str, Deployment]
) -> FlightSummary:
    """Replay `recording` as `pilotd replay` does, with its corrections. Raise `InputError` if it has no samples."""
    report_orphan_sidecars([recording.path])
    corrections = read_corrections(recording.path)
    flight = FlightSummary(
        Corrector(corrections, find_origin(recording)) if corrections.count_by_type() else None
    )
    unsplit_recording = recording
    recording = replace(recording, tracks=[_limit_block_size(track) for track in recording.tracks])
    players = create_part_players(recording, config, models)
    for player, flight.time_shift in players:
        for summary in (*flight.intents.values(), *flight.multiscale.values()):
            summary.mark_interruption()
        player.run(flight)
    flight.time_shift = 0.0
    flight.provenance = " ".join(dict.fromkeys(_describe_provenance(player) for player, _ in players))
    span, qualities = assess_sources(unsplit_recording, config, list(flight.sources))
    flight.start, flight.end, flight.origin, flight.interruptions = span
    for name, quality in qualities.items():
        flight.sources[name].quality = quality
    if corrections.beats:
        _correct_heart_features(flight, unsplit_recording, config)
    if journal := JournalReader.from_recording(recording):
        flight.labels = journal.begin.labels
    for feature in flight.features.values():
        feature.mark_gap_until(flight.end)
    return flight


def _shift_times(header: messages.Header, seconds: float) -> messages.Header:
    times = {name: getattr(header, name, None) for name in ("t", "start", "onset")}
    return msgspec.structs.replace(
        header, **{name: t + seconds for name, t in times.items() if isinstance(t, float)}
    )


def _correct_heart_features(flight: FlightSummary, recording: Recording, config: DaemonConfig | None) -> None:
    """Replace the heart features of each channel that has corrected beats.

    Its source is played a second time, so that the first replay still gives the results that ran live.
    """
    corrector = flight.corrector
    for name, assignment in map_tracks(recording, config).items():
        if not (keys := [key for key in flight.features if key[:2] == ("heart", name)]):
            continue
        corrected, edited_names = FlightSummary(corrector), set()
        corrected.needs_samples = False
        for pipeline, output in play_source(name, assignment, corrected, run_stages=True):
            if isinstance(output, Stream) and pipeline.connection:
                for stage in pipeline.connection.channel_stages:
                    if corrector.attach_editor(stage, name, stage.channel):
                        edited_names.add(stage.channel.name)
        if edited_keys := [key for key in keys if key[2] in edited_names and key in corrected.features]:
            flight.features.update((key, corrected.features[key]) for key in edited_keys)
            flight.provenance += f" The heart rate of {name} was computed again from the corrected beats."


def _describe_provenance(player: RecordingPlayer) -> str:
    if isinstance(player, ExactReplay):
        return "These are the results that ran live, replayed with the recording's own settings and models."
    if isinstance(player, Reanalysis):
        return player.describe_origin()
    return "These results were computed afresh from the samples, so they may differ from any that ran live."


def _limit_block_size(track: Track) -> Track:
    """A message is invalid as a whole, so short blocks let a close-up avoid a fault. No result changes."""
    if track.stream.dtype == TEXT or track.first_timestamp is None or track.last_timestamp is None:
        return track
    if not 0 < (seconds := track.last_timestamp - track.first_timestamp) < math.inf:
        return track
    block_size = math.ceil(track.sample_count * max(MIN_BLOCK_SECONDS / seconds, 1 / MAX_BLOCK_COUNT))
    return replace(track, blocks=partial(_split_blocks, track, max(block_size, 1)))


def _split_blocks(track: Track, block_size: int) -> Iterator[Block]:
    for timestamps, values in track.blocks():
        for start in range(0, len(timestamps), block_size):
            yield timestamps[start : start + block_size], values[start : start + block_size]
