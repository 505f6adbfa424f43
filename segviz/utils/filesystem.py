"""Reads text files, converts stored relative paths, and lists the files that match a pattern."""

import glob
import os
from functools import lru_cache
from pathlib import Path

from segviz.utils.errors import SegvizError

type PathLike = str | os.PathLike[str]

TEXT_ENCODING = "utf-8-sig"
NOT_UTF8_MESSAGE = "is not UTF-8 text; save it as UTF-8 (in a spreadsheet: CSV UTF-8)"


def read_text(path: Path) -> str:
    """Return the content of a UTF-8 file, or raise a SegvizError that names `path`."""
    try:
        return path.read_text(TEXT_ENCODING)
    except UnicodeDecodeError:
        raise SegvizError(NOT_UTF8_MESSAGE, source=path) from None
    except OSError as error:
        raise SegvizError(f"{error.strerror}", source=path) from None


def resolve_stored_path(base_directory: Path, stored_path: str) -> str:
    """Resolve a `stored_path` that is stored in a file in `base_directory`."""
    return os.path.normpath(base_directory / Path(stored_path).expanduser())


def make_relative_path(base_directory: Path, path: str) -> str:
    """Return `path` relative to `base_directory`, so that both can be moved together."""
    parent_directory, base_name = os.path.split(os.path.abspath(path))  # noqa: PTH100 (it also drops "..")
    relative_parent = _compute_relative_directory(base_directory, parent_directory)
    return base_name if relative_parent == "." else f"{relative_parent}/{base_name}"


@lru_cache(maxsize=64)
def _compute_relative_directory(base_directory: Path, directory: str) -> str:
    absolute_directory = Path(directory).resolve()
    try:
        return Path(os.path.relpath(absolute_directory, base_directory)).as_posix()
    except ValueError:  # another drive
        return absolute_directory.as_posix()


def escape_except_wildcards(pattern: str) -> str:
    """Return `pattern` as a glob pattern in which only `*` and `**` are special."""
    return "*".join(map(glob.escape, pattern.split("*")))


def list_matching_files(pattern: str) -> list[str]:
    """Return the files that match `pattern`, in directory order. Only `*` and `**` are special."""
    escaped_pattern = escape_except_wildcards(pattern)
    return list(filter(os.path.isfile, glob.iglob(escaped_pattern, recursive=True)))  # noqa: PTH207
