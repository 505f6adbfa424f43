"""Key-value stores of named arrays on disk. A corrupt entry is treated as missing."""

import math
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from segviz.cache.cache_directory import (
    ENTRY_SUFFIX,
    build_cache_file_name,
    ensure_private_directory,
    is_private_directory,
    open_atomic_cache_file,
    resolve_cache_directory,
    try_remove_file,
)
from segviz.cache.entry_format import CorruptEntryError, read_entry, write_entry
from segviz.cache.eviction import EvictionPolicy
from segviz.utils.arrays import Array
from segviz.utils.atomic_output import wrap_write_errors
from segviz.utils.errors import SegvizError

SIZE_LIMIT_ENV_VAR = "SEGVIZ_CACHE_GB"
DEFAULT_SIZE_LIMIT_GB = 5
BYTES_PER_GB = 10**9
MIN_FREE_DISK_BYTES = BYTES_PER_GB  # no entry is stored that would leave less free space


class EntryStore:
    """A directory with one checksummed file per key, and no size limit.

    Args:
        is_private: Whether only the current user may read the files.
    """

    def __init__(self, directory: Path, is_private: bool = False) -> None:
        self._directory = directory
        self._is_private = is_private

    def get_entry_path(self, key: str) -> Path:
        return self._directory / build_cache_file_name(key, ENTRY_SUFFIX)

    def load_arrays(self, key: str) -> dict[str, Array] | None:
        """Return the arrays of `key`, or None if its entry is missing, unreadable or corrupt."""
        path = self.get_entry_path(key)
        try:
            return read_entry(path, key)
        except CorruptEntryError:
            try_remove_file(path)
            return None
        except OSError:
            return None

    def store_arrays(
        self, key: str, arrays: Mapping[str, Array], compute_seconds: float, category: str
    ) -> None:
        """Replace the entry of `key` atomically, or raise SegvizError."""
        path = self.get_entry_path(key)
        with wrap_write_errors(path), open_atomic_cache_file(path, self._is_private) as entry_file:
            write_entry(entry_file, key, arrays, compute_seconds, category)


class Cache:
    """A private EntryStore with eviction, which threads and processes may share.

    It is disabled if `directory` is None. It never raises: an entry that cannot be written is
    skipped.
    """

    def __init__(self, directory: Path | None, max_bytes: int) -> None:
        self.directory = directory
        self.max_bytes = max_bytes
        self._entry_store = None if directory is None else EntryStore(directory, is_private=True)
        self._eviction_policy = None if directory is None else EvictionPolicy(directory, max_bytes)

    def __reduce__(self) -> tuple[object, tuple[Path | None, int]]:
        return _get_shared_cache, (self.directory, self.max_bytes)

    @property
    def is_enabled(self) -> bool:
        """Whether the cache is in use. If it is not, callers can skip computing keys."""
        return self.directory is not None

    def load_arrays(self, key: str) -> dict[str, Array] | None:
        """Return new copies of the arrays stored under `key`, or None on a cache miss."""
        if (
            self.directory is None
            or self._entry_store is None
            or not is_private_directory(self.directory)
        ):
            return None
        arrays = self._entry_store.load_arrays(key)
        if arrays is not None:
            with suppress(OSError):
                _update_access_time(self._entry_store.get_entry_path(key))
        return arrays

    def store_arrays(
        self, key: str, arrays: Mapping[str, Array], compute_seconds: float, category: str
    ) -> bool:
        """Store `arrays` if the eviction policy admits them, and return whether they were stored.

        Args:
            key: Identifies every input that the arrays depend on. See `compute_content_key` and
                `compute_code_key`.
            arrays: Arrays by name, of any dtype except object.
            compute_seconds: The time that it took to compute the arrays.
            category: The name under which `segviz cache` lists the entry.
        """
        if self.directory is None or self._entry_store is None or self._eviction_policy is None:
            return False
        arrays = {array_name: np.asarray(array) for array_name, array in arrays.items()}
        size_bytes = sum(array.nbytes for array in arrays.values())
        entry_path = self._entry_store.get_entry_path(key)
        with suppress(OSError, SegvizError):
            ensure_private_directory(self.directory)
            has_disk_space = (
                shutil.disk_usage(self.directory).free >= size_bytes + MIN_FREE_DISK_BYTES
            )
            if not (
                has_disk_space
                and self._eviction_policy.try_reserve_space(entry_path, size_bytes, compute_seconds)
            ):
                return False
            self._entry_store.store_arrays(key, arrays, compute_seconds, category)
            _update_access_time(entry_path)
            self._eviction_policy.register_entry(entry_path)
            return True
        return False


def _update_access_time(path: Path) -> None:
    """Set an entry's mtime, which records its last access, to the current time.

    The time is passed explicitly so that it comes from the eviction policy's clock, not the
    filesystem's.
    """
    now = time.time()
    os.utime(path, (now, now))


def open_cache() -> Cache:
    """Return the cache that the environment configures, without writing to the disk."""
    return _get_shared_cache(resolve_cache_directory(), _resolve_size_limit_bytes())


@lru_cache(maxsize=4)
def _get_shared_cache(directory: Path | None, max_bytes: int) -> Cache:
    """Return the process-wide Cache of `directory`, so that it has one eviction index."""
    return Cache(directory, max_bytes)


def _resolve_size_limit_bytes() -> int:
    """Return the size limit in bytes, from `SEGVIZ_CACHE_GB` or the default."""
    limit_gb = os.environ.get(SIZE_LIMIT_ENV_VAR) or DEFAULT_SIZE_LIMIT_GB
    with suppress(ValueError):
        max_bytes = float(limit_gb) * BYTES_PER_GB
        if 0 <= max_bytes < math.inf:
            return round(max_bytes)
    raise SegvizError(
        f"{SIZE_LIMIT_ENV_VAR} must be a number of gigabytes, such as 20, not {limit_gb!r}"
    )
