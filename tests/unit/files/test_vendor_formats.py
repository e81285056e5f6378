"""Empatica E4, BIDS, BIOPAC, EyeLink ASC and BrainVision files."""

import gzip
import json
import struct
import zipfile

import numpy as np
import pytest
from harness import MemorySink, read_track
from numpy.testing import assert_allclose, assert_array_equal
from vendor_files import format_asc_block, write_acq, write_brainvision

from pilotd.core.errors import InputError
from pilotd.daemon.replay.factory import create_player
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.registry import list_recording_files
from pilotd.drivers.files.vendors import biopac
from pilotd.dsp.gaze.channels import GazeConverter, GazeSettings

START_TIME = 1_700_000_000
ignore_bioread_deprecations = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
    return path


def list_channels(track):
    return [(channel.name, channel.kind, channel.unit) for channel in track.stream.channels]


def list_markers(track):
    timestamps, labels = read_track(track)
    return list(zip(timestamps.round(6).tolist(), labels[:, 0], strict=True))


@pytest.mark.parametrize(
    ("name", "rate", "row", "channel", "expected"),
    [
        ("EDA.csv", 4, "2.5", ("EDA", "eda", "uS"), [2.5]),
        ("attempt2_eda.csv.gz", 4, "2.5", ("EDA", "eda", "uS"), [2.5]),
        ("TEMP.csv", 4, "33.1", ("TEMP", "other", "degC"), [33.1]),
        ("renamed.csv", 1, "70", ("HR", "heart_rate", "bpm"), [70]),
        ("BVP.csv", 64, "-0.5", ("BVP", "ppg", ""), [-0.5]),
        ("ACC.csv", 32, "64,-32,0", ("ACC_x", "other", "g"), [1, -0.5, 0]),
    ],
)
def test_e4_regular_signals(tmp_path, name, rate, row, channel, expected):
    header = [", ".join([f"{value:.6f}"] * len(expected)) for value in (START_TIME, rate)]
    recording = open_recording(write_file(tmp_path / name, "\r\n".join([*header, *[row] * 9, "", ""])))
    (track,) = recording.tracks
    timestamps, values = read_track(track)
    assert (list_channels(track)[0], track.stream.rate, recording.warnings) == (channel, rate, [])
    assert_array_equal(timestamps, START_TIME + np.arange(9) / rate)
    assert values.tolist() == [expected] * 9


def test_e4_intervals_and_tags_share_a_clock(tmp_path):
    intervals = write_file(tmp_path / "IBI.csv", f"{START_TIME}.000000, IBI\n10.0,0.75\n15.5,0.5\n16.")
    tags = write_file(tmp_path / "tags.csv", f"{START_TIME + 12}.25\n")
    recording = open_recording(intervals, tags)
    beats, markers = recording.tracks
    assert (list_channels(beats), beats.stream.rate) == ([("IBI", "rr", "s")], 0)
    assert np.column_stack(read_track(beats)).tolist() == [[START_TIME + 10, 0.75], [START_TIME + 15.5, 0.5]]
    assert list_markers(markers) == [(START_TIME + 12.25, "tag")]
    assert "line 4: the file ends within this row" in recording.warnings[0]
    assert open_recording(write_file(tags, "")).tracks[0].sample_count == 0


def test_e4_ambiguous_signal_is_not_analysed(tmp_path):
    recording = open_recording(write_file(tmp_path / "p1.csv", f"{START_TIME}.0\n4.0\n2.5\n"))
    assert list_channels(recording.tracks[0]) == [("1", "other", "")]
    assert "EDA.csv or TEMP.csv" in recording.warnings[0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("\n4.0\n", "no samples"),
        ("\n4.0\n1\n\n2\n", "line 4: expected 1 number"),
        ("\n4.0\n1\nx\n", "line 4: expected 1 number"),
        ("\n4.0\n" + "1" * 500_000, "a line has over"),
        (", IBI\n5,1\n4,1\n", "line 3: the time is missing or goes back"),
    ],
    ids=range(5),
)
def test_e4_damaged_file_is_refused(tmp_path, body, message):
    with pytest.raises(InputError, match=message):
        open_recording(write_file(tmp_path / "EDA.csv", f"{START_TIME}.0{body}"))


