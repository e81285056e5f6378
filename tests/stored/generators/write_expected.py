"""Print what the installed pilotd returns for the fixture in the working directory. See ../README.md."""

import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import msgspec
import numpy as np
from stored.model_outputs import compute_outputs

from pilotd.daemon.config import load_config
from pilotd.models.file import load_model, method_of
from pilotd.study.grading import store

SEQUENCES = [
    ["battery", "fuel", "starter", "lights"],
    ["flaps", "gear", "flare"],
    ["power", "pitch_up", "flaps", "gear"],
    ["radio", "wipers"],
]


def draw_inputs(model):
    """Return inputs within the model's training range, where its outputs do not saturate."""
    random = np.random.default_rng(0)
    if method_of(model) == "intent":
        network = model.network
        return random.normal(network.center, network.spread, (3, len(network.center))).round(3).tolist()
    if method_of(model) == "perception":
        network = model.network
        rows = np.sinh(random.normal(network.centre, network.spread, (500, len(network.centre))))
        inputs = [dict(zip(network.features, row, strict=True)) for row in rows.round(3).tolist()]
        probabilities = np.array(compute_outputs(model, inputs)["probabilities"])
        return [inputs[np.abs(probabilities - target).argmin()] for target in (0.2, 0.5, 0.8)]
    return SEQUENCES


def main():
    expected = {"written_by": version("pilotd"), "models": {}, "configurations": {}}
    for path in sorted([*Path().glob("*.npz"), *Path().glob("procedures*.toml")]):
        model = load_model(path)
        inputs = draw_inputs(model)
        outputs = compute_outputs(model, inputs)
        expected["models"][path.name] = {"method": method_of(model), "inputs": inputs, "outputs": outputs}
    for path in sorted(Path().glob("pilotd*.toml")):
        config = load_config(path)
        expected["configurations"][path.name] = {
            "sources": msgspec.to_builtins(config.sources),
            "models": {
                name: {"inputs": deployment.inputs, "max_lateness": deployment.max_lateness}
                for name, deployment in config.models.items()
            },
        }
    if Path("library").is_dir():
        command = "-m", "pilotd.cli", "grade", "flight.xdf.gz", "--library", "library", "--json"
        expected["grade"] = json.loads(subprocess.check_output([sys.executable, *command]))
        file_status = {path.name: store.stamp(str(path)) for path in sorted(Path("library").glob("*.csv"))}
        expected["index"] = {"version": store.VERSION, "file_status": file_status}
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
