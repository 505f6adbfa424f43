"""Automatic selection of a figure's viewpoints, by rules that a caption can state."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter

from segviz.evaluation.scene_evaluation import SceneEvaluation
from segviz.rendering.camera_framing import sample_framing_points
from segviz.utils.arrays import Array, sample_strided

RULE_DESCRIPTIONS = {
    "differ": "where the models differ most",
    "worst": "where the error rate is highest",
    "typical": "where the error rate equals the median",
}
_SPAN_IN_POINT_SPACINGS = 170  # default viewpoint width, at which points look contiguous in print
_MAX_SPAN_FRACTION = 0.6  # of the scene's extent, so that it has several viewpoints
_CELLS_PER_SPAN = 5  # grid cells across a viewpoint
# A viewpoint is scored on this many cells across its center, so that the errors are fully visible.
_CENTER_CELLS_PER_SIDE = 3
_MAX_CELLS_PER_SIDE = 400  # grid cells across a scene
_MAX_SAMPLE_SIZE = 2_000_000
# The fraction of a viewpoint's cells that have points, relative to the maximum in its scene.
_MIN_RELATIVE_OCCUPANCY = 0.9


class ViewpointCandidates(NamedTuple):
    """The N candidate viewpoints of one scene: squares with side length `span`."""

    scene_name: str
    span: float
    centers: Array  # (N, 2)
    error_rates: Array  # (N, models), in each candidate's center cells
    disagreement_peaks: Array  # (N, 2) position of the center cell where models differ most
    error_peaks: Array  # (N, 2) position of the center cell with the most errors


class ViewpointProposal(NamedTuple):
    """The square that a rule selected, in the XY plane of `scene_name`."""

    scene_name: str
    center: Array  # (2,)
    span: float
    inset_center: Array  # (2,) center of the magnified area


def find_viewpoint_candidates(
    evaluation: SceneEvaluation, model_names: Sequence[str], span: float
) -> ViewpointCandidates:
    """Return the overlapping squares in the XY plane that are well covered by points.

    A `span` of 0 derives their side length from the point spacing.
    """
    scene = evaluation.scene
    xy_points = sample_framing_points(scene)[:, :2]
    min_corner = xy_points.min(axis=0)
    scene_extent = np.ptp(xy_points, axis=0).max() or 1.0
    span = min(span, scene_extent) or min(
        _SPAN_IN_POINT_SPACINGS * evaluation.get_point_spacing(), _MAX_SPAN_FRACTION * scene_extent
    )
    cell_size = max(span / _CELLS_PER_SPAN, scene_extent / _MAX_CELLS_PER_SIDE)
    grid_shape = np.maximum(np.ceil(np.ptp(xy_points, axis=0) / cell_size).astype(int), 1)
    is_scored = sample_strided(evaluation.get_subset_mask(), _MAX_SAMPLE_SIZE)
    cell_coordinates = (
        sample_strided(scene.require_points(), _MAX_SAMPLE_SIZE)[is_scored, :2] - min_corner
    ) // cell_size
    point_cell_indices = np.ravel_multi_index(
        cell_coordinates.clip(0, grid_shape - 1).astype(int).T, grid_shape
    )

    def sum_per_cell(weights: Array | None) -> Array:
        return (
            np.bincount(point_cell_indices, weights, grid_shape.prod())
            .reshape(grid_shape)
            .astype(float)
        )

    truth_classes = sample_strided(scene.truth, _MAX_SAMPLE_SIZE)[is_scored]
    error_counts = np.array(
        [
            sum_per_cell(
                sample_strided(scene.classes(model_name), _MAX_SAMPLE_SIZE)[is_scored]
                != truth_classes
            )
            for model_name in model_names
        ]
    )
    point_counts = sum_per_cell(None)
    occupancy = _compute_window_mean(point_counts > 0, _CELLS_PER_SPAN)
    is_candidate = (occupancy >= _MIN_RELATIVE_OCCUPANCY * occupancy.max()) & (point_counts > 0)
    candidate_cells = np.argwhere(is_candidate)
    window_error_counts = np.transpose(
        [
            _compute_window_mean(model_error_counts, _CENTER_CELLS_PER_SIDE)[is_candidate]
            for model_error_counts in error_counts
        ]
    )
    error_rates = (
        window_error_counts
        / _compute_window_mean(point_counts, _CENTER_CELLS_PER_SIDE)[is_candidate, None]
    )

    def compute_cell_centers(grid_coordinates: Array) -> Array:
        return min_corner + (grid_coordinates + 0.5) * cell_size

    disagreement_peaks = compute_cell_centers(
        _find_peak_cells(np.ptp(error_counts, axis=0), candidate_cells)
    )
    error_peaks = compute_cell_centers(_find_peak_cells(error_counts.sum(axis=0), candidate_cells))
    return ViewpointCandidates(
        scene.name,
        span,
        compute_cell_centers(candidate_cells),
        error_rates,
        disagreement_peaks,
        error_peaks,
    )


def propose_viewpoint(
    rule_name: str,
    candidates_by_scene: Sequence[ViewpointCandidates],
    previous_proposals: Iterable[ViewpointProposal],
) -> ViewpointProposal:
    """Return the best candidate by `rule_name`, among those that overlap previous ones least."""
    proposals = list(previous_proposals)
    clearances = np.concatenate(
        [
            _compute_clearances(scene_candidates, proposals)
            for scene_candidates in candidates_by_scene
        ]
    )
    error_rates = np.concatenate(
        [scene_candidates.error_rates for scene_candidates in candidates_by_scene]
    )
    mean_error_rates = error_rates.mean(axis=1)
    scores_by_rule = {
        "differ": np.ptp(error_rates, axis=1),
        "worst": mean_error_rates,
        "typical": -np.abs(mean_error_rates - np.median(mean_error_rates)),
    }
    has_max_clearance = clearances >= clearances.max() - 1e-9
    best_index = int(np.where(has_max_clearance, scores_by_rule[rule_name], -np.inf).argmax())
    for scene_candidates in candidates_by_scene:
        if best_index < len(scene_candidates.centers):
            break
        best_index -= len(scene_candidates.centers)
    inset_centers = (
        scene_candidates.disagreement_peaks
        if rule_name == "differ"
        else scene_candidates.error_peaks
    )
    return ViewpointProposal(
        scene_candidates.scene_name,
        scene_candidates.centers[best_index],
        scene_candidates.span,
        inset_centers[best_index],
    )


def _compute_clearances(
    scene_candidates: ViewpointCandidates, previous_proposals: Sequence[ViewpointProposal]
) -> Array:
    """Return each candidate's distance to the nearest previous proposal, in spans.

    The distance is clipped to 1, which means no overlap.
    """
    clearances = np.ones(len(scene_candidates.centers))
    for proposal in previous_proposals:
        if proposal.scene_name == scene_candidates.scene_name:
            distances = (
                np.abs(scene_candidates.centers - proposal.center).max(axis=1)
                / scene_candidates.span
            )
            clearances = np.minimum(clearances, distances)
    return clearances


def _compute_window_mean(cell_values: Array, window_size: int) -> Array:
    return uniform_filter(cell_values.astype(float), window_size, mode="constant")


def _find_peak_cells(cell_values: Array, cell_coordinates: Array) -> Array:
    """Return the cell with the maximum value around each given cell; the nearest wins ties."""
    radius_cells = _CENTER_CELLS_PER_SIDE // 2
    neighbor_offsets = (
        np.argwhere(np.ones((_CENTER_CELLS_PER_SIDE, _CENTER_CELLS_PER_SIDE))) - radius_cells
    )
    neighbor_offsets = neighbor_offsets[
        np.argsort(np.abs(neighbor_offsets).sum(axis=1), kind="stable")
    ]
    padded_values = np.pad(cell_values, radius_cells, constant_values=-1)
    neighbor_values = np.array(
        [
            padded_values[tuple((cell_coordinates + neighbor_offset + radius_cells).T)]
            for neighbor_offset in neighbor_offsets
        ]
    )
    return cell_coordinates + neighbor_offsets[neighbor_values.argmax(axis=0)]
