"""`pilotd correct`, and what each command does with a sidecar. All recordings are synthetic."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from harness import run_cli

from pilotd.bus.streams import Channel
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.files.xdf import writer
from pilotd.drivers.synthetic.gaze import generate_gaze_flight
from pilotd.drivers.synthetic.pilot import create_marker_track, create_track
from pilotd.models.file import load_model
from pilotd.models.perception.warning_tracker import WarningMarkers
from pilotd.study import adapt_model, compute_features, evaluate_models, score_model, survey_study
from pilotd.study.data.corrections import (
    ExcludedSpan,
    edit_corrections,
    get_corrections_path,
    read_corrections,
)
from pilotd.study.data.corrector import EXCLUDED_REASON, find_origin
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.data.timeline import Timeline
from pilotd.study.execution.sessions import FlightSession
from pilotd.study.measures.results import collect_results
from pilotd.study.methods.bilstm import recordings as sequences
from pilotd.study.methods.bilstm.method import load_sequences
from pilotd.study.methods.perception.recordings import read_recorded_trials
from pilotd.study.options import LabelOptions
from pilotd.study.report.flight import summarize_flight
from pilotd.study.report.page import render_page
from pilotd.study.study import Study

STORED = Path(__file__).parents[2] / "stored"
START = 5000.25
WINDOWS = {"window": 10, "baseline": 0, "jobs": 1}


def write_xdf(path, tracks):
    chunks = [writer.encode_file_header()]
    for index, track in enumerate(tracks):
        chunks.append(writer.encode_stream_header(index, track.stream))
        chunks += [writer.encode_samples(index, track.stream.dtype, *block) for block in track.blocks()]
    path.write_bytes(b"".join(chunks))
    return path


def write_flight(path, markers=(), seed=0):
    """Write 120 s with a beat at each whole second but 50, whose ECG starts 2.5 s after the first sample."""
    t = np.arange(2.5, 120, 1 / 128)
    ecg = np.exp(-((((t + 0.5) % 1 - 0.5) / 0.02) ** 2)) * (np.abs(t - 50) > 0.5)
    ecg += np.random.default_rng(seed).normal(0, 0.005, len(t))
    tracks = [
        create_track("chest", 128, (Channel("ECG", "ecg", "mV"),), START + t, ecg),
        create_track(
            "room", 10, (Channel("light", "other"),), START + np.arange(1200) / 10, np.arange(1200.0)
        ),
    ]
    if markers:
        tracks.append(create_marker_track("script", "text", [(START + t, text) for t, text in markers]))
    return write_xdf(path, tracks)


def survey_windows(path, **options):
    overview = survey_study(path, **WINDOWS, **options)
    return overview.report["flights"][0], next(iter(overview.windows.values()))


def get_label_ranges(windows):
    ends, labels = windows.extraction.ends.round(3), windows.labelling.labels
    return {label: (ends[labels == label].min(), ends[labels == label].max()) for label in set(labels) - {""}}


@pytest.fixture
def flight(tmp_path):
    return write_flight(tmp_path / "sub-a.xdf")


def test_correct_accumulates_and_never_changes_the_recording(flight):
    before = flight.read_bytes(), flight.stat().st_mtime_ns
    run_cli("correct", flight, "--add-beat", "0:50", "--exclude", "1:00-1:30")
    output = run_cli("correct", flight, "--add-beat", "50", "--ectopic", "7", "--label", "0-40=a=b").stdout
    assert "2 corrected beats, 1 excluded span, 1 labelled interval" in output
    assert json.loads(get_corrections_path(flight).read_text()) == {
        "version": 1,
        "beats": [{"time": 50, "action": "add"}, {"time": 7, "action": "ectopic"}],
        "exclusions": [{"start": 60, "end": 90}],
        "intervals": [{"start": 0, "end": 40, "label": "a=b"}],
    }
    assert (flight.read_bytes(), flight.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--exclude", "9-3"), "start < end"),
        (("--exclude", "9"), "START-END"),
        (("--add-beat", "soon"), "m:ss"),
        (("--label", "1-2"), "empty label"),
        (("--label", "1-5=a", "--label", "4-8=b"), "one label"),
    ],
)
def test_invalid_corrections_are_not_saved(flight, arguments, message):
    assert message in run_cli("correct", flight, *arguments, status=2).stderr
    assert not get_corrections_path(flight).exists()


@pytest.mark.parametrize("arguments", [(), ("--add-beat", "1")])
def test_missing_recording_is_an_error(tmp_path, arguments):
    assert "no recording" in run_cli("correct", tmp_path / "a" / "b.xdf", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"version": 1, "beats": [', "truncated"),
        (b"", "restore"),
        (b"\xff\x00\x81", "restore"),
        (b'{"exclusion": []}', "unknown field `exclusion`"),
        (b'{"beats": [{"time": 1, "action": "move"}]}', "$.beats[0].action"),
        (b'{"version": 2, "notes": []}', "newer pilotd"),
    ],
)
def test_unreadable_sidecar_is_reported_and_kept(flight, content, message):
    (path := get_corrections_path(flight)).write_bytes(content)
    error = run_cli("correct", flight, "--add-beat", "1", status=2).stderr
    assert message in error and path.name in error
    assert path.read_bytes() == content


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_sidecar_with_a_byte_order_mark_opens(flight, encoding):
    get_corrections_path(flight).write_text('{\r\n"exclusions": [{"start": 1, "end": 2}]}', encoding)
    assert read_corrections(flight).exclusions == [ExcludedSpan(1, 2)]


def test_added_beat_changes_only_its_windows_despite_the_cache(flight):
    before = survey_windows(flight)[1].extraction
    run_cli("correct", flight, "--add-beat", "50")
    report, (after, *_) = survey_windows(flight)
    changed_ends = after.ends[(after.rows != before.rows).any(axis=1)]
    assert 50 < changed_ends.min() < 52 and 60 < changed_ends.max() < 62
    assert np.exp(before.rows[:, 0]).min() < 55
    np.testing.assert_allclose(np.exp(after.rows[:, 0]), 60, atol=0.1)
    assert report["corrections"] == {"corrected beats": 1}


@pytest.mark.parametrize(("channel", "count"), [("", 20), ("chest.ecg", 20), ("light", 0)])
def test_windows_that_overlap_an_excluded_span_are_counted(flight, channel, count):
    before = survey_windows(flight)[1].extraction.ends.round(3)
    run_cli("correct", flight, "--exclude", "70-80", "--channel", channel)
    report, windows = survey_windows(flight)
    assert report["invalid_windows"].get(EXCLUDED_REASON, 0) == count
    assert sorted(set(before) - set(windows.extraction.ends.round(3))) == list(70.5 + np.arange(count))


def test_excluded_samples_do_not_enter_the_baseline(tmp_path):
    rows = []
    for name, edits in ("a", ()), ("b", ("--remove-beat", "73", "--remove-beat", "76")):
        run_cli("correct", path := write_flight(tmp_path / f"{name}.xdf"), "--exclude", "70-80", *edits)
        rows.append(survey_study(path, window=10, jobs=1).windows[path].extraction.rows)
    assert len(rows[0]) > 20
    np.testing.assert_allclose(*rows, atol=1e-6)


def test_corrections_without_effect_give_warnings(flight, caplog):
    run_cli("correct", flight, "--remove-beat", "30.5", "--exclude", "1-2", "--channel", "EKG")
    assert survey_windows(flight)[0]["corrections"] == {}
    assert "remove at 30.5 s" in caplog.text and "names 'EKG'" in caplog.text


def test_intervals_override_a_manifest(flight):
    (manifest := flight.with_name("study.csv")).write_text(
        "file,participant,start,end,label\nsub-a.xdf,a,0,120,Rest\n"
    )
    run_cli("correct", flight, "--label", "0-20=rest", "--label", "80-100=task", "--label", "100-120=Task")
    assert get_label_ranges(survey_windows(manifest)[1]) == {"Rest": (12.5, 79.5), "task": (90.5, 119.5)}


def test_markers_beside_intervals_give_labels_only_on_request(tmp_path):
    run_cli("correct", path := write_flight(tmp_path / "a.xdf", [(1, "begin")]), "--label", "80-120=task")
    assert get_label_ranges(survey_windows(path)[1]).keys() == {"task"}
    assert get_label_ranges(survey_windows(path, labels="markers")[1]).keys() == {"begin", "task"}


def test_intervals_make_a_directory_trainable_and_each_command_counts(tmp_path):
    (directory := tmp_path / "study").mkdir()
    for seed, label in enumerate(("rest", "REST")):
        path = write_flight(directory / f"sub-{seed}.xdf", seed=seed)
        run_cli(
            "correct",
            path,
            "--label",
            f"0-60={label}",
            "--label",
            "60-120=task",
            "--add-beat",
            "50",
            "--exclude",
            "90-91",
        )
    expected = {"corrected beats": 2, "excluded spans": 2, "labelled intervals": 4}
    options = "--window", 10, "--baseline", 0, "--jobs", 1, "--no-search"
    output = run_cli("train", directory, "--out", tmp_path / "model.npz", *options).stdout
    assert "Applied 2 corrected beats, 2 excluded spans, 4 labelled intervals." in output
    assert f"Left out 22 invalid windows ({EXCLUDED_REASON})" in output
    model = load_model(tmp_path / "model.npz")
    assert (model.labels, model.training["corrections"]) == (("rest", "task"), expected)
    assert score_model(model, directory, jobs=1)["corrections"] == expected
    assert adapt_model(model, path, jobs=1).training["corrections"]["labelled intervals"] == 6
    (manifest := directory / "study.csv").write_text("file,participant\nsub-0.xdf,0\nsub-1.xdf,1\n")
    assert evaluate_models(manifest, models="elm", **WINDOWS)["corrections"] == expected


def test_damaged_sidecar_excludes_its_flight(flight):
    get_corrections_path(flight).write_text("{")
    assert "corrections.json" in survey_study(flight, **WINDOWS).report["flights"][0]["problems"][0]


@pytest.mark.parametrize(("channel", "labels"), [("", ["b"]), ("script", ["b"]), ("ECG", ["a", "b"])])
def test_sequences_that_overlap_an_excluded_span_are_counted(tmp_path, channel, labels):
    path = write_flight(tmp_path / "a.xdf", [(10, "a"), (12, "gear"), (30, "b"), (32, "flaps")])
    run_cli("correct", path, "--exclude", "20-30", "--channel", channel)
    examples = load_sequences(study := Study(path, jobs=1), LabelOptions(marker=["a", "b"]))
    assert [example.label for example in examples] == labels
    assert study.excluded_trial_counts[EXCLUDED_REASON] == 2 - len(labels)


def test_panel_trials_that_overlap_an_excluded_span_are_counted(tmp_path):
    path = Path(shutil.copy(STORED / "v2" / "flight.xdf.gz", tmp_path))
    sessions, counts = [FlightSession(StudyFlight(path, "a", []))], Counter()
    before = sequences.read_trial_sequences(sessions, {}, Counter())
    start = next(t for t, text in collect_results(open_recording(path), None).markers if text == "task:land")
    run_cli("correct", path, "--exclude", f"{start}-{start + 0.01}")
    assert sequences.read_trial_sequences(sessions, {}, counts) == before[1:]
    assert counts[EXCLUDED_REASON] == 1


def test_warnings_that_overlap_an_excluded_span_are_counted(tmp_path):
    recording, warnings = generate_gaze_flight(90, 1)
    path, counts = write_xdf(tmp_path / "a.xdf", recording.tracks), Counter()
    arguments = [FlightSession(StudyFlight(path, "a", []))], WarningMarkers(window=5), None
    before = read_recorded_trials(*arguments)
    run_cli("correct", path, "--exclude", f"{warnings[0][0] + 4}-{warnings[0][0] + 6}")
    after = read_recorded_trials(*arguments, excluded_counts=counts)
    assert [trial.acknowledged for trial in after] == [trial.acknowledged for trial in before[1:]]
    assert counts == {EXCLUDED_REASON: 1}


@pytest.mark.parametrize("correction", [("--add-beat", "50"), ("--exclude", "49-52")])
def test_report_mean_uses_corrections(flight, correction):
    def get_heart_feature():
        return summarize_flight(open_recording(flight), None, {}).features["heart", "chest", "ECG"]

    before = get_heart_feature()
    run_cli("correct", flight, *correction)
    after = get_heart_feature()
    assert before.total / before.count < 59.6
    assert after.total / after.count == pytest.approx(60, abs=0.02)
    assert np.nanmin(after.trace.get_bins(0)[1]) > 59.8
    assert before.count - after.count == (13 if "--exclude" in correction else 0)


def test_report_shows_corrections_as_text(flight):
    markup = "<script>x()</script>"
    run_cli("correct", flight, "--label", f"0-40={markup}", "--add-beat", "50", "--add-beat", "20")
    with edit_corrections(flight) as corrections:
        corrections.exclusions += [ExcludedSpan(70, 80, "ECG", markup), ExcludedSpan(1, 2, markup)]
    recording = open_recording(flight)
    page = render_page(recording, summarize_flight(recording, None, {}))
    assert "Applied 1 corrected beat, 2 excluded spans, 1 labelled interval." in page
    assert "<script" not in page and page.count("<td>&lt;script&gt;x()&lt;/script&gt;</td>") == 2
    # The heart rate, the ECG, and a row for each of the two names.
    assert page.count('class="excluded"') == 4


def test_bids_events_include_intervals_and_exclusions(flight, tmp_path):
    run_cli("correct", flight, "--label", "5-40=rest", "--exclude", "70-80")
    run_cli("export", flight, "--format", "bids", "--task", "a", "--out", tmp_path / "bids")
    lines = next((tmp_path / "bids").rglob("*_events.tsv")).read_text().splitlines()
    rows = [(float(row[0]), float(row[1]), row[2]) for row in csv.reader(lines[1:], delimiter="\t")]
    assert rows == [(5, 35, "rest"), (70, 10, "BAD_excluded")]


@pytest.mark.parametrize("name", ["v1", "v2", "foreign", "marker first"])
def test_commands_agree_on_the_first_sample(tmp_path, name):
    if name.startswith("v"):
        path = Path(shutil.copy(STORED / name / "flight.xdf.gz", tmp_path))
    else:
        path = write_flight(tmp_path / "a.xdf", [(-3 if name == "marker first" else 3, "begin")])
    run_cli("correct", path, "--exclude", "1-2")
    recording = open_recording(path)
    origins = {
        "train and bids": sequences._extract_events(recording).start,
        "export": Timeline(recording).origin,
        "drsn": find_origin(recording),
        "report": (summary := summarize_flight(recording, None, {})).corrector.origin,
        "report axis": summary.origin,
    }
    expected = collect_results(recording, None).origin
    assert origins == pytest.approx(dict.fromkeys(origins, expected), abs=1e-3, rel=0)
    if not name.startswith("v"):
        assert expected == pytest.approx(START - 3 * (name == "marker first"), abs=1e-3)


def test_multiscale_rows_use_corrected_beats(flight):
    def compute_rows():
        return compute_features(write_manifest(flight), jobs=1).set_index("end").select_dtypes("number")

    before = compute_rows()
    run_cli("correct", flight, "--add-beat", "50")
    after = compute_rows()
    assert after.loc[:50].equals(before.loc[:50])
    # Without the missed beat, the rate is constant.
    name = "ecg.rate.level_10s"
    assert after[name].loc[50:65].abs().max() < 1e-3 < 0.02 < before[name].loc[50:65].abs().max()


def test_excluded_samples_enter_no_later_multiscale_row(tmp_path):
    tables = []
    for name, edits in ("a", ()), ("b", ("--remove-beat", "33", "--remove-beat", "36")):
        run_cli("correct", path := write_flight(tmp_path / f"{name}.xdf"), "--exclude", "30-40", *edits)
        tables.append(compute_features(write_manifest(path), jobs=1).select_dtypes("number"))
    assert tables[0]["end"].max() > 110
    np.testing.assert_allclose(*tables, atol=1e-6)


def write_manifest(flight):
    rows = f"{flight.name},P1,0,60,rest", f"{flight.name},P1,60,120,task"
    (path := flight.with_suffix(".csv")).write_text("\n".join(["file,participant,start,end,label", *rows]))
    return path
