"""Configuration, the engine and its supervision."""
