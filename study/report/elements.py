"""The HTML elements that sections share. htpy escapes plain strings, so a user's text cannot become markup."""

from collections.abc import Iterable, Sequence
from itertools import compress

import htpy as h

from .formatting import format_percent
from .section import Tone
from .traces import BoundedLog


def render_table(headings: Sequence[str], rows: Iterable[Sequence[h.Node]], class_: str = "") -> h.Node:
    """Return a table with one cell for each item of each row. A column without any content is omitted."""
    rows = list(rows)
    is_used = [any(row[column] for row in rows) for column in range(len(headings))]
    head = h.tr[[h.th[heading] for heading in compress(headings, is_used)]]
    body = [h.tr[[h.td[cell] for cell in compress(row, is_used)]] for row in rows]
    return h.table(class_=class_)[h.thead[head], h.tbody[body]] if rows else None


def render_note(text: str) -> h.Node:
    """Return a paragraph in small type."""
    return h.p(".note")[text]


def render_overflow_note(log: BoundedLog) -> h.Node:
    """Return a note on how many rows `log` has dropped, or None if it has dropped none."""
    if dropped_count := log.total_count - len(log.rows):
        return render_note(f"{dropped_count:,} later ones are not listed; pilotd replay --out gives all.")
    return None


def render_badge(text: str, tone: Tone = "") -> h.Node:
    """Return `text` as an outlined inline label."""
    return h.span(class_=["badge", tone])[text]


def render_bar(fraction: float) -> h.Node:
    """Return a horizontal bar filled to `fraction` (0 to 1), followed by the percentage."""
    return h.span(".bar")[h.i(style=f"width:{min(max(fraction, 0), 1):.0%}")], format_percent(fraction)
