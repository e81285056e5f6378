"""Heart-rate variability from the live engine, against the annotated normal beats of MIT-BIH (Moody and Mark 2001)."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import wfdb
from numba import njit
from scores_beats import BEAT_SYMBOLS, read_record

from pilotd.bus.messages import BeatEvent, HeartFeature
from pilotd.bus.streams import Channel, Stream
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.sinks import NullSink
from pilotd.drivers.files.formats import open_recording
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import SourceSettings
from pilotd.dsp.kinds.ecg import VARIABILITY_WINDOW, get_variability_reason
from pilotd.kernels import heart_rhythm

CHUNK_SIZE = 4096
MIN_REFERENCE_PAIRS = 5
CLEAN_FRACTION = 0.95
"""The fraction of normal beats from which a record counts as clean."""
ALTERNATIVES = {
    "_MIN_DISTANCE": (0.08, 0.25),
    "_MIN_TOLERANCE": (0.05, 0.12),
    "_VARIATION_FACTOR": (3.0, 6.0),
    "_SHORT_RATIO": (0.7, 0.87),
}
"""Other values of the classifier's main constants, for a choice with each record left out."""


class Beats(NamedTuple):
    """Arrays of shape (beats,): seconds, the interval that ends at each beat, and a similarity or a normal mask."""

    times: np.ndarray
    intervals: np.ndarray
    labels: np.ndarray


class HeaderSink(NullSink):
    def __init__(self):
        super().__init__()
        self.headers = []

    def send(self, topic, header, payload=None):
        self.headers.append(header)


def run_engine(x, rate):
    """Return the published beats of the ECG `x`, labelled by similarity, and its heart features."""
    sink = HeaderSink()
    engine = Engine({"ecg": SourceSettings()}, {}, sink)
    engine.feed_input("ecg", Opened(Stream("ecg", (Channel("ECG", "ecg"),), rate, "<f8")))
    for start in range(0, len(x), CHUNK_SIZE):
        chunk = np.array(x[start : start + CHUNK_SIZE], float)
        engine.feed_input("ecg", Samples((start + np.arange(len(chunk))) / rate, chunk[:, None]))
    rows = [(item.t, item.interval, item.similarity) for item in sink.headers if isinstance(item, BeatEvent)]
    features = [item for item in sink.headers if isinstance(item, HeartFeature)]
    return Beats(*np.array(rows, float).T.copy()), features


def read_reference(header, rate):
    """Return the annotated beats, labelled by whether their interval is normal, and whether there is fibrillation."""
    annotations = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
    symbols = np.array(annotations.symbols)
    is_beat = np.isin(symbols, BEAT_SYMBOLS)
    times, is_normal = annotations.sample_indices[is_beat] / rate, np.isin(symbols[is_beat], list("NLR"))
    beats = Beats(times, np.diff(times, prepend=np.nan), np.append(False, is_normal[1:] & is_normal[:-1]))
    return beats, any("AFIB" in (note or "") for note in annotations.notes)


def count_windows(reference, ends, rmssds):
    """Count all windows, the valid, those with a reference, the valid of these, those compared, and the wrong."""
    is_pair = reference.labels & np.roll(reference.labels, 1)
    squares = np.where(is_pair, np.diff(reference.intervals, prepend=0) ** 2, 0)
    first, last = (reference.times.searchsorted(ends - span) for span in (VARIABILITY_WINDOW, 0))
    pair_counts, sums = (np.append(0, np.cumsum(values)) for values in (is_pair, squares))
    pair_counts, sums = pair_counts[last] - pair_counts[first + 1], sums[last] - sums[first + 1]
    expected = 1000 * np.sqrt(sums / np.maximum(pair_counts, 1))
    is_valid, has_reference = np.isfinite(rmssds), pair_counts >= MIN_REFERENCE_PAIRS
    is_compared = is_valid & (pair_counts > 0)
    is_wrong = is_compared & (np.abs(rmssds - expected) > np.maximum(0.15 * expected, 3))
    masks = is_valid, has_reference, is_valid & has_reference, is_compared, is_wrong
    return np.array([len(ends), *map(np.count_nonzero, masks)])


def count_live_windows(reference, features):
    ends, rmssds = np.array(
        [(item.t, item.rmssd) for item in features if item.t > VARIABILITY_WINDOW], float
    ).T
    return count_windows(reference, ends, rmssds)


def format_row(name, counts):
    total, valid, measurable, valid_measurable, compared, wrong = counts
    fractions = valid / total, valid_measurable / measurable, wrong / max(compared, 1)
    return f"| {name} | {' | '.join(f'{fraction:.1%}' for fraction in fractions)} | {valid - compared} |"


