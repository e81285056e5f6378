"""The number of valid and labelled windows of each flight, for `pilotd study`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..execution.sessions import Sessions
from ..methods.elm.dataset import FlightWindows, extract_windows
from ..methods.elm.options import WindowOptions
from ..methods.elm.signals import ChannelInventory, choose_kinds, create_signals
from ..options import LabelSource
lazy from ..methods.multiscale.flights import label_flights
lazy from ..methods.multiscale.options import FORECAST_SOURCES, FeatureOptions
lazy from ..methods.multiscale.signals import choose_recipe
lazy from ..study import Study

_ONLY_MARKERS = "no signal but markers"


class WindowCounts(NamedTuple):
    """The windows of one flight. `invalid_counts` is by reason, and `duration` is in seconds."""

    valid_count: int
    invalid_counts: Counter[str]
    label_counts: Counter[str]
    duration: float
    correction_counts: Counter[str]
    excluded_trial_counts: Counter[str]
    error: str = ""
    """Why the flight has no labels."""


def count_windows(windows: FlightWindows) -> WindowCounts:
    """Return the counts of a flight's `windows` of the method `elm`."""
    extraction, labelling = windows.extraction, windows.labelling
    return WindowCounts(
        len(extraction.ends),
        extraction.invalid_counts,
        Counter(filter(None, labelling.labels.tolist())),
        extraction.duration,
        Counter(windows.count_corrections()),
        Counter(labelling.excluded_trial_counts),
        windows.error or "",
    )


def count_rows(
    study: Study, sessions: Sessions, options: WindowOptions
) -> tuple[list[str], float, dict[Path, WindowCounts]]:
    """Return the signals, the window in seconds and each flight's counts, for the method `multiscale`.

    A row is valid if a signal is present. Markers count only if there is no other, since they never drop out.
    """
    names = "labels", "marker", "horizon", "signals", "window", "step"
    settings, runner = FeatureOptions(**{name: getattr(options, name) for name in names}), study.runner
    labeler = None if options.labels in FORECAST_SOURCES else study.create_labeler(options)
    keys = settings.list_signal_keys()
    recipe = choose_recipe(sessions, runner, keys, options.step, is_forecast=not labeler)
    labelled, counts = label_flights(sessions, recipe, runner, settings, labeler, keep_unlabelled=True), {}
    is_sampled = np.array([signal.encoding != "events" for signal in recipe.signals])
    for rows in labelled.flights:
        valid_mask = rows.present[:, is_sampled | ~is_sampled.any()].any(axis=1)
        marker_only_count = int((rows.present.any(axis=1) & ~valid_mask).sum())
        counts[rows.flight.path] = WindowCounts(
            int(valid_mask.sum()),
            rows.count_invalid_rows() + Counter({_ONLY_MARKERS: marker_only_count}),
            Counter(filter(None, rows.texts[valid_mask].tolist())),
            rows.extraction.duration,
            runner.correction_counts[str(rows.flight.path)],
            Counter(),
            rows.error,
        )
    return list(recipe.signal_names), labelled.window, counts


def count_own_signal_windows(
    study: Study, sessions: Sessions, options: WindowOptions, inventories: Mapping[Path, ChannelInventory]
) -> dict[Path, WindowCounts]:
    """Return the counts of each flight in `inventories` on its own signals, unless it has no usable signal."""
    preset, needs_controls = options.get_preset(), options.labels == LabelSource.CONTROLS
    groups: dict[tuple[str, ...], dict[Path, ChannelInventory]] = {}
    for path, inventory in inventories.items():
        kinds = tuple(choose_kinds(preset, [inventory], (), needs_controls))
        if "control" in kinds if needs_controls else kinds or "gaze" in inventory.kinds:
            groups.setdefault(kinds, {})[path] = inventory
    labeler, counts = study.create_labeler(options, options.horizon), {}
    for kinds, members in groups.items():
        member_sessions = [session for session in sessions if session.flight.path in members]
        if kinds:
            recipe = options.create_recipe(create_signals(preset, members, kinds))
            results = extract_windows(member_sessions, recipe, labeler, study.runner)
            counts |= {flight.path: count_windows(windows) for flight, windows in results}
        else:
            counts |= count_rows(study, member_sessions, options)[2]
    return counts
