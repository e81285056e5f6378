"""Reads the samples of a BrainVision recording whose `DataFormat` is ASCII."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from .text import MAX_LINE_LENGTH, read_row_blocks


def read_ascii_blocks(
    path: Path, layout: Mapping[str, str], channel_count: int, warnings: list[str]
) -> Iterator[np.ndarray]:
    """Return `(samples, channel_count)` blocks of counts from the multiplexed data file `path`.

    `layout` is the header's [ASCII Infos], with keys in lower case. Raise `ValueError` if it is invalid.
    """
    line_count, column_count = (int(layout.get(key) or 0) for key in ("skiplines", "skipcolumns"))
    if line_count < 0 or not 0 <= column_count <= MAX_LINE_LENGTH:
        raise ValueError(f"skiplines is {line_count} and skipcolumns is {column_count}")
    comma_replacement = "." if layout.get("decimalsymbol") == "," else " "

    def convert_line(line: str) -> str:
        return " ".join(line.replace(",", comma_replacement).split()[column_count:])

    return read_row_blocks(path, line_count, None, channel_count, warnings, convert_line)
