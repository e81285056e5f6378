"""A study: its flights, its source of labels, and the executor that reads its recordings."""

import dataclasses
import logging
import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..bus.streams import Kind
from ..core.control_scale import parse_control_scales
from ..core.errors import InputError, format_suggestion
from ..dsp.kinds.registry import list_kind_names
from .data.corrections import report_orphan_sidecars
from .data.directory import add_later_parts, find_flights, is_recording_path
from .data.identity import identify_flights
from .data.manifest import (
    StudyFlight,
    has_intervals,
    has_label_columns,
    has_study_columns,
    is_manifest,
    read_manifest,
)
from .data.panel_trials import has_panel_trials
from .data.participants import MANIFEST_REMEDY, UNKNOWN_PARTICIPANT
from .execution.cache import get_user_cache
from .execution.executors import Executor, Progress, create_executor, ignore_progress
from .execution.sessions import FlightSession, SessionRunner
from .options import (
    LabelOptions,
    LabelSource,
    MethodOptions,
    convert_value,
)
lazy from .data.labels import ControlInputLabeler, Labeler, MarkerLabeler, TableLabeler, TaskLabeler
lazy from .evaluation.cross_validation import EvaluationSettings
lazy from .methods.bilstm.examples import is_sequence_table
lazy from .methods.perception.trials import is_fixation_table

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Study:
    """A manifest, a directory or one recording, or a table of sequences or fixations. Close it after use."""

    path: Path
    kinds: Mapping[str, Kind] = dataclasses.field(default_factory=dict)
    """By channel name. Like `rate`, it applies where the manifest says nothing else."""
    rate: float | None = None
    time_column: str | None = None
    jobs: int | None = None
    scheduler: str | None = None
    start_progress: Callable[[str], Progress] = lambda title: ignore_progress

    def __post_init__(self) -> None:
        self.path = Path(self.path)
        self.flights: list[StudyFlight] = []
        """All that `list_sessions` last found, including duplicates."""
        self.excluded_files: dict[str, str] = {}
        """The reason for each file that could not be used, by path."""
        self.excluded_trial_counts = Counter[str]()
        self.correction_counts: dict[str, Counter[str]] = {}
        self._is_table = not is_recording_path(self.path) and has_study_columns(self.path)
        self._input_bytes = 0

    @property
    def has_manifest(self) -> bool:
        """Whether `path` is a table, and not a directory or a recording."""
        return self._is_table

    def accept_sample_table(self) -> None:
        """Take `path` as one recording if it lists no files, even with a column such as `participant`."""
        self._is_table = self._is_table and is_manifest(self.path)

    @cached_property
    def content(self) -> Literal["recordings", "sequences", "fixations"]:
        """What `path` holds, judged by its suffix and its headings."""
        if self._is_table and is_sequence_table(self.path):
            return "sequences"
        return "fixations" if self._is_table and is_fixation_table(self.path) else "recordings"

    @cached_property
    def executor(self) -> Executor:
        """Created on first use, for the size of the recordings that `list_sessions` has found by then."""
        return create_executor(self.jobs, self.scheduler, self._input_bytes)

    @property
    def runner(self) -> SessionRunner:
        """Reads recordings on `executor`, and adds those that fail to `excluded_files`."""
        return SessionRunner(self.executor, self.start_progress, self.excluded_files, self.correction_counts)

    @property
    def exclusions(self) -> dict[str, Any]:
        """The excluded files and trials, and the applied corrections, as model files and reports store them."""
        applied = {"corrections": dict(sum(self.correction_counts.values(), Counter()))}
        return {
            "left_out": self.excluded_files,
            "trials_left_out": dict(self.excluded_trial_counts),
        } | applied

    @property
    def used_flights(self) -> list[StudyFlight]:
        """Those of `flights` that no step has excluded."""
        return [flight for flight in self.flights if str(flight.path) not in self.excluded_files]

    def require_participants(self) -> None:
        """Raise `InputError` if there are several `used_flights`, and one has `UNKNOWN_PARTICIPANT`."""
        flights = self.used_flights
        paths = [str(flight.path) for flight in flights if flight.participant == UNKNOWN_PARTICIPANT]
        if paths and len(flights) > 1:
            problem = f"{len(paths)} of {len(flights)} flights have no participant, such as {paths[0]}"
            command = MANIFEST_REMEDY.replace("DIRECTORY", shlex.quote(str(self.path)))
            remedy = "Name each one in the manifest." if self._is_table else command
            raise InputError(f"{problem}, so people cannot be held out. {remedy}")

    def create_evaluation_settings(self, options: MethodOptions) -> EvaluationSettings:
        """Return the folds and the seed of `options`, with this study's executor and a new progress bar."""
        progress = self.start_progress("Evaluating")
        return EvaluationSettings(options.folds, options.seed, self.executor, progress)

    def close(self) -> None:
        """Release the executor's workers, if it was created."""
        if executor := vars(self).pop("executor", None):
            executor.close()

    def has_intervals(self) -> bool:
        """Return whether `path` is a manifest with labelled intervals."""
        return self._is_table and has_intervals(self.path)

    def resolve_label_source(self, options: LabelOptions) -> LabelSource:
        """Return the requested source, or else the first that exists: named markers, intervals, trials."""
        if options.labels == LabelSource.TABLE and not self._is_table:
            noun = "a directory" if self.path.is_dir() else "a recording"
            remedy = "Give a manifest, or omit --labels."
            raise InputError(f"{self.path} is {noun}, and has no table of labels. {remedy}")
        if options.labels == LabelSource.TASKS and options.marker:
            raise InputError("--labels tasks takes each label from its trial. Omit --marker.")
        if options.marker and options.labels in (None, LabelSource.TABLE):
            return LabelSource.MARKERS
        return options.labels or self._default_label_source

    @cached_property
    def _default_label_source(self) -> LabelSource:
        if self.has_intervals():
            return LabelSource.TABLE
        if any(map(has_panel_trials, self._list_flights(read_labels=False, require_files=False))):
            return LabelSource.TASKS
        return LabelSource.TABLE if self._is_table and has_label_columns(self.path) else LabelSource.MARKERS

    def create_labeler(self, options: LabelOptions, horizon: float = 0.0) -> Labeler:
        """`horizon` is in seconds, and applies to labels from controls."""
        source = self.resolve_label_source(options)
        if source == LabelSource.EVENTS:
            remedy = "Use train or evaluate, without --method elm and its options."
            raise InputError(f"Only the method multiscale takes --labels events. {remedy}")
        if source == LabelSource.CONTROLS:
            return ControlInputLabeler(horizon, scales=parse_control_scales(options.control_scale))
        if source != LabelSource.MARKERS:
            return TableLabeler() if source == LabelSource.TABLE else TaskLabeler()
        return (
            MarkerLabeler.from_pairs(options.marker)
            if options.marker
            else MarkerLabeler({}, not options.labels)
        )

    def list_manifest_labels(self, options: LabelOptions) -> set[str]:
        """Return the labels of the manifest's intervals, or none if `options` selects another source."""
        if self.resolve_label_source(options) != LabelSource.TABLE:
            return set()
        flights = self._list_flights(read_labels=True, require_files=False)
        return {interval.label for flight in flights for interval in flight.intervals}

    def _list_flights(self, *, read_labels: bool, require_files: bool) -> list[StudyFlight]:
        if not self._is_table:
            return find_flights(self.path)
        return add_later_parts(read_manifest(self.path, read_labels=read_labels, require_files=require_files))

    def list_sessions(
        self, options: LabelOptions | None = None, require_files: bool = True
    ) -> list[FlightSession]:
        """Return a session for each flight, with the manifest's intervals if `options` selects those.

        A flight's participant is the manifest's, or else the recording's own, or else that of a `sub-` name, or
        else `UNKNOWN_PARTICIPANT`. Duplicates get no session: they are in `excluded_files` and `flights`.
        """
        get_user_cache().prune_orphans()
        read_labels = options is not None and self.resolve_label_source(options) == LabelSource.TABLE
        flights = []
        for flight in self._list_flights(read_labels=read_labels, require_files=require_files):
            kinds = {name: kind for name, kind in self.kinds.items() if kind not in flight.kinds.values()}
            kinds, rate = kinds | flight.kinds, flight.rate or self.rate
            flight = dataclasses.replace(flight, kinds=kinds, rate=rate, time_column=self.time_column)
            flights.append(flight)
        if not self.flights:  # A command may list the sessions more than once.
            report_orphan_sidecars(flight.path for flight in flights)
        self._input_bytes = sum(FlightSession(flight).count_bytes() for flight in flights)
        self.flights = identify_flights(flights, self.runner, has_manifest=self._is_table)
        for flight in self.flights:
            if flight.conflict:
                log.warning("%s: %s", flight.path, flight.conflict)
        return [FlightSession(flight) for flight in self.flights if not flight.duplicate_of]

    def contains_file(self, path: Path) -> bool:
        """Return whether `path` is the study's manifest or one of its recordings."""
        flights = self._list_flights(read_labels=False, require_files=False)
        paths = [file for flight in flights for file in flight.paths]
        return path.resolve() in map(Path.resolve, [self.path, *paths])