def test_compressed_text_has_an_expansion_limit(tmp_path):
    path = write_file(tmp_path / "EDA.csv.gz", f"{START_TIME}.0\n4.0\n1\n" + (" " * 20_000 + "1\n") * 2000)
    with pytest.raises(InputError, match="times its size"):
        open_recording(path)


def write_bids(directory, rows="1\t2\t0\n", **fields):
    sidecar = {"SamplingFrequency": 100, "StartTime": 0, "Columns": ["cardiac", "respiratory", "trigger"]}
    write_file(directory / "sub-01_physio.json", json.dumps(sidecar | fields))
    return write_file(directory / "sub-01_physio.tsv.gz", rows)


def test_bids_inherits_sidecars_and_events(tmp_path):
    general = {"SamplingFrequency": 50, "StartTime": 0, "Columns": ["cardiac", "respiratory", "trigger"]}
    general["cardiac"] = {"Units": "mV", "Description": "ECG lead II"}
    directory = tmp_path / "sub-01/ses-1/beh"
    write_file(tmp_path / "dataset_description.json", "{}")
    write_file(tmp_path / "task-other_physio.json", "not JSON")
    write_file(directory / "sub-01_task-fly_run-2_events.tsv", "onset\n9\n")
    files = [
        write_file(directory / "sub-01_task-fly_run-1_recording-chest_physio.tsv.gz", "1\tn/a\t0\n" * 60_000),
        write_file(tmp_path / "task-fly_physio.json", json.dumps(general)),
        write_file(directory / "sub-01_task-fly_run-1_physio.json", '{"StartTime": -2}'),
        write_file(
            directory / "sub-01_task-fly_run-1_events.tsv",
            "onset\tduration\ttrial_type\tvalue\n3\t0\tturn\t1\n1.5\t0\tn/a\t7\nn/a\t0\tlost\t2\n",
        ),
    ]
    recording = open_recording(files[0])
    samples, events = recording.tracks
    timestamps, values = read_track(samples)
    assert list_channels(samples) == [
        ("cardiac", "ecg", "mV"),
        ("respiratory", "resp", ""),
        ("trigger", "marker", ""),
    ]
    assert_allclose(timestamps, np.arange(60_000) / 50 - 2)
    assert_array_equal(values[-1], [1, np.nan, 0])
    assert (samples.stream.name, list_markers(events)) == ("chest", [(1.5, "7"), (3, "turn")])
    assert ["no onset" in warning for warning in recording.warnings] == [True]
    assert list_recording_files(files[:1]) == files


def test_bids_pulse_wave_is_ppg_and_analogue_trigger_is_not_analysed(tmp_path):
    path = write_bids(tmp_path, "1\t2\t0.013\n" * 9, cardiac={"Description": "Finger PPG"})
    assert [kind for _, kind, _ in list_channels(open_recording(path).tracks[0])] == [
        "ppg",
        "resp",
        "other",
    ]


@pytest.mark.parametrize(
    "fields",
    [{}, {"Description": "continuous pulse measurement", "Units": "mV"}, {"Description": "ECG or PPG"}],
)
def test_bids_cardiac_column_of_an_unknown_sensor_is_not_analysed(tmp_path, fields):
    path = write_bids(tmp_path, Columns=["cardiac", "ecg", "trigger"], cardiac=fields)
    recording = open_recording(path)
    assert [kind for _, kind, _ in list_channels(recording.tracks[0])[:2]] == ["other", "ecg"]
    assert "--kind cardiac=ecg" in recording.warnings[0]
    assert list_channels(open_recording(path, kinds={"cardiac": "ecg"}).tracks[0])[0][1] == "ecg"


