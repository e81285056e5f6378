"""Recognises the formats that share a suffix with plain tables. It imports no reader."""

import re
from contextlib import suppress
from pathlib import Path
lazy import zipfile

from ..compression import strip_compression_suffix

_UNIX_TIME = r"1\d{9}(?:[.,]\d*)?"
_FORMATTED_UNIX_TIME = r"1[.,]\d+[eE]\+?0?9|1(?:[,.' ]\d{3}){3}(?:[.,]\d*)?"
"""With an exponent or with thousands separators."""
_E4_RATE = r"(?:(?:1|4|32|64)(?:[.,]0*)?(?:[eE]\+?00?)?|(?:3[.,]2|6[.,]4)0*[eE]\+?0?1)"
_PADDING = r'[ \t,;"]'
"""The separators and quotes that a spreadsheet may write around a cell."""
_TITLE_ROW = r'(?:(?![ "]*+[-+]?\d[\d.:eE+-]*+[ "]*+[\t,;\n]).*+\n)'
"""A line whose first cell is not a number: a title, a comment, a "sep=" declaration or an empty row."""
E4_HEADER = re.compile(
    rf'(?:.*+\n){{0,20}}?"?(?P<start>{_UNIX_TIME}|{_FORMATTED_UNIX_TIME}|\d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)?)'
    rf'(?:[ "]*(?P<separator>[\t,;])[ "]*(?:(?P<intervals>IBI)|(?P=start){_PADDING}+(?P=start)))?{_PADDING}*+'
    rf'(?(intervals)|\n\s*+"?(?P<rate>{_E4_RATE})(?:{_PADDING}++{_E4_RATE}){{0,2}}{_PADDING}*+)'
    r"(?:\n|\Z)"
)
"""Any title rows, the start time once per column, and then the rate in Hz once per column. IBI.csv has no rate."""
E4_TAGS_TITLE = re.compile(rf'{_TITLE_ROW}{{1,20}}+(?="?{_UNIX_TIME})|')
"""The title rows above the first tag, or else the empty string."""
_E4_TAGS = re.compile(rf'(?:{E4_TAGS_TITLE.pattern})(?:"?1\d{{9}}(?:\.\d*)?{_PADDING}*+\n\s*+)*+[\d."]*')
E4_FILE_NAMES = ("ACC.csv", "BVP.csv", "EDA.csv", "HR.csv", "IBI.csv", "TEMP.csv", "tags.csv")
_BIDS_NAME = re.compile(r"(?:[a-zA-Z]+-[^_]+_)+(physio|stim)\.tsv")
_MAX_BIDS_DEPTH = 4
"""Directories from a recording up to its dataset's root: datatype, session, subject and root."""


def list_name_words(path: Path) -> list[str]:
    """Return the lower-case words in the name of `path`, without its suffixes."""
    return re.findall("[a-z]+", strip_compression_suffix(path).stem.lower())


def is_e4_file(path: Path, header: bytes) -> bool:
    """Return whether `path`, which begins with `header`, is from an Empatica E4 session."""
    text = re.sub("\r\n?", "\n", header.decode("latin-1"))
    return bool(E4_HEADER.match(text) or ("tags" in list_name_words(path) and _E4_TAGS.fullmatch(text)))


def is_e4_archive(path: Path) -> bool:
    """Return whether `path` is a zip archive with the four raw signals of an Empatica E4 session."""
    with suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                names = {name.rpartition("/")[2] for name in archive.namelist()}
            return names >= {"ACC.csv", "BVP.csv", "EDA.csv", "TEMP.csv"}
    return False


def is_bids_recording(path: Path) -> bool:
    """Return whether `path` is named as a continuous BIDS recording, and has a sidecar."""
    return bool(_BIDS_NAME.fullmatch(strip_compression_suffix(path).name) and find_bids_sidecars(path))


def find_bids_sidecars(path: Path) -> list[Path]:
    """Return the JSON files that apply to the recording `path`, the most specific last."""
    return find_bids_files(path, strip_compression_suffix(path).stem.rpartition("_")[2] + ".json")


def find_bids_files(path: Path, ending: str) -> list[Path]:
    """Return the files named with `ending` and a subset of the entities of `path`, the most specific last.

    Parent directories are searched only inside a dataset, up to its dataset_description.json.
    """
    entities = set(path.name.split("_")[:-1])
    parents = (path.parent.resolve() / path.name).parents[:_MAX_BIDS_DEPTH]
    depth = next(
        (i for i, parent in enumerate(parents) if (parent / "dataset_description.json").is_file()), 0
    )
    files = []
    for directory in reversed(parents[: depth + 1]):
        for file in sorted(directory.glob(f"*{ending}"), key=lambda file: (file.name.count("_"), file.name)):
            *file_entities, file_ending = file.name.split("_")
            if file_ending == ending and entities.issuperset(file_entities) and file.is_file():
                files.append(file)
    return files
