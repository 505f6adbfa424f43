"""Selects the reader for a path and calls it, reporting any failure as a one-line error."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from segviz.cache import open_cache
from segviz.core.input_manifest import InputFile
from segviz.core.points_and_meshes import as_points
from segviz.datasets.columns_to_fields import convert_table_to_fields, read_and_join_score_columns
from segviz.datasets.loading.read_cache import read_with_cache
from segviz.plugin.extension_types import Reader
from segviz.plugin.io_types import Contents, Request
from segviz.plugin.registry import Registry
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError, format_exception_message, prefix_errors
from segviz.utils.filesystem import NOT_UTF8_MESSAGE, PathLike
from segviz.utils.progress import OperationCanceled, report_progress
from segviz.utils.text_formatting import format_list, join_with_and

type FieldSelector = Callable[[Sequence[str]], Sequence[str]]


def select_no_fields(field_names: Sequence[str]) -> list[str]:
    return []


def create_single_field_selector(field_name: str) -> FieldSelector:
    return lambda field_names: [field_name]


def get_stat_signature(path: PathLike) -> tuple[str, int, int]:
    """Return the absolute path, size and last change time in nanoseconds of a file."""
    stat_result = Path(path).stat()
    change_time_ns = max(stat_result.st_mtime_ns, stat_result.st_ctime_ns)
    return os.fspath(Path(path).absolute()), stat_result.st_size, change_time_ns


class ReaderMatch(NamedTuple):
    """The reader of a file, and the file's name without the reader's suffix."""

    reader: Reader
    stem: str


class ReaderDispatcher:
    """Identifies and reads files with the readers of a plugin registry."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.by_name = registry.get_extensions(Reader)
        readers_by_suffix = {
            suffix: reader for reader in self.by_name.values() for suffix in reader.suffixes
        }
        self._readers_by_suffix = dict(
            sorted(
                readers_by_suffix.items(), key=lambda suffix_and_reader: -len(suffix_and_reader[0])
            )
        )
        self._content_detecting_readers = [
            reader for reader in reversed(self.by_name.values()) if reader.recognise
        ]
        self.generic_suffixes = {
            suffix for reader in self.by_name.values() for suffix in reader.generic_suffixes
        }

    def __reduce__(self) -> tuple[type, tuple[Registry]]:
        return ReaderDispatcher, (self.registry,)

    @property
    def suffixes_text(self) -> str:
        """The supported file suffixes, formatted for a message."""
        return format_list(sorted(self._readers_by_suffix), 60)

    @property
    def streamable_formats_text(self) -> str:
        """The formats that can be read in batches, formatted for a message."""
        return join_with_and(
            [reader_name for reader_name, reader in self.by_name.items() if reader.open_stream]
        )

    def identify_reader(self, path: Path, is_directory: bool) -> ReaderMatch | None:
        """Return the reader of `path`, by content or else by suffix, or None if there is none."""
        for reader in self._content_detecting_readers:
            assert reader.recognise is not None
            if reader.is_folder and not is_directory:
                continue
            with self.wrap_read_errors(path, reader):
                if reader.recognise(path):
                    return ReaderMatch(reader, path.absolute().name if is_directory else path.stem)
        lowercase_name = path.name.lower()
        suffix = next(
            (suffix for suffix in self._readers_by_suffix if lowercase_name.endswith(suffix)), None
        )
        if suffix is None or is_directory:
            return None
        return ReaderMatch(self._readers_by_suffix[suffix], path.name[: -len(suffix)])

    def list_scene_entries(self, path: Path, reader: Reader) -> Sequence[str]:
        """Return the names of the scenes in a file, or `[""]` if its format holds one scene."""
        if reader.entries is None:
            return [""]
        with self.wrap_read_errors(path, reader):
            return reader.entries(path)

    def read_file(
        self,
        input_file: InputFile,
        columns: str = "",
        *,
        needs_points: bool = True,
        select_fields: FieldSelector = list,
        expected: Array | None = None,
        is_preview: bool = False,
        expected_count: int = 0,
    ) -> Contents:
        """Return the validated contents of `input_file`, from the cache if possible.

        If `columns` is empty, a file without column names is returned as `Contents.table`. The
        other arguments are passed to the reader in its Request.
        """
        reader = self.by_name[input_file.reader]
        path = Path(input_file.path)
        request = Request(
            path,
            input_file.entry,
            needs_points,
            select_fields,
            expected,
            columns,
            is_preview,
            expected_count,
        )
        report_progress(f"Reading {path.name}")
        with self.wrap_read_errors(input_file if input_file.entry else path, reader):
            if not reader.may_be_empty and path.is_file() and not path.stat().st_size:
                raise SegvizError("is empty")
            read_contents = partial(_read_contents, reader)
            if cache_inputs := self._list_cache_inputs(reader, request):
                return read_with_cache(
                    open_cache(), read_contents, request, reader.name, cache_inputs
                )
            return read_contents(request)

    def _list_cache_inputs(self, reader: Reader, request: Request) -> Sequence[Path]:
        """Return the files that key the decoded contents, or none if those are not cached."""
        # Digesting a whole file for each of its entries would be slower than decoding them.
        if request.entry or reader.list_cache_inputs is None:
            return []
        input_paths = reader.list_cache_inputs(request.path)
        # The keys cover the code of segviz, but not that of a plugin.
        return (
            input_paths
            if input_paths and self.registry.is_builtin(reader) and open_cache().is_enabled
            else []
        )

    @contextmanager
    def wrap_read_errors(self, path: Path | InputFile, reader: Reader) -> Iterator[None]:
        """Convert any exception from `reader` to a SegvizError whose source is `path`."""
        with prefix_errors(path):
            try:
                with np.errstate(all="ignore"):
                    yield
            except SegvizError, KeyboardInterrupt, OperationCanceled:
                raise
            except BaseException as error:  # lazrs's PanicException is not an Exception
                raise SegvizError(self._format_read_error(error, reader)) from error

    def _format_read_error(self, error: BaseException, reader: Reader) -> str:
        """Return the message for an exception that `reader` raised.

        The exception's text is omitted for a built-in reader, where it does not help the user. It
        is included for a plugin, whose author needs it.
        """
        if isinstance(error, UnicodeDecodeError):
            return NOT_UTF8_MESSAGE if error.encoding.startswith("utf") else "contains invalid text"
        if isinstance(error, OSError) and error.errno:
            return f"cannot be read: {os.strerror(error.errno)}"
        if isinstance(error, MemoryError):
            return format_exception_message(error)
        if self.registry.is_builtin(reader):
            return f"is corrupt or truncated, or is not in the {reader.name} format"
        return (
            f"cannot be read by the {reader.name} reader: {format_exception_message(error)[:200]}"
        )


def _read_contents(reader: Reader, request: Request) -> Contents:
    contents = read_and_join_score_columns(reader.read, request)
    if contents.table is not None and request.columns:
        contents = convert_table_to_fields(contents.table, request)
    _normalize_and_validate_contents(contents)
    return contents


def _normalize_and_validate_contents(contents: Contents) -> None:
    if contents.points is not None:
        contents.points = as_points(contents.points)
    contents.fields = {
        field_name: np.asarray(field_values) for field_name, field_values in contents.fields.items()
    }
    if (contents.points is not None or contents.fields) and not contents.count:
        raise SegvizError("contains no points")
    for field_name, field_values in contents.fields.items():
        if len(field_values) != contents.count:
            raise SegvizError(
                f"the field {field_name} has length {len(field_values):,}, expected "
                f"{contents.count:,}"
            )
    if contents.faces is not None and contents.points is not None:
        contents.faces.validate_vertex_indices(len(contents.points))
