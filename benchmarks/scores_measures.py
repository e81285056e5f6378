"""`pilotd measure` on 5-minute conditions of the MIT-BIH records, against their annotated beats and NeuroKit2."""

from collections.abc import Iterator
from pathlib import Path

import neurokit2
import numpy as np
import wfdb
from scores_beats import BEAT_SYMBOLS

from pilotd.study import compute_measures
from pilotd.study.measures.heart import compute_band_powers

SECONDS = 300
MIN_NORMAL_FRACTION = 0.95
"""Of a condition's annotated beats, for it to count as clean."""


def compute_references(times, is_normal):
    """Return the rate, RMSSD and SDNN of annotated beats, and LF and HF over NeuroKit2's on the same beats.

    The two fill the gaps of ectopic beats differently, so the ratios are NaN unless all beats are normal.
    """
    intervals, is_between_normal = 1e3 * np.diff(times), is_normal[1:] & is_normal[:-1]
    differences = np.diff(intervals)[is_between_normal[1:] & is_between_normal[:-1]]
    normal, ratios = intervals[is_between_normal], [np.nan, np.nan]
    if is_normal.all():
        peer = neurokit2.hrv_frequency({"RRI": normal, "RRI_Time": times[1:]}, normalize=False)
        ratios = compute_band_powers(times[1:], normal / 1e3) / peer[["HRV_LF", "HRV_HF"]].to_numpy()[0]
    return [60_000 / intervals.mean(), np.sqrt(np.mean(differences**2)), normal.std(ddof=1)], ratios


def generate_report(data: Path) -> Iterator[str]:
    yield "| Record | Clean conditions | With values | Largest error: rate | RMSSD | SDNN | Against NeuroKit2: LF | HF |"
    yield "|---|---|---|---|---|---|---|---|"
    for header in sorted((data / "mitdb").glob("*.hea")):
        annotations = wfdb.read_annotations(header.with_suffix(""), annotator="atr")
        symbols = np.array(annotations.symbols)
        is_beat = np.isin(symbols, BEAT_SYMBOLS)
        times, is_normal = annotations.sample_indices[is_beat] / 360, np.isin(symbols[is_beat], list("NLR"))
        table = compute_measures(header, window=SECONDS)
        errors = []
        for row in table.itertuples():
            mask = (times >= row.start_s) & (times <= row.end_s)
            if is_normal[mask].mean() >= MIN_NORMAL_FRACTION:
                expected, ratios = compute_references(times[mask], is_normal[mask])
                errors.append(
                    [*np.divide([row.heart_rate_bpm, row.rmssd_ms, row.sdnn_ms], expected), *ratios]
                )
        if errors:
            errors = np.abs(np.array(errors) - 1)
            cells = " | ".join(f"{error:.1%}".replace("nan%", "") for error in np.fmax.reduce(errors))
            yield f"| {header.stem} | {len(errors)} | {np.isfinite(errors[:, :3]).all(axis=1).sum()} | {cells} |"
