"""The device clock against simulated devices and links, whose true sample times are known."""

from typing import NamedTuple

import numpy as np
import pytest

from pilotd.drivers.device_clock import DeviceClock
from pilotd.drivers.inputs import Lost

EPOCH = 5000.0
HOST_COUNTER = 0
"""In place of a wrap: the device has no counter, so the host counts what arrives."""


class SimulationResult(NamedTuple):
    true_times: np.ndarray
    timestamps: np.ndarray
    losses: list
    """Each `Lost`, and the device's time at which it was reported."""

    @property
    def errors(self):
        return self.timestamps - EPOCH - self.true_times

    def get_max_error(self, after=10):
        """Return the largest error after `after` seconds, excluding a constant delay."""
        return np.ptp(self.errors[self.true_times > after]) / 2

    @property
    def loss_counts(self):
        return [lost.samples for lost, _ in self.losses]


def simulate_link(
    rate, wrap, seconds, *, ppm=0, burst=0.016, injected_losses=(), stalls=(), drain=0, jitter=3e-4, seed=0
):
    """`injected_losses` holds (time, count) and `stalls` (time, seconds).

    A backlog drains at `drain` times real time.
    """
    rng = np.random.default_rng(seed)
    true_times = (np.arange(round(seconds * rate)) + rng.random()) / (rate * (1 + ppm * 1e-6))
    received_mask = np.ones(len(true_times), bool)
    for time, count in injected_losses:
        received_mask[round(time * rate) :][:count] = False
    index = np.flatnonzero(received_mask)
    sent = true_times[index]
    for time, duration in stalls:
        start, end = np.searchsorted(sent, [time, time + duration * (drain / (drain - 1) if drain else 1)])
        sent[start:end] = time + duration + ((sent[start:end] - time) / drain if drain else 0)
    bursts = np.ceil(sent / burst)
    ends = np.append(np.flatnonzero(np.diff(bursts)) + 1, len(index))
    arrivals = np.maximum.accumulate(bursts[ends - 1] * burst + 0.001 + rng.exponential(jitter, len(ends)))
    clock = DeviceClock(rate, wrap or None, host_counts=wrap == HOST_COUNTER)
    counters = np.arange(len(index)) if wrap == HOST_COUNTER else index % wrap if wrap else index
    chunks, losses, start = [], [], 0
    for end, arrival in zip(ends.tolist(), arrivals.tolist(), strict=True):
        for item in clock.inputs(counters[start:end], index[start:end, None], EPOCH + arrival):
            losses.append((item, arrival)) if isinstance(item, Lost) else chunks.append(item)
        start = end
    chunks += [item for item in clock.flush() if not isinstance(item, Lost)]
    timestamps, values = map(np.concatenate, zip(*chunks, strict=True))
    assert np.array_equal(values[:, 0], index)
    assert (np.diff(timestamps) > 0).all()
    return SimulationResult(true_times[index], timestamps, losses)


def generate_stalls(seconds, seed=0):
    rng = np.random.default_rng(seed)
    return [(time + rng.uniform(0, 5), rng.uniform(0.05, 0.3)) for time in range(0, seconds - 7, 7)]


@pytest.mark.parametrize(
    ("rate", "wrap", "ppm", "seconds"),
    [
        pytest.param(1000, 16, 100, 3600, marks=pytest.mark.slow),
        (1000, 16, -100, 200),
        (250, 256, 100, 200),
        (250, 256, -100, 200),
        (100, 16, 100, 200),
        (100, None, -100, 200),
    ],
)
def test_timestamps_follow_drift_through_bursts_and_stalls(rate, wrap, ppm, seconds):
    result = simulate_link(rate, wrap, seconds, ppm=ppm, stalls=generate_stalls(seconds))
    assert result.get_max_error() < 0.002
    assert abs(np.median(result.errors)) < 0.005
    assert not result.losses


@pytest.mark.parametrize("ppm", [100, -100])
@pytest.mark.parametrize("seed", range(5))
def test_bursts_in_phase_with_samples_do_not_bias_the_fit(ppm, seed):
    """Four samples to a burst hide the drift, until it shows all at once as a whole period."""
    assert (
        simulate_link(250, 256, 80, ppm=ppm, stalls=generate_stalls(80, seed), seed=seed).get_max_error()
        < 0.002
    )


def test_long_bursts_get_evenly_spaced_timestamps():
    result = simulate_link(250, 256, 30, burst=0.5, ppm=100)
    assert np.diff(result.timestamps) == pytest.approx(0.004, rel=0.01)
    assert not result.losses


