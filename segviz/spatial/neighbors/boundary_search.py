"""Leaf-by-leaf search for boundary points: those with a point of another group nearby."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.neighbors.bvh import (
    ALL_LANES,
    MAX_STACK_SIZE,
    OTHER_LEAF_SLOT,
    BoundingVolumeHierarchy,
    count_leaves,
    get_child_box,
    get_leaf_point,
    load_leaf,
    push_children_in_radius,
)
from segviz.spatial.neighbors.simd import (
    LANE_COUNT,
    compute_enclosing_box,
    find_boxes_in_radius,
    find_points_in_radius,
)
from segviz.utils.arrays import Array
from segviz.utils.concurrency import map_ranges_in_threads

_MIN_LEAF_PARENTS_PER_THREAD = 256


def find_boundary_points(tree: BoundingVolumeHierarchy, squared_distance_limit: float) -> Array:
    """Return the (N,) mask of points near a point of another group.

    Two points are near if their squared distance is below `squared_distance_limit`.
    """
    is_boundary = np.zeros(len(tree.points), bool)
    kernel_arguments: Any = *tree, squared_distance_limit, is_boundary
    map_ranges_in_threads(
        lambda start, stop: _mark_boundary_points(start, stop, *kernel_arguments),
        tree.first_leaf_parents[-1],
        _MIN_LEAF_PARENTS_PER_THREAD,
    )
    return is_boundary


@jit_inline
def _find_lanes_near_other_leaf(
    leaf_points: Array, leaf_index: int, query_lanes: int, squared_distance_limit: float
) -> int:
    """Return the subset of `query_lanes` near a point of `leaf_points[OTHER_LEAF_SLOT]`."""
    neighbor_lanes = 0
    while query_lanes:
        lane = trailing_zeros(query_lanes)
        query_lanes &= query_lanes - 1
        neighbor_lanes |= (
            find_points_in_radius(
                leaf_points,
                3 * OTHER_LEAF_SLOT,
                get_leaf_point(leaf_points, leaf_index, lane),
                squared_distance_limit,
            )
            != 0
        ) << lane
    return neighbor_lanes


@jit_kernel
def _mark_boundary_points(
    start_leaf_parent: int,
    stop_leaf_parent: int,
    points: Array,
    point_order: Array,
    root_nodes: Array,
    child_boxes: Array,
    child_offsets: Array,
    first_leaf_parents: Array,
    squared_distance_limit: float,
    is_boundary: Array,
) -> None:
    """Fill `is_boundary` for the points under the given range of leaf parents.

    The search for a point ends at its first neighbor in another group, so dense clouds cost little
    more than sparse ones.
    """
    node_stack = np.empty(len(root_nodes) + MAX_STACK_SIZE, np.int64)
    leaf_points = np.empty((LANE_COUNT + 1, 3, LANE_COUNT))
    pending_lanes = np.empty(LANE_COUNT, np.int64)  # one lane mask per leaf
    for leaf_parent in range(start_leaf_parent, stop_leaf_parent):
        stack_size = 0
        for group_id in range(len(root_nodes)):
            node_stack[stack_size] = root_nodes[group_id]
            stack_size += (
                root_nodes[group_id] >= 0
                and not first_leaf_parents[group_id]
                <= leaf_parent
                < first_leaf_parents[group_id + 1]
            )
        parent_box = compute_enclosing_box(child_boxes, 6 * leaf_parent, 3)
        pending_leaf_mask = (1 << count_leaves(child_offsets, leaf_parent)) - 1
        loaded_leaf_mask = 0
        while stack_size and pending_leaf_mask:
            stack_size -= 1
            node_index = node_stack[stack_size]
            if node_index >= first_leaf_parents[-1]:
                stack_size = push_children_in_radius(
                    child_boxes,
                    child_offsets,
                    node_index,
                    parent_box,
                    squared_distance_limit,
                    node_stack,
                    stack_size,
                )
                continue
            other_leaf_mask = find_boxes_in_radius(
                child_boxes, 6 * node_index, 3, parent_box, squared_distance_limit
            )
            while other_leaf_mask:
                other_leaf_index = trailing_zeros(other_leaf_mask)
                other_leaf_mask &= other_leaf_mask - 1
                other_box = get_child_box(child_boxes, node_index, other_leaf_index)
                leaf_mask = (
                    find_boxes_in_radius(
                        child_boxes, 6 * leaf_parent, 3, other_box, squared_distance_limit
                    )
                    & pending_leaf_mask
                )
                is_other_leaf_loaded = False
                while leaf_mask:
                    leaf_index = trailing_zeros(leaf_mask)
                    leaf_mask &= leaf_mask - 1
                    if not loaded_leaf_mask >> leaf_index & 1:
                        load_leaf(
                            points,
                            point_order,
                            child_offsets,
                            leaf_parent,
                            leaf_index,
                            leaf_points,
                            leaf_index,
                        )
                        loaded_leaf_mask |= 1 << leaf_index
                        pending_lanes[leaf_index] = ALL_LANES
                    query_lanes = (
                        find_boxes_in_radius(
                            leaf_points, 3 * leaf_index, 0, other_box, squared_distance_limit
                        )
                        & pending_lanes[leaf_index]
                    )
                    if query_lanes and not is_other_leaf_loaded:
                        load_leaf(
                            points,
                            point_order,
                            child_offsets,
                            node_index,
                            other_leaf_index,
                            leaf_points,
                            OTHER_LEAF_SLOT,
                        )
                        is_other_leaf_loaded = True
                    pending_lanes[leaf_index] ^= _find_lanes_near_other_leaf(
                        leaf_points, leaf_index, query_lanes, squared_distance_limit
                    )
                    pending_leaf_mask ^= (pending_lanes[leaf_index] == 0) << leaf_index
        for point_offset in range(
            child_offsets[leaf_parent + 1] - child_offsets[leaf_parent] if loaded_leaf_mask else 0
        ):
            leaf_index = point_offset // LANE_COUNT
            has_neighbor = (
                loaded_leaf_mask >> leaf_index
                & ~pending_lanes[leaf_index] >> point_offset % LANE_COUNT
                & 1
            )
            is_boundary[point_order[child_offsets[leaf_parent] + point_offset]] = has_neighbor
