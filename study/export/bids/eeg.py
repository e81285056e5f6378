"""Writes a stream as BIDS EEG, in the BrainVision format."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ....bus.streams import Channel
from ....core.units import get_unit_symbol
from ..grid import StreamGrid
from .events import EventRow
from .tables import MISSING, clean_text, create_column_names, write_json, write_table

_TYPE_BY_KIND = {"eeg": "EEG", "ecg": "ECG", "eda": "GSR", "resp": "RESP", "ppg": "PPG", "marker": "TRIG"}


def _get_channel_type(channel: Channel) -> str:
    match = re.search("EOG|EMG", f"{channel.type} {channel.name}".upper())
    return _TYPE_BY_KIND.get(channel.kind) or (match[0] if match else "MISC")


def _escape_field(text: str) -> str:
    return clean_text(text).replace(",", r"\1")


def write_eeg(
    stem: Path,
    grid: StreamGrid,
    pages: Iterable[np.ndarray],
    events: list[EventRow],
    metadata: dict[str, Any],
) -> list[EventRow]:
    """Write the files whose paths begin with `stem`, and return a row for each gap in all channels.

    `pages` are the consecutive (slots, channels) values of `grid`. Event times count from its first slot.
    """
    channels, rate, edges, slot_count = grid.stream.channels, float(grid.rate), [], 0
    with Path(f"{stem}_eeg.eeg").open("wb") as file, np.errstate(over="ignore"):
        for page in pages:
            file.write(page.astype("<f4").tobytes())
            changes = np.diff(np.isnan(page).all(axis=1), prepend=bool(len(edges) % 2))
            edges += (slot_count + np.flatnonzero(changes)).tolist()
            slot_count += len(page)
    spans = zip(edges[::2], [*edges, slot_count][1::2], strict=False)
    gaps = [EventRow(a / rate, (b - a) / rate, "BAD_ACQ_SKIP", "gap", grid.stream.name) for a, b in spans]
    names = create_column_names(channels)
    units = [get_unit_symbol(channel.unit.strip()) or MISSING for channel in channels]
    common = ["", "[Common Infos]", "Codepage=UTF-8", f"DataFile={stem.name}_eeg.eeg"]
    header = [
        *("Brain Vision Data Exchange Header File Version 1.0", *common, f"MarkerFile={stem.name}_eeg.vmrk"),
        *("DataFormat=BINARY", "DataOrientation=MULTIPLEXED", f"NumberOfChannels={len(channels)}"),
        *(f"SamplingInterval={1e6 / rate!r}", "", "[Binary Infos]", "BinaryFormat=IEEE_FLOAT_32"),
        *("", "[Channel Infos]"),
    ]
    for number, (name, unit) in enumerate(zip(names, units, strict=True), 1):
        header.append(f"Ch{number}={_escape_field(name)},,1,{'µV' if unit == 'uV' else _escape_field(unit)}")
    markers = ["Brain Vision Data Exchange Marker File, Version 1.0", *common, "", "[Marker Infos]"]
    inside = sorted(row for row in (*events, *gaps) if 0 <= round(row.onset * rate) < slot_count)
    for number, row in enumerate(inside, 1):
        span = f"{round(row.onset * rate) + 1},{max(round(row.duration * rate), 1)}"
        marker_type = "Bad Interval" if row.event_type == "gap" else "Comment"
        markers.append(f"Mk{number}={marker_type},{_escape_field(row.trial_type)},{span},0")
    for suffix, lines in ("vhdr", header), ("vmrk", markers):
        Path(f"{stem}_eeg.{suffix}").write_text("\n".join(lines) + "\n", "utf-8", "replace")
    types = list(map(_get_channel_type, channels))
    write_table(
        Path(f"{stem}_channels.tsv"), [("name", "type", "units"), *zip(names, types, units, strict=True)]
    )
    fields = {"SamplingFrequency": rate, "EEGChannelCount": types.count("EEG"), "RecordingType": "continuous"}
    unknown = dict.fromkeys(("EEGReference", "PowerLineFrequency", "SoftwareFilters"), MISSING)
    write_json(Path(f"{stem}_eeg.json"), metadata | fields | unknown)
    return gaps
