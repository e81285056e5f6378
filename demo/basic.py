"""The demo of intention recognition alone. It needs no extra unless it simulates an aircraft."""

from ..core.progress import create_progress_bars
from ..drivers.files.recording import Track
from ..models.file import save_model
from ..monitor.terminal import TerminalView
from . import config
from .intent import WINDOW, generate_anticipating_flight, train_forecast_model, train_intent_model
from .playback import play_flight
from .workspace import open_workspace
lazy from ..study.simulated import SKILLS
lazy from ..study.simulated.flight import extract_tracks, fly


def run_basic_demo(duration: float | None, has_aircraft: bool) -> None:
    """Train two models, and show their results for `duration` seconds (None: 40, or the aircraft's whole flight)."""
    seconds = WINDOW + (duration or 40)
    tracks = _simulate_pattern(duration) if has_aircraft else generate_anticipating_flight(seconds, 0).tracks
    with open_workspace() as workspace:
        with create_progress_bars() as bars:
            task = bars.add_task("Training (the first run also compiles)", total=1)
            models = {
                "phase": train_intent_model(lambda fraction: bars.advance(task, fraction / 2)),
                "intent": train_forecast_model(),
            }
            bars.advance(task, 0.5)
        for name, model in models.items():
            save_model(model, workspace.directory / config.MODEL_FILES[name])
        sources = config.BODY_SOURCES | (config.AIRCRAFT_SOURCES if has_aircraft else config.STICK_SOURCES)
        config_path = config.write_config(workspace.directory / "demo.toml", sources, tuple(models))
        workspace.start_child("daemon", "run", config_path)
        title = "pilotd demo: a synthetic pilot" + " and a simulated Cessna 172" * has_aircraft
        play_flight(workspace, tracks, TerminalView(title))


def _simulate_pattern(duration: float | None) -> list[Track]:
    """Return the tracks of a simulated aircraft, and of a synthetic pilot's body that does not react to it."""
    # The take-off starts after the history that `play_flight` sends at once.
    aircraft = extract_tracks(fly(0, SKILLS["intermediate"]), WINDOW, duration)
    body = generate_anticipating_flight(aircraft[0].last_timestamp or WINDOW, seed=0).tracks
    return [track for track in body if track.stream.name != "Controls"] + aircraft
