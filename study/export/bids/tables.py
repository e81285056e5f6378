"""Encodes the tab-separated tables and JSON sidecars of a BIDS data set."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ....bus.streams import Channel
from ....core.units import get_unit_symbol
from ....drivers.stream_xml import make_unique_names
from ..csv import format_csv_cell

MISSING = "n/a"


def write_json(path: Path, fields: dict[str, Any]) -> None:
    """Write `fields` as indented JSON."""
    path.write_bytes(msgspec.json.format(msgspec.json.encode(fields)) + b"\n")


def clean_text(text: str) -> str:
    """Return `text` on one line without tabs, and with a leading apostrophe if a spreadsheet would run it."""
    return format_csv_cell(re.sub(r"[\x00-\x1f\x85\u2028\u2029]+", " ", text).strip())


def write_table(path: Path, rows: Iterable[Sequence[str | float]]) -> None:
    """Write `rows`, of which the first is the header. Empty text becomes n/a."""
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        for row in rows:
            writer.writerow((clean_text(cell) or MISSING) if isinstance(cell, str) else cell for cell in row)


def encode_rows(values: np.ndarray) -> bytes:
    """Return `values`, shape (rows >= 1, columns), at full precision. NaN and infinity become n/a."""
    text = msgspec.json.encode(values.tolist())[2:-2]
    return text.replace(b"],[", b"\n").replace(b",", b"\t").replace(b"null", MISSING.encode()) + b"\n"


def create_column_names(channels: Iterable[Channel], reserved: Sequence[str] = ()) -> list[str]:
    """Return `reserved`, and then a distinct name for each of `channels`."""
    names = (clean_text(channel.name.replace('"', "")) or "channel" for channel in channels)
    # Columns are described beside a sidecar's own keys.
    keys = ["Columns", "SamplingFrequency", "StartTime", "PhysioType", "TaskName"]
    return make_unique_names([*keys, *reserved, *names])[len(keys) :]


def describe_column(channel: Channel) -> dict[str, str]:
    """Return the sidecar's entry for `channel`. pilotd's reader takes its kind and role from it."""
    fields = {"LongName": channel.name, "Description": f"A channel of kind {channel.kind}."}
    fields |= {"Units": get_unit_symbol(channel.unit.strip()) or MISSING, "SignalKind": channel.kind}
    return fields | ({"SignalRole": channel.role} if channel.role else {})
