"""Tests for predictions on a subset, a downsampled cloud, a voxel grid or a mesh."""

import numpy as np
import pytest
from helpers.six_class_scene import (
    POINTS,
    PREDICTION,
    TRUTH,
    parse_suggested_options,
    score_with_suggested_options,
)
from helpers.synthetic_data import write_las_file, write_npy_file, write_ply_file
from scipy.spatial import KDTree

DENSE_POINTS = np.random.default_rng(0).uniform(0, (60, 60, 1.5), (12_000, 3))
PATCH_LABELS = (1 + (DENSE_POINTS[:, 0] // 13 + DENSE_POINTS[:, 1] // 17) % 3).astype("u1")


@pytest.mark.parametrize("unlabeled_width", [5, 20, 45])
def test_score_accepts_prediction_without_unlabeled_points(cli, unlabeled_width):
    is_labeled = POINTS[:, 1] > unlabeled_width
    write_ply_file("t.ply", POINTS, label=TRUTH * is_labeled)
    write_ply_file("m.ply", POINTS[is_labeled], label=PREDICTION[is_labeled])
    results = cli.run_score("t.ply m.ply --labels dales")
    assert results.value("accuracy") == (PREDICTION == TRUTH)[is_labeled].mean()
    assert not any(
        "nearest neighbor" in note and "maximum 0 m" not in note for note in results.notes
    )
    assert "--match-radius" in cli.capture_error("score t.ply m.ply --ignore none")


def test_score_matches_labeled_outlier_despite_unlabeled_gap(cli):
    label_ids = TRUTH * (POINTS[:, 1] > 30)
    write_ply_file("t.ply", np.r_[POINTS, [[0, 99, 0]]], label=np.uint8([*label_ids, 1]))
    write_ply_file("m.ply", POINTS[label_ids > 0], label=label_ids[label_ids > 0])
    assert cli.run_score("t.ply m.ply --labels dales").value("accuracy") == 1


def test_score_measures_gap_as_fraction_of_labeled_points(cli):
    is_labeled = POINTS[:, 1] > 55
    write_ply_file("t.ply", POINTS, label=TRUTH * is_labeled)
    is_predicted = ~is_labeled | (POINTS[:, 0] < 50)
    is_predicted &= (POINTS[:, 1] < 52) | (POINTS[:, 0] < 50)
    write_ply_file("m.ply", POINTS[is_predicted], label=TRUTH[is_predicted])
    assert "have no predicted point within" in cli.capture_error("score t.ply m.ply --labels dales")


def test_score_pairs_duplicate_points_when_unlabeled_points_are_omitted(cli):
    points = np.repeat(POINTS, 2, axis=0)
    label_ids = np.tile(np.uint8([1, 2]), len(POINTS)) * (points[:, 1] > 20)
    write_ply_file("t.ply", points, label=label_ids)
    write_ply_file("m.ply", points[label_ids > 0], label=label_ids[label_ids > 0])
    assert cli.run_score("t.ply m.ply --labels dales").value("accuracy") == 1


def downsample_cloud(downsampling_method, voxel_size=2):
    """Return one point and label per voxel of DENSE_POINTS, positioned by `downsampling_method`."""
    voxel_coordinates, first_rows, voxel_indices = np.unique(
        DENSE_POINTS // voxel_size, axis=0, return_index=True, return_inverse=True
    )
    centroids = np.column_stack(
        [
            np.bincount(voxel_indices, axis_values) / np.bincount(voxel_indices)
            for axis_values in DENSE_POINTS.T
        ]
    )
    points = {
        "center": (voxel_coordinates + 0.5) * voxel_size,
        "corner": voxel_coordinates * voxel_size,
        "mean": centroids,
        "sample": DENSE_POINTS[first_rows],
    }[downsampling_method]
    return points, PATCH_LABELS[first_rows]


@pytest.mark.parametrize("downsampling_method", ["center", "corner", "mean", "sample"])
def test_score_accepts_aligned_coarse_prediction(cli, downsampling_method):
    points, label_ids = downsample_cloud(downsampling_method)
    write_ply_file("t.ply", DENSE_POINTS, label=PATCH_LABELS)
    write_ply_file("m.ply", points, label=label_ids)
    expected_accuracy = (label_ids[KDTree(points).query(DENSE_POINTS)[1]] == PATCH_LABELS).mean()
    assert cli.run_score("t.ply m.ply").value("accuracy") == pytest.approx(expected_accuracy)


@pytest.mark.parametrize("shift", [(4, 0, 0), (0, -4, 0), (-4, 4, 0)])
@pytest.mark.parametrize("downsampling_method", ["center", "mean", "sample"])
def test_score_rejects_coarse_prediction_shifted_along_surface(cli, downsampling_method, shift):
    points, label_ids = downsample_cloud(downsampling_method)
    write_ply_file("t.ply", DENSE_POINTS, label=PATCH_LABELS)
    write_ply_file("m.ply", points + shift, label=label_ids)
    suggested_options = parse_suggested_options(cli.capture_error("score t.ply m.ply"))
    suggested_shift = np.array(suggested_options.partition("=")[2].split(","), float)
    assert np.abs(suggested_shift + shift).max() < 0.5
    assert cli.run_score(f"t.ply m.ply {suggested_options}").value("accuracy") > 0.88


def test_score_accepts_overlapping_window_of_equal_size(cli):
    points, label_ids = downsample_cloud("center")
    is_in_truth, is_in_prediction = DENSE_POINTS[:, 0] < 54, points[:, 0] > 6
    write_ply_file("t.ply", DENSE_POINTS[is_in_truth], label=PATCH_LABELS[is_in_truth])
    write_ply_file("m.ply", points[is_in_prediction], label=label_ids[is_in_prediction])
    assert cli.run_score("t.ply m.ply --match-radius 2").value("accuracy") > 0.8


def make_occupancy_grids(has_extra_voxels):
    """Return ground-truth and predicted label grids, in which 0 is an empty voxel."""
    truth_grid = np.zeros((20, 20, 6), "u1")
    truth_grid[:, :, 0], truth_grid[3:9, 3:9, 1:3], truth_grid[15:, :, 1:] = 1, 2, 3
    predicted_grid = truth_grid * (np.random.default_rng(0).random(truth_grid.shape) < 0.7)
    predicted_grid[10:13, 10:15, 2:4] = 3 * has_extra_voxels
    return truth_grid, predicted_grid


def write_voxel_lists(truth_grid, predicted_grid, voxel_size, origin=0):
    for path, label_grid in ("t.ply", truth_grid), ("m.ply", predicted_grid):
        points = (np.argwhere(label_grid) * voxel_size + origin).astype("f4")
        write_ply_file(path, points, label=label_grid[label_grid > 0])


@pytest.mark.parametrize(
    ("voxel_size", "origin", "has_extra_voxels"), [(1, 0, True), (1, 0, False), (0.4, -39.8, True)]
)
def test_score_rejects_different_voxel_lists(cli, voxel_size, origin, has_extra_voxels):
    truth_grid, predicted_grid = make_occupancy_grids(has_extra_voxels)
    write_voxel_lists(truth_grid, predicted_grid, voxel_size, origin)
    missing_voxel_count = ((truth_grid > 0) & (predicted_grid == 0)).sum()
    count_text = f"({30 * has_extra_voxels} extra, {missing_voxel_count} missing)"
    assert count_text in cli.capture_error("score t.ply m.ply")
    expected_accuracy = (predicted_grid == truth_grid)[truth_grid > 0].mean()
    assert score_with_suggested_options(cli, "t.ply m.ply").value("accuracy") == pytest.approx(
        expected_accuracy
    )


def test_score_counts_extra_voxels_of_full_grids(cli):
    truth_grid, predicted_grid = make_occupancy_grids(True)
    write_npy_file("t.npy", truth_grid.ravel())
    write_npy_file("m.npy", predicted_grid.ravel())
    expected_iou = ((truth_grid == 3) & (predicted_grid == 3)).sum() / (
        (truth_grid == 3) | (predicted_grid == 3)
    ).sum()
    assert cli.run_score("t.npy m.npy").value("iou", cls=3) == pytest.approx(expected_iou)


def test_score_accepts_subsample_of_voxelized_metric_cloud(cli):
    write_voxel_lists(*make_occupancy_grids(False), 0.05)
    assert cli.run_score("t.ply m.ply").value("accuracy") > 0.9


# The nearest vertex to the large triangle's centroid belongs to the small triangles above it.
VERTICES = np.array(
    [[0, 0, 0], [30, 0, 0], [0, 30, 0], [11, 10, 1], [10, 11, 1], [10, 10, 2], [11, 11, 2.0]]
)
FACES = [[0, 1, 2], [3, 4, 5], [3, 4, 6]]
VERTEX_LABELS = np.uint8([1, 1, 1, 2, 2, 2, 2])
FACE_LABELS = np.uint8([1, 2, 2])


@pytest.mark.parametrize("points_option", ["", "--points m=t.ply"])
def test_score_transfers_vertex_prediction_to_faces(cli, points_option):
    write_ply_file("t.ply", VERTICES, FACES, {"label": FACE_LABELS})
    write_npy_file("m.npy", VERTEX_LABELS)
    assert cli.run_score(f"t.ply m.npy {points_option}").value("accuracy") == 1


def test_score_transfers_face_prediction_to_vertices(cli):
    write_ply_file("t.ply", VERTICES, FACES, label=VERTEX_LABELS)
    write_npy_file("m.npy", FACE_LABELS)
    assert cli.run_score("t.ply m.npy").value("accuracy") == 1
    write_npy_file("m.npy", VERTEX_LABELS[:5])
    assert "has 5 labels, expected 7 (one per point" in cli.capture_error("score t.ply m.npy")


@pytest.mark.parametrize(
    "instance_options",
    ["--instances treeID", "--instances truth=t.las:treeID --instances m=m.las:treeID"],
)
def test_score_does_not_report_instance_field_as_prediction(cli, instance_options):
    classification = np.where(TRUTH > 1, 5, 2)
    write_las_file("t.las", POINTS, classification, treeID=TRUTH - 1)
    write_las_file("m.las", POINTS, classification, treeID=np.uint8([0, 0, 5, 1, 2, 3, 4])[TRUTH])
    results = cli.run_score(f"t.las m.las {instance_options} --instance-zero none")
    assert results.value("instance_miou") == 1
