"""Object-level types: predicted instance masks, and the objects in a source's labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segviz.core.labels.id_encoding import as_ids
from segviz.core.labels.label_set import NO_LABEL
from segviz.utils.arrays import Array
from segviz.utils.errors import SegvizError


@dataclass(frozen=True, eq=False)
class Masks:
    """K predicted objects, which may overlap, each with its points, a class and a score.

    Create them with `from_stack`, `from_ids` or `from_indexes`.

    Attributes:
        members: For each object, the int32 indices of its points.
        classes: The (K,) class of each object. These are label ids in masks that you create, and
            class indices in masks that come from a `Case`.
        scores: The (K,) float64 confidence of each object.
        point_count: The number of points in the scene.
    """

    members: Sequence[Array]
    classes: Array
    scores: Array
    point_count: int

    @classmethod
    def from_stack(cls, stack: ArrayLike, classes: ArrayLike, scores: ArrayLike) -> Masks:
        """Create masks from a dense Boolean array.

        Args:
            stack: A (K, N) or (N, K) array of Booleans, or of 0 and 1. A square array is (K, N).
            classes: The (K,) label id of each object.
            scores: The (K,) confidence of each object.

        Returns:
            The K masks.

        Raises:
            SegvizError: The shapes do not match, a float `stack` has values other than 0 and 1, or
                a score is NaN.
        """
        mask_matrix = np.asarray(stack)
        mask_count = np.size(scores)
        if mask_matrix.ndim != 2 or mask_count not in mask_matrix.shape:
            raise SegvizError(
                f"stack has shape {mask_matrix.shape}, expected ({mask_count}, N) or (N, "
                f"{mask_count}) "
                "to match the number of scores"
            )
        if mask_matrix.dtype.kind == "f" and not np.isin(mask_matrix, (0, 1)).all():
            raise SegvizError("mask values must be 0 or 1; apply your threshold first")
        mask_rows = mask_matrix if len(mask_matrix) == mask_count else mask_matrix.T
        return cls.from_indexes(
            [np.flatnonzero(mask_row) for mask_row in mask_rows],
            classes,
            scores,
            mask_rows.shape[1],
        )

    @classmethod
    def from_ids(cls, ids: ArrayLike, classes: ArrayLike, scores: ArrayLike) -> Masks:
        """Create non-overlapping masks from per-point instance ids.

        Each object gets the most frequent class of its points, and their mean score.

        Args:
            ids: The (N,) instance id of each point. A negative id means no instance.
            classes: The (N,) label id of each point.
            scores: The (N,) confidence of each point.

        Returns:
            One mask for each non-negative id, in ascending order of id.

        Raises:
            SegvizError: The shapes differ, or an object's score is NaN.
        """
        instance_ids = as_ids(ids)
        label_ids = as_ids(classes)
        point_scores = np.asarray(scores, np.float64)
        if not instance_ids.shape == label_ids.shape == point_scores.shape:
            raise SegvizError(
                f"ids, classes and scores have shapes {instance_ids.shape}, {label_ids.shape} and "
                f"{point_scores.shape}, expected one value for each point"
            )
        sorted_point_indices = np.flatnonzero(instance_ids >= 0)
        sorted_point_indices = sorted_point_indices[
            instance_ids[sorted_point_indices].argsort(kind="stable")
        ]
        instance_starts = np.flatnonzero(np.diff(instance_ids[sorted_point_indices])) + 1
        point_indices_by_instance = (
            np.split(sorted_point_indices, instance_starts) if len(sorted_point_indices) else []
        )
        return cls.from_indexes(
            point_indices_by_instance,
            [
                _find_most_frequent_id(label_ids[point_indices])
                for point_indices in point_indices_by_instance
            ],
            # Single precision, so that equal scores stay equal however many points are averaged.
            [
                point_scores[point_indices].mean().astype(np.float32)
                for point_indices in point_indices_by_instance
            ],
            len(instance_ids),
        )

    @classmethod
    def from_indexes(
        cls, members: Sequence[ArrayLike], classes: ArrayLike, scores: ArrayLike, point_count: int
    ) -> Masks:
        """Create masks from the point indices of each object.

        Args:
            members: For each of the K objects, the indices of its points.
            classes: The (K,) label id of each object.
            scores: The (K,) confidence of each object.
            point_count: The number of points in the scene.

        Returns:
            The K masks.

        Raises:
            SegvizError: The lengths differ, a score is NaN, or an index is out of range.
        """
        class_ids = as_ids(np.ravel(classes)).astype(np.int64)
        mask_scores = np.ravel(scores).astype(np.float64)
        if not len(members) == len(class_ids) == len(mask_scores):
            counts_text = (
                f"{len(members):,} masks, {len(class_ids):,} classes and "
                f"{len(mask_scores):,} scores"
            )
            raise SegvizError(f"got {counts_text}, expected one class and one score per mask")
        if np.isnan(mask_scores).any():
            raise SegvizError("a mask's score is NaN")
        member_indices = tuple(np.asarray(point_indices, np.int32) for point_indices in members)
        if any(
            len(mask_members) and not 0 <= mask_members.min() <= mask_members.max() < point_count
            for mask_members in member_indices
        ):
            raise SegvizError(f"a mask has a point index outside 0 to {point_count - 1:,}")
        return cls(member_indices, class_ids, mask_scores, point_count)

    def __len__(self) -> int:
        return len(self.members)

    def compute_top_mask_indices(self) -> Array:
        """Return the index of each point's highest-scoring mask, or -1 if it is in none."""
        mask_indices = np.full(self.point_count, -1, np.int32)
        for mask_index in np.argsort(-self.scores, kind="stable")[::-1]:
            mask_indices[self.members[mask_index]] = mask_index
        return mask_indices

    def get_point_classes(self, mask_indices: Array) -> Array:
        """Return the class of each point's mask in `mask_indices`, or NO_LABEL for -1."""
        return np.append(self.classes, NO_LABEL).astype(np.int32)[mask_indices]

    def select_points(self, index: Array | slice) -> Masks:
        """Return the masks over the points at `index`. A point with index -1 is in no mask."""
        source_indices = np.arange(self.point_count)[index] if isinstance(index, slice) else index
        sort_order = np.argsort(source_indices, kind="stable").astype(np.int32)
        copy_starts = source_indices[sort_order].searchsorted(np.arange(self.point_count + 1))
        selected_members = []
        for point_indices in self.members:
            copy_counts = copy_starts[point_indices + 1] - copy_starts[point_indices]
            position_offsets = np.repeat(
                copy_starts[point_indices] - (np.cumsum(copy_counts) - copy_counts), copy_counts
            )
            selected_members.append(sort_order[position_offsets + np.arange(len(position_offsets))])
        return replace(self, members=tuple(selected_members), point_count=len(source_indices))

    def concatenate_scene_masks(self, other: Masks) -> Masks:
        """Return the masks of two concatenated scenes, with the points of `other` last."""
        return Masks(
            (*self.members, *(point_indices + self.point_count for point_indices in other.members)),
            np.concatenate([self.classes, other.classes]),
            np.concatenate([self.scores, other.scores]),
            self.point_count + other.point_count,
        )


def _find_most_frequent_id(ids: Array) -> int:
    unique_ids, id_counts = np.unique(ids, return_counts=True)
    return int(unique_ids[id_counts.argmax()])


class Objects(NamedTuple):
    """The G objects that have a scored point in a scene.

    An object is an instance, or a connected component of one class. With the `contiguous` option,
    an object's totals include its points in every other tile.

    Attributes:
        indexes: The (N,) object index of each point, or -1 if it is not scored or has no class.
        classes: The (G,) class index of each object.
        point_counts: The (G,) number of points of each object.
        sizes: Like `point_counts`, but the sum of the points' weights if they have any, such as
            face areas.
        error_sizes: The (G,) part of `sizes` that the case's model misclassifies.
        is_owned: A (G,) mask of the objects that this scene counts. Exactly one tile counts each.
    """

    indexes: Array
    classes: Array
    point_counts: Array
    sizes: Array
    error_sizes: Array
    is_owned: Array
