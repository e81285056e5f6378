"""The list of commands. Only the requested command's module is imported, so that the light commands start fast."""

from importlib import import_module
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup
from typer.main import get_group

_COMMANDS = {
    "demo": "demo",
    "devices": "devices init emulate flightgear-xml",
    "check": "check",
    "daemon": "run",
    "monitor": "monitor",
    "clients": "sub status record mark reload baseline keys",
    "files": "info repair",
    "export": "export",
    "replay": "replay",
    "measure": "measure",
    "correct": "correct",
    "review": "review",
    "train": "train",
    "evaluate": "evaluate",
    "score": "score",
    "adapt": "adapt",
    "overview": "study",
    "grade": "grade",
    "grader": "grader",
    "report": "report",
    "simulate": "simulate",
    "procedures": "procedures",
    "service": "service",
}
"""By module, in the order of `--help`. Each is a function of that name, or else the module's `app`."""
_MODULE_BY_COMMAND = {name: module for module, names in _COMMANDS.items() for name in names.split()}


class _LazyCommandGroup(TyperGroup):
    """Builds only the requested command."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULE_BY_COMMAND)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # An unknown name needs all commands, for the suggestion.
        for name in [cmd_name] if cmd_name in _MODULE_BY_COMMAND else _MODULE_BY_COMMAND:
            if name not in self.commands:
                self.add_command(_build_command(name), name)
        return self.commands.get(cmd_name)


def _build_command(name: str) -> Any:
    module = import_module(f".{_MODULE_BY_COMMAND[name]}", __package__)
    parent = typer.Typer(add_completion=False, rich_markup_mode=None)
    if function := getattr(module, name.replace("-", "_"), None):
        parent.command(name)(function)
    else:
        parent.add_typer(module.app, name=name)
    command = get_group(parent).commands[name]
    # By default, the list of commands truncates each summary to one line.
    for subcommand in (command, *getattr(command, "commands", {}).values()):
        subcommand.short_help = " ".join((subcommand.help or "").partition("\n\n")[0].split())
    return command


app = typer.Typer(
    cls=_LazyCommandGroup,
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"pilotd {version('pilotd')}")
        raise typer.Exit


_VersionOption = Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")]


@app.callback()
def _parse_global_options(version: _VersionOption = False) -> None:
    """Acquire a pilot's signals, recognise what they mean, and publish it on ZeroMQ."""