def test_bids_sidecar_outside_a_dataset_is_not_inherited(tmp_path):
    write_bids(tmp_path)
    path = write_file(tmp_path / "copy/sub-01_physio.tsv.gz", "1\t2\t0\n" * 9)
    assert open_recording(path, rate=10).format == "CSV"


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"SamplingFrequency": 0}, "SamplingFrequency"), ({"Columns": ["a"]}, "line 1: expected 1")],
)
def test_bids_wrong_sidecar_is_refused(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        open_recording(write_bids(tmp_path, **fields))


def write_mixed_acq(tmp_path, is_compressed=False):
    counts = np.random.default_rng(0).integers(-999, 999, 150_001).astype("<i2")
    channels = [("ECG", "mV", 1, counts), ("EDA", "microsiemens", 8, np.linspace(2, 3, 18_750))]
    return write_acq(tmp_path / "a.acq", channels, [(1500, "climb"), (20, "")], is_compressed), channels


@ignore_bioread_deprecations
@pytest.mark.parametrize("is_compressed", [False, True])
def test_biopac_mixed_rates_and_markers(tmp_path, is_compressed):
    path, channels = write_mixed_acq(tmp_path, is_compressed)
    ecg, eda, markers = open_recording(path).tracks
    assert list_channels(ecg) + list_channels(eda) == [("ECG", "ecg", "mV"), ("EDA", "eda", "uS")]
    assert ecg.stream.channels[0].rails == (-16383, 16384.5)
    for track, rate, expected in ((ecg, 1000, channels[0][3] * 0.5 + 1), (eda, 125, channels[1][3])):
        timestamps, values = read_track(track)
        assert track.stream.rate == rate
        assert_array_equal(timestamps, np.arange(len(expected)) / rate)
        assert_array_equal(values[:, 0], expected)
    assert list_markers(markers) == [(0.02, "marker"), (1.5, "climb")]


@ignore_bioread_deprecations
@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("byte_count", [0, 100, 100_000, -5000])
def test_biopac_truncated_file_is_refused(tmp_path, capfd, is_compressed, byte_count):
    path, _ = write_mixed_acq(tmp_path, is_compressed)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="not a valid AcqKnowledge file"):
        open_recording(path)
    assert not capfd.readouterr().err


@ignore_bioread_deprecations
def test_biopac_marker_cycle_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(biopac, "MAX_HEADER_READS", 100)
    path, _ = write_mixed_acq(tmp_path)
    original, cyclic = (
        struct.pack("<3i4h", 0, count, 1500, 0, 0, 0, size) for count, size in ((2, 5), (2**30, -13))
    )
    path.write_bytes(path.read_bytes().replace(original, cyclic))
    recording = open_recording(path)
    assert (len(recording.tracks), "markers are damaged" in recording.warnings[0]) == (2, True)


@ignore_bioread_deprecations
def test_biopac_real_file_matches_bioread(data):
    import bioread

    path = data / "formats/vendors/physio.acq"
    expected = bioread.read_file(str(path))
    *tracks, markers = open_recording(path).tracks
    for track in tracks:
        for channel, values in zip(track.stream.channels, read_track(track)[1].T, strict=True):
            assert_array_equal(values, expected.named_channels[channel.name].data)
    assert [kind for track in tracks for _, kind, _ in list_channels(track)] == [
        "other",
        "eda",
        "ecg",
        "resp",
    ]
    assert markers.sample_count == len(expected.event_markers)


def test_eyelink_blocks_eyes_and_messages(tmp_path):
    text = "** CONVERTED FROM a.edf\nMSG\t990 -4 TRIALID 1\nINPUT\t995\t0\nINPUT\t996\t12\n"
    text += format_asc_block([1000, 1002], [[540, 300, 900], [np.nan, np.nan, 0]], "RIGHT")
    text += format_asc_block([5000], [[460, 400, 800, 500, 450, 700]], "LEFT\tRIGHT")
    recording = open_recording(write_file(tmp_path / "a.asc", text))
    gaze, messages = recording.tracks
    timestamps, values = read_track(gaze)
    columns = dict(zip((channel.name for channel in gaze.stream.channels), values.T, strict=True))
    assert (gaze.stream.rate, timestamps.tolist(), recording.warnings) == (500, [1, 1.002, 5], [])
    assert_array_equal(columns["right_x_px"], [540, np.nan, 500])
    assert_allclose(columns["right_y_deg"], [-2, np.nan, 1])
    assert_allclose(columns["left_x_deg"], [np.nan, np.nan, -1])
    assert_array_equal(columns["right_pupil_area"], [900, np.nan, 700])
    assert list_markers(messages)[:2] == [(0.994, "TRIALID 1"), (0.996, "INPUT 12")]
    converter = GazeConverter(gaze.stream, GazeSettings())
    assert (converter.units, converter.frame) == ("degrees", "screen")
    assert [converter.columns[role] for role in ("x", "y", "pupil")] == [[0, 2], [1, 3], [8, 9]]


