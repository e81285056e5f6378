"""The wire format: `[topic, header]` or `[topic, header, payload]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from .messages import WIRE_VERSION, GradeResult, Header
from .topics import parse_header

_encode_json = msgspec.json.Encoder().encode
decode_header = msgspec.json.Decoder(dict[str, Any]).decode


def encode_header(header: Header | dict[str, Any]) -> bytes:
    """Return `header`, typed or as decoded from the wire, as JSON."""
    return _encode_json(header.to_dict() if type(header) is GradeResult else header)


@dataclass(slots=True)
class Message:
    """A decoded message. `message["label"]` reads a field of the header."""

    topic: str
    header: dict[str, Any]
    stamps: np.ndarray | None = None
    """Seconds, `(n,)`; `None` unless this is a sample message."""
    values: np.ndarray | None = None
    """`(n, channels)`; `None` unless this is a sample message."""
    lost: int = 0
    """How many messages on this topic the subscriber missed just before this one."""

    def __getitem__(self, key: str) -> Any:
        return self.header[key]

    @property
    def seq(self) -> int:
        """The message's number on its topic, from 0."""
        return self.header["seq"]

    @property
    def t(self) -> float:
        """Seconds on the daemon's clock."""
        return self.header["t"]

    @property
    def valid(self) -> bool:
        """Whether the content can be relied on."""
        return self.header["valid"]

    @property
    def reason(self) -> str | None:
        """Why it is invalid, as text."""
        return self.header.get("reason")

    @property
    def reason_code(self) -> str | None:
        """Why it is invalid, as stable comma-separated codes."""
        return self.header.get("reason_code")

    def parse_header(self) -> Header:
        """Return `header` as a struct of `pilotd.bus.messages`."""
        return parse_header(self.topic, self.header)


def decode_message(frames: Sequence[bytes]) -> Message:
    """Return the message in the ZeroMQ `frames`. Its arrays are read-only views of the payload."""
    message = Message(frames[0].decode(), decode_header(frames[1]))
    if (version := message["v"]) != WIRE_VERSION:
        raise ValueError(f"Message version {version} is not {WIRE_VERSION}; upgrade this copy of pilotd.")
    if len(frames) > 2:
        message.stamps, message.values = decode_samples(
            frames[2], message["n"], message["channels"], message["dtype"]
        )
    return message


def decode_samples(
    payload: bytes, count: int, channel_count: int, dtype: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return views of the `count` timestamps in `payload`, and of its values, shape (count, channel_count)."""
    values = np.frombuffer(payload, dtype, offset=8 * count)
    return np.frombuffer(payload, "<f8", count), values.reshape(count, channel_count)


def encode_json_line(topic: str, header: Header | dict[str, Any]) -> bytes:
    """Return `header` as one line of JSON, with `topic` as its first field."""
    return b'{"topic":%b,%b\n' % (_encode_json(topic), encode_header(header)[1:])
