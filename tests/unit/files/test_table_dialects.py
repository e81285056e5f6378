"""Tables in the layouts of vendors' programs are read with no option."""

import numpy as np
import pandas as pd
import pytest
from harness import read_track

from pilotd.core.errors import InputError
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.registry import ReadOptions, find_format

ROW_COUNT = 120
UNIX_TIME = 1_700_000_000


def read_table(directory, header, format_row, footer=""):
    text = header + "\n" + "".join(f"{format_row(n)}\n" for n in range(ROW_COUNT)) + footer
    (path := directory / "a.txt").write_text(text)
    file_format = find_format(path)
    assert file_format
    return file_format.read_recording(path, ReadOptions(None, None, {}))


def list_channels(track):
    return [(channel.name, channel.unit) for channel in track.stream.channels]


def format_clock(seconds):
    return f"10:{seconds // 60:02}:{seconds % 60:02}"


LAYOUTS = {
    "Shimmer": (
        '"sep=\t"\nS_Timestamp_Unix_CAL\tS_Range_CAL\tS_Accel_CAL\tS_GSR_CAL\t\nms\tno_units\tm/(s^2)\tkOhms\t',
        lambda n: f"{UNIX_TIME * 1000 + n * 1000 / 51.2:.12E}\t1\t2\t{n}\t",
        (51.2, UNIX_TIME, [("S_Range_CAL", ""), ("S_Accel_CAL", "m/(s^2)"), ("S_GSR_CAL", "kOhms")]),
    ),
    "EmotiBit": (
        "LslLocalTimestamp,LocalTimestamp,EmotiBitTimestamp,TypeTag,EA",
        lambda n: f"0.000000,{UNIX_TIME + n / 15:.6f},{n * 1000 / 15:.3f},EA,{n}",
        (15, UNIX_TIME, [("EmotiBitTimestamp", ""), ("EA", "")]),
    ),
    "Polar ECG": (
        "Phone timestamp;sensor timestamp [ns];ecg [uV]",
        lambda n: f"2023-11-14T22:13:20.{n % 73 * 7:03};{599616000000000000 + n * 10**9 // 130};{n}",
        (130, UNIX_TIME, [("ecg", "uV")]),
    ),
    "Polar intervals": (
        "Phone timestamp;RR-interval [ms]",
        lambda n: f"2024-01-01T{format_clock(n)}.000;{n}",
        (0, 1704103200, [("RR-interval", "ms")]),
    ),
    "Pupil Player": (
        "gaze_timestamp,base_data,norm_pos_x",
        lambda n: f"{5000 + n / 200},{n}.1-0 {n}.2-1,{n}",
        (200, 5000, [("norm_pos_x", "")]),
    ),
    "Tobii in ms": (
        "Recording timestamp\tGaze point X",
        lambda n: f"{30000 + round(n * 1000 / 60)}\t{n}",
        (60, 30, [("Gaze point X", "")]),
    ),
    "X-Plane": (
        "\n   _totl,_time |   _real,_time |   _roll,__deg | ",
        lambda n: f"{min(n, 9):14.5f} |{47 + n / 10:14.5f} |{n:14.5f} | ",
        (10, 47, [("_totl,_time", ""), ("_roll,__deg", "")]),
    ),
    "Garmin G1000": (
        '#airframe_info, log_version="1.00"\n#yyy-mm-dd, hh:mm:ss, hh:mm, ident, ft msl\n'
        "  Lcl Date, Lcl Time, UTCOfst, AtvWpt, AltMSL",
        lambda n: f"2024-01-01, {format_clock(n)},  +00:00,      , {n}",
        (1, 36000, [("AltMSL", "ft msl")]),
    ),
    "Garmin G3X": (
        "Flight 7\n\n\n#airframe_info\nDate (yyyy-mm-dd),Time (hh:mm:ss),Flaps,GPS Altitude (ft)\n"
        "Lcl Date,Lcl Time,,AltGPS",
        lambda n: f"2024-01-01,{format_clock(n)},0,{n}",
        (1, 36000, [("Flaps", ""), ("AltGPS", "ft")]),
    ),
    "rate in a comment": (
        "# Sampling Rate (Hz):= 250.00\n# Labels:= ECG\n# Units:= mV\n# Resolution:= 12",
        str,
        (250, 0, [("ECG", "mV")]),
    ),
    "rate in a title": ("Sample rate,2 kHz\na,b", lambda n: f"0,{n}", (2000, 0, [("a", ""), ("b", "")])),
}


