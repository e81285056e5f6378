"""Labelled windows from a study's recordings."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....core.errors import InputError
from ....drivers.files.recording import Recording
from ....models.windowed.recipe import Recipe, SignalSettings
from ...data.corrections import INTERVALS, Corrections, LabelledSpan, read_corrections
from ...data.labels import ControlInputLabeler, Labeler, MarkerLabeler, TableLabeler, WindowLabels
from ...data.manifest import StudyFlight
from ...execution.sessions import FlightSession, SessionRunner, Sessions, shorten_path
from . import signals
from .corrected_labels import label_with_intervals
from .extraction import Extraction, extract_features
from .presets import Preset
from .signals import ChannelInventory

log = logging.getLogger(__name__)

MAX_OVERLAP = 6
"""Windows for fitting start a sixth of a window apart. Closer ones are near duplicates that only cost time."""


@dataclass(frozen=True)
class WindowDataset:
    """Each array has an entry per valid window, in order. Unlabelled windows are kept for smoothing."""

    recipe: Recipe
    labeler: Labeler
    labels: tuple[str, ...]
    rows: np.ndarray
    """Shape (windows, `recipe.columns`)."""
    classes: np.ndarray
    """Indices into `labels`; -1 without a label."""
    participants: np.ndarray
    flights: np.ndarray
    ends: np.ndarray
    """Seconds from the start of the window's flight."""
    invalid_counts: Counter[str]
    """The number of invalid windows by reason."""
    onsets: list[np.ndarray]
    """For each flight, the start times of its control inputs."""
    excluded_trial_counts: Counter[str] = field(default_factory=Counter)

    @cached_property
    def labelled_mask(self) -> np.ndarray:
        """The mask of the windows that have a label."""
        return self.classes >= 0

    @cached_property
    def restart_mask(self) -> np.ndarray:
        """The mask of the windows that do not directly follow a valid one."""
        same_flight = np.diff(self.flights, prepend=-1) == 0
        return ~same_flight | (np.diff(self.ends, prepend=0) > 1.5 * self.recipe.step)

    @cached_property
    def subsample_mask(self) -> np.ndarray:
        """The mask of the labelled windows that are used for fitting: see `MAX_OVERLAP`."""
        seconds = self.recipe.window / MAX_OVERLAP
        if isinstance(self.labeler, ControlInputLabeler):
            seconds = min(seconds, self.labeler.horizon / 2)
        stride = max(1, round(seconds / self.recipe.step))
        index = np.arange(len(self.classes))
        run_starts = self.restart_mask | (np.diff(self.classes, prepend=-2) != 0)
        return self.labelled_mask & ((index - np.maximum.accumulate(index * run_starts)) % stride == 0)


class FlightWindows(NamedTuple):
    """The valid windows of one flight."""

    extraction: Extraction
    labelling: WindowLabels
    channel_notice: str
    """Which control axes were chosen, if there was a choice."""
    error: str
    """Why the flight could not be labelled; empty if it could."""
    intervals: Sequence[LabelledSpan] = ()
    """The labelled intervals of its sidecar that were applied."""

    def count_corrections(self) -> Counter[str]:
        """Return the number of applied corrections by type."""
        return Counter(self.extraction.correction_counts) + Counter({INTERVALS: len(self.intervals)})


type LabelledFlights = list[tuple[StudyFlight, FlightWindows]]


def read_inventories(sessions: Sessions, runner: SessionRunner) -> dict[Path, ChannelInventory]:
    """Return the channels of each readable recording."""
    results = runner.read_recordings(signals.list_channels, ChannelInventory, sessions)
    return {flight.path: inventory for flight, inventory in results}


def choose_signals(
    preset: Preset,
    sessions: Sessions,
    requested_kinds: Sequence[str],
    include_controls: bool = False,
    runner: SessionRunner | None = None,
) -> list[SignalSettings]:
    """Return the signals of `requested_kinds`, or else of the preset's kinds that the recordings have.

    Recordings that lack one are excluded. If half of them do, `InputError` asks the user to choose.
    """
    runner = runner or SessionRunner()
    inventories = read_inventories(sessions, runner)
    runner.require_results(inventories)
    kinds = signals.choose_kinds(preset, inventories.values(), requested_kinds, include_controls)
    messages = {path: signals.describe_missing_kind(path, inventories[path], kinds) for path in inventories}
    reasons = {path: message for path, message in messages.items() if message}
    # A file without any sensor does not show which signals the study was meant to record.
    with_sensors = {path for path, inventory in inventories.items() if inventory.kinds & set(preset.inputs)}
    if 2 * len(with_sensors & set(reasons)) < len(with_sensors):
        for path, reason in reasons.items():
            runner.exclude_file(path, reason)
            del inventories[path]
    return signals.create_signals(preset, inventories, kinds)


def _extract_features(
    recording: Recording, recipe: Recipe, keep_controls: bool, corrections: Corrections
) -> tuple[Extraction, str]:
    recording, channel_notice = signals.drop_duplicate_axes(recording, recipe, keep_controls)
    extraction = extract_features(recording, recipe, corrections)
    # The raw axes are many times the size of the features, and only labels from controls need them.
    return extraction if keep_controls else dataclasses.replace(extraction, controls=[]), channel_notice


