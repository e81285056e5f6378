"""Each column of `pilotd measure` against a worked case or an independent reference. The inputs are synthetic."""

import math

import numpy as np
import pandas as pd
import pytest
from harness import run_cli, write_xdf
from hypothesis import given
from hypothesis import strategies as st
from measure_inputs import (
    create_flight,
    create_markers,
    create_strap,
    create_track,
    measure_tracks,
    write_manifest,
)
from mne.time_frequency import psd_array_welch
from scipy.stats import circmean, circstd

from pilotd.core.errors import InputError
from pilotd.dsp.beat_edits import BeatEdit
from pilotd.study import compute_event_averages, compute_measures, edit_corrections
from pilotd.study.data.corrections import ExcludedSpan, LabelledSpan
from pilotd.study.measures.segments import (
    SegmentSums,
    create_edges,
    merge_spans,
    select_spans,
    subtract_spans,
)

approx = pytest.approx


def test_time_domain_variability_equals_its_definitions(tmp_path):
    intervals = 0.9 + 0.06 * np.sin(np.arange(100) * 1.3) + 0.03 * np.sin(np.arange(100) * 0.4)
    [row] = measure_tracks(tmp_path, create_strap(intervals)).itertuples()
    used = 1e3 * intervals[1:]  # The first interval ends at the first sample.
    assert (row.participant, row.file, row.label) == ("01", "sub-01.xdf", "all")
    assert row.heart_rate_bpm == approx(60_000 / used.mean())
    assert row.rmssd_ms == approx(np.sqrt(np.mean(np.diff(used) ** 2)))
    assert row.sdnn_ms == approx(used.std(ddof=1))
    assert row.pnn50_percent == approx(100 * np.mean(np.abs(np.diff(used)) > 50))
    assert (row.heart_rejected_fraction, row.heart_valid_fraction) == (0, approx(1))
    assert math.isnan(row.lf_ms2) and "lf_ms2, lf_hf_ratio: needs 120 s" in row.reasons


def test_band_powers_of_two_sines_are_half_their_squared_amplitudes(tmp_path):
    intervals, t = [], 0.0
    while t < 300:
        intervals.append(0.8 + 0.04 * math.sin(math.tau * 0.1 * t) + 0.02 * math.sin(math.tau * 0.25 * t))
        t += intervals[-1]
    [row] = measure_tracks(tmp_path, create_strap(intervals)).itertuples()
    assert (row.lf_ms2, row.hf_ms2, row.lf_hf_ratio) == approx((800, 200, 4), rel=0.06)


def test_intervals_of_one_label_are_pooled_without_a_difference_across_them(tmp_path):
    intervals = np.concatenate(
        [np.resize([0.99, 1.01], 50), np.linspace(1, 0.8, 22), np.resize([0.79, 0.81], 60)]
    )
    write_xdf(tmp_path / "a.xdf", create_strap(intervals))
    manifest = write_manifest(tmp_path, "a.xdf,P1,0,45,rest", "a.xdf,P1,50,53,turn", "a.xdf,P1,75,115,Rest")
    rest, turn = compute_measures(manifest).itertuples()
    assert (rest.duration_s, rest.rmssd_ms) == (85, approx(20))
    assert rest.sdnn_ms == approx(100, rel=0.02)
    assert math.isnan(turn.heart_rate_bpm) and "heart_rate_bpm: needs 5 s" in turn.reasons


def test_corrections_change_the_measures_as_computed_by_hand(tmp_path):
    intervals = np.resize([0.98, 1.02], 80)
    intervals[40:42] = 0.94, 1.06  # Too slight to be rejected automatically.
    path = write_xdf(tmp_path / "a.xdf", create_strap(intervals))
    assert compute_measures(path).rmssd_ms[0] > 43
    with edit_corrections(path) as corrections:
        corrections.beats.append(BeatEdit(float(intervals[1:41].sum()), "ectopic", "Strap"))
        corrections.exclusions.append(ExcludedSpan(60, 70))
    [row] = compute_measures(path).itertuples()
    assert (row.rmssd_ms, row.corrected_beat_count, row.excluded_s) == (approx(40), 1, approx(10))
    assert row.heart_valid_fraction == approx(1 - 10 / row.duration_s)


