"""A whole driver. It reads a number from a file, such as a sensor under /sys."""

import time
from pathlib import Path

import numpy as np

from pilotd.bus.streams import Channel, Stream
from pilotd.drivers.inputs import Opened, Samples
from pilotd.drivers.settings import Driver


class LoadMeter(Driver, frozen=True, kw_only=True):
    path: str = "/proc/loadavg"  # each field is a key of the [sources.NAME] table
    rate: float = 10.0

    def connect(self):
        with Path(self.path).open("rb", buffering=0) as device:  # an error is reported, then retried
            yield Opened(Stream("load", (Channel("load"),), self.rate))
            while True:
                device.seek(0)
                value = float(device.read().split()[0])
                yield Samples(np.array([time.monotonic()]), np.array([[value]]))
                time.sleep(1 / self.rate)
