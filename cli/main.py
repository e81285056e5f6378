"""The entry point: it sets up the process, and turns a command's failure into an exit status."""

import atexit
import gc
import io
import logging
import os
import sys
from pathlib import Path

from ..core.errors import InputError, OperationError
from ..core.extras import MissingPackageError, describe_missing_package, find_extra
lazy from . import daemon
lazy from .app import app

_REAL_TIME_COMMANDS = {"demo", "emulate", "run", "monitor", "replay"}


def _tune_runtime() -> None:
    """Reduce CPU use: Numba and SciPy create many permanent objects, and new BLAS threads busy-wait."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    atexit.register(gc.freeze)
    # Less frequent collections take longer, which only a batch command can tolerate.
    if not _REAL_TIME_COMMANDS & set(sys.argv[1:2]):
        gc.set_threshold(50_000)


def main() -> None:
    """Set up the process, and run the command in `sys.argv`."""
    _tune_runtime()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("pilotd").setLevel(logging.INFO)
    # Like a progress bar, the notice that kernels compile stays out of a script's output.
    if sys.argv[1:2] != ["run"] and not os.isatty(2):
        logging.getLogger("pilotd.kernels").setLevel(logging.WARNING)
    run_command(sys.argv[1:])


def run_command(arguments: list[str]) -> None:
    """Run one command and raise `SystemExit`. An expected error becomes a message and an exit status."""
    try:
        match arguments:
            case ["run", config] if not config.startswith("-"):
                # Typer and Pydantic would stay in the daemon's memory, and there is nothing here for them to parse.
                daemon.run(Path(config))
                sys.exit(0)
            case _:
                app(arguments, prog_name="pilotd")
    except KeyboardInterrupt:
        sys.exit(130)
    except (InputError, MissingPackageError) as error:
        _exit_with_error(str(error), 2)
    except OperationError as error:
        _exit_with_error(str(error), 1)
    except ModuleNotFoundError as error:
        if not find_extra(error.name):
            raise
        _exit_with_error(describe_missing_package(error.name), 2)
    except UnicodeEncodeError as error:
        # Python decodes the invalid bytes of arguments and file names to surrogates, which cannot be encoded.
        if not "\udc80" <= error.object[error.start] <= "\udcff":
            raise
        excerpt = error.object[max(error.start - 30, 0) : error.start + 30].encode(errors="surrogateescape")
        remedy = "Set the terminal's encoding to UTF-8, or rename the file if this is part of its name."
        _exit_with_error(f"The text {repr(excerpt)[1:]} is not valid UTF-8. {remedy}", 2)
    except OSError as error:
        if error.filename:
            path = os.fsdecode(error.filename)
            _exit_with_error(f"{path}: {error.strerror}. Check the path and its permissions.", 2)
        _exit_with_error(str(error), 1)


def _exit_with_error(message: str, status: int) -> None:
    print(f"pilotd: {message}", file=sys.stderr)
    sys.exit(status)
