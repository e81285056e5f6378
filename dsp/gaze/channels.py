"""Converts an eye tracker's channels to one point of gaze in degrees, and one pupil size."""

import math
from typing import Literal, get_args

import msgspec
import numpy as np

from ...bus.messages import GazeLayout
from ...bus.streams import Stream
from ...core.errors import InputError
from ...kernels import gaze_events as kernel
from ..state import Stateful
from .channel_names import (
    GazeRole,
    GazeUnit,
    get_eye_side,
    get_gaze_role,
    get_gaze_unit,
    get_stated_gaze_role,
    split_words,
)

GazeFrame = Literal["screen", "surface", "head"]
Pair = tuple[float, float]
Box = tuple[float, float, float, float]
ChannelNames = str | tuple[str, str]
"""One channel, or the left eye's and the right eye's."""

SCREEN_VIEW = (44.0, 26.0)
"""The nominal degrees of a screen or surface of unknown geometry: a 24-inch monitor at 65 cm."""
SCREEN_PIXELS = (1920.0, 1080.0)
RESOLUTION_ROLE = "pixels_per_degree"
CORE_VIEW = (103.0, 54.0)
NEON_VIEW, NEON_PIXELS = (103.0, 77.0), (1600.0, 1200.0)
MAX_OFFSET = 2.5
"""Widths or heights from the centre. A point further out is a code for a lost eye, or in other units."""

_ROLE_BY_FLAG: dict[GazeRole, GazeRole] = {"valid": "x", "confidence": "x", "pupil_valid": "pupil"}
"""The role whose samples each flag validates."""
_HEAD_FRAME_ERROR = (
    "areas need gaze on a screen or tracked surface, and this is in the head frame, where a box moves with the "
    "head and does not stay on an instrument. Remove the areas, or send gaze mapped onto a surface and set "
    'frame = "surface".'
)


class GazeArea(msgspec.Struct, frozen=True, omit_defaults=True):
    """A rectangular area of interest."""

    box: Box
    """Left, top, right and bottom, in the stream's own coordinates."""
    unscanned: float | None = None
    """Seconds without gaze in it before an alert."""


class GazeSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    """A source's `gaze` table. docs/reference/gaze.md describes the keys."""

    x: ChannelNames | None = None
    y: ChannelNames | None = None
    confidence: ChannelNames | None = None
    pupil: ChannelNames | None = None
    units: GazeUnit | None = None
    pixels: Pair | None = None
    size: Pair | None = None
    distance: float | None = None
    """In the same unit as `size`."""
    field_of_view: Pair | None = None
    frame: GazeFrame | None = None
    min_confidence: float = 0.6
    areas: dict[str, Box | GazeArea] = {}

    def __post_init__(self) -> None:
        if type(self.x) is not type(self.y):
            raise InputError(f"x and y go together: x={self.x!r}, y={self.y!r}. Name one or two for each.")
        if (self.size is None) != (self.distance is None):
            raise InputError("size and distance go together. Give both in one unit, or field_of_view alone.")
        if self.size and self.field_of_view:
            raise InputError("size and field_of_view are mutually exclusive. Keep one.")
        for key in ("pixels", "size", "distance", "field_of_view"):
            _check_range(key, getattr(self, key), 180 if key == "field_of_view" else math.inf)
        if not math.isfinite(self.min_confidence):
            raise InputError(f"min_confidence must be finite, such as 0.6, not {self.min_confidence}.")
        if self.areas and self.frame == "head":
            raise InputError(_HEAD_FRAME_ERROR)
        for name, area in self.get_areas().items():
            _check_range(f"areas.{name}.unscanned", area.unscanned, math.inf)
            left, top, right, bottom = box = area.box
            if not all(map(math.isfinite, box)) or left >= right or top == bottom:
                raise InputError(f"areas.{name} {box} encloses nothing. Give [left, top, right, bottom].")

    def get_areas(self) -> dict[str, GazeArea]:
        """Return `areas`, with each bare box expanded to an area."""
        return {name: box if isinstance(box, GazeArea) else GazeArea(box) for name, box in self.areas.items()}


def merge_gaze_settings(stream: Stream, settings: GazeSettings | None) -> GazeSettings:
    """Return `settings`, with each key that they do not set taken from the profile of `stream`."""
    defaults = msgspec.convert(stream.profile.gaze if stream.profile else {}, GazeSettings)
    if settings is None:
        return defaults
    values = {key: getattr(settings, key) for key in msgspec.to_builtins(settings)}
    if settings.frame and defaults.frame not in (None, settings.frame):
        return settings  # The profile's geometry describes another frame.
    if settings.size or settings.field_of_view:
        defaults = msgspec.structs.replace(defaults, size=None, distance=None, field_of_view=None)
    return GazeSettings(**msgspec.structs.asdict(defaults) | values)


