"""Device profiles: the built-in table, a lab's own, and their precedence."""

import json

import msgspec
import numpy as np
import pytest
from harness import MemorySink, run_cli
from senders import SENDERS, create_sent_stream

from pilotd.bus.streams import PAUSE, Stream
from pilotd.core.errors import InputError
from pilotd.core.toml_settings import build_settings
from pilotd.daemon.engine.engine import Engine
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.xdf.writer import encode_stream_header
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.profiles.matching import apply_profiles
from pilotd.drivers.profiles.summary import list_stream_notes
from pilotd.drivers.settings import SourceSettings
from pilotd.drivers.simulator.quantities import build_columns
from pilotd.dsp.kinds.registry import is_event_driven
from pilotd.dsp.operations import OperationDetector, Trigger, TriggerRange
from pilotd.dsp.quality.checker import PAUSED, QualityChecker
from pilotd.dsp.units import UnitConverter
from pilotd.models.procedures.rules import Rule, RuleChecker
from pilotd.models.recognizer import Chunk
from pilotd.models.windowed.binding import bind_signal, compute_input_gain
from pilotd.models.windowed.recipe import SignalSettings
from pilotd.study.grading.reading import ExerciseSelection, read_exercises


def resolve_channels(stream, **table):
    """Return the channels of `stream` in column order, with the source's configuration `table`."""
    channels = build_settings(SourceSettings, table, "source").resolve_channels(apply_profiles(stream))
    return [channel for _, channel in sorted(channels.items())]


def convert_row(channels, row):
    return UnitConverter(channels).process(np.array([row], float))[0].tolist()


def run_engine(stream, values, rate, **table):
    """Return the sink of an engine that got `values`, shape (samples, channels), at `rate` Hz."""
    engine = Engine({"a": build_settings(SourceSettings, table, "source")}, {}, sink := MemorySink())
    engine.feed_input("a", Opened(apply_profiles(stream)))
    assert not engine.sources["a"].config_error
    timestamps = 100 + np.arange(len(values)) / rate
    engine.feed_input("a", Samples(timestamps, np.asarray(values, stream.dtype)))
    return sink


def list_events(sink, kind):
    return [message for message in sink.get_messages("event/a/") if message["kind"] == kind]


def write_table(path, header, rows, separator=","):
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]) + "\n")
    return path


@pytest.mark.parametrize(
    ("sender", "profile", "kinds"),
    [
        ("neon", "Pupil Labs Neon", "gaze " * 16),
        ("relay_neon", "Pupil Labs Neon", "gaze gaze"),
        ("relay_invisible", "Pupil Invisible", "gaze gaze"),
        ("pupil_gaze", "Pupil Core gaze", "gaze " * 7),
        ("pupillometry", "Pupil Core pupillometry", "other " * 7),
        ("pupil_fixations", "Pupil Core fixations", "other " * 7),
        ("tobii_pro", "Tobii Pro connector", "gaze " * 6),
        ("titta", "Tobii Pro SDK", "gaze " * 3),
        ("titta_positioning", "Titta positioning", "other " * 3),
        ("stream_engine", "Tobii Stream Engine", "gaze gaze"),
        ("gazepoint", "Gazepoint", "gaze gaze other other other gaze"),
        ("gazepoint_best", "Gazepoint best point", "other " * 6 + "gaze " * 7),
        ("eyelink", "EyeLink", "gaze " * 10),
        ("polar_ecg", "Polar H10 ECG", "ecg"),
        ("polar_hr", "RRStreamer heart rate", "heart_rate"),
        ("polar_rr", "RRStreamer intervals", "rr"),
        ("opensignals", "OpenSignals", "other ecg eda resp other"),
        ("shimmer_gsr", "Shimmer", "other eda other ppg heart_rate other"),
        ("shimmer_exg", "Shimmer", "other ecg ecg ecg ecg"),
        ("cogpilot", "CogPilot", "eda ecg resp"),
        ("emotibit_eda", "EmotiBit EDA", "eda"),
        ("emotibit_hr", "EmotiBit heart rate", "heart_rate"),
        ("emotibit_ppg", "EmotiBit pulse wave", "ppg"),
        ("emotibit_scr", "EmotiBit skin responses", "other"),
        ("e4_gsr", "Empatica E4 EDA", "eda"),
        ("e4_bvp", "Empatica E4 pulse wave", "ppg"),
        ("e4_ibi", "Empatica E4 intervals", "rr"),
        ("zephyr_ecg", "Zephyr BioHarness", "ecg"),
        ("zephyr_resp", "Zephyr BioHarness", "resp"),
        ("zephyr_rtor", "Zephyr BioHarness", "other"),
        ("zephyr_summary", "Zephyr BioHarness", "heart_rate " + "other " * 6 + "breathing_rate"),
        ("openbci", "OpenBCI GUI", "eeg " * 8),
        ("muse", "Muse", "eeg eeg"),
        ("liveamp", "LiveAmp", "eeg ecg eda"),
        ("gamepad", "LSL Gamepad", "control " * 6),
        ("gamepad_events", "LSL Gamepad buttons", "marker other"),
        ("controller_axes", "LSL GameController", "control " * 4),
        ("xplane", "X-Plane datarefs", "control flight flight"),
    ],
)
def test_sender_gets_its_profile_and_kinds(sender, profile, kinds):
    assert apply_profiles(SENDERS[sender]).profile.names[0] == profile
    assert [channel.kind for channel in resolve_channels(SENDERS[sender])] == kinds.split()


