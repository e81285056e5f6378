"""The verdict of `pilotd check`, from the health reports of an engine that is fed synthetic streams."""

import msgspec
import numpy as np
import pytest

from pilotd.bus.messages import HealthReport
from pilotd.bus.streams import PAUSE, TEXT, Channel, Stream
from pilotd.daemon.engine.deployment import Deployment
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.health import HealthTracker
from pilotd.daemon.engine.sinks import NullSink
from pilotd.daemon.runtime.preflight import compute_verdict
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.profiles.matching import apply_profiles
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.operations import Trigger

EEG = [Channel(name, type="EEG") for name in ("Fz", "Cz")]
GAZE = [Channel("gaze_x", "gaze", "degrees"), Channel("gaze_y", "gaze", "degrees")]
SIMULATOR = [
    Channel("altitude", "flight"),
    Channel("rudder", "control"),
    Channel("paused", "flight", type=PAUSE),
]


def check_stream(channels, rate, signals, settings=None, models=None, dtype="<f8", is_profiled=False):
    """Return the verdict's lines for an 8 s check. Each of `signals` is a constant or a function of time."""
    engine = Engine({"device": settings or SourceSettings()}, models or {}, NullSink())
    health, reports = HealthTracker(engine, 100.0), []
    stream = Stream("device", tuple(channels), rate, dtype)
    engine.feed_input("device", Opened(apply_profiles(stream) if is_profiled else stream))
    times = 100 + np.arange(8 * rate) / (rate or 1)
    for now in 100.5 + np.arange(16) / 2:
        if len(t := times[(times >= now - 0.5) & (times < now)]):
            values = [signal(t) if callable(signal) else np.full(len(t), float(signal)) for signal in signals]
            engine.feed_input("device", Samples(t, np.column_stack(values)))
        health.update_states(float(now))
        reports.append(
            msgspec.json.decode(msgspec.json.encode(health.create_report(float(now))), type=HealthReport)
        )
    verdict = compute_verdict(reports)
    return {key: "\n".join(lines["device"]) for key, lines in verdict.items() if isinstance(lines, dict)}


def generate_pulse(t):
    """Return zeros, except between two reports."""
    return 1.0 * (abs(t - 103.2) < 0.05)


@pytest.mark.parametrize(
    ("channels", "rate", "signals", "names"),
    [
        (EEG, 250, [0, 0], "Fz, Cz"),
        (EEG, 250, [-187500, 12], "Fz, Cz"),
        ([Channel("nSeq"), Channel("RAW1")], 100, [np.sqrt, 0], "RAW1"),
        ([*EEG, Channel("AccX")], 250, [0, 0, np.sin], "Fz, Cz"),
        ([*EEG, Channel("code", "marker")], 250, [0, 0, generate_pulse], "Fz, Cz"),
        ([Channel("temperature")], 4, [0], "temperature"),
        ([*GAZE, Channel("frame")], 60, [3, 4, np.sqrt], "gaze_x, gaze_y"),
        (SIMULATOR, 20, [0, 0, 0], "altitude"),
    ],
)
def test_dead_stream_is_a_no_go(channels, rate, signals, names):
    assert check_stream(channels, rate, signals)["problems"].startswith(f"{names}: it has not changed")


@pytest.mark.parametrize(
    ("channels", "rate", "signals", "expected"),
    [
        ([Channel("x", "control"), Channel("hat")], 60, [0, 0], "x: constant for 8 s. Operate it"),
        ([Channel("x", "control")], 0, [], "sent 0 samples in 8 s"),
        ([Channel("code", "marker")], 100, [0], "code: constant"),
        (SIMULATOR, 20, [0, 0, 1], "since it is paused"),
        (SIMULATOR, 20, [13, 0, 0], "altitude: constant"),
        ([Channel("EDA", "eda", "uS")], 32, [5], "--seconds 70"),
        ([Channel("temperature")], 4, [33.5], "temperature: constant"),
        (EEG, 250, [generate_pulse, 0], "Cz: constant"),
    ],
)
def test_stream_at_rest_is_go_but_not_checked(channels, rate, signals, expected):
    lines = check_stream(channels, rate, signals)
    assert lines["problems"] == ""
    assert expected in lines["not_checked"]


def test_silent_marker_stream_and_switch_panel_are_go():
    lines = check_stream([Channel("cue")], 0, [], dtype=TEXT)
    assert (lines["problems"], lines["analysed"]) == ("", "cue: marker events")
    settings = SourceSettings(operations={"gear": Trigger(channel="a", above=0.5)})
    lines = check_stream([Channel("a"), Channel("b")], 50, [0, 0], settings)
    assert (lines["problems"], lines["analysed"]) == ("", "a: operations")


def test_channel_that_a_profile_excludes_is_not_called_unknown():
    lines = check_stream(
        [Channel("PPG_A13"), Channel("PPG_IBI"), Channel("Aux")], 32, [np.sin] * 3, is_profiled=True
    )
    assert lines["recorded_only"].splitlines() == [
        "PPG_IBI: its device profile only records it",
        "Aux: no known kind",
    ]


def test_each_channel_is_analysed_or_recorded_only(model):
    channels = [
        Channel("EDA", "eda", "uS"),
        Channel("ECG", "ecg"),
        Channel("AccX"),
        Channel("roll", "flight"),
    ]
    lines = check_stream(channels, 32, [5, np.sin, np.sin, np.sin], models={"intent": Deployment(model)})
    assert lines["analysed"] == "EDA: skin conductance, model intent"
    assert lines["recorded_only"].splitlines() == [
        "ECG: ecg needs at least 50 Hz, and the stream has 32 Hz",
        "AccX: no known kind",
        "roll: flight, which no stage or model reads",
    ]
