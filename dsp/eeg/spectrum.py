"""The band powers of one window of EEG, and the measures from which its artefacts are detected."""

from typing import NamedTuple

import numpy as np

lazy from ...kernels.eeg import count_repeats, detrend_and_taper

WINDOW_SECONDS = 2.0
BANDS = {"delta": (1, 4), "theta": (4, 8), "alpha": (8, 13), "beta": (13, 30), "gamma": (30, 45)}
"""In Hz. A band includes its low edge and excludes its high edge."""

_SLOW_EDGE, _TOP_EDGE = 8, 45
_WAVEFORM_LENGTH = 512
"""The number of points at which a band-limited window is evaluated."""


class WindowMeasures(NamedTuple):
    """Each array has a row per channel. Amplitudes are in the unit of the samples, and powers in its square."""

    powers: np.ndarray
    """Shape (channels, bands), for the bands below the Nyquist frequency."""
    slow_amplitude: np.ndarray
    """The peak-to-peak amplitude of the tapered window below 8 Hz, where blinks and movements lie."""
    amplitude: np.ndarray
    """Likewise below 45 Hz."""
    muscle_density: np.ndarray
    """The median power per Hz over the top third of the analysed range. A spectral line does not raise it."""
    mains_power: np.ndarray
    """Within 1 Hz of 50 or 60 Hz, whichever is larger. It is 0 if both are above the Nyquist frequency."""
    flat_seconds: np.ndarray
    saturated_fraction: np.ndarray


class SpectrumAnalyzer:
    """Computes Hann periodograms of windows of `length` samples at `rate` Hz. It has no state."""

    def __init__(self, rate: float) -> None:
        self.rate, self.step = rate, round(WINDOW_SECONDS / 2 * rate)
        self.length = 2 * self.step
        self._taper = np.hanning(self.length + 1)[:-1].copy()
        self._power_scale = 2 / (self.length * np.square(self._taper).sum())
        edges = [edges for edges in BANDS.values() if edges[1] <= rate / 2]
        self._bands = [slice(self._get_bin(low), self._get_bin(high)) for low, high in edges]
        self._top_bin = min(self._get_bin(_TOP_EDGE), self.step)
        lines = (self._get_bin(frequency) for frequency in (50, 60))
        self._mains_bins = [slice(line - 2, line + 3) for line in lines if line <= self.step]

    def _get_bin(self, frequency: float) -> int:
        return round(frequency * self.length / self.rate)

    def measure_window(self, window: np.ndarray) -> WindowMeasures:
        """Return the measures of `window`, which is C-ordered float64 with shape (`length`, channels)."""
        tapered = np.empty(window.shape[::-1])
        detrend_and_taper(window, self._taper, tapered)
        longest_runs, saturated_counts = count_repeats(window)
        with np.errstate(all="ignore"):
            spectrum = np.fft.rfft(tapered)[:, : self._get_bin(62)]
            power = self._power_scale * (spectrum.real**2 + spectrum.imag**2)
            mains_powers = [power[:, bins].sum(axis=1) for bins in self._mains_bins]
            return WindowMeasures(
                np.column_stack([power[:, bins].sum(axis=1) for bins in self._bands]),
                self._measure_amplitude(spectrum[:, : self._get_bin(_SLOW_EDGE)]),
                self._measure_amplitude(spectrum[:, : self._top_bin]),
                np.median(power[:, 2 * self._top_bin // 3 : self._top_bin], axis=1) * WINDOW_SECONDS,
                np.max([np.zeros(len(power)), *mains_powers], axis=0),
                longest_runs / self.rate,
                saturated_counts / self.length,
            )

    def _measure_amplitude(self, spectrum: np.ndarray) -> np.ndarray:
        return np.ptp(np.fft.irfft(spectrum, _WAVEFORM_LENGTH), axis=1) * (_WAVEFORM_LENGTH / self.length)
