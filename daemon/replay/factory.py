"""Chooses between exact replay, reanalysis along the journal, and analysis of the samples alone."""

import logging
from collections.abc import Mapping

from ...core.errors import InputError
from ...drivers.files.recording import Recording
from ..config.loader import DaemonConfig
from ..engine.deployment import BUILT_IN_SOURCES, Deployment
from ..recording.journal import ENGINE_VERSION, EngineSetup
from ..recording.journal_reader import JournalReader
from .exact import ExactReplay
from .journal_replay import JournalReplay
from .reanalysis import Reanalysis
from .samples import SampleReplay
from .track_mapping import TrackAssignment, map_all_tracks, map_configured_tracks

log = logging.getLogger(__name__)

RecordingPlayer = SampleReplay | JournalReplay


def map_tracks(recording: Recording, config: DaemonConfig | None) -> dict[str, TrackAssignment]:
    """Return the track and settings of each source: those that `config` names, or else all."""
    return map_configured_tracks(recording, config.sources) if config else map_all_tracks(recording)


def create_player(
    recording: Recording, config: DaemonConfig | None, models: Mapping[str, Deployment]
) -> RecordingPlayer:
    """Return the player for `recording`, and log a warning if a recording by pilotd cannot be replayed exactly.

    The journal is followed if `config` and `models` are absent or equal to the recorded ones: exactly within an
    engine version, and by reanalysis across versions. Otherwise only the samples are played.
    """
    if journal := JournalReader.from_recording(recording):
        if not recording.has_companions and _can_follow_journal(journal, config, models):
            return _create_journal_player(journal)
        log.warning("Analysing the samples afresh, so results may differ from the live ones.")
        if not (config or models):
            models = next(journal.read_setups()).models
    return SampleReplay(recording.path, map_tracks(recording, config), models)


def create_part_players(
    recording: Recording, config: DaemonConfig | None, models: Mapping[str, Deployment]
) -> list[tuple[RecordingPlayer, float]]:
    """Return players to run in turn, each with the seconds to add to its times.

    Where `create_player` would analyse the parts of an interrupted flight afresh, these follow each one's journal.
    """
    journal = JournalReader.from_recording(recording)
    parts = journal.list_parts() if journal else []
    has_only_parts = len(parts) == len(recording.companions) + 1
    if has_only_parts and all(_can_follow_journal(reader, config, models) for reader, _ in parts):
        return [(_create_journal_player(reader), time_shift) for reader, time_shift in parts]
    return [(create_player(recording, config, models), 0.0)]


def _can_follow_journal(
    journal: JournalReader, config: DaemonConfig | None, models: Mapping[str, Deployment]
) -> bool:
    matches = (_matches_setup(setup, config, models) for setup in journal.read_setups())
    return not journal.recording.kind_overrides and (not (config or models) or all(matches))


def _create_journal_player(journal: JournalReader) -> JournalReplay:
    reanalysis = Reanalysis(journal)
    if reanalysis.initial_setup.written_by.engine == ENGINE_VERSION:
        try:
            return ExactReplay(journal)
        except InputError as error:
            log.warning("%s: %s", journal.recording.path, error)
    log.warning("%s: %s", journal.recording.path, reanalysis.describe_origin())
    return reanalysis


def _matches_setup(setup: EngineSetup, config: DaemonConfig | None, models: Mapping[str, Deployment]) -> bool:
    sources = {name: settings for name, settings in setup.sources.items() if name not in BUILT_IN_SOURCES}
    if config and sources != {name: driver.strip_driver_fields() for name, driver in config.sources.items()}:
        return False
    matches = (deployment.is_equivalent_to(setup.models[name]) for name, deployment in models.items())
    return models.keys() == setup.models.keys() and all(matches)
