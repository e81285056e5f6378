"""Stores what was computed from a recording, under a key made of everything that it depends on."""

import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, cast

import msgspec

from ...core.atomic_write import write_atomically
from ...core.errors import InputError
from ...drivers.files.registry import list_recording_files
from ...drivers.profiles.table import load_profiles
from .codec import compute_key, decode_entry, encode_entry
from .fingerprint import CODE_DIGEST, LIBRARY_VERSIONS, hash_files, stat_files

log = logging.getLogger(__name__)

DEFAULT_MEGABYTES = 1000
_ENTRY_NAME = re.compile(r"\.?[0-9a-f]{64}(\.\w+\.part)?")
_PRUNE_FRACTION = 0.02
"""The fraction of the size limit that a process writes between prunings, which list the whole directory."""
_ORPHAN_CHECK_SECONDS = 60.0
"""The interval at which a long-lived process, such as a Dask worker, prunes orphans while it uses the cache."""
_TEMPORARY_FILE_SECONDS = 600.0
"""The age beyond which a temporary file belongs to a process that was killed."""
_MAGIC = b"PLTC"
_PREFIX_BYTES = 8
"""A file starts with `_MAGIC` and the length of its `_Sources`, which precede the entry."""

type _Sources = list[tuple[bytes, tuple[int, int, int]]]
"""The absolute path and the status of each file that an entry was computed from."""


def _encode_sources(files: Sequence[Path], statuses: Sequence[tuple[int, int, int]]) -> bytes:
    paths = [os.fsencode(file.absolute()) for file in files]
    body = msgspec.msgpack.encode(list(zip(paths, statuses, strict=True)))
    return _MAGIC + len(body).to_bytes(4) + body


def _read_sources(file: BinaryIO) -> _Sources:
    """Read the header of a cache file, up to its entry. Raise `ValueError` if it has none."""
    prefix = file.read(_PREFIX_BYTES)
    if not prefix.startswith(_MAGIC) or (length := int.from_bytes(prefix[len(_MAGIC) :])) > 1 << 24:
        raise ValueError(f"The cache file starts with {prefix!r} (expected {_MAGIC!r} and a length).")
    return msgspec.msgpack.decode(file.read(length), type=_Sources)


def _compute_entry_key(paths: Sequence[Path], files: Sequence[Path], type_name: str, settings: object) -> str:
    # Names count too: a suffix chooses the reader, and some streams are named after their file.
    names = [path.name for path in paths]
    environment = CODE_DIGEST, LIBRARY_VERSIONS, load_profiles()
    return compute_key(*environment, type_name, names, hash_files(files), settings)


def _is_orphan(path: Path) -> bool:
    """Return whether the cache file `path` lists no sources, or one that is inaccessible or has changed."""
    try:
        if path.suffix == ".part":
            return time.time() - path.stat().st_mtime > _TEMPORARY_FILE_SECONDS
        with path.open("rb") as file:
            sources = _read_sources(file)
        return stat_files([Path(os.fsdecode(name)) for name, _ in sources]) != [
            status for _, status in sources
        ]
    except OSError, ValueError:
        return True