def _check_range(key: str, value: Pair | float | None, limit: float) -> None:
    if value is not None and not all(0 < number < limit for number in np.ravel(value)):
        upper_bound = "finite" if math.isinf(limit) else f"below {limit}"
        raise InputError(f"{key} must be above 0 and {upper_bound}, not {value}.")


class GazeConverter(Stateful):
    """Merges both eyes of `stream` into one point of gaze. Raises `InputError` if `settings` do not fit it.

    Angles are from the centre of the screen or camera, and increase with the stream's coordinates. Without
    `has_geometry` they are on a nominal scale, which serves to classify samples and to find areas.
    """

    state_fields = ("_time", "_merge_state")

    def __init__(self, stream: Stream, settings: GazeSettings) -> None:
        self.columns = find_gaze_columns(stream, settings)
        """For each role, the column of each eye that has one."""
        if not self.columns["x"]:
            raise InputError(
                f"Stream {stream.name!r} has no channels known as the x and y of gaze. "
                'Name them in its gaze table, as x = "..." and y = "...".'
            )
        x = stream.channels[self.columns["x"][0]]
        units = settings.units or get_gaze_unit(x) or ("pixels" if _is_neon(stream) else None)
        if units is None:
            raise InputError(
                f"Stream {stream.name!r} does not say what unit {x.name!r} is in. "
                'In its gaze table, set units to "pixels", "normalised" or "degrees".'
            )
        self.units: GazeUnit = units
        self.frame: GazeFrame = settings.frame or _guess_frame(stream, x.name)
        if settings.areas and self.frame == "head":
            raise InputError(f"Stream {stream.name!r}: {_HEAD_FRAME_ERROR}")
        has_view = units == "degrees" or bool(settings.size or settings.field_of_view)
        self.has_geometry = has_view or stream.profile is None
        """Whether the angles are published. A stream with no `profile` takes the nominal scale as its geometry."""
        columns = [
            column for column, channel in enumerate(stream.channels) if channel.role == RESOLUTION_ROLE
        ]
        self.resolution_columns = columns if units == "pixels" and not self.has_geometry else []
        """The columns in which the tracker sends its pixels per degree, if no geometry is configured."""
        self.has_centre = settings.pixels is not None
        self._axes = self._compute_axes(stream, settings)
        boxes = {name: area.box for name, area in settings.get_areas().items()}
        self.areas = {name: self._convert_box(name, box) for name, box in boxes.items()}
        """Each area's box in degrees."""
        self.layout = self._create_layout(stream, settings, boxes)
        self._column_table = np.array([[*self.columns[role], -1, -1][:2] for role in get_args(GazeRole)])
        self._min_confidence = float(settings.min_confidence)
        self._time = np.full(1, -math.inf)
        self._merge_state = np.zeros((3, kernel.MERGE_FIELD_COUNT))

    def process(self, times: np.ndarray, values: np.ndarray, flags: np.ndarray) -> np.ndarray:
        """Return shape (4, samples): time, x and y in degrees, and pupil size, with NaN where they are lost."""
        settings = self._column_table, self._min_confidence, self._axes
        return kernel.compute_points(times, values, flags, *settings, self._time, self._merge_state)

    def compute_scale_correction(self, sample: np.ndarray) -> float | None:
        """Return true degrees per nominal degree at `sample`, shape (channels,), or None if it states no resolution."""
        resolutions = sample[self.resolution_columns]
        if not len(resolutions) or not 0 < resolutions.min() <= resolutions.max() < math.inf:
            return None
        return float(1 / (resolutions.mean() * self._axes[0, 1]))

    def _compute_axes(self, stream: Stream, settings: GazeSettings) -> np.ndarray:
        """Return a row for each axis, as `kernel.convert_to_degrees` takes it."""
        if self.units == "degrees":
            return np.array([[0.0, 1.0, 0.0, 360.0]] * 2)
        is_worn = self.frame == "head"
        is_neon = is_worn and _is_neon(stream)
        pixels = settings.pixels or (NEON_PIXELS if is_neon else None)
        if pixels is None and self.units == "pixels" and not self.has_geometry:
            pixels = SCREEN_PIXELS
        extent = pixels if self.units == "pixels" else (1.0, 1.0)
        if extent is None:
            raise InputError(
                f"Stream {stream.name!r} gives gaze in pixels, but not how many the picture has. "
                "In its gaze table, set pixels = [width, height], and field_of_view or size and distance."
            )
        view = settings.field_of_view
        if settings.size and settings.distance:
            view = 2 * np.degrees(np.arctan(np.array(settings.size) / 2 / settings.distance))
        elif view is None and is_worn:
            is_core = _is_pupil_core(stream.channels[self.columns["x"][0]].name)
            if self.has_geometry and not (is_neon or is_core):
                raise InputError(
                    f"Stream {stream.name!r} comes from a scene camera that is not known. "
                    "In its gaze table, set field_of_view = [across, down] in degrees."
                )
            view = NEON_VIEW if is_neon else CORE_VIEW
        # A wide-angle camera has about as many pixels to a degree at its edge as at its centre. A screen has more.
        span = np.array(SCREEN_VIEW if view is None else view, float)
        is_tangent = not (is_worn or self.resolution_columns)
        if is_tangent:
            span = 2 * np.tan(np.radians(span / 2))
        if view is None and pixels:
            span[1] = span[0] * pixels[1] / pixels[0]
        size = np.array(extent, float)
        return np.column_stack([size / 2, span / size, [is_tangent] * 2, MAX_OFFSET * size])

    def _create_layout(self, stream: Stream, settings: GazeSettings, boxes: dict[str, Box]) -> GazeLayout:
        if self.units == "degrees":
            width, height = settings.field_of_view or (NEON_VIEW if self.frame == "head" else SCREEN_VIEW)
            left, top, right, bottom = -width / 2, -height / 2, width / 2, height / 2
        else:
            left, top, (right, bottom) = 0.0, 0.0, (2 * self._axes[:, 0]).tolist()
        y_name = stream.channels[self.columns["y"][0]].name
        is_y_up = _is_pupil_core(y_name) or "elevation" in split_words(y_name)
        if is_y_up or any(box[1] > box[3] for box in boxes.values()):
            top, bottom = bottom, top
        eyes = list(zip(self.columns["x"], self.columns["y"], strict=True))
        return GazeLayout(eyes=eyes, view=[left, top, right, bottom], areas=boxes)

    def _convert_box(self, name: str, box: Box) -> list[float]:
        angles = [kernel.convert_to_degrees(float(edge), self._axes[i % 2]) for i, edge in enumerate(box)]
        if any(map(math.isnan, angles)):
            raise InputError(
                f"The area {name!r} lies far outside the picture. Give its box in {self.units} units."
            )
        left, top, right, bottom = angles
        return [left, min(top, bottom), right, max(top, bottom)]


