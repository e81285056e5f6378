"""Synthetic links between a device and its sender, which keep the truth about every sample."""

from dataclasses import dataclass

import numpy as np

START = 1000.0


@dataclass(frozen=True)
class Link:
    """Durations are in seconds. Each event is a pair of its true time from the start and its size."""

    rate: float = 130.0
    packet_size: int = 1
    stamping: str = "device"
    """"device": true times. "arrival": a packet's samples share its arrival. "backdated": as LSL dates a chunk."""
    jitter: float = 0.0
    """The mean of each packet's exponentially distributed delay."""
    wander: float = 0.0
    """The deviation, after one second, of a delay that follows a random walk."""
    drift: float = 0.0
    """The relative error of the device's rate."""
    stalls: tuple = ()
    losses: tuple = ()
    """Each removes whole packets, at least one."""
    clock_steps: tuple = ()
    """Each sets the sender's clock back."""

    def transmit(self, duration, seed=0):
        """Return the delivered samples' indices, true times and timestamps."""
        random = np.random.default_rng(seed)
        packet_count = int(duration * self.rate / self.packet_size)
        indices = np.arange(packet_count * self.packet_size).reshape(packet_count, -1)
        true_times = indices / (self.rate * (1 + self.drift))
        sent, packet_time = true_times[:, -1], self.packet_size / self.rate
        walk = np.cumsum(random.normal(0, self.wander * np.sqrt(packet_time), packet_count))
        arrivals = sent + random.exponential(self.jitter, packet_count) + np.abs(walk)
        for start, length in self.stalls:
            arrivals = np.where(sent >= start, np.maximum(arrivals, start + length), arrivals)
        arrivals = np.maximum.accumulate(arrivals)[:, None]
        position = np.arange(1 - self.packet_size, 1)
        timestamps = {
            "device": true_times,
            "arrival": arrivals + position * 1e-5,
            "backdated": arrivals + position / self.rate,
        }[self.stamping].copy()
        for start, size in self.clock_steps:
            timestamps[sent >= start] -= size
        is_delivered = np.ones(packet_count, bool)
        for start, length in self.losses:
            first = sent.searchsorted(start)
            is_delivered[first : first + max(1, round(length / packet_time))] = False
        return (
            indices[is_delivered].ravel(),
            START + true_times[is_delivered].ravel(),
            START + timestamps[is_delivered].ravel(),
        )

    @property
    def detection_limit(self):
        """The longest loss that this link can hide, as the manual states it."""
        if self.stamping == "device":
            return 0.0
        return 0.02 + 6 * self.jitter + 10 * self.wander


def draw_link(seed, duration):
    """A random link whose events lie at least 6 s apart."""
    random = np.random.default_rng(seed)
    rate = float(random.choice([100, 128, 130, 250, 512, 1000]))
    packet_size = max(1, round(rate * random.choice([0, 0.02, 0.06, 0.2, 0.56])))
    events = {"stalls": [], "losses": [], "clock_steps": []}
    time = random.uniform(8, 20)
    while time < duration - 8:
        kind = random.choice(list(events), p=[0.45, 0.4, 0.15])
        size = float(np.exp(random.uniform(np.log(0.01 if kind == "losses" else 0.2), np.log(5))))
        events[kind].append((float(time), size))
        time += size + random.uniform(6, 20)
    return Link(
        rate,
        packet_size,
        str(random.choice(["device", "arrival", "backdated"], p=[0.2, 0.4, 0.4])),
        float(random.choice([0.0005, 0.005, 0.03])),
        # Only a queue of packets builds up seconds of delay.
        float(random.choice([0, 0.02, 0.15 if packet_size > 1 else 0.02], p=[0.6, 0.2, 0.2])),
        float(random.uniform(-3e-4, 3e-4)),
        **{kind: tuple(drawn) for kind, drawn in events.items()},
    )
