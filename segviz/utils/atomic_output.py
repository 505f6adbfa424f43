"""Validates output paths, and writes files and directories atomically through temporary ones."""

import glob
import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from segviz.utils.errors import SegvizError
from segviz.utils.filesystem import PathLike, list_matching_files

_SCRATCH_DIRECTORY_SUFFIX = ".segviz-scratch"
_LOCK_SUFFIX = ".segviz-lock"
_STAGING_PREFIX = "staging"


def validate_output_path(output_path: Path, input_paths: Iterable[PathLike] = ()) -> None:
    """Raise an error if `output_path` cannot be written, or is one of `input_paths`."""
    validate_output_paths([output_path], input_paths)


def validate_output_paths(
    output_paths: Iterable[Path], input_paths: Iterable[PathLike] = ()
) -> None:
    """Apply `validate_output_path` to each of `output_paths`, with one pass over `input_paths`.

    An input may be a pattern with `*`. It is expanded only if an output exists.
    """
    output_path_by_file_id = {}
    for output_path in output_paths:
        if output_path.is_dir():
            raise SegvizError("is a directory, expected a file name", source=output_path)
        if not output_path.parent.is_dir():
            raise SegvizError(
                f"the directory {output_path.parent} does not exist", source=output_path
            )
        if file_id := _get_file_id(output_path):
            output_path_by_file_id[file_id] = output_path
    if not output_path_by_file_id:
        return
    for input_path in (os.fspath(path_like) for path_like in input_paths):
        for matching_path in list_matching_files(input_path) if "*" in input_path else [input_path]:
            if (file_id := _get_file_id(matching_path)) in output_path_by_file_id:
                raise SegvizError(
                    "is one of the inputs; choose another output name",
                    source=output_path_by_file_id[file_id],
                )


def _get_file_id(path: PathLike) -> tuple[int, int] | None:
    """Return the device and inode, which all links to a file share; None if it does not exist."""
    try:
        stat_result = os.stat(path)  # noqa: PTH116 (it is called for every input)
    except OSError:
        return None
    return stat_result.st_dev, stat_result.st_ino


def copy_permissions(source_path: Path, target_path: Path) -> None:
    """Give `target_path` the group, mode and access control list of `source_path`.

    If the group cannot be set, the group of `target_path` gets no more access than other users.
    """
    source_stat = source_path.stat()
    target_stat = target_path.stat()
    if sys.platform != "win32" and target_stat.st_gid != source_stat.st_gid:
        with suppress(OSError):
            os.chown(target_path, -1, source_stat.st_gid)
    with suppress(PermissionError):  # FAT and some network mounts have one mode for all files
        shutil.copystat(
            source_path, target_path
        )  # unlike copymode, it copies the access control list
        os.utime(target_path, ns=(target_stat.st_atime_ns, target_stat.st_mtime_ns))
        if target_path.stat().st_gid != source_stat.st_gid:
            source_mode = stat.S_IMODE(source_stat.st_mode)
            target_path.chmod(source_mode & (~stat.S_IRWXG | (source_mode & stat.S_IRWXO) << 3))


@contextmanager
def create_atomic_file(
    output_path: Path, temporary_name: str, *, is_private: bool
) -> Iterator[Path]:
    """Yield an empty sibling of `output_path`, which replaces it only if the block succeeds.

    It is not flushed to disk, and a symbolic link at `output_path` is replaced, not followed.

    Args:
        is_private: Whether only the owner can access the file. Otherwise the umask sets its mode.
    """
    temporary_path = output_path.with_name(temporary_name)
    temporary_path.touch(0o600 if is_private else 0o666, exist_ok=False)
    try:
        yield temporary_path
        temporary_path.replace(output_path)
    except BaseException:
        with suppress(OSError):
            temporary_path.unlink()
        raise


@contextmanager
def wrap_write_errors(output_path: Path) -> Iterator[None]:
    """Raise an OSError of the block as a SegvizError that names the output `output_path`."""
    try:
        yield
    except OSError as error:
        raise SegvizError(
            f"cannot be written: {error.strerror or error}", source=output_path
        ) from None


