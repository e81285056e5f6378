"""The commands of the control socket, and its server."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import zmq

from ...bus.control import MAX_DELAY_SECONDS, MAX_NESTING_DEPTH, MAX_REQUEST_BYTES, ControlReply, DelaySeconds
from ...bus.endpoints import bind_socket
from ...bus.messages import Header
from ...core.errors import InputError, OperationError
from ..engine.events import NOT_GRADED, GradeInput

log = logging.getLogger(__name__)

_HEADER_FIELDS = {*Header.__struct_fields__, "topic", "n", "dtype", "exercise", "start"}

_NonEmptyText = Annotated[str, msgspec.Meta(min_length=1)]


class _Command(msgspec.Struct, tag_field="command", forbid_unknown_fields=True, frozen=True):
    """A request. Its tag and field names are the JSON on the socket."""


class GetStatus(_Command, tag="status", frozen=True):
    """Return the health of all components, and the last message of each topic."""


class GetStreams(_Command, tag="streams", frozen=True):
    """Return the stream of each connected source."""


class GetEvents(_Command, tag="events", frozen=True):
    """Return the recent markers and operations that follow the `epoch` and `serial` of an earlier reply."""

    epoch: str = ""
    serial: int = 0


class RecordingCommand(_Command, frozen=True, kw_only=True):
    """A command that is refused unless `file`, if given, is the running recording. None means that none runs."""

    file: str | msgspec.UnsetType | None = msgspec.UNSET

    def check_file(self, running_file: str | None) -> None:
        """Raise `OperationError` if the command names another recording than `running_file`."""
        if self.file is not msgspec.UNSET and self.file != running_file:
            expected, actual = (
                Path(file).name if file else "no recording" for file in (self.file, running_file)
            )
            raise OperationError(f"The command was meant for {expected}, but {actual} is running now.")


class StartRecording(_Command, tag="record_start", frozen=True):
    """Start a recording. A label that is None takes its default."""

    participant: str | None = None
    session: str | None = None
    task: str | None = None


class StopRecording(RecordingCommand, tag="record_stop", frozen=True):
    """End the running recording."""


class AddMarker(RecordingCommand, tag="mark", frozen=True):
    """Add a marker that is dated `ago` seconds back, or else at `t` on the daemon's clock."""

    text: _NonEmptyText
    ago: DelaySeconds = 0.0
    t: float | None = None

    def get_age(self, now: float) -> float:
        """Return the seconds by which the marker is dated back from `now`. A future `t` gives 0."""
        if self.t is not None and now - self.t > MAX_DELAY_SECONDS:
            raise InputError(f"t is {now - self.t:.0f} s ago (expected <= {MAX_DELAY_SECONDS:g}).")
        return self.ago if self.t is None else max(0.0, now - self.t)


class AddOperation(RecordingCommand, tag="operation", frozen=True):
    """Add a press of the on-screen panel that is dated `ago` seconds back."""

    name: _NonEmptyText
    task: str | None = None
    condition: str | None = None
    ago: DelaySeconds = 0.0


class GetProcedures(_Command, tag="procedures", frozen=True):
    """Return the procedures of each procedure model."""


class ReloadConfig(_Command, tag="reload", frozen=True):
    """Read the configuration again, and deploy its models."""


class ResetBaselines(_Command, tag="baseline", frozen=True):
    """Reset the baseline of `models`, or of all models if None."""

    models: list[str] | None = None


class StoreVerdict(_Command, tag="checked", frozen=True):
    """Store the verdict of `pilotd check` with the running and the next recording."""

    verdict: dict[str, Any]


class PublishGrade(_Command, tag="grade", frozen=True):
    """Publish the grade of an exercise from `start` to `t`: either a `result`, or the `reason` for none."""

    exercise: str
    t: float
    start: float | None = None
    result: dict[str, Any] = {}
    reason: str = ""
    reason_code: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9_]+(,[a-z0-9_]+)*$")] = NOT_GRADED

    def __post_init__(self) -> None:
        if bool(self.result) == bool(self.reason):
            raise ValueError("a grade needs either result or reason")
        if reserved := _HEADER_FIELDS & self.result.keys():
            raise ValueError(f"result must not hold {', '.join(sorted(reserved))}, which the daemon sets")

    def to_input(self) -> GradeInput:
        """Return the engine input that publishes this grade."""
        fields = {"exercise": self.exercise, "start": self.start, "label": None, "abnormal": None}
        return GradeInput(self.t, self.reason, fields | self.result, self.reason_code)


_Query = GetStatus | GetStreams | GetProcedures | GetEvents
_InputCommand = AddMarker | AddOperation | PublishGrade | ResetBaselines
Command = _Query | _InputCommand | StoreVerdict | StartRecording | StopRecording | ReloadConfig
_COMMAND_DECODER = msgspec.json.Decoder(Command)


def _decode_command(request: bytes) -> Command:
    """Return the command in the JSON `request`. Raise `InputError` if it exceeds `MAX_NESTING_DEPTH`."""
    with suppress(RecursionError):
        command = _COMMAND_DECODER.decode(request)
        containers: list[Any] = [msgspec.structs.asdict(command)]
        for _ in range(MAX_NESTING_DEPTH):
            groups = (item.values() if isinstance(item, dict) else item for item in containers)
            containers = [child for group in groups for child in group if isinstance(child, dict | list)]
            if not containers:
                return command
    raise InputError(f"The request is nested over {MAX_NESTING_DEPTH} levels deep. Flatten it.")


class ControlServer:
    """Binds `endpoint`, with the keys in the directory `keys`. `cleanup` closes the socket."""

    def __init__(self, endpoint: str, keys: Path | None, cleanup: ExitStack) -> None:
        options = {zmq.MAXMSGSIZE: MAX_REQUEST_BYTES, zmq.RCVHWM: 16, zmq.LINGER: 500}
        self._socket = cleanup.enter_context(bind_socket(zmq.REP, endpoint, keys, options))

    def serve_request(self, handler: Callable[[Command], ControlReply], timeout: float) -> None:
        """Answer one request, if any arrives within `timeout` seconds. An exception becomes an error reply."""
        if not self._socket.poll(round(1000 * timeout)):
            return
        try:
            request = self._socket.recv(zmq.NOBLOCK)
        except zmq.Again:  # ZeroMQ dropped a request that had no envelope.
            return
        reply: ControlReply
        try:
            if self._socket.rcvmore:
                while self._socket.rcvmore:
                    self._socket.recv()
                raise InputError("A request is a single frame.")
            reply = {"ok": True, **handler(_decode_command(request))}
        except (msgspec.DecodeError, UnicodeError) as error:
            reply = {"ok": False, "bad_input": True, "error": f"The request is not a known command: {error}."}
        except (InputError, OperationError) as error:
            reply = {"ok": False, "bad_input": isinstance(error, InputError), "error": str(error)}
        except Exception as error:
            log.exception("A control request failed")
            reply = {"ok": False, "bad_input": False, "error": f"It failed with {error!r}."}
        self._socket.send(msgspec.json.encode(reply))
