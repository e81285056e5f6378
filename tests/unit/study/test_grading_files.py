"""Reading exercises from files, the library's directory and cache, and `pilotd grade`."""

import json

import numpy as np
import pytest
from harness import MemorySink, make_recording, make_stream, make_track, run_cli

from pilotd.bus.messages import HeartFeature
from pilotd.core.errors import InputError
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.recording.encoder import RecordingEncoder
from pilotd.daemon.recording.journal import EngineSetup, RecordingStart
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.study.grading import ExerciseSelection, Library, exercise_of, index, read_exercises, store
from pilotd.study.grading.angles import detect_period
from pilotd.study.grading.labels import (
    TaskAttempt,
    count_task_transitions,
    read_labels,
    select_normal_labels,
    suggest_next_task,
)
from pilotd.study.grading.reading import get_feature_values


def write_log(path, seed, speed_offset=0.0, markers=None):
    rng, t = np.random.default_rng(seed), np.arange(200) / 2
    height, airspeed = (
        1000 - 10 * t + rng.normal(0, 5, 200),
        70 + rng.normal(0, 1, 200) + speed_offset * (t > 50),
    )
    rows = [f"{t[k]},{height[k]},{airspeed[k]},{(markers or {}).get(t[k], '')}" for k in range(200)]
    path.write_text("\n".join(["time,height,airspeed,marker", *rows]))
    return path


