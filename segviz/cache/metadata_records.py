"""Small key-value records stored next to the entries, such as file digests.

A lost record is recomputed, so it only costs time.
"""

from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from segviz.cache.cache_directory import (
    RECORD_SUFFIX,
    build_cache_file_name,
    ensure_private_directory,
    is_private_directory,
    iter_cache_files,
    open_atomic_cache_file,
    try_remove_file,
)

MAX_RECORD_COUNT = 20_000
_WRITES_PER_PRUNE = 200  # on average; pruning lists the whole directory
_CHECKSUM_BYTES = 32


def read_metadata_record(directory: Path, key: str) -> bytes | None:
    """Return the value of `key`, or None if its record is missing, unreadable or corrupt."""
    if not is_private_directory(directory):
        return None
    file_name = build_cache_file_name(key, RECORD_SUFFIX)
    try:
        record_bytes = (directory / file_name).read_bytes()
    except OSError:
        return None
    value = record_bytes[_CHECKSUM_BYTES:]
    return value if record_bytes[:_CHECKSUM_BYTES] == _compute_checksum(file_name, value) else None


def write_metadata_record(directory: Path, key: str, value: bytes) -> None:
    """Store `value` under `key`, ignoring any OSError, and occasionally prune old records."""
    file_name = build_cache_file_name(key, RECORD_SUFFIX)
    checksum = _compute_checksum(file_name, value)
    with suppress(OSError):
        ensure_private_directory(directory)
        with open_atomic_cache_file(directory / file_name) as record_file:
            record_file.write(checksum + value)
        # The checksum acts as a random number, so many short runs prune as often as one long run.
        if int.from_bytes(checksum) % _WRITES_PER_PRUNE == 0:
            _prune_oldest_records(directory)


def _compute_checksum(file_name: str, value: bytes) -> bytes:
    return blake3(file_name.encode() + value).digest()


def _prune_oldest_records(directory: Path) -> None:
    """Delete all but the `MAX_RECORD_COUNT` most recently written records."""
    newest_first_records = sorted(
        iter_cache_files(directory, RECORD_SUFFIX),
        key=lambda path_and_stat: -path_and_stat[1].st_mtime_ns,
    )
    for path, _ in newest_first_records[MAX_RECORD_COUNT:]:
        try_remove_file(path)
