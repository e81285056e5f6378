"""Which files are parts of one flight, and how Flights and studies read them. All recordings are synthetic."""

import gzip
import json
import os
import shutil

import numpy as np
import pytest
from harness import ROOT, make_stream, make_track, run_cli, write_xdf
from interrupted_flights import UNIX_TIME, Source, write_flight

from pilotd.core.errors import InputError
from pilotd.daemon.recording.directory import RecordingLabels, create_recording
from pilotd.daemon.recording.parts import find_parts
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.xdf import writer as xdf_writer
from pilotd.drivers.files.xdf.repair import repair_in_place
from pilotd.monitor.flights import list_flights
from pilotd.study import compute_features, compute_measures, train_model
from pilotd.study.data.timeline import Timeline
from pilotd.study.report.quality import assess_sources

SIM = Source("sim", "flight", 10)
PART_SPANS = [(0, 60), (126, 186)]


def compute_ecg(times):
    """Return a narrow pulse each 0.8 s, on a slow wave."""
    return np.exp(-(((times % 0.8 - 0.15) / 0.012) ** 2)) + 0.05 * np.sin(3 * times)


ECG = Source("ecg", "ecg", 250, signal=compute_ecg)


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("reboots", [[], [1]])
def test_parts_share_one_time_axis(tmp_path, is_legacy, reboots):
    paths = write_flight(tmp_path, [SIM], PART_SPANS, reboots=reboots, is_legacy=is_legacy)
    assert find_parts(paths[0]) == find_parts(paths[1]) == paths
    times = np.concatenate([chunk.times for chunk in Timeline(open_recording(*paths)).read_chunks()])
    np.testing.assert_allclose(times, np.r_[0:600, 1260:1860] / 10, atol=1e-3)


@pytest.mark.parametrize("is_legacy", [False, True])
def test_separate_flights_are_not_joined(tmp_path, is_legacy):
    crashed, resumed = write_flight(tmp_path, [SIM], [(0, 9), (20, 29)], is_legacy=is_legacy)
    (next_flight,) = write_flight(tmp_path, [SIM], [(40, 49)], is_legacy=is_legacy, first_run=3)
    assert (find_parts(crashed), find_parts(next_flight)) == ([crashed, resumed], [next_flight])
    with pytest.raises(InputError, match="cannot be joined"):
        Timeline(open_recording(resumed, next_flight))
    resumed.unlink()
    next_flight.unlink()
    write_flight(tmp_path, [SIM], [(1000, 1009)], is_legacy=is_legacy, first_run=2)
    assert find_parts(crashed) == [crashed]


def test_renamed_parts_join_and_a_copy_is_not_a_further_part(tmp_path):
    first, second = write_flight(tmp_path, [SIM], PART_SPANS)
    paths = [first.rename(tmp_path / "z.xdf"), second.rename(tmp_path / "a.xdf")]
    shutil.copy(paths[1], tmp_path / "a (copy).xdf")
    assert find_parts(paths[0]) == paths
    assert [flight["parts"] for flight in list_flights(tmp_path)] == [["z.xdf", "a.xdf"]]


def compress_file(path, suffix=".xdf.gz"):
    compressed_path = path.with_suffix(suffix)
    compressed_path.write_bytes(gzip.compress(path.read_bytes(), 1))
    path.unlink()
    return compressed_path


@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("suffixes", [(".xdf.gz", ".xdf.gz"), (".xdfz", None), (None, ".XDF.GZ")])
def test_compressed_parts_join_as_plain_ones_do(tmp_path, is_legacy, suffixes):
    paths = write_flight(tmp_path, [SIM], PART_SPANS, reboots=[1], is_legacy=is_legacy)
    (expected,) = list_flights(tmp_path)
    paths = [compress_file(p, suffix) if suffix else p for p, suffix in zip(paths, suffixes, strict=True)]
    assert find_parts(paths[0]) == find_parts(paths[1]) == paths
    times = np.concatenate([chunk.times for chunk in Timeline(open_recording(*paths)).read_chunks()])
    np.testing.assert_allclose(times, np.r_[0:600, 1260:1860] / 10, atol=1e-3)
    (flight,) = list_flights(tmp_path)
    assert all(flight[key] == expected[key] for key in ("duration", "gaps", "ended", "empty"))


def test_compressed_flights_without_parts_are_not_decompressed_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("pilotd.daemon.recording.outline._HEAD_BYTE_LIMITS", (1 << 15, 1 << 23))
    monkeypatch.setattr("pilotd.drivers.files.xdf.decompress._BLOCK_BYTES", 1 << 12)
    source = Source("load", "other", 2000)
    paths = [write_flight(tmp_path, [source], [(0, 10)], first_run=run)[0] for run in (1, 2)]
    plain_size, paths = paths[0].stat().st_size, list(map(compress_file, paths))
    sizes, read_block = [], gzip.GzipFile.read1
    monkeypatch.setattr(
        gzip.GzipFile, "read1", lambda *arguments: sizes.append(len(data := read_block(*arguments))) or data
    )
    assert find_parts(paths[0]) == paths[:1]
    assert [flight["empty"] for flight in list_flights(tmp_path)] == [False, False]
    assert 0 < sum(sizes) < plain_size


