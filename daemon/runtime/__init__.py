"""Live operation: threads, the control socket and the recorder."""
