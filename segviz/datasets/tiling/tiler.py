"""Assigns the rows of a project's files to tiles, buffers them on disk, and writes the tiles."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from segviz.datasets.loading.label_reader import LabelData
from segviz.datasets.tiling.source_streams import SourceStreams
from segviz.datasets.tiling.tile_grid import TileGrid
from segviz.plugin.io_types import RowStream
from segviz.utils.arrays import Array, compute_bounding_box, sample_strided
from segviz.utils.errors import SegvizError
from segviz.utils.option_messages import OptionRef
from segviz.utils.progress import iter_with_progress, report_progress
from segviz.utils.shared_constants import TRUTH

MAX_BATCH_ROWS = 1_000_000
_MAX_BATCH_BYTES = 64 << 20  # summed over all files
# Twice the distance at which a ground truth point counts as lying in a gap of the prediction.
_MARGIN_IN_POINT_SPACINGS = 8
_SPACING_SAMPLE_SIZE = 5000  # points whose nearest neighbors estimate a cloud's spacing
_MARGIN_FRACTION = 0.02  # of a tile's side length, for the sparse parts of a cloud


def group_rows_by_tile(tile_indices: Array) -> dict[int, Array]:
    """Return the ascending row indices of each non-empty tile."""
    sort_order = np.argsort(tile_indices, kind="stable")
    row_index_groups = np.split(sort_order, np.cumsum(np.bincount(tile_indices))[:-1])
    return {
        tile_index: row_indices
        for tile_index, row_indices in enumerate(row_index_groups)
        if len(row_indices)
    }


class TileWriter:
    """Buffers the rows of one file by tile on disk, then writes a file for each tile.

    No file stays open, so neither memory nor file handles grow with the number of tiles.
    """

    def __init__(self, stream: RowStream, scratch_directory: Path) -> None:
        self._stream = stream
        self._scratch_directory = Path(mkdtemp(dir=scratch_directory))
        self.row_counts: Counter[int] = Counter()

    def add_rows(self, batch: Array, rows_by_tile: Mapping[int, Array]) -> None:
        for tile_index, row_indices in rows_by_tile.items():
            with (self._scratch_directory / str(tile_index)).open("ab") as scratch_file:
                scratch_file.write(self._stream.encode_rows(batch.take(row_indices, axis=0)))
            self.row_counts[tile_index] += len(row_indices)

    def clear_rows(self) -> None:
        for tile_index in self.row_counts:
            (self._scratch_directory / str(tile_index)).unlink()
        self.row_counts.clear()

    def write_tile_files(self, output_directory: Path, tile_names: Mapping[int, str]) -> None:
        output_directory.mkdir()
        source_path = self._stream.path
        for written_count, (tile_index, tile_name) in enumerate(tile_names.items()):
            report_progress(
                f"Writing the tiles of {source_path.name}", written_count, len(tile_names)
            )
            scratch_path = self._scratch_directory / str(tile_index)
            with scratch_path.open("rb") as scratch_file:
                try:
                    self._stream.write_file(
                        scratch_file,
                        self.row_counts[tile_index],
                        output_directory / f"{tile_name}{source_path.suffix}",
                    )
                except RuntimeError as error:  # lazrs raises RuntimeError for every failure
                    raise SegvizError(
                        f"its tiles cannot be written: {error}", source=source_path
                    ) from None
            scratch_path.unlink()


class Tiler:
    """Cuts all files of a project into the same tiles.

    A model in the ground truth's row order is split by row. Any other is split by position.
    """

    def __init__(
        self, source_streams: SourceStreams, scratch_directory: Path, max_tile_points: int
    ) -> None:
        self._source_streams = source_streams
        self._tile_writers = {
            path: TileWriter(stream, scratch_directory)
            for path, stream in source_streams.streams.items()
        }
        self._truth_path = source_streams.coordinate_files[TRUTH].path
        self._point_count = source_streams.streams[self._truth_path].row_count
        self._validate_row_counts()
        self._grid = TileGrid(self._iter_truth_points(), self._point_count, max_tile_points)
        # The bounding box of each tile's ground truth points.
        self._tile_boxes = np.full((len(self._grid), 2, 3), np.nan)

    def write_tiles(self, output_directories: Mapping[Path, Path]) -> int:
        """Write each file's tiles to its output directory, and return the tile count."""
        written_paths = set(self._buffer_sources_by_row())
        tile_indices = sorted(self._tile_writers[self._truth_path].row_counts)
        digit_count = len(str(len(tile_indices) - 1))
        tile_names = {
            tile_index: f"tile_{tile_number:0{digit_count}d}"
            for tile_number, tile_index in enumerate(tile_indices)
        }
        for path in written_paths:
            self._tile_writers[path].write_tile_files(output_directories[path], tile_names)
        for source_name, source_paths in self._source_streams.paths_by_source.items():
            if unwritten_paths := [
                path for path in dict.fromkeys(source_paths) if path not in written_paths
            ]:
                self._buffer_source_by_position(source_name, unwritten_paths)
                for path in unwritten_paths:
                    self._tile_writers[path].write_tile_files(output_directories[path], tile_names)
                written_paths.update(unwritten_paths)
        return len(tile_names)

    def _validate_row_counts(self) -> None:
        source_streams = self._source_streams
        for source_name, paths in source_streams.paths_by_source.items():
            cloud_path = source_streams.coordinate_files.get(
                source_name, source_streams.coordinate_files[TRUTH]
            ).path
            point_count = source_streams.streams[cloud_path].row_count
            for path in paths:
                if (label_count := source_streams.streams[path].row_count) != point_count:
                    raise SegvizError(
                        f"has {label_count:,} labels, expected {point_count:,} for the points "
                        f"of {cloud_path}",
                        source=path,
                    )

    def _iter_batches(
        self, paths: Sequence[Path], progress_text: str, coordinates_only: bool = False
    ) -> Iterator[dict[Path, Array]]:
        """Yield aligned batches of `paths`, which have equal row counts.

        The batches are of nearly equal size. `progress_text` is the progress text.
        """
        streams = [self._source_streams.streams[path] for path in paths]
        row_count = streams[0].row_count
        max_batch_rows = min(
            MAX_BATCH_ROWS, _MAX_BATCH_BYTES // sum(stream.row_bytes for stream in streams) + 1
        )
        batch_count = math.ceil(row_count / max_batch_rows)
        batch_iterators = [
            self._source_streams.iter_batches(
                path, math.ceil(row_count / batch_count), coordinates_only
            )
            for path in paths
        ]
        for batches in iter_with_progress(
            progress_text, zip(*batch_iterators, strict=True), batch_count
        ):
            yield dict(zip(paths, batches, strict=True))

    def _iter_truth_points(self) -> Iterator[Array]:
        for batch_by_path in self._iter_batches(
            [self._truth_path], "Planning the tiles", coordinates_only=True
        ):
            yield self._decode_points(TRUTH, batch_by_path)

    def _decode_points(self, source_name: str, batch_by_path: Mapping[Path, Array]) -> Array:
        source_batch = self._source_streams.decode_batch(
            source_name, batch_by_path[self._source_streams.coordinate_files[source_name].path]
        )
        return self._source_streams.transform_to_truth_frame(source_name, source_batch)

    def _buffer_sources_by_row(self) -> list[Path]:
        """Buffer the ground truth and the models in its row order, and return their paths."""
        source_streams = self._source_streams
        aligned_source_names = [
            source_name
            for source_name, source_paths in source_streams.paths_by_source.items()
            if source_streams.streams[source_paths[0]].row_count == self._point_count
        ]
        paths = self._list_source_paths(aligned_source_names)
        for batch_by_path in self._iter_batches(paths, "Sorting the points into tiles"):
            truth_batch = source_streams.decode_batch(TRUTH, batch_by_path[self._truth_path])
            aligned_source_names = [
                source_name
                for source_name in aligned_source_names
                if self._has_truth_row_order(source_name, truth_batch, batch_by_path)
            ]
            points = source_streams.transform_to_truth_frame(TRUTH, truth_batch)
            rows_by_tile = group_rows_by_tile(self._grid.compute_tile_indices(points))
            self._expand_tile_boxes(points, rows_by_tile)
            for path in self._list_source_paths(aligned_source_names):
                self._tile_writers[path].add_rows(batch_by_path[path], rows_by_tile)
        return self._list_source_paths(aligned_source_names)

    def _has_truth_row_order(
        self, source_name: str, truth_batch: LabelData, batch_by_path: Mapping[Path, Array]
    ) -> bool:
        """Return whether a source has the ground truth's points and order in `batch_by_path`."""
        coordinate_file = self._source_streams.coordinate_files.get(source_name)
        if coordinate_file is None or coordinate_file.path == self._truth_path:
            return True
        return self._source_streams.have_same_point_order(
            truth_batch,
            self._source_streams.decode_batch(source_name, batch_by_path[coordinate_file.path]),
        )

    def _list_source_paths(self, source_names: Iterable[str]) -> list[Path]:
        return list(
            dict.fromkeys(
                path
                for source_name in source_names
                for path in self._source_streams.paths_by_source[source_name]
            )
        )

    def _expand_tile_boxes(self, points: Array, rows_by_tile: Mapping[int, Array]) -> None:
        for tile_index, row_indices in rows_by_tile.items():
            corners = np.vstack(
                [
                    self._tile_boxes[tile_index],
                    compute_bounding_box(points.take(row_indices, axis=0)),
                ]
            )
            self._tile_boxes[tile_index] = compute_bounding_box(corners)

    def _buffer_source_by_position(self, source_name: str, paths: list[Path]) -> None:
        """Buffer the rows of the source `source_name` by their coordinates.

        A permutation of the ground truth's points fits its tiles exactly. Other points need a
        margin around each tile.
        """
        cloud_path = self._source_streams.coordinate_files[source_name].path
        if self._source_streams.project.sources[source_name].icp:
            raise SegvizError(
                t"{OptionRef('icp')} would align each tile separately; use "
                t"{OptionRef('transforms')}",
                source=cloud_path,
            )
        if paths != self._list_source_paths([source_name]):
            raise SegvizError(
                "shares a file with a source that has different points; use a copy of that file",
                source=cloud_path,
            )
        truth_row_counts = self._tile_writers[self._truth_path].row_counts
        if self._source_streams.streams[cloud_path].row_count == self._point_count:
            self._distribute_rows(source_name, paths, has_margins=False)
            if self._tile_writers[cloud_path].row_counts == truth_row_counts:
                return
        self._distribute_rows(source_name, paths, has_margins=True)
        if not self._tile_writers[cloud_path].row_counts:
            raise SegvizError(
                t"does not overlap the ground truth; align it with {OptionRef('transforms')}",
                source=cloud_path,
            )
        # A tile without predicted points still needs a file. Any of the model's points can fill it,
        # because all are far from the tile.
        uncovered_tile_indices = (
            truth_row_counts.keys() - self._tile_writers[cloud_path].row_counts.keys()
        )
        for path in paths:
            first_row = next(self._source_streams.iter_batches(path, 1))
            self._tile_writers[path].add_rows(
                first_row, dict.fromkeys(uncovered_tile_indices, np.zeros(1, int))
            )

    def _distribute_rows(self, source_name: str, paths: list[Path], has_margins: bool) -> None:
        """Replace the buffered rows of `paths`. With `has_margins`, the tiles overlap."""
        for path in paths:
            self._tile_writers[path].clear_rows()
        padded_boxes = None
        for batch_by_path in self._iter_batches(paths, f"Sorting {source_name} into tiles"):
            points = self._decode_points(source_name, batch_by_path)
            if has_margins and padded_boxes is None:
                padded_boxes = self._compute_padded_boxes(points)
            rows_by_tile = (
                group_rows_by_tile(self._grid.compute_tile_indices(points))
                if padded_boxes is None
                else _find_rows_in_boxes(padded_boxes, points)
            )
            for path in paths:
                self._tile_writers[path].add_rows(batch_by_path[path], rows_by_tile)

    def _compute_padded_boxes(self, predicted_points: Array) -> Array:
        """Return the (tiles, 2, 2) xy boxes of the ground truth tiles, expanded by a margin.

        A box contains a ground truth point's nearest predicted point if that is within the margin.
        """
        from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

        min_corners = self._tile_boxes[:, 0, :2]
        max_corners = self._tile_boxes[:, 1, :2]
        point_spacing = NeighbourIndex(predicted_points).estimate_spacing(
            sample_strided(predicted_points, _SPACING_SAMPLE_SIZE)
        )
        min_margin = max(
            _MARGIN_IN_POINT_SPACINGS * point_spacing,
            self._source_streams.project.match_radius or 0,
        )
        margins = np.maximum(
            min_margin, _MARGIN_FRACTION * (max_corners - min_corners).max(axis=1, keepdims=True)
        )
        return np.stack([min_corners - margins, max_corners + margins], axis=1)


def _find_rows_in_boxes(boxes: Array, points: Array) -> dict[int, Array]:
    """Return the row indices in each of the (tiles, 2, 2) `boxes`, which may overlap."""
    x_order = np.argsort(points[:, 0])
    x, y = points[x_order, :2].T
    rows_by_tile = {}
    for tile_index in np.flatnonzero(np.isfinite(boxes).all(axis=(1, 2))).tolist():
        (min_x, min_y), (max_x, max_y) = boxes[tile_index]
        x_range = slice(np.searchsorted(x, min_x), np.searchsorted(x, max_x, "right"))
        if len(row_indices := x_order[x_range][(y[x_range] >= min_y) & (y[x_range] <= max_y)]):
            rows_by_tile[tile_index] = np.sort(row_indices)
    return rows_by_tile
