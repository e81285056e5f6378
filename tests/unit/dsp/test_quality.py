import numpy as np
import pytest
from harness import read_track
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from pilotd.bus.streams import PAUSE, Channel
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.synthetic import pilot
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.dsp.quality.checker import FAULTS, REMEDIES, QualityChecker
from pilotd.kernels.quality import (
    CLIPPED,
    FLAT,
    GAP,
    HUM,
    IMPOSSIBLE,
    LEAD_OFF,
    MISSING,
    MOTION,
    NOISE,
    PAUSED,
)
from pilotd.models.archive import pack_tree, unpack_tree

SECONDS = 60


def iterate_columns(recording, kind):
    for track in recording.tracks:
        for column, channel in enumerate(track.stream.channels):
            if channel.kind == kind:
                yield track.stream.rate, read_track(track)[1][:, column].astype(float)


def resample_signal(recording, kind, rate):
    native_rate, values = next(iterate_columns(recording, kind))
    t = np.arange(SECONDS * rate) / rate
    return t, np.interp(t, np.arange(len(values)) / native_rate, values)


def compute_flags(kind, rate, values, **channel):
    t = np.arange(len(values)) / (rate or 1)
    quality = QualityChecker([Channel("x", kind, **channel)], rate)
    return quality.process(t, np.zeros(len(t), np.uint16), np.array(values, float)[:, None])[0][:, 0]


def get_flagged_fraction(flags, flag, t, start, end=np.inf):
    return np.mean(flags[(t >= start) & (t < end)] & flag != 0)


def assert_fault_flagged(flags, flag, t, onset=3.0, recovery=3.0, min_fraction=0.95):
    """Check that a fault from 20 to 40 s has `flag`, and that no other time has any."""
    assert not flags[t < 20].any()
    assert get_flagged_fraction(flags, flag, t, 20 + onset, 40) >= min_fraction
    assert not flags[t >= 40 + recovery].any()


def get_fault_mask(t):
    return (t >= 20) & (t < 40)


def create_noise(name, t):
    white = np.random.default_rng(1).normal(size=len(t))
    spectrum = np.fft.rfft(white)
    values = {
        "white": lambda: white,
        "pink": lambda: np.fft.irfft(spectrum / np.sqrt(1 + np.arange(len(spectrum)))),
        "band": lambda: signal.sosfilt(signal.butter(4, (5, 15), "band", fs=1 / t[1], output="sos"), white),
        "sine": lambda: np.sin(2 * np.pi * 1.2 * t),
        "drift": lambda: np.cumsum(white),
    }[name]()
    return values / values.std()


@pytest.fixture(scope="module", params=["synthetic", "real"])
def physiology(request):
    if request.param == "synthetic":
        return pilot.generate_flight(SECONDS, seed=3)
    path = request.getfixturevalue("data") / "neurokit-bio" / "bio_resting_8min_100hz.csv"
    return open_recording(path, rate=100)


def test_every_fault_has_a_remedy():
    assert REMEDIES.keys() == FAULTS.keys()


