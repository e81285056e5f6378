"""Training and evaluation of intention models."""
