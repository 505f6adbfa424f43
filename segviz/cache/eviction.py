"""The eviction policy: keeps the entries that save the most compute time per byte.

With LRU eviction, a dataset larger than the cache would evict each entry just before it is needed
again. A new entry therefore evicts only entries whose priority is lower by a factor of
`EVICTION_PRIORITY_RATIO`, or that have not been used since the new entry's previous cache miss.
"""

import math
import os
import threading
import time
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segviz.cache.cache_directory import (
    ENTRY_SUFFIX,
    PARTIAL_FILE_SUFFIX,
    iter_cache_files,
    try_remove_file,
)
from segviz.cache.entry_format import CorruptEntryError, read_entry_header
from segviz.cache.metadata_records import read_metadata_record, write_metadata_record

EVICTION_PRIORITY_RATIO = 2  # a ratio of priorities; two timings of the same work differ by less
# An entry that is unused for this long can be evicted by one with no recorded miss.
IDLE_TIMEOUT_SECONDS = 24 * 3600
# A partial file that is unmodified for this long was left by a killed process.
PARTIAL_FILE_TIMEOUT_SECONDS = 600

_DISK_BLOCK_BYTES = 4096
# The maximum fraction of wall time spent scanning for entries that other processes wrote.
_MAX_SCAN_TIME_FRACTION = 0.05
# An entry of at least this fraction of the size limit always triggers a directory scan.
_LARGE_ENTRY_FRACTION = 0.01


def round_up_to_disk_blocks(size_bytes: int) -> int:
    """Return `size_bytes` rounded up to whole disk blocks, with a minimum of one block."""
    return max(1, math.ceil(size_bytes / _DISK_BLOCK_BYTES)) * _DISK_BLOCK_BYTES


@dataclass
class _IndexedEntry:
    """The path, disk size and last access time of one entry file."""

    path: Path
    size_bytes: int
    last_access_time: float

    @cached_property
    def priority(self) -> float:
        """Compute seconds saved per byte. Lazy, so headers are read only if the cache is full."""
        try:
            with self.path.open("rb") as entry_file:
                return read_entry_header(entry_file).compute_seconds / self.size_bytes
        except OSError, CorruptEntryError:
            return 0.0

    def is_unused_since(self, timestamp: float) -> bool:
        if self.last_access_time < timestamp:
            with suppress(OSError):  # it may have been used since the last directory scan
                self.last_access_time = self.path.stat().st_mtime
        return self.last_access_time < timestamp


class _EntryIndex:
    """The entries found by the last directory scan, plus those added since.

    There may be 100,000 entries, so adding or discarding one never iterates over all of them.
    """

    def __init__(self, entries: Iterable[_IndexedEntry]) -> None:
        self.entries_by_path = {entry.path: entry for entry in entries}
        self.size_bytes = sum(entry.size_bytes for entry in self.entries_by_path.values())
        self.earliest_access_time = min(
            (indexed_entry.last_access_time for indexed_entry in self.entries_by_path.values()),
            default=math.inf,
        )
        self._sorted_entries: list[_IndexedEntry] | None = None

    @property
    def sorted_by_priority(self) -> list[_IndexedEntry]:
        if self._sorted_entries is None:
            self._sorted_entries = sorted(self.entries_by_path.values(), key=_get_eviction_sort_key)
        return self._sorted_entries

    def add_entry(self, entry: _IndexedEntry) -> None:
        self.discard_entry(entry.path)
        self.entries_by_path[entry.path] = entry
        self.size_bytes += entry.size_bytes
        self.earliest_access_time = min(self.earliest_access_time, entry.last_access_time)
        if self._sorted_entries is not None:
            insort(self._sorted_entries, entry, key=_get_eviction_sort_key)

    def discard_entry(self, path: Path) -> None:
        entry = self.entries_by_path.pop(path, None)
        if entry is None:
            return
        self.size_bytes -= entry.size_bytes
        if self._sorted_entries is not None:
            del self._sorted_entries[
                bisect_left(
                    self._sorted_entries, _get_eviction_sort_key(entry), key=_get_eviction_sort_key
                )
            ]


def _get_eviction_sort_key(entry: _IndexedEntry) -> tuple[float, str]:
    """Return (priority, file name), so that concurrent processes evict in the same order."""
    return entry.priority, entry.path.name