def test_eyelink_screen_size_and_whole_milliseconds_at_2000_hz(tmp_path):
    text = (
        "MSG\t1 !CMD 0 screen_phys_coords = -500.5, 400, 500.5, -400\nMSG\t1 !CMD 0 screen_distance = 500\n"
    )
    text += format_asc_block([10, 10, 11, 11], [[1000, 400, 900]] * 4, rate=2000)
    timestamps, values = read_track(open_recording(write_file(tmp_path / "a.asc.gz", text)).tracks[0])
    assert_allclose(timestamps, [0.01, 0.0105, 0.011, 0.0115])
    assert_allclose(values[0], [45, 0, 1000, 400, 900])


def test_eyelink_truncated_file_has_no_degrees(tmp_path):
    text = format_asc_block([10, 12], [[1, 2, 900]] * 2).rpartition("00.0")[0]
    recording = open_recording(write_file(tmp_path / "a.asc", text))
    assert [unit for *_, unit in list_channels(recording.tracks[0])] == ["px", "px", "a.u."]
    assert (recording.tracks[0].sample_count, len(recording.warnings)) == (1, 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tGAZE\t", "\tHREF\t", "edf2asc -sg"),
        ("SAMPLES\tGAZE", "EVENTS\tGAZE", "no EyeLink samples"),
        ("RATE\t500", "RATE\t0", "line 4: expected LEFT or RIGHT"),
        ("\n12\t", "\n8\t", "line 6: the time goes back"),
        ("\n12\t", "\n12\tx\t", "line 6: expected 4 number"),
    ],
)
def test_eyelink_unsupported_file_is_refused(tmp_path, old, new, message):
    text = format_asc_block([10, 12], [[1, 2, 900]] * 2).replace(old, new)
    with pytest.raises(InputError, match=message):
        open_recording(write_file(tmp_path / "a.asc", text))


@pytest.mark.parametrize(
    ("dtype", "orientation", "encoding"),
    [("<i2", "MULTIPLEXED", "utf-8"), ("<i4", "VECTORIZED", "cp1252"), ("<f4", "MULTIPLEXED", "cp1252")],
)
def test_brainvision_matches_mne(tmp_path, dtype, orientation, encoding):
    import mne

    raw = np.random.default_rng(0).integers(-999, 999, (70_000, 3)).astype(dtype)
    markers = ["Stimulus,S  1,501,1,0", r"Comment,a\1 b,69000,1,0"]
    path = write_brainvision(tmp_path / "a.vhdr", raw, markers, orientation, encoding)
    expected = mne.io.read_raw_brainvision(path, verbose="error")
    samples, events = open_recording(path.with_suffix(".eeg")).tracks
    timestamps, values = read_track(samples)
    assert list_channels(samples) == [("ECG", "ecg", "mV"), ("GSR", "eda", "uS"), ("A,B", "other", "uV")]
    assert_allclose(timestamps, expected.times)
    assert_allclose(values * [1e-3, 1e-6, 1e-6], expected.get_data().T, rtol=1e-6)
    assert list_markers(events) == [
        (round(item["onset"], 6), item["description"]) for item in expected.annotations
    ]


