"""Tests that single-linkage clustering matches SciPy's connected components."""

import numpy as np
import pytest
from helpers.synthetic_data import compute_pairwise_distances
from scipy.sparse.csgraph import connected_components

from segviz.spatial.single_linkage_clustering import cluster_points


@pytest.mark.parametrize("seed", range(12))
def test_cluster_points_equals_scipy_connected_components(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(0, rng.uniform(0.5, 8), (700, 3)) * (1, 1, seed % 3)
    points[0] += 1e7 * (seed % 2)
    group_ids = rng.integers(0, 3, 700)
    link_distance = rng.uniform(0.03, 0.7)
    adjacency_matrix = (compute_pairwise_distances(points, points) <= link_distance) & (
        group_ids[:, None] == group_ids
    )
    expected_cluster_ids = connected_components(adjacency_matrix)[1]
    cluster_ids = cluster_points(points, group_ids, link_distance)
    assert (
        (cluster_ids[:, None] == cluster_ids)
        == (expected_cluster_ids[:, None] == expected_cluster_ids)
    ).all()


@pytest.mark.parametrize("seed", range(8))
def test_cluster_points_separates_nearly_touching_dense_blobs(seed):
    """Entire leaves and nodes are then single clusters, which the traversal skips."""
    rng = np.random.default_rng(seed)
    blob_centers = rng.uniform(0, 4, (12, 3)) * (1, 1, 0.2)
    blob_ids = rng.choice(12, 3000, p=rng.dirichlet(np.full(12, 0.4)))
    points = (
        blob_centers[blob_ids]
        + rng.normal(size=(3000, 3)) * rng.choice([0, 0.01, 0.2], 12)[blob_ids, None]
    )
    link_distance = rng.uniform(0.1, 0.9)
    expected_cluster_ids = connected_components(
        compute_pairwise_distances(points, points) <= link_distance
    )[1]
    assert (
        cluster_points(points, np.zeros(3000, int), link_distance).tolist()
        == expected_cluster_ids.tolist()
    )


def test_cluster_points_excludes_points_of_last_group():
    points = np.array([[0, 0, 0], [np.nan, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 0]])
    assert cluster_points(points, np.array([0, 1, 1, 0, 0]), 1.0, 1).tolist() == [0, -1, -1, 1, 1]
    assert cluster_points(points, np.ones(5, int), 1.0, 1).tolist() == [-1] * 5
    assert not len(cluster_points(points[:0], np.zeros(0, int), 1.0))


@pytest.mark.parametrize("seed", range(3))
def test_cluster_points_links_blobs_that_fill_entire_bvh_nodes(seed):
    rng = np.random.default_rng(seed)
    blob_centers = rng.uniform(0, 5, (9, 3)) * (1, 1, 0)
    blob_ids = rng.integers(0, 9, 120_000)
    points = blob_centers[blob_ids] + rng.uniform(0, 1e-6, (len(blob_ids), 3))
    expected_cluster_ids = connected_components(
        compute_pairwise_distances(blob_centers, blob_centers) <= 1.2
    )[1][blob_ids]
    cluster_ids = cluster_points(points, np.zeros(len(points), int), 1.2)
    assert len(set(cluster_ids)) == len(set(expected_cluster_ids))
    assert len(set(zip(cluster_ids, expected_cluster_ids, strict=True))) == len(
        set(expected_cluster_ids)
    )
