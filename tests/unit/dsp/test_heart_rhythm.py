"""Beat classification and heart-rate variability, on synthetic signals unless a test takes `data`."""

import importlib
from itertools import pairwise

import numpy as np
import pytest
from harness import ROOT
from unit.dsp.test_beats import NORMAL, QRS, TIMES, VENTRICULAR, create_ecg

from pilotd.bus.messages import BeatEvent, HeartFeature
from pilotd.bus.streams import Channel
from pilotd.dsp.kinds.ecg import BeatTracker, HeartStage, get_variability_reason
from pilotd.kernels import heart_rhythm
from pilotd.kernels.heart_rhythm import find_normal_intervals, measure_heart_rate, measure_variability
from pilotd.kernels.quality import LEAD_OFF, MOTION, NOISE

BUNDLE_BRANCH_BLOCK = [(0, 0.022, 1), (0.05, 0.02, 0.6), (0.3, 0.05, -0.3)]
FUSION = [*((position, width, height / 2) for position, width, height in QRS), (0, 0.028, 0.9)]


def create_intervals(count=80, amplitude=0.02, period=4.5, level=0.8):
    return level + amplitude * np.sin(2 * np.pi * np.arange(count) / period)


def list_rejected(intervals, similarities=None):
    similarities = np.full(len(intervals), np.nan) if similarities is None else similarities
    return np.flatnonzero(~find_normal_intervals(intervals, similarities)).tolist()


def run_stage(x, rate=250, flags=None, cuts=()):
    """Return the beats and the features of `x`. The stage is restored from a snapshot at each of `cuts`."""
    times, periods = np.arange(len(x)) / rate, np.full(len(x), 1 / rate)
    flags = np.zeros(len(x), np.uint16) if flags is None else flags
    headers, snapshot = [], None
    for start, end in pairwise([0, *cuts, len(x)]):
        stage = HeartStage(Channel("ECG", "ecg"), BeatTracker(rate))
        if snapshot:
            stage.restore(snapshot)
        messages = stage.process(*(column[start:end] for column in (times, x, flags, periods)))
        headers += [message.header for message in messages]
        snapshot = stage.snapshot()
    return [[item for item in headers if isinstance(item, cls)] for cls in (BeatEvent, HeartFeature)]


def test_measures_of_a_worked_case():
    intervals = np.array([0.8, 0.85, 0.79, 0.5, 1.1, 0.82, 0.8, np.nan])
    is_normal = np.array([1, 1, 1, 0, 0, 1, 1, 0], bool)
    expected = intervals[is_normal].std(ddof=1), np.sqrt((0.05**2 + 0.06**2 + 0.02**2) / 3), 1 / 3
    assert measure_variability(intervals, is_normal) == pytest.approx(expected)
    assert measure_heart_rate(intervals) == pytest.approx(60 / np.nanmean(intervals))
    assert np.isnan(measure_variability(intervals, np.arange(8) == 1)).all()


@pytest.mark.parametrize(("amplitude", "period"), [(0.02, 4.5), (0.15, 4), (0.2, 6), (0.25, 10)])
def test_sinus_arrhythmia_is_kept(amplitude, period):
    assert list_rejected(create_intervals(81, amplitude, period, level=0.9)) == []


@pytest.mark.parametrize(
    ("replacement", "rejected_count"),
    [
        pytest.param([0.68, 0.92], 2, id="atrial premature beat"),
        pytest.param([0.55, 0.8], 2, id="premature beat with no pause"),
        pytest.param([0.45] * 12 + [0.9], 13, id="tachycardia"),
        pytest.param([0.55, 1.05] * 10, 20, id="bigeminy"),
        pytest.param([1.6], 1, id="missed beat"),
        pytest.param([np.nan], 1, id="unknown"),
    ],
)
def test_timing_alone_rejects_abnormal_intervals(replacement, rejected_count):
    intervals = create_intervals()
    intervals[30 : 30 + len(replacement)] = replacement
    assert list_rejected(intervals) == list(range(30, 30 + rejected_count))


def test_a_run_of_another_morphology_is_kept_only_if_on_time():
    intervals, similarities = create_intervals(), np.ones(80)
    similarities[30:38] = 0.4
    assert list_rejected(intervals, similarities) == []
    intervals[30:38] = 0.66
    assert list_rejected(intervals, similarities) == list(range(30, 39))


@pytest.mark.parametrize("seed", range(5))
def test_any_input_gives_only_plausible_normal_intervals(seed):
    rng = np.random.default_rng(seed)
    for count in (0, 1, 2, 300):
        intervals = rng.choice([0.8, 0.8, 0.8, 0.82, 0.5, 0, -1, 9, np.nan, np.inf], count)
        is_normal = find_normal_intervals(intervals, rng.choice([1, 1, 1, -1, np.nan], count))
        assert set(intervals[is_normal]) <= {0.5, 0.8, 0.82}


@pytest.mark.parametrize(
    ("intervals", "seconds", "code"),
    [
        (create_intervals(38), 30, None),
        (create_intervals(375), 300, None),
        (create_intervals(8), 6, "too_little_signal"),
        (create_intervals(150), 300, "too_little_signal"),
        (np.tile([0.55, 1.05], 19), 30, "irregular_rhythm"),
        (np.random.default_rng(0).lognormal(-0.25, 0.2, 38), 30, "irregular_rhythm"),
        (np.random.default_rng(1).lognormal(-0.25, 0.2, 375), 300, "irregular_rhythm"),
    ],
)
def test_variability_reason(intervals, seconds, code):
    is_normal = find_normal_intervals(intervals, np.ones(len(intervals)))
    reason = get_variability_reason(intervals, is_normal, seconds)
    assert (reason and reason.code) == code


