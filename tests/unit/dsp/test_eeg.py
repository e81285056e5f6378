"""The `eeg` kind, on synthetic signals unless a test takes `data`."""

import mne
import numpy as np
import pytest
from harness import make_recording, make_track, run_cli

from pilotd.bus.messages import EegFeature
from pilotd.bus.streams import Channel, Stream
from pilotd.core.errors import InputError
from pilotd.daemon.engine.channel_usage import list_channel_analyses
from pilotd.daemon.engine.source import Connection
from pilotd.daemon.replay.factory import create_player
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.profiles.matching import apply_profiles
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.eeg.spectrum import BANDS
from pilotd.dsp.eeg.stage import EegStage
from pilotd.kernels.quality import CLIPPED, GAP, MISSING
from pilotd.models.windowed.binding import bind_signal
from pilotd.study.methods.elm.extraction import extract_features
from pilotd.study.methods.elm.presets import PRESETS
from pilotd.study.methods.elm.signals import choose_kinds, create_signals, list_channels

NAMES = ("C3", "Cz", "C4", "Oz")


def create_stream(rate=250, unit="uV", names=NAMES):
    return Stream("amp", tuple(Channel(name, "eeg", unit) for name in names), rate)


def generate_eeg(rate=250, seconds=12, channel_count=4):
    """Return times, and white noise of 0.2 uV^2/Hz plus a 10 Hz sine of 10 uV."""
    times = np.arange(round(rate * seconds)) / rate
    noise = np.random.default_rng(0).normal(0, (0.1 * rate) ** 0.5, (len(times), channel_count))
    return times, noise + 10 * np.sin(20 * np.pi * times)[:, None]


def run_stage(stream, times, values, flags=None):
    flags = np.zeros(values.shape, np.uint16) if flags is None else flags
    stage = EegStage(stream, list(range(values.shape[1])))
    return [message.header for message in stage.process(times, values, flags)]


def replay_features(recording):
    class FeatureSink(list):
        needs_samples = False

        def send(self, topic, header, payload=None):
            self.extend([header] if isinstance(header, EegFeature) else [])

    create_player(recording, None, {}).run(sink := FeatureSink())
    return sink


@pytest.mark.parametrize(("rate", "channel_count"), [(100, 256), (250, 4), (2048, 1)])
def test_mean_band_powers_equal_welch_in_mne(rate, channel_count):
    times, values = generate_eeg(rate, 30, channel_count)
    names = [f"E{index}" for index in range(channel_count)]
    warmup, *features = run_stage(create_stream(rate, names=names), times, values)
    assert warmup.reason_code == "warming_up"
    assert [feature.clean_fraction for feature in features] == [1] * 29
    density, frequencies = mne.time_frequency.psd_array_welch(
        values.T, rate, n_fft=2 * rate, n_overlap=rate, window="hann", verbose="error"
    )
    for band, (low, high) in BANDS.items():
        expected = density[:, (frequencies > low - 0.1) & (frequencies < high - 0.1)].sum(axis=1).mean() / 2
        actual = np.mean([getattr(feature, band) for feature in features])
        # MNE removes each window's mean and not its trend, which affects only the lowest bins.
        assert actual == pytest.approx(expected, rel=0.03 if band == "delta" else 1e-4)


@pytest.mark.parametrize(("unit", "scale"), [("microvolts", 1), ("mV", 1e-3), ("V", 1e-6)])
def test_sines_on_an_offset_and_a_drift_have_half_their_squared_amplitude(unit, scale):
    times = np.arange(2000) / 500
    sines = sum(size * np.sin(2 * np.pi * hertz * times) for size, hertz in [(10, 6), (20, 10), (10, 20)])
    values = scale * (sines + 180_000 + 2000 * times)[:, None]
    feature = run_stage(create_stream(500, unit, ["Cz"]), times, values)[-1]
    assert feature.channels["Cz"] == pytest.approx((0, 50, 200, 50, 0), abs=1e-3)
    assert (feature.theta_alpha, feature.engagement) == pytest.approx((0.25, 0.2), rel=1e-4)
    assert feature.unit == "uV^2"


def test_band_above_nyquist_is_none():
    feature = run_stage(create_stream(64), *generate_eeg(64))[-1]
    assert feature.beta > 0
    assert feature.gamma is feature.channels["Cz"][4] is None


@pytest.mark.parametrize(("unit", "scale"), [("uV", 1), ("", 1e-6), ("counts", 45)])
@pytest.mark.parametrize("code", ["flat", "clipped", "amplitude", "muscle", "mains", "gap"])
def test_artifact_excludes_only_its_channel(code, unit, scale):
    times, values = generate_eeg()
    clean = run_stage(create_stream(unit=unit), times, scale * values)[-1]
    last_times, last = times[-500:], values[-500:, 0]
    last[:] = {
        "flat": 187_500,
        "clipped": (last + 40 * np.sin(6 * last_times)).clip(max=15),
        "amplitude": last + 200 * np.exp(-(((last_times - 11) / 0.1) ** 2)),
        "muscle": last + np.diff(np.random.default_rng(1).normal(0, 25, 501)),
        "mains": last + 2000 * np.sin(100 * np.pi * last_times),
        "gap": np.where(last_times == 11, np.nan, last),
    }[code]
    feature = run_stage(create_stream(unit=unit), times, scale * values)[-1]
    assert (feature.artifacts, feature.clean_fraction, feature.valid) == ({"C3": code}, 0.75, True)
    assert feature.alpha == pytest.approx(np.mean([clean.channels[name][2] for name in NAMES[1:]]))
    assert feature.unit == ("uV^2" if unit == "uV" else "")


