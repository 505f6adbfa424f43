"""Tests for loading behavior that the generated inputs do not cover."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    add_label_noise,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
    write_text_file,
)

import segviz


def test_transform_option_rejects_non_affine_matrix(cli):
    input_arguments = write_striped_dataset(1, ["good"])
    np.savetxt("pose.txt", np.ones((4, 4)))
    write_ply_file(
        "moved/s0.ply", make_grid_points()[::2], label=make_stripe_labels(make_grid_points())[::2]
    )
    error_message = cli.capture_error(f"score {input_arguments} moved --transform moved=pose.txt")
    assert "pose.txt: expected a finite 4x4 matrix" in error_message


def test_load_accepts_separate_horizontal_and_vertical_units():
    write_ply_file("truth.ply", np.array([[10.0, 0, 10], [0, 10, 0]]), label=np.array([1, 2], "u1"))
    points = segviz.load("truth.ply", units="ft,m").points
    np.testing.assert_allclose(points, [[3.048, 0, 10], [0, 3.048, 0]])


def test_load_selects_column_by_number():
    points = make_grid_points()
    truth = make_stripe_labels(points)
    np.savetxt("cloud.txt", np.column_stack([points, np.ones(len(truth)), truth]))
    for column_name in ("5", "column5"):
        assert np.array_equal(
            ABC_LABELS.to_ids(segviz.load(f"cloud.txt:{column_name}", labels=ABC_LABELS).truth),
            truth,
        )


def test_load_fills_model_field_with_nan_at_unmatched_points():
    points = make_grid_points()
    truth = make_stripe_labels(points)
    write_ply_file("truth.ply", points, label=truth)
    write_ply_file(
        "net.ply", points[:200], label=add_label_noise(truth, 0.1)[:200], entropy=np.arange(200.0)
    )
    loaded_scene = segviz.load("truth.ply", "net.ply", labels=ABC_LABELS, match_radius=0.1)
    np.testing.assert_array_equal(
        loaded_scene.fields["net.entropy"], [*range(200), *[np.nan] * 200]
    )


def test_score_groups_scannet_rescans_into_one_resampling_unit():
    for scene_name in ("scene0001_00", "scene0001_01", "scene0002_00"):
        sample_scene = make_striped_scene()
        write_npy_file(f"val/{scene_name}/coord.npy", sample_scene.points)
        write_npy_file(f"val/{scene_name}/segment20.npy", sample_scene.truth.astype("i2"))
        write_npy_file(f"result/{scene_name}_pred.npy", sample_scene.predictions["good"])
    assert segviz.score("val", "result", labels="scannet20").run.group_count == 2


def test_contiguous_uses_one_projection_for_tiles_in_degrees():
    """The tiles are on opposite sides of 6° E, a whole degree and a UTM zone boundary."""
    rng = np.random.default_rng(0)
    points = rng.uniform((5.9999, 45, 0), (6.0001, 45.0001, 1), (600, 3)).round(8)
    truth = np.where(points[:, 0] < 6, 1, 2).astype("u1")
    prediction = add_label_noise(truth, 0.2, candidate_ids=(1, 2))
    for path_stem, point_mask in {
        "tiles/w": truth == 1,
        "tiles/e": truth == 2,
        "one/all": truth > 0,
    }.items():
        write_las_file(
            f"{path_stem}.las",
            points[point_mask],
            truth[point_mask],
            crs="EPSG:4326",
            scale=1e-8 * np.array([1, 1, 1e3]),
        )
        write_npy_file(f"net-{path_stem}.npy", prediction[point_mask])
    merged_results = segviz.score("one", "net-one", labels=ABC_LABELS, tau=20)
    tiled_results = segviz.score("tiles", "net-tiles", labels=ABC_LABELS, tau=20, contiguous=True)
    assert tiled_results.value("mmde") == pytest.approx(merged_results.value("mmde"), rel=1e-4)


def test_info_reports_point_counts_and_extent(cli):
    points = np.array([[0, 1, 2], [3, 4, 5], [np.nan, 0, 0]])
    write_ply_file("clouds/a.ply", points, label=np.array([1, 1, 2], "u1"))
    write_ply_file("clouds/b.ply", points, label=np.array([1, 1, 2], "u1"))
    file_info = json.loads(cli("info clouds --json").stdout)
    assert file_info["scenes"] == 2
    assert file_info["points"] == 3
    assert file_info["invalid_points"] == 1
    assert file_info["extent"] == {"min": [0, 1, 2], "max": [3, 4, 5]}
    assert file_info["crs"] is None
    assert file_info["faces"] == 0


def test_score_rejects_pinned_project_with_replaced_file(cli):
    write_striped_dataset(2, ["good"])
    cli("explain truth/s0.ply good/s0.npy --labels labels.csv --pin pinned.toml")
    cli("score pinned.toml")
    write_text_file(
        "other.toml", Path("pinned.toml").read_text().replace("good/s0.npy", "good/s1.npy", 1)
    )
    assert "pin" in cli.capture_error("score other.toml")
