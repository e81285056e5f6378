"""The streaming pulse detector against NeuroKit2's default, which needs the whole record."""

import neurokit2 as nk
from timing import compare_with_peers

from pilotd.dsp import PulseDetector


def measure_batch(rate):
    x = nk.ppg_simulate(600, rate, motion_amplitude=0, random_state=0)

    def detect_with_neurokit():
        return nk.ppg_findpeaks(nk.ppg_clean(x, sampling_rate=rate), sampling_rate=rate)["PPG_Peaks"]

    assert abs(len(PulseDetector(rate).detect(x)) - len(detect_with_neurokit())) <= 4
    peers = {"NeuroKit2": detect_with_neurokit}
    return compare_with_peers(
        f"Pulses in 10 min of PPG at {rate} Hz", lambda: PulseDetector(rate).detect(x), peers
    )


def measure_rows():
    yield from map(measure_batch, (64, 256))
