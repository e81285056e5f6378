"""The models that are fitted to a library's exercises of one task."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import msgspec
import numpy as np

from ...core.errors import InputError, format_suggestion
from . import curves as curve_ops
from . import eigen, embedding, normality
from .angles import remove_period_offsets
from .curves import STEP_COUNT, ResampledExercise, downsample, warp_curves
from .forecast import Forecast
from .markov import MarkovAssessor
from .neighbors import NeighborModel, cross_validate_neighbors, is_free_flight
from .normality import COURSE, EXTREMES, MOTION, FeatureDistribution, combine_scores
from .runway import Runway, find_common_runway, shift_to_runway
from .settings import GradingSettings

MAX_CALIBRATION_FLIGHTS = 200
"""The number of normal flights whose nearest-neighbour distances set a distance threshold."""


class ReferenceFrame(msgspec.Struct, frozen=True):
    """The parameters of a task, and the scale and timing to which their curves are normalised."""

    parameters: tuple[str, ...]
    units: tuple[str, ...]
    periods: np.ndarray
    low: np.ndarray
    range: np.ndarray
    template: np.ndarray
    """The scaled median curves of the normal flights, shape (parameters, points)."""
    uses_warping: bool = msgspec.field(name="aligns")

    def scale_curves(self, curves: np.ndarray) -> np.ndarray:
        """Map `curves` (..., parameters, points) so that the normal flights' range is 0 to 1."""
        curves = remove_period_offsets(curves, self.unscale_curves(self.template), self.periods)
        return ((curves - self.low) / self.range).astype(np.float32)

    def unscale_curves(self, scaled: np.ndarray) -> np.ndarray:
        """Map `scaled` curves back to physical units."""
        return scaled * self.range + self.low

    def align_curves(
        self, scaled: np.ndarray, valid_mask: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the warping paths of the `scaled` curves, and the curves with the template in their gaps.

        The template replaces linear interpolation, which would miss a turn inside a gap. Only the parameters
        that `rows` selects determine the paths.
        """
        if not self.uses_warping:
            return np.tile(np.arange(scaled.shape[-1], dtype=float), (len(scaled), 1)), scaled
        paths = curve_ops.find_warping_paths(scaled[:, rows], self.template[rows], valid_mask[:, rows])
        if not valid_mask.all():
            scaled = np.where(valid_mask, scaled, curve_ops.unwarp_template(self.template, paths))
        return paths, scaled


class AlignedExercise(NamedTuple):
    """An exercise in a reference frame. The template replaces the parameters that it lacks."""

    present_mask: np.ndarray
    """Which parameters of the frame the exercise has."""
    curves: np.ndarray
    """Scaled but not warped, shape (parameters, points)."""
    path: np.ndarray
    features: np.ndarray
    distances: np.ndarray
    """To each library exercise, shape (exercises, parameters)."""
    valid_mask: np.ndarray
    """False in gaps, in the shape of `curves`."""
    course_mask: np.ndarray | None
    """False for the `COURSE` features that overlap a gap. None if there are no gaps."""
    runway_offsets: dict[str, float]
    """By parameter, what was added to move the exercise to the library's runway."""


class TaskReference(msgspec.Struct, frozen=True, kw_only=True):
    """The library's exercises of one task, and the models fitted to them.

    The anomaly score comes from `distribution` if `rms_scores` is set, or from `neighbors` in free flight.
    Otherwise it is the distance to the nearest normal flight.
    """

    names: list[str]
    labels: list[str]
    comments: list[str]
    normal_mask: np.ndarray = msgspec.field(name="normal")
    duration: float
    """The median duration in seconds."""
    frame: ReferenceFrame
    runway: Runway
    """The commonest runway of the normal flights, to which every exercise is shifted."""
    pca_indices: list[int] = msgspec.field(name="chosen")
    distribution: FeatureDistribution = msgspec.field(name="norm")
    percentiles: np.ndarray = msgspec.field(name="band")
    """The 5th, 50th and 95th percentiles of the normal flights' aligned and scaled curves."""
    signatures: np.ndarray
    weights: np.ndarray
    """The weight of each parameter in a distance."""
    rms_scores: np.ndarray | None = msgspec.field(name="typical")
    """The divisors of the scores of `distribution`."""
    neighbors: NeighborModel | None = msgspec.field(name="peers")
    held_out_scores: np.ndarray = msgspec.field(name="calibration")
    """Shape (normal flights, parameters)."""
    scaling: embedding.ClassicalScaling
    cluster_centers: np.ndarray = msgspec.field(name="centres")
    markov: MarkovAssessor | None
    discriminant: embedding.LinearDiscriminant | None
    forecasts: dict[str, dict[str, Forecast]]
    """By class and parameter."""

    def align_exercise(self, exercise: ResampledExercise, settings: GradingSettings) -> AlignedExercise:
        """Scale and align `exercise`, and compute its features and its distances to the library's exercises."""
        frame, center, course_mask = self.frame, self.distribution.center, None
        present_mask = np.array([name in exercise.parameters for name in frame.parameters])
        if not (present_mask & (self.weights > 0)).any():
            names = ", ".join(frame.parameters[:8])
            remedy = "Use a library from the same simulator, or rename the columns."
            raise InputError(f"{exercise.name} has none of the library's parameters ({names}). {remedy}")
        exercise, offsets = shift_to_runway(exercise, self.runway)
        curves = frame.unscale_curves(frame.template)
        present_names = tuple(name for name in frame.parameters if name in exercise.parameters)
        curves[present_mask] = exercise.select_parameters(present_names).curves
        valid_mask = exercise.get_valid_mask(frame.parameters)
        paths, scaled = frame.align_curves(frame.scale_curves(curves[None]), valid_mask[None], present_mask)
        (features,) = normality.compute_features(scaled, warp_curves(scaled, paths), valid_mask[None])
        features[~present_mask] = center[~present_mask]
        if (has_gap := ~valid_mask.all(axis=-1)).any():
            course_mask = downsample(warp_curves(valid_mask[None].astype(float), paths), COURSE.stop)[0] == 1
            features[:, COURSE] = np.where(course_mask, features[:, COURSE], center[:, COURSE])
            # A gap may contain the only interval in which a parameter moves.
            features[has_gap, MOTION] = np.maximum(features[has_gap, MOTION], center[has_gap, MOTION])
        signature = _compute_signatures(scaled, features[None], self.distribution, settings)[0]
        others = self.signatures
        if settings.metric == "eigen" and has_gap.any():
            window_mask = eigen.find_complete_windows(valid_mask.T)
            signature, others = signature[:, window_mask], others[:, :, window_mask]
        distances = embedding.compute_distances(signature, others) * self.weights * present_mask
        (path,) = paths
        return AlignedExercise(
            present_mask, scaled[0], path, features, distances, valid_mask, course_mask, offsets
        )

    def score_exercise(self, exercise: AlignedExercise) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the anomaly score, each parameter's term, and the normal flights' scores on those parameters."""
        held_out_scores = self.held_out_scores[:, exercise.present_mask]
        if self.rms_scores is not None:
            scores = self.distribution.compute_scores(exercise.features, exercise.course_mask)
            scores /= self.rms_scores
        elif self.neighbors:
            scores = self.neighbors.compute_scores(exercise.features, exercise.course_mask)
        else:
            terms = _select_nearest(exercise.distances[self.normal_mask]).astype(float)
            return float(terms.sum()), terms, held_out_scores.sum(axis=1)
        scores = combine_scores(scores) * exercise.present_mask
        return float(combine_scores(scores)), scores**normality.NORM_ORDER, combine_scores(held_out_scores)


def fit_reference(
    exercises: Sequence[ResampledExercise], normal_mask: np.ndarray, settings: GradingSettings
) -> TaskReference:
    """Fit all models of one task. The `exercises` must have the same parameters in the same order."""
    runway = find_common_runway(compress(exercises, normal_mask))
    curves = np.array([shift_to_runway(exercise, runway)[0].curves for exercise in exercises])
    frame = _fit_frame(exercises, curves[normal_mask], settings)
    valid_mask = np.array([exercise.get_valid_mask(frame.parameters) for exercise in exercises])
    paths, scaled = frame.align_curves(frame.scale_curves(curves), valid_mask)
    if frame.uses_warping:
        # The median of unaligned flights is blurred, so align again to the median of the aligned ones.
        template = np.median(warp_curves(scaled, paths)[normal_mask], axis=0)
        frame = msgspec.structs.replace(frame, template=template)
        paths, scaled = frame.align_curves(scaled, valid_mask)
    aligned, labels = warp_curves(scaled, paths), np.array([exercise.label for exercise in exercises])
    features = normality.compute_features(scaled, aligned, valid_mask)
    distribution = FeatureDistribution.fit(normal_features := features[normal_mask])
    signatures = _compute_signatures(scaled, features, distribution, settings)
    pca_indices, is_published = curve_ops.select_parameters_by_pca(scaled), settings.preset == "published"
    weights = (np.isin(np.arange(len(frame.parameters)), pca_indices) | (not is_published)).astype(float)
    rms_scores = neighbors = markov = discriminant = None
    if is_published or settings.metric == "eigen":
        held_out_scores = _cross_validate_distances(signatures[normal_mask], weights)
    elif not frame.uses_warping:
        neighbors = NeighborModel.fit(normal_features)
        held_out_scores = combine_scores(cross_validate_neighbors(normal_features))
    else:
        scores, rms_scores = normality.cross_validate_distribution(normal_features)
        held_out_scores = combine_scores(scores)
    scaling = embedding.ClassicalScaling.fit(embedding.compute_distance_matrix(signatures[:, weights > 0]))
    duration, class_count = float(np.median([exercise.duration for exercise in exercises])), len(set(labels))
    if class_count > 1:
        series = downsample(np.where(valid_mask, scaled, np.nan), STEP_COUNT).swapaxes(1, 2)
        markov = MarkovAssessor.fit(series[..., weights > 0], labels.tolist(), duration / (STEP_COUNT - 1))
        discriminant = embedding.LinearDiscriminant.fit(distribution.summarize_features(features), labels)
    return TaskReference(
        names=[exercise.name for exercise in exercises],
        labels=labels.tolist(),
        comments=[exercise.comment for exercise in exercises],
        normal_mask=normal_mask,
        duration=duration,
        frame=frame,
        runway=runway,
        pca_indices=pca_indices,
        distribution=distribution,
        percentiles=np.percentile(aligned[normal_mask], [5, 50, 95], axis=0),
        signatures=signatures,
        weights=weights,
        rms_scores=rms_scores,
        neighbors=neighbors,
        held_out_scores=held_out_scores,
        scaling=scaling,
        cluster_centers=embedding.find_cluster_centers(scaling.positions, class_count),
        markov=markov,
        discriminant=discriminant,
        forecasts=_fit_forecasts(frame, scaled, labels, duration, settings),
    )


def _fit_frame(
    exercises: Sequence[ResampledExercise], normal_curves: np.ndarray, settings: GradingSettings
) -> ReferenceFrame:
    # An angle with an unrecognised name is detected only in the flights in which it wraps.
    periods = np.max([exercise.periods for exercise in exercises], axis=0)
    curves = remove_period_offsets(normal_curves, normal_curves[0], periods)
    curves = remove_period_offsets(curves, np.median(curves, axis=0), periods)
    low, high = curves.min(axis=(0, 2))[:, None], curves.max(axis=(0, 2))[:, None]
    magnitude = np.maximum(np.abs(low), np.abs(high))
    extent = np.where(high - low > 1e-6 * magnitude, high - low, np.maximum(magnitude, 1.0))
    template = ((np.median(curves, axis=0) - low) / extent).astype(np.float32)
    is_free = settings.course == "free"
    if settings.course == "auto":
        is_free = is_free_flight((curves - low) / extent, periods / extent[:, 0])
    first, uses_warping = exercises[0], settings.preset == "default" and not is_free
    return ReferenceFrame(first.parameters, first.units, periods, low, extent, template, uses_warping)


def _compute_signatures(
    scaled: np.ndarray, features: np.ndarray, distribution: FeatureDistribution, settings: GradingSettings
) -> np.ndarray:
    """Return the representation of each exercise on which the configured metric measures distances."""
    if settings.metric == "eigen":
        return np.array([eigen.trajectory(curves.T.astype(float), np.ones(len(curves))) for curves in scaled])
    if settings.preset == "published":
        return np.ascontiguousarray(features[..., COURSE])
    z_scores = distribution.compute_z_scores(features)[..., : MOTION.stop]
    for group, weight in ((COURSE, 1.0), (EXTREMES, 0.5), (MOTION, 2.0)):
        z_scores[..., group] *= weight / np.sqrt(group.stop - group.start)
    return z_scores.astype(np.float32)


def _select_nearest(distances: np.ndarray) -> np.ndarray:
    """Return the row of `distances` (exercises, parameters) with the smallest sum."""
    return distances[distances.sum(axis=1).argmin()]


def _cross_validate_distances(signatures: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the distances of a sample of `signatures` to their nearest neighbours, shape (sample, parameters)."""
    rows = []
    for index in range(0, len(signatures), math.ceil(len(signatures) / MAX_CALIBRATION_FLIGHTS)):
        distances = embedding.compute_distances(signatures[index], signatures)
        rows.append(_select_nearest(np.delete(distances, index, axis=0) * weights))
    return np.array(rows)


def _fit_forecasts(
    frame: ReferenceFrame, scaled: np.ndarray, labels: np.ndarray, duration: float, settings: GradingSettings
) -> dict[str, dict[str, Forecast]]:
    forecasts: dict[str, dict[str, Forecast]] = {label: {} for label in labels.tolist()}
    for name, (low, high) in settings.danger.items():
        if name not in frame.parameters:
            hint = format_suggestion(name, frame.parameters)
            raise InputError(f"danger: {name!r} is not a parameter. {hint}")
        series = frame.unscale_curves(scaled)[:, frame.parameters.index(name)].astype(float)
        for label, chains in forecasts.items():
            chains[name] = Forecast.fit(series[labels == label], duration / (series.shape[1] - 1), low, high)
    return forecasts
