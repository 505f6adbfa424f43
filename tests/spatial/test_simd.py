"""Tests that the SIMD intrinsics match NumPy."""

import numba
import numpy as np
import pytest

from segviz.spatial.neighbors import simd
from segviz.spatial.neighbors.simd import BEST_DISTANCE_ROW, BEST_INDEX_ROW, LANE_COUNT


@numba.njit
def run_leaf_intrinsics(
    query_packet, points, point_order, first_position, last_position, min_squared_distance
):
    simd.update_nearest_points(
        query_packet, points, point_order, first_position, last_position, min_squared_distance
    )
    return simd.compute_leaf_box(points, point_order, first_position, last_position)


@numba.njit
def run_box_intrinsics(lane_array, first_row, query_box, squared_distance_limit):
    return simd.find_boxes_in_radius(
        lane_array, first_row, 3, query_box, squared_distance_limit
    ), simd.compute_enclosing_box(lane_array, first_row, 3)


@numba.njit
def run_comparison_intrinsics(lane_array, row, other_lane_array):
    return simd.compare_less_than(lane_array, row, other_lane_array, 0), simd.compute_row_max(
        lane_array, row
    )


def to_bitmask(lane_flags):
    return sum(1 << lane for lane in np.flatnonzero(lane_flags).tolist())


@pytest.fixture(params=range(10))
def rng(request):
    return np.random.default_rng(request.param)


def generate_small_integers(rng, *shape):
    """Return floats with few distinct values, so that ties are common and sums are exact."""
    return rng.integers(0, 4, shape).astype(float)


@pytest.mark.parametrize("min_squared_distance", [-1.0, 0.0])
def test_update_nearest_points_matches_numpy(rng, min_squared_distance):
    query_packet = np.vstack(
        [generate_small_integers(rng, 3, LANE_COUNT), np.full((2, LANE_COUNT), [[2.0], [-1]])]
    )
    points = generate_small_integers(rng, 30, 3)
    point_order = rng.permutation(30).astype(np.uint32)
    leaf_point_indices = point_order[5:12]
    squared_distances = ((query_packet[:3].T[:, None] - points[leaf_point_indices]) ** 2).sum(
        axis=2
    )
    squared_distances[squared_distances <= min_squared_distance] = np.inf
    leaf_box = run_leaf_intrinsics(query_packet, points, point_order, 5, 11, min_squared_distance)
    assert leaf_box == (
        *points[leaf_point_indices].min(axis=0),
        *points[leaf_point_indices].max(axis=0),
    )
    assert (
        query_packet[BEST_DISTANCE_ROW].tolist()
        == squared_distances.min(axis=1).clip(max=2).tolist()
    )
    nearest_indices = leaf_point_indices[squared_distances.argmin(axis=1)].astype(int)
    assert (
        query_packet[BEST_INDEX_ROW].tolist()
        == np.where(squared_distances.min(axis=1) < 2, nearest_indices, -1).tolist()
    )


def test_find_boxes_in_radius_matches_numpy(rng):
    min_corners = generate_small_integers(rng, 3, LANE_COUNT)
    max_corners = min_corners + generate_small_integers(rng, 3, LANE_COUNT)
    query_min_corner = 2 * generate_small_integers(rng, 3)
    squared_distances = (
        np.maximum(min_corners.T - (query_min_corner + 1), query_min_corner - max_corners.T).clip(0)
        ** 2
    ).sum(axis=1)
    lane_mask, enclosing_box = run_box_intrinsics(
        np.vstack([np.zeros(LANE_COUNT), min_corners, max_corners]),
        1,
        (*query_min_corner, *query_min_corner + 1),
        5.0,
    )
    assert lane_mask == to_bitmask(squared_distances < 5)
    assert enclosing_box == (*min_corners.min(axis=1), *max_corners.max(axis=1))


def test_compare_less_than_and_row_max_match_numpy(rng):
    lane_array = generate_small_integers(rng, 3, LANE_COUNT)
    lane_mask, row_max = run_comparison_intrinsics(lane_array, 1, lane_array[2:])
    assert lane_mask == to_bitmask(lane_array[1] < lane_array[2])
    assert row_max == lane_array[1].max()