@contextmanager
def create_atomic_output(output_path: Path, input_paths: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `output_path` if the block succeeds.

    The temporary path has the suffix of `output_path`, which must not be one of `input_paths`. A
    symbolic link at `output_path` is followed. A replacement is private while it is written, and
    then gets the permissions of the file that it replaces.
    """
    validate_output_path(output_path, input_paths)
    resolved_path = output_path.resolve()
    temporary_name = f".{resolved_path.stem[:100]}.{os.urandom(4).hex()}{output_path.suffix}"
    with wrap_write_errors(output_path):
        is_replacement = resolved_path.exists()
        with create_atomic_file(
            resolved_path, temporary_name, is_private=is_replacement
        ) as temporary_path:
            yield temporary_path
            if is_replacement and resolved_path.exists():
                copy_permissions(resolved_path, temporary_path)


@contextmanager
def create_atomic_outputs(
    output_paths: Iterable[Path], input_paths: Iterable[PathLike] = ()
) -> Iterator[list[Path]]:
    """Like `create_atomic_output`, for files that must appear together or not at all."""
    output_paths = list(output_paths)
    validate_output_paths(output_paths, input_paths)
    with ExitStack() as exit_stack:
        yield [
            exit_stack.enter_context(create_atomic_output(output_path))
            for output_path in output_paths
        ]


@contextmanager
def create_atomic_directory(
    output_path: Path, merge_into_output: Callable[[Path], None] | None = None
) -> Iterator[Path]:
    """Yield a staging directory whose content appears in `output_path` only if the block succeeds.

    By default it replaces `output_path`, and inherits the permissions of everything that it
    replaces. It is then a sibling of `output_path`, so relative paths to files outside it stay
    valid. A symbolic link at `output_path` is followed.

    Args:
        merge_into_output: Moves the content of the staging directory into `output_path`, which
            keeps its other files. The staging directory is then inside `output_path`, whose parent
            may be read-only.
    """
    output_directory = output_path.resolve()
    staging_parent, staging_prefix = (
        (output_directory, _STAGING_PREFIX)
        if merge_into_output
        else (output_directory.parent, output_directory.name)
    )
    is_new_directory = not output_directory.exists()
    try:
        with wrap_write_errors(output_path):
            staging_parent.mkdir(parents=True, exist_ok=True)
            with create_scratch_directory(staging_parent, staging_prefix) as staging_directory:
                yield staging_directory
                if merge_into_output:
                    merge_into_output(staging_directory)
                else:
                    _replace_directory(staging_directory, output_directory)
    except BaseException:
        if is_new_directory:
            with suppress(OSError):  # it does not exist, or is not empty
                output_directory.rmdir()
        raise


def _replace_directory(source_directory: Path, target_directory: Path) -> None:
    """Rename `source_directory` to `target_directory`, restoring the old target on failure."""
    target_directory.mkdir(exist_ok=True)  # a new directory gets the default permissions
    for new_path in (*source_directory.rglob("*"), source_directory):
        if (old_path := target_directory / new_path.relative_to(source_directory)).exists():
            copy_permissions(old_path, new_path)
    with create_scratch_directory(
        target_directory.parent, target_directory.name
    ) as backup_directory:
        backup_path = target_directory.replace(backup_directory / "old")
        try:
            source_directory.replace(target_directory)
        finally:
            if source_directory.exists():
                backup_path.replace(target_directory)


@contextmanager
def create_scratch_directory(parent_directory: Path, name_prefix: str) -> Iterator[Path]:
    """Yield a new private directory in `parent_directory`, and remove it unless it is renamed.

    A lock file beside it marks it as in use. The system releases the lock when the process ends.
    """
    remove_stale_scratch_directories(parent_directory, name_prefix)
    lock_path = parent_directory / f".{name_prefix}.{os.urandom(4).hex()}{_LOCK_SUFFIX}"
    try:
        with lock_path.open("xb") as lock_file:
            with suppress(OSError):  # without lock support, no run removes another's directory
                _acquire_lock(lock_file)
            scratch_directory = lock_path.with_suffix(_SCRATCH_DIRECTORY_SUFFIX)
            try:
                scratch_directory.mkdir(stat.S_IRWXU)
                yield scratch_directory
            finally:
                shutil.rmtree(scratch_directory, ignore_errors=True)
    finally:
        lock_path.unlink(missing_ok=True)


def remove_stale_scratch_directories(parent_directory: Path, name_prefix: str) -> None:
    """Remove the scratch directories with `name_prefix` that no running process has locked."""
    for lock_path in parent_directory.glob(f".{glob.escape(name_prefix)}.*{_LOCK_SUFFIX}"):
        with suppress(OSError):
            with lock_path.open("r+b") as lock_file:
                _acquire_lock(lock_file)
            with suppress(FileNotFoundError):
                shutil.rmtree(lock_path.with_suffix(_SCRATCH_DIRECTORY_SUFFIX))
            lock_path.unlink()


def _acquire_lock(lock_file: BinaryIO) -> None:
    """Lock `lock_file` until it is closed. Raises OSError if it is already locked."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock_file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
