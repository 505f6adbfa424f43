"""A sparse voxel grid, and the connected components of each class on it.

Points are sorted by voxel, with each vertical column contiguous. The grid is built once and reused
for all label arrays of a scene.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.points_and_meshes import as_points
from segviz.spatial.disjoint_sets import assign_set_ids, union_sets
from segviz.spatial.jit import jit_kernel
from segviz.spatial.morton_order import (
    assign_groups_by_finiteness,
    sort_keys_in_parallel,
    validate_group_ids,
)
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.concurrency import map_ranges_in_threads
from segviz.utils.errors import SegvizError

_NEIGHBOR_RADIUS_CELLS = 1  # voxels at most this far apart along each axis are adjacent
_MIN_ROWS_PER_THREAD = 1 << 18
_CELL_KEY_LIMIT = 2**62


class ConnectedComponents(NamedTuple):
    """The P connected components of N points."""

    number: Array  # (N,) the component index of each point, or -1
    classes: Array  # (P,) the class of each component
    sizes: Array  # (P,) point counts


class SortedCells(NamedTuple):
    """M points sorted into the C occupied cells of a grid."""

    point_order: Array  # (M,) point indices, cell by cell
    cell_starts: Array  # (C + 1,) the offset of each cell in `order`
    cell_keys: Array  # (C,) ascending; a step along z adds 1
    key_strides: tuple[int, int]  # the key increments of a step along x and along y

    def compute_column_offsets(self) -> Array:
        """Return the key offsets of a cell's own column and the subsequent adjacent ones."""
        cell_offsets = range(-_NEIGHBOR_RADIUS_CELLS, _NEIGHBOR_RADIUS_CELLS + 1)
        column_offsets = sorted(
            x * self.key_strides[0] + y * self.key_strides[1]
            for x in cell_offsets
            for y in cell_offsets
        )
        return np.array([column_offset for column_offset in column_offsets if column_offset >= 0])


def sort_into_cells(
    points: Array, cell_size: float, group_ids: Array, group_count: int
) -> SortedCells:
    """Sort `points` into cubic cells of `cell_size`, with a separate grid per group.

    Points of group `group_count` are excluded. The grid is aligned with the origin, so that all
    tiles of a survey share it.
    """
    points = as_read_only(points)
    group_ids = as_read_only(group_ids)
    chunk_bounds = map_ranges_in_threads(
        lambda start, stop: _compute_bounds(points[start:stop], group_ids[start:stop], group_count),
        len(points),
        _MIN_ROWS_PER_THREAD,
    )
    min_cell = np.floor(np.min([chunk_box[0] for chunk_box in chunk_bounds], axis=0) / cell_size)
    max_cell = np.floor(np.max([chunk_box[1] for chunk_box in chunk_bounds], axis=0) / cell_size)
    if not (min_cell <= max_cell).all():
        return SortedCells(
            np.zeros(0, np.uint32), np.zeros(1, np.int64), np.zeros(0, np.int64), (1, 1)
        )
    grid_shape = [int(cell_span) + 1 + _NEIGHBOR_RADIUS_CELLS for cell_span in max_cell - min_cell]
    if math.prod(grid_shape) * (group_count + 1) >= _CELL_KEY_LIMIT:
        points = as_read_only(_compress_empty_ranges(points, cell_size, group_ids < group_count))
        cell_size = 1.0
        min_cell = np.zeros(3)
        grid_shape = [int(max_cell) + 1 + _NEIGHBOR_RADIUS_CELLS for max_cell in points.max(axis=0)]
    cell_count = math.prod(grid_shape)
    if cell_count * (group_count + 1) >= _CELL_KEY_LIMIT:
        raise SegvizError(
            "the linking distance is too small for the extent of the scene: "
            f"the voxel grid has {cell_count:.1e} cells; increase the distance"
        )
    cell_keys = np.empty(len(points), np.int64)
    grid_parameters = group_count, cell_size, min_cell, np.array(grid_shape)
    map_ranges_in_threads(
        lambda start, stop: _fill_cell_keys(
            points[start:stop], group_ids[start:stop], *grid_parameters, cell_keys[start:stop]
        ),
        len(cell_keys),
        _MIN_ROWS_PER_THREAD,
    )
    point_order, cell_keys = _argsort_keys(cell_keys, cell_count * group_count)
    cell_starts = _find_run_starts(cell_keys)
    return SortedCells(
        point_order,
        cell_starts,
        cell_keys[cell_starts[:-1]],
        (grid_shape[1] * grid_shape[2], grid_shape[2]),
    )


