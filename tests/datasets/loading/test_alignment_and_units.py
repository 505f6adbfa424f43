"""Tests for aligning transformed predictions, and for coordinates in units other than meters."""

import laspy
import numpy as np
import pytest
from helpers.six_class_scene import (
    POINTS,
    PREDICTION,
    SHUFFLED_ORDER,
    TRUTH,
    score_with_suggested_options,
)
from helpers.synthetic_data import make_grid_points, write_las_file, write_npy_file, write_ply_file
from laspy.vlrs.known import GeoDoubleParamsVlr, GeoKeyDirectoryVlr
from pyproj import Geod, Transformer

import segviz

# Spatially uncorrelated, so that matching the wrong neighbor lowers the accuracy.
RANDOM_LABELS = np.random.default_rng(2).integers(1, 4, 6000).astype("u1")
DENSE_POINTS = POINTS / 60


def voxelize_labels(voxel_size, label_ids=TRUTH):
    voxel_coordinates, first_indices = np.unique(POINTS // voxel_size, axis=0, return_index=True)
    return (voxel_coordinates + 0.5) * voxel_size, label_ids[first_indices]


@pytest.mark.parametrize(
    "transformed_points",
    [
        DENSE_POINTS + 0.03,
        DENSE_POINTS.round(2),
        (DENSE_POINTS - 0.5)[:, [1, 2, 0]] * 3,
        DENSE_POINTS.astype("f2").astype("f4"),
    ],
    ids=["shifted", "rounded", "normalized", "half precision"],
)
def test_alignment_matches_transformed_points_by_row(cli, transformed_points):
    write_ply_file("t.ply", DENSE_POINTS, label=RANDOM_LABELS)
    write_ply_file("m.ply", transformed_points, label=RANDOM_LABELS)
    assert cli.run_score("t.ply m.ply").value("accuracy") == 1


@pytest.mark.parametrize(
    "row_order", [np.arange(400)[::-1], np.arange(400) ^ 1], ids=["reversed", "swapped"]
)
def test_alignment_distinguishes_reordered_grid_from_shifted_grid(cli, row_order):
    planar_points = make_grid_points() * (1, 1, 0)
    write_ply_file("t.ply", planar_points, label=RANDOM_LABELS[:400])
    write_ply_file("m.ply", planar_points[row_order], label=RANDOM_LABELS[:400][row_order])
    assert cli.run_score("t.ply m.ply").value("accuracy") == 1


@pytest.mark.parametrize("shift", [(0.2, 0.1, 0), (500, -300, 20)])
def test_alignment_suggests_translation_for_shuffled_shifted_copy(cli, shift):
    write_ply_file("t.ply", POINTS, label=RANDOM_LABELS)
    write_ply_file("m.ply", (POINTS + shift)[SHUFFLED_ORDER], label=RANDOM_LABELS[SHUFFLED_ORDER])
    assert score_with_suggested_options(cli, "t.ply m.ply").value("accuracy") == 1


def test_alignment_accepts_voxel_centers_and_rejects_vertical_offset(cli):
    voxel_centers, label_ids = voxelize_labels(2)
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_ply_file("m.ply", voxel_centers, label=label_ids)
    results = cli.run_score("t.ply m.ply")
    assert "m is matched by nearest neighbor (mean distance 1.09 m" in results.notes[1]
    write_ply_file("m.ply", voxel_centers + np.array([0, 0, 3]), label=label_ids)
    assert score_with_suggested_options(cli, "t.ply m.ply").value("accuracy") == pytest.approx(
        results.value("accuracy"), 0.01
    )


def test_validation_accepts_voxel_model_at_chance_level(cli):
    imbalanced_labels = np.where(np.arange(6000) % 200, 1, 2).astype("u1")
    voxel_centers, label_ids = voxelize_labels(2, imbalanced_labels)
    write_ply_file("ground.ply", POINTS, label=imbalanced_labels)
    write_ply_file("m.ply", voxel_centers, label=label_ids)
    assert cli.run_score("ground.ply m.ply").value("accuracy") > 0.99
    write_ply_file("t.ply", POINTS, label=TRUTH)
    write_ply_file("m.ply", voxel_centers, label=RANDOM_LABELS[: len(voxel_centers)])
    assert "m is no better than chance" in cli.run_score("t.ply m.ply").notes


def test_alignment_pairs_coincident_points_by_shared_field_or_warns(cli):
    points = np.repeat(POINTS[:3000], 2, axis=0)
    truth = np.tile(np.uint8([1, 2]), 3000)
    timestamps = np.arange(6000.0)
    write_ply_file("t.ply", points, label=truth, time=timestamps)
    write_ply_file(
        "m.ply", points[SHUFFLED_ORDER], pred=truth[SHUFFLED_ORDER], time=timestamps[SHUFFLED_ORDER]
    )
    results = cli.run_score("t.ply m.ply")
    assert results.value("accuracy") == 1
    assert not results.warnings
    write_ply_file("m.ply", points[SHUFFLED_ORDER], pred=truth[SHUFFLED_ORDER])
    warning_text = cli.run_score("t.ply m.ply --trust m").warnings[0]
    assert warning_text.startswith(("m: 5,99", "m: 6,000 points"))
    assert "identical coordinates" in warning_text


def test_alignment_reprojects_prediction_to_truth_crs(cli):
    utm_points = POINTS + np.array([500_000, 5_000_000, 0])
    x, y = Transformer.from_crs(32631, 2154, always_xy=True).transform(*utm_points.T[:2])
    write_las_file("t.las", utm_points, RANDOM_LABELS, crs="EPSG:32631", scale=0.001)
    write_las_file(
        "m.las",
        np.c_[x, y, utm_points[:, 2]][SHUFFLED_ORDER],
        RANDOM_LABELS[SHUFFLED_ORDER],
        crs="EPSG:2154",
        scale=0.001,
    )
    assert cli.run_score("t.las m.las").value("accuracy") == 1


def measure_error_distance(cli, truth_path):
    """Return the distance between the two points of `truth_path`, measured as an error distance."""
    write_npy_file("m.npy", [2, 2])
    return cli.run_score(f"{truth_path} m.npy --tau 99").value("mu", cls=2)


def test_web_mercator_distances_are_geodesic_meters(cli):
    endpoints = np.array([[1_000_000, 8_400_000, 0], [1_000_006, 8_400_008, 0]], float)  # at 60° N
    lon, lat = Transformer.from_crs(3857, 4326, always_xy=True).transform(*endpoints.T[:2])
    write_las_file("t.las", endpoints, [2, 6], crs="EPSG:3857")
    assert measure_error_distance(cli, "t.las") == pytest.approx(
        Geod(ellps="WGS84").line_length(lon, lat), 1e-4
    )


@pytest.mark.parametrize("tile_without_crs", "ab")
def test_score_requires_units_for_tile_without_crs_among_tiles_in_feet(cli, tile_without_crs):
    for tile_name in "ab":
        write_las_file(
            f"t/{tile_name}.las",
            POINTS,
            TRUTH,
            crs=None if tile_name == tile_without_crs else "EPSG:2992",
        )
        write_npy_file(f"m/{tile_name}.npy", PREDICTION)
    assert f"t/{tile_without_crs}.las: states no unit" in cli.capture_error("score t m")
    assert "coordinates in ft (set explicitly)" in score_with_suggested_options(cli, "t m").notes


@pytest.mark.parametrize(
    ("column_headers", "expected_meters"),
    [("X (ft),Y (ft),Z (ft)", 13 * 0.3048), ("x [cm],y [cm],z", 0.13), ("x (m),y (m),z (mm)", 5)],
)
def test_text_reader_reads_units_from_column_headers(cli, column_headers, expected_meters):
    np.savetxt("t.csv", [[0, 0, 0, 2], [3, 4, 12, 6]], "%g", ",", header=f"{column_headers},label")
    assert measure_error_distance(cli, "t.csv") == pytest.approx(expected_meters, 1e-4)


def write_las_with_geo_keys(geo_keys, double_values=()):
    """Write t.las with GeoTIFF `geo_keys`, each an (id, location, count, value) tuple."""
    las_data = laspy.create(point_format=1)
    las_data.xyz = [[0, 0, 0], [3, 4, 0]]
    las_data.classification = [2, 6]
    key_directory = GeoKeyDirectoryVlr()
    key_directory.parse_record_data(
        np.array([(1, 1, 0, len(geo_keys)), *geo_keys], "<u2").tobytes()
    )
    double_parameters = GeoDoubleParamsVlr()
    double_parameters.parse_record_data(np.array(double_values, "<f8").tobytes())
    las_data.header.vlrs.extend([key_directory, double_parameters])
    las_data.write("t.las")


def test_geotiff_units_are_read_from_code_or_unit_size(cli):
    write_las_with_geo_keys([(1024, 0, 1, 1), (3076, 0, 1, 9005)])
    assert measure_error_distance(cli, "t.las") == pytest.approx(5 * 0.3047972654)  # Clarke's foot
    write_las_with_geo_keys([(1024, 0, 1, 1), (3076, 0, 1, 32767), (3077, 34736, 1, 0)], [0.5])
    assert measure_error_distance(cli, "t.las") == 2.5


@pytest.mark.parametrize(
    "geo_key", [(3076, 0, 1, 32767), (4099, 0, 1, 9002)], ids=["user-defined", "vertical"]
)
def test_geotiff_ambiguous_units_require_units_option(cli, geo_key):
    write_las_with_geo_keys([geo_key])
    write_npy_file("m.npy", [2, 2])
    assert "--units" in cli.capture_error("score t.las m.npy")


def write_quadrant_tiles():
    """Write four tiles, and return the same points as one scene."""
    quadrant_indices = (POINTS[:, 0] > 30) * 2 + (POINTS[:, 1] > 30)
    for tile_index in range(4):
        write_ply_file(
            f"t/{tile_index}.ply",
            POINTS[quadrant_indices == tile_index],
            label=TRUTH[quadrant_indices == tile_index],
        )
        write_npy_file(f"m/{tile_index}.npy", PREDICTION[quadrant_indices == tile_index])
    row_order = np.argsort(quadrant_indices, kind="stable")
    return segviz.Scene(POINTS[row_order], TRUTH[row_order], {"m": PREDICTION[row_order]})


def test_save_cloud_distances_of_contiguous_tiles_equal_merged_scene():
    (merged_path,) = segviz.save_cloud(write_quadrant_tiles(), out="merged.ply")
    tile_paths = segviz.save_cloud("t", "m", out="out/{scene}.ply", contiguous=True)

    def read_distances(path):
        return segviz.load(f"{path}:truth_class").fields["scalar_m_distance"]

    assert np.array_equal(
        np.concatenate([*map(read_distances, tile_paths)]), read_distances(merged_path)
    )


def test_regions_measure_distances_across_contiguous_tiles(cli):
    write_ply_file("t/a.ply", np.array([[0, 0, 0], [9, 0, 0.0]]), label=np.uint8([1, 1]))
    write_ply_file("t/b.ply", np.array([[10, 0, 0], [20, 0, 0.0]]), label=np.uint8([2, 2]))
    write_npy_file("m/a.npy", [1, 2])
    write_npy_file("m/b.npy", [2, 2])
    for contiguous_option, expected_distance in (("", 5), ("--contiguous", 1)):
        cli(f"regions t m {contiguous_option} -o r.csv")
        assert (
            np.genfromtxt("r.csv", delimiter=",", names=True)["mean_distance"] == expected_distance
        )
