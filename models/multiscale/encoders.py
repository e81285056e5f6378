"""Encoders, which turn the channels of one signal into series of observations."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from ...bus.messages import TRACKING_LOST, Reason
from ...bus.streams import TEXT, Stream
from ...core.errors import InputError
from ...core.units import get_conversion_factor
from ...dsp.gaze.channel_names import GazeRole, get_gaze_unit
from ...dsp.gaze.channels import find_gaze_columns, merge_gaze_settings
from ...dsp.kinds.ecg import NO_HEARTBEAT
from ...dsp.kinds.heart_rate import HEART_RATE_RANGE
from ...dsp.kinds.registry import get_kind, get_stale_timeout
from ...dsp.kinds.resp import NO_BREATHS
from ...dsp.quality.checker import FAULTS, UNREPORTED_FLAGS
from ...dsp.quality.windows import TIMING_FLAGS
from ...dsp.state import Stateful
from ...kernels import gaze_events
from ...kernels.quality import FLAT, GAP, IMPOSSIBLE, LEAD_OFF, MISSING, PAUSED
from ..recognizer import Chunk
from ..windowed.binding import compute_input_gain
from .recipe import InputSettings

INVALID_FLAGS = 0xFFFF & ~(TIMING_FLAGS | UNREPORTED_FLAGS | GAP)
FATAL_FLAGS = FLAT | LEAD_OFF | PAUSED | IMPOSSIBLE
"""These end a signal at once. With any other fault it lasts until its encoder's `max_dropout`."""
MAX_TRACKING_LOSS = 10.0
"""Seconds without a tracked eye after which gaze is absent. A shorter loss is a feature."""
_GAZE_ROLES: tuple[GazeRole, ...] = ("x", "y", "valid", "confidence", "pupil", "pupil_valid")
_GAZE_AXES = {"degrees": (0.0, 1.0, 0.0, 360.0), "normalised": (0.5, 1.0, 0.0, 2.5)}
_PIXEL_AXIS = (0.5, 1.0, 0.0, 1e4)
"""Axes as `gaze_events.convert_to_degrees` takes them. They keep the tracker's scale, so need no geometry."""

type Observations = tuple[np.ndarray | slice, np.ndarray]
"""The index of the sample that caused each observation, and shape (observations, 1 + series): flags, then values."""


class Encoder(Stateful, ABC):
    """Reads `columns` of `stream` for `signal`. Raises `InputError` if their unit does not fit."""

    series: tuple[str, ...] = ("value",)
    """The signal is present while the first is valid."""
    invalid_flags, fatal_flags = INVALID_FLAGS, FATAL_FLAGS
    dropout_reason: Reason = FAULTS[MISSING]

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        self.columns, self.channel = columns, stream.channels[columns[0]]
        kind, self.stale_timeout = get_kind(self.channel.kind), get_stale_timeout(stream)
        self.max_dropout = max(self.stale_timeout, 0 if kind.is_event_driven else kind.stale_timeout)
        """Seconds for which the signal stays present without a valid observation."""
        if self.max_dropout == math.inf:
            self.fatal_flags = self.invalid_flags

    @abstractmethod
    def encode(self, chunk: Chunk, times: np.ndarray) -> Observations:
        """Return the observations that `chunk` causes. `times` are those from which its samples count."""


class ValueEncoder(Encoder):
    """The samples of one channel, in the unit of training."""

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        self._gain = self._compute_gain(signal)

    def _compute_gain(self, signal: InputSettings) -> float:
        return compute_input_gain(signal, self.channel)

    def _convert_values(self, values: np.ndarray) -> np.ndarray:
        return values

    def encode(self, chunk: Chunk, times: np.ndarray) -> Observations:
        observations = np.full((len(times), 1 + len(self.series)), np.nan)
        observations[:, 0] = chunk.flags[:, self.columns[0]]
        observations[:, 1] = self._convert_values(chunk.values[:, self.columns[0]] * self._gain)
        return slice(None), observations


class SkinEncoder(ValueEncoder):
    """The logarithm of skin conductance, so that its changes are relative to its level."""

    series = ("level",)

    def _convert_values(self, values: np.ndarray) -> np.ndarray:
        return np.log(np.abs(values) + 0.02)


class DeviceHeartRateEncoder(ValueEncoder):
    """The logarithm of a device's own heart rate per minute. It has no variability."""

    series = ("rate", "variability")
    dropout_reason = NO_HEARTBEAT
    valid_range = HEART_RATE_RANGE

    def _compute_gain(self, signal: InputSettings) -> float:
        if not (gain := get_conversion_factor(self.channel.unit.strip(), "1/min")):
            raise InputError(
                f"Channel {self.channel.name!r} is in {self.channel.unit!r}, which cannot be converted to a rate "
                f"per minute for {signal.name}. Set the channel's unit and scale."
            )
        return gain

    def _convert_values(self, values: np.ndarray) -> np.ndarray:
        low, high = self.valid_range
        return np.log(np.where((low <= values) & (values <= high), values, np.nan))


