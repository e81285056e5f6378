"""Tells an ECG from a pulse wave by its waveform, for files that call both "cardiac"."""

import numpy as np

from ..bus.streams import Kind

MIN_RATE, MIN_SECONDS = 50.0, 8.0
MIN_ECG_FRACTION, MAX_PULSE_FRACTION = 0.12, 0.03
"""Of the power from 1 to 24 Hz, the part above 8 Hz. A QRS complex has much there, and a pulse wave almost none."""
MIN_ECG_KURTOSIS = 4.0
"""Of that upper band. Beats come in bursts, whereas noise has 3 and a tone 1.5."""


def identify_cardiac_sensor(values: np.ndarray, rate: float) -> Kind | None:
    """Return "ecg" or "ppg" if most 4 s segments of `values`, sampled at `rate` Hz, are clearly that, or else None."""
    if rate < MIN_RATE or len(values) < MIN_SECONDS * rate:
        return None
    length = round(4 * rate)
    segments = np.nan_to_num(values[: len(values) // length * length].reshape(-1, length), posinf=0, neginf=0)
    # Removing the line between a segment's ends leaves no step, which would leak into the upper band.
    spectra = np.fft.rfft(segments - np.linspace(segments[:, 0], segments[:, -1], length, axis=1))
    frequencies = np.fft.rfftfreq(length, 1 / rate)
    full_band, upper_band = (
        np.fft.irfft(spectra * ((frequencies >= low) & (frequencies < 24))) for low in (1, 8)
    )
    with np.errstate(all="ignore"):
        power = (upper_band**2).mean(axis=1)
        fractions, kurtoses = power / (full_band**2).mean(axis=1), (upper_band**4).mean(axis=1) / power**2
    if np.mean((fractions > MIN_ECG_FRACTION) & (kurtoses > MIN_ECG_KURTOSIS)) > 2 / 3:
        return "ecg"
    return "ppg" if np.mean(fractions < MAX_PULSE_FRACTION) > 2 / 3 else None
