"""The corrections of a recording, in a JSON file beside it. Times are seconds from its first sample."""

import fcntl
import json
import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from ...bus.streams import Channel
from ...core.atomic_write import write_atomically
from ...core.errors import InputError
from ...drivers.files.registry import add_omitted_suffix
from ...dsp.beat_edits import BeatEdit

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
SUFFIX = ".corrections.json"
MAX_BYTES = 20_000_000
BEATS, EXCLUSIONS, INTERVALS = "corrected beats", "excluded spans", "labelled intervals"
"""The keys of counts of corrections, in reports and model files."""


class ExcludedSpan(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A span that no result may use."""

    start: float
    end: float
    channel: str = ""
    """A channel, a source or "source.channel". By default, all."""
    reason: str = ""


class LabelledSpan(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A span that belongs to the condition `label`, whatever the manifest or the markers say."""

    start: float
    end: float
    label: str


class Corrections(msgspec.Struct, forbid_unknown_fields=True):
    """Everything that a researcher has corrected in one recording."""

    version: int = FORMAT_VERSION
    beats: list[BeatEdit] = []
    exclusions: list[ExcludedSpan] = []
    intervals: list[LabelledSpan] = []

    def count_by_type(self) -> Counter[str]:
        """Return the number of corrections of each type that has any, by a plural noun."""
        counts = {BEATS: len(self.beats), EXCLUSIONS: len(self.exclusions), INTERVALS: len(self.intervals)}
        return +Counter(counts)

    def validate(self) -> None:
        """Raise `InputError` for an impossible time, an empty label, or intervals that overlap."""
        if self.version < 1:
            raise InputError(f"version={self.version} is not a format. Write {FORMAT_VERSION}.")
        for edit in self.beats:
            if not 0 <= edit.time < math.inf:
                raise InputError(f"A beat has time={edit.time:g}. Give seconds from the first sample.")
        for span in (*self.exclusions, *self.intervals):
            if not 0 <= span.start < span.end < math.inf:
                raise InputError(
                    f"A span has start={span.start:g} and end={span.end:g}. Give 0 <= start < end."
                )
        if not all(interval.label.strip() for interval in self.intervals):
            raise InputError("An interval has an empty label. Name it, or exclude the span instead.")
        for first, second in pairwise(sorted(self.intervals, key=lambda interval: interval.start)):
            if second.start < first.end:
                problem = f"{second.label!r} starts at {second.start:g} s, inside {first.label!r}"
                raise InputError(f"The interval {problem}. Give each moment one label.")

    def select_beat_edits(self, source: str, channel: Channel) -> list[BeatEdit]:
        """Return the edits of the beats in `channel` of `source`."""
        return [
            edit
            for edit in self.beats
            if (
                matches_channel(edit.channel, source, channel.name) if edit.channel else channel.kind == "ecg"
            )
        ]

    def select_exclusions(self, source: str, channel_name: str) -> list[ExcludedSpan]:
        """Return the excluded spans of the channel `channel_name` of `source`."""
        return [
            s for s in self.exclusions if not s.channel or matches_channel(s.channel, source, channel_name)
        ]


class _VersionField(msgspec.Struct):
    version: int = FORMAT_VERSION


def describe_correction_counts(counts: Mapping[str, int]) -> str:
    """Return a phrase for a sum of `Corrections.count_by_type`."""
    return ", ".join(
        f"{count} {noun.removesuffix('s') if count == 1 else noun}" for noun, count in counts.items()
    )


def describe_applied_corrections(counts: Mapping[str, int]) -> list[str]:
    """Return a line for the `counts` of corrections by type, or no line if there are none."""
    return [f"Applied {describe_correction_counts(counts)}."] if counts else []


def matches_channel(key: str, source: str, channel_name: str) -> bool:
    """Return whether a user's `key` names this channel or its source, in any letter case.

    The source may be spelled as the stream after which it is named, such as "Polar H10" for "Polar_H10".
    """
    key, channel_name, source = key.strip().casefold(), channel_name.casefold(), source.casefold()
    stems = key, key.removesuffix(f".{channel_name}")
    return key == channel_name or any(source in (s, re.sub(r"[^\w-]+", "_", s).strip("_")) for s in stems)


def get_corrections_path(recording_path: Path) -> Path:
    """Return the path of the sidecar of the recording at `recording_path`."""
    path = add_omitted_suffix(recording_path)
    return path.with_name(path.name + SUFFIX)


def require_recording(recording_path: Path) -> None:
    """Raise `InputError` unless `recording_path` exists and is not itself a sidecar."""
    if recording_path.name.endswith(SUFFIX):
        raise InputError(f"{recording_path} is a sidecar. Give its recording, without {SUFFIX}.")
    if not add_omitted_suffix(recording_path).is_file():
        raise InputError(f"There is no recording file {recording_path}. Check the path.")


def _join_names(names: Sequence[str], limit: int = 5) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def report_orphan_sidecars(recording_paths: Iterable[Path]) -> None:
    """Log a warning for each directory with one of `recording_paths` that has no sidecar, and an orphan sidecar.

    A sidecar is an orphan if its recording does not exist. It stores nothing that identifies the recording.
    """
    names_by_directory = defaultdict[Path, list[str]](list)
    for path in dict.fromkeys(map(add_omitted_suffix, recording_paths)):
        names_by_directory[path.parent].append(path.name)
    for directory, names in names_by_directory.items():
        entries = set[str]()
        with suppress(OSError):  # The step that reads the recording reports a missing directory.
            entries = {path.name for path in directory.iterdir()}
        # Hidden files include the `._NAME` metadata files of macOS.
        sidecars = sorted(name for name in entries if name.endswith(SUFFIX) and not name.startswith("."))
        orphans = [name for name in sidecars if not (directory / name.removesuffix(SUFFIX)).exists()]
        uncorrected = [name for name in names if name in entries and name + SUFFIX not in entries]
        if orphans and uncorrected:
            log.warning(
                "In %s, there is no recording for %s, and there are no corrections for %s. "
                "If a recording was renamed or moved, put its sidecar beside it as %s.",
                directory.absolute(),
                _join_names(orphans),
                _join_names(uncorrected),
                (uncorrected[0] if len(uncorrected) == 1 else "NAME") + SUFFIX,
            )


def read_corrections(recording_path: Path | str) -> Corrections:
    """Return the corrections of a recording, which are empty if it has no sidecar."""
    path = get_corrections_path(Path(recording_path))
    if not path.exists():
        return Corrections()
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB. Restore an earlier copy.")
    try:
        content = path.read_bytes()
        # Windows editors and shells write a byte order mark, and some write UTF-16.
        text = content.decode(json.detect_encoding(content))
        if (version := msgspec.json.decode(text, type=_VersionField).version) > FORMAT_VERSION:
            raise InputError(f"It has format {version}, and needs a newer pilotd.")
        corrections = msgspec.json.decode(text, type=Corrections)
        corrections.validate()
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}. Correct the file, or restore an earlier copy.") from None
    return corrections


@contextmanager
def edit_corrections(recording_path: Path | str) -> Iterator[Corrections]:
    """Yield the corrections of a recording, and save them unless the block raises. Other editors wait."""
    recording_path = add_omitted_suffix(Path(recording_path))
    path = get_corrections_path(recording_path)
    require_recording(recording_path)
    # The sidecar is replaced at each edit, and a recorder may lock its own file, so the directory is locked.
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        mode = recording_path.stat().st_mode & 0o666 | 0o600
        yield (corrections := read_corrections(recording_path))
        corrections.validate()
        if len(content := msgspec.json.format(msgspec.json.encode(corrections)) + b"\n") > MAX_BYTES:
            raise InputError(f"{path} would exceed the limit of {MAX_BYTES // 10**6} MB. Nothing was saved.")
        with write_atomically(path, mode) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    finally:
        os.close(descriptor)
