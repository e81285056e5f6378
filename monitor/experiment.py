"""The panel's trials. The monitor runs one at a time, and the session's recordings say which are finished."""

import logging
import threading
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..bus import trial_markers as markers
from ..bus.control import MAX_DELAY_SECONDS, ControlReply
from ..bus.messages import Header, HealthReport
from ..bus.trial_markers import TrialCondition, TrialOutcome
from ..core.errors import InputError, OperationError, format_suggestion
from .session_log import SessionLog, SessionPart
from .trial_plan import draw_task

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 180.0
OPERATION_METHODS = ("procedures", "bilstm")
"""The model types that the panel shows, and resets at the start and end of each trial."""
_MAX_LISTED_TRIALS = 60


@dataclass
class ActiveTrial:
    """One attempt at `task`. `start`, which identifies it, is in seconds on the daemon's clock."""

    task: str
    title: str
    condition: TrialCondition
    steps: Sequence[str]
    file: str | None = None
    """The recording in which it started, or None in practice."""
    start: float = 0.0
    operations: list[str] = field(default_factory=list)

    @property
    def completed_mask(self) -> list[bool]:
        """Whether each step is done. Only the special condition accepts them in any order."""
        if self.condition == "special":
            counts = Counter(self.operations)
            return [self.steps[:index].count(step) < counts[step] for index, step in enumerate(self.steps)]
        operations = iter(self.operations)
        return [step in operations for step in self.steps]


