"""Reads the ASC text that SR Research's edf2asc makes of an EyeLink recording."""

import dataclasses
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ....bus.streams import MAX_RATE, Channel, Stream
from ....core.errors import InputError
from ..recording import Block, Recording, Track
from ..spool import TrackSpool
from ..unpacked_size import check_unpacked_size
from .text import parse_rows, read_line_blocks
from .tracks import check_marker_count, create_marker_tracks

MAX_RATES = 8
MAX_BLOCKS = 20_000
MAX_MESSAGE_LENGTH = 256

_EYES = ("left", "right")
_NUMBER = r"-?\d{1,12}(?:\.\d+)?"
_MESSAGE = re.compile(rf"MSG\s+({_NUMBER})\s+(?:(-?\d{{1,7}})[ \t]+(?=[^\d\s.-]))?(\S.*)")
"""The time and an optional offset to subtract from it, both in ms, and the text."""
_PORT_EVENT = re.compile(rf"(INPUT|BUTTON)\s+({_NUMBER})\s+([1-9].*)")
_SETTING = re.compile(
    r"(?:!CMD \d+ )?(GAZE_COORDS|DISPLAY_COORDS|screen_phys_coords|screen_distance)\b(.*)", re.IGNORECASE
)
_RESOLUTION = re.compile(rf"\bRES\s+({_NUMBER})\s+({_NUMBER})")
_RATE = re.compile(rf"\bRATE\s+({_NUMBER})")


@dataclasses.dataclass(frozen=True)
class _Screen:
    """The mapping of pixels to degrees. Each array is (x, y)."""

    centre: np.ndarray
    scale: np.ndarray
    """Per pixel: the tangent of the angle if `is_tangent`, or else degrees."""
    is_tangent: bool

    def convert_to_degrees(self, pixels: np.ndarray) -> np.ndarray:
        offsets = (pixels - self.centre) * self.scale
        return np.degrees(np.arctan(offsets)) if self.is_tangent else offsets


def read_eyelink(path: Path) -> Recording:
    """Return a track of gaze for each rate, and one of messages, in seconds on the tracker's clock."""
    check_unpacked_size(path)
    parser = _AscParser(path)
    for first_number, lines in read_line_blocks(path):
        parser.parse_lines(first_number, lines)
    if not parser.spools:
        raise InputError(
            f"{path}: it has no EyeLink samples under a SAMPLES line. "
            "Convert the EDF with edf2asc, with both samples and events."
        )
    if parser.rate:
        parser.warnings.append("its last block has no END line. If the file is truncated, convert it again.")
    if not (screen := parser.create_screen()):
        parser.warnings.append(
            "it lacks the screen's coordinates or its pixels per degree, so gaze is in pixels only. "
            "Set pixels, size and distance in the source's gaze table."
        )
    tracks = [parser.create_track(rate, screen) for rate in parser.spools]
    return Recording(
        path, "EyeLink ASC", tracks + create_marker_tracks("messages", parser.markers), parser.warnings
    )


