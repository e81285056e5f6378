"""The functions of `pilotd.study` on one recording, and the manual's example. The inputs are synthetic."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import pyxdf
from harness import run_cli, write_xdf

from pilotd.drivers.synthetic import pilot
from pilotd.study import analyze_recording, read_recording

ROOT = Path(__file__).parents[3]
PHASES = [(0, 50, "steady"), (50, 100, "manoeuvre"), (100, 150, "steady")]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory, rows = tmp_path_factory.mktemp("study"), ["file,participant,start,end,label"]
    for number in (1, 2):
        write_xdf(directory / f"P0{number}.xdf", *pilot.generate_flight(150, number, PHASES).tracks)
        rows += [f"P0{number}.xdf,P0{number},{start},{end},{label}" for start, end, label in PHASES]
    (directory / "study.csv").write_text("\n".join(rows))
    return directory


def test_samples_equal_those_of_pyxdf(directory):
    recording, (streams, _) = (
        read_recording(str(directory / "P01.xdf")),
        pyxdf.load_xdf(directory / "P01.xdf"),
    )
    origin = min(stream["time_stamps"][0] for stream in streams)
    assert list(recording.streams) == [stream["info"]["name"][0] for stream in streams]
    for expected, stream in zip(streams, recording.streams.values(), strict=True):
        np.testing.assert_array_equal(stream.to_frame(), expected["time_series"])
        np.testing.assert_allclose(stream.times, expected["time_stamps"] - origin, atol=1e-4)
    with pytest.raises(KeyError, match="Did you mean 'ECG'"):
        recording["ekg"]


def test_results_equal_those_of_replay(directory, tmp_path):
    run_cli("replay", directory / "P01.xdf", "--out", tmp_path / "out.jsonl")
    messages = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    analysis, origin = analyze_recording(directory / "P01.xdf"), 5000
    for kind, table, field in ("beat", analysis.events, "interval"), ("skin", analysis.features, "tonic"):
        expected = [(m["t"] - origin, m[field], m["valid"]) for m in messages if m.get("kind") == kind]
        assert len(expected) > 100
        np.testing.assert_allclose(
            table[kind][["t", field, "valid"]].astype(float), np.array(expected, float)
        )


def test_example_in_the_manual_runs(directory, monkeypatch, caplog):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/python.md").read_text(), re.DOTALL)
    monkeypatch.chdir(directory)
    exec(code, variables := {})
    rates = variables["table"].groupby("label")["heart_rate_bpm"].mean()
    assert rates["manoeuvre"] > rates["steady"] + 5
    assert set(variables["intents"]["label"].dropna()) == {"steady", "manoeuvre"}
    assert variables["score"]["balanced_accuracy"] > 0.8 and "training" in caplog.text
