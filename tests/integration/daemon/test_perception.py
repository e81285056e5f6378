"""Synthetic gaze and warnings through training, the engine and `pilotd run`. They test integration, not accuracy."""

import json
from pathlib import Path

import numpy as np
import pylsl
import pytest
import xdf_builder as xdf
from harness import (
    DaemonProcess,
    MemorySink,
    create_outlet,
    make_recording,
    make_stream,
    make_track,
    read_track,
    run_cli,
    run_cli_process,
    wait_until,
)
from unit.daemon.assertions import assert_exact_replay

from pilotd.bus.streams import TEXT
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.replay.track_mapping import TrackAssignment
from pilotd.drivers.settings import SourceSettings
from pilotd.drivers.synthetic.gaze import AREAS, generate_gaze_flight
from pilotd.dsp.gaze.channels import GazeSettings
from pilotd.models.file import load_model
from pilotd.models.perception.warning_tracker import WarningMarkers

WINDOW = 5
CONFIG = f"""
[sources.marks]
driver = "lsl"
name = "Warnings"

[sources.eyes]
driver = "lsl"
name = "Gaze"
kind = "gaze"

[sources.eyes.gaze]
x = "1"
y = "2"
pupil = "3"
units = "normalised"
areas.engine = {list(AREAS["engine"])}
areas.fuel = {{ box = {list(AREAS["fuel"])}, unscanned = 4 }}
"""
EYES = SourceSettings(gaze=GazeSettings(areas=AREAS))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("perception")
    for seed in range(4):
        (t, gaze), (timestamps, texts) = map(read_track, generate_gaze_flight(420, seed)[0].tracks)
        chunks = [
            xdf.encode_header(1, 3, 120, "double64", "Gaze"),
            xdf.encode_header(2, 1, 0, "string", "Warnings"),
        ]
        chunks += [
            xdf.encode_samples(1, t, gaze.astype(float)),
            xdf.encode_samples(2, timestamps, [[text.encode()] for (text,) in texts]),
        ]
        (directory / f"{seed}.xdf").write_bytes(xdf.FILE_HEADER + b"".join(chunks))
    (directory / "study.csv").write_text("file,participant\n" + "".join(f"{n}.xdf,P{n}\n" for n in range(4)))
    (directory / "lab.toml").write_text(CONFIG)
    options = ("--method", "drsn", "--config", "lab.toml", "--window", WINDOW)
    assert (
        "shrinkage network"
        in run_cli_process("train", "study.csv", *options, "-o", "seen.npz", cwd=directory).stdout
    )
    return directory


def create_three_warnings():
    """Return a perceived warning, a missed one, and that one again with tracking lost for half of it."""
    flight, warnings = generate_gaze_flight(200, 9)
    t, gaze = read_track(flight.tracks[0])
    perceived = next(warning for warning in warnings if warning[2])
    missed = next(warning for warning in warnings if not warning[2] and warning[1] == "fuel")
    parts = [gaze[t.searchsorted(onset - 2) :][: 8 * 120] for onset, *_ in (perceived, missed, missed)]
    values = np.concatenate(parts)
    values[19 * 120 : 22 * 120] = np.nan
    marks = [(2, f"warning:{perceived[1]}"), (2 + perceived[2] - perceived[0], "ACK"), (10, "Warning fuel")]
    return np.arange(len(values)) / 120, values, [*marks, (18, "warning:fuel")], flight.tracks[0].stream


def assert_verdicts(sink):
    finals = [message for message in sink.get_messages("intent/seen/") if message["final"]]
    assert [(message["label"], message.reason) for message in finals] == [
        ("perceived", None),
        ("missed", None),
        (None, "tracking lost"),
    ]
    (alert,) = sink.get_messages("alert/seen/missed/")
    assert (alert["area"], alert["onset"]) == ("fuel", finals[1]["onset"])
    first = next(message for message in sink.get_messages("intent/seen/") if message["label"] == "perceived")
    assert first.t - first["onset"] < finals[0]["acknowledged"] + 1


