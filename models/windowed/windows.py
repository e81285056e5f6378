"""Aligns signals of different rates into sliding windows, and extracts a recipe's features from each."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...bus.messages import WARMING_UP, Reason, join_reasons
from ...bus.streams import Stream
from ...core.errors import InputError
from ...dsp.features import FeatureSettings, FeatureValues
from ...dsp.state import Snapshot
from ..recognizer import Chunk, Recognizer, concatenate_chunks
from .baseline import PersonalBaseline
from .binding import bind_signal
from .pipeline import SignalPipeline
from .recipe import Recipe

MAX_REPORTED_GAP = 60.0
"""Seconds. A longer gap gives one invalid result, instead of one for each window in it."""
MAX_BUFFERED_CHUNKS = 32
LEARNING_BASELINE = Reason(WARMING_UP.code, "warming up: learning the baseline")
LATE = Reason("late", "stale or late")


class FeatureWindow(NamedTuple):
    """The features of one window. Exactly one of `row` and `reason` is None."""

    end: float
    features: list[tuple[str | None, FeatureSettings, FeatureValues | Reason]]
    """For each feature: the name of its source, its settings, and its values or the reason why it has none."""
    row: np.ndarray | None
    """A finite value for each of the recipe's `columns`."""
    reason: Reason | None


