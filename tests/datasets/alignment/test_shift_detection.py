"""Tests for predictions that are shifted and cropped, or shifted by whole voxels.

All scenes are synthetic.
"""

import numpy as np
import pytest
from helpers.six_class_scene import (
    parse_suggested_options,
    score_with_suggested_options,
    simulate_prediction,
)
from helpers.synthetic_data import write_ply_file
from scipy.spatial import KDTree

TILE_SIDE_METERS = 60
DOWNSAMPLING_METHODS = ["center", "corner", "centroid", "subsample"]


def make_roof_cloud(is_flat=False):
    """Return the points and labels of ground with random roofs; `is_flat` removes heights."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, (TILE_SIDE_METERS, TILE_SIDE_METERS, 0.4), (20_000, 3))
    label_ids, roof_heights = np.ones(len(points), "u1"), np.zeros(len(points))
    for roof_index, roof_center in enumerate(rng.uniform(5, 55, (12, 2))):
        is_roof = (np.abs(points[:, :2] - roof_center) < rng.uniform(3, 7, 2)).all(axis=1)
        label_ids[is_roof], roof_heights[is_roof] = 2 + roof_index % 3, rng.uniform(3, 7)
    points[:, 2] += roof_heights * (not is_flat)
    return points, label_ids


def downsample_cloud(points, label_ids, downsampling_method="center", voxel_size=2):
    voxel_coordinates, first_rows, voxel_indices = np.unique(
        points // voxel_size, axis=0, return_index=True, return_inverse=True
    )
    if downsampling_method == "subsample":
        sampled_indices = np.random.default_rng(1).permutation(len(points))[
            : 2 * len(voxel_coordinates)
        ]
        return points[sampled_indices], label_ids[sampled_indices]
    if downsampling_method == "centroid":
        coordinate_sums = np.column_stack(
            [np.bincount(voxel_indices, axis_values) for axis_values in points.T]
        )
        return coordinate_sums / np.bincount(voxel_indices)[:, None], label_ids[first_rows]
    return (voxel_coordinates + 0.5 * (downsampling_method == "center")) * voxel_size, label_ids[
        first_rows
    ]


def shift_and_crop(points, label_ids, shift):
    points = points + shift
    is_inside = ((points[:, :2] >= 0) & (points[:, :2] <= TILE_SIDE_METERS)).all(axis=1)
    return points[is_inside], label_ids[is_inside]


def write_clouds(truth_cloud, predicted_cloud):
    for path, (points, label_ids) in ("t.ply", truth_cloud), ("m.ply", predicted_cloud):
        write_ply_file(path, points, label=label_ids)


def parse_shift(option_text):
    """Return the translation in the option text `--transform NAME=X,Y,Z`."""
    return np.array(option_text.split()[1].partition("=")[2].split(","), float)


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize(
    ("downsampling_method", "shift"),
    [
        ("center", (4, 0, 0)),
        ("corner", (0, -4, 0)),
        ("centroid", (-4, 4, 0)),
        ("subsample", (4, 0, 0)),
    ],
)
def test_score_rejects_shifted_and_cropped_prediction(cli, downsampling_method, shift, is_flat):
    truth_cloud = make_roof_cloud(is_flat)
    write_clouds(
        truth_cloud, downsample_cloud(*shift_and_crop(*truth_cloud, shift), downsampling_method)
    )
    option_text = parse_suggested_options(cli.capture_error("score t.ply m.ply"))
    assert np.abs(parse_shift(option_text) + shift).max() < (
        1.6 if downsampling_method == "corner" else 0.6
    )
    assert cli.run_score(f"t.ply m.ply {option_text}").value("accuracy") > 0.85


def test_score_detects_cropped_shift_from_geometry_alone(cli):
    points, label_ids = make_roof_cloud()
    write_clouds(
        (points, label_ids),
        downsample_cloud(*shift_and_crop(points, np.ones_like(label_ids), (4, 0, 0))),
    )
    assert parse_shift(
        parse_suggested_options(cli.capture_error("score t.ply m.ply"))
    ) == pytest.approx([-4, 0, 0], abs=0.6)


def test_score_suggests_radius_for_gap_that_remains_after_shift(cli):
    truth_cloud = make_roof_cloud()
    write_clouds(
        truth_cloud, downsample_cloud(*shift_and_crop(*truth_cloud, (12, 0, 0)), voxel_size=1)
    )
    assert parse_shift(
        parse_suggested_options(cli.capture_error("score t.ply m.ply"))
    ) == pytest.approx([-12, 0, 0], abs=0.3)
    assert score_with_suggested_options(cli, "t.ply m.ply").value("accuracy") > 0.75


@pytest.mark.parametrize("option_text", ["", "--match-radius 1"])
@pytest.mark.parametrize("shift", [(4, 0, 0), (0, -2, 0), (6, 4, 2)])
def test_score_reports_shift_of_reordered_voxel_list(cli, shift, option_text):
    points, label_ids = downsample_cloud(*make_roof_cloud())
    predicted_labels = simulate_prediction(0.9, label_ids)
    row_order = np.random.default_rng(2).permutation(len(points))
    write_clouds((points, label_ids), ((points + shift)[row_order], predicted_labels[row_order]))
    results = score_with_suggested_options(cli, f"t.ply m.ply {option_text}")
    assert results.value("accuracy") == pytest.approx((predicted_labels == label_ids).mean())


@pytest.mark.parametrize("is_flat", [False, True])
@pytest.mark.parametrize("downsampling_method", DOWNSAMPLING_METHODS)
@pytest.mark.parametrize("error_pattern", ["random", "displaced"])
def test_score_accepts_aligned_prediction_of_inaccurate_model(
    cli, error_pattern, downsampling_method, is_flat
):
    points, label_ids = make_roof_cloud(is_flat)
    if error_pattern == "random":
        predicted_labels = np.random.default_rng(3).integers(1, 5, len(label_ids), "u1")
    else:
        predicted_labels = label_ids[KDTree(points[:, :2]).query(points[:, :2] + (5, 0))[1]]
    write_clouds(
        (points, label_ids), downsample_cloud(points, predicted_labels, downsampling_method)
    )
    assert 0.2 < cli.run_score("t.ply m.ply").value("accuracy") < 0.8


def test_score_reports_shift_of_reordered_raster(cli):
    points = np.argwhere(np.ones((40, 40, 1))).astype(float)
    rng = np.random.default_rng(4)
    label_ids, row_order = rng.integers(1, 5, len(points), "u1"), rng.permutation(len(points))
    write_clouds((points, label_ids), (points[row_order] + (3, 0, 0), label_ids[row_order]))
    assert score_with_suggested_options(cli, "t.ply m.ply").value("accuracy") == 1


def test_score_accepts_overlapping_window_of_voxel_list_with_random_labels(cli):
    points, label_ids = downsample_cloud(*make_roof_cloud())
    random_labels = np.random.default_rng(5).integers(1, 5, len(label_ids), "u1")
    is_in_truth, is_in_prediction = points[:, 0] < 54, points[:, 0] > 6
    write_clouds(
        (points[is_in_truth], label_ids[is_in_truth]),
        (points[is_in_prediction], random_labels[is_in_prediction]),
    )
    assert cli.run_score("t.ply m.ply --match-radius 1").value("accuracy") < 0.3
