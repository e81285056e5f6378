"""Joysticks, throttles, pedals and button panels, through evdev."""
