"""Exercises as curves of equal length: resampling, time warping, wavelets and parameter selection by PCA."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace
lazy import pywt

from ...core.errors import InputError
from .angles import detect_period
from .exercise import Exercise

POINT_COUNT = 512
WAVELET_LEVELS = 3
COEFFICIENT_COUNT = POINT_COUNT >> WAVELET_LEVELS
"""The number of coarse wavelet coefficients of a curve."""
STEP_COUNT = 128
"""The time resolution of the alignment and of the Markov models."""
MAX_WARP_FRACTION = 0.2
"""The largest time shift of the alignment, as a fraction of the exercise."""
STRETCH_COST = 0.08
EXPLAINED_VARIANCE = 0.9
MAX_MAGNITUDE = 1e30


class ResampledExercise(msgspec.Struct, frozen=True):
    """An exercise on normalised time, as the library's cache stores it. See `Exercise` for the fields."""

    name: str
    task: str
    parameters: tuple[str, ...]
    units: tuple[str, ...]
    periods: tuple[float, ...]
    duration: float
    curves: np.ndarray
    """Shape (parameters, POINT_COUNT)."""
    label: str = ""
    comment: str = ""
    gaps: dict[str, np.ndarray] = msgspec.field(default_factory=dict, name="holes")
    """For each parameter that has gaps, a mask of the interpolated points."""

    def select_parameters(self, parameters: tuple[str, ...]) -> ResampledExercise:
        """Return a copy with only `parameters`, in that order."""
        rows = [self.parameters.index(name) for name in parameters]
        units, periods = tuple(self.units[row] for row in rows), tuple(self.periods[row] for row in rows)
        return replace(self, parameters=parameters, units=units, periods=periods, curves=self.curves[rows])

    def get_valid_mask(self, parameters: Sequence[str]) -> np.ndarray:
        """Return a mask of shape (parameters, POINT_COUNT) that is false in gaps."""
        return ~np.array([self.gaps.get(name, np.zeros(POINT_COUNT, bool)) for name in parameters])


def resample_exercise(exercise: Exercise) -> ResampledExercise:
    """Unwrap the angles of `exercise` and resample each parameter to `POINT_COUNT` points."""
    series, times = np.array(exercise.values.T, float), np.asarray(exercise.times, float)
    if not (np.abs(series) < MAX_MAGNITUDE).all():
        raise InputError(f"{exercise.name} holds values that are not finite or too large. Remove them.")
    parameters, units = tuple(exercise.parameters), tuple(exercise.units)
    periods = exercise.periods or tuple(map(detect_period, parameters, units, series, strict=True))
    for row, period in zip(series, periods, strict=True):
        row[:] = np.unwrap(row, period=period) if period else row
    # Oversampling and then averaging prevents a fast signal from aliasing.
    grid = np.linspace(times[0], times[-1], POINT_COUNT * math.ceil(len(times) / POINT_COUNT))
    curves = downsample(np.array([np.interp(grid, times, row) for row in series]), POINT_COUNT)
    edges = np.linspace(times[0], times[-1], POINT_COUNT + 1)
    gaps = {
        name: np.asarray(((edges[1:] > spans[:, :1]) & (edges[:-1] < spans[:, 1:])).any(axis=0))
        for name, spans in exercise.gaps.items()
    }
    name, task, label, comment = exercise.name, exercise.task, exercise.label, exercise.comment
    duration, curves = float(times[-1] - times[0]), curves.astype(np.float32)
    return ResampledExercise(name, task, parameters, units, periods, duration, curves, label, comment, gaps)


def downsample(curves: np.ndarray, point_count: int) -> np.ndarray:
    """Average the last axis of `curves` in `point_count` equal blocks."""
    return curves.reshape(*curves.shape[:-1], point_count, -1).mean(axis=-1)


def compute_coarse_coefficients(curves: np.ndarray) -> np.ndarray:
    """Return the Haar approximation coefficients along the last axis, in the unit of `curves`."""
    return pywt.wavedec(curves, "haar", level=WAVELET_LEVELS)[0] / 2 ** (WAVELET_LEVELS / 2)


def compute_detail_magnitudes(curves: np.ndarray) -> list[np.ndarray]:
    """Return the absolute db2 detail coefficients at five scales, finest first. They are 0 for a ramp."""
    return [np.abs(details) for details in pywt.wavedec(curves, "db2", mode="smooth", level=5)[:0:-1]]