def _argsort_keys(cell_keys: Array, min_excluded_key: int) -> tuple[Array, Array]:
    """Return the sort order of the `cell_keys` below `min_excluded_key`, and those keys sorted."""
    index_bits = len(cell_keys).bit_length()
    # Sorting keys with the index in their low bits is faster than argsort.
    if min_excluded_key << index_bits < _CELL_KEY_LIMIT:
        _pack_indices(cell_keys, index_bits)
        sort_keys_in_parallel(cell_keys)
        point_order = _unpack_indices(cell_keys, index_bits)
    else:
        point_order = cell_keys.argsort(kind="stable").astype(np.uint32)
        cell_keys = cell_keys[point_order]
    included_count = cell_keys.searchsorted(min_excluded_key)
    return point_order[:included_count], cell_keys[:included_count]


def _compress_empty_ranges(points: Array, cell_size: float, is_included: Array) -> Array:
    """Return cell coordinates in which empty ranges, such as an outlier's gap, are shortened."""
    cell_coordinates = np.zeros(points.shape)
    for axis in range(3):
        occupied_cells, inverse_indices = np.unique(
            np.floor(points[is_included, axis] / cell_size), return_inverse=True
        )
        cell_gaps = np.minimum(
            np.diff(occupied_cells, prepend=occupied_cells[0]), _NEIGHBOR_RADIUS_CELLS + 1
        )
        cell_coordinates[is_included, axis] = np.cumsum(cell_gaps)[inverse_indices]
    return cell_coordinates


@jit_kernel
def _compute_bounds(points: Array, group_ids: Array, group_count: int) -> Array:
    """Return the (2, 3) minimum and maximum of the points not in group `group_count`."""
    x0 = y0 = z0 = np.inf
    x1 = y1 = z1 = -np.inf
    for i in range(len(points)):
        if group_ids[i] < group_count:
            x0 = min(x0, points[i, 0])
            y0 = min(y0, points[i, 1])
            z0 = min(z0, points[i, 2])
            x1 = max(x1, points[i, 0])
            y1 = max(y1, points[i, 1])
            z1 = max(z1, points[i, 2])
    return np.array([[x0, y0, z0], [x1, y1, z1]])


@jit_kernel
def _fill_cell_keys(
    points: Array,
    group_ids: Array,
    group_count: int,
    cell_size: float,
    min_cell: Array,
    grid_shape: Array,
    cell_keys: Array,
) -> None:
    """Write each point's flat index in the (group, x, y, z) grid to `cell_keys`."""
    for i in range(len(points)):
        cell_key = np.int64(group_ids[i])
        for axis in range(3):
            cell_coordinate = (
                np.floor(points[i, axis] / cell_size) - min_cell[axis]
                if group_ids[i] < group_count
                else 0.0
            )
            cell_key = cell_key * grid_shape[axis] + np.int64(cell_coordinate)
        cell_keys[i] = cell_key


@jit_kernel
def _pack_indices(cell_keys: Array, index_bits: int) -> None:
    """Shift each key left in place, and store its index in the low `index_bits`."""
    for i in range(len(cell_keys)):
        cell_keys[i] = cell_keys[i] << index_bits | i


@jit_kernel
def _unpack_indices(cell_keys: Array, index_bits: int) -> Array:
    """Reverse `_pack_indices` in place, and return the indices."""
    point_order = np.empty(len(cell_keys), np.uint32)
    for i in range(len(cell_keys)):
        point_order[i] = cell_keys[i] & ((1 << index_bits) - 1)
        cell_keys[i] >>= index_bits
    return point_order


@jit_kernel
def _find_run_starts(cell_keys: Array) -> Array:
    """Return the offset of each run of equal `cell_keys`, followed by `len(keys)`."""
    run_starts = np.empty(len(cell_keys) + 1, np.int64)
    run_count = 0
    for i in range(len(cell_keys)):
        run_starts[run_count] = i
        run_count += i == 0 or cell_keys[i] != cell_keys[i - 1]
    run_starts[run_count] = len(cell_keys)
    return run_starts[: run_count + 1].copy()


