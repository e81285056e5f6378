"""The state of a new process after the daemon's start-up steps."""

import subprocess
import sys

import pytest

from pilotd.drivers.synthetic import pilot
from pilotd.models.file import save_model
from pilotd.study.data.manifest import LabelledInterval, StudyFlight
from pilotd.study.execution.sessions import FlightSession
from pilotd.study.methods.elm.dataset import build_dataset, choose_signals
from pilotd.study.methods.elm.presets import PRESETS
from pilotd.study.methods.elm.training import train_elm

SCRIPT = """
import resource, sys
from pathlib import Path
from pilotd.daemon.runtime import startup

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))
startup.raise_descriptor_limit()
assert resource.getrlimit(resource.RLIMIT_NOFILE) == (1024, 1024)
from pilotd.daemon.replay.track_mapping import map_all_tracks
from pilotd.daemon.config.loader import Deployment
from pilotd.daemon.engine.warmup import warm_up_kinds, warm_up_models
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.engine.sinks import LatestMessageSink
from pilotd.drivers.synthetic import pilot
from pilotd.models.file import load_model

def get_loaded_signatures():
    modules = [module for name, module in sys.modules.items() if name.startswith("pilotd.kernels.")]
    kernels = [kernel for module in modules for kernel in vars(module).values()]
    return {(k.__name__, str(s)) for k in kernels for s in getattr(k, "signatures", ())}

models = {"m": Deployment(load_model(Path(sys.argv[1])))}
warm_up_kinds()
warm_up_models(models)
startup.freeze_heap()
ready, flight, sink = get_loaded_signatures(), pilot.generate_flight(120, 9), LatestMessageSink()
sink.needs_samples = True
SampleReplay(flight.path, map_all_tracks(flight), models).run(sink)
assert sink.headers["intent/m/"].valid
assert get_loaded_signatures() == ready, get_loaded_signatures() - ready
"""


@pytest.mark.parametrize("name", ["icons", "physiology"])
def test_warmup_compiles_all_kernel_signatures(name, tmp_path):
    recording, preset = pilot.generate_flight(300, 1), PRESETS[name]
    intervals = [LabelledInterval(*phase, line=0) for phase in pilot.generate_phases(300, 1)]
    sessions = [FlightSession(StudyFlight(recording.path, "1", intervals), recording)]
    data = build_dataset(sessions, preset.create_recipe(choose_signals(preset, sessions, []), 15, 1))
    save_model(train_elm(data, preset.settings, 0, lambda fraction: None, score=False), tmp_path / "m.npz")
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "m.npz"], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr


def test_check_loads_the_lsl_decoder_before_its_timeout_starts():
    script = (
        "from pilotd.daemon.runtime.compiler import compile_kernels; from pilotd.kernels import lsl;"
        "compile_kernels(); print(len(lsl.decode_samples.signatures))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
