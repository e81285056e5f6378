"""The demo's configuration, as a lab would write it."""

from pathlib import Path
from typing import Any

import tomlkit

from ..drivers.synthetic.gaze import AREAS

Tables = dict[str, Any]


def _create_source(name: str, **settings: Any) -> Tables:
    return {"driver": "lsl", "name": name, **settings}


BODY_SOURCES = {
    "ecg": _create_source("ECG", kind="ecg"),
    "resp": _create_source("Respiration", kind="resp"),
    "eda": _create_source("EDA", kind="eda"),
    "script": _create_source("Script", kind="marker"),
}
STICK_SOURCES = {"controls": _create_source("Controls", kind="control")}
AIRCRAFT_SOURCES = {
    "simulator": _create_source("Simulator"),
    "exercise": _create_source("Markers", kind="marker"),
}
GAZE_SOURCES = {
    "eyes": _create_source("Gaze", gaze={"size": [53, 30], "distance": 65, "areas": AREAS}),
    "warnings": _create_source("Warnings", kind="marker"),
}
COCKPIT_SOURCES = {"cockpit": _create_source("Cockpit", kind="marker", as_operations=True)}

MODEL_FILES = {
    "intent": "intent.npz",
    "phase": "phase.npz",
    "checklist": "checklists.toml",
    "bilstm": "bilstm.npz",
    "seen": "seen.npz",
}
LIBRARY_DIRECTORY = "library"


def write_config(path: Path, sources: Tables, models: tuple[str, ...] = ()) -> Path:
    """Write a configuration to `path`, and return that. Its sockets, `models` and recordings are beside it."""
    bus = {name: f"ipc://{path.parent / name}" for name in ("publish", "control")}
    files = {name: {"file": MODEL_FILES[name]} for name in models}
    path.write_text(tomlkit.dumps({"bus": bus, "sources": sources, "models": files}), encoding="utf-8")
    return path
