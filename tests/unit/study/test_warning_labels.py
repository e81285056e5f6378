"""Warnings' spans and labels from markers, in training and live. The gaze is synthetic."""

import random
from collections import Counter
from pathlib import Path

import pytest
from harness import MemorySink, make_recording

from pilotd.bus.warning_markers import WarningMatcher
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.replay.samples import SampleReplay
from pilotd.daemon.replay.track_mapping import map_all_tracks
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.drivers.synthetic.pilot import create_marker_track
from pilotd.models.file import load_model
from pilotd.models.perception.warning_tracker import WarningMarkers
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.execution.sessions import FlightSession
from pilotd.study.methods.perception.recordings import read_recorded_trials

RUN = 'presenter:{"seconds":5}'


def create_recording(markers, seconds):
    gaze = generate_gaze_flight(seconds, 0, 60, [])[0].tracks[0]
    return make_recording(gaze, create_marker_track("Marks", "mark", markers))


def read_labels(recording):
    counts, session = Counter(), FlightSession(StudyFlight(recording.path, "a", []), recording)
    trials = read_recorded_trials([session], WarningMarkers(), None, excluded_counts=counts)
    return trials, counts


def replay_final_intents(recording):
    model, sink = load_model(Path(__file__).parents[2] / "stored/v2/seen.npz"), MemorySink()
    SampleReplay(recording.path, map_all_tracks(recording), {"seen": Deployment(model)}).run(sink)
    return [message for message in sink.get_messages("intent/") if message["final"]]


@pytest.mark.parametrize("sender", ["presenter", "presenter 0.2.0", "lab"])
@pytest.mark.parametrize(("duration", "delay"), [(5, 2), (20, 17)])
def test_each_acknowledgement_labels_the_warning_that_was_shown(sender, duration, delay):
    generator, onset = random.Random(0), 3.0
    markers = [] if sender == "lab" else [(1.0, f'presenter:{{"seconds":{duration}}}')]
    for index in range(4):
        announcement = f'warning-next:{{"id":"a-{index}","seconds":{duration}}}'
        markers += [(onset - 1, announcement)] * (sender == "presenter") + [(onset, "warning")]
        markers += [(onset + delay, "ack")] * (index % 2) + [(onset + duration + 0.02, "warning-end")]
        onset += duration + generator.uniform(3, 5)
    recording = create_recording(markers, onset)
    trials, counts = read_labels(recording)
    expected = [None, pytest.approx(delay)] * 2
    assert ([trial.acknowledged for trial in trials], counts) == (expected, {})
    assert [trial.perceived for trial in trials] == [False, True] * 2
    assert [trial.gaze.duration for trial in trials] == pytest.approx([min(duration, 15)] * 4, abs=0.03)
    if sender != "lab":
        intents = replay_final_intents(recording)
        assert [intent["acknowledged"] for intent in intents] == expected
        assert [intent.t - intent["onset"] for intent in intents] == pytest.approx([duration] * 4)
        assert len({intent["id"] for intent in intents}) == 4


def test_excluded_warnings_are_counted_and_never_missed():
    markers = [(1, RUN), (2, "warning"), (7, "warning-end"), (10, "warning"), (11, "presenter-hidden")]
    markers += [
        (15, "warning-end"),
        (20, "warning"),
        (30, "warning"),
        (31, "presenter-blur"),
        (35, "warning-end"),
    ]
    markers += [(36, "presenter-focus"), (37, 'warning-excluded:{"id":"a-9","reason":"undelivered"}')]
    recording = create_recording([*markers, (40, "warning")], 44.9)
    trials, counts = read_labels(recording)
    assert [trial.perceived for trial in trials] == [False]
    assert counts == {"hidden": 1, "cut off": 2, "shown without keyboard focus": 1, "not fully marked": 1}
    intents = replay_final_intents(recording)[1:4]
    assert [(m["label"], m["reason_code"]) for m in intents] == [
        (None, c) for c in ("hidden", "cut_off", "unfocused")
    ]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ("warning warning ack", [2, None]),
        ("warning:a warning:b ack", [2, None]),
        ("warning:a warning:b ack:b ack:b", [None, 1]),
        ("warning:a warning:a ack:a", [None, 1]),
        ("warning:a ack:pilot", [1]),
        ("warning:a warning:b warning-end:a ack", [None, 2]),
        ("warning warning-end ack", [None]),
        ("warning presenter:x warning-next:{} warning-excluded:1 ack", [4]),
    ],
)
def test_markers_of_other_senders_are_matched(texts, expected):
    matcher = WarningMatcher()
    for t, text in enumerate(texts.split()):
        for _ in range(2):  # A marker that is also an operation arrives twice.
            matcher.add_marker(t, text)
    assert list(map(matcher.get_acknowledgement, matcher.warnings)) == expected
