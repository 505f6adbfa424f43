"""Tests that every format's reader returns the same cloud or mesh, and rejects invalid files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import trimesh
from helpers.format_samples import (
    CLOUD_WRITERS,
    LABEL_IDS,
    MESH_WRITERS,
    OTHER_WRITERS,
    POINT_TABLE,
    POINTS,
    POLYGONS,
    VERTICES,
)
from helpers.synthetic_data import write_npy_file, write_ply_file, write_text_file

import segviz

REFERENCE_CSV = "x,y,z,label\n" + "".join(
    f"{x},{y},{z},{int(label_id)}\n" for x, y, z, label_id in POINT_TABLE
)
CSV_VARIANTS = {
    "semicolons": REFERENCE_CSV.replace(",", ";"),
    "decimal commas": REFERENCE_CSV.replace(",", ";").replace(".", ","),
    "tabs": REFERENCE_CSV.replace(",", "\t"),
    "spaces": REFERENCE_CSV.replace(",", "   "),
    "bom and crlf": "\ufeff" + REFERENCE_CSV.replace("\n", "\r\n"),
    "header case": REFERENCE_CSV.replace("x,y,z,label", " X , Y ,Z (m), Label "),
    "blank rows": "\n" + REFERENCE_CSV.replace("\n", "\n\n,,,\n", 9),
    "title row": "Survey of 2026,,,\n" + REFERENCE_CSV,
    "quoted": '"' + REFERENCE_CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "comments": "# first comment\n"
    + REFERENCE_CSV.replace("\n", "  # checked\n# more\n").replace("  # checked", "", 1),
    "leading point count": "64\n" + REFERENCE_CSV.partition("\n")[2].replace(",", " "),
}


def assert_equals_sample_cloud(scene):
    np.testing.assert_allclose(scene.points, POINTS, atol=1e-6)
    assert (scene.labels.to_ids(scene.truth) == LABEL_IDS).all()


@pytest.mark.parametrize("file_name", CLOUD_WRITERS)
def test_load_returns_same_cloud_for_every_format(file_name):
    CLOUD_WRITERS[file_name](file_name)
    is_bag = "ros" in file_name or "bag" in file_name
    assert_equals_sample_cloud(segviz.load(file_name, scene="000000" if is_bag else None))
    if is_bag:
        assert len(segviz.load(file_name, scene="000001")) == 10


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_load_returns_same_cloud_for_every_csv_variant(variant):
    write_text_file("cloud.csv", CSV_VARIANTS[variant])
    assert_equals_sample_cloud(segviz.load("cloud.csv"))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (REFERENCE_CSV + "1,2,3\n", "line 66 has 3 values"),
        (REFERENCE_CSV + "1,2,oops,1\n", "line 66: 'oops' is not a number"),
        (REFERENCE_CSV + "#DIV/0!,2,3,1\n", "line 66: '#DIV/0!' is not a number"),
        ("x;y;z;label\n1,234;5,678;1,000;1\n", "could mark decimals or thousands"),
    ],
)
def test_info_reports_line_number_of_invalid_text(cli, content, expected_message):
    write_text_file("cloud.csv", content)
    assert expected_message in cli.capture_error("info cloud.csv")


@pytest.mark.parametrize("file_name", MESH_WRITERS)
def test_load_preserves_count_and_order_of_mesh_vertices_and_faces(file_name):
    MESH_WRITERS[file_name](file_name)
    write_npy_file("vertices.npy", [1] * 7)
    write_npy_file("faces.npy", [1, 2])
    assert (segviz.load("vertices.npy", points=file_name).points == VERTICES).all()
    face_scene = segviz.load("faces.npy", points=file_name)
    np.testing.assert_allclose(face_scene.weights, [1, 1])
    np.testing.assert_allclose(face_scene.points, [[0.5, 0.5, 0], [1 / 3, 0, 2 / 3]])


def test_score_reads_ply_face_labels(cli):
    write_ply_file("t.ply", VERTICES, POLYGONS, {"label": [1, 2]})
    write_npy_file("m.npy", [1, 1])
    assert cli.run_score("t.ply m.npy").value("accuracy") == 0.5


@pytest.mark.parametrize(("file_name", "point_count"), [("mesh.stl", 6), ("mesh.glb", 7)])
def test_info_counts_points_and_faces(cli, file_name, point_count):
    OTHER_WRITERS[file_name](file_name)
    file_info = json.loads(cli(f"info {file_name} --json").stdout)
    assert file_info["points"] == point_count
    assert file_info["faces"] == 2


@pytest.mark.parametrize(
    "array",
    [
        LABEL_IDS[:, None],
        np.eye(8)[LABEL_IDS - 1] * 0.9,
        np.c_[LABEL_IDS, LABEL_IDS + 1, LABEL_IDS + 2],
    ],
    ids=["a column", "probabilities", "top-k"],
)
def test_score_reads_labels_from_two_dimensional_array(cli, array):
    write_npy_file("t.npy", LABEL_IDS)
    write_npy_file("m.npy", array)
    assert cli.run_score("t.npy m.npy --labels dales").value("accuracy") == 1


def test_score_requires_explicit_argmax_for_logits(cli):
    write_npy_file("t.npy", LABEL_IDS)
    write_npy_file("m.npy", np.eye(8)[LABEL_IDS - 1] * 7.3 - 2.1)
    assert "argmax" in cli.capture_error("score t.npy m.npy --labels dales")
    assert cli.run_score("t.npy m.npy:argmax --labels dales").value("accuracy") == 1


@pytest.mark.parametrize("file_name", ["a.npy", "a.npz", "a.pth"])
def test_info_rejects_pickled_data(cli, file_name):
    object_array = np.array([{"labels": 1}], object)
    np.save("a.npy", object_array)
    np.savez("a.npz", object_array)
    write_text_file("a.pth", "PK")
    assert "numpy.save" in cli.capture_error(f"info {file_name}")


def test_load_detects_decimal_commas_from_last_row():
    write_text_file("cloud.csv", "x;y;z;label\n" + "1,250;2,000;3,125;1\n" * 6000 + "1,5;2;3;2\n")
    assert segviz.load("cloud.csv").points[[0, -1]].tolist() == [[1.25, 2, 3.125], [1.5, 2, 3]]


def test_load_lists_gltf_buffers_as_source_files():
    """Source files invalidate cached results when they change, and outputs never overwrite them."""
    trimesh.Trimesh(VERTICES, [[0, 1, 2]], process=False).export("mesh.gltf")
    write_npy_file("labels.npy", [1] * len(VERTICES))
    source_paths = segviz.load("labels.npy", points="mesh.gltf").origin.files
    assert {path.name for path in source_paths} == {path.name for path in Path().iterdir()}


def test_load_skips_non_numeric_npz_members():
    label_ids = np.tile(LABEL_IDS, 100)  # more rows than a preview reads
    np.savez("a.npz", label=label_ids, taken=np.zeros(len(label_ids), "datetime64[s]"))
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("about.json", "{}")
    scene = segviz.load("a.npz")
    np.testing.assert_array_equal(scene.labels.to_ids(scene.truth), label_ids)
