"""The format of a table of device profiles, and the loading of the built-in table and a lab's own."""

import os
import re
from functools import cache
from pathlib import Path

import msgspec

from ...core.errors import InputError, format_suggestion
from ...core.toml_settings import build_settings, check_format_version, read_toml
from ...dsp.gaze.channels import GazeSettings
from ..settings import ChannelSettings, ConfiguredKind
from ..simulator.quantities import QUANTITIES

VERSION = 1
BUILT_IN_PATH = Path(__file__).with_name("profiles.toml")
SYSTEM_PATH = Path("/etc/pilotd/profiles.toml")


def _check_patterns(*patterns: str | None) -> None:
    for pattern in filter(None, patterns):
        try:
            re.compile(pattern)
        except re.error as error:
            raise InputError(f"{pattern!r} is not a regular expression ({error}). Correct it.") from None


class StreamMatch(msgspec.Struct, frozen=True):
    """Conditions that a stream must all meet. Each text is a regular expression."""

    name: str | None = None
    type: str | None = None
    description: str | None = None
    """It is searched for in the sender's `<desc>` XML."""
    rate: float | None = None
    """The nominal rate in Hz."""
    channels: list[str] = []
    """Each must match the label of at least one channel."""

    def __post_init__(self) -> None:
        if not (self.name or self.type or self.description or self.channels):
            raise InputError("It would match every stream. Set name, type, description or channels.")
        _check_patterns(self.name, self.type, self.description, *self.channels)


class ChannelRule(ChannelSettings, frozen=True):
    """What a profile states about a channel, in addition to the keys of a source's `channels`."""

    default_unit: str | None = None
    """The unit if the sender states none."""
    quantity: str | None = None
    """A key of `QUANTITIES`. It gives the kind and the name, and the unit to convert to."""

    def __post_init__(self) -> None:
        if self.quantity is not None and self.quantity not in QUANTITIES:
            suggestion = format_suggestion(self.quantity, QUANTITIES)
            raise InputError(f"quantity {self.quantity!r} is not known. {suggestion}")


class Profile(msgspec.Struct, frozen=True):
    """One device or export format. docs/reference/profiles.md describes the keys."""

    name: str
    match: StreamMatch | list[StreamMatch]
    channels: dict[str, ConfiguredKind | ChannelRule] = {}
    default_kind: ConfiguredKind | None = None
    irregular: bool = False
    gaze: GazeSettings | None = None
    ignored_columns: str | None = None
    note: str = ""

    def __post_init__(self) -> None:
        _check_patterns(self.ignored_columns, *self.channels)


class _ProfileTable(msgspec.Struct, frozen=True):
    version: int
    profile: list[Profile] = []


def list_profile_paths() -> list[Path]:
    """Return the tables in order of precedence: `$PILOTD_PROFILES` or the user's and the system's, then built-in."""
    if (paths := os.environ.get("PILOTD_PROFILES")) is not None:
        return [*(Path(path) for path in paths.split(os.pathsep) if path), BUILT_IN_PATH]
    home = os.path.expanduser("~")  # noqa: PTH111 (Path.home raises for a service user without a home)
    user_path = Path(os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config", "pilotd/profiles.toml")
    return [*(path for path in (user_path, SYSTEM_PATH) if path.exists()), BUILT_IN_PATH]


def load_profiles() -> list[Profile]:
    """Return all profiles in order of precedence. One replaces any later one of the same name."""
    profiles: dict[str, Profile] = {}
    for path in list_profile_paths():
        for profile in _read_table(path):
            profiles.setdefault(profile.name, profile)
    return list(profiles.values())


@cache
def _read_table(path: Path) -> list[Profile]:
    table = read_toml(path)
    try:
        check_format_version(table, VERSION)
        return build_settings(_ProfileTable, table, "").profile
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
