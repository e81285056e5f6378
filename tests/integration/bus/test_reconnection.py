"""Subscribers on another host, when the publisher's host loses power, pauses or is unplugged."""

import signal
import sys
import time

from harness import CLI_COMMAND, ROOT
from virtual_lan import VirtualLan, read_line

ENDPOINT = "tcp://10.77.0.1:5556"
EXAMPLE = ROOT / "examples" / "subscriber.py"
BURST_COUNT = 9000
OUTAGE_SECONDS = 6
PUBLISHER = f"""
import select, sys
from pilotd.bus.messages import Intent, MarkerEvent
from pilotd.bus.publisher import Publisher
from pilotd.dsp.topic_publisher import TopicPublisher

with Publisher("{ENDPOINT}") as publisher:
    topics = TopicPublisher(publisher)
    for _ in range(1200):
        topics.send("intent/a/", Intent(t=0.0, label=sys.argv[1], scores=None))
        if select.select([sys.stdin], [], [], 0.1)[0]:
            break
    sys.stdin.readline()
    for _ in range({BURST_COUNT}):
        topics.send("event/a/", MarkerEvent(t=0.0, label="x" * 2000))
    print("sent", flush=True)
    sys.stdin.readline()
"""
BLOCKED_SUBSCRIBER = f"""
import itertools, sys
from pilotd.bus import Subscriber

with Subscriber("{ENDPOINT}", timeout=60) as subscriber:
    print(subscriber.receive().topic, flush=True)
    sys.stdin.readline()
    burst = (message for message in subscriber if message.topic == "event/a/")
    print(len(list(itertools.islice(burst, {BURST_COUNT}))), flush=True)
"""


def test_subscribers_reconnect_after_a_power_loss(close_on_teardown):
    lan = close_on_teardown(VirtualLan())
    lan.add_host(1).start(sys.executable, "-c", PUBLISHER, "first-boot")
    client = lan.add_host(2)
    subscribers = [
        client.start(*CLI_COMMAND, "sub", "--endpoint", ENDPOINT),
        client.start(sys.executable, EXAMPLE, ENDPOINT),
    ]
    assert all("first-boot" in read_line(subscriber) for subscriber in subscribers)
    lan.power_off(1)
    lan.add_host(1).start(sys.executable, "-c", PUBLISHER, "second-boot")
    for subscriber in subscribers:
        while "second-boot" not in (line := read_line(subscriber)):
            assert "first-boot" in line


def test_a_blocked_subscriber_loses_nothing_during_a_pause_and_a_link_outage(close_on_teardown):
    """The burst exceeds the subscriber's queue and the socket buffers, so a disconnection would lose most of it."""
    lan = close_on_teardown(VirtualLan())
    publisher = lan.add_host(1).start(sys.executable, "-c", PUBLISHER, "ready")
    subscriber = lan.add_host(2).start(sys.executable, "-c", BLOCKED_SUBSCRIBER)
    assert read_line(subscriber) == "intent/a/"
    publisher.stdin.write(b"\n")
    assert read_line(publisher) == "sent"
    publisher.send_signal(signal.SIGSTOP)
    lan.set_link(1, up=False)
    time.sleep(OUTAGE_SECONDS)
    lan.set_link(1, up=True)
    publisher.send_signal(signal.SIGCONT)
    subscriber.stdin.write(b"\n")
    assert read_line(subscriber) == str(BURST_COUNT)
