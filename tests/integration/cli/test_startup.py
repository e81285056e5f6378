"""The imports of each command, which determine its start-up time."""

import inspect
import os
import re

import pytest
from harness import DaemonProcess, run_cli, run_cli_process
from typer.main import get_group

from pilotd.cli.app import app

SLOW_PACKAGES = {"numba", "scipy", "pylsl", "rich", "sklearn", "matplotlib", "pandas", "jax"}


def list_imported_packages(*arguments):
    """Run a command, and return the top-level packages that it imports."""
    result = run_cli_process(*arguments, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    packages = set(re.findall(r"^import time:.*\| +(\w+)", result.stderr, re.MULTILINE))
    assert "typer" in packages
    return packages


def test_client_commands_import_no_slow_package(tmp_path, close_on_teardown):
    daemon = close_on_teardown(DaemonProcess(tmp_path, '[sources.ecg]\ndriver = "lsl"\nname = "absent"\n'))
    assert not list_imported_packages("sub", "health", "--count", 1, "--timeout", 150) & SLOW_PACKAGES
    for command in (["status"], ["status", "--config", daemon.config], ["mark", "hello"]):
        assert not list_imported_packages(*command) & {*SLOW_PACKAGES, "numpy"}
    assert not list_imported_packages("--help") & SLOW_PACKAGES


@pytest.mark.parametrize("path", [[], ["procedures"], ["service"]])
def test_help_does_not_truncate_summaries(path):
    group = get_group(app)
    for name in path:
        group = group.get_command(None, name)
    # Lines may also break after a hyphen.
    output = "".join(run_cli(*path, "--help").stdout.split())
    for name in group.list_commands(None):
        summary = inspect.cleandoc(group.get_command(None, name).help).partition("\n\n")[0]
        assert name + "".join(summary.split()) in output


def test_mistyped_command_gets_a_suggestion():
    assert "'status'" in run_cli("staus", status=2).stderr
