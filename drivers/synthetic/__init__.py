"""Synthetic signals for emulators, the demo and tests."""