def test_label_in_a_name_tag_is_read():
    assert SENDERS["polar_ecg"].channels[0].name == "ECG"


@pytest.mark.parametrize(("sender", "interval"), [("polar_rr", 800), ("e4_ibi", 0.8)])
def test_interval_stream_gives_a_heart_rate_and_no_markers(sender, interval):
    sink = run_engine(SENDERS[sender], np.full((16, 1), interval), 1.25)
    assert sink.get_messages("feature/a/")[-1]["rate"] == pytest.approx(75)
    assert not list_events(sink, "marker")


@pytest.mark.parametrize(
    "label", ["hr_confidence", "GSR range", "ecgNoise", "resp amplitude||resp", "ECG SQI"]
)
def test_auxiliary_column_is_not_guessed_as_a_signal(label):
    channels = resolve_channels(create_sent_stream("rig", "", 100, [label, "ECG"]))
    assert [channel.kind for channel in channels] == ["other", "ecg"]


def test_stream_recorded_without_a_profile_keeps_its_kinds_and_units():
    channels = list(SourceSettings().resolve_channels(SENDERS["shimmer_gsr"]).values())
    assert [channel.kind for channel in channels[:3]] == ["eda"] * 3
    assert (channels[0].unit, channels[0].reciprocal) == ("kOhms", False)


LAB_TABLE = """
version = 1
[[profile]]
name = "Lab amplifier"
match = { name = "Shimmer.*" }
channels.PPG_A13 = { kind = "resp", name = "belt", role = "chest", unit = "cm", scale = 2, offset = 1 }
"""


def test_lab_profile_precedes_built_in_ones_and_is_stored_with_the_stream(tmp_path, monkeypatch):
    (tmp_path / "lab.toml").write_text(LAB_TABLE)
    monkeypatch.setenv("PILOTD_PROFILES", str(tmp_path / "lab.toml"))
    stored = msgspec.json.encode(apply_profiles(SENDERS["shimmer_gsr"]))
    monkeypatch.setenv("PILOTD_PROFILES", "")
    stream = msgspec.json.decode(stored, type=Stream)
    assert stream.profile.names == ("Lab amplifier", "Shimmer")
    belt = resolve_channels(stream)[3]
    assert (belt.name, belt.kind, belt.role, belt.unit) == ("belt", "resp", "chest", "cm")
    assert convert_row([belt], [3]) == [7]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "Upgrade pilotd"),
        ("version = 1", 'Version = "2"\nnew_key = 0', "Upgrade pilotd"),
        ("version = 1", 'version = "one"', "version = 'one' does not fit"),
        ("version = 1", "", "version is missing"),
        ("Shimmer.*", "Shimmer(", "not a regular expression"),
        ('name = "Shimmer.*"', "", "every stream"),
        ('"resp"', '"breath"', "'breath' is not known"),
        ('role = "chest"', 'quantity = "speed"', "quantity 'speed' is not known"),
    ],
)
def test_invalid_table_is_an_error_that_names_the_file(tmp_path, monkeypatch, old, new, message):
    (tmp_path / "lab.toml").write_text(LAB_TABLE.replace(old, new))
    monkeypatch.setenv("PILOTD_PROFILES", str(tmp_path / "lab.toml"))
    with pytest.raises(InputError, match=rf"lab\.toml.*{message}"):
        apply_profiles(SENDERS["muse"])


