"""Runs the engine on live sources: a thread for each, and one for the models and the timers.

Times and durations are in seconds.
"""

import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby

from ...bus.streams import Stream
from ...drivers.inputs import ClockOffset, Demand, Input, Samples, SampleSink
from ...drivers.settings import Driver
from ...models.recognizer import Chunk, concatenate_chunks
from ..engine.engine import Engine, EngineInput, ModelInput
from ..engine.events import ExcludedBacklog, Flush, IdleWatermark, ModelControl, Overrun, StateChange, Tick
from ..engine.health import HealthTracker
from .admission import SourceAdmission
from .compiler import BackgroundCompiler
from .driver_loop import DriverLoop
from .wakeup import WakeupEvent

log = logging.getLogger(__name__)

POLL_INTERVAL = 0.1
"""The interval at which source states and model deadlines are checked."""
IDLE_POLL_INTERVAL, IDLE_TIMEOUT = 0.5, 5.0
"""The interval in idle mode, which begins after this long with no input while no model has a timer."""
MAX_POLL_DELAY, CATCH_UP_TIME = 0.3, 0.2
"""After a poll's delay by more than the first, the whole process may have stalled. The sources then get the second
to read the samples that wait, so that they are not taken for stale."""
MAX_EVENT_LATENCY = 0.03
"""The time after which an event-driven source is assumed to have no sample in transit."""
STAGE_BATCH_INTERVAL = 0.25
"""The longest span of samples that waits for the detection of beats, breaths and the like. It divides a second,
so no feature waits."""
MAX_QUEUE_BYTES = 64 * 2**20
"""The size of the models' queue above which they skip samples."""
_CHUNK_OVERHEAD_BYTES = 600
_NO_DEADLINE = 1e300
"""The wake-up time of a source whose samples are queued but wake no model. It is infinite if none reads it."""
_PASSIVE_INPUTS = ModelControl | ClockOffset
"""These also occur while no source sends, so they do not end idle mode."""

Observer = Callable[[str, EngineInput], None]


