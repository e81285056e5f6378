"""Causal signal stages. The imports are lazy, so that reading `pilotd.dsp.kinds` loads no Numba."""

lazy from .beats import BeatDetector
lazy from .filter import Filter
lazy from .gaze.classifier import GazeClassifier
lazy from .pulses import PulseDetector
lazy from .symbols import esax, icon, paa, sax

__all__ = ["BeatDetector", "Filter", "GazeClassifier", "PulseDetector", "esax", "icon", "paa", "sax"]
