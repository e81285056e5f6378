"""Heart rate from PPG against the ECG's, on MARSH (Pirhonen and Vehkaoja 2020) and MAUS (Beh, Wu and Wu 2021).

Both signals go through the stages that run live. Every second person, in file order, was held out of development.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.signal import resample_poly
from scipy.stats import siegelslopes

from pilotd.bus.messages import BeatEvent
from pilotd.bus.streams import Channel
from pilotd.drivers.files.formats import open_recording
from pilotd.dsp.kinds.registry import get_kind
from pilotd.dsp.quality.checker import QualityChecker

MAX_ERROR = 3.0
WINDOW_SECONDS, MIN_COVERAGE = 30, 0.7
PULSE_TRANSIT_TIME = 0.3
NEUROKIT_METHODS = ("elgendi", "charlton")


def read_signals(path):
    """Return (samples, rate) by kind."""
    signals = {}
    for track in open_recording(path).tracks:
        values = np.concatenate([values for _, values in track.blocks()]).astype(float)
        for column, channel in enumerate(track.stream.channels):
            signals[channel.kind] = values[:, column].copy(), round(track.stream.rate)
    return signals


def run_stage(kind, x, rate):
    """Return rows of (time, interval) for the beats, and of (time, rate, RMSSD) for the features. NaN is invalid."""
    channel, times = Channel(kind, kind), np.arange(len(x)) / rate
    checker, stage = QualityChecker([channel], rate), get_kind(kind).create_stage(channel, rate)
    flags = checker.process(times, np.zeros(len(x), np.uint16), x[:, None])[0][:, 0].copy()
    beats, features = [], []
    for start in range(0, len(x), 5 * rate):
        chunk = times[start : start + 5 * rate], x[start : start + 5 * rate], flags[start : start + 5 * rate]
        for _, header in stage.process(*chunk, np.full(len(chunk[0]), 1 / rate)):
            if isinstance(header, BeatEvent):
                beats.append((header.t, header.interval if header.valid else None))
            else:
                features.append((header.t, header.rate, header.rmssd))
    return np.array(beats, float), np.array(features, float)


def estimate_lag(beats, pulses):
    """Return the slope and intercept of the pulses' lag behind their beats, from matching runs of intervals."""
    points = []
    for start in range(40, len(pulses) - 100, 60):
        run, nearest = pulses[start : start + 60], np.searchsorted(beats[:, 0], pulses[start, 0])
        candidates = [beats[max(index, 0) :][:60] for index in range(nearest - 30, nearest + 30)]
        candidates = [candidate for candidate in candidates if len(candidate) == 60]
        best = min(candidates, key=lambda candidate: np.fmin(abs(candidate - run)[:, 1], 0.05).mean())
        points.append((run[30, 0], np.median((run - best)[:, 0])))
    times, lags = np.transpose(points)
    return siegelslopes(lags, times)


