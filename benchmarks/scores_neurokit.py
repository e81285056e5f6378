"""Breaths and skin responses beside NeuroKit2's, which sees each whole recording and is not the truth.

Breaths are also scored against the marks of the MARSH data set.
"""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import neurokit2 as nk
import numpy as np

from pilotd.drivers.files.formats import open_recording
from pilotd.dsp.breaths import BreathDetector
from pilotd.dsp.skin import SkinResponseDetector

CHUNK_SECONDS = 0.1
WINDOW_SECONDS = 30
TOLERANCE_SECONDS = 1.0
MIN_AMPLITUDE = 0.05


def _read_channel(header, name):
    for track in open_recording(header).tracks:
        for column, channel in enumerate(track.stream.channels):
            if channel.name == name:
                values = np.concatenate([values[:, column] for _, values in track.blocks()])
                return values.astype(float), track.stream.rate
    raise LookupError(f"{header} has no channel {name!r}.")


def _read_recordings(data, column, channel):
    """Yield (name, samples, rate) for the CSV `column` or the WFDB `channel` of each recording."""
    for path in sorted((data / "neurokit-bio").glob("*.csv")):
        with path.open() as file:
            names = file.readline().strip().split(",")
            yield path.stem, np.loadtxt(file, delimiter=",", usecols=names.index(column)), 100
    for header in sorted((data / "drivedb-17").glob("*.hea")):
        yield header.stem, *_read_channel(header, channel)


def _split_chunks(x, rate):
    size = max(1, round(CHUNK_SECONDS * rate))
    return (x[start : start + size] for start in range(0, len(x), size))


def _run_neurokit(process, x, rate):
    with warnings.catch_warnings(action="ignore"):
        return process(x, sampling_rate=rate)


def _find_neurokit_breaths(x, rate):
    info = _run_neurokit(nk.rsp_peaks, nk.rsp_clean(x, sampling_rate=rate), rate)[1]
    return np.asarray(info["RSP_Peaks"]) / rate


def _match_nearest(times, others):
    """Return, for each time, the index of the nearest of `others` and whether it is within the tolerance."""
    if not len(others):
        return np.zeros(len(times), int), np.zeros(len(times), bool)
    distances = np.abs(times[:, None] - others)
    return distances.argmin(axis=1), distances.min(axis=1) <= TOLERANCE_SECONDS


