"""The columns that each encoding gets. A model file stores its own, so changing these affects only new models.

Absolute levels are omitted where they depend on the sensor or its fit, or drift through a session.
"""

from collections.abc import Sequence

from ....models.multiscale.recipe import ColumnSettings, Encoding, Statistic

HORIZONS = (10.0, 30.0, 90.0)
"""In seconds, for every model."""
SHORT_HORIZONS = {True: (0.3, 1.0, 3.0), False: (2.0, 5.0)}
"""In seconds, for forecasts, by whether the signal has several samples a second."""
RESOLUTIONS: dict[Encoding, float] = dict.fromkeys(
    ("heart", "breathing", "skin", "pupil", "bands", "control"), 1e-3
)
"""A control's is on its scale of -1 to 1. The other series are logarithms, so theirs is a relative change."""

_VARIATION: tuple[Statistic, ...] = ("spread", "relative_spread", "travel")
_STATISTICS: dict[tuple[Encoding, str], tuple[Statistic, ...]] = {
    ("heart", "rate"): ("level", "score", *_VARIATION, "relative_travel", "trend"),
    ("heart", "variability"): ("level", "low", "travel"),
    ("breathing", "rate"): ("mean", "score", "spread", "relative_spread"),
    ("breathing", "depth"): ("travel",),
    ("skin", ""): ("score", "above_floor", "high", "rise", "trend"),
    ("bands", ""): ("mean", "level"),
    ("gaze", ""): ("level", "score", "spread", "relative_travel"),
    ("pupil", ""): ("level", "score", "low", "high"),
    ("control", ""): ("mean", "score", *_VARIATION, "low", "high"),
    ("value", ""): ("mean", "score", *_VARIATION, "trend", "low", "high"),
}
"""By encoding and series. An empty name stands for each series."""


def choose_features(
    encoding: Encoding, series: Sequence[str], *, is_forecast: bool, is_fast: bool
) -> tuple[ColumnSettings, ...]:
    """Return the columns of the `series` of one signal. `is_fast` says that it has several samples a second."""
    columns = []
    for name in series:
        is_fraction = encoding == "gaze" and name not in ("x", "y")
        statistics = (
            ("mean",) if is_fraction else _STATISTICS.get((encoding, name)) or _STATISTICS[encoding, ""]
        )
        # The recent past matters more to a forecast, and dwell over every horizon would double the columns.
        columns += _combine(name, statistics, HORIZONS[: 1 if is_forecast and is_fraction else None])
        if is_forecast and is_fraction:
            columns += _combine(name, statistics, SHORT_HORIZONS[is_fast], is_fast)
        elif is_forecast:
            columns += _choose_forecast_features(encoding, name, is_fast)
    return tuple(columns)


def _choose_forecast_features(encoding: Encoding, series: str, is_fast: bool) -> list[ColumnSettings]:
    if encoding == "pupil":
        return _combine(series, ("level", "trend"), SHORT_HORIZONS[is_fast][-2:], is_fast)
    if encoding not in ("control", "gaze", "value"):
        return []
    statistics: tuple[Statistic, ...] = ("offset", "range", "travel")
    if encoding == "gaze":
        statistics = ("mean", "offset", "spread")
    columns = _combine(series, ("last",), (0.0,), True)
    columns += _combine(series, statistics, SHORT_HORIZONS[is_fast], is_fast)
    if encoding == "control":
        columns += _combine(series, ("magnitude",), (0.0,), True)
        columns += _combine(series, ("unchanged", "unmoved"), (30.0,), is_fast)
        columns += _combine(series, ("changing", "moving", "range"), HORIZONS)
    return columns


def _combine(
    series: str, statistics: Sequence[Statistic], horizons: Sequence[float], is_fine: bool = False
) -> list[ColumnSettings]:
    return [
        ColumnSettings(series, statistic, horizon, is_fine)
        for horizon in horizons
        for statistic in statistics
    ]
