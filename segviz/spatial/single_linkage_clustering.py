"""Single-linkage clustering of the points of each group, with a distance threshold.

Each leaf parent of the bounding volume hierarchy is linked internally, then to the preceding leaf
parents. Nodes known to be in the same cluster are skipped, so dense data costs no more than sparse
data.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from segviz.spatial.disjoint_sets import are_in_same_set, assign_set_ids, union_sets
from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.spatial.neighbors.bvh import (
    ALL_LANES,
    MAX_STACK_SIZE,
    OTHER_LEAF_SLOT,
    PREFETCH_DISTANCE_POINTS,
    build_bvh,
    count_leaves,
    get_child_box,
    get_leaf_point,
    load_leaf,
    prefetch_leaf,
    push_children_in_radius,
)
from segviz.spatial.neighbors.simd import (
    LANE_COUNT,
    compute_enclosing_box,
    find_boxes_in_radius,
    find_points_in_radius,
)
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.concurrency import map_ranges_in_threads

_MIN_LEAF_PARENTS_PER_THREAD = 256
_RELATIVE_TOLERANCE = 1e-9  # so that points at exactly `max_distance` are linked


def cluster_points(
    points: Array, group_ids: Array, max_distance: float, group_count: int | None = None
) -> Array:
    """Return the (N,) cluster ids of (N, 3) `points`.

    Two points of the same group are linked if they are at most `max_distance` apart. Ids start at 0
    and follow the order of each cluster's first point. Points of group `group_count` get -1, and
    only they may be non-finite.
    """
    included_group_count = int(group_ids.max(initial=0)) + 1 if group_count is None else group_count
    group_ids = as_read_only(
        np.ascontiguousarray(group_ids, np.min_scalar_type(included_group_count))
    )
    tree = build_bvh(
        as_read_only(np.ascontiguousarray(points, np.float64)), group_ids, included_group_count
    )
    squared_distance_limit = np.nextafter((max_distance * (1 + _RELATIVE_TOLERANCE)) ** 2, np.inf)
    leaf_parent_count = tree.first_leaf_parents[-1]
    set_parents = np.full(len(points), -1, np.int32)
    linked_lanes = np.empty((leaf_parent_count, LANE_COUNT, LANE_COUNT), np.uint16)
    representative_indices = _find_small_node_representatives(*tree, squared_distance_limit)

    def link_range(start: int, stop: int) -> None:
        """Link the groups that start in this range of leaf parents.

        A group is never split between threads, because its disjoint sets are not thread-safe.
        """
        first_group, stop_group = tree.first_leaf_parents.searchsorted([start, stop])
        _link_groups(
            first_group,
            stop_group,
            *tree,
            squared_distance_limit,
            representative_indices,
            linked_lanes,
            set_parents,
        )

    map_ranges_in_threads(link_range, leaf_parent_count, _MIN_LEAF_PARENTS_PER_THREAD)
    assign_set_ids(set_parents)
    return set_parents


@jit_kernel
def _find_small_node_representatives(
    points: Array,
    point_order: Array,
    root_nodes: Array,
    child_boxes: Array,
    child_offsets: Array,
    first_leaf_parents: Array,
    squared_distance_limit: float,
) -> Array:
    """Return each node's first point if the node is too small for two clusters, else -1."""
    representative_indices = np.full(
        max(root_nodes.max() + 1, first_leaf_parents[-1]), -1, np.int64
    )
    for node_index in range(first_leaf_parents[-1] + 1, len(representative_indices)):
        x0, y0, z0, x1, y1, z1 = compute_enclosing_box(child_boxes, 6 * node_index, 3)
        if (x1 - x0) ** 2 + (y1 - y0) ** 2 + (z1 - z0) ** 2 < squared_distance_limit:
            leaf_parent = node_index
            while leaf_parent >= first_leaf_parents[-1]:
                leaf_parent = child_offsets[leaf_parent]
            representative_indices[node_index] = point_order[child_offsets[leaf_parent]]
    return representative_indices


