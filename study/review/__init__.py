"""The analysis behind Review. `worker` runs it for one recording, in a process of its own."""
