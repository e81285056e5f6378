"""Makes a truncated or damaged XDF file readable by any reader, by keeping only its complete, valid chunks."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ....core.errors import InputError
from .decompress import is_compressed
from .reader import read_xdf
from .scanner import MAGIC, ChunkScanner, DamagedSpan, IgnoredChunk, StreamFooter
from .writer import encode_file_header, encode_stream_footer

_COPY_BYTES = 1 << 20


class _RepairPlan(NamedTuple):
    kept_spans: list[tuple[int, int]]
    """The (start, end) byte ranges to keep."""
    tail: bytes
    changes: list[str]


def _plan_repair(path: Path) -> _RepairPlan:
    if is_compressed(path):
        raise InputError(f"{path} is compressed. Unpack it with gzip, and repair the result.")
    with path.open("rb", buffering=0) as file:
        if MAGIC.startswith(file.read(len(MAGIC) + 1)):
            return _RepairPlan(
                [], encode_file_header(), ["It was cut before its header, so it holds nothing."]
            )
        tracks = read_xdf(path).tracks
        scanner, spans, changes, closed_indices, position = ChunkScanner(file), [], [], set(), 0
        for item in scanner:
            if isinstance(item, DamagedSpan | IgnoredChunk):
                spans.append((position, item.start))
                position = item.end
                cause = item.reason if isinstance(item, IgnoredChunk) else "They are not whole chunks."
                changes.append(f"Removed bytes {item.start} to {item.end}. {cause}")
            elif isinstance(item, StreamFooter):
                closed_indices.add(item.stream_index)
    spans = [(start, end) for start, end in (*spans, (position, scanner.size)) if end > start]
    changes = changes[:20] + [f"Removed {len(changes) - 20} more spans."] * (len(changes) > 20)
    if spans == [(0, len(MAGIC))]:
        return _RepairPlan([], encode_file_header(), changes)
    footers = []
    for stream_index, track in enumerate(tracks):
        if stream_index not in closed_indices:
            stream_id = int(scanner.layouts["id"][stream_index])
            first, last = track.first_timestamp, track.last_timestamp
            footers.append(encode_stream_footer(stream_id, first, last, track.sample_count))
            changes.append(f"Closed {track.stream.name!r} after {track.sample_count} samples.")
    return _RepairPlan(spans, b"".join(footers), changes)


def write_repaired_copy(path: Path, output_path: Path) -> list[str]:
    """Write a repaired copy of `path`, and return a line for each change. An intact file gives no copy."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of an XDF recording.")
    plan = _plan_repair(path)
    if not plan.changes:
        return []
    try:
        mode = path.stat().st_mode & 0o666 | 0o600
        descriptor = os.open(output_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    except FileExistsError:
        raise InputError(f"{output_path} exists. Choose another --out.") from None
    try:
        with os.fdopen(descriptor, "wb") as copy, path.open("rb") as original:
            for start, end in plan.kept_spans:
                original.seek(start)
                for position in range(start, end, _COPY_BYTES):
                    copy.write(original.read(min(_COPY_BYTES, end - position)))
            _write_tail(copy, plan)
    except BaseException:
        output_path.unlink()
        raise
    return plan.changes


def repair_in_place(path: Path) -> list[str]:
    """Repair `path`, and return a line for each change. It may be interrupted and run again.

    If more than the end is damaged, the original is kept as NAME.damaged. The modification time is kept, since it
    says when the recording ended.
    """
    plan, status = _plan_repair(path), path.stat()
    if len(plan.kept_spans) > 1:
        (temporary_path := path.with_name(f".{path.name}.partial")).unlink(missing_ok=True)
        write_repaired_copy(path, temporary_path)
        if not (backup_path := path.with_name(f"{path.name}.damaged")).exists():
            os.link(path, backup_path)
        temporary_path.replace(path)
    elif plan.changes:
        with path.open("r+b") as file:
            file.truncate(file.seek(plan.kept_spans[0][1] if plan.kept_spans else 0))
            _write_tail(file, plan)
    if plan.changes:
        with suppress(PermissionError):  # Only the owner may set it.
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return plan.changes


def _write_tail(file: BinaryIO, plan: _RepairPlan) -> None:
    file.write(plan.tail)
    file.flush()
    os.fsync(file.fileno())
