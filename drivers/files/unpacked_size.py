"""Applies the limit on a compressed file's expansion before a slow parser reads it."""

from contextlib import suppress
from pathlib import Path

from .compression import READ_ERRORS, check_expansion, open_decompressed, strip_compression_suffix

_READ_BYTES = 1 << 18


def check_unpacked_size(path: Path) -> None:
    """Decompress `path`, if it is a compressed regular file, and raise `InputError` at the expansion limit.

    The output is discarded, which is far faster than parsing it. Read errors are left for the parser to report.
    """
    if strip_compression_suffix(path) != path and path.is_file():
        with suppress(*READ_ERRORS), open_decompressed(path) as file:
            while file.read(_READ_BYTES):
                check_expansion(path, file.tell())
