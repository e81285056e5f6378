"""`pilotd measure` on synthetic tables in the layouts that vendors' programs export."""

from datetime import datetime, timedelta

import numpy as np
import pytest
from harness import run_cli
from measure_inputs import create_markers, create_track, measure_tracks, write_manifest

from pilotd.core.errors import InputError
from pilotd.study import compute_measures, read_recording

approx = pytest.approx
UNIX_TIME = 1_700_000_000
INTERVALS_MS = np.round(850 + 40 * np.sin(np.arange(120)))
RMSSD_MS = np.sqrt(np.mean(np.diff(INTERVALS_MS) ** 2))


def write_table(path, header, *columns, separator=","):
    """Each of `columns` is an array, or a constant."""
    rows = zip(*np.broadcast_arrays(*map(np.asarray, columns)), strict=True)
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows), ""]))
    return path


def create_scan(rate, seconds):
    """Return times, and an x from -1 to 1 with two fixations a second."""
    times = np.arange(rate * seconds) / rate
    return times, (times * 2).astype(int) % 2 * 2 - 1 + np.random.default_rng(0).normal(0, 0.002, len(times))


def write_tobii_export(path, participants="P1"):
    times, x = create_scan(60, 12)
    header = "Recording timestamp\tParticipant name\tGaze point X\tGaze point Y\tPupil diameter left\tRecording name"
    columns = (times * 1000).round(), participants, 960 + 300 * x, 540 + x, 3.5, "Recording"
    return write_table(path, header, *columns, separator="\t")


def test_a_tobii_export_is_not_taken_for_a_manifest(tmp_path):
    table = compute_measures(write_tobii_export(tmp_path / "a.tsv"))
    assert table.pupil_mm[0] == approx(3.5)
    assert table.fixation_rate_per_min[0] == approx(120, abs=6)


def test_a_marker_that_spells_a_heading_does_not_make_a_manifest(tmp_path):
    markers = np.where(np.arange(20) == 3, "recording", "")
    path = write_table(tmp_path / "a.csv", "time (s),airspeed,event", np.arange(20), 90, markers)
    assert compute_measures(path).airspeed_mean[0] == 90


def test_an_export_of_several_recordings_is_refused(tmp_path):
    path = write_tobii_export(tmp_path / "a.tsv", np.repeat(["P1", "P2"], 360))
    with pytest.raises(InputError, match="line 362: 'Participant name' changes from 'P1' to 'P2'"):
        read_recording(path)


@pytest.mark.parametrize(
    ("header", "ticks_per_second", "width"),
    [
        ("RecordingTimestamp,GazePointX (ADCSpx),GazePointY (ADCSpx),PupilLeft", 1e3, 1920),
        (
            "system_time_stamp,left_gaze_point_on_display_area_x,left_gaze_point_on_display_area_y,"
            "left_pupil_diameter",
            1e6,
            1,
        ),
    ],
)
def test_tobii_studio_and_sdk_tables_need_no_option(tmp_path, header, ticks_per_second, width):
    times, x = create_scan(60, 12)
    columns = (times * ticks_per_second).round(), width * (0.5 + 0.2 * x), width * 0.3, 3.5
    table = compute_measures(write_table(tmp_path / "a.csv", header, *columns))
    assert table.duration_s[0] == approx(12, abs=0.02)
    assert table.fixation_rate_per_min[0] == approx(120, abs=6)


