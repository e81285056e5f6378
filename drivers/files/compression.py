"""Opens files that are plain or compressed, according to their suffix."""

import bz2
import gzip
import lzma
import zlib
from pathlib import Path
from typing import IO

from ...core.errors import InputError

READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error)
MAX_EXPANSION_RATIO = 500
EXPANSION_ALLOWANCE_BYTES = 4 << 20
"""A compressed file may hold this much, plus `MAX_EXPANSION_RATIO` times its own size."""
_USUAL_EXPANSION_RATIO = 15
_OPENERS = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_decompressed(path: Path) -> IO[bytes]:
    """Open `path`, and decompress it if it ends in .gz, .bz2 or .xz. Reading may raise `READ_ERRORS`."""
    return _OPENERS.get(path.suffix.lower(), open)(path, "rb")


def is_expansion_unusual(path: Path, byte_count: int) -> bool:
    """Return whether `byte_count`, the bytes read so far from `path`, is more than recordings usually unpack to."""
    excess = byte_count - EXPANSION_ALLOWANCE_BYTES
    return excess > 0 and path.is_file() and excess > _USUAL_EXPANSION_RATIO * path.stat().st_size


def check_total_expansion(path: Path) -> None:
    """Apply `check_expansion` to all of `path`. That is much faster than parsing it up to the limit."""
    with open_decompressed(path) as file:
        while file.read(1 << 20):
            check_expansion(path, file.tell())


def check_expansion(path: Path, byte_count: int) -> None:
    """Raise `InputError` if `byte_count`, the bytes read so far from `path`, exceeds the limit for its size."""
    excess = byte_count - EXPANSION_ALLOWANCE_BYTES
    if excess > 0 and path.is_file() and excess > MAX_EXPANSION_RATIO * path.stat().st_size:
        raise InputError(
            f"{path}: it unpacks to over {MAX_EXPANSION_RATIO} times its size, which is the limit. "
            "If it is a recording, unpack it first."
        )


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a final .gz, .bz2 or .xz."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


def create_read_error(path: Path, error: Exception) -> InputError:
    """Return the user's message for one of `READ_ERRORS`."""
    reason = getattr(error, "strerror", None) or error
    return InputError(f"{path}: cannot be read ({reason}). Check the path, or copy it again.")
