"""Adds shared flags, and flags built from options types, to a command."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import wraps
from typing import Annotated, Any, get_args

import typer

from ..study.methods.registry import load_methods
from ..study.options import MethodOptions, OptionField, format_flag, get_option_fields

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def add_flags(
    command_name: str, options_types: Mapping[str, type[MethodOptions]]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that gives a command a flag for each field of `options_types`, which are by method.

    The command's parameter `options` receives those that the user gave. Each parameter that is a dataclass
    is shown as its fields, and assembled again for the call.
    """
    fields: dict[str, dict[str, OptionField]] = {}
    for method, options_type in options_types.items():
        for name, field in get_option_fields(options_type, command_name).items():
            if field.option.has_flag:
                fields.setdefault(name, {})[method] = field

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        parameters = {"context": inspect.Parameter("context", _KEYWORD, annotation=typer.Context)}
        groups: dict[str, Any] = {}
        for name, parameter in inspect.signature(command).parameters.items():
            if is_dataclass(parameter.annotation):
                groups[name] = parameter.annotation
                parameters |= inspect.signature(groups[name]).parameters
            elif name != "options":
                parameters[name] = parameter
        # A method cannot replace one of the command's own flags.
        flags = [name for name in fields if name not in parameters]
        parameters |= {name: _create_flag(name, fields[name], len(options_types)) for name in flags}

        @wraps(command)
        def run_command(context: Any, **values: Any) -> None:
            options = {name: values.pop(name) for name in flags}
            given = {k: v for k, v in options.items() if context.get_parameter_source(k).name != "DEFAULT"}
            for name, group in groups.items():
                values[name] = group(**{key: values.pop(key) for key in inspect.signature(group).parameters})
            command(**values, options=given)

        run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
        signature = inspect.Signature([parameter.replace(kind=_KEYWORD) for parameter in parameters.values()])
        vars(run_command)["__signature__"] = signature
        return run_command

    return decorate


def add_method_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give `train` or `evaluate` the flags of every method."""
    options_types = {name: method.options_type for name, method in load_methods(command.__name__).items()}
    return add_flags(command.__name__, options_types)(command)


def _create_flag(name: str, fields: Mapping[str, OptionField], method_count: int) -> inspect.Parameter:
    """Merge the fields called `name`, which are by method. `create_options` checks the value again."""
    methods_by_help: dict[str, list[str]] = {}
    for method, field in fields.items():
        methods_by_help.setdefault(field.option.help, []).append(method)
    texts = [
        text if len(methods) == method_count else f"{', '.join(methods)}: {text}"
        for text, methods in methods_by_help.items()
    ]
    value_type, default, option = first = next(iter(fields.values()))
    settings: dict[str, Any] = {"metavar": option.metavar, "min": option.min, "max": option.max}
    if any(field != first for field in fields.values()):
        default, settings = None, {}
    # Typer supports no unions, so such a value is passed on as text.
    is_union = len(set(get_args(value_type)) - {type(None)}) > 1
    if is_union or any(field.value_type != value_type for field in fields.values()):
        value_type = str | None
    declarations = [format_flag(name)] if default is False else []  # Omits "--no-NAME".
    flag = typer.Option(*declarations, help=" ".join(texts), **settings)
    return inspect.Parameter(name, _KEYWORD, default=default, annotation=Annotated[value_type, flag])
