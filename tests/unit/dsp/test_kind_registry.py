"""The table of signal kinds, and its extension through entry points."""

import math
import sys

import pytest
from harness import make_stream

from pilotd.bus.streams import TEXT, Channel, Stream
from pilotd.drivers.kinds import guess_kind
from pilotd.dsp.kinds import registry

PLUGIN_MODULE = """
from pilotd.dsp.kinds.base import SignalKind

EMG = SignalKind(name="emg", name_pattern="emg|muscle", stale_timeout=7)
ECG = SignalKind(name="ecg")
"""
ENTRY_POINTS = """
[pilotd.kinds]
emg = kind_plugin:EMG
ecg = kind_plugin:ECG
misnamed = kind_plugin:EMG
missing = kind_plugin:MISSING
mistyped = kind_plugin:SignalKind
"""


def clear_registry_caches():
    for function in vars(registry).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    """Install a package that has one valid new kind, and four entry points that must be ignored."""
    (tmp_path / "kind_plugin.py").write_text(PLUGIN_MODULE)
    (metadata := tmp_path / "kind_plugin-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: kind-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)
    clear_registry_caches()
    yield
    clear_registry_caches()
    sys.modules.pop("kind_plugin", None)


def test_listing_names_imports_no_plugin(plugin):
    assert "emg" in registry.list_kind_names()
    assert "kind_plugin" not in sys.modules


def test_plugin_follows_built_in_kinds_and_invalid_entry_points_are_logged(plugin, caplog):
    assert list(registry.load_kinds()) == [*registry.BUILT_IN_KINDS, "emg"]
    assert registry.get_kind("ecg").min_rate == 50
    assert all(repr(name) in caplog.text for name in ("misnamed", "missing", "mistyped"))


def test_plugin_kind_is_recognised_and_sets_its_stale_timeout(plugin):
    stream = Stream("amplifier", (Channel("leftMuscle2"),), 0)
    assert guess_kind(stream, stream.channels[0]) == "emg"
    assert registry.get_stale_timeout(make_stream("a", "emg", 0)) == 7


def test_kind_that_is_not_installed_is_treated_as_other(caplog):
    registry.get_kind.cache_clear()
    assert registry.get_kind("absent").name == "other"
    assert "'absent' is not installed" in caplog.text


@pytest.mark.parametrize(
    ("name", "expected"),
    [("EKG 2", "ecg"), ("ECG rate", "heart_rate"), ("ECG quality", "other"), ("respond", None)],
)
def test_name_matches_whole_words_by_rank(name, expected):
    assert registry.match_kind_name(name) == expected


@pytest.mark.parametrize(
    ("kinds", "rate", "dtype", "expected"),
    [
        (["ecg"], 250, "<f4", 1.5),
        (["eda"], 0.5, "<f4", 6),
        (["gaze"], 0, "<f4", 1.5),
        (["rr", "marker"], 0, "<f4", 4.5),
        (["control", "other"], 0, "<f4", math.inf),
        (["control"], 100, "<f4", 1.5),
        (["marker"], 100, "<f4", math.inf),
        (["other"], 100, TEXT, math.inf),
    ],
)
def test_stale_timeout_depends_on_rate_and_kinds(kinds, rate, dtype, expected):
    stream = Stream("a", tuple(Channel(kind, kind) for kind in kinds), rate, dtype)
    assert registry.get_stale_timeout(stream) == expected
    assert registry.is_event_driven(stream) == math.isinf(expected)


def test_outputs_name_fields_of_their_messages():
    outputs = registry.load_outputs()
    assert list(outputs) == ["heart", "breathing", "skin", "eeg"]
    for output in outputs.values():
        assert output.units.keys() <= set(output.message_type.__struct_fields__)


@pytest.mark.parametrize(("channel_unit", "expected"), [("nS", "uS"), ("", "uS"), ("counts", "counts")])
def test_only_conductance_is_displayed_in_microsiemens(channel_unit, expected):
    assert registry.load_outputs()["skin"].get_displayed_unit(channel_unit) == expected
