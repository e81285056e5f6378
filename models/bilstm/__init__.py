"""Intent from operations by a bidirectional LSTM."""