class Experiment:
    """Runs one trial at a time. `send_command` has the signature of `Control.request`."""

    def __init__(self, send_command: Callable[..., ControlReply], session_log: SessionLog) -> None:
        self._send_command, self._session_log = send_command, session_log
        self._lock, self._refresh_lock = threading.RLock(), threading.Lock()
        self.running_trial: ActiveTrial | None = None
        self._trials: list[ControlReply] = []
        """The summaries of the session's trials, including a running one."""
        self._reset_time: float | None = None
        self._was_interrupted = False
        self._models: list[str] = []
        self._local_start, self._timeout = 0.0, DEFAULT_TIMEOUT

    def fetch_procedures(self) -> ControlReply:
        """Return the `operations` and `procedures` of all the daemon's procedure files."""
        models = self._send_command("procedures")["models"].values()
        operations = list(dict.fromkeys(name for model in models for name in model["operations"]))
        procedures = {name: entry for model in models for name, entry in model["procedures"].items()}
        return {"operations": operations, "procedures": procedures}

    def refresh_trials(self) -> None:
        """Read the session's trials again, or else the practice trials since its last recording, if there are any."""
        with self._refresh_lock:
            self._session_log.fetch_events()
            trials = [trial for part in self._session_log.list_parts() for trial in _summarize_trials(part)]
            self._trials = [trial for trial in trials if not trial["file"]] or trials

    def start_trial(
        self,
        condition: TrialCondition,
        task: str | None,
        timeout: float,
        practice: bool,
        ambiguous: bool = False,
        file: str | None = None,
    ) -> None:
        """Start a trial of up to `timeout` seconds. By default `task` is the next in a seeded random order.

        `ambiguous` allows a segment that fits two procedures. `file`, if given, must be the running recording.
        """
        with self._lock:
            if self.running_trial:
                raise OperationError("A task is running. Finish or cancel it first.")
            status, procedures = self._send_command("status"), self.fetch_procedures()["procedures"]
            record, models = status["record"], status["models"]
            if practice and record["recording"]:
                remedy = "Stop recording, or untick Practice."
                raise OperationError(f"Practice would be recorded as a trial. {remedy}")
            if not practice and not record["recording"]:
                raise OperationError("Nothing is being recorded. Start recording, or tick Practice.")
            if not procedures:
                raise OperationError("The daemon has no procedure file. Add one under [models].")
            if task is not None and task not in procedures:
                raise InputError(f"There is no task {task!r}. {format_suggestion(task, procedures)}")
            session_key = "practice" if practice else f"{record['participant']} {record['session']}"
            file = file or record.get("file")
            self.refresh_trials()
            trials = [t for t in self._trials if bool(t["file"]) != practice and t["condition"] == condition]
            counts = Counter(t["task"] for t in trials if not t["excluded"])
            attempt_counts = Counter(t["task"] for t in trials if t["outcome"] in ("done", "timeout"))
            all_steps = {name: entry["steps"] for name, entry in procedures.items()}
            task, steps = draw_task(
                session_key, condition, task, all_steps, counts, attempt_counts, ambiguous
            )
            trial = ActiveTrial(task, procedures[task]["title"] or task, condition, steps, file)
            self._models = [name for name, model in models.items() if model["method"] in OPERATION_METHODS]
            self._send_command("mark", text=markers.PROMPT_PREFIX + " ".join(steps), file=file)
            self._reset_models()
            self._send_command("mark", text=markers.CONDITION_PREFIX + condition, file=file)
            trial.start = self._send_command("mark", text=markers.TASK_PREFIX + task, file=file)["t"]
            self._local_start, self._timeout = time.monotonic(), timeout
            self.running_trial, self._reset_time, self._was_interrupted = trial, trial.start, False
            timer = threading.Timer(timeout, self.abort_trial, ("timeout", trial))
            timer.daemon = True  # It has no effect once the trial has ended, so it is never cancelled.
            timer.start()

    def send_operation(self, operation: str, press_time: float) -> ControlReply:
        """Send `operation`, backdated to `press_time` (`time.monotonic`), so that queueing does not delay it."""
        with self._lock:
            # A queued press may predate the trial.
            trial = self.running_trial if press_time >= self._local_start else None
            context = {"task": trial.task, "condition": trial.condition, "file": trial.file} if trial else {}
            ago = min(time.monotonic() - press_time, MAX_DELAY_SECONDS)
            reply = self._send_command("operation", name=operation, ago=ago, **context)
            if trial:
                trial.operations.append(operation)
                if all(trial.completed_mask):
                    self.finish_trial("done")
            return reply

    def finish_trial(self, outcome: TrialOutcome, start: float | None = None) -> None:
        """Write the running trial's end marker. Raise `OperationError` if none runs, or not the one from `start`."""
        with self._lock:
            if not (trial := self.running_trial):
                raise OperationError("No task is running.")
            if start not in (None, trial.start):
                raise OperationError("That task has ended, and another is running.")
            end = None
            try:
                end = self._send_command("mark", text=markers.END_PREFIX + outcome, file=trial.file)["t"]
            finally:
                self._close_trial(trial, end or trial.start, is_interrupted=end is None)

    def _close_trial(self, trial: ActiveTrial, t: float, is_interrupted: bool) -> None:
        """Stop running `trial` at `t`. If `is_interrupted`, its end marker is not known to be in its recording."""
        with self._lock:
            if trial is not self.running_trial:
                return
            with suppress(OperationError, InputError):
                self.refresh_trials()
                self._reset_models()
            self._reset_time, self._was_interrupted, self.running_trial = t, is_interrupted, None

    def abort_trial(self, outcome: TrialOutcome, trial: ActiveTrial | None = None) -> None:
        """Finish the running trial, if there is one and it is `trial` (None: any). Errors are only logged."""
        with self._lock:
            if self.running_trial and (trial is None or trial is self.running_trial):
                try:
                    self.finish_trial(outcome)
                except (OperationError, InputError) as error:
                    log.warning("The end of the task could not be marked. %s", error)

    def _reset_models(self) -> None:
        """This also runs at a trial's end, or a segment that ends in mid-procedure would raise a stall alert."""
        self._send_command("baseline", models=self._models)

    def on_message(self, topic: str, header: Header) -> None:
        """Interrupt the running trial if its recording has ended. It runs on the bus thread, and never blocks."""
        trial, record = self.running_trial, isinstance(header, HealthReport) and header.record
        if trial and record and header.t > trial.start and (record.file or None) != trial.file:
            threading.Thread(target=self._close_trial, args=(trial, header.t, True)).start()

    def get_state(self) -> ControlReply:
        """Return the session's trials for the page. It takes no lock, since a press may block on the disk."""
        trial, trials, running = self.running_trial, self._trials, None
        if trial:
            remaining = max(0.0, self._local_start + self._timeout - time.monotonic())
            running = {
                name: getattr(trial, name) for name in ("task", "title", "condition", "steps", "start")
            }
            running |= {"completed": trial.completed_mask, "press_count": len(trial.operations)}
            running |= {"recorded": bool(trial.file), "remaining": remaining, "timeout": self._timeout}
            if trials and trials[-1]["file"] == trial.file and trials[-1]["start"] >= trial.start - 1e-3:
                trials = trials[:-1]
        scored: dict[str, set[str]] = {}
        for item in (item for item in trials if not item["excluded"]):
            scored.setdefault(item["condition"], set()).add(item["task"])
        state = {"running": running, "finished": trials[-_MAX_LISTED_TRIALS:], "scored_tasks": scored}
        return state | {
            "reset_time": self._reset_time,
            "interrupted": self._was_interrupted,
            "methods": OPERATION_METHODS,
        }


def _summarize_trials(part: SessionPart) -> Iterator[ControlReply]:
    """Yield each trial of `part`, classified as a study would classify it."""
    events = sorted(part.events, key=lambda event: event.t)
    trials = markers.parse_trials((event.t, event.label or "") for event in events if not event.is_intent)
    presses = (event for event in events if event.kind == "operation")
    # Presses arrive in order. Their backdated times have the jitter of each request, which can swap two.
    operations = [markers.TrialOperation(event.t, event.label or "", event.task) for event in presses]
    intents = [event for event in events if event.is_intent]
    intent_times = [event.t for event in intents]
    for trial, sequence in zip(trials, markers.assign_operations(trials, operations), strict=True):
        if not trial.task:
            continue
        is_finished = trial.exclusion_reason != markers.UNFINISHED
        outcome = trial.exclusion_reason or ("timeout" if trial.timed_out else "done")
        results = intents[bisect_right(intent_times, trial.start) : bisect_right(intent_times, trial.end)]
        yield {
            "task": trial.task,
            "condition": trial.condition,
            "file": part.file,
            "start": trial.start,
            "outcome": outcome if is_finished else "interrupted",
            "excluded": markers.classify_trial(trial, sequence),
            "recorded": is_finished and bool(part.file),
            "press_count": len(sequence),
            "predictions": {event.sender: event.label for event in results},
        }