@pytest.mark.parametrize(("rate", "gain"), [(100, 1), (130, -1e3), (512, 1e-6), (2048, 4e4)])
class TestEcg:
    @pytest.mark.parametrize("name", ["white", "pink", "band", "sine", "drift"])
    def test_noise_from_the_first_sample(self, rate, gain, name):
        t = np.arange(SECONDS * rate) / rate
        assert (
            get_flagged_fraction(compute_flags("ecg", rate, gain * (7 + create_noise(name, t))), NOISE, t, 3)
            > 0.9
        )

    @pytest.mark.parametrize("size", [0.01, 0.3, 10])
    def test_noise_is_flagged_and_cleared(self, physiology, rate, gain, size):
        t, ecg = resample_signal(physiology, "ecg", rate)
        corrupted = np.where(get_fault_mask(t), size * create_noise("white", t), ecg)
        assert_fault_flagged(compute_flags("ecg", rate, gain * corrupted), NOISE, t)

    @pytest.mark.parametrize("mains", [49.9, 60.05])
    def test_hum_is_flagged_when_it_exceeds_the_beats(self, physiology, rate, gain, mains):
        t, ecg = resample_signal(physiology, "ecg", rate)
        hum = np.ptp(ecg) * np.sin(2 * np.pi * mains * t + 1) * get_fault_mask(t)
        assert not compute_flags("ecg", rate, gain * (ecg + 0.1 * hum)).any()
        strong_hum_flags = compute_flags("ecg", rate, gain * (ecg + 2 * hum))
        assert_fault_flagged(strong_hum_flags, HUM, t, min_fraction=0.85)
        assert get_flagged_fraction(strong_hum_flags, LEAD_OFF, t, 0) < 0.1
        hum_only = np.where(get_fault_mask(t), hum + 0.01 * create_noise("white", t), ecg)
        # At half the sampling rate, hum swells and fades as its phase drifts.
        assert_fault_flagged(
            compute_flags("ecg", rate, gain * hum_only),
            LEAD_OFF,
            t,
            min_fraction=0.7 if rate == 100 else 0.95,
        )

    def test_large_baseline_wander_is_motion(self, physiology, rate, gain):
        t, ecg = resample_signal(physiology, "ecg", rate)
        swing = np.ptp(ecg) * np.sin(2 * np.pi * t) * get_fault_mask(t)
        assert not compute_flags("ecg", rate, gain * (ecg + 0.3 * swing)).any()
        assert_fault_flagged(
            compute_flags("ecg", rate, gain * (ecg + 4 * swing)), MOTION, t, onset=1, recovery=1
        )

    def test_adapts_to_gain_change(self, physiology, rate, gain):
        t, ecg = resample_signal(physiology, "ecg", rate)
        flags = compute_flags("ecg", rate, gain * ecg * np.where(t < 20, 1, 10))
        assert get_flagged_fraction(flags, MOTION, t, 20, 22) > 0
        assert not flags[t > 24].any()

    def test_bursts_are_motion(self, physiology, rate, gain):
        t, ecg = resample_signal(physiology, "ecg", rate)
        bursts = 5 * np.ptp(ecg) * create_noise("band", t) * get_fault_mask(t) * (t % 5 < 1)
        flags = compute_flags("ecg", rate, gain * (ecg + bursts))
        assert all(
            get_flagged_fraction(flags, MOTION, t, start + 0.3, start + 1) == 1 for start in range(20, 40, 5)
        )

    def test_constant_extreme_is_lead_off(self, physiology, rate, gain):
        t, ecg = resample_signal(physiology, "ecg", rate)
        assert_fault_flagged(
            compute_flags("ecg", rate, gain * np.where(get_fault_mask(t), 5, ecg)), LEAD_OFF, t, 0.6, 0, 1
        )


def test_quantisation_noise_alone_is_flagged():
    flicker = 512 + (np.random.default_rng(0).random(5000) < 0.02)
    assert compute_flags("ecg", 250, flicker)[2500:].all()


@pytest.mark.parametrize(("rate", "gain"), [(16, 1), (100, 1e-3), (1000, 500)])
class TestSlowSignals:
    @pytest.mark.parametrize("name", ["white", "pink"])
    def test_noise_in_respiration_is_flagged(self, physiology, rate, gain, name):
        t, resp = resample_signal(physiology, "resp", rate)
        assert (
            get_flagged_fraction(compute_flags("resp", rate, gain * create_noise(name, t)), NOISE, t, 3.2)
            > 0.85
        )
        corrupted = np.where(get_fault_mask(t), resp.mean() + 0.1 * create_noise(name, t), resp)
        assert_fault_flagged(compute_flags("resp", rate, gain * corrupted), NOISE, t, 8.5, 3.5, 0.85)

    def test_large_respiration_transient_is_motion(self, physiology, rate, gain):
        t, resp = resample_signal(physiology, "resp", rate)
        flags = compute_flags(
            "resp", rate, gain * (resp + 8 * np.ptp(resp) * np.exp(-(((t - 30) / 0.4) ** 2)))
        )
        assert get_flagged_fraction(flags, MOTION, t, 30, 31) == 1
        assert not flags[(t < 29) | (t > 33)].any()

    @pytest.mark.parametrize("remaining_fraction", [0, 0.1])
    def test_eda_drop_is_lead_off(self, physiology, rate, gain, remaining_fraction):
        t, eda = resample_signal(physiology, "eda", rate)
        assert_fault_flagged(
            compute_flags(
                "eda", rate, gain * eda * np.where(get_fault_mask(t), remaining_fraction, 1), unit="a.u."
            ),
            LEAD_OFF,
            t,
            0.5,
            2,
        )

    def test_zero_mean_eda_noise_is_lead_off(self, rate, gain):
        t = np.arange(SECONDS * rate) / rate
        assert (
            get_flagged_fraction(compute_flags("eda", rate, gain * create_noise("white", t)), LEAD_OFF, t, 1)
            > 0.9
        )

    def test_eda_step_is_motion(self, physiology, rate, gain):
        t, eda = resample_signal(physiology, "eda", rate)
        flags = compute_flags("eda", rate, gain * eda * np.where(t > 30, 0.6, 1), unit="a.u.")
        assert get_flagged_fraction(flags, MOTION, t, 30.3, 30.8) == 1
        assert not flags[(t < 30) | (t > 32)].any()


