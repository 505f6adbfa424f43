"""Locates the cache directory, and names and writes its files with owner-only access."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from blake3 import blake3

from segviz.utils.atomic_output import create_atomic_file
from segviz.utils.errors import SegvizError

CACHE_DIRECTORY_ENV_VAR = "SEGVIZ_CACHE"
_DISABLE_CACHE_KEYWORDS = ("off", "0", "false", "no", "none")
_DEFAULT_DIRECTORY_KEYWORDS = ("", "on", "1", "true", "yes")

ENTRY_SUFFIX = ".entry"
RECORD_SUFFIX = ".note"
PARTIAL_FILE_SUFFIX = ".partial"

_NAME_DIGEST_BYTES = 16
_CACHE_FILE_STEM_PATTERN = re.compile(f"[0-9a-f]{{{2 * _NAME_DIGEST_BYTES}}}")
_HAS_USER_IDS = hasattr(os, "getuid")  # False on Windows, where user directories are private
_TAG_FILE_NAME = "CACHEDIR.TAG"  # tells backup programs to skip the directory
_TAG_FILE_CONTENT = b"Signature: 8a477f597d28d172789f06886806bc55\n"


def resolve_cache_directory() -> Path | None:
    """Return the user's cache directory, or None if `SEGVIZ_CACHE` disables the cache.

    It is a per-user subdirectory, because several users may configure the same location.
    """
    directory_setting = os.environ.get(CACHE_DIRECTORY_ENV_VAR, "")
    normalized_setting = directory_setting.strip().lower()
    if normalized_setting in _DISABLE_CACHE_KEYWORDS:
        return None
    if normalized_setting in _DEFAULT_DIRECTORY_KEYWORDS:
        import platformdirs

        directory_setting = platformdirs.user_cache_dir("segviz", appauthor=False)
    elif re.fullmatch(
        r"[\w-]+", normalized_setting
    ):  # such as "disabled", which is not meant as a path
        raise SegvizError(
            f"{CACHE_DIRECTORY_ENV_VAR}={directory_setting} is neither a known value nor a "
            f"path; set it to off, "
            f"or to ./{directory_setting} to cache copies of the data in that directory"
        )
    subdirectory_name = f"segviz-{os.getuid()}" if _HAS_USER_IDS else "segviz-user"
    return Path(os.path.expanduser(directory_setting), subdirectory_name).absolute()  # noqa: PTH111 (it never raises)


def is_private_directory(directory: Path) -> bool:
    """Return whether `directory` exists and only the current user can access it."""
    try:
        directory_stat = directory.lstat()
    except OSError:
        return False
    if not stat.S_ISDIR(directory_stat.st_mode):
        return False
    is_shared = directory_stat.st_mode & (stat.S_IRWXG | stat.S_IRWXO)
    return not _HAS_USER_IDS or (directory_stat.st_uid == os.getuid() and not is_shared)


def ensure_private_directory(directory: Path) -> None:
    """Create `directory` if it is missing. Raise OSError if that fails or it is not private."""
    if is_private_directory(directory):
        return
    directory.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    if not is_private_directory(directory):
        raise PermissionError(f"{directory} is not a private directory of the current user")
    with open_atomic_cache_file(directory / _TAG_FILE_NAME) as tag_file:
        tag_file.write(_TAG_FILE_CONTENT)


def build_cache_file_name(key: str, suffix: str) -> str:
    """Return the name of the cache file for `key`: its hexadecimal digest plus `suffix`."""
    return blake3(key.encode(errors="surrogatepass")).hexdigest(_NAME_DIGEST_BYTES) + suffix


def iter_cache_files(directory: Path, *suffixes: str) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield the path and stat result of each cache file that has one of `suffixes`.

    Files that the cache did not create are skipped. Another process may delete a yielded file at
    any time.
    """
    if not is_private_directory(directory):
        return
    with suppress(FileNotFoundError), os.scandir(directory) as directory_entries:
        for directory_entry in directory_entries:
            stem, dot, extension = directory_entry.name.partition(".")
            if dot + extension in suffixes and _CACHE_FILE_STEM_PATTERN.fullmatch(stem):
                with suppress(FileNotFoundError):
                    file_stat = directory_entry.stat(follow_symlinks=False)
                    if stat.S_ISREG(file_stat.st_mode):
                        yield directory / directory_entry.name, file_stat


@contextmanager
def open_atomic_cache_file(path: Path, is_private: bool = True) -> Iterator[BinaryIO]:
    """Yield a temporary file that atomically replaces `path` when the block ends.

    Its name ends in `PARTIAL_FILE_SUFFIX`, so eviction deletes it if the process is killed. It
    needs no fsync, because checksums detect truncation by a power failure.
    """
    temporary_name = os.urandom(_NAME_DIGEST_BYTES).hex() + PARTIAL_FILE_SUFFIX
    with (
        create_atomic_file(path, temporary_name, is_private=is_private) as temporary_path,
        temporary_path.open("r+b") as temporary_file,
    ):
        yield temporary_file


def try_remove_file(path: Path) -> None:
    """Delete the file at `path`, ignoring any OSError."""
    with suppress(OSError):
        path.unlink()
