"""`replay --verify` on synthetic recordings from this and other versions."""

import gzip
import re

import numpy as np
import pytest
from harness import MemorySink, make_stream, run_cli

from pilotd.bus.streams import TEXT
from pilotd.bus.topics import parse_header
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import IdleWatermark, ResetBaseline
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import (
    ENGINE_VERSION,
    EngineSetup,
    RecordingEnd,
    RecordingStart,
    SoftwareVersion,
)
from pilotd.daemon.recording.journal_reader import JournalReader
from pilotd.daemon.replay.exact import ExactReplay
from pilotd.daemon.replay.factory import create_player
from pilotd.daemon.replay.reanalysis import Reanalysis
from pilotd.daemon.replay.verify import verify_results
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.models.file import load_model
from pilotd.models.procedures.library import Procedure
from pilotd.models.procedures.model import ProcedureFile, ProcedureModel

INSTALLED = SoftwareVersion.get_installed()
OTHER_PACKAGE = INSTALLED._replace(package="0.0.1")
NEWER_ENGINE = INSTALLED._replace(engine=ENGINE_VERSION + 1)


def write_recording(path, *, time_error=0.0, watermark_delay=0.1, earlier_operation=None, **setup_fields):
    """Record two presses with a baseline reset between them. Stored results are `time_error` seconds late."""
    settings = {"panel": SourceSettings(as_operations=True)}
    model = ProcedureModel.from_file(ProcedureFile({"start": Procedure(["battery", "fuel", "starter"])}))
    sink = MemorySink()
    engine = Engine(settings, {"sop": Deployment(model)}, sink)
    inputs = [("panel", Opened(make_stream("panel", "marker", 0, dtype=TEXT)))]
    if earlier_operation:  # It precedes the recording, so only the snapshot reflects it.
        engine.feed_input(*inputs[0])
        engine.feed_input("panel", Samples(np.array([100.0]), np.array([[earlier_operation]], object)))
        engine.feed_input("sop", IdleWatermark(100.1))
        sink.messages.clear()
    entries = [("", RecordingStart({})), ("", EngineSetup.from_engine(engine)._replace(**setup_fields))]
    for t, operation in ((101.0, "battery"), (102.0, "fuel")):
        inputs += [
            ("sop", ResetBaseline()),
            ("panel", Samples(np.array([t]), np.array([[operation]], object))),
        ]
        inputs += [("sop", IdleWatermark(t + 0.1))]
    for name, item in inputs:
        engine.feed_input(name, item)
        entries.append(
            (name, IdleWatermark(item.t - 0.1 + watermark_delay) if isinstance(item, IdleWatermark) else item)
        )
    entries += [
        (message.topic, parse_header(message.topic, {**message.header, "t": message.t + time_error}))
        for message in sink.messages
    ]
    encoder = RecordingEncoder(settings)
    path.write_bytes(
        encoder.encode([(103.0, *entry) for entry in [*entries, ("", RecordingEnd())]], 103.0)
        + encoder.encode_footers()
    )
    return open_recording(path)


def verify_recording(recording, models=None):
    """Return the type of the chosen player, whether verification passed, and its text."""
    player = create_player(recording, None, models or {})
    verdict = verify_results(player, recording)
    return type(player), verdict.passed, "\n".join(verdict.lines)


@pytest.mark.parametrize(
    ("written_by", "time_error", "player_type", "passed", "text"),
    [
        (INSTALLED, 0.0, ExactReplay, True, "All 6 recorded results are reproduced exactly"),
        (INSTALLED, 0.25, ExactReplay, False, "First difference"),
        (OTHER_PACKAGE, 0.0, ExactReplay, True, "All 6 recorded results are reproduced exactly"),
        (OTHER_PACKAGE, 0.25, ExactReplay, True, "t: median difference 0.25, largest 0.25"),
        (NEWER_ENGINE, 0.25, Reanalysis, True, "6 of 6 recorded results were matched"),
    ],
)
def test_a_difference_fails_only_within_a_version(
    tmp_path, written_by, time_error, player_type, passed, text
):
    outcome = verify_recording(
        write_recording(tmp_path / "a.xdf", written_by=written_by, time_error=time_error)
    )
    assert outcome[:2] == (player_type, passed)
    assert text in outcome[2]
    assert (f"Recorded by {written_by}, replayed by {INSTALLED}." in outcome[2]) == (written_by != INSTALLED)


