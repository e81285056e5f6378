"""Assertions that the daemon's unit and integration tests share."""

import numpy as np
import pytest
from harness import run_cli

from pilotd.dsp import BeatDetector

WIRELESS_FILES = {
    "wireless-ecg/stalls_no_loss.xdf": (128, 0),
    "wireless-ecg/stalls_and_loss.xdf": (128, 5),
    "wireless-ecg/reference.xdf": (100, 0),
    "wireless-ecg/congested.xdf": (100, 0),
    "wireless-ecg/burst_then_loss.xdf": (100, 1),
    "wireless-ecg/step_back.xdf": (100, 0),
    "field-inputs/strap_packets_ecg.xdf": (130, 0),
    "field-inputs/stalled_link_ecg.xdf": (128, 0),
    "field-inputs/strap_shared_stamps.csv": (130, 0),
    "field-inputs/strap_packet_steps_back.csv": (130, 0),
}
"""The rate and the number of real losses."""


def assert_exact_replay(path, *options):
    """Return the output of `replay --verify`, which must restore the snapshot and reproduce every result."""
    result = run_cli("replay", path, "--verify", *options)
    # A reanalysis, which is announced on stderr, could reproduce the results too.
    assert "analysed again" not in result.stderr
    assert "afresh" not in result.stderr
    assert "recorded results are reproduced exactly" in result.stdout
    return result.stdout


def compute_reference_features(ecg, rate):
    """Return the median heart rate over 10 s and RMSSD over 30 s, with every sample one period after the last."""
    beats = BeatDetector(rate).detect(ecg)
    times = (beats["index"] + beats["offset"]) / rate
    rates, rmssds = [], []
    for end in np.arange(5, times[-1]):
        rates.append(60 / np.diff(times[(times > end - 10) & (times < end)]).mean())
        intervals = np.diff(times[(times > end - 30) & (times < end)])
        is_normal = np.abs(intervals / np.median(intervals) - 1) < 0.2
        rmssds.append(1000 * np.sqrt(np.mean(np.diff(intervals)[is_normal[1:] & is_normal[:-1]] ** 2)))
    return np.median(rates), np.median(rmssds)


def assert_heart_results(features, ecg, rate, is_complete):
    valid = [feature for feature in features if feature.valid]
    expected_rate, expected_rmssd = compute_reference_features(ecg, rate)
    assert np.median([feature["rate"] for feature in valid]) == pytest.approx(expected_rate, abs=1)
    rmssds = [feature["rmssd"] for feature in valid if feature["rmssd"] is not None]
    if len(ecg) / rate < 30:
        assert not rmssds
    else:
        assert np.median(rmssds) == pytest.approx(expected_rmssd, rel=0.1, abs=2)
    assert len(valid) >= (0.9 if is_complete else 0.7) * len(features)