class EvictionPolicy:
    """Admits and evicts entries to keep a directory within `max_bytes`.

    Each process has its own index. There is no inter-process lock, which a killed process could
    leave held.
    """

    def __init__(self, directory: Path, max_bytes: int) -> None:
        self._directory = directory
        self._max_bytes = max_bytes
        self._entry_index = _EntryIndex(())
        self._next_scan_time = -math.inf
        self._lock = threading.Lock()

    def try_reserve_space(self, path: Path, size_bytes: int, compute_seconds: float) -> bool:
        """Evict entries to make space for a new one, and return whether it is admitted."""
        size_bytes = round_up_to_disk_blocks(size_bytes)
        with self._lock:
            self._refresh_index_and_evict(size_bytes)
            bytes_to_free = self._entry_index.size_bytes + size_bytes - self._max_bytes
            evicted_entries = (
                self._select_entries_to_evict(path, compute_seconds / size_bytes, bytes_to_free)
                if bytes_to_free > 0
                else []
            )
            if sum(entry.size_bytes for entry in evicted_entries) < bytes_to_free:
                self._record_miss(path, time.time())
                return False
            for entry in evicted_entries:
                self._evict_entry(entry)
            return True

    def register_entry(self, path: Path) -> None:
        """Add a newly written entry to the index, then enforce the size limit.

        Another process may have reserved the same space.
        """
        file_stat = path.stat()
        with self._lock:
            self._entry_index.add_entry(
                _IndexedEntry(path, round_up_to_disk_blocks(file_stat.st_size), file_stat.st_mtime)
            )
            self._refresh_index_and_evict(file_stat.st_size)

    def _select_entries_to_evict(
        self, path: Path, new_priority: float, bytes_to_free: int
    ) -> list[_IndexedEntry]:
        """Return lower-priority or idle entries, which may total less than `bytes_to_free`."""
        miss_record = read_metadata_record(self._directory, _build_miss_record_key(path))
        idle_cutoff_time = (
            time.time() - IDLE_TIMEOUT_SECONDS if miss_record is None else float(miss_record)
        )
        evicted_entries = []
        for entry in self._entry_index.sorted_by_priority:
            if entry.priority * EVICTION_PRIORITY_RATIO < new_priority or entry.is_unused_since(
                idle_cutoff_time
            ):
                evicted_entries.append(entry)
                bytes_to_free -= entry.size_bytes
            elif self._entry_index.earliest_access_time >= idle_cutoff_time:
                break  # the remaining entries have a higher priority, and none is idle
            if bytes_to_free <= 0:
                break
        return evicted_entries

    def _evict_entry(self, entry: _IndexedEntry) -> None:
        try_remove_file(entry.path)
        self._entry_index.discard_entry(entry.path)
        self._record_miss(entry.path, entry.last_access_time)

    def _record_miss(self, path: Path, last_request_time: float) -> None:
        """Store when the entry at `path`, which was rejected or evicted, was last requested."""
        write_metadata_record(
            self._directory, _build_miss_record_key(path), repr(last_request_time).encode()
        )

    def _refresh_index_and_evict(self, new_entry_bytes: int) -> None:
        """Rescan the directory if a scan is due, then evict until the size limit is met.

        The scan finds the entries of other processes, which may use a different limit.
        `new_entry_bytes` is the size of the new entry.
        """
        start_time = time.monotonic()
        if (
            start_time >= self._next_scan_time
            or new_entry_bytes >= _LARGE_ENTRY_FRACTION * self._max_bytes
        ):
            self._entry_index = _EntryIndex(self._scan_entries())
            self._next_scan_time = (
                start_time + (time.monotonic() - start_time) / _MAX_SCAN_TIME_FRACTION
            )
        while self._entry_index.size_bytes > self._max_bytes:
            self._evict_entry(self._entry_index.sorted_by_priority[0])

    def _scan_entries(self) -> Iterator[_IndexedEntry]:
        """Yield the entries in the directory, and delete abandoned partial files."""
        for path, file_stat in iter_cache_files(self._directory, ENTRY_SUFFIX, PARTIAL_FILE_SUFFIX):
            if path.suffix == ENTRY_SUFFIX:
                yield self._get_or_create_entry(path, file_stat)
            elif time.time() - file_stat.st_mtime > PARTIAL_FILE_TIMEOUT_SECONDS:
                try_remove_file(path)

    def _get_or_create_entry(self, path: Path, file_stat: os.stat_result) -> _IndexedEntry:
        """Return the index entry for `path`, reusing its priority if its size is unchanged."""
        size_bytes = round_up_to_disk_blocks(file_stat.st_size)
        indexed_entry = self._entry_index.entries_by_path.get(path)
        if indexed_entry is None or indexed_entry.size_bytes != size_bytes:
            return _IndexedEntry(path, size_bytes, file_stat.st_mtime)
        indexed_entry.last_access_time = file_stat.st_mtime
        return indexed_entry


def _build_miss_record_key(path: Path) -> str:
    return f"missed {path.name}"