def replay_gaze(study, t, values, marks, stream, block=1000, settings=EYES):
    timestamps, texts = zip(*marks, strict=True)
    markers = make_track(make_stream("marks", "marker", 0, dtype=TEXT), timestamps, np.array(texts, object))
    parts = {
        "eyes": TrackAssignment(make_track(stream, t, values, block=block), settings),
        "marks": TrackAssignment(markers, SourceSettings()),
    }
    SampleReplay(make_recording().path, parts, {"seen": Deployment(load_model(study / "seen.npz"))}).run(
        sink := MemorySink()
    )
    return sink


def test_verdicts_do_not_depend_on_chunking(study):
    sink = replay_gaze(study, *create_three_warnings())
    assert_verdicts(sink)
    assert {message["kind"] for message in sink.get_messages("event/eyes/")} == {
        "fixation",
        "saccade",
        "blink",
    }
    assert replay_gaze(study, *create_three_warnings(), block=7).get_results() == sink.get_results()


def test_the_acknowledgement_does_not_change_the_verdict(study):
    t, values, marks, stream = create_three_warnings()
    scores = [
        [
            message["scores"]
            for message in replay_gaze(study, t, values, markers, stream).get_messages("intent/seen/")
        ]
        for markers in (marks, [mark for mark in marks if mark[1] != "ACK"])
    ]
    assert len(scores[0]) == 30
    assert scores[0] == scores[1]


@pytest.mark.parametrize("fault", ["silence", "flicker", "no areas"])
def test_a_warning_without_usable_gaze_is_invalid_and_not_missed(study, fault):
    t, values, marks, stream = create_three_warnings()
    if fault == "flicker":
        values[(t % 0.6 < 0.3)] = np.nan
    keep_mask = (t < 9) | (t > 23.5) | (fault != "silence")
    sink = replay_gaze(
        study,
        t[keep_mask],
        values[keep_mask],
        marks,
        stream,
        settings=SourceSettings() if fault == "no areas" else EYES,
    )
    finals = [message for message in sink.get_messages("intent/seen/") if message["final"]]
    assert [message.valid for message in finals[1:]] == [False, False]
    assert not sink.get_messages("alert/seen/")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("warning", (True, None)),
        (" WARNING:fuel ", (True, "fuel")),
        ("ack/fuel", (False, "fuel")),
        ("warnings", None),
    ],
)
def test_marker_texts_are_parsed(text, expected):
    assert WarningMarkers().parse_marker(text) == expected


def test_live_verdicts_wait_for_late_gaze_and_replay_exactly(study, tmp_path, close_on_teardown):
    t, values, marks, _ = create_three_warnings()
    eyes, markers = create_outlet("Gaze", 120, ("1", "2", "3")), create_outlet("Warnings", 0, dtype="string")
    config = f'{CONFIG}\n[models.seen]\nfile = "{study}/seen.npz"\nmax_lateness = 120'
    daemon = close_on_teardown(DaemonProcess(tmp_path, config))
    daemon.wait_for_state("marks", "ok")
    daemon.wait_for_report(lambda report: report["sources"]["eyes"]["channels"])
    wait_until(lambda: eyes.have_consumers() and markers.have_consumers())
    run_cli("record", "start")
    start = pylsl.local_clock()
    markers.push_chunk([[text] for _, text in marks], [start + timestamp for timestamp, _ in marks])
    wait_until(lambda: len(daemon.get_messages("event/marks/")) == len(marks))
    daemon.synchronize()  # The gaze is late by several polls, but by less than `max_lateness`.
    eyes.push_chunk(values, (start + t).tolist())
    wait_until(lambda: sum(message["final"] for message in daemon.get_messages("intent/seen/")) == 3)
    path = Path(json.loads(run_cli("record", "stop", "--json").stdout)["file"])
    daemon.synchronize()
    assert_verdicts(daemon)
    assert daemon.get_messages("alert/eyes/unscanned/")[0]["area"] == "fuel"
    verified = assert_exact_replay(path)
    assert "intent/seen/: 30 identical" in verified
    assert "alert/seen/missed/: 1 identical" in verified
