"""Ten times the usual rig, with senders that die and a subscriber that stops reading."""

import time
from collections import Counter, defaultdict

import numpy as np
import psutil
import pytest
from endurance.rig import (
    MARKERS,
    MODEL,
    Senders,
    assert_contiguous,
    create_physiology_signals,
    format_config,
    load_streams,
    verify_samples,
)
from harness import IS_FULL_SIZE, DaemonProcess, run_cli, wait_until

from pilotd.bus import Control, Subscriber
from pilotd.bus.publisher import MAX_QUEUED_MESSAGES

SECONDS, KILLS = (1200, 40) if IS_FULL_SIZE else (15, 1)
RIGS = ((0, 1), (2, 3, 4), (5, 6, 7), (8, 9))
QUEUE_CAPACITY = MAX_QUEUED_MESSAGES + 3000
"""More than the daemon's queue, the socket and the subscriber's own queue hold together."""
MAX_GROWTH_MB = 10


class CountingSubscriber:
    """A subscriber that keeps only what was sent, since all of its messages would fill the memory."""

    def __init__(self):
        self.subscriber = Subscriber()
        self.received, self.lost = Counter(), Counter()
        self.values, self.markers = defaultdict(bytearray), []
        self.valid_intents, self.last_report_time = 0, 0.0

    def read(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.drain()
            time.sleep(0.05)

    def catch_up(self):
        """Read until a health report shows that every earlier message has been received or lost."""
        now = time.monotonic()
        wait_until(lambda: self.drain() or self.last_report_time > now)

    def drain(self):
        for _ in range(100_000):
            if not (message := self.subscriber.receive(0)):
                break
            self.received[message.topic] += 1
            self.lost[message.topic] += message.lost
            family, name, *_ = message.topic.split("/")
            if family == "raw":
                self.values[name] += message.values.tobytes()
            elif family == "event" and message["kind"] == "marker":
                self.markers.append(message["label"])
            elif family == "intent":
                self.valid_intents += message.valid
            elif family == "health":
                self.last_report_time = message.t

    def close(self):
        self.subscriber.close()


@pytest.mark.timeout(SECONDS + 600)
@pytest.mark.slow
def test_large_rig_loses_nothing_with_constant_memory(tmp_path, model_file, close_on_teardown, caplog):
    groups = [
        [signal for number in numbers for signal in create_physiology_signals(number)] for numbers in RIGS
    ]
    groups[0].append(MARKERS)
    signals = [signal for group in groups for signal in group]
    healthy, blocked = close_on_teardown(CountingSubscriber()), close_on_teardown(CountingSubscriber())
    daemon = close_on_teardown(
        DaemonProcess(tmp_path, format_config(signals, autostart=True) + MODEL, ["health"])
    )
    daemon.wait_for_state(MARKERS.name, "missing")
    for counter in (blocked, healthy):
        counter.catch_up()
    process, senders = (
        psutil.Process(daemon.process.pid),
        [close_on_teardown(Senders(group)) for group in groups],
    )
    memory, resumed_counters = [], []

    def run_until(condition, timeout=SECONDS + 60):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, "timeout"
            assert daemon.process.poll() is None
            healthy.read(0.25)
            for counter in resumed_counters:
                counter.drain()
            if healthy.received.total() > QUEUE_CAPACITY:
                memory.append((time.monotonic(), process.memory_info().rss / 1e6))
            del daemon.messages[:-1]

    def run_for(seconds):
        end = time.monotonic() + seconds
        run_until(lambda: time.monotonic() >= end)

    def count_received():
        return {s: len(healthy.markers if s is MARKERS else healthy.values[s.name]) for s in signals}

    def run_until_all_are_received():
        healthy.drain()
        before = count_received()
        run_until(lambda: all(count > before[signal] for signal, count in count_received().items()), 60)

    run_until_all_are_received()
    start_time, cpu_before = time.monotonic(), sum(process.cpu_times()[:2])
    rng, head_losses = np.random.default_rng(4), []
    for kill_offset in (np.arange(KILLS) + rng.uniform(0.1, 0.6, KILLS)) * SECONDS / KILLS:
        run_for(start_time + kill_offset - time.monotonic())
        killed_sender = senders[rng.integers(len(senders))]
        killed_sender.close()
        run_for(rng.uniform(0.25, 8 if IS_FULL_SIZE else 1))
        killed_sender.start()
        run_until_all_are_received()
    run_for(start_time + SECONDS - time.monotonic())
    run_until(lambda: len(memory) >= 20 and healthy.valid_intents, 60)
    cpu = (sum(process.cpu_times()[:2]) - cpu_before) / (elapsed := time.monotonic() - start_time)
    times, megabytes = np.transpose(memory)

    # A loss shows only in the next message on its topic, so the blocked subscriber resumes while all senders still run.
    resumed_counters.append(blocked)
    resumed_at = time.monotonic()
    run_until(lambda: blocked.last_report_time > resumed_at)
    run_until_all_are_received()
    for sender in senders:
        sender.close()
    # A source turns stale once its last samples are published.
    run_until(lambda: all(daemon.get_source_health(signal.name)["state"] == "stale" for signal in signals))
    for counter in (blocked, healthy):
        counter.catch_up()
    path = Control().request("status")["record"]["file"]
    assert daemon.stop() == 0
    for counter in (blocked, healthy):
        counter.drain()

    slope = np.polyfit(times - start_time, megabytes, 1)[0]
    tenths = " ".join(f"{np.median(part):.1f}" for part in np.array_split(megabytes, 10))
    print(f"\nSoak: {len(signals)} streams for {elapsed:.0f} s, sender kills: {KILLS}, {cpu:.0%} of a core")
    print(f"Memory: {slope * 60:+.3f} MB/min, peak {megabytes.max():.1f} MB; by tenths {tenths}")
    for name, counter in (("Healthy", healthy), ("Blocked", blocked)):
        print(f"{name} subscriber: {counter.received.total()} messages, {counter.lost.total()} lost")

    streams, samples, tail_losses = load_streams(path, caplog), 0, []
    for sender in senders:
        for signal in sender.signals:
            index = verify_samples(signal, stream := streams[signal.name])
            samples += len(index)
            if signal is MARKERS:
                assert healthy.markers == [text for (text,) in stream["time_series"]]
            else:
                assert np.array_equal(
                    np.frombuffer(healthy.values[signal.name], "<f4"), stream["time_series"][:, 0]
                )
            assert (np.diff(index) > 0).all(), f"{signal.name} has samples twice, or out of order"
            lifetimes = np.split(
                index, np.searchsorted(index / signal.rate, [end for _, end in sender.lifetimes[:-1]])
            )
            for lifetime, (started, _), pushed_at in zip(
                lifetimes, sender.lifetimes, sender.last_push_times, strict=True
            ):
                assert len(lifetime), f"{signal.name} has no sample from one of its sender's processes"
                assert_contiguous(signal, lifetime)
                head_losses.append(lifetime[0] / signal.rate - started)
                tail_losses.append(pushed_at - (lifetime[-1] + 1) / signal.rate)
    print(
        f"Recorded: {samples} verified samples, the same as were delivered; {healthy.valid_intents} valid intents"
    )
    print(f"Worst loss: {max(head_losses):.2f} s after a launch, {max(tail_losses):.2f} s before a kill")
    print(run_cli("replay", path, "--verify").stdout.splitlines()[-1])
    assert max(tail_losses) <= 1
    assert healthy.subscriber.lost == 0
    assert blocked.subscriber.lost > 0
    for topic in (f"{family}/{s.name}/" for s in signals if s is not MARKERS for family in ("raw", "signal")):
        assert blocked.received[topic] + blocked.lost[topic] == healthy.received[topic], topic
    assert slope * np.ptp(times) < MAX_GROWTH_MB
