import numpy as np
import pytest
from harness import MemorySink, make_stream, read_track
from hypothesis import given
from hypothesis import strategies as st

from pilotd.daemon.engine.engine import Engine
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.drivers.synthetic import pilot
from pilotd.dsp.hold import ZeroOrderHold


def run_engine(kind, rate, timestamps, values):
    sink = MemorySink()
    engine = Engine({"s": SourceSettings()}, {}, sink)
    engine.feed_input("s", Opened(make_stream("s", kind, rate)))
    for chunk in zip(np.array_split(timestamps, 97), np.array_split(values[:, None], 97), strict=True):
        engine.feed_input("s", Samples(*chunk))
    return sink


def create_ecg(beats, t):
    noise = 0.01 * np.random.default_rng(0).normal(size=len(t))
    return sum(np.exp(-0.5 * ((t - beat) / 0.012) ** 2) for beat in beats) + noise


@pytest.mark.parametrize(("nominal_rate", "real_rate"), [(250, 250), (130, 130), (200, 163)])
def test_heart_rate_excludes_ectopic_beat_and_uses_timestamps(nominal_rate, real_rate):
    beats = np.arange(0.5, 60, 0.8)
    beats[50] -= 0.3
    t = np.arange(60 * real_rate) / real_rate
    sink = run_engine("ecg", nominal_rate, t, create_ecg(beats, t))
    events = sink.get_messages("event/")
    np.testing.assert_allclose(
        [event.t for event in events[-70:]],
        beats[:-1][-70:] if events[-1].t < 59.5 else beats[-70:],
        atol=0.004,
    )
    assert [round(event.t, 1) for event in events[5:] if not event["normal"]] == [40.2, 41.3]
    last = sink.get_messages("feature/")[-1]
    assert (last["rate"], last["rmssd"]) == (pytest.approx(75, abs=0.2), pytest.approx(0, abs=3))
    assert sink.get_messages("signal/")[-1].reason == (None if real_rate == nominal_rate else "wrong rate")


@pytest.mark.parametrize(("fault", "reason"), [("noise", "noise"), (0.3, "flat"), (np.nan, "not a number")])
def test_heart_rate_is_invalid_during_a_fault_and_recovers(fault, reason):
    t = np.arange(70 * 250) / 250
    ecg, fault_mask = create_ecg(np.arange(0.5, 70, 0.8), t), (t > 20) & (t < 45)
    ecg[fault_mask] = np.random.default_rng(1).normal(0, 0.5, fault_mask.sum()) if fault == "noise" else fault
    features = run_engine("ecg", 250, t, ecg).get_messages("feature/")
    fault_features = [message for message in features if 25 <= message.t <= 45]
    assert len(fault_features) == 21
    assert all(reason in message.reason and message["rate"] is None for message in fault_features)
    assert all(reason.replace(" ", "_") in message.reason_code.split(",") for message in fault_features)
    assert [message["rate"] for message in features if message.t >= 60] == [pytest.approx(75, abs=0.5)] * 10


def test_breathing_rate_and_depth():
    t = np.arange(60 * 25) / 25
    last = run_engine("resp", 25, t, 3 * np.sin(2 * np.pi * t / 4)).get_messages("feature/")[-1]
    assert (last["rate"], last["depth"]) == (pytest.approx(15, abs=0.1), pytest.approx(6, rel=0.05))


def test_skin_results_agree_at_any_rate():
    timestamps, values = read_track(pilot.generate_flight(120, seed=2).tracks[2])
    # Real responses take a second or more to rise. At 4 Hz, quicker ones cannot be told from steps.
    values[:, 0] = np.convolve(np.pad(values[:, 0], (79, 0), "edge"), np.ones(80) / 80, "valid")
    results = []
    for rate in (4, 100, 1000):
        t = np.arange(119 * rate) / rate
        sink = run_engine("eda", rate, t, np.interp(t, timestamps, values[:, 0]))
        tonic = np.array([message["tonic"] for message in sink.get_messages("feature/")[20:]], float)
        results.append((len(sink.get_messages("event/")), tonic))
    for count, tonic in results[1:]:
        assert count == pytest.approx(results[0][0], abs=2)
        np.testing.assert_allclose(tonic, results[0][1], atol=0.15)
    assert results[0][0] > 5


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30), st.integers(1, 29))
def test_a_control_holds_its_last_value_under_any_chunking(steps, cut):
    times, cut = np.cumsum(steps), min(cut, len(steps) - 1)
    values, flags, holder = (
        np.arange(len(times), dtype=float),
        np.zeros(len(times), np.uint16),
        ZeroOrderHold(8),
    )
    outputs = [
        holder.process(times[chunk], values[chunk], flags[chunk]) for chunk in (np.s_[:cut], np.s_[cut:])
    ]
    grid, grid_values, _ = map(np.concatenate, zip(*outputs, strict=True))
    assert len(grid) == np.ceil((times[-1] - times[0]) * 8)
    assert grid_values.tolist() == [values[times <= t][-1] for t in grid]
