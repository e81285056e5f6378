import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotd.core.errors import InputError
from pilotd.dsp.breaths import BreathDetector


def create_belt_signal(rate, per_minute=15, seconds=120, noise=0.01):
    """Return times, and a signal with breaths of depth 1 that peak in the middle of each cycle."""
    t = np.arange(round(seconds * rate)) / rate
    wave = 0.5 - 0.5 * np.cos(2 * np.pi * t * per_minute / 60)
    return t, wave + np.random.default_rng(1).normal(0, noise, len(t))


def detect_times(x, rate, start=0, stop=np.inf):
    times = BreathDetector(rate).detect(x)["index"] / rate
    return times[(times > start) & (times < stop)]


@pytest.mark.parametrize(
    ("rate", "per_minute"),
    [(2, 4), (2, 20), (4, 40), (8, 60), (25, 4), (25, 60), (100, 15), (2048, 4), (2048, 60)],
)
def test_breath_times_depths_and_delays(rate, per_minute):
    t, x = create_belt_signal(rate, per_minute, noise=0.003)
    period = 60 / per_minute
    breaths = BreathDetector(rate).detect(x + 0.002 * t)
    breaths = breaths[(breaths["index"] > 15 * rate) & (breaths["index"] < 105 * rate)]
    expected = np.arange(period / 2, 105, period)
    np.testing.assert_allclose(
        breaths["index"] / rate, expected[expected > 15], atol=0.03 * period + 0.1 + 0.5 / rate
    )
    np.testing.assert_allclose(breaths["depth"], 1, atol=0.2 if per_minute > 30 else 0.03)
    delays = (breaths["confirmed"] - breaths["index"]) / rate
    assert 0 < delays.min() <= delays.max() < period / 5 + 0.25 + 1 / rate


@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (1e4, -3e4), (1, 1e6)])
def test_invariant_to_gain_and_offset(gain, offset):
    _, x = create_belt_signal(50)
    reference, scaled = BreathDetector(50).detect(x), BreathDetector(50).detect(gain * x + offset)
    assert len(reference) == 30
    np.testing.assert_array_equal(scaled["index"], reference["index"])
    np.testing.assert_allclose(scaled["depth"], gain * reference["depth"], rtol=1e-5)


@pytest.mark.parametrize("rate", [10, 100, 1000])
@pytest.mark.parametrize("pulse", [0.85, 1.2, 2])
def test_no_breaths_during_breath_hold(rate, pulse):
    t, x = create_belt_signal(rate, seconds=140, noise=0.02)
    is_held = (t > 40) & (t < 100)
    x[is_held] -= create_belt_signal(rate, seconds=140, noise=0)[1][is_held]
    x += 0.05 * np.sin(2 * np.pi * pulse * t)
    np.testing.assert_allclose(detect_times(x, rate, 4), np.r_[6:40:4, 102:140:4], atol=0.6)


def test_ripple_does_not_split_slow_breaths():
    t, x = create_belt_signal(100, 4)
    np.testing.assert_allclose(
        detect_times(x + 0.05 * np.sin(7 * t), 100, 15), np.arange(22.5, 120, 15), atol=1
    )


@pytest.mark.parametrize("per_minute", [6, 12, 18])
def test_secondary_peaks_are_not_breaths(per_minute):
    t, x = create_belt_signal(25, per_minute, seconds=200)
    period = 60 / per_minute
    phase = (t / period + 0.5) % 1 - 0.5
    x += 0.55 * np.exp(-0.5 * (phase / 0.06) ** 2) * (t > 3.5 * period)
    np.testing.assert_allclose(detect_times(x, 25, 0, 190), np.arange(period / 2, 190, period), atol=0.5)


def test_large_ripple_does_not_split_slow_breaths():
    t, x = create_belt_signal(25, 6, seconds=200)
    x += 0.16 * np.sin(7 * t) * (t > 30)
    np.testing.assert_allclose(detect_times(x, 25, 0, 190), np.arange(5, 190, 10), atol=1)


