"""Nearest-neighbor matching of predicted points to ground-truth points.

Matching also measures how well the clouds fit. It detects a translation between them, and lists of
occupied voxels, which nearest-neighbor matching would score incorrectly. Labels are transferred
between the vertices and faces of one mesh by incidence.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from segviz.core.points_and_meshes import Faces
from segviz.core.validation.alignment_checks import MAX_UNCOVERED_FRACTION
from segviz.core.validation.scene_sample_counts import AlignmentSummary
from segviz.datasets.alignment.coincident_points import PointAttributes, pair_coincident_points
from segviz.datasets.alignment.shift_detection import (
    ROUNDING_SHIFT_SPACINGS,
    MatchContext,
    detect_shift,
    has_gap_after_shift,
)
from segviz.datasets.alignment.voxel_size_detection import find_voxel_size
from segviz.utils.arrays import (
    Array,
    compute_bounding_box,
    iter_chunk_slices,
    sample_strided,
    select_finite_points,
)
from segviz.utils.errors import SegvizError
from segviz.utils.progress import report_progress
from segviz.utils.unique_row_counting import count_rows

if TYPE_CHECKING:
    from segviz.spatial.neighbors.neighbor_index import NearestNeighbors, NeighbourIndex


# "Spacing" is the typical distance between neighboring predicted points.
_SEARCH_RADIUS_SPACINGS = 4  # a ground-truth point farther from the prediction is in a gap
_POINT_SAMPLE_SIZE = 1000
_MAX_OUT_OF_BOUNDS_FRACTION = 0.5  # of the predicted points


@dataclass(frozen=True)
class PointMatch:
    """The predicted row for each of the N ground-truth points.

    Attributes:
        indices: (N,) predicted rows, -1 where unmatched; None if the rows correspond one-to-one.
        alignment: The statistics that are independent of the label set. `compute_alignment_summary`
            adds the others.
        distances: (N,) meters; infinite where `indices` is -1, and NaN for a non-finite point.
    """

    indices: Array | None = None
    alignment: AlignmentSummary | None = None
    distances: Array | None = None

    def compute_alignment_summary(
        self, is_labeled: Array, has_match_radius: bool
    ) -> AlignmentSummary | None:
        """Return `alignment`, completed with statistics over the labeled points.

        A prediction need not cover unlabeled points. `has_match_radius` is whether the user gave a
        match radius, which disables the coverage and voxel checks.
        """
        if self.alignment is None or self.indices is None:
            return self.alignment
        is_matched = is_labeled & (self.indices >= 0)
        alignment = replace(
            self.alignment,
            matched_count=int(np.count_nonzero(is_matched)),
            labeled_count=int(np.count_nonzero(is_labeled)),
        )
        if self.distances is None:
            return alignment
        labeled_distances = self.distances[is_labeled]
        matched_distances = labeled_distances[np.isfinite(labeled_distances)]
        alignment = replace(
            alignment,
            mean_distance=float(
                matched_distances.sum(dtype=float) / max(alignment.matched_count, 1)
            ),
            max_distance=float(matched_distances.max(initial=0)),
        )
        if has_match_radius:
            return replace(alignment, voxel_size=0.0)
        finite_count = max(int(np.count_nonzero(~np.isnan(labeled_distances))), 1)
        return replace(
            alignment,
            uncovered_fraction=int(np.count_nonzero(labeled_distances > alignment.search_radius))
            / finite_count,
            missing_voxel_count=int(np.count_nonzero(labeled_distances > alignment.voxel_size / 2))
            if alignment.voxel_size
            else 0,
        )

    def gather_values(self, values: Array, fill_value: float) -> Array:
        """Return a prediction's `values` in ground-truth order; `fill_value` if unmatched."""
        if self.indices is None:
            return values
        gathered_values = values[self.indices]
        is_unmatched = self.indices < 0
        if is_unmatched.any():
            gathered_values = gathered_values.astype(
                np.result_type(gathered_values, np.int8 if fill_value == -1 else np.float32)
            )
            gathered_values[is_unmatched] = fill_value
        return gathered_values