def test_compressed_head_that_exceeds_the_first_attempt_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("pilotd.daemon.recording.outline._HEAD_BYTE_LIMITS", (1, 1 << 23))
    monkeypatch.setattr("pilotd.drivers.files.xdf.decompress._BLOCK_BYTES", 64)
    paths = list(map(compress_file, write_flight(tmp_path, [SIM], PART_SPANS)))
    assert find_parts(paths[1]) == paths


def test_listing_survives_damaged_compressed_files(tmp_path):
    paths = list(map(compress_file, write_flight(tmp_path, [SIM], PART_SPANS)))
    paths[1].write_bytes(paths[1].read_bytes()[:-100])
    paths[0].with_name("plain.xdf.gz").write_bytes(b"XDF:")
    paths[0].with_name("huge.xdfz").write_bytes(gzip.compress(b"XDF:" + bytes(20 << 20)))
    assert find_parts(paths[0]) == paths
    assert sorted(len(flight["parts"]) for flight in list_flights(tmp_path)) == [1, 1, 2]


def test_compressed_recording_keeps_its_run_number(tmp_path):
    for run in (1, 2):
        descriptor, lock = create_recording(tmp_path, RecordingLabels(session="1"), "rig")
        os.close(descriptor)
        lock.release(finished=True)
        assert f"run-00{run}" in compress_file(lock.path).name


def test_study_and_measures_have_one_flight_and_no_beat_interval_across_the_gap(tmp_path):
    first, second = write_flight(tmp_path, [ECG], PART_SPANS, reboots=[1])
    (flight,) = json.loads(run_cli("study", tmp_path, "--json").stdout)["flights"]
    assert (flight["participant"], flight["file"]) == ("P07", str(first))
    assert flight["duration"] == pytest.approx(186, abs=0.1)
    assert flight["interruptions"] == [pytest.approx({"start": 60, "duration": 66}, abs=0.01)]
    (row,) = compute_measures(tmp_path).itertuples()
    assert row.heart_rate_bpm == pytest.approx(75, abs=0.1)
    assert row.heart_rejected_fraction == 0

    assert first.name in run_cli("correct", second, "--label", "4-60=late", status=2).stderr
    run_cli("correct", first, "--label", "130-186=late")
    rates = compute_measures(tmp_path).set_index("label")["heart_rate_bpm"]
    assert rates["late"] == pytest.approx(75, abs=0.1)


def test_manifest_times_count_from_the_first_part_unless_it_lists_a_later_one(tmp_path):
    first, second = write_flight(tmp_path, [ECG], PART_SPANS)
    manifest, header = tmp_path / "study.csv", "file,participant,start,end,label\n"
    for rows in (
        f"{first.name},P07,0,60,early\n{first.name},P07,126,186,late\n",
        f"{first.name},P07,0,60,early\n{second.name},P07,0,60,late\n",
    ):
        manifest.write_text(header + rows)
        rates = compute_measures(manifest).set_index("label")["heart_rate_bpm"].to_dict()
        assert rates == pytest.approx({"early": 75, "late": 75}, abs=0.1)


def test_training_takes_windows_from_both_parts_and_none_from_the_gap(tmp_path):
    first, _ = write_flight(tmp_path, [ECG], PART_SPANS, reboots=[1])
    manifest = tmp_path / "study.csv"
    manifest.write_text(
        f"file,participant,start,end,label\n{first.name},P07,0,93,a\n{first.name},P07,93,186,b\n"
    )
    run_cli("study", manifest, "--window", 5, "--out", tmp_path / "features.csv")
    start, end = np.loadtxt(tmp_path / "features.csv", delimiter=",", skiprows=1, usecols=(3, 4)).T
    assert ((end <= 60.01) | (start >= 125.99)).all()
    assert sorted(train_model(manifest, window=5).labels) == ["a", "b"]


@pytest.mark.parametrize("signals", ["cue", "cue,marker"])
def test_forecast_has_no_labels_while_the_marker_source_is_disconnected(tmp_path, signals):
    markers = Source("m", "marker", event_times=list(range(5, 200, 7)), outages=[(150, 999)])
    write_flight(tmp_path, [Source("cue", "other", 10), markers], [(0, 60), (100, 200)])
    table = compute_features(tmp_path, labels="events", marker=["mark*=x"], signals=signals, step=1)
    ends = set(table.dropna(subset="label")["end"].round())
    assert {*range(5, 55), *range(105, 145)} <= ends
    assert not ends & {*range(60, 100), *range(149, 200)}


