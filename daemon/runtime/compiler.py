"""Compiles the sources' kernels in child processes, and interprets them meanwhile, if Numba's cache lacks them."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

from numba import typeof

from ...drivers.lsl.decoding import warm_up_decoder
from ...kernels import compilation
from ...kernels.compilation import Kernel, Signature, encode_request, load_cached_kernel
from ...kernels.interpreter import (
    EXACT_MODULES,
    InterpreterError,
    interpret_kernel,
    is_interpreting,
    list_kernels,
)
from ..engine.deployment import Deployment
from ..engine.warmup import warm_up_kinds, warm_up_models

log = logging.getLogger(__name__)

INEXACT_MODULES = {"ppg": "pulses"}
"""By signal kind, the module whose kernels reorder sums when compiled. No real sample may be interpreted by it."""
MAX_WORKER_COUNT = 4
"""Each worker process takes about 250 MB."""
_WORKER_SCRIPT = f"from {compilation.__name__} import serve_requests; serve_requests()"
_SHUTDOWN_DELAY = 5.0
"""In seconds. systemd terminates the workers together with the daemon, which must not start compiling then."""


class _Job(NamedTuple):
    kernel: Kernel
    signature: Signature

    @property
    def module(self) -> str:
        return self.kernel.py_func.__module__.rpartition(".")[2]


class BackgroundCompiler:
    """Inside its `with` block, a source's kernel that is not cached is interpreted until a worker has compiled it.

    That applies to the whole process. Outside the block, kernels compile in the thread that calls them.
    """

    def __init__(self) -> None:
        self.warmed_up = threading.Event()
        """Set once `warm_up` has ended, and so has found the kernels to compile."""
        self._condition = threading.Condition()
        self._pending: list[_Job] = []
        self._finished: set[_Job] = set()
        self._active_modules: set[str] = set()
        self._kernels: list[Kernel] = []
        self._threads: set[threading.Thread] = set()
        self._workers: set[subprocess.Popen[bytes]] = set()
        self._is_discovering = True
        """Until the kinds are warmed up, all samples are synthetic and jobs are only collected."""
        self._is_closed = False

    def __enter__(self) -> Self:
        modules = *EXACT_MODULES, *INEXACT_MODULES.values()
        self._kernels = [kernel for module in modules for kernel in list_kernels(module)]
        for kernel in self._kernels:
            # Numba calls this only if no loaded signature matches, and then calls its result with the arguments.
            kernel._compile_for_args = partial(self._select_implementation, kernel)
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
            for worker in self._workers:
                worker.kill()
            threads = list(self._threads)
        for thread in threads:
            thread.join()
        for kernel in self._kernels:
            del kernel._compile_for_args

    def warm_up(self, deployments: Mapping[str, Deployment]) -> None:
        """Load the cached kernels, compile those of `deployments`, and start compiling the sources' other ones."""
        try:
            warm_up_kinds()
            self._is_discovering = False
            warm_up_models(deployments)  # The start waits for it, so the workers must not compete with it.
            self._start_threads()
        finally:
            self.warmed_up.set()

    def is_compiling(self, module: str | None = None) -> bool:
        """Return whether a kernel of `module`, by default of any module, is not loaded yet."""
        return any(job.module == module for job in self._pending.copy()) if module else bool(self._pending)

    def wait_until_compiled(self, timeout: float | None = None) -> bool:
        """Wait up to `timeout` seconds for all kernels, and return whether they are loaded."""
        self._start_threads()
        with self._condition:
            return self._condition.wait_for(lambda: not self._pending, timeout)

    def format_progress(self) -> str:
        """Return a text such as "3 of 20 kernels compiled", or an empty one if all are loaded."""
        with self._condition:
            total = len(self._finished) + len(self._pending)
            return f"{len(self._finished)} of {total} kernels compiled" if self._pending else ""

    def _select_implementation(self, kernel: Kernel, *arguments: Any) -> Callable[..., Any]:
        if is_interpreting.get():
            return kernel.py_func  # Its caller's machine code will include it.
        job = _Job(kernel, tuple(map(typeof, arguments)))
        if job not in self._pending:
            if job in self._finished or load_cached_kernel(*job):
                return kernel.compile(job.signature)
            with self._condition:
                if job not in self._pending and job not in self._finished:
                    # Inexact kernels come first, since their sources wait for them.
                    self._pending.insert(len(self._pending) if job.module in EXACT_MODULES else 0, job)
            if not self._is_discovering:
                self._start_threads()
        return partial(self._run_job, job)

    def _run_job(self, job: _Job, *arguments: Any) -> Any:
        if self._is_discovering or job.module in EXACT_MODULES:
            try:
                return interpret_kernel(job.kernel, arguments)
            except InterpreterError as error:
                log.info("Waiting for machine code, since the interpreted %s", error)
        self._start_threads()
        with self._condition:
            self._condition.wait_for(lambda: job in self._finished or self._is_closed)
        return job.kernel.compile(job.signature)(*arguments)

    def _start_threads(self) -> None:
        with self._condition:
            count = min(os.process_cpu_count() or 1, MAX_WORKER_COUNT, len(self._pending))
            while len(self._threads) < count and not self._is_closed:
                self._threads.add(thread := threading.Thread(target=self._compile_jobs, name="compiler"))
                thread.start()

    def _take_job(self) -> _Job | None:
        """Return the next job. If there is none, the calling thread must end."""
        with self._condition:
            # Processes that write one kernel's cache index at the same time can corrupt it.
            job = next((job for job in self._pending if job.module not in self._active_modules), None)
            if job is None or self._is_closed:
                self._threads.remove(threading.current_thread())
                return None
            self._active_modules.add(job.module)
            number, total = (
                len(self._finished) + len(self._active_modules),
                len(self._finished) + len(self._pending),
            )
        log.info("Compiling kernel %d of %d: %s.%s", number, total, job.module, job.kernel.__name__)
        return job

    def _compile_jobs(self) -> None:
        """Have one worker process compile jobs, and load each. Without a worker, they compile in this thread."""
        worker = self._start_worker()
        while job := self._take_job():
            if worker and not _request_compilation(worker, job):
                self._stop_worker(worker)
                worker = None
                with self._condition:
                    if self._condition.wait_for(lambda: self._is_closed, _SHUTDOWN_DELAY):
                        continue
                log.warning("A compiler process ended, so the daemon compiles its kernels itself")
            try:
                job.kernel.compile(job.signature)
            except Exception:
                log.exception("Kernel %s cannot be compiled", job.kernel.__name__)
            with self._condition:
                self._pending.remove(job)
                self._finished.add(job)
                self._active_modules.remove(job.module)
                self._condition.notify_all()
                if not self._pending:
                    log.info("All kernels are compiled")
        if worker:
            self._stop_worker(worker)

    def _start_worker(self) -> subprocess.Popen[bytes] | None:
        command, pipe = [sys.executable, "-P", "-c", _WORKER_SCRIPT], subprocess.PIPE
        try:
            # In its own process group, it does not receive the terminal's Ctrl-C.
            worker = subprocess.Popen(
                command, 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, process_group=0
            )
        except OSError as error:
            log.warning("No compiler process starts, so the daemon compiles its kernels itself: %s", error)
            return None
        with self._condition:
            self._workers.add(worker)
        return worker

    def _stop_worker(self, worker: subprocess.Popen[bytes]) -> None:
        with self._condition:
            self._workers.remove(worker)
        with worker:
            worker.kill()


def _request_compilation(worker: subprocess.Popen[bytes], job: _Job) -> bool:
    """Return whether `worker` has compiled `job`."""
    assert worker.stdin is not None
    assert worker.stdout is not None
    with suppress(OSError):
        worker.stdin.write(encode_request(*job))
        return bool(worker.stdout.readline())
    return False


def compile_kernels() -> None:
    """Load the kernels of LSL and of every signal kind, and first compile in parallel those that are not cached."""
    with BackgroundCompiler() as compiler:
        warm_up_decoder()
        compiler.warm_up({})
        compiler.wait_until_compiled()
