"""Decompresses a gzipped XDF file, since reading XDF needs random access. Importing it loads no kernel."""

import gzip
import math
import zlib
from pathlib import Path
from typing import IO

from ..compression import check_expansion
from .signatures import MAGIC

_BLOCK_BYTES = 1 << 18


def is_compressed(path: Path) -> bool:
    """Return whether the suffix of the XDF file `path` says that it is gzipped."""
    return path.suffix.lower() in (".xdfz", ".gz")


def decompress_xdf(path: Path, output: IO[bytes], max_bytes: float = math.inf) -> Exception | None:
    """Write the content of `path` to the empty file `output`, and stop once that holds at least `max_bytes`.

    Return the error at which damaged data ended it, or None. Wrong magic bytes end it after one block, without an
    error. Raises `InputError` if the content exceeds the limit of `check_expansion`.
    """
    try:
        with gzip.open(path) as compressed:
            while output.tell() < max_bytes and (data := compressed.read1(_BLOCK_BYTES)):
                is_first_block = not output.tell()
                output.write(data)
                if is_first_block and not MAGIC.startswith(data[: len(MAGIC)]):
                    break
                check_expansion(path, output.tell())
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        return error
    finally:
        output.flush()
    return None
