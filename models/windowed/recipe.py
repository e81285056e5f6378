"""The settings that turn channels into a model's inputs, in training and in the daemon alike.

The struct fields are keys of the model file.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ...bus.streams import Kind
from ...core.errors import InputError
from ...dsp.features import BaselineReference, FeatureSettings, IconSettings, Seconds
from ...dsp.kinds.registry import get_kind, load_kinds

MAX_WINDOW = 900.0
MIN_STEP = 0.02


class SignalSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One channel that a model needs, and the `rate` in Hz to which it is resampled."""

    name: str
    kind: Kind
    rate: Annotated[float, Meta(gt=0, le=4096)]
    role: str = ""
    """Distinguishes channels of one kind, such as "hand" or "rudder"."""
    unit: str = ""
    """The unit in training, or empty if the channel stated none."""


class BaselineSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of `PersonalBaseline`. `recent`, `usual` and `floor` are the time constants of those levels."""

    terms: tuple[tuple[str, BaselineReference], ...]
    """Pairs of (column, level). Each adds the input "column minus that level of the column"."""
    relative_only: tuple[str, ...]
    """The columns that depend on the sensor or its fit, and so are inputs only through `terms`."""
    settle: Annotated[float, Meta(ge=0, le=86_400)]
    """The warm-up: seconds of valid windows before the first result."""
    recent: Seconds = 90.0
    usual: Seconds = 600.0
    floor: Seconds = 1200.0
    forget_after: Seconds = 120.0
    """Seconds without a valid window after which the levels are reset, as the participant may have changed."""


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Computes `features` of `signals` over the last `window` seconds, every `step` seconds."""

    signals: Annotated[tuple[SignalSettings, ...], Meta(min_length=1, max_length=32)]
    features: Annotated[tuple[FeatureSettings | Any, ...], Meta(min_length=1, max_length=128)]
    """Decoded as plain JSON, since the type of each depends on its signal's kind. `__post_init__` converts them."""
    window: float
    step: float
    baseline: BaselineSettings | None = None

    def __post_init__(self) -> None:
        for name, value, low in ("window", self.window, 1), ("step", self.step, MIN_STEP):
            if not low <= value <= MAX_WINDOW:
                raise InputError(f"A {name} of {value:g} s is out of range. Use {low} to {MAX_WINDOW:g} s.")
        for signal in self.signals:
            if signal.kind not in load_kinds():
                raise InputError(f"Unknown signal kind {signal.kind!r}. Install the package that adds it.")
            if signal.rate < (min_rate := get_kind(signal.kind).min_rate or 1):
                raise InputError(f"Signal {signal.name!r} has {signal.rate:g} Hz (expected >= {min_rate:g}).")
        msgspec.structs.force_setattr(self, "features", tuple(map(self._convert_feature, self.features)))
        terms = self.baseline.terms if self.baseline else ()
        if unknown := {name for name, _ in terms if name not in self.feature_columns}:
            raise InputError(f"baseline.terms has columns that no feature gives: {sorted(unknown)}.")

    def _convert_feature(self, feature: object) -> FeatureSettings:
        """Return `feature`, a struct or its JSON, as the type that has its tag in its signal's kind."""
        fields = msgspec.convert(msgspec.to_builtins(feature), dict[str, Any])
        name, tag = fields.get("signal"), fields.get("type")
        if not (signal := next((signal for signal in self.signals if signal.name == name), None)):
            raise InputError(f"Feature {fields.get('name')!r} needs the unlisted signal {name!r}.")
        types = [type(item) for preset in get_kind(signal.kind).presets.values() for item in preset.features]
        if tag not in (types_by_tag := {cls.__struct_config__.tag: cls for cls in (IconSettings, *types)}):
            raise InputError(f"Kind {signal.kind!r} has no feature {tag!r}. Upgrade its package.")
        if issubclass(types_by_tag[tag], IconSettings):
            fields.setdefault("ignore_jitter", False)  # A model file without the key was trained without it.
        settings = msgspec.convert(fields, types_by_tag[tag])
        settings.validate(signal.rate, self.window)
        return settings

    def depends_on_scale(self, signal: SignalSettings) -> bool:
        """Return whether any of `columns` changes when `signal` is multiplied by a constant."""
        relative_only = self.baseline.relative_only if self.baseline else ()
        return any(
            feature.scale_dependent is None
            or any(f"{feature.name}.{measure}" not in relative_only for measure in feature.scale_dependent)
            for feature in self.features
            if feature.signal == signal.name
        )

    @property
    def feature_columns(self) -> list[str]:
        """The names of the features' columns, in the order of their signals."""
        features = [item for signal in self.signals for item in self.features if item.signal == signal.name]
        return [column for feature in features for column in feature.columns]

    @property
    def columns(self) -> list[str]:
        """The names of the model's inputs: `feature_columns` after the baseline is applied."""
        if not self.baseline:
            return self.feature_columns
        absolute = [column for column in self.feature_columns if column not in self.baseline.relative_only]
        return absolute + [f"{column}-{reference}" for column, reference in self.baseline.terms]