def test_quoted_version_is_accepted(tmp_path, monkeypatch):
    (tmp_path / "lab.toml").write_text(LAB_TABLE.replace("version = 1", 'version = "1"'))
    monkeypatch.setenv("PILOTD_PROFILES", str(tmp_path / "lab.toml"))
    assert "belt" in [channel.name for channel in resolve_channels(SENDERS["shimmer_gsr"])]


def test_configuration_overrides_a_profile():
    assert resolve_channels(SENDERS["polar_rr"], kind="marker")[0].kind == "marker"
    for key in ("altitude", "sim/flightmodel/position/elevation"):
        channel = resolve_channels(SENDERS["xplane"], channels={key: {"unit": "m"}})[1]
        assert (channel.name, channel.unit, channel.scale) == ("altitude", "m", 1)
    channels = resolve_channels(SENDERS["shimmer_gsr"], channels={"GSR_Skin_Resistance": "eda"})
    assert [channel.kind for channel in channels[:2]] == ["eda", "other"]
    assert convert_row(channels[:1], [200]) == pytest.approx([5])


@pytest.mark.parametrize(
    ("label", "raw", "table"),
    [
        ("GSR|kOhms", 200, {}),
        ("EDA|Ohm", 200_000, {}),
        ("EDA|MΩ", 0.2, {}),
        ("Skin resistance|kiloohm", 200, {}),
        ("gsr_kohm", 200, {}),
        ("gsrMOhms", 0.2, {}),
        ("A1", 100, {"channels": {"A1": {"kind": "eda", "unit": "kOhm", "scale": 2}}}),
        ("GSR|kOhms", 5, {"channels": {"GSR": {"unit": "uS"}}}),
    ],
)
def test_skin_resistance_becomes_conductance(label, raw, table):
    channels = resolve_channels(create_sent_stream("rig", "", 50, [label]), **table)
    assert (channels[0].kind, channels[0].unit) == ("eda", "uS")
    assert convert_row(channels, [raw]) == pytest.approx([5])


def test_resistance_without_a_unit_is_not_analysed_and_has_a_note():
    stream = apply_profiles(create_sent_stream("rig", "", 50, ["GSR resistance"]))
    assert stream.channels[0].kind == "other"
    assert "no known unit" in list_stream_notes(stream)[0]


@pytest.mark.parametrize(
    "header",
    [
        "Time (s),GSR (kOhms),Temperature",
        "Time (s),S1_GSR_Skin_Resistance_CAL (kOhms),S1_GSR_Skin_Conductance_CAL (uS)",
        "Time (s),DataReliability,EA",
    ],
)
def test_file_gives_one_skin_response_at_its_peak(tmp_path, header):
    times = np.arange(1500) / 50
    conductance = 5 + np.exp(-(((times - 15) / np.where(times < 15, 1, 3)) ** 2)) + times / 1e3
    path = write_table(
        tmp_path / "skin.csv", header, zip(times, 1000 / conductance, conductance, strict=True)
    )
    run_cli("replay", path, "--out", tmp_path / "out.jsonl")
    messages = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    responses = [(item["t"], item["amplitude"]) for item in messages if "amplitude" in item]
    assert responses == [pytest.approx((15, 1), abs=0.4)]


def simulate_saccades(sender, columns, points, constants, **table):
    """Return the sink after gaze alternates between two `points`. `constants` holds other values by column."""
    stream = SENDERS[sender]
    rate = stream.rate or 120
    times = np.arange(round(3 * rate)) / rate
    values = np.zeros((len(times), len(stream.channels)))
    values[:, list(constants)] = list(constants.values())
    fraction = np.interp(times, [1, 1.04, 2, 2.04], [0, 1, 1, 0])[:, None]
    values[:, columns] = (1 - fraction) * points[0] + fraction * points[1]
    return run_engine(stream, values, rate, **table)


CENTRE_TO_RIGHT = np.array([[0.5, 0.5], [0.75, 0.5]])
SCREEN = {"gaze": {"size": [40, 30], "distance": 80}}


