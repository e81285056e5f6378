"""`pilotd measure` on synthetic inputs with wrapping angles, unusual streams and colliding names."""

import math
from unittest.mock import patch

import numpy as np
import pytest
from harness import MemorySink, run_cli, write_xdf
from measure_inputs import create_flight, create_markers, create_strap, create_track, measure_tracks

from pilotd.bus.streams import Channel, Stream
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import StateChange
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import EngineSetup, RecordingStart
from pilotd.drivers.inputs import Notice, Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.study import compute_event_averages, compute_measures, edit_corrections, read_corrections
from pilotd.study.data.corrections import ExcludedSpan
from pilotd.study.execution import sessions

approx = pytest.approx
TIMES = np.arange(3000) / 10


def create_gaze(rate, seconds, **columns):
    t = np.arange(rate * seconds) / rate
    x, y = np.random.default_rng(0).normal(0, 0.02, (2, len(t)))
    x += np.where(t < seconds / 4, -10, np.where(t < seconds - 1, 10, 0))
    extra = {name: (kind, unit, np.full(len(t), value)) for name, (kind, unit, value) in columns.items()}
    return create_track(
        "Eyes", rate, t, gaze_x=("gaze", "degrees", x), gaze_y=("gaze", "degrees", y), **extra
    )


def test_a_table_with_a_frame_counter_is_measured(tmp_path):
    alpha = 20 * np.sin(math.tau * 10 * np.arange(2500) / 250) + np.random.default_rng(0).normal(0, 1, 2500)
    header = (
        "%OpenBCI Raw EXG Data\n%Number of channels = 1\n%Sample Rate = 250 Hz\nSample Index, EXG Channel 0\n"
    )
    (path := tmp_path / "a.txt").write_text(
        header + "".join(f"{i % 256}, {v:.3f}\n" for i, v in enumerate(alpha))
    )
    table = compute_measures(path, kinds={"EXG Channel 0": "eeg"})
    assert table.eeg_alpha_uv2[0] == approx(20**2 / 2, rel=0.05)


@pytest.mark.parametrize(
    ("name", "unit", "low", "period"),
    [("roll", "deg", -180, 360), ("psi", "", 0, math.tau), ("heading", "deg true", 0, 360)],
)
def test_an_angle_that_wraps_after_its_first_minute_is_circular(tmp_path, name, unit, low, period):
    offsets = (TIMES - 200) * period / 3600
    track = create_track("Sim", 10, TIMES, **{name: ("flight", unit, low + offsets % period)})
    table = measure_tracks(tmp_path, track, create_markers((0, "a"), (150, "b")), baseline="a")
    mean, mean_change = table.filter(like="_mean").iloc[1]
    assert mean == approx(low + offsets[1500:].mean(), rel=1e-4)
    assert mean_change == approx(150 * period / 3600, rel=1e-4)
    assert table.filter(like="_sd").iloc[1, 0] == approx(offsets[1500:].std(), rel=1e-3)


def test_a_jump_in_a_channel_that_exceeds_one_turn_is_no_wrap(tmp_path):
    values = np.repeat([0.0, 350, 2000], [100, 900, 2000])
    table = measure_tracks(tmp_path, create_track("Sim", 10, TIMES, fuel=("flight", "", values)))
    assert table.fuel_mean[0] == approx(values.mean())


def test_a_signed_angle_has_a_signed_mean(tmp_path):
    yaw = np.sin(TIMES) - 0.5
    table = measure_tracks(tmp_path, create_track("Sim", 10, TIMES, yaw=("flight", "deg", yaw)))
    assert table.yaw_mean_deg[0] == approx(yaw.mean(), abs=1e-4)


def test_a_control_called_yaw_has_an_event_average(tmp_path):
    track = create_track("Stick", 10, TIMES, yaw=("control", "", 0.5 * (TIMES >= 10)))
    table = compute_event_averages(write_xdf(tmp_path / "a.xdf", track, create_markers((10, "gust"))), "gust")
    assert table.change.iloc[-1] == approx(0.5)


def test_intervals_at_a_fixed_rate_give_the_heart_rate(tmp_path):
    intervals = np.resize([0.7, 0.8, 0.9, 0.8], 400)
    held = intervals[np.cumsum(intervals).searchsorted(TIMES + 0.05)]
    table = measure_tracks(tmp_path, create_track("Strap", 10, TIMES, rr=("rr", "ms", 1e3 * held)))
    assert table.heart_rate_bpm[0] == approx(75, rel=0.002) and "rmssd_ms" not in table


def test_a_target_for_a_devices_heart_rate_keeps_its_column(tmp_path):
    track = create_track("Watch", 10, TIMES, hr=("heart_rate", "bpm", np.resize([69.0, 71.0], len(TIMES))))
    table = measure_tracks(tmp_path, track, target=["hr=70"])
    assert (table.heart_rate_bpm[0], table.hr_rms_error_bpm[0]) == approx((70, 1))


