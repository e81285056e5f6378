"""A model of any set of signals, on causal features over several horizons."""
