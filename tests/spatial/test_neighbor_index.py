"""Tests that neighbor queries match brute force and SciPy's k-d tree."""

import numpy as np
import pytest
from helpers.synthetic_data import compute_pairwise_distances
from scipy.spatial import cKDTree

from segviz import NeighbourIndex

POINT_DISTRIBUTIONS = {
    "uniform": lambda points: points,
    "flat": lambda points: points * (1, 1, 0),
    "line": lambda points: points * (0, 0, 1),
    "duplicates": lambda points: (points / 5).round(),
    "coincident": lambda points: points * 0,
    "utm": lambda points: points.round(2) + np.array([627285, 4841948, 100]),
    "outlier": lambda points: np.vstack([points[1:], [1e6, 0, 0]]),
    "nested": lambda points: points * 10.0 ** -(np.arange(len(points)) % 9)[:, None],
}


@pytest.mark.parametrize("distribution", POINT_DISTRIBUTIONS)
@pytest.mark.parametrize("seed", range(4))
def test_nearest_equals_brute_force(distribution, seed):
    rng = np.random.default_rng(seed)
    points = POINT_DISTRIBUTIONS[distribution](rng.uniform(0, 20, (rng.integers(1, 3000), 3)))
    # group 3 is empty, and 4 is excluded
    group_ids = rng.choice([0, 1, 4], len(points), p=[0.7, 0.2, 0.1])
    group_ids[0] = 2  # a single point
    query_points = points[rng.integers(len(points), size=300)] + rng.normal(0, 1, (300, 3)) * (
        seed > 0
    )
    query_group_ids = rng.integers(0, 5, 300)
    max_distances = np.array([0.7, np.inf, 30, 5])

    neighbors = NeighbourIndex(points, group_ids, 4).nearest(
        query_points, query_group_ids, max_distances
    )

    distance_matrix = np.where(
        (query_group_ids[:, None] == group_ids) & (group_ids < 4),
        compute_pairwise_distances(query_points, points),
        np.inf,
    )
    expected_distances = distance_matrix.min(axis=1)
    expected_distances[expected_distances > np.append(max_distances, 0)[query_group_ids]] = np.inf
    np.testing.assert_allclose(neighbors.distance, expected_distances, 1e-14)
    has_neighbor = neighbors.where >= 0
    assert (has_neighbor == (expected_distances < np.inf)).all()
    np.testing.assert_allclose(
        distance_matrix[has_neighbor, neighbors.where[has_neighbor]],
        expected_distances[has_neighbor],
        1e-14,
    )


@pytest.mark.parametrize("distribution", ["uniform", "outlier", "nested"])
def test_nearest_matches_kdtree_on_large_multithreaded_input(distribution):
    rng = np.random.default_rng(1)
    points = POINT_DISTRIBUTIONS[distribution](rng.uniform(0, 100, (600_000, 3)))
    query_points = points[::20] * rng.uniform(0.9, 1.1, (30_000, 3))
    expected_distances = cKDTree(points, balanced_tree=False).query(query_points)[0]
    np.testing.assert_allclose(
        NeighbourIndex(points).nearest(query_points).distance, expected_distances, 1e-12
    )


def test_nearest_includes_point_exactly_at_limit():
    assert NeighbourIndex([[0, 0, 0]]).nearest([[3, 4, 0]], limit=5).distance == 5


def test_nearest_returns_no_match_for_nan_or_empty_input():
    points = np.array([[np.nan, 0, 0], [1, 0, 0]])
    assert NeighbourIndex(points).nearest(points).where.tolist() == [-1, 1]
    assert NeighbourIndex(points[:0]).nearest(points).where.tolist() == [-1, -1]
    assert len(NeighbourIndex(points).nearest(points[:0]).where) == 0


def test_neighbor_index_rejects_out_of_range_groups():
    with pytest.raises(ValueError, match="values from 3 to 3, expected values from 0 to 2"):
        NeighbourIndex(np.zeros((1, 3)), [3], 2)


def test_neighbor_index_rejects_groups_of_wrong_length():
    with pytest.raises(ValueError, match=r"groups has shape \(2,\), expected \(1,\)"):
        NeighbourIndex(np.zeros((1, 3)), [0, 0], 2)


def test_nearest_breaks_ties_independently_of_thread_count(monkeypatch):
    points = np.indices((300, 300, 1)).reshape(3, -1).T
    indices_per_run = []
    for thread_count in (1, 5):
        monkeypatch.setattr(
            "segviz.utils.concurrency.get_thread_count",
            lambda thread_count=thread_count: thread_count,
        )
        indices_per_run.append(NeighbourIndex(points).nearest(points + 0.5).where)
    assert (indices_per_run[0] == indices_per_run[1]).all()


@pytest.mark.parametrize("seed", range(8))
def test_other_group_queries_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    points = rng.integers(0, (60, 60, 1 + seed), (2000, 3)).astype(float)
    group_ids = np.where(rng.random(2000) < 0.02, rng.integers(0, 6, 2000), points[:, 0] // 20)
    max_distance = [0, 1, 5, np.inf][seed % 4]
    is_indexed = group_ids < 5
    is_other_group = (group_ids[:, None] != group_ids) & is_indexed[:, None] & is_indexed
    distance_matrix = compute_pairwise_distances(points, points)
    expected_distances = np.where(
        (distance_matrix <= max_distance) & is_other_group, distance_matrix, np.inf
    ).min(axis=1)
    neighbor_index = NeighbourIndex(points, group_ids.astype(int), 5)
    assert (
        neighbor_index.find_boundary_points(max_distance).tolist()
        == (expected_distances < np.inf).tolist()
    )
    np.testing.assert_allclose(
        neighbor_index.distance_to_other_groups(max_distance), expected_distances, 1e-12
    )
