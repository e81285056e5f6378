"""EDF and BDF files, against pyedflib."""

import gzip
import tracemalloc

import edfio
import numpy as np
import pyedflib
import pytest
from harness import read_track
from pyedflib import highlevel

from pilotd.core.errors import InputError
from pilotd.drivers.files import edf
from pilotd.drivers.files.formats import open_recording


@pytest.fixture(autouse=True)
def use_small_pages(monkeypatch):
    monkeypatch.setattr(edf, "PAGE_BYTES", 2000)


def write_edf_file(path):
    headers = [
        highlevel.make_signal_header(name, unit, rate, -2, 2)
        for name, unit, rate in (("ECG", "mV", 200), ("EDA", "uS", 4), ("Resp", "V", 200))
    ]
    signals = [(30000 * np.sin(np.arange(9 * h["sample_frequency"]))).astype(np.int32) for h in headers]
    signals[0][5] = 32767
    annotations = {"annotations": [[7.25, -1, "Böe"], [1.5, 2, "climb"]]}
    highlevel.write_edf(str(path), signals, headers, annotations, digital=True)
    return path


def assert_matches_pyedflib(path):
    recording = open_recording(path)
    columns_by_name = {c.name: (t, i) for t in recording.tracks for i, c in enumerate(t.stream.channels)}
    assert not recording.warnings
    with pyedflib.EdfReader(str(path)) as reference:
        for index, name in enumerate(reference.getSignalLabels()):
            track, column = columns_by_name.pop(name)
            timestamps, values = read_track(track)
            np.testing.assert_allclose(values[:, column], reference.readSignal(index), atol=1e-9)
            np.testing.assert_allclose(
                timestamps, np.arange(len(timestamps)) / reference.getSampleFrequency(index)
            )
            assert track.stream.channels[column].unit == reference.getPhysicalDimension(index)
        onsets, durations, texts = reference.readAnnotations()
    if len(onsets):
        timestamps, values = read_track(columns_by_name.pop("annotations")[0])
        np.testing.assert_allclose(timestamps, np.sort(onsets), atol=1e-6)
        assert values[:, 0].tolist() == texts[onsets.argsort()].tolist()
        if durations.max() > 0:
            assert [float(text or -1) for text in values[:, 1]] == durations[onsets.argsort()].tolist()
            del columns_by_name["duration"]
    assert not columns_by_name
    return recording


@pytest.mark.parametrize("suffix", ["edf", "bdf"])
def test_rates_units_rails_and_annotations(tmp_path, suffix):
    fast, slow, _ = assert_matches_pyedflib(write_edf_file(tmp_path / f"a.{suffix}")).tracks
    assert [channel.kind for channel in fast.stream.channels + slow.stream.channels] == ["ecg", "resp", "eda"]
    assert read_track(fast)[1][5, 0] == fast.stream.channels[0].rails[1]


@pytest.mark.parametrize(
    "name", ["eda_slow_signal.edf", "supine_1min.edf", "test_generator.bdf", "test_subsecond.edf"]
)
def test_public_files_match_pyedflib(data, name):
    assert_matches_pyedflib(data / "formats" / "edf-bdf" / name)


def test_a_discontinuous_file_keeps_its_pause(tmp_path):
    content = write_edf_file(tmp_path / "a.edf").read_bytes().replace(b"EDF+C", b"EDF+D")
    for second in (8, 7, 6):
        content = content.replace(b"+%d.0000000\x14\x14" % second, b"+%d.000000\x14\x14" % (second + 10))
        content = content.replace(b"+%d\x14\x14\0\0" % second, b"+%d\x14\x14\0" % (second + 10))
    (path := tmp_path / "b.edf.gz").write_bytes(gzip.compress(content))
    _, slow, annotations = open_recording(path).tracks
    assert read_track(slow)[0][22:26].tolist() == [5.5, 5.75, 16, 16.25]
    assert read_track(annotations)[0].tolist() == [1.5, 7.25]


@pytest.mark.parametrize("suffix", ["edf", "bdf"])
def test_large_record_is_decoded_in_bounded_blocks(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(edf, "PAGE_BYTES", 10_001)
    signal_type, file_type = (edfio.EdfSignal, edfio.Edf) if suffix == "edf" else (edfio.BdfSignal, edfio.Bdf)
    values = np.random.default_rng(0).uniform(-1, 1, (2, 300_000))
    signals = [signal_type(row, 5000, label=label) for row, label in zip(values, "ab", strict=True)]
    file_type(signals, data_record_duration=60).write(path := tmp_path / f"a.{suffix}")
    assert_matches_pyedflib(path)
    tracemalloc.start()
    try:
        block_sizes = [len(timestamps) for timestamps, _ in open_recording(path).tracks[0].blocks()]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(block_sizes) <= 2500
    assert peak_bytes < 3 * path.stat().st_size


def test_biosemi_triggers_become_markers(tmp_path):
    codes = np.repeat(np.array([0, 3, 3, 0, 7], np.int32), 400) | 1 << 20
    header = highlevel.make_signal_header("Status", "", 400, -(2**23), 2**23 - 1, -(2**23), 2**23 - 1)
    highlevel.write_edf(str(tmp_path / "a.bdf"), [codes], [header], digital=True)
    timestamps, values = read_track(open_recording(tmp_path / "a.bdf").tracks[0])
    assert (timestamps.tolist(), values[:, 0].tolist()) == ([1, 4], ["3", "7"])


def test_truncated_file_yields_its_complete_records(tmp_path):
    path = write_edf_file(tmp_path / "a.edf")
    path.write_bytes(path.read_bytes()[:-10])
    recording = open_recording(path)
    assert recording.tracks[0].sample_count == 1600
    assert "promises 9 data records, and 8" in recording.warnings[0]


def test_corrupt_header_is_read_or_the_error_names_the_file(tmp_path):
    path = write_edf_file(tmp_path / "a.edf")
    intact, error_count = path.read_bytes(), 0
    for start in range(0, 1280, 24):
        for content in (
            intact[:start],
            *(intact[:start] + x * 8 + intact[start + 8 :] for x in (b"0", b"x")),
        ):
            path.write_bytes(content)
            try:
                open_recording(path)
            except InputError as error:
                error_count += str(path) in str(error)
    assert error_count > 54
