"""Sparse overlaps between true and predicted instances, and their one-to-one matching."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segviz import Array, Case, count_rows

# If a vectorized round leaves more than this fraction of the pairs unresolved, as in a long chain
# of overlaps, the rest are matched sequentially.
_MAX_UNRESOLVED_PAIR_FRACTION = 0.9


class InstanceTable(NamedTuple):
    """The instances of the ground truth or of a model."""

    instance_indices: Array  # the instance index of each contingency table cell, or -1
    instance_sizes: Array  # (I,)
    majority_classes: Array  # (I,) class indices


class InstancePairs(NamedTuple):
    """Pairs of a true and a predicted instance, as parallel arrays."""

    true_indices: Array
    predicted_indices: Array
    intersection_sizes: Array  # size of the intersection
    iou: Array


@dataclass(frozen=True)
class ContingencyTable:
    """Every combination of true and predicted instance and class that occurs, with its size."""

    true_ids: Array
    predicted_ids: Array
    true_classes: Array
    predicted_classes: Array
    cell_sizes: Array

    @classmethod
    def from_case(cls, case: Case) -> ContingencyTable:
        def build_table() -> ContingencyTable:
            instance_ids = case.of("truth").instances, case.instances
            point_columns = *instance_ids, case.truth, case.prediction, case.mask
            (*key_columns, is_scored), cell_sizes = count_rows(point_columns, case.weights)
            is_valid = (is_scored > 0) & (cell_sizes > 0)
            return cls(*(column[is_valid] for column in (*key_columns, cell_sizes)))

        return case.cached(("instance cells", case.model), build_table)

    def select_cells(self, cell_mask: Array) -> ContingencyTable:
        return ContingencyTable(*(column[cell_mask] for column in vars(self).values()))


@dataclass(frozen=True)
class InstanceOverlaps:
    """The overlaps of instances that are given as an id per table cell, negative for none."""

    contingency_table: ContingencyTable
    true_ids: Array
    predicted_ids: Array

    @cached_property
    def true_instances(self) -> InstanceTable:
        return _build_instance_table(
            self.true_ids, self.contingency_table.true_classes, self.contingency_table.cell_sizes
        )

    @cached_property
    def predicted_instances(self) -> InstanceTable:
        return _build_instance_table(
            self.predicted_ids,
            self.contingency_table.predicted_classes,
            self.contingency_table.cell_sizes,
        )

    @cached_property
    def overlapping_pairs(self) -> InstancePairs:
        """All pairs of a true and a predicted instance that overlap."""
        has_both_instances = (self.true_instances.instance_indices >= 0) & (
            self.predicted_instances.instance_indices >= 0
        )
        instance_indices = (
            self.true_instances.instance_indices[has_both_instances],
            self.predicted_instances.instance_indices[has_both_instances],
        )
        (true_indices, predicted_indices), intersection_sizes = count_rows(
            instance_indices, self.contingency_table.cell_sizes[has_both_instances]
        )
        union_sizes = (
            self.true_instances.instance_sizes[true_indices]
            + self.predicted_instances.instance_sizes[predicted_indices]
            - intersection_sizes
        )
        return InstancePairs(
            true_indices, predicted_indices, intersection_sizes, intersection_sizes / union_sizes
        )

    def match_instances(self, require_same_class: bool) -> InstancePairs:
        """Return the one-to-one matches, in greedy order of IoU. Lower ids win ties."""
        true_indices, predicted_indices, _, iou = self.overlapping_pairs
        is_candidate = iou > 0
        if require_same_class:
            is_candidate &= (
                self.true_instances.majority_classes[true_indices]
                == self.predicted_instances.majority_classes[predicted_indices]
            )
        pair_queue = np.flatnonzero(is_candidate)[np.argsort(-iou[is_candidate], kind="stable")]
        matched_pair_indices = _match_greedily(pair_queue, true_indices, predicted_indices)
        return InstancePairs(*(column[matched_pair_indices] for column in self.overlapping_pairs))


def _match_greedily(pair_queue: Array, true_indices: Array, predicted_indices: Array) -> Array:
    """Return the indices of the queued pairs that greedy one-to-one matching accepts."""
    matched_pair_indices = [pair_queue[:0]]
    while len(pair_queue):
        # A pair that comes first for both of its instances is always accepted, and most pairs do.
        queued_true_indices = true_indices[pair_queue]
        queued_predicted_indices = predicted_indices[pair_queue]
        is_mutual_best = _is_first_occurrence(queued_true_indices) & _is_first_occurrence(
            queued_predicted_indices
        )
        matched_pair_indices.append(pair_queue[is_mutual_best])
        remaining_pair_indices = pair_queue[
            ~(
                _is_instance_matched(queued_true_indices, is_mutual_best)
                | _is_instance_matched(queued_predicted_indices, is_mutual_best)
            )
        ]
        if len(remaining_pair_indices) > _MAX_UNRESOLVED_PAIR_FRACTION * len(pair_queue):
            return np.concatenate(
                [
                    *matched_pair_indices,
                    _match_sequentially(remaining_pair_indices, true_indices, predicted_indices),
                ]
            )
        pair_queue = remaining_pair_indices
    return np.concatenate(matched_pair_indices)


def _match_sequentially(pair_queue: Array, true_indices: Array, predicted_indices: Array) -> Array:
    """Return the same pairs as `_match_greedily`, processing them one at a time."""
    matched_pair_indices = []
    matched_true_indices = set()
    matched_predicted_indices = set()
    for pair_index, true_index, predicted_index in np.column_stack(
        [pair_queue, true_indices[pair_queue], predicted_indices[pair_queue]]
    ).tolist():
        if (
            true_index not in matched_true_indices
            and predicted_index not in matched_predicted_indices
        ):
            matched_pair_indices.append(pair_index)
            matched_true_indices.add(true_index)
            matched_predicted_indices.add(predicted_index)
    return np.array(matched_pair_indices)


def _is_first_occurrence(instance_indices: Array) -> Array:
    first_positions = np.full(instance_indices.max() + 1, len(instance_indices))
    np.minimum.at(first_positions, instance_indices, np.arange(len(instance_indices)))
    return first_positions[instance_indices] == np.arange(len(instance_indices))


def _is_instance_matched(instance_indices: Array, is_mutual_best: Array) -> Array:
    """Return whether each pair's instance belongs to a pair in `is_mutual_best`."""
    is_matched = np.zeros(instance_indices.max() + 1, bool)
    is_matched[instance_indices[is_mutual_best]] = True
    return is_matched[instance_indices]


def _build_instance_table(
    instance_ids: Array, cell_classes: Array, cell_sizes: Array
) -> InstanceTable:
    """Index the instances of the cells, and compute their sizes and majority classes."""
    has_instance = instance_ids >= 0
    instance_indices = np.full(len(instance_ids), -1)
    instance_indices[has_instance] = np.unique(instance_ids[has_instance], return_inverse=True)[1]
    (row_instance_indices, row_classes), row_sizes = count_rows(
        (instance_indices[has_instance], cell_classes[has_instance]), cell_sizes[has_instance]
    )
    sort_order = np.lexsort((-row_sizes, row_instance_indices))
    majority_row_indices = sort_order[np.diff(row_instance_indices[sort_order], prepend=-1) > 0]
    return InstanceTable(
        instance_indices,
        np.bincount(row_instance_indices, row_sizes),
        row_classes[majority_row_indices],
    )
