"""Deduplicates the nearest-neighbor queries of several models' misclassifications."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segviz.plugin.case import Misclassifications
from segviz.utils.arrays import (
    Array,
    as_read_only,
)
from segviz.utils.concurrency import map_in_threads, map_ranges_in_threads

_MIN_POINTS_PER_QUERY_CHUNK = 1 << 18


class _QueryChunk(NamedTuple):
    """The distinct distance queries within one range of point indices."""

    point_indices: Array
    predicted_classes: Array
    query_indices: list[Array]  # for each model, the query index of each misclassification


class DistanceQueries:
    """The distinct (point, predicted class) pairs of several models' misclassifications.

    Each pair is one nearest-neighbor query, from `point_indices[i]` to the ground-truth points of
    `predicted_classes[i]`. Models that make the same error share a query.
    """

    def __init__(self, misclassifications: Sequence[Misclassifications], point_count: int) -> None:
        query_chunks = map_ranges_in_threads(
            lambda start, stop: _deduplicate_queries(misclassifications, start, stop),
            point_count,
            _MIN_POINTS_PER_QUERY_CHUNK,
        )
        self.point_indices = np.concatenate(
            [query_chunk.point_indices for query_chunk in query_chunks]
        )
        self.predicted_classes = np.concatenate(
            [query_chunk.predicted_classes for query_chunk in query_chunks]
        )
        self._chunk_offsets = np.cumsum(
            [len(query_chunk.point_indices) for query_chunk in query_chunks[:-1]], dtype=int
        )
        self._query_indices_by_model = list(
            zip(*(query_chunk.query_indices for query_chunk in query_chunks), strict=True)
        )

    def split_by_model(self, query_distances: Array) -> list[Array]:
        """Return each model's (E,) error distances, given the distance of each query."""
        distance_chunks = np.split(query_distances, self._chunk_offsets)

        def gather_distances(query_indices: Sequence[Array]) -> Array:
            return as_read_only(
                np.concatenate(list(map(np.take, distance_chunks, query_indices, strict=True)))
            )

        return map_in_threads(
            gather_distances,
            self._query_indices_by_model,
            len(query_distances) > _MIN_POINTS_PER_QUERY_CHUNK,
        )


def _deduplicate_queries(
    misclassifications: Sequence[Misclassifications], start_index: int, stop_index: int
) -> _QueryChunk:
    """Return the distinct queries for the points in `range(start, stop)`."""
    error_slices = [
        slice(*model_errors.indices.searchsorted([start_index, stop_index]))
        for model_errors in misclassifications
    ]
    point_indices = np.concatenate(
        [
            model_errors.indices[error_slice]
            for model_errors, error_slice in zip(misclassifications, error_slices, strict=True)
        ]
    )
    predicted_classes = np.concatenate(
        [
            model_errors.prediction[error_slice]
            for model_errors, error_slice in zip(misclassifications, error_slices, strict=True)
        ]
    )
    query_keys = point_indices << 8 * predicted_classes.itemsize
    query_keys |= predicted_classes
    sort_order = query_keys.argsort(kind="stable")  # merges the sorted runs in linear time
    query_keys = query_keys.take(sort_order)
    is_first_occurrence = np.ones(len(query_keys), bool)
    np.not_equal(query_keys[1:], query_keys[:-1], out=is_first_occurrence[1:])
    query_indices = np.empty(len(query_keys), np.int32)
    query_indices[sort_order] = is_first_occurrence.cumsum(dtype=np.int32) - 1
    first_occurrence_indices = sort_order.compress(is_first_occurrence)
    model_offsets = np.cumsum(
        [error_slice.stop - error_slice.start for error_slice in error_slices[:-1]], dtype=int
    )
    return _QueryChunk(
        point_indices.take(first_occurrence_indices).astype(np.int32),
        predicted_classes.take(first_occurrence_indices),
        np.split(query_indices, model_offsets),
    )
