"""Search for a translation between two clouds on their overlap, which is robust to cropping."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from segviz.datasets.alignment.coincident_points import PointAttributes
from segviz.utils.arrays import Array, compute_bounding_box, sample_strided

if TYPE_CHECKING:
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

# Lengths are multiples of the prediction's point spacing.
_COARSE_STEP_SPACINGS = (1, 2, 4, 8, 16, 32)  # each is within the convergence basin of the next
_FINE_STEP_SPACINGS = (0.125, 0.5)  # a finer step is below the noise of the sample
_MAX_RESIDUAL_SPACINGS = 2  # the cap on a residual, so that holes and outliers do not dominate
_MAX_CENTER_DISTANCE_SPACINGS = 0.9  # a voxel's center is within sqrt(3) / 2 of its points
_MAX_ALIGNED_OFFSET_SPACINGS = 0.6  # per axis; a voxel's corner is 0.5 from its center
_BOUNDS_MARGIN_SPACINGS = (
    0.999  # includes the points of a voxel, but not the next cell of a lattice
)
_MIN_SHIFT_SPACINGS = 1.05  # a corner is up to 1 from the points of its voxel

_SEARCH_DIRECTIONS = np.r_[np.eye(3), -np.eye(3), [[1, 1, 0], [1, -1, 0], [-1, 1, 0], [-1, -1, 0]]]
_MAX_SEARCH_ITERATIONS = 12  # a search takes about two for each axis
_SEARCH_SAMPLE_SIZE = 1000  # small, because every resampled prediction is searched
_REFINEMENT_SAMPLE_SIZE = 3000  # larger, because a sub-voxel shift changes few residuals
_VERIFICATION_SAMPLE_SIZE = 8000  # a change in 0.5% of the points is then significant
_ALIGNED_Z_SCORE = 1  # low, because an aligned fit must worsen by it in every direction
_MIN_Z_SCORE = 5  # above the usual 3, because the search selects the best of many candidates
_MAX_OUTLIER_RATIO = 0.5  # geometry alone is sufficient if the shift halves the outliers


class _Residuals(NamedTuple):
    """The nearest neighbor in the other cloud of each of Q query points."""

    distances: Array  # (Q,) spacings, at most `_MAX_RESIDUAL_SPACINGS`
    nearest_ids: Array  # (Q,) undefined where the distance is at its cap
    is_in_bounds: Array  # (Q,) within the other cloud's bounding box


class _CloudComparison:
    """Compares a sample of one cloud with another cloud under candidate shifts of the latter."""

    def __init__(
        self,
        query_sample: tuple[Array, Array],
        neighbor_index: NeighbourIndex,
        indexed_ids: Array,
        indexed_bounds: Array,
        point_spacing: float,
    ) -> None:
        self._query_points, self._query_ids = query_sample
        self._neighbor_index = neighbor_index
        self._indexed_ids = indexed_ids
        self._padded_bounds = indexed_bounds + _BOUNDS_MARGIN_SPACINGS * np.array(
            [[-point_spacing], [point_spacing]]
        )
        self._point_spacing = point_spacing

    def compute_residuals(self, shift: Array) -> _Residuals:
        """Return the residuals of the sample if the indexed cloud is translated by `shift`."""
        shifted_points = self._query_points - shift
        distances, nearest_indices = self._neighbor_index.nearest(
            shifted_points, limit=_MAX_RESIDUAL_SPACINGS * self._point_spacing
        )
        return _Residuals(
            np.minimum(distances / self._point_spacing, _MAX_RESIDUAL_SPACINGS),
            self._indexed_ids[nearest_indices],
            (
                (shifted_points >= self._padded_bounds[0])
                & (shifted_points <= self._padded_bounds[1])
            ).all(axis=1),
        )

    def compute_fit_gains(
        self, residuals_before: _Residuals, residuals_after: _Residuals
    ) -> tuple[Array, Array]:
        """Return the per-point decrease in distance and increase in label agreement."""
        is_in_overlap = residuals_before.is_in_bounds & residuals_after.is_in_bounds
        has_labels = is_in_overlap & (
            np.maximum(residuals_before.distances, residuals_after.distances)
            < _MAX_RESIDUAL_SPACINGS
        )
        agreement_before, agreement_after = (
            _compute_label_agreement(self._query_ids[has_labels], residuals.nearest_ids[has_labels])
            for residuals in (residuals_before, residuals_after)
        )
        return (residuals_before.distances - residuals_after.distances)[
            is_in_overlap
        ], agreement_after - agreement_before

    def is_aligned(self, step_size: float) -> bool:
        """Return whether a shift by `step_size` worsens the fit in every direction.

        Directions that leave no overlap are skipped.
        """
        baseline_residuals = self.compute_residuals(np.zeros(3))
        for direction in _SEARCH_DIRECTIONS:
            residuals = self.compute_residuals(step_size * direction)
            fit_gains = np.concatenate(self.compute_fit_gains(baseline_residuals, residuals))
            if len(fit_gains) and _compute_z_score(fit_gains) > -_ALIGNED_Z_SCORE:
                return False
        return True

    def optimize_shift(self, initial_shift: Array, step_sizes: Array) -> Array:
        """Return the local optimum of a pattern search that starts at `initial_shift`.

        All gains are relative to `initial_shift`. Gains between consecutive candidates would be
        over different overlaps, and would let the search drift until little overlap remains.
        """
        candidate_steps = (step_sizes[:, None, None] * _SEARCH_DIRECTIONS).reshape(-1, 3)
        baseline_residuals = self.compute_residuals(initial_shift)
        shift, best_gain = initial_shift, 0.0
        for _ in range(_MAX_SEARCH_ITERATIONS):
            candidate_gains = [
                sum(
                    map(
                        np.sum,
                        self.compute_fit_gains(
                            baseline_residuals, self.compute_residuals(shift + candidate_step)
                        ),
                    )
                )
                for candidate_step in candidate_steps
            ]
            if max(candidate_gains) <= best_gain:
                break
            shift, best_gain = (
                shift + candidate_steps[np.argmax(candidate_gains)],
                max(candidate_gains),
            )
        return shift


def search_shift_on_overlap(
    truth_points: Array,
    predicted_points: Array,
    predicted_neighbor_index: NeighbourIndex,
    point_attributes: PointAttributes,
    point_spacing: float,
    is_same_lattice: bool,
) -> Array:
    """Return the (3,) shift that aligns `predicted_points`, or an empty array if there is none.

    If `is_same_lattice`, `point_spacing` is the lattice step, and the shift is a multiple of it.
    """
    from segviz.spatial.neighbors.neighbor_index import NeighbourIndex

    predicted_bounds = compute_bounding_box(predicted_points)

    def create_truth_comparison(sample_size: int) -> _CloudComparison:
        query_sample = _sample_finite_points_and_ids(
            truth_points, point_attributes.true_ids, sample_size
        )
        return _CloudComparison(
            query_sample,
            predicted_neighbor_index,
            point_attributes.predicted_ids,
            predicted_bounds,
            point_spacing,
        )

    coarse_comparison = create_truth_comparison(_SEARCH_SAMPLE_SIZE)
    if coarse_comparison.is_aligned(
        point_spacing if is_same_lattice else _MAX_RESIDUAL_SPACINGS * point_spacing
    ):
        return np.zeros(0)
    shift = coarse_comparison.optimize_shift(
        np.zeros(3), point_spacing * np.array(_COARSE_STEP_SPACINGS)
    )
    if shift.any() and not is_same_lattice:
        fine_comparison = create_truth_comparison(_REFINEMENT_SAMPLE_SIZE)
        shift = fine_comparison.optimize_shift(shift, point_spacing * np.array(_FINE_STEP_SPACINGS))
    min_shift = point_spacing * (
        _MAX_ALIGNED_OFFSET_SPACINGS if is_same_lattice else _MIN_SHIFT_SPACINGS
    )
    if np.abs(shift).max() <= min_shift:
        return np.zeros(0)
    forward_comparison = create_truth_comparison(_VERIFICATION_SAMPLE_SIZE)
    truth_neighbor_index, truth_bounds = (
        NeighbourIndex(truth_points),
        compute_bounding_box(truth_points),
    )
    truth_spacing = truth_neighbor_index.estimate_spacing(
        sample_strided(truth_points, _SEARCH_SAMPLE_SIZE)
    )
    if not is_same_lattice and np.abs(shift).max() <= truth_spacing:
        return np.zeros(0)  # a shift within the ground truth's spacing is negligible
    query_sample = _sample_finite_points_and_ids(
        predicted_points, point_attributes.predicted_ids, _VERIFICATION_SAMPLE_SIZE
    )
    backward_comparison = _CloudComparison(
        query_sample, truth_neighbor_index, point_attributes.true_ids, truth_bounds, point_spacing
    )
    edge_offsets = truth_bounds - predicted_bounds
    is_edge_aligned = (np.abs(edge_offsets) > min_shift) & (
        np.abs(edge_offsets - shift) <= point_spacing
    )
    are_edges_aligned = bool(is_edge_aligned.any(axis=0)[np.abs(shift) > min_shift].all())
    baseline_shifts = [np.zeros(3)]
    if not is_same_lattice:  # moving voxel corners to the centers improves an aligned fit too
        baseline_shifts.append(shift.clip(-point_spacing / 2, point_spacing / 2))
    if not all(
        _is_shift_significant(
            forward_comparison, backward_comparison, baseline_shift, shift, are_edges_aligned
        )
        for baseline_shift in baseline_shifts
    ):
        return np.zeros(0)
    return np.where(np.abs(shift) > _MAX_ALIGNED_OFFSET_SPACINGS * point_spacing, shift, 0)


def _is_shift_significant(
    forward_comparison: _CloudComparison,
    backward_comparison: _CloudComparison,
    baseline_shift: Array,
    shift: Array,
    are_edges_aligned: bool,
) -> bool:
    """Return whether `shift` fits significantly better than `baseline_shift`, consistently.

    Labels alone are insufficient, because an inaccurate model can displace a class boundary. They
    need support from the distances or, on a flat scene, from the edges of the bounding boxes.
    """
    forward_z_score, label_z_score = map(
        _compute_z_score,
        forward_comparison.compute_fit_gains(
            *map(forward_comparison.compute_residuals, (baseline_shift, shift))
        ),
    )
    residuals_before, residuals_after = map(
        backward_comparison.compute_residuals, (-baseline_shift, -shift)
    )
    backward_z_score = _compute_z_score(
        backward_comparison.compute_fit_gains(residuals_before, residuals_after)[0]
    )
    if min(forward_z_score, backward_z_score, label_z_score) < -_MIN_Z_SCORE:
        return False
    if label_z_score > _MIN_Z_SCORE and (are_edges_aligned or backward_z_score > _MIN_Z_SCORE):
        return True
    is_in_overlap = residuals_before.is_in_bounds & residuals_after.is_in_bounds
    outlier_flags_before, outlier_flags_after = (
        (residuals.distances[is_in_overlap] > _MAX_CENTER_DISTANCE_SPACINGS).astype(float)
        for residuals in (residuals_before, residuals_after)
    )
    return bool(
        _compute_z_score(outlier_flags_before - outlier_flags_after) > _MIN_Z_SCORE
        and outlier_flags_after.sum() < _MAX_OUTLIER_RATIO * outlier_flags_before.sum()
    )


def _sample_finite_points_and_ids(
    points: Array, label_ids: Array, sample_size: int
) -> tuple[Array, Array]:
    points, label_ids = sample_strided(points, sample_size), sample_strided(label_ids, sample_size)
    is_finite = np.isfinite(points).all(axis=1)
    return points[is_finite], label_ids[is_finite]


def _compute_label_agreement(label_ids: Array, nearest_ids: Array) -> Array:
    """Return each point's P(id | nearest id), which is independent of the label mapping."""
    _, nearest_id_indices, nearest_id_counts = np.unique(
        nearest_ids, return_inverse=True, return_counts=True
    )
    pair_codes = (
        np.unique(label_ids, return_inverse=True)[1] * len(nearest_id_counts) + nearest_id_indices
    )
    _, pair_indices, pair_counts = np.unique(pair_codes, return_inverse=True, return_counts=True)
    return pair_counts[pair_indices] / nearest_id_counts[nearest_id_indices]


def _compute_z_score(paired_differences: Array) -> float:
    """Return the paired test statistic for a mean of zero; for gains of +1 or -1, a sign test."""
    return float(paired_differences.sum() / (np.linalg.norm(paired_differences) or 1))
