"""Union-find on an array of parent indices. The root of a set is its lowest member."""

import numpy as np

from segviz.spatial.jit import jit_inline, jit_kernel
from segviz.utils.arrays import Array


@jit_inline
def find_root(parent_indices: Array, member_index: int) -> int:
    """Return the root of the set that contains `member_index`, with path halving."""
    node_index = np.uint32(member_index)
    while np.uint32(parent_indices[node_index]) != node_index:
        parent_indices[node_index] = parent_indices[np.uint32(parent_indices[node_index])]
        node_index = np.uint32(parent_indices[node_index])
    return node_index  # type: ignore[return-value]


@jit_inline
def are_in_same_set(parent_indices: Array, first_member: int, second_member: int) -> bool:
    return find_root(parent_indices, first_member) == find_root(parent_indices, second_member)


@jit_inline
def union_sets(parent_indices: Array, first_member: int, second_member: int) -> None:
    first_root = find_root(parent_indices, first_member)
    second_root = find_root(parent_indices, second_member)
    parent_indices[max(first_root, second_root)] = min(first_root, second_root)


@jit_kernel
def assign_set_ids(parent_indices: Array) -> None:
    """Replace each entry of `parent_indices` with its set's consecutive id; -1 is preserved."""
    set_count = 0
    for node_index in range(len(parent_indices)):  # a parent's index is lower than its children's
        parent_index = parent_indices[node_index]
        if parent_index == node_index:
            parent_indices[node_index] = set_count
            set_count += 1
        elif parent_index >= 0:
            parent_indices[node_index] = parent_indices[parent_index]