def test_drawn_intervals_override_the_manifest(tmp_path):
    path = write_xdf(tmp_path / "a.xdf", *create_flight(np.repeat([100.0, 200.0, 100.0], 100)))
    with edit_corrections(path) as corrections:
        corrections.intervals.append(LabelledSpan(10, 20, "climb"))
    table = compute_measures(write_manifest(tmp_path, "a.xdf,P1,0,30,level"))
    assert table[["label", "duration_s"]].to_numpy().tolist() == [["level", 20], ["climb", 10]]
    assert table.altitude_mean_ft.tolist() == approx([100, 200])


def test_breathing_and_skin_measures_of_known_waveforms(tmp_path):
    t = np.arange(120 * 32) / 32
    onsets = np.clip(t[:, None] - [20, 45, 70, 95], 0, None)
    # Each response rises by 0.5 uS in 2 s, and then decays.
    responses = np.where(onsets < 2, 0.25 - 0.25 * np.cos(np.pi * onsets / 2), 0.5 * np.exp((2 - onsets) / 4))
    skin = 6 + responses.sum(axis=1) + np.random.default_rng(0).normal(0, 0.001, len(t))
    body = create_track(
        "Body", 32, t, resp=("resp", "mV", 1.5 * np.sin(math.tau * t / 4)), eda=("eda", "uS", skin)
    )
    [row] = measure_tracks(tmp_path, body).itertuples()
    assert (row.breathing_rate_per_min, row.breathing_depth_mv) == (
        approx(15, rel=0.005),
        approx(3, rel=0.05),
    )
    assert row.skin_level_us == approx(skin.mean(), rel=0.005)
    assert row.skin_response_rate_per_min == approx(2, rel=0.03)
    assert row.skin_response_amplitude_us == approx(0.5, rel=0.1)
    assert row.skin_valid_fraction > 0.95 and row.breathing_valid_fraction > 0.85


def test_a_dead_signal_gives_empty_cells_and_a_working_one_takes_its_columns(tmp_path):
    t = np.arange(60 * 250) / 250
    dead = create_track("Lead", 250, t, ecg=("ecg", "mV", 0 * t))
    watch = create_track("Watch", 1, np.arange(60.0), hr=("heart_rate", "bpm", 60 + np.arange(60) % 5))
    [row] = measure_tracks(tmp_path, dead, watch).itertuples()
    assert (row.heart_channel, row.heart_rate_bpm) == ("Watch.hr", approx(62))
    assert math.isnan(row.ecg_heart_rate_bpm) and row.ecg_heart_valid_fraction == 0
    assert "valid for only 0% of the time" in row.reasons


def test_eeg_bands_agree_with_mne_within_each_condition(tmp_path):
    t, rng = np.arange(60 * 250) / 250, np.random.default_rng(0)
    values = rng.normal(0, 3, (2, len(t))) + np.where(t < 30, 20, 5) * np.sin(math.tau * 10 * t) * [
        [1],
        [0.5],
    ]
    write_xdf(
        tmp_path / "a.xdf",
        create_track("Cap", 250, t, Oz=("EEG", "uV", values[0]), Fz=("EEG", "uV", values[1])),
    )
    manifest = write_manifest(tmp_path, "a.xdf,P1,0,30,closed", "a.xdf,P1,30,60,open")
    rows = compute_measures(manifest, channel=["Fz"]).to_dict("records")
    for row, part in zip(rows, np.split(values, 2, axis=1), strict=True):
        density, frequencies = psd_array_welch(
            part, 250, n_fft=500, n_overlap=250, window="hann", verbose=False
        )
        bands = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}
        powers = {
            k: density[:, (frequencies >= a) & (frequencies < b)].sum(axis=1) / 2
            for k, (a, b) in bands.items()
        }
        for band, power in powers.items():
            assert row[f"eeg_{band}_uv2"] == approx(power.mean(), rel=0.05 if band == "delta" else 2e-3)
        assert row["fz_eeg_alpha_uv2"] == approx(powers["alpha"][1], rel=2e-3)
        _, theta, alpha, beta, _ = (power.mean() for power in powers.values())
        assert row["eeg_theta_alpha_ratio"] == approx(theta / alpha, rel=3e-3)
        assert row["eeg_engagement_ratio"] == approx(beta / (alpha + theta), rel=3e-3)