def match_points(
    truth_points: Array,
    predicted_points: Array,
    match_radius: float | None,
    tolerance: float,
    point_attributes: PointAttributes,
) -> PointMatch:
    """Match each of the (N, 3) `truth_points` to the nearest of the (M, 3) `predicted_points`.

    Lengths are in meters. `match_radius` is the maximum match distance, or None. Points within
    `tolerance` of each other are considered identical.
    """
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

    report_progress("Matching points")
    predicted_neighbor_index = NeighbourIndex(predicted_points)
    truth_sample = select_finite_points(sample_strided(truth_points, _POINT_SAMPLE_SIZE))
    point_spacing = predicted_neighbor_index.estimate_spacing(
        sample_strided(predicted_points, 5000)
    )
    match_context = MatchContext(
        predicted_neighbor_index,
        predicted_points,
        truth_sample,
        point_spacing,
        max(_SEARCH_RADIUS_SPACINGS * point_spacing, 2 * tolerance),
    )
    distances = predicted_neighbor_index.nearest(truth_sample).distance
    if not np.isfinite(distances).any():
        raise SegvizError("has no point with finite coordinates")
    are_clouds_distinct = bool(np.mean(distances > 2 * tolerance) > 0.5)
    shift = detect_shift(match_context, truth_points, distances, tolerance, point_attributes)
    if len(shift) and np.linalg.norm(shift) < ROUNDING_SHIFT_SPACINGS * point_spacing:
        return match_points(
            truth_points,
            predicted_points + shift,
            match_radius,
            2 * ROUNDING_SHIFT_SPACINGS * point_spacing,
            point_attributes,
        )
    has_coverage_gap = (
        match_radius is None
        and np.mean(distances > match_context.search_radius) > 10 * MAX_UNCOVERED_FRACTION
    )
    # Searching across a gap is slow, and its matches would not be used.
    max_distance = match_context.search_radius if has_coverage_gap else match_radius or np.inf
    nearest_neighbors = predicted_neighbor_index.nearest(truth_points, limit=max_distance + 1e-9)
    if has_coverage_gap:
        _match_distant_outliers(
            predicted_neighbor_index, truth_points, nearest_neighbors, point_attributes.true_ids
        )
    is_coincident = nearest_neighbors.distance <= 2 * tolerance
    unpaired_count = 0
    if len(truth_points) == len(predicted_points):
        match_counts = np.bincount(
            nearest_neighbors.where + 1, minlength=len(predicted_points) + 1
        )[1:]
        ambiguous_rows = np.flatnonzero(match_counts != 1)
        _break_ties_by_same_row(
            nearest_neighbors.distance, nearest_neighbors.where, truth_points, predicted_points
        )
        representative_rows = predicted_neighbor_index.nearest(
            predicted_points[ambiguous_rows], limit=0
        ).where
        unpaired_count = pair_coincident_points(
            nearest_neighbors.where, ambiguous_rows, representative_rows, point_attributes
        )
    elif len(truth_points) > len(predicted_points) and is_coincident.any():
        unpaired_count = _pair_duplicates_of_subset(
            match_context, nearest_neighbors.where, is_coincident, point_attributes
        )
    voxel_size, extra_voxel_count = _measure_voxel_mismatch(
        match_context, truth_points, nearest_neighbors.where[is_coincident]
    )
    alignment_summary = AlignmentSummary(
        is_nearest_neighbor_match=are_clouds_distinct or len(truth_points) > len(predicted_points),
        search_radius=match_context.search_radius,
        shift=tuple(shift.tolist()),
        needs_radius=match_radius is None
        and len(shift) > 0
        and has_gap_after_shift(match_context, truth_points, shift),
        exceeds_truth_bounds=_is_prediction_out_of_bounds(match_context),
        unpaired_coincident_count=unpaired_count,
        voxel_size=voxel_size,
        extra_voxel_count=extra_voxel_count,
    )
    distances = nearest_neighbors.distance.astype(np.float32)
    unmatched_rows = np.flatnonzero(nearest_neighbors.where < 0)
    distances[unmatched_rows[~np.isfinite(truth_points[unmatched_rows]).all(axis=1)]] = np.nan
    return PointMatch(nearest_neighbors.where.astype(np.int32), alignment_summary, distances)


def _match_distant_outliers(
    predicted_neighbor_index: NeighbourIndex,
    truth_points: Array,
    neighbors: NearestNeighbors,
    true_ids: Array,
) -> None:
    """Fill in `neighbors`, in place, for ids with few enough unmatched points to be scored.

    An id with more is either unlabeled or fails validation, so it needs no unbounded search.
    """
    unmatched_rows = np.flatnonzero(neighbors.where < 0)
    (unmatched_ids,), unmatched_counts = count_rows([true_ids[unmatched_rows]])
    unmatched_rows = unmatched_rows[
        np.isin(
            true_ids[unmatched_rows],
            unmatched_ids[unmatched_counts <= MAX_UNCOVERED_FRACTION * len(truth_points)],
        )
    ]
    neighbors.distance[unmatched_rows], neighbors.where[unmatched_rows] = (
        predicted_neighbor_index.nearest(truth_points[unmatched_rows])
    )


def _pair_duplicates_of_subset(
    context: MatchContext,
    matched_rows: Array,
    is_coincident: Array,
    point_attributes: PointAttributes,
) -> int:
    """Apply `pair_coincident_points` to a prediction that omits some ground-truth points."""
    is_unused = np.ones(len(context.predicted_points), bool)
    is_unused[matched_rows[is_coincident]] = False
    unused_rows = np.flatnonzero(is_unused)
    representative_rows = context.predicted_neighbor_index.nearest(
        context.predicted_points[unused_rows], limit=0
    ).where
    is_duplicate = (representative_rows >= 0) & ~is_unused[representative_rows]
    if not is_duplicate.any():
        return 0
    duplicate_rows = np.union1d(unused_rows[is_duplicate], representative_rows[is_duplicate])
    representative_rows = context.predicted_neighbor_index.nearest(
        context.predicted_points[duplicate_rows], limit=0
    ).where
    paired_rows = np.where(is_coincident, matched_rows, -1)
    unpaired_count = pair_coincident_points(
        paired_rows, duplicate_rows, representative_rows, point_attributes
    )
    matched_rows[is_coincident] = paired_rows[is_coincident]
    return unpaired_count