class _AscParser:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spools: dict[float, TrackSpool] = {}
        """By rate: x and y in pixels and the pupil size of the left eye, and then of the right."""
        self.markers: list[tuple[float, str]] = []
        self.warnings: list[str] = []
        self.rate = 0.0
        """Of the current block, in Hz; 0 between blocks."""
        self._block_count = 0
        self._eyes: list[int] = []
        self._tracked_eyes: dict[float, set[int]] = {}
        self._pupil_measure = "size"
        self._settings: dict[str, list[float]] = {}
        self._resolutions: list[tuple[float, float]] = []
        self._last_time = -math.inf
        self._line_numbers: list[int] = []
        self._sample_lines: list[str] = []

    def parse_lines(self, first_number: int, lines: list[str]) -> None:
        """Parse the next `lines`, of which the first has the number `first_number`."""
        for line_number, line in enumerate(lines, first_number):
            if not "0" <= line[0] <= "9":
                self._parse_record(line_number, line)
            elif self.rate and line[-1] == "\n":  # An unterminated sample may lack digits.
                self._line_numbers.append(line_number)
                self._sample_lines.append(line)
        self._flush_samples()
        check_marker_count(self.path, len(self.markers) + len(self._resolutions))

    def create_screen(self) -> _Screen | None:
        """Return the geometry from the screen's size and distance, else from the blocks' pixels per degree."""
        box = self._settings.get("gaze_coords") or self._settings.get("display_coords", [])
        if len(box) != 4 or box[2] <= box[0] or box[3] <= box[1]:
            return None
        corners = np.reshape(box, (2, 2))
        centre, pixel_counts = corners.mean(axis=0), corners[1] - corners[0] + 1
        edges, distances = (
            self._settings.get("screen_phys_coords", []),
            self._settings.get("screen_distance", []),
        )
        if len(edges) == 4 and distances and min(distances) > 0:
            size = np.abs(np.subtract(edges[2:], edges[:2]))
            # Two distances are those to the top and bottom edges. This is the median of that triangle.
            squared_distance = np.mean(np.square(distances)) - (size[1] / 2) ** 2 * (len(distances) > 1)
            if size.all() and squared_distance > 0:
                return _Screen(centre, size / pixel_counts / math.sqrt(squared_distance), True)
        return _Screen(centre, 1 / np.median(self._resolutions, axis=0), False) if self._resolutions else None

    def create_track(self, rate: float, screen: _Screen | None) -> Track:
        """Return the samples at `rate`. Angles precede pixels, since the gaze stage takes the first x and y."""
        eyes, spool = sorted(self._tracked_eyes[rate]), self.spools[rate]
        units = ("deg", "px") if screen else ("px",)
        names = [(f"{_EYES[eye]}_{axis}_{unit}", unit) for unit in units for eye in eyes for axis in "xy"]
        names += [(f"{_EYES[eye]}_pupil_{self._pupil_measure}", "a.u.") for eye in eyes]

        def read_blocks() -> Iterator[Block]:
            for timestamps, values in spool.read_blocks():
                pixels = [values[:, 3 * eye : 3 * eye + 2] for eye in eyes]
                angles = [screen.convert_to_degrees(point) for point in pixels] if screen else []
                yield (
                    timestamps,
                    np.column_stack([*angles, *pixels, *(values[:, 3 * eye + 2] for eye in eyes)]),
                )

        channels = tuple(Channel(name, "gaze", unit) for name, unit in names)
        stream = Stream("gaze" + f" {rate:g} Hz" * (len(self.spools) > 1), channels, rate, type="Gaze")
        return dataclasses.replace(spool.create_track(stream), blocks=read_blocks)

    def _create_error(self, line_number: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {line_number}: {message}")

    def _parse_record(self, line_number: int, line: str) -> None:
        if message := _MESSAGE.match(line):
            text = message[3].strip()[:MAX_MESSAGE_LENGTH]
            self.markers.append(((float(message[1]) - float(message[2] or 0)) / 1000, text))
            if setting := _SETTING.match(text):
                self._settings[setting[1].lower()] = list(map(float, re.findall(_NUMBER, setting[2])))
        elif event := _PORT_EVENT.match(line):
            label = " ".join([event[1], *event[3][:MAX_MESSAGE_LENGTH].split()])
            self.markers.append((float(event[2]) / 1000, label))
        elif line.startswith("PUPIL"):
            self._pupil_measure = "area" if "AREA" in line else "diameter"
        elif line.startswith("SAMPLES"):
            self._flush_samples()
            self._start_block(line_number, line)
        elif line.startswith("END"):
            self._flush_samples()
            self.rate = 0.0
            if (match := _RESOLUTION.search(line)) and min(pair := (float(match[1]), float(match[2]))) > 0:
                self._resolutions.append(pair)

    def _start_block(self, line_number: int, line: str) -> None:
        self._block_count += 1
        if self._block_count > MAX_BLOCKS:
            raise self._create_error(line_number, f"there are over {MAX_BLOCKS:,} blocks. Split the file.")
        words = line.split()
        if "GAZE" not in words:
            message = "the samples are not GAZE positions on the screen. Convert the EDF with edf2asc -sg."
            raise self._create_error(line_number, message)
        self._eyes = [eye for eye, name in enumerate(_EYES) if name.upper() in words]
        self.rate = float(match[1]) if (match := _RATE.search(line)) else 0.0
        if not self._eyes or not 1 <= self.rate <= MAX_RATE:
            message = f"expected LEFT or RIGHT, and a RATE of 1 to {MAX_RATE:g}. Convert the EDF again."
            raise self._create_error(line_number, message)
        self._tracked_eyes.setdefault(self.rate, set()).update(self._eyes)
        if len(self._tracked_eyes) > MAX_RATES:
            raise self._create_error(line_number, f"the blocks have over {MAX_RATES} rates. Split the file.")

    def _flush_samples(self) -> None:
        lines, line_numbers = self._sample_lines, self._line_numbers
        if not lines:
            return
        self._sample_lines, self._line_numbers = [], []
        rows = self._parse_samples(line_numbers, lines)
        times = rows[:, 0]
        previous_times = np.append(self._last_time, times[:-1])
        if not (is_valid := np.isfinite(times) & (times >= previous_times)).all():
            message = "the time goes back. Keep each recording in its own file."
            raise self._create_error(line_numbers[is_valid.argmin()], message)
        self._last_time = times.item(-1)
        if self.rate > 1000:  # Without edf2asc -ftime, two samples share each whole millisecond.
            times = times + (times == previous_times) * (1000 / self.rate)
        values = np.full((len(rows), 2, 3), np.nan)
        values[:, self._eyes] = rows[:, 1:].reshape(len(rows), -1, 3)
        # A lost eye has a pupil size of 0. Its position is ".", or the value of edf2asc -miss.
        values[values[:, :, 2] == 0] = np.nan
        if self.rate not in self.spools:
            self.spools[self.rate] = TrackSpool()
        self.spools[self.rate].append(times / 1000, values.reshape(-1, 6))

    def _parse_samples(self, line_numbers: list[int], lines: list[str]) -> np.ndarray:
        """Return the time and each eye's x, y and pupil size. Velocities, inputs and flags follow, and are ignored."""
        column_count = 1 + 3 * len(self._eyes)
        try:
            replaced = [line.replace(" .\t", " nan\t") for line in lines]
            return np.loadtxt(replaced, comments=None, usecols=range(column_count), ndmin=2)
        except ValueError:
            fields = (line.split()[:column_count] for line in lines)
            replaced = [" ".join("nan" if field == "." else field for field in row) for row in fields]
            return parse_rows(self.path, line_numbers, replaced, None, column_count)
