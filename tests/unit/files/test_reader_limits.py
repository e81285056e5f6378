"""Compressed files and headers that claim far more than their size."""

import bz2
import gzip

import numpy as np
import pytest
from pyedflib import highlevel
from vendor_files import format_asc_block, write_acq

from pilotd.core.errors import InputError
from pilotd.drivers.files import compression
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.vendors import tracks


def write_edf_file(path, annotation_count=0):
    header = {"annotations": [[index, -1, "a"] for index in range(annotation_count)]}
    highlevel.write_edf(
        str(path), [np.zeros(1000)], highlevel.make_signal_headers(["a"], sample_frequency=100), header
    )
    return path


def test_edf_expansion_is_limited(tmp_path):
    content = write_edf_file(tmp_path / "a.edf").read_bytes()
    (path := tmp_path / "a.edf.bz2").write_bytes(bz2.compress(content) + bz2.compress(bytes(1 << 20)) * 100)
    with pytest.raises(InputError, match=r"bz2: it unpacks to over 500 times"):
        open_recording(path)


def test_edf_annotations_are_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_MARKERS", 3)
    with pytest.raises(InputError, match="over 3 markers"):
        open_recording(write_edf_file(tmp_path / "a.edf", 4))


def test_expansion_is_checked_before_parsing(tmp_path):
    invalid_block = format_asc_block([2, 1], [[1, 2, 900]] * 2).encode()
    (path := tmp_path / "a.asc.gz").write_bytes(gzip.compress(invalid_block + b"\n" * (20 << 20)))
    with pytest.raises(InputError, match="times its size"):
        open_recording(path)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_biopac_expansion_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(compression, "MAX_EXPANSION_RATIO", 10)
    path = write_acq(tmp_path / "a.acq", [("ECG", "mV", 1, np.zeros(3 << 20, "<i2"))], is_compressed=True)
    with pytest.raises(InputError, match=r"acq: it unpacks"):
        open_recording(path)


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("a 1 250 999999999999\n~ 0\n", "samples for"),
        ("a/2 1 250 999999999100\nb 100\n~ 999999999000\n", "samples for"),
        ("a 1 250 100\nb.dat 16:2000000\n", "frames of skew"),
        ("a 1 0.001 1\nb.dat 16x3000000\n", "samples in a frame"),
        ("a 99999 250 100\nb.dat 16\n", "signals"),
        ("a/10001 1 250 1000100\n" + "b 100\n" * 10_001, "segments"),
        ("a 1 250 100\nb.dat 16\n" + "#\n" * 600_000, "bytes"),
    ],
    ids=range(7),
)
def test_wfdb_header_limits(tmp_path, text, subject):
    (tmp_path / "b.dat").write_bytes(bytes(200))
    (tmp_path / "b.hea").write_text("b 1 250 100\nb.dat 16\n")
    (tmp_path / "a.hea").write_text(text)
    with pytest.raises(InputError, match=rf"\d {subject}.*over the limit"):
        open_recording(tmp_path / "a.hea")


def test_eyelink_blocks_are_limited(tmp_path):
    (path := tmp_path / "a.asc").write_text("SAMPLES GAZE LEFT RATE 500\n" * 20_001)
    with pytest.raises(InputError, match="line 20001: there are over 20,000 blocks"):
        open_recording(path)
