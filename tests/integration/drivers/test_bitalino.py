import numpy as np
from harness import DaemonProcess, wait_until

from pilotd.drivers.emulators.bitalino import BitalinoEmulator, BitalinoOptions, encode_frame
from pilotd.drivers.serial.port import open_port


def test_emulator_executes_commands_like_the_firmware(tmp_path):
    counts = np.array([[0, 512, 1023, 0, 0, 0]])
    with (
        BitalinoEmulator(tmp_path / "port", BitalinoOptions(streaming=True), counts) as board,
        open_port(str(tmp_path / "port"), 115200) as port,
    ):
        assert port.send_command(b"\x07", b"BITalino", 0.2) is None
        wait_until(lambda: board.digital_outputs == [1, 0])
        port.send_and_drain(b"\xff\xbb\x83\x19")
        wait_until(lambda: board.is_streaming and board.digital_outputs == [0, 1])
        assert board.create_frame(0) == encode_frame(0, (0, 0, 0, 1), [512, 1023])


def test_daemon_publishes_every_sample_of_a_real_ecg(data, tmp_path, close_on_teardown):
    ecg = np.loadtxt(data / "formats/opensignals/SampleECG.txt", int)[:, 5]
    counts = np.zeros((len(ecg), 6), int)
    counts[:, 1] = ecg
    board = BitalinoEmulator(tmp_path / "port", BitalinoOptions(speed=8, buffer=2**20), counts)
    config = f'[sources.board]\ndriver = "bitalino"\nport = "{tmp_path}/port"\nchannels = {{ A2 = "ecg" }}'
    daemon = close_on_teardown(DaemonProcess(tmp_path, config))
    daemon.wait_for_report()
    with board:
        wait_until(lambda: len(daemon.get_samples("raw/board/")[0]) >= len(ecg))
        assert daemon.stop() == 0
    assert daemon.get_samples("raw/board/")[1][: len(ecg), 0].tolist() == ecg.tolist()
    assert not [message for message in daemon.get_messages("event/") if message["kind"] == "loss"]
