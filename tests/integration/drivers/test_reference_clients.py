"""Other people's clients read the serial emulators, which shows that these speak the real protocols."""

from contextlib import closing

import numpy as np
import pytest
from bitalino import BITalino
from brainflow import BoardIds, BoardShim, BrainFlowInputParams
from harness import TIMEOUT, wait_until

from pilotd.core.errors import InputError
from pilotd.drivers.brainflow.driver import BrainFlowDriver
from pilotd.drivers.emulators.bitalino import BitalinoEmulator, BitalinoOptions
from pilotd.drivers.emulators.cyton import CytonEmulator, CytonOptions


@pytest.mark.parametrize(
    ("board_id", "channel_count"), [(BoardIds.CYTON_BOARD, 8), (BoardIds.CYTON_DAISY_BOARD, 16)]
)
def test_brainflow_reads_the_cyton_emulator(tmp_path, board_id, channel_count):
    counts = np.random.default_rng(0).integers(-(2**23), 2**23, (50, channel_count))
    parameters = BrainFlowInputParams()
    parameters.serial_port = str(tmp_path / "port")
    with CytonEmulator(tmp_path / "port", CytonOptions(daisy=channel_count == 16), counts):
        board = BoardShim(board_id, parameters)
        board.prepare_session()
        try:
            board.start_stream()
            wait_until(lambda: board.get_board_data_count() >= len(counts))
            data = board.get_board_data()
        finally:
            board.release_session()
    microvolts, expected = data[BoardShim.get_exg_channels(board_id)].T, counts * 4.5e6 / 24 / (2**23 - 1)
    np.testing.assert_allclose(microvolts[:, :8], expected[:, :8], rtol=1e-6)
    # The boards' frames alternate. BrainFlow pairs a main frame with the Daisy's previous one, pilotd with its next.
    np.testing.assert_allclose(microvolts[1:, 8:], expected[:-1, 8:], rtol=1e-6)
    assert set(np.diff(data[BoardShim.get_package_num_channel(board_id)])) == {channel_count // 8}


@pytest.mark.parametrize("inputs", [[1], [0, 2, 5], [0, 1, 2, 3, 4, 5]])
def test_makers_package_reads_the_bitalino_emulator(tmp_path, inputs):
    counts = np.random.default_rng(0).integers(0, 1024, (100, 6))
    with BitalinoEmulator(tmp_path / "port", BitalinoOptions(), counts) as emulator:
        emulator.digital_inputs = [1, 0]
        # The package takes a path as a serial port only if it is under /dev.
        with closing(BITalino(str((tmp_path / "port").resolve()), timeout=TIMEOUT)) as device:
            assert device.isBitalino52
            device.start(1000, inputs)
            frames = device.read(len(counts))
            device.stop()
            wait_until(lambda: not emulator.is_streaming)
    expected = counts[:, inputs]
    expected[:, 4:] >>= 4  # A frame has 6 bits for its fifth and sixth input.
    assert frames[:, 5:].tolist() == expected.tolist()
    assert frames[:, :5].tolist() == [[index % 16, 1, 0, 0, 0] for index in range(len(counts))]


def test_refused_preset_does_not_break_the_board_in_this_process(tmp_path):
    with pytest.raises(InputError, match="no ancillary preset"):
        BrainFlowDriver(board="cyton", preset="ancillary")
    test_brainflow_reads_the_cyton_emulator(tmp_path, BoardIds.CYTON_BOARD, 8)
