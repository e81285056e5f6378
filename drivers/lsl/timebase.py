"""Determines which clock a sender's timestamps are on, and so which offset maps them to daemon time."""

from typing import Literal

from ..inputs import ClockOffset
from .clock_probe import Measurement, measure_unix_offset

CLOCK_TOLERANCE = 600.0
"""Seconds by which a timestamp may differ from a clock and still count as read from it."""
MAX_BACKDATING = 60.0
"""Seconds by which a sender may date a sample before its push."""
DAY = 86_400.0


class Timebase:
    """For one connection. Each method returns the offset to announce, or `None` if there is no new one.

    `created_at` is the outlet's creation time in seconds on its own LSL clock, and `is_local` whether it
    runs on this machine.
    """

    def __init__(self, created_at: float, *, is_local: bool) -> None:
        self.scale = 1.0
        """Seconds per unit of the sender's timestamps."""
        self._created_at = created_at
        self._is_local = is_local
        self._clock: Literal["lsl", "unix", "unknown"] = "lsl"
        self._measurement: Measurement | None = None
        self._first_sample: tuple[float, float, float] | None = None
        self._is_expired = False

    def add_measurement(self, measurement: Measurement) -> ClockOffset | None:
        """Take a measurement of the sender's LSL clock."""
        is_first, self._measurement, self._is_expired = self._measurement is None, measurement, False
        if is_first and self._first_sample and (estimate := self._classify(*self._first_sample)):
            return estimate
        if self._clock == "lsl":
            return ClockOffset(measurement.offset, measured_at=measurement.measured_at)
        if self._clock == "unix" and self._is_local:
            return ClockOffset(measure_unix_offset(), measured_at=measurement.measured_at)
        return None

    def add_first_sample(self, timestamp: float, earliest_push: float, arrival: float) -> ClockOffset | None:
        """Classify the sender's clock by one `timestamp`, in the sender's units.

        The sample was pushed between `earliest_push` and `arrival`, both in seconds on the daemon's clock.
        """
        self._first_sample = timestamp, earliest_push, arrival
        return self._classify(*self._first_sample)

    def expire_measurement(self) -> ClockOffset | None:
        """Keep the last measured offset, but mark it as unsynchronised."""
        if self._is_expired or self._clock != "lsl" or self._measurement is None:
            return None
        self._is_expired = True
        return ClockOffset(self._measurement.offset, synchronised=False)

    def _classify(self, timestamp: float, earliest_push: float, arrival: float) -> ClockOffset | None:
        """Set the clock and `scale`. Return the offset, unless that of the LSL clock applies."""
        measurement, unix_offset = self._measurement, measure_unix_offset()
        lag = abs(arrival - measurement.offset - timestamp) if measurement else DAY
        self._clock, self.scale = "unknown", 1.0
        # The LSL clock takes precedence, since on liblsl 1.14.0 it is itself Unix time.
        if lag > CLOCK_TOLERANCE:
            for scale in (1.0, 1e-3, 1e-6, 1e-9):
                unix_lag = abs(arrival - unix_offset - timestamp * scale)
                if unix_lag < CLOCK_TOLERANCE:
                    self._clock, self.scale = "unix", scale
                    # Nothing measures the wall clock of another machine.
                    return ClockOffset(unix_offset, self._is_local, arrival if self._is_local else None)
                if unix_lag < DAY:
                    self.scale = scale
                    return ClockOffset(arrival - timestamp * scale, synchronised=False)
        if measurement and lag < DAY:
            outlet_age = arrival - measurement.offset - self._created_at
            predates_push = timestamp < earliest_push - measurement.offset - MAX_BACKDATING
            counts_from_start = predates_push and timestamp < outlet_age + MAX_BACKDATING
            if not counts_from_start:
                self._clock = "lsl"
                return None
        return ClockOffset(arrival - timestamp, synchronised=False)