class LiveRunner:
    """Feeds `engine` from `drivers`. `feed_input` serialises all inputs, and `observers` get them in that order."""

    def __init__(
        self, engine: Engine, drivers: Mapping[str, Driver], observers: Iterable[Observer] = ()
    ) -> None:
        self.engine, self._observers = engine, list(observers)
        for source in engine.sources.values():
            source.batch_interval = STAGE_BATCH_INTERVAL
        self.route_backlog: Callable[[str, Samples], int] = lambda name, samples: 0
        """Receives a source's samples first, and returns how many of them precede the running recording."""
        self.health = HealthTracker(engine, time.monotonic())
        self.compiler = BackgroundCompiler()
        """Enter it before `run`, so that sources need not wait for their kernels to compile."""
        self._admission = SourceAdmission(self.compiler)
        self.is_report_due = False
        """Set it to have `health/` published at the next poll."""
        self._input_lock, self._model_lock = threading.RLock(), threading.RLock()
        self._announced_failures: set[str] = set()
        self._queue: list[tuple[str, ModelInput]] = []
        self._queued_bytes = 0
        self._wakeup = WakeupEvent()
        self._wakeup_times = dict.fromkeys(engine.sources, math.inf)
        """By source, the sample time from which a chunk wakes the model thread."""
        self._is_stopping = self._has_new_input = self._is_idle = False
        self._last_input_at = time.monotonic()
        self._stream_times: defaultdict[str, deque[tuple[float, float]]] = defaultdict(deque)
        self._threads = [
            threading.Thread(target=self._run_driver, args=(name, driver), name=f"source-{name}", daemon=True)
            for name, driver in drivers.items()
        ]

    def feed_input(self, name: str, item: EngineInput) -> None:
        """Process an input of the source or model `name`, and queue its output for the models. Thread-safe."""
        with self._input_lock:
            for observer in self._observers:
                observer(name, item)
            model_inputs = self.engine.preprocess_input(name, item)
            if not self._has_new_input and not isinstance(item, _PASSIVE_INPUTS):
                self._leave_idle_mode()
            for model_input in model_inputs:
                self._queue_for_models(name, model_input)

    def feed_samples(self, name: str, samples: Samples) -> None:
        """Feed a driver's samples, apart from a backlog that precedes the running recording."""
        with self._input_lock:
            if count := self.route_backlog(name, samples):
                self.feed_input(name, ExcludedBacklog(count))
                excluded = Samples(samples.stamps[:count], samples.values[:count])
                self.engine.sources[name].publish_excluded_samples(excluded)
                samples = Samples(samples.stamps[count:], samples.values[count:])
            if len(samples.stamps):
                self.feed_input(name, samples)

    def _queue_for_models(self, name: str, item: ModelInput) -> None:
        if isinstance(item, Chunk):
            if (wakeup_time := self._wakeup_times[name]) == math.inf and not item.events:
                return
            self._queue.append((name, item))
            self._queued_bytes += item.values.nbytes + _CHUNK_OVERHEAD_BYTES
            if self._queued_bytes > MAX_QUEUE_BYTES:
                self.feed_input(name, Overrun(True))
            if item.events or item.times.item(-1) >= wakeup_time:
                self._wakeup.set()
            return
        self._queue.append((name, item))
        if isinstance(item, Stream):
            # Until the models have processed the new stream, they may need any source.
            self._wakeup_times = dict.fromkeys(self._wakeup_times, -math.inf)
        self._wakeup.set()

    def announce_state(self, name: str, status: StateChange) -> None:
        """Log the new state of the source, model or recorder `name`, and feed it to the engine."""
        level = logging.INFO if status.state in ("ok", "waiting") else logging.WARNING
        log.log(level, "%s: %s", name, f"{status.state}. {status.reason}" if status.reason else status.state)
        self.feed_input(name, status)

    @contextmanager
    def pause_engine(self) -> Iterator[None]:
        """Block the sources inside the `with` block, which starts once all earlier inputs are processed."""
        with self._model_lock:
            self._run_models()
            with self._input_lock:
                self._run_models()
                for name in self.engine.sources:
                    self._flush_stages(name)
                self.engine.dispatcher.process_buffered_chunks()
                self._leave_idle_mode()
                yield
                self._run_models()

    def stop(self) -> None:
        """Make `run` return. It takes no lock, so it is safe in a signal handler."""
        self._is_stopping = True
        self._wakeup.set()

    def run(
        self, on_ready: Callable[[], None] = lambda: None, on_poll: Callable[[], None] = lambda: None
    ) -> None:
        """Run until `stop`, then process the remaining input. `on_ready` is called before the first input."""
        try:
            # Drivers may search and connect meanwhile, but their first input waits for the kernels.
            with self._model_lock, self._input_lock:
                for thread in self._threads:
                    thread.start()
                self.compiler.warm_up(self.engine.deployments)
                on_ready()
            next_poll = next_second = time.monotonic()
            is_delayed = False
            while not self._is_stopping:
                was_woken = self._wakeup.wait(next_poll - time.monotonic())
                with self._model_lock:
                    if was_woken or self._queue:
                        self._run_models()
                    if (now := time.monotonic()) >= next_poll or (self._is_idle and self._has_new_input):
                        if is_delayed := now - next_poll > MAX_POLL_DELAY and not is_delayed:
                            next_poll = now + CATCH_UP_TIME
                            continue
                        if is_new_second := now >= next_second:
                            next_second = max(next_second + 1, now)
                        self._poll_states(now, is_new_second)
                        next_poll = now + POLL_INTERVAL
                        if self._update_idle_mode(now):
                            next_poll = min(now + IDLE_POLL_INTERVAL, next_second)
                        on_poll()
        finally:
            self._is_stopping = True
            deadline = time.monotonic() + 3
            for thread in self._threads:
                thread.join(max(0, deadline - time.monotonic()))
            for name, source in self.engine.sources.items():
                if source.clock.held_count:
                    self.feed_input(name, Flush())
            with self.pause_engine():
                pass

    def _leave_idle_mode(self) -> None:
        self._has_new_input = True
        if self._is_idle:
            self._wakeup.set()

    def _update_idle_mode(self, now: float) -> bool:
        """Return whether polling can slow down until the next input."""
        with self._input_lock:
            if self._has_new_input:
                self._has_new_input, self._last_input_at = False, now
            models = self.engine.dispatcher.models.values()
            deadlines = (model.deadline for model in models if model.is_awaiting_watermark)
            self._is_idle = now - self._last_input_at > IDLE_TIMEOUT and set(deadlines) <= {None, math.inf}
            return self._is_idle

    def _get_demand(self, name: str) -> Demand:
        if self._is_stopping or self.compiler.is_compiling():
            return "yielded"
        is_awaited = self._wakeup_times[name] < math.inf or self.engine.sources[name].has_live_output
        return "immediate" if is_awaited else "batched"

    def _run_driver(self, name: str, driver: Driver) -> None:
        def connect(sink: SampleSink) -> Generator[Input | None]:
            return self._admission.regulate_inputs(name, driver, driver.connect_to_sink(sink))

        sink = SampleSink(partial(self.feed_samples, name), partial(self._get_demand, name))
        feed_input = partial(self.feed_input, name)
        DriverLoop(self.engine.sources[name], connect, sink, feed_input, lambda: self._is_stopping).run()

    def _drain_queue(self) -> None:
        self._wakeup.clear()
        with self._input_lock:
            queue, self._queue, self._queued_bytes = self._queue, [], 0
        for name, item in _merge_chunks(queue) if len(queue) > 1 else queue:
            self.engine.dispatcher.dispatch_input(name, item)

    def _list_urgent_models(self) -> list[tuple[str, float]]:
        """Return the name and event time of each model with an event that must not wait for other sources."""
        models, failures = self.engine.dispatcher.models, self.engine.dispatcher.failures
        times = ((name, model.urgent_timestamp) for name, model in models.items() if name not in failures)
        return [(name, t) for name, t in times if t is not None]

    def _run_models(self) -> None:
        self._drain_queue()
        if urgent_models := self._list_urgent_models():
            for name, t in urgent_models:
                self.feed_input(name, IdleWatermark(math.nextafter(t, math.inf)))
            self._drain_queue()
            if self._list_urgent_models():  # More events were queued meanwhile.
                self._wakeup.set()
        wakeup_times = dict.fromkeys(self._wakeup_times, math.inf)
        for model in self.engine.dispatcher.models.values():
            deadline = _NO_DEADLINE if (deadline := model.deadline) is None else min(deadline, _NO_DEADLINE)
            for name in model.sources:
                wakeup_times[name] = min(wakeup_times[name], deadline)
        with self._input_lock:
            if not any(isinstance(item, Stream) for _, item in self._queue):
                self._wakeup_times = wakeup_times
            for name, source in self.engine.sources.items():
                if source.is_overrun and self._queued_bytes < MAX_QUEUE_BYTES / 2:
                    self.feed_input(name, Overrun(False))

    def _flush_stages(self, name: str) -> None:
        try:
            with self._input_lock:
                self.engine.sources[name].flush_stages()
        except Exception:
            log.exception("%s: a stage failed", name)

    def _poll_states(self, now: float, is_new_second: bool) -> None:
        for name in self.engine.sources:
            if self.health.get_silence(name, now) > STAGE_BATCH_INTERVAL:
                self._flush_stages(name)
        changes, failures = self.health.update_states(now), self.engine.dispatcher.failures
        for name in failures.keys() - self._announced_failures:
            changes.append((name, StateChange(now, "failed", failures[name])))
        self._announced_failures = set(failures)
        for name, status in changes:
            self.announce_state(name, status)
        if changes or is_new_second or self.is_report_due:
            self.is_report_due = False
            self.health.publish_report(now)
        for name in self.engine.dispatcher.models:
            if name not in failures:
                self._tick_if_overdue(name, now, is_new_second)

    def _tick_if_overdue(self, name: str, now: float, is_new_second: bool) -> None:
        """Feed model `name` a tick once `max_lateness` has passed since its reference source reached its deadline.

        The reference is the source whose time is nearest to `now`, so one with wrong timestamps closes no window
        for the others. The wait is measured by arrival, so a sender may run fast or have its own epoch.
        """
        model, history = self.engine.dispatcher.models[name], self._stream_times[name]
        cutoff = now - self.engine.deployments[name].max_lateness
        times = (self.health.estimate_stream_time(source, now) for source in model.sources)
        reference_time = min(times, key=lambda t: abs(t - now), default=-math.inf)
        sample_times = (self.engine.sources[source].clock.time for source in model.watermark_sources)
        watermark = min([reference_time - MAX_EVENT_LATENCY, *sample_times])
        if model.is_awaiting_watermark and model.deadline is not None and watermark >= model.deadline:
            self.feed_input(name, IdleWatermark(watermark))
        history.append((now, reference_time))
        while len(history) > 1 and history[1][0] <= cutoff:
            history.popleft()
        poll_time, stream_time = history[0]
        is_due = is_new_second if model.deadline is None else stream_time >= model.deadline
        if is_due and poll_time <= cutoff:
            self.feed_input(name, Tick(stream_time if math.isfinite(stream_time) else poll_time))


def _merge_chunks(queue: list[tuple[str, ModelInput]]) -> Iterator[tuple[str, ModelInput]]:
    """Yield `queue` with each source's chunks concatenated, wherever only chunks lie between them."""
    for are_chunks, entries in groupby(queue, key=lambda entry: isinstance(entry[1], Chunk)):
        if not are_chunks:
            yield from entries
            continue
        chunks_by_source: dict[str, list] = {}
        for name, chunk in entries:
            chunks_by_source.setdefault(name, []).append(chunk)
        for name, chunks in chunks_by_source.items():
            yield name, concatenate_chunks(chunks)