@pytest.mark.parametrize(
    ("sender", "columns", "size", "constants", "table", "amplitude"),
    [
        ("neon", [0, 1], (1600, 1200), {}, {}, 25.75),
        ("neon", [0, 1], (1600, 1200), {}, {"gaze": {"field_of_view": [80, 60]}}, 20),
        ("neon", [0, 1], (1600, 1200), {}, {"gaze": {"frame": "surface", "units": "pixels"}}, None),
        ("relay_neon", [0, 1], (1600, 1200), {}, {}, 25.75),
        ("relay_invisible", [0, 1], (1088, 1080), {}, {}, 20.5),
        ("pupil_gaze", [1, 2], 1, {0: 1}, {}, None),
        ("tobii_pro", [0, 1], 1, {}, {}, None),
        ("tobii_pro", [0, 1], 1, {}, SCREEN, 7.125),
        ("titta", [0, 1], 1, {2: 1}, {}, None),
        ("stream_engine", [0, 1], 1, {}, {}, None),
        ("gazepoint", [0, 1], 1, {5: 1}, SCREEN, 7.125),
        ("gazepoint_best", [6, 7], 1, {8: 1}, SCREEN, 7.125),
        ("eyelink", [2, 3], (1024, 768), {6: 32, 7: 32}, {}, 8),
        ("eyelink", [0, 1], (1024, 768), {}, {}, None),
    ],
)
def test_saccades_have_degrees_only_with_geometry(sender, columns, size, constants, table, amplitude):
    sink = simulate_saccades(sender, columns, CENTRE_TO_RIGHT * size, constants, **table)
    expected = amplitude and pytest.approx(amplitude, rel=0.03)
    assert [event["amplitude"] for event in list_events(sink, "saccade")] == [expected] * 2


def test_gaze_without_geometry_gives_fixations_and_dwell():
    sink = simulate_saccades(
        "tobii_pro", [0, 1], CENTRE_TO_RIGHT, {}, gaze={"areas": {"map": [0.7, 0, 1, 1]}}
    )
    fixations = [(event["x"], event["y"], event["area"]) for event in list_events(sink, "fixation")]
    assert fixations == [(None, None, None), (None, None, "map")]
    assert sink.get_messages("feature/a/")[1]["dwell"]["map"] == pytest.approx(0.5, abs=0.05)


def test_gazepoint_validity_flag_excludes_samples():
    assert not list_events(simulate_saccades("gazepoint", [0, 1], CENTRE_TO_RIGHT, {5: 0}), "fixation")


@pytest.mark.parametrize(
    ("sender", "keys"),
    [
        ("neon", []),
        ("tobii_pro", ["size", "distance"]),
        ("pupil_gaze", ["field_of_view"]),
        ("eyelink", ["pixels"]),
    ],
)
def test_notes_list_the_missing_geometry_keys(sender, keys):
    notes = list_stream_notes(apply_profiles(SENDERS[sender]))
    assert [note.split()[0] for note in notes[1:]] == [f"gaze.{key}" for key in keys]


def test_gaze_stream_without_events_states_the_cause(caplog):
    stream = create_sent_stream("Unlabelled tracker", "Gaze", 0, 2)
    run_engine(stream, np.ones((5, 2)), 100)
    (note,) = list_stream_notes(apply_profiles(stream))
    assert "no channels known as the x and y" in note
    assert note in caplog.text


