"""Cuts trials into windows whose length and key press carry no information about the label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....models.perception.gaze_features import FEATURE_COLUMNS, GazeWindow, compute_features
from ....models.perception.network import DEFAULT_WINDOW, PREDICTION_INTERVAL

KEY_PRESS_MARGIN = 0.3
"""Seconds before an acknowledgement at which a window ends, since the eyes lead the hand to the key."""
TRAINING_ROUNDS = 3
"""How many times training draws the length of each trial."""


@dataclass(frozen=True)
class WarningTrial:
    """The gaze after one warning, and whether the warning was perceived."""

    participant: str
    gaze: GazeWindow
    perceived: bool
    acknowledged: float | None = None
    """Seconds from the warning's onset to the key press."""
    file: str = ""
    """The path of its flight, if it has one."""

    @property
    def is_acknowledged(self) -> bool:
        """Whether it was perceived, and ends at a key press."""
        return self.perceived and self.acknowledged is not None

    @property
    def length(self) -> float:
        """Seconds of gaze that may be used."""
        press_time = np.inf if self.acknowledged is None else self.acknowledged
        return min(self.gaze.duration, DEFAULT_WINDOW, max(press_time - KEY_PRESS_MARGIN, press_time / 2))


type Trials = Sequence[WarningTrial]


class GazeWindows(NamedTuple):
    """Features of windows of gaze. Each array has an entry per window."""

    rows: np.ndarray
    """Shape (windows, features)."""
    trial_indices: np.ndarray
    lengths: np.ndarray
    """In seconds."""

    def select_trials(self, trial_mask: np.ndarray) -> GazeWindows:
        """Return the windows of the trials in `trial_mask`, with those trials renumbered from 0."""
        mask = trial_mask[self.trial_indices]
        trial_indices = (trial_mask.cumsum() - 1)[self.trial_indices[mask]]
        return GazeWindows(self.rows[mask], trial_indices, self.lengths[mask])


def get_acknowledged_lengths(trials: Trials) -> np.ndarray:
    """Return the usable seconds of each perceived trial that has an acknowledgement."""
    return np.array([trial.length for trial in trials if trial.is_acknowledged])


def create_matched_windows(trials: Trials, lengths: np.ndarray, rng: np.random.Generator) -> GazeWindows:
    """Return one window per trial. Unacknowledged trials are cut to a random one of `lengths`, if any."""
    return _compute_features(list(enumerate(_truncate_trials(trials, lengths, rng))))


def create_training_windows(trials: Trials, rng: np.random.Generator) -> GazeWindows:
    """Return length-matched windows, and as many that are extended to any length up to `DEFAULT_WINDOW`.

    Live, a missed warning is queried for far longer than people take to acknowledge one. If only missed
    warnings had long windows, length would predict the label. So trials of both labels are appended to the
    start of a missed trial of the same participant, which turns a perceived one into a late detection.
    """
    lengths = get_acknowledged_lengths(trials)
    if not len(lengths):
        return create_matched_windows(trials, lengths, rng)
    missed = [trial for trial in trials if not trial.perceived]
    # A participant without missed trials uses those of the others.
    participants = {trial.participant for trial in trials}
    prefixes = {name: [t for t in missed if t.participant == name] or missed for name in participants}
    windows = []
    for _ in range(TRAINING_ROUNDS):
        for index, gaze in enumerate(_truncate_trials(trials, lengths, rng)):
            windows.append((index, gaze))
            trial = trials[index]
            if candidates := [prefix for prefix in prefixes[trial.participant] if prefix is not trial]:
                prefix = candidates[rng.integers(len(candidates))]
                delay = rng.uniform(0, min(prefix.length, DEFAULT_WINDOW - gaze.duration))
                windows.append((index, prepend_gaze(prefix.gaze.truncate(delay), gaze)))
    return _compute_features(windows)


def create_live_windows(trials: Trials) -> GazeWindows:
    """Return the windows that the daemon would query: one every `PREDICTION_INTERVAL`, and one at a trial's end."""
    windows = []
    for index, trial in enumerate(trials):
        ends = [*np.arange(PREDICTION_INTERVAL, trial.length, PREDICTION_INTERVAL).tolist(), trial.length]
        windows += [(index, trial.gaze.truncate(end)) for end in ends]
    return _compute_features(windows)


def prepend_gaze(prefix: GazeWindow, gaze: GazeWindow) -> GazeWindow:
    """Return `gaze` after `prefix`, which is moved to the same area and scaled to the same pupil baseline."""
    delay, fixations, pupil = prefix.duration, prefix.fixations.copy(), None
    if prefix.target and gaze.target:
        fixations[:, 2:] += np.subtract(gaze.target, prefix.target).reshape(2, 2).mean(axis=0)
    if prefix.pupil is not None and prefix.pupil_baseline and gaze.pupil_baseline:
        pupil = prefix.pupil * [1, gaze.pupil_baseline / prefix.pupil_baseline]

    def concatenate_rows(first: np.ndarray | None, second: Any, time_column_count: int) -> np.ndarray | None:
        if second is None:
            return None
        shifted = second[second[:, time_column_count - 1] >= 0]
        shifted[:, :time_column_count] += delay
        return shifted if first is None else np.concatenate([first, shifted])

    return replace(
        gaze,
        duration=delay + gaze.duration,
        fixations=concatenate_rows(fixations, gaze.fixations, 2),
        saccades=concatenate_rows(prefix.saccades, gaze.saccades, 2),
        blinks=concatenate_rows(prefix.blinks, gaze.blinks, 2),
        pupil=concatenate_rows(pupil, gaze.pupil, 1),
    )


def _truncate_trials(trials: Trials, lengths: np.ndarray, rng: np.random.Generator) -> list[GazeWindow]:
    drawn = rng.choice(lengths if len(lengths) else [np.inf], len(trials))
    return [
        trial.gaze.truncate(trial.length if trial.is_acknowledged else min(trial.length, length))
        for trial, length in zip(trials, drawn.tolist(), strict=True)
    ]


def _compute_features(windows: list[tuple[int, GazeWindow]]) -> GazeWindows:
    rows = np.array([compute_features(gaze) for _, gaze in windows]).reshape(-1, len(FEATURE_COLUMNS))
    trial_indices = np.array([index for index, _ in windows], np.int64)
    return GazeWindows(rows, trial_indices, np.array([gaze.duration for _, gaze in windows]))
