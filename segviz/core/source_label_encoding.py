"""Converts the label ids of a scene's sources to class indices, and samples them for validation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segviz.core.labels.id_encoding import encode_ids
from segviz.core.labels.label_set import LabelSet
from segviz.core.labels.mappings import LabelMapping
from segviz.core.points_and_meshes import has_finite_coordinates
from segviz.core.validation.scene_sample_counts import (
    SourceSampleCounts,
    compute_source_sample_counts,
)
from segviz.utils.arrays import Array, as_read_only
from segviz.utils.concurrency import map_in_threads
from segviz.utils.shared_constants import TRUTH
from segviz.utils.text_formatting import format_count

_MIN_POINTS_FOR_THREADS = 1_000_000


class EncodedSources(NamedTuple):
    """The class indices of a scene's sources, with their validation samples and warnings."""

    truth: Array
    predictions: dict[str, Array]
    samples: dict[str, SourceSampleCounts]
    warnings: list[str]


def encode_sources(
    ids_by_source: Mapping[str, Array],
    labels: LabelSet,
    mapping_by_source: Mapping[str, LabelMapping],
    points: Array | None,
    instances: Mapping[str, Array],
    unlabeled_masks: Mapping[str, Array] | None = None,
) -> EncodedSources:
    """Convert every source's file ids to class indices, and sample them for validation.

    `unlabeled_masks` marks, by source, points that get no class even if unlabeled points are
    scored. Points with non-finite coordinates become unlabeled in the ground truth.
    """
    use_threads = len(ids_by_source[TRUTH]) > _MIN_POINTS_FOR_THREADS
    encoded_sources = map_in_threads(
        lambda source_name: encode_ids(
            ids_by_source[source_name], labels, mapping_by_source[source_name]
        ),
        ids_by_source,
        use_threads,
    )
    encoded_labels_by_source = dict(zip(ids_by_source, encoded_sources, strict=True))
    for source_name, unlabeled_mask in (unlabeled_masks or {}).items():
        encoded_labels_by_source[source_name].class_indices[unlabeled_mask] = len(labels)
    warnings = []
    truth = encoded_labels_by_source[TRUTH].class_indices
    if points is not None and not has_finite_coordinates(points):
        is_nonfinite = ~np.isfinite(points).all(axis=1)
        if unscored_point_count := int(np.count_nonzero(truth[is_nonfinite] < len(labels))):
            warnings.append(
                f"{format_count(unscored_point_count, 'point')} not scored because of NaN or "
                f"infinite "
                "coordinates"
            )
        truth[is_nonfinite] = len(labels)
    sample_by_source = compute_source_sample_counts(
        ids_by_source, encoded_labels_by_source, len(labels), instances
    )
    if mapping_by_source[TRUTH].ignored_ids:
        ignored_id_counts = _count_ignored_ids(
            ids_by_source[TRUTH],
            mapping_by_source[TRUTH].ignored_ids,
            encoded_labels_by_source[TRUTH].id_range,
        )
        sample_by_source[TRUTH] = replace(sample_by_source[TRUTH], ignored_counts=ignored_id_counts)
    predictions = {
        source_name: as_read_only(source_labels.class_indices)
        for source_name, source_labels in encoded_labels_by_source.items()
    }
    return EncodedSources(predictions.pop(TRUTH), predictions, sample_by_source, warnings)


def _count_ignored_ids(
    file_ids: Array, ignored_ids: frozenset[int], id_range: tuple[int, int]
) -> dict[int, int]:
    """Return the exact point count of each of `ignored_ids` that occurs, however rarely."""
    min_id, max_id = id_range
    point_count_by_id = {
        ignored_id: int(np.count_nonzero(file_ids == ignored_id))
        for ignored_id in ignored_ids
        if min_id <= ignored_id <= max_id
    }
    return {
        ignored_id: point_count
        for ignored_id, point_count in point_count_by_id.items()
        if point_count
    }


def with_zero_as_no_instance(instance_ids: Array) -> Array:
    """Return a signed copy of `instance_ids` with 0 replaced by -1, which means no instance."""
    signed_ids = instance_ids.astype(np.result_type(instance_ids, np.int8))
    signed_ids[instance_ids == 0] = -1
    return as_read_only(signed_ids)
