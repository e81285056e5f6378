"""Gives tests a copy of each stored fixture, with its contents as pyxdf reads them."""

import json
import shutil
from pathlib import Path

import pytest
import pyxdf

ROOT = Path(__file__).parent


class StoredFixture:
    """A writable copy of the directory `name`, since grading rewrites a library's index."""

    def __init__(self, name, destination):
        self.name = name
        self.directory = shutil.copytree(ROOT / name, destination / name)
        self.path = self.directory / "flight.xdf.gz"
        self.expected = json.loads((ROOT / "expected" / f"{name}.json").read_text())
        streams = pyxdf.load_xdf(self.path, synchronize_clocks=False, dejitter_timestamps=False)[0]
        self.streams = {stream["info"]["name"][0]: stream for stream in streams}
        self.sources = {
            name: stream
            for name, stream in self.streams.items()
            if not name.startswith("pilotd.") and len(stream["time_stamps"])
        }
        self.results = [json.loads(text) for (text,) in self.streams["pilotd.results"]["time_series"]]


@pytest.fixture(params=sorted(path.name for path in ROOT.glob("v*")))
def fixture(request, tmp_path):
    return StoredFixture(request.param, tmp_path)


@pytest.fixture
def v1(tmp_path):
    return StoredFixture("v1", tmp_path)


@pytest.fixture
def v2(tmp_path):
    return StoredFixture("v2", tmp_path)
