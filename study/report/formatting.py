"""The formats of numbers, dates and names in the debrief."""

import re
from datetime import datetime


def format_percent(fraction: float) -> str:
    """Return `fraction` as a percentage. A value that would round to 0% or 100% is "<1%" or ">99%"."""
    if 1e-6 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-6 else f"{fraction:.0%}"


def format_duration(seconds: float) -> str:
    """Return `seconds` as M:SS, or as H:MM:SS from one hour."""
    minutes, rest = divmod(round(abs(seconds)), 60)
    text = f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"
    return f"-{text}" if seconds < -0.5 else text


def format_date(time: datetime) -> str:
    """Return `time` in its own time zone, as in "Friday 8 January 2027, 14:05"."""
    return f"{time:%A} {time.day} {time:%B %Y, %H:%M}"


def format_name(identifier: str) -> str:
    """Return an `identifier` such as "vertical_speed" or "heart.rate" as words."""
    return re.sub(r"(?<=[^\W_])_(?=[^\W_])|(?<=[a-z])\.(?=[a-z])", " ", identifier)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
