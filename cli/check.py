"""`pilotd check`."""

import json
import logging
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from ..core.errors import DaemonUnreachableError
from .clients import ConfigPath, EndpointOption, KeyPath, create_control_client
from .devices import DEFAULT_CONFIG
from .options import AsJson
lazy from ..bus.messages import HealthReport
lazy from ..daemon.config.loader import load_config
lazy from ..daemon.runtime import compiler
lazy from ..daemon.runtime.preflight import collect_reports, compute_verdict, open_sources
lazy from ..daemon.runtime.recorder import write_verdict

_CONFIG_HELP = f"Read if no daemon is running. Default: {DEFAULT_CONFIG}."
_NOTE_KEYS = ("analysed", "recorded_only", "not_checked")


def check(
    file: Annotated[Path | None, Argument(metavar="[CONFIG]", help=_CONFIG_HELP)] = None,
    seconds: Annotated[float, Option(min=1, max=600, help="How long to watch the sensors.")] = 8.0,
    as_json: AsJson = False,
    endpoint: EndpointOption = None,
    config: ConfigPath = None,
    key: KeyPath = None,
) -> None:
    """Give one go or no-go over all sensors. The verdict is stored with the next recording."""
    config = file or config
    daemon = create_control_client(endpoint, config, key)
    try:
        reports = collect_reports(lambda: msgspec.convert(daemon.request("status"), HealthReport), seconds)
        daemon.request("checked", verdict=(verdict := compute_verdict(reports)))
    except DaemonUnreachableError:
        if not config and (endpoint or not DEFAULT_CONFIG.exists()):
            raise
        # The verdict makes the log redundant, except for the progress of compiling the kernels.
        logging.getLogger("pilotd").setLevel(logging.ERROR)
        compiler.log.setLevel(logging.INFO)
        settings = load_config(config or DEFAULT_CONFIG)
        compiler.compile_kernels()
        with open_sources(settings) as get_report:
            verdict = compute_verdict(collect_reports(get_report, seconds))
        write_verdict(settings.recording_directory, verdict)
    if as_json:
        print(json.dumps(verdict))
    else:
        for name, problems in verdict["problems"].items():
            notes = (
                f"{key.replace('_', ' ')}: {line}"
                for key in _NOTE_KEYS
                for line in verdict[key].get(name, ())
            )
            print(f"{'no-go' if problems else 'go':<6} {name}", *problems, *notes, sep="\n       ")
        print("GO" if verdict["go"] else "NO-GO")
    raise typer.Exit(0 if verdict["go"] else 1)
