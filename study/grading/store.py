"""The files of a grading library's index. Each is valid for one key."""

import os
from pathlib import Path

from ...core.atomic_write import write_atomically
from ...drivers.profiles.table import load_profiles
from ...dsp.kinds.registry import BUILT_IN_KINDS, list_kind_names
from ..execution.codec import compute_key, decode_entry, encode_entry

INDEX_DIRECTORY = ".pilotd-index"
VERSION = 7
"""Increment it when the same files would give another index."""


def compute_index_key(*parts: object) -> str:
    """Return the key of an entry that depends on `parts`, `VERSION`, the profiles and the kinds of plug-ins."""
    return compute_key(VERSION, parts, load_profiles(), *list_kind_names()[len(BUILT_IN_KINDS) :])


def get_file_status(path: str) -> tuple[int, int, int] | None:
    """Return the size, modification time and change time of the file, or None if it cannot be accessed."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of thousands of files costs more than the call)
    except OSError, ValueError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_entry[T](path: Path, key: str, value_type: type[T]) -> T | None:
    """Return the value stored at `path`, or None if the file is absent, damaged or has another `key`."""
    try:
        return decode_entry(path.read_bytes(), key, value_type)
    except OSError, ValueError:
        return None


def save_entry(path: Path, key: str, value: object) -> bool:
    """Write `value` to `path` atomically, and return whether that succeeded."""
    try:
        path.parent.mkdir(mode=0o700, exist_ok=True)  # The index holds comments and physiology.
        with write_atomically(path, 0o666) as temporary_path:
            temporary_path.write_bytes(encode_entry(key, value))
    except OSError:
        return False
    return True
