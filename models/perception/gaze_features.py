"""Features of the gaze after a warning's onset. The choice of features is pilotd's own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

AREA_MARGIN = 1.0
"""Degrees around an area within which a fixation counts as on it. Trackers err by about that much."""
_COLUMN_COUNTS = {"fixations": 4, "saccades": 4, "blinks": 2, "pupil": 2}


@dataclass(frozen=True, eq=False)
class GazeWindow:
    """The gaze after a warning. Rows are in order of time, in seconds from its onset. None means "not measured"."""

    duration: float
    fixations: np.ndarray
    """Rows of (start, end, x, y), in degrees."""
    target: tuple[float, float, float, float] | None = None
    """The warning's area as (left, top, right, bottom), low to high. None in the head frame."""
    saccades: np.ndarray | None = None
    """Rows of (start, end, amplitude, peak speed)."""
    blinks: np.ndarray | None = None
    """Rows of (start, end)."""
    pupil: np.ndarray | None = None
    """Rows of (time, size), in the unit of `pupil_baseline`."""
    pupil_baseline: float | None = None

    def __post_init__(self) -> None:
        for name, width in _COLUMN_COUNTS.items():
            if (rows := getattr(self, name)) is not None:
                object.__setattr__(self, name, np.asarray(rows, np.float64).reshape(-1, width))

    def truncate(self, seconds: float) -> Self:
        """Return the first `seconds` of the window. An unfinished saccade is dropped, since its size is unknown."""
        end = min(seconds, self.duration)
        saccades = None if self.saccades is None else self.saccades[self.saccades[:, 1] <= end]
        blinks = None if self.blinks is None else _clip_events(self.blinks, end)
        pupil = None if self.pupil is None else self.pupil[self.pupil[:, 0] <= end]
        fixations = _clip_events(self.fixations, end)
        return replace(self, duration=end, fixations=fixations, saccades=saccades, blinks=blinks, pupil=pupil)


# docs/reference/gaze.md gives the unit and the definition of each feature.
_FIXATION = (
    *("fixation_rate", "fixation_share", "fixation_mean", "fixation_deviation", "fixation_longest"),
    *("fixation_first", "fixation_dispersion", "saccade_amplitude", "saccade_largest", "scan_speed"),
)
_SACCADE = ("saccade_duration", "saccade_peak_speed")
_BLINK = ("blink_rate", "blink_share")
_PUPIL = ("pupil_change", "pupil_peak", "pupil_slope")
AREA_FEATURE_NAMES = (
    *("area_dwell", "area_entry_rate", "area_first_look", "area_longest_visit", "area_nearest"),
    *("area_nearest_length", "area_nearest_step", "area_distance", "area_start", "area_approach"),
)
FEATURE_NAMES = (*_FIXATION, *_SACCADE, *_BLINK, *_PUPIL, *AREA_FEATURE_NAMES)
FEATURE_COLUMNS = {name: column for column, name in enumerate(FEATURE_NAMES)}
"""The column of each feature in the result of `compute_features`."""


def compute_features(window: GazeWindow) -> np.ndarray:
    """Return a value for each of `FEATURE_NAMES`, with NaN for a group that was not measured.

    Without any fixation, every value is NaN.
    """
    duration = window.duration
    fixations = _clip_events(window.fixations, duration)
    if not len(fixations):
        return np.full(len(FEATURE_NAMES), np.nan)
    saccades, blinks, pupil, target = window.saccades, window.blinks, window.pupil, window.target
    groups = (
        (_FIXATION, _summarize_fixations(fixations, duration)),
        (_SACCADE, [] if saccades is None else _summarize_saccades(saccades, duration)),
        (_BLINK, [] if blinks is None else _summarize_blinks(blinks, duration)),
        (_PUPIL, [] if pupil is None else _summarize_pupil(pupil, window.pupil_baseline, duration)),
        (AREA_FEATURE_NAMES, [] if target is None else _summarize_area(fixations, target, duration)),
    )
    return np.array([value for group, values in groups for value in values or [np.nan] * len(group)])


def _measure_fixations(fixations: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each fixation's duration, its position as a complex number, and its distance from the previous one."""
    durations, positions = fixations[:, 1] - fixations[:, 0], fixations[:, 2] + 1j * fixations[:, 3]
    return durations, positions, np.abs(np.diff(positions, prepend=positions[0]))


def _clip_events(events: np.ndarray, end: float) -> np.ndarray:
    clipped = events.copy()
    clipped[:, :2] = clipped[:, :2].clip(0, end)
    return clipped[clipped[:, 1] > clipped[:, 0]]


def _summarize_fixations(fixations: np.ndarray, duration: float) -> list[float]:
    durations, positions, steps = _measure_fixations(fixations)
    count, total, path = len(durations), durations.sum(), steps.sum()
    timing = count / duration, total / duration, total / count, durations.std(), durations.max(), durations[0]
    return [*timing, positions.std(), path / max(count - 1, 1), steps.max(), path / duration]


def _summarize_saccades(saccades: np.ndarray, duration: float) -> list[float]:
    complete = saccades[(saccades[:, 1] > 0) & (saccades[:, 1] <= duration)]
    return [(complete[:, 1] - complete[:, 0]).mean(), complete[:, 3].mean()] if len(complete) else [0.0, 0.0]


def _summarize_blinks(blinks: np.ndarray, duration: float) -> list[float]:
    blinks = _clip_events(blinks, duration)
    return [len(blinks) / duration, (blinks[:, 1] - blinks[:, 0]).sum() / duration]


def _summarize_pupil(pupil: np.ndarray, baseline: float | None, duration: float) -> list[float]:
    times, sizes = pupil[(pupil[:, 0] >= 0) & (pupil[:, 0] <= duration) & (pupil[:, 1] > 0)].T
    if baseline is None or not baseline > 0 or not len(times):
        return []
    change, times = 100 * (sizes / baseline - 1), times - times.mean()
    return [change.mean(), float(np.quantile(change, 0.95)), times @ change / max(times @ times, 1e-12)]


def _summarize_area(fixations: np.ndarray, target: tuple[float, ...], duration: float) -> list[float]:
    durations, positions, steps = _measure_fixations(fixations)
    left, top, right, bottom = target
    offsets = positions - complex(left + right, top + bottom) / 2
    is_inside = np.abs(offsets.real) <= (right - left) / 2 + AREA_MARGIN
    is_inside &= np.abs(offsets.imag) <= (bottom - top) / 2 + AREA_MARGIN
    # The fixations of one visit have the same number of outside ones before them.
    visits = np.bincount((~is_inside).cumsum(), durations * is_inside)
    distances = np.abs(offsets)
    nearest = distances.argmin()
    first_look = fixations[is_inside.argmax(), 0] / duration if is_inside.any() else 1.0
    visit_features = visits.sum() / duration, np.count_nonzero(visits) / duration, first_look, visits.max()
    nearest_features = distances[nearest], durations[nearest], steps[nearest]
    mean_distance = distances @ durations / durations.sum()
    approach = np.maximum(distances[:-1] - distances[1:], 0).sum() / max(steps.sum(), 1e-12)
    return [*visit_features, *nearest_features, mean_distance, distances[0], approach]
