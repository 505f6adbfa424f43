"""Tests for predictions whose points are reordered, transformed or in a separate file."""

import numpy as np
import pytest
from helpers.synthetic_data import (
    add_label_noise,
    assert_same_scores,
    make_grid_points,
    make_stripe_labels,
    write_las_file,
    write_npy_file,
    write_ply_file,
)
from scipy.spatial.transform import Rotation

POINTS = make_grid_points(30)
TRUTH = make_stripe_labels(POINTS)
PREDICTION = add_label_noise(TRUTH, 0.3)


@pytest.mark.parametrize(
    "write_prediction",
    [
        write_las_file,
        lambda path, points, ids: write_ply_file(path[:-3] + "ply", points, label=ids),
    ],
)
@pytest.mark.parametrize("first_shuffled_row", [0, 35_000])
def test_score_is_independent_of_prediction_row_order(cli, write_prediction, first_shuffled_row):
    points = make_grid_points(200)
    prediction = add_label_noise(make_stripe_labels(points), 0.3)
    row_order = np.arange(len(points))
    np.random.default_rng(0).shuffle(row_order[first_shuffled_row:])
    write_las_file("truth/a.las", points, make_stripe_labels(points))
    write_npy_file("plain/a.npy", prediction)
    write_prediction("mixed/a.las", points[row_order], prediction[row_order])
    assert_same_scores(cli.run_score("truth m=plain"), cli.run_score("truth m=mixed"))


def test_score_preserves_labels_of_coincident_points(cli):
    points = np.repeat(POINTS, 2, axis=0)
    row_order = np.roll(np.arange(1800), 100)
    truth = np.tile(np.uint8([1, 2]), 900)
    write_ply_file("t.ply", points, label=truth)
    write_ply_file("m.ply", points[row_order], label=truth[row_order])
    assert cli.run_score("t.ply m.ply").value("accuracy") == 1


def test_score_aligns_other_coordinate_frame_with_transform_and_icp(cli):
    points = np.random.default_rng(0).uniform(0, (15, 15, 0), (20_000, 3))
    points[:, 2] = 2 * np.sin(points[:, 0]) * np.cos(points[:, 1] / 2)
    transform_matrix = np.eye(4)
    transform_matrix[:3] = np.c_[Rotation.from_euler("z", 40, True).as_matrix(), [100, 5, 2]]
    write_ply_file("t.ply", points, label=make_stripe_labels(points))
    transformed_points = (points - transform_matrix[:3, 3]) @ transform_matrix[:3, :3]
    write_ply_file("m.ply", transformed_points, label=make_stripe_labels(points))
    assert cli.run_score("t.ply m.ply").value("accuracy") == 1  # the rows are in the same order
    write_ply_file("m.ply", transformed_points[::-1], label=make_stripe_labels(points)[::-1])
    assert "--transform" in cli.capture_error("score t.ply m.ply")
    np.savetxt("exact.txt", transform_matrix)
    assert cli.run_score("t.ply m.ply --transform m=exact.txt").value("accuracy") == 1
    transform_matrix[0, 3] += 0.15
    np.savetxt("rough.txt", transform_matrix)
    assert "--icp m" in cli.capture_error("score t.ply m.ply --transform m=rough.txt")
    assert cli.run_score("t.ply m.ply --transform m=rough.txt --icp m").value("accuracy") > 0.999


def test_points_option_reads_coordinates_from_separate_file(cli):
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_npy_file("t.npy", TRUTH)
    write_npy_file("xyz.npy", POINTS)
    write_npy_file("m.npy", PREDICTION)
    assert_same_scores(cli.run_score("t.ply m.npy"), cli.run_score("t.npy m.npy --points xyz.npy"))
    assert "mmde" not in cli.run_score("t.npy m.npy").metrics
    assert "--points" in cli("score t.npy m.npy --metrics distance", status=1).stderr
