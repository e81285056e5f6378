"""Errors, settings, atomic writes and other services that every layer uses."""