class FeatureCache:
    """A directory of entries. It never fails a computation: an unusable entry is computed again."""

    def __init__(self, directory: Path, max_bytes: float) -> None:
        """A `max_bytes` of 0 disables the cache."""
        self.directory, self._max_bytes = directory, max_bytes
        self._bytes_since_pruning = max_bytes
        self._has_warned = False
        self._next_orphan_check = 0.0

    def get_or_compute[T](
        self, paths: Sequence[Path], settings: object, value_type: type[T], compute: Callable[[], T]
    ) -> T:
        """Return `compute()`, which must depend only on the recordings at `paths` and on `settings`."""
        if time.monotonic() >= self._next_orphan_check:
            self.prune_orphans()
        if not self._max_bytes or not self._ensure_private_directory():
            return compute()
        files = list_recording_files(paths)
        initial_status = stat_files(files)
        key = _compute_entry_key(paths, files, str(value_type), settings)
        entry_path = self.directory / key
        with suppress(OSError, ValueError):
            with entry_path.open("rb") as file:
                _read_sources(file)
                value = decode_entry(file.read(), key, value_type)
            with suppress(OSError):
                os.utime(entry_path)
            return value
        value = compute()
        # A file that is still being recorded may no longer match the key.
        if stat_files(list_recording_files(paths)) == initial_status:
            try:
                self._write_entry(
                    entry_path, _encode_sources(files, initial_status) + encode_entry(key, value)
                )
            except OSError as error:
                self._warn_once(error)
        return value

    def open_or_write(
        self, paths: Sequence[Path], settings: object, write: Callable[[BinaryIO], None]
    ) -> BinaryIO:
        """Return an open file whose content from the current offset is what `write` appends to a file.

        It is for entries that are too large for memory. One that exceeds half the size limit is not stored, and
        is in an anonymous file until the caller closes it.
        """
        files = list_recording_files(paths)
        initial_status, is_usable = stat_files(files), self._ensure_private_directory()
        entry_path = self.directory / _compute_entry_key(paths, files, "file", settings)
        if is_usable and self._max_bytes:
            with suppress(OSError, ValueError), ExitStack() as stack:
                _read_sources(file := stack.enter_context(entry_path.open("rb")))
                os.utime(entry_path)
                stack.pop_all()
                return file
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.TemporaryFile(dir=self.directory if is_usable else None))
            header_size = file.write(_encode_sources(files, initial_status))
            write(cast(BinaryIO, file))
            if is_usable and file.tell() <= self._max_bytes / 2 and stat_files(files) == initial_status:
                file.seek(0)
                try:
                    with write_atomically(entry_path) as temporary_path, temporary_path.open("wb") as copy:
                        shutil.copyfileobj(file, copy)
                        copy.flush()
                        os.fsync(copy.fileno())  # This entry has no checksum.
                    self._prune_entries()
                except OSError as error:
                    self._warn_once(error)
            file.seek(header_size)
            stack.pop_all()
        return cast(BinaryIO, file)

    def prune_orphans(self) -> None:
        """Delete the entries of deleted, moved or changed recordings, also if the cache is disabled.

        It reads only each entry's header. A concurrent process at worst computes an entry again.
        """
        self._next_orphan_check = time.monotonic() + _ORPHAN_CHECK_SECONDS
        with suppress(OSError):
            if self.directory.stat().st_uid != os.geteuid():
                return
            for path in self.directory.iterdir():
                if _ENTRY_NAME.fullmatch(path.name) and _is_orphan(path):
                    with suppress(OSError):
                        path.unlink()

    def _ensure_private_directory(self) -> bool:
        """Create the directory with mode 700, and return whether it is usable."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.directory.stat()
            if status.st_uid != os.geteuid():
                raise OSError("it belongs to another user")
            if status.st_mode & 0o077:
                self.directory.chmod(0o700)
        except OSError as error:
            self._warn_once(error)
            return False
        return True

    def _warn_once(self, error: OSError) -> None:
        if not self._has_warned:
            cause = error.strerror or error
            log.warning("Features are not cached in %s: %s. Set PILOTD_CACHE_DIR.", self.directory, cause)
        self._has_warned = True

    def _write_entry(self, path: Path, entry: bytes) -> None:
        # No fsync: an entry that a power failure truncates fails its checksum.
        with write_atomically(path) as temporary_path:
            self._bytes_since_pruning += temporary_path.write_bytes(entry)
        if self._bytes_since_pruning >= _PRUNE_FRACTION * self._max_bytes:
            self._prune_entries()

    def _prune_entries(self) -> None:
        """Remove the least recently used entries beyond the limit. Other processes may do so concurrently."""
        entries, total_bytes, self._bytes_since_pruning = [], 0, 0
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):
                if _ENTRY_NAME.fullmatch(path.name):
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
        for _, size, path in sorted(entries, reverse=True):
            total_bytes += size
            if total_bytes > (1 - _PRUNE_FRACTION) * self._max_bytes:
                path.unlink(missing_ok=True)


_get_shared_cache = cache(FeatureCache)


def get_user_cache() -> FeatureCache:
    """Return the cache that `PILOTD_CACHE_DIR` and `PILOTD_CACHE_MB` configure in this process."""
    default_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pilotd")
    directory = Path(os.environ.get("PILOTD_CACHE_DIR") or default_directory, "features")
    megabytes = os.environ.get("PILOTD_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise InputError(f"PILOTD_CACHE_MB={megabytes!r} is not a size. Give whole megabytes, or 0 for none.")
    return _get_shared_cache(directory, int(megabytes) * 1e6)
