"""Parses durations, dates and times, and estimates the sampling rate of a time column."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import numpy as np

from .table import parse_number, split_words

SECONDS_PER_UNIT = {
    spelling: seconds
    for seconds, spellings in {
        1e-9: "ns nsec nanos nanoseconds",
        1e-6: "us \u03bcs usec micros microseconds",
        1e-3: "ms msec msecs millis millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "day days",
    }.items()
    for spelling in spellings.split()
}
SECONDS_PER_DAY = 86400.0
MAX_RATE_WINDOW = 10.0
"""Seconds. Over a longer window, randomly spaced events would also have a steady rate."""
MAX_RATE_ERROR = 0.02
"""The median relative deviation of the windows' rates, above which packets have no fixed rate."""

_EPOCH = datetime(1970, 1, 1)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_DATE_TIME = re.compile(
    r"(?:(?P<date>.{6,40}?)[T\s,_]+)?(?P<clock>\d+:[\d:.,]+)\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?(?:(?P<hours>[-+]\d\d):?(?P<minutes>\d\d)?)?",
    re.IGNORECASE,
)


def parse_time_unit(name: str, unit: str) -> float | None:
    """Return the seconds per unit that a column's `name` or `unit` states, as in "Time (ms)" or "t_sec"."""
    unit_words = [word for word in split_words(unit) + split_words(name)[::-1] if word in SECONDS_PER_UNIT]
    return SECONDS_PER_UNIT[unit_words[0]] if unit_words else None


def parse_duration(cell: str, decimal: str = "", unit: float = 1.0) -> float:
    """Return seconds from a number of `unit` seconds, "90 s", "2 min", m:ss or h:mm:ss; NaN if missing."""
    if clock := _CLOCK.fullmatch(cell):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if (suffix := re.search(r"(?<=\d)\s*([^\W\d]+)$", cell)) and suffix[1].casefold() in SECONDS_PER_UNIT:
        cell, unit = cell[: suffix.start()], SECONDS_PER_UNIT[suffix[1].casefold()]
    return parse_number(cell, decimal) * unit


class DateTimeParser:
    """Converts successive dates and times of day to seconds. A date without a zone counts as UTC."""

    def __init__(self) -> None:
        self._date = ""
        self._ordinals: dict[str, int] = {}
        self._midnight = 0.0
        self._time_of_day = 0.0

    def parse_timestamp(self, cell: str) -> float:
        """Return the Unix time of `cell`, or without a date the seconds since the first midnight."""
        return float(self.parse_timestamps(cell, None))

    def parse_timestamps(self, cell: str, seconds: np.ndarray | None) -> np.ndarray | float:
        """Like `parse_timestamp`, for copies of `cell` that have `seconds` as the last field of its h:mm:ss.

        `seconds` are below 60 with up to 9 decimals, and begin with that of `cell`. `None` parses `cell` alone.
        """
        if cell[4:5] == "-":
            with suppress(ValueError):
                return _parse_iso_timestamps(cell, seconds)
        parts = _DATE_TIME.fullmatch(cell)
        if not parts or not _CLOCK.fullmatch(parts["clock"]):
            raise ValueError(f"{cell[:60]!r} is not a time")
        has_two_fields = parts["clock"].count(":") == 1
        lacks_seconds = has_two_fields and (parts["date"] or parts["half"])
        if seconds is None:
            clock = parse_duration(parts["clock"]) * (60 if lacks_seconds else 1)
        else:
            clock = parse_duration(f"{parts['clock'].rpartition(':')[0]}:0") + seconds
        if parts["half"]:
            clock = clock % (SECONDS_PER_DAY / 2) + SECONDS_PER_DAY / 2 * (parts["half"] in "pP")
        if parts["date"]:
            self._advance_date(parts["date"])
        else:
            cycle = 3600 if has_two_fields and not parts["half"] else SECONDS_PER_DAY
            first, last = clock[[0, -1]].tolist() if isinstance(clock, np.ndarray) else (clock, clock)
            if self._time_of_day < cycle and self._time_of_day - first > 0.75 * cycle:
                self._midnight += cycle
            self._time_of_day = last
        hours = parts["hours"] or "+0"
        return self._midnight + clock - int(hours) * 3600 - int(hours[0] + (parts["minutes"] or "0")) * 60

    def _advance_date(self, text: str) -> None:
        if text == self._date:
            return
        ordinals = _parse_date(text)
        if previous := self._ordinals:
            steps = {order: day - previous[order] for order, day in ordinals.items() if order in previous}
            # The order in which the date advances by one day is the right one.
            if len(set(steps.values())) > 1:
                steps = {order: step for order, step in steps.items() if step == 1}
            if not steps:
                raise ValueError(f"the order of day and month in {text!r} is unclear")
            ordinals = {order: ordinals[order] for order in steps}
            self._midnight += next(iter(steps.values())) * SECONDS_PER_DAY
        else:
            self._midnight = (next(iter(ordinals.values())) - _EPOCH.toordinal()) * SECONDS_PER_DAY
        self._date, self._ordinals = text, ordinals


def _parse_iso_timestamps(cell: str, seconds: np.ndarray | None) -> np.ndarray | float:
    """Like `DateTimeParser.parse_timestamps`, for ISO 8601. Times are truncated to microseconds."""
    date_time = datetime.fromisoformat(cell)
    elapsed = date_time - (_EPOCH.replace(tzinfo=UTC) if date_time.tzinfo else _EPOCH)
    if seconds is None:
        return elapsed.total_seconds()
    start, microseconds = (
        elapsed // timedelta(microseconds=1),
        np.rint(seconds * 1e9).astype(np.int64) // 1000,
    )
    # Past 2**53, only Python's integers divide with a single rounding.
    return (
        start + (microseconds - microseconds[0]).astype(np.int64 if abs(start) < 1 << 52 else object)
    ) / 10**6