def test_a_recording_from_mid_run_verifies_only_through_its_snapshot(tmp_path):
    recording = write_recording(tmp_path / "a.xdf", earlier_operation="starter")
    player_type, passed, text = verify_recording(recording)
    assert (player_type, passed) == (ExactReplay, True)
    assert "All 6 recorded results are reproduced exactly" in text
    assert not verify_results(Reanalysis(JournalReader(recording)), recording).passed


def test_an_invalid_snapshot_is_reported_and_analysed_again(tmp_path, caplog):
    assert verify_recording(write_recording(tmp_path / "a.xdf", snapshot={}))[0] is Reanalysis
    assert "Cannot restore its snapshot" in caplog.messages[0]
    assert "analysed again" in caplog.messages[1]
    assert "warm up" not in caplog.text


def test_an_operation_dated_after_its_watermark_precedes_the_next_baseline_reset(tmp_path):
    recording = write_recording(tmp_path / "a.xdf", written_by=NEWER_ENGINE, watermark_delay=-0.1)
    _, _, text = verify_recording(recording)
    assert "intent/sop/: 2 matched, 0 only recorded, 0 only replayed\n  label: 2 of 2 agree\n6 of 6" in text


def test_the_command_names_both_versions_and_exits_with_0(v2):
    stdout = run_cli("replay", v2.path, "--verify").stdout
    assert stdout.startswith(f"Recorded by pilotd 0.2.0 (engine version 1), replayed by {INSTALLED}.")
    assert (
        "intent/procedures/: 16 matched, 0 only recorded, 0 only replayed\n  label: 16 of 16 agree" in stdout
    )
    assert "alert/procedures/stalled/ stalled: 0 matched, 3 only recorded" in stdout
    assert "of 862 recorded results were matched" in stdout
    assert "rmssd: median difference" in stdout


def test_other_models_fail_across_versions(v1):
    _, passed, text = verify_recording(
        open_recording(v1.path), {"intent": Deployment(load_model(v1.directory / "intent.npz"))}
    )
    assert not passed
    assert "The settings or models differ" in text


def test_truncation_passes_across_versions_but_a_lost_chunk_fails(v1, tmp_path):
    content, path = gzip.decompress(v1.path.read_bytes()), tmp_path / "changed.xdf"
    offset = content.index(b'"topic":"feature/ecg/","v":1,"seq":3,')
    path.write_bytes(content[:offset])
    player_type, passed, text = verify_recording(open_recording(path))
    assert (player_type, passed) == (Reanalysis, True)
    assert re.search(r"^[1-9]\d* of \d+ recorded results were matched", text, re.MULTILINE)
    path.write_bytes(content[:offset] + bytes(20_000) + content[offset + 20_000 :])
    _, passed, text = verify_recording(open_recording(path))
    assert not passed
    assert all(phrase in text for phrase in ("is damaged", "source 'ecg' lacks", "feature/ecg/ lacks"))


def test_an_unreadable_result_fails_across_versions(v1, tmp_path):
    path = tmp_path / "changed.xdf"
    path.write_bytes(gzip.decompress(v1.path.read_bytes()).replace(b'{"topic":"alert/', b'["topic":"alert/'))
    _, passed, text = verify_recording(open_recording(path))
    assert not passed
    assert "4 results are unreadable" in text


def test_a_file_cut_before_its_journal_has_nothing_to_compare(tmp_path):
    write_recording(path := tmp_path / "a.xdf")
    content = path.read_bytes()
    path.write_bytes(content[: content.index(b'"type":"begin"')])
    assert sum(track.sample_count for track in open_recording(path).tracks) == 3
    assert "cut before its first result" in run_cli("replay", path, "--verify").stdout