def find_gaze_columns(stream: Stream, settings: GazeSettings) -> dict[GazeRole, list[int]]:
    """Return up to two columns for each role, the left eye's first. Those of x are empty if there is no gaze."""
    channels = stream.channels
    gaze_columns = [column for column, channel in enumerate(channels) if channel.kind == "gaze"]
    columns: dict[GazeRole, list[int]] = {}
    for role in get_args(GazeRole):
        matches = [column for column in gaze_columns if get_gaze_role(channels[column]) == role]
        # True angles and millimetres need no knowledge of the camera, so they are preferred.
        preferred = {"mm", "3"} if role == "pupil" else {"azimuth", "elevation"}
        best = [i for i in matches if preferred & split_words(channels[i].name, channels[i].unit)]
        matches = [i for i in matches if get_stated_gaze_role(channels[i])] or best or matches
        sides = [get_eye_side(channels[column]) for column in matches]
        if names := getattr(settings, role, None):
            columns[role] = list(map(stream.find_column, [names] if isinstance(names, str) else names))
        elif 0 in sides and 1 in sides:
            columns[role] = [matches[sides.index(0)], matches[sides.index(1)]]
        else:
            columns[role] = matches[: 2 if role == "pupil" else 1]
    if not columns["x"] and _is_neon(stream) and len(gaze_columns) >= 2:
        columns["x"], columns["y"] = gaze_columns[:1], gaze_columns[1:2]
    if len(columns["x"]) != len(columns["y"]):
        columns["x"] = columns["y"] = []
    for flag_role, role in _ROLE_BY_FLAG.items():
        if len(columns[flag_role]) == 1:
            columns[flag_role] *= 2
        elif len(columns[flag_role]) == 2 and len(columns[role]) == 1:
            # Neither eye's flag applies to a point that the tracker has already merged.
            side = get_eye_side(channels[columns[role][0]])
            columns[flag_role] = [] if side is None else [columns[flag_role][side]]
    return columns


def _is_neon(stream: Stream) -> bool:
    """Return whether `stream` comes from a Pupil Labs Neon."""
    return "neon" in split_words(stream.name)


def _is_pupil_core(channel_name: str) -> bool:
    """Return whether `channel_name` is that of a coordinate from a Pupil Core."""
    return {"norm", "pos"} <= split_words(channel_name)


def _guess_frame(stream: Stream, x_name: str) -> GazeFrame:
    """Return the reference frame that the names of `stream` and its x channel suggest."""
    sender, x_words = split_words(stream.name), split_words(x_name)
    if (sender | x_words) & {"surface", "surfaces"}:
        return "surface"
    is_glasses = sender & {"neon", "glasses"} or ("pupil" in sender and sender & {"labs", "invisible"})
    return "head" if is_glasses or _is_pupil_core(x_name) or "azimuth" in x_words else "screen"