def test_gaze_measures_of_a_known_scan(tmp_path):
    # The hub is followed by each spoke in turn, for 1 s each: half of all transitions carry one bit.
    t, rng = np.arange(40 * 120) / 120, np.random.default_rng(0)
    x = np.convolve(np.array([0.0, 10, 0, -10])[t.astype(int) % 4], np.ones(4) / 4)[: len(t)]
    x, y, pupil = x + rng.normal(0, 0.02, len(t)), rng.normal(0, 0.02, len(t)), np.where(t < 20, 3.0, 4.0)
    is_blink = (t % 10 > 4.4) & (t % 10 < 4.6)
    x[is_blink] = y[is_blink] = pupil[is_blink] = math.nan
    columns = {
        "gaze_x": ("gaze", "degrees", x),
        "gaze_y": ("gaze", "degrees", y),
        "pupil": ("Diameter", "mm", pupil),
    }
    (config := tmp_path / "lab.toml").write_text(
        '[sources.eyes]\ndriver = "lsl"\nname = "Eyes"\n[sources.eyes.gaze.areas]\n'
        'hub = [-3, -3, 3, 3]\n"Left Gauge" = [-13, -3, -7, 3]\nright = [7, -3, 13, 3]\n'
    )
    [row] = measure_tracks(tmp_path, create_track("Eyes", 120, t, **columns), config=config).itertuples()
    assert row.pupil_mm == approx(3.5, abs=0.01)
    assert (row.blink_rate_per_min, row.blink_duration_ms) == (approx(6, rel=0.02), approx(200, abs=50))
    assert row.fixation_rate_per_min == approx(
        60 * 43 / 40, rel=0.02
    )  # Blinks split four, and the last is open.
    assert row.fixation_duration_ms == approx(1e3 * (39 - 0.8 - 39 * 0.03) / 43, rel=0.04)
    assert row.saccade_amplitude_deg == approx(10, rel=0.05)
    dwells = row.dwell_hub_fraction, row.dwell_left_gauge_fraction, row.dwell_right_fraction
    assert dwells == approx((0.465, 0.22, 0.24), abs=0.015)
    assert row.transition_entropy_bits == approx(0.5, abs=0.02)
    assert row.gaze_valid_fraction == approx(1, abs=0.01)


@pytest.mark.parametrize(("rate", "is_event_driven"), [(20, False), (500, False), (100, True)])
def test_control_activity_of_a_triangle_wave_is_the_same_for_any_device(tmp_path, rate, is_event_driven):
    # For 30 s the axis moves at 0.4/s between 0 and 0.8. It then rests for 30 s, with one count of jitter.
    t = np.arange(60 * rate) / rate
    position = np.where(
        t < 30, 0.8 - 0.4 * np.abs(t % 4 - 2), 0.8 + (t > 50) * (np.arange(len(t)) % 3 == 0) / 128
    )
    is_sent = np.diff(position, prepend=-1) != 0 if is_event_driven else np.ones(len(t), bool)
    stick = create_track(
        "Stick", 0 if is_event_driven else rate, t[is_sent], roll=("control", "", position[is_sent])
    )
    [row] = measure_tracks(tmp_path, stick).itertuples()
    assert (row.roll_travel_per_min, row.roll_reversal_rate_per_min) == approx((12, 14), rel=0.02)
    assert row.roll_duty_cycle_fraction == approx(0.5, abs=0.015)
    assert row.roll_aggressiveness_per_s == approx(0.4 * math.sqrt(0.5), rel=0.02)
    assert (row.roll_mean, row.roll_sd) == approx((position.mean(), position.std()), rel=0.005)


def test_flight_parameters_are_exact_between_any_markers(tmp_path):
    t, rng = np.arange(3000) / 20, np.random.default_rng(0)
    altitude, heading = (
        30_000 + rng.normal(0, 20, len(t)) + 500 * (t >= 60.35),
        rng.normal(0, 5, len(t)) % 360,
    )
    sim = create_track("Sim", 20, t, altitude=("flight", "ft", altitude), heading=("flight", "deg", heading))
    markers = create_markers((10.15, "Level"), (60.35, "high"))
    targets = ["altitude=30000", "high:altitude=30500", "level:heading=360"]
    table = measure_tracks(tmp_path, sim, markers, target=targets)
    for row, part, target in zip(
        table.itertuples(), (slice(203, 1207), slice(1207, None)), (30_000, 30_500), strict=True
    ):
        assert (row.altitude_mean_ft, row.altitude_sd_ft) == approx(
            (altitude[part].mean(), altitude[part].std())
        )
        assert row.altitude_rms_error_ft == approx(np.sqrt(np.mean((altitude[part] - target) ** 2)))
        assert (row.heading_mean_deg, row.heading_sd_deg) == approx(
            (circmean(heading[part], 360), circstd(heading[part], 360)), rel=1e-5
        )
    errors = (heading[203:1207] + 180) % 360 - 180
    assert table.heading_rms_error_deg[0] == approx(np.sqrt(np.mean(errors**2)))
    assert table.reasons[1] == "heading_rms_error_deg: no target"