@jit_kernel
def _link_groups(
    first_group: int,
    stop_group: int,
    points: Array,
    point_order: Array,
    root_nodes: Array,
    child_boxes: Array,
    child_offsets: Array,
    first_leaf_parents: Array,
    squared_distance_limit: float,
    representative_indices: Array,
    linked_lanes: Array,
    set_parents: Array,
) -> None:
    """Merge the sets in `set_parents` of all linked points in a range of groups.

    `linked_lanes` receives, for each point, the bit mask of its connected component within its
    leaf.
    """
    node_stack = np.empty(MAX_STACK_SIZE, np.int64)
    leaf_points = np.empty((LANE_COUNT + 1, 3, LANE_COUNT))
    tree_arrays = points, point_order, child_boxes, child_offsets
    for group_id in range(first_group, stop_group):
        for leaf_parent in range(first_leaf_parents[group_id], first_leaf_parents[group_id + 1]):
            for leaf_index in range(count_leaves(child_offsets, leaf_parent)):
                prefetch_leaf(
                    points,
                    point_order,
                    child_offsets[leaf_parent] + leaf_index * LANE_COUNT + PREFETCH_DISTANCE_POINTS,
                )
                load_leaf(
                    points,
                    point_order,
                    child_offsets,
                    leaf_parent,
                    leaf_index,
                    leaf_points,
                    leaf_index,
                )
                _link_within_leaf(
                    point_order,
                    child_offsets,
                    leaf_parent,
                    leaf_index,
                    leaf_points,
                    squared_distance_limit,
                    linked_lanes,
                    set_parents,
                )
            _link_leaf_parents(
                tree_arrays,
                leaf_parent,
                leaf_parent,
                leaf_points,
                squared_distance_limit,
                linked_lanes,
                set_parents,
            )
            representative_indices[leaf_parent] = _find_leaf_parent_representative(
                point_order, child_offsets, leaf_parent, linked_lanes, set_parents
            )
            parent_box = compute_enclosing_box(child_boxes, 6 * leaf_parent, 3)
            node_stack[0] = root_nodes[group_id]
            stack_size = 1
            while stack_size:
                stack_size -= 1
                node_index = node_stack[stack_size]
                is_unvisited = (
                    representative_indices[node_index] >= 0
                    and set_parents[representative_indices[node_index]] < 0
                )
                if is_unvisited or leaf_parent <= node_index < first_leaf_parents[-1]:
                    continue
                are_single_clusters = (
                    min(representative_indices[leaf_parent], representative_indices[node_index])
                    >= 0
                )
                if are_single_clusters and are_in_same_set(
                    set_parents,
                    representative_indices[leaf_parent],
                    representative_indices[node_index],
                ):
                    continue
                if node_index < leaf_parent:
                    _link_leaf_parents(
                        tree_arrays,
                        leaf_parent,
                        node_index,
                        leaf_points,
                        squared_distance_limit,
                        linked_lanes,
                        set_parents,
                    )
                else:
                    stack_size = push_children_in_radius(
                        child_boxes,
                        child_offsets,
                        node_index,
                        parent_box,
                        squared_distance_limit,
                        node_stack,
                        stack_size,
                    )


@jit_inline
def _link_within_leaf(
    point_order: Array,
    child_offsets: Array,
    leaf_parent: int,
    leaf_index: int,
    leaf_points: Array,
    squared_distance_limit: float,
    linked_lanes: Array,
    set_parents: Array,
) -> None:
    """Create a disjoint set for each connected component of a leaf."""
    leaf_start = child_offsets[leaf_parent] + leaf_index * LANE_COUNT
    valid_lanes = ALL_LANES >> max(0, leaf_start + LANE_COUNT - child_offsets[leaf_parent + 1])
    for lane in range(LANE_COUNT):  # initially, only each point's direct neighbors
        linked_lanes[leaf_parent, leaf_index, lane] = find_points_in_radius(
            leaf_points,
            3 * leaf_index,
            get_leaf_point(leaf_points, leaf_index, lane),
            squared_distance_limit,
        )
    remaining_lanes = ALL_LANES
    while remaining_lanes:
        component_lanes = remaining_lanes & -remaining_lanes
        visited_lanes = 0
        while visited_lanes != component_lanes != remaining_lanes:
            lane = trailing_zeros(component_lanes & ~visited_lanes)
            visited_lanes |= 1 << lane
            component_lanes |= linked_lanes[leaf_parent, leaf_index, lane]
        remaining_lanes ^= component_lanes
        min_point_index = point_order[leaf_start + trailing_zeros(component_lanes)]
        pending_lanes = component_lanes & valid_lanes
        while pending_lanes:
            min_point_index = min(
                min_point_index, point_order[np.uint64(leaf_start + trailing_zeros(pending_lanes))]
            )
            pending_lanes &= pending_lanes - 1
        pending_lanes = component_lanes & valid_lanes
        while pending_lanes:
            lane = trailing_zeros(pending_lanes)
            pending_lanes &= pending_lanes - 1
            linked_lanes[leaf_parent, leaf_index, lane] = component_lanes
            set_parents[point_order[np.uint64(leaf_start + lane)]] = min_point_index


