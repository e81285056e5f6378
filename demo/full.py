"""The whole product: a simulated pattern through all six recognisers, the monitor and the debrief."""

import os
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from ..bus import Control
from ..core.errors import OperationError
from ..core.extras import require_extra
from ..core.progress import create_progress_bars
from ..monitor.terminal import TerminalView
from . import config, scenario
from .browser import open_page
from .playback import play_flight
from .workspace import Workspace, open_workspace

_JOBS_BY_PROCESS = {"training": ("operations", "perception"), "simulation": ("intent", "phase", "library")}
"""The two processes take about equally long, and only one of them loads JAX."""
_MONITOR_URL_PATTERN = r"http://127\.0\.0\.1:\d+/\?token=[\w-]+(?=[^\w-])"


def run_full_demo(duration: float | None, use_browser: bool) -> None:
    """Fly for `duration` seconds (None: until touchdown), record the flight, and write its debrief."""
    require_extra("demo")
    with open_workspace() as workspace:
        with create_progress_bars() as bars:
            bars.add_task("Training four models, flying a library (the first run also compiles)", total=None)
            for name, jobs in _JOBS_BY_PROCESS.items():
                workspace.start_child(name, workspace.directory, *jobs, module="pilotd.demo.prepare")
            tracks = scenario.generate_tracks(duration)
            for name in _JOBS_BY_PROCESS:
                workspace.wait_for_child(name)
            _start_services(workspace)
        try:
            url = workspace.wait_for_output("monitor", _MONITOR_URL_PATTERN)
        except OperationError as error:
            print(f"{error}\nThe flight goes on in this terminal.", file=sys.stderr)
        else:
            print(f"Monitor: {url}")
            if use_browser:
                open_page(url)
        seconds = (tracks[0].last_timestamp or 0) - scenario.WINDOW
        print(f"The flight takes {seconds:.0f} s. Ctrl-C ends it early, with a debrief.", flush=True)

        control = Control(f"ipc://{workspace.directory}/control")
        control.request("record_start", participant="Synthetic", task="demo")
        view = TerminalView("pilotd demo: a synthetic pilot and a simulated Cessna 172")
        exercises = set(scenario.list_exercises(tracks))
        has_finished = play_flight(workspace, tracks, view, lambda: exercises <= view.grades.keys())
        # The monitor's own button may have stopped it already.
        with suppress(OperationError):
            control.request("record_stop")
        workspace.stop_children()
        if has_finished and exercises - view.grades.keys():
            raise workspace.create_error("grader")
        debrief = _write_debrief(workspace)
    print(f"Debrief of the synthetic flight: {debrief}")
    if use_browser:
        open_page(debrief.as_uri())


def _start_services(workspace: Workspace) -> None:
    """Start the daemon, the grader and the monitor, and wait for the first two."""
    sources = config.BODY_SOURCES | config.AIRCRAFT_SOURCES | config.GAZE_SOURCES | config.COCKPIT_SOURCES
    config_path = config.write_config(workspace.directory / "demo.toml", sources, tuple(config.MODEL_FILES))
    options = "--config", config_path, "--library", workspace.directory / config.LIBRARY_DIRECTORY
    workspace.start_child("daemon", "run", config_path)
    workspace.start_child("grader", "grader", *options)
    workspace.start_child("monitor", "monitor", "--port", 0, *options)
    workspace.wait_for_output("daemon", "Publishing on")
    workspace.wait_for_output("grader", "Ready for the markers")


def _write_debrief(workspace: Workspace) -> Path:
    """Return the new file. It has an unused name, in the current directory if that is writable."""
    print("Writing the debrief.", flush=True)
    recording = max(workspace.directory.rglob("*.xdf"), key=lambda path: path.stat().st_size)
    directory = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="pilotd-debrief-"))
    paths = (directory / f"demo-debrief{f'-{number}' * (number > 1)}.html" for number in count(1))
    output_path = next(path for path in paths if not os.path.lexists(path))
    library = workspace.directory / config.LIBRARY_DIRECTORY
    workspace.start_child("report", "report", recording, "--library", library, "--out", output_path)
    workspace.wait_for_child("report")
    return output_path