@pytest.mark.parametrize(("header", "format_row", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_layout_gives_the_rate_times_names_and_units(tmp_path, header, format_row, expected):
    recording = read_table(tmp_path, header, format_row)
    (track,), (rate, start, channels) = recording.tracks, expected
    timestamps, values = read_track(track)
    assert (track.stream.rate, list_channels(track), recording.warnings) == (rate, channels, [])
    np.testing.assert_allclose(timestamps - start, np.arange(ROW_COUNT) / (rate or 1), atol=1e-3)
    assert values[:, -1].tolist() == list(range(ROW_COUNT))


def test_tobii_rows_of_events_and_other_sensors_are_no_samples(tmp_path):
    def format_row(n):
        time = n * 10_000
        other_row = f"\n{time + 3000}\t\t1.145.2\t1920\tKeyboardEvent\t" if n == 50 else ""
        gyroscope_row = f"\n{time + 5000}\tGyroscope\t1.145.2\t1920\t\t"
        return f"{time}\tEye Tracker\t1.145.2\t1920\t\t{'' if n == 7 else n}{other_row}{gyroscope_row}"

    header = "Recording timestamp\tSensor\tRecording software version\tWidth\tEvent\tGaze point X"
    gaze, events = read_table(tmp_path, header, format_row).tracks
    assert (gaze.stream.rate, gaze.sample_count) == (100, ROW_COUNT)
    assert (events.sample_count, events.first_timestamp) == (1, 0.503)


@pytest.mark.parametrize("sensor", ["\x1b[1;32mEye Tracker\x1b[0m", "EYE tracker", "Eyetracker"])
def test_tobii_row_is_a_sample_in_any_spelling_of_its_sensor(tmp_path, sensor):
    header = "Recording timestamp\tSensor\tGaze point X"
    recording = read_table(
        tmp_path, header, lambda n: f"{n * 10}\t{sensor if n == 9 else 'Eye Tracker'}\t{n}"
    )
    assert read_track(recording.tracks[0])[1][:, 0].tolist() == list(range(ROW_COUNT))


def test_colour_codes_are_no_part_of_a_cell(tmp_path):
    recording = read_table(
        tmp_path, "time (s),x,marker", lambda n: f"{n},\x1b[31m{n}\x1b[m,{'\x1b[1;32mgo\x1b[0m' * (n == 3)}"
    )
    samples, markers = (read_track(track)[1][:, 0].tolist() for track in recording.tracks)
    assert (samples, markers) == (list(range(ROW_COUNT)), ["go"])


def test_real_shimmer_export_equals_pandas(data):
    path = data / "formats/vendors/shimmer_pair.csv"
    (track,) = open_recording(path).tracks
    expected = pd.read_csv(path, sep="\t", skiprows=[0, 2]).to_numpy(float)
    timestamps, values = read_track(track)
    assert [channel.kind for channel in track.stream.channels] == ["ppg"]
    np.testing.assert_allclose(timestamps, expected[:, 0] / 1000, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(values[:, 0], expected[:, 1])


def test_garmin_seconds_that_repeat_and_skip_keep_the_nominal_rate(tmp_path):
    seconds = (np.arange(ROW_COUNT) * 1.03 + np.random.default_rng(0).uniform(0, 0.6, ROW_COUNT)).astype(int)
    header = LAYOUTS["Garmin G1000"][0]
    recording = read_table(tmp_path, header, lambda n: f"2024-01-01, {format_clock(seconds[n])}, +00:00, , 1")
    assert recording.tracks[0].stream.rate == 1


def test_zeros_after_a_power_loss_are_ignored(tmp_path):
    header, format_row, _ = LAYOUTS["Garmin G1000"]
    recording = read_table(tmp_path, header, format_row, "2024-01-01, 10:0" + "\0" * 400)
    assert recording.tracks[0].sample_count == ROW_COUNT
    assert "ends within this row" in recording.warnings[0]


@pytest.mark.parametrize("channel_count", [4, 8, 16])
def test_openbci_without_a_channel_count(tmp_path, channel_count):
    header = "%OpenBCI Raw EEG Data\n%\n%Sample Rate = 250.0 Hz\n%Last Column = Timestamp "
    recording = read_table(tmp_path, header, lambda n: f"{n}, {'1.5, ' * channel_count}0, 0, 0, 10:00:00.000")
    assert read_track(recording.tracks[0])[1].tolist() == [[1.5] * channel_count] * ROW_COUNT


@pytest.mark.parametrize(
    "comment",
    ["# Heart rate: 70", "# Sampling rate: 4 ms", "# ECG sampling rate: 250 Hz\n# EDA sampling rate: 4 Hz"],
)
def test_an_ambiguous_comment_gives_no_rate(tmp_path, comment):
    with pytest.raises(InputError, match="no time column"):
        read_table(tmp_path, f"{comment}\na,b", lambda n: f"{n},1")


@pytest.mark.parametrize("header", ["pupil_timestamp,eye_id", "timestamp,id"])
def test_pupil_positions_give_a_stream_for_each_eye_and_detector(tmp_path, header):
    def format_row(n):
        eye, is_3d = n // 2 % 2, n % 2
        return f"{50 + n // 4 / 100 + eye * 0.003},{eye},1," + (
            f"pye3d 0.3.0 real-time,{n}" if is_3d else "2d c++,"
        )

    recording = read_table(tmp_path, f"{header},ellipse_center_x,method,diameter_3d", format_row)
    tracks = {track.stream.name: track for track in recording.tracks}
    assert (list(tracks), recording.warnings) == (["a eye0 2d", "a eye0 3d", "a eye1 2d", "a eye1 3d"], [])
    assert {(track.stream.rate, track.sample_count) for track in tracks.values()} == {(100, 30)}
    assert list_channels(tracks["a eye0 2d"]) == [("ellipse_center_x", "")]
    timestamps, values = read_track(tracks["a eye1 3d"])
    assert (timestamps[0], values[:, 1].tolist()) == (50.003, list(range(3, ROW_COUNT, 4)))


def test_too_many_series_are_refused(tmp_path):
    with pytest.raises(InputError, match="over 16 series"):
        read_table(tmp_path, "pupil_timestamp,method,x", lambda n: f"{n},m{n},1")


@pytest.mark.parametrize(
    ("unit_line", "units"),
    [
        ("gals, ft lb, hh:mm:ss, #yyy-mm-dd", ["gals", "ft lb"]),
        ("#yyy-mm-dd, hh:mm:ss, ft lb, gals", ["", ""]),
    ],
    ids=["rearranged too", "not rearranged"],
)
def test_garmin_units_follow_rearranged_columns(tmp_path, unit_line, units):
    header = f"#airframe_info\n{unit_line}\nFQtyL, E1 Torq, Lcl Time, Lcl Date"
    (track,) = read_table(tmp_path, header, lambda n: f"20, {n}, {format_clock(n)}, 2024-01-01").tracks
    assert list_channels(track) == list(zip(["FQtyL", "E1 Torq"], units, strict=True))


def test_openbci_saved_by_a_spreadsheet(tmp_path):
    header = 'sep=,\n"%OpenBCI Raw EXG Data"\n"%Sample Rate = 250 Hz"\nSAMPLE INDEX,EXG 0,ACCEL 0,Note'
    recording = read_table(tmp_path, header, lambda n: f"{n},{n},1,text", footer=f"{ROW_COUNT},7,1,text")
    assert [list_channels(track) for track in recording.tracks] == [[("EXG 0", "uV")], [("ACCEL 0", "g")]]
    assert (recording.tracks[0].sample_count, recording.warnings) == (ROW_COUNT + 1, [])
