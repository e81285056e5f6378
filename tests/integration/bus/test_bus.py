import itertools
import json
import re
import signal
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest
import zmq
from harness import TIMEOUT, DaemonProcess, suspend_process, wait_until

from pilotd.bus import Control, Subscriber
from pilotd.bus.endpoints import get_default_endpoint
from pilotd.bus.messages import MarkerEvent, Reason
from pilotd.bus.publisher import MAX_QUEUED_MESSAGES, Publisher
from pilotd.core.errors import InputError
from pilotd.dsp.topic_publisher import TopicPublisher


@pytest.fixture
def publisher():
    with Publisher(get_default_endpoint("publish")) as publisher:
        yield publisher


def wait_for_subscription(publisher, subscriber, topic):
    """Return a numbering sender once `subscriber` receives `topic`. ZeroMQ drops what is sent before that."""
    topics = TopicPublisher(publisher)
    wait_until(lambda: topics.send(topic, MarkerEvent(t=0, label="")) or subscriber.receive(0.02))
    topics.send(topic, MarkerEvent(t=0, label="last"))
    while subscriber.receive(TIMEOUT)["label"] != "last":
        pass
    return topics


def test_samples_are_readable_with_only_zeromq_and_json(publisher):
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.subscribe("raw/ecg/")
        socket.connect(get_default_endpoint("publish"))
        values = np.arange(6, dtype="<i2").reshape(3, 2)
        times = np.array([1.0, 1.5, 2.0])
        arguments = "raw/ecg/", times, values, "<i2", Reason("flat", "flat")
        wait_until(lambda: TopicPublisher(publisher).send_samples(*arguments) or socket.poll(20))
        topic, header, payload = socket.recv_multipart()
    assert topic == b"raw/ecg/"
    assert json.loads(header) == {
        "v": 1, "seq": 0, "t": 2.0, "valid": False, "reason": "flat", "reason_code": "flat",
        "n": 3, "channels": 2, "dtype": "<i2",
    }  # fmt: skip
    assert payload == np.array([1, 1.5, 2], "<f8").tobytes() + bytes([0, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0])


def test_a_topic_does_not_match_a_longer_name(publisher, close_on_teardown):
    subscriber = close_on_teardown(Subscriber(None, "event/ecg"))
    topics = wait_for_subscription(publisher, subscriber, "event/ecg/")
    topics.send("event/ecg2/", MarkerEvent(t=1, label="other"))
    topics.send("event/ecg/", MarkerEvent(t=2, label="ours"))
    assert subscriber.receive(TIMEOUT)["label"] == "ours"


def test_blocked_subscriber_counts_lost_messages(publisher, close_on_teardown):
    subscriber = close_on_teardown(Subscriber())
    topics = wait_for_subscription(publisher, subscriber, "event/a/")
    indices, messages = itertools.count(), []
    for index in itertools.islice(indices, 4 * MAX_QUEUED_MESSAGES):
        topics.send("event/a/", MarkerEvent(t=index, label="x" * 200))

    def receive_past_the_burst():
        """A loss shows only in a later message, which is itself dropped while the queue is full."""
        topics.send("event/a/", MarkerEvent(t=next(indices), label="later"))
        messages.extend(iter(lambda: subscriber.receive(0.02), None))
        return messages and messages[-1]["label"] == "later"

    wait_until(receive_past_the_burst)
    lost_count = messages[-1].t + 1 - len(messages)
    assert sum(message.lost for message in messages) == subscriber.lost == lost_count > 0


def test_the_socket_is_private_and_has_one_owner(publisher, runtime):
    assert stat.S_IMODE((runtime / "publish").stat().st_mode) == 0o660
    with pytest.raises(InputError, match="Another pilotd"):
        Publisher(get_default_endpoint("publish"))
    assert (runtime / "publish").is_socket()


def test_a_file_is_never_replaced_by_a_socket(runtime):
    (runtime / "notes").write_text("keep")
    with pytest.raises(InputError, match="not a socket"):
        Publisher(f"ipc://{runtime}/notes")
    assert (runtime / "notes").read_text() == "keep"


@pytest.mark.parametrize(
    ("endpoint", "topic", "message"), [("5556", "", "not an endpoint"), (None, "intents", "'intent'")]
)
def test_error_names_the_invalid_endpoint_or_topic(endpoint, topic, message):
    with pytest.raises(InputError, match=message):
        Subscriber(endpoint, [topic])


def test_a_request_waits_for_a_stalled_daemon(tmp_path, close_on_teardown, monkeypatch):
    monkeypatch.setattr("pilotd.bus.control._CONNECT_TIMEOUT", 0.01)
    daemon = close_on_teardown(DaemonProcess(tmp_path, '[sources.s]\ndriver = "lsl"\nname = "S"\n'))
    daemon.wait_for_report()
    suspend_process(daemon.process)
    threading.Timer(0.2, daemon.process.send_signal, [signal.SIGCONT]).start()
    assert Control().request("status")["pid"] == daemon.process.pid


def test_light_commands_import_no_heavy_package(tmp_path, close_on_teardown):
    daemon = close_on_teardown(DaemonProcess(tmp_path, '[sources.s]\ndriver = "lsl"\nname = "S"\n'))
    daemon.wait_for_report()
    for arguments in (["status"], ["mark", "text"], ["sub", "--count", "1"]):
        command = [sys.executable, "-X", "importtime", "-m", "pilotd.cli", *arguments]
        stderr = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stderr
        packages = set(re.findall(r"^import time:.*\| +(\w+)", stderr, re.MULTILINE))
        assert "zmq" in packages
        assert not packages & {"numba", "llvmlite", "scipy", "pylsl"}, arguments


def test_the_publisher_knows_which_topics_have_a_subscriber(publisher):
    assert not publisher.has_subscriber("raw/ecg/")
    with Subscriber(topics="raw/ecg"):
        with Subscriber(topics=["raw/ecg", "signal"]):
            wait_until(lambda: publisher.has_subscriber("signal/eda/"))
            assert publisher.has_subscriber("raw/ecg/")
            assert not publisher.has_subscriber("raw/ecg2/")
        wait_until(lambda: not publisher.has_subscriber("signal/eda/"))
        wait_until(lambda: publisher.has_subscriber("raw/ecg/"))
    wait_until(lambda: not publisher.has_subscriber("raw/ecg/"))
