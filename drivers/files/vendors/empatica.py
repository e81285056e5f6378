"""Reads one CSV file of an Empatica E4 session. Timestamps are Unix times, so a session's files share a clock."""

import io
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from ....bus.streams import Channel, Stream
from ....core.errors import InputError
from ..recording import Recording, Track
from ..spool import TrackSpool, create_marker_stream
from ..unpacked_size import check_unpacked_size
from .signatures import E4_HEADER, E4_TAGS_TITLE, list_name_words
from .text import BLANK_CHARACTERS, read_line_blocks, read_row_blocks
from .tracks import spool_regular_blocks

_COUNTS_PER_G = 64
_SIGNALS = {
    "ACC": (32.0, tuple(Channel(f"ACC_{axis}", unit="g") for axis in "xyz")),
    "BVP": (64.0, (Channel("BVP", "ppg"),)),
    "EDA": (4.0, (Channel("EDA", "eda", "uS"),)),
    "HR": (1.0, (Channel("HR", "heart_rate", "bpm"),)),
    "TEMP": (4.0, (Channel("TEMP", unit="degC"),)),
}
"""The rate in Hz and the channels of each regular file, by its original name."""
_NAMES_BY_WORD = {"eda": "EDA", "gsr": "EDA", "temp": "TEMP", "temperature": "TEMP"}


def read_empatica(path: Path) -> Recording:
    """Return the one track of `path`, for which `is_e4_file` holds."""
    check_unpacked_size(path)
    warnings: list[str] = []
    _, lines = next(read_line_blocks(path), (1, []))
    text = "".join(lines)
    header = E4_HEADER.match(text)
    preamble = header or E4_TAGS_TITLE.match(text)
    assert preamble
    header_count = len(io.StringIO(preamble[0]).readlines())
    text = text[
        header.start("start") if header else preamble.end() :
    ]  # A title's punctuation is no evidence.
    separator = (header and header["separator"]) or ("\t" if "\t" in text else ";")
    # A spreadsheet in a decimal-comma locale writes no point. Quoted commas may be thousands separators.
    has_decimal_comma = separator != "," and "." not in text and '"' not in text
    if not (header and header["separator"]) and not has_decimal_comma and ";" not in text:
        separator = ","

    def read_rows(column_count: int, is_timed: bool) -> Iterator[np.ndarray]:
        def convert_line(line: str) -> str:
            if is_timed and not line.strip(BLANK_CHARACTERS):
                return separator.join(["nan"] * column_count)
            return line.rstrip(",\n").replace(",", ".") if has_decimal_comma else line

        converter = convert_line if is_timed or has_decimal_comma else None
        blocks = read_row_blocks(path, header_count, separator, column_count, warnings, converter)
        return _check_times(path, blocks, header_count + 1) if is_timed else blocks

    if not header:
        track = _create_tag_track(read_rows(1, is_timed=True))
    elif header["intervals"]:
        track = _create_interval_track(read_rows(2, is_timed=True), _parse_start_time(path, header["start"]))
    else:
        rate = float(header["rate"].replace(",", "."))
        stream = _identify_stream(path, rate, 3 if header["separator"] else 1, warnings)
        blocks = read_rows(len(stream.channels), is_timed=False)
        if stream.name == "ACC":
            blocks = (values / _COUNTS_PER_G for values in blocks)
        start_time = _parse_start_time(path, header["start"])
        track = spool_regular_blocks(path, blocks, stream.rate, start_time).create_track(stream)
    return Recording(path, "Empatica E4", [track], warnings)


def _parse_start_time(path: Path, text: str) -> float:
    if ":" not in text:
        if not re.fullmatch(r"\d{10}([.,]\d*)?|\d[.,]\d{9,}[eE].*", text):
            raise InputError(
                f"{path}: the start time {text!r} was reformatted, so it and the samples may be rounded. "
                "Use the original file."
            )
        return float(text.replace(",", "."))
    try:
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
    except ValueError:
        raise InputError(f"{path}: the start time {text!r} is not a date. Correct it.") from None


def _identify_stream(path: Path, rate: float, column_count: int, warnings: list[str]) -> Stream:
    """Return the stream that has `rate` and `column_count`. Only the file's name tells EDA from TEMP."""
    names = {name for name, signal in _SIGNALS.items() if (signal[0], len(signal[1])) == (rate, column_count)}
    if len(names) > 1:
        names &= {_NAMES_BY_WORD.get(word) for word in list_name_words(path)}
    if len(names) == 1:
        name = names.pop()
        return Stream(name, _SIGNALS[name][1], rate)
    warnings.append(
        f"its name does not say which {rate:g} Hz signal it holds, so it is not analysed. "
        "Restore its original name, such as EDA.csv or TEMP.csv."
    )
    return Stream("E4", tuple(Channel(str(column + 1)) for column in range(column_count)), rate)


def _check_times(path: Path, blocks: Iterator[np.ndarray], line_number: int) -> Iterator[np.ndarray]:
    """Yield `blocks`, which begin at `line_number`, without empty rows. Column 0 is a time that must not decrease."""
    previous_time = -np.inf
    for rows in blocks:
        indices = np.flatnonzero(~np.isnan(rows).all(axis=1))
        times = np.append(previous_time, rows[indices, 0])
        is_valid = np.isfinite(times[1:]) & (times[1:] >= times[:-1])
        if not is_valid.all():
            raise InputError(
                f"{path}, line {line_number + indices[is_valid.argmin()]}: the time is missing or goes back. "
                "Keep each session in its own file."
            )
        previous_time, line_number = times[-1], line_number + len(rows)
        yield rows[indices]


def _create_interval_track(blocks: Iterator[np.ndarray], start_time: float) -> Track:
    spool = TrackSpool()
    for rows in blocks:
        spool.append(start_time + rows[:, 0], rows[:, 1:])
    return spool.create_track(Stream("IBI", (Channel("IBI", "rr", "s"),), 0.0))


def _create_tag_track(blocks: Iterator[np.ndarray]) -> Track:
    spool = TrackSpool()
    for rows in blocks:
        spool.append(rows[:, 0], np.full(len(rows), "tag", object))
    return spool.create_track(create_marker_stream("tags"))
