"""Training and evaluation, with one package for each model type."""
