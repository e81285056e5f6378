"""Builds typed settings from TOML tables, with errors that name the key."""

import tomllib
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, cast, get_args, get_origin

import msgspec

from .errors import InputError, format_suggestion

MAX_FILE_BYTES = 2**20


def read_toml(path: Path) -> dict[str, Any]:
    """Return the tables of the UTF-8 TOML file `path`. Raise `InputError` if it is unreadable or invalid."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MB. Is it the right settings file?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text goes in quotes, and each key appears once."
        ) from None


def check_format_version(table: dict[str, Any], supported_version: int) -> None:
    """Raise `InputError` if the key `version` of `table` is no integer, or exceeds `supported_version`."""
    for key, value in table.items():
        if key.lower() == "version" and (version := build_settings(int, value, key)) > supported_version:
            raise InputError(
                f"version = {version} (expected at most {supported_version}) needs a newer pilotd. Upgrade pilotd."
            )


def build_settings(annotation: Any, value: Any, key: str) -> Any:
    """Convert the TOML `value` to the type `annotation`. `key` is its dotted path, for error messages.

    Keys are the structs' encoded field names. They and `Literal` strings may be in any letter case.
    """
    is_union = get_origin(annotation) in (Union, UnionType)
    for option in get_args(annotation) if is_union else (annotation,):
        origin, arguments = get_origin(option), get_args(option)
        if origin is Annotated and callable(arguments[-1]):  # It returns choices that plug-ins extend.
            origin, arguments = Literal, cast(tuple[str, ...], arguments[-1]())
        if isinstance(value, dict) and isinstance(option, type) and issubclass(option, msgspec.Struct):
            return _build_struct(option, value, key)
        if isinstance(value, dict | list) and origin is Annotated:
            value = build_settings(arguments[0], value, key)  # Its limits are checked below.
        if isinstance(value, dict) and origin is dict:
            return {name: build_settings(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, list) and origin is list:
            return [build_settings(arguments[0], item, f"{key}[{n}]") for n, item in enumerate(value, 1)]
        if isinstance(value, str) and origin is Literal and isinstance(arguments[0], str):
            if value.lower() not in arguments:
                raise InputError(f"{key}: {value!r} is not known. {format_suggestion(value, arguments)}")
            return value.lower()
        if option is NoneType and value is None:
            return None
    try:
        return msgspec.convert(value, annotation, strict=False)
    except msgspec.ValidationError as error:
        expectation = str(error).replace(" | null", "").replace("`object", "`table")
        expectation = expectation.replace("`str", "`string")
        raise InputError(f"{key} = {value!r} does not fit. {expectation}.") from None


def _build_struct(struct: type[msgspec.Struct], table: dict[str, Any], key: str) -> msgspec.Struct:
    fields = {field.encode_name: field for field in msgspec.structs.fields(struct)}
    prefix = f"{key}." if key else ""
    values = {}
    for raw_name, value in table.items():
        name = raw_name.lower()
        if name not in fields:
            raise InputError(f"{prefix}{raw_name} is not a known key. {format_suggestion(raw_name, fields)}")
        if name in values:
            raise InputError(f"{prefix}{raw_name} appears twice. Keep one.")
        values[name] = build_settings(fields[name].type, value, prefix + name)
    for name, field in fields.items():
        if field.required and name not in values:
            raise InputError(f"{prefix}{name} is missing. Add it.")
    try:
        return struct(**{fields[name].name: value for name, value in values.items()})
    except InputError as error:
        raise InputError(f"{key}: {error}" if key else str(error)) from None
