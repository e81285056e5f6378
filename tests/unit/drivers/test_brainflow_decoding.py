import numpy as np
import pytest
from brainflow import BoardIds, BoardShim

from pilotd.bus.streams import Stream
from pilotd.core.errors import InputError
from pilotd.daemon.config.loader import load_config
from pilotd.drivers.brainflow.channels import build_channels
from pilotd.drivers.brainflow.driver import BrainFlowDriver, resolve_board
from pilotd.drivers.brainflow.timing import BoardClock, PacketCounter
from pilotd.drivers.inputs import Lost, Samples
from pilotd.drivers.settings import SourceSettings


def list_channels(board, preset=0):
    channels = build_channels(board, BoardShim.get_board_descr(resolve_board(board)[1], preset))
    return SourceSettings().assign_kinds(Stream(board, tuple(channels.values()), 100)).channels


@pytest.mark.parametrize(
    ("board", "preset", "first_name", "expected_signals"),
    [
        ("cyton", 0, "exg1", []),
        ("muse_2", 0, "TP9", [(name, "eeg", "uV") for name in ("TP9", "AF7", "AF8", "TP10")]),
        ("callibri_ecg", 0, "ecg1", [("ecg1", "ecg", "uV")]),
        ("emotibit", 2, "eda1", [("eda1", "eda", "uS")]),
        ("muse_2", 2, "optical1", [("optical2", "ppg", "")]),
        ("synthetic", 0, "exg1", [("eda1", "eda", "a.u."), ("ppg1", "ppg", ""), ("ppg2", "ppg", "")]),
    ],
)
def test_kinds_follow_the_board_description(board, preset, first_name, expected_signals):
    channels = list_channels(board, preset)
    assert channels[0].name == first_name
    assert [
        (c.name, c.kind, c.unit) for c in channels if c.kind not in ("other", "marker")
    ] == expected_signals


def test_every_board_has_unique_channel_names_within_its_rows():
    for board_id in (item.value for item in BoardIds if item.value >= -1):
        for preset in BoardShim.get_board_presets(board_id):
            description = BoardShim.get_board_descr(board_id, preset)
            channels = build_channels(resolve_board(board_id)[0], description)
            assert len({channel.name.casefold() for channel in channels.values()}) == len(channels) > 1
            assert max(channels) < description["num_rows"]
            assert description["timestamp_channel"] not in channels


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"board": "cyten"}, "Did you mean 'cyton'"),
        ({"board": 999}, "no board 999"),
        ({"board": "CYTON_BOARD", "preset": "ancillary"}, "no ancillary preset"),
        ({"board": "playback_file"}, "Give master_board"),
        ({"board": "playback_file", "master_board": "streaming"}, "produced the data"),
    ],
)
def test_invalid_settings_name_the_remedy(settings, message):
    with pytest.raises(InputError, match=message):
        BrainFlowDriver(**settings)


@pytest.mark.parametrize(
    ("numbers", "expected_loss"),
    [
        (np.repeat([*range(20), 22, 23, 25], 12), 36),
        (np.array([*range(0, 40, 2), 46]), 3),
        (np.zeros(500, int), 0),
        (np.arange(600) % 256, 0),
        (np.tile([0, *np.repeat(range(101, 201), 2)], 3), 0),
    ],
    ids=["packets", "step of 2", "no counter", "wrap", "jump after a reset"],
)
def test_packet_counter_skips_only_lost_samples(numbers, expected_loss):
    counter = PacketCounter()
    indices = np.concatenate([counter.compute_indices(chunk) for chunk in np.array_split(numbers, 7)])
    assert indices[-1] - indices[0] + 1 - len(numbers) == expected_loss


def test_board_without_a_counter_reports_an_outage_as_an_estimated_loss():
    clock, items = BoardClock("emotibit", 100), []
    for end in [*range(5, 300, 5), *range(400, 700, 5)]:
        items += clock.process_read(np.zeros(5), np.zeros((5, 1)), end / 100)
    assert [item for item in items if isinstance(item, Lost)] == [Lost(100, estimated=True)]
    assert [item for item in items if isinstance(item, Samples)][-1].stamps[-1] == pytest.approx(
        6.95, abs=0.01
    )


def test_missing_extra_is_an_error_of_the_configuration(tmp_path, monkeypatch):
    """A running daemon survives a reload only if it raises `InputError`."""
    monkeypatch.setattr("pilotd.core.extras.find_spec", lambda _: None)
    (path := tmp_path / "a.toml").write_text('[sources.board]\ndriver = "brainflow"\nboard = "synthetic"')
    with pytest.raises(InputError, match=r"a\.toml: This needs brainflow, from pilotd\[brainflow\]"):
        load_config(path)