def test_brainvision_pause_renamed_files_and_truncation(tmp_path):
    markers = ["New Segment,,501,1,0,20260101120010000000", "Response,R,751,1,0"]
    write_brainvision(tmp_path / "a.vhdr", np.ones((1000, 3), "<i2"), markers)
    header, data_file, _ = (
        (tmp_path / f"a.{s}").rename(tmp_path / f"b.{s}") for s in ("vhdr", "eeg", "vmrk")
    )
    data_file.write_bytes(data_file.read_bytes()[:-1])
    recording = open_recording(header)
    assert_allclose(read_track(recording.tracks[0])[0][[499, 500, -1]], [0.998, 10, 10.996])
    assert list_markers(recording.tracks[1]) == [(10, "New Segment"), (10.5, "Response/R")]
    assert "999 whole samples" in recording.warnings[1]
    assert set(list_recording_files([header])) == set(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=a.eeg", "=../a.eeg", "outside its directory"),
        ("=a.eeg", "={directory}/a.eeg", "outside its directory"),
        ("=a.eeg", "=link.eeg", "outside its directory"),
        ("=a.vmrk", r"=..\a.vmrk", "outside its directory"),
        ("=a.eeg", "=b.dat", "b.dat is missing"),
        ("=2000", "=0", "header cannot be read"),
        ("Channels=3", "Channels=4", "lacks 'ch4'"),
        ("=BINARY", "=XML", "expected BINARY or ASCII"),
        ("=BINARY\nDataOrientation=MULTIPLEXED", "=ASCII\nDataOrientation=VECTORIZED", "must be multiplexed"),
        ("=MULTIPLEXED", "=VECTORIZED\nDataPoints=20", "size does not match"),
    ],
)
def test_brainvision_invalid_header_is_refused(tmp_path, old, new, message):
    (directory := tmp_path / "inner").mkdir()
    (directory / "link.eeg").symlink_to(write_file(tmp_path / "a.eeg", "x" * 60))
    path = write_brainvision(directory / "a.vhdr", np.ones((10, 3), "<i2"))
    path.write_text(path.read_text().replace(old, new.format(directory=tmp_path)))
    with pytest.raises(InputError, match=message):
        open_recording(path)
    assert {file.resolve().parent for file in list_recording_files([path])} == {directory}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("EDA.csv", "{0}\r4\r1.25\r1.5\r", [[0, 1.25], [0.25, 1.5]]),
        ("EDA.csv", "{0},00\n4,00\n1,25\n2\n", [[0, 1.25], [0.25, 2]]),
        ("EDA.csv", '"{0}.0",\n\n"4.0",\n"1.25",\n"1.5",\n,\n', [[0, 1.25], [0.25, 1.5]]),
        ("ACC.csv", "sep=;\n{0};{0};{0}\n32;32;32\n64;-32;0\n;;\n", [[0, 1, -0.5, 0]]),
        ("IBI.csv", "{0}; IBI\n\n10,5;0,75\n;\n11;0,5\n", [[10.5, 0.75], [11, 0.5]]),
        ("IBI.csv", "{0}.0\tIBI\t\n10.5\t0.75\t\n", [[10.5, 0.75]]),
    ],
)
def test_e4_file_saved_by_a_spreadsheet(tmp_path, name, text, expected):
    recording = open_recording(write_file(tmp_path / name, text.format(START_TIME)))
    timestamps, values = read_track(recording.tracks[0])
    assert (np.column_stack([timestamps - START_TIME, values]).tolist(), recording.warnings) == (expected, [])


@pytest.mark.parametrize(
    "title", ["Report\n\n", '"P01, v1.2; rest";;\n;;\n', "# E4\n2024 study\n", "value\n"]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("EDA.csv", "{0}.0\n4.0\n1.25\n1.5\n"),
        ("EDA.csv", "{0},00\n4,00\n1,25\n2\n"),
        ("ACC.csv", "{0},{0},{0}\n32,32,32\n64,-32,0\n"),
        ("IBI.csv", "{0}; IBI\n10,5;0,75\n"),
        ("tags.csv", "{0}.25\n{0}.5\n"),
    ],
)
def test_e4_title_rows_do_not_change_the_result(tmp_path, title, name, text):
    (expected,) = open_recording(write_file(tmp_path / "clean" / name, text.format(START_TIME))).tracks
    (track,) = open_recording(write_file(tmp_path / name, title + text.format(START_TIME)), rate=4).tracks
    assert track.stream == expected.stream
    np.testing.assert_equal(read_track(track), read_track(expected))


@pytest.mark.parametrize(
    ("name", "rate", "width"), [("EDA.csv", 4, 1), ("BVP.csv", 64, 1), ("ACC.csv", 32, 3)]
)
def test_e4_file_saved_by_numpy(tmp_path, name, rate, width):
    np.savetxt(tmp_path / name, np.tile([[START_TIME + 1], [rate], [2], [3]], width), delimiter=",")
    (track,) = open_recording(tmp_path / name, rate=rate).tracks
    assert_array_equal(read_track(track)[0], START_TIME + 1 + np.arange(2) / rate)


@pytest.mark.parametrize("start", ["1.70E+09", "1,7E+09", '"1,700,000,000"', "1 700 000 000,00"])
def test_e4_reformatted_start_time_is_refused(tmp_path, start):
    with pytest.raises(InputError, match="was reformatted"):
        open_recording(write_file(tmp_path / "EDA.csv", f"{start}\n4\n2\n3\n"), rate=4)


def test_table_of_labelled_tags_is_not_an_e4_file(tmp_path):
    path = write_file(tmp_path / "tags.csv", f"time,label\n{START_TIME},start\n{START_TIME + 9},\n")
    assert open_recording(path).format == "CSV"