class WindowRecognizer(Recognizer):
    """Calls `process_window` every `recipe.step` seconds, counted from the time when all signals have started.

    `choices` maps a signal's name to the "source" or "source.channel" that the user selected for it. A subclass
    with state of its own extends `state_fields`.
    """

    state_fields = ("_pipelines", "_baseline", "_start_time", "_window_index", "_gap_end")

    def __init__(self, recipe: Recipe, choices: Mapping[str, str]) -> None:
        self.recipe, self._choices = recipe, choices
        self._pipelines = [SignalPipeline(signal, recipe) for signal in recipe.signals]
        self._baseline = recipe.baseline and PersonalBaseline(recipe, recipe.baseline)
        self._start_time: float | None = None
        self._gap_end = -math.inf
        self._buffered: dict[str, list[Chunk]] = {}
        """By source, the chunks that end well before `deadline`. They close no window, and cost less as one."""
        self._max_lead = 2 / min(signal.rate for signal in recipe.signals)
        """Seconds. A pipeline's watermark leads its last sample by less than this."""
        # The first complete window has index 0. Those before it have the reason `WARMING_UP`.
        self._window_index = 1 - math.ceil(recipe.window / recipe.step)
        self.open_source("", {})

    @abstractmethod
    def process_window(self, window: FeatureWindow) -> None:
        """Handle the next `window`, which may be invalid."""

    @property
    def sources(self) -> set[str]:
        return {pipeline.source for pipeline in self._pipelines if pipeline.source is not None}

    @property
    def deadline(self) -> float | None:
        if self._start_time is None:
            return None
        return self._start_time + self._window_index * self.recipe.step + self.recipe.window

    @property
    def is_awaiting_watermark(self) -> bool:
        deadline = self.deadline or 0
        return any(pipeline.is_event_driven and pipeline.watermark < deadline for pipeline in self._pipelines)

    def list_columns(self, source: str) -> list[int]:
        return [pipeline.column for pipeline in self._pipelines if pipeline.source == source]

    def open_source(self, source: str, streams: Mapping[str, Stream]) -> None:
        self.process_buffered_chunks()
        errors = []
        for pipeline in self._pipelines:
            try:
                binding = bind_signal(pipeline.signal, streams, self._choices.get(pipeline.signal.name))
                if binding != (pipeline.source, pipeline.column) or binding.source == source:
                    pipeline.bind_channel(binding, streams[binding.source])
            except InputError as error:
                pipeline.source = None
                errors.append(str(error))
        self.input_error = " ".join(errors)

    def add_chunk(self, source: str, chunk: Chunk) -> None:
        for pipeline in self._pipelines:
            if pipeline.source == source:
                self._buffered.setdefault(source, []).append(chunk)
                break
        deadline = self.deadline
        is_early = (
            deadline is not None and len(chunk.times) and chunk.times.item(-1) + self._max_lead < deadline
        )
        if is_early and len(self._buffered.get(source, ())) < MAX_BUFFERED_CHUNKS:
            return
        self.process_buffered_chunks()
        if self._start_time is None and all(pipeline.has_started for pipeline in self._pipelines):
            self._start_time = max(pipeline.resampler.origin for pipeline in self._pipelines)
        self._process_complete_windows()

    def advance_watermark(self, t: float) -> None:
        self.process_buffered_chunks()
        for pipeline in self._pipelines:
            pipeline.advance_watermark(t)
        self._process_complete_windows()

    def flush_until(self, t: float, is_live: bool) -> None:
        self.process_buffered_chunks()
        if self._start_time is not None:
            self._process_windows_until(t, is_live)
            return
        for pipeline in self._pipelines:
            pipeline.advance_watermark(t)
            pipeline.discard_before(t - self.recipe.window)
        if is_live:
            names = [pipeline.signal.name for pipeline in self._pipelines if not pipeline.has_started]
            reason = self.input_error_reason or Reason("waiting", f"waiting for {', '.join(names)}")
            self.process_window(FeatureWindow(t, [], None, reason))

    def close_source(self, source: str) -> None:
        self.process_buffered_chunks()
        for pipeline in self._pipelines:
            if pipeline.source == source:
                pipeline.release_held_value()

    def reset_baseline(self) -> None:
        if self._baseline:
            self._baseline.reset()

    def inherit_state(self, predecessor: Recognizer) -> None:
        """Continue the windows of a `predecessor` with the same recipe, so that new weights need no warm-up."""
        if not isinstance(predecessor, WindowRecognizer):
            return
        if (predecessor.recipe, predecessor._choices) == (self.recipe, self._choices):
            state = predecessor.snapshot()
            self.restore(self.snapshot() | {name: state[name] for name in WindowRecognizer.state_fields})

    def snapshot(self) -> Snapshot:
        self.process_buffered_chunks()
        return super().snapshot()

    def process_buffered_chunks(self) -> None:
        buffered, self._buffered = self._buffered, {}
        for pipeline in self._pipelines:
            if pipeline.source in buffered:
                pipeline.add_chunk(concatenate_chunks(buffered[pipeline.source]))

    def _process_complete_windows(self) -> None:
        if self._start_time is not None:
            self._process_windows_until(min(pipeline.watermark for pipeline in self._pipelines), False)

    def _process_windows_until(self, t: float, is_live: bool) -> None:
        while (end := self.deadline) is not None and end <= t:
            if end < self._gap_end:
                self._window_index += max(int((min(t, self._gap_end) - end) / self.recipe.step), 1)
                continue
            if is_complete := self._window_index >= 0:
                window = self._extract_window(end, is_live)
            else:
                window = FeatureWindow(end, [], None, WARMING_UP)
            self.process_window(window)
            self._window_index += 1
            if window.reason and is_complete:
                start = end - self.recipe.window
                ends = [pipeline.find_gap_end(*pipeline.align_window(start)) for pipeline in self._pipelines]
                # Only `flush_until` ends a window inside a gap, so `t` does not depend on chunking there.
                gap_end = max(t if time == math.inf else time for time in ends)
                if gap_end - end > MAX_REPORTED_GAP:
                    self._gap_end = gap_end

    def _extract_window(self, end: float, is_live: bool) -> FeatureWindow:
        start, features, reasons = end - self.recipe.window, [], []
        for pipeline in self._pipelines:
            pipeline.discard_before(start)
            bounds = pipeline.align_window(start)
            fault = LATE if is_live and pipeline.watermark < end else pipeline.find_fault(*bounds)
            for feature, extractor in zip(pipeline.features, pipeline.extractors, strict=True):
                values = fault or extractor.extract(*bounds)
                features.append((pipeline.source, feature, values))
                if isinstance(values, Reason):
                    reasons.append(Reason(values.code, f"{pipeline.signal.name}: {values.text}"))
        if reason := self.input_error_reason or join_reasons(list(dict.fromkeys(reasons))):
            return FeatureWindow(end, features, None, reason)
        row = np.concatenate([values for _, _, values in features])
        if not np.isfinite(row).all():
            return FeatureWindow(end, features, None, Reason("not_a_number", "a feature is not a number"))
        if self._baseline:
            row = self._baseline.process(end, row)
        return FeatureWindow(end, features, row, LEARNING_BASELINE if row is None else None)
