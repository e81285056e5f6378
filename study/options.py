"""Options as dataclass fields, from which the commands build their flags. It imports nothing heavy."""

import dataclasses
import enum
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import msgspec

from ..core.control_scale import parse_control_scales
from ..core.errors import InputError


@dataclass(frozen=True)
class Option:
    """Describes a field of an options type, as in `Annotated[int, Option("Trees.", min=1)]`."""

    help: str = ""
    metavar: str | None = None
    min: float | None = None
    max: float | None = None
    commands: tuple[str, ...] | None = None
    """The commands that take it, such as ("evaluate",). By default all do."""
    has_flag: bool = True
    """False for an option that only Python can give, such as an object."""


class OptionField(NamedTuple):
    """A field of an options type."""

    value_type: Any
    default: Any
    option: Option


class LabelSource(enum.StrEnum):
    """The values of `--labels`."""

    TABLE = "table"
    MARKERS = "markers"
    TASKS = "tasks"
    CONTROLS = "controls"
    EVENTS = "events"


class NumericTask(enum.StrEnum):
    """The values of `--task`."""

    CLASSIFICATION = "classification"
    REGRESSION = "regression"


CONTROL_SCALE_OPTION = Option(
    "A control axis's full deflection, in its unit. Default: 1, or 100 for percent. Repeatable.", "NAME=VALUE"
)


@dataclass(frozen=True)
class MethodOptions:
    """The base class of every method's options. Each field needs a default."""

    seed: Annotated[int, Option(min=0, commands=("train", "evaluate"))] = 0
    folds: Annotated[int, Option(min=2, max=1000, commands=("evaluate",))] = 5


@dataclass(frozen=True)
class LabelOptions(MethodOptions):
    """For methods that take labels from a manifest or from the recordings."""

    labels: Annotated[
        LabelSource | None,
        Option("The manifest's intervals, markers, panel trials, or a forecast of controls or events."),
    ] = None
    marker: Annotated[
        list[str] | None,
        Option("What a marker starts; nothing ends it. For events: what to forecast, with *.", "TEXT=LABEL"),
    ] = None
    control_scale: Annotated[list[str] | None, CONTROL_SCALE_OPTION] = dataclasses.field(
        default=None, kw_only=True
    )


@dataclass(frozen=True)
class ScoreOptions(LabelOptions):
    """The options of `score`. Those that are not given take their values from the model's training."""

    horizon: Annotated[float, Option("Seconds. Default: the model's.", min=0.1, max=60)] = 2.0


TASK_OPTION = Option("What numeric labels are. Default: regression, unless they are a few whole numbers.")


def format_flag(field_name: str) -> str:
    """Return the command-line flag of an option, such as "--min-valid" for `min_valid`."""
    return "--" + field_name.replace("_", "-")


def split_names(text: str) -> list[str]:
    """Return the lower-case names in a list that is separated by commas or spaces."""
    return text.lower().replace(",", " ").split()


@cache
def get_option_fields(options_type: type[MethodOptions], command: str) -> dict[str, OptionField]:
    """Return the fields of `options_type` that `command` takes, by name."""
    fields, defaults = {}, options_type()
    hints = get_type_hints(options_type, include_extras=True)
    for name in (field.name for field in dataclasses.fields(options_type)):
        hint = hints[name]
        value_type, *metadata = get_args(hint) if get_origin(hint) is Annotated else [hint]
        option = next((item for item in metadata if isinstance(item, Option)), Option())
        if option.commands is None or command in option.commands:
            fields[name] = OptionField(value_type, getattr(defaults, name), option)
    return fields


def create_options[T: MethodOptions](options_type: type[T], command: str, values: Mapping[str, Any]) -> T:
    """Convert `values` to the types of their fields. Raise `InputError` for an unknown or invalid one."""
    fields, converted = get_option_fields(options_type, command), {}
    for name, value in values.items():
        if value is None and name in fields:
            continue
        flag = format_flag(name)
        if name not in fields:
            flags = ", ".join(map(format_flag, fields))
            raise InputError(f"{command} has no option {flag}. Choose from {flags}.")
        value_type, _, option = fields[name]
        converted[name] = value = convert_value(flag, _format_collection(value, value_type), value_type)
        if value is not None and option.min is not None and not value >= option.min:
            raise InputError(f"{flag} {value} is out of range. Give at least {option.min}.")
        if value is not None and option.max is not None and value > option.max:
            raise InputError(f"{flag} {value} is out of range. Give at most {option.max}.")
    parse_control_scales(converted.get("control_scale"))  # Raises before any recording is read.
    return options_type(**converted)


def _format_collection(value: Any, value_type: Any) -> Any:
    """Return a Python collection in the form of its flag: "a,b" for names, and a list of "KEY=VALUE" for pairs."""
    if value_type is str and isinstance(value, Collection) and not isinstance(value, str | Mapping):
        return ",".join(sorted(map(str, value)) if isinstance(value, Set) else map(str, value))
    if list[str] in (value_type, *get_args(value_type)):
        if isinstance(value, Mapping):
            return [f"{key}={'' if item is None else item}" for key, item in value.items()]
        return [value] if isinstance(value, str) else value
    return value


def convert_value(name: str, value: Any, value_type: Any) -> Any:
    """Return `value` as `value_type`, or raise `InputError` for the option called `name`."""
    if hasattr(value, "tolist"):  # A NumPy or pandas value.
        value = value.tolist()
    try:
        return msgspec.convert(value, value_type, strict=False, dec_hook=_convert_path)
    except (msgspec.ValidationError, TypeError) as error:
        raise InputError(f"{name} {value!r} is invalid: {error}.") from None


def _convert_path(value_type: type, value: Any) -> Any:
    return Path(value) if value_type is Path else value
