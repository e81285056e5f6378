"""Compares the texts of markers with what the user typed."""

import fnmatch
from collections.abc import Iterable


def normalize_text(text: str) -> str:
    """Return `text` in a form that is equal for any letter case and spacing."""
    return " ".join(text.split()).casefold()


def matches_pattern(pattern: str, text: str) -> bool:
    """Return whether `text` matches `pattern` in any letter case. Only `*` and `?` are wildcards."""
    return fnmatch.fnmatchcase(normalize_text(text), normalize_text(pattern).replace("[", "[[]"))


def find_label(patterns: Iterable[tuple[str, str | None]], text: str) -> str:
    """Return the label of the first of `patterns` that `text` matches, or "". A label of None stands for `text`."""
    label = next((label for pattern, label in patterns if matches_pattern(pattern, text)), "")
    return " ".join((text if label is None else label).split())
