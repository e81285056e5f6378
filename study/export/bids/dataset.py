"""Adds a recording or a study to a BIDS data set, without damaging existing files."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

from ....bus.streams import Kind
from ....core.atomic_write import write_atomically
from ....core.errors import InputError
from ....drivers.files.formats import open_recording
from ....drivers.files.recording import Recording
from ....drivers.files.registry import find_format, list_recording_files
from ...data.corrections import report_orphan_sidecars
from ...data.manifest import StudyFlight, has_intervals
from ...options import LabelOptions, LabelSource
from ...study import Study
from .names import Entities, clear_unknown_participant, normalize_entities, read_entities
from .run import RunWriter
from .tables import MISSING, write_json

BIDS_VERSION = "1.11.1"
DESCRIPTION_FILE, DIGEST_KEY = "dataset_description.json", "SourceSHA256"
_README = """\
This data set was exported by pilotd. Describe the study, its ethics approval and its licence here.

Values are in physical units, and pilotd has not filtered them. Time 0 of a run is the first sample of its EEG or,
without EEG, of its recording.

- *_physio.tsv.gz: a stream with a fixed rate, or one eye of an eye tracker. A lost sample is n/a.
- *_eeg.vhdr: EEG. A lost sample is NaN. Fill in the reference and the mains frequency in *_eeg.json.
- *_beh.tsv: a stream with no fixed rate. Each row is one sample with its time, and nothing is interpolated.
- *_events.tsv: markers, operations and labelled intervals.
"""


def export_bids(
    path: Path,
    output_directory: Path,
    *,
    participant: str = "",
    session: str = "",
    task: str = "",
    kinds: Mapping[str, Kind] = frozendict(),
    rate: float | None = None,
    time_column: str | None = None,
    force: bool = False,
) -> Iterator[str]:
    """Add `path`, a recording, a directory or a manifest, to `output_directory`, and yield messages.

    `participant`, `session` and `task` override the labels of one recording, and supply those that a study lacks.
    A recording's files appear only once all are complete. `force` replaces an existing run.
    """
    _check_output_directory(path, output_directory)
    requested = Entities(participant, session, task)
    if is_study := path.is_dir() or _is_manifest(path):
        if participant:
            raise InputError(f"{path} is a study. Omit --participant, and name participants in a manifest.")
        has_labels = path.is_file() and has_intervals(path)
        options = LabelOptions(labels=LabelSource.TABLE) if has_labels else None
        flights = [item.flight for item in Study(path, kinds, rate, time_column).list_sessions(options)]
    else:
        flights = [StudyFlight(path, participant, [], rate, dict(kinds), time_column=time_column)]
        report_orphan_sidecars([path])
    names_by_label: dict[str, str] = {}
    written_runs: set[Entities] = set()
    for flight in flights:
        recording = open_recording(
            *flight.paths, rate=flight.rate, time_column=flight.time_column, kinds=flight.kinds
        )
        yield from (f"{flight.path}: {warning}" for warning in recording.warnings)
        stated = clear_unknown_participant(Entities(flight.participant)).fill_from(read_entities(recording))
        stated = stated.fill_from(requested) if is_study else requested.fill_from(stated)
        if not stated.participant:
            remedy = (
                "Give a manifest with the columns file and participant."
                if is_study
                else "Give --participant."
            )
            raise InputError(f"{flight.path} does not state its participant. {remedy}")
        if not stated.task:
            raise InputError(f"{flight.path} does not state its task. Give --task.")
        entities, name = normalize_entities(stated), stated.participant.removeprefix("sub-")
        if (other := names_by_label.setdefault(entities.participant.casefold(), name)) != name:
            raise InputError(f"The participants {other!r} and {name!r} have the same BIDS label. Rename one.")
        digest = _compute_digest(flight)
        entities, existing, is_same = _choose_run(output_directory, entities, digest)
        if is_study and is_same and (not force or entities in written_runs):
            yield f"Skipped {flight.path}: it is already in the data set as {entities.format_stem()}."
            continue
        if entities in written_runs:
            raise InputError(
                f"Two recordings are {entities.format_stem()}. Change the run in the name of {flight.path}."
            )
        if existing and not force:
            raise InputError(
                f"{existing[0]} exists. Choose another --out, or give --force to replace its run."
            )
        if {file.resolve() for file in list_recording_files(flight.paths)} & {
            file.resolve() for file in existing
        }:
            raise InputError(f"{existing[0].parent} holds the recording itself. Choose another --out.")
        written_runs.add(entities)
        yield from _add_run(output_directory, recording, flight, entities, digest, existing)


def _is_manifest(path: Path) -> bool:
    if path.is_file() and (file_format := find_format(path)) and file_format.is_table:
        with suppress(InputError):
            has_intervals(path)  # It requires the columns of a manifest.
            return True
    return False


def _check_output_directory(path: Path, root: Path) -> None:
    if not root.absolute().parent.is_dir():
        raise InputError(f"The directory {root.parent} does not exist. Create it, or choose another --out.")
    if root.resolve().is_relative_to(path.resolve()):
        raise InputError(
            f"{root} is inside {path}, so it would become part of the study. Choose another --out."
        )
    is_empty = root.is_dir() and all(child.name.startswith(".") for child in root.iterdir())
    if os.path.lexists(root) and not is_empty and not (root / DESCRIPTION_FILE).is_file():
        raise InputError(f"{root} is neither an empty directory nor a BIDS data set. Choose another --out.")


def _compute_digest(flight: StudyFlight) -> str:
    """Return a hash of the content of the flight's files, which identifies it in a later export."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, dict.fromkeys(list_recording_files(flight.paths))):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _choose_run(root: Path, entities: Entities, digest: str) -> tuple[Entities, list[Path], bool]:
    """Return `entities` with a run, that run's existing files, and whether they came from `digest`.

    The run is the one that has `digest`, or else the one that `entities` states, or else the first unused one.
    """
    files_by_run: dict[int, list[Path]] = {}
    for file in sorted(root.glob(f"{entities.directory}/*/*_task-{entities.task}_*")):
        match = re.search(r"_run-(\d+)_", file.name)
        if not match or file.parent.name not in ("beh", "eeg"):
            continue
        files_by_run.setdefault(int(match[1]), []).append(file)
    for run, files in files_by_run.items():
        if any(digest.encode() in file.read_bytes() for file in files if file.suffix == ".json"):
            return entities._replace(run=f"{run:03}"), files, True
    run = int(entities.run) if entities.run else next(run for run in count(1) if run not in files_by_run)
    return entities._replace(run=f"{run:03}"), files_by_run.get(run, []), False


