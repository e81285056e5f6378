"""The deterministic pipeline from a driver's inputs to messages."""
