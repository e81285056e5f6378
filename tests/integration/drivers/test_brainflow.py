"""The driver on BrainFlow's own synthetic and playback boards."""

import gc
import time
from contextlib import closing

import numpy as np
import pytest
from brainflow import BoardShim
from harness import TIMEOUT, DaemonProcess, wait_until

from pilotd.core.errors import InputError
from pilotd.drivers.brainflow import session
from pilotd.drivers.brainflow.driver import BrainFlowDriver, resolve_board
from pilotd.drivers.inputs import Lost, Samples


def read_sample_count(inputs, count):
    """Return the timestamps, values and losses up to at least `count` samples."""
    chunks, losses, deadline = [], [], time.monotonic() + TIMEOUT
    while sum(len(chunk.stamps) for chunk in chunks) < count:
        assert time.monotonic() < deadline
        if isinstance(item := next(inputs), Samples):
            chunks.append(item)
        elif isinstance(item, Lost):
            losses.append(item)
    return *map(np.concatenate, zip(*chunks, strict=True)), losses


def create_playback_driver(directory, board, indices, packet_numbers):
    """Return a driver for a file of `board` whose first electrode holds the sample `indices`."""
    description = BoardShim.get_board_descr(resolve_board(board)[1])
    rows = np.zeros((len(indices), description["num_rows"]))
    rows[:, description["package_num_channel"]] = packet_numbers
    rows[:, description["eeg_channels"][0]] = indices
    rows[:, description["timestamp_channel"]] = 1.7e9 + indices / description["sampling_rate"]
    np.savetxt(directory / "board.tsv", rows, "%.6f", "\t")
    return BrainFlowDriver(board="playback_file", master_board=board, file=str(directory / "board.tsv"))


@pytest.mark.parametrize(
    ("board", "rate", "number_packets"),
    [
        ("cyton", 250, lambda indices: (indices + 212) % 256),
        ("cyton_daisy", 125, lambda indices: (2 * indices + 170) % 256),
        ("muse_2", 256, lambda indices: indices // 4),
    ],
)
def test_playback_keeps_every_value_and_counts_the_loss(tmp_path, board, rate, number_packets):
    indices = np.delete(np.arange(100), range(40, 48))
    start_time = time.monotonic()
    with closing(
        create_playback_driver(tmp_path, board, indices, number_packets(indices)).connect()
    ) as inputs:
        assert next(inputs).stream.rate == rate
        timestamps, values, losses = read_sample_count(inputs, len(indices))
    assert values[:, 0].tolist() == indices.tolist()
    assert losses == [Lost(8)]
    np.testing.assert_allclose(np.diff(timestamps), np.diff(indices) / rate, rtol=0.2)
    assert start_time < timestamps[-1] < time.monotonic() + 0.5


def test_silent_board_is_reported_and_can_be_reopened(tmp_path, monkeypatch):
    driver = create_playback_driver(tmp_path, "cyton", np.arange(5), np.arange(5))
    with monkeypatch.context() as patch, pytest.raises(TimeoutError, match="sent nothing") as raised:
        patch.setattr(session, "SILENCE_TIMEOUT", 0.3)
        read_sample_count(driver.connect(), 6)
    with closing(driver.connect()) as inputs:
        next(inputs)
        del raised  # Its traceback refers to the first session.
        gc.collect()
        assert read_sample_count(inputs, 5)[1][:, 0].tolist() == [0, 1, 2, 3, 4]


def test_missing_file_names_the_keys_to_check(tmp_path):
    driver = BrainFlowDriver(board="playback_file", master_board="cyton", file=str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"INVALID_ARGUMENTS.*file"):
        next(driver.connect())


def test_sources_share_a_board_but_not_a_preset(close_on_teardown):
    default, auxiliary = (
        close_on_teardown(BrainFlowDriver(board="synthetic", preset=preset).connect())
        for preset in ("default", "auxiliary")
    )
    assert (next(default).stream.name, next(auxiliary).stream.name) == ("Synthetic", "SyntheticAux")
    with pytest.raises(InputError, match="Another source"):
        next(BrainFlowDriver(board="synthetic").connect())
    default.close()
    assert read_sample_count(auxiliary, 50)[2] == []


def test_daemon_reads_the_synthetic_board(tmp_path, close_on_teardown):
    config = '[sources.board]\ndriver = "brainflow"\nboard = "synthetic"\nchannels = { exg2 = "ecg" }'
    daemon = close_on_teardown(DaemonProcess(tmp_path, config))
    wait_until(lambda: len(daemon.get_samples("raw/board/")[0]) >= 250, 120)
    channels = wait_until(lambda: daemon.get_source_health("board").get("channels"))
    assert daemon.stop() == 0
    assert {c["name"]: c["kind"] for c in channels if c.get("kind", "other") != "other"} == {
        "exg2": "ecg",
        "eda1": "eda",
        "ppg1": "ppg",
        "ppg2": "ppg",
        "marker": "marker",
    }
    timestamps, values = daemon.get_samples("raw/board/")
    assert np.median(np.diff(timestamps)) == pytest.approx(1 / 250, rel=0.05)
    # The synthetic board's second electrode is a sine wave of 10 Hz.
    assert np.abs(np.fft.rfft(values[-250:, 0]))[1:].argmax() + 1 == 10
