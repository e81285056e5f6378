"""The client side of LSL's protocols, against liblsl's outlets and inlets."""

import os
import socket
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pylsl
import pytest
from harness import TIMEOUT, create_outlet, wait_until

from pilotd.core.errors import InputError
from pilotd.drivers.inputs import Samples
from pilotd.drivers.lsl.config import load_config
from pilotd.drivers.lsl.decoding import ProtocolError
from pilotd.drivers.lsl.inlet import Inlet
from pilotd.drivers.lsl.protocol import fetch_stream, is_legacy_outlet, subscribe
from pilotd.drivers.lsl.resolver import scan_network
from pilotd.drivers.lsl.sender import parse_sender

DEDUCED_TIMESTAMP = -1.0
NUMERIC_FORMATS = {
    "float32": "f4",
    "double64": "f8",
    "int8": "i1",
    "int16": "i2",
    "int32": "i4",
    "int64": "i8",
}


def find_sender(name):
    return wait_until(lambda: [s for s in scan_network(load_config()) if s.stream.name == name])[0]


def describe_outlet(sender_outlet):
    return parse_sender(sender_outlet.get_info().as_xml().encode(), "127.0.0.1")


def read_samples(inlet, count):
    chunks = []

    def has_all_samples():
        chunks.extend(item for item in inlet.read(0.1) if isinstance(item, Samples))
        return sum(len(chunk.stamps) for chunk in chunks) >= count

    wait_until(has_all_samples)
    return map(np.concatenate, zip(*chunks, strict=True))


@pytest.mark.parametrize("channel_format", NUMERIC_FORMATS)
def test_numbers_and_timestamps_equal_those_of_liblsl(close_on_teardown, channel_format):
    name = uuid.uuid4().hex
    sender = create_outlet(name, 130, "abc", dtype=channel_format)
    inlet = close_on_teardown(Inlet(describe_outlet(sender)))
    reference = pylsl.StreamInlet(pylsl.resolve_byprop("name", name, timeout=30)[0])
    reference.open_stream(30)
    reference.time_correction(30)
    sent = np.arange(-15_000, 15_000).reshape(-1, 3).astype(NUMERIC_FORMATS[channel_format])
    sender.push_chunk(sent[:5000])
    sender.push_chunk(sent[5000:], (pylsl.local_clock() + np.arange(5000) / 128).tolist())
    timestamps, values = read_samples(inlet, len(sent))
    np.testing.assert_array_equal(values, sent, strict=True)
    np.testing.assert_array_equal(timestamps, reference.pull_chunk(30, len(sent))[1])


@pytest.mark.parametrize("channel_count", [2, 101])
def test_strings_may_be_empty_long_or_invalid_utf8(close_on_teardown, channel_count):
    sender = create_outlet("Text", 0, list(map(str, range(channel_count))), dtype="string")
    inlet = close_on_teardown(Inlet(describe_outlet(sender)))
    assert sender.wait_for_consumers(TIMEOUT)
    for text in (b"", b"a\0b", "Höhe".encode(), b"\xff", b"x" * 1000):
        sender.push_sample([text] * channel_count)
    _, values = read_samples(inlet, 5)
    assert values.tolist() == [[text] * channel_count for text in ("", "a\0b", "Höhe", "\ufffd", "x" * 1000)]


def test_samples_before_the_first_timestamp_are_skipped(close_on_teardown):
    sender = create_outlet("Partial", 100)
    inlet = close_on_teardown(Inlet(describe_outlet(sender)))
    assert sender.wait_for_consumers(TIMEOUT)
    now = pylsl.local_clock()
    for value, timestamp in enumerate([DEDUCED_TIMESTAMP, now, DEDUCED_TIMESTAMP]):
        sender.push_sample([value], timestamp)
    timestamps, values = read_samples(inlet, 2)
    assert (timestamps.tolist(), values.tolist()) == ([now, now + 0.01], [[1], [2]])


def test_another_outlet_on_the_same_port_is_rejected():
    sender_outlet = create_outlet("Successor")
    sender = describe_outlet(sender_outlet)
    header, predecessor = fetch_stream(sender), sender._replace(uid=str(uuid.uuid4()))
    with pytest.raises(ProtocolError, match="uid"):
        fetch_stream(predecessor)
    with pytest.raises(ProtocolError, match="404"):
        subscribe(predecessor, header)


def test_the_version_check_recognises_current_liblsl_and_registers_no_consumer():
    sender = create_outlet("Current")
    assert not is_legacy_outlet(describe_outlet(sender))
    assert not sender.wait_for_consumers(0.1)


def test_a_sender_on_protocol_100_is_refused_with_the_remedy(tmp_path):
    config = tmp_path / "lsl.cfg"
    config.write_text(Path(os.environ["LSLAPICFG"]).read_text() + "[tuning]\nUseProtocolVersion = 100\n")
    code = "import pylsl, sys; outlet = pylsl.StreamOutlet(pylsl.StreamInfo('Old', source_id='')); sys.stdin.read()"
    environment = {**os.environ, "LSLAPICFG": str(config)}
    with (
        subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, env=environment),
        pytest.raises(InputError, match=r"protocol 100 .* Update its liblsl"),
    ):
        Inlet(find_sender("Old"))


def test_an_outlet_that_never_answers_times_out():
    sender_outlet = create_outlet("Frozen")
    with closing(socket.create_server(("127.0.0.1", 0))) as server, pytest.raises(TimeoutError):
        fetch_stream(describe_outlet(sender_outlet)._replace(data_port=server.getsockname()[1]), 0.05)
