"""A bounding volume hierarchy (BVH) over each group of points, and its traversal helpers.

The tree stores the order of the points, not a copy of them. A leaf is LANES consecutive points on
the Morton curve, and a leaf parent is a node whose children are leaves. Every node stores its
children's boxes contiguously, so that one vector operation tests them all.

Sets of lanes are integer bit masks. Distances and distance limits are squared.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.morton_order import MortonCurve
from segviz.spatial.neighbors.simd import (
    LANE_COUNT,
    Box,
    compute_enclosing_box,
    compute_leaf_box,
    find_boxes_in_radius,
    prefetch_element,
)
from segviz.utils.arrays import Array, iter_chunk_slices
from segviz.utils.concurrency import map_in_threads, map_ranges_in_threads

MAX_TREE_DEPTH = 32  # each level has at most half the nodes of the one below
MAX_STACK_SIZE = MAX_TREE_DEPTH * LANE_COUNT  # nodes on a traversal stack
ALL_LANES = (1 << LANE_COUNT) - 1
PREFETCH_DISTANCE_POINTS = 8 * LANE_COUNT  # in points
# The `load_leaf` slot for another parent's leaf, after the slots of the current parent's leaves.
OTHER_LEAF_SLOT = LANE_COUNT
_POINTS_PER_CHUNK = 1 << 20  # fixed, so that the tree does not depend on the thread count


class BoundingVolumeHierarchy(NamedTuple):
    """The arrays of one tree per group, in the order in which kernels take them.

    Nodes are numbered with the leaf parents first, then a sentinel that ends the last leaf parent,
    then the upper levels.
    """

    points: Array  # (N, 3) float64
    point_order: Array  # (M,) uint32 point indices in Morton order
    root_nodes: Array  # (groups,) node indices; -1 for an empty group
    child_boxes: Array  # (nodes, 6, LANES): the children's minima, then their maxima
    child_offsets: Array  # (nodes,) the first child; for a leaf parent, its offset in `order`
    first_leaf_parents: Array  # (groups + 1,) each group's first leaf parent, then the sentinel


def build_bvh(points: Array, group_ids: Array, group_count: int) -> BoundingVolumeHierarchy:
    """Build one tree per group of (N, 3) `points`. Group `group_count` is excluded."""
    morton_curve = MortonCurve(points, group_ids, group_count)
    point_offsets = _compute_leaf_parent_offsets(morton_curve)
    first_leaf_parents = point_offsets.searchsorted(morton_curve.group_starts)
    leaf_parent_count = len(point_offsets) - 1
    child_offsets = np.empty(3 * leaf_parent_count + 1, np.int64)
    child_offsets[: leaf_parent_count + 1] = point_offsets
    node_cell_codes = np.empty(len(child_offsets), np.uint64)
    node_cell_codes[:leaf_parent_count] = (
        morton_curve.keys[point_offsets[:-1]] >> morton_curve.index_bits
    )
    point_order = morton_curve.extract_point_order()
    child_boxes = np.empty((len(child_offsets), 6, LANE_COUNT))
    map_ranges_in_threads(
        lambda start, stop: _fill_leaf_boxes(
            points, point_order, point_offsets[start : stop + 1], child_boxes[start:stop]
        ),
        leaf_parent_count,
        1024,
    )
    root_nodes = _build_upper_levels(
        first_leaf_parents, node_cell_codes, child_boxes, child_offsets
    )
    return BoundingVolumeHierarchy(
        points, point_order, root_nodes, child_boxes, child_offsets, first_leaf_parents
    )


def _compute_leaf_parent_offsets(morton_curve: MortonCurve) -> Array:
    """Return the offset of each leaf parent on `morton_curve`, followed by the point count."""

    def split_chunk(chunk_slice: slice) -> Array:
        return _split_into_leaf_parents(
            morton_curve.keys,
            morton_curve.index_bits,
            morton_curve.group_starts.clip(chunk_slice.start, chunk_slice.stop),
        )

    start_positions = map_in_threads(
        split_chunk,
        iter_chunk_slices(int(morton_curve.group_starts[-1]), chunk_size=_POINTS_PER_CHUNK),
    )
    return np.concatenate([*start_positions, morton_curve.group_starts[-1:]])


@jit_inline
def load_leaf(
    points: Array,
    point_order: Array,
    child_offsets: Array,
    leaf_parent: int,
    leaf_index: int,
    leaf_points: Array,
    buffer_slot: int,
) -> None:
    """Copy a leaf's points into (3, LANES) `leaf_points[slot]`, padding with its last point."""
    first_position = child_offsets[leaf_parent] + leaf_index * LANE_COUNT
    last_position = child_offsets[leaf_parent + 1] - 1
    for lane in range(LANE_COUNT):
        point_index = point_order[np.uint64(min(first_position + lane, last_position))]
        for axis in range(3):
            leaf_points[np.uint64(buffer_slot), axis, lane] = points[point_index, axis]


@jit_inline
def prefetch_leaf(points: Array, point_order: Array, first_position: int) -> None:
    """Prefetch a leaf's points. Cache misses on scattered points dominate a leaf's cost."""
    for position in range(first_position, min(first_position + LANE_COUNT, len(point_order))):
        prefetch_element(points, 3 * np.int64(point_order[np.uint64(position)]) + 1)


