"""The pulse detector and the `ppg` kind. All signals are synthetic."""

from types import SimpleNamespace

import numpy as np
import pytest
from harness import MemorySink, make_stream
from senders import create_sent_stream
from synthetic_ppg import create_beat_times, create_ppg

from pilotd.bus.messages import Reason
from pilotd.core.errors import InputError
from pilotd.daemon.engine.engine import Engine
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.profiles.matching import apply_profiles
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp import PulseDetector
from pilotd.dsp.kinds.registry import get_kind
from pilotd.study.methods.elm.presets import PRESETS
from pilotd.study.methods.elm.signals import choose_kinds


def run_engine(x, rate, chunk_count=23):
    """Return the beat events and the features of the PPG `x`."""
    sink = MemorySink()
    engine = Engine({"s": SourceSettings()}, {}, sink)
    engine.feed_input("s", Opened(make_stream("s", "ppg", rate)))
    for indices in np.array_split(np.arange(len(x)), chunk_count):
        engine.feed_input("s", Samples(indices / rate, x[indices, None]))
    return [m for m in sink.get_messages("event/") if m["kind"] == "beat"], sink.get_messages("feature/")


def create_noise(exponent, rate, seconds):
    """Return noise whose power falls with the frequency to the power of `exponent`."""
    spectrum = np.fft.rfft(np.random.default_rng(1).normal(size=rate * seconds))
    return np.fft.irfft(spectrum * np.arange(1, len(spectrum) + 1) ** (-exponent / 2))


@pytest.mark.parametrize("rate", [25, 51.2, 64, 1000])
@pytest.mark.parametrize("heart_rate", [30, 60, 120, 200])
@pytest.mark.parametrize(("gain", "offset"), [(1e-6, 0), (-300, 2e5)])
def test_intervals_are_right_at_any_rate_polarity_and_gain(rate, heart_rate, gain, offset):
    beat_times = create_beat_times(heart_rate, 60)
    pulses = PulseDetector(rate).detect(offset + gain * create_ppg(beat_times, rate, 60))
    pulses = pulses[pulses["position"] > 20 * rate]
    assert not pulses["status"].any()
    times = pulses["position"] / rate
    expected = beat_times[np.searchsorted(beat_times, times[0]) - 1 :][: len(times)]
    assert times[-1] > 57
    np.testing.assert_allclose(times - expected, 0.06, atol=0.03)
    np.testing.assert_allclose(np.diff(times), np.diff(expected), atol=0.008)


@pytest.mark.parametrize("heart_rate", [40, 60, 100])
def test_dicrotic_wave_breathing_and_hum_add_no_pulses(heart_rate):
    beat_times = create_beat_times(heart_rate, 60)
    x = create_ppg(beat_times, 250, 60, dicrotic_height=0.7, modulation=0.35)
    pulses = PulseDetector(250).detect(x + np.sin(2 * np.pi * 60 * np.arange(len(x)) / 250))[10:]
    assert not pulses["status"].any()
    np.testing.assert_allclose(np.diff(pulses["position"]) / 250, 60 / heart_rate, atol=0.1)


@pytest.mark.parametrize("rate", [25, 256])
def test_chunking_and_snapshots_do_not_change_the_pulses(rate):
    x = create_ppg(create_beat_times(70, 40), rate, 40, noise=0.05)
    x[[0, 300, 301, 700]] = np.nan, np.inf, -1e308, np.nan
    expected, detector, pulses = PulseDetector(rate).detect(x), PulseDetector(rate), []
    for chunk in np.split(x, np.sort(np.random.default_rng(0).integers(len(x), size=200))):
        snapshot, detector = detector.snapshot(), PulseDetector(rate)
        detector.restore(snapshot)
        pulses.append(detector.detect(chunk))
    assert np.count_nonzero(expected["status"] == 0) > 30
    assert np.concatenate(pulses).tobytes() == expected.tobytes()


def test_bad_rate_and_damaged_snapshot_are_refused():
    with pytest.raises(InputError, match="20 Hz or more, not 10"):
        PulseDetector(10)
    snapshot = PulseDetector(64).snapshot()
    snapshot["_state"][:] = -5
    with pytest.raises(InputError, match="damaged"):
        PulseDetector(64).restore(snapshot)


_TIMES = np.arange(64 * 120) / 64
_SIGNALS_WITHOUT_PULSE = {
    "white": create_noise(0, 64, 120),
    "pink": create_noise(1, 64, 120),
    "brown": create_noise(2, 64, 120),
    "drift": 1e4 + 3.3 * _TIMES,
    "quantised drift": np.round(1.2 * _TIMES),
    "slow wave": np.sin(0.9 * _TIMES) + 1e-3 * create_noise(0, 64, 120),
    "arm swing": np.sin(2 * np.pi * 1.5 * _TIMES) + 0.05 * create_noise(0, 64, 120),
    "flat": np.full(len(_TIMES), 512.0),
}


