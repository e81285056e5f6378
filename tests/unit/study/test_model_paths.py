"""A model file names the recordings that were left out, but none of their directories."""

import json

import numpy as np
from unit.study.test_study_inputs import TIMES, write_table

from pilotd.study import train_model


def test_left_out_has_no_directory(tmp_path):
    for name in ("sub-alice", "sub-bob", "sub-carol"):
        (tmp_path / name).mkdir()
        write_table(
            tmp_path / name / "flight.csv", {"throttle": 0.6 * (TIMES // 12 % 2) + 0.1 * (name == "sub-bob")}
        )
    write_table(tmp_path / "sub-bob" / "raw.csv", {"throttle": 500 * np.sin(TIMES)})
    model = train_model(tmp_path, labels="controls", signals="control", step=0.5, learner="linear")
    left_out = model.training["left_out"]
    assert sorted(left_out) == ["flight.csv", "flight.csv (2)", "raw.csv"]
    assert left_out["flight.csv"].startswith("It is a duplicate of flight.csv,")
    assert left_out["raw.csv"].startswith("raw.csv: ")
    assert not any(text in json.dumps(model.training) for text in ("sub-", tmp_path.name))
