"""The interface between the engine and a running model.

A model type has two parts: a `registry.Model`, which holds the settings and weights, and the recognizer that it
creates. Most recognizers subclass one of these instead of `Recognizer`:

- `windowed.classifier.WindowClassifier` labels sliding windows of signal features.
- `windowed.windows.WindowRecognizer` passes such windows to a method that may publish anything.
- `event_recognizer.EventRecognizer` processes operations, markers and other events in order of time.

All times are seconds on the daemon clock.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..bus.messages import ForecastTarget, Header, Reason
from ..bus.streams import Stream
from ..dsp.state import Stateful


class Chunk(NamedTuple):
    """Unfiltered samples of one source, in physical units."""

    times: np.ndarray
    """Shape (samples,)."""
    values: np.ndarray
    """Shape (samples, channels)."""
    flags: np.ndarray
    """The quality flags of each value."""
    events: Sequence[tuple[float, Header]] = ()
    """Markers, presses, operations and the events of stream stages, each with the time of the sample that caused it."""


def concatenate_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """Return consecutive `chunks` of one source as one."""
    if len(chunks) == 1:
        return chunks[0]
    times, values, flags, events = zip(*chunks, strict=True)
    return Chunk(np.concatenate(times), np.concatenate(values), np.concatenate(flags), list(chain(*events)))


class Recognizer(Stateful, ABC):
    """Computes a model's results from the chunks of all sources.

    For exact replay, the results must not depend on how the samples are chunked or interleaved, and
    `state_fields` must name every attribute that changes with the input.
    """

    input_error: str = ""
    """Why the open streams lack a channel that the model needs, or '' if they do not."""
    input_warning: str = ""
    """Why the open streams lack a channel that the model can run without, or ''."""
    forecast_target: ForecastTarget | None = None
    """The events that it predicts, if it is a forecast."""
    requires_all_inputs = True
    """Whether an `input_error` makes every result invalid."""

    @property
    def input_error_reason(self) -> Reason | None:
        """`input_error` as the reason of an invalid result."""
        return Reason("input_unavailable", self.input_error) if self.input_error else None

    @property
    @abstractmethod
    def sources(self) -> set[str]:
        """The names of the sources that it currently reads."""

    @property
    @abstractmethod
    def deadline(self) -> float | None:
        """The time up to which the next result needs input, or None until every input has started."""

    @property
    def is_awaiting_watermark(self) -> bool:
        """Whether reaching `deadline` requires a call of `advance_watermark`."""
        return True

    @property
    def watermark_sources(self) -> set[str]:
        """The continuous sources whose latest samples limit the time that is passed to `advance_watermark`."""
        return set()

    @property
    def urgent_timestamp(self) -> float | None:
        """The timestamp of the latest pending event that should not wait for other sources, if there is one."""
        return None

    @abstractmethod
    def add_chunk(self, source: str, chunk: Chunk) -> None:
        """Process the next `chunk` of `source`."""

    @abstractmethod
    def flush_until(self, t: float, is_live: bool) -> None:
        """Stop waiting for samples before `t`. They count as late if `is_live`, and otherwise as absent."""

    @abstractmethod
    def advance_watermark(self, t: float) -> None:
        """Advance the watermark of event-driven sources: they have sent all their samples before `t`."""

    def process_buffered_chunks(self) -> None:
        """Process any chunks that `add_chunk` has put off. It produces no result."""

    def list_columns(self, source: str) -> list[int]:
        """Return the columns of `source` whose values it reads, apart from their events."""
        return []

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        """Handle the connection of `source`. `streams` has every source that has connected so far."""

    def close_source(self, source: str) -> None:
        """Handle the disconnection of `source`, after which its last values no longer apply."""

    def reset_baseline(self) -> None:
        """Discard the state that is specific to the current participant."""

    def inherit_state(self, predecessor: Recognizer) -> None:
        """Copy the state that still applies from `predecessor`, which this recognizer replaces at a reload."""
