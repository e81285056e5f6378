"""The table of signal kinds: the built-in ones, then those of the entry-point group `pilotd.kinds`."""

import logging
import math
import re
from functools import cache, partial
from importlib import import_module

from ...bus.streams import BUTTON_STATE_ROLE, EVENT_ROLE, Kind, Stream
from ...core.plugins import Registry
lazy from .base import FeatureOutput, SignalKind

log = logging.getLogger(__name__)

GROUP = "pilotd.kinds"
BUILT_IN_KINDS = (
    "ecg",
    "rr",
    "heart_rate",
    "resp",
    "eda",
    "gaze",
    "control",
    "flight",
    "marker",
    "other",
    "ppg",
    "breathing_rate",
    "eeg",
)
"""Each is a module here. The order is that of a source's stages and of a model's inputs, so it must not change."""
STALE_TIMEOUT = 1.5
"""Seconds of silence after which a stream is stale, unless its rate or its kind needs longer."""


def _import_kind(name: Kind) -> SignalKind:
    return import_module(f".{name}", __package__).KIND


@cache
def _get_registry() -> Registry[SignalKind]:
    return Registry(GROUP, "signal kind", {name: partial(_import_kind, name) for name in BUILT_IN_KINDS})


def list_kind_names() -> tuple[Kind, ...]:
    """Return the names of the installed kinds, without importing any."""
    return tuple(_get_registry().loaders)


@cache
def load_kinds() -> dict[Kind, SignalKind]:
    """Return the installed kinds by name. A plug-in that cannot be loaded is logged and left out."""
    kinds = _get_registry().load_all(SignalKind)
    for name in [name for name, kind in kinds.items() if kind.name != name]:
        log.warning("The signal kind %r cannot be loaded: its name is %r.", name, kinds.pop(name).name)
    return kinds


@cache
def get_kind(name: Kind) -> SignalKind:
    """Return the kind called `name`. If it is not installed, log a warning and return `other`."""
    if name not in (kinds := load_kinds()):
        log.warning("Signal kind %r is not installed, so its channels are treated as other.", name)
    return kinds.get(name, kinds["other"])


@cache
def load_outputs() -> dict[str, FeatureOutput]:
    """Return the feature outputs of all kinds, by the `kind` field of their messages."""
    return {output.name: output for kind in load_kinds().values() for output in kind.outputs}


@cache
def _compile_name_patterns() -> dict[Kind, re.Pattern[str]]:
    kinds = sorted(load_kinds().values(), key=lambda kind: kind.name_rank)
    return {kind.name: re.compile(rf"\b({kind.name_pattern})\b") for kind in kinds if kind.name_pattern}


def match_kind_name(text: str) -> Kind | None:
    """Return the kind whose name pattern matches `text`, a sender's name for a channel or stream."""
    words = re.sub(r"[^a-z]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())
    return next((name for name, pattern in _compile_name_patterns().items() if pattern.search(words)), None)


def get_stale_timeout(stream: Stream) -> float:
    """Return the longest interval between two samples, in seconds, that is no outage. Infinite if event-driven."""
    if rate := stream.sample_rate:
        return max(STALE_TIMEOUT, 3 / rate)
    kinds = (get_kind(c.kind) for c in stream.channels if c.role not in (BUTTON_STATE_ROLE, EVENT_ROLE))
    return max((kind.stale_timeout for kind in kinds if not kind.is_event_driven), default=math.inf)


def is_event_driven(stream: Stream) -> bool:
    """Return whether `stream` sends only when something happens, as markers and joysticks do."""
    return get_stale_timeout(stream) == math.inf
