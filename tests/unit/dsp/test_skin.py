import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotd.core.errors import InputError
from pilotd.dsp.butterworth import design_butterworth
from pilotd.dsp.filter import Filter
from pilotd.dsp.skin import SkinResponseDetector

ONSETS, AMPLITUDES = np.array([15, 40, 65, 90]), np.array([0.5, 0.1, 2.0, 0.25])
RISE = 1.6


def create_conductance(rate, onsets=ONSETS, amplitudes=AMPLITUDES, noise=0.001):
    """Return times and two minutes at 5 uS, with responses that peak `RISE` seconds after their `onsets`."""
    t = np.arange(120 * rate) / rate
    x = 5 + np.random.default_rng(1).normal(0, noise, len(t))
    for onset, amplitude in zip(onsets, amplitudes, strict=True):
        age = np.maximum(t - onset, 0)
        recovery = np.exp(1 / 3 - np.hypot(age - RISE, 1) / 3)
        x += amplitude * np.where(age < RISE, np.sin(np.pi / 2 * age / RISE) ** 2, recovery)
    return t, x


def detect_responses(x, rate):
    return SkinResponseDetector(rate).process(x)[2]


@pytest.mark.parametrize("rate", [1, 2, 4, 8, 100, 1000, 2048])
def test_measures_known_responses_at_any_rate(rate):
    responses = detect_responses(create_conductance(rate)[1], rate)
    np.testing.assert_allclose(responses["index"] / rate, ONSETS + RISE, atol=0.2 + 0.5 / rate)
    np.testing.assert_allclose(responses["amplitude"], AMPLITUDES, rtol=0.05)
    np.testing.assert_allclose(responses["rise"], RISE, atol=0.45)
    delays = (responses["confirmed"] - responses["index"]) / rate
    assert 0 < delays.min() <= delays.max() <= 0.35 + 1 / rate


def test_tonic_and_phasic_sum_to_the_filtered_signal():
    _, x = create_conductance(100)
    tonic, phasic, _ = SkinResponseDetector(100).process(x)
    np.testing.assert_allclose(
        tonic + phasic, Filter(design_butterworth(3, None, 1, 100), 1, settle=True).process(x)
    )
    assert 1.4 < phasic.max() < 2
    assert tonic.min() > 4.99
    assert tonic.mean() == pytest.approx(x.mean(), rel=0.005)
    np.testing.assert_allclose(tonic[100 * (ONSETS - 1)], 5, atol=0.05)
    for rate in (4, 1000):
        other = SkinResponseDetector(rate).process(create_conductance(rate)[1])[0]
        np.testing.assert_allclose(other[::rate], tonic[::100], atol=0.1)


@pytest.mark.parametrize("rate", [1, 4, 256])
@pytest.mark.parametrize("drift", [-0.02, 0, 0.02])
@pytest.mark.parametrize(("noise", "step"), [(0, 1e-9), (0.1, 1e-9), (0.02, 0.1)])
def test_tonic_is_unbiased_on_drift_noise_and_quantisation(rate, drift, noise, step):
    t, x = create_conductance(rate, [], [], noise)
    tonic = SkinResponseDetector(rate).process(step * np.round((x + drift * t) / step))[0]
    error = (tonic - 5 - drift * t)[t > 30]
    assert abs(error.mean()) < 0.01 + noise / np.sqrt(10 * rate)


@pytest.mark.parametrize("rate", [4, 100, 1000])
@pytest.mark.parametrize("gap", [1.5, 3])
def test_separates_superimposed_responses(rate, gap):
    responses = detect_responses(create_conductance(rate, [20, 20 + gap], [0.5, 0.5])[1], rate)
    np.testing.assert_allclose(responses["index"] / rate, [20 + RISE, 20 + gap + RISE], atol=0.4)


@pytest.mark.parametrize(("rate", "noise"), [(4, 0), (4, 0.005), (100, 0), (100, 0.02), (1000, 0.05)])
@pytest.mark.parametrize("drift", [-0.004, 0.004])
def test_converter_steps_and_noise_are_not_responses(rate, noise, drift):
    t, x = create_conductance(rate, noise=noise)
    counts = np.round((x + drift * t) / 0.024)
    for signal in (0.024 * counts, counts, 64 * counts):
        np.testing.assert_allclose(detect_responses(signal, rate)["index"] / rate, ONSETS + RISE, atol=0.7)