def test_follows_a_change_to_fast_shallow_breathing():
    x = np.r_[create_belt_signal(25, 10, seconds=60)[1], 0.4 * create_belt_signal(25, 30, seconds=60)[1]]
    np.testing.assert_allclose(detect_times(x, 25, 66, 118), np.arange(67, 118, 2), atol=0.3)


def test_one_deep_breath_hides_no_others():
    t, x = create_belt_signal(50)
    x[(t > 40) & (t < 44)] *= 6
    np.testing.assert_allclose(detect_times(x, 50), np.arange(2, 120, 4), atol=0.3)


@pytest.mark.parametrize(
    ("amplitude", "seconds", "recovery_time"),
    [(1e3, 2, 8), (1e9, 2, 12), (1e3, 40, 16), (np.nan, 5, 4), (np.inf, 5, 4)],
)
def test_recovers_from_an_artefact(amplitude, seconds, recovery_time):
    t, x = create_belt_signal(50)
    is_artifact = (t > 60 - seconds) & (t < 60)
    x[is_artifact] = amplitude * np.sin(5 * t[is_artifact])
    np.testing.assert_allclose(
        detect_times(x, 50, 60 + recovery_time), np.arange(62 + recovery_time, 120, 4), atol=0.3
    )


def test_adapts_to_gain_drop():
    t, x = create_belt_signal(50)
    x[t > 60] *= 0.05
    np.testing.assert_allclose(detect_times(x, 50, 76), np.arange(78, 120, 4), atol=0.3)


@pytest.mark.parametrize("rate", [10, 100, 2048])
def test_no_breaths_without_breathing(rate):
    t = np.arange(60 * rate) / rate
    noise = np.random.default_rng(2).normal(size=len(t))
    for x in (0 * t, 0 * t + 512.3, t * np.nan, t, noise, np.round(0.5 + 0.3 * np.sin(t))):
        assert len(detect_times(x, rate)) == 0


@given(st.lists(st.integers(0, 1500), max_size=12), st.integers(0, 1499))
def test_invariant_to_chunking_and_snapshots(cuts, nan_index):
    _, x = create_belt_signal(25, seconds=60)
    x[nan_index] = np.nan
    stage, parts = BreathDetector(25), []
    for chunk in np.split(x, sorted(cuts)):
        parts.append(stage.detect(chunk))
        snapshot, stage = stage.snapshot(), BreathDetector(25)
        stage.restore(snapshot)
    expected = BreathDetector(25).detect(x)
    assert len(expected) >= 13
    np.testing.assert_array_equal(np.concatenate(parts), expected)


def test_breath_is_returned_at_its_confirming_sample():
    stage = BreathDetector(10)
    confirmations = [
        (i, b["confirmed"]) for i, v in enumerate(create_belt_signal(10)[1]) for b in stage.detect([v])
    ]
    assert len(confirmations) == 30
    assert all(i == confirmed for i, confirmed in confirmations)


@pytest.mark.parametrize(("name", "count"), [("eventrelated", 42), ("resting_8min", 81)])
def test_breath_counts_in_real_recordings(data, name, count):
    table = np.genfromtxt(data / "neurokit-bio" / f"bio_{name}_100hz.csv", delimiter=",", names=True)
    times = detect_times(table["RSP"], 100)
    assert len(times) == pytest.approx(count, abs=1)
    assert np.diff(times).min() > 1.5
    assert len(detect_times(table["RSP"][::25], 4)) == pytest.approx(count, abs=1)


def test_rejects_invalid_input():
    for rate in (0, 1, 5000, np.nan):
        with pytest.raises(InputError, match="2 to 2048 Hz"):
            BreathDetector(rate)
    with pytest.raises(InputError, match="1-D"):
        BreathDetector(50).detect(np.zeros((4, 2)))
