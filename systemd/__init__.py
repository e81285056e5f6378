"""The unit, the udev rules and the user of the system service."""
