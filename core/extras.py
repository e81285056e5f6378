"""The optional dependencies, and the error for a missing one."""

import shlex
import sys
from collections.abc import Iterable
from importlib.util import find_spec

EXTRAS = {
    "brainflow": ("brainflow",),
    "cluster": ("distributed",),
    "monitor": ("starlette", "uvicorn"),
    "simulator": ("jsbsim",),
    "study": ("bioread", "edfio", "jax", "matplotlib", "optax", "pandas", "pywt", "sklearn", "wfdb"),
}
"""The import names of each extra's packages."""
EXTRAS["demo"] = EXTRAS["monitor"] + EXTRAS["simulator"] + EXTRAS["study"]


class MissingPackageError(ModuleNotFoundError):
    """An optional package is not installed. The message gives the remedy, and commands exit with 2."""


def find_extra(package: str | None) -> str | None:
    """Return the smallest extra that installs the import name `package`, if any does."""
    return next((extra for extra, packages in EXTRAS.items() if package in packages), None)


def describe_missing_package(package: str | None, extra: str | None = None) -> str:
    """Return an error message that says how to install `package`, by `extra` or else by its own extra."""
    if not (extra := extra or find_extra(package)):
        return f"This needs the Python package {package}. Install it."
    # The pip of this interpreter finds pilotd installed, whatever its origin, and so adds only the extra.
    command = f'{shlex.quote(sys.executable)} -m pip install "pilotd[{extra}]"'
    return f"This needs {package}, from pilotd[{extra}]. Run: {command}"


def require_packages(packages: Iterable[str], extra: str | None = None, hint: str = "") -> None:
    """Raise `MissingPackageError`, ending in `hint`, unless all `packages` are installed. It imports none."""
    for package in packages:
        if not find_spec(package):
            raise MissingPackageError(f"{describe_missing_package(package, extra)}\n{hint}".strip())


def require_extra(extra: str, hint: str = "") -> None:
    """Raise `MissingPackageError`, ending in `hint`, unless all packages of `extra` are installed."""
    require_packages(EXTRAS[extra], extra, hint)