def _compute_window_rates(times, seconds):
    """Return breaths per minute, from the intervals that end in each window."""
    windows, count = (times[1:] // WINDOW_SECONDS).astype(int), int(seconds // WINDOW_SECONDS)
    spans = np.bincount(windows, np.diff(times), count)[:count]
    return 60 * np.bincount(windows, minlength=count)[:count] / np.where(spans > 0, spans, np.nan)


def _format_breath_row(name, x, rate):
    stage = BreathDetector(rate)
    breaths = np.concatenate(
        [detections for chunk in _split_chunks(x, rate) if len(detections := stage.detect(chunk))]
    )
    pilotd = breaths["index"] / rate
    neurokit = _find_neurokit_breaths(x, rate)
    rates = np.array([_compute_window_rates(times, len(x) / rate) for times in (pilotd, neurokit)])
    rates = rates[:, np.isfinite(rates).all(axis=0)]
    difference = rates[0] - rates[1]
    return (
        f"| {name} | {len(pilotd)} | {len(neurokit)} | {_match_nearest(neurokit, pilotd)[1].mean():.0%} | {len(difference)} "
        f"| {difference.mean():+.2f} | {np.abs(difference).mean():.2f} | {np.corrcoef(rates)[0, 1]:.2f} "
        f"| {np.median(breaths['confirmed'] - breaths['index']) / rate:.2f} |"
    )


def _count_matches(times, marks):
    """Return the number of one-to-one pairs, within the tolerance, of two sorted arrays of times."""
    count = index = 0
    for time in times:
        index = max(index, np.searchsorted(marks, time - TOLERANCE_SECONDS))
        if index < len(marks) and marks[index] <= time + TOLERANCE_SECONDS:
            count, index = count + 1, index + 1
    return count


def _generate_marsh_rows(data):
    counts = {"pilotd": [], "NeuroKit2": []}
    for header in sorted((data / "marsh").glob("*.hea")):
        x, rate = _read_channel(header, "RESP")
        marks = np.loadtxt(header.with_name(f"{header.stem}_breaths.csv"), skiprows=1)
        detections = BreathDetector(rate).detect(x)["index"] / rate, _find_neurokit_breaths(x, rate)
        for rows, times in zip(counts.values(), detections, strict=True):
            rows.append((len(times), len(marks), _count_matches(times, marks)))
    for name, rows in counts.items():
        detected, marked, matched = np.transpose(rows)
        worst = np.argmax(detected / marked)
        yield (
            f"| {name} | {len(rows)} | {matched.sum() / marked.sum():.3f} | {matched.sum() / detected.sum():.3f} "
            f"| {detected[worst]} for {marked[worst]} |"
        )


def _compute_level_errors(rate, tonic, references):
    """Return the relative error of the mean of `tonic` in each window, shape (references, windows)."""
    size = round(WINDOW_SECONDS * rate)
    means = np.array([tonic, *references])[:, : len(tonic) // size * size].reshape(3, -1, size).mean(axis=2)
    return means[0] / means[1:] - 1


def _compare_responses(x, rate):
    """Return the match masks of pilotd's and NeuroKit2's responses, NeuroKit2's amplitudes, matched pairs,
    and the errors of the level against NeuroKit2's tonic component and the low-passed signal.
    """
    tonic, phasic, pilotd = SkinResponseDetector(rate).process(x)
    signals, info = _run_neurokit(nk.eda_process, x, rate)
    times, amplitudes = np.asarray(info["SCR_Peaks"]) / rate, np.asarray(info["SCR_Amplitude"])
    nearest_indices, matched = _match_nearest(times, pilotd["index"] / rate)
    pairs = np.column_stack([pilotd["amplitude"][nearest_indices[matched]], amplitudes[matched]])
    return (
        _match_nearest(pilotd["index"] / rate, times)[1],
        matched,
        amplitudes,
        pairs[np.isfinite(pairs[:, 1])],
        _compute_level_errors(rate, tonic, (signals["EDA_Tonic"], tonic + phasic)).T,
    )


def _format_response_row(name, signals):
    results = [_compare_responses(x, rate) for x, rate in signals]
    pilotd, neurokit, amplitudes, pairs, errors = map(np.concatenate, zip(*results, strict=True))
    correlation = f"{np.corrcoef(pairs.T)[0, 1]:.2f}" if len(pairs) > 2 else "too few"
    large = neurokit[amplitudes >= MIN_AMPLITUDE]
    return (
        f"| {name} | {len(pilotd)} | {len(neurokit)} | {pilotd.mean():.0%} | {neurokit.mean():.0%} "
        f"| {large.sum()} of {len(large)} | {correlation} "
        f"| {errors[:, 0].mean():+.1%} | {np.abs(errors[:, 0]).mean():.1%} | {errors[:, 1].mean():+.1%} |"
    )


def generate_report(data: Path) -> Iterator[str]:
    yield (
        f"Breathing beside NeuroKit2 {nk.__version__} with its defaults. Rates are breaths a minute in "
        f"{WINDOW_SECONDS} s windows, pilotd is fed {CHUNK_SECONDS} s at a time, and peaks match within "
        f"{TOLERANCE_SECONDS:g} s."
    )
    yield ""
    yield (
        "| Recording | pilotd | NeuroKit2 | Theirs matched | Windows | Bias | Mean absolute difference "
        "| Correlation | Median delay, s |"
    )
    yield "|---" * 9 + "|"
    for recording in _read_recordings(data, "RSP", "RESP"):
        yield _format_breath_row(*recording)
    yield ""
    yield "Breaths against the marks of MARSH (Pirhonen and Vehkaoja 2020), on which pilotd's constants were selected."
    yield ""
    yield "| Detector | People | Sensitivity | Precision | Largest excess |"
    yield "|---" * 5 + "|"
    yield from _generate_marsh_rows(data)
    yield ""
    yield "Skin responses. NeuroKit2's threshold is a tenth of each recording's largest; pilotd's is absolute."
    yield ""
    yield (
        "| Recording | pilotd | NeuroKit2 | Ours matched | Theirs matched "
        f"| Theirs from {MIN_AMPLITUDE} uS matched | Amplitude correlation "
        "| Level: bias | Mean absolute difference | Bias against the low-passed signal |"
    )
    yield "|---" * 10 + "|"
    for name, x, rate in _read_recordings(data, "EDA", "hand GSR"):
        yield _format_response_row(name, [(x, rate)])
    people = [_read_channel(header, "EDA") for header in sorted((data / "noneeg-stress").glob("*EDA.hea"))]
    yield _format_response_row(f"noneeg-stress, {len(people)} people", people)
    paths = sorted((data / "maus-rest").glob("*.csv.gz"))
    people = [(np.loadtxt(path, delimiter=",", skiprows=1, usecols=3), 256) for path in paths]
    yield _format_response_row(f"maus-rest, {len(people)} people", people)


if __name__ == "__main__":
    print(*generate_report(Path(sys.argv[1])), sep="\n")
