"""The messages on `intent/`."""

from msgspec import UNSET, UnsetType

from .base import Header


class Intent(Header):
    """A model's result. `label` and `scores` are None when it is invalid."""

    label: str | None
    scores: dict[str, float] | None


class WindowIntent(Intent):
    """The result for the `window` seconds before `t`."""

    window: float


class MultiscaleIntent(WindowIntent):
    """The result of a multi-scale model, from the signals in `inputs`. `missing` has the others' reason codes.

    `drivers` has the largest contributions of signals to the result. A forecast has a `horizon`. A regression has a
    `value`, and no `label` or `scores`.
    """

    value: float | UnsetType | None = UNSET
    horizon: float | UnsetType = UNSET
    inputs: tuple[str, ...]
    missing: dict[str, str] = {}
    drivers: dict[str, float] | None = None

    @property
    def is_regression(self) -> bool:
        """Whether it has the field `value`."""
        return self.value is not UNSET


class OperationIntent(Intent):
    """The result after `operation`. Only procedure models set the optional fields."""

    progress: float | UnsetType = UNSET
    expected: tuple[str, ...] | UnsetType = UNSET
    finished: bool | UnsetType = UNSET
    matches: dict[str, float] | UnsetType | None = UNSET
    operation: str


class WarningIntent(Intent):
    """Whether the pilot has perceived the cockpit warning that began at `onset`."""

    final: bool
    tracked: float
    onset: float
    area: str | None
    acknowledged: float | None
    id: str | UnsetType = UNSET