class DeviceBreathingRateEncoder(DeviceHeartRateEncoder):
    """The logarithm of a device's own breathing rate per minute. It has no depth."""

    series = ("rate", "depth")
    dropout_reason = NO_BREATHS
    valid_range = (1.0, 120.0)


def find_eye_columns(stream: Stream) -> dict[GazeRole, list[int]]:
    """Return the columns of each quantity of an eye tracker. All are empty for another stream."""
    if stream.dtype == TEXT:
        return {role: [] for role in _GAZE_ROLES}
    return find_gaze_columns(stream, merge_gaze_settings(stream, None))


def get_position_unit(stream: Stream, column: int) -> str:
    """Return the unit of the point of gaze whose x is in `column`, or "" if nothing states it."""
    return merge_gaze_settings(stream, None).units or get_gaze_unit(stream.channels[column]) or ""


class EyeEncoder(Encoder):
    """The base of the encoders that merge both eyes of an eye tracker."""

    state_fields = ("_time", "_merge_state")
    invalid_flags = fatal_flags = PAUSED
    dropout_reason = TRACKING_LOST

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        self.max_dropout = MAX_TRACKING_LOSS
        roles: Mapping[GazeRole, list[int]] = find_eye_columns(stream)
        self._column_table = np.array([[*roles[role], -1, -1][:2] for role in _GAZE_ROLES])
        self._min_confidence = float(merge_gaze_settings(stream, None).min_confidence)
        self.position_unit = get_position_unit(stream, roles["x"][0]) if roles["x"] else ""
        self._axes = np.array([_GAZE_AXES.get(self.position_unit, _PIXEL_AXIS)] * 2)
        self._time = np.full(1, -math.inf)
        self._merge_state = np.zeros((3, gaze_events.MERGE_FIELD_COUNT))

    def merge_eyes(self, chunk: Chunk) -> np.ndarray:
        """Return shape (3, samples): x and y in the tracker's coordinates and pupil size, with NaN where lost."""
        settings = self._column_table, self._min_confidence, self._axes
        points = gaze_events.compute_points(*chunk[:3], *settings, self._time, self._merge_state)[1:]
        points[:2] += self._axes[0, 0]
        return points


class GazeEncoder(EyeEncoder):
    """The point of gaze, whether it is lost, and whether it is nearest to each zone's centre."""

    def __init__(self, signal: InputSettings, stream: Stream, columns: list[int]) -> None:
        super().__init__(signal, stream, columns)
        if self.position_unit and signal.unit and self.position_unit != signal.unit:
            raise InputError(
                f"Gaze of {stream.name!r} is in {self.position_unit}, which cannot be converted to the training "
                f"unit, {signal.unit}. Send it in {signal.unit}, or train on {self.position_unit}."
            )
        self.series = list_gaze_series(len(signal.zones))
        self._zones = np.array(signal.zones, float).reshape(-1, 2)

    def encode(self, chunk: Chunk, times: np.ndarray) -> Observations:
        x, y, _ = self.merge_eyes(chunk)
        observations, is_lost = np.zeros((len(times), 1 + len(self.series))), np.isnan(x)
        observations[:, 0] = chunk.flags[:, self.columns[0]]
        observations[:, 1], observations[:, 2], observations[:, 3] = x, y, is_lost
        if len(self._zones):
            distances = (x[:, None] - self._zones[:, 0]) ** 2 + (y[:, None] - self._zones[:, 1]) ** 2
            observations[np.arange(len(times)), 4 + distances.argmin(axis=1)] = ~is_lost
        return slice(None), observations


def list_gaze_series(zone_count: int) -> tuple[str, ...]:
    """Return the names of the series of gaze with `zone_count` zones."""
    return "x", "y", "lost", *(f"zone{index + 1}" for index in range(zone_count))


class PupilEncoder(EyeEncoder):
    """The logarithm of pupil size. A model uses only its changes, so its unit does not matter."""

    series = ("size",)

    def encode(self, chunk: Chunk, times: np.ndarray) -> Observations:
        sizes = self.merge_eyes(chunk)[2]
        sizes = np.log(np.where(sizes > 0, sizes, np.nan))
        return slice(None), np.column_stack((chunk.flags[:, self.columns[0]], sizes))
