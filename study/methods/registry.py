"""The methods of `train` and `evaluate`. Other packages add theirs to the group `pilotd.methods`."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ...core.errors import InputError
from ...core.plugins import Registry
from ..options import format_flag, get_option_fields
from .base import AnyMethod
from .bilstm.method import BilstmMethod
from .elm.method import ElmMethod
from .multiscale.method import MultiscaleMethod
from .multiscale.options import FORECAST_SOURCES
from .perception.method import PerceptionMethod
from .procedures.method import ProcedureMethod
lazy from ...models.registry import Model
lazy from ..study import Study

log = logging.getLogger(__name__)

_LOADERS = {
    "elm": lambda: ElmMethod,
    "multiscale": lambda: MultiscaleMethod,
    "bilstm": lambda: BilstmMethod,
    "drsn": lambda: PerceptionMethod,
    "procedures": lambda: ProcedureMethod,
}
METHODS = Registry[type[AnyMethod]]("pilotd.methods", "method", _LOADERS)
"""By the name that `--method` takes. Of those that accept a study, a later one takes precedence."""


def load_methods(command: str) -> dict[str, AnyMethod]:
    """Return the methods that can run `command`. One that fails to load is reported only if it is chosen."""
    methods = {}
    for name in METHODS.loaders:
        with suppress(InputError):
            methods[name] = METHODS.load(name)()
    return {name: method for name, method in methods.items() if method.is_trainable or command != "train"}


def select_scoring_method(model: Model) -> AnyMethod:
    """Return the last method that accepts `model`, or raise `InputError`."""
    for method in reversed(load_methods("score").values()):
        if method.accepts_model(model):
            return method
    remedy = "Its package must implement Method.accepts_model and Method.predict_study."
    raise InputError(f"No installed method can score a {type(model).__name__}. {remedy}")


def select_method(study: Study, command: str, name: str | None, values: Mapping[str, Any]) -> AnyMethod:
    """Return the method called `name`, or else the one that suits `study` and the option `values`.

    Raise `InputError` if one of `values` belongs only to other methods.
    """
    methods = load_methods(command)
    fields = {key: get_option_fields(method.options_type, command) for key, method in methods.items()}

    def accepts_study(key: str) -> bool:
        own_values = {option: value for option, value in values.items() if option in fields[key]}
        return methods[key].accepts_study(study, methods[key].options_type(**own_values))

    if name is None:
        names = list(filter(accepts_study, reversed(methods)))
        name = next((key for key in names if values.keys() <= fields[key].keys()), names[0])
    elif name not in methods:
        METHODS.load(name)  # Raises if it is unknown or broken.
        raise InputError(f"--method {name} needs no training. Score it with pilotd evaluate.")
    for option, value in values.items():
        if option not in fields[name] and (owners := [key for key in methods if option in fields[key]]):
            flag = format_flag(f"no_{option}" if value is False else option)
            remedy = f"Omit that option, or use --method {' or '.join(owners)}."
            raise InputError(f"The method {name} does not take {flag}. {remedy}")
    if name in _LOADERS and values.get("horizon") and values.get("labels") not in FORECAST_SOURCES:
        log.warning("--horizon has no effect without --labels events or --labels controls.")
    return methods[name]
