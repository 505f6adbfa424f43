"""Detection of a translation between clouds. "Spacing" is the distance between predicted points."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from segviz.core.validation.alignment_checks import MAX_UNCOVERED_FRACTION
from segviz.datasets.alignment.coincident_points import PointAttributes
from segviz.datasets.alignment.overlap_shift_search import search_shift_on_overlap
from segviz.datasets.alignment.voxel_size_detection import find_voxel_size
from segviz.utils.arrays import Array, compute_bounding_box, sample_strided, select_finite_points

if TYPE_CHECKING:
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

_MAX_ICP_ITERATIONS = 30
_CONVERGENCE_RATIO = 0.02  # the smallest useful step, relative to the distance between the clouds
_MAX_RESIDUAL_RATIO = 0.6  # centering voxels on a flat floor does not reduce distances this much
_MIN_SHIFT_SPACINGS = 0.6  # a voxel's center is at most 0.5 from its points along each axis
_COINCIDENT_RESIDUAL_RATIO = 0.1  # below it, the shifted clouds consist of the same points
ROUNDING_SHIFT_SPACINGS = 0.05  # a copy that is shifted by less is corrected automatically
_VERIFICATION_SAMPLE_SIZE = 20_000  # enough to sample a strip of 0.1% along a tile's edge
_MIN_Z_SCORE = 3  # exceeded by chance in about 1 of 700 sign tests


class MatchContext(NamedTuple):
    """The indexed prediction, its spacing and a ground-truth sample, shared by all steps."""

    predicted_neighbor_index: NeighbourIndex
    predicted_points: Array
    truth_sample: Array
    point_spacing: float
    search_radius: float


def detect_shift(
    context: MatchContext,
    truth_points: Array,
    sample_distances: Array,
    tolerance: float,
    point_attributes: PointAttributes,
) -> Array:
    """Return the translation that aligns the prediction, or an empty array if there is none.

    Bounding boxes and nearest-neighbor iteration find a shift of any length, and find it exactly
    for a copy of the same points. Cropping biases both methods, so otherwise the result of the
    search on the overlap is preferred.
    """
    is_coincident = sample_distances <= 2 * tolerance
    if is_coincident.all() or not context.point_spacing:
        return np.zeros(0)
    are_clouds_distinct = is_coincident.mean() < 0.5
    shift = _find_bounding_box_shift(context, truth_points, point_attributes)
    if are_clouds_distinct and not len(shift):
        shift = _find_icp_shift(context, sample_distances, truth_points)
    if len(shift):
        residual_distances = context.predicted_neighbor_index.nearest(
            context.truth_sample - shift
        ).distance
        is_shifted_copy = (residual_distances <= 2 * tolerance).all()
        if is_shifted_copy or (
            are_clouds_distinct
            and np.median(residual_distances)
            < _COINCIDENT_RESIDUAL_RATIO * np.median(sample_distances)
        ):
            return shift
        if not are_clouds_distinct:  # the clouds are two crops of the same points
            shift = np.zeros(0)
    voxel_size = find_voxel_size(truth_points, context.predicted_points, context.point_spacing)
    overlap_shift = search_shift_on_overlap(
        truth_points,
        context.predicted_points,
        context.predicted_neighbor_index,
        point_attributes,
        voxel_size or context.point_spacing,
        voxel_size > 0,
    )
    return overlap_shift if len(overlap_shift) else shift


def has_gap_after_shift(context: MatchContext, truth_points: Array, shift: Array) -> bool:
    """Return whether the shifted prediction leaves ground truth uncovered, as after cropping."""
    if find_voxel_size(truth_points, context.predicted_points + shift, context.point_spacing):
        return False  # a radius would suppress the comparison of the voxel lists
    truth_sample = select_finite_points(sample_strided(truth_points, _VERIFICATION_SAMPLE_SIZE))
    is_unmatched = (
        context.predicted_neighbor_index.nearest(
            truth_sample - shift, limit=context.search_radius
        ).where
        < 0
    )
    # Half the limit leaves a margin for sampling error and unlabeled points.
    return bool(is_unmatched.mean() > MAX_UNCOVERED_FRACTION / 2)


def _find_bounding_box_shift(
    context: MatchContext, truth_points: Array, point_attributes: PointAttributes
) -> Array:
    """Return the shift between two bounding boxes of equal size, or an empty array.

    Nearest-neighbor iteration misses a shift along a surface, and one hidden by the quantization of
    coarse voxels. The center of an aligned prediction's box is within one spacing of the ground
    truth's, whether it holds voxel centers, voxel corners or a subsample.
    """
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

    corner_offsets = compute_bounding_box(truth_points) - compute_bounding_box(
        context.predicted_points
    )
    has_same_size = np.abs(corner_offsets[0] - corner_offsets[1]) <= 2 * context.point_spacing
    shift = corner_offsets.mean(axis=0)
    is_displaced = has_same_size & (
        np.abs(shift) > (1 + ROUNDING_SHIFT_SPACINGS) * context.point_spacing
    )
    if not is_displaced.any():
        return np.zeros(0)
    shift, _ = _refine_shift_by_icp(context, np.where(has_same_size, shift, 0))
    truth_neighbor_index = NeighbourIndex(truth_points)
    if np.abs(shift).max() <= truth_neighbor_index.estimate_spacing(context.truth_sample):
        return np.zeros(0)  # a shift within the ground truth's spacing is negligible
    predicted_sample = select_finite_points(
        sample_strided(context.predicted_points, _VERIFICATION_SAMPLE_SIZE)
    )
    mean_distance_before, mean_distance_after = (
        truth_neighbor_index.nearest(predicted_sample + candidate_shift).distance.mean()
        for candidate_shift in (0, shift)
    )
    if mean_distance_after >= mean_distance_before or _is_shift_contradicted_by_labels(
        context, truth_points, shift, point_attributes
    ):
        return np.zeros(0)  # outliers determine the boxes, or the clouds are two crops of one area
    return shift


def _is_shift_contradicted_by_labels(
    context: MatchContext, truth_points: Array, shift: Array, point_attributes: PointAttributes
) -> bool:
    """Return whether the labels agree significantly less after `shift`, by a sign test."""
    sample_points = sample_strided(truth_points, _VERIFICATION_SAMPLE_SIZE)
    true_ids = sample_strided(point_attributes.true_ids, _VERIFICATION_SAMPLE_SIZE)
    neighbors_before, neighbors_after = (
        context.predicted_neighbor_index.nearest(
            sample_points - candidate_shift, limit=context.search_radius
        )
        for candidate_shift in (0, shift)
    )
    is_compared = (neighbors_before.where >= 0) & (neighbors_after.where >= 0)
    agrees_before, agrees_after = (
        _compute_agreement_mask(
            true_ids[is_compared], point_attributes.predicted_ids[matched_rows[is_compared]]
        )
        for matched_rows in (neighbors_before.where, neighbors_after.where)
    )
    lost_agreement_count = np.count_nonzero(agrees_before & ~agrees_after)
    gained_agreement_count = np.count_nonzero(agrees_after & ~agrees_before)
    return bool(
        lost_agreement_count - gained_agreement_count
        > _MIN_Z_SCORE * np.sqrt(lost_agreement_count + gained_agreement_count)
    )


def _compute_agreement_mask(true_ids: Array, predicted_ids: Array) -> Array:
    """Return the mask of points whose true id is the most frequent for their predicted id.

    The result is independent of the label mapping.
    """
    id_pairs, pair_counts = np.unique(np.c_[predicted_ids, true_ids], axis=0, return_counts=True)
    # Pairs are in ascending order of count, so the most frequent one is stored last.
    majority_id_by_prediction = dict(id_pairs[pair_counts.argsort()].tolist())
    return (
        np.array(
            [majority_id_by_prediction[predicted_id] for predicted_id in predicted_ids.tolist()]
        )
        == true_ids
    )


def _find_icp_shift(context: MatchContext, sample_distances: Array, truth_points: Array) -> Array:
    """Return a shift that greatly reduces the sample's `sample_distances`, or an empty array."""
    is_in_radius = sample_distances <= context.search_radius
    if is_in_radius.mean() >= 1 - MAX_UNCOVERED_FRACTION:
        initial_shifts = [np.zeros(3)]
    else:  # the prediction may have been centered or moved to the origin
        truth_bounds = compute_bounding_box(truth_points)
        predicted_bounds = compute_bounding_box(context.predicted_points)
        initial_shifts = [np.zeros(3), truth_bounds.mean(axis=0) - predicted_bounds.mean(axis=0)]
    for initial_shift in initial_shifts:
        shift, residual_distances = _refine_shift_by_icp(context, initial_shift)
        restores_coverage = (
            np.mean(residual_distances > context.search_radius)
            <= MAX_UNCOVERED_FRACTION
            < 1 - is_in_radius.mean()
        )
        is_compared = np.ones(len(residual_distances), bool) if restores_coverage else is_in_radius
        if (
            not is_compared.any()
            or np.mean(residual_distances <= context.search_radius)
            < is_in_radius.mean() - MAX_UNCOVERED_FRACTION
        ):
            continue
        residual_ratio = (
            residual_distances[is_compared].mean() / sample_distances[is_compared].mean()
        )
        exceeds_voxel_offset = np.abs(shift).max() > _MIN_SHIFT_SPACINGS * context.point_spacing
        if residual_ratio < _COINCIDENT_RESIDUAL_RATIO or (
            exceeds_voxel_offset and residual_ratio < _MAX_RESIDUAL_RATIO
        ):
            return shift
    return np.zeros(0)


def _refine_shift_by_icp(context: MatchContext, shift: Array) -> tuple[Array, Array]:
    """Refine `shift` by translation-only ICP, and return it with the sample's distances."""
    for _ in range(_MAX_ICP_ITERATIONS):
        distances, nearest_indices = context.predicted_neighbor_index.nearest(
            context.truth_sample - shift
        )
        is_in_radius = distances <= context.search_radius
        if not is_in_radius.any():
            break
        shift_update = np.mean(
            context.truth_sample[is_in_radius]
            - shift
            - context.predicted_points[nearest_indices[is_in_radius]],
            axis=0,
        )
        if np.linalg.norm(shift_update) <= _CONVERGENCE_RATIO * distances[is_in_radius].mean():
            break
        shift = shift + shift_update
    return shift, distances
