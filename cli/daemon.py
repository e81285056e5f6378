"""Commands that run the daemon."""

from pathlib import Path
from typing import Annotated

lazy from typer import Argument

lazy from ..daemon.config.loader import load_config
lazy from ..daemon.runtime.service import run_daemon


def run(config: Annotated[Path, Argument(metavar="CONFIG", help="A TOML configuration.")]) -> None:
    """Run the daemon until SIGINT or SIGTERM."""
    run_daemon(load_config(config))