class Grid:
    """A sparse voxel grid over points, for finding connected components.

    Args:
        points: The (N, 3) coordinates. Non-finite points are excluded.
        side: The edge length of a voxel in meters.
        mask: An (N,) boolean mask of the points to include; all by default.

    Raises:
        SegvizError: `side` is too small for the extent of `points`.
    """

    def __init__(self, points: Array, side: float, mask: ArrayLike | None = None) -> None:
        points = as_points(points)
        self._point_count = len(points)
        is_excluded = assign_groups_by_finiteness(points)
        if mask is not None:
            is_excluded |= np.logical_not(mask)
        self._cells = sort_into_cells(points, float(side), is_excluded, 1)

    def count_points_per_voxel(self) -> Array:
        """Return, for each point, the number of points in its voxel."""
        cell_sizes = np.diff(self._cells.cell_starts)
        point_counts = np.zeros(self._point_count, np.int32)
        point_counts[self._cells.point_order] = np.repeat(cell_sizes, cell_sizes)
        return point_counts

    def pieces(self, classes: Array, class_count: int) -> ConnectedComponents:
        """Find the connected components of each class.

        Two voxels are connected if they share a face, an edge or a corner.

        Args:
            classes: The (N,) class of each point, from 0 to `class_count`. Points of class
                `class_count` belong to no component.
            class_count: The number of classes.

        Returns:
            A named tuple of `number`, the (N,) component index of each point or -1, and `classes`
                and `sizes`, the class and point count of each component.

        Raises:
            ValueError: `classes` has the wrong shape or a value out of range.
        """
        validate_group_ids("classes", np.asarray(classes), self._point_count, class_count)
        classes = as_read_only(np.ascontiguousarray(classes, np.min_scalar_type(class_count)))
        sorted_cells = self._cells
        point_nodes = np.full(self._point_count, -1, np.int32)
        first_nodes, node_classes, node_sizes = _build_cell_class_nodes(
            sorted_cells.point_order, sorted_cells.cell_starts, classes, class_count, point_nodes
        )
        component_ids = _union_adjacent_nodes(
            sorted_cells.cell_keys, sorted_cells.compute_column_offsets(), first_nodes, node_classes
        )
        root_nodes = np.flatnonzero(component_ids == np.arange(len(component_ids)))
        assign_set_ids(component_ids)
        _relabel_nodes(point_nodes, component_ids)
        return ConnectedComponents(
            point_nodes,
            node_classes[root_nodes],
            np.bincount(component_ids, node_sizes).astype(np.int64),
        )


@jit_kernel
def _build_cell_class_nodes(
    point_order: Array,
    cell_starts: Array,
    class_indices: Array,
    class_count: int,
    point_nodes: Array,
) -> tuple[Array, Array, Array]:
    """Create a graph node for each class in each cell, and write each point's to `point_nodes`.

    Return the first node of each cell, and the class and point count of each node.
    """
    first_nodes = np.zeros(len(cell_starts), np.int32)
    node_classes = np.empty(len(point_order), np.int32)
    node_sizes = np.zeros(len(point_order), np.int32)
    last_node_by_class = np.full(class_count + 1, -1, np.int32)
    node_count = 0
    for cell_index in range(len(cell_starts) - 1):
        for sorted_position in range(cell_starts[cell_index], cell_starts[cell_index + 1]):
            point_index = point_order[sorted_position]
            class_index = class_indices[point_index]
            if class_index == class_count:
                continue
            if last_node_by_class[class_index] < first_nodes[cell_index]:
                last_node_by_class[class_index] = node_count
                node_classes[node_count] = class_index
                node_count += 1
            point_nodes[point_index] = last_node_by_class[class_index]
            node_sizes[last_node_by_class[class_index]] += 1
        first_nodes[cell_index + 1] = node_count
    return first_nodes, node_classes[:node_count], node_sizes[:node_count]


@jit_kernel
def _union_adjacent_nodes(
    cell_keys: Array, column_offsets: Array, first_nodes: Array, node_classes: Array
) -> Array:
    """Merge the nodes of equal class in adjacent cells, and return the parent array.

    `cell_keys` is ascending, so one forward-moving cursor per column finds the adjacent cells.
    """
    set_parents = np.arange(len(node_classes)).astype(np.int32)
    column_cursors = np.zeros(len(column_offsets), np.int64)
    for cell_index in range(len(cell_keys)):
        for column_index in range(len(column_offsets)):
            center_key = cell_keys[cell_index] + column_offsets[column_index]
            neighbor_start = max(column_cursors[column_index], cell_index + 1)
            while neighbor_start < len(cell_keys) and cell_keys[neighbor_start] < center_key - 1:
                neighbor_start += 1
            column_cursors[column_index] = neighbor_start
            neighbor_stop = neighbor_start
            while neighbor_stop < len(cell_keys) and cell_keys[neighbor_stop] <= center_key + 1:
                neighbor_stop += 1
            for neighbor_node in range(first_nodes[neighbor_start], first_nodes[neighbor_stop]):
                for node_index in range(first_nodes[cell_index], first_nodes[cell_index + 1]):
                    if (
                        node_classes[node_index] == node_classes[neighbor_node]
                        and set_parents[node_index] != set_parents[neighbor_node]
                    ):
                        union_sets(set_parents, node_index, neighbor_node)
    return set_parents


@jit_kernel
def _relabel_nodes(point_nodes: Array, component_ids: Array) -> None:
    """Replace each node index in `point_nodes` with its component id; -1 is preserved."""
    for i in range(len(point_nodes)):
        if point_nodes[i] >= 0:
            point_nodes[i] = component_ids[point_nodes[i]]