def test_bids_empty_cells_keep_their_rows_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("pilotd.drivers.files.vendors.text.BLOCK_CHARACTERS", 16)
    path = write_bids(tmp_path, '"1"\t2\t0\t\n\t2\t0\n' + "\t\t\n" * 20 + "3\t4\t0\n\n")
    write_file(tmp_path / "sub-01_events.tsv", "Onset \t Trial Type\r1.5\tturn\r \r\t\r")
    samples, events = open_recording(path).tracks
    assert_array_equal(read_track(samples)[1][:, 0], [1, *[np.nan] * 21, 3])
    assert list_markers(events) == [(1.5, "turn")]


def test_bids_events_keep_their_durations(tmp_path):
    path = write_bids(tmp_path, "1\t2\t0\n" * 10)
    write_file(tmp_path / "sub-01_events.tsv", "onset\tduration\ttrial_type\n3\tn/a\tflap\n1.5\t20\tturn\n")
    timestamps, values = read_track(open_recording(path).tracks[-1])
    assert (timestamps.tolist(), values.tolist()) == ([1.5, 3], [["turn", "20.0"], ["flap", ""]])


@ignore_bioread_deprecations
@pytest.mark.parametrize("is_compressed", [False, True])
def test_biopac_rr_interval_does_not_span_appended_segments(tmp_path, monkeypatch, is_compressed):
    # Beats are 0.8 s apart, but 0.74 s apart across the boundary, which is a plausible interval.
    times = np.r_[np.arange(70_300), np.arange(760, 20_000)] / 1000
    ecg = np.exp(-(((times % 0.8 - 0.4) / 0.01) ** 2)) + 0.02 * np.sin(times * 2 * np.pi / 0.8)
    markers = [(0, "Segment 1"), (70_300, "Segment 2")]
    path = write_acq(tmp_path / "a.acq", [("ECG", "mV", 1, ecg)], markers, is_compressed)
    # The file revision that `write_acq` writes has no marker types.
    type_code = property(lambda _: "apnd", lambda *_: None)
    monkeypatch.setattr("bioread.biopac.EventMarker.type_code", type_code, raising=False)
    recording, sink = open_recording(path), MemorySink()
    assert np.flatnonzero(np.isnan(read_track(recording.tracks[0])[1])).tolist() == [70_300]
    create_player(recording, None, {}).run(sink)
    beats = [message for message in sink.messages if message.header.get("kind") == "beat"]
    intervals = [beat["interval"] for beat in beats if beat.valid and beat["interval"]]
    assert len(intervals) > 90
    assert_allclose(intervals, 0.8, atol=0.002)


def test_brainvision_markers_with_carriage_returns(tmp_path):
    path = write_brainvision(tmp_path / "a.vhdr", np.ones((1000, 3), "<i2"), ["Response,R,501,1,0"])
    write_file(path.with_suffix(".vmrk"), path.with_suffix(".vmrk").read_text().replace("\n", "\r"))
    assert list_markers(open_recording(path).tracks[1]) == [(1, "Response/R")]


def test_eyelink_message_offset_is_subtracted(tmp_path):
    """The first message is the worked example in SR Research's FAQ on timing offsets."""
    text = "MSG\t1250 750 image\nMSG\t62000 60000\tvideo\n" + format_asc_block([70_000], [[1, 2, 900]])
    messages = open_recording(write_file(tmp_path / "a.asc", text)).tracks[1]
    assert list_markers(messages)[:2] == [(0.5, "image"), (2, "video")]


def write_e4_archive(path, directory="", **texts):
    rows = {"ACC": (32, "0,0,64"), "BVP": (64, "1"), "EDA": (4, "2.5"), "TEMP": (4, "33"), "HR": (1, "")}
    defaults = {"IBI": "", "tags": f"{START_TIME + 1}.5\n", "info": "A description"}
    for name, (rate, row) in rows.items():
        header = [", ".join([f"{value}.0"] * (row.count(",") + 1)) for value in (START_TIME, rate)]
        defaults[name] = "\n".join([*header, *[row] * 8, ""])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, text in (defaults | texts).items():
            archive.writestr(f"{directory}{name}.csv", text)
    return path


