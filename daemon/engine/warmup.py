"""Calls every kernel at start-up, so that no real sample waits for one to load."""

from collections.abc import Mapping

import numpy as np

from ...bus.streams import TEXT, Channel, Stream
from ...drivers.inputs import Opened, Samples
from ...drivers.settings import SourceSettings
from ...dsp.kinds.registry import get_kind, load_kinds
from ...kernels.heart_rhythm import measure_variability
from ...models.recognizer import Chunk
from ...models.windowed.recipe import SignalSettings
from ...models.windowed.windows import WindowRecognizer
from .deployment import Deployment
from .engine import Engine
from .events import IdleWatermark
from .sinks import NullSink

MIN_SIGNAL_SECONDS = 12.0
_TEXT_SOURCE = "."


def warm_up_kinds() -> None:
    """Run synthetic signals through the stages of every installed kind."""
    for name, kind in load_kinds().items():
        if kind.create_stage or kind.create_stream_stage:
            rate = max(kind.warmup_rate, kind.min_rate)
            _run_synthetic_signals((SignalSettings(name, name, rate),), {})
    measure_variability(np.ones(2), np.ones(2, bool))  # A stage needs more signal than it gets here.


def warm_up_models(deployments: Mapping[str, Deployment]) -> None:
    """Run synthetic signals through each of `deployments`."""
    for name, deployment in deployments.items():
        inputs = {signal.name: signal.name for signal in deployment.model.signals}
        _run_synthetic_signals(deployment.model.signals, {name: Deployment(deployment.model, inputs)})


def _run_synthetic_signals(signals: tuple[SignalSettings, ...], models: Mapping[str, Deployment]) -> None:
    sources = {signal.name: SourceSettings(operations={"any": "1"}) for signal in signals}
    sources[_TEXT_SOURCE] = SourceSettings(as_operations=True)
    engine = Engine(sources, models, NullSink(needs_samples=True))
    windowed = [model for model in engine.dispatcher.models.values() if isinstance(model, WindowRecognizer)]
    seconds = max([MIN_SIGNAL_SECONDS, *(model.recipe.window + 2 for model in windowed)])
    random, streams = np.random.default_rng(0), []
    for signal in signals:
        default = (Channel(signal.name, signal.kind, signal.unit, role=signal.role),)
        streams.append(Stream(signal.name, get_kind(signal.kind).warmup_channels or default, signal.rate))
        engine.feed_input(signal.name, Opened(streams[-1]))
    for stream in streams:
        timestamps = np.arange(0, seconds, 1 / stream.rate)
        # Spikes on a slow positive wave are detected as beats, breaths and a level, so every feature is computed.
        wave = 5 + np.sin(timestamps) + 5 * np.cos(4 * timestamps) ** 400
        values = wave[:, None] + random.normal(0, 0.1, (len(timestamps), len(stream.channels)))
        for chunk in engine.preprocess_input(stream.name, Samples(timestamps, values)):
            assert isinstance(chunk, Chunk)
            # A window with quality flags would be rejected before its features' kernels ran.
            engine.dispatcher.dispatch_input(stream.name, chunk._replace(flags=np.zeros_like(chunk.flags)))
    engine.feed_input(_TEXT_SOURCE, Opened(Stream(_TEXT_SOURCE, (Channel("."),), 0, TEXT)))
    engine.feed_input(_TEXT_SOURCE, Samples(np.zeros(1), np.array([["."]], object)))
    for name in models:
        engine.feed_input(name, IdleWatermark(seconds))
