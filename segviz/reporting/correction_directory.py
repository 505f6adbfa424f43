"""The directory of corrected copies, in which only unmodified files are replaced or removed."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from segviz.cache import compute_content_key
from segviz.utils.atomic_output import copy_permissions, create_atomic_output, validate_output_paths
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.text_formatting import format_list

_RECORD_FILE_NAME = ".corrected.json"


class _CopyRecord(msgspec.Struct, omit_defaults=True):
    """The content digest of a copy as segviz wrote it."""

    digest: str
    replaces_original: bool = False  # it replaced an unedited copy, which undo restores


class CorrectionDirectory:
    """The output directory of corrected copies, and its record of written files.

    A relative path identifies both a copy under `directory` and its original under `truth_root`.
    """

    def __init__(self, directory: Path, truth_root: Path, input_paths: Sequence[Path]) -> None:
        self._directory = directory
        self._truth_root = truth_root
        self._input_paths = input_paths
        self.reverted_files: list[Path] = []
        self._records_by_path: dict[str, _CopyRecord] = {}
        with suppress(OSError, msgspec.DecodeError):  # without a record, no file is owned by segviz
            record_bytes = (directory / _RECORD_FILE_NAME).read_bytes()
            self._records_by_path = msgspec.json.decode(record_bytes, type=dict[str, _CopyRecord])

    def _list_edited_files(self, relative_paths: Iterable[Path]) -> list[Path]:
        """Return the files at or under `relative_paths` that differ from their originals."""
        relative_file_paths = (
            relative_file_path
            for path in relative_paths
            for relative_file_path in _list_files(self._directory, path)
        )
        return [
            relative_file_path
            for relative_file_path in relative_file_paths
            if (self._truth_root / relative_file_path).is_file()
            and not self._matches_original(relative_file_path)
        ]

    def list_recorded_files(self, relative_paths: Iterable[Path]) -> list[Path]:
        """Return the existing files that segviz wrote at or under `relative_paths`."""
        relative_file_paths = (
            relative_file_path
            for path in relative_paths
            for relative_file_path in _list_files(self._directory, path)
        )
        return [
            relative_file_path
            for relative_file_path in relative_file_paths
            if relative_file_path.as_posix() in self._records_by_path
        ]

    def commit_copies(self, staging_directory: Path, undone_paths: Collection[Path]) -> None:
        """Install the staged copies and revert those at `undone_paths`.

        Nothing is changed if any target cannot be replaced safely.
        """
        undone_files = {*self._list_edited_files(undone_paths)}
        undone_files.update(self.list_recorded_files(undone_paths))
        digests_by_path = {
            relative_file_path: compute_content_key(staging_directory / relative_file_path)
            for relative_file_path in _list_files(staging_directory, Path())
        }
        self._validate_targets_and_create_parents(dict.fromkeys(undone_files) | digests_by_path)
        try:
            for relative_file_path, digest in digests_by_path.items():
                self._install_copy(
                    staging_directory / relative_file_path, relative_file_path, digest
                )
            for relative_file_path in undone_files:
                self._revert_copy(relative_file_path)
        finally:
            self._save_records()
        self.reverted_files = [
            self._directory / relative_file_path for relative_file_path in sorted(undone_files)
        ]

    def _validate_targets_and_create_parents(self, new_digests: Mapping[Path, str | None]) -> None:
        """Raise if replacing any file would lose data, and otherwise create the parents."""
        target_paths = [self._directory / relative_file_path for relative_file_path in new_digests]
        input_directories = {
            input_path.resolve() for input_path in self._input_paths if input_path.is_dir()
        }
        for parent_directory in dict.fromkeys(target_path.parent for target_path in target_paths):
            if parent_directory.resolve() in input_directories:
                raise SegvizError(
                    "is one of the inputs; choose another directory", source=parent_directory
                )
        validate_output_paths(filter(Path.exists, target_paths), self._input_paths)
        unreplaceable_paths = [
            relative_file_path
            for relative_file_path, digest in new_digests.items()
            if not self._is_replaceable(relative_file_path, digest)
        ]
        if unreplaceable_paths:
            raise SegvizError(
                t"contains {format_list(sorted(unreplaceable_paths), 3)}, modified after segviz "
                t"wrote it "
                t"or not written by segviz; move it, or give another {OptionRef('out')}",
                source=self._directory,
            )
        for target_path in target_paths:
            target_path.parent.mkdir(parents=True, exist_ok=True)

    def _is_replaceable(self, relative_file_path: Path, new_digest: str | None) -> bool:
        if not (self._directory / relative_file_path).exists():
            return True
        record = self._records_by_path.get(relative_file_path.as_posix())
        known_digests = new_digest, record and record.digest
        return compute_content_key(
            self._directory / relative_file_path
        ) in known_digests or self._matches_original(relative_file_path)

    def _matches_original(self, relative_file_path: Path) -> bool:
        original_path = self._truth_root / relative_file_path
        return original_path.is_file() and compute_content_key(
            original_path
        ) == compute_content_key(self._directory / relative_file_path)

    def _install_copy(self, staged_path: Path, relative_file_path: Path, digest: str) -> None:
        target_path = self._directory / relative_file_path
        replaces_original = False
        if target_path.exists():
            record = self._records_by_path.get(relative_file_path.as_posix())
            replaces_original = (
                record.replaces_original if record else self._matches_original(relative_file_path)
            )
            copy_permissions(target_path, staged_path)
        staged_path.replace(target_path)
        self._records_by_path[relative_file_path.as_posix()] = _CopyRecord(
            digest, replaces_original
        )

    def _revert_copy(self, relative_file_path: Path) -> None:
        target_path = self._directory / relative_file_path
        if self._records_by_path[relative_file_path.as_posix()].replaces_original:
            with create_atomic_output(target_path) as temporary_path:
                shutil.copyfile(self._truth_root / relative_file_path, temporary_path)
        else:
            target_path.unlink()
            with suppress(OSError):  # the directory is not empty
                for parent_directory in relative_file_path.parents[:-1]:
                    (self._directory / parent_directory).rmdir()
        del self._records_by_path[relative_file_path.as_posix()]

    def _save_records(self) -> None:
        existing_records = {
            relative_path: record
            for relative_path, record in self._records_by_path.items()
            if (self._directory / relative_path).exists()
        }
        with create_atomic_output(self._directory / _RECORD_FILE_NAME) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(existing_records))


def _list_files(root_directory: Path, relative_path: Path) -> list[Path]:
    """Return the files at or under `relative_path`, relative to `root_directory`."""
    path = root_directory / relative_path
    return [
        file_path.relative_to(root_directory)
        for file_path in (path, *path.rglob("*"))
        if file_path.is_file()
    ]
