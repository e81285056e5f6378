"""Assigns sequence numbers to a stage's messages."""

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from ..bus.messages import Header, Reason, SampleHeader
from ..bus.publisher import Sink, get_subscriber_check
from .state import Stateful


class TopicPublisher(Stateful):
    """Numbers and sends one stage's messages. No topic has two senders, so a replay gives the same `seq`."""

    state_fields = ("_next_seq",)

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._next_seq: dict[str, int] = {}
        self.has_subscriber = get_subscriber_check(sink)

    def send(self, topic: str, header: Header) -> None:
        """Send a copy of `header` that has the next `seq` of `topic`."""
        self._sink.send(topic, replace(header, seq=self.allocate_seq(topic)))

    def allocate_seq(self, topic: str) -> int:
        """Return the next `seq` of `topic`. A message that has no subscriber uses one too."""
        seq = self._next_seq.get(topic, 0)
        self._next_seq[topic] = seq + 1
        return seq

    def send_samples(
        self, topic: str, times: np.ndarray, values: np.ndarray, dtype: str, reason: Reason | None
    ) -> None:
        """Send `values`, shape (samples, channels). They are invalid if there is a `reason`."""
        seq = self.allocate_seq(topic)
        if not self.has_subscriber(topic):
            return
        sample_count, channel_count = values.shape
        header = SampleHeader(seq=seq, t=times.item(-1), n=sample_count, channels=channel_count, dtype=dtype)
        if reason:
            header = replace(header.with_reason(reason), invalid_channels=reason.channels or UNSET)
        self._sink.send(topic, header, times.tobytes() + values.tobytes())
