"""The message on `health/`, and its entries."""

from msgspec import UNSET, UnsetType

from .base import Header, MessageStruct


class ChannelHealth(MessageStruct):
    """A channel's entry in `SourceHealth`. `fault_codes` has the reason code of each of `faults`."""

    name: str
    kind: str
    unit: str = ""
    type: str = ""
    faults: list[str] = []
    fault_codes: list[str] = []
    analysis: list[str] = []
    """The results that it contributes to. Empty if it is only recorded."""
    value: float | None = None
    """Its latest physical value, if that is a finite number."""
    changed: float | None = None
    """The time of its last change. None for text, and for an eye tracker's channels."""
    recorded_only: bool = False
    """Whether a device profile excludes it from analysis."""


class GazeLayout(MessageStruct):
    """For a display: each eye's x and y columns, and the boxes of the view and the areas in stream coordinates."""

    eyes: list[tuple[int, int]]
    view: list[float]
    areas: dict[str, tuple[float, float, float, float]]


class SourceHealth(MessageStruct):
    """A source's entry in `HealthReport`."""

    state: str
    valid: bool
    reason: str | None = None
    remedy: str | None = None
    nominal_rate: float | None = None
    rate: float | None = None
    samples: int = 0
    gaps: int = 0
    clock_steps: int = 0
    lost: int = 0
    synchronised: bool = True
    lag: float | None = None
    still: list[str] = []
    channels: list[ChannelHealth] = []
    gaze: GazeLayout | UnsetType = UNSET


class ForecastAxis(MessageStruct):
    """The control axis at index `channel` of `source`. Its movements are events called `label`."""

    source: str
    channel: int
    label: str
    scale: float = 1.0
    """Its full deflection, in its own unit."""


class ForecastTarget(MessageStruct):
    """The events that a forecast predicts: markers that match a (pattern, label) pair, or movements of `axes`."""

    horizon: float
    labels: tuple[str, ...]
    markers: list[tuple[str, str | None]] = []
    axes: list[ForecastAxis] = []


class ModelHealth(MessageStruct):
    """A model's entry in `HealthReport`."""

    valid: bool
    reason: str | None
    method: str | None
    sources: list[str]
    warning: str | UnsetType = UNSET
    """Which inputs are unavailable, if the model runs without them."""
    forecast: ForecastTarget | UnsetType = UNSET


class RecorderHealth(MessageStruct):
    """The fields from `file` to `samples` are set while a file is open."""

    recording: bool
    file: str | UnsetType = UNSET
    flight_id: str | UnsetType = UNSET
    part_index: int | UnsetType = UNSET
    participant: str | UnsetType = UNSET
    session: str | UnsetType = UNSET
    task: str | UnsetType = UNSET
    seconds: float | UnsetType | None = UNSET
    bytes: int | UnsetType = UNSET
    samples: dict[str, int] | UnsetType = UNSET
    state: str
    valid: bool
    reason: str | None
    free_bytes: int | None
    directory: str


class HealthReport(Header):
    """The periodic state of all sources and models, and of the recorder. A replay has no `record`."""

    sources: dict[str, SourceHealth]
    models: dict[str, ModelHealth]
    record: RecorderHealth | UnsetType = UNSET