def compile_classifier(constants):
    """Return `find_normal_intervals` from a copy of its module in which `constants` are replaced."""
    spec = importlib.util.find_spec(heart_rhythm.__name__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    vars(module).update(constants)
    return njit(error_model="numpy")(module.find_normal_intervals.py_func)


def count_reclassified_windows(classify, beats, reference):
    """Like `count_live_windows`, for a window every 5 s in which `classify` labels the published beats."""
    ends, rmssds = np.arange(32, beats.times[-1], 5), []
    for end in ends:
        start, first, last = beats.times.searchsorted(end - np.array([2, 1, 0]) * VARIABILITY_WINDOW)
        is_normal = classify(beats.intervals[start:last], beats.labels[start:last])[first - start :]
        window = beats.intervals[first:last], is_normal
        is_valid = get_variability_reason(*window, VARIABILITY_WINDOW) is None
        rmssds.append(1000 * heart_rhythm.measure_variability(*window)[1] if is_valid else np.nan)
    return count_windows(reference, ends, np.array(rmssds))


def count_left_out_windows(records):
    """Score each of `records`, (beats, reference), with the constants that give the most right windows in the rest."""
    variants = [{}, *({name: value} for name, values in ALTERNATIVES.items() for value in values)]
    counts = np.array(
        [
            [count_reclassified_windows(classify, *record) for record in records]
            for classify in map(compile_classifier, variants)
        ]
    )
    right_counts = counts[..., 4] - counts[..., 5]
    choices = (right_counts.sum(axis=1, keepdims=True) - right_counts).argmax(axis=0)
    return counts[choices, np.arange(len(records))].sum(axis=0)


def measure_span_errors(beats, reference):
    """Return the relative errors of rate, SDNN and RMSSD in each 5 minutes, shape (spans, 3)."""
    detected = beats._replace(labels=heart_rhythm.find_normal_intervals(beats.intervals, beats.labels))

    def measure_span(series, start):
        _, intervals, is_normal = (
            column[slice(*series.times.searchsorted([start, start + 300]))] for column in series
        )
        return heart_rhythm.measure_heart_rate(intervals), *heart_rhythm.measure_variability(
            intervals, is_normal
        )[:2]

    starts = np.arange(0, beats.times[-1] - 299, 300)
    return np.abs([np.divide(measure_span(detected, t), measure_span(reference, t)) - 1 for t in starts])


def read_healthy_recordings(data, pattern, **options):
    """Yield the ECG and its rate from each file that matches `pattern`."""
    for path in sorted(data.glob(pattern)):
        for track in open_recording(path, **options).tracks:
            if "ecg" in (kinds := [channel.kind for channel in track.stream.channels]):
                yield (
                    np.concatenate([block[:, kinds.index("ecg")] for _, block in track.blocks()]),
                    track.stream.rate,
                )


def generate_report(data: Path) -> Iterator[str]:
    yield "RMSSD over 30 s, once a second. Wrong is over 15% and 3 ms from the annotated normal beats (`NLR`)."
    yield ""
    yield f"| Record | Valid | Valid, of windows with {MIN_REFERENCE_PAIRS} annotated pairs | Wrong, of valid | Valid with no reference |"
    yield "|---|---|---|---|---|"
    totals, records, span_lines = np.zeros((2, 6), int), [], []
    for header in sorted((data / "mitdb").glob("*.hea")):
        x, rate, *_ = read_record(header)
        (reference, has_fibrillation), (beats, features) = read_reference(header, rate), run_engine(x, rate)
        counts = count_live_windows(reference, features)
        yield format_row(header.stem + " (fibrillation)" * has_fibrillation, counts)
        if has_fibrillation:
            continue
        totals += counts, count_live_windows(reference, run_engine(*read_record(header, 1)[:2])[1])
        records.append((beats, reference))
        if reference.labels.mean() >= CLEAN_FRACTION:
            errors = measure_span_errors(beats, reference)
            cells = (f"{column.max():.1%} ({np.count_nonzero(column > 0.05)})" for column in errors.T)
            span_lines.append(f"| {header.stem} | {' | '.join(cells)} |")
    yield format_row("All without fibrillation", totals[0])
    yield format_row("The same, second lead", totals[1])
    yield format_row(
        "The same, first lead, constants chosen without the record", count_left_out_windows(records)
    )
    yield from ("", "Largest error in 5-minute spans of clean records (and spans over 5%):", "")
    yield from ("| Record | Rate | SDNN | RMSSD |", "|---|---|---|---|", *span_lines)
    yield from ("", "| Healthy people | Valid | Intervals rejected |", "|---|---|---|")
    for pattern, options in {
        "marsh/*.hea": {},
        "maus-rest/*.gz": {},
        "pilot-spo-ecg/flights/*.gz": {"rate": 300, "kinds": {"Value": "ecg"}},
    }.items():
        runs = (run_engine(*recording)[1] for recording in read_healthy_recordings(data, pattern, **options))
        rows = [(item.rmssd, item.rejected) for run in runs for item in run if item.t > VARIABILITY_WINDOW]
        rmssds, rejected = np.array(rows, float).T
        yield f"| {pattern.partition('/')[0]} | {np.isfinite(rmssds).mean():.1%} | {np.nanmean(rejected):.1%} |"