def create_rate_step(seconds):
    """Return the intervals of `seconds` at 70 per minute, and then of as many at 101."""
    return np.concatenate([create_intervals(seconds * bpm // 60, level=60 / bpm) for bpm in (70, 101)])


def test_live_sdnn_is_correct_or_withheld_after_a_rate_step():
    intervals = create_rate_step(50)
    times = 0.5 + np.cumsum(intervals)
    features = run_stage(create_ecg(times=times))[1]
    features = [feature for feature in features if feature.t > times[intervals < 0.7][0] + 3]
    assert {feature.variability_reason_code for feature in features} == {"abrupt_rate_change", None}
    for feature in features:
        expected = 1e3 * intervals[(times >= feature.t - 30) & (times < feature.t)].std(ddof=1)
        assert feature.valid
        assert feature.sdnn is None or feature.sdnn == pytest.approx(expected, rel=0.25)


def test_a_run_that_is_rejected_for_its_shape_is_no_rate_step():
    intervals, is_normal = create_intervals(38, amplitude=0.005), np.ones(38, bool)
    intervals[10:18], is_normal[10:18] = 0.74, False
    assert get_variability_reason(intervals, is_normal, 30) is None


def test_a_long_span_with_a_rate_step_keeps_its_variability():
    intervals = create_rate_step(150)
    is_normal = find_normal_intervals(intervals, np.ones(len(intervals)))
    assert np.count_nonzero(~is_normal) > 15
    assert get_variability_reason(intervals, is_normal, 300) is None
    assert measure_variability(intervals, is_normal)[0] == pytest.approx(intervals.std(ddof=1), rel=0.03)


@pytest.mark.parametrize(("rate", "gain"), [(100, 1), (130, -1), (360, 1e-3), (1000, -500)])
@pytest.mark.parametrize(("dominant", "ectopic"), [(NORMAL, FUSION), (BUNDLE_BRANCH_BLOCK, VENTRICULAR)])
def test_an_ectopic_beat_that_is_on_time_is_rejected(rate, gain, dominant, ectopic):
    beats, features = run_stage(gain * create_ecg(rate, shapes=[dominant] * 40 + [ectopic]), rate)
    assert [index for index, beat in enumerate(beats) if not beat.normal] == [0, 40, 41]
    assert beats[0].similarity is None
    assert beats[40].similarity < 0.85 < 0.98 < min(beat.similarity for beat in beats[1:40])
    assert features[-1].rejected == pytest.approx(2 / 37, abs=0.005)
    errors = np.array([beat.t for beat in beats[:40]]) - TIMES[:40]
    assert errors.std() < 0.001


def test_the_sinus_beats_are_dominant_in_bigeminy():
    times = 0.5 + np.cumsum([0, *[1.1, 0.5] * 25])
    beats, features = run_stage(create_ecg(times=times, shapes=[VENTRICULAR, NORMAL]))
    similarities = np.array([beat.similarity for beat in beats[10:]])
    assert similarities[::2].max() < 0.7 < 0.98 < similarities[1::2].min()
    assert (features[-1].rmssd, features[-1].rejected) == (None, 1)
    assert features[-1].rate == pytest.approx(75, abs=3)


def test_variability_needs_30_seconds_and_the_rate_does_not():
    features = run_stage(create_ecg())[1]
    early = [feature for feature in features if 10 <= feature.t <= 30]
    assert {(item.valid, item.sdnn, item.rmssd, item.variability_reason_code) for item in early} == {
        (True, None, None, "warming_up")
    }
    expected = 1000 * np.sqrt(np.mean(np.diff(TIMES, 2) ** 2))
    assert [item.rmssd for item in features if 32 <= item.t < 42] == [pytest.approx(expected, rel=0.03)] * 10


@pytest.mark.parametrize("flag", [LEAD_OFF, MOTION, NOISE])
def test_intervals_across_a_fault_are_unknown(flag):
    x = create_ecg()
    flags = np.zeros(len(x), np.uint16)
    flags[15 * 250 : 28 * 250] = flag
    beats, features = run_stage(x, flags=flags)
    assert [beat.interval is None for beat in beats[1:]] == [
        a < 28.06 and b > 14.94 for a, b in pairwise(TIMES)
    ]
    assert (features[-1].valid, features[-1].rmssd) == (True, None)
    assert features[-1].variability_reason_code == "too_little_signal"


def test_invariant_to_chunking_and_snapshots():
    x = create_ecg(shapes=[NORMAL] * 6 + [VENTRICULAR], noise=0.05)
    x[3000:3010] = np.nan
    cuts = np.unique(np.random.default_rng(0).integers(1, len(x), 200))
    assert run_stage(x, cuts=cuts) == run_stage(x)


def test_rmssd_on_mit_bih(data, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    scores = importlib.import_module("scores_variability")
    counts = np.zeros(6)
    for header in (data / "mitdb").glob("*.hea"):
        x, rate, *_ = scores.read_record(header)
        reference, has_fibrillation = scores.read_reference(header, rate)
        if not has_fibrillation:
            counts += scores.count_live_windows(reference, scores.run_engine(x, rate)[1])
    total, valid, *_, compared, wrong = counts
    assert valid >= 0.85 * total > 10_000
    assert wrong <= 0.07 * compared


@pytest.mark.parametrize("count", [1, 4, 11, 200])
def test_running_medians_equal_those_of_numpy(count):
    generator = np.random.default_rng(count)
    values = generator.uniform(0.5, 1, count).round(1)
    values[1:][generator.random(count - 1) < 0.3] = np.nan
    heart_rhythm._compute_running_medians(values, np.empty(11), medians := np.empty(count))
    indices = np.flatnonzero(~np.isnan(values))
    assert medians[indices].tolist() == [np.nanmedian(values[max(i - 5, 0) : i + 6]) for i in indices]
