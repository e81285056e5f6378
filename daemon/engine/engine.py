"""The pipeline that serves live use, replay and training. It reads no clock and starts no thread."""

import logging
from collections.abc import Mapping, Sequence

import msgspec

from ...bus.messages import Reason, StateAlert
from ...bus.publisher import Sink
from ...bus.streams import Stream
from ...bus.topics import ALERT, GRADE, parse_header
from ...drivers.inputs import Samples
from ...drivers.settings import SourceSettings
from ...dsp.state import Snapshot, Stateful
from ...dsp.topic_publisher import TopicPublisher
from ...models.recognizer import Chunk, Recognizer
from .deployment import Deployment
from .events import GradeInput, IdleWatermark, ModelControl, StateChange, Tick
from .source import SourceInput, SourceOutput, SourcePipeline

log = logging.getLogger(__name__)

EngineInput = SourceInput | StateChange | GradeInput | ModelControl
ModelInput = SourceOutput | StateChange | ModelControl


class ModelDispatcher(Stateful):
    """Passes the sources' output to the models. With `isolate_failures`, one that raises is disabled."""

    state_fields = ("models", "failures")

    def __init__(self, models: Mapping[str, Recognizer], isolate_failures: bool) -> None:
        self.models = dict(models)
        self.failures: dict[str, str] = {}
        """The error of each disabled model."""
        self.streams: dict[str, Stream] = {}
        self._isolate_failures = isolate_failures

    def dispatch_input(self, name: str, item: ModelInput) -> None:
        """Pass `item` of the source `name` to all models, or a `ModelControl` to the model `name`."""
        if isinstance(item, Stream):
            self.streams[name] = item
        for model_name, model in self.models.items():
            if model_name in self.failures:
                continue
            try:
                if isinstance(item, Chunk):
                    model.add_chunk(name, item)
                elif isinstance(item, Stream):
                    model.open_source(name, self.streams)
                elif isinstance(item, StateChange):
                    model.close_source(name)
                elif name != model_name:
                    continue
                elif isinstance(item, Tick):
                    model.flush_until(item.t, item.live)
                elif isinstance(item, IdleWatermark):
                    model.advance_watermark(item.t)
                else:
                    model.reset_baseline()
            except Exception as error:
                self._disable_model(model_name, error)

    def process_buffered_chunks(self) -> None:
        """Have each model process the chunks that it has put off, so that a snapshot of it cannot fail."""
        for name, model in self.models.items():
            try:
                model.process_buffered_chunks()
            except Exception as error:
                self._disable_model(name, error)

    def _disable_model(self, name: str, error: Exception) -> None:
        if not self._isolate_failures:
            raise error
        log.error("Model %s failed and is stopped", name, exc_info=error)
        self.failures[name] = f"failed with {error!r}"

    def snapshot(self) -> Snapshot:
        return {**super().snapshot(), "streams": msgspec.to_builtins(self.streams)}

    def restore(self, snapshot: Snapshot) -> None:
        for name, stream in msgspec.convert(snapshot["streams"], dict[str, Stream]).items():
            self.dispatch_input(name, stream)
        super().restore(snapshot)


class Engine(Stateful):
    """Sends `sink` messages that depend only on the inputs that it is fed.

    Only ticks define an order between sources. Between two ticks, the sources' samples may be chunked and
    interleaved in any way without changing a result. Unless `run_channel_stages`, no beat, breath or the like
    is detected.
    """

    state_fields = ("sources", "dispatcher", "_publisher")

    def __init__(
        self,
        sources: Mapping[str, SourceSettings],
        models: Mapping[str, Deployment],
        sink: Sink,
        *,
        isolate_failures: bool = False,
        run_channel_stages: bool = True,
    ) -> None:
        self.sink, self._publisher = sink, TopicPublisher(sink)
        self.sources = {
            name: SourcePipeline(name, sources[name], sink, run_channel_stages) for name in sources
        }
        self.dispatcher = ModelDispatcher({}, isolate_failures)
        self.deployments: dict[str, Deployment] = {}
        self.deploy_models(models)

    def preprocess_input(self, name: str, item: EngineInput) -> Sequence[ModelInput]:
        """Run the part of `feed_input` that belongs in a source's thread, and return the models' inputs."""
        if isinstance(item, Samples):
            return self.sources[name].process_samples(*item)
        if isinstance(item, ModelControl):
            return (item,)
        if isinstance(item, StateChange):
            alert = StateAlert(t=item.t, state=item.state, text=item.reason)
            self._publisher.send(ALERT.format_topic(name), alert)
            return (*self.sources[name].mark_stale(), item) if item.state == "stale" else ()
        if isinstance(item, GradeInput):
            topic = GRADE.format_topic()
            reason = Reason(item.reason_code, item.reason) if item.reason else None
            self._publisher.send(topic, parse_header(topic, {**item.fields, "t": item.t}).with_reason(reason))
            return ()
        return self.sources[name].process_event(item)

    def feed_input(self, name: str, item: EngineInput) -> None:
        """Process one input of the source or model `name`."""
        for model_input in self.preprocess_input(name, item):
            self.dispatcher.dispatch_input(name, model_input)

    def deploy_models(self, models: Mapping[str, Deployment]) -> dict[str, str]:
        """Replace the running models, and return "added", "removed", "replaced" or "unchanged" for each name."""
        dispatcher = self.dispatcher
        recognizers: dict[str, Recognizer] = {}
        changes = dict.fromkeys(self.deployments, "removed")
        for name, deployment in models.items():
            previous = None if name in dispatcher.failures else dispatcher.models.get(name)
            if previous and deployment.is_equivalent_to(self.deployments[name]):
                recognizers[name], changes[name] = previous, "unchanged"
                continue
            recognizers[name] = deployment.model.create_recognizer(name, deployment.inputs, self.sink)
            changes[name] = "replaced" if name in changes else "added"
            for source in dispatcher.streams:
                recognizers[name].open_source(source, dispatcher.streams)
            if previous:
                recognizers[name].inherit_state(previous)
        dispatcher.models, dispatcher.failures, self.deployments = recognizers, {}, dict(models)
        return changes