type StudySource = Study | Path | str

_STUDY_OPTION_TYPES: dict[str, Any] = {
    "kinds": dict[str, str],
    "rate": Annotated[float, msgspec.Meta(gt=0)],
    "time_column": str,
    "jobs": Annotated[int, msgspec.Meta(ge=1)],
    "scheduler": str,
}


def pop_study_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that concern a study itself from `options`, and return the validated ones that are set."""
    settings: dict[str, Any] = {}
    for name, value_type in _STUDY_OPTION_TYPES.items():
        if (value := options.pop(name, None)) is not None:
            settings[name] = convert_value(name, value, value_type)
    for name, kind in settings.get("kinds", {}).items():
        if kind not in (choices := list_kind_names()):
            raise InputError(f"kinds[{name!r}]={kind!r} is not a kind. {format_suggestion(kind, choices)}")
    return settings


@contextmanager
def open_study(source: StudySource, options: dict[str, Any]) -> Iterator[Study]:
    """Yield the study at `source` with no exclusions, and close it afterwards unless it is the caller's.

    The keys `kinds`, `rate`, `time_column`, `jobs` and `scheduler` are popped from `options`. If `source` is
    a `Study`, they apply to a copy of it. A value of None selects the default.
    """
    settings = pop_study_options(options)
    if isinstance(source, Study) and not settings:
        source.excluded_files, source.excluded_trial_counts, source.correction_counts = {}, Counter(), {}
        yield source
        return
    study = source if isinstance(source, Study) else Study(Path(source).expanduser())
    with closing(dataclasses.replace(study, **settings)) as study:
        yield study