@pytest.mark.parametrize(("flag", "code"), [(GAP, "gap"), (CLIPPED, "artifacts"), (MISSING, "artifacts")])
def test_flagged_sample_invalidates_the_two_windows_that_hold_it(flag, code):
    times, values = generate_eeg()
    flags = np.zeros(values.shape, np.uint16)
    flags[1100] = flag
    invalid = [item for item in run_stage(create_stream(), times, values, flags)[1:] if not item.valid]
    assert [(round(item.t), item.reason_code, item.alpha) for item in invalid] == [
        (5, code, None),
        (6, code, None),
    ]


@pytest.mark.parametrize("unit", ["mV", ""])
def test_chunking_and_snapshots_do_not_change_results(unit):
    (times, values), stream = generate_eeg(), create_stream(unit=unit)
    values /= 1000
    stage, actual = EegStage(stream, [0, 1, 2, 3]), []
    for rows in np.split(np.arange(len(times)), np.unique(np.random.default_rng(0).integers(1, 3000, 40))):
        snapshot, stage = stage.snapshot(), EegStage(stream, [0, 1, 2, 3])
        stage.restore(snapshot)
        actual += stage.process(times[rows], values[rows], np.zeros((len(rows), 4), np.uint16))
    assert [message.header for message in actual] == run_stage(stream, times, values)


@pytest.mark.parametrize(
    ("stream_type", "unit", "eeg_names", "other_names"),
    [
        ("EEG", "uV", "1,A17,Cz,FT9", "HEOG,EMG1,AUX 1,Right AUX,Trig1,ACC_X,x_dir,EX1,ECG,STI 014,Counter"),
        ("", "uV", "EEG Fpz-Cz,C3-A2,Fc5.,EEG(sec)", "EOG horizontal,EXG Channel 0,A1,EEG alpha"),
        ("", "", "Fp1,O2", "speed"),
        ("", "", "", "F1,F2,O2,T4,P3"),
        ("", "V", "", "Fx,Fy,Fz,P1"),
        ("EEG", "g", "", "1,2"),
    ],
)
def test_recognition(stream_type, unit, eeg_names, other_names):
    expected = list(filter(None, eeg_names.split(",")))
    channels = tuple(Channel(name, unit=unit) for name in expected + other_names.split(","))
    stream = apply_profiles(Stream("device", channels, 250, type=stream_type))
    assert [channel.name for channel in stream.channels if channel.kind == "eeg"] == expected


def test_signal_is_unfiltered_and_check_lists_the_analysis():
    connection, (_, values) = Connection(create_stream(), SourceSettings(), True), generate_eeg()
    np.testing.assert_array_equal(connection.conditioner.process(values), values)
    assert list_channel_analyses("amp", connection, {}) == [["eeg engagement"]] * 4


def test_model_reads_electrodes_by_name():
    recording, preset = make_recording(make_track(create_stream(), *generate_eeg())), PRESETS["physiology"]
    signals = create_signals(preset, {recording.path: list_channels(recording)}, ["eeg"])
    assert [signal.name for signal in signals] == ["Cz", "Oz", "C3", "C4"]
    recipe = preset.create_recipe(signals, 8, 2)
    rows = extract_features(recording, type(recipe)(recipe.signals, recipe.features, 8, 2)).rows
    # Alpha has 50 + 5 * 0.2 of the 50 + 44 * 0.2 uV^2.
    assert np.exp(rows[:, 2::5]).mean() == pytest.approx(51 / 58.8, abs=0.02)
    with pytest.raises(InputError, match="No Cz eeg channel"):
        bind_signal(signals[0], {"amp": create_stream(names=["Fp1"])}, None)


@pytest.mark.parametrize(("name", "expected"), [("Cz", ["ecg", "eeg"]), ("2", ["ecg"])])
def test_numbered_electrode_is_no_default_input_beside_other_kinds(name, expected):
    stream = Stream("amp", (Channel("1", "ecg"), Channel(name, "eeg")), 250)
    inventory = list_channels(make_recording(make_track(stream, *generate_eeg(channel_count=2))))
    assert choose_kinds(PRESETS["physiology"], [inventory], (), False) == expected


def test_debrief_plots_engagement(tmp_path):
    path, table = tmp_path / "flight.csv", np.column_stack(generate_eeg())
    np.savetxt(
        path, table, "%.3f", ",", header=",".join(["time", *(f"{n} (uV)" for n in NAMES)]), comments=""
    )
    run_cli("report", path, "--out", tmp_path / "report.html")
    assert "EEG engagement" in (tmp_path / "report.html").read_text()


def test_real_blinks_jaw_clenches_and_alpha(data):
    path = data / "formats/openbci/OpenBCI_GUI-v6-blinks-jawClench-alpha.txt"
    features = {
        round(item.t): item for item in replay_features(open_recording(path, kinds={"OpenBCI": "eeg"}))
    }
    # The times are model-labelled from a plot.
    for second in (6, 17, 81):
        assert features[second].artifacts["EXG Channel 0"] == "amplitude"
    assert features[10].artifacts["EXG Channel 2"] == "muscle"
    assert not features[88].valid
    assert all(features[second].clean_fraction == 1 for second in range(30, 74))


def test_given_kinds_override_the_type_of_a_stream(data):
    kinds = {"BrainVision RDA.1": "ecg", "2": "resp", "3": "eda"}
    recording = open_recording(data / "xdf/real/nplab_000.xdf", kinds=kinds)
    assert [channel.kind for channel in recording.tracks[0].stream.channels] == ["ecg", "resp", "eda"]
