"""Reads the rate, names and units that a table of samples states above its header or data."""

import csv
import dataclasses
import re
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from ....bus.streams import MAX_RATE
from .table import TableLayout, open_table, parse_number, read_first_lines, split_unit

_RATE = re.compile(
    r"(?:sampl(?:e|ing)[ _]?(?:rate|freq(?:uency)?)|^\W*fs)[\s_]*[(\[]?(?P<heading_unit>k?hz)?[)\]]?[\s:=,;\"]+"
    r"(?P<number>\d+(?:[.,]\d+)?)\s*(?:(?P<unit>k?hz)|samples/s|sps|[\s,;\"]*$)",
    re.IGNORECASE,
)
_GARMIN_HEADER = re.compile(r'(^|[,;\t])[ "]{0,40}Lcl Date', re.IGNORECASE)
_LIST = re.compile(r"\W*(?P<key>labels|units)\s*(?::=|[:=])(?P<items>.*)", re.IGNORECASE)


def open_sample_table(path: Path) -> TableLayout:
    """Return the layout of `path`, with the names and units that the lines above its data give."""
    if any(_GARMIN_HEADER.search(line) for line in read_first_lines(path, 12)):
        return _add_garmin_units(open_table(path, ["lcldate", "lcltime"]))
    table = open_table(path)
    for match in filter(None, map(_LIST.match, table.preamble)):
        items = [item.strip() for item in re.split(r"[\t,;]", match["items"].strip())]
        items = items if len(items) == len(table.names) else match["items"].split()
        field = "names" if match["key"].casefold() == "labels" else "units"
        if len(items) == len(table.names) and not any(getattr(table, field)):
            table = dataclasses.replace(table, **{field: items})
    return table


def find_stated_rate(table: TableLayout) -> float | None:
    """Return the rate in Hz that the preamble of `table` states, or `None` unless it states exactly one."""
    rates = set()
    for match in filter(None, (_RATE.search(line[:500]) for line in table.preamble)):
        is_kilohertz = (match["unit"] or match["heading_unit"] or "").casefold() == "khz"
        with suppress(ValueError):
            rates.add(parse_number(match["number"], ".") * (1000 if is_kilohertz else 1))
    return rate if len(rates) == 1 and 0 < (rate := rates.pop()) <= MAX_RATE else None


def _add_garmin_units(table: TableLayout) -> TableLayout:
    """Apply the line above the header: a G1000's units, or a G3X's long names with units in brackets."""
    line = "".join(table.preamble[table.header_line - 2 : table.header_line - 1])[: csv.field_size_limit()]
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=table.separator), [])]
    # If only the rows below that line were rearranged, its cells no longer belong to their columns.
    date_cell = "".join(
        cell for cell, name in zip(cells, table.names, strict=False) if name.casefold() == "lcl date"
    )
    if "yyy-mm-dd" not in date_cell.casefold():
        return table
    cells = [cell.lstrip("# ") for cell in cells[: len(table.names)]]
    pairs = [split_unit(cell) if "(" in date_cell else ("", cell) for cell in cells]
    columns = list(zip_longest(table.names, pairs, fillvalue=("", "")))
    names = [str(name or long_name) for name, (long_name, _) in columns]
    return dataclasses.replace(table, names=names, units=[unit for _, (_, unit) in columns])