@pytest.fixture
def directory(tmp_path):
    for seed in range(10):
        write_log(tmp_path / f"{seed}.csv", seed)
    rows = [f"{seed}.csv,normal,Steady, well done" for seed in range(10)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,comment", *rows, ""]))
    return tmp_path


def test_markers_delimit_exercises_and_repeated_start_restarts(tmp_path):
    markers = {
        2: "start:a",
        10: "start:a",
        30: "end:a",
        40: "start:b",
        60: "end:b",
        70: "start:a",
        90: "end:a",
    }
    exercises = read_exercises(write_log(tmp_path / "f.csv", 0, markers=markers))
    assert [(exercise.name, exercise.times[0], exercise.times[-1]) for exercise in exercises] == [
        ("f.csv:a", 10, 30),
        ("f.csv:b", 40, 60),
        ("f.csv:a#2", 70, 90),
    ]


def test_when_and_last_select_the_span(tmp_path):
    path = write_log(tmp_path / "f.csv", 0)
    (exercise,) = read_exercises(
        path, ExerciseSelection(when="height < 500 and height >= 200", exclude=("HEI*",))
    )
    assert (exercise.parameters, *exercise.times[[0, -1]]) == (
        ("airspeed",),
        pytest.approx(50, abs=1),
        pytest.approx(80, abs=1),
    )
    assert read_exercises(path, ExerciseSelection(last=25))[0].times[0] == 74.5
    with pytest.raises(InputError, match="Did you mean 'height'"):
        read_exercises(path, ExerciseSelection(when="hieght < 5"))


def test_columns_are_resampled_and_invalid_features_interpolated():
    t = np.arange(101) / 10
    rates = [get_feature_values({"kind": "heart", "rate": rate})["heart.rate"] for rate in (60, None, 80)]
    exercise = exercise_of("x", {"heading": (t, (355 + t) % 360), "heart.rate": (t[::50], np.array(rates))})
    assert exercise.values == pytest.approx(np.column_stack([355 + t, 60 + 2 * t]))


@pytest.mark.parametrize(
    ("name", "values", "period"),
    [
        ("hding,__mag", [10, 20], 360),
        ("x", [170, 179, -178], 360),
        ("psi", [6.2, 0.1], 2 * np.pi),
        ("yaw_rate", [1, 2], 0),
        ("rpm", [0, 2400], 0),
    ],
)
def test_period_is_detected_from_name_or_wraparound(name, values, period):
    assert detect_period(name, "", np.array(values, float)) == period


def test_real_logs_load(data):
    cessna_path, xplane_path = sorted(data.glob("flight-logs-unlabelled/*.csv"))
    (cessna,), (xplane,) = read_exercises(cessna_path, ExerciseSelection(rate=1)), read_exercises(xplane_path)
    assert (cessna.values.shape, xplane.values.shape) == ((4467, 31), (1116, 12))


def test_invalid_files_are_reported_and_excluded(directory):
    (directory / "3.csv").write_bytes(b"\x00\x01 not a table")
    (directory / "4.csv").unlink()
    (directory / "5.csv").write_text("time,other\n" + "".join(f"{k},1\n" for k in range(20)))
    write_log(directory / "6.csv", 6, speed_offset=1e200)
    library = Library.load(directory)
    assert [sum(f"Left out {k}.csv" in text for text in library.warnings) for k in (3, 4, 5, 6)] == [1] * 4
    assert len(library.map().names) == 6


def test_cache_rereads_only_changed_files_and_recovers_from_corruption(directory, monkeypatch):
    flight = read_exercises(write_log(directory / "new.csv", 99, speed_offset=10))[0]
    expected, read_names = Library.load(directory).grade(flight), []
    monkeypatch.setattr(
        index, "read_exercises", lambda path, cut: read_names.append(path.name) or read_exercises(path, cut)
    )
    assert Library.load(directory).grade(flight) == expected
    index_path = directory / ".pilotd-index" / "index"
    index_path.write_bytes(index_path.read_bytes()[:-9] + b"different")
    assert (Library.load(directory).grade(flight), read_names) == (expected, [])
    write_log(directory / "2.csv", 42, speed_offset=10)
    assert (Library.load(directory).grade(flight).nearest.name, read_names) == ("2.csv", ["2.csv"])


def test_cache_drops_deleted_flights_even_if_the_rebuild_fails(directory):
    Library.load(directory)
    (directory / "2.csv").unlink()
    Library.load(directory)
    assert len(list(directory.glob(".pilotd-index/*.curves"))) == 9
    for path in directory.glob("[0-9].csv"):
        path.unlink()
    with pytest.raises(InputError, match="at least 3"):
        Library.load(directory)
    assert not list(directory.glob(".pilotd-index/*"))


def test_installing_a_signal_kind_invalidates_the_cache(directory, monkeypatch):
    Library.load(directory)
    paths, kind_names = [], (*store.list_kind_names(), "grip")
    monkeypatch.setattr(store, "list_kind_names", lambda: kind_names)
    monkeypatch.setattr(
        index, "read_exercises", lambda path, cut: paths.append(path) or read_exercises(path, cut)
    )
    Library.load(directory)
    assert len(paths) == 10


def test_library_loads_when_cache_is_unwritable(directory):
    (directory / ".pilotd-index").write_text("")
    library = Library.load(directory)
    assert "cannot be written" in library.warnings[0]
    assert len(library.map().names) == 10


@pytest.mark.parametrize(
    ("labels", "normal"),
    [
        ({"no_failure", "engine_failure"}, {"no_failure"}),
        ({"Normal", "fast", "abnormal"}, {"Normal"}),
        ({"expert", "novice", "mistake: fast"}, {"expert", "novice"}),
    ],
)
def test_normal_labels_are_inferred_from_text(labels, normal):
    assert select_normal_labels(labels, ()) == normal


def test_next_task_has_highest_success_rate():
    attempts = []
    for pilot, (task, normal) in enumerate(
        [("stall", False)] * 3 + [("stall", True), ("turns", True), ("turns", True)]
    ):
        attempts += [
            TaskAttempt(str(pilot), "pattern", "novice", True),
            TaskAttempt(str(pilot), task, "novice", normal),
        ]
    transitions = count_task_transitions(attempts)
    assert transitions == {"pattern": {"novice": {"stall": (1, 4), "turns": (2, 2)}}}
    assert (
        suggest_next_task(transitions, "pattern", "expert"),
        suggest_next_task(transitions, "turns", "novice"),
    ) == ("turns", None)


def test_tasks_are_graded_separately_and_next_task_is_suggested(directory):
    markers = {0: "start:high", 50: "end:high", 51: "start:low", 99: "end:low"}
    for seed in range(10):
        write_log(directory / f"{seed}.csv", seed, markers=markers)
    library = Library.load(directory)
    high, low = map(
        library.grade, library.read(write_log(directory / "new.csv", 3, speed_offset=10, markers=markers))
    )
    assert [(g.task, g.abnormal, g.next_exercise) for g in (high, low)] == [
        ("high", False, "low"),
        ("low", True, "low"),
    ]


def test_grade_command_prints_json_and_text(directory):
    arguments = [
        "grade",
        str(write_log(directory / "new.csv", 99, speed_offset=10)),
        "--library",
        str(directory),
    ]
    grade = json.loads(run_cli(*arguments, "--json").stdout)
    assert (grade["label"], grade["abnormal"], grade["parameters"][0]["name"]) == ("normal", True, "airspeed")
    text = run_cli(*arguments).stdout
    assert all(phrase in text for phrase in ("ABNORMAL", "only 10 normal flights", "Steady, well done"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.csv", "name,class\n", "needs the columns file and label"),
        ("labels.csv", "file,label\n0.csv,normal\n", "at least 3 readable normal"),
        ("grading.toml", "exlude = []", "Did you mean 'exclude'"),
        ("grading.toml", "false_alarm_rate = 5", "false_alarm_rate"),
        ("grading.toml", "normal = ['nrmal']", "Did you mean 'normal'"),
    ],
)
def test_invalid_library_raises_specific_error(directory, name, content, message):
    (directory / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Library.load(directory)


def test_recording_provides_physiological_features_and_flight_parameters(tmp_path):
    settings = {"height": SourceSettings()}
    items = [
        (100, "", RecordingStart({})),
        (100, "", EngineSetup.from_engine(Engine(settings, {}, MemorySink()))),
    ]
    items.append((100, "height", Opened(make_stream("height", "flight", 1))))
    for k in range(30):
        items.append((100 + k, "height", Samples(np.array([100.0 + k]), np.array([[10.0 * k]]))))
        items.append(
            (100 + k, "feature/ecg/", HeartFeature(seq=k, t=100.0 + k, channel="ECG", rate=60.0 + k))
        )
    encoder = RecordingEncoder(settings)
    (tmp_path / "own.xdf").write_bytes(encoder.encode(items, 130) + encoder.encode_footers())
    (exercise,) = read_exercises(tmp_path / "own.xdf")
    assert exercise.parameters == ("height", "heart.rate")
    assert exercise.values == pytest.approx(
        np.column_stack([10 * exercise.times, 60 + exercise.times]), abs=0.1
    )


def test_event_driven_channel_holds_its_value():
    t = np.arange(0, 100.5, 0.5)
    flight = make_recording(
        make_track(make_stream("height", "flight", 2), t, t),
        make_track(make_stream("throttle", "control", 0), [0, 90], [0.2, 1.0]),
        make_track(make_stream("trim", "control", 0), [0], [0.5]),
    )
    (exercise,) = read_exercises(flight, ExerciseSelection(last=50))
    columns = dict(zip(exercise.parameters, exercise.values.T, strict=True))
    np.testing.assert_array_equal(columns["throttle"], np.where(exercise.times < 90, 0.2, 1.0))
    np.testing.assert_array_equal(columns["trim"], 0.5)


def grade_last_exercise(directory, path):
    library = Library.load(directory)
    return library.grade(library.read(path)[-1])


def test_names_and_units_are_converted_to_library_schema(directory):
    def write_scaled_log(seed, header, factor):
        rows = np.genfromtxt(write_log(directory / "plain.csv", seed), delimiter=",", skip_header=1)[:, :3]
        np.savetxt(
            path := directory / f"{seed}.csv",
            rows * [1, factor, 1],
            delimiter=",",
            header=header,
            comments="",
        )
        return path

    feet, metres = ("time,height (ft),airspeed", 1), ("time,Height (m),AIRSPEED", 0.3048)
    for seed in range(10):
        write_scaled_log(seed, *feet)
    uniform = grade_last_exercise(directory, write_scaled_log(99, *feet))
    write_scaled_log(3, *metres)
    mixed = grade_last_exercise(directory, write_scaled_log(99, *metres))
    assert (mixed.score, mixed.threshold) == pytest.approx((uniform.score, uniform.threshold), rel=1e-2)
    assert not mixed.warnings
    assert (
        "height in hPa"
        in grade_last_exercise(directory, write_scaled_log(99, "time,height (hPa),airspeed", 0.03)).warnings[
            0
        ]
    )
    assert (directory / ".pilotd-index").stat().st_mode & 0o077 == 0


def test_parameter_with_large_gap_is_excluded():
    t = np.arange(100.0)
    columns = {
        "truncated": (t[:60], t[:60]),
        "gapped": (t, np.where(abs(t - 50) < 5, np.nan, t)),
        "complete": (t, t),
    }
    exercise = exercise_of("f", columns)
    assert exercise.parameters == ("gapped", "complete")
    assert "holes in gapped, the longest from 45 to 55 s" in exercise.warnings[0]


def test_exercise_without_end_marker_is_graded_with_warning(directory):
    markers = {0: "start:a", 40: "end:a", 50: "start:a"}
    grade = grade_last_exercise(directory, write_log(directory / "cut.csv", 99, markers=markers))
    assert (grade.start, grade.end) == (50, 99.5)
    assert any("no end marker" in warning for warning in grade.warnings)


def test_library_member_is_graded_with_warning(directory):
    assert "is in the library" in grade_last_exercise(directory, directory / "3.csv").warnings[0]


def test_labels_file_accepts_title_semicolons_and_mixed_case(directory):
    labels = ["good"] * 3 + ["Novice", "novice.", "NOVICE"] * 2 + ["steep turn"]
    rows = [f"{seed}.csv;{label}" for seed, label in enumerate(labels)]
    (directory / "labels.csv").write_text("\n".join(["Circuits, spring", "", "File;Label", *rows]))
    grade = grade_last_exercise(directory, write_log(directory / "new.csv", 99))
    assert (grade.normal_flights, set(grade.assessments["nearest"].scores)) == (
        9,
        {"good", "Novice", "steep turn"},
    )
    assert "'steep turn' as abnormal" in grade.warnings[0]


def test_condition_on_event_driven_channel_starts_at_its_change():
    t = np.arange(0, 100.5, 0.5)
    flight = make_recording(
        make_track(make_stream("height", "flight", 2), t, t),
        make_track(make_stream("throttle", "control", 0), [0, 80], [0, 1]),
    )
    assert read_exercises(flight, ExerciseSelection(when="throttle > 0.5"))[0].times[0] == 80


@pytest.mark.parametrize(
    "comments",
    [{4: '"too fast'}, {9: '"too fast'}, {4: '"too fast', 7: '"late'}, {4: '"too fast', 7: 'off by 5"'}],
)
@pytest.mark.parametrize("ending", ["", "\n"])
def test_unclosed_quote_in_labels_names_its_line(directory, comments, ending):
    rows = [f"{seed}.csv,normal,{comments.get(seed, '')}" for seed in range(10)]
    (directory / "labels.csv").write_text("\n".join(["file,label,comment", *rows]) + ending)
    with pytest.raises(InputError, match=f"labels.csv, line {min(comments) + 2}: a quote is never closed"):
        Library.load(directory)


def test_multiline_comment_is_kept_and_counted_in_line_numbers(directory):
    text = 'file,label,comment\n0.csv,normal,"fast,\nthen slow"\n1.csv,normal,"Good" flare\n2.csv,,\n'
    (directory / "labels.csv").write_text(text)
    rows, (warning,) = read_labels(directory)
    assert [row.comment for row in rows] == ["fast,\nthen slow", "Good flare"]
    assert "line 5 (2.csv)" in warning


def test_log_without_a_time_column_needs_a_rate(tmp_path):
    (path := tmp_path / "log.csv").write_text("height\n" + "".join(f"{row}\n" for row in range(101)))
    with pytest.raises(InputError, match=r"no time column.*--rate"):
        read_exercises(path)
    assert read_exercises(path, ExerciseSelection(rate=10))[0].times[-1] == pytest.approx(10)
