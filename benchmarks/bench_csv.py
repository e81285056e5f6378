"""Opening a CSV file and reading every sample, against `pandas.read_csv`, in CPU time.

pandas is told the separator and the decimal mark. It leaves dates as text, while pilotd converts them.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import compare_with_peers

from pilotd.drivers.files.formats import open_recording

NARROW = {"row_count": 900_000, "channel_count": 3}
SHAPES = {
    "3 channels, 4 decimals": NARROW,
    "32 channels, 17 digits": {"row_count": 60_000, "channel_count": 32, "number_format": "%.17g"},
    "256 channels, integers": {"row_count": 30_000, "channel_count": 256, "number_format": "%d"},
    "3 channels and events": NARROW | {"labels": ["gear"] + [""] * 999},
    "3 channels and a label on every row": NARROW | {"labels": ["climb"] * 500 + ["cruise"] * 500},
    "every cell quoted": NARROW | {"quote": '"'},
    "spaces as separators": NARROW | {"separator": " "},
    "semicolons, decimal commas and CRLF": NARROW | {"separator": ";", "decimal": ",", "newline": "\r\n"},
    "ISO dates as the time": NARROW | {"minute_format": "%Y-%m-%dT%H:%M:"},
    "day-first dates as the time": NARROW | {"minute_format": "%d/%m/%Y %H:%M:"},
}
RATE, PERIOD_ROWS = 250, 1000


def write_table(
    path,
    row_count,
    channel_count,
    number_format="%.4f",
    labels=(),
    quote="",
    separator=",",
    decimal=".",
    newline="\n",
    minute_format="",
):
    """Write synthetic noise. It and the column of `labels` repeat after `PERIOD_ROWS` rows."""
    values = np.random.default_rng(0).normal(size=(PERIOD_ROWS, channel_count)) * (
        1000 if number_format == "%d" else 1
    )
    delimiter = quote + separator + quote
    cells = [
        delimiter.join([*(number_format % value for value in row), *labels[index : index + 1]])
        for index, row in enumerate(values)
    ]
    times = (f"{n / RATE:.3f}" for n in range(row_count))
    if minute_format:
        minutes = (
            pd.date_range("2024-01-31 23:50", periods=row_count // RATE // 60 + 1, freq="min")
            .strftime(minute_format)
            .tolist()
        )
        times = (f"{minutes[n // RATE // 60]}{n / RATE % 60:06.3f}" for n in range(row_count))
    names = ["time", *(f"c{n}" for n in range(channel_count)), *["event"] * bool(labels)]
    rows = [
        delimiter.join(names),
        *(f"{time}{delimiter}{cells[n % PERIOD_ROWS]}" for n, time in enumerate(times)),
    ]
    text = "".join(f"{quote}{row}{quote}\n" for row in rows)
    path.write_text(text.replace(".", decimal), newline=newline)


def read_all_samples(path):
    return sum(len(timestamps) for track in open_recording(path).tracks for timestamps, _ in track.blocks())


def measure_rows():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "flight.csv")
        for name, shape in SHAPES.items():
            write_table(path, **shape)
            options = {"sep": shape.get("separator", ","), "decimal": shape.get("decimal", ".")}
            read, peers = partial(read_all_samples, path), {"pandas": partial(pd.read_csv, path, **options)}
            yield compare_with_peers(f"Read CSV: {name}", read, peers, 1, rounds=3, clock=time.process_time)
