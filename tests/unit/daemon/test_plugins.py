"""A signal kind and a model type of another package, from the configuration to exact replay."""

import time
from pathlib import Path

import msgspec
import numpy as np
import pytest
from harness import MemorySink, make_stream
from unit.daemon.assertions import assert_exact_replay

from pilotd.bus.messages import Feature, Intent
from pilotd.bus.topics import INTENT
from pilotd.cli.options import parse_kinds
from pilotd.daemon.config.loader import load_config
from pilotd.daemon.engine.engine import Engine
from pilotd.daemon.engine.sinks import FanoutSink
from pilotd.daemon.engine.warmup import warm_up_models
from pilotd.daemon.recording.directory import RecordingLabels
from pilotd.daemon.runtime.preflight import compute_verdict
from pilotd.daemon.runtime.recorder import Recorder
from pilotd.daemon.runtime.runner import LiveRunner
from pilotd.drivers.inputs import Opened, Samples
from pilotd.dsp.kinds import registry
from pilotd.dsp.kinds.base import PresetInput, QualityLimits, SignalKind
from pilotd.dsp.kinds.control import ActivitySettings
from pilotd.dsp.stages import StageMessage, StreamStage
from pilotd.dsp.topic_publisher import TopicPublisher
from pilotd.models.file import save_model
from pilotd.models.registry import MODEL_TYPES
from pilotd.models.windowed.recipe import Recipe, SignalSettings
from pilotd.models.windowed.windows import WindowRecognizer

CONFIG = '[sources.grip]\ndriver = "lsl"\nname = "Grip"\nkind = "Force"\n[models.effort]\nfile = "effort.npz"'
SIGNALS = (SignalSettings("force", "force", 16),)


class CountFeature(Feature):
    kind: str = "count"
    count: int


class CountStage(StreamStage):
    """Publishes its sample count at every 16th sample."""

    state_fields = ("count",)
    count = 0

    def process(self, times, values, flags):
        first, self.count = self.count, self.count + len(times)
        rows = range(-first % 16, len(times), 16)
        return [StageMessage(row, CountFeature(t=times.item(row), count=first + row)) for row in rows]

    def report_stale(self, now):
        return []


class EffortRecognizer(WindowRecognizer):
    state_fields = (*WindowRecognizer.state_fields, "publisher")
    window_count = 0

    def __init__(self, name, inputs, sink):
        super().__init__(Recipe(SIGNALS, (ActivitySettings("force", "force"),), window=2, step=1), inputs)
        self.topic, self.publisher = INTENT.format_topic(name), TopicPublisher(sink)

    def process_window(self, window):
        EffortRecognizer.window_count += 1
        self.publisher.send(self.topic, Intent(t=window.end, label="firm", scores=None))


class EffortModel:
    signals = SIGNALS

    def create_recognizer(self, name, inputs, sink):
        return EffortRecognizer(name, inputs, sink)

    def to_tree(self):
        return {}

    @classmethod
    def from_tree(cls, tree):
        return cls()


@pytest.fixture
def config(tmp_path, monkeypatch):
    """A configuration that uses both plug-ins, which are installed for the test only."""
    kind = SignalKind(
        name="force",
        presets={"physiology": PresetInput(16, (ActivitySettings(""),))},
        quality=QualityLimits(when_constant="no-go"),
        create_stream_stage=lambda stream, _: CountStage() if stream.channels[0].kind == "force" else None,
    )
    monkeypatch.setitem(registry.load_kinds(), "force", kind)
    monkeypatch.setitem(registry._get_registry().loaders, "force", lambda: kind)
    monkeypatch.setitem(MODEL_TYPES.loaders, "effort", lambda: EffortModel)
    save_model(EffortModel(), tmp_path / "effort.npz")
    (tmp_path / "lab.toml").write_text(CONFIG)
    yield load_config(tmp_path / "lab.toml")
    MODEL_TYPES.loaded.pop("effort")
    registry.get_kind.cache_clear()


def feed_values(runner, start, values):
    with runner.pause_engine():
        runner.feed_input("grip", Samples(start + np.arange(len(values)) / 16, values[:, None]))


def test_the_kind_option_accepts_a_plugin_kind(config):
    assert parse_kinds(["grip=Force"]) == {"grip": "force"}


def test_warmup_runs_a_plugin_model(config):
    count = EffortRecognizer.window_count
    warm_up_models(config.models)
    assert EffortRecognizer.window_count > count


def test_the_check_applies_the_limits_of_a_plugin_kind(config):
    runner, now = LiveRunner(Engine(config.sources, config.models, MemorySink()), {}), time.monotonic()
    runner.feed_input("grip", Opened(make_stream("grip", "other", 16)))
    feed_values(runner, now - 4, np.ones(64))
    runner.health.update_states(now)
    report = runner.health.create_report(now)
    assert report.models["effort"].method == "effort"
    problems = compute_verdict([msgspec.convert(report.to_dict(), type(report))])["problems"]
    assert problems["grip"][0].startswith("grip: it has not changed")
    assert problems["model effort"] == []


def test_plugin_results_from_mid_run_replay_exactly(config, tmp_path):
    recorder = Recorder(tmp_path, "rig")
    engine = Engine(config.sources, config.models, FanoutSink(MemorySink(), [recorder]))
    recorder.runner = runner = LiveRunner(engine, {}, [recorder.observe_input])
    runner.feed_input("grip", Opened(make_stream("grip", "other", 16)))
    feed_values(runner, 100, np.sin(np.arange(48)))
    path = Path(recorder.start_recording(RecordingLabels())["file"])
    feed_values(runner, 103, np.sin(np.arange(80)))
    recorder.stop_recording(wait_for_sources=False)
    output = assert_exact_replay(path)
    assert "feature/grip/: 5 identical" in output
    assert "intent/effort/: 5 identical" in output
