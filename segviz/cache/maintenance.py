"""Reports the cache's disk usage and clears the cache."""

from dataclasses import dataclass
from pathlib import Path

from segviz.cache.cache_directory import (
    ENTRY_SUFFIX,
    PARTIAL_FILE_SUFFIX,
    RECORD_SUFFIX,
    iter_cache_files,
)
from segviz.cache.entry_format import CorruptEntryError, read_entry_header
from segviz.cache.eviction import round_up_to_disk_blocks

UNREADABLE_CATEGORY = "unreadable"


@dataclass
class CacheUsage:
    """The number and total disk size of the entries of one category."""

    entry_count: int = 0
    size_bytes: int = 0


def compute_usage_by_category(directory: Path) -> dict[str, CacheUsage]:
    """Return the usage of each entry category, in descending order of size."""
    usage_by_category: dict[str, CacheUsage] = {}
    for path, file_stat in iter_cache_files(directory, ENTRY_SUFFIX):
        usage = usage_by_category.setdefault(_read_entry_category(path), CacheUsage())
        usage.entry_count += 1
        usage.size_bytes += round_up_to_disk_blocks(file_stat.st_size)
    return dict(
        sorted(usage_by_category.items(), key=lambda category_usage: -category_usage[1].size_bytes)
    )


def clear_cache_directory(directory: Path) -> int:
    """Delete the files that the cache created, and return the number of bytes freed."""
    freed_bytes = 0
    for path, file_stat in iter_cache_files(
        directory, ENTRY_SUFFIX, RECORD_SUFFIX, PARTIAL_FILE_SUFFIX
    ):
        path.unlink(missing_ok=True)
        freed_bytes += round_up_to_disk_blocks(file_stat.st_size)
    return freed_bytes


def _read_entry_category(path: Path) -> str:
    try:
        with path.open("rb") as entry_file:
            return read_entry_header(entry_file).kind
    except OSError, CorruptEntryError:
        return UNREADABLE_CATEGORY