def _measure_voxel_mismatch(
    context: MatchContext, truth_points: Array, coincident_rows: Array
) -> tuple[float, int]:
    """Return the voxel size and the number of voxels that only the prediction lists.

    Return zeros unless both clouds are voxel lists. Two cases on a lattice are not: a prediction
    with no extra voxels and a step other than 1, which is a subsample of a voxelized cloud, and a
    ground truth with several points in one cell, which is a dense scan with rounded coordinates.
    """
    voxel_size = find_voxel_size(truth_points, context.predicted_points, context.point_spacing)
    if not voxel_size:
        return 0.0, 0

    def count_points_per_cell(points: Array) -> Array:
        cell_coordinates = (
            (select_finite_points(points - context.truth_sample[0]) / voxel_size)
            .round()
            .astype(np.int64)
        )
        return count_rows(list(cell_coordinates.T))[1]

    extra_voxel_count = len(count_points_per_cell(context.predicted_points)) - len(
        np.unique(coincident_rows)
    )
    may_be_voxel_lists = extra_voxel_count > 0 or voxel_size == 1
    if not may_be_voxel_lists or count_points_per_cell(truth_points).max() > 1:
        return 0.0, 0
    return voxel_size, max(extra_voxel_count, 0)


def _is_prediction_out_of_bounds(context: MatchContext) -> bool:
    """Return whether most predicted points are well outside the ground truth's bounding box."""
    min_corner, max_corner = compute_bounding_box(context.truth_sample)
    bounds_margin = 0.1 * (max_corner - min_corner).max() + context.search_radius
    predicted_sample = select_finite_points(
        sample_strided(context.predicted_points, _POINT_SAMPLE_SIZE)
    )
    is_outside = (
        (predicted_sample < min_corner - bounds_margin)
        | (predicted_sample > max_corner + bounds_margin)
    ).any(axis=1)
    return bool(len(predicted_sample) and is_outside.mean() > _MAX_OUT_OF_BOUNDS_FRACTION)


def _break_ties_by_same_row(
    distances: Array, matched_rows: Array, truth_points: Array, predicted_points: Array
) -> None:
    """Update `matched_rows` in place to break distance ties in favor of the same row index."""
    for chunk_slice in iter_chunk_slices(len(truth_points)):
        with np.errstate(invalid="ignore", over="ignore"):
            same_row_offsets = truth_points[chunk_slice] - predicted_points[chunk_slice]
            is_same_row_nearest = np.einsum(
                "ij,ij->i", same_row_offsets, same_row_offsets
            ) <= np.square(distances[chunk_slice]) * (1 + 1e-9)
        tied_row_indices = chunk_slice.start + np.flatnonzero(
            is_same_row_nearest & (matched_rows[chunk_slice] >= 0)
        )
        matched_rows[tied_row_indices] = tied_row_indices


def match_mesh_elements(
    vertices: Array, faces: Faces, are_targets_faces: bool, match_radius: float | None
) -> PointMatch | None:
    """Match each face to its nearest own vertex, or each vertex to its nearest incident face.

    If a face is large, the nearest vertex of the whole mesh may belong to another object. Return
    None if some vertex or face has no counterpart.
    """
    vertex_indices = faces.triangles.ravel()
    face_indices = faces.polygon_indices.repeat(3)
    centroids, _ = faces.compute_centroids_and_areas(vertices)
    vertex_centroid_distances = np.linalg.norm(
        vertices[vertex_indices] - centroids[face_indices], axis=1
    )
    target_indices, source_indices = (
        (face_indices, vertex_indices) if are_targets_faces else (vertex_indices, face_indices)
    )
    sort_order = np.lexsort([vertex_centroid_distances, target_indices])
    nearest_pair_indices = sort_order[
        np.flatnonzero(np.diff(target_indices[sort_order], prepend=-1))
    ]
    if len(nearest_pair_indices) < (faces.count if are_targets_faces else len(vertices)):
        return None
    is_matched = vertex_centroid_distances[nearest_pair_indices] <= (match_radius or np.inf)
    return PointMatch(
        np.where(is_matched, source_indices[nearest_pair_indices], -1),
        AlignmentSummary(is_nearest_neighbor_match=True, search_radius=np.inf),
        np.where(is_matched, vertex_centroid_distances[nearest_pair_indices], np.inf).astype(
            np.float32
        ),
    )
