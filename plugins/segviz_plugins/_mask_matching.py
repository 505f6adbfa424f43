"""Match a model's masks to the ground-truth objects, as ScanNet's instance benchmark does."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from segviz import Array, Case, count_rows

# Computed as in the benchmark, so that an IoU of exactly 0.6 compares the same after rounding.
IOU_THRESHOLDS = np.append(np.arange(0.5, 0.95, 0.05), 0.25)
IOU_50_INDEX = 0
IOU_25_INDEX = -1


class TruthObjects(NamedTuple):
    """The G ground-truth objects of a scene of N points."""

    object_indices: Array  # (N,) each point's object index, or -1 if the point is void
    class_indices: Array  # (G,)
    object_sizes: Array  # (G,)


class MaskMatches(NamedTuple):
    """The matching of K masks to G objects at each of the T IoU thresholds."""

    truth_objects: TruthObjects
    is_object_evaluated: Array  # (G,) bool: at least the minimum size
    is_detected: Array  # (G, T) bool
    is_mask_evaluated: Array  # (K,) bool: at least the minimum size, and of a thing class
    mask_sizes: Array  # (K,)
    true_positives: Array  # (K, T) counts
    false_positives: Array  # (K, T) counts

    @property
    def is_missed(self) -> Array:
        """The (G,) mask of evaluated objects that no mask detects at IoU 0.5."""
        return self.is_object_evaluated & ~self.is_detected[:, IOU_50_INDEX]


def find_truth_objects(case: Case) -> TruthObjects:
    """Return the ground-truth objects. Stuff, unlabeled and instanceless points are void."""

    def build_objects() -> TruthObjects:
        instance_ids = case.of("truth").instances
        point_indices = np.flatnonzero(
            case.mask & _is_thing_class(case, case.truth) & (instance_ids >= 0)
        )
        object_keys = (
            instance_ids[point_indices].astype(np.int64) * len(case.labels)
            + case.truth[point_indices]
        )
        point_weights = None if case.weights is None else case.weights[point_indices]
        (unique_keys,), object_sizes = count_rows([object_keys], point_weights)
        object_indices = np.full(len(instance_ids), -1, np.int32)
        object_indices[point_indices] = unique_keys.searchsorted(object_keys)
        return TruthObjects(object_indices, unique_keys % len(case.labels), object_sizes)

    return case.cached("true objects", build_objects)


def get_mask_matches(case: Case) -> MaskMatches:
    """Return the cached matching of the model's masks, computing it on first use."""
    min_point_count = case.options["smallest"] if case.weights is None else 0
    return case.cached(
        ("mask matching", case.model, min_point_count), lambda: _match_masks(case, min_point_count)
    )


def _match_masks(case: Case, min_point_count: int) -> MaskMatches:
    truth_objects = find_truth_objects(case)
    masks = case.masks
    mask_count = len(masks)
    object_indices, mask_indices, intersection_sizes = _compute_intersection_sizes(
        case, truth_objects
    )
    mask_sizes = np.bincount(mask_indices, intersection_sizes, mask_count)
    is_object_evaluated = truth_objects.object_sizes >= min_point_count
    is_thing_mask = _is_thing_class(case, masks.classes)
    is_mask_evaluated = is_thing_mask & (mask_sizes >= min_point_count) & (mask_sizes > 0)

    void_overlap_sizes = np.bincount(
        mask_indices, intersection_sizes * (object_indices < 0), mask_count
    )
    is_candidate_pair = is_mask_evaluated[mask_indices] & (
        np.append(truth_objects.class_indices, -1)[object_indices] == masks.classes[mask_indices]
    )
    object_indices = object_indices[is_candidate_pair]
    mask_indices = mask_indices[is_candidate_pair]
    intersection_sizes = intersection_sizes[is_candidate_pair]
    iou = intersection_sizes / (
        mask_sizes[mask_indices] + truth_objects.object_sizes[object_indices] - intersection_sizes
    )

    # A mask that matches no object is a false positive, unless it lies mostly on void points or on
    # objects below the minimum size.
    best_iou = np.zeros(mask_count)
    np.maximum.at(best_iou, mask_indices, iou)
    small_object_overlap_sizes = np.bincount(
        mask_indices, intersection_sizes * ~is_object_evaluated[object_indices], mask_count
    )
    ignored_fraction = (void_overlap_sizes + small_object_overlap_sizes) / np.where(
        is_mask_evaluated, mask_sizes, 1
    )
    is_false_positive = np.maximum(best_iou, ignored_fraction)[:, None] <= IOU_THRESHOLDS
    false_positives = (is_mask_evaluated[:, None] & is_false_positive).astype(int)

    true_positives = np.zeros_like(false_positives)
    is_detected = np.zeros((len(truth_objects.object_sizes), len(IOU_THRESHOLDS)), bool)
    object_mask_pairs = np.column_stack([object_indices, mask_indices])
    for threshold_index, iou_threshold in enumerate(IOU_THRESHOLDS):
        matching_pairs = object_mask_pairs[
            (iou > iou_threshold) & is_object_evaluated[object_indices]
        ]
        for object_index, candidate_mask_indices in _group_masks_by_object(
            matching_pairs.tolist()
        ).items():
            candidate_mask_indices.sort(key=masks.scores.__getitem__)
            is_detected[object_index, threshold_index] = True
            true_positives[candidate_mask_indices.pop(), threshold_index] += 1
            for duplicate_mask_index in candidate_mask_indices:
                false_positives[duplicate_mask_index, threshold_index] += 1
    return MaskMatches(
        truth_objects,
        is_object_evaluated,
        is_detected,
        is_mask_evaluated,
        mask_sizes,
        true_positives,
        false_positives,
    )


def _compute_intersection_sizes(
    case: Case, truth_objects: TruthObjects
) -> tuple[Array, Array, Array]:
    """Return the object index (or -1), mask index and size of each non-empty intersection.

    The intersections are sorted by object, then by mask.
    """
    point_indices_by_mask = case.masks.members
    point_indices = np.concatenate([np.zeros(0, np.int32), *point_indices_by_mask])
    point_mask_indices = np.repeat(
        np.arange(len(point_indices_by_mask), dtype=np.int32),
        [len(member_indices) for member_indices in point_indices_by_mask],
    )
    point_weights = None if case.weights is None else case.weights[point_indices]
    (object_indices, mask_indices), intersection_sizes = count_rows(
        [truth_objects.object_indices[point_indices], point_mask_indices], point_weights
    )
    return object_indices, mask_indices, intersection_sizes


def _group_masks_by_object(object_mask_pairs: list[list[int]]) -> dict[int, list[int]]:
    """Return the candidate masks of each object, given (object, mask) index pairs.

    The first mask that matches an object is assigned to it, and cannot match another object.
    """
    mask_indices_by_object: dict[int, list[int]] = defaultdict(list)
    assigned_mask_indices = set()
    for object_index, mask_index in object_mask_pairs:
        if mask_index in assigned_mask_indices:
            continue
        if object_index not in mask_indices_by_object:
            assigned_mask_indices.add(mask_index)
        mask_indices_by_object[object_index].append(mask_index)
    return mask_indices_by_object


def _is_thing_class(case: Case, class_indices: Array) -> Array:
    """Return whether each class has instances. The index for "no class" has none."""
    return np.append(~case.labels.stuff, False)[class_indices]