@pytest.mark.parametrize(
    ("rate", "wrap"), [(250, 256), (1000, 16), (100, 16), (100, HOST_COUNTER), (100, None)]
)
@pytest.mark.parametrize("drain", [0, 1.3, 20])
def test_backlog_is_not_reported_as_loss(rate, wrap, drain):
    result = simulate_link(rate, wrap, 35, stalls=[(12, 3.07)], drain=drain)
    assert not result.losses
    assert result.get_max_error() < 0.002


@pytest.mark.parametrize(
    ("rate", "wrap", "count"),
    [(250, 256, count) for count in (2, 256, 258)]
    + [(rate, 16, count) for rate in (100, 1000) for count in (3, 16, 32, 100, 1000)],
)
@pytest.mark.parametrize("time", [1.003, 12.005, 12.013])
def test_loss_is_counted_and_timestamps_stay_accurate(rate, wrap, count, time):
    result = simulate_link(rate, wrap, 25, ppm=100, injected_losses=[(time, count)])
    [(lost, reported_at)] = result.losses
    assert lost == Lost(count, estimated=count >= wrap)
    assert reported_at - (time + count / rate) < 2
    # A whole wrap leaves no mark within a burst, so the samples just before it may be put after it.
    assert np.abs(result.errors[result.true_times > time + count / rate]).max() < max(0.006, 1 / rate)


@pytest.mark.parametrize(("rate", "wrap"), [(1000, 16), (100, 16), (250, 256)])
@pytest.mark.parametrize("seed", range(3))
def test_frequent_losses_are_each_counted(rate, wrap, seed):
    rng = np.random.default_rng(seed)
    injected_losses, time = [], 0.3
    while time < 20:
        injected_losses.append((time, int(rng.choice([2, 5, wrap, wrap + 2, 2 * wrap]))))
        time += injected_losses[-1][1] / rate + rng.uniform(0.1, 0.4)
    result = simulate_link(rate, wrap, 26, ppm=100, injected_losses=injected_losses, seed=seed)
    assert result.loss_counts == [count for _, count in injected_losses]
    assert result.get_max_error(after=23) < 0.002


@pytest.mark.parametrize(("rate", "wrap"), [(1000, 16), (100, 16), (250, 256), (200, HOST_COUNTER)])
@pytest.mark.parametrize("percent", [-3, -0.5, 0.5, 3])
def test_rate_error_is_not_reported_as_loss(rate, wrap, percent):
    result = simulate_link(rate, wrap, 30, ppm=percent * 1e4)
    assert not result.losses
    assert result.get_max_error() < 0.002


@pytest.mark.parametrize("seed", range(3))
def test_jitter_is_not_reported_as_loss(seed):
    result = simulate_link(1000, 16, 60, jitter=0.008, seed=seed)
    assert not result.losses
    assert result.get_max_error() < 0.002


def test_pause_is_reported_as_loss_when_the_host_counts():
    [(lost, _)] = simulate_link(100, HOST_COUNTER, 10, burst=0.001, injected_losses=[(5, 100)]).losses
    assert lost == Lost(100, estimated=True)


def test_reset_or_corrupted_counter_is_not_reported_as_loss():
    clock, items = DeviceClock(100, None), []
    counters = [*range(500, 700), 10**9, *range(701, 800), *range(200)]
    for index, counter in enumerate(counters):
        items += clock.inputs(np.array([counter]), np.zeros((1, 1)), index / 100)
    assert not any(isinstance(item, Lost) for item in items)
    assert np.concatenate([item.stamps for item in items]) == pytest.approx(np.arange(500) / 100, abs=1e-6)


def test_flushing_between_slow_bursts_hides_no_loss():
    clock, items = DeviceClock(250, 256), []
    for burst in range(20):
        index = np.arange(125) + 125 * burst + (256 if burst >= 10 else 0)
        items += [*clock.inputs(index % 256, index[:, None], index[-1] / 250), *clock.flush()]
    assert [item for item in items if isinstance(item, Lost)] == [Lost(256, estimated=True)]
    assert sum(len(item.stamps) for item in items if not isinstance(item, Lost)) == 2500
    assert items[-1].stamps == pytest.approx(index / 250)


def test_timestamps_follow_a_halved_rate_when_the_host_counts():
    true_times = np.concatenate([np.arange(300) / 100, 3 + np.arange(1500) / 50])
    clock = DeviceClock(100, None, host_counts=True)
    items = [
        item
        for i, t in enumerate(true_times)
        for item in clock.inputs(np.array([i]), np.zeros((1, 1)), t + 0.001)
    ]
    timestamps = np.concatenate([item.stamps for item in (*items, *clock.flush())])
    assert np.abs(timestamps - true_times)[500:].max() < 0.005
