"""The event that wakes the models' thread."""

import threading


class WakeupEvent:
    """An event with one waiter. A bare lock wakes it in a fraction of the time that `threading.Event` takes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def set(self) -> None:
        if self._lock.locked():
            try:  # noqa: SIM105, since `suppress` would cost more than the release
                self._lock.release()
            except RuntimeError:
                pass  # Another thread has just set it.

    def clear(self) -> None:
        self._lock.acquire(False)

    def wait(self, timeout: float) -> bool:
        return self._lock.acquire(True, max(timeout, 0.0))
