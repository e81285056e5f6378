"""`pilotd run`: the engine on live sources, with the bus, the recorder and the control socket."""

import logging
import os
import signal
import threading
import time
from contextlib import ExitStack
from importlib.metadata import version

import numpy as np
from msgspec.structs import asdict, replace

from ...bus.control import ControlReply
from ...bus.publisher import Publisher, Sink
from ...bus.streams import OPERATION, TEXT, Channel, Stream
from ...core.errors import InputError, format_suggestion
from ...core.sd_notify import Watchdog, notify_systemd
from ...drivers.inputs import Opened, Samples
from ...drivers.settings import SourceSettings
from ...models.procedures.model import ProcedureModel
from ..config.loader import DaemonConfig, load_config
from ..engine.deployment import BUILT_IN_SOURCES, OPERATOR, PANEL
from ..engine.engine import Engine
from ..engine.events import ResetBaseline
from ..engine.sinks import FanoutSink, LatestMessageSink
from ..engine.warmup import warm_up_models
from ..recording.directory import RecordingLabels
from . import control_server as commands
from .event_log import EventLog
from .recorder import Recorder
from .runner import LiveRunner
from .startup import configure_process, freeze_heap
lazy from ...drivers.lsl.results import ResultsOutlet

log = logging.getLogger(__name__)

_OPERATOR_STREAM = Stream(OPERATOR, (Channel("mark"),), 0.0, TEXT, "Markers")
_PANEL_CHANNELS = Channel("operation", type=OPERATION), Channel("task"), Channel("condition")
_PANEL_STREAM = Stream(PANEL, _PANEL_CHANNELS, 0.0, TEXT, "Markers")


