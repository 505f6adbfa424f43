"""Exports with coordinates: point clouds, label files, error regions and the HTML report."""

import csv
import json
import re
from pathlib import Path

import laspy
import numpy as np
import pytest
from helpers.synthetic_data import (
    ABC_LABELS,
    compute_pairwise_distances,
    make_grid_points,
    make_stripe_labels,
    make_striped_scene,
    write_las_file,
    write_npy_file,
    write_ply_file,
    write_striped_dataset,
)
from plyfile import PlyData

import segviz
from segviz.plugin.registry import load_registry
from segviz.reporting.cloud_export import save_labels

POINTS = make_grid_points() + np.array([650_000, 6_860_000, 30])
TRUTH = make_stripe_labels(make_grid_points()) + 1
PREDICTION = np.where((make_grid_points()[:, :2] < 1.4).all(axis=1), 4, TRUTH)


@pytest.fixture
def input_arguments():
    write_las_file("t.laz", POINTS, TRUTH, crs="EPSG:2154", intensity=np.arange(400))
    write_npy_file("m.npy", PREDICTION)
    write_npy_file("perfect.npy", TRUTH)
    return "t.laz 'my model=m.npy' perfect.npy --tau 3"


def test_cloud_laz_preserves_coordinates_fields_and_crs(cli, input_arguments):
    cli(f"cloud {input_arguments} -o out.laz")
    input_cloud = laspy.read("t.laz")
    output_cloud = laspy.read("out.laz")
    for dimension_name in ("X", "Y", "Z", "intensity"):
        np.testing.assert_array_equal(output_cloud[dimension_name], input_cloud[dimension_name])
    assert output_cloud.header.parse_crs().to_epsg() == 2154
    assert (output_cloud.my_model_class == PREDICTION).all()
    assert (output_cloud.hard == (PREDICTION != TRUTH)).all()
    expected_distances = np.where(
        PREDICTION[:, None] == TRUTH, compute_pairwise_distances(POINTS, POINTS), np.inf
    ).min(axis=1)
    np.testing.assert_allclose(output_cloud.my_model_distance, expected_distances, 1e-5)
    cli("cloud out.laz 'my model=m.npy' -o again.las")


def test_cloud_ply_preserves_float64_coordinates_and_crs(cli, input_arguments):
    cli(f"cloud {input_arguments} -o out.ply")
    output_cloud = PlyData.read("out.ply")
    assert (output_cloud["vertex"]["y"] == POINTS[:, 1]).all()
    assert "Lambert-93" in output_cloud.comments[0]


def test_cloud_writes_one_file_per_scene_of_directory(cli):
    dataset_arguments = write_striped_dataset(2)
    assert "{scene}" in cli.capture_error(f"cloud {dataset_arguments} -o out.laz")
    cli(f"cloud {dataset_arguments} -o out/{{scene}}.laz")
    np.testing.assert_allclose(laspy.read("out/s0.laz").xyz, make_grid_points(), atol=1e-9)


def test_regions_writes_csv_and_geojson_in_degrees(cli, input_arguments):
    cli(f"regions {input_arguments} -o a.csv")
    cli(f"regions {input_arguments} -o a.geojson")
    (csv_row,) = csv.DictReader(Path("a.csv").read_text().splitlines())
    expected_values = {"model": "my model", "truth": "Ground", "points": "9", "x": "650000.5"}
    assert {column_name: csv_row[column_name] for column_name in expected_values} == expected_values
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    assert feature["geometry"]["coordinates"][0][0] == pytest.approx([2.32, 48.84], abs=0.01)


def test_report_is_self_contained_with_embedded_images(cli):
    cli(f"report {write_striped_dataset(2)} -o a.html")
    html_text = Path("a.html").read_text()
    for expected_text in ("good leads on", "Worst scenes", "Worst error regions"):
        assert expected_text in html_text
    link_prefixes = re.findall(r'(?:src|href)="(.{5})', html_text)
    assert link_prefixes.count("data:") > 8
    assert all(link_prefix == "data:" or link_prefix[0] == "#" for link_prefix in link_prefixes)


def test_report_accepts_in_memory_scenes():
    results = segviz.report(segviz.Scene(None, [1, 2], {"m": [1, 1]}), out="a.html")
    assert results.value("accuracy") == 0.5
    assert "m scores" in Path("a.html").read_text()


def test_save_labels_replaces_las_classification(input_arguments):
    save_labels(segviz.load("t.laz", "m.npy"), "m", load_registry(), Path("saved.laz"))
    assert (laspy.read("saved.laz").classification == PREDICTION).all()


def test_cloud_preserves_faces_and_coordinates_of_mesh_in_feet(cli):
    vertices = np.array([[0, 0, 0], [10, 0, 0], [0, 10, 0], [10, 10, 5.0]])
    write_ply_file("t.ply", vertices, [[0, 1, 2], [1, 3, 2]], face_fields={"label": [1, 2]})
    write_npy_file("m.npy", [1, 1])
    cli("cloud t.ply m.npy --units ft --out out.ply")
    output_cloud = segviz.load("out.ply:m_class")
    assert (output_cloud.mesh.vertices == vertices).all()
    assert output_cloud.mesh.faces.count == 2


def test_save_cloud_gives_non_ascii_model_names_distinct_fields():
    segviz.save_cloud(make_striped_scene(models=("甲", "乙")), out="cloud.ply")
    field_names = PlyData.read("cloud.ply")["vertex"].data.dtype.names
    assert {"scalar_u7532_class", "scalar_u4e59_class"} <= set(field_names)


def test_report_shows_shared_error_region_once():
    points = make_grid_points(40)
    truth = np.ones(len(points), int)
    prediction = np.where(np.abs(points[:, :2] - 10).max(axis=1) < 2, 2, truth)
    segviz.report(
        segviz.Scene(points, truth, dict.fromkeys("abc", prediction), ABC_LABELS), out="report.html"
    )
    regions_section = Path("report.html").read_text().rpartition("Worst error regions")[2]
    assert regions_section.count("<figure") == 1
