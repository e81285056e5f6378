"""Tells continuous ratings from the numeric codes of classes."""

import math
import re
from collections.abc import Iterable

from ...core.errors import InputError
from ..options import NumericTask

MAX_CODE_COUNT = 20
"""More distinct whole numbers than this are ratings."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.IGNORECASE)


def parse_label_value(label: str) -> float:
    """Return the number in `label`, which may have a decimal comma, or NaN if it is not a number."""
    return float(label.replace(",", ".")) if _NUMBER.fullmatch(label.strip()) else math.nan


def is_regression(labels: Iterable[str], task: NumericTask | None) -> bool:
    """Return whether `labels` are continuous values: as `task` says, or else judged by the labels.

    Raise `InputError` if they are, and one of them is not a number.
    """
    values = {label: parse_label_value(label) for label in labels if label}
    texts = sorted(label for label, value in values.items() if math.isnan(value))
    numbers = {value for value in values.values() if not math.isnan(value)}
    is_continuous = len(numbers) > MAX_CODE_COUNT or not all(number.is_integer() for number in numbers)
    if task == NumericTask.CLASSIFICATION or not (task or (is_continuous and len(numbers) > len(texts))):
        return False
    if texts:
        remedy = "Remove or correct that label, or give --task classification."
        raise InputError(f"A regression needs numeric labels, but one label is {texts[0]!r}. {remedy}")
    return True