@pytest.mark.parametrize(
    ("header", "size", "suffix"),
    [
        ("world_index,norm_pos_x,norm_pos_y,base_data", 1, ["1.5-0 1.6-1"]),
        ("Pupil diameter left,Gaze point X,Gaze point Y,Sensor", 1000, ["Eye Tracker"]),
        ("ValidityLeft,GazePointXLeft,GazePointYLeft,PupilValidityLeft", 1000, [1]),
        ("confidence,x_norm,y_norm,x_scaled", 1, [1]),
    ],
)
def test_eye_tracker_export_gives_saccades_and_no_markers(tmp_path, header, size, suffix):
    rows = [[i / 100, 1, size * (0.3 + 0.3 * (i // 100 % 2)), size / 2, *suffix] for i in range(300)]
    path = write_table(tmp_path / "export.csv", f"time [s],{header}", rows)
    run_cli("replay", path, "--out", tmp_path / "out.jsonl")
    kinds = [json.loads(line).get("kind") for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert (kinds.count("saccade"), kinds.count("marker")) == (2, 0)


def test_gamepad_events_become_button_events_and_operations():
    sink = run_engine(SENDERS["gamepad_events"], [[0, 1], [0, 0]], 2, operations={"gear": {"marker": 0}})
    events = [(event["kind"], event["label"]) for event in sink.get_messages("event/a/")]
    assert events == [("button", "0"), ("operation", "gear"), ("button", "0")]
    assert [event["pressed"] for event in list_events(sink, "button")] == [True, False]


def test_datarefs_over_lsl_equal_the_xplane_driver_channels():
    columns = build_columns("xplane", {})
    channels = resolve_channels(create_sent_stream("XPlaneData", "", 20, [column.path for column in columns]))
    for channel, (_, expected) in zip(channels, columns, strict=True):
        assert channel.scale == pytest.approx(expected.scale)
        # The driver merges `replay` into `paused`.
        expected_type = PAUSE if expected.name == "replay" else expected.type
        assert channel == msgspec.structs.replace(expected, scale=channel.scale, type=expected_type)


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_replay_dataref_invalidates_samples_and_suppresses_operations(order):
    labels = ["sim/cockpit2/controls/gear_handle_down", "sim/time/is_in_replay", "sim/time/paused"]
    stream = apply_profiles(create_sent_stream("XPlaneData", "", 0, [labels[column] for column in order]))
    rows = [[0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 1, 0], [0, 0, 0], [0, 1, 1], [0, 0, 0], [1, 0, 0]]
    values = np.array(rows, float)[:, order]
    sink = run_engine(stream, values, 20, operations={"gear": {"channel": "gear"}})
    assert [event["label"] for event in sink.get_messages("event/a/")] == ["paused", "resumed"] * 2 + ["gear"]
    checker = QualityChecker(resolve_channels(stream), 0)
    flags, _ = checker.process(np.arange(8) / 20, np.zeros(8, np.uint16), values)
    assert np.flatnonzero(flags[:, 0] & PAUSED).tolist() == [1, 2, 3, 5]


def test_exported_simulator_log_keeps_its_pause_channel():
    assert resolve_channels(create_sent_stream("log", "", 10, ["airspeed|kt", "paused"]))[1].type == PAUSE


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (
            ["_Vind,_kias", "_roll,__deg", "_elev,yoke1", "alpha,__deg"],
            ["airspeed flight kt", "roll flight deg", "pitch_control control ", "alpha,__deg flight "],
        ),
        (["Vind|kias", "alt|ftagl"], ["airspeed flight kt", "height flight ft"]),
        (
            ["AltMSL|ft msl", "IAS", "VSpd|fpm", "HDG|deg"],
            ["altitude flight ft", "airspeed flight kt", "vertical_speed flight ft/min", "HDG flight deg"],
        ),
        (["steering", "Throttle", "brake"], ["steering control ", "throttle control ", "brake control "]),
        (["pitch|deg", "roll|deg"], ["pitch other deg", "roll other deg"]),
        (["airspeed", "Altitude|furlong"], ["airspeed flight ", "Altitude flight furlong"]),
    ],
)
def test_log_columns_get_the_common_names_and_units(labels, expected):
    channels = resolve_channels(create_sent_stream("log", "", 10, labels))
    assert [f"{channel.name} {channel.kind} {channel.unit}" for channel in channels] == expected


def test_info_and_grading_read_a_log_in_the_common_names_and_units(tmp_path):
    rows = [[i, 304.8, 90 + i, i] for i in range(30)]
    path = write_table(tmp_path / "log.csv", "time [s],AltMSL [m],IAS [kt],Roll [deg]", rows)
    assert "profile Garmin flight log\n  'altitude' (flight, ft)" in run_cli("info", path).stdout
    # A selection may still use the file's labels.
    (exercise,) = read_exercises(path, ExerciseSelection(parameters=("AltMSL", "airspeed"), when="IAS > 99"))
    assert list(exercise.parameters) == ["altitude", "airspeed"]
    assert exercise.values[:, 0] == pytest.approx(1000)
    assert open_recording(path, kinds={"airspeed": "other"}).tracks[0].stream.channels[1].kind == "other"


@pytest.mark.parametrize("sender", ["gamepad_events", "emotibit_scr", "pupil_fixations"])
def test_sender_of_events_has_no_stale_timeout(sender):
    assert is_event_driven(SourceSettings().assign_kinds(apply_profiles(SENDERS[sender])))


def test_export_named_like_the_neon_stream_keeps_its_degrees(tmp_path):
    angles = np.interp(np.arange(400), [200, 208], [0, 10])
    rows = [[i / 200, 800 + 15 * angle, 600, 1, angle, 0] for i, angle in enumerate(angles)]
    header = "time [s],gaze x [px],gaze y [px],worn,azimuth [deg],elevation [deg]"
    run_cli("replay", write_table(tmp_path / "p1_neon_gaze.csv", header, rows), "--out", tmp_path / "o.jsonl")
    messages = [json.loads(line) for line in (tmp_path / "o.jsonl").read_text().splitlines()]
    assert [item["amplitude"] for item in messages if "amplitude" in item] == [pytest.approx(10, rel=0.05)]


def test_ignored_columns_do_not_drop_a_marker_stream(tmp_path):
    markers = create_sent_stream("Method", "Markers", 0, 1, "string")
    chunks = [encode_stream_header(1, SENDERS["pupillometry"]), encode_stream_header(2, markers)]
    (tmp_path / "a.xdf").write_bytes(b"".join([b"XDF:", *chunks]))
    assert len(open_recording(tmp_path / "a.xdf").tracks) == 2


def test_configured_resistance_beside_a_conductance_keeps_the_profile_unit():
    stream = create_sent_stream("Shimmer_1", "", 50, ["GSR_Skin_Resistance", "GSR_Skin_Conductance"])
    assert convert_row(resolve_channels(stream, kind="eda"), [200, 5]) == pytest.approx([5, 5])


def test_model_binds_a_renamed_channel_by_its_sent_label():
    sent = create_sent_stream("log", "", 50, ["Rudder", "Throttle|%"])
    streams = {"log": SourceSettings().assign_kinds(apply_profiles(sent))}
    assert bind_signal(SignalSettings("a", "control", 32, "Rudder"), streams, None) == ("log", 0)
    with pytest.raises(InputError, match="No Throttle control"):
        bind_signal(SignalSettings("a", "control", 32, "Throttle"), streams, None)
    streams = {"sim": SourceSettings().assign_kinds(apply_profiles(SENDERS["xplane"]))}
    choice = "sim.sim/joystick/yoke_roll_ratio"
    assert bind_signal(SignalSettings("a", "control", 32), streams, choice) == ("sim", 0)


def test_rule_binds_a_renamed_channel_by_its_sent_label():
    stream = SourceSettings().assign_kinds(
        apply_profiles(create_sent_stream("log", "", 1, ["AltMSL", "IAS"]))
    )
    checker = RuleChecker({"slow": Rule({"IAS": TriggerRange(below=50), "altitude": TriggerRange(above=9)})})
    assert not checker.bind_channels({"log": stream})
    assert checker.columns == {"log": {"IAS": 1, "altitude": 0}}


def test_table_named_like_a_zephyr_stream_keeps_its_guessed_kind():
    assert resolve_channels(create_sent_stream("ZephyrECG", "", 250, ["EcgWaveform"]))[0].kind == "ecg"


def test_model_trained_on_percentages_receives_percentages():
    stream = SourceSettings().assign_kinds(apply_profiles(create_sent_stream("log", "", 50, ["throttle|%"])))
    (channel,) = stream.channels
    gain = compute_input_gain(SignalSettings("a", "control", 32, "throttle", "%"), channel)
    assert (channel.scale, gain) == (0.01, 100)


@pytest.mark.parametrize(
    ("key", "expected_row"), [("sim/flightmodel/position/elevation", 2), ("altitude", 1)]
)
def test_threshold_is_in_the_unit_that_its_channel_name_implies(key, expected_row):
    sent = create_sent_stream("sim", "", 1, ["sim/flightmodel/position/elevation"])
    stream = SourceSettings().assign_kinds(apply_profiles(sent))
    times, feet = np.arange(3.0), np.array([[0.0], [200], [400]]) * stream.channels[0].scale
    detector = OperationDetector(stream, {"high": Trigger(channel=key, above=300)})
    assert [row for row, _ in detector.process(times, feet)] == [expected_row]
    checker = RuleChecker({"high": Rule({key: TriggerRange(above=300)})})
    assert not checker.bind_channels({"sim": stream})
    rows = checker.extract_values("sim", Chunk(times, feet, np.zeros((3, 1), np.uint16)))
    alerts = [alert for t, values in rows for alert in checker.check_values(t, "sim", values)]
    assert [alert.t for alert in alerts] == [expected_row]
