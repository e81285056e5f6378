import numpy as np
import pytest
from harness import MemorySink

from pilotd.bus.streams import Channel, Stream
from pilotd.daemon.engine.engine import Engine
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.kinds import guess_signal_kind
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.kinds.breathing_rate import BreathingRateSettings


def compute_features(kind, unit, rate, times, values, chunk_count=7):
    sink = MemorySink()
    engine = Engine({"s": SourceSettings()}, {}, sink)
    engine.feed_input("s", Opened(Stream("s", (Channel("c", kind, unit),), rate)))
    for chunk in zip(np.array_split(times, chunk_count), np.array_split(values, chunk_count), strict=True):
        engine.feed_input("s", Samples(chunk[0], chunk[1][:, None]))
    assert not sink.get_messages("event/")
    return sink.get_messages("feature/")


@pytest.mark.parametrize(
    ("kind", "level", "feature_kind", "empty_fields"),
    [("heart_rate", 70, "heart", ["sdnn", "rmssd"]), ("breathing_rate", 15, "breathing", ["depth"])],
)
@pytest.mark.parametrize("rate", [0, 1, 25])
def test_publishes_the_mean_of_10_s_under_any_chunking(kind, level, feature_kind, empty_fields, rate):
    random = np.random.default_rng(0)
    times = np.arange(100 * rate) / rate if rate else np.cumsum(random.uniform(0.4, 1, 143))
    values = level + random.normal(size=len(times))
    features = compute_features(kind, "", rate, times, values)
    assert len(features) == pytest.approx(times[-1], abs=3)
    for feature in features:
        expected = values[(times > feature.t - 9.9999) & (times < feature.t + 1e-4)].mean()
        assert (feature["kind"], feature["rate"]) == (feature_kind, pytest.approx(expected))
        assert all(feature[field] is None for field in empty_fields)
    rechunked = compute_features(kind, "", rate, times, values, len(times) // 2)
    assert [feature["rate"] for feature in rechunked] == [feature["rate"] for feature in features]


@pytest.mark.parametrize(
    ("kind", "unit", "value", "expected"),
    [("heart_rate", "Hz", 1.2, 72), ("heart_rate", "", 1.2, None), ("breathing_rate", "breaths/min", 12, 12)],
)
def test_converts_the_unit_and_rejects_an_impossible_rate(kind, unit, value, expected):
    last = compute_features(kind, unit, 1, np.arange(20.0), np.full(20, float(value)))[-1]
    assert (last.valid, last["rate"]) == (expected is not None, pytest.approx(expected))


@pytest.mark.parametrize("filler", [0, np.nan, 6553.5])
def test_a_filler_value_invalidates_its_windows(filler):
    times = np.arange(60.0)
    features = compute_features("breathing_rate", "", 1, times, np.where(times == 30, filler, 15 + times % 2))
    assert all(not feature.valid for feature in features if 30 <= feature.t < 40)
    assert all(15 <= feature["rate"] <= 16 for feature in features if not 30 <= feature.t <= 42)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(
            (name, "breathing_rate")
            for name in ("Breathing.Rate", "Breaths per minute", "RespRate", "RSP_Rate")
        ),
        ("Respiratory rate (RR)", "breathing_rate"),
        ("breathing_rate_confidence", "other"),
        ("Breathing", "resp"),
    ],
)
def test_names_of_a_breathing_rate(name, expected):
    assert guess_signal_kind(Stream("s", (Channel(name),), 1), Channel(name)) == expected


def test_model_feature_of_a_linear_ramp():
    extractor, times = BreathingRateSettings("breathing").create_extractor(4), np.arange(160) / 4
    values = np.where(times < 30, 12 + times / 5, 0)
    extractor.add_samples(times, values, np.zeros(160, np.uint16))
    expected = np.log(values[:120].mean()), np.log(values[:120].std() + 0.5), 6 / values[:120].mean()
    assert extractor.extract(0, 30) == pytest.approx(expected, rel=0.01)
    assert extractor.extract(10, 40).code == "no_breaths"