def test_export_joins_the_listed_parts_and_names_an_omitted_one(tmp_path):
    first, second = write_flight(tmp_path, [SIM], PART_SPANS, reboots=[1])
    output = run_cli("export", first, "--out", tmp_path / "part", "--format", "csv").stdout
    assert f"Left out {second.name}" in output
    output = run_cli("export", first, second, "--out", tmp_path / "whole", "--format", "csv").stdout
    assert "Left out" not in output
    times = np.loadtxt(tmp_path / "whole/sim.csv", delimiter=",", skiprows=1, usecols=0)
    np.testing.assert_allclose(times, np.r_[0:600, 1260:1860] / 10, atol=1e-3)
    error = run_cli("export", first, second, "--out", tmp_path / "bids", "--format", "bids", status=2).stderr
    assert "directory" in error


def test_export_never_replaces_a_further_input_file(tmp_path):
    paths, text = [tmp_path / "a.csv", tmp_path / "b.csv"], "time (s),x\n0,1\n1,2\n2,3\n"
    for path in paths:
        path.write_text(text)
    error = run_cli("export", *paths, "--out", paths[1], "--force", status=2).stderr
    assert "the recording itself" in error
    assert paths[1].read_text() == text


def test_repair_keeps_the_time_at_which_the_recording_ended(tmp_path):
    path, _ = write_flight(tmp_path, [SIM], PART_SPANS)
    path.write_bytes(path.read_bytes()[:-700])
    os.utime(path, (1e9, 1e9))
    assert repair_in_place(path)
    assert path.stat().st_mtime == 1e9


def test_flights_have_durations_and_empty_ones_are_marked(tmp_path):
    write_flight(tmp_path, [SIM], PART_SPANS, participant="A")
    write_flight(tmp_path, [Source("sim", "flight", 10, [(0, 30)])], [(0, 30)], participant="B")
    write_flight(tmp_path, [Source("sim", "flight", 10, [(1, 45)])], [(0, 45)], participant="C")
    (tmp_path / "cut.xdf").write_bytes(b"")
    (tmp_path / "text.xdf").write_text("not a recording")
    other = write_xdf(tmp_path / "other.xdf", make_track(make_stream("sim", "flight", 1), [0, 12], [1, 2]))
    other.write_bytes(other.read_bytes() + xdf_writer.encode_stream_footer(0, 5000.0, 5012.0, 2))
    flights = {flight["file"][:5]: flight for flight in list_flights(tmp_path)}
    assert {name: (flight["duration"], flight["empty"]) for name, flight in flights.items()} == {
        "sub-A": (186, False),
        "sub-B": (30, True),
        "sub-C": (45, False),
        "cut.x": (None, True),
        "text.": (None, False),
        "other": (12, False),
    }
    assert flights["sub-A"]["ended"] == UNIX_TIME + 186


def test_listing_survives_any_truncation_or_damage(tmp_path):
    (path,) = write_flight(tmp_path, [SIM], [(0, 25)])
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for index in range(200):
        damaged = np.frombuffer(data[: rng.integers(1, len(data))], np.uint8).copy()
        damaged[rng.integers(len(damaged), size=index % 20)] = rng.integers(256, size=index % 20)
        (tmp_path / f"{index}.xdf").write_bytes(damaged.tobytes())
    assert path.name in [flight["file"] for flight in list_flights(tmp_path)]


def test_listing_reads_only_the_ends_of_a_file(tmp_path, monkeypatch):
    (path,) = write_flight(tmp_path, [Source("load", "other", 2000)], [(0, 200)])
    sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda *arguments: sizes.append(arguments[1]) or pread(*arguments))
    assert list_flights(tmp_path)[0]["duration"] == 200
    assert 0 < sum(sizes) < path.stat().st_size / 10
    sizes.clear()
    list_flights(tmp_path)
    assert not sizes


@pytest.mark.parametrize("release", ["v1", "v2"])
def test_released_recordings_have_the_same_duration_in_flights_and_the_debrief(tmp_path, release):
    path = tmp_path / "flight.xdf"
    path.write_bytes(gzip.decompress((ROOT / "tests/stored" / release / "flight.xdf.gz").read_bytes()))
    (flight,) = list_flights(tmp_path)
    span, _ = assess_sources(open_recording(path), None, [])
    assert flight["duration"] == pytest.approx(span.end - span.start, abs=0.5)
    assert not flight["empty"]


def test_study_gives_a_recording_without_samples_no_minutes(tmp_path):
    write_flight(tmp_path, [Source("ecg", "ecg", 250, [(0.0001, 30)])], [(0.00005, 3)])
    assert run_cli("study", tmp_path).stdout.splitlines()[1].split()[2] == "0.0"
