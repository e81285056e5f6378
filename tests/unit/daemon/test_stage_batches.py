"""Batching the channel stages delays their messages, and changes none."""

import numpy as np
import pytest
from harness import MemorySink
from synthetic_rig import create_ecg

from pilotd.bus.streams import Channel, Stream
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.events import StateChange
from pilotd.drivers.inputs import Lost, Opened, Samples
from pilotd.drivers.settings import SourceSettings

RATE, INTERVAL = 250, 0.25
STREAM = Stream("s", (Channel("ECG", "ecg"), Channel("belt", "resp"), Channel("code", "marker")), RATE)


def create_inputs(seed, seconds, disruption_rate):
    """Return chunks of random lengths, with losses, gaps, reconnections and stale spells among them."""
    rng, times = np.random.default_rng(seed), 100 + np.arange(seconds * RATE) / RATE
    codes = rng.random(len(times)) < disruption_rate
    noise = rng.normal(0, 0.01, len(times))
    values = np.column_stack([create_ecg(times) + noise, np.sin(1.5 * times) + noise, codes])
    inputs, start = [Opened(STREAM)], 0
    while start < len(times):
        rows = slice(start, start + rng.integers(1, 20))
        inputs.append(Samples(times[rows], values[rows]))
        start = rows.stop
        if rng.random() < disruption_rate:
            start += rng.choice([0, 100])
            inputs.append([Lost(3), Opened(STREAM), StateChange(0.0, "stale", "")][rng.integers(3)])
    return inputs


def create_engine(batch_interval):
    engine = Engine({"s": SourceSettings()}, {}, MemorySink())
    engine.sources["s"].batch_interval = batch_interval
    return engine


@pytest.mark.parametrize("seed", range(4))
def test_batches_give_the_same_messages(seed):
    engines = create_engine(0.0), create_engine(INTERVAL)
    for engine in engines:
        for item in create_inputs(seed, 60, 0.004):
            engine.feed_input("s", item)
        engine.sources["s"].flush_stages()
    expected, actual = (engine.sink.get_results() for engine in engines)
    assert {"beat", "breath", "marker", "loss"} <= {header["kind"] for header in expected["event/s/"]}
    assert actual == expected


def test_a_beat_waits_for_one_interval_at_most_and_a_feature_never():
    sent_at = {}
    for interval in (0.0, INTERVAL):
        engine, times = create_engine(interval), sent_at.setdefault(interval, {})
        for item in create_inputs(0, 30, 0):
            count = len(engine.sink.messages)
            engine.feed_input("s", item)
            for message in engine.sink.messages[count:]:
                times[message.topic, message.seq] = item.stamps[-1]
    delays = {"event/s/": [], "feature/s/": []}
    for (topic, seq), time in sent_at[INTERVAL].items():
        delays.get(topic, []).append(time - sent_at[0.0][topic, seq])
    assert len(delays["feature/s/"]) > 50
    assert max(delays["feature/s/"]) == 0
    assert 0 < max(delays["event/s/"]) <= INTERVAL + 20 / RATE
