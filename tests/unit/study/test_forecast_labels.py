"""The labels and metrics of the method `multiscale`, against worked cases and naive references."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pilotd.core.errors import InputError
from pilotd.dsp.movements import ControlTrace
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.data.numeric_labels import is_regression
from pilotd.study.evaluation.metrics import compute_auc, compute_task_auc
from pilotd.study.methods.multiscale import labels

FLIGHT = StudyFlight(Path("flight"), "P", [])


def create_extraction(ends, markers=(), **controls):
    traces = [ControlTrace(*trace) for trace in controls.values()]
    return SimpleNamespace(
        ends=ends,
        duration=ends[-1],
        markers=list(markers),
        controls=traces,
        control_names=list(controls),
        control_units=[""] * len(controls),
    )


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        (["GRASP_*=grasp"], ["grasp", "grasp"]),
        (["grasp_?"], ["grasp_1"]),
        (["grasp_1=", "grasp_*=grasp", "gear[0]"], ["grasp", "gear[0]"]),
        ([], ["grasp_1", "grasp_22", "gear[0]"]),
    ],
)
def test_first_matching_pattern_labels_a_marker(pairs, expected):
    extraction = create_extraction(np.arange(5.0), enumerate(["grasp_1", "grasp_22", "gear[0]"]))
    assert [label for _, label in labels.find_marker_events(FLIGHT, extraction, pairs).events] == expected


@pytest.mark.parametrize("seed", range(5))
def test_forecast_labels_equal_a_naive_search(seed):
    rng, ticks, horizon = np.random.default_rng(seed), np.arange(1, 200), 7
    events = [
        (int(tick), str(rng.choice(["a", "b"]))) for tick in np.sort(rng.choice(200, 15, replace=False))
    ]
    observed = rng.random(len(ticks)) > 0.02
    expected = []
    for index, tick in enumerate(ticks):
        is_observed = observed[index : index + horizon + 1].sum() == horizon + 1
        label = next((label for time, label in events if tick < time <= tick + horizon), "none")
        expected.append(label if is_observed else "")
    extraction = create_extraction(ticks * 0.1, [(time / 10, label) for time, label in events])
    flight_events = labels.find_marker_events(FLIGHT, extraction, [])
    assert labels.label_forecast_rows(extraction.ends, flight_events, 0.7, observed).tolist() == expected


@pytest.mark.parametrize("rate", [1, 10, 50])
def test_control_forecast_names_the_leading_axis_and_precedes_its_movement(rate):
    t = np.arange(60 * rate) / rate
    pitch, roll = np.interp(t, [20, 23, 41, 43], [0, 0.6, 0.6, 0]), np.interp(t, [40, 42], [0, 0.8])
    extraction = create_extraction(t[:: max(rate // 10, 1)], pitch=(t, pitch), roll=(t, roll))
    ends, events = extraction.ends, labels.find_control_events(FLIGHT, extraction)
    texts = labels.label_forecast_rows(ends, events, 3.0, np.ones(len(ends), bool))
    for axis, onset in (("pitch", 20), ("roll", 40)):
        assert onset - 4 <= ends[texts == axis].min() < onset - 1.9
        assert ends[texts == axis].max() <= onset
    assert set(texts[(ends > 20) & (ends <= 23) | (ends > 57)]) == {""}
    assert set(texts[(ends > 26) & (ends < 35)]) == {"none"}


def test_rows_are_ignored_from_a_start_marker_until_a_stop_marker():
    markers = [(1, "release_0"), (2, "grasp_1"), (3, "next"), (4, "release_1"), (6.5, "grasp_2")]
    mask = labels.compute_ignored_mask(np.arange(9.0), markers, ["grasp_*"], ["release_*"])
    assert np.flatnonzero(mask).tolist() == [2, 3, 7, 8]


@pytest.mark.parametrize(
    ("texts", "task", "expected"),
    [
        ("0.1 5.2 5.6", None, True),
        ("0,1 5,2 6", None, True),
        (" ".join(map(str, range(0, 100, 4))), None, True),
        ("0 1", None, False),
        ("1.0 2.0 3.0", None, False),
        ("rest task 0.5", None, False),
        ("nan inf", None, False),
        ("1 2 3", "regression", True),
        ("0.5 1.5", "classification", False),
    ],
)
def test_continuous_labels_are_a_regression(texts, task, expected):
    assert is_regression(texts.split(), task) == expected


def test_text_among_ratings_is_rejected():
    with pytest.raises(InputError, match="'n/a'"):
        is_regression(["0.1", "5.2", "n/a"], None)


def test_auc_equals_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    classes, scores = rng.integers(0, 3, 300), rng.integers(1, 6, (300, 3)).astype(float)
    assert compute_auc(classes == 1, scores[:, 1]) == pytest.approx(roc_auc_score(classes == 1, scores[:, 1]))
    scores /= scores.sum(axis=1, keepdims=True)
    expected = roc_auc_score(classes, scores, multi_class="ovr")
    assert compute_task_auc("classification", classes, scores) == pytest.approx(expected)
    assert compute_auc(classes < 0, scores[:, 0]) is None
