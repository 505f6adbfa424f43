"""A 2D grid of each model's error counts, in the file's coordinates.

Cell sizes are powers of two and cells are aligned with the origin, so the grids of any tiles can be
summed exactly.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from segviz.evaluation.artifact_extraction import SceneArtifact
from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.utils.arrays import Array, compute_bounding_box, iter_chunk_slices

_MAX_CELLS_PER_TILE_SIDE = 256
_MAX_CELL_COUNT = 1 << 24  # of the merged grid


class ErrorGrid(NamedTuple):
    """The labeled point count and each model's error count per cell."""

    counts: Array  # (1 + models, rows, columns): labeled points, then each model's errors
    min_cell: Array  # (2,) the x and y indices of the southwest cell
    cell_size_exponent: int  # the cell size is 2 ** cell_size_exponent

    @property
    def max_cell(self) -> Array:
        return self.min_cell + self.counts.shape[:0:-1] - 1


@dataclass(frozen=True)
class ErrorGridExtractor:
    """Extracts the `ErrorGrid` of a scene as an artifact."""

    uses_edited_truth = True
    extensions = ()
    cache_key = "error grid"

    def __call__(self, evaluation: SceneEvaluation, point_count: int) -> SceneArtifact:
        scene = evaluation.scene
        scene.require_points()
        assert scene.file_points is not None
        points = scene.file_points[:point_count]
        xy_bounds = compute_bounding_box(points)[:, :2]
        cell_size_exponent = int(
            np.ceil(np.log2((np.ptp(xy_bounds, axis=0).max() or 1) / _MAX_CELLS_PER_TILE_SIDE))
        )
        min_cell, max_cell = np.floor(xy_bounds / 2.0**cell_size_exponent).astype(np.int64)
        column_count, row_count = max_cell - min_cell + 1

        def count_points_per_cell(selected_points: Array, point_weights: Array | None) -> Array:
            cell_columns = np.floor(selected_points[:, 0] / 2.0**cell_size_exponent) - min_cell[0]
            cell_rows = np.floor(selected_points[:, 1] / 2.0**cell_size_exponent) - min_cell[1]
            return np.bincount(
                (cell_rows * column_count + cell_columns).astype(np.intp),
                point_weights,
                column_count * row_count,
            )

        def count_indexed_points_per_cell(point_indices: Array) -> Array:
            point_weights = None if scene.weights is None else scene.weights[point_indices]
            return count_points_per_cell(points.take(point_indices, axis=0), point_weights)

        cell_counts = np.zeros((1 + len(evaluation.models), column_count * row_count))
        is_scored = evaluation.get_subset_mask()
        for chunk_slice in iter_chunk_slices(point_count, chunk_size=1 << 18):
            cell_counts[0] += count_indexed_points_per_cell(
                chunk_slice.start + np.flatnonzero(is_scored[chunk_slice])
            )
        for band_index, model_name in enumerate(evaluation.models, 1):
            cell_counts[band_index] = count_indexed_points_per_cell(
                evaluation.get_misclassifications(model_name).indices
            )
        return {
            "counts": cell_counts.reshape(-1, row_count, column_count).astype(np.float32),
            "min_cell": min_cell,
            "cell_size_exponent": np.array(cell_size_exponent),
            "crs": np.array(scene.origin.crs),
        }


def decode_error_grid(artifact: SceneArtifact) -> ErrorGrid:
    return ErrorGrid(artifact["counts"], artifact["min_cell"], int(artifact["cell_size_exponent"]))


def merge_error_grids(error_grids: Iterable[ErrorGrid]) -> ErrorGrid:
    """Return the sum of `error_grids` at the coarsest of their resolutions.

    The resolution is reduced further if the result would exceed `_MAX_CELL_COUNT` cells.
    """
    error_grids = list(error_grids)
    cell_size_exponent = max(tile_grid.cell_size_exponent for tile_grid in error_grids)
    while True:
        min_cell = np.min(
            [
                tile_grid.min_cell >> (cell_size_exponent - tile_grid.cell_size_exponent)
                for tile_grid in error_grids
            ],
            axis=0,
        )
        max_cell = np.max(
            [
                tile_grid.max_cell >> (cell_size_exponent - tile_grid.cell_size_exponent)
                for tile_grid in error_grids
            ],
            axis=0,
        )
        column_count, row_count = (max_cell - min_cell + 1).tolist()
        if column_count * row_count <= _MAX_CELL_COUNT:
            break
        cell_size_exponent += 1
    merged_counts = np.zeros((len(error_grids[0].counts), row_count, column_count), np.float32)
    for tile_grid in error_grids:
        cell_columns, cell_rows = (
            (
                np.arange(tile_grid.min_cell[axis], tile_grid.max_cell[axis] + 1)
                >> (cell_size_exponent - tile_grid.cell_size_exponent)
            )
            - min_cell[axis]
            for axis in range(2)
        )
        for merged_band, tile_band in zip(merged_counts, tile_grid.counts, strict=True):
            np.add.at(merged_band, (cell_rows[:, None], cell_columns), tile_band)
    return ErrorGrid(merged_counts, min_cell, cell_size_exponent)
