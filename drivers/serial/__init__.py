"""Devices on serial ports."""
