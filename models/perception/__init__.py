"""Warning perception from gaze."""