def test_pupil_cloud_blinks_are_counted(tmp_path):
    times, x = create_scan(200, 20)
    is_blink = (times % 5 > 2.1) & (times % 5 < 2.3)
    header = "section id,timestamp [ns],gaze x [px],gaze y [px],worn,blink id,azimuth [deg],elevation [deg]"
    nanoseconds = UNIX_TIME * 10**9 + (times * 1e9).round().astype(int)
    blink_ids = np.where(is_blink, (times // 5 + 1).astype(int).astype(str), "")
    columns = "a-1", nanoseconds, 800 + 80 * x, 600 + 200 * is_blink, 1, blink_ids, 5 * x, -13.0 * is_blink
    table = compute_measures(write_table(tmp_path / "gaze.csv", header, *columns))
    assert table.blink_rate_per_min[0] == approx(12, rel=0.02)
    assert table.saccade_amplitude_deg[0] == approx(10, rel=0.03)


def test_pauses_between_trials_do_not_lower_the_gaze_rate(tmp_path):
    times, x = create_scan(60, 20)
    times += 300 * (times >= 10)
    gaze = create_track("Eyes", 60, times, gaze_x=("gaze", "deg", 5 * x), gaze_y=("gaze", "deg", 0 * x + 1))
    table = measure_tracks(tmp_path, gaze, create_markers((0, "first"), (10, "pause"), (310, "second")))
    assert table.gaze_valid_fraction.tolist() == approx([1, 0, 1], abs=0.03)
    assert table.fixation_rate_per_min[[0, 2]].tolist() == approx([120, 120], abs=7)


def test_polar_pulse_intervals_are_timed_by_their_beats_and_blocked_ones_are_dropped(tmp_path):
    is_blocked = np.arange(120) == 60
    intervals = np.where(is_blocked, INTERVALS_MS + 60, INTERVALS_MS)
    arrivals = np.ceil(intervals.cumsum() / 5000) * 5
    stamps = [(datetime(2024, 1, 1) + timedelta(seconds=t)).isoformat() for t in arrivals.tolist()]
    header = "Phone Data RX timestamp;PP-interval [ms];error estimate [ms];blocker;contact;contact;hr [bpm]"
    columns = stamps, intervals, 10, is_blocked * 1, 1, 1, 70 + np.arange(120) % 2
    table = compute_measures(write_table(tmp_path / "PPI.txt", header, *columns, separator=";"))
    assert table.heart_rate_bpm[0] == approx(60_000 / INTERVALS_MS.mean(), rel=0.002)
    assert table.rmssd_ms[0] == approx(RMSSD_MS, rel=0.02)
    assert table.heart_valid_fraction[0] > 0.9


@pytest.mark.parametrize(("name", "kinds"), [("p1_rr.txt", {}), ("2024-01-01.txt", {"1": "rr"})])
def test_a_list_of_intervals_needs_no_header(tmp_path, name, kinds):
    (path := tmp_path / name).write_text("".join(f"{value:g}\n" for value in INTERVALS_MS))
    assert compute_measures(path, kinds=kinds).rmssd_ms[0] == approx(RMSSD_MS, rel=0.01)


def test_impossible_rates_do_not_enter_a_mean(tmp_path):
    """`RR` is a patient monitor's respiratory rate here, and 999 its code for no value."""
    seconds = np.arange(60)
    heart_rates = np.where(seconds // 10 == 2, 999, 70 + seconds % 2)
    path = write_table(tmp_path / "a.csv", "time (s),HR,RR", seconds, heart_rates, 14 + seconds % 3)
    table = compute_measures(path)
    assert (table.heart_rate_bpm[0], table.heart_valid_fraction[0]) == approx((70.5, 50 / 60))
    assert table.rr_heart_rate_bpm.isna().all()


@pytest.mark.parametrize("level", [2e-6, 150])
def test_a_skin_level_without_a_unit_must_be_plausible_in_microsiemens(tmp_path, level):
    times = np.arange(160) / 8
    path = write_table(tmp_path / "a.csv", "time (s),GSR", times, level * (1 + times / 500))
    result = run_cli("measure", path, "--out", tmp_path / "out.csv")
    assert "a.GSR is invalid for most of the recording: impossible level (state its unit)" in result.stderr
    assert compute_measures(path).skin_level_us.isna().all()


@pytest.mark.parametrize("unit", ["rad", "deg", "N"])
def test_a_control_in_a_physical_unit_needs_its_scale(tmp_path, unit):
    times = np.arange(600) / 10
    path = write_table(tmp_path / "a.csv", f"time (s),steering ({unit})", times, np.sin(np.pi * times / 2))
    assert "needs --control-scale" in compute_measures(path).reasons[0]
    table = compute_measures(path, control_scale=["steering=8"])
    assert table.steering_reversal_rate_per_min[0] == approx(30, abs=1)


def test_files_on_different_clocks_are_not_joined(tmp_path):
    seconds = np.arange(10)
    relative, unix, local = (
        write_table(tmp_path / f"{name}.csv", f"time (s),{name}", start + seconds, seconds)
        for name, start in (("relative", 0), ("unix", UNIX_TIME), ("local", UNIX_TIME + 3600))
    )
    with pytest.raises(InputError, match=r"unix\.csv begins 1\.7e\+09 s after relative\.csv ends"):
        read_recording(relative, unix)
    write_manifest(tmp_path, f"{unix.name} + {local.name},P1", header="file,participant")
    result = run_cli("measure", tmp_path / "study.csv", "--channel", "unix", "--out", tmp_path / "out.csv")
    assert "local.csv begins 3591 s after unix.csv ends" in result.stderr


def test_a_bids_export_gives_the_measures_of_its_source(tmp_path):
    times, x = create_scan(60, 12)
    header = "gaze_timestamp,world_index,confidence,norm_pos_x,norm_pos_y,event"
    columns = times, 0, 0.9, 0.5 + 0.1 * x, 0.5, np.where(times == 0, "task", "")
    path = write_table(tmp_path / "gaze_positions.csv", header, *columns)
    run_cli("export", path, "--out", tmp_path / "bids", "--format", "bids", "--participant", 1, "--task", "a")
    table = compute_measures(tmp_path / "bids")
    assert (table.attrs["left_out"], table.label.tolist()) == ({}, ["task"])
    assert table.fixation_rate_per_min[0] == approx(compute_measures(path).fixation_rate_per_min[0])


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (
            "EDA_Accel_LN_X_CAL\tEDA_GSR_Skin_Conductance_CAL\tEDA_Temperature_BMP280_CAL\tEDA_PPG_A13_CAL",
            ["other", "eda", "other", "ppg"],
        ),
        ("ECG_Gyro_X_CAL\tECG_ECG_LL-RA_24BIT_CAL", ["other", "ecg"]),
        ("HR [bpm]\tHRV [ms]\tBreathing interval [rpm]", ["heart_rate", "other", "other"]),
    ],
)
def test_a_word_in_a_vendor_column_does_not_decide_its_kind(tmp_path, header, expected):
    columns = [np.arange(20) / 100] * (1 + len(expected))
    path = write_table(tmp_path / "a.tsv", f"time (s)\t{header}", *columns, separator="\t")
    assert [channel.kind for channel in read_recording(path)["a"].channels] == expected


def test_xplane_stick_columns_are_controls(tmp_path):
    header = "_real,_time | _elev,stick | ailrn,stick | ruddr,stick | engn1,__rpm"
    path = write_table(
        tmp_path / "Data.txt", header, np.arange(20) / 10, 0.1, 0.2, 0.3, 2400, separator=" | "
    )
    row = compute_measures(path).iloc[0]
    means = row.pitch_control_mean, row.roll_control_mean, row.rudder_mean, row.rpm_mean_rpm
    assert (*means, row.rudder_travel_per_min) == approx((0.1, 0.2, 0.3, 2400, 0))


@pytest.mark.parametrize(
    ("name", "title"), [("EDA.txt", ""), ("EDA.csv", "12\n"), ("EDA.csv", "2024-01-31\n")]
)
def test_an_e4_header_is_never_read_as_samples(tmp_path, name, title):
    (path := tmp_path / name).write_text(f"{title}{UNIX_TIME}.000000\n4.000000\n2.0\n2.1\n2.2\n")
    stream = read_recording(path, rate=4)["EDA"]
    assert (stream.rate, stream.values[:, 0].tolist()) == (4, [2.0, 2.1, 2.2])


def test_avionics_modes_start_conditions_only_on_request(tmp_path):
    seconds = np.arange(60)
    times, modes = [f"10:00:{second:02}" for second in seconds], np.where(seconds < 20, "WL", "HDG")
    header = "Lcl Date,Lcl Time,AltMSL,IAS,RollM"
    path = write_table(tmp_path / "log.csv", header, "2024-01-01", times, 1000, 60 + seconds, modes)
    table = compute_measures(path)
    assert (table.label.tolist(), table.airspeed_mean_kt[0]) == (["all"], approx(89.5))
    assert compute_measures(path, labels="markers").duration_s.tolist() == [20, 40]


def test_pupil_cloud_events_give_only_their_names(tmp_path):
    header = "recording id,timestamp [ns],name,type"
    nanoseconds = (UNIX_TIME + np.arange(2)) * 10**9
    path = write_table(tmp_path / "events.csv", header, "a-1", nanoseconds, ["rest", "task"], "recording")
    assert read_recording(path).markers.label.tolist() == ["rest", "task"]


def test_a_changed_header_is_named(tmp_path):
    rows = "".join(f"{index / 10} | 90\n" for index in range(50))
    (path := tmp_path / "Data.txt").write_text(
        f"_real,_time | _Vind,_kias\n{rows}_real,_time | pitch,__deg\n{rows}"
    )
    with pytest.raises(InputError, match="line 52: another header"):
        read_recording(path)


def test_a_tracker_that_never_reports_a_blink_gives_no_blink_rate(tmp_path):
    times, x = create_scan(60, 70)
    path = write_table(tmp_path / "a.csv", "time (s),gaze_x (deg),gaze_y (deg)", times, 5 * x, x)
    (row,) = compute_measures(path).itertuples()
    assert np.isnan(row.blink_rate_per_min) and "no blink in the whole recording" in row.reasons
    assert row.fixation_rate_per_min == approx(120, abs=2)
