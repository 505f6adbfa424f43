"""A quadtree that divides the xy plane into tiles with a limited point count."""

from collections.abc import Iterable

import numpy as np

from segviz.utils.arrays import Array

_SAMPLE_POINTS_PER_TILE = 10_000  # estimates a tile's point count to about 1%
_MAX_QUADTREE_DEPTH = 30  # points with equal x and y can never be separated


class TileGrid:
    """A quadtree of square tiles, which are small where points are dense. Some may be empty.

    Args:
        batches: All points, as (N, 3) arrays.
        point_count: The total number of points in `batches`.
        max_points: The maximum number of points per tile, as estimated from a random sample.
    """

    def __init__(self, batches: Iterable[Array], point_count: int, max_points: int) -> None:
        sample_fraction = min(1.0, _SAMPLE_POINTS_PER_TILE / max_points)
        sample_points = _sample_xy(batches, sample_fraction if point_count > max_points else 0)
        self._min_corner = sample_points.min(axis=0)
        self._side_length = float(np.ptp(sample_points, axis=0).max()) or 1.0
        self._child_indices: list[
            list[int]
        ] = []  # by node; the children of a leaf are the leaf itself
        self._leaf_indices: list[int] = []
        self._depth = 0
        self._add_subtree(
            self._compute_cell_coordinates(sample_points),
            0,
            max_points * sample_fraction if point_count > max_points else np.inf,
        )

    def __len__(self) -> int:
        return len(self._leaf_indices)

    def compute_tile_indices(self, points: Array) -> Array:
        """Return each point's tile index. A point outside the grid gets the nearest tile."""
        child_indices = np.array(self._child_indices, np.int32).ravel()
        cell_coordinates = self._compute_cell_coordinates(points)
        node_indices = np.zeros(len(points), np.int32)
        for depth in range(self._depth):
            node_indices = child_indices[
                4 * node_indices + _compute_quadrants(cell_coordinates, depth)
            ]
        tile_by_node = np.zeros(len(self._child_indices), np.min_scalar_type(len(self)))
        tile_by_node[self._leaf_indices] = np.arange(len(self))
        return tile_by_node[node_indices]

    def _compute_cell_coordinates(self, points: Array) -> Array:
        """Return the (2, N) x and y cell indices of `points` at the maximum depth."""
        max_cell_index = 2**_MAX_QUADTREE_DEPTH - 1
        grid_positions = (points[:, :2].T - self._min_corner[:, None]) * (
            max_cell_index / self._side_length
        )
        # fmax converts NaN to 0.
        return np.fmin(np.fmax(grid_positions, 0), max_cell_index).astype(np.int32, order="C")

    def _add_subtree(self, cell_coordinates: Array, depth: int, max_points: float) -> int:
        """Add a node for `cell_coordinates`, split it recursively, and return its index."""
        node_index = len(self._child_indices)
        self._child_indices.append([node_index] * 4)
        self._depth = max(self._depth, depth)
        if cell_coordinates.shape[1] <= max_points or depth == _MAX_QUADTREE_DEPTH:
            self._leaf_indices.append(node_index)
        else:
            quadrants = _compute_quadrants(cell_coordinates, depth)
            cells_by_child = (cell_coordinates[:, quadrants == quadrant] for quadrant in range(4))
            self._child_indices[node_index] = [
                self._add_subtree(child_cells, depth + 1, max_points)
                for child_cells in cells_by_child
            ]
        return node_index


def _compute_quadrants(cell_coordinates: Array, depth: int) -> Array:
    x_bit, y_bit = (cell_coordinates >> (_MAX_QUADTREE_DEPTH - 1 - depth)) & 1
    return x_bit + 2 * y_bit


def _sample_xy(batches: Iterable[Array], sample_fraction: float) -> Array:
    """Return the x and y of a random sample of the points.

    A strided sample could alias with the scan pattern.
    """
    rng = np.random.default_rng(0)
    sampled_chunks = []
    for points in batches if sample_fraction else ():
        sampled_xy = points[rng.random(len(points)) < sample_fraction, :2]
        sampled_chunks.append(sampled_xy[np.isfinite(sampled_xy).all(axis=1)])
    sample_points = np.concatenate([np.zeros((0, 2)), *sampled_chunks])
    return sample_points if len(sample_points) else np.zeros((1, 2))