@jit_inline
def _link_leaf_parents(
    tree_arrays: tuple[Array, ...],
    leaf_parent: int,
    other_parent: int,
    leaf_points: Array,
    squared_distance_limit: float,
    linked_lanes: Array,
    set_parents: Array,
) -> None:
    """Link `leaf_parent`, whose points are in `leaf_points`, to `other_parent`.

    `other_parent` is a preceding leaf parent, or `leaf_parent` itself.
    """
    points, point_order, child_boxes, child_offsets = tree_arrays
    other_leaf_mask = find_boxes_in_radius(
        child_boxes,
        6 * other_parent,
        3,
        compute_enclosing_box(child_boxes, 6 * leaf_parent, 3),
        squared_distance_limit,
    )
    while other_leaf_mask:
        other_leaf_index = trailing_zeros(other_leaf_mask)
        other_leaf_mask &= other_leaf_mask - 1
        other_box = get_child_box(child_boxes, other_parent, other_leaf_index)
        other_leaf_start = child_offsets[other_parent] + other_leaf_index * LANE_COUNT
        leaf_mask = find_boxes_in_radius(
            child_boxes, 6 * leaf_parent, 3, other_box, squared_distance_limit
        )
        other_leaf_slot = -1
        if other_parent == leaf_parent:
            leaf_mask &= -2 << other_leaf_index  # only the subsequent leaves
            other_leaf_slot = other_leaf_index
        while leaf_mask:
            leaf_index = trailing_zeros(leaf_mask)
            leaf_mask &= leaf_mask - 1
            leaf_start = child_offsets[leaf_parent] + leaf_index * LANE_COUNT
            are_single_clusters = (
                linked_lanes[leaf_parent, leaf_index, 0]
                & linked_lanes[other_parent, other_leaf_index, 0]
                == ALL_LANES
            )
            if are_single_clusters and are_in_same_set(
                set_parents, point_order[leaf_start], point_order[other_leaf_start]
            ):
                continue
            query_lanes = find_boxes_in_radius(
                leaf_points, 3 * leaf_index, 0, other_box, squared_distance_limit
            )
            if query_lanes and other_leaf_slot < 0:
                other_leaf_slot = OTHER_LEAF_SLOT
                load_leaf(
                    points,
                    point_order,
                    child_offsets,
                    other_parent,
                    other_leaf_index,
                    leaf_points,
                    other_leaf_slot,
                )
            while query_lanes:
                first_lane = trailing_zeros(query_lanes)
                component_lanes = query_lanes & linked_lanes[leaf_parent, leaf_index, first_lane]
                query_lanes ^= component_lanes
                neighbor_lanes = 0
                while component_lanes:
                    query_point = get_leaf_point(
                        leaf_points, leaf_index, trailing_zeros(component_lanes)
                    )
                    component_lanes &= component_lanes - 1
                    neighbor_lanes |= find_points_in_radius(
                        leaf_points, 3 * other_leaf_slot, query_point, squared_distance_limit
                    )
                while neighbor_lanes:
                    lane = trailing_zeros(neighbor_lanes)
                    neighbor_lanes ^= (
                        neighbor_lanes & linked_lanes[other_parent, other_leaf_index, lane]
                    )
                    union_sets(
                        set_parents,
                        point_order[leaf_start + first_lane],
                        point_order[other_leaf_start + lane],
                    )


@jit_inline
def _find_leaf_parent_representative(
    point_order: Array,
    child_offsets: Array,
    leaf_parent: int,
    linked_lanes: Array,
    set_parents: Array,
) -> int:
    """Return a point of `leaf_parent` if it is known to be a single cluster, else -1."""
    representative_index = np.int64(point_order[child_offsets[leaf_parent]])
    for leaf_index in range(count_leaves(child_offsets, leaf_parent)):
        point_index = point_order[child_offsets[leaf_parent] + leaf_index * LANE_COUNT]
        if linked_lanes[leaf_parent, leaf_index, 0] != ALL_LANES or not are_in_same_set(
            set_parents, int(representative_index), point_index
        ):
            return -1
    return int(representative_index)
