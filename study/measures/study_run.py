"""Runs a measuring function over a study's recordings, and checks the options against what they hold."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Protocol

from ...core.errors import InputError, format_suggestion
from ...daemon.config.loader import load_config
from ..data.corrections import matches_channel
from ..data.manifest import StudyFlight
from ..execution.sessions import Sessions
from ..study import Study
from .options import SignalOptions
from .signal import Column

log = logging.getLogger(__name__)

FLIGHT_COLUMNS = [
    Column("participant", "", "From the manifest, the recording or a sub- name.", is_measure=False),
    Column("file", "", "The recording's path, relative to the study.", is_measure=False),
]


class _RecordingOutput(Protocol):
    @property
    def warnings(self) -> list[str]: ...
    @property
    def channels(self) -> list[tuple[str, str]]: ...


def map_recordings[T: _RecordingOutput](
    study: Study, sessions: Sessions, function: Callable[..., T], options: SignalOptions
) -> list[tuple[StudyFlight, T]]:
    """Return each usable flight with `function(session, sources, options)`, and log those that are left out."""
    sources = load_config(options.config).sources if options.config else None
    outputs = study.runner.map(partial(function, sources=sources, options=options), sessions, "Measuring")
    study.runner.report_exclusions(outputs)
    for flight, output in outputs:
        for warning in output.warnings:
            log.warning("%s: %s", flight.path, warning)
    check_channels_exist("--channel", options.channel or (), [output for _, output in outputs])
    return outputs


def check_channels_exist(flag: str, keys: Iterable[str], outputs: Sequence[_RecordingOutput]) -> None:
    """Raise `InputError` for one of `keys` that names no channel of any recording."""
    channels = dict.fromkeys(pair for output in outputs for pair in output.channels)
    for key in keys:
        if not any(matches_channel(key, *pair) for pair in channels):
            hint = format_suggestion(key, (name for _, name in channels))
            raise InputError(f"{flag}: no recording has a numeric channel {key!r}. {hint}")


def get_flight_cells(study: Study, flight: StudyFlight) -> dict[str, str]:
    """Return the cells of `FLIGHT_COLUMNS`."""
    directory = study.path if study.path.is_dir() else study.path.parent
    path = flight.path.relative_to(directory) if flight.path.is_relative_to(directory) else flight.path
    return {"participant": flight.participant, "file": str(path)}


def describe_columns(columns: Iterable[Column]) -> dict[str, dict[str, str]]:
    """Return the data dictionary of `columns`: by name, each one's `unit` and `description`."""
    return {column.name: {"unit": column.unit, "description": column.description} for column in columns}