def _add_run(
    root: Path,
    recording: Recording,
    flight: StudyFlight,
    entities: Entities,
    digest: str,
    replaced: list[Path],
) -> list[str]:
    root.mkdir(0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".pilotd-export-", dir=root) as staging_name:
        staging, metadata = Path(staging_name), {"TaskName": entities.task, DIGEST_KEY: digest}
        messages = RunWriter(recording, staging, entities, metadata).write_files(flight.intervals)
        generator = {"Name": "pilotd", "Version": version("pilotd")}
        fields = {"Name": root.resolve().name, "BIDSVersion": BIDS_VERSION, "DatasetType": "raw"}
        if not (root / DESCRIPTION_FILE).exists():
            write_json(staging / DESCRIPTION_FILE, fields | {"GeneratedBy": [generator]})
        if not any(root.glob("README*")):
            (staging / "README").write_text(_README)
        files = filter(Path.is_file, sorted(staging.rglob("*")))
        targets = {file: root / file.relative_to(staging) for file in files}
        for file in targets:
            file.chmod(0o600)
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        _add_participant(root / "participants.tsv", f"sub-{entities.participant}")
        for file, target in targets.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    for file in set(replaced) - set(targets.values()):
        file.unlink()
    return [*(f"Wrote {target}" for target in targets.values()), *messages]


def _add_participant(path: Path, participant_id: str) -> None:
    """Append a row unless the table at `path` has one. Existing rows and columns are kept byte for byte."""
    content = path.read_bytes() if path.exists() else b""
    header, *rows = content.splitlines() or [b"participant_id"]
    if participant_id.encode() in (row.split(b"\t")[0] for row in rows):
        return
    row = "\t".join([participant_id, *[MISSING] * header.count(b"\t")]).encode()
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    with write_atomically(path, path.stat().st_mode & 0o777 if content else 0o600) as temporary_path:
        temporary_path.write_bytes((content.rstrip(b"\r\n") or header) + newline + row + newline)
