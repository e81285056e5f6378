"""Reads the zip archive of one session, as Empatica's E4 Connect delivers it."""

import shutil
import tempfile
import zipfile
from pathlib import Path

from ....core.errors import InputError
from ..compression import READ_ERRORS, check_expansion, create_read_error
from ..recording import Recording
from .empatica import read_empatica
from .signatures import E4_FILE_NAMES, E4_HEADER
from .text import read_line_blocks


def read_empatica_archive(path: Path) -> Recording:
    """Return a track for each file with samples in the archive `path`, for which `is_e4_archive` holds."""
    recording = Recording(path, "Empatica E4", [])
    with tempfile.TemporaryDirectory() as directory:
        for file in _extract_files(path, Path(directory)):
            try:
                if _has_samples(file):
                    member = read_empatica(file)
                    recording.tracks.extend(member.tracks)
                    recording.warnings.extend(f"{file.name}: {warning}" for warning in member.warnings)
            except InputError as error:
                raise InputError(str(error).replace(directory, str(path))) from None
    if not recording.tracks:
        raise InputError(f"{path}: there are no samples. Download the session again.")
    return recording


def _extract_files(path: Path, output_directory: Path) -> list[Path]:
    """Extract the members that are named in `E4_FILE_NAMES`, at any depth, and return their new paths."""
    try:
        with zipfile.ZipFile(path) as archive:
            members: dict[Path, zipfile.ZipInfo] = {}
            for member in archive.infolist():
                if (name := member.filename.rpartition("/")[2]) not in E4_FILE_NAMES:
                    continue
                if members.setdefault(output_directory / name, member) is not member:
                    raise InputError(
                        f"{path}: it has several files named {name}. Give one session's archive."
                    )
                # Only for these methods does zipfile bound its memory and stop at the declared size.
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError(
                        f"{path}: {name} is not compressed with Deflate. Unzip the archive first."
                    )
            check_expansion(path, sum(member.file_size for member in members.values()))
            for file, member in members.items():
                with archive.open(member) as source, file.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (*READ_ERRORS, zipfile.BadZipFile, RuntimeError) as error:  # RuntimeError: it is encrypted.
        raise create_read_error(path, error) from None
    return sorted(members)


def _has_samples(file: Path) -> bool:
    """Return whether anything follows the header. A session may have no tags, intervals or heart rate."""
    text = "".join(next(read_line_blocks(file), (1, []))[1])
    header = E4_HEADER.match(text)
    if not header and text.strip() and file.name != "tags.csv":
        raise InputError(
            f"{file}: it does not begin with an E4 start time and rate. Download the session again."
        )
    return bool(text[header.end() if header else 0 :].strip())
