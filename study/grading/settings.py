"""The grading settings: a library's `grading.toml`, overridden by options. The fields are its keys."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ...core.errors import InputError, format_suggestion
from ...core.toml_settings import read_toml

SETTINGS_FILE = "grading.toml"
PositiveFloat = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class ExerciseSelection(msgspec.Struct, frozen=True):
    """The settings that select the time spans and columns of a file's exercises."""

    start: str = "start:"
    """The prefix of a marker that starts an exercise. The rest of the marker is the task name."""
    end: str = "end:"
    when: str = ""
    """A condition that replaces the markers, such as "height < 500 and airspeed > 40"."""
    last: PositiveFloat | None = None
    """Keep only this many seconds at the end of each exercise."""
    parameters: tuple[str, ...] = ()
    """Names or glob patterns such as "E1_*". Empty means all but metadata and coordinates."""
    exclude: tuple[str, ...] = ()
    rate: PositiveFloat | None = None
    time_column: str | None = None


class GradingSettings(ExerciseSelection, frozen=True):
    """The exercise selection, and the settings of the comparison."""

    normal: tuple[str, ...] = ()
    """The labels of the normal flights. By default they are inferred from the label text."""
    preset: Literal["default", "published"] = "default"
    metric: Literal["wavelet", "eigen"] = "wavelet"
    course: Literal["auto", "shared", "free"] = "auto"
    """Whether the normal flights follow one path, as in a traffic pattern."""
    false_alarm_rate: Annotated[float, msgspec.Meta(gt=0, le=0.5)] = 0.05
    danger: dict[str, tuple[float, float]] = {}
    """By parameter, the range (low, high) whose entry probability is forecast."""

    def get_selection(self) -> ExerciseSelection:
        """Return only the settings that affect how a file is read."""
        return ExerciseSelection(*(getattr(self, name) for name in ExerciseSelection.__struct_fields__))


def read_grading_settings(directory: Path, overrides: dict[str, Any]) -> GradingSettings:
    """Read `grading.toml` in `directory`, if it exists, and apply the `overrides` that are not None."""
    path, keys = directory / SETTINGS_FILE, GradingSettings.__struct_fields__
    values = read_toml(path) if path.is_file() else {}
    values |= {key: value for key, value in overrides.items() if value is not None}
    for key, value in values.items():
        if key not in keys:
            raise InputError(f"{path}: {key!r} is not a setting. {format_suggestion(key, keys)}")
        try:
            msgspec.convert({key: value}, GradingSettings)
        except msgspec.ValidationError as error:
            raise InputError(f"{key} = {value!r}: {error}. Correct the option, or {path}.") from None
    return msgspec.convert(values, GradingSettings)