def test_time_without_samples_lowers_the_valid_fraction(tmp_path):
    t = np.concatenate([np.arange(200), np.arange(300, 400)]) / 10
    write_xdf(
        tmp_path / "a.xdf",
        create_track("Sim", 10, t, altitude=("flight", "ft", np.where(t < 25, 100.0, 400.0))),
    )
    rows = "a.xdf,P1,0,50,a", "a.xdf,P1,60,,b"
    first, second = compute_measures(write_manifest(tmp_path, *rows)).itertuples()
    assert (first.altitude_valid_fraction, first.altitude_mean_ft) == approx((0.6, 200))
    assert math.isnan(second.altitude_mean_ft) and "the recording ends at 40 s" in second.reasons


def test_windows_and_changes_from_the_participants_baseline(tmp_path):
    for name, values in {"a": [100, 120, 200, 300], "b": [50, 60], "c": [7, 8]}.items():
        write_xdf(tmp_path / f"{name}.xdf", *create_flight(np.repeat(np.array(values, float), 100)))
    rows = "a.xdf,P1,0,20,rest", "a.xdf,P1,20,40,task", "b.xdf,P1,0,20,task", "c.xdf,P2,0,15,task"
    table = compute_measures(write_manifest(tmp_path, *rows), window=10, baseline="Rest")
    assert table.start_s.tolist() == [0, 10, 20, 30, 0, 10, 0]
    assert table.altitude_mean_ft_change.tolist() == approx(
        [-10, 10, 90, 190, -60, -50, math.nan], nan_ok=True
    )
    assert table.reasons.iloc[-1] == "changes: the participant has no value for Rest"


def test_event_averages_equal_a_naive_average(tmp_path):
    altitude, onsets = np.random.default_rng(0).normal(1000, 10, 2000), [1, 10, 12.5, 40.25, 70]
    markers = create_markers(*((t, f"Warning_{index}") for index, t in enumerate(onsets)), (80, "other"))
    path = write_xdf(tmp_path / "a.xdf", *create_flight(altitude, markers, rate=20))
    with edit_corrections(path) as corrections:
        corrections.exclusions.append(ExcludedSpan(65, 80))
    table = compute_event_averages(path, "warning_*=warning", before=3, after=4)
    # The first event lacks most of its baseline, and the last is excluded.
    epochs = np.array([altitude[round(20 * t) - 60 :][:140].reshape(-1, 5).mean(axis=1) for t in onsets[1:4]])
    changes = epochs - epochs[:, :12].mean(axis=1, keepdims=True)
    assert set(zip(table.event, table.measure, table.event_count, strict=True)) == {
        ("warning", "altitude_mean_ft", 3)
    }
    assert table.time_s.tolist() == approx(np.arange(-2.875, 4, 0.25))
    assert table["mean"].tolist() == approx(epochs.mean(axis=0))
    assert table.change.tolist() == approx(changes.mean(axis=0), abs=1e-6)
    assert table.change_sem.tolist() == approx(changes.std(axis=0, ddof=1) / math.sqrt(3), rel=1e-5)


def test_command_writes_tables_a_dictionary_and_plots_and_keeps_text_as_text(tmp_path):
    markers = create_markers((0, "=cmd|$x"), (10, "b"))
    write_xdf(tmp_path / "sub-01.xdf", *create_flight(np.arange(300.0), markers))
    arguments = "measure", tmp_path, "--out", tmp_path / "out.csv", "--around", "b", "--plot"
    run_cli(*arguments)
    table, events, dictionary = (
        pd.read_csv(tmp_path / f"out{end}.csv") for end in ("", "-events", "-dictionary")
    )
    assert table.label.tolist() == ["'=cmd|$x", "b"]
    assert dictionary.column.tolist() == [*table, *events] and dictionary.description.notna().all()
    assert all((tmp_path / f"out{end}.png").read_bytes().startswith(b"\x89PNG") for end in ("", "-events"))
    assert "--force" in run_cli(*arguments, status=2).stderr
    # The outputs are now in the study's directory, but are no recordings.
    assert "Left out" not in run_cli(*arguments, "--force").stderr


