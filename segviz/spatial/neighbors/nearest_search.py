"""Nearest-neighbor kernels that traverse the BVH with packets of LANES queries.

Consecutive queries on the Morton curve visit nearly the same nodes, so they share one traversal,
each in its own vector lane. A query visits its nearest child first, and skips every box that is
farther than its best point so far.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.neighbors.bvh import (
    ALL_LANES,
    MAX_STACK_SIZE,
    count_leaves,
    get_child_box,
    load_leaf,
    prefetch_leaf,
)
from segviz.spatial.neighbors.simd import (
    BEST_DISTANCE_ROW,
    BEST_INDEX_ROW,
    LANE_COUNT,
    compare_less_than,
    compute_enclosing_box,
    compute_row_max,
    find_boxes_in_radius,
    prefetch_element,
    store_box_distances,
    update_nearest_points,
)
from segviz.utils.arrays import Array

# The columns of a stack entry: a node, the queries that visit it, and its row in `box_distances`.
_NODE_COLUMN, _ACTIVE_LANES_COLUMN, _DISTANCE_ROW_COLUMN = range(3)
_VALUES_PER_CACHE_LINE = 8
_MIN_DISTANCE_ROW = 2 * MAX_STACK_SIZE  # holds each query's distance to its nearest child box


@jit_kernel
def fill_nearest_neighbors(
    start_query: int,
    stop_query: int,
    query_points: Array,
    query_order: Array,
    query_starts: Array,
    squared_distance_limits: Array,
    min_squared_distance: float,
    points: Array,
    point_order: Array,
    root_nodes: Array,
    child_boxes: Array,
    child_offsets: Array,
    first_leaf_parents: Array,
    distances: Array,
    nearest_indices: Array,
) -> None:
    """Fill `distances` and `nearest_indices` for the queries in `query_order[start:stop]`.

    A neighbor's squared distance must be above `min_squared_distance` and below its group's entry
    in `squared_distance_limits`.
    """
    traversal_stack = np.empty((2 * MAX_STACK_SIZE, 3), np.int64)
    box_distances = np.empty((_MIN_DISTANCE_ROW + 1, LANE_COUNT))
    query_packet = np.empty((BEST_INDEX_ROW + 1, LANE_COUNT))
    tree_arrays = points, point_order, child_boxes, child_offsets
    for group_id in range(len(root_nodes)):
        group_stop = min(stop_query, query_starts[group_id + 1]) if root_nodes[group_id] >= 0 else 0
        for packet_start in range(max(start_query, query_starts[group_id]), group_stop, LANE_COUNT):
            for lane in range(LANE_COUNT):  # pad a partial packet with its last query
                query_index = query_order[np.uint64(min(packet_start + lane, group_stop - 1))]
                for axis in range(3):
                    query_packet[axis, lane] = query_points[query_index, axis]
                query_packet[BEST_DISTANCE_ROW, lane] = squared_distance_limits[group_id]
                query_packet[BEST_INDEX_ROW, lane] = -1
            _traverse_tree(
                tree_arrays,
                first_leaf_parents[-1],
                root_nodes[group_id],
                min_squared_distance,
                query_packet,
                traversal_stack,
                box_distances,
            )
            for lane in range(min(LANE_COUNT, group_stop - packet_start)):
                query_index = query_order[np.uint64(packet_start + lane)]
                has_neighbor = query_packet[BEST_INDEX_ROW, lane] >= 0
                distances[query_index] = (
                    np.sqrt(query_packet[BEST_DISTANCE_ROW, lane]) if has_neighbor else np.inf
                )
                nearest_indices[query_index] = query_packet[BEST_INDEX_ROW, lane]


@jit_kernel
def fill_other_group_distances(
    start_leaf_parent: int,
    stop_leaf_parent: int,
    squared_distance_limit: float,
    points: Array,
    point_order: Array,
    root_nodes: Array,
    child_boxes: Array,
    child_offsets: Array,
    first_leaf_parents: Array,
    distances: Array,
) -> None:
    """Fill `distances` with each point's distance to the nearest point of another group.

    This covers the leaf parents from `start_leaf_parent` to `stop_leaf_parent`. Each leaf is one
    query packet.
    """
    traversal_stack = np.empty((2 * MAX_STACK_SIZE, 3), np.int64)
    box_distances = np.empty((_MIN_DISTANCE_ROW + 1, LANE_COUNT))
    packet_buffer = np.empty((1, BEST_INDEX_ROW + 1, LANE_COUNT))
    query_packet = packet_buffer[0]
    tree_arrays = points, point_order, child_boxes, child_offsets
    last_nearest_group = 0  # searched first, since its result usually prunes the most nodes
    for leaf_parent in range(start_leaf_parent, stop_leaf_parent):
        for leaf_index in range(count_leaves(child_offsets, leaf_parent)):
            load_leaf(points, point_order, child_offsets, leaf_parent, leaf_index, packet_buffer, 0)
            query_packet[BEST_DISTANCE_ROW, :] = squared_distance_limit
            first_group = last_nearest_group
            for group_offset in range(len(root_nodes)):
                group_id = (first_group + group_offset) % len(root_nodes)
                if (
                    root_nodes[group_id] >= 0
                    and not first_leaf_parents[group_id]
                    <= leaf_parent
                    < first_leaf_parents[group_id + 1]
                ):
                    previous_distance = query_packet[BEST_DISTANCE_ROW, 0]
                    _traverse_tree(
                        tree_arrays,
                        first_leaf_parents[-1],
                        root_nodes[group_id],
                        -1.0,
                        query_packet,
                        traversal_stack,
                        box_distances,
                    )
                    last_nearest_group = (
                        group_id
                        if query_packet[BEST_DISTANCE_ROW, 0] < previous_distance
                        else last_nearest_group
                    )
            packet_start = child_offsets[leaf_parent] + leaf_index * LANE_COUNT
            for lane in range(min(LANE_COUNT, child_offsets[leaf_parent + 1] - packet_start)):
                if query_packet[BEST_DISTANCE_ROW, lane] < squared_distance_limit:
                    distances[point_order[packet_start + lane]] = np.sqrt(
                        query_packet[BEST_DISTANCE_ROW, lane]
                    )


@jit_inline
def _traverse_tree(
    tree_arrays: tuple[Array, ...],
    leaf_parent_count: int,
    root_node: int,
    min_squared_distance: float,
    query_packet: Array,
    traversal_stack: Array,
    box_distances: Array,
) -> None:
    """Update the best distances and indices in `query_packet` from the tree under `root_node`.

    The stack entry of a leaf is its offset in `order`, and exists only while its parent is being
    processed.
    """
    points, point_order, child_boxes, child_offsets = tree_arrays
    packet_box = compute_enclosing_box(query_packet, 0, 0)
    node_index = root_node
    active_lanes = ALL_LANES
    stack_size = 0
    while active_lanes:
        stack_base = stack_size
        box_distances[_MIN_DISTANCE_ROW, :] = np.inf
        is_leaf_parent = node_index < leaf_parent_count
        for position in range(
            child_offsets[node_index],
            child_offsets[node_index + 1] if is_leaf_parent else 0,
            LANE_COUNT,
        ):
            prefetch_element(point_order, position)
        child_mask = find_boxes_in_radius(
            child_boxes,
            6 * node_index,
            3,
            packet_box,
            compute_row_max(query_packet, BEST_DISTANCE_ROW),
        )
        while child_mask:
            lane = trailing_zeros(child_mask)
            child_mask &= child_mask - 1
            store_box_distances(
                query_packet,
                get_child_box(child_boxes, node_index, lane),
                box_distances,
                stack_size,
                _MIN_DISTANCE_ROW,
            )
            candidate_lanes = active_lanes & compare_less_than(
                box_distances, stack_size, query_packet, BEST_DISTANCE_ROW
            )
            _set_stack_entry(traversal_stack, stack_size, lane, candidate_lanes, stack_size)
            stack_size += candidate_lanes != 0
        for entry_index in range(stack_base, stack_size):
            child_index = child_offsets[node_index] + traversal_stack[entry_index, _NODE_COLUMN] * (
                LANE_COUNT if is_leaf_parent else 1
            )
            traversal_stack[entry_index, _NODE_COLUMN] = child_index
            if is_leaf_parent:
                prefetch_leaf(points, point_order, child_index)
            else:
                _prefetch_node(child_boxes, child_index)
        stack_size = _push_nearest_children(traversal_stack, stack_base, stack_size, box_distances)
        while is_leaf_parent and stack_size > stack_base:
            stack_size -= 1
            if traversal_stack[stack_size, _ACTIVE_LANES_COLUMN] & compare_less_than(
                box_distances,
                traversal_stack[stack_size, _DISTANCE_ROW_COLUMN],
                query_packet,
                BEST_DISTANCE_ROW,
            ):
                update_nearest_points(
                    query_packet,
                    points,
                    point_order,
                    traversal_stack[stack_size, _NODE_COLUMN],
                    child_offsets[node_index + 1] - 1,
                    min_squared_distance,
                )
                # All queries were tested against this leaf, so deactivate its original entry.
                traversal_stack[
                    traversal_stack[stack_size, _DISTANCE_ROW_COLUMN], _ACTIVE_LANES_COLUMN
                ] = 0
        active_lanes = 0
        while stack_size and not active_lanes:
            stack_size -= 1
            node_index = traversal_stack[stack_size, _NODE_COLUMN]
            active_lanes = traversal_stack[stack_size, _ACTIVE_LANES_COLUMN] & compare_less_than(
                box_distances,
                traversal_stack[stack_size, _DISTANCE_ROW_COLUMN],
                query_packet,
                BEST_DISTANCE_ROW,
            )


@jit_inline
def _push_nearest_children(
    traversal_stack: Array, stack_base: int, stack_size: int, box_distances: Array
) -> int:
    """Put the child nearest to each query on top of the stack; return the new stack size.

    The new entry also includes the queries that will have visited their own nearest child by the
    time it is popped.
    """
    unassigned_lanes = ALL_LANES
    for entry_index in range(stack_base, stack_size):
        active_lanes = traversal_stack[entry_index, _ACTIVE_LANES_COLUMN] & unassigned_lanes
        nearest_lanes = active_lanes & ~compare_less_than(
            box_distances, _MIN_DISTANCE_ROW, box_distances, entry_index
        )
        _set_stack_entry(
            traversal_stack,
            stack_size,
            traversal_stack[entry_index, _NODE_COLUMN],
            active_lanes,
            entry_index,
        )
        traversal_stack[entry_index, _ACTIVE_LANES_COLUMN] ^= active_lanes if nearest_lanes else 0
        unassigned_lanes ^= nearest_lanes
        stack_size += nearest_lanes != 0
    return stack_size


@jit_inline
def _prefetch_node(child_boxes: Array, node_index: int) -> None:
    for element_offset in range(0, 6 * LANE_COUNT, _VALUES_PER_CACHE_LINE):
        prefetch_element(child_boxes, node_index * 6 * LANE_COUNT + element_offset)


@jit_inline
def _set_stack_entry(
    traversal_stack: Array, entry_index: int, node_index: int, active_lanes: int, distance_row: int
) -> None:
    traversal_stack[np.uint64(entry_index), _NODE_COLUMN] = node_index
    traversal_stack[np.uint64(entry_index), _ACTIVE_LANES_COLUMN] = active_lanes
    traversal_stack[np.uint64(entry_index), _DISTANCE_ROW_COLUMN] = distance_row
