"""The `brainflow` driver: reads one preset of a board through the BrainFlow library."""

import time
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
lazy from brainflow import (
    BoardIds,
    BoardShim,
    BrainFlowError,
    BrainFlowInputParams,
    BrainFlowPresets,
    IpProtocolTypes,
)

from ...bus.streams import MAX_RATE, Stream
from ...core.errors import InputError, format_suggestion
from ...core.extras import require_extra
from ..inputs import Input, Opened
from ..settings import Driver
from .channels import build_channels
from .session import Session, open_session
from .timing import BoardClock

POLL_INTERVAL = 0.005
"""Seconds between reads. BrainFlow has no blocking read."""

_RELAY_BOARDS = ("playback_file", "streaming")
"""They pass on the data of a `master_board`."""
_PARAMETER_NAMES = (
    *("serial_port", "mac_address", "serial_number", "ip_address", "ip_port", "other_info", "timeout"),
    *("file", "file_aux", "file_anc"),
)


def resolve_board(board: str | int) -> tuple[str, int]:
    """Return the short name and the id of `board`: an id, or a name in `BoardIds` in any case, `_BOARD` optional."""
    ids = {
        item.name.lower().replace("_board", ""): item.value for item in BoardIds if item != BoardIds.NO_BOARD
    }
    for name, board_id in ids.items():
        if str(board).lower().replace("_board", "") in (name, str(board_id)):
            return name, board_id
    raise InputError(f"BrainFlow has no board {board!r}. {format_suggestion(str(board), ids)}")


class BrainFlowDriver(Driver, frozen=True, kw_only=True):
    """The fields from `master_board` on are those of `BrainFlowInputParams`."""

    board: str | int
    preset: Literal["default", "auxiliary", "ancillary"] = "default"
    """Which of the board's groups of channels to read. Each has its own rate."""
    commands: tuple[str, ...] = ()
    """Texts for `config_board`, sent before streaming starts."""
    rate: Annotated[float, msgspec.Meta(ge=1, le=MAX_RATE)] | None = None
    """In Hz, if it differs from the rate that BrainFlow reports."""
    master_board: str | int | None = None
    serial_port: str = ""
    mac_address: str = ""
    serial_number: str = ""
    ip_address: str = ""
    ip_port: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 0
    ip_protocol: Literal["udp", "tcp"] | None = None
    other_info: str = ""
    timeout: Annotated[int, msgspec.Meta(ge=0, le=600)] = 0
    file: str = ""
    file_aux: str = ""
    file_anc: str = ""

    def __post_init__(self) -> None:
        require_extra("brainflow")
        self._describe_board()  # Validates the board and the preset when the configuration is read.

    def connect(self) -> Generator[Input | None]:
        name, board_id = resolve_board(self.board)
        try:
            with open_session(board_id, self._create_parameters(), self.commands, self._preset_id) as session:
                yield from self._read_inputs(session)
        except BrainFlowError as error:
            raise InputError(
                f"BrainFlow cannot read the {name} board ({error}). Check its power, and the keys that "
                "BrainFlow's manual lists for it, such as serial_port, mac_address or file."
            ) from None

    @property
    def _preset_id(self) -> int:
        return BrainFlowPresets[f"{self.preset.upper()}_PRESET"].value

    def _describe_board(self) -> tuple[str, dict[str, Any]]:
        """Return the name of the board that produces the data, and BrainFlow's description of `preset`."""
        if (resolve_board(self.board)[0] in _RELAY_BOARDS) != (self.master_board is not None):
            raise InputError(
                "Give master_board for the boards playback_file and streaming, and for no other."
            )
        name, board_id = resolve_board(self.board if self.master_board is None else self.master_board)
        if name in _RELAY_BOARDS:
            raise InputError(f"master_board is {name}. Name the board that produced the data.")
        try:
            BoardShim.disable_board_logger()
        except OSError as error:
            raise InputError(
                f"BrainFlow's native library does not load ({error}). On ARM, build BrainFlow from its source."
            ) from None
        # After a request for an absent preset's description, BrainFlow cannot start that board in this process.
        if self._preset_id not in BoardShim.get_board_presets(board_id):
            raise InputError(f"The {name} board has no {self.preset} preset. Choose another preset.")
        return name, BoardShim.get_board_descr(board_id, self._preset_id)

    def _create_parameters(self) -> BrainFlowInputParams:
        parameters = BrainFlowInputParams()
        for name in _PARAMETER_NAMES:
            setattr(parameters, name, getattr(self, name))
        if self.ip_protocol:
            parameters.ip_protocol = IpProtocolTypes[self.ip_protocol.upper()].value
        if self.master_board is not None:
            parameters.master_board = resolve_board(self.master_board)[1]
        return parameters

    def _read_inputs(self, session: Session) -> Iterator[Input | None]:
        (name, description), preset = self._describe_board(), self._preset_id
        channels = build_channels(name, description)
        rate = self.rate or float(session.board.get_board_sampling_rate(preset))
        yield Opened(Stream(description["name"], tuple(channels.values()), rate))
        rows, counter_row = list(channels), description.get("package_num_channel")
        clock, polled_at = BoardClock(name, rate), time.monotonic()
        try:
            while True:
                previous_poll, polled_at = polled_at, time.monotonic()
                if (data := session.read_preset(preset)).size:
                    # BrainFlow's timestamps are on the wall clock or the board's, so they only refine the arrival.
                    age, now = time.time() - data.item(description["timestamp_channel"], -1), time.monotonic()
                    arrival = now - age if 0 <= age <= now - previous_poll else now
                    numbers = np.zeros(data.shape[1]) if counter_row is None else data[counter_row]
                    yield from clock.process_read(numbers, np.ascontiguousarray(data[rows].T), arrival)
                yield None
                time.sleep(POLL_INTERVAL)
        except OSError:
            yield from clock.flush()
            raise