def test_a_table_of_samples_is_a_study_and_a_label_needs_no_times(tmp_path):
    pd.DataFrame({"time": np.arange(20.0), "Grip": np.arange(20.0)}).to_csv(
        path := tmp_path / "a.csv", index=False
    )
    assert compute_measures(path, channel=["grip"]).grip_mean.tolist() == approx([9.5])
    for _ in range(2):
        run_cli("measure", path, "--channel", "grip", "--out", tmp_path / "out.csv", "--force")
    assert "part of the study" in run_cli("measure", path, "--out", path, "--force", status=2).stderr
    manifest = write_manifest(tmp_path, "a.csv,P1,rest", header="file,participant,condition")
    assert compute_measures(manifest, channel=["grip"]).label.tolist() == ["rest"]
    with pytest.raises(InputError, match="No recording has a signal that pilotd measures"):
        compute_measures(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "rset"}, "Did you mean 'rest'"),
        ({"target": ["altitud=5"]}, "Did you mean 'altitude'"),
        ({"target": ["altitude"]}, "Write altitude=3000"),
        ({"target": ["climb:altitude=5"]}, "no row has the label 'climb'"),
        ({"channel": ["speed"]}, "no recording has a numeric channel 'speed'"),
        ({"channel": ["marker"]}, "no recording has a numeric channel 'marker'"),
        ({"marker": ["rest=a", "task=b"]}, "No recording has the marker 'task'"),
        ({"step": 1}, "Give --window too"),
        ({"window": 0}, "out of range"),
    ],
)
def test_a_wrong_option_names_its_cause(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        measure_tracks(tmp_path, *create_flight(np.arange(100.0), create_markers((0, "rest"))), **options)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)).map(sorted).map(tuple), max_size=5)


@given(SPANS, SPANS, st.lists(st.integers(-9, 9), min_size=30, max_size=30))
def test_segment_sums_equal_a_sum_over_unit_cells(spans, removed, values):
    edges, starts = create_edges([*spans, *removed], 30), np.arange(30.0)
    sums = SegmentSums.from_spans(edges, starts, starts + 1, np.array(values))
    selection = select_spans(edges, subtract_spans(merge_spans(spans), merge_spans(removed)))
    cells = {t for span in spans for t in range(*span)} - {t for span in removed for t in range(*span)}
    assert (sums.get_sum(selection), sums.get_weight(selection)) == (
        sum(values[t] for t in cells),
        len(cells),
    )


def test_frequent_markers_are_events_and_not_conditions(tmp_path):
    tracks = create_flight(np.arange(100.0), create_markers(*((t, "NV"[t % 2]) for t in range(10))))
    assert measure_tracks(tmp_path, *tracks).label.tolist() == ["all"]
    assert measure_tracks(tmp_path, *tracks, labels="markers").label.tolist() == ["n", "v"]


def test_a_tracker_at_1_hz_gives_its_pupil_size_but_no_events(tmp_path):
    t = np.arange(60.0)
    position, pupil = np.where(t < 45, t % 3, math.nan), np.where(t < 45, 3 + t % 3, math.nan)
    columns = {"gaze_x": ("gaze", "degrees", position), "gaze_y": ("gaze", "degrees", position)}
    [row] = measure_tracks(
        tmp_path, create_track("Eyes", 1, t, **columns, pupil=("Diameter", "mm", pupil))
    ).itertuples()
    assert (row.pupil_mm, row.gaze_valid_fraction) == approx((4, 0.75), abs=0.03)
    assert math.isnan(row.blink_rate_per_min) and "needs gaze at 20 Hz" in row.reasons


def test_no_difference_is_taken_across_beats_that_the_device_omitted(tmp_path):
    intervals = 0.8 + 0.02 * np.abs(np.arange(120) % 20 - 10)
    is_kept = np.arange(120) % 20 != 15
    strap = create_track("Strap", 0, np.cumsum(intervals)[is_kept], rr=("rr", "s", intervals[is_kept]))
    assert measure_tracks(tmp_path, strap).rmssd_ms[0] == approx(20)