def compute_window_rates(beats, seconds):
    """Return the rate in each window, from the intervals that end in it. NaN if they cover too little of it."""
    times, intervals = beats[(beats[:, 1] > 0) & (beats[:, 0] >= 0)].T
    windows, count = (times // WINDOW_SECONDS).astype(int), int(seconds // WINDOW_SECONDS)
    spans = np.bincount(windows, intervals, count)[:count]
    spans[spans < MIN_COVERAGE * WINDOW_SECONDS] = np.nan
    return 60 * np.bincount(windows, minlength=count)[:count] / spans


def detect_with_neurokit(x, rate, method):
    import neurokit2 as nk

    with warnings.catch_warnings(action="ignore"):
        peaks = nk.ppg_findpeaks(nk.ppg_clean(x, sampling_rate=rate), sampling_rate=rate, method=method)
    times = np.asarray(peaks["PPG_Peaks"]) / rate
    return np.column_stack([times, np.diff(times, prepend=np.nan)])


def compare_recording(path):
    """Yield (row name, PPG values, ECG values). The ECG is NaN where it is invalid."""
    signals = read_signals(path)
    x, rate = signals["ppg"]
    seconds = min(len(values) / values_rate for values, values_rate in (signals["ppg"], signals["ecg"]))
    beats, ecg_features = run_stage("ecg", *signals["ecg"])
    expected, feature_count = compute_window_rates(beats, seconds), int(seconds) - 1
    variants = {"": (x, rate), ", inverted": (-x, rate)}
    variants |= {f", {new} Hz": (resample_poly(x, new, rate, padtype="line"), new) for new in (64, 25)}
    for name, variant in variants.items():
        pulses, features = run_stage("ppg", *variant)
        if not name:
            slope, intercept = estimate_lag(beats, pulses)
            ecg, ecg_rate = signals["ecg"]
            times = np.arange(len(ecg)) / ecg_rate
            shifted = np.interp(times - (slope * times + intercept - PULSE_TRANSIT_TIME), times, ecg)
            aligned_beats, aligned_features = run_stage("ecg", shifted, ecg_rate)
            aligned = compute_window_rates(aligned_beats, seconds)
            yield "lag", np.array([intercept, intercept + slope * seconds]), np.zeros(2)
        live, rates = features[:feature_count], compute_window_rates(pulses, seconds)
        yield f"30 s windows{name}", rates, expected
        yield f"Live 10 s rate{name}", live[:, 1], ecg_features[:feature_count, 1]
        yield f"Aligned: 30 s windows{name}", rates, aligned
        yield f"Aligned: live 10 s rate{name}", live[:, 1], aligned_features[:feature_count, 1]
        yield f"RMSSD{name}", live[:, 2], aligned_features[:feature_count, 2]
    for method in NEUROKIT_METHODS:
        rates = compute_window_rates(detect_with_neurokit(x, rate, method), seconds)
        yield f"30 s windows, NeuroKit2 {method}", rates, expected
        yield f"Aligned: 30 s windows, NeuroKit2 {method}", rates, aligned


def format_cell(name, pairs):
    values, expected = np.hstack(pairs)
    if name == "lag":
        return f"{values.min():.2f} to {values.max():.2f} s"
    values, expected = values[np.isfinite(expected)], expected[np.isfinite(expected)]
    is_valid = np.isfinite(values)
    errors = (values - expected)[is_valid]
    if name.startswith("RMSSD"):
        wrong_fraction = np.mean(abs(errors) > np.maximum(0.15 * expected[is_valid], 3))
        return f"{is_valid.mean():.1%}, {wrong_fraction:.1%}, {abs(errors).mean():.1f} ms (bias {errors.mean():+.1f})"
    wrong_count = np.count_nonzero(abs(errors) > MAX_ERROR)
    return f"{is_valid.mean():.1%}, {wrong_count / len(errors):.2%} ({wrong_count}), {abs(errors).mean():.2f}"


def generate_report(data: Path) -> Iterator[str]:
    rows = defaultdict(lambda: defaultdict(list))
    for directory, pattern in (("marsh", "*.hea"), ("maus-rest", "*.csv.gz")):
        for index, path in enumerate(sorted((data / directory).glob(pattern))):
            column = f"{directory}, {'held out' if index % 2 else 'development'}"
            for name, *pair in compare_recording(path):
                rows[name][column].append(pair)
    columns = list(rows["lag"])
    yield (
        f"Each cell: valid, over {MAX_ERROR:g} bpm from the ECG's (count), mean absolute error in bpm. For RMSSD, the "
        "limit is 15% and 3 ms. `lag` is the PPG's behind the ECG. In the aligned rows and for RMSSD, the ECG is "
        f"shifted to a lag of {PULSE_TRANSIT_TIME:g} s."
    )
    yield ""
    yield f"| | {' | '.join(columns)} |"
    yield "|---" * (len(columns) + 1) + "|"
    for name, pairs in sorted(rows.items()):
        yield f"| {name} | {' | '.join(format_cell(name, pairs[column]) for column in columns)} |"
