"""Applies a function to each of a study's recordings, with the cache, and excludes the files that fail."""

import inspect
import logging
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import InputError, OperationError
from ...drivers.files.formats import open_recording
from ...drivers.files.recording import Recording
from ...drivers.files.registry import list_recording_files
from ..data.manifest import StudyFlight
from .cache import get_user_cache
from .executors import SERIAL, Executor, Progress, TaskFailure, ignore_progress
from .fingerprint import hash_files

log = logging.getLogger(__name__)


class FlightSession(NamedTuple):
    """A flight, and its recording if that is already open. An open one bypasses the cache."""

    flight: StudyFlight
    recording: Recording | None = None

    def compute_cached[T](
        self, function: Callable[..., T], result_type: type[T], settings: Sequence[Any]
    ) -> tuple[T, list[str]]:
        """Return `function(recording, *settings)` and the file's warnings. msgspec must support `settings`."""
        flight = self.flight
        read_options = {"rate": flight.rate, "time_column": flight.time_column, "kinds": flight.kinds}

        def compute() -> tuple[T, list[str]]:
            recording = self.recording or open_recording(*flight.paths, **read_options)
            return function(recording, *settings), recording.warnings

        if self.recording:
            return compute()
        # The function may come from another package. `repr` adds the classes of the settings, which JSON omits.
        source = function.__qualname__, hash_files([Path(inspect.getfile(function))])
        key = source, read_options, settings, repr(settings)
        return get_user_cache().get_or_compute(flight.paths, key, tuple[result_type, list[str]], compute)

    def count_bytes(self) -> int:
        """Return the size of the flight's files, or 0 if they cannot be accessed."""
        try:
            return sum(path.stat().st_size for path in list_recording_files(self.flight.paths))
        except OSError:
            return 0


type Sessions = Sequence[FlightSession]


def catch_errors[Item, Result](function: Callable[[Item], Result], item: Item) -> Result | TaskFailure:
    """Return `function(item)`, or a `TaskFailure` for an exception that is specific to the item."""
    try:
        return function(item)
    except ImportError, OperationError:
        raise  # These concern the installation, so every item would fail.
    except InputError as error:
        return TaskFailure(str(error))
    except OSError as error:
        return TaskFailure(f"{error}. Check the path and its permissions.")
    except Exception as error:
        return TaskFailure(f"Unexpected {error!r}. Check it with pilotd info, and report this as a bug.")


def shorten_path(message: str, path: Path) -> str:
    """Write `path` in `message` as the user did, so that a model file does not reveal their home directory."""
    return message.replace(str(path.absolute()), str(path))


@dataclass(frozen=True)
class SessionRunner:
    """Runs tasks over sessions. Each step skips the files that an earlier one has excluded."""

    executor: Executor = SERIAL
    start_progress: Callable[[str], Progress] = lambda title: ignore_progress
    excluded_files: dict[str, str] = field(default_factory=dict)
    """The reason for each excluded file, by path."""
    correction_counts: dict[str, Counter[str]] = field(default_factory=dict)
    """The number of corrections that were applied to each file, by path and type."""

    def exclude_file(self, path: Path, reason: str) -> None:
        """Skip the file at `path` in later steps, and record `reason`."""
        self.excluded_files[str(path)] = shorten_path(reason, path)

    def map[T](
        self, function: Callable[[FlightSession], T], sessions: Sessions, title: str
    ) -> list[tuple[StudyFlight, T]]:
        """Return each flight with `function(session)`, and exclude those for which it raises."""
        get_user_cache()  # An invalid cache setting must not be reported as the fault of each file.
        sessions = [session for session in sessions if str(session.flight.path) not in self.excluded_files]
        tasks = [session._replace(flight=_make_absolute(session.flight)) for session in sessions]
        outcomes = self.executor.map(partial(catch_errors, function), tasks, self.start_progress(title))
        results = []
        for (flight, _), outcome in zip(sessions, outcomes, strict=True):
            if isinstance(outcome, TaskFailure):
                self.exclude_file(flight.path, outcome.reason)
            else:
                results.append((flight, outcome))
        return results

    def read_recordings[T](
        self, function: Callable[..., T], result_type: type[T], sessions: Sessions, *settings: Any
    ) -> list[tuple[StudyFlight, T]]:
        """Return each flight with the cached `function(recording, *settings)`, and log its file's warnings."""
        read = partial(
            FlightSession.compute_cached, function=function, result_type=result_type, settings=settings
        )
        results = self.map(read, sessions, "Reading recordings")
        for flight, (_, warnings) in results:
            for warning in warnings:
                log.warning("%s: %s", flight.path, warning)
        return [(flight, result) for flight, (result, _) in results]

    def require_results(self, results: Sized) -> None:
        """Raise `InputError` with the reason for the last exclusion if `results` is empty."""
        if not results:
            # The last file to fail passed the most steps, so its reason is the most informative.
            file, reason = next(reversed(self.excluded_files.items()))
            others = " No other recording can be used either." if len(self.excluded_files) > 1 else ""
            raise InputError((reason if file in reason else f"{file}: {reason}") + others)

    def report_exclusions(self, results: Sized) -> None:
        """Log each excluded file, or raise `InputError` if `results` is empty."""
        self.require_results(results)
        for file, reason in self.excluded_files.items():
            log.warning("Left out %s: %s", file, reason)


def _make_absolute(flight: StudyFlight) -> StudyFlight:
    """Return `flight` with absolute paths, since the workers of a cluster have another working directory."""
    path, *companions = map(Path.absolute, flight.paths)
    return replace(flight, path=path, companion_paths=tuple(companions))