class DaemonService:
    """Runs the models in the main thread, and commands in a second one that may wait for the disk.

    `cleanup` closes the sockets.
    """

    def __init__(self, config: DaemonConfig, cleanup: ExitStack) -> None:
        self._config, bus = config, config.bus
        self._control = commands.ControlServer(bus.control, bus.key_directory, cleanup)
        publisher = cleanup.enter_context(Publisher(bus.publish, keys=bus.key_directory))
        self._recorder, self._latest = Recorder(config.recording_directory, bus.control), LatestMessageSink()
        self._event_log = EventLog(self._recorder.get_file)
        result_sinks: list[Sink] = [self._recorder, self._latest, self._event_log]
        if bus.lsl_outlet:
            result_sinks.append(ResultsOutlet(bus.lsl_outlet))
        sources = {**config.sources, **dict.fromkeys(BUILT_IN_SOURCES, SourceSettings())}
        sink = FanoutSink(publisher, result_sinks)
        self._engine = Engine(sources, config.models, sink, isolate_failures=True)
        self._runner = LiveRunner(self._engine, config.sources, [self._recorder.observe_input])
        cleanup.enter_context(self._runner.compiler)
        self._recorder.runner = self._runner
        self._runner.route_backlog = self._recorder.route_backlog
        self._runner.health.get_recorder_health = self._recorder.get_health
        self._runner.feed_input(OPERATOR, Opened(_OPERATOR_STREAM))
        self._recorder.annotations["configuration"] = config.text
        self._control_thread = threading.Thread(target=self._run_control_loop, name="control", daemon=True)
        self._started_at = time.monotonic()
        self._participant: str | None = None
        self._is_stopping = self._is_reload_requested = self._was_interrupted = False

    def run(self) -> None:
        """Run until SIGINT or SIGTERM. SIGHUP reloads the models."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        try:
            self._runner.run(self._on_ready, Watchdog().send_keepalive)
        finally:
            notify_systemd("STOPPING=1")
            self._is_stopping = True
            if self._control_thread.is_alive():
                self._control_thread.join(20)
            # systemd also sends SIGTERM for a restart, whereas SIGINT means that the user has finished.
            self._recorder.close(resume_later=not self._was_interrupted)

    def _on_signal(self, number: int, _: object) -> None:
        if number == signal.SIGHUP:
            self._is_reload_requested = True
        else:
            self._was_interrupted = number == signal.SIGINT
            self._runner.stop()

    def _on_ready(self) -> None:
        """No input has been processed yet, so a recording that starts here is complete."""
        freeze_heap()
        self._recorder.recover_recordings(self._config.record.autostart)
        self._control_thread.start()
        log.info("Publishing on %s, control on %s", self._config.bus.publish, self._config.bus.control)
        if self._runner.compiler.is_compiling():
            log.info(
                "Until its kernels are compiled, the daemon interprets them, with more latency and CPU time"
            )
        notify_systemd("READY=1")

    def _run_control_loop(self) -> None:
        last_status = ""
        while not self._is_stopping:
            self._control.serve_request(self._handle_command, 0.5)
            try:
                self._recorder.poll_writers()
                if self._is_reload_requested:
                    self._is_reload_requested = False
                    self._reload_config()
            except InputError:
                pass  # `_reload_config` has logged it.
            except Exception:
                log.exception("Supervision failed")
            if (status := self._format_status()) != last_status:
                notify_systemd(f"STATUS={(last_status := status)}")

    def _format_status(self) -> str:
        states, record = self._runner.health.get_states(), self._recorder.get_health()
        faults = [f"{name} {state}" for name, state in states.items() if state != "ok"]
        activity = f"recording {record.file}" if record.recording else "not recording"
        parts = (
            ", ".join(faults) or f"{len(states)} sources ok",
            activity,
            self._runner.compiler.format_progress(),
        )
        return "; ".join(filter(None, parts))

    def _handle_command(self, command: commands.Command) -> ControlReply:
        if isinstance(command, commands.RecordingCommand):
            command.check_file(self._recorder.get_file())
        match command:
            case commands.GetStatus():
                process = {"version": version("pilotd"), "pid": os.getpid(), "config": str(self._config.path)}
                now = time.monotonic()
                timing = {"t": now, "uptime": now - self._started_at, "publish": self._config.bus.publish}
                report = self._runner.health.create_report(now)
                health = {"sources": report.sources, "models": report.models, "record": report.record}
                last = {topic: header.to_dict() for topic, header in dict(self._latest.headers).items()}
                return {**process, **timing, **health, "last": last}
            case commands.GetStreams():
                streams = [(name, source.stream) for name, source in self._engine.sources.items()]
                return {"streams": {name: replace(s, description="") for name, s in streams if s}}
            case commands.GetProcedures():
                models = [(name, deployment.model) for name, deployment in self._engine.deployments.items()]
                outlines = {name: m.get_outline() for name, m in models if isinstance(m, ProcedureModel)}
                return {"models": outlines}
            case commands.GetEvents(epoch, serial):
                return self._event_log.get_events(epoch, serial)
            case commands.StartRecording():
                fields = {key: value for key, value in asdict(command).items() if value is not None}
                reply = self._recorder.start_recording(labels := RecordingLabels(**fields))
                if self._participant not in (None, labels.participant):
                    self._reset_baselines()
                self._participant = labels.participant
                self._publish_health()
                return reply
            case commands.ResetBaselines(names):
                return self._reset_baselines(names)
            case commands.StoreVerdict(verdict):
                self._recorder.store_verdict(verdict)
                return {}
            case commands.StopRecording():
                reply = self._recorder.stop_recording()
                self._publish_health()
                return reply
            case commands.AddMarker(text):
                return self._feed_text_sample(_OPERATOR_STREAM, [text], command.get_age(time.monotonic()))
            case commands.AddOperation(name, task, condition, ago):
                return self._feed_text_sample(_PANEL_STREAM, [name, task or "", condition or ""], ago)
            case commands.PublishGrade():
                now = time.monotonic()
                self._runner.feed_input("", command.to_input())
                return self._recorder.wait_until_written(now)
            case commands.ReloadConfig():
                return self._reload_config()

    def _publish_health(self) -> None:
        """Publish the recorder's new state now, so that on the bus it precedes the next command's marker."""
        with self._runner.pause_engine():
            self._runner.health.publish_report(time.monotonic())

    def _feed_text_sample(self, stream: Stream, texts: list[str], age: float) -> ControlReply:
        """Feed a built-in source one sample that is `age` seconds old."""
        # The panel connects at its first press, so most recordings lack it.
        if not self._engine.sources[stream.name].stream:
            self._runner.feed_input(stream.name, Opened(stream))
        t = time.monotonic() - age
        self._runner.feed_input(stream.name, Samples(np.array([t]), np.array([texts], object)))
        return {"t": t, **self._recorder.wait_until_written(t + age)}

    def _reset_baselines(self, names: list[str] | None = None) -> ControlReply:
        deployed = list(self._engine.deployments)
        if unknown := [name for name in names or () if name not in deployed]:
            raise InputError(f"There is no model {unknown[0]!r}. {format_suggestion(unknown[0], deployed)}")
        for name in (names := deployed if names is None else names):
            self._runner.feed_input(name, ResetBaseline())
        return {"models": names}

    def _reload_config(self) -> ControlReply:
        notify_systemd("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = load_config(self._config.path)
            for section in ("sources", "bus", "record"):
                if getattr(config, section) != getattr(self._config, section):
                    raise InputError(f"{config.path}: [{section}] has changed, and that takes a restart.")
            warm_up_models(config.models)
        except InputError as error:
            log.error("%s", message := f"Not reloaded; the old set-up stays. {error}")
            raise InputError(message) from None
        finally:
            notify_systemd("READY=1")
        self._config, self._recorder.annotations["configuration"] = config, config.text
        with self._runner.pause_engine():
            changes = self._engine.deploy_models(config.models)
            self._recorder.write_setup()
        log.info("Reloaded: %s", ", ".join(map(" ".join, changes.items())) or "no models")
        return {"models": changes}


def run_daemon(config: DaemonConfig) -> None:
    """Configure this process, and run the daemon until SIGINT or SIGTERM."""
    configure_process()
    with ExitStack() as cleanup:
        DaemonService(config, cleanup).run()
    log.info("Stopped")
