"""The table of file formats. Packages extend it by entry points in the group `pilotd.formats`."""

import codecs
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...bus.streams import Kind
from ...core.plugins import Registry
from .compression import READ_ERRORS, open_decompressed, strip_compression_suffix
from .recording import Recording
from .vendors.signatures import is_bids_recording, is_e4_archive, is_e4_file
lazy from .edf import read_edf
lazy from .tabular.csv import read_csv
lazy from .tabular.openbci import read_openbci
lazy from .tabular.opensignals import read_opensignals
lazy from .vendors.bids import list_bids_files, read_bids
lazy from .vendors.biopac import read_biopac
lazy from .vendors.brainvision import list_brainvision_files, read_brainvision
lazy from .vendors.empatica import read_empatica
lazy from .vendors.empatica_archive import read_empatica_archive
lazy from .vendors.eyelink import read_eyelink
lazy from .wfdb import list_wfdb_files, read_wfdb
lazy from .xdf.reader import read_xdf

HEADER_BYTES = 4096
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class ReadOptions:
    """The user's `--rate` (Hz), `--time-column` and `--kind`. A reader may ignore any of them."""

    rate: float | None
    time_column: str | None
    kinds: Mapping[str, Kind]


type RecordingReader = Callable[[Path, ReadOptions], Recording]


@dataclass(frozen=True)
class FileFormat:
    """How to recognise and read one format of recording."""

    name: str
    suffixes: tuple[str, ...]
    """In lower case, with the dot. A further .gz, .bz2 or .xz is ignored in matching."""
    read_recording: RecordingReader
    matches_header: Callable[[bytes], bool] | None = None
    """Tests the first `HEADER_BYTES`, decompressed and without a UTF-8 BOM. Needed if a suffix is shared."""
    list_files: Callable[[Path], list[Path]] = lambda path: [path]
    """Returns every file that reading a recording may open. Those that do not exist are ignored."""
    packages: tuple[str, ...] = ()
    """The import names of the optional packages that `read_recording` needs."""
    data_suffixes: tuple[str, ...] = ()
    """Of a recording's further files. Each opens the recording, but is not listed in a directory."""
    is_suffix_optional: bool = False
    """Whether a path may omit the first of `suffixes`."""
    is_table: bool = False
    """Whether it is delimited text."""
    is_standalone: bool = True
    """Whether one file holds a flight with its markers. It is then a study by itself, and the monitor lists it."""
    matches_path: Callable[[Path], bool] | None = None
    """Replaces `matches_header` where a file's name, or a file beside it, identifies the format."""


def _define_table(name: str, read_recording: RecordingReader, prefix: bytes = b"") -> FileFormat:
    # A spreadsheet may quote the first cell, or declare its separator above it.
    pattern = rb'("?sep=.\W*?)?"?' + re.escape(prefix)
    matches = (lambda header: bool(re.match(pattern, header))) if prefix else None
    return FileFormat(name, _TABLE_SUFFIXES, read_recording, matches, is_table=True, is_standalone=False)


# The lambdas defer each reader's import until it is called.
_BUILT_IN_FORMATS = (
    FileFormat("XDF", (".xdf", ".xdfz"), lambda path, _: read_xdf(path)),
    FileFormat(
        "EDF", (".edf", ".bdf"), lambda path, _: read_edf(path), packages=("edfio",), is_standalone=False
    ),
    FileFormat(
        "WFDB",
        (".hea",),
        lambda path, _: read_wfdb(path),
        list_files=lambda path: list_wfdb_files(path),
        packages=("wfdb",),
        data_suffixes=(".dat",),
        is_suffix_optional=True,
        is_standalone=False,
    ),
    FileFormat(
        "BIOPAC", (".acq",), lambda path, _: read_biopac(path), packages=("bioread",), is_standalone=False
    ),
    FileFormat("EyeLink ASC", (".asc",), lambda path, _: read_eyelink(path), is_standalone=False),
    FileFormat(
        "BrainVision",
        (".vhdr",),
        lambda path, _: read_brainvision(path),
        list_files=lambda path: list_brainvision_files(path),
        data_suffixes=(".eeg", ".vmrk"),
        is_standalone=False,
    ),
    FileFormat(
        "BIDS",
        (".tsv",),
        lambda path, _: read_bids(path),
        list_files=lambda path: list_bids_files(path),
        is_standalone=False,
        matches_path=is_bids_recording,
    ),
    FileFormat(
        "Empatica E4",
        _TABLE_SUFFIXES,
        lambda path, _: read_empatica(path),
        is_standalone=False,
        matches_path=lambda path: is_e4_file(path, _read_header(path)),
    ),
    FileFormat(
        "Empatica E4 archive",
        (".zip",),
        lambda path, _: read_empatica_archive(path),
        is_standalone=False,
        matches_path=is_e4_archive,
    ),
    _define_table(
        "CSV",
        lambda path, args: read_csv(path, rate=args.rate, time_column=args.time_column, kinds=args.kinds),
    ),
    _define_table("OpenSignals", lambda path, args: read_opensignals(path, args.kinds), b"# OpenSignals"),
    _define_table("OpenBCI", lambda path, _: read_openbci(path), b"%OpenBCI"),
)


@cache
def list_formats() -> tuple[FileFormat, ...]:
    """Return the built-in formats, and then those of other packages."""
    return *_BUILT_IN_FORMATS, *Registry("pilotd.formats", "file format", {}).load_all(FileFormat).values()


def describe_formats() -> str:
    """Return the names and suffixes of all formats, for an error message."""
    return ", ".join(f"{format.name} ({', '.join(format.suffixes)})" for format in list_formats())


def add_omitted_suffix(path: Path) -> Path:
    """Return the existing file that `path` names without its optional suffix, or else `path`."""
    suffixes = (format.suffixes[0] for format in list_formats() if format.is_suffix_optional)
    return next(filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in suffixes)), path)


def find_format(path: Path) -> FileFormat | None:
    """Return the format of `path`: among those of its suffix, the first that matches its header or tests none."""
    suffix = strip_compression_suffix(add_omitted_suffix(path)).suffix.lower()
    formats = [format for format in list_formats() if suffix in format.suffixes + format.data_suffixes]
    for format in formats:
        if format.matches_header and format.matches_header(_read_header(path)):
            return format
        if format.matches_path and format.matches_path(path):
            return format
    return next((format for format in formats if not (format.matches_header or format.matches_path)), None)


def is_main_file(path: Path) -> bool:
    """Return whether `path` stands for a recording in a directory listing, as a .hea does but not its .dat."""
    format = find_format(path)
    return bool(format and strip_compression_suffix(path).suffix.lower() in format.suffixes)


def is_standalone_recording(path: Path) -> bool:
    """Return whether `path` is the main file, plain or compressed, of a format that `is_standalone`."""
    format = find_format(path)
    return bool(format and format.is_standalone and is_main_file(path))


def list_recording_files(paths: Iterable[Path]) -> list[Path]:
    """Return every existing file that reading the recordings at `paths` may open, each once."""
    groups = (format.list_files(path) if (format := find_format(path)) else [path] for path in paths)
    return list(dict.fromkeys(file for files in groups for file in files if file.is_file()))


def _read_header(path: Path) -> bytes:
    """Return no bytes for an unreadable file, which its reader reports, or for a pipe, which would block."""
    with suppress(*READ_ERRORS):
        if path.is_file():
            with open_decompressed(path) as file:
                return file.read(HEADER_BYTES).removeprefix(codecs.BOM_UTF8)
    return b""
