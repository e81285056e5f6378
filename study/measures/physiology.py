"""Measures of breathing, skin conductance and EEG, and the means of a plug-in kind's features."""

import numpy as np

from ...bus.streams import Channel
from ...dsp.eeg.spectrum import BANDS
from ...dsp.kinds.base import FeatureOutput
from ...dsp.kinds.registry import load_outputs
from .results import Columns, SourceResults
from .segments import SegmentSums, Selection
from .signal import (
    Column,
    Curve,
    MeasuredSignal,
    Values,
    divide,
    format_identifier,
    format_unit_suffix,
    mask_invalid,
    sum_feature,
)

BREATHING_RATE = Column(
    "breathing_rate_per_min", "1/min", "60 divided by the mean interval between breaths.", 15
)
EEG_WINDOW = 2.0
"""Seconds of samples behind each EEG feature."""


def _mask_outside_valid_features(events: Columns, features: Columns, field: str) -> np.ndarray:
    """Return the column `field` of `events`, with NaN unless both the event and the next feature are valid."""
    is_feature_valid = np.append(features["valid"], 0)[features["t"].searchsorted(events["t"])]
    return np.where(is_feature_valid, mask_invalid(events, field), np.nan)


class BreathingSignal(MeasuredSignal):
    """The breaths of one channel."""

    def __init__(self, source: str, channel: Channel, results: SourceResults, edges: np.ndarray) -> None:
        depth_name = "breathing_depth" + format_unit_suffix(channel.unit, "au")
        depth = Column(depth_name, channel.unit or "a.u.", "Mean rise of an inhalation.", 15)
        super().__init__("breathing", source, channel.name, [BREATHING_RATE, depth])
        breaths, features = (results.get_columns(kind, channel.name) for kind in ("breath", "breathing"))
        self._times, self._intervals = (
            breaths["t"],
            _mask_outside_valid_features(breaths, features, "interval"),
        )
        self._starts = self._times - self._intervals
        self._rates = SegmentSums.from_spans(edges, self._starts, self._times, 60 / self._intervals)
        depths = _mask_outside_valid_features(breaths, features, "depth")
        self._depths = SegmentSums.from_events(edges, self._times, depths)

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._rates.get_weight(selection)

    def list_curves(self) -> list[Curve]:
        return [Curve(BREATHING_RATE, self._rates)]

    def compute_values(self, selection: Selection, label: str) -> Values:
        intervals = self._intervals[selection.find_events(self._starts, self._times)]
        rate = divide(60 * len(intervals), float(intervals.sum())) if len(intervals) else "no complete breath"
        return {BREATHING_RATE.name: rate, self.columns[1].name: self._depths.get_mean(selection)}


def get_skin_unit(channel: Channel) -> str:
    """Return the unit of the skin features of `channel`."""
    return load_outputs()["skin"].get_displayed_unit(channel.unit)


class SkinSignal(MeasuredSignal):
    """The level and responses of one channel of skin conductance."""

    def __init__(self, source: str, channel: Channel, results: SourceResults, edges: np.ndarray) -> None:
        suffix = format_unit_suffix(unit := get_skin_unit(channel))
        columns = [
            Column(f"skin_level{suffix}", unit, "Mean tonic skin conductance.", 1),
            Column("skin_response_rate_per_min", "1/min", "Responses per minute of valid signal.", 10),
            Column(
                f"skin_response_amplitude{suffix}", unit, "Mean rise of a response, from onset to peak.", 5
            ),
        ]
        super().__init__("skin", source, channel.name, columns)
        responses, features = (results.get_columns(kind, channel.name) for kind in ("response", "skin"))
        self._levels = sum_feature(edges, features["t"], mask_invalid(features, "tonic"))
        amplitudes = _mask_outside_valid_features(responses, features, "amplitude")
        self._amplitudes = SegmentSums.from_events(edges, responses["t"], amplitudes)

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._levels.get_weight(selection)

    def compute_values(self, selection: Selection, label: str) -> Values:
        count, names = self._amplitudes.get_weight(selection), [column.name for column in self.columns]
        rate = divide(60 * count, self.get_valid_seconds(selection))
        amplitude = self._amplitudes.get_mean(selection) if count else "no response"
        return dict(zip(names, (self._levels.get_mean(selection), rate, amplitude), strict=True))


class EegSignal(MeasuredSignal):
    """The band powers of one channel or, if `channel_name` is empty, their mean over a source's clean channels."""

    def __init__(self, source: str, channel_name: str, results: SourceResults, edges: np.ndarray) -> None:
        features, unit = results.get_columns("eeg", channel_name), results.eeg_unit
        suffix, description = format_unit_suffix(unit, "au"), "Power from {} to {} Hz, by Welch's method."
        columns = [
            Column(f"eeg_{band}{suffix}", unit or "a.u.", description.format(*limits), EEG_WINDOW)
            for band, limits in BANDS.items()
        ]
        ratios = [
            Column("eeg_theta_alpha_ratio", "", "Theta power divided by alpha power.", EEG_WINDOW),
            Column("eeg_engagement_ratio", "", "Beta power divided by alpha plus theta power.", EEG_WINDOW),
        ]
        super().__init__("eeg", source, channel_name, columns + ratios)
        self._times, self._powers = features["t"], np.array([mask_invalid(features, b) for b in BANDS])
        # `t` is a window's last sample. Half a period keeps its first sample inside a span that begins there.
        period = divide(1, results.sample_rate)
        self._starts = np.where(features["valid"], self._times - EEG_WINDOW + 1.5 * period, np.nan)
        centred_ends = self._times + period - (EEG_WINDOW - 1) / 2
        self._curves = [sum_feature(edges, centred_ends, powers) for powers in self._powers]

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._curves[0].get_weight(selection)

    def list_curves(self) -> list[Curve]:
        return [Curve(column, sums) for column, sums in zip(self.columns, self._curves, strict=False)]

    def compute_values(self, selection: Selection, label: str) -> Values:
        indices = selection.find_events(self._starts, self._times)
        if not len(indices):
            return {column.name: "no complete clean window" for column in self.columns}
        powers = self._powers[:, indices].mean(axis=1).tolist()
        _, theta, alpha, beta, _ = powers
        values = *powers, divide(theta, alpha), divide(beta, alpha + theta)
        return {column.name: value for column, value in zip(self.columns, values, strict=True)}


class FeatureSignal(MeasuredSignal):
    """The mean of each field of a plug-in kind's valid features."""

    def __init__(
        self, source: str, channel_name: str, output: FeatureOutput, features: Columns, edges: np.ndarray
    ) -> None:
        group = format_identifier(output.name)
        columns = [
            Column(f"{group}_{field}{format_unit_suffix(unit)}", unit, f"{output.title}: mean {field}.")
            for field, unit in output.units.items()
            if field in features
        ]
        super().__init__(group, source, channel_name, columns)
        fields = [field for field in output.units if field in features]
        self._sums = [sum_feature(edges, features["t"], mask_invalid(features, field)) for field in fields]
        self._validity = sum_feature(edges, features["t"], mask_invalid(features, "valid"))

    def get_valid_seconds(self, selection: Selection) -> float:
        return self._validity.get_weight(selection)

    def list_curves(self) -> list[Curve]:
        return list(map(Curve, self.columns, self._sums, strict=True))

    def compute_values(self, selection: Selection, label: str) -> Values:
        return {column.name: sums.get_mean(selection) for column, sums in self.list_curves()}
