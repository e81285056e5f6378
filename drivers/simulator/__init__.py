"""Flight simulators, read over UDP under one set of names, units and signs."""
