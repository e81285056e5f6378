"""Loads and validates the configuration file, with its drivers and models."""

import logging
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ...core.errors import InputError, format_suggestion
from ...core.extras import MissingPackageError
from ...core.toml_settings import build_settings, check_format_version
from ...drivers.registry import load_driver
from ...drivers.settings import Driver
from ...models.file import load_model
from ...models.procedures.model import ProcedureModel
from ..engine.deployment import DEFAULT_MAX_LATENESS, OPERATOR, RECORDER, Deployment
from .bus_settings import BusSettings, RecordSettings, read_config_tables

log = logging.getLogger(__name__)

VERSION = 1
MAX_SOURCES = 256
NAME_PATTERN = re.compile(r"[\w-]{1,64}")
"""Names become parts of topics, where `/` separates, and of "source.channel"."""


class ModelSettings(msgspec.Struct, frozen=True):
    """A `[models.NAME]` table."""

    file: str
    inputs: dict[str, str] = {}
    max_lateness: Annotated[float, msgspec.Meta(gt=0, le=600)] = DEFAULT_MAX_LATENESS


class _ConfigFile(msgspec.Struct):
    sources: dict[str, dict[str, Any]]
    version: int = VERSION
    bus: BusSettings = msgspec.field(default_factory=BusSettings)
    record: RecordSettings = RecordSettings()
    models: dict[str, ModelSettings] = {}


@dataclass(frozen=True)
class DaemonConfig:
    """A loaded configuration. `text` is the content of its file."""

    path: Path
    sources: dict[str, Driver]
    models: dict[str, Deployment]
    bus: BusSettings
    record: RecordSettings
    text: str = field(compare=False)

    @property
    def recording_directory(self) -> Path:
        """The absolute path of the recording directory."""
        return self.record.resolve_directory(self.path)


def make_valid_name(text: str, used_names: Container[str]) -> str:
    """Return a valid source or model name that resembles `text` and is not in `used_names`."""
    stem = re.sub(r"[^\w-]+", "_", text).strip("_")[:56] or "unnamed"
    stem += "_" * (stem in (OPERATOR, RECORDER))
    return next(name for n in count(1) if (name := stem if n == 1 else f"{stem}_{n}") not in used_names)


def load_config(path: Path) -> DaemonConfig:
    """Read the configuration `path` and its model files. An `InputError` names the file and the invalid key."""
    tables = read_config_tables(path)
    try:
        check_format_version(tables, VERSION)
        file: _ConfigFile = build_settings(_ConfigFile, tables, "")
        if not 1 <= (size := len(file.sources)) <= MAX_SOURCES:
            raise InputError(f"sources: give from 1 to {MAX_SOURCES} [sources.NAME] tables, not {size}.")
        for section, names in (("sources", file.sources), ("models", file.models)):
            for name in names:
                if not NAME_PATTERN.fullmatch(name):
                    raise InputError(f"{section}.{name!r}: use up to 64 letters, digits, - and _ for a name.")
                if name in (OPERATOR, RECORDER):
                    raise InputError(f"{section}.{name}: pilotd uses that name itself. Choose another.")
        load = cache(load_driver)  # Each look-up reads the metadata of every installed package.
        sources = {name: _build_driver(name, table, load) for name, table in file.sources.items()}
        models = {
            name: _load_deployment(settings, path.parent, sources, f"models.{name}")
            for name, settings in file.models.items()
        }
    except (InputError, MissingPackageError) as error:
        raise InputError(f"{path}: {error}") from None
    bus = file.bus.resolve_keys(path.parent)
    return DaemonConfig(path.absolute(), sources, models, bus, file.record, path.read_text("utf-8-sig"))


def find_unproduced_operations(operations: Iterable[str], sources: Mapping[str, Driver]) -> list[str]:
    """Return the `operations` that no source maps. A source with `as_operations` might produce any."""
    if any(driver.as_operations for driver in sources.values()):
        return []
    mapped = {name for driver in sources.values() for name in driver.operations}
    return [operation for operation in operations if operation not in mapped]


def _build_driver(source: str, table: dict[str, Any], load: Callable[[str], type[Driver]]) -> Driver:
    key, settings = f"sources.{source}", dict(table)
    if not (driver_key := next((name for name in table if name.lower() == "driver"), None)):
        raise InputError(f'{key}.driver is missing. Add it, as in driver = "lsl".')
    try:
        driver = load(str(settings.pop(driver_key)))
    except InputError as error:
        raise InputError(f"{key}.driver: {error}") from None
    return build_settings(driver, settings, key)


def _load_deployment(settings: ModelSettings, base: Path, sources: dict[str, Driver], key: str) -> Deployment:
    try:
        model = load_model(base / Path(settings.file).expanduser())
    except InputError as error:
        raise InputError(f"{key}.file: {error}") from None
    operations = model.operations if isinstance(model, ProcedureModel) else ()
    if missing := find_unproduced_operations(operations, sources):
        log.warning("%s: no input produces %s. The monitor's panel can.", key, ", ".join(missing))
    signals = {signal.name: signal for signal in model.signals}
    for name, choice in settings.inputs.items():
        prefix = f"{key}.inputs.{name}"
        if name not in signals:
            raise InputError(f"{prefix}: the model has no such input. {format_suggestion(name, signals)}")
        if (source := choice.partition(".")[0]) not in sources:
            raise InputError(f"{prefix}: no source {source!r} exists. {format_suggestion(source, sources)}")
    # Only the configured kinds can be checked here. Guessed kinds are checked when their streams connect.
    for name, signal in signals.items():
        if name in settings.inputs:
            continue
        kind = signal.kind
        candidates = [source for source, driver in sources.items() if kind in driver.get_declared_kinds()]
        if len(candidates) > 1 and not signal.role:
            raise InputError(
                f"{key}: sources {' and '.join(candidates)} both give {kind}. "
                f'Choose one with inputs = {{ {name} = "{candidates[0]}" }}.'
            )
        if not candidates and all(driver.kind for driver in sources.values()):
            raise InputError(f'{key}: the model needs {kind}. Add a source with kind = "{kind}".')
    return Deployment(model, settings.inputs, settings.max_lateness)


def load_deployments(config: DaemonConfig | None, models: Iterable[Any]) -> dict[str, Deployment]:
    """Return the models of `config`, and then `models`. A path gives its model the name of its file."""
    deployments = dict(config.models) if config else {}
    for item in models:
        name, model = (Path(item).stem, load_model(item)) if isinstance(item, Path | str) else ("model", item)
        deployments[make_valid_name(name, deployments)] = Deployment(model)
    return deployments