def test_a_hand_precedes_a_foot(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.001, len(TIMES))
    columns = {"foot GSR": ("eda", "uS", 2 + noise), "hand GSR": ("eda", "uS", 6 + noise)}
    table = measure_tracks(tmp_path, create_track("Body", 10, TIMES, **columns))
    assert (table.skin_level_us[0], table.foot_gsr_skin_level_us[0]) == approx((6, 2), abs=0.01)


def test_a_channel_that_is_too_slow_gets_a_warning(tmp_path, caplog):
    measure_tracks(tmp_path, *create_flight(TIMES, create_track("Body", 10, TIMES, ecg=("ecg", "mV", TIMES))))
    assert "Body.ecg is not measured: it has 10 Hz" in caplog.text


def test_areas_with_similar_names_have_their_own_columns(tmp_path):
    (config := tmp_path / "lab.toml").write_text(
        '[sources.eyes]\ndriver = "lsl"\nname = "Eyes"\n[sources.eyes.gaze.areas]\n'
        '"Map A" = [-13, -3, -7, 3]\n"map-a" = [7, -3, 13, 3]\n'
    )
    [row] = measure_tracks(tmp_path, create_gaze(120, 8), config=config).itertuples()
    assert (row.dwell_map_a_fraction, row.dwell_map_a_2_fraction) == approx((2 / 8, 5 / 8), abs=0.02)


def test_a_slow_tracker_without_a_pupil_names_its_rate(tmp_path):
    table = measure_tracks(tmp_path, create_gaze(1, 60))
    assert table.reasons[0].endswith(": needs gaze at 20 Hz or more") and ";" not in table.reasons[0]
    assert table.filter(like="pupil").empty


def test_an_excluded_pupil_channel_applies_to_its_tracker(tmp_path):
    path = write_xdf(tmp_path / "a.xdf", create_gaze(60, 10, pupil=("Diameter", "mm", 3.0)))
    with edit_corrections(path) as corrections:
        corrections.exclusions.append(ExcludedSpan(2, 5, "pupil"))
    assert compute_measures(path).excluded_s[0] == approx(3)


def test_corrections_accept_a_streams_name_and_warn_beyond_the_end(tmp_path, caplog):
    path = write_xdf(
        tmp_path / "a.xdf", create_track("X-Plane 12", 10, TIMES, altitude=("flight", "ft", TIMES))
    )
    spans = "--exclude", "1:00\N{EN DASH}1:30", "--exclude", "60000-90000"
    run_cli("correct", path, *spans, "--channel", "X-Plane 12.altitude")
    assert "START-END" in run_cli("correct", path, "--exclude", "60-", status=2).stderr
    assert len(read_corrections(path).exclusions) == 2
    assert compute_measures(path).excluded_s[0] == approx(30)
    assert "after the recording's end at 300 s, such as at 60000 s" in caplog.text


def test_a_valid_fraction_just_below_the_limit_is_not_rounded_up_to_it(tmp_path):
    table = measure_tracks(tmp_path, *create_flight(np.where(TIMES < 149.5, TIMES, math.nan)))
    assert table.reasons[0].endswith("valid for only 49% of the time")


def test_one_recording_is_opened_once(tmp_path):
    with patch.object(sessions, "open_recording", wraps=sessions.open_recording) as open_recording:
        measure_tracks(tmp_path, *create_flight(TIMES, create_strap(np.full(20, 0.8))), jobs=1)
    assert open_recording.call_count == 1


def test_an_unplugged_stick_is_invalid_and_may_return_with_other_axes(tmp_path):
    def open_stick(*names):
        return Opened(Stream("stick", tuple(Channel(name, "control") for name in names), 0))

    settings = {"stick": SourceSettings()}
    items = [
        (100, "", RecordingStart({})),
        (100, "", EngineSetup.from_engine(Engine(settings, {}, MemorySink()))),
        (100, "stick", open_stick("x", "y")),
        (100, "stick", Samples(np.array([100.0]), np.array([[0.1, 0.2]]))),
        (120, "stick", Notice("It was unplugged.", disconnected=True)),
        (120, "stick", StateChange(120, "stale", "No samples are arriving.")),
        (140, "stick", open_stick("y", "z", "w")),
        (140, "stick", Samples(np.array([140.0]), np.array([[0.8, 0.3, 0.0]]))),
        (150, "stick", open_stick("y")),
        (150, "stick", Samples(np.array([150.0, 200.0]), np.array([[0.8], [0.8]]))),
    ]
    encoder = RecordingEncoder(settings)
    chunks = [encoder.encode([item for item in items if item[0] == t], t) for t in (100, 120, 140, 150)]
    (path := tmp_path / "a.xdf").write_bytes(b"".join(chunks) + encoder.encode_footers())
    [row] = compute_measures(path, min_valid=0).itertuples()
    assert (row.x_valid_fraction, row.y_valid_fraction, row.z_valid_fraction) == approx((0.2, 0.8, 0.1))
    assert (row.x_mean, row.y_mean, row.z_mean, row.y_travel_per_min) == approx((0.1, 0.65, 0.3, 0))
