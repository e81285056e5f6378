"""Studies as a newcomer gives them: one table of samples, axes in percent, and corrections without effect."""

import logging

import numpy as np
import pytest

from pilotd.core.errors import InputError
from pilotd.study import compute_measures, edit_corrections, score_model, train_model
from pilotd.study.data.corrections import BeatEdit, ExcludedSpan, LabelledSpan

TIMES = np.arange(0, 240, 0.25)


def write_table(path, columns):
    values = np.column_stack([TIMES, *columns.values()])
    np.savetxt(path, values, "%.6f", ",", header=",".join(["time (s)", *columns]), comments="")
    return path


def test_measure_warns_of_corrections_without_effect_and_does_not_count_them(tmp_path, caplog):
    path = write_table(tmp_path / "flight.csv", {"throttle": np.sin(TIMES)})
    with edit_corrections(path) as corrections:
        corrections.beats.append(BeatEdit(5.0, "remove"))
        corrections.exclusions.append(ExcludedSpan(0, 10, "throtle"))
    with caplog.at_level(logging.INFO, "pilotd"):
        compute_measures(path)
    assert "change nothing here: 1, such as remove at 5 s" in caplog.text
    assert "Did you mean 'throttle'" in caplog.text
    assert "Applied 1 excluded span." in caplog.text


def test_default_control_gap_is_converted_for_an_axis_in_percent(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.004, 0.004, len(TIMES))
    position = 0.5 + 0.4 * np.sin(2 * np.pi * TIMES / 60) + noise
    path = write_table(tmp_path / "flight.csv", {"lever (%)": 100 * position, "brake": position})
    kinds = {"lever": "control", "brake": "control"}
    row = compute_measures(path, kinds=kinds).iloc[0]
    assert (
        row["lever_reversal_rate_per_min"] == row["brake_reversal_rate_per_min"] == pytest.approx(2, abs=0.3)
    )
    assert compute_measures(path, kinds=kinds, control_gap=0.02).iloc[0]["lever_reversal_rate_per_min"] > 20


def test_one_table_of_samples_is_a_study_and_a_missing_signal_is_named(tmp_path):
    rng, is_task = np.random.default_rng(0), TIMES // 60 % 2
    columns = {
        "Heart rate (bpm)": 60 + 30 * is_task + rng.normal(0, 1, len(TIMES)),
        "gaze_x (px)": rng.uniform(0, 800, len(TIMES)),
        "gaze_y (px)": rng.uniform(0, 600, len(TIMES)),
    }
    path = write_table(tmp_path / "flight.csv", columns)
    gaze_path = write_table(tmp_path / "gaze.csv", dict(list(columns.items())[1:]))
    for file in path, gaze_path:
        with edit_corrections(file) as corrections:
            corrections.intervals += [
                LabelledSpan(60 * i, 60 * i + 60, ("rest", "task")[i % 2]) for i in range(4)
            ]
    model = train_model(path, learner="linear")
    assert score_model(model, path)["balanced_accuracy"] > 0.9
    with pytest.raises(InputError, match="no valid result without heart_rate"):
        score_model(model, gaze_path)


def test_a_renamed_recording_and_its_orphan_sidecar_are_named_once(tmp_path, caplog):
    path = write_table(tmp_path / "old.csv", {"throttle": np.sin(TIMES)})
    write_table(tmp_path / "other.csv", {"throttle": np.cos(TIMES)})
    with edit_corrections(path) as corrections:
        corrections.exclusions.append(ExcludedSpan(0, 10))
    compute_measures(tmp_path)
    assert "no recording for" not in caplog.text
    path.rename(tmp_path / "new.csv")
    compute_measures(tmp_path)
    [message] = [text for text in caplog.messages if "no recording for" in text]
    assert "old.csv.corrections.json, and there are no corrections for new.csv, other.csv." in message
