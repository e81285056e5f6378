"""The feature cache is never stale, never fatal, private and bounded."""

import os
import stat
from collections import Counter

import numpy as np
import pytest

from pilotd.core.errors import InputError
from pilotd.study.execution import cache as cache_module
from pilotd.study.execution import fingerprint
from pilotd.study.execution.cache import FeatureCache, get_user_cache
from pilotd.study.methods.elm.extraction import ControlTrace, Extraction


@pytest.fixture
def cache(feature_cache):
    return FeatureCache(feature_cache, 1e6)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "a.xdf").write_bytes(b"first")
    return tmp_path / "a.xdf"


def is_cache_miss(cache, *paths, settings=0, size=10):
    """Look up a string of `size` characters, and return whether it had to be computed."""
    calls = []
    assert cache.get_or_compute(paths, settings, str, lambda: calls.append(1) or "x" * size) == "x" * size
    return bool(calls)


def test_extraction_round_trips_exactly(cache, file):
    rows = np.random.default_rng(0).normal(size=(3, 2))
    trace = ControlTrace(rows[:, 0], rows[:, 1].astype("f4"))
    stored = Extraction(np.arange(3.0), rows, np.float64(0.1), Counter(flat=2), [(0.5, "é")], [trace])
    cache.get_or_compute([file], 0, Extraction, lambda: stored)
    loaded = cache.get_or_compute([file], 0, Extraction, pytest.fail)
    np.testing.assert_equal(vars(loaded), vars(stored))
    assert loaded.invalid_counts.most_common() == [("flat", 2)]
    assert loaded.controls[0].values.dtype == "f4"


def test_key_covers_bytes_settings_companions_and_code(cache, file, tmp_path, monkeypatch):
    assert [is_cache_miss(cache, file), is_cache_miss(cache, file)] == [True, False]
    status = file.stat()
    file.write_bytes(b"other")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert is_cache_miss(cache, file)
    assert is_cache_miss(cache, file, settings=1)
    for content in (b"1", b"2"):
        (tmp_path / "b.xdf").write_bytes(content)
        assert is_cache_miss(cache, file, tmp_path / "b.xdf")
    (tmp_path / "moved").mkdir()
    file = file.rename(tmp_path / "moved" / file.name)
    assert not is_cache_miss(cache, file)
    for name in ("CODE_DIGEST", "LIBRARY_VERSIONS"):
        monkeypatch.setattr(cache_module, name, "newer")
        assert is_cache_miss(cache, file)


@pytest.mark.parametrize("name", ["r", "r.hea"])
@pytest.mark.parametrize("changed", ["samples.dat", "r.atr", "part.hea"])
def test_key_covers_all_files_of_a_wfdb_record(cache, tmp_path, name, changed):
    (tmp_path / "r.hea").write_text("# a comment\nr/1 1 100 4\npart 4\n")
    (tmp_path / "part.hea").write_text("part 1 100 4\nsamples.dat 16\n")
    (tmp_path / "samples.dat").write_bytes(bytes(8))
    assert [is_cache_miss(cache, tmp_path / name), is_cache_miss(cache, tmp_path / name)] == [True, False]
    with (tmp_path / changed).open("a") as file:
        file.write("\n")
    assert is_cache_miss(cache, tmp_path / name)


def test_code_digest_covers_nested_packages(tmp_path, monkeypatch):
    source = tmp_path / "methods" / "elm" / "extraction.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(fingerprint, "files", lambda package: tmp_path)
    digests = []
    for text in ("a = 1", "a = 2", "a = 1"):
        source.write_text(text)
        digests.append(fingerprint._hash_source_code())
    assert digests[0] == digests[2] != digests[1]


def test_file_modified_during_computation_is_not_cached(cache, file):
    assert cache.get_or_compute([file], 0, int, lambda: file.write_bytes(b"first and more")) == 14
    assert not list(cache.directory.iterdir())


@pytest.mark.parametrize("corrupt", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"y"])
def test_corrupt_entry_is_recomputed(cache, file, corrupt):
    is_cache_miss(cache, file)
    (entry,) = cache.directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [is_cache_miss(cache, file), is_cache_miss(cache, file)] == [True, False]


def test_directory_and_entries_are_private(cache, file):
    cache.directory.mkdir(0o755)
    is_cache_miss(cache, file)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache.directory, *cache.directory.iterdir())]
    assert modes == [0o700, 0o600]


def test_directory_of_another_user_is_not_used(cache, file, monkeypatch, caplog):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert [is_cache_miss(cache, file), is_cache_miss(cache, file)] == [True, True]
    assert caplog.text.count("another user") == 1


def test_least_recently_used_entries_are_evicted(feature_cache, file):
    cache = FeatureCache(feature_cache, 35_000)
    feature_cache.mkdir()
    (feature_cache / "notes.txt").write_text("not an entry")
    for settings in (1, 2, 3, 1, 4):
        is_cache_miss(cache, file, settings=settings, size=10_000)
        for path in feature_cache.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert sum(path.stat().st_size for path in feature_cache.iterdir()) <= 35_000
    assert [is_cache_miss(cache, file, settings=n, size=10_000) for n in (1, 3, 4, 2)] == [
        False,
        False,
        False,
        True,
    ]
    assert (feature_cache / "notes.txt").exists()


def test_environment_configures_the_user_cache(feature_cache, file, monkeypatch):
    assert get_user_cache().directory == feature_cache
    monkeypatch.setenv("PILOTD_CACHE_MB", "0")
    assert is_cache_miss(get_user_cache(), file)
    assert not feature_cache.exists()
    monkeypatch.setenv("PILOTD_CACHE_MB", "lots")
    with pytest.raises(InputError, match="whole megabytes"):
        get_user_cache()


@pytest.mark.parametrize(
    "change", [lambda p: p.unlink(), lambda p: p.write_bytes(b"x"), lambda p: p.rename(p.with_name("c"))]
)
def test_entries_of_changed_recordings_and_older_formats_are_pruned(cache, file, tmp_path, change):
    is_cache_miss(cache, file)
    expected = set(cache.directory.iterdir())
    (companion := tmp_path / "b.xdf").write_bytes(b"second")
    is_cache_miss(cache, file, companion)
    (cache.directory / ("0" * 64)).write_bytes(b"0" * 64 + b"an entry without sources")
    change(companion)
    assert not is_cache_miss(FeatureCache(cache.directory, 1e6), file)
    assert set(cache.directory.iterdir()) == expected
