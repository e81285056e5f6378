"""Review's analysis, without its server."""

import json
import os
from functools import partial
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from harness import ROOT, make_stream, make_track, write_xdf
from review_cases import BEAT_TIMES, MISSING_TIME, write_flight

from pilotd.core.errors import InputError, OperationError
from pilotd.dsp.beat_edits import BeatEdit
from pilotd.study import compute_measures, edit_corrections, read_corrections
from pilotd.study.data.corrections import Corrections, ExcludedSpan, LabelledSpan
from pilotd.study.data.manifest import StudyFlight
from pilotd.study.execution.cache import get_user_cache
from pilotd.study.review import events, overview
from pilotd.study.review.beats import find_doubtful_beats
from pilotd.study.review.changes import Change
from pilotd.study.review.pyramid import BLOCK_BYTES, Envelope, Level, PyramidWriter, read_envelope
from pilotd.study.review.session import BeatRequest, ReviewSession, StateRequest, ViewRequest
from pilotd.study.review.spans import SpanSeries, ViewRange
from pilotd.study.review.worker import RequestDispatcher

ECG_LANE = 1


@pytest.fixture
def open_session(close_on_teardown):
    return lambda path: close_on_teardown(ReviewSession(StudyFlight(path, "", [])))


@pytest.fixture
def flight(tmp_path):
    return write_flight(tmp_path / "flight.xdf")


def read_lane(session, title, start, end, pixel_count=500):
    titles = [lane.title for lane in session.describe_recording()["lanes"]]
    return session.read_view(ViewRequest(start, end, pixel_count, [titles.index(title)]))[0]


def list_doubtful_times(session):
    return session.get_state(StateRequest())["doubtful"][ECG_LANE]


def test_a_view_of_ten_hours_keeps_each_extreme_and_reads_a_bounded_size(tmp_path, monkeypatch):
    rng, times = np.random.default_rng(0), np.arange(36_000 * 32) / 32
    times = times[(times < 5000) | (times > 5600)]
    values = rng.standard_cauchy((len(times), 1)).astype(np.float32)
    levels = [Level(0.0, 1), *(Level(4.0**power / 4, 1) for power in range(6))]
    read_sizes, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, size, at: read_sizes.append(size) or pread(fd, size, at))
    with (tmp_path / "pyramid").open("w+b") as file:
        writer = PyramidWriter(file, 0, levels)
        for part in np.split(np.arange(len(times)), np.unique(rng.integers(1, len(times), 300))):
            writer.add_rows(Envelope(times[part], values[part], values[part], np.zeros((len(part), 1), "u2")))
        writer.flush_levels()
        file.flush()
        for length in np.geomspace(1, 36_000, 25):
            start, pixel_seconds = rng.uniform(0, 36_000 - length), length / 1000
            read_sizes.clear()
            rows = read_envelope(file, 0, levels, start, start + length, pixel_seconds).merge_bins(
                pixel_seconds
            )
            assert sum(read_sizes) <= 8 * BLOCK_BYTES
            assert len(rows.times) <= 1003
            # Each row but the last holds exactly the samples until the next row.
            bounds = times.searchsorted(rows.times)
            assert np.array_equal(rows.low[:-1], np.minimum.reduceat(values, bounds)[:-1])
            assert np.array_equal(rows.high[:-1], np.maximum.reduceat(values, bounds)[:-1])
            assert np.all(times[bounds[1:] - 1] - rows.times[:-1] <= 2 * pixel_seconds)
            assert rows.times[0] <= start
            assert rows.times[-1] >= start + length - 2 * pixel_seconds - 1 / 32


def test_dense_spans_are_thinned_but_an_isolated_one_stays():
    series = SpanSeries.from_rows(
        [(900.0, 900.0, "rare"), *((t, t, "dense") for t in np.arange(0, 100, 0.01))]
    )
    rows = series.select_rows(ViewRange(0, 1000, 100))
    assert len(rows) <= 101
    assert rows[-1] == (900, 900, "rare")
    assert len(series.select_rows(ViewRange(49.995, 50.495, 100))) == 50


def test_a_premature_beat_is_one_doubtful_beat_until_it_is_marked():
    intervals = np.array([np.nan, 1, 0.6, 1.4, 1, 2, 1])
    is_normal, is_marked = intervals == 1, np.zeros(7, bool)
    assert find_doubtful_beats(intervals, is_normal, is_marked).tolist() == [2, 5]
    is_marked[2] = True
    assert find_doubtful_beats(intervals, is_normal, is_marked).tolist() == [5]


