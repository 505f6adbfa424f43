"""The kinds of error, on a scene with injected errors and compared with brute force."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    compute_pairwise_distances,
    list_metric_point_indices,
    make_grid_points,
)
from scipy.sparse.csgraph import connected_components

import segviz

ERROR_KINDS = ("boundary", "part", "object")
GROUND, HOUSE = 1, 2


def make_scene_with_injected_errors():
    """Return a scene, and the mask of each error that was injected into its prediction.

    The errors are an edge and an interior patch of a house, a missed shed, a ghost object, and a
    missed object below the minimum size.
    """
    points = make_grid_points(80) * (1, 1, 0)
    x, y, _ = points.T

    def select_square(min_x, min_y, side_length):
        return (x >= min_x) & (x < min_x + side_length) & (y >= min_y) & (y < min_y + side_length)

    error_masks = {
        "edge": select_square(2, 2, 10) & (x == 2),
        "patch": select_square(6, 6, 2),
        "shed": select_square(20, 2, 4),
        "ghost": select_square(20, 20, 5),
        "small_object": select_square(32, 32, 1.5),
    }
    truth = np.where(
        select_square(2, 2, 10) | error_masks["shed"] | error_masks["small_object"], HOUSE, GROUND
    )
    prediction = np.where(np.any(list(error_masks.values()), axis=0), 3 - truth, truth)
    return segviz.Scene(points, truth, {"net": prediction}, ABC_LABELS), error_masks


def test_error_kinds_classify_injected_errors():
    scene, error_masks = make_scene_with_injected_errors()
    results = segviz.score(
        scene, metrics=["iou", "error-kinds"], options={"error-kinds": {"cell": 0.5}}
    )

    union_count = 400 + 64 + 9 + 100
    loss_counts = [
        union_count * results.value(f"{error_kind}_loss", cls="B") for error_kind in ERROR_KINDS
    ]
    # the points next to ground in the house, the shed and the small object
    boundary_count = 20 + 28 + 8
    assert loss_counts == pytest.approx([boundary_count, 16 + 1, 36 + 100])
    object_counts = [
        results.value(metric_name, cls="B")
        for metric_name in ("objects", "missed_objects", "ghost_objects")
    ]
    assert object_counts == [2, 1, 1]
    object_rows = results.array("lost_objects")
    assert object_rows[:, -2:].tolist() == [[1, 100], [0, 64]]

    def list_selected_indices(metric_name, metric_cell):
        return list_metric_point_indices(scene, "error-kinds", metric_name, "net", metric_cell)

    assert (
        list_selected_indices("missed_objects", (1,))
        == np.flatnonzero(error_masks["shed"]).tolist()
    )
    assert (
        list_selected_indices("ghost_objects", (1,))
        == np.flatnonzero(error_masks["ghost"]).tolist()
    )
    assert list_selected_indices(
        "lost_objects", (1, int(object_rows[0, 2]))
    ) == list_selected_indices("ghost_objects", (1,))
    assert len(list_selected_indices("part_loss", (1,))) == 17


def label_connected_components(points, class_ids, voxel_size):
    voxel_coordinates = np.floor(points / voxel_size)
    adjacency_matrix = (np.abs(voxel_coordinates[:, None] - voxel_coordinates).max(axis=2) <= 1) & (
        class_ids[:, None] == class_ids
    )
    return connected_components(adjacency_matrix)[1]


@pytest.mark.parametrize("seed", range(6))
def test_error_kind_losses_equal_brute_force_and_sum_to_iou_loss(seed):
    rng = np.random.default_rng(seed)
    cluster_centers = rng.uniform(-15, 15, (25, 3)) * (1, 1, 0.1)
    cluster_ids = rng.integers(0, 25, 700)
    points = cluster_centers[cluster_ids] + rng.normal(0, 0.5, (700, 3))
    points[0] = 1e9 if seed == 5 else points[0]
    true_classes = rng.integers(1, 4, 25)
    truth = true_classes[cluster_ids]
    prediction = add_label_noise(
        add_label_noise(true_classes, 0.4, seed)[cluster_ids],
        0.05,
        seed,
        candidate_ids=(0, 1, 2, 3),
    )
    instances = {"truth": np.where(cluster_ids < 10, cluster_ids, -1)} if seed % 2 else {}
    scene = segviz.Scene(points, truth, {"net": prediction}, ABC_LABELS, instances=instances)
    options = {"error-kinds": {"smallest": 10}, "boundary": {"radius": 1.5}}
    results = segviz.score(scene, metrics=["iou", "error-kinds"], options=options, trust="net")

    is_error = truth != prediction
    is_boundary = (
        np.where(
            prediction[:, None] == truth, compute_pairwise_distances(points, points), np.inf
        ).min(1)
        <= 1.5
    )

    def select_unmatched_objects(object_ids):
        object_sizes = np.bincount(object_ids)
        return ((object_sizes >= 10) & (np.bincount(object_ids, ~is_error) < 0.1 * object_sizes))[
            object_ids
        ]

    has_instance_id = (cluster_ids < 10) & bool(instances)
    true_object_ids = np.where(
        has_instance_id,
        1000 + cluster_ids,
        label_connected_components(points, np.where(has_instance_id, 0, truth), 0.5),
    )
    with np.errstate(invalid="ignore"):
        is_missed = select_unmatched_objects(true_object_ids)
    is_ghost = select_unmatched_objects(label_connected_components(points, prediction, 0.5))
    for class_id in (1, 2, 3):
        is_false_negative = is_error & (truth == class_id)
        is_false_positive = is_error & (prediction == class_id)
        union_count = ((truth == class_id) | (prediction == class_id)).sum()
        is_object_error = (
            is_false_negative & is_missed | is_false_positive & is_ghost
        ) & ~is_boundary
        expected_counts = [
            ((is_false_negative | is_false_positive) & is_boundary).sum(),
            ((is_false_negative | is_false_positive) & ~is_boundary & ~is_object_error).sum(),
            is_object_error.sum(),
        ]
        actual_losses = [
            results.value(f"{error_kind}_loss", cls=class_id) for error_kind in ERROR_KINDS
        ]
        assert actual_losses == pytest.approx(np.divide(expected_counts, union_count))
        assert sum(actual_losses) + results.value("iou", cls=class_id) == pytest.approx(1)
        assert results.value("missed_objects", cls=class_id) == len(
            set(true_object_ids[is_missed & (truth == class_id)])
        )


def test_tau_sensitivity_equals_mmde_at_each_factor():
    scene, _ = make_scene_with_injected_errors()
    results = segviz.score(scene, metrics=["distance", "tau-sensitivity"])
    tau_factors = results.metrics["mmde_by_tau"].x
    expected_mmde = [
        segviz.score(scene, tau=tau_factor).value("mmde") for tau_factor in tau_factors
    ]
    np.testing.assert_allclose(results.array("mmde_by_tau"), expected_mmde)
    distance_results = segviz.score(scene, metrics="distance")
    for metric_name in ("mde", "rho", "mu", "distance_histogram"):
        np.testing.assert_allclose(results.array(metric_name), distance_results.array(metric_name))
