"""Exports a recording to CSV or EDF+, without damaging existing files."""

import os
import tempfile
from pathlib import Path
from typing import Literal

from ...core.errors import InputError
from ...drivers.files.recording import Recording
from ...drivers.files.registry import list_recording_files
from ..data.timeline import Timeline
lazy from .csv import write_tables
lazy from .edf import write_edf

ExportFormat = Literal["csv", "edf"]


def choose_format(output_path: Path, requested: str | None) -> ExportFormat:
    """Return the format that `--format` (`requested`) or else the suffix of `output_path` names."""
    suffix = output_path.suffix.lower()[1:]
    format = (requested or suffix).lower()
    if format not in ("csv", "edf"):
        remedy = "End --out in .csv or .edf, or give --format csv, edf or bids."
        raise InputError(f"The format {format!r} is not known. {remedy}")
    if suffix in ("csv", "edf") and suffix != format:
        raise InputError(f"{output_path} does not suit --format {format}. Change its suffix.")
    return "csv" if format == "csv" else "edf"


def export_recording(
    recording: Recording, output_path: Path, format: ExportFormat, *, force: bool = False
) -> list[str]:
    """Write `recording` to `output_path`, and return messages about the files and what they omit.

    Files appear only once all are complete. `force` replaces existing files, but never the recording's own.
    """
    is_directory = format == "csv" and output_path.suffix.lower() != ".csv"
    if is_directory and output_path.exists() and not output_path.is_dir():
        raise InputError(f"{output_path} is not a directory. End --out in .csv, or name a directory.")
    if not is_directory:
        _check_target(output_path, recording, force)
    parent = output_path if output_path.is_dir() else output_path.parent
    if not parent.is_dir():
        raise InputError(f"The directory {parent} does not exist. Create it, or choose another --out.")
    timeline = Timeline(recording)
    with tempfile.TemporaryDirectory(prefix=".pilotd-export-", dir=parent) as staging:
        if format == "edf":
            temporary_path = Path(staging, "export.edf")
            messages, targets = write_edf(timeline, temporary_path), {temporary_path: output_path}
        else:
            messages, table_paths = [], write_tables(timeline, Path(staging))
            prefix = f"{output_path}/" if is_directory else f"{output_path.with_suffix('')}."
            targets = {path: Path(prefix + path.name) for path in table_paths}
            if len(table_paths) == 1 and not is_directory:
                targets = {table_paths[0]: output_path}
        for temporary_path, target in targets.items():
            _check_target(target, recording, force)
            # The original may be protected only by its directory or group, so its mode is not copied.
            temporary_path.chmod(0o600)
            with temporary_path.open("rb") as file:
                os.fsync(file.fileno())
        if is_directory:
            output_path.mkdir(0o700, exist_ok=True)
        for temporary_path, target in targets.items():
            temporary_path.replace(target)
    origin = f"Time 0 is the first sample, at {timeline.origin!r} s of daemon time."
    written = [f"Wrote {target}" for target in targets.values()]
    return [*written, origin, *timeline.describe_omissions(), *messages]


def _check_target(target: Path, recording: Recording, force: bool) -> None:
    if not os.path.lexists(target):
        return
    input_paths = recording.path, *(path for path, _ in recording.companions)
    if target.exists() and any(map(target.samefile, list_recording_files(input_paths))):
        raise InputError(f"{target} is the recording itself. Choose another --out.")
    if not target.is_file():
        raise InputError(f"{target} is not an ordinary file. Choose another --out.")
    if not force:
        raise InputError(f"{target} exists. Choose another --out, or give --force to replace it.")
