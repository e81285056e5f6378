"""A flight's debrief, as one HTML page."""