@pytest.mark.parametrize(("rate", "mains"), [(100, 60), (256, 50), (1000, 60)])
def test_hum_in_eda(physiology, rate, mains):
    t, eda = resample_signal(physiology, "eda", rate)
    assert_fault_flagged(
        compute_flags("eda", rate, eda * (1 + 0.3 * np.sin(2 * np.pi * mains * t) * get_fault_mask(t))),
        HUM,
        t,
    )


def test_low_conductance_counts_only_in_a_known_unit():
    low = np.linspace(0.005, 0.006, 80)
    assert (compute_flags("eda", 8, low, unit="µS") == LEAD_OFF).all()
    assert not compute_flags("eda", 8, low, unit="V").any()


@pytest.mark.parametrize(
    ("unit", "gain", "flag"),
    [
        ("", 1, 0),
        ("", -1, IMPOSSIBLE),
        ("", 1e3, IMPOSSIBLE),
        ("", 1e-6, IMPOSSIBLE),
        ("µS", 1e3, IMPOSSIBLE),
        ("µS", -1, LEAD_OFF),
        ("nS", 1e3, 0),
        ("nS", 1, LEAD_OFF),
        ("S", 1e-6, 0),
        ("mS", 1, IMPOSSIBLE),
        ("microvolts", 1e3, 0),
        ("a.u.", -1, 0),
    ],
)
def test_a_skin_level_must_be_possible_in_its_unit(physiology, unit, gain, flag):
    _, eda = resample_signal(physiology, "eda", 16)
    assert (compute_flags("eda", 16, gain * eda, unit=unit) == flag).all()


def test_centred_eda_is_not_taken_for_a_lead_off(physiology):
    _, eda = resample_signal(physiology, "eda", 64)
    assert np.mean(compute_flags("eda", 64, eda - eda.mean(), unit="a.u.") != 0) < 0.05


def test_flat_timeout_grows_to_its_maximum_for_a_coarse_sensor():
    assert np.argmax(compute_flags("eda", 8, np.full(800, 0.3)) == FLAT) == 15 * 8
    coarse = np.repeat([0.3, 0.301], [80, 800])
    assert np.argmax(compute_flags("eda", 8, coarse) == FLAT) == (10 + 60) * 8


@pytest.mark.parametrize(
    ("kind", "unit", "valid", "invalid"),
    [("heart_rate", "BPM", 70, 400), ("heart_rate", "", 1.2, 0), ("rr", "ms", 800, 9), ("rr", "s", 0.8, -1)],
)
def test_impossible_and_frozen_heart_values(kind, unit, valid, invalid):
    assert compute_flags(kind, 0, [valid, invalid, valid], unit=unit).tolist() == [0, LEAD_OFF, 0]
    assert compute_flags(kind, 0, [valid] * 60 + [1.1 * valid], unit=unit)[[10, 59, 60]].tolist() == [
        0,
        FLAT,
        0,
    ]


def test_other_kinds_get_only_generic_checks():
    quality = QualityChecker([Channel("x", rails=(0, 9)), Channel("pause", type=PAUSE)], 100)
    values = np.array([[1, 0], [9, 0], [np.nan, 0], [1, 1]])
    flags, union = quality.process(np.arange(4.0), np.uint16([GAP, 0, 0, 0]), values)
    assert flags[:, 0].tolist() == [GAP, CLIPPED, MISSING, PAUSED]
    assert union == GAP | CLIPPED | MISSING | PAUSED


def compute_stream_flags(channels, rate, values):
    t = np.arange(len(values)) / rate
    return QualityChecker(channels, rate).process(t, np.zeros(len(t), np.uint16), values)[0]


