"""Labels and measures of a synthetic control axis in units other than -1 to 1."""

import numpy as np
import pytest
from unit.study.test_study_inputs import TIMES, write_table

from pilotd.bus.messages import ForecastAxis
from pilotd.core.errors import InputError
from pilotd.dsp.movements import ControlTrace
from pilotd.models.multiscale.outcomes import _MovementDetector
from pilotd.study import adapt_model, compute_features, compute_measures, score_model, train_model

POSITION = 0.6 * (TIMES // 12 % 2) + np.random.default_rng(0).uniform(-0.004, 0.004, len(TIMES))
OPTIONS = {"labels": "controls", "signals": "control", "step": 0.5}


def write_axis(directory, heading, scale):
    return write_table(directory / f"{scale}.csv", {heading: scale * POSITION})


@pytest.mark.parametrize(
    ("heading", "scale", "pairs"),
    [
        ("steering (%)", 100, None),
        ("steering (deg)", 450, ["Steering=450"]),
        ("steering", 0.1, ["steering=0.1"]),
    ],
)
def test_labels_and_measures_equal_those_of_a_normalized_axis(tmp_path, heading, scale, pairs):
    reference, path = write_axis(tmp_path, "steering", 1), write_axis(tmp_path, heading, scale)
    expected = compute_features(reference, **OPTIONS)["label"]
    assert set(expected.dropna()) == {"none", "steering"}
    assert compute_features(path, control_scale=pairs, **OPTIONS)["label"].equals(expected)
    rate = compute_measures(path, control_scale=pairs).iloc[0]["steering_reversal_rate_per_min"]
    assert rate == pytest.approx(18 / 4, abs=0.3)


def test_a_stick_that_exceeds_1_needs_no_scale(tmp_path):
    assert "stick_x" in set(compute_features(write_axis(tmp_path, "stick_x", 3), **OPTIONS)["label"])


def test_an_unknown_scale_is_refused(tmp_path, caplog):
    path = write_axis(tmp_path, "steering (deg)", 450)
    message = r"'steering' ranges from -1\.\d+ to 271\.\d+ deg.*--control-scale steering=VALUE"
    for method in ("multiscale", "elm"):
        with pytest.raises(InputError, match=message):
            train_model(path, method, **OPTIONS)
    row = compute_measures(path).iloc[0]
    assert np.isnan(row["steering_reversal_rate_per_min"])
    assert row["steering_mean_deg"] == pytest.approx(135, abs=1)
    assert "--control-scale steering=VALUE" in caplog.text


@pytest.mark.parametrize("pair", ["450", "steering=0", "steering=nan", "steering=wide"])
def test_an_invalid_scale_is_refused(tmp_path, pair):
    with pytest.raises(InputError, match="Give NAME=VALUE"):
        compute_measures(write_axis(tmp_path, "steering", 1), control_scale=pair)


@pytest.mark.parametrize("options", [{"method": "elm", "search": False}, {"learner": "linear"}])
def test_score_and_adapt_reuse_the_scale_of_training(tmp_path, options):
    path = write_axis(tmp_path, "steering (deg)", 450)
    model = train_model(path, control_scale={"steering": 450}, **OPTIONS, **options)
    assert len(score_model(adapt_model(model, path), path).predictions) > 100


def test_the_monitor_applies_the_scale():
    detector = _MovementDetector([ForecastAxis(source="wheel", channel=0, label="steering", scale=450)])
    events = detector.find_events({"wheel": [ControlTrace(TIMES, 450 * POSITION[:, None])]}, TIMES[-1])
    assert [t for t, _ in events] == pytest.approx(np.arange(12, 240, 12), abs=1.5)
