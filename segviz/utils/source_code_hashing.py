"""Digests of source code, which invalidate stored results when the code changes."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from blake3 import blake3


def hash_source_files(paths: Iterable[Path]) -> str:
    """Return a digest of the files' base names and contents, in order."""
    hasher = blake3()
    for path in paths:
        hasher.update(os.fsencode(path.name) + b"\0" + path.read_bytes())
    return hasher.hexdigest()


def iter_package_files(package_directory: str | Path) -> Iterator[Path]:
    """Yield a package's modules and resources in a fixed order, without bytecode."""
    for parent_directory, subdirectory_names, file_names in os.walk(package_directory):
        subdirectory_names[:] = sorted(set(subdirectory_names) - {"__pycache__"})
        for file_name in sorted(file_names):
            if not file_name.startswith("."):  # an editor's swap file
                yield Path(parent_directory, file_name)