@pytest.mark.parametrize("kind", ["gaze", "other"])
def test_blinks_and_full_confidence_are_no_faults(kind):
    track = generate_gaze_flight(SECONDS, seed=1)[0].tracks[0]
    gaze = read_track(track)[1]
    valid_mask = np.isfinite(gaze[:, 0])
    assert not valid_mask.all()
    extra_channels = [
        Channel(name, kind, rails=(0, 1)) for name in ("confidence", "left_valid", "eye_center0_3d_x")
    ]
    values = np.column_stack([gaze, valid_mask, np.ones(len(gaze)), gaze[:, 0]])
    assert not compute_stream_flags([*track.stream.channels, *extra_channels], 120, values).any()


def test_nan_in_a_sole_pupil_channel_is_no_fault():
    assert not compute_stream_flags([Channel("pupil_diameter")], 60, np.array([[3], [np.nan], [3]])).any()


def test_only_a_lasting_loss_of_both_eyes_is_a_fault():
    channels = [Channel(name, "gaze") for name in ("left_gaze_x", "right_gaze_x", "confidence")]
    t = np.arange(SECONDS * 64) / 64
    values = np.column_stack(
        [np.where(get_fault_mask(t), np.nan, 0.5), np.full(len(t), np.nan), np.zeros(len(t))]
    )
    flags = compute_stream_flags(channels, 64, values)
    assert np.array_equal(flags, np.outer((t >= 25) & (t < 40), [MISSING, MISSING, 0]))
    assert np.array_equal(
        compute_stream_flags(channels[1:], 64, values[:, 1:].copy())[:, 0], MISSING * (t > 5)
    )


def test_nan_in_other_channels_of_a_gaze_stream_is_a_fault():
    channels = [Channel("gaze_x", "gaze"), Channel("ECG", "ecg"), Channel("altitude"), Channel("x")]
    assert compute_stream_flags(channels, 120, np.full((1, 4), np.nan)).tolist() == [[0, *[MISSING] * 3]]


@pytest.mark.parametrize(
    ("pattern", "kinds"),
    [
        ("drivedb-17/*.hea", ("ecg", "resp", "eda", "heart_rate")),
        ("mitdb/*.hea", ("ecg",)),
        ("neurokit-bio/*.csv", ("ecg", "resp", "eda")),
        ("noneeg-stress/*.hea", ("eda", "heart_rate")),
    ],
)
def test_real_recordings_have_few_flags(data, pattern, kinds):
    recordings = [
        open_recording(path, rate=100 if path.suffix == ".csv" else None) for path in data.glob(pattern)
    ]
    for kind in kinds:
        flags = np.concatenate(
            [
                compute_flags(kind, *column)
                for recording in recordings
                for column in iterate_columns(recording, kind)
            ]
        )
        fractions = {fault.code: np.mean(flags & flag != 0) for flag, fault in FAULTS.items()}
        assert max(fractions.values()) < 0.02, (kind, fractions)
        assert fractions["impossible_level"] < 1e-4  # Two records of EDA briefly drop to zero.


def test_simulator_ecg_has_few_flags(data):
    paths = sorted(data.glob("pilot-spo-ecg/**/*.csv.gz"))[::8]
    flags = [
        compute_flags("ecg", 300, np.loadtxt(path, delimiter=";", skiprows=1, usecols=0)) for path in paths
    ]
    assert np.mean(np.concatenate(flags) != 0) < 0.02


@given(st.integers(0, 10_000), st.sampled_from([64, 130, 500]))
def test_invariant_to_chunking_snapshots_and_other_channels(seed, rate):
    rng = np.random.default_rng(seed)
    kinds = ("other", "ecg", "resp", "heart_rate", "eda")
    t = np.arange(30 * rate) / rate
    values = 5 + np.sin(np.outer(t, rng.uniform(1, 4, 5))) ** 101 + rng.normal(0, 0.01, (len(t), 5))
    for fault in (np.nan, 1e200, 0.0, 50.0, rng.normal(5, 3, (4 * rate, 1))):
        start = rng.integers(26 * rate)
        values[start : start + 4 * rate] = fault
    expected = np.column_stack([compute_flags(kind, rate, values[:, c]) for c, kind in enumerate(kinds)])
    channels, parts = [Channel(kind, kind) for kind in kinds], []
    quality = QualityChecker(channels, rate)
    for rows in np.split(np.arange(len(t)), np.sort(rng.integers(0, len(t), 8))):
        parts.append(quality.process(t[rows], np.zeros(len(rows), np.uint16), values[rows])[0])
        if rng.random() < 0.3:
            snapshot, quality = unpack_tree(pack_tree(quality.snapshot())), QualityChecker(channels, rate)
            quality.restore(snapshot)
    assert np.array_equal(np.concatenate(parts), expected)
