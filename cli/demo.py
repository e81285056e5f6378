"""`pilotd demo`: the whole path on one machine, with a synthetic pilot."""

from typing import Annotated

from typer import Option

lazy from ..demo.basic import run_basic_demo
lazy from ..demo.full import run_full_demo


def demo(
    duration: Annotated[
        float | None,
        Option(
            min=1, max=3600, help="Seconds of flight. Default: 40, or with --fly or --full until touchdown."
        ),
    ] = None,
    fly: Annotated[
        bool, Option("--fly", help="Add a simulated traffic pattern. Needs the extra 'simulator'.")
    ] = False,
    full: Annotated[
        bool,
        Option(
            "--full",
            help="Fly the pattern with every recogniser, the monitor and a debrief. Needs the extra 'demo'.",
        ),
    ] = False,
    terminal: Annotated[bool, Option("--terminal", help="With --full, open no browser.")] = False,
) -> None:
    """Watch a synthetic pilot pass through LSL, the daemon and the bus."""
    if full:
        run_full_demo(duration, use_browser=not terminal)
    else:
        run_basic_demo(duration, has_aircraft=fly)
