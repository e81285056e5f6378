"""Which recordings Review may open."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.errors import InputError
from ...daemon.recording.parts import find_parts
from ...drivers.files.registry import is_main_file, list_recording_files

_SIDECAR_SUFFIX = ".corrections.json"


@dataclass(frozen=True)
class RecordingDirectory:
    """The recordings under `get_path()`, or only the one called `only_name` there."""

    get_path: Callable[[], Path]
    only_name: str = ""
    read_options: Mapping[str, object] = field(default_factory=dict)
    """The user's `rate`, `time_column` and `kinds`."""

    def find_recording(self, name: str) -> Path:
        """Return the recording at the relative path `name`. Raise `InputError` if any of its files is outside."""
        directory, relative_path = self.get_path(), Path(name)
        path = directory / relative_path
        if self.only_name and name == self.only_name:
            return path
        is_outside = self.only_name or relative_path.is_absolute() or ".." in relative_path.parts
        if is_outside or not (path.is_file() and is_main_file(path)):
            raise InputError(f"There is no recording {name!r}. Open one from the list.")
        # A symbolic link, or a header that names its data file, may lead anywhere.
        root, files = (
            directory.resolve(),
            [path, Path(f"{path}{_SIDECAR_SUFFIX}"), *list_recording_files(find_parts(path))],
        )
        if not all(file.resolve().is_relative_to(root) for file in files):
            raise InputError(
                f"{name} refers to a file outside {directory}. Open it with `pilotd review FILE`."
            )
        return path