@pytest.mark.parametrize("directory", ["", "../session/"])
def test_e4_archive_gives_each_signal_with_samples(tmp_path, directory):
    recording = open_recording(write_e4_archive(tmp_path / "a.zip", directory))
    tracks = {track.stream.name: track for track in recording.tracks}
    assert (list(tracks), recording.warnings) == (["ACC", "BVP", "EDA", "TEMP", "tags"], [])
    assert list_channels(tracks["EDA"]) == [("EDA", "eda", "uS")]
    assert np.column_stack(read_track(tracks["EDA"]))[-1].tolist() == [START_TIME + 1.75, 2.5]
    assert list_markers(tracks["tags"]) == [(START_TIME + 1.5, "tag")]


def test_e4_invalid_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="times its size"):
        open_recording(write_e4_archive(tmp_path / "a.zip", IBI="\n" * 20_000_000))
    with pytest.raises(InputError, match=r"b\.zip/EDA\.csv: it does not begin"):
        open_recording(write_e4_archive(tmp_path / "b.zip", EDA="2.5\n"))
    with pytest.raises(InputError, match="several files named"):
        open_recording(write_e4_archive(tmp_path / "b.zip", "second/"))


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("DecimalSymbol=.\nSkipLines=0", "3.0,100,-1.5\n5,200,2\n"),
        (
            "DecimalSymbol=,\nSkipLines=1\nSkipColumns=1",
            "Time ECG GSR AB\n0,0  3,0 100 -1,5\n0,002 5 200 2\n",
        ),
    ],
)
def test_brainvision_ascii_samples(tmp_path, layout, text):
    path = write_brainvision(tmp_path / "a.vhdr", np.ones((1, 3), "<i2"))
    header = path.read_text().replace("=BINARY", "=ASCII")
    path.write_text(header.replace("[Binary Infos]\nBinaryFormat=INT_16", f"[ASCII Infos]\n{layout}"))
    write_file(path.with_suffix(".eeg"), text)
    (track,) = open_recording(path).tracks
    assert_allclose(np.column_stack(read_track(track)), [[0, 1.5, 1, -1.5], [0.002, 2.5, 2, 2]])


def test_bids_physio_events_follow_their_onset_source(tmp_path, monkeypatch):
    monkeypatch.setattr("pilotd.drivers.files.vendors.text.BLOCK_CHARACTERS", 16)
    rows = "".join(f"{5000 + 10 * index}\t1\n" for index in range(100))
    path = write_bids(tmp_path, rows, Columns=["timestamp", "ecg"], StartTime=2)
    write_file(
        tmp_path / "sub-01_physioevents.tsv.gz", "6500\tn/a\tend\n5255\tblink\tn/a\n4000\tn/a\tready\n"
    )
    sidecar = {"Columns": ["onset", "trial_type", "message"], "OnsetSource": "timestamp"}
    sidecar_path = write_file(tmp_path / "sub-01_physioevents.json", json.dumps(sidecar))
    assert list_markers(open_recording(path).tracks[1]) == [(1, "ready"), (2.255, "blink"), (3.5, "end")]
    assert set(list_recording_files([path])) == set(tmp_path.iterdir())
    for source, message in (("n/a", "not a column"), ("ecg", "does not increase")):
        write_file(sidecar_path, json.dumps(sidecar | {"OnsetSource": source}))
        recording = open_recording(path)
        assert (len(recording.tracks), message in recording.warnings[0]) == (1, True)


@pytest.mark.parametrize("kind", ["ecg", "ppg", "other"])
def test_bids_cardiac_column_without_a_description_is_identified_by_its_waveform(tmp_path, kind):
    phases, noise = np.arange(2000) / 100 * 1.2 % 1, np.random.default_rng(0).normal(0, 1, 2000)
    waves = {
        "ecg": np.exp(-(((phases - 0.3) / 0.02) ** 2)) + 0.2 * np.exp(-(((phases - 0.6) / 0.08) ** 2)),
        "ppg": np.exp(-(((phases - 0.3) / 0.12) ** 2)) + 0.4 * np.exp(-(((phases - 0.6) / 0.15) ** 2)),
        "other": noise,
    }
    rows = "".join(f"{value:.4f}\t0\t0\n" for value in waves[kind] + 0.005 * noise)
    recording = open_recording(write_bids(tmp_path, rows, SamplingFrequency=100))
    assert (list_channels(recording.tracks[0])[0][1], bool(recording.warnings)) == (kind, kind == "other")
