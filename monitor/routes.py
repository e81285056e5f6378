"""The HTTP interface that the page uses."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ..bus import Control
from ..bus.control import MAX_REQUEST_BYTES, ControlReply, DelaySeconds
from ..bus.topics import INTENT, get_family
from ..bus.trial_markers import TrialCondition, TrialOutcome
from ..core.errors import InputError, OperationError
from .experiment import DEFAULT_TIMEOUT, Experiment
from .flights import DebriefCache, find_flight, list_flights
from .kinds import describe_kinds
from .message_cache import MessageCache, StateQuery
from .presenter import PresenterLease, summarize_recorded_run, summarize_run
from .session_log import SessionLog
from .warning_plan import WarningPlan

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_STATUS_CODES = {InputError: 400, msgspec.DecodeError: 400, ClientDisconnect: 400, OperationError: 409}


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    """An empty request body, and the base of the others."""


class _StartRecording(_Body):
    participant: str | None = None
    session: str | None = None
    task: str | None = None


class _TimedText(_Body):
    text: str
    ago: DelaySeconds = 0.0


class _StopRecording(_Body):
    file: str | msgspec.UnsetType | None = msgspec.UNSET


class _Marker(_TimedText):
    t: float | None = None
    file: str | msgspec.UnsetType | None = msgspec.UNSET


class _PresenterLease(_Body):
    run_id: str
    release: bool = False


class _PresentedRun(_Body):
    practice_markers: list[tuple[float, str, str]] | None = None


class _StartTrial(_Body):
    condition: TrialCondition
    task: str | None = None
    timeout: Annotated[float, msgspec.Meta(ge=1, le=3600)] = DEFAULT_TIMEOUT
    practice: bool = False
    ambiguous: bool = False
    file: str | None = None


class _FinishTrial(_Body):
    outcome: TrialOutcome
    start: float | None = None


class RequestHandlers:
    """The operator's requests. All but `get_state` may block on the daemon or the disk.

    Without `control` the monitor is read-only. `markers` are the texts of the hot keys, and the flights in
    `directory` are listed until a daemon reports its own.
    """

    def __init__(self, control: Control | None, markers: Sequence[str], directory: Path | None) -> None:
        self._session_log, self.presenter_lease = SessionLog(self.send_command), PresenterLease()
        self.experiment = Experiment(self.send_command, self._session_log)
        self.cache = MessageCache(self.experiment.on_message)
        self._control, self._directory = control, directory
        self._settings = {"markers": markers, **describe_kinds()}

    def get_state(self, query: StateQuery) -> ControlReply:
        """Return what has changed since `query`. The first reply of an epoch also has the constant `settings`."""
        state = self.cache.get_updates(query) | {"panel": self.experiment.get_state()}
        return state if state["epoch"] == query.epoch else state | {"settings": self._settings}

    def send_command(self, command: str, **arguments: Any) -> ControlReply:
        """Call `Control.request`. Raise `OperationError` if the monitor is read-only or shows a replay."""
        # During a replay, the control socket may belong to a daemon that the page does not show.
        if (health := self.cache.health) and not health.record:
            raise OperationError("This is a replay, so it cannot be recorded, marked or operated.")
        if not self._control:
            raise OperationError("This monitor only watches. Start it with --control beside --endpoint.")
        return self._control.request(command, **arguments)

    def fetch_last_intents(self) -> list[ControlReply]:
        """Return each model's latest result, which may predate the monitor's start."""
        status = self.send_command("status")
        intents = [(topic, header) for topic, header in status["last"].items() if get_family(topic) is INTENT]
        return [{**header, "topic": topic, "age": status["t"] - header["t"]} for topic, header in intents]

    def stop_recording(self, body: _StopRecording) -> ControlReply:
        """Cancel any trial that runs in the recording that `body` names, then stop that recording."""
        if (trial := self.experiment.running_trial) and body.file in (msgspec.UNSET, trial.file):
            self.experiment.abort_trial("cancelled", trial)
        return self.send_command("record_stop", **msgspec.to_builtins(body))

    def summarize_presented_run(self, body: _PresentedRun) -> list[ControlReply]:
        """Return the warnings of a practice run, or else of the session's latest run."""
        if body.practice_markers is not None:
            return summarize_run([body.practice_markers])
        self._session_log.fetch_events()
        return summarize_recorded_run(self._session_log.list_parts())

    def get_recording_directory(self) -> Path:
        """Return the directory that a daemon last reported, or else the initial one."""
        if (health := self.cache.health) and health.record:
            self._directory = Path(health.record.directory)
        if not self._directory:
            remedy = "Start one, or give the monitor --recordings."
            raise OperationError(f"No daemon has said where it records. {remedy}")
        return self._directory

    def list_flights(self) -> ControlReply:
        """Return the recording `directory` and its `flights`."""
        directory = self.get_recording_directory()
        return {"directory": str(directory), "flights": list_flights(directory)}


