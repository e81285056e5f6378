"""The registry of methods, their options, and training on what other packages add."""

import dataclasses
from functools import partial
from typing import Annotated

import msgspec
import numpy as np
import pytest
from harness import make_recording, make_stream, make_track

from pilotd.core.errors import InputError
from pilotd.dsp.features import FeatureSettings, SampleExtractor
from pilotd.dsp.kinds.base import PresetInput, SignalKind
from pilotd.dsp.kinds.registry import get_kind, load_kinds
from pilotd.study import evaluate_models, train_model
from pilotd.study.data.manifest import LabelledInterval, StudyFlight
from pilotd.study.evaluation.cross_validation import cross_validate
from pilotd.study.evaluation.folds import split_samples
from pilotd.study.evaluation.scoring import build_report
from pilotd.study.execution.sessions import FlightSession
from pilotd.study.methods.base import Method
from pilotd.study.methods.elm.dataset import build_dataset, choose_signals
from pilotd.study.methods.elm.presets import PRESETS
from pilotd.study.methods.registry import METHODS
from pilotd.study.options import MethodOptions, Option
from pilotd.study.study import Study

PRESET = PRESETS["physiology"]


@dataclasses.dataclass(frozen=True)
class ThresholdOptions(MethodOptions):
    threshold: Annotated[float, Option("The lowest value of the label high.", min=0)] = 0.5


def predict_by_threshold(values, threshold, fold):
    return np.eye(2)[(values[fold.test] >= threshold).astype(int)]


class ThresholdMethod(Method):
    """The smallest method that a package can add."""

    options_type, summary, is_trainable = ThresholdOptions, "numbers", False

    def load_data(self, study, options):
        return np.loadtxt(study.path, delimiter=",", skiprows=1, unpack=True)

    def evaluate_models(self, data, options, study):
        participants, classes, values = data[0].tolist(), data[1].astype(int), data[2]
        split = split_samples(participants, classes, options.folds, options.seed, "rows")
        thresholds = {"threshold": options.threshold, "always high": -np.inf}
        candidates = {name: partial(predict_by_threshold, values, thresholds[name]) for name in thresholds}
        predictions = cross_validate(candidates, split.folds, study.executor)
        return build_report(split, classes, ("low", "high"), predictions.outputs, ["always high"])


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A study for `ThresholdMethod`, which is registered."""
    monkeypatch.setitem(METHODS.loaders, "threshold", lambda: ThresholdMethod)
    monkeypatch.setattr(METHODS, "loaded", {})
    rows = [f"{index // 2},{index % 2},{index % 2 * 2 + 1}" for index in range(8)]
    (tmp_path / "values.csv").write_text("\n".join(["participant,class,value", *rows]))
    return Study(tmp_path / "values.csv")


@pytest.mark.parametrize(("options", "expected"), [({}, 0.5), ({"threshold": "2"}, 1.0)])
def test_registered_method_is_evaluated_with_its_options(study, options, expected):
    report = evaluate_models(study, "threshold", folds=2, **options)
    assert (report["folds"], report["models"]["threshold"]["balanced_accuracy"]) == (2, expected)
    assert "holding out 4 participants" in str(report)


@pytest.mark.parametrize(
    ("method", "options", "pattern"),
    [
        ("bilstm", {"hidden": 200}, "bilstm does not take --hidden.*--method elm"),
        ("elm", {"threshold": 2}, "elm does not take --threshold.*--method threshold"),
        ("threshold", {"window": 8}, "threshold does not take --window.*--method elm or multiscale or drsn"),
        ("threshold", {"threshold": -1}, "--threshold -1.0 is out of range"),
        ("threshold", {"threshold": "high"}, "--threshold 'high' is invalid"),
        ("threshold", {"colour": "red"}, "no option --colour"),
        ("treshold", {}, "no method 'treshold'.*'threshold'"),
    ],
)
def test_invalid_method_or_option_is_rejected(study, method, options, pattern):
    with pytest.raises(InputError, match=pattern):
        evaluate_models(study, method, **options)


def test_untrainable_method_is_rejected_by_train(study):
    with pytest.raises(InputError, match="needs no training"):
        train_model(study, "threshold")


def test_broken_method_fails_only_when_selected(study, monkeypatch):
    monkeypatch.setitem(METHODS.loaders, "broken", lambda: 1 / 0)
    assert evaluate_models(study, "threshold").report["rows"] == 8
    with pytest.raises(InputError, match="'broken' cannot be loaded"):
        evaluate_models(study, "broken")


class MeanExtractor(SampleExtractor):
    def extract(self, start, end):
        return [self.get_window(start, end)[1].mean()]


class MeanLoad(FeatureSettings, frozen=True, tag="mean_load"):
    measures = ("mean",)
    baseline_terms = frozendict(mean=("usual",))

    def create_extractor(self, rate):
        return MeanExtractor(rate)


def make_session(*kinds):
    """Return a session with a channel of each of `kinds`, which steps from 60 to 80 with the label."""
    times = np.arange(0, 60, 0.25)
    values = np.where(times < 30, 60, 80) + np.sin(times)
    recording = make_recording(*(make_track(make_stream(kind, kind, 4), times, values) for kind in kinds))
    return FlightSession(
        StudyFlight(
            recording.path, "P", [LabelledInterval(0, 30, "low", 0), LabelledInterval(30, 60, "high", 0)]
        ),
        recording,
    )


def test_installed_kind_with_a_preset_entry_gives_features(monkeypatch, request):
    kind = SignalKind(name="load", presets={"physiology": PresetInput(4, (MeanLoad("load"),))})
    monkeypatch.setitem(load_kinds(), "load", kind)
    request.addfinalizer(get_kind.cache_clear)
    sessions = [make_session("load")]
    dataset = build_dataset(sessions, PRESET.create_recipe(choose_signals(PRESET, sessions, []), 4, 1))
    assert dataset.recipe.columns == ["load.mean", "load.mean-usual"]
    means = [dataset.rows[dataset.classes == index, 0].mean() for index in (0, 1)]
    assert dict(zip(dataset.labels, means, strict=True)) == pytest.approx({"high": 80, "low": 60}, abs=0.2)


def test_only_the_first_kind_that_gives_a_feature_is_chosen():
    signals = choose_signals(PRESET, [make_session("heart_rate", "rr", "eda")], [])
    assert [signal.kind for signal in signals] == ["rr", "eda"]


def test_elm_settings_keep_their_stored_keys():
    expected = ["search", "fitness", "hidden", "ridge", "balanced", "contrast", "smoothing"]
    assert list(msgspec.to_builtins(PRESET.settings)) == expected
