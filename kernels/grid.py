"""Places samples on an even grid without resampling them."""

import numpy as np
from numba import njit


@njit(cache=True, nogil=True)
def assign_slots(
    positions: np.ndarray, follows_hole: np.ndarray, tolerance: float, last_slot: int
) -> np.ndarray:
    """Return each sample's slot: the next one, unless that is over `tolerance` slots from its position."""
    slots = np.empty(len(positions), np.int64)
    for i in range(len(positions)):
        # The bias keeps rounding errors from deciding where samples fall halfway between two slots.
        position, slack = positions[i] - 1e-3, 0.0 if follows_hole[i] else max(tolerance - 0.5, 0.0)
        slot = min(max(last_slot + 1, round(position - slack)), round(position + slack))
        slots[i] = last_slot = max(slot, last_slot, 0)
    return slots