@jit_inline
def _find_split_position(
    cell_codes: Array, ignored_bits: int, start: int, stop: int, max_length: int
) -> int:
    """Return the end of the node that begins at `start`, at most `max_length` later.

    The split is at the largest discontinuity of the curve in that range. A node that spanned it
    would have a large box, which every nearby query would have to visit.
    """
    low_position = start
    high_position = start + max_length
    if (
        high_position >= stop
        or (cell_codes[low_position] ^ cell_codes[high_position]) >> np.uint64(ignored_bits) == 0
    ):
        return min(high_position, stop)
    split_bit = np.uint64(63) - leading_zeros(cell_codes[low_position] ^ cell_codes[high_position])
    while high_position - low_position > 1:
        middle_position = (low_position + high_position) // 2
        is_before_split = cell_codes[middle_position] >> split_bit == cell_codes[start] >> split_bit
        low_position, high_position = (
            (middle_position, high_position) if is_before_split else (low_position, middle_position)
        )
    return high_position


@jit_inline
def _reset_boxes(node_boxes: Array) -> None:
    """Make the (6, LANES) child boxes of a node empty."""
    for axis in range(3):
        for lane in range(LANE_COUNT):
            node_boxes[axis, lane] = np.inf
            node_boxes[axis + 3, lane] = -np.inf


@jit_kernel
def _split_into_leaf_parents(morton_keys: Array, index_bits: int, group_starts: Array) -> Array:
    """Return the offset in `morton_keys` of each leaf parent. No leaf parent spans two groups."""
    start_positions = np.empty(
        (group_starts[-1] - group_starts[0]) // LANE_COUNT + len(group_starts), np.int64
    )
    leaf_parent_count = 0
    for group_id in range(len(group_starts) - 1):
        first_position = group_starts[group_id]
        while first_position < group_starts[group_id + 1]:
            start_positions[leaf_parent_count] = first_position
            leaf_parent_count += 1
            split_position = _find_split_position(
                morton_keys,
                index_bits,
                first_position,
                group_starts[group_id + 1],
                LANE_COUNT * LANE_COUNT,
            )
            first_position = max(split_position, first_position + LANE_COUNT)
    return start_positions[:leaf_parent_count].copy()


@jit_kernel
def _fill_leaf_boxes(
    points: Array, point_order: Array, point_offsets: Array, child_boxes: Array
) -> None:
    """Write the bounding box of each leaf to its lane of its parent's `child_boxes`."""
    for leaf_parent in range(len(child_boxes)):
        _reset_boxes(child_boxes[leaf_parent])
        for lane, first_position in enumerate(
            range(point_offsets[leaf_parent], point_offsets[leaf_parent + 1], LANE_COUNT)
        ):
            prefetch_leaf(points, point_order, first_position + PREFETCH_DISTANCE_POINTS)
            for box_row, box_limit in enumerate(
                compute_leaf_box(
                    points, point_order, first_position, point_offsets[leaf_parent + 1] - 1
                )
            ):
                child_boxes[leaf_parent, box_row, lane] = box_limit


@jit_kernel
def _build_upper_levels(
    first_leaf_parents: Array, cell_codes: Array, child_boxes: Array, child_offsets: Array
) -> Array:
    """Build each group's upper levels, and return the roots."""
    root_nodes = np.full(len(first_leaf_parents) - 1, -1)
    next_node = first_leaf_parents[-1] + 1
    for group_id in range(len(root_nodes)):
        start_node = first_leaf_parents[group_id]
        stop_node = first_leaf_parents[group_id + 1]
        while stop_node - start_node > 1:
            level_start = next_node
            while start_node < stop_node:
                split_position = min(
                    max(
                        _find_split_position(cell_codes, 0, start_node, stop_node, LANE_COUNT),
                        start_node + 2,
                    ),
                    stop_node,
                )
                child_offsets[next_node] = start_node
                cell_codes[next_node] = cell_codes[start_node]
                _reset_boxes(child_boxes[next_node])
                for child_node in range(start_node, split_position):
                    for box_row, box_limit in enumerate(
                        compute_enclosing_box(child_boxes, 6 * child_node, 3)
                    ):
                        child_boxes[next_node, box_row, child_node - start_node] = box_limit
                start_node = split_position
                next_node = next_node + 1
            start_node = level_start
            stop_node = next_node
        if stop_node > start_node:
            root_nodes[group_id] = start_node
    return root_nodes


@jit_inline
def get_child_box(child_boxes: Array, node_index: int, lane: int) -> Box:
    return (
        child_boxes[node_index, 0, lane],
        child_boxes[node_index, 1, lane],
        child_boxes[node_index, 2, lane],
        child_boxes[node_index, 3, lane],
        child_boxes[node_index, 4, lane],
        child_boxes[node_index, 5, lane],
    )


@jit_inline
def get_leaf_point(leaf_points: Array, leaf_index: int, lane: int) -> tuple[float, float, float]:
    return (
        leaf_points[leaf_index, 0, lane],
        leaf_points[leaf_index, 1, lane],
        leaf_points[leaf_index, 2, lane],
    )


@jit_inline
def count_leaves(child_offsets: Array, leaf_parent: int) -> int:
    return (
        child_offsets[leaf_parent + 1] - child_offsets[leaf_parent] + LANE_COUNT - 1
    ) // LANE_COUNT


@jit_inline
def push_children_in_radius(
    child_boxes: Array,
    child_offsets: Array,
    node_index: int,
    query_box: Box,
    squared_distance_limit: float,
    node_stack: Array,
    stack_size: int,
) -> int:
    """Push a node's children that are near `query_box`, and return the new stack size."""
    child_mask = find_boxes_in_radius(
        child_boxes, 6 * node_index, 3, query_box, squared_distance_limit
    )
    while child_mask:
        node_stack[np.uint64(stack_size)] = child_offsets[node_index] + trailing_zeros(child_mask)
        child_mask &= child_mask - 1
        stack_size += 1
    return stack_size
