"""XDF reading, writing and repair."""
