"""Tolerances for floating-point comparisons."""

TIME_TOLERANCE = 1e-6
"""Seconds. Two times that differ by less count as equal."""
