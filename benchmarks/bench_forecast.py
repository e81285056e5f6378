"""The CPU time that a forecast every 0.1 s adds to the engine, from synthetic gaze, controls and physiology."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
from timing import ResultRow

from pilotd.bus.wire import encode_header
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.drivers.inputs import Opened
from pilotd.drivers.settings import SourceSettings

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from synthetic_rig import create_rig, list_inputs, train_rig_forecast

SECONDS, CHUNKS_PER_SECOND = 120, 20


class EncodingSink(list):
    """Keeps the model's messages as the bus would encode them."""

    needs_samples = False

    def send(self, topic, header, payload=None):
        if topic.startswith("intent/"):
            self.append(encode_header(header))


def time_model(model, sources):
    """Return the CPU seconds of the models' thread, and its messages. The sources' own stages are not counted."""
    engine = Engine(
        dict.fromkeys(sources, SourceSettings()), {"model": Deployment(model)}, sink := EncodingSink()
    )
    inputs = [(name, Opened(source.stream)) for name, source in sources.items()]
    for block in list_inputs(sources, np.arange(SECONDS * CHUNKS_PER_SECOND + 1) / CHUNKS_PER_SECOND):
        inputs += block
    outputs = [(name, output) for name, item in inputs for output in engine.preprocess_input(name, item)]
    start = time.process_time()
    for name, output in outputs:
        engine.dispatcher.dispatch_input(name, output)
    return time.process_time() - start, sink


def measure_rows():
    model = train_rig_forecast(["ecg", "resp", "eda", "gaze", "control", "marker"], "average", 60)
    sources = {name: source for name, source in create_rig(SECONDS).items() if name not in ("eeg", "grip")}
    costs, messages = zip(*(time_model(model, sources) for _ in range(3)), strict=True)
    assert messages[0] == messages[1] == messages[2]
    note = f"{len(model.recipe.columns)} features, {len(messages[0])} results"
    workload = "Forecast every 0.1 s from gaze, controls, markers, ECG, respiration and EDA: CPU"
    yield ResultRow(workload, "the budget", 100 * statistics.median(costs) / SECONDS, 2, "%", 1, note)
