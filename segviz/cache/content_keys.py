"""Digests of input files and of segviz's code, from which cache keys are built."""

import os
import time
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from blake3 import blake3

from segviz.cache.cache_directory import resolve_cache_directory
from segviz.cache.metadata_records import (
    MAX_RECORD_COUNT,
    read_metadata_record,
    write_metadata_record,
)
from segviz.plugin.extension_types import Reader
from segviz.plugin.registry import load_registry
from segviz.utils.filesystem import PathLike
from segviz.utils.memoization import MemoCache
from segviz.utils.progress import report_progress
from segviz.utils.source_code_hashing import hash_source_files, iter_package_files

MIN_MEMOIZED_FILE_BYTES = 1 << 20  # hashing a smaller file is about as fast as a record lookup

# A second write can leave ctime unchanged: within one clock tick, or through a memory map whose
# dirty pages the kernel has not flushed yet, which takes up to 35 seconds.
MIN_STABLE_AGE_SECONDS = 60
_MIN_REMOTE_STABLE_AGE_SECONDS = 600  # the server's clock may be behind the local clock
# Only these are known to maintain a ctime that no program can set. FAT and most FUSE mounts report
# a different timestamp as ctime, and tmpfs ignores writes through a memory map.
_LOCAL_FILESYSTEMS = {"apfs", "btrfs", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
_REMOTE_FILESYSTEMS = {"gpfs", "lustre", "nfs", "nfs4"}

_READ_BUFFER_BYTES = 1 << 20
_SEGVIZ_PACKAGES = ("segviz", "segviz_plugins", "segviz_resources")
# A new version of these, or of `Reader.libraries`, can change decoded labels or coordinates.
_DECODING_LIBRARIES = ("numpy", "open3d", "pandas", "pyproj", "scipy")

_digest_memo = MemoCache(MAX_RECORD_COUNT)  # also used if the cache is disabled or read-only
_filesystem_memo = MemoCache(MAX_RECORD_COUNT)


def compute_content_key(path: PathLike) -> str:
    """Return a digest of a file's content, or of the names and contents of a directory's files.

    A file can change after it is hashed, so recompute the key before storing a derived result.
    """
    path = Path(path)
    if not path.is_dir():
        return _get_file_digest(path).hex()
    hasher = blake3(derive_key_context="segviz folder")
    for file_path in sorted(_list_files_recursively(path, frozenset())):
        hasher.update(
            os.fsencode(file_path.relative_to(path)) + b"\0" + _get_file_digest(file_path)
        )
    return hasher.hexdigest()


@cache
def compute_code_key() -> str:
    """Return a digest of segviz's source and resources, and its decoding libraries' versions."""
    hasher = blake3()
    readers = load_registry().get_extensions(Reader).values()
    for library_name in sorted(
        {*_DECODING_LIBRARIES}.union(*(reader.libraries for reader in readers))
    ):
        for distribution in metadata.distributions(name=library_name):
            # hashing the text is faster than parsing it
            hasher.update((distribution.read_text("METADATA") or "").encode())
    for package_name in _SEGVIZ_PACKAGES:
        module_spec = find_spec(package_name)
        assert module_spec and module_spec.submodule_search_locations
        source_files = iter_package_files(module_spec.submodule_search_locations[0])
        hasher.update(hash_source_files(source_files).encode())
    return hasher.hexdigest()


def can_memoize_digest(path: Path) -> bool:
    """Return whether the digest of `path` is memoized, so computing it early adds no work."""
    return _has_reliable_ctime(path.resolve(), path.stat())


def _list_files_recursively(directory: Path, ancestor_directories: frozenset[Path]) -> list[Path]:
    """Return all files under `directory`.

    Symbolic links are followed, as readers follow them, except for cycles back to
    `ancestor_directories`.
    """
    resolved_path = directory.resolve()
    if resolved_path in ancestor_directories:
        return []
    file_paths = []
    for path in directory.iterdir():
        if path.is_dir():
            file_paths += _list_files_recursively(path, ancestor_directories | {resolved_path})
        elif path.is_file():
            file_paths.append(path)
    return file_paths


def _get_file_digest(path: Path) -> bytes:
    """Return the digest of a file's content, memoized if it is large and has a reliable ctime."""
    # Call fstat on the open file, because NFS refreshes timestamps only on open.
    with path.open("rb", buffering=0) as input_file:
        file_stat = os.fstat(input_file.fileno())
        if file_stat.st_size < MIN_MEMOIZED_FILE_BYTES:
            return _hash_file(input_file, file_stat.st_size)
        resolved_path = path.resolve()
        if not _has_reliable_ctime(resolved_path, file_stat):
            return _hash_file(input_file, file_stat.st_size)
        # A file that changes during hashing never has this signature again.
        return _digest_memo.get_or_compute(
            (resolved_path, _encode_file_signature(file_stat)),
            lambda: _load_or_compute_digest(input_file, resolved_path, file_stat),
        )


def _load_or_compute_digest(input_file: Any, path: Path, file_stat: os.stat_result) -> bytes:
    """Return the recorded digest if the file's signature matches; otherwise hash and record it."""
    cache_directory = resolve_cache_directory()
    if cache_directory is None:
        return _hash_file(input_file, file_stat.st_size)
    record_key = f"digest of {path}"
    signature = _encode_file_signature(file_stat)
    record_bytes = read_metadata_record(cache_directory, record_key)
    if record_bytes is not None and record_bytes.startswith(signature):
        return record_bytes.removeprefix(signature)
    digest = _hash_file(input_file, file_stat.st_size)
    write_metadata_record(cache_directory, record_key, signature + digest)
    return digest


def _hash_file(input_file: Any, file_size: int) -> bytes:
    hasher = blake3()
    read_buffer = memoryview(bytearray(min(file_size + 1, _READ_BUFFER_BYTES)))
    while byte_count := input_file.readinto(read_buffer):
        report_progress()
        hasher.update(read_buffer[:byte_count])
    return hasher.digest()


def _encode_file_signature(file_stat: os.stat_result) -> bytes:
    stat_fields = (
        file_stat.st_dev,
        file_stat.st_ino,
        file_stat.st_size,
        file_stat.st_mtime_ns,
        file_stat.st_ctime_ns,
    )
    return repr(stat_fields).encode()


def _has_reliable_ctime(path: Path, file_stat: os.stat_result) -> bool:
    """Return whether any future write to the file is guaranteed to change its ctime."""
    age_seconds = time.time() - file_stat.st_ctime
    if age_seconds < MIN_STABLE_AGE_SECONDS:
        return False
    filesystem_type = _filesystem_memo.get_or_compute(
        (file_stat.st_dev, path.parent), lambda: _detect_filesystem_type(path)
    )
    return filesystem_type in _LOCAL_FILESYSTEMS or (
        filesystem_type in _REMOTE_FILESYSTEMS and age_seconds > _MIN_REMOTE_STABLE_AGE_SECONDS
    )


def _detect_filesystem_type(path: Path) -> str | None:
    """Return the filesystem type of the innermost mount that contains `path`, or None."""
    import psutil

    types_by_mount_point = {
        Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)
    }
    return next(
        (
            types_by_mount_point[ancestor_path]
            for ancestor_path in (path, *path.parents)
            if ancestor_path in types_by_mount_point
        ),
        None,
    )
