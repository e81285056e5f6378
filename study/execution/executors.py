"""Maps a function over items: in this process, in worker processes, or on a Dask cluster."""

import atexit
import gc
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from multiprocessing.context import SpawnContext, SpawnProcess
from queue import LifoQueue
from types import ModuleType
from typing import Any, NamedTuple

lazy import distributed
lazy from distributed.comm.addressing import get_address_host_port
lazy from distributed.scheduler import KilledWorker

from ...core.errors import InputError, OperationError
from . import fingerprint

CONNECT_TIMEOUT = 20.0
"""Seconds to wait for a scheduler, and for its first worker."""
MIN_PARALLEL_BYTES = 20_000_000
"""Recordings of a smaller total size take less time to process than worker processes take to start."""

type Progress = Callable[[float], None]
"""Receives the fraction of the work that was completed since the last call."""


def ignore_progress(fraction: float) -> None:
    """The `Progress` that shows nothing."""


def scale_progress(progress: Progress, weight: float) -> Progress:
    """Return the `Progress` of a step that is the fraction `weight` of the work that `progress` shows."""
    return lambda fraction: progress(weight * fraction)


class TaskFailure(NamedTuple):
    """Takes the place of a task's result."""

    reason: str


_WORKER_DIED = TaskFailure(
    "Each worker that read it died, perhaps for lack of memory. Try it alone, with --jobs 1."
)


class Executor:
    """Runs tasks in this process. Its subclasses give the same results from other processes."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], progress: Progress = ignore_progress
    ) -> list[Result | TaskFailure]:
        """Return `function(item)` for each item in order, or a `TaskFailure` if it kills its workers.

        Exceptions propagate. Subclasses need `function`, the items and the results to be picklable.
        """
        results = {}
        for index, result in self._run_tasks(function, items):
            results[index] = result
            progress(1 / len(items))
        return [results[index] for index in range(len(items))]

    def _run_tasks(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yield each item's index and result, in order of completion."""
        return enumerate(map(function, items))

    def close(self) -> None:
        """Release the workers."""


SERIAL = Executor()


class ProcessExecutor(Executor):
    """Each process is a pool of its own, since a crash in a shared pool fails all of that pool's tasks."""

    def __init__(self, process_count: int) -> None:
        """Processes start when they are first needed."""
        self._threads = ThreadPoolExecutor(process_count)
        self._idle_pools: LifoQueue[ProcessPoolExecutor] = LifoQueue()
        self._busy_pools: set[ProcessPoolExecutor] = set()
        self._is_closed = False
        for _ in range(process_count):
            self._idle_pools.put(_create_pool())

    def _run_tasks(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        if b"__main__" in pickle.dumps(function):  # Workers cannot import what a script or notebook defines.
            return super()._run_tasks(function, items)
        indices = {self._threads.submit(self._run_task, function, item): i for i, item in enumerate(items)}
        return ((indices[future], future.result()) for future in as_completed(indices))

    def _run_task(self, function: Callable[[Any], Any], item: Any) -> Any:
        pool = self._idle_pools.get()
        try:
            for _ in range(2):
                self._busy_pools.add(pool)
                if self._is_closed:
                    break
                try:
                    return pool.submit(function, item).result()
                except BrokenProcessPool:
                    pool.shutdown()
                    self._busy_pools.discard(pool)
                    pool = _create_pool()
            return _WORKER_DIED
        finally:
            self._busy_pools.discard(pool)
            self._idle_pools.put(pool)

    def close(self) -> None:
        """Terminate unfinished tasks, which remain only after an error or an interrupt."""
        self._is_closed = True
        for pool in list(self._busy_pools):
            pool.terminate_workers()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle_pools.empty():
            self._idle_pools.get().shutdown()


class _WorkerProcess(SpawnProcess):
    """Does not import the parent's `__main__`, which would run a script without a guard again."""

    _start_lock = threading.Lock()

    def start(self) -> None:
        with self._start_lock:
            main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main_module


class _WorkerContext(SpawnContext):
    Process = _WorkerProcess  # pyright: ignore[reportAssignmentType]


def _create_pool() -> ProcessPoolExecutor:
    # A fork would copy locks that the progress bar's thread may hold.
    return ProcessPoolExecutor(1, _WorkerContext(), _initialize_worker)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent does, even if it is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    atexit.register(gc.freeze)  # Otherwise the parent waits for a final garbage collection.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_remote_task(function: Callable[[Any], Any], code_digest: str, item: Any) -> Any:
    if code_digest != fingerprint.CODE_DIGEST:
        remedy = "Install this one there, and restart it."
        raise OperationError(f"A Dask worker runs another version of pilotd. {remedy}")
    return function(item)


class DaskExecutor(Executor):
    """Runs tasks on the workers of a Dask scheduler, which reassigns those of a dead worker."""

    def __init__(self, address: str) -> None:
        client_type = distributed.Client  # The import configures Dask's logging, so it comes first.
        # Dask logs a traceback for the errors that are reported below.
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        self._address = address
        try:
            get_address_host_port(address)  # A client that fails to parse the address cannot be closed.
            self._client: Any = client_type(address, timeout=CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            remedy = "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
            raise InputError(f"No Dask scheduler answers at {address!r} ({error}). {remedy}") from None
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
        except TimeoutError:
            self.close()
            remedy = f"Start one with: dask worker {address}"
            raise OperationError(f"The scheduler has no worker. {remedy}") from None

    def _run_tasks(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        # Not pure: the same path may hold other bytes than when Dask last saw it.
        task = partial(_run_remote_task, function, fingerprint.CODE_DIGEST)
        futures = self._client.map(task, items, pure=False)
        indices = {future.key: index for index, future in enumerate(futures)}
        completed: Any = distributed.as_completed(futures, loop=self._client.loop)
        for future in completed:
            try:
                result = future.result()
            except KilledWorker:
                result = _WORKER_DIED
            except CancelledError, OSError:
                remedy = "Restart it, and run this again."
                raise OperationError(f"Lost the scheduler at {self._address}. {remedy}") from None
            yield indices[future.key], result

    def close(self) -> None:
        self._client.close()


def create_executor(jobs: int | None, scheduler: str | None, input_bytes: int) -> Executor:
    """Use the Dask `scheduler`, or `jobs` processes, or else all cores if `input_bytes` justifies them."""
    if scheduler is not None:
        if jobs:
            raise InputError("With --scheduler, the cluster decides how many workers there are. Omit --jobs.")
        return DaskExecutor(scheduler)
    jobs = jobs or (1 if input_bytes < MIN_PARALLEL_BYTES else os.process_cpu_count() or 1)
    return ProcessExecutor(jobs) if jobs > 1 else SERIAL
