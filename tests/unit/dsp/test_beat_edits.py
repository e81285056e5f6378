"""Edits of a series of beats, against worked cases and a naive version."""

import math
import time

import numpy as np
import pytest

from pilotd.dsp.beat_edits import MATCH_TOLERANCE, BeatEdit, BeatEditor, classify_beats
from pilotd.dsp.kinds.rr import IntervalTracker
from pilotd.kernels.heart_rhythm import find_normal_intervals


def apply_edits(times, *edits):
    times = np.array(times, float)
    return classify_beats(times, np.diff(times, prepend=math.nan), np.ones(len(times)), edits)


def generate_edits(rng, times, count):
    edit_times = (
        rng.choice(times, count)
        + rng.choice([0, 0.05, -0.08, 0.3, -0.4], count)
        + rng.normal(0, 0.002, count)
    )
    actions = rng.choice(["add", "remove", "ectopic"], count)
    return [BeatEdit(*pair) for pair in zip(edit_times.tolist(), actions.tolist(), strict=True)]


def edit_naively(times, edits):
    """Return the beat times after `edits`, and the times of the beats that are marked as ectopic."""

    def find_matches(beats, action):
        pairs = [(min(beats, key=lambda t: abs(t - e.time)), e.time) for e in edits if e.action == action]
        return {beat for beat, edit_time in pairs if abs(beat - edit_time) < MATCH_TOLERANCE}

    beats = set(times) - find_matches(times, "remove")
    for edit_time in sorted(edit.time for edit in edits if edit.action == "add"):
        if all(abs(beat - edit_time) > MATCH_TOLERANCE for beat in beats):
            beats.add(edit_time)
    return sorted(beats), find_matches(beats, "ectopic")


@pytest.mark.parametrize(
    ("times", "edits", "expected"),
    [
        ([0, 1, 4, 5], [(3, "add"), (2, "add")], [1, 1, 1, 1, 1]),
        ([0, 1, 1.4, 2, 3], [(1.45, "remove")], [1, 1, 1]),
        ([0, 1, 2.06, 3], [(2, "add"), (2.06, "remove")], [1, 1, 1]),
        ([1, 2], [(0, "add"), (3, "add")], [math.nan, 1, math.nan]),
        ([], [(1, "add"), (2, "remove")], []),
    ],
    ids=["add", "remove", "move", "outside", "empty"],
)
def test_worked_intervals(times, edits, expected):
    beats = apply_edits(times, *(BeatEdit(*edit) for edit in edits))
    np.testing.assert_allclose(beats.intervals[1:], expected)


def test_ectopic_beat_rejects_both_of_its_intervals():
    beats = apply_edits(range(20), BeatEdit(10.05, "ectopic"))
    assert np.flatnonzero(~beats.is_normal).tolist() == [0, 10, 11]


def test_edits_without_a_target_are_not_applied():
    beats = apply_edits(range(5), BeatEdit(2.05, "add"), BeatEdit(2.5, "remove"), BeatEdit(3.5, "ectopic"))
    assert (beats.applied_edits, beats.times.tolist()) == ([], [0, 1, 2, 3, 4])


@pytest.mark.parametrize("seed", range(20))
def test_edits_match_a_naive_version(seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.uniform(0.75, 0.85, 60))
    edits = generate_edits(rng, times[3:-3], 25)
    beats, (expected_times, ectopic_times) = apply_edits(times, *edits), edit_naively(times.tolist(), edits)
    assert beats.times.tolist() == expected_times
    np.testing.assert_allclose(beats.intervals[1:], np.diff(expected_times))
    assert not any(beats.is_normal[expected_times.index(t) :][:2].any() for t in ectopic_times)


@pytest.mark.parametrize("seed", range(5))
def test_tracker_windows_match_the_whole_series(seed):
    rng = np.random.default_rng(seed)
    intervals = rng.uniform(0.78, 0.82, 150)
    times, tracker = np.cumsum(intervals), IntervalTracker(0)
    edits = generate_edits(rng, times[3:-3], 30)
    expected = apply_edits(times, *edits)
    tracker.editor = BeatEditor(edits, origin=1000)
    tracker.add_samples(times + 1000, intervals, np.zeros(150, np.uint16))
    for start in range(5, 100, 3):
        tracker.discard_before(1000 + start)
        mask = (expected.times >= start) & (expected.times < start + 10)
        events = tracker.get_events(1000 + start, 1010 + start)
        # The last beats can depend on one that is confirmed after the window.
        count = np.count_nonzero(mask) - 3
        np.testing.assert_allclose(events["interval"][:count], expected.intervals[mask][:count])


@pytest.mark.parametrize("seed", range(10))
def test_corrected_events_match_a_naive_version_for_any_chunking(seed):
    rng = np.random.default_rng(seed)
    intervals = rng.uniform(0.78, 0.82, 80)
    times, tracker, events = np.cumsum(intervals), IntervalTracker(0), []
    edits = [BeatEdit(times[0], "remove"), *generate_edits(rng, times[3:-3], 40)]
    tracker.editor = BeatEditor(edits, origin=0)
    for rows in np.split(np.arange(80), np.unique(rng.integers(1, 80, 6 * seed))):
        events += tracker.correct_events(
            tracker.add_samples(times[rows], intervals[rows], np.zeros(len(rows), np.uint16))
        )
        tracker.discard_before(math.inf)
    expected_times, ectopic_times = edit_naively(times.tolist(), edits)
    assert [event.time for event in events] == expected_times
    np.testing.assert_allclose([event.interval for event in events[1:]], np.diff(expected_times))
    assert {event.time for event in events if event.size == -math.inf} == ectopic_times


def test_tracker_rejects_a_run_of_marked_beats_that_are_on_time():
    tracker = IntervalTracker(0)
    tracker.editor = BeatEditor([BeatEdit(t, "ectopic") for t in range(20, 25)], origin=0)
    tracker.add_samples(np.arange(50.0), np.ones(50), np.zeros(50, np.uint16))
    events = tracker.get_events(0, 50)
    is_normal = find_normal_intervals(events["interval"].copy(), events["size"].copy())
    assert np.flatnonzero(~is_normal).tolist() == list(range(20, 26))


def test_10000_edits_on_ten_hours_take_under_a_second():
    times = np.arange(0, 36_000, 0.8)
    edits = generate_edits(np.random.default_rng(0), times, 10_000)
    apply_edits(range(5))
    start = time.thread_time()
    beats = apply_edits(times, *edits)
    assert time.thread_time() - start < 1
    assert len(beats.applied_edits) > 4000