def _parse_date(text: str) -> dict[str, int]:
    """Return the ordinal of the date `text` under each valid order of its fields, such as "dmy"."""
    parts = [int(part) for part in re.findall(r"\d+", text)]
    orders = ("dmy", "mdy", "ymd")
    if month := next((index for index, name in enumerate(MONTHS, 1) if name in text.lower()), None):
        parts.insert(1, month)
        orders = ("dmy", "ymd")
    ordinals = {}
    for order in orders:
        with suppress(ValueError, OverflowError):
            part = dict(zip(order, parts, strict=True))
            ordinals[order] = date(part["y"] + 2000 * (part["y"] < 100), part["m"], part["d"]).toordinal()
    if not ordinals:
        raise ValueError(f"{text!r} is not a date")
    return ordinals


def estimate_rate(timestamps: np.ndarray) -> float:
    """Return the rate in Hz of `timestamps` (seconds) despite gaps, jitter and packets; 0 if they are irregular."""
    return _estimate_packet_rate(timestamps) or _estimate_row_rate(timestamps)


def _estimate_packet_rate(timestamps: np.ndarray) -> float:
    """Return the rate of samples that were timestamped on arrival in packets; 0 for any other spacing.

    It is the typical rate over windows of a few seconds, since stalls, a backlog and losses affect only some.
    """
    if len(steps := np.abs(np.diff(timestamps))) < 40:
        return 0.0
    mean_step = steps.clip(max=np.sort(steps)[-10]).mean()  # Long pauses must not raise it.
    packet_ends = np.flatnonzero(steps > 0.25 * mean_step)
    # Rounding also gives rows equal timestamps, but then the usual step is also the smallest.
    has_packets = 0 < len(packet_ends) < 0.55 * len(steps)
    if not has_packets or np.median(steps[packet_ends]) < 1.01 * steps[steps > 0].min():
        return 0.0
    estimates = []
    for packet_count in (4, 8, 16, 32, 64):
        starts, ends = packet_ends[:-packet_count], packet_ends[packet_count:]
        durations = timestamps[ends] - timestamps[starts]
        if len(durations) >= 3 * packet_count and 0 < np.median(durations) <= MAX_RATE_WINDOW:
            periods = durations / (ends - starts)
            errors = np.abs(periods / np.median(periods) - 1)
            estimates.append((np.median(errors), 1 / periods[errors <= 3 * np.median(errors)].mean()))
    error, rate = map(float, min(estimates, default=(math.inf, 0.0)))
    if error > MAX_RATE_ERROR:
        return 0.0
    return round(rate, 0) if abs(round(rate) / rate - 1) <= max(error, 0.002) else float(f"{rate:.4g}")


def _estimate_row_rate(timestamps: np.ndarray) -> float:
    """Return the rate from the steps between consecutive timestamps; 0 if they are irregular."""
    # Rounding can give several samples one timestamp, so measure between the rows where it changes.
    changes = np.flatnonzero(np.diff(timestamps, prepend=-math.inf) != 0)
    if len(changes) > 2 and changes[1] > 1:
        changes = changes[1:]
    steps, counts = np.diff(timestamps[changes]), np.diff(changes)
    median_step = float(np.median(steps)) if len(steps) else 0.0
    if median_step <= 0 or steps[steps > 0].min() >= 3.5 * median_step:
        return 0.0

    def fit_line(step_mask: np.ndarray) -> tuple[float, float]:
        fitted_counts, fitted_steps = counts[step_mask], steps[step_mask]
        rate = fitted_counts.sum() / fitted_steps.sum()
        residuals = np.cumsum(fitted_steps - fitted_counts / rate)
        return float(rate), float(residuals.max(initial=0) - residuals.min(initial=0))

    # Many long steps are rounding or jitter, not lost samples, if the timestamps stay near a line.
    step_mask = (steps < 3.5 * median_step) & (steps > 0)
    rate, deviation = fit_line(step_mask)
    max_deviation = median_step * (1.5 + 0.5 * math.sqrt(np.count_nonzero(~step_mask)))
    long_step_count = np.count_nonzero(steps[step_mask] > 1.75 * median_step)
    if long_step_count < 10 or deviation > max_deviation or step_mask.mean() < 0.8:
        wide_mask, step_mask = step_mask, (steps < 1.75 * median_step) & (steps > 0)
        if np.mean(step_mask & (steps > 0.45 * median_step)) < 0.75:
            return 0.0
        if (step_mask != wide_mask).any():
            rate, deviation = fit_line(step_mask)
    gap_count = np.count_nonzero(~step_mask)
    if gap_count >= 10 and steps[step_mask].sum() < 0.2 * steps.sum():  # Stamped on arrival, in bursts.
        return 0.0
    if counts.max() > 1:  # Shared timestamps have no finer resolution than their step.
        deviation = max(deviation, median_step)
    uncertainty = rate * min(2 * deviation * math.sqrt(1 + gap_count) / steps[step_mask].sum() + 1e-6, 0.02)
    rounded = (round(rate, digits) for digits in (-3, 0, 1))
    round_rates = (value for value in rounded if abs(rate - value) <= uncertainty)
    return next(round_rates, float(f"{rate:.6g}"))