@pytest.mark.parametrize("name", _SIGNALS_WITHOUT_PULSE)
def test_signal_without_a_pulse_gives_no_valid_result(name):
    events, features = run_engine(_SIGNALS_WITHOUT_PULSE[name], 64)
    assert len(features) > 100
    assert not any(message.valid for message in events + features)
    assert all(feature.reason and feature["rate"] is None for feature in features)


@pytest.mark.parametrize(
    ("fault", "reason"), [("motion", "no regular pulse wave"), ("flat", "flat"), ("clipping", "clipped")]
)
def test_heart_rate_is_invalid_during_a_fault_and_recovers(fault, reason):
    x, span = create_ppg(create_beat_times(72, 90), 64, 90), slice(30 * 64, 55 * 64)
    motion = np.convolve(create_noise(0, 64, 25), np.hanning(16), "same")
    x[span] = {"motion": x[span] + motion, "flat": 0.3, "clipping": np.minimum(8 * x[span], 3)}[fault]
    events, features = run_engine(x, 64)
    assert all(reason in feature.reason for feature in features if 36 < feature.t < 55)
    assert all(feature.valid for feature in features if 15 <= feature.t < 30 or feature.t > 75)
    assert all(feature["rate"] == pytest.approx(72, abs=1) for feature in features if feature.valid)
    assert all(event["similarity"] > 0.95 for event in events if 10 < event.t < 29)
    if fault == "motion":
        assert not any(event["interval"] for event in events if 33 < event.t < 55)


def test_missed_pulse_gives_no_doubled_interval_at_any_chunking():
    x = create_ppg(np.delete(create_beat_times(72, 50), 30), 64, 50)
    intervals, chunked = ([event["interval"] for event in run_engine(x, 64, count)[0]] for count in (1, 301))
    assert intervals == chunked
    assert intervals[10:].count(None) == 2
    assert max(filter(None, intervals)) < 0.9


def test_model_features_have_the_names_and_values_of_an_ecg():
    beat_times, times = create_beat_times(72, 60), np.arange(128 * 60) / 128
    ecg = sum(np.exp(-0.5 * ((times - beat - 0.2) / 0.015) ** 2) for beat in beat_times)
    results = []
    for kind, x in [
        ("ecg", ecg),
        ("ppg", create_ppg(beat_times, 128, 60)),
        ("ppg", create_noise(1, 128, 60)),
    ]:
        (settings,) = get_kind(kind).presets["physiology"].features
        extractor = settings.create_extractor(128)
        extractor.add_samples(times, x, np.zeros(len(x), np.uint16))
        results.append((settings.columns, extractor.extract(20, 55)))
    assert results[1] == (results[0][0], pytest.approx(results[0][1], abs=0.05))
    assert isinstance(results[2][1], Reason)


@pytest.mark.parametrize(
    ("name", "content_type", "rate", "labels", "kinds"),
    [
        ("rig", "", 125, ["PLETH", "BVP", "Photoplethysmogram", "Pulse", "PPG100C"], "ppg ppg ppg ppg ppg"),
        (
            "rig",
            "",
            125,
            ["Pulse rate", "sync pulse", "PPG_Quality", "PPG ambient"],
            "heart_rate other other other",
        ),
        ("rig", "", 125, ["Pulse|bpm", "pulse wave velocity"], "other other"),
        ("oximeter", "", 1, ["Pulse", "SpO2"], "other other"),
        ("Muse", "PPG", 64, ["PPG1|mmHg|PPG", "PPG2|mmHg|PPG", "PPG3|mmHg|PPG"], "other ppg other"),
        ("Polar_Sense_PPG", "", 55, ["channel 0", "channel 1", "channel 2", "ambient"], "ppg ppg ppg other"),
        ("OpenSignals", "", 100, ["nSeq", "BVPBIT0"], "other ppg"),
        ("session_PG", "", 25, ["DataReliability", "PG"], "other ppg"),
    ],
)
def test_channel_names_give_the_kind(name, content_type, rate, labels, kinds):
    stream = apply_profiles(create_sent_stream(name, content_type, rate, labels))
    assert [channel.kind for channel in stream.channels] == kinds.split()


@pytest.mark.parametrize(
    ("present", "requested", "expected"),
    [({"ecg", "ppg"}, [], ["ecg"]), ({"ecg", "ppg"}, ["ppg"], ["ppg"]), ({"ppg"}, [], ["ppg"])],
)
def test_training_prefers_the_ecg_unless_ppg_is_requested(present, requested, expected):
    inventories = [SimpleNamespace(kinds=present)]
    assert choose_kinds(PRESETS["physiology"], inventories, requested, include_controls=False) == expected