def build_app(handlers: RequestHandlers, debriefs: DebriefCache, run_key: str) -> Starlette:
    """Return the application. Every path but the page's own starts with `run_key`."""
    page = (_PAGE_DIRECTORY / "index.html").read_text("utf-8").replace("{key}", run_key)
    experiment, send_command = handlers.experiment, handlers.send_command

    async def serve_debrief(request: Request) -> Response:
        flight = find_flight(handlers.get_recording_directory(), request.query_params.get("file", ""))
        if path := await debriefs.get_debrief(flight, timeout=1.5):
            return FileResponse(path)
        return PlainTextResponse("Writing the debrief. It opens here by itself.", 202, {"Refresh": "0"})

    def send_press(body: _TimedText) -> ControlReply:
        return experiment.send_operation(body.text, time.monotonic() - body.ago)

    blocking_calls: dict[str, tuple[type, Callable[[Any], object]]] = {
        "/start-recording": (_StartRecording, lambda body: send_command("record_start", **asdict(body))),
        "/stop-recording": (_StopRecording, handlers.stop_recording),
        "/mark": (_Marker, lambda body: send_command("mark", **msgspec.to_builtins(body))),
        "/last-intents": (_Body, lambda _: handlers.fetch_last_intents()),
        "/procedures": (_Body, lambda _: experiment.fetch_procedures()),
        "/start-trial": (_StartTrial, lambda body: experiment.start_trial(**asdict(body))),
        "/press": (_TimedText, send_press),
        "/finish-trial": (_FinishTrial, lambda body: experiment.finish_trial(**asdict(body))),
        "/refresh-trials": (_Body, lambda _: experiment.refresh_trials()),
        "/presenter-lease": (
            _PresenterLease,
            lambda body: handlers.presenter_lease.update_lease(**asdict(body)),
        ),
        "/presented": (_PresentedRun, handlers.summarize_presented_run),
        "/warnings": (WarningPlan, WarningPlan.generate_warnings),
        "/flights": (_Body, lambda _: handlers.list_flights()),
    }
    routes = [
        _create_route("/state", StateQuery, handlers.get_state, blocks=False),
        *(_create_route(path, *call, blocks=True) for path, call in blocking_calls.items()),
        Route("/debrief", serve_debrief),
        Mount("/", StaticFiles(directory=_PAGE_DIRECTORY, follow_symlink=True)),
    ]
    app = Starlette(routes=[Route("/", lambda _: HTMLResponse(page)), Mount(f"/{run_key}", routes=routes)])
    for error_type, code in _STATUS_CODES.items():
        app.add_exception_handler(error_type, lambda _, error, code=code: PlainTextResponse(str(error), code))
    return app


def _create_route[T](path: str, body_type: type[T], handler: Callable[[T], object], blocks: bool) -> Route:
    """Return a POST route that takes and returns JSON. A `handler` that `blocks` runs in a worker thread."""

    async def handle_request(request: Request) -> Response:
        content = b""
        async for chunk in request.stream():
            if len(content := content + chunk) > MAX_REQUEST_BYTES:
                raise InputError(f"The request is over the limit of {MAX_REQUEST_BYTES} bytes. Shorten it.")
        body = msgspec.json.decode(content.decode(errors="replace"), type=body_type)
        reply = await run_in_threadpool(handler, body) if blocks else handler(body)
        return Response(msgspec.json.encode(reply), media_type="application/json")

    return Route(path, handle_request, methods=["POST"])
