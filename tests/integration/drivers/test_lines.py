"""The `lines` driver on real pseudo-terminals."""

import time
from contextlib import closing

import msgspec
import pytest
from driver_inputs import CollectedInputs
from harness import STALL_ALLOWANCE, TIMEOUT, DaemonProcess, wait_until

from pilotd.drivers.emulators.lines import LinesEmulator, LinesOptions
from pilotd.drivers.inputs import Samples
from pilotd.drivers.serial import lines
from pilotd.drivers.serial.lines import LinesDriver
from pilotd.drivers.serial.port import open_port


@pytest.mark.parametrize(
    "options",
    [
        LinesOptions(style="header", timing="counter", boot=2, boot_junk=60),
        LinesOptions(style="separate", timing="micros", burst=0.016),
    ],
)
def test_driver_reads_every_row_from_a_pseudo_terminal(tmp_path, options):
    with LinesEmulator(tmp_path / "board", options) as board:
        items, deadline = [], time.monotonic() + TIMEOUT
        with closing(msgspec.convert(board.get_source_settings(), LinesDriver).connect()) as inputs:
            while sum(len(item.stamps) for item in items if isinstance(item, Samples)) < 250:
                assert time.monotonic() < deadline
                items.append(next(inputs))
    result = CollectedInputs(items)
    assert (result.names, result.losses) == ([["ecg", "eda", "resp"]], [])
    # Opening a port discards what it holds, which can be the first rows.
    assert any(result.rows == board.signals[first:][: len(result.rows)].tolist() for first in range(50))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            LinesOptions(style="header", timing="millis", boot=0.3),
            {"columns": ["millis", "ecg", "eda", "resp"], "time": "millis", "time_unit": "ms"},
        ),
        (LinesOptions(), {}),
    ],
)
def test_probe_port_returns_the_detected_settings(tmp_path, options, expected):
    with LinesEmulator(tmp_path / "board", options), open_port(str(tmp_path / "board"), 115200) as port:
        assert LinesDriver.probe_port(port) == expected


def test_probe_port_rejects_a_wrong_baud_rate(tmp_path, monkeypatch):
    """The port delivers the bytes of a full probe in a sixth of the time."""
    monkeypatch.setattr(lines, "BOOT_SECONDS", lines.BOOT_SECONDS / 6)
    path = tmp_path / "board"
    with LinesEmulator(path, LinesOptions(wrong_baud=True, speed=6)), open_port(str(path), 115200) as port:
        assert LinesDriver.probe_port(port) is None


def test_daemon_reports_a_wrong_rate_and_reconnects_after_unplugging(tmp_path, close_on_teardown):
    with LinesEmulator(tmp_path / "board", LinesOptions(rate=200, real_rate=163)) as board:
        daemon = close_on_teardown(
            DaemonProcess(
                tmp_path, f'[sources.board]\ndriver = "lines"\nport = "{tmp_path}/board"\nrate = 200\n'
            )
        )
        wait_until(
            lambda: "claims 200 Hz but runs at 16" in (daemon.get_source_health("board")["reason"] or ""), 90
        )
        assert [channel["kind"] for channel in daemon.get_source_health("board")["channels"]] == [
            "ecg",
            "eda",
            "resp",
        ]
        board.unplug()
        daemon.wait_for_state("board", "stale")
        board.plug()
        replugged_at = time.monotonic()
        wait_until(lambda: daemon.get_samples("raw/board/")[0][-1] > replugged_at)
        timestamps = daemon.get_samples("raw/board/")[0]
        assert timestamps[timestamps > replugged_at][0] - replugged_at < 3 + STALL_ALLOWANCE
        assert daemon.stop() == 0
