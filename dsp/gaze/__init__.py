"""Gaze: channel recognition, sample classification and events."""
