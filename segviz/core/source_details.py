"""A source's ranked ids, masks and class scores, and their conversion to class indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from segviz.core.labels.id_encoding import encode_ids, get_class_index_dtype
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import LabelMapping
from segviz.core.masks_and_objects import Masks
from segviz.core.probability_summary import Probabilities, summarize_class_scores
from segviz.core.validation.scene_sample_counts import IdPairCounts
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.errors import SegvizError
from segviz.utils.shared_constants import ScoreKind
from segviz.utils.unique_row_counting import count_rows


@dataclass(frozen=True)
class RawSourceDetails:
    """A source's ranked ids, masks and class scores, in its own ids and on its own M points."""

    ranked_ids: Array | None = None  # (M, R) ids, best first
    masks: Masks | None = None
    scores: Array | None = None  # (M, C) class scores
    score_kind: ScoreKind | None = None  # None if no row holds a prediction to infer it from
    column_ids: tuple[int, ...] = ()  # the id of each column of `scores`, if the file names them
    is_unpredicted: Array | None = None  # (M,) mask of rows without a prediction, if there are any
    # The ids of sampled points, and the argmax of their rows of `scores`.
    argmax_sample: tuple[Array, Array] | None = None

    def __bool__(self) -> bool:
        return any(value is not None for value in (self.ranked_ids, self.masks, self.scores))


@dataclass(frozen=True)
class SourceDetails:
    """A source's ranked classes, masks and probabilities, on the scene's N points."""

    ranked_classes: Array | None = None  # (N, R), best first; `len(labels)` pads a short list
    masks: Masks | None = None
    probabilities: Probabilities | None = None
    score_kind: ScoreKind | None = None  # of the class scores that `probabilities` come from
    # For class scores of an undetermined kind, in case earlier scenes established them as logits.
    softmax_probabilities: Probabilities | None = None

    def select_points(self, index: Array | slice) -> SourceDetails:
        """Return the details of the points at `index`.

        An index of -1 gives a point that is in no mask, and is otherwise a copy of the last point.
        """

        def select_probabilities(probabilities: Probabilities | None) -> Probabilities | None:
            return probabilities and Probabilities(
                *(as_read_only(array[index]) for array in probabilities)
            )

        return SourceDetails(
            None if self.ranked_classes is None else as_read_only(self.ranked_classes[index]),
            None if self.masks is None else self.masks.select_points(index),
            select_probabilities(self.probabilities),
            self.score_kind,
            select_probabilities(self.softmax_probabilities),
        )

    @classmethod
    def concatenate_details(cls, scene_details: Sequence[SourceDetails]) -> SourceDetails:
        """Concatenate the details of consecutive scenes, which must all have the same arrays."""
        ranked_classes = require_all_or_none(
            [details.ranked_classes for details in scene_details], "ranked labels"
        )
        masks = require_all_or_none([details.masks for details in scene_details], "masks")
        probabilities = require_all_or_none(
            [details.probabilities for details in scene_details], "probabilities"
        )
        return cls(
            as_read_only(np.concatenate(ranked_classes)) if ranked_classes else None,
            reduce(Masks.concatenate_scene_masks, masks) if masks else None,
            Probabilities(*as_read_only(np.concatenate(probabilities, 1)))
            if probabilities
            else None,
        )


def encode_source_details(
    raw_details: RawSourceDetails,
    labels: LabelSet,
    mapping: LabelMapping,
    column_mapping: LabelMapping,
    truth: Array,
    source_class_indices: Array,
    source_row_indices: Array | None = None,
) -> SourceDetails:
    """Convert `raw_details` to class indices on the scene's points.

    Args:
        mapping: The label mapping of the source's ids.
        column_mapping: The label mapping of the ids or positions of its score columns.
        truth: The (N,) ground truth class indices.
        source_class_indices: The source's (N,) class indices.
        source_row_indices: The source's row for each point of the scene, or -1. None means the same
            order.
    """
    details = SourceDetails()
    if raw_details.ranked_ids is not None:
        ranked_ids = (
            raw_details.ranked_ids
            if source_row_indices is None
            else raw_details.ranked_ids[source_row_indices]
        )
        ranked_classes = encode_ids(ranked_ids.ravel(), labels, mapping).class_indices.reshape(
            ranked_ids.shape
        )
        if source_row_indices is not None:
            ranked_classes[source_row_indices < 0] = len(labels)
        details = replace(details, ranked_classes=as_read_only(ranked_classes))
    if raw_details.masks is not None:
        masks = (
            raw_details.masks
            if source_row_indices is None
            else raw_details.masks.select_points(source_row_indices)
        )
        mask_class_indices = encode_ids(masks.classes, labels, mapping).class_indices
        details = replace(details, masks=replace(masks, classes=as_read_only(mask_class_indices)))
    if raw_details.scores is not None and raw_details.score_kind != "none":
        if raw_details.is_unpredicted is not None:
            source_row_indices = (
                np.arange(len(raw_details.scores))
                if source_row_indices is None
                else source_row_indices
            )
            source_row_indices = np.where(
                raw_details.is_unpredicted[source_row_indices], -1, source_row_indices
            )
        column_class_indices = _map_columns_to_class_indices(raw_details, labels, column_mapping)
        score_kind = raw_details.score_kind or "probabilities"
        probabilities = summarize_class_scores(
            raw_details.scores,
            score_kind,
            column_class_indices,
            truth,
            source_class_indices,
            source_row_indices,
        )
        details = replace(details, probabilities=probabilities)
    return replace(details, score_kind=raw_details.score_kind)


def count_argmax_pairs(
    raw_details: RawSourceDetails,
    labels: LabelSet,
    mapping: LabelMapping,
    column_mapping: LabelMapping,
) -> IdPairCounts | None:
    """Count the (label, argmax) class pairs of a source that has both labels and scores."""
    if raw_details.argmax_sample is None or not len(raw_details.argmax_sample[0]):
        return None
    sampled_ids, argmax_columns = raw_details.argmax_sample
    label_classes = encode_ids(sampled_ids, labels, mapping).class_indices
    argmax_classes = _map_columns_to_class_indices(raw_details, labels, column_mapping)[
        argmax_columns
    ]
    (label_classes, argmax_classes), point_counts = count_rows([label_classes, argmax_classes])
    return IdPairCounts(label_classes, argmax_classes, point_counts)


def _map_columns_to_class_indices(
    raw_details: RawSourceDetails, labels: LabelSet, column_mapping: LabelMapping
) -> Array:
    """Return the class index of each column of `raw_details.scores`."""
    assert raw_details.scores is not None
    class_index_by_id = column_mapping.build_class_lookup(labels)
    column_ids = raw_details.column_ids or range(raw_details.scores.shape[1])
    return np.array(
        [class_index_by_id.get(column_id, len(labels)) for column_id in column_ids],
        get_class_index_dtype(labels),
    )


def require_all_or_none[T](values: Sequence[T | None], value_description: str) -> list[T]:
    """Return `values`, or [] if all are None. Raise an error if only some are None."""
    present_values = [value for value in values if value is not None]
    if present_values and len(present_values) < len(values):
        raise SegvizError(f"only some of its parts have {value_description}")
    return present_values
