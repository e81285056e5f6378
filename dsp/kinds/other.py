"""Any channel of no known kind. It is recorded and published, but not analysed."""

import math

from .base import Display, SignalKind

KIND = SignalKind(
    name="other",
    # These words outrank all others, so that "ECG quality" is not taken for an ECG.
    name_pattern="quality|battery|status|peaks|impedance",
    name_rank=10,
    stale_timeout=math.inf,
    display=Display(order=90),
)
