"""Cross-validation, metrics and their presentation."""