def test_opposite_beat_edits_cancel_and_an_added_beat_moves_to_the_peak(flight, open_session):
    session = open_session(flight)
    assert list_doubtful_times(session) == pytest.approx([BEAT_TIMES[61]], abs=0.005)
    session.edit_beat(BeatRequest(ECG_LANE, MISSING_TIME + 0.04, "add"))
    assert read_corrections(flight).beats == [BeatEdit(round(MISSING_TIME, 6), "add", "chest.ECG")]
    assert not list_doubtful_times(session)
    change = session.edit_beat(BeatRequest(ECG_LANE, 10.0, "add", precision=0.001))
    assert change.added.beats[0].time == pytest.approx(10.0, abs=0.001)
    session.save_change(Change(removed=change.added))
    time = BEAT_TIMES[30]
    steps = [("ectopic", "ectopic"), ("ectopic", "normal"), ("remove", "removed"), ("add", "normal")]
    for action, expected in steps:
        session.edit_beat(BeatRequest(ECG_LANE, time + 0.01, action))
        assert [state for _, state in read_lane(session, "ECG", time - 0.3, time + 0.3)["beats"]] == [
            expected
        ]
    session.edit_beat(BeatRequest(ECG_LANE, MISSING_TIME, "remove"))
    assert read_corrections(flight) == Corrections()
    for action, offset, message in [
        ("add", 0, "already"),
        ("remove", 0.4, "no beat"),
        ("add", 500, "no beat"),
    ]:
        with pytest.raises(InputError, match=message):
            session.edit_beat(BeatRequest(ECG_LANE, time + offset, action))


def test_measures_equal_those_of_the_command_after_each_edit(flight, open_session):
    session = open_session(flight)
    additions = [
        Corrections(beats=[BeatEdit(MISSING_TIME, "add")]),
        Corrections(intervals=[LabelledSpan(5, 45, "rest"), LabelledSpan(45, 95, "task")]),
        Corrections(exclusions=[ExcludedSpan(60, 70, "throttle")]),
    ]
    for added in additions:
        session.save_change(Change(added))
        table = compute_measures(flight, jobs=1).drop(columns=["participant", "file", "reasons"])
        expected = [row.dropna().to_dict() for _, row in table.iterrows()]
        assert [row["cells"] for row in session.compute_measures()["rows"]] == expected
    assert expected[1]["throttle_valid_fraction"] == pytest.approx(0.8)


def test_a_stale_change_is_refused_and_another_editors_work_stays(flight, open_session):
    session, rest = open_session(flight), Corrections(intervals=[LabelledSpan(0, 10, "rest")])
    revision = session.get_state(StateRequest())["revision"]
    with edit_corrections(flight) as corrections:
        corrections.intervals.append(LabelledSpan(0, 20, "task"))
    assert session.get_state(StateRequest(revision))["intervals"] == corrections.intervals
    with pytest.raises(OperationError, match="Another tab"):
        session.save_change(Change(removed=rest))
    with pytest.raises(InputError, match="one label"):
        session.save_change(Change(rest))
    assert read_corrections(flight) == corrections


def test_a_directory_that_is_not_writable_makes_review_read_only(flight, open_session, monkeypatch):
    session = open_session(flight)
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    assert "read-only" in session.describe_recording()["read_only_reason"]
    with pytest.raises(OperationError, match="read-only"):
        session.edit_beat(BeatRequest(ECG_LANE, MISSING_TIME, "add"))


def test_gaps_and_faults_are_shown_at_every_scale(tmp_path, open_session):
    times = np.arange(600 * 64) / 64
    times = times[(times < 200) | (times >= 203)]
    values = np.where((times >= 400) & (times < 401), np.nan, np.sin(times))
    session = open_session(
        write_xdf(tmp_path / "a.xdf", make_track(make_stream("resp", "resp", 64), times, values))
    )
    for start, end in [(0, 600), (190, 410)]:
        lane = read_lane(session, "resp", start, end)
        assert [gap[:2] for gap in lane["gaps"]] == [pytest.approx((200, 203), abs=0.02)]
        assert any(a <= 400.5 <= b and "not a number" in text for a, b, text in lane["invalid"])
        assert sum(b - a for a, b, _ in lane["invalid"]) < 15


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_flight_shows_the_results_that_ran_live(version, open_session):
    session = open_session(ROOT / "tests" / "stored" / version / "flight.xdf.gz")
    spans = read_lane(session, "intent (model)", 0, 100)["spans"]
    assert sum(end - start for start, end, _ in spans) > 5
    assert "steady" in {label for *_, label in spans}


