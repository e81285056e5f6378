"""Logs each module whose kernels compile, loads kernels without compiling, and compiles for another process."""

import gc
import logging
import os
import pickle
import sys
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from numba.core import event

log = logging.getLogger(__package__)

Kernel = Any
"""A function decorated with `njit`."""
Signature = tuple[Any, ...]
"""The Numba type of each argument."""

_WORKER_NICENESS = 5
_is_cache_only = ContextVar("is_cache_only", default=False)


class _CacheMissError(Exception):
    """Aborts a compilation that `load_cached_kernel` started."""


class _CompileListener(event.Listener):
    """Numba calls it only for a signature that is not in the cache."""

    def __init__(self) -> None:
        self._logged_modules: set[str] = set()

    def on_start(self, event: Any) -> None:
        if _is_cache_only.get():
            raise _CacheMissError
        package, _, module = event.data["dispatcher"].py_func.__module__.rpartition(".")
        if package == __package__ and module not in self._logged_modules:
            self._logged_modules.add(module)
            log.info("Compiling the %s kernels, which later runs load from the cache", module)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())


def load_cached_kernel(kernel: Kernel, signature: Signature) -> bool:
    """Load the machine code of `kernel` for `signature` from Numba's cache. Return False if it is not there."""
    with _is_cache_only.set(True), suppress(_CacheMissError):
        kernel.compile(signature)
        return True
    return False


def encode_request(kernel: Kernel, signature: Signature) -> bytes:
    """Return the input that makes `serve_requests` compile `kernel` for `signature`."""
    return pickle.dumps((kernel.py_func.__module__, kernel.__name__, signature))


def serve_requests() -> None:
    """Compile each kernel that standard input requests into Numba's cache, and then print an empty line."""
    with suppress(OSError):
        os.nice(_WORKER_NICENESS)
    gc.set_threshold(50_000)
    with suppress(EOFError):
        while True:
            module, name, signature = pickle.load(sys.stdin.buffer)
            getattr(import_module(module), name).compile(signature)
            print(flush=True)
