"""Opens a project's files as row streams for tiling, and decodes their coordinates."""

import io
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from segviz.config.project import Project
from segviz.core.input_manifest import InputFile
from segviz.datasets.columns_to_fields import convert_table_to_fields
from segviz.datasets.field_name_rules import find_instance_fields
from segviz.datasets.loading.label_reader import LabelData, get_column_spec
from segviz.datasets.loading.prediction_alignment import (
    have_same_row_order,
    transform_to_truth_frame,
)
from segviz.datasets.reader_dispatch import ReaderDispatcher, select_no_fields
from segviz.datasets.resolution.project_resolution import resolve_project
from segviz.datasets.tiling.source_paths import (
    find_streamable_file,
    get_paths_by_directory_suffix,
    with_source_paths,
)
from segviz.io.contents_builders import TRUNCATED_FILE_MESSAGE
from segviz.plugin.io_types import PREVIEW_ROW_COUNT, Request, RowStream
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.shared_constants import TRUTH


@dataclass(frozen=True)
class CoordinateFile:
    """The file that holds a source's coordinates. `preview` holds its decoded first rows."""

    path: Path
    preview: LabelData


class SourceStreams:
    """The row streams of a project's files.

    The project is resolved in the usual way, on temporary copies of each file's first rows.
    """

    def __init__(
        self, project: Project, readers: ReaderDispatcher, scratch_directory: Path
    ) -> None:
        self.project = project
        self._readers = readers
        self._scratch_directory = scratch_directory
        self.paths_by_source = {
            source_name: list(get_paths_by_directory_suffix(source).values())
            for source_name, source in project.sources.items()
        }
        unique_paths = dict.fromkeys(
            path for source_paths in self.paths_by_source.values() for path in source_paths
        )
        self._reader_names = {
            path: find_streamable_file(str(path), "points", readers).reader for path in unique_paths
        }
        self.streams = {path: self._open_stream(path) for path in unique_paths}
        preview_paths = {
            path: self._write_preview_file(path, str(path_index))
            for path_index, path in enumerate(unique_paths)
        }
        try:
            self._resolve_previews(preview_paths)
        except SegvizError as error:

            def restore_paths(message_text: str) -> str:
                for path, preview_path in preview_paths.items():
                    message_text = message_text.replace(str(preview_path), str(path))
                return message_text

            error_detail = error.detail.map_text(restore_paths)
            raise SegvizError(error_detail, source=restore_paths(error.source)) from None

    def _wrap_read_errors(self, path: Path) -> AbstractContextManager[None]:
        return self._readers.wrap_read_errors(path, self._readers.by_name[self._reader_names[path]])

    def _open_stream(self, path: Path) -> RowStream:
        with self._wrap_read_errors(path):
            open_stream = self._readers.by_name[self._reader_names[path]].open_stream
            assert open_stream is not None
            stream = open_stream(path)
            if not stream.row_count:
                raise SegvizError("contains no points")
            return stream

    def _write_preview_file(self, path: Path, directory_name: str) -> Path:
        """Copy the first rows of `path` to a scratch file of its format, and return that path."""
        stream = self.streams[path]
        preview_rows = next(self.iter_batches(path, PREVIEW_ROW_COUNT))
        preview_path = self._scratch_directory / directory_name / f"start{path.suffix}"
        preview_path.parent.mkdir()
        stream.write_file(
            io.BytesIO(stream.encode_rows(preview_rows)), len(preview_rows), preview_path
        )
        return preview_path

    def _resolve_previews(self, preview_paths: Mapping[Path, Path]) -> None:
        """Resolve the project on the preview files, and set `coordinate_files`, `has_instances`."""
        resolution = resolve_project(
            with_source_paths(self.project, preview_paths), self._readers, is_viewing=True
        )
        (scene_files,) = resolution.manifest.scenes
        original_paths = {str(preview_path): path for path, preview_path in preview_paths.items()}
        self._alignment_target = resolution.reader.read_truth(scene_files)
        self.coordinate_files: dict[str, CoordinateFile] = {}
        for source_name, source_spec in resolution.manifest.sources.items():
            input_file = (
                scene_files.sources[source_name].points or scene_files.sources[source_name].labels
            )
            preview = self._read_preview(
                input_file, get_column_spec(source_spec.points or source_spec.labels, input_file)
            )
            if preview.contents.points is not None:
                self.coordinate_files[source_name] = CoordinateFile(
                    original_paths[input_file.path], preview
                )
        if TRUTH not in self.coordinate_files:
            raise SegvizError(
                t"has no coordinates, which tiling requires; give them with {OptionRef('points')}",
                source=scene_files.truth,
            )
        has_instance_field = bool(
            find_instance_fields(self._alignment_target.label_data.contents.names)
        )
        instances_option = self.project.truth.instances
        self.has_instances = instances_option != "none" and (
            has_instance_field or bool(instances_option)
        )

    def _read_preview(self, input_file: InputFile, columns: str) -> LabelData:
        return LabelData(
            input_file,
            columns,
            self._readers.read_file(input_file, columns, select_fields=select_no_fields),
            "",
            None,
        )

    def iter_batches(
        self, path: Path, batch_size: int, coordinates_only: bool = False
    ) -> Iterator[Array]:
        """Yield the rows of `path` in batches of `batch_size`. Raise if the file is truncated."""
        batches = self.streams[path].iter_batches(batch_size, coordinates_only)
        remaining_row_count = self.streams[path].row_count
        while remaining_row_count:
            with self._wrap_read_errors(path):
                batch = next(batches)
                if len(batch) != min(batch_size, remaining_row_count):
                    raise SegvizError(TRUNCATED_FILE_MESSAGE)
            remaining_row_count -= len(batch)
            yield batch

    def decode_batch(self, source_name: str, batch: Array) -> LabelData:
        """Return the LabelData of `source_name`, with only the coordinates in `batch`."""
        coordinate_file = self.coordinate_files[source_name]
        request = Request(
            self._scratch_directory / "batch",
            choose=select_no_fields,
            columns=coordinate_file.preview.column_spec,
        )
        with self._wrap_read_errors(coordinate_file.path):
            batch_contents = self.streams[coordinate_file.path].decode_rows(batch, request)
            if batch_contents.table is not None:
                batch_contents = convert_table_to_fields(batch_contents.table, request)
        contents = replace(
            coordinate_file.preview.contents,
            points=batch_contents.points,
            resolution=batch_contents.resolution,
        )
        return replace(coordinate_file.preview, contents=contents)

    def transform_to_truth_frame(self, source_name: str, source_batch: LabelData) -> Array:
        """Return the (N, 3) coordinates of `source_batch` in the ground truth's frame."""
        assert source_batch.contents.points is not None
        if source_name == TRUTH:
            return self._alignment_target.conversion.to_meters(source_batch.contents.points)
        return transform_to_truth_frame(
            self._alignment_target, source_batch, self.project.sources[source_name], self.project
        )

    def have_same_point_order(self, truth_batch: LabelData, model_batch: LabelData) -> bool:
        """Return whether two batches hold the same points in the same order."""
        alignment_target = replace(self._alignment_target, label_data=truth_batch)
        coordinate_resolution = max(
            truth_batch.contents.resolution, model_batch.contents.resolution
        )
        return have_same_row_order(alignment_target, model_batch, coordinate_resolution)