def read_results_of_parts(monkeypatch, *parts):
    """Each of `parts` is a list of results and the time shift of its file."""
    readers = [
        (SimpleNamespace(read_results=partial(map, json.dumps, results)), shift) for results, shift in parts
    ]
    journal = SimpleNamespace(list_parts=lambda: readers)
    monkeypatch.setattr(events.JournalReader, "from_recording", lambda _: journal)
    return events.read_stored_results(None, 0)


def test_stored_results_leave_an_interruption_empty_and_follow_a_reboot(monkeypatch):
    results = [{"topic": "intent/load/", "t": t, "window": 90, "label": "high"} for t in (1, 2, 3)]
    series = read_results_of_parts(monkeypatch, (results, 0), (results, 20))["load (model)"]
    assert (series.starts.tolist(), series.ends.tolist()) == ([1, 21], [3, 23])


def test_stored_ratings_show_their_value_and_alerts_without_text_their_state(monkeypatch):
    results = [
        {"topic": "intent/load/", "t": 1, "window": 1, "label": None, "value": 0.0},
        {"topic": "intent/load/", "t": 2, "window": 1, "label": None, "value": 41.26},
        {"topic": "alert/belt/", "t": 3, "state": "ok", "text": ""},
    ]
    lanes = read_results_of_parts(monkeypatch, (results, 0))
    assert list(lanes["load (model)"].labels) == ["0", "41.3"]
    assert list(lanes["Alerts"].labels) == ["belt: ok"]


def test_the_overview_is_private_reused_and_deleted_with_its_recording(
    flight, open_session, feature_cache, monkeypatch
):
    expected = read_lane(open_session(flight), "ECG", 10, 20)
    assert {path.stat().st_mode & 0o077 for path in [feature_cache, *feature_cache.iterdir()]} == {0}
    monkeypatch.delattr(overview, "_write_overview")
    assert read_lane(open_session(flight), "ECG", 10, 20) == expected
    flight.unlink()
    get_user_cache().prune_orphans()
    assert not list(feature_cache.iterdir())


def test_an_overview_over_the_limit_loses_detail_but_no_peak(
    flight, open_session, feature_cache, monkeypatch
):
    monkeypatch.setenv("PILOTD_CACHE_MB", "0")
    expected = max(read_lane(open_session(flight), "ECG", 10, 12)["high"])
    monkeypatch.setattr(overview, "MAX_FILE_BYTES", 200_000)
    session = open_session(flight)
    assert "finest detail" in session.describe_recording()["warnings"][0]
    assert max(read_lane(session, "ECG", 10, 12)["high"]) == expected
    assert not list(feature_cache.iterdir())


def send_request(dispatcher, command, body=b"{}"):
    while (reply := dispatcher.handle_request(command, body))[0] == 202:
        pass
    return reply[0], reply[1].decode()


def test_a_table_says_which_option_it_needs(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Value\n" + "\n".join(map(str, np.sin(np.arange(500)))))
    status, text = send_request(RequestDispatcher(StudyFlight(path, "", [])), "describe")
    assert (status, "--rate" in text) == (400, True)
    dispatcher = RequestDispatcher(StudyFlight(path, "", [], rate=100))
    assert "--kind NAME=KIND" in json.loads(send_request(dispatcher, "describe")[1])["warnings"][0]
    for request in (ViewRequest(0, 0, 10, [1]), ViewRequest(0, 1, 0, [1]), ViewRequest(0, 1, 10, [9])):
        assert send_request(dispatcher, "view", msgspec.json.encode(request))[0] == 400
    dispatcher._opening.result().close()


@pytest.mark.parametrize("name", ["vendors/physio.acq", "vendors/eyelink.asc"])
def test_real_files_of_other_programs_open(data, name, open_session):
    session = open_session(data / "formats" / name)
    recording = session.describe_recording()
    lanes = session.read_view(
        ViewRequest(0, recording["duration"], 500, list(range(len(recording["lanes"]))))
    )
    assert any(np.isfinite(lane.get("high", [])).any() for lane in lanes)