def find_warping_paths(
    curves: np.ndarray, template: np.ndarray, valid_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return the fractional index into `curves` for each point of `template`, shape (exercises, POINT_COUNT).

    `curves` has shape (exercises, parameters, POINT_COUNT). Both inputs are scaled to the library's range.
    This is dynamic time warping with one path for all parameters, which preserves a delay between parameters.
    Points outside `valid_mask` match any point at equal cost.
    """
    coarse_curves, coarse_template = downsample(curves, STEP_COUNT), downsample(template, STEP_COUNT)
    gap_mask = None if valid_mask is None or valid_mask.all() else downsample(valid_mask, STEP_COUNT) < 1
    count, steps, max_shift = len(curves), np.arange(STEP_COUNT), int(MAX_WARP_FRACTION * STEP_COUNT)
    totals = np.full((count, STEP_COUNT + 2), np.inf)
    totals[:, 2] = 0.0
    moves = np.zeros((STEP_COUNT, count, STEP_COUNT), np.int8)
    for step in range(1, STEP_COUNT):
        band = slice(max(step - max_shift, 0), step + max_shift + 1)
        differences = np.abs(coarse_curves[..., band] - coarse_template[:, step, None])
        if gap_mask is not None:
            differences[gap_mask[..., band]] = 0.0
        costs = np.full((count, STEP_COUNT), np.inf)
        # The square root limits the influence of one deviating parameter on the path.
        costs[:, band] = np.sqrt(differences + 0.01).mean(axis=1)
        options = np.stack([totals[:, 2:] + STRETCH_COST, totals[:, 1:-1], totals[:, :-2] + STRETCH_COST])
        moves[step] = options.argmin(axis=0)
        totals[:, 2:] = options.min(axis=0) + costs
    paths = np.full((count, STEP_COUNT), STEP_COUNT - 1)
    for step in range(STEP_COUNT - 1, 0, -1):
        paths[:, step - 1] = paths[:, step] - moves[step, np.arange(count), paths[:, step]]
    shifts = np.pad(paths - steps, ((0, 0), (1, 1)))
    shifts = (shifts[:, :-2] + shifts[:, 1:-1] + shifts[:, 2:]) * (POINT_COUNT / STEP_COUNT / 3)
    points, centers = np.arange(POINT_COUNT), (steps + 0.5) * POINT_COUNT / STEP_COUNT - 0.5
    return np.clip([points + np.interp(points, centers, shift) for shift in shifts], 0, POINT_COUNT - 1)


def warp_curves(curves: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Interpolate `curves` at the `paths` of `find_warping_paths`, which gives them the template's timing."""
    left_indices = np.minimum(paths.astype(int), POINT_COUNT - 2)[:, None]
    left, right = (np.take_along_axis(curves, left_indices + offset, axis=-1) for offset in (0, 1))
    return left + (right - left) * (paths[:, None] - left_indices).astype(curves.dtype)


def unwarp_template(template: np.ndarray, paths: np.ndarray) -> np.ndarray:
    """Return `template` at the timing of each exercise, shape (exercises, parameters, POINT_COUNT)."""
    points = np.arange(POINT_COUNT)
    return warp_curves(template[None], np.array([np.interp(points, path, points) for path in paths]))


def select_parameters_by_pca(curves: np.ndarray) -> list[int]:
    """Return the index of the parameter with the largest loading on each leading principal component.

    `curves` has shape (exercises, parameters, POINT_COUNT). PCA uses the parameters' correlation matrix.
    """
    samples = downsample(curves, STEP_COUNT).swapaxes(0, 1).reshape(curves.shape[1], -1).astype(float)
    varying = np.flatnonzero(np.ptp(samples, axis=1) > 0)
    if len(varying) < 2:
        return varying.tolist() or [0]
    variances, loadings = np.linalg.eigh(np.corrcoef(samples[varying]))
    count = int(np.searchsorted(np.cumsum(variances[::-1]), EXPLAINED_VARIANCE * variances.sum())) + 1
    selected: list[int] = []
    for weights in np.abs(loadings.T[::-1][:count]):
        selected.append(next(i for i in varying[np.argsort(-weights)].tolist() if i not in selected))
    return selected