def test_detects_responses_on_rising_level():
    t, x = create_conductance(100)
    np.testing.assert_allclose(detect_responses(x + 0.01 * t, 100)["amplitude"], AMPLITUDES, atol=0.04)


@pytest.mark.parametrize("rate", [3, 4, 6, 100, 1000])
def test_drift_steps_and_tiny_peaks_are_not_responses(rate):
    t, baseline = create_conductance(rate, [], [])
    tiny = create_conductance(rate, [30], [0.015])[1]
    for x in (
        0 * t,
        0 * t + 7.3,
        t * np.nan,
        baseline + t / 20,
        baseline + (t > 50),
        baseline - (t > 50),
        tiny,
    ):
        assert len(detect_responses(x, rate)) == 0


@pytest.mark.parametrize("rate", [4, 8, 15, 32, 256, 1000])
@pytest.mark.parametrize(("noise", "step"), [(0.002, 1e-6), (0.002, 0.01), (0, 0.024)])
@pytest.mark.parametrize("period", [31, 56])
def test_separates_responses_from_sinusoidal_drift(rate, noise, step, period):
    for onsets, amplitudes in (([], []), (ONSETS, [0.5, 0.2, 2.0, 0.25])):
        t, x = create_conductance(rate, onsets, amplitudes, noise)
        x = step * np.round((x + 0.1 * np.sin(2 * np.pi * t / period)) / step)
        np.testing.assert_allclose(detect_responses(x, rate)["index"] / rate, np.add(onsets, RISE), atol=0.7)


def test_noise_does_not_split_drift_into_responses():
    t = np.arange(4 * 3600) / 4
    x = 2 + 0.3 * np.sin(t / 9) + np.random.default_rng(3).normal(0, 0.005, len(t))
    assert len(detect_responses(x, 4)) <= 2


@pytest.mark.parametrize("value", [0, 1e4, np.nan, np.inf])
def test_recovers_from_an_artefact(value):
    t, x = create_conductance(100)
    x[(t > 30) & (t < 33)] = value
    tonic, _, responses = SkinResponseDetector(100).process(x)
    np.testing.assert_allclose(responses["index"] / 100, ONSETS + RISE, atol=0.2)
    expected = SkinResponseDetector(100).process(create_conductance(100)[1])[0]
    np.testing.assert_allclose(tonic[t > 48], expected[t > 48], atol=0.05)


@given(st.lists(st.integers(0, 960), max_size=12), st.integers(0, 959))
def test_invariant_to_chunking_and_snapshots(cuts, nan_index):
    _, x = create_conductance(8)
    x[nan_index] = np.nan
    stage, parts = SkinResponseDetector(8), []
    for chunk in np.split(x, sorted(cuts)):
        parts.append(stage.process(chunk))
        snapshot, stage = stage.snapshot(), SkinResponseDetector(8)
        stage.restore(snapshot)
    unchunked = SkinResponseDetector(8).process(x)
    assert len(unchunked[2]) >= 3
    for chunks, expected in zip(zip(*parts, strict=True), unchunked, strict=True):
        np.testing.assert_array_equal(np.concatenate(chunks), expected)


def test_detects_real_responses_at_low_rate_and_resolution(data):
    x = np.genfromtxt(data / "neurokit-bio" / "bio_eventrelated_100hz.csv", delimiter=",", names=True)["EDA"]
    assert 12 <= len(detect_responses(x, 100)) <= 14
    for signal, rate in ((x, 100), (x[::25], 4), (np.round(x / 0.024) * 0.024, 100)):
        responses = detect_responses(signal, rate)
        large = responses[(responses["amplitude"] > 0.6) & (responses["index"] < 115 * rate)]
        np.testing.assert_allclose(large["index"] / rate, [15.1, 23.1, 27.5, 47.5, 70.2], atol=0.3)
        assert large["amplitude"][0] == pytest.approx(3.65, abs=0.1)


def test_rejects_out_of_range_rate():
    with pytest.raises(InputError, match="1 to 2048 Hz"):
        SkinResponseDetector(0.2)