def _label_session(recipe: Recipe, labeler: Labeler, session: FlightSession) -> FlightWindows:
    corrections, uses_controls = (
        read_corrections(session.flight.path),
        isinstance(labeler, ControlInputLabeler),
    )
    # The settings are part of the cache key. Labelled intervals change no feature, so they are not among them.
    settings = recipe, uses_controls, Corrections(beats=corrections.beats, exclusions=corrections.exclusions)
    # A label from controls describes the seconds after a window, which a labelled interval does not.
    intervals = [] if uses_controls else corrections.intervals
    (extraction, notice), _ = session.compute_cached(_extract_features, tuple[Extraction, str], settings)
    try:
        labelling, message = (
            label_with_intervals(labeler, session.flight, extraction, recipe.window, intervals),
            "",
        )
    except InputError as error:
        labelling, message = WindowLabels(np.full(len(extraction.ends), "", object)), str(error)
    return FlightWindows(dataclasses.replace(extraction, controls=[]), labelling, notice, message, intervals)


def _unify_label_spellings(results: LabelledFlights) -> None:
    """Give labels that differ only in letter case one spelling, preferably a manifest's. Sidecars may differ."""
    spellings = {item.label.casefold(): item.label for flight, _ in results for item in flight.intervals}
    for _, windows in sorted(results, key=lambda result: bool(result[1].intervals)):
        labels = windows.labelling.labels
        for label in dict.fromkeys(labels.tolist()):
            if (spelling := spellings.setdefault(label.casefold(), label)) != label and windows.intervals:
                labels[labels == label] = spelling


def _list_expected_labels(flight: StudyFlight, windows: FlightWindows) -> list[str]:
    """Return the labels of the sidecar's intervals, and of the manifest's intervals that those do not overlap."""
    return [span.label.strip() for span in windows.intervals] + [
        item.label
        for item in flight.intervals
        if not any(span.start < item.end and item.start < span.end for span in windows.intervals)
    ]


def extract_windows(
    sessions: Sessions, recipe: Recipe, labeler: Labeler, runner: SessionRunner
) -> LabelledFlights:
    """Return the windows of each usable recording. One that cannot be labelled has an `error`."""
    results = runner.map(partial(_label_session, recipe, labeler), sessions, "Extracting features")
    _unify_label_spellings(results)
    for flight, windows in results:
        runner.correction_counts[str(flight.path)] = (
            Counter() if windows.error else windows.count_corrections()
        )
        for warning in windows.extraction.correction_warnings:
            log.warning("%s: %s", flight.path, warning)
    return [(flight, w._replace(error=shorten_path(w.error, flight.path))) for flight, w in results]


def build_dataset(
    sessions: Sessions,
    recipe: Recipe,
    labeler: Labeler | None = None,
    known_labels: tuple[str, ...] | None = None,
    runner: SessionRunner | None = None,
) -> WindowDataset:
    """Extract and label the windows of `sessions`, by default with the manifest's intervals.

    `known_labels` are those of an existing model, of which the recordings need not have all.
    """
    labeler, runner, results = labeler or TableLabeler(), runner or SessionRunner(), []
    for flight, windows in extract_windows(sessions, recipe, labeler, runner):
        if windows.error:
            runner.exclude_file(flight.path, windows.error)
        else:
            results.append((flight, windows))
    runner.report_exclusions(results)
    for notice in dict.fromkeys(windows.channel_notice for _, windows in results if windows.channel_notice):
        log.info("%s", notice)
    return _concatenate_flights(results, recipe, labeler, known_labels)


def _concatenate_flights(
    results: LabelledFlights, recipe: Recipe, labeler: Labeler, known_labels: tuple[str, ...] | None
) -> WindowDataset:
    columns, onsets, invalid_counts, excluded_counts = [], [], Counter[str](), Counter[str]()
    for index, (flight, (extraction, labelling, *_)) in enumerate(results):
        if not (labelling.labels != "").any():
            log.warning("%s gives no valid window with a label", flight.path)
        constants = np.full(len(extraction.ends), flight.participant), np.full(len(extraction.ends), index)
        columns.append((extraction.rows, labelling.labels, *constants, extraction.ends))
        onsets.append(labelling.onsets)
        invalid_counts += extraction.invalid_counts
        excluded_counts.update(labelling.excluded_trial_counts)
    rows, texts, participants, flights, ends = map(np.concatenate, zip(*columns, strict=True))
    counts = Counter(texts[texts != ""].tolist())
    expected_labels = {label for result in results for label in _list_expected_labels(*result)}
    if isinstance(labeler, MarkerLabeler):
        labeler.check_markers_occur(text for _, windows in results for _, text in windows.extraction.markers)
        expected_labels |= labeler.requested_labels
    absent_labels = {label for label in expected_labels if label.casefold() not in map(str.casefold, counts)}
    labels = known_labels or tuple(sorted(absent_labels | set(counts)))
    indices = {label.casefold(): index for index, label in enumerate(labels)}
    if unknown := [label for label in counts if label.casefold() not in indices]:
        raise InputError(f"The model has no label {unknown[0]!r}. Its labels are {', '.join(labels)}.")
    rare = [label for label in labels if counts[label] < 2 and not known_labels]
    if rare or not counts:
        cause = f" Most invalid windows had: {invalid_counts.most_common(1)[0][0]}." if invalid_counts else ""
        subject = f"Label {rare[0]!r} has fewer than two" if rare else "There are no labelled,"
        remedy = f"Record or label more, or shorten --window.{cause}"
        raise InputError(f"{subject} valid windows of {recipe.window:g} s, after warming up. {remedy}")
    if len(labels) < 2:
        raise InputError(f"Every window is labelled {''.join(labels)!r}. A model needs at least two labels.")
    classes = np.array([indices.get(text.casefold(), -1) for text in texts.tolist()], np.int64)
    arrays = rows, classes, participants, flights, ends
    return WindowDataset(recipe, labeler, labels, *arrays, invalid_counts, onsets, excluded_counts)
