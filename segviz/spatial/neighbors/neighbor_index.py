"""An index for exact nearest-neighbor queries within groups, such as classes.

Building the tree costs one sort. Build time matters because typically only the few misclassified
points are queried. Queries are sorted too, so that nearby queries share a traversal.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.points_and_meshes import as_points
from segviz.spatial.morton_order import (
    assign_groups_by_finiteness,
    compute_morton_order,
    validate_group_ids,
)
from segviz.spatial.neighbors.bvh import build_bvh
from segviz.spatial.neighbors.nearest_search import (
    fill_nearest_neighbors,
    fill_other_group_distances,
)
from segviz.utils.arrays import Array
from segviz.utils.concurrency import map_ranges_in_threads

# Threads process whole batches, so that tie-breaking does not depend on the thread count.
_QUERIES_PER_BATCH = 1024
_MIN_BATCHES_PER_THREAD = 8
_MIN_LEAF_PARENTS_PER_THREAD = 64


class NearestNeighbors(NamedTuple):
    """The distance and index of the nearest neighbor of each of Q queries."""

    distance: Array  # (Q,) float64; infinite if no point is within the limit
    where: Array  # (Q,) int64 indices into the indexed points; -1 if there is none


class NeighbourIndex:
    """An index for exact nearest-neighbor queries within groups of points.

    Args:
        points: The (N, 3) coordinates to index.
        groups: The (N,) group of each point, from 0 to `group_count`. Points of group `group_count`
            are excluded. By default, all finite points are in group 0.
        group_count: The number of groups.

    Raises:
        ValueError: `groups` has the wrong shape or a value out of range.
    """

    def __init__(self, points: Array, groups: Array | None = None, group_count: int = 1) -> None:
        self._group_count = group_count
        points, groups = _to_kernel_arrays(points, groups, group_count)
        self._tree = build_bvh(points, groups, group_count)

    def nearest(
        self,
        points: Array,
        groups: Array | None = None,
        limit: ArrayLike = np.inf,
        apart: bool = False,
    ) -> NearestNeighbors:
        """Find the nearest indexed point of the requested group for each query point.

        Args:
            points: The (Q, 3) query coordinates.
            groups: The (Q,) group to search for each query; group 0 by default. Queries of group
                `group_count` are skipped.
            limit: The maximum distance, inclusive: one value, or one per group.
            apart: Whether to skip indexed points that coincide with the query.

        Returns:
            A named tuple of two (Q,) arrays: `distance`, and `where`, the index of the neighbor.
                They are infinity and -1 if no point is within `limit`.

        Raises:
            ValueError: `groups` has the wrong shape or a value out of range.
        """
        points, groups = _to_kernel_arrays(points, groups, self._group_count)
        query_order, query_starts = compute_morton_order(points, groups, self._group_count)
        squared_distance_limits = np.full(self._group_count, _to_squared_distance_limit(limit))
        neighbors = NearestNeighbors(np.full(len(points), np.inf), np.full(len(points), -1))
        min_squared_distance = 0.0 if apart else -1.0
        kernel_arguments: Any = (
            points,
            query_order,
            query_starts,
            squared_distance_limits,
            min_squared_distance,
            *self._tree,
            *neighbors,
        )
        batch_count = -(-len(query_order) // _QUERIES_PER_BATCH)
        map_ranges_in_threads(
            lambda start_batch, stop_batch: fill_nearest_neighbors(
                start_batch * _QUERIES_PER_BATCH, stop_batch * _QUERIES_PER_BATCH, *kernel_arguments
            ),
            batch_count,
            _MIN_BATCHES_PER_THREAD,
        )
        return neighbors

    def find_boundary_points(self, max_distance: float) -> Array:
        """Return the (N,) mask of points with a point of another group within `max_distance`."""
        from segviz.spatial.neighbors.boundary_search import find_boundary_points

        return find_boundary_points(self._tree, float(_to_squared_distance_limit(max_distance)))

    def distance_to_other_groups(self, limit: float = np.inf) -> Array:
        """Compute each indexed point's distance to the nearest point of another group.

        Args:
            limit: The maximum distance, inclusive.

        Returns:
            The (N,) distances; infinity where no such point is within `limit`.
        """
        distances = np.full(len(self._tree.points), np.inf)
        kernel_arguments: Any = float(_to_squared_distance_limit(limit)), *self._tree, distances
        leaf_parent_count = self._tree.first_leaf_parents[-1]
        map_ranges_in_threads(
            lambda start, stop: fill_other_group_distances(start, stop, *kernel_arguments),
            leaf_parent_count,
            _MIN_LEAF_PARENTS_PER_THREAD,
        )
        return distances

    def estimate_spacing(self, points: Array, groups: Array | None = None) -> float:
        """Return the upper quartile of the nearest-neighbor distances of `points`.

        `points` is a sample of the indexed points. Coincident points are skipped, and the result is
        0 if no point has a neighbor.
        """
        distances = self.nearest(points, groups, apart=True).distance
        distances = distances[distances < np.inf]
        return float(np.quantile(distances, 0.75)) if len(distances) else 0.0


def _to_squared_distance_limit(max_distance: ArrayLike) -> Array:
    """Convert an inclusive distance `max_distance` to an exclusive limit on squared distances."""
    return np.nextafter(np.square(max_distance, dtype=np.float64) * (1 + 1e-15), np.inf)


def _to_kernel_arrays(
    points: ArrayLike, groups: ArrayLike | None, group_count: int
) -> tuple[Array, Array]:
    """Return `points` and `groups`, validated and converted to the kernels' dtypes.

    Kernels do not check bounds, and each additional array type would trigger a compilation.
    """
    coordinates = as_points(points)
    if groups is None:
        return coordinates, assign_groups_by_finiteness(coordinates, group_count)
    group_ids = np.asarray(groups)
    validate_group_ids("groups", group_ids, len(coordinates), group_count)
    return coordinates, np.ascontiguousarray(group_ids, np.min_scalar_type(group_count))
