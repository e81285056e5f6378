"""The three text streams that a recording holds beside its samples. Each value is JSON or base64."""

import base64
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec

from ...core.errors import InputError
from ...drivers.inputs import ClockOffset, Lost, Notice, Opened
from ...drivers.settings import SourceSettings
from ...dsp.state import Snapshot
from ...models.archive import pack_tree, unpack_tree
from ...models.file import model_from_tree, model_to_tree
from ..engine.deployment import Deployment
from ..engine.engine import Engine
from ..engine.events import ExcludedBacklog, Flush, GradeInput, ModelControl, Overrun, StateChange

FORMAT_VERSION = 1
ENGINE_VERSION = 4
"""Increment it when the layout or meaning of a snapshot changes. Only a snapshot of this version is restored."""
JOURNAL, RESULTS, SETUPS = "pilotd.journal", "pilotd.results", "pilotd.setups"
"""No source can have these names, since they hold a dot."""


class RecordingStart(msgspec.Struct, frozen=True, tag="begin"):
    """The first entry: the recording's labels, and the format version."""

    labels: dict[str, str]
    version: int = FORMAT_VERSION
    flight_id: str = ""
    """Shared by the parts of an interrupted flight. pilotd 0.2.0 stored neither it nor the following fields."""
    part_index: int = 0
    unix_time: float | None = None
    """The wall clock at this entry, which places a part after a reboot."""
    boot_id: str = ""
    """Equal for parts whose daemon times are on one clock."""


class Annotation(msgspec.Struct, frozen=True, tag="remark"):
    """Information for people, such as the configuration's text. Replay ignores it."""

    content: Any


class SetupMarker(msgspec.Struct, frozen=True, tag="setup"):
    """From here on, the engine's state is the next setup in the setup stream."""


class ProgressMarker(msgspec.Struct, frozen=True, tag="beat"):
    """Carries only each source's sample count, by which replay is paced."""


class RecordingEnd(msgspec.Struct, frozen=True, tag="end"):
    """The recording was stopped, and holds every result of its samples so far. A backlog may follow."""

    is_interrupted: bool = False
    """Whether the flight may continue in another file, as after SIGTERM."""


MetadataItem = RecordingStart | Annotation | SetupMarker | ProgressMarker | RecordingEnd
"""The items that are no engine input."""
_SourceItem = Opened | ClockOffset | Lost | Notice | Overrun | Flush | ExcludedBacklog
JournalItem = MetadataItem | _SourceItem | StateChange | GradeInput | ModelControl
SINGLE_SOURCE_ITEMS = (ClockOffset, Lost, Notice)
"""The items whose order relative to the samples of other sources has no effect."""


class JournalEntry(msgspec.Struct, frozen=True):
    """One sample of the journal: an `item` for the source or model `name`."""

    name: str
    item: JournalItem
    sample_counts: dict[str, int] = msgspec.field(name="at")
    """By source, the number of samples recorded before this entry."""


class SoftwareVersion(NamedTuple):
    """The versions that determine a recording's results."""

    package: str
    engine: int

    @classmethod
    def get_installed(cls) -> SoftwareVersion:
        """Return the versions of the running code."""
        return cls(version("pilotd"), ENGINE_VERSION)

    def __str__(self) -> str:
        return f"pilotd {self.package} (engine version {self.engine})"


class EngineSetup(NamedTuple):
    """The settings, models and state from which an engine can be restored."""

    sources: dict[str, SourceSettings]
    models: dict[str, Deployment]
    snapshot: Snapshot
    written_by: SoftwareVersion

    @classmethod
    def from_engine(cls, engine: Engine) -> EngineSetup:
        """Return the current setup of `engine`."""
        sources = {name: source.settings for name, source in engine.sources.items()}
        return cls(sources, dict(engine.deployments), engine.snapshot(), SoftwareVersion.get_installed())

    def encode(self) -> str:
        """Return the setup as a base64 archive."""
        deployments = self.models.items()
        models = {name: vars(item) | {"model": model_to_tree(item.model)} for name, item in deployments}
        tree = {"sources": msgspec.to_builtins(self.sources), "models": models, "snapshot": self.snapshot}
        tree |= {"written_by": self.written_by.package, "engine_version": self.written_by.engine}
        return base64.b64encode(pack_tree(tree)).decode()

    @classmethod
    def decode(cls, text: str) -> EngineSetup:
        """Parse the output of `encode`. Raise `InputError` if `text` is invalid."""
        try:
            tree = unpack_tree(base64.b64decode(text))
            models = {
                name: Deployment(model_from_tree(entry["model"]), entry["inputs"], entry["max_lateness"])
                for name, entry in tree["models"].items()
            }
            sources = msgspec.convert(tree["sources"], dict[str, SourceSettings])
            # pilotd 0.2.0 and earlier stored no engine version.
            written_by = SoftwareVersion(tree["written_by"], tree.get("engine_version", 1))
            return cls(sources, models, tree["snapshot"], written_by)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"Its stored setup cannot be read ({error}).") from None
