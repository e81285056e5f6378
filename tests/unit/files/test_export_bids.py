"""The BIDS export of synthetic recordings. tests/integration/files/test_bids_validator.py validates it."""

import json
import tracemalloc

import mne
import numpy as np
import pytest
from bids_cases import EEG, EYES, export_rig
from harness import make_recording, make_stream, make_track, read_track, run_cli

from pilotd.drivers.files.formats import open_recording
from pilotd.study.export.bids.names import Entities
from pilotd.study.export.bids.run import RunWriter


def read_rows(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def write_flight(path, level=0):
    path.parent.mkdir(exist_ok=True)
    path.write_text("time,speed (kt)\n" + "".join(f"{i / 10},{level + i}\n" for i in range(50)))
    return path


def export_bids(path, root, *options, status=0):
    return run_cli("export", path, "--format", "bids", "--out", root, *options, status=status)


@pytest.fixture(scope="module")
def stem(tmp_path_factory):
    root = tmp_path_factory.mktemp("bids") / "dataset"
    export_rig(root)
    return root / "sub-P1/eeg/sub-P1_task-rig_run-001"


def test_physio_reads_back_with_its_gap_kind_and_events(stem):
    samples, events = open_recording(stem.with_name(f"{stem.name}_recording-belt_physio.tsv.gz")).tracks
    times, values = read_track(samples)
    expected = np.arange(200) / 3
    expected[80:120] = np.nan
    np.testing.assert_array_equal(values[:, 0], expected)
    np.testing.assert_allclose(times, np.arange(200) / 20 - 1, atol=1e-9)  # The EEG starts after 1 s.
    assert [(c.name, c.kind, c.unit) for c in samples.stream.channels] == [("chest belt", "resp", "mV")]
    times, labels = read_track(events)
    assert times.tolist() == [-1, 1, 2, 3]
    assert labels[:, 0].tolist() == ["cruise", '"gear", down', "'=1+1", "BAD_ACQ_SKIP"]


def test_eeg_reads_back_in_mne_and_in_pilotd(stem):
    path = stem.with_name(f"{stem.name}_eeg.vhdr")
    raw, expected = mne.io.read_raw_brainvision(path, verbose="error"), EEG.astype(np.float64)
    expected[300:400] = np.nan
    np.testing.assert_allclose(raw.get_data().T * 1e6, expected)
    np.testing.assert_array_equal(read_track(open_recording(path).tracks[0])[1], expected)
    assert (raw.annotations.onset.tolist(), raw.annotations.duration[-1]) == ([1, 2, 3], 1)
    assert [row[1] for row in read_rows(stem.with_name(f"{stem.name}_channels.tsv"))] == [
        "type",
        "EEG",
        "EOG",
    ]


@pytest.mark.parametrize(("number", "eye", "columns"), [(1, "left", [0, 1, 2, 6]), (2, "right", [3, 4, 5])])
def test_each_eye_has_a_table(stem, number, eye, columns):
    name = f"{stem.name}_recording-eye{number}_physio"
    sidecar = json.loads(stem.with_name(f"{name}.json").read_text())
    assert sidecar["RecordedEye"] == eye
    assert sidecar["Columns"][:4] == ["timestamp", "x_coordinate", "y_coordinate", "pupil_size"]
    track = open_recording(stem.with_name(f"{name}.tsv.gz")).tracks[0]
    np.testing.assert_array_equal(read_track(track)[1][:, 1:], EYES[:, columns])


def test_irregular_stream_keeps_its_timestamps(stem):
    rows = read_rows(stem.parents[1] / "beh/sub-P1_task-rig_acq-stick_run-001_beh.tsv")
    assert rows == [["time", "roll"], ["-0.5", "0.25"], ["0.125", "n/a"], ["6.0", "-1.0"]]


def test_second_recording_is_added_and_nothing_is_replaced_without_force(tmp_path):
    root, options = tmp_path / "dataset", ("--participant", "A", "--task", "taxi")
    first, second = write_flight(tmp_path / "a.csv"), write_flight(tmp_path / "b.csv", 1)
    export_bids(first, root, *options)
    (root / "participants.tsv").write_text("participant_id\tage\nsub-A\t30\n")
    (root / "README").write_text("Edited")
    before = read_files(root)
    assert "--force" in export_bids(first, root, *options, status=2).stderr
    assert "run-002" in export_bids(second, root, *options).stdout
    assert "run-001" in export_bids(first, root, *options, "--force").stdout
    assert before.items() < read_files(root).items()
    export_bids(second, root, "--participant", "B", "--task", "taxi")
    assert read_rows(root / "participants.tsv")[1:] == [["sub-A", "30"], ["sub-B", "n/a"]]


def test_manifest_gives_participants_and_intervals(tmp_path):
    write_flight(tmp_path / "a.csv"), write_flight(tmp_path / "ses-2_task-land.csv", 1)
    manifest, root = tmp_path / "study.csv", tmp_path / "dataset"
    manifest.write_text(
        "file,participant,start,end,label\na.csv,P-1,1,3,low\nses-2_task-land.csv,P2,2,,high\n"
    )
    export_bids(manifest, root, "--task", "taxi")
    tables = {path.name: read_rows(path)[1][:3] for path in root.rglob("*_events.tsv")}
    assert tables == {
        "sub-P1_task-taxi_run-001_events.tsv": ["1.0", "2.0", "low"],
        "sub-P2_ses-2_task-land_run-001_events.tsv": ["2.0", "2.9", "high"],
    }
    assert export_bids(manifest, root, "--task", "taxi").stdout.count("Skipped") == 2


def test_directory_gives_entities_from_paths(tmp_path):
    write_flight(tmp_path / "study/sub-07_task-taxi_run-3.csv")
    export_bids(tmp_path / "study", tmp_path / "dataset")
    assert list(tmp_path.glob("dataset/sub-07/beh/sub-07_task-taxi_run-003_recording-*_physio.tsv.gz"))


@pytest.mark.parametrize(
    ("output_name", "options", "expected"),
    [
        ("dataset", ["--task", "taxi"], "Give --participant"),
        ("dataset", ["--participant", "A"], "Give --task"),
        ("dataset", ["--participant", "../", "--task", "taxi"], "letters"),
        (".", ["--participant", "A", "--task", "taxi"], "neither an empty directory"),
    ],
)
def test_refusal_writes_nothing(tmp_path, output_name, options, expected):
    path = write_flight(tmp_path / "a.csv")
    assert expected in export_bids(path, tmp_path / output_name, *options, status=2).stderr
    assert list(tmp_path.iterdir()) == [path]


def test_long_gap_needs_bounded_memory(tmp_path, stem):
    times = np.r_[np.arange(100), 8_000_000 + np.arange(100)] / 1000
    recording = make_recording(make_track(make_stream("amp", "eeg", 1000), times, np.ones(200)))
    tracemalloc.start()
    RunWriter(recording, tmp_path, Entities("A", "", "gap", "1"), {}).write_files([])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert next(tmp_path.rglob("*.eeg")).stat().st_size == 4 * 8_000_100
    assert peak_bytes < 20e6
