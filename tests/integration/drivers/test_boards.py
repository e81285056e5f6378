"""Tests that apply to both BITalino and Cyton."""

from contextlib import closing

import numpy as np
import pytest
import tomlkit
from harness import DaemonProcess, wait_until

from pilotd.drivers.emulators import bitalino, cyton
from pilotd.drivers.inputs import Lost, Samples
from pilotd.drivers.serial.bitalino import BitalinoDriver
from pilotd.drivers.serial.cyton import CytonDriver
from pilotd.drivers.serial.port import open_port

BOARDS = {
    "bitalino": (BitalinoDriver, bitalino.BitalinoEmulator, {}, 6),
    "cyton": (CytonDriver, cyton.CytonEmulator, {}, 8),
    "daisy": (CytonDriver, cyton.CytonEmulator, {"daisy": True}, 16),
}


def create_board_and_driver(name, directory, **options):
    """Return an emulator whose first channel counts samples modulo 1000, and a driver for it."""
    driver_type, emulator_type, fixed_options, channel_count = BOARDS[name]
    counts = (np.arange(60_000)[:, None] + np.arange(channel_count)) % 1000
    board = emulator_type(directory / name, emulator_type.Options(**fixed_options, **options), counts)
    return board, driver_type(port=str(directory / name))


def read_values(inputs, sample_count):
    """Return the values of at least `sample_count` samples, and the number reported lost meanwhile."""
    rows, lost_count = [], 0
    while len(rows) < sample_count:
        match next(inputs):
            case Samples(_, values):
                rows += values.tolist()
            case Lost() as loss:
                lost_count += loss.samples
    return np.array(rows), lost_count


@pytest.mark.parametrize("name", BOARDS)
def test_driver_resets_a_streaming_board_and_stops_it_on_close(name, tmp_path):
    board, driver = create_board_and_driver(name, tmp_path, streaming=True)
    with board:
        with closing(driver.connect()) as inputs:
            stream = next(inputs).stream
            values, lost_count = read_values(inputs, 30)
        wait_until(lambda: not board.is_streaming)
    layouts = {"bitalino": (1000, 6), "cyton": (250, 8), "daisy": (125, 16)}
    assert (stream.rate, values.shape[1]) == layouts[name]
    expected = np.arange(30)[:, None] + np.arange(values.shape[1])
    if name == "bitalino":
        expected[:, 4:] >>= 4
        assert (board.digital_outputs, board.battery_threshold) == ([0, 0], 0)
    assert np.array_equal(values[:30], expected)
    assert lost_count == 0


@pytest.mark.parametrize(("name", "frame_count"), [("bitalino", 3), ("cyton", 2), ("cyton", 256)])
def test_lost_frames_are_counted(name, frame_count, tmp_path):
    board, driver = create_board_and_driver(name, tmp_path)
    with board, closing(driver.connect()) as inputs:
        before, _ = read_values(inputs, 100)
        create_frame, dropped = board.create_frame, iter([b""] * frame_count)
        board.create_frame = lambda index: next(dropped, create_frame(index))
        after, lost_count = read_values(inputs, 450)
    missing_count = ((np.diff(np.append(before[:, 0], after[:, 0])) - 1) % 1000).sum()
    assert frame_count <= missing_count == lost_count <= frame_count + 12


@pytest.mark.parametrize("name", ["bitalino", "cyton"])
def test_probe_port_accepts_only_the_drivers_own_board(name, tmp_path):
    board, driver = create_board_and_driver(name, tmp_path, streaming=name == "cyton")
    other = CytonDriver if name == "bitalino" else BitalinoDriver
    with board, open_port(driver.port, 115200) as port:
        assert other.probe_port(port) is None
        assert driver.probe_port(port) == {}


def test_board_reconnects_after_unplug_or_restart_without_disturbing_the_other(tmp_path, close_on_teardown):
    boards = {
        name: create_board_and_driver(name, tmp_path, buffer=2**20)[0] for name in ("bitalino", "cyton")
    }
    sources = {name: board.get_source_settings() for name, board in boards.items()}
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, tomlkit.dumps({"sources": sources}), ["raw/", "health/"])
    )
    daemon.wait_for_report()

    def get_counts(name):
        return daemon.get_samples(f"raw/{name}/")[1][:, :1].ravel()

    def count_gaps(name):
        return np.count_nonzero(np.diff(get_counts(name)) % 1000 != 1)

    def is_absent(name):
        return "no device" in (daemon.get_source_health(name)["reason"] or "")

    def replug(name, other):
        wait_until(lambda: len(get_counts(name)) and len(get_counts(other)) and not is_absent(name))
        before, other_gap_count = count_gaps(name), count_gaps(other)
        boards[name].unplug()
        wait_until(lambda: is_absent(name))
        boards[name].plug()
        wait_until(lambda: count_gaps(name) > before)
        assert count_gaps(other) == other_gap_count

    with boards["bitalino"], boards["cyton"]:
        replug("bitalino", "cyton")
        replug("cyton", "bitalino")
        before = {name: count_gaps(name) for name in boards}
        for board in boards.values():
            board.power_cycle()
        wait_until(lambda: all(count_gaps(name) > before[name] for name in boards))
        assert daemon.stop() == 0
        wait_until(lambda: not any(board.is_streaming for board in boards.values()))
